"""Quotas turned into limits, and which of them cover a pod."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from weakref import WeakValueDictionary

from gpuquota._api.budget import BudgetSpec
from gpuquota._api.config import Config
from gpuquota._api.core import Pod
from gpuquota._api.meta import Labels
from gpuquota._api.quantity import Amount, format_number
from gpuquota._api.quota import GPUQuota, QuotaSpec
from gpuquota._charges.arithmetic import in_base_units
from gpuquota._engine.budgets.meter import price_of
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.limits import COMPUTE_MEASURES, VRAM, Limit, Measure, gpu_measure

TIER_PRIORITIES = {"critical": 1_000_000, "high": 100_000, "normal": 10_000, "low": 1_000, "batch": 100}


def effective_priority(pod: Pod, config: Config) -> int:
    name = pod.spec.priority_class_name
    if not name:
        return TIER_PRIORITIES["normal"]
    return TIER_PRIORITIES[config.priority_tiers[name]] if name in config.priority_tiers else pod.spec.priority


def covers(spec: QuotaSpec, namespace: str, labels: Labels, namespace_labels: Labels) -> bool:
    if spec.selector is None:
        return spec.namespace_ref == namespace
    return spec.selector.matches(namespace_labels if spec.selector_target == "Namespaces" else labels)


def budget_key(source: GPUQuota) -> str:
    name = source.spec.cost_budget_ref
    return name and f"{source.metadata.namespace}/{name}"


class Quota:
    """One version of a GPUQuota's spec and of its budget's. An edit makes a new Quota, with new limits."""

    def __init__(self, source: GPUQuota, budget: BudgetSpec | None) -> None:
        self.source = source
        self.key, self.spec, self.budget_key = source.key, source.spec, budget_key(source)
        self.enforcing = self.spec.enforcement != "Audit"
        # The uids of the live pods that it covers.
        self.members: set[str] = set()

        spec = self.spec
        fractions = spec.counting == "Fractions"
        self.gpus = self._limit("gpuCount", gpu_measure(fractions=fractions), spec.gpu_count)
        self.vram = self._limit("vramBytes", VRAM, spec.vram_bytes or None)
        self._gpu_limits = [self.gpus, self.vram]
        for cap in spec.models:
            measure = gpu_measure(fractions=fractions, model=cap.model)
            self._gpu_limits.append(self._limit(f"models[{cap.model}]", measure, cap.gpu_count))
        self.compute_limits = tuple(
            self._limit(name, COMPUTE_MEASURES[name], in_base_units(name.partition(".")[2], quantity))
            for name, quantity in spec.hard.by_name().items()
        )
        # Under a spending limit, a card with no price is an unknown like any other.
        self._priced: tuple[Limit, ...] = ()
        if budget and budget.limit_usd is not None and price_of(budget, None) is None:
            measure = Measure(
                lambda charge: None if any(price_of(budget, use.model) is None for use in charge.gpus) else 0,
                format_number,
                unknown=f"CostBudget {self.budget_key} has no rate for any GPU that this could get, or the model "
                "is unknown; add a rate to gpuRates, or select a priced model",
            )
            self._priced = (self._limit("costBudgetRef", measure, 0),)
        # One for each namespace or label value, for as long as anything refers to it.
        self._parts: WeakValueDictionary[str, Limit] = WeakValueDictionary()

    @property
    def limits(self) -> list[Limit]:
        """Every limit that has an amount to report."""
        parts = sorted((each for each in self._parts.values() if each.used), key=lambda each: (-each.used, each.name))
        return [*self._gpu_limits, *self.compute_limits, *parts]

    @property
    def gpus_over_guarantee(self) -> Amount:
        """How far it is above its guarantee."""
        return self.gpus.used - (self.spec.guaranteed_gpu_count or 0)

    def gpu_limits_for(self, namespace: str, labels: Labels) -> Iterator[Limit]:
        yield from (*self._gpu_limits, *self._priced)
        if each := self.spec.per_namespace:
            yield self._part(f"perNamespace[{namespace}]", each.gpu_count)
        if by := self.spec.per_label:
            value = f"{by.key}={labels[by.key]}" if by.key in labels else f"no {by.key}"
            yield self._part(f"perLabel[{value}]", by.gpu_count)

    def admits_priority(self, priority: int) -> bool:
        floor = self.spec.min_priority
        return floor is None or floor == "batch" or priority >= TIER_PRIORITIES[floor]

    def _part(self, name: str, cap: int) -> Limit:
        return self._parts.get(name) or self._parts.setdefault(name, self._limit(name, self.gpus.measure, cap))

    def _limit(self, name: str, measure: Measure, cap: Amount | None) -> Limit:
        return Limit(self.key, name, measure, cap, self.spec.backfill_seconds)


class Coverage:
    """The quotas over a pod, and their limits. Pods that are covered alike share one."""

    def __init__(self, quotas: tuple[Quota, ...], gpu_limits: tuple[Limit, ...]) -> None:
        self.quotas, self.gpu_limits = quotas, gpu_limits
        self.enforcing = tuple(quota for quota in quotas if quota.enforcing)
        self.compute_limits = tuple(limit for quota in quotas for limit in quota.compute_limits)
        self.enforced_limits = self.caps_of(self.enforcing)
        self.enforced_compute_limits = self.caps_of(self.enforcing, compute=True)
        self.has_budget = any(quota.budget_key for quota in quotas)
        teams = (quota for quota in self.enforcing if quota.spec.guaranteed_gpu_count is not None)
        self.team = min(teams, key=lambda quota: quota.spec.guaranteed_gpu_count or 0, default=None)

    @cached_property
    def without_devices(self) -> "Coverage":
        """The part that concerns a pod with no GPU."""
        return Coverage(tuple(quota for quota in self.quotas if quota.compute_limits), ())

    def caps_of(self, quotas: Iterable[Quota], *, compute: bool = False) -> tuple[Limit, ...]:
        keys = {quota.key for quota in quotas}
        limits = self.compute_limits if compute else self.gpu_limits
        return tuple(limit for limit in limits if limit.cap is not None and limit.quota in keys)


UNCOVERED = Coverage((), ())


class Quotas:
    """All quotas, indexed so that finding a pod's does not try every one."""

    def __init__(self, config: Config) -> None:
        self._exempt = config.exempt
        self.by_key: dict[str, Quota] = {}
        self._index: dict[tuple[str, ...], dict[str, Quota]] = defaultdict(dict)
        self._coverages: WeakValueDictionary[tuple[Limit, ...], Coverage] = WeakValueDictionary()
        # Until some quota reads pods' labels, all the pods of a namespace are covered alike.
        self._reading_pods: set[Quota] = set()
        self._by_namespace: dict[str, Coverage] = {}
        self.reading_namespaces: set[Quota] = set()
        self.naming_budget: Index[str, Quota] = Index()
        self.teams: set[Quota] = set()
        # The quotas with `hard`, for which CPU-only pods must reach the webhooks too.
        self.with_hard: tuple[QuotaSpec, ...] = ()

    def __iter__(self) -> Iterator[Quota]:
        return iter(self.by_key.values())

    def forget_namespace(self, name: str) -> None:
        self._by_namespace.pop(name, None)

    def add(self, quota: Quota) -> None:
        self._by_namespace.clear()
        if quota.spec.per_label or (quota.spec.selector and quota.spec.selector_target == "Pods"):
            self._reading_pods.add(quota)
        self.by_key[quota.key] = self._index[_index_key(quota.spec)][quota.key] = quota
        if quota.spec.selector and quota.spec.selector_target == "Namespaces":
            self.reading_namespaces.add(quota)
        if quota.enforcing and quota.spec.guaranteed_gpu_count is not None:
            self.teams.add(quota)
        self.naming_budget.set_keys(quota, filter(None, [quota.budget_key]))
        if quota.compute_limits:
            self.with_hard += (quota.spec,)

    def remove(self, quota: Quota) -> None:
        del self.by_key[quota.key], self._index[_index_key(quota.spec)][quota.key]
        self._by_namespace.clear()
        self._reading_pods.discard(quota)
        self.reading_namespaces.discard(quota)
        self.teams.discard(quota)
        self.naming_budget.set_keys(quota, ())
        if quota.compute_limits:
            self.with_hard = tuple(spec for spec in self.with_hard if spec is not quota.spec)

    def covering(self, namespace: str, labels: Labels, namespace_labels: Labels) -> Coverage:
        coverage = self._by_namespace.get(namespace) or self._find(namespace, labels, namespace_labels)
        if not self._reading_pods:
            self._by_namespace[namespace] = coverage
        return coverage

    def _find(self, namespace: str, labels: Labels, namespace_labels: Labels) -> Coverage:
        if namespace in self._exempt:
            return UNCOVERED
        keys = [
            (),
            (namespace,),
            *(("Pods", *label) for label in labels.items()),
            *(("Namespaces", *label) for label in namespace_labels.items()),
        ]
        quotas = [
            quota
            for key in keys
            if key in self._index
            for quota in self._index[key].values()
            if covers(quota.spec, namespace, labels, namespace_labels)
        ]
        if not quotas:
            return UNCOVERED
        quotas.sort(key=lambda quota: quota.key)
        limits = tuple(limit for quota in quotas for limit in quota.gpu_limits_for(namespace, labels))
        return self._coverages.get(limits) or self._coverages.setdefault(limits, Coverage(tuple(quotas), limits))


def _index_key(spec: QuotaSpec) -> tuple[str, ...]:
    """Something that every covered pod must have."""
    if spec.selector is None:
        return (spec.namespace_ref or "",)
    return next(((spec.selector_target, *label) for label in spec.selector.match_labels.items()), ())
