from collections.abc import Iterable, Iterator

from gpuquota._api.quantity import Amount
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.limits import Limit
from gpuquota._engine.queue.entry import EquivalenceClass
from gpuquota._engine.queue.replacement_holds import ReplacementHolds


class Shortages:
    """Notices when a class comes to wait for another limit, or only for its turn, so that its pods can be told.

    Room that is freed and taken within one pass changes nobody's reason, and so costs no writes.
    """

    def __init__(self, holds: ReplacementHolds) -> None:
        self._holds = holds
        # For each way of a class, the first limit that is short, and whether its use is unknown.
        self._short: dict[EquivalenceClass, list[tuple[Limit, bool] | None]] = {}
        self._needing: dict[Limit, Index[Amount, EquivalenceClass]] = {}
        self._last_seen: dict[Limit, tuple[Amount, bool]] = {}
        self._new: set[EquivalenceClass] = set()

    def watch(self, alike: EquivalenceClass) -> None:
        """From the end of this pass on, since that is the state that its pods are told of."""
        self._new.add(alike)

    def forget(self, alike: EquivalenceClass) -> None:
        self._new.discard(alike)
        if self._short.pop(alike, None):
            for limit in alike.limits:
                if needing := self._needing.get(limit):
                    needing.set_keys(alike, ())
                    if not needing:
                        del self._needing[limit], self._last_seen[limit]

    def changed(self, limits: Iterable[Limit]) -> Iterator[EquivalenceClass | None]:
        for limit in limits:
            if limit not in self._needing:
                continue
            before, now = self._last_seen[limit], (self._free(limit), bool(limit.unknown))
            self._last_seen[limit], needing = now, self._needing[limit]
            low, high = sorted((before[0], now[0]))
            crossed = [each for each in needing.keys() if low < each <= high or before[1] != now[1]]  # noqa: SIM118
            for alike in {alike for amount in crossed for alike in needing[amount]}:
                earlier = self._short[alike]
                self._look_at(alike)
                yield alike if self._short[alike] != earlier else None
        while self._new:
            self._look_at(self._new.pop())
            yield None

    def _look_at(self, alike: EquivalenceClass) -> None:
        self.forget(alike)
        amounts: dict[Limit, set[Amount]] = {}
        short = self._short[alike] = [None] * len(alike.needs)
        for index, needs in enumerate(alike.needs):
            for limit, amount in needs.items():
                amounts.setdefault(limit, set()).add(amount)
                if amount > self._free(limit):
                    short[index] = limit, bool(limit.unknown)
                    break
        for limit, each in amounts.items():
            if limit not in self._needing:
                self._needing[limit], self._last_seen[limit] = Index(), (self._free(limit), bool(limit.unknown))
            self._needing[limit].set_keys(alike, each)

    def _free(self, limit: Limit) -> Amount:
        """Room that is kept for a replacement passes in seconds, and is not worth rewriting every pod twice."""
        return limit.free - sum(hold.amounts[limit] for hold in self._holds.on(limit))
