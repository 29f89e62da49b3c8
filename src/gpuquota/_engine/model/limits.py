"""To the engine every cap is the same thing: a named limit with a used amount."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gpuquota._api.quantity import Amount, format_bytes, format_number, format_quantity
from gpuquota._charges.charge import Charge, ChargeRange, total
from gpuquota._devices.cards import is_model

# An unknown amount is infinite, so it fits nowhere.
UNKNOWN = math.inf
Cost: TypeAlias = Amount | float


class Holder(NamedTuple):
    """Something charged: a pod's extended resources, a pod's CPU and memory, or a claim."""

    kind: str
    id: str


def pod_holder(uid: str) -> Holder:
    return Holder("pod", uid)


def compute_holder(uid: str) -> Holder:
    return Holder("compute", uid)


def claim_holder(key: str) -> Holder:
    return Holder("claim", key)


@dataclass(frozen=True, eq=False)
class Measure:
    """How to read a charge, and how to write the amount."""

    read: Callable[[Charge], Amount | None]
    show: Callable[[Amount], str]
    exact: Callable[[Amount], str] = format_quantity
    # Whether the reading depends on which card a pod gets.
    varies_by_card: bool = True
    # What to tell a pod whose reading is unknown, where its devices cannot say.
    unknown: str = ""


@lru_cache(maxsize=1024)
def gpu_measure(*, fractions: bool, model: str | None = None) -> Measure:
    def read(charge: Charge) -> Amount | None:
        uses = charge.gpus
        if model is not None:
            if any(use.model is None for use in uses):
                return None
            uses = tuple(use for use in uses if is_model(model, use.model or ""))
        return total(use.cards if fractions else use.devices for use in uses)

    return Measure(read, format_number, varies_by_card=fractions or model is not None)


def _exact_bytes(amount: Amount) -> str:
    return format_quantity(amount, binary=True)


def _cores(thousandths: Amount) -> str:
    return format_quantity(Fraction(thousandths, 1000))


_NO_LIMIT = "a container has no {} limit; set one on every container, or on the pod"

VRAM = Measure(lambda charge: total(use.vram for use in charge.gpus), format_bytes, _exact_bytes)
COMPUTE_MEASURES = {
    "requests.cpu": Measure(lambda charge: charge.compute.requests_cpu, _cores, _cores, False),
    "requests.memory": Measure(lambda charge: charge.compute.requests_memory, format_bytes, _exact_bytes, False),
    "limits.cpu": Measure(lambda charge: charge.compute.limits_cpu, _cores, _cores, False, _NO_LIMIT.format("CPU")),
    "limits.memory": Measure(
        lambda charge: charge.compute.limits_memory, format_bytes, _exact_bytes, False, _NO_LIMIT.format("memory")
    ),
}


@dataclass(eq=False, slots=True, weakref_slot=True)
class Limit:
    quota: str
    name: str
    measure: Measure
    # None for an amount that is reported but not capped.
    cap: Amount | None
    backfill_seconds: int
    used: Amount = 0
    # Holders of an unknown amount. While there is one, nobody can tell how much room is left.
    unknown: set[Holder] = field(default_factory=set)

    def __repr__(self) -> str:
        return f"<{self.quota} {self.name} {self.used}/{self.cap}>"

    @property
    def room(self) -> Cost:
        return self.room_after(0)

    def room_after(self, freed: Cost) -> Cost:
        if self.cap is None:
            return math.inf
        return 0 if self.unknown else max(self.cap - self.used + freed, 0)

    def cost(self, bound: ChargeRange) -> Cost:
        result: Cost = 0
        read = self.measure.read
        for part in bound:
            most: Cost = 0
            for charge in part:
                amount = read(charge)
                if amount is None:
                    return UNKNOWN
                if amount > most:
                    most = amount
            result += most
        return result

    def show(self, amount: Cost) -> str:
        return "an unknown amount" if isinstance(amount, float) else self.measure.show(amount)


Costs: TypeAlias = dict[Limit, Cost]


def costs_of(bound: ChargeRange, limits: tuple[Limit, ...]) -> Costs:
    return {limit: cost for limit in limits if (cost := limit.cost(bound))}


def add_costs(all_costs: Iterable[Costs]) -> Costs:
    """The sum of the known amounts."""
    result: Costs = {}
    for costs in all_costs:
        for limit, cost in costs.items():
            if cost != UNKNOWN:
                result[limit] = result.get(limit, 0) + cost
    return result
