"""Replicas that come, go and lose touch behind a real Service."""

from contextlib import asynccontextmanager

from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._kube.resources import QUOTAS
from tests.builders import pod, quota
from tests.cluster.harness import eventually
from tests.cluster.installation import succeeds
from tests.node.node import API_PORT


@asynccontextmanager
async def cut_off(cluster, address):
    """The replica cannot call the API server, which can still call it."""
    rule = ("INPUT", "-s", address, "-p", "tcp", "--dport", str(API_PORT), "-j", "DROP")
    await succeeds(cluster, "iptables", "-I", *rule)
    try:
        yield
    finally:
        await succeeds(cluster, "iptables", "-D", *rule)


async def test_a_replica_that_is_cut_off_answers_nothing_from_stale_data(cluster):
    await cluster.enforce(quota(1, enforcement="Reject"))
    assert (await cluster.refusal(cluster.create(pod("large", 2), dryRun="All"))).code == 403
    address = (await cluster.busiest_replica())["status"]["podIP"]

    async def in_service():
        return f"--to-destination {address}:" in await succeeds(cluster, "iptables-save", "-t", "nat")

    assert await in_service()
    async with cut_off(cluster, address):
        await eventually(in_service, False)
        await cluster.edit(QUOTAS, "quota", spec={"gpuCount": 2})
        await cluster.until_ready()
        for _ in range(30):
            await cluster.create(pod("large", 2), dryRun="All")
    await eventually(in_service, seconds=120)


async def test_deleting_a_replica_refuses_no_pod(cluster):
    await cluster.enforce(quota(1))
    async with cluster.traffic() as traffic:
        for _ in range(3):  # A race at shutdown does not show every time.
            name = (await cluster.busiest_replica())["metadata"]["name"]
            await cluster.delete(name, ns=NAMESPACE)
            await cluster.all_ready()
    assert (traffic.refusals, traffic.ungated) == ([], 0)


async def test_a_rollout_refuses_no_pod(cluster):
    await cluster.enforce(quota(1))
    old = await cluster.replicas()
    async with cluster.traffic() as traffic:
        await succeeds(cluster, "kubectl", "-n", NAMESPACE, "rollout", "restart", f"deployment/{NAME}")
        await cluster.rolled_out()
    assert not old.keys() & await cluster.replicas()
    assert (traffic.refusals, traffic.ungated) == ([], 0)
