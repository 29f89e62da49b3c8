"""Selectors that send a webhook the CPU-only pods which a quota with `hard` could cover, and no others."""

import re
from collections.abc import Iterable

import msgspec

from gpuquota._api.meta import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, Json, LabelSelector, Requirement
from gpuquota._api.quota import QuotaSpec

NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Scope(msgspec.Struct, frozen=True):
    namespaces: tuple[Requirement, ...] = ()
    pods: tuple[Requirement, ...] = ()
    # A quota in Audit never refuses a pod, not even while the manager is down.
    audit: bool = False

    def selectors(self, exempt: Iterable[str]) -> Json:
        outside = Requirement(NAMESPACE_NAME, "NotIn", tuple(sorted(exempt)))
        return {
            "namespaceSelector": {"matchExpressions": (outside, *self.namespaces)},
            "objectSelector": {"matchExpressions": self.pods} if self.pods else {},
        }


def scopes_of(specs: Iterable[QuotaSpec]) -> list[Scope]:
    scopes: set[Scope] = set()
    names: dict[bool, set[str]] = {False: set(), True: set()}
    for spec in specs:
        audit = spec.enforcement == "Audit"
        if spec.selector is None:
            names[audit].update(_valid_values([spec.namespace_ref or ""]))
        elif (requirements := _requirements(spec.selector)) is not None:
            by_namespace = spec.selector_target == "Namespaces"
            scopes.add(Scope(requirements, (), audit) if by_namespace else Scope((), requirements, audit))
    scopes |= {
        Scope((Requirement(NAMESPACE_NAME, "In", tuple(sorted(each))),), (), audit)
        for audit, each in names.items()
        if each
    }
    return sorted(scopes, key=msgspec.json.encode)


def _valid_values(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(value for value in values if re.fullmatch(LABEL_VALUE_PATTERN, value))


def _requirements(selector: LabelSelector) -> tuple[Requirement, ...] | None:
    """None if it can match nothing. One label that no object could have would make the whole configuration invalid."""
    equalities = (Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items()))
    kept = []
    for each in (*equalities, *selector.match_expressions):
        values = _valid_values(each.values) if each.operator in ("In", "NotIn") else ()
        if re.fullmatch(LABEL_KEY_PATTERN, each.key) and (values or each.operator in ("Exists", "DoesNotExist")):
            kept.append(Requirement(each.key, each.operator, values))
        elif each.operator not in ("NotIn", "DoesNotExist"):
            return None
    return tuple(kept)
