"""The engine's face: store objects, then ask for decisions.

Work is level-triggered. Storing an object marks pods as stale; settling looks at each of those
afresh, and puts it in exactly one place: the ledger, the queue, or aside with a verdict.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpuquota._api.config import Config
from gpuquota._api.core import Pod
from gpuquota._api.dra import ResourceClaim
from gpuquota._api.meta import Object
from gpuquota._api.names import NARROWED_CLAIMS
from gpuquota._api.quota import QuotaSpec, QuotaStatus
from gpuquota._charges.demand import NO_DEMAND, Demand
from gpuquota._charges.reservation import merged, read_reservation, same_reservation
from gpuquota._engine.admission.gangs import Gangs, release_mark
from gpuquota._engine.admission.pods import Admission
from gpuquota._engine.admission.resizes import RESIZE_PREFIX, Resizes
from gpuquota._engine.budgets.billing import Billing
from gpuquota._engine.budgets.budgets import Budgets
from gpuquota._engine.decisions import ClaimLost, Eviction, PodEvent, Preview, Release
from gpuquota._engine.eviction.preemption import PROTECTED_SECONDS, Preemption
from gpuquota._engine.eviction.timeouts import Timeouts
from gpuquota._engine.fitting.diagnosis import Reason, WaitReason
from gpuquota._engine.fitting.fit import Choice
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import add_costs
from gpuquota._engine.model.quotas import UNCOVERED, Coverage, effective_priority
from gpuquota._engine.model.store import Store
from gpuquota._engine.model.timers import Timers
from gpuquota._engine.queue.queue import Queue, QueueEntry
from gpuquota._engine.queue.replacement_holds import ReplacementHold, workload_key
from gpuquota._engine.queue.waiting import WaitingPods
from gpuquota._engine.status import quota_status, unhealthy_gpus
from gpuquota._engine.usage.accounts import Account, Accounts
from gpuquota._engine.usage.allocation_check import check_allocation, unreserved_options
from gpuquota._engine.usage.pod_counts import PodCounts

Decision = Release | Eviction | PodEvent | ClaimLost

_RETRY_SECONDS = 5
_RECOUNT_STEP = 200
_MAX_UNUSED_DEMANDS = 1000


class Engine:
    def __init__(self, config: Config) -> None:
        state = self.state = Store(config)
        self.ledger = Ledger()
        self.accounts = Accounts(state, self.ledger)
        self.budgets = Budgets(state)
        self.queue = Queue(self.ledger, self.accounts.describe)
        self.lineup = WaitingPods(self.queue)
        self.census = PodCounts(state.stale_quotas)
        self._alarms = Timers()
        self.admission = Admission(state, self.ledger, self.accounts, self.budgets, self.queue)
        self._billing = Billing(state, self.accounts, self.budgets)
        self._gangs = Gangs(state, self.accounts, self.admission, self.lineup)
        self._reclaim = Preemption(state, self.ledger, self.accounts, self._gangs)
        self._upkeep = Timeouts(state, self.accounts, self.budgets, self._gangs, self._reclaim, self._alarms)
        self.resizes = Resizes(state, self.accounts, self.admission, self.budgets, self.lineup, self._alarms)

        # Errors met while looking at a pod, for the caller to report. Each is a bug.
        self.faults: dict[str, Exception] = {}
        self._leading = True
        self._failures: dict[str, tuple[float, WaitReason]] = {}
        self._waiting_with: Index[Demand, str] = Index()
        # Released pods with devices and no node yet. What they may cost depends on the hardware.
        self._unbound: set[str] = set()
        self._lost_claims: dict[str, ClaimLost] = {}
        # The quotas with `hard` whose CPU-only pods are known to reach the webhooks. None stands for all.
        self._hard_in_force: tuple[QuotaSpec, ...] | None = None

    def store(self, item: Object) -> None:
        self.state.store(item, present=True)

    def discard(self, item: Object) -> None:
        self.state.store(item, present=False)

    def decide(self, now: float) -> list[Decision]:
        """Everything that can happen now. Releases and grants are counted from this moment."""
        self.settle(now)
        decisions: list[Decision] = []
        for waiter, choices in self.queue.admit(now, self._reclaim):
            if waiter.id.startswith(RESIZE_PREFIX):
                self.resizes.grant(waiter.asks[0], now)
            else:
                decisions += self._release(waiter, choices)
            self.settle(now)
        return decisions + self._take_other_decisions()

    def observe(self, now: float) -> None:
        """Keep up without deciding, as a standby does."""
        self._leading = False
        self.settle(now)
        self._take_other_decisions()
        self.take_explained()
        self.take_changed_quotas()
        self.resizes.changed.clear()
        self.budgets.changed.clear()
        self.ledger.freed.clear()

    def take_over(self, now: float) -> None:
        """Start deciding from what the objects show. No earlier write may still be able to land."""
        state = self.state
        self._leading = True
        self.budgets.reload(now)
        state.touch((*self.accounts.assumed, *self.accounts.grants, *self._unbound, *state.resize_requests))
        for assumed in (self.accounts.assumed, self.accounts.grants, self._gangs.assumed_marks, self._reclaim.evicted):
            assumed.clear()
        if state.budgets:
            state.touch(uid for uid, pod in state.pods.items() if state.wants_devices(pod))
            state.stale_claims.update(state.claims)
        state.stale_quotas.update(state.quotas.by_key)
        self.queue.wake_all()
        unexplained = (uid for uid, pod in state.pods.items() if pod.gated or pod.shown_waiting)
        self.queue.explained.update(dict.fromkeys(unexplained))
        self._billing.catching_up = True
        self.settle(now)
        self._billing.catching_up = False

    def roll_back(self, release: Release, now: float, failure: str | None = None) -> None:
        """A release did not land. After a failure the pod steps aside for a while; otherwise it keeps its turn."""
        uid = release.pod.metadata.uid
        if self.accounts.assumed.get(uid) is not release.reservation:
            return
        del self.accounts.assumed[uid]
        self.state.touch([uid])
        if failure:
            verdict = WaitReason(Reason.RELEASE_FAILED, f"It fits, but could not be released: {failure}")
            self._failures[uid] = now + _RETRY_SECONDS, verdict

    def eviction_refused(self, eviction: Eviction, blockers: Sequence[Pod], now: float) -> None:
        """These pods could not be evicted. Others may be chosen now, and these again after a while."""
        self._reclaim.refused(eviction, blockers, now)
        self.queue.wake_all()
        for pod in eviction.pods:
            self._alarms.passed(now + PROTECTED_SECONDS, pod.metadata.uid, now)

    def recount(self, clock: Callable[[], float]) -> Iterator[int]:
        """Charge everything afresh, in steps. Each step yields how many charges were wrong, which should be none."""
        state = self.state
        for keys, touch in ((list(state.pods), state.touch), (list(state.claims), state.stale_claims.update)):
            for start in range(0, len(keys), _RECOUNT_STEP):
                self.settle(now := clock())
                before = self.ledger.revision
                touch(keys[start : start + _RECOUNT_STEP])
                self.settle(now)
                yield self.ledger.revision - before

    def set_hard_in_force(self, specs: tuple[QuotaSpec, ...]) -> None:
        self._hard_in_force = specs
        self.state.stale_quotas.update(quota.key for quota in self.state.quotas if quota.compute_limits)

    @property
    def deadline(self) -> float | None:
        """When to call `decide` again, even if nothing is stored before."""
        soonest = min(self._alarms.deadline, self.queue.deadline, self.budgets.deadline)
        return soonest if math.isfinite(soonest) else None

    def preview(self, pod: Pod, now: float) -> Preview:
        self.settle(now)
        return self.admission.preview(pod, now, self._gangs.completed_by(pod))

    def is_in_gang(self, pod: Pod) -> bool:
        return self._gangs.name_of(pod) is not None

    def check_allocation(self, claim: ResourceClaim, now: float) -> str | None:
        self.settle(now)
        return check_allocation(claim, self.state, self.ledger, self.accounts)

    def verdict(self, name: str) -> WaitReason | None:
        """Why a pod waits, by its uid, or its resize, by the uid with RESIZE_PREFIX. None if it does not."""
        return self.lineup.verdict(name)

    def status(self, key: str) -> QuotaStatus:
        quota = self.state.quotas.by_key[key]
        in_force = self._hard_in_force
        pending = bool(quota.compute_limits) and in_force is not None and not any(map(quota.spec.same_scope, in_force))
        return quota_status(quota, self.state, self.accounts, self.budgets, self.census, pending=pending)

    def take_explained(self) -> list[str]:
        """The pods whose verdict may differ from what they show."""
        uids = []
        for name in self.lineup.take_explained():
            if name.startswith(RESIZE_PREFIX):
                self.resizes.changed.add(name.removeprefix(RESIZE_PREFIX))
            else:
                uids.append(name)
        return uids

    def take_changed_quotas(self) -> set[str]:
        changed = self.ledger.changed_quotas | self.state.stale_quotas
        self.ledger.changed_quotas.clear()
        self.state.stale_quotas.clear()
        return changed

    def settle(self, now: float) -> None:
        """Bring the ledger, the budgets and the queue up to date, deciding nothing."""
        state = self.state
        state.touch(self._alarms.due(now))
        self.queue.expire(now)
        self.budgets.sync(now, leading=self._leading)
        self.budgets.check(now)
        if state.hardware_changed or len(state.estimator) > len(self._waiting_with) + _MAX_UNUSED_DEMANDS:
            state.estimator.forget(keep=lambda demand: self._waiting_with[demand])
        if state.hardware_changed:
            state.hardware_changed = False
            state.touch(self._unbound)
            for demand in (NO_DEMAND, *state.estimator.refresh()):
                state.touch(self._waiting_with[demand])
        while state.stale_pods or state.stale_claims:
            pods, state.stale_pods = state.stale_pods, {}
            for uid in pods:
                try:
                    self._settle_pod(uid, now)
                except Exception as error:  # One strange pod must not stop every other. It keeps its last charge.
                    self.faults[uid] = error
                    self.lineup.set_aside(
                        uid, WaitReason(Reason.CHARGE_UNKNOWN, f"gpuquota cannot read this pod: {error!r}")
                    )
            claims, state.stale_claims = state.stale_claims, set()
            for key in claims:
                self._billing.bill_claim(key, now)
                if self.accounts.charge_claim(key):
                    # Pods that wait to share this claim now have more or less to pay.
                    state.touch(uid for uid in state.pods_naming_claim[key] if uid not in self.accounts.open)
            self.budgets.check(now)
        self._gangs.line_up()

    def _release(self, waiter: QueueEntry, choices: list[Choice]) -> list[Release]:
        releases, mark = [], release_mark(waiter)
        for ask, choice in zip(waiter.asks, choices, strict=True):
            uid = ask.pod.metadata.uid
            if ask.pod.gated:
                release = replace(self.admission.release(ask, choice), gang_mark=mark)
            else:
                release = Release(ask.pod, merged(ask.reserved, choice.reservation))
            self.accounts.assumed[uid] = release.reservation
            if mark:
                self._gangs.assumed_marks[uid] = mark
            self.state.touch([uid])
            releases.append(release)
        return releases

    def _take_other_decisions(self) -> list[Decision]:
        decisions: list[Decision] = [*self._reclaim.decided, *self._upkeep.remarks, *self._lost_claims.values()]
        for pending in (self._reclaim.decided, self._upkeep.remarks, self._lost_claims):
            pending.clear()
        return decisions

    def _settle_pod(self, uid: str, now: float) -> None:
        state = self.state
        pod = state.pods.get(uid)
        if pod is None or self._upkeep.has_ended(pod, now):
            self._forget(uid, now)
            return
        coverage, wants_devices = state.coverage(pod.metadata), state.wants_devices(pod)
        assumed = self.accounts.assumed.get(uid)
        if assumed is not None and not pod.gated and same_reservation(pod, assumed):
            del self.accounts.assumed[uid]
            assumed = None
        if NARROWED_CLAIMS in pod.metadata.annotations and not pod.spec.node_name:
            for key in state.pods_naming_claim.keys_of(uid):
                if key not in state.claims:
                    self._lost_claims[key] = ClaimLost(pod, key.partition("/")[2])

        concerned = coverage if wants_devices else coverage.without_devices
        if pod.gated and assumed is None:
            self.accounts.close(uid)
            self._unbound.discard(uid)
            self.census.record(uid, coverage, waits_for=concerned.enforcing)
            self._line_up(pod, concerned, now)
            return

        (self._unbound.add if wants_devices and not pod.spec.node_name else self._unbound.discard)(uid)
        self._waiting_with.set_keys(uid, ())
        account = self.accounts.charge(pod, coverage, wants_devices=wants_devices)
        self._gangs.record(uid, pod)
        stalled = self._upkeep.look_after(account, concerned, now)
        unhealthy = unhealthy_gpus(pod, state) if wants_devices else frozenset()
        self.census.record(uid, coverage, unhealthy=unhealthy, stalled=stalled)
        self.resizes.settle(account, now)
        if wants_devices:
            self._billing.bill_pod(account, now)
        if assumed is None and uid in self._unbound and not self._failed_lately(uid, now):
            self._queue_for_more(pod, coverage)
        else:
            self.lineup.drop(uid)
        if not pod.gated:
            self.lineup.leave(uid)
            if pod.shown_waiting:
                self.queue.explained[uid] = None

    def _line_up(self, pod: Pod, coverage: Coverage, now: float) -> None:
        uid = pod.metadata.uid
        arrival = self.lineup.arrival(uid)
        ask = self._failed_lately(uid, now) or self.admission.ask(pod, coverage)
        # A verdict can depend on the hardware too, which tells whether a claim is for GPUs.
        self._waiting_with.set_keys(uid, (NO_DEMAND if isinstance(ask, WaitReason) else ask.demand,))
        if self._gangs.record(uid, pod, ask):
            return
        if isinstance(ask, WaitReason):
            self.lineup.set_aside(uid, ask)
        else:
            self.lineup.enter(self.admission.waiter(ask, arrival, pod.metadata.created))

    def _queue_for_more(self, pod: Pod, coverage: Coverage) -> None:
        """A released pod queues again if the scheduler could now offer it devices that were not reserved."""
        open_ended = self.state.inventory.pools and coverage.enforced_limits and self.state.may_use_dra(pod)
        reserved = read_reservation(pod) if open_ended else None
        demand = (
            None if reserved is None else unreserved_options(pod, reserved, coverage.enforced_limits, self.accounts)
        )
        if reserved is None or demand is None:
            self.lineup.drop(pod.metadata.uid)
            return
        ask = replace(self.admission.ask_for(pod, coverage, demand), reserved=reserved)
        waiter = self.admission.waiter(ask, 0, pod.metadata.created)
        self.lineup.enter(replace(waiter, likeness=(waiter.likeness, waiter.id), holds_others_back=False, server=None))

    def _failed_lately(self, uid: str, now: float) -> WaitReason | None:
        if uid in self._failures and self._alarms.passed(self._failures[uid][0], uid, now):
            del self._failures[uid]
        return self._failures[uid][1] if uid in self._failures else None

    def _forget(self, uid: str, now: float) -> None:
        for name in (uid, RESIZE_PREFIX + uid):
            self.lineup.drop(name)
            self.lineup.leave(name)
        self.queue.explained[uid] = None
        if (account := self.accounts.open.get(uid)) and uid not in self._reclaim.evicted:
            self._keep_room(account, now)
        self._reclaim.forget(uid, now)
        self._billing.end_pod(uid, now)
        self._gangs.record(uid, None)
        self._upkeep.forget(uid)
        self.resizes.forget(uid)
        self.accounts.close(uid)
        self.census.record(uid, UNCOVERED)
        self._unbound.discard(uid)
        self._waiting_with.set_keys(uid, ())
        for store in (self.accounts.assumed, self.accounts.grants, self._failures):
            store.pop(uid, None)

    def _keep_room(self, account: Account, now: float) -> None:
        config, server, coverage = self.state.config, workload_key(account.pod), account.coverage
        if server and config.replacement_seconds:
            held = add_costs(map(self.ledger.held, self.accounts.holders_freed_by([account])))
            costs = {
                limit: held[limit]
                for limit in (*coverage.enforced_limits, *coverage.enforced_compute_limits)
                if limit in held
            }
            if costs:
                priority = effective_priority(account.pod, config)
                self.queue.keep(
                    ReplacementHold(server, priority, costs, now + config.replacement_seconds, coverage.team)
                )
