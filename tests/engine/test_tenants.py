"""What one tenant could gain at the others' cost, with no more than the right to write its own workloads."""

import pytest

from gpuquota._api.core import MIRROR
from gpuquota._api.meta import timestamp
from gpuquota._api.names import GANG, GANG_SIZE, MAX_RUN_SECONDS
from tests.builders import gang, gpu_nodes, namespace, pod, quota, server
from tests.engine.test_gang_life import running
from tests.engine.test_time_rules import BOTH, RESTARTS, lending
from tests.frameworks import again, batch_job, stateful_set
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


def test_the_room_of_a_lost_member_is_no_claim_on_more():
    run = batch_job(size=2, **marks(2))
    world = running(pool(8, pod("holder", 6, "other"), pod("first", 6, "other")), run)
    world.delete("job-1")
    grown = batch_job(size=8, **marks(8))
    world.add(*grown.owners, *map(again, grown.pods[1:]))
    world.delete("holder")
    assert world.started == {"job-0", "first"}


@RESTARTS
def test_nor_is_the_room_of_members_that_come_in_turn(restarts):
    run = stateful_set(size=2, labels={GANG: "g"})
    world = pool(8, pod("holder", 6, "other"), pod("first", 6, "other"))
    world.advance(1)
    world.add(*run.owners, run.pods[0])
    assert "set-0" in world.started
    world.edit("StatefulSet", "set", spec={"replicas": 8})
    if restarts:
        world.restart()
    world.delete("holder")
    assert "first" in world.started


@BOTH
def test_putting_off_ones_own_limit_does_not_put_off_a_guarantee(capacity):
    world = lending(capacity, gpus=1, ours=1, noticeSeconds=60)

    def limit(seconds):
        annotations = world.objects["Pod", "b0"]["metadata"]["annotations"]
        world.edit("Pod", "b0", metadata={"annotations": annotations | {MAX_RUN_SECONDS: str(seconds)}})

    limit(30)
    world.add(pod("owed"))
    for elapsed in range(0, 70, 10):
        limit(elapsed + 30)
        world.advance(10)
    assert world.evicted == ["b0"]


@BOTH
def test_a_borrower_does_not_outlast_its_notice_by_deleting_itself_slowly(capacity):
    world = lending(capacity, gpus=1, ours=1, noticeSeconds=60)
    world.edit("Pod", "b0", metadata={"deletionTimestamp": timestamp(world.now + 10**6)})
    world.add(pod("owed"))
    world.advance(61)
    assert world.evicted == ["b0"]


@pytest.mark.parametrize(("labels", "evicted"), [({"team": "x"}, ["borrower"]), ({}, [])])
def test_one_member_does_not_lend_its_guarantee_to_a_gang(labels, evicted):
    team = quota(9, "x", selector={"matchLabels": {"team": "x"}}, guaranteedGPUCount=8 if labels else 1)
    world = pool(8, team, quota(9, "theirs", "other", guaranteedGPUCount=0))
    world.run(pod("borrower", 7, "other"), "n0")
    inside, outside = pod("g-0", 1, **marks(2)), pod("g-1", 7, **marks(2))
    inside["metadata"]["labels"]["team"] = "x"
    outside["metadata"]["labels"] |= labels
    world.add(inside, outside)
    assert world.evicted == evicted


def test_a_pod_that_claims_to_be_a_mirror_does_not_shield_a_gang():
    world = lending(gpus=2)
    world.delete("b0", "b1")
    world.add(*gang("g", 2, ns="other"))
    for name in ("g-0", "g-1"):
        world.bind(name, "n0")
    world.add(pod("shield", 0, "other", {GANG: "g"}, {MIRROR: "x"}, nodeName="nowhere"), gate=False)
    world.add(pod("owed", 2))
    assert sorted(world.evicted) == ["g-0", "g-1"]


@RESTARTS
def test_a_server_that_ran_out_of_time_keeps_no_room(restarts):
    world = World(*gpu_nodes(1, 1), quota(1, maxRunSeconds=100))
    world.run(server("web-1"), "n0")
    world.add(pod("next"))
    world.advance(101)
    assert world.evicted == ["web-1"]
    if restarts:
        world.restart()
    world.edit("Pod", "web-1", status={"phase": "Failed"})
    assert "next" in world.started


@BOTH
def test_a_member_with_no_node_yet_does_not_end_its_gangs_shield(capacity):
    world = lending(capacity, minRunSeconds=100)
    world.delete("b0", "b1")
    world.add(*gang("g", 2, ns="other"))
    world.bind("g-0", "n0")
    world.add(pod("owed", 2))
    world.advance(100)
    assert world.evicted == []
    world.advance(1)
    assert sorted(world.evicted) == ["g-0", "g-1"]


def test_a_gang_is_warned_once_whichever_member_is_seen_first():
    world = World(*gpu_nodes(1, 2), quota(2, maxRunSeconds=100, noticeSeconds=30), *gang("g", 2))
    world.bind("g-1", "n0")
    world.advance(10)
    world.bind("g-0", "n0")
    world.advance(85)
    world.now += 6
    world.restart()
    assert [type(each).__name__ for each in world.decisions[2:]] == ["EvictionNotice", "Eviction"]
