"""A test's view of the real node: the Helm release, its replicas, and traffic."""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

from gpuquota._api.meta import Json
from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._kube import resources as kinds
from gpuquota._kube.client import KubeError
from gpuquota._kube.work import race
from tests.builders import pod
from tests.cluster.harness import Cluster, condition, eventually
from tests.cluster.installation import gating
from tests.node.images import REPOSITORY, ROOT, TAG, WORKLOAD

RATE = 50
# The others are dry runs, which pass through the same admission. Storing thousands of pods would starve a small machine.
STORED_EVERY = 10
# Starting Python in a container is slow on a busy machine.
PATIENCE = 180


class Traffic:
    """What became of a stream of new GPU pods."""

    def __init__(self):
        self.gated, self.ungated, self.refusals = 0, 0, []

    async def goes_on(self):
        """Waits for two seconds' worth of further answers."""
        target = self.answers + 2 * RATE
        await eventually(lambda: self.answers >= target)

    @property
    def answers(self):
        return self.gated + self.ungated + len(self.refusals)


class NodeCluster(Cluster):
    async def new_namespace(self, labels=None):
        name = await super().new_namespace(labels)
        await eventually(lambda: self.get(kinds.SERVICE_ACCOUNTS, "default", name))
        return name

    def complete(self, manifest):
        manifest = super().complete(manifest)
        for container in manifest.get("spec", {}).get("containers", ()):
            if container["image"] == "app":
                container["image"] = WORKLOAD
        return manifest

    async def clean(self):
        # Gracefully, so that the next test finds the GPUs free.
        for ns in self.namespaces:
            await self.client.request("DELETE", kinds.PODS.path(ns), seconds=PATIENCE)
            await eventually(lambda ns=ns: self.list(kinds.PODS, ns), [])
            await self.client.delete(kinds.QUOTAS.path(ns))

    async def shell(self, name, script, ns=None):
        return await self.sandbox.output("kubectl", "exec", "-n", ns or self.ns, name, "--", "sh", "-c", script)

    async def helm(self, verb, *flags):
        chart = (ROOT / "charts" / NAME, f"--set=image.repository={REPOSITORY},image.tag={TAG}")
        chart = chart if verb in ("install", "upgrade") else ()
        return await self.sandbox.run("helm", verb, NAME, *chart, "-n", NAMESPACE, *flags)

    async def release(self, verb, *flags):
        """Installs or upgrades, and waits until only the new replicas are left, and they gate."""
        result = await self.helm(verb, "--create-namespace", *flags)
        assert result.code == 0, result.err
        await self.rolled_out()

    async def uninstall(self):
        result = await self.helm("uninstall")
        assert result.code == 0, result.err
        await eventually(self.replicas, {})

    async def rolled_out(self):
        await self.sandbox.output(
            "kubectl", "-n", NAMESPACE, "rollout", "status", f"deployment/{NAME}", f"--timeout={PATIENCE}s"
        )
        await self.all_ready()
        await eventually(lambda: gating(self))

    async def all_ready(self):
        async def readiness():
            return [is_ready(each) for each in (await self.replicas()).values()]

        wanted = (await self.get(kinds.DEPLOYMENTS, NAME, NAMESPACE))["spec"]["replicas"]
        await eventually(readiness, [True] * wanted, PATIENCE)

    async def replicas(self):
        pods = await self.client.list(kinds.PODS.path(NAMESPACE), Json, {"labelSelector": "pod-template-hash"})
        return {each["metadata"]["name"]: each for each in pods}

    async def reviews(self, replica):
        """How many reviews a replica has answered."""
        async with aiohttp.request("GET", f"http://{replica['status']['podIP']}:8080/metrics") as response:
            counts = re.findall(r"^gpuquota_webhook_duration_seconds_count\S* (\S+)", await response.text(), re.M)
        return sum(map(float, counts))

    async def busiest_replica(self):
        """The API server keeps its connections, so a fault in the other replica might never be felt."""
        replicas = list((await self.replicas()).values())
        before = [await self.reviews(each) for each in replicas]
        for _ in range(20):
            await gating(self)
        gains = [await self.reviews(each) - earlier for each, earlier in zip(replicas, before, strict=True)]
        assert max(gains) >= 10
        return replicas[gains.index(max(gains))]

    @asynccontextmanager
    async def traffic(self):
        """Creates GPU pods at a steady rate, however slow the answers. No scheduler takes them, so none starts."""
        seen, stop = Traffic(), asyncio.Event()
        started = time.monotonic()

        async def create(index):
            manifest = self.complete(pod(f"traffic-{index}", schedulerName="none"))
            query = {"dryRun": "All"} if index % STORED_EVERY else {}
            try:
                reply = await self.client.request("POST", self.path(kinds.PODS), manifest, query=query)
            except KubeError as error:
                seen.refusals.append(f"at {index / RATE:.2f} s: {error}")
                return
            seen.gated += b"schedulingGates" in reply
            seen.ungated += b"schedulingGates" not in reply

        async def pace(group):
            for index in count():
                await asyncio.sleep(started + index / RATE - time.monotonic())
                group.create_task(create(index))

        async def send():
            async with asyncio.TaskGroup() as group:
                await race(pace(group), stop.wait())

        sender = asyncio.create_task(send())
        try:
            await seen.goes_on()
            yield seen
            await seen.goes_on()
        finally:
            stop.set()
            await sender
        seconds = time.monotonic() - started
        print(f"{seen.answers} creations in {seconds:.1f} s: {seen.gated} gated, {len(seen.refusals)} refused")


def is_ready(replica):
    return condition(replica, "Ready").get("status") == "True" and "deletionTimestamp" not in replica["metadata"]
