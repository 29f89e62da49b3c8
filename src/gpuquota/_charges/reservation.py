"""The reservation that a release records on its pod, so that any later manager charges the same.

It is a stored format: a later release must go on reading every version written here.
"""

from fractions import Fraction
from functools import lru_cache

import msgspec

from gpuquota._api.core import Pod
from gpuquota._api.meta import KubeStruct
from gpuquota._api.names import RESERVATION
from gpuquota._api.quantity import simplify
from gpuquota._charges.charge import Charge, ChargeRange, Compute, GpuUse

_VERSION = 1

# By entry of `spec.resourceClaims`; the empty name is the pod's own extended resources.
Reservation = dict[str, ChargeRange]


class _StoredUse(KubeStruct, frozen=True):
    model: str | None = None
    devices: int | None = None
    cards: str | None = None
    vram_bytes: int | None = None


class _StoredCharge(KubeStruct, frozen=True):
    gpus: tuple[_StoredUse, ...] = ()
    milli_cpu: int = 0
    memory_bytes: int = 0


class _Stored(KubeStruct, frozen=True):
    version: int
    # A manifest cannot know its pod's uid, so a record copied or forged at creation is ignored.
    pod_uid: str
    reserved: msgspec.Raw


def encode_reservation(pod: Pod, reservation: Reservation) -> str:
    def store(charge: Charge) -> _StoredCharge:
        gpus = tuple(
            _StoredUse(use.model, use.devices, None if use.cards is None else str(use.cards), use.vram)
            for use in charge.gpus
        )
        return _StoredCharge(gpus, charge.compute.requests_cpu, charge.compute.requests_memory)

    reserved = {entry: [list(map(store, part)) for part in bound] for entry, bound in reservation.items()}
    stored = _Stored(_VERSION, pod.metadata.uid, msgspec.Raw(msgspec.json.encode(reserved)))
    return msgspec.json.encode(stored).decode()


def read_reservation(pod: Pod) -> Reservation | None:
    text = pod.metadata.annotations.get(RESERVATION)
    if text is None:
        return None
    try:
        stored = msgspec.json.decode(text, type=_Stored)
        if stored.version != _VERSION or stored.pod_uid != pod.metadata.uid:
            return None
        return _decode(bytes(stored.reserved))
    except (ValueError, ZeroDivisionError):
        return None


def same_reservation(pod: Pod, reservation: Reservation) -> bool:
    return pod.metadata.annotations.get(RESERVATION) == encode_reservation(pod, reservation)


def merged(old: Reservation, new: Reservation) -> Reservation:
    """A reservation that covers both. If a claim was recreated with other requests, the new one stands."""
    result = dict(old)
    for entry, bound in new.items():
        earlier = old.get(entry, ())
        if len(earlier) == len(bound):
            bound = tuple(tuple(dict.fromkeys(a + b)) for a, b in zip(earlier, bound, strict=True))
        result[entry] = bound
    return result


@lru_cache(maxsize=1024)
def _decode(text: bytes) -> Reservation:
    def load(stored: _StoredCharge) -> Charge:
        gpus = tuple(
            GpuUse(use.model, use.devices, simplify(Fraction(use.cards)) if use.cards else None, use.vram_bytes)
            for use in stored.gpus
        )
        return Charge(gpus, Compute(stored.milli_cpu, stored.memory_bytes))

    reserved = msgspec.json.decode(text, type=dict[str, list[list[_StoredCharge]]])
    return {entry: tuple(tuple(map(load, part)) for part in bound) for entry, bound in reserved.items()}
