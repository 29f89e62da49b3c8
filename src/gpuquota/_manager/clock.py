import time
from collections.abc import Callable

# The share of each second by which it may gain or lose, to close in on the system's clock.
_MAX_SLEW = 0.02


def _elapsed() -> float:
    """Unlike time.monotonic on Linux, this goes on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Clock:
    """The time of day, but never stepping. If the system's jumps, timers keep their length and no gap is billed."""

    def __init__(self, wall: Callable[[], float] = time.time, elapsed: Callable[[], float] = _elapsed) -> None:
        self._wall, self._elapsed = wall, elapsed
        self._now, self._read_at = wall(), elapsed()

    @property
    def offset(self) -> float:
        """How far the system's clock is ahead of this one."""
        return self._wall() - self.now()

    def now(self) -> float:
        passed = (moment := self._elapsed()) - self._read_at
        steady, most = self._now + passed, passed * _MAX_SLEW
        self._now, self._read_at = min(max(self._wall(), steady - most), steady + most), moment
        return self._now
