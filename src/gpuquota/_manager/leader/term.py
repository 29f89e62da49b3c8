"""One term as leader: put up the fence, catch up with the cluster, then decide and write."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog

from gpuquota._api.dra import ResourceClaim
from gpuquota._cluster.feed import Feed
from gpuquota._engine.decisions import ClaimLost, Eviction, PodEvent, Release
from gpuquota._engine.engine import Decision, Engine
from gpuquota._install.admission import EPOCH_PREFIX, Webhooks
from gpuquota._kube.client import Client, KubeError
from gpuquota._kube.lease import Elector
from gpuquota._kube.work import Tasks, race
from gpuquota._manager.leader.registration import Registration
from gpuquota._manager.metrics import Metrics
from gpuquota._manager.writers.budget_status import BudgetStatuses
from gpuquota._manager.writers.claim_swap import unpin_lost_claim
from gpuquota._manager.writers.denials import Denials
from gpuquota._manager.writers.events import Recorder
from gpuquota._manager.writers.evictions import Evictions
from gpuquota._manager.writers.pod_conditions import PodConditions
from gpuquota._manager.writers.quota_status import QuotaStatuses
from gpuquota._manager.writers.releases import Releases
from gpuquota._manager.writers.resizes import ResizeWriter
from gpuquota._manager.writers.retry import until_definite
from gpuquota._manager.writers.unreadable import UnreadableStatuses

_log = structlog.get_logger()


@dataclass(frozen=True)
class Replica:
    """What a process has whether or not it leads."""

    client: Client
    user: str
    engine: Engine
    feed: Feed
    elector: Elector
    denials: Denials
    recorder: Recorder
    metrics: Metrics
    webhooks: Callable[[], Webhooks]


class Term:
    """The writers and background work of one leader, from its fence until it steps down."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._engine = replica, replica.engine
        client, engine, recorder = replica.client, replica.engine, replica.recorder
        self._epoch = EPOCH_PREFIX + uuid.uuid4().hex[:12]
        self._registration = Registration(client, replica.elector, replica.user, self._epoch, replica.webhooks)
        self._releases = Releases(client, engine, replica.feed, self._epoch, recorder, replica.metrics)
        self._explanations = PodConditions(client, engine, replica.denials, recorder, self._releases)
        self._statuses = QuotaStatuses(client, engine, replica.feed, recorder, self._releases)
        self._resizes = ResizeWriter(client, engine, replica.feed, self._epoch, replica.denials, recorder)
        self._evictions = Evictions(client, engine, replica.feed, recorder, replica.metrics)
        self.checkpoints = BudgetStatuses(client, engine, replica.feed, self._epoch, recorder)
        self._unreadable = UnreadableStatuses(client, replica.feed, self._epoch, self._statuses, self.checkpoints)
        self._tasks = Tasks()
        self.deciding = self.has_decided = False
        self.webhooks_in_force = False

    @property
    def webhooks_failing(self) -> bool:
        return self._registration.failure is not None

    async def run(self) -> None:
        await self._registration.establish()
        await self._replica.feed.refresh()
        self._engine.set_hard_in_force(())
        self._engine.take_over(time.time())
        self.deciding = self.has_decided = True
        self._replica.feed.changed.set()
        _log.info("leading", epoch=self._epoch)
        try:
            await race(
                self._tasks.run(),
                self._registration.maintain(self._on_webhooks_in_force),
                self._explanations.run(),
                self._statuses.run(),
                self._resizes.work.run(),
                self.checkpoints.work.run(),
                self._unreadable.run(),
                self._recount(),
            )
        finally:
            self.deciding = False

    def step(self) -> None:
        """One pass of the engine."""
        with self._replica.metrics.decision_seconds.time():
            decisions = self._engine.decide(time.time())
        uncovered = [each for each in decisions if isinstance(each, Release) and not each.covered]
        if uncovered:
            self._tasks.start(self._release_uncovered(uncovered))
        for decision in decisions:
            self._carry_out(decision)
        for uid in self._engine.take_explained():
            self._explanations.notice(uid)
        for key in self._engine.take_changed_quotas():
            self._statuses.notice(key)
        for uid in self._engine.resizes.changed:
            self._resizes.work.add(uid)
        for key in self._engine.budgets.changed:
            self.checkpoints.notice(key)
        self._engine.resizes.changed.clear()
        self._engine.budgets.changed.clear()
        self._registration.check()

    async def _recount(self) -> None:
        """Work every charge out again, a little at a time so that webhooks are not kept waiting."""
        while True:
            await asyncio.sleep(self._engine.state.config.recount_seconds)
            for drift in self._engine.recount(time.time):
                if drift:
                    _log.error("a recount corrected charges; this is a bug", count=drift)
                    self._replica.metrics.drift.inc(drift)
                self._replica.feed.changed.set()
                await asyncio.sleep(0.01)

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Release(covered=True):
                self._tasks.start(self._releases.write(decision))
            case Eviction():
                self._tasks.start(self._evictions.carry_out(decision))
            case PodEvent():
                self._replica.recorder.record(decision.pod, decision.reason, decision.message, warning=True)
            case ClaimLost():
                self._tasks.start(self._unpin(decision))

    async def _release_uncovered(self, releases: list[Release]) -> None:
        for release in await self._releases.confirm_uncovered(releases):
            self._tasks.start(self._releases.write(release))

    async def _unpin(self, lost: ClaimLost) -> None:
        claims = self._replica.feed.resource(ResourceClaim)
        with suppress(KubeError):  # The pod has changed, which brings it up again.
            await until_definite(lambda: unpin_lost_claim(self._replica.client, claims, lost))

    def _on_webhooks_in_force(self, webhooks: Webhooks) -> None:
        self.webhooks_in_force = True
        self._engine.set_hard_in_force(webhooks.hard)
        self._replica.feed.changed.set()
