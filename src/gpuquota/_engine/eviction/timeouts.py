"""Rules over pods that hold quota and should not: on a dead node, unschedulable, or out of time or money."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuquota._api.core import Pod
from gpuquota._engine.budgets.budgets import Budgets
from gpuquota._engine.decisions import RUN_TIME_EXCEEDED, PodEvent
from gpuquota._engine.eviction.backoff import Backoffs
from gpuquota._engine.eviction.evictions import Evictions, Started
from gpuquota._engine.eviction.notices import Notices
from gpuquota._engine.model.coverage import Coverage
from gpuquota._engine.model.ids import PodId
from gpuquota._engine.model.store import Store
from gpuquota._engine.model.time_rules import notice_seconds, run_limit
from gpuquota._engine.model.timers import Timers
from gpuquota._engine.usage.accounts import Account, Accounts
from gpuquota._engine.usage.pending import Pending

STALLED_SECONDS = 10


class _Due(NamedTuple):
    """An eviction that a rule calls for."""

    reason: str
    message: str
    with_gang: bool
    is_pause: bool
    not_before: float = 0


class Timeouts:
    """What is due stays due for as long as its cause lasts, so a standby that comes to lead acts on it at once."""

    def __init__(
        self,
        store: Store,
        accounts: Accounts,
        budgets: Budgets,
        evictions: Evictions,
        notices: Notices,
        backoffs: Backoffs,
        pending: Pending,
        timers: Timers,
    ) -> None:
        self._store, self._accounts, self._budgets, self._notices = store, accounts, budgets, notices
        self._evictions, self._backoffs, self._pending, self._timers = evictions, backoffs, pending, timers
        # The pod's own condition cannot tell this: it has been False since the pod was created gated.
        self._unschedulable_since: dict[str, float] = {}
        self._stalled: set[str] = set()
        # Pods that were told that a quota in Audit would have ended them.
        self._audited: set[str] = set()
        self._due: dict[str, _Due] = {}
        self._events: dict[str, PodEvent] = {}

    def has_ended(self, pod: Pod, now: float) -> bool:
        deleted, node = pod.metadata.deletion_timestamp, pod.spec.node_name
        if pod.finished or deleted is None:
            return pod.finished
        if not node:
            return True  # A deleted pod can no longer be bound.
        timeout, uid = self._store.config.dead_node_seconds, pod.metadata.uid
        if node in self._store.fleet.ready:
            return False
        if now < (end := deleted.timestamp() + timeout):
            self._timers.wake_at(PodId(uid), end)
            return False
        if (account := self._accounts.open.get(uid)) and account.coverage.quotas:
            message = f"No longer charged: node {node} is not ready, {timeout} s after this pod should have ended."
            self._events[uid] = PodEvent(pod, "QuotaFreed", message)
        return True

    def check(self, account: Account, applicable: Coverage, now: float) -> bool:
        """Returns whether the pod holds quota while no node can take it."""
        uid = account.pod.metadata.uid
        self._note_scheduling(account.pod, applicable, now)
        due = (
            self._over_budget(account, applicable)
            or self._unschedulable_too_long(account.pod, applicable, now)
            or self._out_of_time(account, now)
        )
        self._notices.note_rule(uid, due and due.reason)
        if due:
            self._due[uid] = due
        else:
            self._due.pop(uid, None)
        return uid in self._stalled

    def unschedulable_since(self, uid: str) -> float | None:
        return self._unschedulable_since.get(uid)

    def take_decisions(self, *, renew_notices: bool) -> Iterator[Started | PodEvent]:
        """A refused eviction falls due again when its pod is next looked at.

        Renew a lapsed notice only once those who wait have had their turn. Otherwise a pod that kept raising its own
        limit would always be about to leave, and nobody would evict it.
        """
        tried: set[str] = set()
        # A gang goes by the member whose time ends first.
        for uid in sorted(self._due, key=lambda each: self._due[each].not_before):
            if not renew_notices and uid in self._notices.lapsed and self._due[uid].not_before > self._store.now:
                continue
            reason, message, with_gang, is_pause, not_before = self._due.pop(uid)
            if uid not in tried:
                account = self._accounts.open[uid]
                pods = [each.pod for each in self._accounts.with_gang(account)] if with_gang else [account.pod]
                tried.update(pod.metadata.uid for pod in pods)
                yield self._evictions.start(pods, reason, message, cause=uid, is_pause=is_pause, not_before=not_before)
        while self._events:
            yield self._events.popitem()[1]

    def forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self._audited.discard(uid)
        self._notices.note_rule(uid, None)
        self._end_stall(uid)
        if uid not in self._store.pods:
            self._events.pop(uid, None)

    def _end_stall(self, uid: str) -> None:
        self._unschedulable_since.pop(uid, None)
        if uid in self._stalled:
            self._stalled.remove(uid)
            self._events.pop(uid, None)  # A standby has not sent it.

    def _note_scheduling(self, pod: Pod, applicable: Coverage, now: float) -> None:
        uid = pod.metadata.uid
        if not (applicable.quotas and pod.is_unschedulable):
            self._end_stall(uid)
        elif now < (moment := self._unschedulable_since.setdefault(uid, now) + STALLED_SECONDS):
            self._timers.wake_at(PodId(uid), moment)
        elif uid not in self._stalled:
            self._stalled.add(uid)
            self._learn_from(pod, now)
            message = f"It holds room in GPUQuota {applicable.quotas[0].key}, but no node can take it."
            self._events[uid] = PodEvent(pod, "HoldingQuota", message)

    def _learn_from(self, pod: Pod, now: float) -> None:
        if self._pending.node(pod) and not pod.status.nominated_node_name:
            self._backoffs.note_failure(pod, now, pod.scheduler_message)
        elif self._pending.evicted_others(pod):
            self._backoffs.note_failure(pod, now)

    def _over_budget(self, account: Account, applicable: Coverage) -> _Due | None:
        cause = self._budgets.evicting(applicable.enforcing) if applicable.has_budget else None
        if cause and not account.pod.gated and not account.pod.is_mirror and self._accounts.holds_gpus(account):
            return _Due("BudgetExhausted", f"Evicted: {cause}", with_gang=False, is_pause=True)
        return None

    def _out_of_time(self, account: Account, now: float) -> _Due | None:
        """Notice is given ahead of the limit, so that the pod still ends on time."""
        pod, uid, coverage = account.pod, account.pod.metadata.uid, account.coverage
        shortest = run_limit(pod, coverage.quotas) if pod.spec.node_name else None
        if shortest is None or pod.is_mirror or not self._accounts.holds_gpus(account):
            return None
        limit = run_limit(pod, coverage.enforcing)
        if (limit is None or shortest.seconds < limit.seconds) and uid not in self._audited:
            if now < pod.bound_at + shortest.seconds:
                self._timers.wake_at(PodId(uid), pod.bound_at + shortest.seconds)
            else:
                self._audited.add(uid)
                message = (
                    f"Left running by a quota in Audit: it has run for the {shortest.seconds} s of {shortest.source}."
                )
                self._events[uid] = PodEvent(pod, "QuotaAudit", message)
        if limit is None:
            return None
        end = pod.bound_at + limit.seconds
        if now < (moment := end - notice_seconds(coverage.enforcing)):
            self._timers.wake_at(PodId(uid), moment)
            return None
        message = f"Evicted: pod {pod.key} may run for {limit.seconds} s, by {limit.source}."
        # As a pause, a Job would run it again for ever.
        return _Due(RUN_TIME_EXCEEDED, message, with_gang=True, is_pause=False, not_before=end)

    def _unschedulable_too_long(self, pod: Pod, applicable: Coverage, now: float) -> _Due | None:
        since, timeout = (
            self._unschedulable_since.get(pod.metadata.uid),
            self._store.config.unschedulable_timeout_seconds,
        )
        if since is None or not (timeout and applicable.enforcing):
            return None
        if now < since + timeout:
            self._timers.wake_at(PodId(pod.metadata.uid), since + timeout)
            return None
        if pod.metadata.uid not in self._stalled:
            self._learn_from(pod, now)
        message = f"Evicted: pod {pod.key} held quota for {timeout} s, and no node could take it."
        # With its age kept, its replacement would take the room straight back.
        return _Due("UnschedulableTimeout", message, with_gang=True, is_pause=False)
