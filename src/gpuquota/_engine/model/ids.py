"""Typed identities. Two of different types are never equal, and none is parsed from a string."""

from typing import TypeAlias

import msgspec


class _Id(msgspec.Struct, frozen=True, gc=False):
    """The base of all identities."""


class PodId(_Id, frozen=True):
    """A pod. In the ledger, its extended resources."""

    uid: str


class ComputeId(_Id, frozen=True):
    """A pod's CPU and memory."""

    uid: str


class ResizeId(_Id, frozen=True):
    """The resize of the pod with this uid."""

    uid: str


class ClaimId(_Id, frozen=True):
    """A ResourceClaim."""

    key: str


class FutureClaimId(_Id, frozen=True):
    """The claim that Kubernetes has yet to make from a pod's template."""

    uid: str
    entry: str


class BudgetId(_Id, frozen=True):
    """A CostBudget."""

    key: str


class GangId(_Id, frozen=True):
    """The pods of a namespace that share a label's value, or with no label, the pods of a PodGroup."""

    namespace: str
    name: str
    label: str | None = None

    def __str__(self) -> str:
        if self.label is None:
            return f"PodGroup {self.namespace}/{self.name}"
        return f"gang {self.label}={self.name} in {self.namespace}"


Holder: TypeAlias = PodId | ComputeId | ClaimId | FutureClaimId
EntryId: TypeAlias = PodId | GangId | ResizeId
