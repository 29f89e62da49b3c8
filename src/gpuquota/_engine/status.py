"""A quota's status, as the ledger has it."""

import math

from gpuquota._api.core import Pod
from gpuquota._api.meta import Condition
from gpuquota._api.quota import QuotaStatus
from gpuquota._devices.plugins import is_gpu_resource
from gpuquota._engine.budgets.budgets import Budgets
from gpuquota._engine.model.quotas import Quota, covers
from gpuquota._engine.model.store import Store
from gpuquota._engine.usage.accounts import Accounts
from gpuquota._engine.usage.pod_counts import PodCounts

_MAX_NAMED = 10
_MAX_REPORTED = 200


def unhealthy_gpus(pod: Pod, state: Store) -> frozenset[str]:
    found = set()
    for container in (*pod.status.container_statuses, *pod.status.init_container_statuses):
        for resource in container.allocated_resources_status:
            for device in resource.resources:
                if device.health != "Unhealthy":
                    continue
                if device.resource_id.partition("/")[0] in state.inventory.gpu_drivers:
                    found.add(device.resource_id)
                elif is_gpu_resource(resource.name, state.config):
                    # Replicas of one time-sliced card differ only after the two colons.
                    found.add(f"{pod.spec.node_name}/{device.resource_id.partition('::')[0]}")
    return frozenset(found)


def quota_status(
    quota: Quota, state: Store, accounts: Accounts, budgets: Budgets, census: PodCounts, *, pending: bool
) -> QuotaStatus:
    """Everything but the denials and the conditions' times, which only the stored status knows."""
    unhealthy, limits = sorted(census.unhealthy(quota.key)), quota.limits
    over = [each for each in limits if each.cap is not None and each.used > each.cap][:_MAX_NAMED]
    unclear = next((each for each in limits if each.unknown and each.cap is not None), None)
    stalled = sorted(state.pods[uid].key for uid in census.stalled[quota.key])[:_MAX_NAMED]
    budget = budgets.verdict([quota])
    figures = "; ".join(f"{each.show(each.used)} of {each.name} {each.show(each.cap or 0)} is in use" for each in over)
    # Each is a condition's type, its reason, and its message if it holds.
    warnings = [
        ("OverLimit", "UsageAboveLimit", over and f"{figures}. Nothing is evicted for that."),
        (
            "UsageUnknown",
            "ChargeUnknown",
            unclear and f"{unclear.name} leaves something out: {accounts.describe(min(unclear.unknown))}.",
        ),
        (
            "UnhealthyDevices",
            "DeviceUnhealthy",
            unhealthy and f"Unhealthy, and still counted: {', '.join(unhealthy[:_MAX_NAMED])}.",
        ),
        (
            "UnschedulablePods",
            "HoldingQuota",
            stalled and f"Holding quota, with no node to take them: {', '.join(stalled)}.",
        ),
        (
            "BudgetBlocked",
            budget.reason if budget else "",
            budget and (f"CostBudget {quota.budget_key} is exhausted." if budget.dedupe_key else budget.message),
        ),
        ("SelectorMismatch", "MatchesNamespacesOnly", _selector_mismatch(quota, state)),
        ("GuaranteesOversubscribed", "GuaranteesAboveLimit", _oversubscription(quota, state)),
    ]
    return QuotaStatus(
        used_gpu_count=min(math.ceil(quota.gpus.used), 2**31 - 1),
        used_vram_bytes=min(math.ceil(quota.vram.used), 2**63 - 1),
        waiting_pods=census.waiting(quota.key),
        used={limit.name: limit.measure.exact(limit.used) for limit in limits[:_MAX_REPORTED]},
        unhealthy_gpu_count=len(unhealthy),
        observed_generation=quota.source.metadata.generation,
        conditions=(
            _ready(quota, state, pending),
            *(Condition(kind, "True", str(reason), str(message)) for kind, reason, message in warnings if message),
        ),
    )


def _ready(quota: Quota, state: Store, pending: bool) -> Condition:
    if quota.spec.namespace_ref in state.config.exempt:
        return Condition("Ready", "False", "NamespaceExempt", f"The config exempts {quota.spec.namespace_ref}.")
    if pending:
        return Condition("Ready", "False", "WebhookPending", "CPU-only pods in scope do not reach the webhook yet.")
    if quota.enforcing:
        return Condition("Ready", "True", "Enforcing", "New pods in scope must fit the limits.")
    return Condition("Ready", "True", "Auditing", "Pods in scope are counted and reported, never held.")


def _selector_mismatch(quota: Quota, state: Store) -> str | None:
    selector = quota.spec.selector
    if selector is None or selector.matches({}) or quota.spec.selector_target != "Pods" or quota.members:
        return None
    name = min((name for name, labels in state.namespaces.items() if selector.matches(labels)), default=None)
    return name and (
        f"The selector matches no pod, but it matches namespace {name}. "
        "To select by namespace, set selectorTarget: Namespaces."
    )


def _oversubscription(pool: Quota, state: Store) -> str | None:
    teams = [team for team in state.quotas.teams if team is not pool and _is_inside(team, pool, state)]
    # A team inside another that has a guarantee is part of that one's promise.
    wider = [team for team in teams if team.spec.selector]
    outermost = (
        team
        for team in teams
        if not any(_is_inside(team, other, state) and not _is_inside(other, team, state) for other in wider)
    )
    promised = sum(team.spec.guaranteed_gpu_count or 0 for team in outermost)
    if promised > pool.spec.gpu_count:
        return f"Its teams are guaranteed {promised} GPUs in all, and it allows {pool.spec.gpu_count}."
    if (pool.spec.guaranteed_gpu_count or 0) > pool.spec.gpu_count:
        return f"It is guaranteed {pool.spec.guaranteed_gpu_count} GPUs, and allows only {pool.spec.gpu_count}."
    return None


def _is_inside(team: Quota, pool: Quota, state: Store) -> bool:
    """Whether the pool covers the pods that the team is meant for, as far as scopes and present pods tell."""
    spec, wide = team.spec, pool.spec
    if spec.selector and spec.selector_target == "Pods":
        by_labels = (
            wide.selector is not None
            and wide.selector_target == "Pods"
            and wide.selector.matches(spec.selector.match_labels)
        )
        return team.members <= pool.members if team.members else by_labels
    names = (
        [n for n, labels in state.namespaces.items() if covers(spec, n, {}, labels)]
        if spec.selector
        else [spec.namespace_ref or ""]
    )
    return bool(names) and all(covers(wide, name, {}, state.namespaces.get(name, {})) for name in names)
