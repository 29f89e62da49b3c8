"""What the engine asks its caller to do."""

from dataclasses import dataclass, field

from gpuquota._api.core import Pod
from gpuquota._api.dra import ResourceClaim
from gpuquota._charges.demand import DeviceKindChoice
from gpuquota._charges.reservation import Reservation
from gpuquota._charges.steering import Pin
from gpuquota._engine.fitting.diagnosis import WaitReason


@dataclass(frozen=True, slots=True)
class Narrowing:
    """Swap one of the pod's generated claims for a copy that allows only these picks."""

    entry: str
    claim: ResourceClaim
    picks: frozenset[DeviceKindChoice]


@dataclass(frozen=True, slots=True)
class Release:
    """Record a reservation on a pod, and lift our gate if it has one.

    The engine already counts it. If the write does not land, call `Engine.roll_back`.
    """

    pod: Pod
    reservation: Reservation
    pin: Pin = field(default_factory=Pin)
    narrowings: tuple[Narrowing, ...] = ()
    # False if no enforcing quota is known to cover it, which the caller must confirm.
    covered: bool = True
    # What quotas in Audit would have said.
    audit: WaitReason | None = None
    gang_mark: str | None = None


@dataclass(frozen=True, slots=True)
class PodEvent:
    """Something about a pod that deserves an Event."""

    pod: Pod
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Preview:
    """What would happen to a pod that is about to be created."""

    refusal: WaitReason | None = None
    wait: WaitReason | None = None
    audit: WaitReason | None = None


@dataclass(frozen=True, slots=True)
class ClaimLost:
    """A pod is held to a narrowed claim that seems to be gone. If so, let Kubernetes make it a new one."""

    pod: Pod
    claim_name: str


@dataclass(frozen=True, slots=True)
class Eviction:
    """Evict all of these pods, or none. If one is refused, call `Engine.eviction_refused`."""

    pods: tuple[Pod, ...]
    reason: str
    message: str
    # The waiting pod that needs their room.
    cause: Pod | None = None
