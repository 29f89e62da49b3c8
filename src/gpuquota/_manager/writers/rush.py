"""Whether so much is being released or resized that writes which only report should wait."""

import time
from collections import deque

_PER_SECOND = 20


class Rush:
    """A status costs the API server as much as a release, and in a rush its figures are stale at once."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=_PER_SECOND)

    def note_write(self) -> None:
        self._latest.append(time.monotonic())

    @property
    def is_on(self) -> bool:
        return len(self._latest) == _PER_SECOND and time.monotonic() - self._latest[0] < 1
