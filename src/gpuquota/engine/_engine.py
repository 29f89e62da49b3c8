"""The engine's face: store objects, then ask for decisions.

Work is level-triggered. Storing an object marks pods as stale; settling looks at each of those
afresh, and puts it in exactly one place: the ledger, the queue, or aside with a verdict.
"""

import heapq
from dataclasses import replace

from gpuquota.api._config import Config
from gpuquota.api._core import Pod
from gpuquota.api._dra import ResourceClaim
from gpuquota.api._meta import Object
from gpuquota.api._names import NARROWED_CLAIMS
from gpuquota.api._quota import QuotaStatus
from gpuquota.charges._reservation import merged, read_reservation, same_reservation
from gpuquota.engine._accounts import Account, Accounts, claim_holder, pod_holder
from gpuquota.engine._admission import Admission
from gpuquota.engine._backstop import check_allocation, outgrown
from gpuquota.engine._census import Census
from gpuquota.engine._decisions import ClaimLost, Preview, Release, Remark
from gpuquota.engine._kept_room import KeptRoom, server_of
from gpuquota.engine._ledger import Ledger
from gpuquota.engine._limits import UNKNOWN, Costs
from gpuquota.engine._queue import Queue
from gpuquota.engine._quotas import UNCOVERED, Coverage, effective_priority
from gpuquota.engine._state import State
from gpuquota.engine._status import quota_status, unhealthy_gpus
from gpuquota.engine._verdicts import Reason, Verdict

Decision = Release | Remark | ClaimLost

_RETRY_SECONDS = 5


class Engine:
    def __init__(self, config: Config) -> None:
        self.state = State(config)
        self.ledger = Ledger()
        self.accounts = Accounts(self.state, self.ledger)
        self.queue = Queue(self.ledger, self.accounts.describe)
        self.census = Census(self.state.stale_quotas)
        self._admission = Admission(self.state, self.ledger, self.accounts, self.queue)

        self._arrivals: dict[str, int] = {}
        # Pods that wait for something other than room.
        self._aside: dict[str, Verdict] = {}
        self._failures: dict[str, tuple[float, Verdict]] = {}
        # Pods whose options, or estimated charge, depend on the hardware.
        self._unbound: set[str] = set()
        self._alarms: list[tuple[float, str]] = []
        self._pending: dict[str, Decision] = {}

    def store(self, item: Object) -> None:
        self.state.store(item, present=True)

    def discard(self, item: Object) -> None:
        self.state.store(item, present=False)

    def decide(self, now: float) -> list[Decision]:
        """Everything that can happen now. Releases are counted from this moment."""
        self.settle(now)
        decisions: list[Decision] = []
        for waiter, choices in self.queue.admit(now):
            for ask, choice in zip(waiter.asks, choices, strict=True):
                if ask.pod.gated:
                    release = self._admission.release(ask, choice)
                else:
                    release = Release(ask.pod, merged(ask.reserved, choice.reservation))
                self.accounts.assumed[ask.pod.metadata.uid] = release.reservation
                self.state.touch([ask.pod.metadata.uid])
                decisions.append(release)
            self.settle(now)
        decisions += self._pending.values()
        self._pending.clear()
        return decisions

    def observe(self, now: float) -> None:
        """Keep up without deciding, as a standby does."""
        self.settle(now)
        self._pending.clear()
        self.take_explained()
        self.take_changed_quotas()

    def take_over(self) -> None:
        """Start deciding from what the objects show. No earlier write may still be able to land."""
        self.state.touch(self.accounts.assumed)
        self.accounts.assumed.clear()
        self.state.touch(self._unbound)
        self.state.stale_quotas.update(self.state.quotas.by_key)
        unexplained = (uid for uid, pod in self.state.pods.items() if pod.gated or pod.shown_waiting)
        self.queue.explained.update(dict.fromkeys(unexplained))

    def roll_back(self, release: Release, now: float, failure: str | None = None) -> None:
        """A release did not land. After a failure the pod steps aside for a while; otherwise it keeps its turn."""
        uid = release.pod.metadata.uid
        if self.accounts.assumed.get(uid) is not release.reservation:
            return
        del self.accounts.assumed[uid]
        self.state.touch([uid])
        if failure:
            verdict = Verdict(Reason.RELEASE_FAILED, f"It fits, but could not be released: {failure}")
            self._failures[uid] = now + _RETRY_SECONDS, verdict
            heapq.heappush(self._alarms, (now + _RETRY_SECONDS, uid))

    @property
    def deadline(self) -> float | None:
        """When to call `decide` again, even if nothing is stored before."""
        alarm = self._alarms[0][0] if self._alarms else None
        return min(filter(None, (alarm, self.queue.deadline)), default=None)

    def preview(self, pod: Pod, now: float) -> Preview:
        self.settle(now)
        return self._admission.preview(pod, now)

    def check_allocation(self, claim: ResourceClaim, now: float) -> str | None:
        self.settle(now)
        return check_allocation(claim, self.state, self.ledger, self.accounts)

    def verdict(self, uid: str) -> Verdict | None:
        """Why a pod waits, or None if it does not."""
        return self._aside.get(uid) or self.queue.verdict(uid)

    def status(self, key: str) -> QuotaStatus:
        waiting, unhealthy = self.census.waiting(key), self.census.unhealthy(key)
        return quota_status(self.state.quotas.by_key[key], self.state, self.accounts, waiting, unhealthy)

    def take_explained(self) -> list[str]:
        """The pods whose verdict may differ from what they show."""
        uids = list(self.queue.explained)
        self.queue.explained.clear()
        return uids

    def take_changed_quotas(self) -> set[str]:
        changed = self.ledger.changed_quotas | self.state.stale_quotas
        self.ledger.changed_quotas.clear()
        self.state.stale_quotas.clear()
        return changed

    def settle(self, now: float) -> None:
        """Bring the ledger and the queue up to date, deciding nothing."""
        state = self.state
        while self._alarms and self._alarms[0][0] <= now:
            state.touch([heapq.heappop(self._alarms)[1]])
        self.queue.expire(now)
        if state.hardware_changed:
            state.hardware_changed = False
            state.touch(self._unbound)
        while state.stale_pods or state.stale_claims:
            pods, state.stale_pods = state.stale_pods, {}
            for uid in pods:
                self._settle_pod(uid, now)
            claims, state.stale_claims = state.stale_claims, set()
            for key in claims:
                if self.accounts.charge_claim(key):
                    # Pods that wait to share this claim now have more or less to pay.
                    state.touch(uid for uid in state.pods_naming_claim[key] if uid in self.queue.waiters)

    def _settle_pod(self, uid: str, now: float) -> None:
        pod = self.state.pods.get(uid)
        if pod is None or self._has_ended(pod, now):
            self._forget(uid, now)
            return
        coverage = self.state.coverage(pod.metadata)
        assumed = self.accounts.assumed.get(uid)
        if assumed is not None and not pod.gated and same_reservation(pod, assumed):
            del self.accounts.assumed[uid]
            assumed = None

        waits = pod.gated and assumed is None
        wants_devices = bool(pod.spec.resource_claims or self.state.estimator.resources(pod.spec))
        unhealthy = unhealthy_gpus(pod, self.state) if wants_devices else frozenset()
        self.census.record(uid, coverage, waits=waits, unhealthy=unhealthy)
        (self._unbound.add if wants_devices and not pod.spec.node_name else self._unbound.discard)(uid)
        if NARROWED_CLAIMS in pod.metadata.annotations and not pod.spec.node_name:
            for key in self.state.pods_naming_claim.keys_of(uid):
                if key not in self.state.claims:
                    self._pending[key] = ClaimLost(pod, key.partition("/")[2])
        if waits:
            self.accounts.close(uid)
            self._line_up(pod, coverage, now)
            return

        self._aside.pop(uid, None)
        self.accounts.charge(pod, coverage)
        if assumed is None and uid in self._unbound and not self._failed_lately(uid, now):
            self._queue_for_more(pod, coverage)
        else:
            self.queue.remove(uid)
        if not pod.gated:
            self._arrivals.pop(uid, None)
            if pod.shown_waiting:
                self.queue.explained[uid] = None

    def _line_up(self, pod: Pod, coverage: Coverage, now: float) -> None:
        uid = pod.metadata.uid
        arrival = self._arrivals.get(uid) or self._arrivals.setdefault(uid, self.queue.arrival())
        ask = self._failed_lately(uid, now) or self._admission.ask(pod, coverage)
        if isinstance(ask, Verdict):
            self.queue.remove(uid)
            if self._aside.get(uid) != ask:
                self._aside[uid] = ask
                self.queue.explained[uid] = None
        else:
            self._aside.pop(uid, None)
            self.queue.put(self._admission.waiter(ask, arrival, pod.metadata.created))

    def _queue_for_more(self, pod: Pod, coverage: Coverage) -> None:
        """A released pod queues again if the scheduler could now offer it devices that were not reserved."""
        reserved = read_reservation(pod) if self.state.inventory.pools and coverage.binding else None
        demand = None if reserved is None else outgrown(pod, reserved, coverage.binding, self.accounts)
        if reserved is None or demand is None:
            self.queue.remove(pod.metadata.uid)
            return
        ask = replace(self._admission.ask_for(pod, coverage, demand), reserved=reserved)
        waiter = self._admission.waiter(ask, 0, pod.metadata.created)
        waiter.likeness = waiter.likeness, pod.metadata.uid
        waiter.holds_others_back, waiter.server = False, None
        self.queue.put(waiter)

    def _failed_lately(self, uid: str, now: float) -> Verdict | None:
        if uid in self._failures and self._failures[uid][0] <= now:
            del self._failures[uid]
        return self._failures[uid][1] if uid in self._failures else None

    def _has_ended(self, pod: Pod, now: float) -> bool:
        deleted, node = pod.metadata.deletion_timestamp, pod.spec.node_name
        if pod.finished or deleted is None:
            return pod.finished
        if not node:
            return True  # A deleted pod can no longer be bound.
        if node in self.state.fleet.ready:
            return False
        timeout, uid = self.state.config.dead_node_seconds, pod.metadata.uid
        if now < deleted.timestamp() + timeout:
            heapq.heappush(self._alarms, (deleted.timestamp() + timeout, uid))
            return False
        if uid in self.accounts.open and self.accounts.open[uid].coverage.quotas:
            message = f"No longer charged: node {node} is not ready, {timeout} s after this pod should have ended."
            self._pending[uid] = Remark(pod, "QuotaFreed", message)
        return True

    def _forget(self, uid: str, now: float) -> None:
        self.queue.remove(uid)
        self.queue.explained[uid] = None
        if account := self.accounts.open.get(uid):
            self._keep_room(account, now)
        self.accounts.close(uid)
        self.census.record(uid, UNCOVERED)
        self._unbound.discard(uid)
        for store in (self.accounts.assumed, self._arrivals, self._aside, self._failures):
            store.pop(uid, None)

    def _keep_room(self, account: Account, now: float) -> None:
        config, server = self.state.config, server_of(account.pod)
        if not server or not config.replacement_seconds:
            return
        costs: Costs = {}
        alone = (key for key in account.claims if self.accounts.users_of(key, None) in ([], [account]))
        for holder in (pod_holder(account.pod.metadata.uid), *map(claim_holder, alone)):
            for limit, cost in self.ledger.held(holder).items():
                if limit in account.coverage.binding and cost != UNKNOWN:
                    costs[limit] = costs.get(limit, 0) + cost
        if costs:
            priority = effective_priority(account.pod, config)
            self.queue.keep(KeptRoom(server, priority, costs, now + config.replacement_seconds))
