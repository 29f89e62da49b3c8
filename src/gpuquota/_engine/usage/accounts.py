"""Keeps the ledger equal to what pods and claims hold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuquota._api.core import Pod
from gpuquota._api.dra import EXTENDED_RESOURCE_CLAIM, AllocatedDevice, ResourceClaim
from gpuquota._api.resize import Grant
from gpuquota._charges.arithmetic import claimed_compute, pod_compute
from gpuquota._charges.charge import Charge, ChargeRange, Compute, exactly, granted_compute, most_compute
from gpuquota._charges.demand import ClaimUse, Demand, MissingError
from gpuquota._charges.device_charge import result_charge, unlisted_charge
from gpuquota._charges.reservation import Reservation, read_reservation
from gpuquota._devices.fleet import Host
from gpuquota._devices.plugins import is_gpu_resource
from gpuquota._engine.fitting.fit import widest
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import Costs, Holder, Limit, claim_holder, compute_holder, costs_of, pod_holder
from gpuquota._engine.model.quotas import Coverage
from gpuquota._engine.model.store import Store

_NO_CLAIMS: Mapping[str, ChargeRange] = {}


@dataclass(slots=True)
class Account:
    """A pod that is past our gate and has not ended."""

    pod: Pod
    coverage: Coverage
    # What it holds by itself: its extended resources, and entries whose claim does not exist yet.
    own: ChargeRange = ()
    # By claim, what was reserved for it.
    claims: Mapping[str, ChargeRange] = field(default_factory=lambda: _NO_CLAIMS)
    # The claim that the scheduler made for its extended resources, which `own` already pays for.
    extended_claim: str | None = None
    # CPU and memory that come with its devices.
    claimed: Compute = Compute()  # noqa: RUF009


class Accounts:
    def __init__(self, state: Store, ledger: Ledger) -> None:
        self._state, self._ledger = state, ledger
        self.open: dict[str, Account] = {}
        # Reservations that were decided, and that the pod does not show yet.
        self.assumed: dict[str, Reservation] = {}
        self.grants: dict[str, Grant] = {}
        # Allocated devices keep their charge when they vanish from the slices.
        self._last_charges: dict[str, list[tuple[AllocatedDevice, Charge]]] = {}

    def reservation(self, pod: Pod) -> Reservation | None:
        assumed = self.assumed.get(pod.metadata.uid)
        return read_reservation(pod) if assumed is None else assumed

    def grant(self, pod: Pod) -> Grant | None:
        """Room that is set aside for a resize of this pod, and that its spec does not show yet."""
        request = self._state.resize_requests.get(pod.metadata.uid)
        grant = self.grants.get(pod.metadata.uid) or (request.status.grant if request else None)
        return grant if grant and grant.pod_generation >= pod.metadata.generation else None

    def charge(self, pod: Pod, coverage: Coverage, *, wants_devices: bool) -> Account:
        uid, before = pod.metadata.uid, self.open.get(pod.metadata.uid)
        account = self.open[uid] = self.account_for(pod, coverage) if wants_devices else Account(pod, coverage)
        if account.own or (before and before.own):
            self._ledger.hold(pod_holder(uid), costs_of(account.own, coverage.gpu_limits))
        if wants_devices:
            self._state.stale_claims.update(account.claims, self._state.claims_reserved_for[uid])
        if coverage.compute_limits or (before and before.coverage.compute_limits):
            sizes = [pod_compute(pod, account.claimed)]
            sizes += map(granted_compute, filter(None, [self.grant(pod)]))
            bound = (tuple(Charge(compute=size) for size in sizes),)
            self._ledger.hold(compute_holder(uid), costs_of(bound, coverage.compute_limits))
        return account

    def account_for(self, pod: Pod, coverage: Coverage) -> Account:
        state = self._state
        account, reservation = Account(pod, coverage), self.reservation(pod)

        def reserved(entry: str, key: str | None = None) -> ChargeRange:
            """What a release left out was not checked against any limit, and so is not the pod's to take."""
            return self._estimate(pod, entry, key) if reservation is None else reservation.get(entry, ())

        if resources := state.estimator.resources(pod.spec):
            claim = self._extended_claim(pod)
            account.extended_claim = claim.key if claim else None
            bound = pod.spec.node_name
            account.own = self._on_node(pod, resources, claim, (reservation or {}).get("")) if bound else reserved("")
        for entry in pod.spec.resource_claims:
            key = state.claim_key(pod, entry)
            if key is None:
                account.own += (reservation or {}).get(entry.name, ())
            elif key:
                account.claims = {**account.claims, key: reserved(entry.name, key)}
        if coverage.compute_limits or coverage.has_budget:
            account.claimed = claimed_compute(pod) or most_compute(self._bounds(account))
        return account

    def _bounds(self, account: Account) -> Iterator[ChargeRange]:
        yield account.own
        for key, reserved in account.claims.items():
            claim = self._state.claims.get(key)
            settled = claim and claim.status.allocation and (account.pod.spec.node_name or not reserved)
            yield self.allocated(claim) if claim and settled else reserved

    def held_compute(self, pod: Pod) -> Costs:
        return self._ledger.held(compute_holder(pod.metadata.uid))

    def holds_gpus(self, account: Account) -> bool:
        return any(charge.gpus for bound in self._bounds(account) for part in bound for charge in part)

    def holders_freed_by(self, accounts: Sequence[Account]) -> Iterator[Holder]:
        """What would hold nothing any more if these pods ended. A group's claim outlives its pods."""
        uids = {account.pod.metadata.uid for account in accounts}
        for uid in uids:
            yield from (pod_holder(uid), compute_holder(uid))
        for key in {key for account in accounts for key in account.claims}:
            claim = self._state.claims.get(key)
            only_pods = not claim or all(each.resource == "pods" for each in claim.status.reserved_for)
            if only_pods and all(user.pod.metadata.uid in uids for user in self.users_of(key, claim)):
                yield claim_holder(key)

    def close(self, uid: str) -> None:
        if account := self.open.pop(uid, None):
            self._state.stale_claims.update(account.claims, self._state.claims_reserved_for[uid])
            self._ledger.hold(pod_holder(uid), {})
            self._ledger.hold(compute_holder(uid), {})

    def users_of(self, key: str, claim: ResourceClaim | None) -> list[Account]:
        consumers = claim.status.reserved_for if claim else ()
        uids = [*self._state.pods_naming_claim[key], *(consumer.uid for consumer in consumers)]
        return [self.open[uid] for uid in dict.fromkeys(uids) if uid in self.open]

    def charge_claim(self, key: str) -> bool:
        """Charge a claim once in each quota over any pod that uses it. Returns whether that changed."""
        claim = self._state.claims.get(key)
        users = self.users_of(key, claim)
        bounds = []
        if claim and claim.status.allocation:
            bounds.append(self.allocated(claim))
            # Until a pod is bound, the allocation can still be taken back and made again.
            bounds += (user.claims.get(key, ()) for user in users if not user.pod.spec.node_name)
        else:
            self._last_charges.pop(key, None)
            bounds += (user.claims.get(key, ()) for user in users)

        coverages = {user.coverage for user in users}
        if any(user.extended_claim == key for user in users):
            coverages = set()
        elif claim and not users:
            coverages = {self._state.coverage(claim.metadata)}
        limits = tuple({limit for coverage in coverages for limit in coverage.gpu_limits})
        costs: Costs = {}
        for bound in set(bounds):
            for limit, cost in costs_of(bound, limits).items():
                costs[limit] = max(cost, costs.get(limit, 0))
        return self._ledger.hold(claim_holder(key), costs)

    def limits_over_claim(self, key: str) -> tuple[Limit, ...]:
        users = self.users_of(key, self._state.claims.get(key))
        return tuple({limit: None for user in users for limit in user.coverage.enforced_limits})

    def allocated(self, claim: ResourceClaim) -> ChargeRange:
        """What a stored claim's allocation costs."""
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        earlier = self._last_charges.get(claim.key, [])
        charges = [
            result_charge(result, self._state.inventory) or next((c for r, c in earlier if r == result), None)
            for result in results
        ]
        self._last_charges[claim.key] = [(r, c) for r, c in zip(results, charges, strict=True) if c]
        if None in charges:
            # A device vanished before this process saw it. What was reserved for it is an upper bound.
            for user in self.users_of(claim.key, claim):
                reserved = self.reservation(user.pod) or {}
                for entry in user.pod.spec.resource_claims:
                    if entry.name in reserved and self._state.claim_key(user.pod, entry) == claim.key:
                        return reserved[entry.name]
        return exactly(Charge.combine(c or unlisted_charge(r) for r, c in zip(results, charges, strict=True)))

    def demand(self, pod: Pod, *, templates: bool = False) -> Demand:
        """A pod's options. With `templates`, one stands in for a claim that is not generated yet."""
        state, namespace = self._state, pod.metadata.namespace
        uses = []
        for entry in pod.spec.resource_claims:
            key, template_name = state.claim_key(pod, entry), entry.resource_claim_template_name
            own = entry in state.own_entries(pod)
            if key is None:
                template = state.templates.get(f"{namespace}/{template_name}")
                if template is None:
                    raise MissingError(f"ResourceClaimTemplate {template_name} does not exist; create it")
                if not templates:
                    raise MissingError(f"Kubernetes has not yet made a claim from template {template_name}")
                uses.append(ClaimUse(entry.name, ResourceClaim(spec=template.spec.spec), own))
            elif key:
                claim = state.claims.get(key)
                if claim is None or (claim.metadata.deletion_timestamp and not claim.status.allocation):
                    raise MissingError(f"ResourceClaim {key.partition('/')[2]} does not exist; create it")
                owner = claim.metadata.controller
                narrowable = own and pod.gated and owner is not None and owner.uid == pod.metadata.uid
                allocated = self.allocated(claim) if claim.status.allocation else None
                uses.append(ClaimUse(entry.name, claim, narrowable, allocated))
        return state.estimator.demand(pod.spec, uses)

    def describe(self, holder: Holder) -> str:
        """Name a holder of an unknown amount, and say what is missing."""
        if holder.kind == "compute":
            return f"pod {self.open[holder.id].pod.key} has a container with no such limit; replace that pod"
        if holder.kind == "claim":
            claim = self._state.claims.get(holder.id)
            name = f"ResourceClaim {holder.id}"
            bound = self.allocated(claim) if claim else ()
        else:
            account = self.open[holder.id]
            name, bound = f"pod {account.pod.key}", account.own
        notes = (charge.missing for part in bound for charge in part)
        return f"{name} holds an unknown amount, as {next(filter(None, notes), 'its devices are not known yet')}"

    def _estimate(self, pod: Pod, entry: str, claim_key: str | None = None) -> ChargeRange:
        """The worst case, for a pod that started without us."""
        claim = self._state.claims.get(claim_key or "")
        if claim and claim.status.allocation:
            return ()
        try:
            return widest(self.demand(pod)).get(entry, ())
        except MissingError:
            return ()  # It cannot be scheduled either, and is charged as soon as it can.

    def _on_node(
        self, pod: Pod, resources: dict[str, int], claim: ResourceClaim | None, reserved: ChargeRange | None
    ) -> ChargeRange:
        """What a bound pod's extended resources cost."""
        state = self._state
        host = state.fleet.hosts.get(pod.spec.node_name) or Host(pod.spec.node_name, {})
        by_class = [name for name in resources if state.inventory.class_name_for(name) and not host.offer(name)]
        if by_class and not claim and reserved:
            return reserved
        by_plugin = [
            name for name in resources if is_gpu_resource(name, state.config) and not (claim and name in by_class)
        ]
        bound = exactly(state.estimator.plugin_charge(pod.spec, by_plugin, host))
        if claim:
            bound += self.allocated(claim)
        # Without its node or that node's labels, a pod keeps what was reserved for it.
        if reserved and (host.name not in state.fleet.hosts or (_all_known(reserved) and not _all_known(bound))):
            return reserved
        return bound

    def _extended_claim(self, pod: Pod) -> ResourceClaim | None:
        """The claim behind a pod's extended resources, as the scheduler's own writes tell it."""
        for key in self._state.claims_reserved_for[pod.metadata.uid]:
            claim = self._state.claims[key]
            if self.is_extended_claim(claim, pod):
                return claim
        return None

    def is_extended_claim(self, claim: ResourceClaim, pod: Pod) -> bool:
        """Tenants can copy the annotation, but can have a claim reserved for a pod only by naming it there."""
        keys = [self._state.claim_key(pod, entry) for entry in pod.spec.resource_claims]
        named = pod.status.extended_resource_claim_status
        if named:
            return named.resource_claim_name == claim.metadata.name
        return (
            EXTENDED_RESOURCE_CLAIM in claim.metadata.annotations
            and claim.key not in keys
            # A generated claim whose name the pod does not show yet might be this one.
            and all(key is not None and (not key or key in self._state.claims) for key in keys)
            and any(map(self._state.inventory.class_name_for, self._state.estimator.resources(pod.spec)))
        )


def _all_known(bound: ChargeRange) -> bool:
    return all(charge.gpus_known for part in bound for charge in part)
