"""Tells the budgets what each account and claim holds. A device is billed from binding to release."""

from gpuquota._api.dra import ResourceClaim
from gpuquota._charges.arithmetic import pod_compute
from gpuquota._charges.charge import Charge, ChargeRange, exactly
from gpuquota._engine.budgets.budgets import Budgets, bound_at, finished_at
from gpuquota._engine.model.limits import claim_holder, pod_holder
from gpuquota._engine.model.store import Store
from gpuquota._engine.usage.accounts import Account, Accounts


class Billing:
    def __init__(self, state: Store, accounts: Accounts, budgets: Budgets) -> None:
        self._state, self._accounts, self._budgets = state, accounts, budgets
        self.catching_up = False

    def bill_pod(self, account: Account, now: float) -> None:
        pod = account.pod
        if pod.spec.node_name:
            holder, quotas = pod_holder(pod.metadata.uid), account.coverage.quotas
            self._budgets.bill(holder, quotas, pod.metadata, self._held_by(account), bound_at(pod), now)

    def bill_claim(self, key: str, now: float) -> None:
        claim, holder = self._state.claims.get(key), claim_holder(key)
        users = self._accounts.users_of(key, claim)
        bound = [user.pod for user in users if user.pod.spec.node_name]
        if not claim or not claim.status.allocation or any(user.extended_claim == key for user in users):
            self._budgets.stop(holder, now, gone=True)
        elif bound or not users or self._budgets.has_seen(holder):
            meta = min((user.pod.metadata for user in users), key=lambda each: each.created, default=claim.metadata)
            quotas = [quota for user in users for quota in user.coverage.quotas]
            # Its CPU and memory are billed with its pods.
            gpus = tuple(tuple(Charge(each.gpus) for each in part) for part in self._accounts.allocated(claim))
            since = min(map(bound_at, bound), default=self._idle_since(claim, now))
            self._budgets.bill(holder, quotas if users else self._state.coverage(meta).quotas, meta, gpus, since, now)

    def end_pod(self, uid: str, now: float) -> None:
        pod, holder = self._state.pods.get(uid), pod_holder(uid)
        if (
            pod
            and pod.finished
            and pod.spec.node_name
            and not self._budgets.has_seen(holder)
            and self._state.wants_devices(pod)
        ):
            # It ran while nobody watched. Its own claims are gone by now, so its reservation stands in for them.
            account = self._accounts.account_for(pod, self._state.coverage(pod.metadata))
            own = (self._state.claim_key(pod, each) for each in self._state.own_entries(pod))
            account.own += tuple(part for key in own for part in account.claims.get(key or "", ()))
            quotas = account.coverage.quotas
            self._budgets.bill_past(
                holder, quotas, pod.metadata, self._held_by(account), bound_at(pod), finished_at(pod), now
            )
        self._budgets.stop(holder, now, gone=pod is None)

    def _idle_since(self, claim: ResourceClaim, now: float) -> float:
        """Nothing says when a claim with no bound pod was allocated. After an outage, a group's has been all along."""
        for_group = any(each.resource != "pods" for each in claim.status.reserved_for)
        return claim.metadata.created + 1 if self.catching_up and for_group else now

    def _held_by(self, account: Account) -> ChargeRange:
        if not account.coverage.has_budget or not self._accounts.holds_gpus(account):
            return ()
        gpus = tuple(tuple(Charge(each.gpus) for each in part) for part in account.own)
        return gpus + exactly(Charge(compute=pod_compute(account.pod, account.claimed)))
