"""Serves the page and its data on loopback, from what the caller's own credentials can read."""

from collections.abc import Callable
from contextlib import aclosing
from importlib.resources import files

import msgspec
from aiohttp import web

from gpuquota._api.errors import UserError
from gpuquota._api.meta import Json
from gpuquota._cluster.observer import Observer
from gpuquota._views.fleet import fleet
from gpuquota._views.snapshot import Snapshot
from gpuquota._web.history import WINDOW_SECONDS, History

_HOST = "127.0.0.1"
_FILES = {
    "/": ("index.html", "text/html"),
    "/app.js": ("app.js", "text/javascript"),
    "/style.css": ("style.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Page:
    """The data that the page shows, ready to be served."""

    def __init__(self, scope: str | None) -> None:
        self._scope = scope
        self._history = History()
        self._data: Json = {"problem": "Reading the cluster"}
        self._body = msgspec.json.encode(self._data)

    def show(self, snapshot: Snapshot) -> None:
        quotas = snapshot.quotas(self._scope)
        self._history.record(snapshot.now, {each.key: each.usage[0].used for each in quotas})
        self._data = {
            "time": snapshot.now,
            "scope": self._scope,
            "unseen": snapshot.unseen,
            "quotas": quotas,
            "history": self._history.points,
            "historySeconds": WINDOW_SECONDS,
            "queue": snapshot.queue(self._scope),
            "resizes": snapshot.resizes(self._scope),
            "budgets": snapshot.budgets(self._scope),
            "devices": fleet(snapshot),
        }
        self._body = msgspec.json.encode(self._data)

    def show_problem(self, problem: str) -> None:
        self._body = msgspec.json.encode(self._data | {"problem": problem})

    async def start(self, port: int) -> tuple[web.AppRunner, str]:
        if not 0 <= port < 2**16:
            raise UserError(f"--port must be from 0 to 65535, not {port}")
        app = web.Application()
        app.router.add_get("/{name:.*}", self._answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, _HOST, port).start()
        except OSError as error:
            await runner.cleanup()
            raise UserError(f"cannot listen on {_HOST}:{port}; choose another with --port ({error.strerror})") from None
        return runner, f"http://{_HOST}:{runner.addresses[0][1]}/"

    async def _answer(self, request: web.Request) -> web.Response:
        # A site can point its own name at 127.0.0.1, and the browser would then let it read the page.
        if request.headers.get("Host", "").lower().partition(":")[0] not in (_HOST, "localhost"):
            raise web.HTTPForbidden(text=f"This page answers only as {_HOST} or localhost.\n")
        if request.path == "/data.json":
            return web.Response(body=self._body, content_type="application/json", headers=_HEADERS)
        if request.path not in _FILES:
            raise web.HTTPNotFound
        name, kind = _FILES[request.path]
        body = (files(__package__) / "page" / name).read_bytes()
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)


async def serve(observer: Observer, port: int, scope: str | None, announce: Callable[[str], None]) -> None:
    page = Page(scope)
    runner, url = await page.start(port)
    try:
        announce(url)
        async with aclosing(observer.follow()) as snapshots:
            async for snapshot in snapshots:
                if isinstance(snapshot, Snapshot):
                    page.show(snapshot)
                else:
                    page.show_problem(f"Out of date: {snapshot}")
    finally:
        await runner.cleanup()
