"""Keeping a pod to the options reserved for it: by node for any pod, by selector for its own claims."""

from collections.abc import Collection, Sequence
from copy import deepcopy

import msgspec

from gpuquota._api.core import NodeSelectorTerm, Pod
from gpuquota._api.meta import Json, Requirement
from gpuquota._charges.demand import Demand, DeviceKindChoice, Option, RequestName
from gpuquota._devices.plugins import MODEL_LABELS

_HOSTNAME = "kubernetes.io/hostname"


class Pin(msgspec.Struct, frozen=True):
    """What to add to a pod. At most one field is set."""

    node_selector: dict[str, str] = {}
    # Required affinity for a pod that has none.
    terms: tuple[NodeSelectorTerm, ...] = ()
    # Additions to each term that the pod already has.
    every_term: NodeSelectorTerm | None = None


def pin_to(pod: Pod, demand: Demand, chosen: frozenset[int]) -> Pin:
    """Confine a pod to the chosen options, or to some of them where its own affinity leaves no better way."""
    if chosen not in demand.pins:
        kept = sorted((demand.options[index] for index in sorted(chosen)), key=lambda option: -len(option.hosts))
        excluded = [option for index, option in enumerate(demand.options) if index not in chosen]
        known = all(option.hosts for option in kept)
        demand.pins[chosen] = [term for option in kept for term in _terms(option, excluded)] if known else []
    alone = demand.pins[chosen]
    if not alone:
        return Pin()
    terms = _merge(alone)
    if _already_confined(pod, terms):
        return Pin()
    spec = pod.spec
    if spec.required_affinity is None:
        return Pin(terms=tuple(terms))
    # Changing a field that the manifest has would make a later `kubectl apply` of a bare pod fail.
    if pod.metadata.controller is None and not spec.node_selector:
        for term in alone:
            if not term.match_fields and all(len(each.values) == 1 for each in term.match_expressions):
                return Pin({each.key: each.values[0] for each in term.match_expressions})
    # Terms can be narrowed but not added, and each is a conjunction, so only one of ours fits.
    return Pin(every_term=terms[0])


def _terms(option: Option, excluded: Sequence[Option]) -> list[NodeSelectorTerm]:
    expressions = tuple(Requirement(key, "In", (value,)) for key, value in option.identity)
    by_label = NodeSelectorTerm(expressions or tuple(Requirement(key, "DoesNotExist") for key in MODEL_LABELS))
    hosts = option.hosts
    if all(by_label.matches(h.name, h.labels) for h in hosts) and not _admits_any(by_label, excluded):
        return [by_label]
    if not hosts[0].name:
        return [NodeSelectorTerm(tuple(Requirement(k, "In", (v,)) for k, v in hosts[0].labels.items()))]
    if all(_HOSTNAME in host.labels for host in hosts):
        names = tuple(sorted(host.labels[_HOSTNAME] for host in hosts))
        return [NodeSelectorTerm((*expressions, Requirement(_HOSTNAME, "In", names)))]
    return [NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (h.name,)),)) for h in hosts]


def _admits_any(term: NodeSelectorTerm, options: Sequence[Option]) -> bool:
    return any(term.matches(host.name, host.labels) for option in options for host in option.hosts)


def _merge(terms: list[NodeSelectorTerm]) -> list[NodeSelectorTerm]:
    """Join terms that differ only in the values of their first label."""
    merged: dict[object, NodeSelectorTerm] = {}
    for term in terms:
        if not term.match_expressions:
            merged[term] = term
            continue
        first, *rest = term.match_expressions
        key = first.key, first.operator, *rest
        earlier = merged[key].match_expressions[0].values if key in merged else ()
        values = tuple(sorted({*earlier, *first.values}))
        merged[key] = NodeSelectorTerm((Requirement(first.key, first.operator, values), *rest))
    return list(merged.values())


def _already_confined(pod: Pod, terms: list[NodeSelectorTerm]) -> bool:
    affinity = pod.spec.required_affinity
    own_terms = affinity.node_selector_terms if affinity else (NodeSelectorTerm(),)
    selected = tuple(Requirement(key, "In", (value,)) for key, value in pod.spec.node_selector.items())

    def implies(own: NodeSelectorTerm, ours: NodeSelectorTerm) -> bool:
        has = (*selected, *own.match_expressions, *own.match_fields)
        names_one_node = len(own_terms) == 1 and any(each.operator == "In" for each in own.match_fields)
        return names_one_node or all(
            any((h.key, h.operator) == (w.key, w.operator) and set(h.values) <= set(w.values) for h in has)
            for w in (*ours.match_expressions, *ours.match_fields)
        )

    return all(any(implies(own, ours) for ours in terms) for own in own_terms)


def narrow_claim(spec: Json, entry: str, picks: Collection[DeviceKindChoice]) -> Json:
    """A copy of a claim's raw spec that can be allocated only the picked kinds of device."""
    spec = deepcopy(spec)
    devices = spec["devices"]
    dropped = set()

    def narrow(ask: Json, request: str, alternative: str) -> bool:
        kinds = sorted(p.kind for p in picks if (p.need, p.alternative) == (RequestName(entry, request), alternative))
        if kinds:
            expression = " || ".join(f"({kind})" for kind in kinds)
            ask["selectors"] = [*ask.get("selectors", ()), {"cel": {"expression": expression}}]
        return bool(kinds)

    for request in devices["requests"]:
        name = request["name"]
        if "exactly" in request:
            narrow(request["exactly"], name, "")
            continue
        kept = [ask for ask in request["firstAvailable"] if narrow(ask, name, ask["name"])]
        dropped |= {f"{name}/{ask['name']}" for ask in request["firstAvailable"] if ask not in kept}
        request["firstAvailable"] = kept

    # An empty list means every request, so an item that loses all of its requests must go.
    for section in ("constraints", "config"):
        if section in devices:
            devices[section] = [
                item | {"requests": [name for name in item.get("requests", ()) if name not in dropped]}
                for item in devices[section]
                if not item.get("requests") or not dropped >= set(item["requests"])
            ]
    return spec
