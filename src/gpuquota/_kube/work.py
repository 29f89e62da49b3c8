"""Helpers for long-running tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import structlog

from gpuquota._kube.client import ApiError, KubeError

_log = structlog.get_logger()


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Run until the first one ends, and then stop the rest. Its error is raised as it is."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def forever() -> None:
    await asyncio.Event().wait()


class WorkQueue:
    """Level-triggered work by key: repeats merge, a key never runs twice at once, and failures back off."""

    def __init__(
        self,
        name: str,
        handle: Callable[[str], Awaitable[None]],
        workers: int,
        before: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._before = before
        self._name, self._handle, self._workers = name, handle, workers
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._running: set[str] = set()
        self._timers: dict[str, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[str, int] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._wanted or key in self._timers or key in self._running

    def add(self, key: str, delay: float = 0) -> None:
        if key in self._wanted:
            return
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if key in self._timers:
            if delay > 0 and self._timers[key][0] <= due:
                return
            self._timers.pop(key)[1].cancel()
        if delay > 0:
            # For a very short delay, uvloop returns a handle that does not know its own time.
            self._timers[key] = due, loop.call_later(delay, self.add, key)
            return
        self._wanted.add(key)
        if key not in self._running:
            self._ready.put_nowait(key)

    async def run(self) -> None:
        try:
            await race(*(self._work() for _ in range(self._workers)))
        finally:
            for _, timer in self._timers.values():
                timer.cancel()

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            if self._before:
                await self._before()
            self._wanted.remove(key)
            self._running.add(key)
            try:
                await self._handle(key)
                self._failures.pop(key, None)
            except Exception as error:  # One strange object must not stop the writes to all others.
                failures = self._failures[key] = self._failures.get(key, 0) + 1
                if not isinstance(error, KubeError):
                    _log.error("cannot handle an object; this is a bug", work=self._name, key=key, exc_info=error)
                elif not (isinstance(error, ApiError) and error.code == 409):
                    _log.warning("will try again", work=self._name, key=key, error=str(error))
                self.add(key, min(0.05 * 2 ** min(failures, 10), 10))
            finally:
                self._running.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            await asyncio.sleep(0)  # A handler with nothing to write never yields.


class Tasks:
    """Short tasks that end with `run`, and whose errors end it."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finish)

    async def run(self) -> None:
        try:
            await self._failure
        finally:
            while self._running:
                for task in self._running:
                    task.cancel()
                await asyncio.wait(self._running)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._running.remove(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)
