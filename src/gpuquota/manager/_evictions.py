"""Carries out evictions through the Eviction API, so that PodDisruptionBudgets hold."""

import asyncio
import time

import structlog

from gpuquota.api._core import Pod
from gpuquota.cluster._feed import Feed
from gpuquota.engine._decisions import Eviction
from gpuquota.engine._engine import Engine
from gpuquota.kube._client import ApiError, Client, KubeError
from gpuquota.kube._resources import PODS
from gpuquota.manager._metrics import Metrics
from gpuquota.manager._recorder import Recorder

_log = structlog.get_logger()

_MOST_IN_FLIGHT = 8


class Evictions:
    def __init__(self, client: Client, engine: Engine, feed: Feed, recorder: Recorder, metrics: Metrics) -> None:
        self._client, self._engine, self._feed, self._recorder, self._metrics = client, engine, feed, recorder, metrics
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)

    async def carry_out(self, eviction: Eviction) -> None:
        """All are tried as a dry run first, since evicting only some would help nobody."""
        pods = eviction.pods
        allowed = await asyncio.gather(*(self._evict(pod, dry_run=True) for pod in pods))
        if refused := [pod for pod, yes in zip(pods, allowed, strict=True) if not yes]:
            self._report(eviction, refused)
            return
        for index, pod in enumerate(pods):
            if not await self._evict(pod, dry_run=False):
                self._report(Eviction(pods[index:], eviction.reason, eviction.message), [pod])
                return
            self._metrics.evictions.labels(eviction.reason).inc()
            self._recorder.record(pod, eviction.reason, eviction.message, warning=True)

    async def _evict(self, pod: Pod, *, dry_run: bool) -> bool:
        meta = pod.metadata
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
            "deleteOptions": {"preconditions": {"uid": meta.uid}},
        }
        try:
            async with self._slots:
                await self._client.request(
                    "POST", PODS.path_of(pod, "eviction"), body, query={"dryRun": "All"} if dry_run else None
                )
        except KubeError as error:
            if isinstance(error, ApiError) and error.code == 404:
                return True
            _log.info("eviction refused", name=pod.key, error=str(error))
            return False
        return True

    def _report(self, eviction: Eviction, refused: list[Pod]) -> None:
        self._engine.eviction_refused(eviction, refused, time.time())
        self._feed.changed.set()
