"""What goes wrong. Each fault ends with two ready replicas again."""

import asyncio
import signal
import time
from collections import defaultdict
from itertools import count

from gpuquota._kube.resources import PODS, QUOTAS
from tests.builders import namespace, pod, quota
from tests.chaos.traffic import URGENT, insist
from tests.cluster.harness import eventually, gated

FAULTS = ("stop", "kill", "freeze", "cut", "restart_api_server")

_serials = count()


class Faults:
    def __init__(self, cluster, replicas, random):
        self._cluster, self._replicas, self._random = cluster, replicas, random
        # Seconds from the signal until the other replica decides, by fault.
        self.handovers = defaultdict(list)

    async def stop(self):
        await self._replace_leader("stop", signal.SIGTERM)

    async def kill(self):
        await self._replace_leader("kill", signal.SIGKILL)

    async def freeze(self):
        """The worst case: a release is on the wire as its leader freezes, and arrives after the room is reused."""
        cluster, replicas = self._cluster, self._replicas
        ns = f"contested-{next(_serials)}"
        await self._create(namespace(ns), quota(1, ns=ns), pod("holder", ns=ns))
        await eventually(lambda: cluster.waiting(ns), {})
        await self._create(pod("stale", ns=ns))
        await eventually(lambda: cluster.waiting(ns), {"stale": "QuotaExceeded"})

        leader = await replicas.leader()
        link = replicas.links[leader]
        link.delay(f"PATCH {PODS.path(ns, 'stale')}?".encode())
        await cluster.delete("holder", ns=ns, gracePeriodSeconds=0)
        await eventually(link.caught.is_set)
        leader.send(signal.SIGSTOP)
        replicas.withdraw(leader)
        await self._create(pod("fresh", ns=ns, priorityClassName=URGENT))

        async def reused():
            return not gated(await cluster.pod("fresh", ns))

        await eventually(reused)
        link.deliver()
        await eventually(link.answered.is_set)
        leader.send(signal.SIGCONT)
        await replicas.admit(leader)
        await replicas.leader()
        for kind in (PODS, QUOTAS):
            await cluster.client.delete(kind.path(ns), gracePeriodSeconds=0)

    async def cut(self):
        """Mostly a short break. A long one outlasts the Lease."""
        leader = await self._replicas.leader()
        link, port = self._replicas.links[leader], self._cluster.sandbox.plane.port
        link.remove(port)
        if self._random.random() < 0.2:
            await self._replicas.until_leading(self._replicas.other(leader))
        else:
            await asyncio.sleep(self._random.uniform(0, 2))
        link.targets.add(port)

    async def restart_api_server(self):
        plane = self._cluster.sandbox.plane
        # They would exit on losing their Leases. Left running, they back off for up to a minute after each restart.
        clients = (plane.scheduler, plane.controllers)
        for process in (plane.api_server, *clients):
            process.kill()
        await plane.start_api_server(self._cluster.client)
        for process in clients:
            process.start()

    async def _replace_leader(self, fault, number):
        replicas = self._replicas
        leader = await replicas.leader()
        replicas.withdraw(leader)
        started = time.monotonic()
        leader.send(number)
        await replicas.until_leading(replicas.other(leader))
        self.handovers[fault].append(time.monotonic() - started)
        await eventually(lambda: not leader.running)
        await replicas.start(leader)

    async def _create(self, *manifests):
        for each in manifests:
            await insist(lambda each=each: self._cluster.create(each))
