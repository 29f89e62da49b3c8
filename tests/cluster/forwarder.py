"""A loopback TCP forwarder: a Service in front of replicas, or a network that can be made to fail."""

import asyncio
import random
from contextlib import suppress

from gpuquota._kube.work import race


class Forwarder:
    """With TLS contexts it ends and restarts TLS, and so can tell requests apart. It never alters one."""

    def __init__(self, port, targets=(), *, server_tls=None, client_tls=None):
        self.port, self.targets = port, set(targets)
        self._server_tls, self._client_tls = server_tls, client_tls
        self._connections = {}
        self._marker = None
        self._flowing = asyncio.Event()
        # Set when a request is being delayed, and when it has been answered.
        self.caught, self.answered = asyncio.Event(), asyncio.Event()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", self.port, ssl=self._server_tls)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    @property
    def connected(self):
        return set(self._connections.values())

    def cut(self, target=None):
        for task, port in self._connections.items():
            if target in (None, port):
                task.cancel()

    def remove(self, target):
        self.targets.discard(target)
        self.cut(target)

    def delay(self, marker):
        """Keep back whatever a client sends that contains these bytes, until `deliver`."""
        self._marker = marker
        for event in (self._flowing, self.caught, self.answered):
            event.clear()

    def deliver(self):
        self._marker = None
        self._flowing.set()

    def lose(self):
        """Break every connection, so that what was kept back never arrives."""
        self._marker = None
        self.cut()

    async def _connect(self, reader, writer):
        task, writers, delayed = asyncio.current_task(), [writer], False

        async def upward(far):
            nonlocal delayed
            while data := await reader.read(2**16):
                if self._marker is not None and self._marker in data:
                    delayed = True
                    self.caught.set()
                    await self._flowing.wait()
                far.write(data)
                await far.drain()

        async def downward(far):
            while data := await far.read(2**16):
                if delayed:
                    self.answered.set()
                writer.write(data)
                await writer.drain()

        try:
            with suppress(OSError, asyncio.CancelledError):
                if self.targets:
                    port = self._connections[task] = random.choice(sorted(self.targets))
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, ssl=self._client_tls)
                    writers.append(far_writer)
                    await race(upward(far_writer), downward(far_reader))
        finally:
            self._connections.pop(task, None)
            for each in writers:
                each.transport.abort()
