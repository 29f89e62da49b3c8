"""The queue: priority, then age, with bounded overtaking.

Waiters that ask for the same thing under the same limits share a lane, and only a lane's head is
ever tried. A blocked lane sleeps until one of the limits that stopped it changes, so freeing a GPU
costs the same however long the queue is.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from sortedcontainers import SortedKeyList

from gpuquota.engine._fit import Ask, Choice, Room, fit
from gpuquota.engine._index import Index
from gpuquota.engine._kept_room import KeptRoom, KeptRooms
from gpuquota.engine._ledger import Ledger
from gpuquota.engine._limits import Cost, Holder, Limit
from gpuquota.engine._verdicts import Blockage, Claimant, Reason, Verdict, diagnose

Rank = tuple[float, ...]


@dataclass(eq=False, slots=True)
class Waiter:
    id: str
    name: str
    asks: tuple[Ask, ...]
    priority: int
    since: float
    # Equal for waiters that any amount of room would treat alike.
    likeness: Hashable
    holds_others_back: bool = True
    server: str | None = None
    # Breaks ties in age, since timestamps have whole seconds.
    arrival: int = 0
    inherits: KeptRoom | None = None

    @property
    def rank(self) -> Rank:
        return -self.priority, self.inherits is None, self.since, self.arrival


@dataclass(eq=False, slots=True)
class _Lane:
    key: Hashable
    waiters: "SortedKeyList[Waiter, Rank]" = field(default_factory=lambda: SortedKeyList(key=lambda w: w.rank))
    verdict: Verdict | None = None

    @property
    def head(self) -> Waiter:
        return self.waiters[0]


class Queue:
    def __init__(self, ledger: Ledger, describe: Callable[[Holder], str]) -> None:
        self._ledger, self._describe = ledger, describe
        self.waiters: dict[str, Waiter] = {}
        self._lanes: dict[Hashable, _Lane] = {}
        self._lane_of: dict[str, _Lane] = {}
        self._awake: dict[_Lane, None] = {}
        self._watching: Index[Limit, _Lane] = Index()
        # Every limit that a lane's head has lacked since it became the head.
        self._lacked: Index[Limit, _Lane] = Index()
        self._kept = KeptRooms()
        self._of_server: Index[str, str] = Index()
        self._arrivals = count(1)
        # Waiters whose verdict is new.
        self.explained: dict[str, None] = {}

    def verdict(self, waiter_id: str) -> Verdict | None:
        lane = self._lane_of.get(waiter_id)
        return lane.verdict if lane else None

    @property
    def deadline(self) -> float | None:
        return kept.until if (kept := self._kept.first) else None

    def arrival(self) -> int:
        return next(self._arrivals)

    def put(self, waiter: Waiter) -> None:
        """Add a waiter, or update it in its place."""
        old = self.waiters.get(waiter.id)
        if old and (old.likeness, old.since, old.priority) == (waiter.likeness, waiter.since, waiter.priority):
            old.asks = waiter.asks
            if not all(ask.holders.keys() <= {""} for ask in waiter.asks):
                self._awake[self._lane_of[waiter.id]] = None  # what its claims hold may have changed
            return
        # An edit to the hardware or to a claim must not cost a blocked pod the room it was gathering.
        lane = self._lane_of.get(waiter.id)
        lacked = self._lacked.keys_of(lane) if lane and lane.head is old else ()
        self.remove(waiter.id)
        self.waiters[waiter.id] = waiter
        lane = self._enter(waiter)
        if lane.head is waiter:
            self._lacked.file(lane, lacked)
        if waiter.server:
            self._of_server.file(waiter.id, [waiter.server])
            for kept in self._kept.for_server[waiter.server]:
                self._bequeath(kept, [waiter])

    def remove(self, waiter_id: str) -> None:
        if waiter := self.waiters.pop(waiter_id, None):
            self._leave(waiter)
            self._of_server.file(waiter_id, ())
            if kept := waiter.inherits:
                kept.heir = None
                self._bequeath(kept, (self.waiters[each] for each in self._of_server[kept.server]))

    def keep(self, kept: KeptRoom) -> None:
        self._kept.add(kept)
        self._bequeath(kept, (self.waiters[each] for each in self._of_server[kept.server]))

    def expire(self, now: float) -> None:
        while (kept := self._kept.first) and kept.until <= now:
            self._give_up(kept)

    def admit(self, now: float) -> Iterator[tuple[Waiter, list[Choice]]]:
        """Yield each waiter that can start, in turn. The caller charges it before taking the next."""
        heap: list[tuple[Rank, int, _Lane]] = []
        queued: set[_Lane] = set()
        while True:
            self._wake(self._ledger.freed)
            self._ledger.freed.clear()
            for lane in self._awake.keys() - queued:
                heapq.heappush(heap, (lane.head.rank, id(lane), lane))
                queued.add(lane)
            self._awake.clear()
            if not heap:
                return
            rank, _, lane = heapq.heappop(heap)
            queued.remove(lane)
            if not lane.waiters:
                continue
            waiter = lane.head
            if waiter.rank != rank:
                self._awake[lane] = None
                continue
            result = self.attempt(waiter, now)
            if isinstance(result, Blockage):
                self._block(lane, result)
                continue
            if kept := waiter.inherits:
                self._give_up(kept)
            self.remove(waiter.id)
            yield waiter, result

    def attempt(self, waiter: Waiter, now: float) -> list[Choice] | Blockage:
        """Whether a waiter could start now, given who is ahead of it. Changes nothing."""
        rooms: dict[Limit, tuple[Cost, Claimant | None]] = {}

        def share(limit: Limit) -> tuple[Cost, Claimant | None]:
            if limit not in rooms:
                rooms[limit] = self._share(waiter, limit, now)
            return rooms[limit]

        room: Room = lambda limit: share(limit)[0]  # noqa: E731
        choices = fit(waiter.asks, self._ledger, room)
        if choices is None:
            return diagnose(waiter.asks, self._ledger, room, lambda limit: share(limit)[1], self._describe)
        return choices

    def _share(self, waiter: Waiter, limit: Limit, now: float) -> tuple[Cost, Claimant | None]:
        """How much of a limit's free room this waiter may take, and who the rest is for."""
        room, claimant, rank = limit.room, None, waiter.rank
        if not room:
            return 0, None
        for lane in self._lacked[limit]:
            ahead = lane.head
            if ahead.rank < rank and now - ahead.since >= limit.backfill_seconds:
                return 0, Claimant(Reason.HELD_BACK, f"{ahead.name}, which is ahead in the queue and must start first")
        for kept in self._kept.on_limit[limit]:
            if kept.priority >= waiter.priority and kept.server != waiter.server:
                room = max(room - kept.costs[limit], 0)
                claimant = Claimant(Reason.ROOM_KEPT, f"a few seconds, for the replacement of {kept.server}")
        # An heir goes ahead of others only with the room that its predecessor had.
        if waiter.inherits and any(lane.head.server != waiter.server for lane in self._watching[limit]):
            room = min(room, waiter.inherits.costs.get(limit, 0))
        return room, claimant

    def _block(self, lane: _Lane, blockage: Blockage) -> None:
        self._watching.file(lane, blockage.watches)
        lacked = self._lacked.keys_of(lane)
        if blockage.watches and lane.head.holds_others_back:
            self._lacked.file(lane, {*lacked, *blockage.lacks})
        else:
            self._stop_holding(lane)
        verdict, earlier = blockage.verdict, lane.verdict
        if verdict.reason is Reason.ROOM_KEPT and earlier:
            return  # It passes in seconds, and is not worth rewriting every pod of the lane twice.
        lane.verdict = verdict
        if earlier is None or earlier.cause != verdict.cause:
            self.explained.update(dict.fromkeys(waiter.id for waiter in lane.waiters))

    def _enter(self, waiter: Waiter) -> _Lane:
        key = waiter.id if waiter.inherits else (waiter.likeness, waiter.priority)
        lane = self._lanes.get(key) or self._lanes.setdefault(key, _Lane(key))
        self._lane_of[waiter.id] = lane
        lane.waiters.add(waiter)
        self._awake[lane] = None
        self.explained[waiter.id] = None
        return lane

    def _leave(self, waiter: Waiter) -> None:
        lane = self._lane_of.pop(waiter.id)
        if lane.head is waiter:
            self._stop_holding(lane)
            self._awake[lane] = None
        lane.waiters.remove(waiter)
        if not lane.waiters:
            del self._lanes[lane.key]
            self._awake.pop(lane, None)
            self._watching.file(lane, ())

    def _stop_holding(self, lane: _Lane) -> None:
        lacked = self._lacked.keys_of(lane)
        self._lacked.file(lane, ())
        self._ledger.freed.update(lacked)

    def _wake(self, limits: Iterable[Limit]) -> None:
        for limit in limits:
            self._awake.update(dict.fromkeys(self._watching[limit]))

    def _bequeath(self, kept: KeptRoom, candidates: Iterable[Waiter]) -> None:
        """Give kept room to the first waiting pod of its server that needs no more than that."""
        if kept.heir:
            return
        for waiter in candidates:
            if not waiter.inherits and fit(waiter.asks, self._ledger, lambda limit: kept.costs.get(limit, 0)):
                kept.heir = waiter.id
                self._move(waiter, kept)
                return

    def _give_up(self, kept: KeptRoom) -> None:
        self._kept.remove(kept)
        self._ledger.freed.update(kept.costs)
        if kept.heir:
            self._move(self.waiters[kept.heir], None)

    def _move(self, waiter: Waiter, inherits: KeptRoom | None) -> None:
        self._leave(waiter)
        waiter.inherits = inherits
        self._enter(waiter)
