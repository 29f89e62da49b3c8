"""The PromQL that says which pods are quiet."""

import json
from collections.abc import Mapping

from gpuquota._api.config import WINDOW, Prometheus

# Windows overlap, so that a sample that is stored late is still seen, and one lost scrape is no gap.
_INTERVALS_PER_WINDOW = 3
# More than any pod has GPUs.
_BUSY = 1_000_000


def _amd(name: str, *matchers: str) -> dict[str, tuple[str, ...]]:
    """The prefix is a setting of the exporter's."""
    return {name: matchers, f"amd_{name}": matchers}


# A zero in one of these shows that a GPU did nothing. The matchers leave out where it shows no such thing.
_COMPUTE: Mapping[str, tuple[str, ...]] = {
    "DCGM_FI_DEV_GPU_UTIL": ('GPU_I_ID=""',),  # Under MIG, it can be stuck at 0.
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": (),
    **_amd("gpu_gfx_activity", 'gpu_compute_partition_type!~"(?i)[dtqc]px"', 'gpu_partition_id=~"0|NA|"'),
    **_amd("gpu_gfx_busy_instantaneous"),
}
# These can only show that it did something.
_VIDEO: Mapping[str, tuple[str, ...]] = {
    "DCGM_FI_DEV_ENC_UTIL": (),
    "DCGM_FI_DEV_DEC_UTIL": (),
    **_amd("gpu_vcn_busy_instantaneous"),
}
# What tells GPUs apart: NVIDIA's labels, then AMD's. A GPU that is scraped twice must count once.
_GPU = "UUID, GPU_I_ID, serial_number, gpu_id, gpu_partition_id"


def window_seconds(settings: Prometheus) -> int:
    return settings.interval_seconds * _INTERVALS_PER_WINDOW


def quiet_gpus_query(settings: Prometheus) -> str:
    """For each pod, how many GPUs have samples in the window; or a negative number, if any sample is not 0."""
    peaks = (settings.query or _built_in(settings.match_labels)).replace(WINDOW, f"{window_seconds(settings)}s")
    # One sum rather than a count and a maximum, so that Prometheus reads the samples once.
    # The line break ends any comment in the user's query.
    return f"sum by (namespace, pod) (1 - {_BUSY} * (({peaks}\n) != bool 0))"


def _built_in(labels: Mapping[str, str]) -> str:
    narrowing = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()]

    def peak(metric: str, matchers: tuple[str, ...]) -> str:
        selector = f"{metric}{{{','.join([*matchers, *narrowing])}}}"
        # The function drops the name, and `or` would then keep only one metric of each GPU.
        return f'label_replace(max_over_time({selector}[{WINDOW}]), "metric", "{metric}", "", "")'

    terms = [*(peak(*each) for each in _COMPUTE.items()), *(f"{peak(*each)} > 0" for each in _VIDEO.items())]
    series = " or ".join(terms)
    # Without honorLabels, `pod` names the exporter, and the workload is in `exported_pod`. Overwriting `pod` before
    # the aggregation would make the series of an exporter and of its replacement alike, which is an error.
    for label in ("namespace", "pod"):
        series = _copy(_copy(series, label, f"holder_{label}"), f"exported_{label}", f"holder_{label}")
    series = f"max by (holder_namespace, holder_pod, {_GPU}) ({series})"
    return _copy(_copy(series, "holder_namespace", "namespace"), "holder_pod", "pod")


def _copy(series: str, source: str, target: str) -> str:
    """Only where the source label is set."""
    return f'label_replace({series}, "{target}", "$1", "{source}", "(.+)")'
