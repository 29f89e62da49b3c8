import pytest

from gpuquota.sandbox._binaries import find_binaries
from gpuquota.sandbox._sandbox import open_sandbox
from tests.builders import pod, quota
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
    assert checker.releases(chaos.history.events) > 20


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
