"""JSON patches for pods. They touch only what is ours, so fields newer than this code survive."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from gpuquota._api.core import CORDON, NodeSelectorTerm, Pod, Taint, Toleration
from gpuquota._api.meta import Json, Requirement
from gpuquota._api.names import ARRIVAL, GATE, GUARDED_ANNOTATIONS
from gpuquota._charges.steering import Pin, preference_for

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@lru_cache(maxsize=256)
def _pointer(*parts: str | int) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in parts)


def operation(kind: str, path: Sequence[str | int], value: object = None) -> Json:
    return {"op": kind, "path": _pointer(*path)} | ({} if kind == "remove" else {"value": value})


def _append(path: Sequence[str | int], existing: Sequence[object], items: Sequence[object]) -> Iterator[Json]:
    if existing:
        yield from (operation("add", [*path, "-"], item) for item in items)
    elif items:
        yield operation("add", path, items)


def add_gate(pod: Pod) -> Iterator[Json]:
    return _append(["spec", "schedulingGates"], pod.spec.scheduling_gates, [] if pod.gated else [{"name": GATE}])


def arrival_at(now: float) -> dict[str, str]:
    return {ARRIVAL: str(int(now * 10**6))}


def note_arrival(pod: Pod, now: float) -> Json:
    if pod.metadata.annotations:
        return operation("add", ["metadata", "annotations", ARRIVAL], arrival_at(now)[ARRIVAL])
    return operation("add", ["metadata", "annotations"], arrival_at(now))


def lift_gate(pod: Pod) -> Iterator[Json]:
    for index, gate in enumerate(pod.spec.scheduling_gates):
        if gate.name == GATE:
            yield operation("test", ["spec", "schedulingGates", index, "name"], GATE)
            yield operation("remove", ["spec", "schedulingGates", index])


def drop_our_annotations(pod: Pod) -> Iterator[Json]:
    """A manifest copied from a live pod brings them along."""
    annotations = pod.metadata.annotations
    return (operation("remove", ["metadata", "annotations", key]) for key in GUARDED_ANNOTATIONS if key in annotations)


def annotate(pod: Pod, annotations: dict[str, str]) -> Iterator[Json]:
    if not pod.metadata.annotations:
        yield operation("test", ["metadata", "annotations"], None)
        yield operation("add", ["metadata", "annotations"], {})
    yield from (operation("add", ["metadata", "annotations", key], value) for key, value in annotations.items())


def unchanged_since(pod: Pod) -> Iterator[Json]:
    """Tests all that a decision rests on. resourceVersion would also fail on other people's status writes."""
    yield operation("test", ["metadata", "uid"], pod.metadata.uid)
    yield operation("test", ["metadata", "labels"], pod.metadata.labels or None)
    if pod.metadata.generation:
        yield operation("test", ["metadata", "generation"], pod.metadata.generation)


def apply_pin(pod: Pod, pin: Pin) -> Iterator[Json]:
    affinity, path = pod.spec.affinity, ["spec", "affinity", "nodeAffinity", _REQUIRED]
    if pin.node_selector:
        yield operation("add", ["spec", "nodeSelector"], pin.node_selector)
    elif pin.terms:
        required = {"nodeSelectorTerms": pin.terms}
        if affinity is None:
            yield operation("add", path[:2], {"nodeAffinity": {_REQUIRED: required}})
        elif affinity.node_affinity is None:
            yield operation("add", path[:3], {_REQUIRED: required})
        else:
            yield operation("add", path, required)
    elif pin.every_term and pod.spec.required_affinity:
        for index, term in enumerate(pod.spec.required_affinity.node_selector_terms):
            if term.match_expressions or term.match_fields:  # An empty term matches nothing, and must stay so.
                at: list[str | int] = [*path, "nodeSelectorTerms", index]
                yield from _append([*at, "matchExpressions"], term.match_expressions, pin.every_term.match_expressions)
                yield from _append([*at, "matchFields"], term.match_fields, pin.every_term.match_fields)


def prefer_node(pod: Pod, pin: Pin, node: str) -> Json:
    """After `apply_pin`, for a pod with no preferences of its own."""
    path, preferred = ["spec", "affinity", "nodeAffinity", _PREFERRED], [preference_for(node)]
    if pin.terms or (pod.spec.affinity and pod.spec.affinity.node_affinity):
        return operation("add", path, preferred)
    if pod.spec.affinity:
        return operation("add", path[:3], {_PREFERRED: preferred})
    return operation("add", path[:2], {"nodeAffinity": {_PREFERRED: preferred}})


def node_name_to_affinity(pod: Pod, node_taints: Sequence[Taint]) -> Iterator[Json]:
    """A pod that names its node cannot be gated. It ignores NoSchedule taints, and still must."""
    term = NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (pod.spec.node_name,)),))
    yield operation("remove", ["spec", "nodeName"])
    yield from apply_pin(pod, Pin(every_term=term) if pod.spec.required_affinity else Pin(terms=(term,)))
    tolerations = [
        Toleration(taint.key, "Exists", effect="NoSchedule")
        for taint in (CORDON, *node_taints)
        if taint.effect == "NoSchedule" and not any(each.tolerates(taint) for each in pod.spec.tolerations)
    ]
    yield from _append(["spec", "tolerations"], pod.spec.tolerations, tolerations)
