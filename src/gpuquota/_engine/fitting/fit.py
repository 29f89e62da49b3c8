"""Choosing the options of a pod that fit, and what to reserve for them.

A choice restricts the nodes, and what the pod's own claims may be given. Its reservation covers
every outcome that the restriction still allows, so the scheduler is free to pick any of them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, product

from gpuquota._api.core import Pod
from gpuquota._charges.arithmetic import pod_compute
from gpuquota._charges.charge import Charge, Compute, exactly, most_compute
from gpuquota._charges.demand import Demand, DeviceKindChoice, Option, PossibleAllocation
from gpuquota._charges.reservation import Reservation, merged
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import UNKNOWN, Cost, Costs, Holder, Limit, Measure, compute_holder, costs_of

Room = Callable[[Limit], Cost]

_MAX_COMBINATIONS = 256


@dataclass(frozen=True, slots=True)
class PodRequest:
    """What one pod needs, and the limits that it must fit."""

    pod: Pod
    demand: Demand
    limits: tuple[Limit, ...]
    # Who will hold each entry of the reservation.
    holders: dict[str, Holder]
    # A shared claim also grows in the quotas of the pods that use it already.
    shared_limits: dict[str, tuple[Limit, ...]] = field(default_factory=dict)
    # What a released pod has already, when it asks for more.
    reserved: Reservation = field(default_factory=dict)
    compute_limits: tuple[Limit, ...] = ()
    # CPU and memory from devices that it holds already.
    claimed: Compute | None = None
    resizing: bool = False

    def costs(self, choice: "Choice") -> dict[Holder, Costs]:
        if self.reserved:
            choice = Choice(choice.options, choice.picks, merged(self.reserved, choice.reservation))
        reservation = choice.reservation
        costs = {
            self.holders[entry]: choice.costs(entry, self.limits + self.shared_limits.get(entry, ()))
            for entry in reservation
        }
        if self.compute_limits:
            compute = pod_compute(self.pod, self.claimed or most_compute(reservation.values()))
            costs[compute_holder(self.pod.metadata.uid)] = costs_of(
                exactly(Charge(compute=compute)), self.compute_limits
            )
        return costs


@dataclass(frozen=True, slots=True)
class Choice:
    # Indexes of the demand's options.
    options: frozenset[int]
    # None allows every pick.
    picks: frozenset[DeviceKindChoice] | None
    reservation: Reservation
    # Choices are shared between alike pods, and gauges between alike limits.
    _readings: dict[tuple[str, Measure], Cost] = field(default_factory=dict, compare=False)

    def costs(self, entry: str, limits: tuple[Limit, ...]) -> Costs:
        costs = {}
        for limit in limits:
            cost = self._readings.get((entry, limit.measure))
            if cost is None:
                cost = self._readings[entry, limit.measure] = limit.cost(self.reservation[entry])
            if cost:
                costs[limit] = cost
        return costs


def allowed(option: Option, picks: frozenset[DeviceKindChoice] | None) -> list[list[PossibleAllocation]] | None:
    """An option's outcomes under these picks, or None if its nodes could no longer serve the pod."""
    outcomes = [[each for each in need if picks is None or each.picks <= picks] for need in option.outcomes]
    return outcomes if all(outcomes) else None


@lru_cache(maxsize=4096)
def _choose(demand: Demand, options: frozenset[int], picks: frozenset[DeviceKindChoice] | None) -> Choice:
    served = [outcomes for index in sorted(options) if (outcomes := allowed(demand.options[index], picks))]
    reservation: Reservation = {}
    for index, need in enumerate(demand.needs):
        charges = tuple({each.charge: None for outcomes in served for each in outcomes[index]})
        reservation[need.entry] = (*reservation.get(need.entry, ()), charges)
    return Choice(options, picks, reservation)


@lru_cache(maxsize=4096)
def _unrestricted(demand: Demand) -> Choice:
    return _choose(demand, frozenset(range(len(demand.options))), None)


def widest(demand: Demand) -> Reservation:
    return _unrestricted(demand).reservation


@lru_cache(maxsize=4096)
def _narrowest(demand: Demand) -> list[Choice]:
    """The tightest choices that can still be served: one option, and one outcome for each need."""
    choices: dict[tuple[int, frozenset[DeviceKindChoice]], Choice] = {}
    for index, option in enumerate(demand.options):
        smallest_first = [sorted(need, key=_size) for need in option.outcomes]
        for outcomes in islice(product(*smallest_first), _MAX_COMBINATIONS):
            taken: Counter[str] = Counter()
            for outcome in outcomes:
                for kind, count in outcome.takes:
                    taken[kind] += count
            picks = frozenset(pick for outcome in outcomes for pick in outcome.picks)
            if taken <= Counter(dict(option.stock)) and (index, picks) not in choices:
                choices[index, picks] = _choose(demand, frozenset([index]), picks)
    return list(choices.values()) or [_unrestricted(demand)]


def _size(outcome: PossibleAllocation) -> float:
    return sum(UNKNOWN if use.vram is None else use.vram for use in outcome.charge.gpus)


class _Trial:
    """The ledger, as it would be after some choices."""

    def __init__(self, ledger: Ledger, room: Room) -> None:
        self._ledger, self._room = ledger, room
        self._held: dict[Holder, Costs] = {}
        self.taken: Costs = {}

    def extra(self, ask: PodRequest, choice: Choice) -> Costs:
        """What a choice adds to what its holders have already."""
        extra: Costs = {}
        for holder, costs in ask.costs(choice).items():
            held = self._held.get(holder) or self._ledger.held(holder)
            for limit, cost in costs.items():
                if cost > held.get(limit, 0):
                    extra[limit] = extra.get(limit, 0) + cost - held.get(limit, 0)
        return extra

    def fits(self, ask: PodRequest, choice: Choice) -> bool:
        return self.has_room_for(self.extra(ask, choice))

    def has_room_for(self, extra: Costs) -> bool:
        return all(self.taken.get(limit, 0) + cost <= self._room(limit) for limit, cost in extra.items())

    def take(self, ask: PodRequest, choice: Choice) -> None:
        for limit, cost in self.extra(ask, choice).items():
            self.taken[limit] = self.taken.get(limit, 0) + cost
        for holder, costs in ask.costs(choice).items():
            held = self._held.get(holder) or self._ledger.held(holder)
            self._held[holder] = held | {limit: max(cost, held.get(limit, 0)) for limit, cost in costs.items()}

    def cheapest_first(self, ask: PodRequest) -> list[tuple[Costs, Choice]]:
        priced = [(self.extra(ask, choice), choice) for choice in _narrowest(ask.demand)]
        if len(priced) > 1:
            priced.sort(key=lambda each: sum(cost / (limit.cap or 1) for limit, cost in each[0].items()))
        return priced

    def widen(self, ask: PodRequest, choice: Choice) -> Choice:
        for options, picks in _widenings(ask.demand):
            if not (options <= choice.options and (choice.picks is None or picks <= choice.picks)):
                wider = _choose(ask.demand, choice.options | options, (choice.picks or frozenset()) | picks)
                if self.fits(ask, wider):
                    choice = wider
        return choice


def _widenings(demand: Demand) -> Iterator[tuple[frozenset[int], frozenset[DeviceKindChoice]]]:
    # Preferred alternatives come first, so that they get the room if not everything fits.
    for index, option in enumerate(demand.options):
        for need in option.outcomes:
            yield from ((frozenset([index]), outcome.picks) for outcome in need)
    yield from ((choice.options, choice.picks or frozenset()) for choice in _narrowest(demand))


def fit(asks: Sequence[PodRequest], ledger: Ledger, room: Room) -> list[Choice] | None:
    """The widest choices under which all of these pods fit together, if there are any."""
    trial = _Trial(ledger, room)
    for ask in asks:
        if not trial.fits(ask, _unrestricted(ask.demand)):
            break
        if ask is not asks[-1]:
            trial.take(ask, _unrestricted(ask.demand))
    else:
        return [_unrestricted(ask.demand) for ask in asks]

    trial, choices = _Trial(ledger, room), {}
    for index, ask in _least_flexible_first(asks):
        choice = next((each for extra, each in trial.cheapest_first(ask) if trial.has_room_for(extra)), None)
        if choice is None:
            return None
        trial.take(ask, choice)
        choices[index] = choice
    for index, ask in enumerate(asks):
        choices[index] = trial.widen(ask, choices[index])
        trial.take(ask, choices[index])
    return [choices[index] for index in range(len(asks))]


def _least_flexible_first(asks: Sequence[PodRequest]) -> list[tuple[int, PodRequest]]:
    """A gang is fitted greedily, so a member that would take any card must not take the one that another needs."""
    return sorted(enumerate(asks), key=lambda each: len(_narrowest(each[1].demand)))


def free_room(limit: Limit) -> Cost:
    return limit.room


def whole_cap(limit: Limit) -> Cost:
    return limit.cap or 0


def least_costs(asks: Sequence[PodRequest], ledger: Ledger) -> list[tuple[Costs, Reservation]]:
    """The room that would be enough, in each of the ways that these pods could be served."""
    trial = _Trial(ledger, whole_cap)
    if len(asks) == 1:
        return [(extra, each.reservation) for extra, each in trial.cheapest_first(asks[0])]
    reserved: Reservation = {}
    for _, ask in _least_flexible_first(asks):
        choices = trial.cheapest_first(ask)
        choice = next((each for extra, each in choices if trial.has_room_for(extra)), choices[0][1])
        trial.take(ask, choice)
        reserved |= {f"{ask.pod.metadata.uid}/{entry}": bound for entry, bound in choice.reservation.items()}
    return [(trial.taken, reserved)]
