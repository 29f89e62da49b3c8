"""The queue: priority, then age, with bounded overtaking.

Waiters that ask for the same thing under the same limits share a lane, and only a lane's head is
ever tried. A blocked lane sleeps until one of the limits that stopped it changes. One that lacks
nothing but room is parked, and sleeps on while those ahead of it use that room up. So freeing a
GPU costs the same however long the queue is, but for one glance at each team that waits.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol

from sortedcontainers import SortedKeyList

from gpuquota._engine.fitting.diagnosis import Blockage, Reason, ReservedFor, WaitReason, diagnose
from gpuquota._engine.fitting.fit import Choice, PodRequest, Room, fit, least_costs
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import Cost, Holder, Limit
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.queue.parking import Parking, Rank
from gpuquota._engine.queue.replacement_holds import ReplacementHold, ReplacementHolds

# Victims can appear with no limit changing, as when a disruption budget eases, so evictors look again.
_RETHINK_SECONDS = 5
_MAX_EVICTORS_AT_ONCE = 32


@dataclass(eq=False, slots=True)
class QueueEntry:
    id: str
    name: str
    asks: tuple[PodRequest, ...]
    priority: int
    since: float
    # Equal for waiters that any amount of room would treat alike.
    likeness: Hashable
    holds_others_back: bool = True
    server: str | None = None
    # Breaks ties in age, since timestamps have whole seconds.
    arrival: int = 0
    inherits: ReplacementHold | None = None
    team: Quota | None = None
    # The rest of a gang whose release was cut short.
    finishing: bool = False
    # The fewest GPUs that it would add to its team's.
    least_gpus: Cost = 0

    @property
    def seniority(self) -> Rank:
        return -self.priority, self.inherits is None, self.since, self.arrival

    @property
    def gpus_over_guarantee(self) -> Cost:
        return self.team.gpus_over_guarantee if self.team else 0

    @property
    def guaranteed(self) -> bool:
        return 0 < self.least_gpus <= -self.gpus_over_guarantee

    @property
    def rank(self) -> Rank:
        """Between teams, the one furthest below its guarantee goes first. This changes as pods come and go."""
        # A borrower that went ahead of a guaranteed pod would only be evicted for it.
        return not self.finishing, not self.guaranteed, self.gpus_over_guarantee, *self.seniority


def within_guarantee(waiter: QueueEntry, asks: Sequence[PodRequest], ledger: Ledger) -> bool:
    team = waiter.team
    return team is not None and any(
        team.gpus_over_guarantee + costs.get(team.gpus, 0) <= 0 for costs, _ in least_costs(asks, ledger)
    )


class Evictor(Protocol):
    def may_evict(self, waiter: QueueEntry) -> bool: ...

    def make_room(
        self, waiters: Sequence[QueueEntry], lacks: frozenset[Limit], room: Callable[[Limit, Cost], Cost], now: float
    ) -> bool: ...


@dataclass(eq=False, slots=True)
class _EquivalenceClass:
    key: Hashable
    waiters: "SortedKeyList[QueueEntry, Rank]" = field(default_factory=lambda: SortedKeyList(key=lambda w: w.seniority))
    verdict: WaitReason | None = None
    # Whether pods are leaving to make room for its head.
    evicting: bool = False
    # What last stopped it, while that can be trusted.
    blockage: Blockage | None = None
    # Its team's standing at that time. With another, it may come within its guarantee and reclaim.
    gpus_over_guarantee: Cost = 0

    @property
    def head(self) -> QueueEntry:
        return self.waiters[0]


class Queue:
    def __init__(self, ledger: Ledger, describe: Callable[[Holder], str]) -> None:
        self._ledger, self._describe = ledger, describe
        self.waiters: dict[str, QueueEntry] = {}
        self._lanes: dict[Hashable, _EquivalenceClass] = {}
        self._lane_of: dict[str, _EquivalenceClass] = {}
        self._awake: dict[_EquivalenceClass, None] = {}
        self._watching: Index[Limit, _EquivalenceClass] = Index()
        # Every limit that a lane's head has lacked since it became the head.
        self._lacked: Index[Limit, _EquivalenceClass] = Index()
        # A parked lane is in here instead of in those two, for the limits that it needs.
        self._parking: Parking[_EquivalenceClass] = Parking()
        self._kept = ReplacementHolds()
        self._of_server: Index[str, str] = Index()
        self._rethink: dict[_EquivalenceClass, float] = {}
        # Waiters whose verdict is new.
        self.explained: dict[str, None] = {}

    def verdict(self, waiter_id: str) -> WaitReason | None:
        lane = self._lane_of.get(waiter_id)
        return lane.verdict if lane else None

    @property
    def deadline(self) -> float:
        kept = self._kept.first
        return min(kept.until if kept else math.inf, next(iter(self._rethink.values()), math.inf))

    def wake_all(self) -> None:
        for lane in self._lanes.values():
            self._retry(lane)

    def put(self, waiter: QueueEntry) -> None:
        """Add a waiter, or update it in its place."""
        old = self.waiters.get(waiter.id)
        if old and (old.likeness, old.since, old.priority) == (waiter.likeness, waiter.since, waiter.priority):
            old.asks, old.least_gpus = waiter.asks, waiter.least_gpus
            if not all(ask.holders.keys() <= {""} for ask in waiter.asks):
                self._retry(self._lane_of[waiter.id])  # what its claims hold may have changed
            return
        # An edit to the hardware or to a claim must not cost a blocked pod the room it was gathering.
        if lane := self._lane_of.get(waiter.id):
            self._unpark(lane)
        lacked = self._lacked.keys_of(lane) if lane and lane.head is old else ()
        evicting = bool(lane and lane.evicting)
        self.remove(waiter.id)
        self.waiters[waiter.id] = waiter
        lane = self._enter(waiter)
        if lane.head is waiter:
            self._lacked.set_keys(lane, {*lacked, *self._lacked.keys_of(lane)})
            lane.evicting |= evicting
        if waiter.server:
            self._of_server.set_keys(waiter.id, [waiter.server])
            for kept in self._kept.for_server[waiter.server]:
                self._bequeath(kept, [waiter])

    def remove(self, waiter_id: str) -> None:
        if waiter := self.waiters.pop(waiter_id, None):
            self._leave(waiter)
            self._of_server.set_keys(waiter_id, ())
            if kept := waiter.inherits:
                kept.heir = None
                self._bequeath(kept, (self.waiters[each] for each in self._of_server[kept.server]))

    def keep(self, kept: ReplacementHold) -> None:
        self._kept.add(kept)
        self._bequeath(kept, (self.waiters[each] for each in self._of_server[kept.server]))

    def expire(self, now: float) -> None:
        while (kept := self._kept.first) and kept.until <= now:
            self._give_up(kept)
        while self._rethink and self._rethink[lane := next(iter(self._rethink))] <= now:
            del self._rethink[lane]
            self._awake[lane] = None

    def admit(self, now: float, evictor: Evictor) -> Iterator[tuple[QueueEntry, list[Choice]]]:
        """Yield each waiter that can start, in turn. The caller charges it before taking the next."""
        heap: list[tuple[Rank, int, _EquivalenceClass]] = []
        queued: set[_EquivalenceClass] = set()
        offering: set[Limit] = set()
        while True:
            offering = self._wake(offering)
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
            if (
                lane.blockage
                and lane.gpus_over_guarantee == waiter.gpus_over_guarantee
                and lane.blockage.still_stands()
            ):
                if not self._lacked.keys_of(lane):  # It has a new head, which lacks the same.
                    self._block(lane, lane.blockage)
                self._park(lane)
                continue
            if waiter.rank != rank:
                self._awake[lane] = None
                continue
            result = self.attempt(waiter, now)
            if isinstance(result, Blockage):
                self._block(lane, result)
                self._try_evicting(lane, result, evictor, now)
                self._park(lane)
                continue
            if kept := waiter.inherits:
                self._give_up(kept)
            self.remove(waiter.id)
            if waiter.team:
                # Its team falls back in the order, and may no longer hold others back.
                self._ledger.freed.update(limit for ask in waiter.asks for limit in ask.limits)
            yield waiter, result

    def attempt(self, waiter: QueueEntry, now: float) -> list[Choice] | Blockage:
        """Whether a waiter could start now, given who is ahead of it. Changes nothing."""
        rooms: dict[Limit, tuple[Cost, ReservedFor | None]] = {}

        def share(limit: Limit) -> tuple[Cost, ReservedFor | None]:
            if limit not in rooms:
                rooms[limit] = self._share(waiter, limit, now)
            return rooms[limit]

        room: Room = lambda limit: share(limit)[0]  # noqa: E731
        choices = fit(waiter.asks, self._ledger, room)
        if choices is None:
            return diagnose(waiter.asks, self._ledger, room, lambda limit: share(limit)[1], self._describe)
        return choices

    def _try_evicting(self, lane: _EquivalenceClass, blockage: Blockage, evictor: Evictor, now: float) -> None:
        was_evicting, lane.evicting, head = lane.evicting, False, lane.head
        self._rethink.pop(lane, None)
        if blockage.lacks and evictor.may_evict(head):
            self._rethink[lane], lane.blockage = now + _RETHINK_SECONDS, None
            lane.evicting = was_evicting  # while it is asked what room it would have
            lane.evicting = evictor.make_room(
                list(lane.waiters.islice(stop=_MAX_EVICTORS_AT_ONCE)),
                blockage.lacks,
                lambda limit, freed: self._share(head, limit, now, freed, planning=True)[0],
                now,
            )
        if was_evicting and not lane.evicting:
            self._ledger.freed.update(self._lacked.keys_of(lane))

    def _holds_back(self, lane: _EquivalenceClass, waiter: QueueEntry, limit: Limit, now: float) -> bool:
        ahead, own = lane.head, self._lane_of.get(waiter.id)
        if lane is own:
            return False
        if lane.evicting:
            # The room that it frees is its own, unless another that evicts too is further ahead.
            return not (own and own.evicting and waiter.rank < ahead.rank)
        if ahead.rank >= waiter.rank or (now - ahead.since < limit.backfill_seconds and not ahead.finishing):
            return False
        if own and own.evicting:
            return False
        # A borrower never holds back a guaranteed pod.
        ledger = self._ledger
        return not within_guarantee(waiter, waiter.asks, ledger) or within_guarantee(ahead, ahead.asks, ledger)

    def _share(
        self, waiter: QueueEntry, limit: Limit, now: float, freed: Cost = 0, *, planning: bool = False
    ) -> tuple[Cost, ReservedFor | None]:
        """How much of a limit's free room this waiter may take, and who the rest is for."""
        room, claimant = limit.room_after(freed), None
        if not room:
            return 0, None
        parked = (lane for lane in self._parking.on(limit, waiter.rank) if lane.head.holds_others_back)
        for lane in chain(self._lacked[limit], parked):
            if self._holds_back(lane, waiter, limit, now):
                ahead = lane.head
                return 0, ReservedFor(
                    Reason.HELD_BACK, f"{ahead.name}, which is ahead in the queue and must start first"
                )
        # What it reclaims it takes within its guarantee, or its victim would reclaim that back.
        own = self._lane_of.get(waiter.id)
        evicts = planning or (own and own.evicting)
        if evicts and waiter.team and limit is waiter.team.gpus and within_guarantee(waiter, waiter.asks, self._ledger):
            room = min(room, freed - waiter.team.gpus_over_guarantee)
        for kept in self._kept.kept_from(limit, waiter.team if waiter.guaranteed else None):
            if kept.priority >= waiter.priority and kept.server != waiter.server:
                room = max(room - kept.costs[limit], 0)
                claimant = ReservedFor(Reason.ROOM_KEPT, f"the replacement of {kept.server}, for a few seconds")
        # An heir goes ahead of others only with the room that its predecessor had.
        rivals = chain(self._watching[limit], self._parking.on(limit))
        if waiter.inherits and any(lane.head.server != waiter.server for lane in rivals):
            room = min(room, waiter.inherits.costs.get(limit, 0))
        return room, claimant

    def _block(self, lane: _EquivalenceClass, blockage: Blockage) -> None:
        lane.blockage, lane.gpus_over_guarantee = blockage, lane.head.gpus_over_guarantee
        # When its own team uses less, it may come within the guarantee and reclaim.
        team = lane.head.team
        self._watching.set_keys(lane, {*blockage.watches, team.gpus} if team and blockage.watches else blockage.watches)
        lacked = self._lacked.keys_of(lane)
        if blockage.watches and lane.head.holds_others_back:
            self._lacked.set_keys(lane, {*lacked, *blockage.lacks})
        else:
            self._stop_holding(lane)
        verdict, earlier = blockage.verdict, lane.verdict
        if verdict.reason is Reason.ROOM_KEPT and earlier:
            return  # It passes in seconds, and is not worth rewriting every pod of the lane twice.
        lane.verdict = verdict
        if earlier is None or earlier.cause != verdict.cause:
            self.explained.update(dict.fromkeys(waiter.id for waiter in lane.waiters))

    def _enter(self, waiter: QueueEntry) -> _EquivalenceClass:
        key = waiter.id if waiter.inherits else (waiter.likeness, waiter.priority)
        lane = self._lanes.get(key) or self._lanes.setdefault(key, _EquivalenceClass(key))
        self._lane_of[waiter.id] = lane
        lane.waiters.add(waiter)
        self._retry(lane)  # even behind the head, so that the newcomer is told current figures
        self.explained[waiter.id] = None
        return lane

    def _leave(self, waiter: QueueEntry) -> None:
        lane = self._lane_of.pop(waiter.id)
        if lane.head is waiter:
            self._unpark(lane)
            # Evictions are made for a whole lane, so the next in it has the same claim on their room.
            if not (lane.evicting and len(lane.waiters) > 1):
                self._stop_holding(lane)
            self._awake[lane] = None
        lane.waiters.remove(waiter)
        if not lane.waiters:
            del self._lanes[lane.key]
            self._awake.pop(lane, None)
            self._watching.set_keys(lane, ())
            self._rethink.pop(lane, None)

    def _park(self, lane: _EquivalenceClass) -> None:
        """Only a lane whose blockage can be trusted, and that has no team to change its rank."""
        if lane.blockage and not lane.head.team and (needs := lane.blockage.needs):
            self._parking.park(lane, lane.head.rank, needs)
            self._watching.set_keys(lane, ())
            self._lacked.set_keys(lane, set(self._lacked.keys_of(lane)) - lane.blockage.lacks)

    def _unpark(self, lane: _EquivalenceClass) -> None:
        if limits := self._parking.unpark(lane):
            self._watching.set_keys(lane, limits)
            if lane.head.holds_others_back:
                self._lacked.set_keys(lane, {*self._lacked.keys_of(lane), *limits})

    def _retry(self, lane: _EquivalenceClass) -> None:
        self._unpark(lane)
        lane.blockage = None
        self._awake[lane] = None

    def _stop_holding(self, lane: _EquivalenceClass) -> None:
        lacked = self._lacked.keys_of(lane)
        self._lacked.set_keys(lane, ())
        self._ledger.freed.update(lacked)

    def _wake(self, offering: set[Limit]) -> set[Limit]:
        """Wake whoever may use freed room. Returns the limits that have yet to offer it to the next parked lane."""
        freed, offered = self._ledger.freed, set()
        for limit in freed:
            self._awake.update(dict.fromkeys(self._watching[limit]))
        for limit in offering | freed:
            for lane in self._parking.next_served_by(limit):
                self._unpark(lane)
                self._awake[lane] = None
                offered.add(limit)
        freed.clear()
        return offered

    def _bequeath(self, kept: ReplacementHold, candidates: Iterable[QueueEntry]) -> None:
        """Give kept room to the first waiting pod of its server that needs no more than that."""
        if kept.heir:
            return
        for waiter in candidates:
            if not waiter.inherits and fit(waiter.asks, self._ledger, lambda limit: kept.costs.get(limit, 0)):
                kept.heir = waiter.id
                self._move(waiter, kept)
                return

    def _give_up(self, kept: ReplacementHold) -> None:
        self._kept.remove(kept)
        self._ledger.freed.update(kept.costs)
        if kept.heir:
            self._move(self.waiters[kept.heir], None)

    def _move(self, waiter: QueueEntry, inherits: ReplacementHold | None) -> None:
        self._leave(waiter)
        waiter.inherits = inherits
        self._enter(waiter)
