"""Since when each pod's name has been quiet, worked out from the windows that Prometheus has."""

import asyncio
import time
from collections.abc import Set
from typing import NamedTuple

import structlog

from gpuquota._api.config import Prometheus
from gpuquota._manager.utilization.client import Client, UnknownError
from gpuquota._manager.utilization.queries import quiet_gpus_query

_log = structlog.get_logger()

# After more missed polls than this, it is as cheap to begin again and look back.
_MAX_MISSED = 5
# The most that one query into the past asks for: windows, and points in its answer.
_MAX_WINDOWS = 120
_MAX_POINTS = 100_000
_POINTS_AT_ONCE = 5000


class Quiet(NamedTuple):
    """An unbroken run of quiet windows, each of which showed the same number of GPUs."""

    # The end of the first. Its samples may have begun only just before.
    since: int
    gpus: float


class History:
    """Windows end at multiples of the interval, so every leader finds the same runs and none needs to store them."""

    def __init__(self, settings: Prometheus) -> None:
        self._query, self._step = quiet_gpus_query(settings), settings.interval_seconds
        # The ends of the first and last windows that were read.
        self._first = self.last = 0
        # By namespace/name, the runs that reach the last window.
        self.quiet: dict[str, Quiet] = {}
        # All that the last window has samples of, quiet or not.
        self.seen: Set[str] = frozenset()
        self._reaching_first: list[str] = []
        self._most_windows = _MAX_WINDOWS

    async def advance(self, client: Client, now: float) -> None:
        """Read the windows that have ended since the last call. Raises UnknownError, and is then unchanged."""
        step = self._step
        last = int(now // step) * step
        if last <= self.last:
            return
        continues = last - self.last <= _MAX_MISSED * step
        moments = range(self.last + step if continues else last, last + 1, step)
        points = await client.points(self._query, moments)
        first, earlier = (self._first, self.quiet) if continues else (last, {})
        quiet, seen, reaching = {}, set(), []
        for count, (key, values) in enumerate(points.items(), 1):
            if last in values:
                seen.add(key)
            if (gpus := values.get(last, 0)) > 0:
                since = self._start(values, Quiet(last, gpus))
                if since == moments[0] and (before := earlier.get(key)) and before.gpus == gpus:
                    since = before.since
                quiet[key] = Quiet(since, gpus)
                if since == first:
                    reaching.append(key)
            if count % (_POINTS_AT_ONCE // (len(moments) + 1)) == 0:
                await asyncio.sleep(0)
        self._first, self.last, self.quiet, self.seen, self._reaching_first = first, last, quiet, seen, reaching

    async def look_back(self, client: Client, seconds: int, patience: float) -> None:
        """Follow the runs that began before we looked, until they are this long. A later call goes on from there."""
        step, deadline = self._step, time.monotonic() + patience
        while self._reaching_first and self.last - self._first < seconds and time.monotonic() < deadline:
            wanted = -((self.last - self._first - seconds) // step)
            windows = max(min(wanted, self._most_windows, _MAX_POINTS // len(self.seen)), 1)
            moments = range(self._first - windows * step, self._first, step)
            try:
                async with asyncio.timeout(patience):
                    points = await client.points(self._query, moments)
            except (TimeoutError, UnknownError) as error:  # The runs are only shorter than they could be.
                self._most_windows = max(windows // 2, 1)
                _log.warning("cannot read past utilization, and will ask for less", cause=repr(error))
                return
            for count, key in enumerate(self._reaching_first, 1):
                run = self.quiet[key]
                self.quiet[key] = Quiet(self._start(points.get(key, {}), run), run.gpus)
                if count % (_POINTS_AT_ONCE // (windows + 1)) == 0:
                    await asyncio.sleep(0)
            self._first = moments[0]
            self._reaching_first = [key for key in self._reaching_first if self.quiet[key].since == self._first]

    def _start(self, values: dict[float, float], run: Quiet) -> int:
        since = run.since
        while values.get(since - self._step) == run.gpus:
            since -= self._step
        return since
