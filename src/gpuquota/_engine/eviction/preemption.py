"""Choosing whom to evict so that a blocked pod can start: borrowers, or pods of lower priority."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpuquota._api.core import Pod
from gpuquota._engine.admission.gangs import Gangs
from gpuquota._engine.decisions import Eviction
from gpuquota._engine.fitting.fit import PodRequest, fit
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import Cost, Costs, Holder, Limit, add_costs
from gpuquota._engine.model.quotas import Quota, effective_priority
from gpuquota._engine.model.store import Store
from gpuquota._engine.queue.queue import QueueEntry, within_guarantee
from gpuquota._engine.usage.accounts import Accounts

# A refused eviction is not tried again for this long.
PROTECTED_SECONDS = 10
# A claim is deallocated a little after its pod is gone. Its room counts as coming for this long.
_LINGER_SECONDS = 60

# The room that a waiter would have on a limit, if this much were freed.
RoomAfter = Callable[[Limit, Cost], Cost]


@dataclass(eq=False)
class _Victim:
    """A pod, or a whole gang."""

    pods: list[Pod]
    costs: Costs
    priority: int
    team: Quota | None
    # Whether priority alone would allow evicting it.
    outranked: bool

    @property
    def gpus(self) -> Cost:
        return self.costs.get(self.team.gpus, 0) if self.team else 0


class Preemption:
    def __init__(self, state: Store, ledger: Ledger, accounts: Accounts, gangs: Gangs) -> None:
        self._state, self._ledger, self._accounts, self._gangs = state, ledger, accounts, gangs
        self.evicted: set[str] = set()
        self._protected: dict[str, float] = {}
        self._lingering: dict[Holder, float] = {}
        self.decided: list[Eviction] = []

    def evict(self, pods: Sequence[Pod], reason: str, message: str, now: float, cause: Pod | None = None) -> None:
        """Decide on an eviction, unless it is under way or was just refused."""
        pods = [pod for pod in pods if not self._is_leaving(pod)]
        if pods and all(self._protected.get(pod.metadata.uid, 0) <= now for pod in pods):
            self.evicted.update(pod.metadata.uid for pod in pods)
            self.decided.append(Eviction(tuple(pods), reason, message, cause))

    def refused(self, eviction: Eviction, blockers: Sequence[Pod], now: float) -> None:
        uids = {pod.metadata.uid for pod in eviction.pods}
        self.evicted -= uids
        self._protected |= {
            pod.metadata.uid: now + PROTECTED_SECONDS for pod in blockers if pod.metadata.uid in self._state.pods
        }

    def forget(self, uid: str, now: float) -> None:
        """Call while the pod's account is still open."""
        self._protected.pop(uid, None)
        account = self._accounts.open.get(uid)
        if account and account.claims and self._is_leaving(account.pod):
            self._lingering = {holder: until for holder, until in self._lingering.items() if until > now}
            self._lingering |= dict.fromkeys(self._accounts.holders_freed_by([account]), now + _LINGER_SECONDS)
        self.evicted.discard(uid)

    def may_evict(self, waiter: QueueEntry) -> bool:
        if not waiter.holds_others_back or any(ask.pod.spec.preemption_policy == "Never" for ask in waiter.asks):
            return False
        return bool(self._preempting_quotas(waiter)) or within_guarantee(waiter, waiter.asks, self._ledger)

    def make_room(self, waiters: Sequence[QueueEntry], lacks: frozenset[Limit], room: RoomAfter, now: float) -> bool:
        """Evict for as many of these alike waiters as can then start. Returns whether room is on its way."""
        first = waiters[0]
        uids = {uid for key in {limit.quota for limit in lacks} for uid in self._state.quotas.by_key[key].members}
        accounts = [account for uid in sorted(uids) if (account := self._accounts.open.get(uid))]
        leaving = [account for account in accounts if self._is_leaving(account.pod)]
        holders = {
            *self._accounts.holders_freed_by(leaving),
            *(h for h, until in self._lingering.items() if until > now),
        }
        coming = add_costs(map(self._ledger.held, holders))
        victims = self._victims(first, [each.pod for each in accounts], lacks, now)

        chosen = None
        asks: list[PodRequest] = []
        for waiter in waiters:
            asks += waiter.asks
            more = self._choose(first, asks, victims, coming, room)
            if more is None:
                break
            chosen = more
        if chosen:
            reclaimed = any(not victim.outranked for victim in chosen)
            cause = (
                f"which is within the guarantee of GPUQuota {first.team.key}"
                if reclaimed and first.team
                else "which has a higher priority"
            )
            pods = [pod for victim in chosen for pod in victim.pods]
            message = f"Evicted to make room for {first.name}, {cause}."
            self.evict(pods, "Reclaimed" if reclaimed else "Preempted", message, now, first.asks[0].pod)
        return chosen is not None

    def _choose(
        self, waiter: QueueEntry, asks: list[PodRequest], victims: list[_Victim], coming: Costs, room: RoomAfter
    ) -> list[_Victim] | None:
        def enough(freed: Costs) -> bool:
            return fit(asks, self._ledger, lambda limit: room(limit, freed.get(limit, 0))) is not None

        chosen: list[_Victim] = []
        freed = coming
        candidates = self._in_turn(waiter, within_guarantee(waiter, asks, self._ledger), victims, coming)
        while not enough(freed):
            victim = next(candidates, None)
            if victim is None:
                return None
            chosen.append(victim)
            freed = add_costs([freed, victim.costs])
        # Spare whoever turns out not to be needed, the most deserving first.
        for victim in reversed(chosen[:-1]):
            without = {limit: cost - victim.costs.get(limit, 0) for limit, cost in freed.items()}
            if enough(without):
                chosen.remove(victim)
                freed = without
        return chosen

    def _in_turn(
        self, waiter: QueueEntry, guaranteed: bool, victims: list[_Victim], coming: Costs
    ) -> Iterator[_Victim]:
        """Whole borrowers go before those only partly above their guarantee. At its guarantee, a team loses nothing."""
        taken: dict[Quota, Cost] = defaultdict(int)
        partly = []

        def excess(team: Quota) -> Cost:
            return team.gpus_over_guarantee - coming.get(team.gpus, 0) - taken[team]

        for victim in victims:
            team = victim.team
            if team is None or team is waiter.team:
                if victim.outranked:
                    yield victim
            elif (guaranteed or victim.outranked) and excess(team) > 0:
                if victim.gpus > excess(team):
                    partly.append((team, victim))
                    continue
                taken[team] += victim.gpus
                yield victim
        for team, victim in partly:
            if excess(team) > 0:
                taken[team] += victim.gpus
                yield victim

    def _victims(self, waiter: QueueEntry, pods: list[Pod], lacks: frozenset[Limit], now: float) -> list[_Victim]:
        """Whatever holds a lacked limit and could be evicted now: the lowest in priority first, then the youngest."""
        preempting = self._preempting_quotas(waiter)
        own = {uid for ask in waiter.asks for uid in self._gangs.with_gang(ask.pod.metadata.uid)}
        victims, seen = [], set(own)
        for pod in pods:
            if pod.metadata.uid in seen or self._is_leaving(pod):
                continue
            uids = self._gangs.with_gang(pod.metadata.uid)
            seen.update(uids)
            accounts = [
                each for uid in uids if (each := self._accounts.open.get(uid)) and not self._is_leaving(each.pod)
            ]
            costs = add_costs(map(self._ledger.held, self._accounts.holders_freed_by(accounts)))
            untouchable = any(
                each.pod.gated or each.pod.is_mirror or self._protected.get(each.pod.metadata.uid, 0) > now
                for each in accounts
            )
            if untouchable or lacks.isdisjoint(costs) or not any(map(self._accounts.holds_gpus, accounts)):
                continue
            priority = max(effective_priority(each.pod, self._state.config) for each in accounts)
            coverage = self._accounts.open[pod.metadata.uid].coverage
            outranked = priority < waiter.priority and any(quota in coverage.quotas for quota in preempting)
            victims.append(_Victim([each.pod for each in accounts], costs, priority, coverage.team, outranked))
        return sorted(victims, key=lambda each: (each.priority, -max(pod.metadata.created for pod in each.pods)))

    def _preempting_quotas(self, waiter: QueueEntry) -> list[Quota]:
        coverages = {self._state.coverage(ask.pod.metadata) for ask in waiter.asks if ask.demand.uses_gpus}
        return [quota for each in coverages for quota in each.enforcing if quota.spec.preemption == "LowerPriority"]

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.metadata.deletion_timestamp is not None or pod.metadata.uid in self.evicted
