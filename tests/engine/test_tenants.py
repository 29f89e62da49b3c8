"""What one tenant could gain at the others' cost, with no more than the right to write its own workloads."""

import pytest

from gpuquota._api.names import GANG, GANG_SIZE
from tests.builders import gang, gpu_nodes, namespace, pod, quota
from tests.world import World


def marks(size):
    return {"labels": {GANG: "g"}, "annotations": {GANG_SIZE: str(size)}}


def pool(gpus, *pods):
    return World(*gpu_nodes(4, 8), namespace("other"), quota(gpus, "pool", selector={}), *pods)


@pytest.mark.parametrize("member_ends", [False, True])
def test_an_old_pod_that_joins_a_started_gang_does_not_jump_the_queue(member_ends):
    world = pool(8, pod("holder", 6, "other"), pod("first", 6, "other"))
    world.advance(1)
    world.add(pod("late", 6))
    world.advance(1)
    world.add(*gang("g", 2))
    world.delete(*["g-0"] * member_ends)
    labelled = world.objects["Pod", "late"]["metadata"]
    world.edit("Pod", "late", metadata=marks(3) | {"annotations": labelled["annotations"] | {GANG_SIZE: "3"}})
    world.delete("holder")
    assert world.started & {"first", "late"} == {"first"}
