"""A second API server on the sandbox's etcd."""

from contextlib import asynccontextmanager

from gpuquota._kube.client import KubeError, connect
from gpuquota._kube.resources import QUOTAS
from gpuquota._sandbox.processes import Process, free_port


class SecondServer(Process):
    """This is the one that faults restart. The history is read from the first, since a restart loses watch events."""

    def __init__(self, plane):
        self.port = free_port()
        command = plane.api_server.command
        command = [f"--secure-port={self.port}" if "--secure-port" in str(each) else each for each in command]
        super().__init__("the second API server", command, plane.folder / "second-kube-apiserver.log")
        self.kubeconfig = plane.folder / "second.kubeconfig"
        self.kubeconfig.write_text(plane.kubeconfig.read_text().replace(f":{plane.port}", f":{self.port}"))
        self.client = None

    async def start_and_wait(self):
        async def ready():
            try:
                return all([await self.client.request("GET", path, seconds=5) for path in ("/readyz", QUOTAS.path())])
            except KubeError:
                return False

        self.start()
        await self.until(ready)


@asynccontextmanager
async def second_server(plane):
    server = SecondServer(plane)
    try:
        async with connect(server.kubeconfig) as server.client:
            await server.start_and_wait()
            yield server
    finally:
        server.kill()
