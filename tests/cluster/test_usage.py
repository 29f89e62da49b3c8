from gpuquota._api.usage import USAGE
from gpuquota._kube.resources import USAGES
from tests.builders import pod, workload
from tests.cluster.harness import eventually


async def test_a_tenant_reads_its_queue_and_evictions_and_cannot_write_them(two_teams):
    cluster, borrower = two_teams, two_teams.borrower
    await cluster.create(workload("Deployment", "greedy", pod("greedy", ns=borrower), replicas=4))
    await cluster.settles(4, ns=borrower)
    await cluster.create(pod("confidential"))

    async def settled():
        usage = await cluster.client.find(cluster.path(USAGES, USAGE, borrower), dict)
        status = (usage or {}).get("status", {})
        return (status.get("heldGPUCount"), status.get("waitingPods")) == (3, 1) and status.get("evictions") and status

    status = await eventually(settled)
    assert [(each["reason"], each["workload"]) for each in status["evictions"]] == [("Reclaimed", "Deployment/greedy")]
    assert "confidential" not in str(status)
    assert status["months"][0]["peakGPUCount"] == 4
    table = (await cluster.kubectl("get", "gpuusage", "-n", borrower)).out
    assert "gpuCount 4 / 4" in table
    assert ", place 1" in table

    await eventually(lambda: cluster.client.find(cluster.path(USAGES, USAGE), dict))
    async with cluster.tenant() as tenant:
        assert "only gpuquota may write" in str(await cluster.refusal(tenant.delete(cluster.path(USAGES, USAGE))))
