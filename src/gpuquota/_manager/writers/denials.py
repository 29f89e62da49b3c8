"""Adds to `status.admissionDenials` and `auditFindings`. Each replica adds its own, by compare-and-swap."""

import time
from collections import Counter
from collections.abc import Iterable

from gpuquota._api.meta import Json, Object, timestamp
from gpuquota._api.quota import QuotaStatus
from gpuquota._kube.client import Client
from gpuquota._kube.resources import QUOTAS
from gpuquota._kube.work import WorkQueue

_GATHER_SECONDS = 0.5
_MOST = 2**63 - 1


class _Counted(Object, frozen=True):
    """A quota without its spec, which may be unreadable."""

    status: QuotaStatus = QuotaStatus()


class Denials:
    """The denials, and the findings of Audit, that this replica has counted and has yet to write."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._unwritten: Counter[str] = Counter()
        self._findings: Counter[str] = Counter()
        self._latest: dict[str, float] = {}
        self._work = WorkQueue("denials", self._write, workers=1)

    def count(self, quotas: Iterable[str]) -> None:
        for key in quotas:
            self._unwritten[key] += 1
            self._latest[key] = time.time()
            self._work.add(key, _GATHER_SECONDS)

    def count_findings(self, quotas: Iterable[str]) -> None:
        for key in quotas:
            self._findings[key] += 1
            self._work.add(key, _GATHER_SECONDS)

    async def run(self) -> None:
        await self._work.run()

    async def flush(self) -> None:
        for key in list(self._unwritten | self._findings):
            await self._write(key)

    async def _write(self, key: str) -> None:
        quota = await self._client.find(QUOTAS.path(*key.split("/")), _Counted)
        denied, found = self._unwritten[key], self._findings[key]
        status: Json = {}
        if quota and denied:
            status["admissionDenials"] = min((quota.status.admission_denials or 0) + denied, _MOST)
            status["lastDenial"] = timestamp(self._latest[key])
        if quota and found:
            status["auditFindings"] = min((quota.status.audit_findings or 0) + found, _MOST)
        if quota and status:
            precondition = {"resourceVersion": quota.metadata.resource_version}
            await self._client.patch(QUOTAS.path_of(quota, "status"), {"metadata": precondition, "status": status})
        for unwritten, added in ((self._unwritten, denied), (self._findings, found)):
            unwritten[key] -= added
            if not unwritten[key]:
                del unwritten[key]
        if key not in self._unwritten:
            self._latest.pop(key, None)
