"""A gang until it starts: who its members are, and when they fit."""

import pytest

from gpuquota._api.names import GANG, GANG_SIZE
from gpuquota._engine import Preview
from tests.builders import (
    GI,
    ON_H100,
    ON_L4,
    gang,
    manifest,
    mixed_fleet,
    names,
    pod,
    quota,
)
from tests.world import World


def test_interleaved_gangs_start_one_at_a_time():
    a, b = gang("a", 4), gang("b", 4)
    world = World(*mixed_fleet(), quota(6, backfillSeconds=0))
    for first, second in zip(a[:3], b, strict=False):
        world.add(first)
        world.add(second)
    assert "lacks 1" in world.wait_reason("a-0").message
    world.add(pod("alone"))
    world.add(a[3], b[3])
    assert world.started == names(a) | {"alone"}
    assert "gang of 4 needs 4" in world.wait_reason("b-3").message
    world.delete("a-0", "a-1", "a-2")
    assert world.started == names(b) | {"a-3", "alone"}


def test_cpu_only_members_count_and_wait_too():
    launcher = pod("launcher", 0, labels={GANG: "g"})
    world = World(*mixed_fleet(), quota(1), launcher, *gang("g", 3, members=2))
    assert world.wait_reason("launcher").reason == "NeverFits"
    world.edit("GPUQuota", "quota", spec={"gpuCount": 2})
    assert len(world.started) == 3


def test_a_gang_takes_smaller_cards_if_only_those_fit():
    world = World(*mixed_fleet(), quota(8, vramBytes=100 * GI), *gang("g", 4))
    assert [world.pinned_to(f"g-{index}") for index in range(4)] == [{"l4"}] * 4


@pytest.mark.parametrize("size", ["", "many", "0", "9" * 5000], ids=lambda text: text[:9])
def test_a_bad_size_is_explained(size):
    world = World(quota(4), pod("p", labels={GANG: "g"}, annotations={GANG_SIZE: size}))
    assert GANG_SIZE in world.wait_reason("p").message


def test_pod_groups_and_configured_labels_form_gangs():
    pairs = [{"label": "lws/group", "sizeAnnotation": "lws/size"}]
    world = World(*mixed_fleet(), quota(8), gangLabels=pairs)
    world.add(
        pod("lws-0", labels={"lws/group": "x"}, annotations={"lws/size": "2"}),
        pod("pg-0", schedulingGroup={"podGroupName": "pg"}),
    )
    assert "does not exist" in world.wait_reason("pg-0").message
    world.add(
        manifest("scheduling.k8s.io/v1beta1", "PodGroup", "pg", spec={"schedulingPolicy": {"gang": {"minCount": 2}}})
    )
    assert not world.started
    world.add(
        pod("lws-1", labels={"lws/group": "x"}),
        *(pod(f"pg-{n}", schedulingGroup={"podGroupName": "pg"}) for n in (1, 2)),
    )
    world.advance(2)
    assert len(world.started) == 5


def test_a_replacement_needs_no_new_gang_but_a_restarted_job_does():
    world = World(*mixed_fleet(), quota(3), *gang("g", 3))
    for name in ("g-0", "g-1"):
        world.edit("Pod", name, status={"phase": "Succeeded"})
    assert world.used()[0] == "1"
    world.advance(5)
    again = [
        each | {"metadata": each["metadata"] | {"name": f"again-{index}"}} for index, each in enumerate(gang("g", 3))
    ]
    world.add(again[0])
    assert "again-0" in world.started
    world.delete("g-2", "again-0")
    world.add(*again[:2])
    assert world.wait_reason("again-0").reason == "GangIncomplete"
    world.add(again[2], pod("other", 2))
    assert (world.used()[0], world.wait_reason("other").reason) == ("3", "QuotaExceeded")


def test_a_release_cut_short_is_finished_first():
    world = World(*mixed_fleet(), quota(0), *gang("g", 4))
    world.objects["GPUQuota", "quota"]["spec"]["gpuCount"] = 4
    world.store(world.objects["GPUQuota", "quota"])
    world.carry_out(world.decide()[0])
    urgent = pod(
        "urgent",
        ns="team",
        priority=10**6,
        priorityClassName="top",
        schedulingGates=[{"name": "inference.llmkube.dev/gpu-quota"}],
    )
    world.objects["Pod", "urgent"] = urgent | {"metadata": urgent["metadata"] | {"uid": "urgent"}}
    world.restart()
    assert world.started == names(gang("g", 4))


def test_audit_does_not_hold_an_incomplete_gang():
    assert World(quota(0, enforcement="Audit"), *gang("g", 3, members=1)).started == {"g-0"}


def capped(**models):
    return quota(9, models=[{"model": name, "gpuCount": count} for name, count in models.items()])


def test_a_gang_wakes_for_room_on_any_card():
    holders = [pod("h100", 2, nodeSelector=ON_H100), pod("l4", 2, nodeSelector=ON_L4)]
    for freed in ("h100", "l4"):
        world = World(*mixed_fleet(), capped(H100=2, L4=2, A100=0), *holders, *gang("g", 2))
        world.delete(freed)
        assert {"g-0", "g-1"} <= world.started


def test_a_flexible_member_leaves_the_card_that_another_needs():
    flexible, demanding = gang("g", 2)[0], gang("g", 2, gpus=2, nodeSelector=ON_H100)[1]
    assert World(*mixed_fleet(), capped(H100=2, L4=1, A100=0), flexible, demanding).pinned_to("g-0") == {"l4"}


def test_members_beyond_the_size_wait_their_turn():
    world = World(*mixed_fleet(), quota(2), *gang("g", 2, members=6))
    world.add(pod("urgent", priority=10**6, priorityClassName="top"))
    world.delete("g-0")
    assert world.started == {"g-1", "urgent"}


@pytest.mark.parametrize(("enforcement", "outcome"), [("Queue", "wait"), ("Reject", "refusal")])
def test_the_member_that_completes_a_gang_is_told_of_its_fate(enforcement, outcome):
    first, last = gang("g", 2)
    world = World(*mixed_fleet(), quota(2, enforcement=enforcement), pod("holder"))
    assert world.preview(first) == Preview()
    world.add(first)
    assert "this gang of 2 needs 2" in getattr(world.preview(last), outcome).message
    assert "is unknown" in world.preview(gang("odd", "three", members=1)[0]).wait.message
    world.delete("holder")
    assert world.preview(last) == Preview()


def test_a_gang_has_the_priority_of_its_highest_member():
    first, second = gang("g", 2)
    second["spec"] |= {"priority": 10**6, "priorityClassName": "top"}
    world = World(*mixed_fleet(), quota(0), pod("older", 2), first, second)
    world.edit("GPUQuota", "quota", spec={"gpuCount": 2})
    assert world.started == {"g-0", "g-1"}


def test_the_members_of_an_arriving_gang_are_told_a_few_times_each():
    world, told = World(*mixed_fleet(), quota(0)), 0
    for member in gang("g", 257, members=256, ns="team", schedulingGates=[{"name": "inference.llmkube.dev/gpu-quota"}]):
        member["metadata"]["uid"] = member["metadata"]["name"]
        world.store(member)
        told += len(world.simulation.step().statuses.pods)
    assert 256 < told < 4 * 256
    assert "has 256 of 257" in world.wait_reason("g-0").message


def test_a_gang_of_too_many_shapes_is_explained():
    members = [each for index in range(513) for each in gang("g", 513, requests={"memory": index + 1}, members=1)]
    for index, each in enumerate(members):
        each["metadata"]["name"] = f"g-{index}"
    world = World(*mixed_fleet(), quota(2000, hard={"memory": "1Ti"}), *members)
    assert "over 512 different things" in world.wait_reason("g-7").message
