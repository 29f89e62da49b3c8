"""A charge: the GPUs, CPU and memory that something holds. None always means unknown."""

from collections.abc import Iterable
from typing import TypeAlias, TypeVar

import msgspec

from gpuquota._api.quantity import Amount
from gpuquota._api.resize import Grant
from gpuquota._devices.cards import Unit

_Number = TypeVar("_Number", int, Amount)


def total(amounts: Iterable[_Number | None]) -> _Number | None:
    """A sum in which one unknown makes the whole unknown."""
    result: _Number = 0
    for amount in amounts:
        if amount is None:
            return None
        result += amount
    return result


class GpuUse(msgspec.Struct, frozen=True, gc=False):
    """Some devices of one model: how many, how much of a card they add up to, and their memory."""

    model: str | None
    devices: int | None
    cards: Amount | None
    vram: int | None

    @classmethod
    def of(cls, unit: Unit, count: int) -> "GpuUse":
        cards = None if unit.cards is None else unit.cards * count
        return cls(unit.model, count, cards, None if unit.vram is None else unit.vram * count)

    @property
    def billed_cards(self) -> Amount:
        """A device whose share of a card is unknown is billed as a whole one."""
        return (self.devices or 0) if self.cards is None else self.cards


class Compute(msgspec.Struct, frozen=True, gc=False):
    """CPU in thousandths of a core, and memory in bytes."""

    requests_cpu: int = 0
    requests_memory: int = 0
    limits_cpu: int | None = 0
    limits_memory: int | None = 0

    def plus_requests(self, cpu: int, memory: int) -> "Compute":
        return Compute(self.requests_cpu + cpu, self.requests_memory + memory, self.limits_cpu, self.limits_memory)

    def at_least(self, other: "Compute") -> "Compute":
        def larger(first: int | None, second: int | None) -> int | None:
            return None if first is None or second is None else max(first, second)

        return Compute(
            max(self.requests_cpu, other.requests_cpu),
            max(self.requests_memory, other.requests_memory),
            larger(self.limits_cpu, other.limits_cpu),
            larger(self.limits_memory, other.limits_memory),
        )


class Charge(msgspec.Struct, frozen=True, gc=False):
    """Some GPUs, CPU and memory that count against quotas."""

    gpus: tuple[GpuUse, ...] = ()
    compute: Compute = Compute()
    # What to supply, if something here is unknown.
    missing: str = ""

    @classmethod
    def combine(cls, charges: Iterable["Charge"]) -> "Charge":
        """The sum of what some devices cost."""
        gpus: list[GpuUse] = []
        compute, missing = Compute(), ""
        for charge in charges:
            gpus += charge.gpus
            compute = compute.plus_requests(charge.compute.requests_cpu, charge.compute.requests_memory)
            missing = missing or charge.missing
        return cls(tuple(gpus), compute, missing)

    @property
    def gpus_known(self) -> bool:
        return all(None not in msgspec.structs.astuple(use) for use in self.gpus)


# What something may come to cost: for each of its parts, the charges that the part could have.
# Against any limit it counts as the sum, over the parts, of the largest of those.
ChargeRange: TypeAlias = tuple[tuple[Charge, ...], ...]


def exactly(charge: Charge) -> ChargeRange:
    return ((charge,),)


def granted_compute(grant: Grant) -> Compute:
    return Compute(grant.requests_cpu, grant.requests_memory, grant.limits_cpu, grant.limits_memory)


def most_compute(bounds: Iterable[ChargeRange]) -> Compute:
    """The most CPU and memory that these devices could bring with them."""
    parts = [part for bound in bounds for part in bound if part]
    return Compute(
        sum(max(charge.compute.requests_cpu for charge in part) for part in parts),
        sum(max(charge.compute.requests_memory for charge in part) for part in parts),
    )
