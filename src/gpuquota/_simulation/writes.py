"""What the manager's writes do to objects."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec.structs import replace

from gpuquota._api.core import Affinity, NodeAffinity, NodeSelector, NodeSelectorTerm, Pod, PodSpec
from gpuquota._api.dra import ClaimSpec, ResourceClaim
from gpuquota._api.names import GATE
from gpuquota._charges.steering import Pin, narrow_claim, preference_for
from gpuquota._engine import Narrowing, Release


def annotated(pod: Pod, annotations: Mapping[str, str | None]) -> Pod:
    merged = {key: value for key, value in {**pod.metadata.annotations, **annotations}.items() if value is not None}
    return replace(pod, metadata=replace(pod.metadata, annotations=merged))


def deleted(pod: Pod, end: datetime) -> Pod:
    return replace(pod, metadata=replace(pod.metadata, deletion_timestamp=end))


def released(pod: Pod, release: Release) -> Pod:
    gates = tuple(each for each in pod.spec.scheduling_gates if each.name != GATE)
    spec = replace(_pinned(pod.spec, release.pin), scheduling_gates=gates)
    if node := release.preferred_node:
        spec = _with_node_affinity(spec, preferred=(preference_for(node),))
    return replace(annotated(pod, release.annotations), spec=spec)


def narrowed(narrowing: Narrowing) -> ResourceClaim:
    spec = narrow_claim(
        msgspec.json.decode(msgspec.json.encode(narrowing.claim.spec)), narrowing.entry, narrowing.picks
    )
    return replace(narrowing.claim, spec=msgspec.convert(spec, ClaimSpec))


def _pinned(spec: PodSpec, pin: Pin) -> PodSpec:
    if pin.node_selector:
        return replace(spec, node_selector=pin.node_selector)
    terms = pin.terms
    if (more := pin.every_term) and spec.required_affinity:
        terms = tuple(
            NodeSelectorTerm(each.match_expressions + more.match_expressions, each.match_fields + more.match_fields)
            for each in spec.required_affinity.node_selector_terms
            if each.match_expressions or each.match_fields
        )
    return _with_node_affinity(spec, required=NodeSelector(terms)) if terms else spec


def _with_node_affinity(spec: PodSpec, **fields: object) -> PodSpec:
    affinity = spec.affinity or Affinity()
    return replace(
        spec, affinity=replace(affinity, node_affinity=replace(affinity.node_affinity or NodeAffinity(), **fields))
    )
