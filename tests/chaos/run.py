"""Traffic, faults and the checker, on one sandbox."""

import asyncio
import random
import time
from contextlib import asynccontextmanager

from gpuquota._api.meta import Json
from gpuquota._api.names import NAME
from gpuquota._kube.resources import PODS, QUOTAS, RESIZE_REQUESTS
from gpuquota._kube.work import race
from tests.chaos import checker
from tests.chaos.faults import Faults
from tests.chaos.history import History, witness
from tests.chaos.traffic import Traffic
from tests.cluster.harness import Cluster
from tests.cluster.replicas import metric, two_replicas

UNFENCED = "tests.chaos.unfenced"

_FAULTS_BETWEEN_RESTS = 5
# A grant whose resize was lost in a fault stays charged for 90 s.
_SETTLE_SECONDS = 150


class Chaos:
    def __init__(self, cluster, replicas, history, seed):
        self.cluster, self.replicas, self.history = cluster, replicas, history
        self.traffic = Traffic(cluster, random.Random(f"traffic {seed}"))
        self.faults = Faults(cluster, replicas, random.Random(f"faults {seed}"))

    async def inflict(self, faults, say=print):
        """Returns the broken promises."""
        broken = []

        async def one_by_one():
            for number, fault in enumerate(faults, 1):
                started = time.monotonic()
                await getattr(self.faults, fault)()
                broken.extend(await self._sick_managers())
                say(f"{number:4} {fault} ({time.monotonic() - started:.1f} s)")
                if number % _FAULTS_BETWEEN_RESTS == 0 or number == len(faults):
                    async with self.traffic.turn:
                        broken.extend(await self._at_rest())
                if broken:
                    return

        await race(one_by_one(), self.traffic.run())
        await self.history.catch_up(self.cluster)
        return checker.overruns(self.history.events) + checker.refunds(self.history.events) + broken

    async def _at_rest(self):
        client, deadline = self.cluster.client, time.monotonic() + _SETTLE_SECONDS
        while True:
            found = checker.unsettled(
                *[await client.list(kind.path(), Json) for kind in (PODS, QUOTAS, RESIZE_REQUESTS)]
            )
            if not found or time.monotonic() > deadline:
                return found
            await asyncio.sleep(0.2)

    async def _sick_managers(self):
        found = []
        for manager in self.replicas.managers:
            if not manager.running:
                found.append(f"a manager died: {manager.log.read_text()[-2000:]}")
            elif drift := await metric(manager, "gpuquota_recount_drift_total"):
                found.append(f"a manager's recount found drift {drift:.0f} times")
        return found


@asynccontextmanager
async def chaos_on(sandbox, seed, *, fence=True):
    cluster = Cluster(sandbox)
    await cluster.new_namespace()
    await sandbox.install()
    module = NAME if fence else UNFENCED
    async with witness(sandbox.plane) as client, two_replicas(sandbox, module=module) as replicas:
        history = History(client)
        recorder = asyncio.create_task(history.record())
        try:
            chaos = Chaos(cluster, replicas, history, seed)
            await chaos.traffic.prepare()
            yield chaos
        except Exception as error:
            for manager in replicas.managers:
                error.add_note(f"The end of {manager.log.name}:\n{manager.log.read_text()[-4000:]}")
            raise
        finally:
            if recorder.done():
                recorder.result()
            recorder.cancel()
