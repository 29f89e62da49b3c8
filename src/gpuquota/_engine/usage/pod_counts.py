"""Who is under each quota: its pods, those that wait, and the unhealthy GPUs that they hold."""

from collections.abc import Sequence

from gpuquota._engine.model.index import Index
from gpuquota._engine.model.quotas import UNCOVERED, Coverage, Quota


class PodCounts:
    def __init__(self, changed: set[str]) -> None:
        # Receives the quotas whose status this may have changed.
        self._changed = changed
        self._coverages: dict[str, Coverage] = {}
        self._waiting: Index[str, str] = Index()
        # Released pods that no node can take.
        self.stalled: Index[str, str] = Index()
        self._with_unhealthy: Index[str, str] = Index()
        self._unhealthy: dict[str, frozenset[str]] = {}

    def waiting(self, quota: str) -> int:
        return len(self._waiting[quota])

    def unhealthy(self, quota: str) -> set[str]:
        return {device for uid in self._with_unhealthy[quota] for device in self._unhealthy[uid]}

    def record(
        self,
        uid: str,
        coverage: Coverage,
        *,
        waits_for: Sequence[Quota] = (),
        stalled: bool = False,
        unhealthy: frozenset[str] = frozenset(),
    ) -> None:
        before = self._coverages.pop(uid, UNCOVERED)
        if coverage is not UNCOVERED:
            self._coverages[uid] = coverage
        if before is not coverage:
            for quota in before.quotas:
                quota.members.discard(uid)
            for quota in coverage.quotas:
                quota.members.add(uid)
            self._changed.update(q.key for q in (*before.quotas, *coverage.quotas) if len(q.members) <= 1)

        for index, quotas in ((self._waiting, waits_for), (self.stalled, coverage.quotas if stalled else ())):
            keys = tuple(quota.key for quota in quotas)
            if keys != (earlier := index.keys_of(uid)):
                self._changed.update(keys, earlier)
                index.set_keys(uid, keys)

        if self._unhealthy.pop(uid, None) or unhealthy:
            keys = tuple(quota.key for quota in coverage.quotas if unhealthy)
            self._changed.update(keys, self._with_unhealthy.keys_of(uid))
            self._with_unhealthy.set_keys(uid, keys)
        if unhealthy:
            self._unhealthy[uid] = unhealthy
