"""Where things that lack nothing but room sleep, in order, so that freed room wakes only the first who could use it."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from gpuquota._engine.model.limits import Cost, Limit

Rank = tuple[Cost, ...]
Needs = Sequence[tuple[Limit, Cost]]
_Item = TypeVar("_Item", bound=Hashable)
# The serial breaks ties, so items are never compared.
_Ticket = tuple[Rank, int]


class Parking(Generic[_Item]):
    def __init__(self) -> None:
        # One row for each amount that is needed of a limit.
        self._rows: dict[Limit, dict[Cost, SortedList[_Ticket]]] = {}
        self._places: dict[_Item, tuple[_Ticket, Needs]] = {}
        self._items: dict[_Ticket, _Item] = {}
        self._serials = count()

    def park(self, item: _Item, rank: Rank, needs: Needs) -> None:
        ticket = rank, next(self._serials)
        self._places[item], self._items[ticket] = (ticket, needs), item
        for limit, amount in needs:
            rows = self._rows.setdefault(limit, {})
            if amount not in rows:
                rows[amount] = SortedList()
            rows[amount].add(ticket)

    def unpark(self, item: _Item) -> list[Limit]:
        """Returns the limits that it was parked on, if any."""
        if item not in self._places:
            return []
        ticket, needs = self._places.pop(item)
        del self._items[ticket]
        for limit, amount in needs:
            rows = self._rows[limit]
            rows[amount].remove(ticket)
            if not rows[amount]:
                del rows[amount]
            if not rows:
                del self._rows[limit]
        return [limit for limit, _ in needs]

    def next_served_by(self, limit: Limit) -> list[_Item]:
        """The first of each row whose need the limit can now meet."""
        room = limit.room
        return [self._items[row[0]] for amount, row in self._rows.get(limit, {}).items() if amount <= room]

    def on(self, limit: Limit, ahead_of: Rank | None = None) -> Iterator[_Item]:
        for row in self._rows.get(limit, {}).values():
            for ticket in row:
                if ahead_of is not None and ticket[0] >= ahead_of:
                    break
                yield self._items[ticket]
