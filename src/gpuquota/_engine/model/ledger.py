from gpuquota._engine.model.changes import Changes
from gpuquota._engine.model.ids import Holder
from gpuquota._engine.model.limits import Costs

_NOTHING: Costs = {}


class Ledger:
    """Who holds how much of which limit. Nothing else changes a limit's usage."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._held: dict[Holder, Costs] = {}
        self._leaving: set[Holder] = set()
        self._uncertain: set[Holder] = set()
        # Counts the changes, so that a recount can tell whether it made any.
        self.revision = 0

    def held(self, holder: Holder) -> Costs:
        return self._held.get(holder, _NOTHING)

    def hold(self, holder: Holder, costs: Costs, *, leaving: bool = False, spans_models: bool = False) -> bool:
        """Replace what a holder is charged. Returns whether its costs changed."""
        before, leaving = self.held(holder), leaving and bool(costs)
        uncertain = spans_models and not leaving and bool(costs)
        if before == costs and leaving == (holder in self._leaving) and uncertain == (holder in self._uncertain):
            return False
        self.revision += 1
        self._count(holder, before, -1)
        (self._leaving.add if leaving else self._leaving.discard)(holder)
        (self._uncertain.add if uncertain else self._uncertain.discard)(holder)
        self._count(holder, costs, 1)
        for limit in before | costs:
            self._changes.limits[limit] = None
            if before.get(limit, 0) != costs.get(limit, 0):
                self._changes.statuses.quotas.add(limit.quota)

        if costs:
            self._held[holder] = costs
        else:
            del self._held[holder]
        return before != costs

    def _count(self, holder: Holder, costs: Costs, sign: int) -> None:
        leaving, uncertain = holder in self._leaving, holder in self._uncertain
        for limit, cost in costs.items():
            if cost is None:
                (limit.unknown.add if sign > 0 else limit.unknown.discard)(holder)
                continue
            limit.used += sign * cost
            if leaving:
                limit.leaving += sign * cost
            elif uncertain and limit.model:
                limit.uncertain += sign * cost
