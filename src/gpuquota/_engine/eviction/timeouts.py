"""Pods that hold quota and should not: on a dead node, unschedulable, or under an exhausted budget."""

from gpuquota._api.core import Pod
from gpuquota._engine.admission.gangs import Gangs
from gpuquota._engine.budgets.budgets import Budgets
from gpuquota._engine.decisions import PodEvent
from gpuquota._engine.eviction.preemption import Preemption
from gpuquota._engine.model.quotas import Coverage
from gpuquota._engine.model.store import Store
from gpuquota._engine.model.timers import Timers
from gpuquota._engine.usage.accounts import Account, Accounts

_FLAG_SECONDS = 10


class Timeouts:
    def __init__(
        self, state: Store, accounts: Accounts, budgets: Budgets, gangs: Gangs, reclaim: Preemption, alarms: Timers
    ) -> None:
        self._state, self._accounts, self._budgets = state, accounts, budgets
        self._gangs, self._reclaim, self._alarms = gangs, reclaim, alarms
        # The pod's own condition cannot tell this: it has been False since the pod was created gated.
        self._unschedulable_since: dict[str, float] = {}
        self._flagged: set[str] = set()
        self.remarks: list[PodEvent] = []

    def has_ended(self, pod: Pod, now: float) -> bool:
        deleted, node = pod.metadata.deletion_timestamp, pod.spec.node_name
        if pod.finished or deleted is None:
            return pod.finished
        if not node:
            return True  # A deleted pod can no longer be bound.
        timeout, uid = self._state.config.dead_node_seconds, pod.metadata.uid
        if node in self._state.fleet.ready or not self._alarms.passed(deleted.timestamp() + timeout, uid, now):
            return False
        if (account := self._accounts.open.get(uid)) and account.coverage.quotas:
            message = f"No longer charged: node {node} is not ready, {timeout} s after this pod should have ended."
            self.remarks.append(PodEvent(pod, "QuotaFreed", message))
        return True

    def look_after(self, account: Account, coverage: Coverage, now: float) -> bool:
        """Returns whether the pod holds quota while no node can take it."""
        pod, uid = account.pod, account.pod.metadata.uid
        if coverage.has_budget and not pod.gated and not pod.is_mirror and self._accounts.holds_gpus(account):
            cause = self._budgets.evicting(coverage.enforcing)
            if cause:
                self._reclaim.evict([pod], "BudgetExhausted", f"Evicted: {cause}", now)

        scheduled = None if pod.spec.node_name else pod.condition("PodScheduled")
        if not (coverage.quotas and scheduled and scheduled.reason in ("Unschedulable", "SchedulerError")):
            self.forget(uid)
            return False
        since = self._unschedulable_since.setdefault(uid, now)
        timeout = self._state.config.unschedulable_timeout_seconds
        if timeout and coverage.enforcing and self._alarms.passed(since + timeout, uid, now):
            pods = [self._state.pods[each] for each in self._gangs.with_gang(uid) if each in self._accounts.open]
            message = f"Evicted: pod {pod.key} held quota for {timeout} s, and no node could take it."
            self._reclaim.evict(pods, "UnschedulableTimeout", message, now)
        if not self._alarms.passed(since + _FLAG_SECONDS, uid, now):
            return False
        if uid not in self._flagged:
            self._flagged.add(uid)
            message = f"It holds room in GPUQuota {coverage.quotas[0].key}, but no node can take it."
            self.remarks.append(PodEvent(pod, "HoldingQuota", message))
        return True

    def forget(self, uid: str) -> None:
        self._unschedulable_since.pop(uid, None)
        self._flagged.discard(uid)
