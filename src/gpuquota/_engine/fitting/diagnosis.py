"""Why something waits: which quota, which limit, the figures, and what would free it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from gpuquota._charges.reservation import Reservation
from gpuquota._engine.fitting.fit import PodRequest, Room, free_room, least_costs, whole_cap
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import UNKNOWN, Cost, Costs, Holder, Limit
from gpuquota._engine.model.quotas import TIER_PRIORITIES, Quota


class Reason(StrEnum):
    QUOTA_EXCEEDED = "QuotaExceeded"
    NEVER_FITS = "NeverFits"
    CHARGE_UNKNOWN = "ChargeUnknown"
    USAGE_UNKNOWN = "UsageUnknown"
    HELD_BACK = "HeldBack"
    ROOM_KEPT = "RoomKept"
    BELOW_MIN_PRIORITY = "BelowMinPriority"
    OTHER_GATE = "OtherGate"
    MISSING_OBJECT = "MissingObject"
    BUDGET_EXHAUSTED = "BudgetExhausted"
    BUDGET_MISSING = "BudgetMissing"
    GANG_INCOMPLETE = "GangIncomplete"
    RELEASE_FAILED = "ReleaseFailed"


@dataclass(frozen=True, slots=True)
class WaitReason:
    reason: Reason
    message: str
    # The quotas that it waits for, each of which counts a denial.
    quotas: frozenset[str] = frozenset()
    # What the message says, without the figures that change all the time.
    dedupe_key: str = ""
    # Whether the figures change seldom enough to be kept current on the pod.
    live: bool = False

    @property
    def cause(self) -> tuple[Reason, str]:
        return self.reason, self.dedupe_key or self.message


class Blockage(NamedTuple):
    verdict: WaitReason
    # Limits that have too little room for it.
    lacks: frozenset[Limit] = frozenset()
    # Limits on which a change could let it start.
    watches: frozenset[Limit] = frozenset()
    # The least that it needs of each lacked limit, if every way of serving it lacks them all.
    needs: tuple[tuple[Limit, Cost], ...] = ()

    def still_stands(self) -> bool:
        """A quick test that trying again would give the same answer."""
        return bool(self.needs) and all(limit.room < cost for limit, cost in self.needs)


class ReservedFor(NamedTuple):
    """Someone for whom free room is set aside."""

    reason: Reason
    description: str


def below_floor(quotas: Sequence[Quota], priority: int) -> WaitReason | None:
    strict = [quota for quota in quotas if not quota.admits_priority(priority)]
    if not strict:
        return None
    tier = strict[0].spec.min_priority or ""
    return WaitReason(
        Reason.BELOW_MIN_PRIORITY,
        f"GPUQuota {strict[0].key} has minPriority {tier} ({TIER_PRIORITIES[tier]}), and this pod's priority is "
        f"{priority}. Use a higher PriorityClass.",
        frozenset(quota.key for quota in strict),
    )


def diagnose(
    asks: Sequence[PodRequest],
    ledger: Ledger,
    room: Room,
    claimant: Callable[[Limit], ReservedFor | None],
    describe: Callable[[Holder], str],
) -> Blockage:
    """Explain why `fit` found nothing in this room."""
    ways = least_costs(asks, ledger)
    subject = "this" if len(asks) == 1 else f"this gang of {len(asks)}"
    if asks[0].resizing:
        # What the pod holds already is not freed by waiting.
        ((added, _),), ((whole, reservation),) = ways, least_costs(asks, Ledger())
        if _over(grown := {limit: whole[limit] for limit in added}, whole_cap):
            return Blockage(_impossible([(grown, reservation)], "the resized pod"))
        subject = "the increase"
    possible = [costs for costs, _ in ways if not _over(costs, whole_cap)]
    if not possible:
        return Blockage(_impossible(ways, subject))

    lacks = frozenset(limit for costs in possible for limit in _over(costs, free_room))
    watches = frozenset(limit for costs in possible for limit in _over(costs, room))
    if len(asks) > 1:
        # A gang has more ways than the one worked out here, and room on any limit may open another.
        watches |= {limit for ask in asks for limit in (*ask.limits, *ask.compute_limits)}
    costs = min(possible, key=lambda each: len(_over(each, free_room)))
    short = _over(costs, free_room)
    if unclear := next((limit for limit in short if limit.unknown), None):
        culprit = describe(min(unclear.unknown))
        message = f"GPUQuota {unclear.quota} cannot tell how much of {unclear.name} is in use: {culprit}."
        return Blockage(WaitReason(Reason.USAGE_UNKNOWN, message, _quotas([unclear])), lacks, watches)
    if short:
        figures = "; ".join(
            f"GPUQuota {limit.quota} has {limit.show(limit.used)} of {limit.name} {limit.show(whole_cap(limit))} "
            f"in use, and {subject} needs {limit.show(costs[limit])}"
            for limit in short
        )
        dedupe_key = ";".join(f"{limit.quota} {limit.name} {limit.cap} {costs[limit]}" for limit in short)
        message = f"{figures}. There is room once other pods there finish or the limit is raised."
        needs = tuple((limit, min(each.get(limit, 0) for each in possible)) for limit in lacks)
        simple = watches == lacks and len(asks) == 1 and all(limit.room < cost for limit, cost in needs)
        verdict = WaitReason(Reason.QUOTA_EXCEEDED, message, _quotas(short), dedupe_key)
        return Blockage(verdict, lacks, watches, needs if simple else ())

    limit = next(iter(_over(costs, room) or costs))
    reason, description = claimant(limit) or ReservedFor(Reason.HELD_BACK, "pods that are ahead in the queue")
    message = (
        f"GPUQuota {limit.quota} has {limit.show(limit.room)} of {limit.name} {limit.show(whole_cap(limit))} free, "
        f"and {subject} needs {limit.show(costs[limit])}, but the room is kept for {description}."
    )
    return Blockage(
        WaitReason(reason, message, _quotas([limit]), f"{limit.quota} {limit.name}"), lacks, watches | {limit}
    )


def _impossible(ways: list[tuple[Costs, Reservation]], subject: str) -> WaitReason:
    for costs, reservation in ways:
        over = _over(costs, whole_cap)
        if all(costs[limit] == UNKNOWN for limit in over):
            if over[0].name == "costBudgetRef":
                return WaitReason(
                    Reason.CHARGE_UNKNOWN, f"Under GPUQuota {over[0].quota}, {over[0].measure.unknown}.", _quotas(over)
                )
            notes = (charge.missing for bound in reservation.values() for part in bound for charge in part)
            missing = over[0].measure.unknown or next(filter(None, notes), "its devices are not described")
            return WaitReason(
                Reason.CHARGE_UNKNOWN,
                f"GPUQuota {over[0].quota} caps {over[0].name} at {over[0].show(whole_cap(over[0]))}, and how much "
                f"{subject} needs is unknown: {missing}.",
                _quotas(over),
            )
    costs = min((costs for costs, _ in ways), key=lambda each: len(_over(each, whole_cap)))
    over = [limit for limit in _over(costs, whole_cap) if costs[limit] != UNKNOWN]
    figures = "; ".join(
        f"GPUQuota {limit.quota} caps {limit.name} at {limit.show(whole_cap(limit))}, "
        f"and {subject} needs {limit.show(costs[limit])}"
        for limit in over
    )
    return WaitReason(
        Reason.NEVER_FITS, f"{figures}, so it can never fit. Ask for less, or raise the limit.", _quotas(over)
    )


def _over(costs: Costs, room: Room) -> list[Limit]:
    return [limit for limit, cost in costs.items() if cost > room(limit)]


def _quotas(limits: Iterable[Limit]) -> frozenset[str]:
    return frozenset(limit.quota for limit in limits)
