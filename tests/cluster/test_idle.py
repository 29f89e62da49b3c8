"""Idle GPUs from end to end: the stand-in exporter, a real Prometheus and the real manager."""

from contextlib import AsyncExitStack

import msgspec

from gpuquota._api.names import IDLE_SINCE
from gpuquota._kube.resources import PODS
from gpuquota._sandbox.exporter import UTILIZATION
from gpuquota._sandbox.prometheus import monitoring
from tests.builders import pod, quota
from tests.cluster.harness import eventually
from tests.prometheus import program


async def test_an_idle_pod_is_told_and_leaves_only_for_one_that_waits(cluster, tmp_path):
    async def told():
        pods = await cluster.list(PODS)
        return {each["metadata"]["name"] for each in pods if IDLE_SINCE in each["metadata"].get("annotations", {})}

    async with AsyncExitStack() as stack:
        settings = await stack.enter_async_context(monitoring(program("prometheus"), cluster.client, tmp_path))
        await cluster.enforce(quota(6, idleSeconds=1))
        await cluster.warns("UtilizationUnknown")
        scripts = {"half-busy": "0,90", "half-known": "0,none", "idle": "0"}
        await cluster.create(*(pod(name, 2, annotations={UTILIZATION: each}) for name, each in scripts.items()))
        await cluster.settles(scripts)

        async with cluster.configured({"prometheus": msgspec.to_builtins(settings)}):
            await eventually(told, {"idle"})
            await cluster.shows(idleGPUCount=2)
            assert await cluster.running() == set(scripts)

            await cluster.create(pod("waiter", 2))
            await cluster.settles({"half-busy", "half-known", "waiter"})

            await stack.aclose()
            assert "cannot be reached" in await cluster.warns("UtilizationUnknown")
            await cluster.delete("waiter")
            await cluster.create(pod("later", 2))
            await cluster.settles({"half-busy", "half-known", "later"})
