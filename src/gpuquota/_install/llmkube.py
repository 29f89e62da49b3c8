"""Takes over the quotas that are stored under LLMKube's CRD, whose selectors read namespace labels.

Its schema has no place for `selectorTarget`. So each selector quota is marked before the CRD is replaced, and
the mark is turned into the field afterwards: wherever an install is interrupted, the next one finishes the job.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator

from gpuquota._api.meta import Json
from gpuquota._api.names import GROUP, VERSION
from gpuquota._api.quota import GPUQuota
from gpuquota._install.pause import is_installed
from gpuquota._kube.causes import Cause
from gpuquota._kube.client import ApiError, Client
from gpuquota._kube.resources import CRDS, QUOTAS

MARK = f"{GROUP}/selects-namespaces"

_SCHEMA_SECONDS = 30


async def mark_quotas(client: Client) -> list[str]:
    """Call before the CRD is replaced. Returns what the admin should know."""
    crd = await client.find(CRDS.path(name=f"{QUOTAS.plural}.{GROUP}"), Json)
    if crd is None or _has_our_fields(crd):
        return []
    quotas = await client.list(QUOTAS.path(), GPUQuota)
    selecting = [quota for quota in quotas if quota.spec.selector is not None]
    if await is_installed(client):
        # These quotas already have our meaning, which must not change.
        return [
            "Something had removed gpuquota's fields from the GPUQuota CRD, and they are back now.",
            "A quota that was written meanwhile has lost its values for them: apply your quotas again.",
        ]
    for quota in selecting:
        await _patch(client, quota, {"metadata": {"annotations": {MARK: "true"}}})
    return list(_differences(quotas))


async def convert_marked_quotas(client: Client) -> AsyncIterator[str]:
    """Call once our CRD is established."""
    for quota in await client.list(QUOTAS.path(), GPUQuota):
        if MARK in quota.metadata.annotations:
            patch = {"metadata": {"annotations": {MARK: None}}, "spec": {"selectorTarget": "Namespaces"}}
            await _patch(client, quota, patch)
            yield f"gpuquota {quota.key} configured: selectorTarget is Namespaces, as LLMKube read it"


async def _patch(client: Client, quota: GPUQuota, patch: Json) -> None:
    for tries_left in reversed(range(_SCHEMA_SECONDS * 5)):
        try:
            # Strict, or a server that still has the old schema would drop the field and keep the rest.
            await client.patch(QUOTAS.path_of(quota), patch, fieldValidation="Strict")
            return
        except ApiError as error:
            if error.cause is Cause.NOT_FOUND:
                return
            if error.cause is not Cause.UNKNOWN_FIELD or not tries_left:
                raise
        await asyncio.sleep(0.2)


def _has_our_fields(crd: Json) -> bool:
    schemas = (each["schema"]["openAPIV3Schema"] for each in crd["spec"]["versions"] if each["name"] == VERSION)
    return any("selectorTarget" in each.get("properties", {}).get("spec", {}).get("properties", {}) for each in schemas)


def _differences(quotas: list[GPUQuota]) -> Iterator[str]:
    yield f"The GPUQuota CRD was LLMKube's. Every stored quota ({len(quotas)}) is kept. What is different now:"
    yield "- Every GPU pod in scope counts, not only InferenceServices, and a Kueue queue label exempts none."
    yield "- A pod that does not fit waits instead of being refused. For a refusal, set enforcement: Reject."
    yield "- Quotas bind even if LLMKube's enforcement was off. To watch first, set enforcement: Audit."
    yield "- In a new quota, a selector reads pod labels unless it sets selectorTarget: Namespaces."
    yield "- Only someone who may create GPUQuotas cluster-wide may edit one that reaches beyond its namespace."
    if budgeted := ", ".join(quota.key for quota in quotas if quota.spec.cost_budget_ref):
        yield f"- costBudgetRef binds: new pods wait until that CostBudget exists. It is set in {budgeted}."
    yield "- If an upgrade of LLMKube puts its own CRD back, run this command again."
