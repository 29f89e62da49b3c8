import json
import time

import pytest

from gpuquota._kube.client import ApiError
from gpuquota._kube.resources import BUDGETS
from gpuquota._sandbox.kubelet import RUN_SECONDS
from tests.builders import budget, pod, quota
from tests.cluster.harness import eventually

DOLLAR_A_SECOND = [{"usdPerHour": 3600}]


async def spent(cluster):
    return float((await cluster.get(BUDGETS, "budget")).get("status", {}).get("spentUSD", 0))


async def test_a_budget_runs_out_holds_a_pod_is_raised_and_releases_it(cluster):
    await cluster.enforce(quota(4, costBudgetRef="budget"))
    await cluster.create(pod("first", labels={"centre": "x"}))
    await cluster.settles((), {"first": "BudgetMissing"})
    assert "does not exist" in await cluster.warns("BudgetBlocked")

    await cluster.create(budget(1.5, gpuRates=DOLLAR_A_SECOND, groupByLabel="centre", timeZone="Europe/Berlin"))
    await cluster.warns("Exhausted", "budget", kind=BUDGETS)
    assert "CostBudget" in (await cluster.apply(pod("second"))).err
    await cluster.settles({"first"}, {"second": "BudgetExhausted"})
    await eventually(lambda: cluster.events("budget"), ["BudgetExhausted", "BudgetNearlyExhausted"])
    assert (await cluster.kubectl("get", "costbudgets")).out.splitlines()[1].split()[1:4:2] == ["1.5", "3600.00"]
    assert await cluster.metric(f'gpuquota_budget_limit_usd{{costbudget="budget",namespace="{cluster.ns}"}}') == 1.5

    await cluster.edit(BUDGETS, "budget", spec={"limitUSD": "5000.00"})
    await cluster.settles({"first", "second"})
    report = await cluster.sandbox.run("gpuquota", "report", "-n", cluster.ns, "--by", "group", "-o", "json")
    (spend,) = json.loads(report.out)["budgets"]
    assert float(next(line["usd"] for line in spend["lines"] if line["group"] == "x")) >= 1.5


async def test_evict_ends_running_pods(cluster):
    await cluster.create(budget("0.50", gpuRates=DOLLAR_A_SECOND, whenExhausted="Evict"))
    await cluster.enforce(quota(4, costBudgetRef="budget"))
    await cluster.create(pod("doomed"), pod("cpu", 0))
    await eventually(lambda: cluster.pod("doomed"), None)
    await eventually(lambda: cluster.events("doomed"), ["BudgetExhausted"])
    await cluster.settles({"cpu"})
    labels = f'gpuquota="quota",namespace="{cluster.ns}",reason="BudgetExhausted"'
    assert await cluster.metric(f"gpuquota_quota_evictions_total{{{labels}}}") == 1


async def test_a_short_pod_is_billed_and_so_is_time_without_a_manager(cluster):
    await cluster.create(budget(period="Total", gpuRates=DOLLAR_A_SECOND))
    await cluster.enforce(quota(4, costBudgetRef="budget"))
    began = time.time()
    await cluster.create(pod("short", annotations={RUN_SECONDS: "0.5"}))
    await eventually(lambda: spent(cluster))
    await cluster.create(pod("long"))
    await cluster.shows("budget", kind=BUDGETS, burnUSDPerHour="3600.00")
    await cluster.settles({"long"})
    running_since = time.time()

    async with cluster.manager_down():
        pass
    until = time.time()
    await cluster.delete("long")
    await cluster.shows("budget", kind=BUDGETS, burnUSDPerHour="0.00")
    assert until - running_since - 1 <= await spent(cluster) <= time.time() - began + 1


@pytest.mark.parametrize(
    "spec",
    [{"limitUSD": each} for each in (-1, "1,000", "$5", True, {}, [1])]
    + [{"period": "Hourly"}, {"timeZone": "Mars/Olympus"}, {"timeZone": "+01:00"}, {"gpuRates": [{"model": "H100"}]}],
    ids=json.dumps,
)
async def test_the_crd_rejects(shared_sandbox, spec):
    with pytest.raises(ApiError, match="is invalid"):
        await shared_sandbox[0].client.request("POST", BUDGETS.path("default"), budget(**spec))
