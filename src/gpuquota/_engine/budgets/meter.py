"""One budget's spend: rates that change at moments, integrated exactly over its periods."""

import copy
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple

from gpuquota._api.budget import BudgetSpec, BudgetStatus, ClosedPeriod, CostBudget, SpendLine, decimal_text, exact
from gpuquota._api.meta import ObjectMeta, timestamp
from gpuquota._api.quantity import GIB
from gpuquota._charges.charge import Charge
from gpuquota._engine.budgets.periods import period_around
from gpuquota._engine.model.prices import price_of

MAX_PERIODS = 31
# Beyond these, the cheapest lines are merged, so that the status stays well within an object's size.
MAX_LINES, MAX_CLOSED_LINES = 500, 100
MAX_LIVE_LINES = 1000
WARNING_PERCENTS = (80, 100)
COMPUTE, UNKNOWN_MODEL, OTHER = "(cpu and memory)", "(unknown)", "(other)"

_DAY = 86400
_STORED_PLACES, SHOWN_PLACES = 9, 4


class Line(NamedTuple):
    """What spend is broken down by."""

    namespace: str
    model: str
    group: str


class Spend(NamedTuple):
    """An amount, or as a rate an amount per hour."""

    gpu_hours: Fraction = Fraction(0)
    unpriced_gpu_hours: Fraction = Fraction(0)
    usd: Fraction = Fraction(0)


Lines = dict[Line, Spend]


def _add(total: Lines, lines: Lines, times: Fraction | int = 1) -> None:
    for line, usage in lines.items():
        total[line] = Spend(*(a + b * times for a, b in zip(total.get(line, Spend()), usage, strict=True)))
        if not any(total[line]):
            del total[line]


def _usd(lines: Lines) -> Fraction:
    return sum((usage.usd for usage in lines.values()), Fraction(0))


def _hours(start: float, end: float) -> Fraction:
    return Fraction(round(end * 1000) - round(start * 1000), 3_600_000)


def hourly(spec: BudgetSpec, meta: ObjectMeta, charges: Iterable[Charge]) -> Lines:
    group = meta.labels.get(spec.group_by_label or "", "")
    lines: Lines = {}
    for charge in charges:
        for use in charge.gpus:
            cards = Fraction((use.devices or 0) if use.cards is None else use.cards)
            price = price_of(spec, use.model)
            usage = Spend(cards, cards) if price is None else Spend(cards, usd=cards * price)
            _add(lines, {Line(meta.namespace, use.model or UNKNOWN_MODEL, group): usage})
        usd = Fraction(charge.compute.requests_cpu, 1000) * exact(spec.cpu_usd_per_hour)
        usd += Fraction(charge.compute.requests_memory, GIB) * exact(spec.memory_gib_usd_per_hour)
        _add(lines, {Line(meta.namespace, COMPUTE, group): Spend(usd=usd)})
    return lines


@dataclass
class _Period:
    """A day, week or month, and what was spent in it."""

    start: float
    end: float
    lines: Lines = field(default_factory=dict)


class Meter:
    """The spend of one budget, and what its holders cost each hour."""

    def __init__(self, budget: CostBudget, now: float) -> None:
        self.budget = budget
        self._running: dict[Hashable, Lines] = {}
        self.rates: Lines = {}
        self.load(now)

    def load(self, now: float) -> None:
        """Go back to the stored checkpoint. The time since then is billed only by `backfill`."""
        status = self.budget.status
        self.warned_percent = status.warned_percent

        def moment(stored: datetime | None, otherwise: float) -> float:
            """Whoever owns the namespace can write any date into the status."""
            return min(max(stored.timestamp(), 0), now + _DAY) if stored else otherwise

        created = self.budget.metadata.created or now
        self._checkpoint = max(moment(status.billed_until, created), created)
        start, end = period_around(self.budget.spec, self._checkpoint)
        self._period = _Period(moment(status.period_start, start), end, _read(status.lines[:MAX_LINES]))
        self._closed = [
            _Period(moment(each.start, 0), moment(each.end, 0), _read(each.lines[:MAX_CLOSED_LINES]))
            for each in status.history[:MAX_PERIODS]
        ]
        self._clock = self._checkpoint
        rates, self.rates = self.rates, {}
        self.advance(now)
        self.rates = rates

    def update(self, budget: CostBudget, now: float) -> None:
        """After an edit, the period in progress keeps its spend and runs to the next turn of the new calendar."""
        self.advance(now)
        if budget.spec != self.budget.spec:
            self._period.end = period_around(budget.spec, self._clock)[1]
        self.budget = budget

    def advance(self, now: float) -> None:
        while now > self._clock:
            until = min(now, self._period.end)
            _add(self._period.lines, self.rates, _hours(self._clock, until))
            self._clock = until
            if until == self._period.end:
                self._closed = [self._period, *self._closed[: MAX_PERIODS - 1]]
                self._period = _Period(until, period_around(self.budget.spec, until)[1])
                self.warned_percent = 0

    def at(self, now: float) -> "Meter":
        """A copy to read, advanced to this moment."""
        later = copy.copy(self)
        later._period = replace(self._period, lines=dict(self._period.lines))
        later.advance(now)
        later.note_warnings()
        return later

    def note_warnings(self) -> None:
        self.warned_percent = max(self.warned_percent, 0, *filter(self.has_reached, WARNING_PERCENTS))

    def run(self, holder: Hashable, rates: Lines, now: float) -> bool:
        """Set what a holder costs from now on. Returns whether that is a change."""
        before = self._running.get(holder, {})
        rates = self._within_bound(rates, before)
        if before == rates:
            return False
        self.advance(now)
        _add(self.rates, before, -1)
        _add(self.rates, rates)
        self._running[holder] = rates
        if not rates:
            del self._running[holder]
        return True

    def backfill(self, rates: Lines, start: float, end: float, now: float) -> None:
        """Bill a stretch that nobody watched, leaving out what the checkpoint already covers."""
        self.advance(now)
        rates = self._within_bound(rates, {})
        for period in (self._period, *self._closed):
            since, until = max(start, self._checkpoint, period.start), min(end, period.end)
            if since < until:
                _add(period.lines, rates, _hours(since, until))

    def _within_bound(self, rates: Lines, kept: Lines) -> Lines:
        """A tenant can make a new line with each pod's label, and every line slows every change."""
        if len(self.rates) < MAX_LIVE_LINES and len(self._period.lines) < MAX_LIVE_LINES:
            return rates
        bounded: Lines = {}
        for line, usage in rates.items():
            known = line in kept or line in self.rates or line in self._period.lines
            _add(bounded, {line if known else Line(OTHER, OTHER, OTHER): usage})
        return bounded

    @property
    def spent(self) -> Fraction:
        return _usd(self._period.lines)

    @property
    def burn(self) -> Fraction:
        return _usd(self.rates)

    @property
    def period_end(self) -> float:
        return self._period.end

    @property
    def unpriced_models(self) -> list[str]:
        return sorted({line.model for line, usage in self._period.lines.items() if usage.unpriced_gpu_hours})

    @property
    def limit(self) -> Fraction | None:
        return None if self.budget.spec.limit_usd is None else exact(self.budget.spec.limit_usd)

    def has_reached(self, percent: int) -> bool:
        return self.limit is not None and self.spent >= self.limit * percent / 100

    def will_reach(self, percent: int) -> float | None:
        """When spend reaches this share of the limit at the present rate, if that is yet to come in this period."""
        if self.limit is None or self.has_reached(percent) or not (burn := self.burn):
            return None
        milliseconds = math.ceil((self.limit * percent / 100 - self.spent) / burn * 3_600_000)
        if milliseconds >= 1000 * min(self._period.end - self._clock, 100 * 365 * _DAY):
            return None
        return (round(self._clock * 1000) + milliseconds) / 1000

    def status(self) -> BudgetStatus:
        exhaustion, end = self.will_reach(100), self._period.end
        return BudgetStatus(
            spent_usd=decimal_text(self.spent, SHOWN_PLACES),
            burn_usd_per_hour=decimal_text(self.burn, SHOWN_PLACES),
            period_start=timestamp(self._period.start),
            period_end=timestamp(end) if math.isfinite(end) else None,
            projected_exhaustion=timestamp(exhaustion) if exhaustion else None,
            billed_until=datetime.fromtimestamp(round(self._clock, 3), UTC),
            warned_percent=self.warned_percent,
            lines=_write(self._period.lines, MAX_LINES),
            history=tuple(
                ClosedPeriod(
                    timestamp(each.start),
                    timestamp(each.end),
                    decimal_text(_usd(each.lines), SHOWN_PLACES),
                    _write(each.lines, MAX_CLOSED_LINES),
                )
                for each in self._closed
            ),
            observed_generation=self.budget.metadata.generation,
        )


def _read(stored: tuple[SpendLine, ...]) -> Lines:
    return {
        Line(each.namespace, each.model, each.group): Spend(
            *map(exact, (each.gpu_hours, each.unpriced_gpu_hours, each.usd))
        )
        for each in stored
    }


def _write(lines: Lines, most: int) -> tuple[SpendLine, ...]:
    dearest = sorted(lines.items(), key=lambda item: (-item[1].usd, -item[1].gpu_hours, item[0]))
    kept = dict(dearest[: most - 1])
    for line, usage in dearest[most - 1 :]:
        _add(kept, {Line(OTHER, OTHER, OTHER) if len(dearest) > most else line: usage})
    return tuple(
        SpendLine(line.namespace, line.model, line.group, *(decimal_text(each, _STORED_PLACES) for each in usage))
        for line, usage in sorted(kept.items())
    )
