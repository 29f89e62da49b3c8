from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuquota._api.core import Pod
from gpuquota._engine.model.ids import GangId, OwnerId
from gpuquota._engine.model.limits import Limit


@dataclass(slots=True)
class Statuses:
    """Objects whose status may be out of date: pods and their resizes by uid, quotas and budgets by key."""

    pods: set[str] = field(default_factory=set)
    resizes: set[str] = field(default_factory=set)
    quotas: set[str] = field(default_factory=set)
    budgets: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Changes:
    """What must be looked at again. Any part may add to it, and only a pass takes from it."""

    pods: dict[str, None] = field(default_factory=dict)
    claims: dict[str, None] = field(default_factory=dict)
    budgets: set[str] = field(default_factory=set)
    gangs: set[GangId] = field(default_factory=set)
    owners: set[OwnerId] = field(default_factory=set)
    # Pods that have just been seen going, because we or the scheduler evicted them.
    displaced: list[Pod] = field(default_factory=list)
    hardware: bool = False
    # Nodes whose size, taints or readiness changed, and nodes on which anything came, went or began to leave.
    node_specs: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    # Quotas, by key: whose waiting pods must queue anew; whose pods must all be charged anew; that may have more pods.
    edited: set[str] = field(default_factory=set)
    recharged: set[str] = field(default_factory=set)
    rescoped: set[str] = field(default_factory=set)
    # Limits whose room, or whose possible victims, changed.
    limits: dict[Limit, None] = field(default_factory=dict)

    statuses: Statuses = field(default_factory=Statuses)
    every_quota_status: bool = False
    # Errors by the name of the object that raised them. Each is a bug.
    faults: dict[str, Exception] = field(default_factory=dict)

    def mark_pods(self, uids: Iterable[str]) -> None:
        self.pods.update(dict.fromkeys(uids))

    def mark_claims(self, keys: Iterable[str]) -> None:
        self.claims.update(dict.fromkeys(keys))

    def mark_limits(self, limits: Iterable[Limit]) -> None:
        self.limits.update(dict.fromkeys(limits))
