"""Which nodes changed, so that what was worked out from the others can be kept."""

from collections import deque
from itertools import islice

# Past this many changes, starting again costs little more than catching up.
_REMEMBERED = 1024


class ChangeLog:
    """The latest changes. Each reader remembers the version that it has seen."""

    def __init__(self) -> None:
        self.version = 0
        self._nodes: deque[str] = deque(maxlen=_REMEMBERED)

    def record(self, node: str) -> None:
        self.version += 1
        self._nodes.append(node)

    def record_everything(self) -> None:
        self.version += 1
        self._nodes.clear()

    def since(self, version: int) -> set[str] | None:
        """The nodes that changed after a version, or None if any node may have."""
        count = self.version - version
        return set(islice(reversed(self._nodes), count)) if count <= len(self._nodes) else None
