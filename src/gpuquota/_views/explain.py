"""Everything about one pod: its charge, each quota's verdict, its place, and what would let it start."""

from collections import defaultdict
from collections.abc import Iterator

from gpuquota._api.core import Pod
from gpuquota._api.meta import timestamp
from gpuquota._api.names import WAITED_FOR
from gpuquota._charges.charge import ChargeRange
from gpuquota._charges.demand import MissingError
from gpuquota._engine.engine import Engine
from gpuquota._engine.fitting.diagnosis import Reason
from gpuquota._engine.fitting.fit import PodRequest, least_costs
from gpuquota._engine.model.limits import Cost, Costs, Limit, claim_holder, compute_holder, pod_holder
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.usage.accounts import Account
from gpuquota._views.shapes import Explanation, Holding, QuotaVerdict, some
from gpuquota._views.snapshot import Snapshot
from gpuquota._views.wording import flatten, range_text, request_lines
from gpuquota._views.workloads import Workload, owner_of

_REMEDIES: dict[str, str] = {
    Reason.CHARGE_UNKNOWN: "Supply what is unknown, as said above. Waiting will not help.",
    Reason.USAGE_UNKNOWN: "End the holder named above, or supply what is unknown about it.",
    Reason.BUDGET_MISSING: "Create the CostBudget, or remove costBudgetRef from the quota.",
    Reason.BUDGET_EXHAUSTED: "Raise the budget's limitUSD, or wait for its next period.",
}


def cards_held(engine: Engine, account: Account) -> dict[str, ChargeRange]:
    """By claim, and under the pod's uid what it holds by itself."""
    bounds = {account.pod.metadata.uid: account.own}
    for key, reserved in account.claims.items():
        claim = engine.state.claims.get(key)
        bounds[key] = engine.accounts.allocated(claim) if claim and claim.status.allocation else reserved
    return bounds


def explain(snapshot: Snapshot, pod: Pod, owner: Workload | None) -> Explanation:
    return _Explainer(snapshot, pod, owner).explanation()


def _distance(short: Costs) -> tuple[bool, int, Cost]:
    """Orders the ways to serve a pod: those that can ever fit first, and then those that lack least."""
    lacking = [(cost - limit.room) / (limit.cap or 1) for limit, cost in short.items()]
    return any(cost > (limit.cap or 0) for limit, cost in short.items()), len(short), max(lacking, default=0)


class _Explainer:
    def __init__(self, snapshot: Snapshot, pod: Pod, owner: Workload | None) -> None:
        self._snapshot, self._engine, self._pod, self._owner = snapshot, snapshot.engine, pod, owner
        self._coverage = self._engine.state.concerned(pod)
        self._waiting = snapshot.waiting.get(pod.metadata.uid)
        self._account = self._engine.accounts.open.get(pod.metadata.uid)
        self._ask: PodRequest | None = None
        self._missing = ""
        # The least that it needs, of each limit that has too little room.
        self._short: Costs = {}
        if self._waiting:
            self._work_out_needs()

    def _work_out_needs(self) -> None:
        engine = self._engine
        try:
            demand = engine.accounts.demand(self._pod, templates=True)
        except MissingError as missing:
            self._missing = str(missing)
            return
        self._ask = engine.admission.ask_for(self._pod, self._coverage, demand)
        if not self._snapshot.unseen:
            # A member of a gang needs room for all of it.
            entry = engine.queue.waiters.get(engine.lineup.entry_of(self._pod.metadata.uid))
            ways = [
                {limit: cost for limit, cost in costs.items() if cost > limit.room}
                for costs, _ in least_costs(entry.asks if entry else [self._ask], engine.ledger)
            ]
            self._short = min(ways, key=_distance)

    def explanation(self) -> Explanation:
        pod, meta = self._pod, self._pod.metadata
        asks = tuple(request_lines(pod, self._engine.state))
        quotas = tuple(map(self._verdict, self._coverage.quotas))
        if waiting := self._waiting:
            charge, ahead, advice = tuple(self._options()), self._ahead(), tuple(self._advice())
            return Explanation(
                meta.namespace, meta.name, "Waiting", waiting.message, asks, charge, quotas, waiting, ahead, advice
            )
        if self._account is None:
            summary = "It has ended, and is charged nothing."
            return Explanation(meta.namespace, meta.name, "Ended", summary, asks, (), quotas, None, (), ())
        held = range_text(flatten(cards_held(self._engine, self._account).values()))
        if node := pod.spec.node_name:
            exact = "at most " if self._snapshot.unseen and held != "no GPU" else ""
            summary, charge = f"It is on node {node}, and waits for no quota.", (f"holds {exact}{held}",)
            for resize in self._snapshot.resizes(meta.namespace):
                if resize.name == meta.name:
                    summary = f"It is on node {node}, and its resize ({resize.change}) is held. {resize.message}"
            return Explanation(meta.namespace, meta.name, "Bound", summary, asks, charge, quotas, None, (), ())
        scheduled = pod.condition("PodScheduled")
        summary = f"It waits for a node, not for a quota. {scheduled.message if scheduled else ''}".strip()
        charge = (f"reserves {held}",)
        return Explanation(meta.namespace, meta.name, "Released", summary, asks, charge, quotas, None, (), ())

    def _options(self) -> Iterator[str]:
        if not self._engine.state.wants_devices(self._pod):
            yield "no GPU"
        elif self._snapshot.unseen:
            yield "Which GPUs could serve it depends on objects that you may not read."
        elif self._ask is None:
            yield f"Unknown: {self._missing}."
        else:
            places: dict[str, list[str]] = defaultdict(list)
            for option in self._ask.demand.options:
                text = range_text(tuple(each.charge for each in need) for need in option.outcomes)
                places[text] += (host.name or "a node yet to be added" for host in option.hosts)
            for text, nodes in places.items():
                yield f"{text} on {some(nodes)}" if nodes else f"{text}, though no node offers that now"
            if len(places) > 1:
                yield "It is steered to those that fit, and charged the largest of them until it is on a node."

    def _verdict(self, quota: Quota) -> QuotaVerdict:
        applying = (*self._coverage.gpu_limits, *self._coverage.compute_limits)
        limits = [each for each in applying if each.quota == quota.key and each.name != "costBudgetRef"]
        view, engine = self._snapshot.quota(quota, limits), self._engine
        if not self._waiting:
            return QuotaVerdict(view, True, "It counts this pod." if self._account else "", ())
        short = [each for each in limits if each in self._short]
        holders = self._holders(short or limits[:1])
        if self._snapshot.unseen or self._ask is None:
            if f"GPUQuota {quota.key} " in self._waiting.message:
                return QuotaVerdict(view, False, "The pod waits for this quota.", holders)
            return QuotaVerdict(view, None, "The pod's condition does not name this quota.", ())
        verdict = engine.admission.verdict_of([quota], self._ask, self._coverage)
        if verdict is None and short:
            return QuotaVerdict(view, False, "It has room for this pod, but not for its whole gang.", holders)
        if verdict is None:
            return QuotaVerdict(view, True, "It has room for this pod.", ())
        if not quota.enforcing:
            return QuotaVerdict(view, True, f"In Audit it holds nothing, or else: {verdict.message}", holders)
        return QuotaVerdict(view, False, verdict.message, holders)

    def _holders(self, limits: list[Limit]) -> tuple[Holding, ...]:
        engine, rows = self._engine, []
        pods = [each.pod for each in engine.accounts.open.values()]
        names = {holder(pod.metadata.uid): pod.key for pod in pods for holder in (pod_holder, compute_holder)}
        for key, claim in engine.state.claims.items():
            users = [each.pod.key for each in engine.accounts.users_of(key, claim)]
            names[claim_holder(key)] = some(users) or f"{key} (claim)"
        amounts: dict[str, Costs] = defaultdict(dict)
        for holder, name in names.items():
            for limit in limits:
                if cost := engine.ledger.held(holder).get(limit):
                    amounts[name][limit] = amounts[name].get(limit, 0) + cost
        for name, costs in sorted(amounts.items(), key=lambda item: (-item[1].get(limits[0], 0), item[0])):
            rows.append(Holding(name, ", ".join(f"{each.name} {each.show(cost)}" for each, cost in costs.items())))
        return tuple(rows)

    def _ahead(self) -> tuple[str, ...]:
        """Only pods under one of its quotas compete with it."""
        assert self._waiting
        mine, ahead = self._coverage.enforcing, []
        for uid, other in self._snapshot.waiting.items():
            if other.position == self._waiting.position and (other is self._waiting or other.position):
                break
            if any(uid in quota.members for quota in mine) and other.reason != Reason.NEVER_FITS:
                ahead.append(f"{other.namespace}/{other.name}")
        return tuple(ahead) if self._waiting.position or self._snapshot.unseen else ()

    def _advice(self) -> Iterator[str]:
        assert self._waiting
        yield from self._rolling_update()
        if self._waiting.reason in (Reason.QUOTA_EXCEEDED, Reason.NEVER_FITS):
            for limit, cost in self._short.items():
                if isinstance(cost, float) or limit.cap is None:
                    continue
                if not limit.cap:
                    other = f"Do without {limit.name}"
                elif cost > limit.cap:
                    other = f"Ask for at most {limit.show(limit.cap)} of {limit.name}"
                else:
                    other = f"Free {limit.show(limit.used + cost - limit.cap)} of {limit.name}"
                yield f"{other} in GPUQuota {limit.quota}, or raise it to {limit.show(limit.used + cost)}."
        elif remedy := _REMEDIES.get(self._waiting.reason):
            yield remedy
        if self._short and (entry := self._engine.queue.waiters.get(self._pod.metadata.uid)) and entry.guaranteed:
            yield (
                "It is within its team's guarantee, so borrowers are evicted for it. A PodDisruptionBudget can delay "
                "that; its Events would say so."
            )
        if self._ahead() and self._waiting.reason in (Reason.QUOTA_EXCEEDED, Reason.HELD_BACK):
            yield "A higher PriorityClass would put it ahead of the pods that wait before it."
        named = filter(None, self._pod.metadata.annotations.get(WAITED_FOR, "").split(","))
        for key in named if self._snapshot.unseen else ():
            if key not in self._engine.state.quotas.by_key:
                yield f"It has waited for GPUQuota {key}, which you cannot see; ask that quota's owner."
        yield from self._job_deadline()

    def _rolling_update(self) -> Iterator[str]:
        pod, owner, engine = self._pod, self._owner, self._engine
        assert self._waiting
        if not owner or owner.kind != "Deployment" or self._waiting.reason != Reason.QUOTA_EXCEEDED:
            return
        family = [each for each in engine.state.pods.values() if each.metadata.namespace == pod.metadata.namespace]
        family = [each for each in family if owner_of(each) == owner_of(pod) and not each.metadata.deletion_timestamp]
        running = [each for each in family if each.metadata.uid in engine.accounts.open]
        older = [
            each.metadata.name
            for each in running
            if each.metadata.controller != pod.metadata.controller
            and each.metadata.created <= pod.metadata.created
            and self._holds_what_is_short(each)
        ]
        # While enough pods run, the Deployment stops an old one by itself.
        if older and len(running) <= owner.spec.replicas - owner.may_be_unavailable:
            patch = '{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}'
            if owner.may_be_unavailable:
                patch = patch.replace(":1}", f":{owner.spec.replicas - len(running) + 1}}}")
            yield (
                f"This rolling update waits on its own predecessor: the room is held by {some(older)}, and no old pod "
                "stops until a new one is ready. Set maxSurge to 0, so that an old pod stops first: "
                f"kubectl -n {pod.metadata.namespace} patch deployment {owner.metadata.name} -p '{patch}'"
            )

    def _holds_what_is_short(self, pod: Pod) -> bool:
        if self._snapshot.unseen:
            return True
        uid = pod.metadata.uid
        holders = [pod_holder(uid), compute_holder(uid), *map(claim_holder, self._engine.accounts.open[uid].claims)]
        return any(limit in self._short for holder in holders for limit in self._engine.ledger.held(holder))

    def _job_deadline(self) -> Iterator[str]:
        job = self._owner
        if job and job.kind == "Job" and job.spec.active_deadline_seconds and job.status.start_time:
            end = timestamp(job.status.start_time.timestamp() + job.spec.active_deadline_seconds)
            yield (
                f"Waiting uses up the Job's activeDeadlineSeconds of {job.spec.active_deadline_seconds}: it fails at "
                f"{end:%Y-%m-%d %H:%M:%S} UTC, started or not. To limit only the running time, set "
                "activeDeadlineSeconds in the pod template instead."
            )
