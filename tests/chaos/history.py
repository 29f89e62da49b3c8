"""Records every version of every pod, quota and budget."""

from contextlib import aclosing, asynccontextmanager

import msgspec

from gpuquota._api.meta import Json
from gpuquota._kube.client import KubeError, connect
from gpuquota._kube.resources import BUDGETS, PODS, QUOTAS
from gpuquota._kube.work import race
from gpuquota._sandbox.processes import Process, free_port
from tests.builders import pod, quota
from tests.cluster.harness import eventually

_END = "end-of-history"


class History:
    def __init__(self, client):
        self._client = client
        self.events = []

    async def record(self):
        await race(self._follow(PODS), self._follow(QUOTAS), self._follow(BUDGETS))

    async def _follow(self, kind):
        listed = await self._client.get(kind.path(), Json)
        self.events += [("ADDED", item | {"kind": kind.kind}) for item in listed["items"]]
        query = {"resourceVersion": listed["metadata"]["resourceVersion"]}
        while True:
            async with aclosing(self._client.watch(kind.path(), query, 60)) as lines:
                async for line in lines:
                    event = msgspec.json.decode(line)
                    assert event["type"] != "ERROR", f"the history has a gap: {event}"
                    query = {"resourceVersion": event["object"]["metadata"]["resourceVersion"]}
                    if event["type"] != "BOOKMARK":
                        self.events.append((event["type"], event["object"]))

    async def catch_up(self, cluster):
        """Return once everything written before this call is recorded."""
        start = len(self.events)
        await cluster.create(pod(_END, 0, ns="kube-system"), quota(0, _END, "kube-system"))
        await eventually(
            lambda: {item["kind"] for _, item in self.events[start:] if item["metadata"]["name"] == _END},
            {PODS.kind, QUOTAS.kind},
        )
        for kind in (PODS, QUOTAS):
            await cluster.delete(_END, kind=kind, ns="kube-system", gracePeriodSeconds=0)


@asynccontextmanager
async def witness(plane):
    """A client of a second API server on the same etcd. A watch on the first loses events when it restarts."""
    port = free_port()
    command = [f"--secure-port={port}" if "--secure-port" in str(each) else each for each in plane.api_server.command]
    server = Process("the second API server", command, plane.folder / "witness.log")
    kubeconfig = plane.folder / "witness.kubeconfig"
    kubeconfig.write_text(plane.kubeconfig.read_text().replace(f"127.0.0.1:{plane.port}", f"127.0.0.1:{port}"))
    server.start()
    try:
        async with connect(kubeconfig) as client:

            async def ready():
                try:
                    return await client.request("GET", "/readyz") and await client.request("GET", QUOTAS.path())
                except KubeError:
                    return False

            await server.until(ready)
            yield client
    finally:
        server.kill()
