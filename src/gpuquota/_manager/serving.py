"""The HTTP servers. The API server keeps its connections to a replica that has left the Service, so we close them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from ssl import SSLContext

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from gpuquota._api.errors import UserError
from gpuquota._kube.addresses import Address

# Under traffic, every open connection carries a request within this time, and is closed with the answer.
DRAIN_SECONDS = 1


@asynccontextmanager
async def serve(app: web.Application, address: Address, tls: SSLContext | None = None) -> AsyncIterator[web.AppRunner]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise UserError(f"cannot listen on {address}: {error.strerror}") from error
        yield runner
    finally:
        await runner.cleanup()


def keep_alive_while(is_ready: Callable[[], bool]) -> Middleware:
    """Closing with an answer loses no request, whereas one may be on its way down an idle connection."""

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if not is_ready():
            response.force_close()
        return response

    return middleware


async def close_idle_connections(runner: web.AppRunner, is_ready: Callable[[], bool]) -> None:
    """Closes those that have outlasted a drain, each time that the replica stops being ready."""
    assert runner.server
    while True:
        await asyncio.sleep(DRAIN_SECONDS)
        if not is_ready():
            earlier = runner.server.connections
            await asyncio.sleep(DRAIN_SECONDS)
            for connection in () if is_ready() else earlier:
                connection.force_close()
