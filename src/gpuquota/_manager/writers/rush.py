"""Lets writes that only report give way to releases, grants and evictions."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PER_SECOND = 20
_MAX_DELAY_SECONDS = 0.25


class Rush:
    """A status costs the API server as much as a release, and in a rush its figures are stale at once."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=_PER_SECOND)
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._idle.set()

    @contextmanager
    def urgent(self) -> Iterator[None]:
        """Around writes that some pod's start waits for."""
        self._in_flight += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    async def wait_for_pause(self) -> None:
        """Until no urgent write is under way, but not for long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_DELAY_SECONDS):
                await self._idle.wait()

    def note_write(self) -> None:
        self._latest.append(time.monotonic())

    @property
    def is_on(self) -> bool:
        return len(self._latest) == _PER_SECOND and time.monotonic() - self._latest[0] < 1
