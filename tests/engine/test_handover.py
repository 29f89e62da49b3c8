"""The time between a decision and its write: late writes, failed writes and changes of leader."""

from gpuquota._api.names import NARROWED_CLAIMS
from gpuquota._api.resize import PodSize
from gpuquota._engine import ClaimLost
from gpuquota._sandbox.fleet import H100, nvidia_class
from tests.builders import (
    ask,
    budget,
    claim,
    claim_pod,
    cpu_pod,
    dra_node,
    gang,
    mixed_fleet,
    namespace,
    pod,
    quota,
    server,
)
from tests.world import World, typed


def about_to_release(*names):
    """A quota with room for one, whose engine has not been asked yet."""
    world = World(*mixed_fleet(), quota(0), *map(pod, names))
    world.objects["GPUQuota", "quota"]["spec"]["gpuCount"] = 1
    world.store(world.objects["GPUQuota", "quota"])
    return world


def test_a_late_failure_does_not_undo_a_newer_release():
    world = about_to_release("a", "b")
    (first,) = world.decide()
    world.fail(first)
    world.store(world.objects["Node", "l4"] | {"status": {}})
    (second,) = world.decide()
    assert second.pod.metadata.name == "a"

    world.fail(first, "it timed out long ago")
    assert world.decide() == []
    assert world.used()[0] == "1"


def test_a_new_term_forgets_releases_that_never_landed():
    world = about_to_release("a")
    assert len(world.decide()) == 1
    world.follow()
    world.lead()
    assert world.started == {"a"}


def test_a_grant_is_for_one_generation_of_the_pod():
    world = World(quota(0, hard={"cpu": 8}), cpu_pod("a", 2))
    world.ask_resize("a", 4)
    grant, size = world.grant("a"), PodSize.of(typed(cpu_pod("a", 4)))
    assert world.grant_allows(grant, "a", size)
    world.resize("a", 1)
    assert not world.grant_allows(grant, "a", size)


def test_a_relabelled_namespace_comes_under_other_quotas():
    by_label = quota(0, selector={"matchLabels": {"tier": "free"}}, selectorTarget="Namespaces")
    world = World(*mixed_fleet(), by_label, pod("before"))
    world.add(namespace("team", {"tier": "free"}), pod("after"))
    assert world.started == {"before"}
    assert world.used()[0] == "1"


def test_a_timeout_that_falls_due_on_a_standby_is_acted_on_as_it_leads():
    world = World(*mixed_fleet(), quota(1), pod("p"), unschedulableTimeoutSeconds=60)
    world.follow()
    world.edit(
        "Pod", "p", status={"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    )
    world.advance(600)
    assert world.evicted == []
    world.lead()
    assert world.evicted == ["p"]


def test_a_budget_that_runs_out_on_a_standby_evicts_as_it_leads():
    spending = budget(1, gpuRates=[{"usdPerHour": 1}], whenExhausted="Evict")
    world = World(*mixed_fleet(), spending, quota(1, costBudgetRef="budget"), pod("p"))
    world.bind("p", "l4")
    world.follow()
    world.advance(7200)
    world.lead()
    assert world.evicted == ["p"]


def test_a_claim_that_is_lost_on_a_standby_is_replaced_as_it_leads():
    world = World(*dra_node("n", H100), nvidia_class(), quota(0), claim("c", ask()))
    world.add(claim_pod("p", claim="c", annotations={NARROWED_CLAIMS: "gpu"}))
    world.follow()
    world.delete("c", kind="ResourceClaim")
    assert world.decisions == []
    world.lead()
    assert [type(each) for each in world.decisions] == [ClaimLost]


def in_slices(world):
    """The steps of one pass that stops wherever it may."""
    while not (step := world.simulation.step(lambda: True)).finished:
        yield step
    yield step


def test_nothing_is_released_until_a_new_quota_has_counted_every_pod():
    world = World(*mixed_fleet(), quota(9), *(pod(f"runs-{index}") for index in range(8)), pod("large", 2))
    world.objects["GPUQuota", "quota"]["spec"]["gpuCount"] = 99
    world.store(world.objects["GPUQuota", "quota"])
    world.store(
        quota(8, "new", "team", namespaceRef="team") | {"metadata": {"name": "new", "namespace": "team", "uid": "new"}}
    )
    steps = list(in_slices(world))
    assert len(steps) > 8
    assert [decision for step in steps for decision in step.decisions] == []


def test_a_leader_that_is_told_to_follow_in_the_middle_of_a_pass_decides_no_more():
    world = World(*mixed_fleet(), quota(0), pod("first"), *gang("g", 3), pod("last"))
    world.objects["GPUQuota", "quota"]["spec"]["gpuCount"] = 9
    world.store(world.objects["GPUQuota", "quota"])
    released = []
    for step in in_slices(world):
        released += (each.pod.metadata.name for each in step.decisions)
        if released:
            world.simulation.engine.follow()
    assert released == ["first"]
    world.lead()
    assert len(world.started) == 5


def test_a_quota_and_a_server_can_go_in_one_pass():
    world = World(*mixed_fleet(), quota(2, "pool"), quota(1), server("old"), server("new"), server("newer"))
    for key in (("Pod", "old"), ("GPUQuota", "quota")):
        world.simulation.delete(typed(world.objects.pop(key)))
    world.advance(10)
    assert world.started == {"new", "newer"}
    assert world.used("pool")[0] == "2"


def test_a_webhook_can_read_at_every_pause_of_a_pass():
    first, last = gang("g", 2)
    world = World(*mixed_fleet(), quota(1, "pool"), quota(1), first)
    world.simulation.delete(typed(world.objects.pop(("GPUQuota", "quota"))))
    assert {world.preview(last).wait.reason for _ in in_slices(world)} == {"NeverFits"}


def test_a_budget_that_is_attached_after_a_change_of_leader_bills_no_earlier_time():
    world = World(*mixed_fleet(), quota(1), pod("p"))
    world.bind("p", "l4")
    world.follow()
    world.lead()
    world.add(budget(gpuRates=[{"usdPerHour": 10}]))
    world.advance(36_000)
    world.edit("GPUQuota", "quota", spec={"costBudgetRef": "budget"})
    assert world.checkpoint().spent_usd == "0.00"
