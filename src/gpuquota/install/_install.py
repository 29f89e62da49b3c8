"""Puts an installation on a cluster."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from gpuquota.api._core import ConfigMap
from gpuquota.api._errors import UserError
from gpuquota.api._meta import Json, Object
from gpuquota.api._names import NAME, NAMESPACE
from gpuquota.install._objects import CONFIG_KEY, Installation, installed_objects, workload_objects
from gpuquota.kube._client import Client
from gpuquota.kube._resources import CONFIG_MAPS, CRDS, path_of_manifest

_ESTABLISH_SECONDS = 30


def name_of(manifest: Json) -> str:
    return f"{manifest['kind'].lower()}/{manifest['metadata']['name']}"


async def install(client: Client, installation: Installation) -> AsyncIterator[str]:
    """Apply every object, yielding a line about each."""
    if installation.config_text is None and (
        settings := await client.find(CONFIG_MAPS.path(NAMESPACE, NAME), ConfigMap)
    ):
        installation = replace(installation, config_text=settings.data.get(CONFIG_KEY))
    objects = installed_objects(installation)
    for manifest in objects:
        before = await client.find(path_of_manifest(manifest), Object)
        after = (await client.apply(manifest))["metadata"]["resourceVersion"]
        outcome = (
            "created" if not before else "unchanged" if before.metadata.resource_version == after else "configured"
        )
        yield f"{name_of(manifest)} {outcome}"
    if installation.webhook_url:
        for manifest in workload_objects(installation):
            if await client.delete(path_of_manifest(manifest)):
                yield f"{name_of(manifest)} deleted"
    for manifest in objects:
        if manifest["kind"] == CRDS.kind:
            await _until_established(client, manifest)


async def _until_established(client: Client, crd: Json) -> None:
    for _ in range(_ESTABLISH_SECONDS * 10):
        status = (await client.get(path_of_manifest(crd), Json)).get("status", {})
        if any((each["type"], each["status"]) == ("Established", "True") for each in status.get("conditions") or ()):
            return
        await asyncio.sleep(0.1)
    raise UserError(f"{name_of(crd)} was not established in {_ESTABLISH_SECONDS} s; see kubectl describe")
