"""Who holds how much of which limit."""

from gpuquota._engine.model.limits import Costs, Holder, Limit

_NOTHING: Costs = {}


class Ledger:
    def __init__(self) -> None:
        self._held: dict[Holder, Costs] = {}
        # Limits that may have more room than before. The queue takes these.
        self.freed: set[Limit] = set()
        self.changed_quotas: set[str] = set()
        self.revision = 0

    def held(self, holder: Holder) -> Costs:
        return self._held.get(holder, _NOTHING)

    def hold(self, holder: Holder, costs: Costs) -> bool:
        """Replace what a holder is charged. Returns whether that changed anything."""
        before = self.held(holder)
        if before == costs:
            return False
        self.revision += 1
        for limit in before.keys() | costs.keys():
            old, new = before.get(limit, 0), costs.get(limit, 0)
            if isinstance(old, float):
                limit.unknown.discard(holder)
            else:
                limit.used -= old
            if isinstance(new, float):
                limit.unknown.add(holder)
            else:
                limit.used += new
            if new < old:
                self.freed.add(limit)
            if new != old:
                self.changed_quotas.add(limit.quota)
        if costs:
            self._held[holder] = costs
        else:
            del self._held[holder]
        return True
