"""Bills what pods and claims hold to the budgets of their quotas, and says when those are spent."""

import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpuquota._api.budget import BudgetStatus, CostBudget, decimal_text
from gpuquota._api.core import Pod, seconds_of
from gpuquota._api.meta import Condition, ObjectMeta, timestamp
from gpuquota._charges.charge import Charge, ChargeRange
from gpuquota._engine.budgets.meter import Meter, hourly
from gpuquota._engine.budgets.periods import zone_of
from gpuquota._engine.fitting.diagnosis import Reason, WaitReason
from gpuquota._engine.model.limits import Holder
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.model.store import Store

WARNING_PERCENTS = (80, 100)


def bound_at(pod: Pod) -> float:
    """Timestamps are rounded down to the second, so this rounds up: a doubt is settled for the payer."""
    scheduled = pod.condition("PodScheduled")
    since = seconds_of(scheduled.last_transition_time) if scheduled and scheduled.status == "True" else None
    return (since or pod.metadata.created) + 1


def finished_at(pod: Pod) -> float:
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    ends = (each.state.terminated.finished_at for each in statuses if each.state.terminated)
    return max(filter(None, map(seconds_of, ends)), default=0.0)


def _least(bound: ChargeRange) -> Iterator[Charge]:
    """A bound is exact once its devices are known. Until then, bill the smallest that it could be."""
    for part in filter(None, bound):
        yield min(part, key=lambda charge: sum(use.vram or 0 for use in charge.gpus))


class Budgets:
    def __init__(self, state: Store) -> None:
        self._state = state
        self.meters: dict[str, Meter] = {}
        self._billed_to: dict[Holder, tuple[str, ...]] = {}
        # Holders whose past is accounted for.
        self._seen: set[Holder] = set()
        self._exhausted: set[str] = set()
        self._alarms: dict[str, float] = {}
        self._unchecked: set[str] = set()
        self.deadline = math.inf
        # Budgets whose checkpoint is out of date.
        self.changed: set[str] = set()

    def sync(self, now: float, *, leading: bool) -> None:
        """Take in stored budgets. The leader's own figures are newer than any stored status."""
        for key in self._state.stale_budgets:
            budget, meter = self._state.budgets.get(key), self.meters.get(key)
            if budget is None:
                self.meters.pop(key, None)
            elif meter is None or meter.budget.metadata.uid != budget.metadata.uid:
                self.meters[key] = Meter(budget, now)
            elif leading and meter.budget.spec == budget.spec:
                meter.budget = budget
                continue
            else:
                meter.update(budget, now)
                if not leading:
                    meter.load(now)
            self._unchecked.add(key)
        self._state.stale_budgets.clear()

    def reload(self, now: float) -> None:
        """Start from the checkpoints, and bill each holder for the time since."""
        self.sync(now, leading=False)
        self._seen.clear()
        for key, meter in self.meters.items():
            meter.load(now)
            self._unchecked.add(key)

    def bill(
        self, holder: Holder, quotas: Iterable[Quota], meta: ObjectMeta, bound: ChargeRange, since: float, now: float
    ) -> None:
        """From now on this holder costs this much, once in each budget."""
        keys = self._keys(quotas)
        for key in set(self._billed_to.pop(holder, ())).difference(keys):
            if (meter := self.meters.get(key)) and meter.run(holder, {}, now):
                self._unchecked.add(key)
        if keys:
            self._billed_to[holder] = keys
        self.bill_past(holder, quotas, meta, bound, since, now, now)
        for key in keys:
            meter = self.meters[key]
            if meter.run(holder, hourly(meter.budget.spec, meta, _least(bound)), now):
                self._unchecked.add(key)

    def bill_past(
        self,
        holder: Holder,
        quotas: Iterable[Quota],
        meta: ObjectMeta,
        bound: ChargeRange,
        start: float,
        end: float,
        now: float,
    ) -> None:
        """For a holder that is seen for the first time, bill the time before that."""
        if holder in self._seen:
            return
        self._seen.add(holder)
        for key in self._keys(quotas):
            meter = self.meters[key]
            meter.backfill(hourly(meter.budget.spec, meta, _least(bound)), start, min(end, now), now)
            self._unchecked.add(key)

    def stop(self, holder: Holder, now: float, *, gone: bool) -> None:
        if holder in self._billed_to:
            self.bill(holder, (), ObjectMeta(), (), now, now)
        if gone:
            self._seen.discard(holder)

    def has_seen(self, holder: Holder) -> bool:
        return holder in self._seen

    def check(self, now: float) -> None:
        """Notice budgets that have run out or come back, and have their pods looked at again."""
        if now >= self.deadline:
            self._unchecked.update(key for key, moment in self._alarms.items() if moment <= now)
        if not self._unchecked:
            return
        for key in self._unchecked:
            self._alarms.pop(key, None)
            exhausted = False
            if meter := self.meters.get(key):
                meter.advance(now)
                moments = [meter.reaches(percent) for percent in WARNING_PERCENTS]
                exhausted = moments[-1] == -math.inf
                self._alarms[key] = min(moment for moment in (*moments, meter.period_end) if moment > -math.inf)
            if exhausted != (key in self._exhausted):
                self._exhausted ^= {key}
                for quota in self._state.quotas.naming_budget[key]:
                    self._state.touch(quota.members)
                    self._state.stale_quotas.add(quota.key)
        self.changed |= self._unchecked
        self._unchecked.clear()
        self.deadline = min(self._alarms.values(), default=math.inf)

    def verdict(self, quotas: Sequence[Quota]) -> WaitReason | None:
        """Why these quotas' budgets hold new pods and growth, if they do."""
        for quota in quotas:
            key = quota.budget_key
            if key and key not in self.meters:
                message = f"GPUQuota {quota.key} names CostBudget {key}, which does not exist."
                message += " Create it, or remove costBudgetRef."
                return WaitReason(Reason.BUDGET_MISSING, message, frozenset([quota.key]))
            if key in self._exhausted:
                meter = self.meters[key]
                turn = (
                    f"the period turns at {timestamp(meter.period_end):%Y-%m-%d %H:%M} UTC or "
                    if math.isfinite(meter.period_end)
                    else ""
                )
                message = f"CostBudget {key} of GPUQuota {quota.key} has spent {_figures(meter)}."
                message += f" This goes on when {turn}limitUSD is raised."
                return WaitReason(Reason.BUDGET_EXHAUSTED, message, frozenset([quota.key]), f"{key} {meter.limit}")
        return None

    def evicting(self, quotas: Sequence[Quota]) -> str | None:
        """Why running pods under these quotas must go, if they must."""
        for quota in quotas:
            if (
                quota.budget_key in self._exhausted
                and self.meters[quota.budget_key].budget.spec.when_exhausted == "Evict"
            ):
                return f"CostBudget {quota.budget_key} is exhausted, and has whenExhausted: Evict."
        return None

    def checkpoint(self, key: str, now: float) -> tuple[CostBudget, BudgetStatus]:
        """A budget as stored, and the status that it should have."""
        meter = self.meters[key]
        meter.advance(now)
        reached = [percent for percent in WARNING_PERCENTS if meter.reaches(percent) == -math.inf]
        meter.warned_percent = max(meter.warned_percent, *reached, 0)
        spec, unpriced = meter.budget.spec, ", ".join(meter.unpriced_models[:10])
        conditions = (
            Condition("Ready", "True", "Metering")
            if zone_of(spec)
            else Condition("Ready", "False", "UnknownTimeZone", f"{spec.time_zone} is not known here; UTC is used."),
            Condition("Exhausted", "True", "LimitReached", f"Spent {_figures(meter)}.")
            if 100 in reached
            else Condition("Exhausted", "False", "WithinLimit"),
            Condition("UnpricedUsage", "True", "NoMatchingRate", f"No rate matches {unpriced}; add one to gpuRates.")
            if unpriced
            else Condition("UnpricedUsage", "False", "AsExpected"),
        )
        return meter.budget, replace(meter.status(), conditions=conditions)

    def _keys(self, quotas: Iterable[Quota]) -> tuple[str, ...]:
        return tuple({quota.budget_key: None for quota in quotas if quota.budget_key in self.meters})


def _figures(meter: Meter) -> str:
    return f"${decimal_text(meter.spent, 2)} of ${decimal_text(meter.limit or 0, 4)}"
