"""How quotas bear on each other: whom each covers, and which pools lie over it."""

from collections import defaultdict
from collections.abc import Sequence

from gpuquota._api.meta import ObjectMeta
from gpuquota._views.shapes import QuotaView, Relations
from gpuquota._views.snapshot import Snapshot


def relations(snapshot: Snapshot, quotas: Sequence[QuotaView]) -> dict[str, Relations]:
    """By key. Selectors cannot be compared, so a pool is a wider quota that is over all that this one covers now."""
    cluster, views = snapshot.reader.cluster, {each.key: each for each in quotas}
    pods = (pod.metadata for pod in cluster.pods.values() if not pod.finished and cluster.wants_devices(pod))
    subjects = [*(ObjectMeta(namespace=name) for name in cluster.namespaces), *pods]
    coverages = {(each.namespace, cluster.coverage(each)) for each in subjects}
    # Each is a namespace, and the quotas over some of its pods.
    cases = {(name, frozenset(quota.key for quota in coverage.quotas)) for name, coverage in coverages}
    if snapshot.unseen:
        recorded = snapshot.recorded
        cases = {(name, keys.union(recorded.quotas(name))) for name, keys in cases}
        cases.update((name, frozenset(recorded.quotas(name))) for name in recorded.statuses(None))
    under: dict[str, list[tuple[str, frozenset[str]]]] = defaultdict(list)
    for case in cases:
        for key in case[1]:
            under[key].append(case)

    def width(key: str) -> tuple[int, bool, float]:
        view = views[key]
        return len(under[key]), not view.covers.startswith("namespace "), view.usage[0].cap or 0 if view.usage else 0

    related = {}
    for key in views:
        always = frozenset.intersection(*(keys for _, keys in under[key])) if under[key] else frozenset()
        pools = sorted((each for each in always if each in views and width(each) > width(key)), key=width)
        own = cluster.quotas.by_key.get(key)
        namespaces = tuple(sorted({name for name, _ in under[key]}))
        related[key] = Relations(namespaces, tuple(pools), (own and own.budget_key) or None)
    return related
