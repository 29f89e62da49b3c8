import heapq
import math
from collections.abc import Iterator


class Timers:
    """Moments at which pods must be looked at again."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._set: set[tuple[float, str]] = set()

    @property
    def deadline(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def passed(self, moment: float, uid: str, now: float) -> bool:
        """Whether a moment has come. If not, the pod is due when it does."""
        if now < moment and (moment, uid) not in self._set:
            self._set.add((moment, uid))
            heapq.heappush(self._heap, (moment, uid))
        return now >= moment

    def due(self, now: float) -> Iterator[str]:
        while self.deadline <= now:
            self._set.remove(self._heap[0])
            yield heapq.heappop(self._heap)[1]
