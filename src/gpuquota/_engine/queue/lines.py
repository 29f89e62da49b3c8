"""Who stands at one limit, in the order of the queue."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from typing import TypeAlias

from gpuquota._api.quantity import Amount
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.queue.entry import Age, EquivalenceClass, QueueEntry
from gpuquota._engine.sharing import GroupRank, RankGroup

Rank: TypeAlias = tuple[GroupRank, Age]
RankOf: TypeAlias = Callable[[RankGroup], GroupRank]
_Place: TypeAlias = tuple[Age, Amount, QueueEntry]

_amount = itemgetter(1)


class Rows:
    """Entries with an amount each. They are kept by rank group, so a change of usage never needs them sorted anew."""

    __slots__ = ("_totals", "by_group")

    def __init__(self) -> None:
        self.by_group: dict[RankGroup, list[_Place]] = {}
        self._totals: dict[RankGroup, Amount] = {}

    def add(self, entry: QueueEntry, amount: Amount) -> None:
        group = entry.alike.group
        insort(self.by_group.setdefault(group, []), (entry.age, amount, entry))
        self._totals[group] = self._totals.get(group, 0) + amount

    def remove(self, entry: QueueEntry) -> None:
        group = entry.alike.group
        row = self.by_group[group]
        self._totals[group] -= row.pop(bisect_left(row, (entry.age,)))[1]
        if not row:
            del self.by_group[group], self._totals[group]

    def first(self, rank_of: RankOf) -> tuple[Rank, QueueEntry] | None:
        return min((((rank_of(group), row[0][0]), row[0][2]) for group, row in self.by_group.items()), default=None)

    def any_ahead(self, rank: Rank, rank_of: RankOf) -> bool:
        return any((rank_of(group), row[0][0]) < rank for group, row in self.by_group.items())

    def total_ahead(self, rank: Rank, rank_of: RankOf) -> Amount:
        total: Amount = 0
        for group, row in self.by_group.items():
            if (group_rank := rank_of(group)) < rank[0]:
                total += self._totals[group]
            elif group_rank == rank[0]:
                index = bisect_left(row, (rank[1],))
                if 2 * index < len(row):
                    total += sum(map(_amount, row[:index]))
                else:
                    total += self._totals[group] - sum(map(_amount, row[index:]))
        return total

    def last_first(self, rank_of: RankOf) -> Iterator[tuple[Rank, Amount, QueueEntry]]:
        def backwards(group_rank: GroupRank, row: list[_Place]) -> Iterator[tuple[Rank, Amount, QueueEntry]]:
            return (((group_rank, age), amount, entry) for age, amount, entry in reversed(row))

        rows = [backwards(rank_of(group), row) for group, row in self.by_group.items()]
        return rows[0] if len(rows) == 1 else heapq.merge(*rows, reverse=True)


@dataclass(eq=False, slots=True)
class Line:
    """The sleeping entries that one limit matters to."""

    # It is the first limit that one of their ways lacks, by this amount in all.
    stopped: Rows = field(default_factory=Rows)
    # They hold it and lack it, so they hold all of its room.
    blocking: Rows = field(default_factory=Rows)
    # They hold this amount of it, and lack a wider limit.
    holding: Rows = field(default_factory=Rows)
    # They hold this amount of it, and start once some terminating pods are gone.
    awaiting: Rows = field(default_factory=Rows)
    # Any change may matter to them.
    watching: Rows = field(default_factory=Rows)
    # Every class that needs it, by group.
    classes: Index[RankGroup, EquivalenceClass] = field(default_factory=Index)


class Awake:
    """The entries that must be tried, which come out in the order of the queue."""

    def __init__(self, rank_of: RankOf) -> None:
        self._rank_of = rank_of
        self._entries: set[QueueEntry] = set()
        self._by_group: dict[RankGroup, list[tuple[Age, int, QueueEntry]]] = {}
        self._of_team: Index[Quota | None, RankGroup] = Index()
        # Each group under the rank of its first entry. Those that `_ranks` does not confirm are left over.
        self._order: list[tuple[Rank, int, RankGroup]] = []
        self._ranks: dict[RankGroup, Rank] = {}
        self._serials = count()

    def __contains__(self, entry: QueueEntry) -> bool:
        return entry in self._entries

    def add(self, entry: QueueEntry) -> None:
        if entry not in self._entries:
            self._entries.add(entry)
            heap = self._by_group.setdefault(entry.alike.group, [])
            heapq.heappush(heap, (entry.age, next(self._serials), entry))
            if heap[0][2] is entry:
                self._file(entry.alike.group)

    def discard(self, entry: QueueEntry) -> None:
        self._entries.discard(entry)

    def reorder(self, team: Quota) -> None:
        for group in list(self._of_team[team]):
            self._file(group)

    def pop(self) -> QueueEntry | None:
        while self._order:
            rank, _, group = heapq.heappop(self._order)
            if self._ranks.get(group) is rank:
                entry = heapq.heappop(self._by_group[group])[2]
                self._file(group)
                if entry in self._entries:
                    self._entries.remove(entry)
                    return entry
        return None

    def _file(self, group: RankGroup) -> None:
        if heap := self._by_group[group]:
            rank = self._ranks[group] = self._rank_of(group), heap[0][0]
            heapq.heappush(self._order, (rank, next(self._serials), group))
            self._of_team.set_keys(group, [group.team])
        else:
            del self._by_group[group], self._ranks[group]
            self._of_team.set_keys(group, ())
