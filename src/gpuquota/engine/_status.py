"""A quota's status, as the ledger has it."""

import math
from collections.abc import Iterator

from gpuquota.api._core import Pod
from gpuquota.api._meta import Condition
from gpuquota.api._quota import QuotaStatus
from gpuquota.devices._plugins import is_gpu_resource
from gpuquota.engine._accounts import Accounts
from gpuquota.engine._quotas import Quota
from gpuquota.engine._state import State


def unhealthy_gpus(pod: Pod, state: State) -> frozenset[str]:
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


def quota_status(quota: Quota, state: State, accounts: Accounts, waiting: int, unhealthy: set[str]) -> QuotaStatus:
    """Everything but the denials and the conditions' times, which only the stored status knows."""
    return QuotaStatus(
        used_gpu_count=min(math.ceil(quota.gpus.used), 2**31 - 1),
        used_vram_bytes=min(math.ceil(quota.vram.used), 2**63 - 1),
        waiting_pods=waiting,
        used={limit.name: limit.gauge.exact(limit.used) for limit in quota.gpu_limits},
        unhealthy_gpu_count=len(unhealthy),
        observed_generation=quota.source.metadata.generation,
        conditions=tuple(_conditions(quota, state, accounts, unhealthy)),
    )


def _warning(kind: str, reason: str, message: str | None) -> Condition:
    return Condition(kind, "True", reason, message) if message else Condition(kind, "False", "AsExpected")


def _conditions(quota: Quota, state: State, accounts: Accounts, unhealthy: set[str]) -> Iterator[Condition]:
    spec = quota.spec
    if spec.namespace_ref in state.config.exempt:
        yield Condition("Ready", "False", "NamespaceExempt", f"The gpuquota config exempts {spec.namespace_ref}.")
    elif quota.enforcing:
        yield Condition("Ready", "True", "Enforcing", "New pods in scope must fit the limits.")
    else:
        yield Condition("Ready", "True", "Auditing", "Pods in scope are counted and reported, never held.")

    over = "; ".join(
        f"{limit.show(limit.used)} of {limit.name} {limit.show(limit.cap)} is in use"
        for limit in quota.gpu_limits
        if limit.cap is not None and limit.used > limit.cap
    )
    yield _warning("OverLimit", "UsageAboveLimit", over and f"{over}. Nothing is evicted for that.")

    unclear = next((limit for limit in quota.gpu_limits if limit.unknown and limit.cap is not None), None)
    yield _warning(
        "UsageUnknown",
        "ChargeUnknown",
        f"{unclear.name} leaves something out: {accounts.describe(min(unclear.unknown))}." if unclear else None,
    )

    yield _warning(
        "UnhealthyDevices",
        "DeviceUnhealthy",
        f"Unhealthy, and still counted: {', '.join(sorted(unhealthy)[:10])}." if unhealthy else None,
    )

    if spec.selector and spec.selector_target == "Pods":
        namespaces = (
            [] if quota.members else [n for n, labels in state.namespaces.items() if spec.selector.matches(labels)]
        )
        yield _warning(
            "SelectorMismatch",
            "MatchesNamespacesOnly",
            f"The selector matches no pod, but it matches namespace {min(namespaces)}. "
            "To select by namespace, set selectorTarget: Namespaces."
            if namespaces
            else None,
        )
