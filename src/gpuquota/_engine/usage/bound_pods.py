"""What a bound pod goes on holding when the objects stop showing it.

A node's labels can change under a running pod, and a kubelet reports no size for a container that has not started.
Both are rare, so the charge is remembered, and written on the pod only once a new manager could not work it out.
"""

from functools import lru_cache

from gpuquota._api.core import Pod
from gpuquota._api.names import BOUND_CHARGE
from gpuquota._charges.arithmetic import pod_compute
from gpuquota._charges.charge import Charge, ChargeRange, Compute, exactly
from gpuquota._charges.reservation import BoundCharge, encode_bound_charge, read_bound_charge
from gpuquota._devices.fleet import Host
from gpuquota._engine.model.changes import Changes


class BoundPods:
    """The devices that each bound pod was first seen with, and the size that an unstarted one may still start at."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._devices: dict[str, Charge] = {}
        self._sizes: dict[str, Compute] = {}
        # The parts of those that the objects no longer tell.
        self._to_record: dict[str, BoundCharge] = {}

    def devices(
        self, pod: Pod, host: Host | None, by_labels: Charge, reserved: ChargeRange, *, just_bound: bool
    ) -> ChargeRange:
        """What a pod's device plugins gave it. `by_labels` is what its node's labels say now."""
        uid, inferred = pod.metadata.uid, _inferred(pod, host, by_labels, reserved)
        first = read_bound_charge(pod).devices or self._devices.get(uid)
        if first is None:
            # Labels that contradict the pod's own selectors changed before we saw it bound.
            trusted = host and (inferred == exactly(by_labels) or (just_bound and host.selected_by(pod.spec)))
            if not (trusted and by_labels.gpus_known):
                return inferred
            first = self._devices[uid] = _shared(by_labels)
        if inferred != exactly(first):
            self._record(pod, self._to_record.get(uid, BoundCharge())._replace(devices=first))
        return exactly(first)

    def compute(self, pod: Pod, before: Pod | None, claimed: Compute) -> Compute:
        """A pod's CPU and memory. The kubelet may start a container at any size that it has had on the node."""
        uid, size = pod.metadata.uid, pod_compute(pod, claimed)
        if not pod.spec.node_name or _has_started(pod):
            self._sizes.pop(uid, None)
            return size
        earlier = self._sizes.get(uid) or (before and pod_compute(before, claimed)) or size
        largest = self._sizes[uid] = size.at_least(earlier).at_least(read_bound_charge(pod).compute or size)
        if largest != size:
            self._record(pod, self._to_record.get(uid, BoundCharge())._replace(compute=largest))
        return largest

    def annotation_due(self, pod: Pod) -> str | None:
        """The value that the pod's quota-bound-charge annotation should have and does not."""
        if (wanted := self._to_record.get(pod.metadata.uid)) is None:
            return None
        stored = read_bound_charge(pod)
        text = encode_bound_charge(pod, BoundCharge(wanted.devices or stored.devices, wanted.compute or stored.compute))
        return text if text != pod.metadata.annotations.get(BOUND_CHARGE) else None

    def forget(self, uid: str) -> None:
        for remembered in (self._devices, self._sizes, self._to_record):
            remembered.pop(uid, None)

    def mark_unrecorded(self) -> None:
        self._changes.statuses.pods.update(self._to_record)

    def _record(self, pod: Pod, charge: BoundCharge) -> None:
        self._to_record[pod.metadata.uid] = charge
        if self.annotation_due(pod):
            self._changes.statuses.pods.add(pod.metadata.uid)


def _inferred(pod: Pod, host: Host | None, by_labels: Charge, reserved: ChargeRange) -> ChargeRange:
    """What a manager that has never seen the pod before makes of it."""
    charges = [charge for part in reserved for charge in part]
    if not charges:
        return exactly(by_labels)
    if host is None:
        return reserved
    if not all(charge.gpus_known for charge in charges):
        return exactly(by_labels)
    if {use for charge in charges for use in charge.gpus}.issuperset(by_labels.gpus):
        return exactly(by_labels)
    if not by_labels.gpus_known or not host.selected_by(pod.spec) or len(reserved) != len(by_labels.gpus):
        return reserved
    # Either the labels have changed, or the node joined after the release. Charge for whichever costs more.
    return tuple((*part, Charge((use,))) for part, use in zip(reserved, by_labels.gpus, strict=True))


def _has_started(pod: Pod) -> bool:
    """Whether the kubelet reports the size of every container that can be resized."""
    status, spec = pod.status, pod.spec
    reported = {each.name for each in (*status.container_statuses, *status.init_container_statuses) if each.resources}
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    return all(each.name in reported for each in (*spec.containers, *sidecars))


@lru_cache(maxsize=1024)
def _shared(charge: Charge) -> Charge:
    return charge
