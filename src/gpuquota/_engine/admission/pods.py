"""The rules for one pod: what it asks for, what stops it before the queue, and how it is steered."""

from collections.abc import Sequence
from dataclasses import replace

from gpuquota._api.core import Pod
from gpuquota._api.names import GATE
from gpuquota._charges.arithmetic import pod_compute
from gpuquota._charges.demand import NO_DEMAND, Demand, MissingError
from gpuquota._charges.steering import Pin, pin_to
from gpuquota._engine.budgets.budgets import Budgets
from gpuquota._engine.decisions import Narrowing, Preview, Release
from gpuquota._engine.fitting.diagnosis import Blockage, Reason, WaitReason, below_floor, diagnose
from gpuquota._engine.fitting.fit import Choice, PodRequest, allowed, fit, free_room, least_costs
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import Holder, claim_holder, pod_holder
from gpuquota._engine.model.quotas import Coverage, Quota, effective_priority
from gpuquota._engine.model.store import Store
from gpuquota._engine.queue.queue import Queue, QueueEntry
from gpuquota._engine.queue.replacement_holds import workload_key
from gpuquota._engine.usage.accounts import Accounts


class Admission:
    def __init__(self, state: Store, ledger: Ledger, accounts: Accounts, budgets: Budgets, queue: Queue) -> None:
        self._budgets = budgets
        self._state, self._ledger, self._accounts, self._queue = state, ledger, accounts, queue

    def ask(self, pod: Pod, coverage: Coverage, *, creating: bool = False) -> PodRequest | WaitReason:
        """What a gated pod needs from the queue, or why it cannot join it yet."""
        state, namespace = self._state, pod.metadata.namespace
        if namespace not in state.namespaces and state.quotas.reading_namespaces and not creating:
            return WaitReason(Reason.MISSING_OBJECT, f"The labels of namespace {namespace} have not been read yet.")
        try:
            demand = self._accounts.demand(pod, templates=creating)
        except MissingError as missing:
            if not coverage.enforcing:
                return PodRequest(pod, NO_DEMAND, (), {})
            return WaitReason(
                Reason.MISSING_OBJECT,
                f"GPUQuota {coverage.enforcing[0].key} cannot tell what this pod needs: {missing}.",
            )
        ask = self.ask_for(pod, coverage, demand)
        if barred := self._barred(coverage.enforcing, ask):
            return barred
        gates = [g.name for g in pod.spec.scheduling_gates if g.name not in (GATE, *state.config.ignored_gates)]
        if gates and coverage.enforcing and not creating:
            return WaitReason(
                Reason.OTHER_GATE,
                f"It joins the queue of GPUQuota {coverage.enforcing[0].key} once scheduling gate {gates[0]} is "
                "lifted. If that gate's controller also waits to go last, list the gate under ignoredGates in "
                "the gpuquota config.",
            )
        return ask

    def _barred(self, quotas: Sequence[Quota], ask: PodRequest) -> WaitReason | None:
        """What stops a GPU pod however much room there is."""
        if not ask.demand.uses_gpus:
            return None
        return below_floor(quotas, effective_priority(ask.pod, self._state.config)) or self._budgets.verdict(quotas)

    def ask_for(self, pod: Pod, coverage: Coverage, demand: Demand) -> PodRequest:
        uid = pod.metadata.uid
        holders, shared = {"": pod_holder(uid)}, {}
        for entry in pod.spec.resource_claims:
            key = self._state.claim_key(pod, entry)
            holders[entry.name] = claim_holder(key) if key else Holder("entry", f"{uid}/{entry.name}")
            if key and (limits := self._accounts.limits_over_claim(key)):
                shared[entry.name] = limits
        return PodRequest(
            pod, demand, coverage.enforced_limits, holders, shared, compute_limits=coverage.enforced_compute_limits
        )

    def waiter(self, ask: PodRequest, arrival: int, since: float) -> QueueEntry:
        pod = ask.pod
        # Pods with unused claims are alike; one that shares a claim pays only what others have not.
        holders = list(ask.holders.values())
        shared = tuple(
            (holder, ask.shared_limits.get(entry))
            for entry, holder in ask.holders.items()
            if entry and (entry in ask.shared_limits or self._ledger.held(holder) or holders.count(holder) > 1)
        )
        size = (
            (pod_compute(pod), pod.spec.resources and tuple(pod.spec.resources.requests))
            if ask.compute_limits
            else None
        )
        team = self._state.coverage(pod.metadata).team if ask.demand.uses_gpus else None
        return QueueEntry(
            pod.metadata.uid,
            f"pod {pod.key}",
            (ask,),
            effective_priority(pod, self._state.config),
            since,
            likeness=(ask.demand, ask.limits, shared, ask.compute_limits, size, pod.spec.preemption_policy),
            team=team,
            least_gpus=min(costs.get(team.gpus, 0) for costs, _ in least_costs([ask], self._ledger)) if team else 0,
            server=workload_key(pod),
            arrival=arrival,
        )

    def preview(self, pod: Pod, now: float, gang: list[PodRequest] | WaitReason) -> Preview:
        """`gang` is the members that it would queue with, or what is wrong with its gang."""
        coverage = self._state.concerned(pod)
        if not coverage.quotas:
            return Preview()
        rejecting = [quota for quota in coverage.quotas if quota.spec.enforcement == "Reject"]
        ask = self.ask(pod, coverage, creating=True)
        if isinstance(ask, WaitReason):
            refused = ask.reason is Reason.BELOW_MIN_PRIORITY or any(quota.key in ask.quotas for quota in rejecting)
            return Preview(refusal=ask) if refused else Preview(wait=ask)
        if isinstance(gang, WaitReason):
            return Preview(self.verdict_of(rejecting, ask, coverage), gang if coverage.enforcing else None)
        if refusal := self.verdict_of(rejecting, ask, coverage, gang):
            return Preview(refusal=refusal)
        waiter = self.waiter(ask, 0, now)
        waiter.asks += tuple(gang)
        return Preview(wait=self.verdict_in_queue(waiter, now), audit=self._audit(ask, coverage))

    def verdict_in_queue(self, waiter: QueueEntry, now: float) -> WaitReason | None:
        result = self._queue.attempt(waiter, now)
        return result.verdict if isinstance(result, Blockage) else None

    def verdict_of(
        self, quotas: list[Quota], ask: PodRequest, coverage: Coverage, gang: Sequence[PodRequest] = ()
    ) -> WaitReason | None:
        """What these quotas alone say of a pod, leaving the queue aside."""
        if not quotas:
            return None
        if barred := self._barred(quotas, ask):
            return barred
        members = [(ask, coverage), *((each, self._state.concerned(each.pod)) for each in gang)]
        asks = [
            replace(each, limits=of.caps_of(quotas), compute_limits=of.caps_of(quotas, compute=True), shared_limits={})
            for each, of in members
        ]
        if fit(asks, self._ledger, free_room):
            return None
        return diagnose(asks, self._ledger, free_room, lambda _: None, self._accounts.describe).verdict

    def _audit(self, ask: PodRequest, coverage: Coverage) -> WaitReason | None:
        return self.verdict_of([quota for quota in coverage.quotas if not quota.enforcing], ask, coverage)

    def release(self, ask: PodRequest, choice: Choice) -> Release:
        pod, demand = ask.pod, ask.demand
        coverage = self._state.concerned(pod)
        excluded = [each for index, each in enumerate(demand.options) if index not in choice.options]

        # A larger node may join before the pod is bound, so a device plugin's pod is pinned even
        # when every present node fits. For claims, the backstop covers that.
        pin = Pin()
        if any(allowed(option, choice.picks) for option in excluded) or (
            demand.uses_plugins and any(limit.measure.varies_by_card for limit in ask.limits)
        ):
            pin = pin_to(pod, demand, choice.options)

        narrowings: tuple[Narrowing, ...] = ()
        if choice.picks is not None:
            outcomes = (each for option in demand.options for need in option.outcomes for each in need)
            entries = {pick.need.entry for outcome in outcomes for pick in outcome.picks - choice.picks}
            narrowings = tuple(
                Narrowing(entry, self._state.claims[ask.holders[entry].id], choice.picks) for entry in sorted(entries)
            )
        return Release(pod, choice.reservation, pin, narrowings, bool(coverage.enforcing), self._audit(ask, coverage))
