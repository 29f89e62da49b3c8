"""Whose history a pod's is."""

from gpuquota._api.core import Pod
from gpuquota._engine import Quota, Store


def home_quota(cluster: Store, pod: Pod) -> Quota | None:
    """Its team, or else the smallest quota over it. A quota in Audit serves only if there is no other."""
    coverage = cluster.coverage(pod.metadata)
    return coverage.team or min(coverage.enforcing or coverage.quotas, key=_breadth, default=None)


def _breadth(quota: Quota) -> tuple[int, bool]:
    # Without its override, so that a boost does not move the history elsewhere.
    return quota.source.spec.gpu_count, quota.spans_namespaces
