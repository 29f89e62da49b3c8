"""Two managers behind one webhook address, each with a network of its own to the API server."""

import asyncio
import ssl
import sys
from contextlib import AsyncExitStack, asynccontextmanager

from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._sandbox.processes import free_port
from gpuquota._sandbox.sandbox import ManagerProcess
from tests.cluster.forwarder import Forwarder
from tests.cluster.harness import eventually


def link_to(plane, *other_ports):
    """A forwarder to the API servers. Its clients must use tokens, since their certificates would stop here."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(plane.folder / "server.crt", plane.folder / "server.key")
    client = ssl.create_default_context(cafile=plane.folder / "ca.crt")
    client.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return Forwarder(free_port(), [plane.port, *other_ports], server_tls=server, client_tls=client)


async def kubeconfig_through(link, sandbox):
    plane = sandbox.plane
    direct = (await plane.kubeconfig_for_account(sandbox.client, NAMESPACE, NAME)).read_text()
    path = plane.folder / f"link-{link.port}.kubeconfig"
    path.write_text(direct.replace(f"127.0.0.1:{plane.port}", f"127.0.0.1:{link.port}"))
    return path


async def metric(manager, series):
    lines = (await manager.get("/metrics") or "").splitlines()
    return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{series} ")), None)


def run_as(manager, module, source=None):
    """From its next start. `source` is a folder with another release's package."""
    arguments = manager.command[manager.command.index("-m") + 2 :]
    manager.command = [*(["env", f"PYTHONPATH={source}"] if source else []), sys.executable, "-m", module, *arguments]


class Replicas:
    def __init__(self, service, links):
        self.service, self.links, self.managers = service, links, list(links)

    async def start(self, manager):
        manager.start()
        await self.admit(manager)

    async def admit(self, manager):
        # Behind a URL, a leader is ready only once the API server has reached a webhook.
        await manager.until(lambda: _listens(manager.webhook_port))
        self.service.targets.add(manager.webhook_port)
        await manager.until(manager.ready)

    def kill_all(self):
        for manager in self.managers:
            self.withdraw(manager)
            manager.kill()

    async def restart_as(self, module, source=None):
        self.kill_all()
        for manager in self.managers:
            run_as(manager, module, source)
        await self.start_all()

    async def start_all(self):
        # At once, so that they race for the Lease, and the first time for the CA.
        await asyncio.gather(*map(self.start, self.managers))

    def withdraw(self, manager):
        """What a Service does when a pod ends or fails its readiness probe."""
        self.service.remove(manager.webhook_port)

    def other(self, manager):
        return next(each for each in self.managers if each is not manager)

    async def leader(self):
        async def only():
            leading = [each for each in self.managers if await metric(each, "gpuquota_leader")]
            return leading[0] if len(leading) == 1 else None

        return await eventually(only)

    async def until_leading(self, manager):
        await eventually(lambda: metric(manager, "gpuquota_leader"), 1)


async def _listens(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True


@asynccontextmanager
async def two_replicas(sandbox, *, module=NAME, source=None, other_ports=()):
    config = sandbox.plane.folder / "replicas.yaml"
    config.write_text("recountSeconds: 1")
    async with AsyncExitStack() as stack:
        links = {}
        for _ in range(2):
            link = await stack.enter_async_context(link_to(sandbox.plane, *other_ports))
            manager = ManagerProcess(await kubeconfig_through(link, sandbox), free_port(), config)
            stack.callback(manager.kill)
            links[manager] = link
        replicas = Replicas(await stack.enter_async_context(Forwarder(sandbox.webhook_port)), links)
        await replicas.restart_as(module, source)
        yield replicas
