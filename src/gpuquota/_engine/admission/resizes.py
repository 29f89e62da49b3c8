"""The resize gate's rules: what counts as growth, who queues, and how long a grant lasts.

A grant is tied to the pod's generation. Any change to the pod's spec ends it, and by then the spec
itself shows whatever was taken. One that is never used is charged until no request can still use it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import astuple

from gpuquota._api.core import Pod
from gpuquota._api.meta import timestamp
from gpuquota._api.resize import Grant, PodSize, ResizeRequest
from gpuquota._charges.arithmetic import pod_compute
from gpuquota._charges.charge import Charge, Compute, exactly, granted_compute
from gpuquota._charges.demand import NO_DEMAND
from gpuquota._engine.admission.pods import Admission
from gpuquota._engine.budgets.budgets import Budgets
from gpuquota._engine.fitting.diagnosis import WaitReason
from gpuquota._engine.fitting.fit import PodRequest
from gpuquota._engine.model.limits import Limit
from gpuquota._engine.model.quotas import Quota, effective_priority
from gpuquota._engine.model.store import Store
from gpuquota._engine.model.timers import Timers
from gpuquota._engine.queue.queue import QueueEntry
from gpuquota._engine.queue.waiting import WaitingPods
from gpuquota._engine.usage.accounts import Account, Accounts

RESIZE_PREFIX = "resize/"
# How long a webhook may honour a grant.
_USABLE_SECONDS = 15
# That, plus the API server's request timeout of 60 s, plus room for clocks to differ.
GRANT_SECONDS = 90
# How long a request that is not held may wait. Its webhook has answered or died by then.
_ANSWER_SECONDS = 15


@dataclass(frozen=True, slots=True)
class ResizePreview:
    # Whether it raises a charge that an enforcing quota or budget caps.
    needs_room: bool = False
    refusal: WaitReason | None = None
    wait: WaitReason | None = None
    audit: WaitReason | None = None


def _exceeds(new: Compute, old: Compute, limits: tuple[Limit, ...]) -> bool:
    return any(each.cost(exactly(Charge(compute=new))) > each.cost(exactly(Charge(compute=old))) for each in limits)


def _larger(first: Compute, second: Compute) -> Compute:
    pairs = zip(astuple(first), astuple(second), strict=True)
    return Compute(*(None if None in pair else max(pair) for pair in pairs))  # type: ignore[arg-type]


def is_wanted(request: ResizeRequest, pod: Pod, now: float) -> bool:
    spec = request.spec
    abandoned = not spec.held and now >= spec.requested_at.timestamp() + _ANSWER_SECONDS
    return spec.size is not None and spec.size != PodSize.of(pod) and not abandoned


class Resizes:
    def __init__(
        self,
        state: Store,
        accounts: Accounts,
        admission: Admission,
        budgets: Budgets,
        lineup: WaitingPods,
        alarms: Timers,
    ) -> None:
        self._state, self._accounts, self._admission = state, accounts, admission
        self._budgets, self._lineup, self._alarms = budgets, lineup, alarms
        # The pods whose ResizeRequest may need a write.
        self.changed: set[str] = set()

    def settle(self, account: Account, now: float) -> None:
        pod, uid = account.pod, account.pod.metadata.uid
        request, grant = self._state.resize_requests.get(uid), self._accounts.grant(pod)
        if request is None and grant is None:
            self._lineup.drop(RESIZE_PREFIX + uid)
            self._lineup.leave(RESIZE_PREFIX + uid)
            return
        self.changed.add(uid)
        if grant:
            for seconds in (_USABLE_SECONDS, GRANT_SECONDS):
                self._alarms.passed(grant.granted_at.timestamp() + seconds, uid, now)
        if request and not request.spec.held:
            self._alarms.passed(request.spec.requested_at.timestamp() + _ANSWER_SECONDS, uid, now)
        size = request.spec.size if request and is_wanted(request, pod, now) else None
        if request is None or size is None or pod.metadata.deletion_timestamp or self.allows(grant, pod, size, now):
            self._lineup.drop(RESIZE_PREFIX + uid)
        elif over_budget := self._over_budget(pod, size, account.coverage.enforcing):
            self._lineup.set_aside(RESIZE_PREFIX + uid, over_budget)
        else:
            self._lineup.enter(self._waiter(pod, size, request.metadata.created))

    def forget(self, uid: str) -> None:
        if uid in self._state.resize_requests:
            self.changed.add(uid)

    def grant(self, ask: PodRequest, now: float) -> None:
        """Set room aside for a resize that the queue admitted. It also covers any earlier grant."""
        uid = ask.pod.metadata.uid
        pod = self._state.pods[uid]
        size = self._compute(ask.pod)
        if earlier := self._accounts.grant(pod):
            size = _larger(size, granted_compute(earlier))
        amounts = (amount and min(amount, 2**63 - 1) for amount in astuple(size))
        self._accounts.grants[uid] = Grant(pod.metadata.generation, timestamp(now), *amounts)
        self._state.touch([uid])

    def allows(self, grant: Grant | None, pod: Pod, size: PodSize, now: float) -> bool:
        return (
            grant is not None
            and grant.pod_generation == pod.metadata.generation
            and now < grant.granted_at.timestamp() + _USABLE_SECONDS
            and not _exceeds(self._compute(size.applied_to(pod)), granted_compute(grant), self._caps(pod))
        )

    def preview(self, pod: Pod, size: PodSize, now: float) -> ResizePreview:
        """Judged against the pod in the request, which the API server checks is current before it writes."""
        if pod.gated or pod.finished or size == PodSize.of(pod):
            return ResizePreview()
        coverage = self._state.coverage(pod.metadata)
        resized = size.applied_to(pod)
        new, old = self._compute(resized), pod_compute(pod, self._claimed(pod), certain=True)

        def verdict_of(enforcement: str) -> WaitReason | None:
            quotas = [quota for quota in coverage.quotas if quota.spec.enforcement == enforcement]
            grows = _exceeds(new, old, coverage.caps_of(quotas, compute=True))
            return self._over_budget(pod, size, quotas) or (
                self._admission.verdict_of(quotas, self._ask(resized), coverage) if grows else None
            )

        over_budget = self._over_budget(pod, size, coverage.enforcing)
        if not over_budget and not _exceeds(new, old, self._caps(pod)):
            return ResizePreview(audit=verdict_of("Audit"))
        wait = over_budget or self._admission.verdict_in_queue(self._waiter(pod, size, now), now)
        return ResizePreview(True, verdict_of("Reject"), wait, verdict_of("Audit"))

    def _over_budget(self, pod: Pod, size: PodSize, quotas: Sequence[Quota]) -> WaitReason | None:
        verdict = self._budgets.verdict(quotas)
        account = self._accounts.open.get(pod.metadata.uid)
        if verdict is None or not (account and self._accounts.holds_gpus(account)):
            return None
        old, new = self._compute(pod), self._compute(size.applied_to(pod))
        return verdict if new.requests_cpu > old.requests_cpu or new.requests_memory > old.requests_memory else None

    def _caps(self, pod: Pod) -> tuple[Limit, ...]:
        return self._state.coverage(pod.metadata).enforced_compute_limits

    def _claimed(self, pod: Pod) -> Compute:
        account = self._accounts.open.get(pod.metadata.uid)
        return account.claimed if account else Compute()

    def _compute(self, pod: Pod) -> Compute:
        return pod_compute(pod, self._claimed(pod))

    def _ask(self, resized: Pod) -> PodRequest:
        return PodRequest(
            resized,
            NO_DEMAND,
            (),
            {},
            compute_limits=self._caps(resized),
            claimed=self._claimed(resized),
            resizing=True,
        )

    def _waiter(self, pod: Pod, size: PodSize, since: float) -> QueueEntry:
        ask, waiter_id = self._ask(size.applied_to(pod)), RESIZE_PREFIX + pod.metadata.uid
        team, held = self._state.coverage(pod.metadata).team, self._accounts.held_compute(pod)
        return QueueEntry(
            waiter_id,
            f"the resize of pod {pod.key}",
            (ask,),
            effective_priority(pod, self._state.config),
            since,
            likeness=(RESIZE_PREFIX, ask.compute_limits, team, frozenset(held.items()), self._compute(ask.pod)),
            holds_others_back=False,
            team=team,
            arrival=self._lineup.arrival(waiter_id) if pod.metadata.uid in self._state.resize_requests else 0,
        )
