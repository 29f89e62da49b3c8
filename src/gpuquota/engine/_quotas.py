"""Quotas turned into limits, and which of them cover a pod."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuquota.api._config import Config
from gpuquota.api._core import Pod
from gpuquota.api._meta import Labels
from gpuquota.api._quantity import Amount
from gpuquota.api._quota import GPUQuota, QuotaSpec
from gpuquota.engine._limits import VRAM, Gauge, Limit, gpu_gauge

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


class Quota:
    """One version of a GPUQuota's spec. An edit makes a new Quota, with new limits."""

    def __init__(self, source: GPUQuota) -> None:
        self.source = source
        self.key, self.spec = source.key, source.spec
        self.enforcing = self.spec.enforcement != "Audit"
        # The uids of the live pods that it covers.
        self.members: set[str] = set()

        spec = self.spec
        fractions = spec.counting == "Fractions"
        self.gpus = self._limit("gpuCount", gpu_gauge(fractions=fractions), spec.gpu_count)
        self.vram = self._limit("vramBytes", VRAM, spec.vram_bytes or None)
        self.gpu_limits = (
            self.gpus,
            self.vram,
            *(
                self._limit(f"models[{cap.model}]", gpu_gauge(fractions=fractions, model=cap.model), cap.gpu_count)
                for cap in spec.models
            ),
        )

    def _limit(self, name: str, gauge: Gauge, cap: Amount | None) -> Limit:
        return Limit(self.key, name, gauge, cap, self.spec.backfill_seconds)

    def admits_priority(self, priority: int) -> bool:
        floor = self.spec.min_priority
        return floor is None or floor == "batch" or priority >= TIER_PRIORITIES[floor]


class Coverage:
    """The quotas over a pod, and their limits. Pods that are covered alike share one."""

    def __init__(self, quotas: tuple[Quota, ...]) -> None:
        self.quotas = quotas
        self.enforcing = tuple(quota for quota in quotas if quota.enforcing)
        self.gpu_limits = tuple(limit for quota in quotas for limit in quota.gpu_limits)
        self.binding = self.caps_of(self.enforcing)

    def caps_of(self, quotas: Iterable[Quota]) -> tuple[Limit, ...]:
        keys = {quota.key for quota in quotas}
        return tuple(limit for limit in self.gpu_limits if limit.cap is not None and limit.quota in keys)


UNCOVERED = Coverage(())


class Quotas:
    """All quotas, indexed so that finding a pod's does not try every one."""

    def __init__(self, config: Config) -> None:
        self._exempt = config.exempt
        self.by_key: dict[str, Quota] = {}
        self._index: dict[tuple[str, ...], dict[str, Quota]] = defaultdict(dict)
        self._coverages: dict[tuple[Quota, ...], Coverage] = {(): UNCOVERED}
        self.reading_namespaces: set[Quota] = set()

    def __iter__(self) -> Iterator[Quota]:
        return iter(self.by_key.values())

    def add(self, quota: Quota) -> None:
        self.by_key[quota.key] = self._index[_index_key(quota.spec)][quota.key] = quota
        if quota.spec.selector and quota.spec.selector_target == "Namespaces":
            self.reading_namespaces.add(quota)

    def remove(self, quota: Quota) -> None:
        del self.by_key[quota.key], self._index[_index_key(quota.spec)][quota.key]
        self.reading_namespaces.discard(quota)
        self._coverages = {key: each for key, each in self._coverages.items() if quota not in each.quotas}

    def covering(self, namespace: str, labels: Labels, namespace_labels: Labels) -> Coverage:
        if namespace in self._exempt:
            return UNCOVERED
        keys = [
            (),
            (namespace,),
            *(("Pods", *label) for label in labels.items()),
            *(("Namespaces", *label) for label in namespace_labels.items()),
        ]
        found = [
            quota
            for key in keys
            if key in self._index
            for quota in self._index[key].values()
            if covers(quota.spec, namespace, labels, namespace_labels)
        ]
        quotas = tuple(sorted(found, key=lambda quota: quota.key))
        if quotas not in self._coverages:
            self._coverages[quotas] = Coverage(quotas)
        return self._coverages[quotas]


def _index_key(spec: QuotaSpec) -> tuple[str, ...]:
    """Something that every covered pod must have."""
    if spec.selector is None:
        return (spec.namespace_ref or "",)
    return next(((spec.selector_target, *label) for label in spec.selector.match_labels.items()), ())
