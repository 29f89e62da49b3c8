"""Prometheus metrics. Figures about quotas are read from the engine at each scrape."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuquota._engine import Reader

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FAST = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SLOW = (1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class _Series(NamedTuple):
    """One metric, with a row for each set of label values."""

    name: str
    help: str
    labels: tuple[str, ...]
    rows: list[tuple[tuple[str, ...], float]]


class _Snapshot(NamedTuple):
    """Figures copied from the engine, so that another thread can render them."""

    series: list[_Series]

    def collect(self) -> Iterable[Metric]:
        for name, text, labels, rows in self.series:
            family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, text, labels=labels)
            for values, value in rows:
                family.add_metric(values, value)
            yield family


class Metrics:
    """The metrics of one replica."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.webhook_seconds = Histogram(
            "gpuquota_webhook_duration_seconds",
            "Time to answer a review.",
            ["webhook"],
            registry=registry,
            buckets=_FAST,
        )
        self.decision_seconds = Histogram(
            "gpuquota_decision_duration_seconds", "Time of one pass of the engine.", registry=registry, buckets=_FAST
        )
        self.wait_seconds = Histogram(
            "gpuquota_wait_duration_seconds",
            "Time from a pod's creation to its release.",
            registry=registry,
            buckets=_SLOW,
        )
        self.release_failures = Counter(
            "gpuquota_release_failures", "Releases that the API server refused.", registry=registry
        )
        self.audited = Counter(
            "gpuquota_audit_findings", "Pods that a quota in Audit would have stopped.", registry=registry
        )
        self.evictions = Counter("gpuquota_evictions", "Pods evicted.", ["reason"], registry=registry)
        self.drift = Counter("gpuquota_recount_drift", "Charges that a recount had to correct.", registry=registry)
        self.faults = Counter(
            "gpuquota_engine_faults", "Objects that raised an error in the engine.", registry=registry
        )
        self.pruned = Gauge(
            "gpuquota_quotas_with_lost_fields", "Quotas enforced with fields that the CRD dropped.", registry=registry
        )
        self.webhooks_failing = Gauge(
            "gpuquota_webhook_update_failing",
            "1 while the leader cannot write its webhook configurations.",
            registry=registry,
        )
        self.webhooks_unreachable = Gauge(
            "gpuquota_webhook_unreachable", "1 while the API server cannot reach the webhooks.", registry=registry
        )
        self.crd_missing = Gauge(
            "gpuquota_crd_missing", "1 while the cluster does not serve this kind of ours.", ["kind"], registry=registry
        )
        self.clock_offset = Gauge(
            "gpuquota_clock_offset_seconds", "How far the system's clock is ahead of the manager's.", registry=registry
        )
        self.leader = Gauge("gpuquota_leader", "1 on the replica that decides.", registry=registry)
        self.paused = Gauge("gpuquota_paused", "1 while gating is paused.", registry=registry)
        self.certificate_expiry = Gauge(
            "gpuquota_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", registry=registry
        )
        self.unreadable = Gauge("gpuquota_unreadable_objects", "Objects that could not be decoded.", registry=registry)

    async def render(self, reader: Reader | None) -> bytes:
        """Only the leader passes a reader, so that a sum over replicas counts each quota once."""
        snapshot = _Snapshot([*_quota_series(reader), *_budget_series(reader)] if reader else [])
        # Thousands of series take long enough to stall the webhooks.
        return await asyncio.to_thread(lambda: generate_latest(self._registry) + generate_latest(snapshot))


def _quota_series(reader: Reader) -> Iterator[_Series]:
    labels = ("gpuquota", "namespace")
    quotas = [((each.source.metadata.name, each.source.metadata.namespace), each) for each in reader.cluster.quotas]
    for name, text, values in (
        ("llmkube_gpuquota_used_gpu_count", "GPUs held or reserved.", (q.gpus.used for _, q in quotas)),
        ("llmkube_gpuquota_gpu_count_limit", "The cap on GPUs.", (q.spec.gpu_count for _, q in quotas)),
        ("llmkube_gpuquota_used_vram_bytes", "GPU memory held or reserved.", (q.vram.used for _, q in quotas)),
        (
            "llmkube_gpuquota_vram_bytes_limit",
            "The cap on GPU memory; 0 is none.",
            (q.spec.vram_bytes for _, q in quotas),
        ),
        (
            "llmkube_gpuquota_admission_denials_total",
            "Refused creations, plus pods that had to wait.",
            (q.source.status.admission_denials or 0 for _, q in quotas),
        ),
        ("gpuquota_waiting_pods", "Covered pods that wait.", (reader.waiting_pods(q) for _, q in quotas)),
        (
            "gpuquota_unhealthy_gpu_count",
            "Held GPUs that are unhealthy.",
            (reader.unhealthy_gpus(q) for _, q in quotas),
        ),
    ):
        yield _Series(name, text, labels, [(key, float(value)) for (key, _), value in zip(quotas, values, strict=True)])


def _budget_series(reader: Reader) -> Iterator[_Series]:
    budgets = reader.cluster.budgets.values()
    meters = {
        (each.metadata.name, each.metadata.namespace): meter for each in budgets if (meter := reader.meter(each.key))
    }
    for name, text, field in (
        ("gpuquota_budget_spent_usd", "Spend in this period.", "spent"),
        ("gpuquota_budget_limit_usd", "The limit on spend in a period.", "limit"),
        ("gpuquota_budget_burn_usd_per_hour", "What running pods cost each hour.", "burn"),
    ):
        values = ((key, getattr(meter, field)) for key, meter in meters.items())
        yield _Series(name, text, ("costbudget", "namespace"), [(k, float(v)) for k, v in values if v is not None])
