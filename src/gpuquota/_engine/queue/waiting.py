"""Where each waiting thing stands: in the queue, alone or with its gang, or aside with a verdict."""

from collections.abc import Iterable, Iterator
from itertools import count

from gpuquota._engine.fitting.diagnosis import WaitReason
from gpuquota._engine.queue.queue import Queue, QueueEntry


class WaitingPods:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._aside: dict[str, WaitReason] = {}
        self._arrivals: dict[str, int] = {}
        self._counter = count(1)
        # A gang's members, and each member's gang.
        self._members: dict[str, tuple[str, ...]] = {}
        self._entry_of: dict[str, str] = {}

    def arrival(self, name: str) -> int:
        """A number that orders those created in the same second. It lasts until `leave`."""
        return self._arrivals.get(name) or self._arrivals.setdefault(name, next(self._counter))

    def enter(self, waiter: QueueEntry, members: Iterable[str] = ()) -> None:
        self._aside.pop(waiter.id, None)
        for uid in (uids := tuple(members)):
            self.drop(uid)
            if self._entry_of.get(uid) != waiter.id:
                self._queue.explained[uid] = None
        self._set_members(waiter.id, uids)
        self._queue.put(waiter)

    def set_aside(self, name: str, verdict: WaitReason) -> None:
        """It waits for something other than room, so it holds nobody back."""
        self._queue.remove(name)
        if self._aside.get(name) != verdict:
            self._aside[name] = verdict
            self._queue.explained[name] = None

    def drop(self, name: str) -> None:
        self._queue.remove(name)
        self._aside.pop(name, None)
        self._set_members(name, ())

    def leave(self, name: str) -> None:
        self._arrivals.pop(name, None)

    def verdict(self, name: str) -> WaitReason | None:
        return self._aside.get(name) or self._queue.verdict(self.entry_of(name))

    def entry_of(self, uid: str) -> str:
        """The id of the queue's entry for a pod."""
        return uid if uid in self._queue.waiters else self._entry_of.get(uid, uid)

    def take_explained(self) -> Iterator[str]:
        names, self._queue.explained = self._queue.explained, {}
        for name in names:
            yield from self._members.get(name, (name,))

    def _set_members(self, name: str, uids: tuple[str, ...]) -> None:
        for uid in self._members.pop(name, ()):
            if self._entry_of.get(uid) == name:
                del self._entry_of[uid]
        if uids:
            self._members[name] = uids
            self._entry_of.update(dict.fromkeys(uids, name))
