import pytest

from gpuquota._kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, PODS
from gpuquota._sandbox.fleet import L4, plugin_node
from gpuquota._sandbox.kubelet import RUN_SECONDS, TERMINATE
from tests.builders import gang, pod, priority_class, quota, workload
from tests.cluster.harness import JOBS, eventually, gated


async def test_two_interleaved_gangs_of_4_under_a_quota_of_6(cluster):
    await cluster.enforce(quota(6))
    async with cluster.peak_of(lambda each: not gated(each) and each["status"]["phase"] != "Succeeded") as peak:
        await cluster.create(*(workload("Job", name, gang(name, 4)[0], parallelism=3, completions=4) for name in "ab"))
        await cluster.settles(0, 6)
        assert "lacks 1" in await cluster.why(min(await cluster.waiting()))
        for name in "ab":
            await cluster.edit(JOBS, name, spec={"parallelism": 4})
        await cluster.settles(4, 4)
    assert peak == [4]
    (first,) = {name[0] for name in await cluster.running()}

    await cluster.delete(min(await cluster.running()))
    await cluster.delete(first, kind=JOBS, propagationPolicy="Background")

    async def running():
        return sorted(name[0] for name in await cluster.running())

    await eventually(running, ["ab".replace(first, "")] * 4)


async def test_finished_members_give_no_credit_to_a_restarted_job(cluster):
    await cluster.enforce(quota(3))
    members = gang("job", 3)
    for each in members[:2]:
        each["metadata"]["annotations"] = each["metadata"]["annotations"] | {RUN_SECONDS: "0"}
    await cluster.create(*members)
    await cluster.settles({"job-2"})
    await cluster.client.delete(cluster.path(PODS), gracePeriodSeconds=0)
    await cluster.create(*gang("job", 3), pod("other", 2))
    await cluster.settles(3, {"other": "QuotaExceeded"})


@pytest.fixture
async def shared(two_teams):
    """All of the pool is borrowed by the second team."""
    await two_teams.create(workload("Deployment", "greedy", pod("greedy", ns=two_teams.borrower), replicas=4))
    await two_teams.settles(4, ns=two_teams.borrower)
    return two_teams


async def test_a_guarantee_is_taken_back_and_no_more(shared):
    before = await shared.running(shared.borrower)
    async with shared.peak_of(lambda each: not gated(each)) as peak:
        await shared.create(workload("Deployment", "owed", pod("owed"), replicas=3))
        await shared.settles(2, 1)
        await shared.settles(2, 2, ns=shared.borrower)
    assert peak == [4]
    victims = before - await shared.running(shared.borrower)
    assert len(victims) == 2
    await eventually(lambda: shared.events(min(victims), shared.borrower), ["Reclaimed"])
    await shared.edit(DEPLOYMENTS, "owed", spec={"replicas": 0})
    await shared.settles(4, ns=shared.borrower)


async def test_a_disruption_budget_delays_a_guarantee(shared):
    protection = {"minAvailable": 4, "selector": {"matchLabels": {"app": "greedy"}}}
    await shared.create(DISRUPTION_BUDGETS.manifest("all", shared.borrower, spec=protection))
    await shared.shows("all", shared.borrower, DISRUPTION_BUDGETS, currentHealthy=4)
    await shared.create(pod("owed"))
    await eventually(lambda: shared.events("owed"), ["EvictionRefused", "QuotaExceeded"])
    await shared.settles((), {"owed": "QuotaExceeded"})
    await shared.delete("all", kind=DISRUPTION_BUDGETS, ns=shared.borrower)
    await shared.settles({"owed"})


async def test_only_a_cluster_wide_right_may_set_a_guarantee(cluster):
    async with cluster.tenant() as tenant:
        assert "has a guarantee" in str(
            await cluster.refusal(cluster.create(quota(4, guaranteedGPUCount=4), client=tenant))
        )


async def test_a_preemptor_starts_only_once_its_victim_is_gone(cluster):
    await cluster.create(priority_class("urgent", 100_000))
    await cluster.enforce(quota(1, preemption="LowerPriority"))
    await cluster.create(pod("victim", annotations={TERMINATE: "never"}))
    await cluster.settles({"victim"})
    await cluster.create(pod("urgent", priorityClassName="urgent"))
    await eventually(lambda: cluster.events("victim"), ["Preempted"])
    await cluster.settles((), {"urgent": "QuotaExceeded"})
    await cluster.edit(PODS, "victim", metadata={"annotations": {TERMINATE: None}})
    await cluster.settles({"urgent"})


async def test_each_label_value_has_its_own_cap(cluster):
    await cluster.enforce(quota(8, perLabel={"key": "user", "gpuCount": 1}))
    await cluster.create(*(pod(name, labels={"user": name[0]}) for name in ("a1", "a2", "b1")))
    await cluster.settles({"a1", "b1"}, {"a2": "QuotaExceeded"})
    assert "perLabel[user=a]" in await cluster.why("a2")


async def test_a_pod_that_no_node_can_hold_times_out(bare):
    async with bare.configured({"unschedulableTimeoutSeconds": 1}):
        await bare.create(plugin_node("one", L4, 1), plugin_node("two", L4, 1))
        await bare.enforce(quota(2))
        await bare.create(pod("too-wide", 2), pod("small"))
        await bare.settles({"small"})
        await eventually(lambda: bare.events("too-wide"), ["UnschedulableTimeout"])


async def test_nobody_is_evicted_if_a_disruption_budget_allows_too_few(shared):
    before = await shared.running(shared.borrower)
    protection = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "greedy"}}}
    await shared.create(DISRUPTION_BUDGETS.manifest("one", shared.borrower, spec=protection))
    await shared.shows("one", shared.borrower, DISRUPTION_BUDGETS, disruptionsAllowed=1)
    await shared.create(pod("owed", 2))
    await eventually(lambda: shared.manager.log.read_text().count(f"room for pod {shared.ns}/owed") >= 3)
    assert await shared.running(shared.borrower) == before
