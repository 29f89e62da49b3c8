"""Stops and restarts all gating. The marker is in no chart, so a GitOps sync leaves it alone."""

import asyncio
from collections.abc import AsyncIterator

from gpuquota._api.errors import UserError
from gpuquota._api.meta import Object
from gpuquota._api.names import NAME, NAMESPACE, PAUSE
from gpuquota._install.sweep import sweep
from gpuquota._kube.client import Client
from gpuquota._kube.resources import CONFIG_MAPS, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS

_RESUME_SECONDS = 20


async def is_installed(client: Client) -> bool:
    return await client.find(CONFIG_MAPS.path(NAMESPACE, NAME), Object) is not None


async def is_paused(client: Client) -> bool:
    return await client.find(CONFIG_MAPS.path(NAMESPACE, PAUSE), Object) is not None


async def mark_paused(client: Client) -> None:
    note = "While this exists, gpuquota gates nothing. `gpuquota resume` removes it."
    await client.apply(CONFIG_MAPS.manifest(PAUSE, NAMESPACE, data={"note": note}))


async def pause(client: Client, *, keep_waiting: bool) -> AsyncIterator[str]:
    """The validating policies stay: they need no manager, and they keep tenants from editing other teams' quotas."""
    await _require_installation(client)
    await mark_paused(client)
    async for line in sweep(
        client, (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS), reason=None if keep_waiting else "Paused"
    ):
        yield line
    yield "Paused: new pods start without a check of their quotas, until `gpuquota resume`."


async def resume(client: Client) -> str:
    await _require_installation(client)
    if not await client.delete(CONFIG_MAPS.path(NAMESPACE, PAUSE)):
        return "gpuquota is not paused."
    for _ in range(_RESUME_SECONDS * 5):
        if await client.find(MUTATING_WEBHOOKS.path(name=NAME), Object):
            return "Resumed: the manager has put its webhooks back."
        await asyncio.sleep(0.2)
    return f"Resumed, but no manager answered in {_RESUME_SECONDS} s. Gating starts when one runs."


async def _require_installation(client: Client) -> None:
    if not await is_installed(client):
        raise UserError(
            f"gpuquota is not installed on the cluster at {client.url}; `gpuquota uninstall` clears what is left of one"
        )
