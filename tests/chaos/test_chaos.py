import pytest

from gpuquota._sandbox.binaries import find_binaries
from gpuquota._sandbox.sandbox import open_sandbox
from tests.builders import manifest, pod, quota
from tests.chaos import checker
from tests.chaos.faults import FAULTS
from tests.chaos.run import UNFENCED, chaos_on
from tests.cluster.harness import eventually
from tests.cluster.installation import gating


@pytest.fixture(scope="module")
async def chaos():
    async with open_sandbox(await find_binaries()) as sandbox, chaos_on(sandbox, seed=2) as chaos:
        yield chaos


async def test_the_api_server_trusts_either_replica(chaos):
    replicas = chaos.replicas
    for manager in replicas.managers:
        replicas.withdraw(replicas.other(manager))
        await eventually(lambda: gating(chaos.cluster))
        await replicas.admit(replicas.other(manager))


async def test_the_promises_hold_through_every_kind_of_fault(chaos):
    assert await chaos.inflict(FAULTS) == []
    assert checker.releases(chaos.history.events) > 5


async def test_with_the_fence_off_the_checker_finds_an_overrun(chaos):
    await chaos.replicas.restart_as(UNFENCED)
    broken = await chaos.inflict(["freeze"])
    assert any("/stale took" in each and "to 2 GPUs of 1" in each for each in broken), broken


def test_the_checker_notices_a_stuck_pod_and_a_wrong_status():
    def complaints(limit, used):
        running = pod("running", ns="a") | {"status": {"phase": "Running"}}
        waiting = pod("waiting", ns="a", schedulingGates=[{"name": checker.GATE}]) | {"status": {"phase": "Pending"}}
        stored = quota(limit, ns="a", namespaceRef="a")
        stored["metadata"]["generation"] = 1
        stored["status"] = {"usedGPUCount": used, "waitingPods": 1, "observedGeneration": 1}
        return checker.unsettled([running, waiting], [stored])

    assert complaints(limit=1, used=1) == []
    assert complaints(limit=2, used=1) == ["a/waiting fits, and waits"]
    assert "a recount gives {'usedGPUCount': 1" in complaints(limit=1, used=2)[0]


def test_the_checker_notices_growth_past_a_cap_a_stuck_resize_and_a_refund():
    def stored(item, version, **fields):
        item["metadata"] |= {"uid": "1", "generation": 1, "resourceVersion": str(version)}
        return item | fields

    def server(cpu, version):
        return stored(pod("server", ns="a", requests={"cpu": cpu}), version, status={"phase": "Running"})

    def budget(spent, version):
        return stored(manifest("v1", "CostBudget", "budget", "a"), version, status={"spentUSD": spent})

    capped = stored(quota(1, ns="a", namespaceRef="a", hard={"requests.cpu": "4"}), 1)
    items = (capped, server(2, 2), server(4, 3), server(5, 4), budget("2.5", 5), budget("2.4", 6))
    history = [("MODIFIED", each) for each in items]
    assert checker.overruns(history) == ["a/server took a/quota to 5000 milli-CPUs of 4000, at 4"]
    assert checker.refunds(history) == ["the spend of a/budget fell from 2.5 to 2.4, at 6"]

    for cpu, stuck in (("4", True), ("5", False)):
        spec = {"held": True, "size": {"containers": [{"requests": {"cpu": cpu}}]}}
        found = checker.unsettled([server(2, 2)], [capped], [manifest("v1", "ResizeRequest", "server", "a", spec=spec)])
        assert ("the resize of a/server fits, and waits" in found) == stuck
