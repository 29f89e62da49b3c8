"""Keeps the webhooks and policies on the cluster, and finds out when they are in force."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog

from gpuquota._api.meta import Json, Object
from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._install.admission import (
    ADMISSION_OBJECTS,
    EPOCH_PREFIX,
    PROBE,
    REACHED,
    Webhooks,
    fence_policy,
    guard_policy,
    reach_policy,
)
from gpuquota._install.pause import is_installed, is_paused
from gpuquota._kube.causes import FENCE, FENCED, Cause
from gpuquota._kube.client import ApiError, Client, KubeError
from gpuquota._kube.informer import Informer
from gpuquota._kube.lease import Elector
from gpuquota._kube.resources import CLUSTER_ROLES, CONFIG_MAPS, path_of_manifest
from gpuquota._kube.work import race

_log = structlog.get_logger()

_PROBE_SECONDS = 0.1
# Each API server loads changed policies once a second, and a probe reaches only one of them.
_SPREAD_SECONDS = 1.5
_PROBES_BETWEEN_WARNINGS = 100
_RETRY_SECONDS = 1
# The API server may quote the whole object.
_MAX_ERROR_CHARACTERS = 1000


class DeposedError(Exception):
    """This leader must stop: the fence no longer names it, or it is told to stand aside."""


class Probe(NamedTuple):
    """What a dry run showed to be in force."""

    # The epoch of the fence that is in force, if any is.
    epoch: str | None
    # Whether the API server called this revision of the webhooks, and got an answer.
    reached: bool


async def probe(client: Client, revision: str) -> Probe:
    """A dry run that the fence refuses. Policies load in order and the fence goes in last, so it vouches for all."""
    try:
        patch = {"metadata": {"labels": {PROBE: revision}}}
        await client.patch(CONFIG_MAPS.path(NAMESPACE, NAME), patch, dryRun="All", fieldManager=f"{EPOCH_PREFIX}probe")
    except ApiError as error:
        if error.cause is Cause.FENCED:
            epoch, _, rest = error.denial.removeprefix(f"{FENCED} ").partition(" ")
            return Probe(epoch, rest == REACHED)
        raise
    return Probe(None, False)


class Registration:
    """One term's webhook configurations and policies on the cluster."""

    def __init__(self, client: Client, elector: Elector, user: str, epoch: str, wanted: Callable[[], Webhooks]) -> None:
        self._client, self._elector, self._epoch, self._wanted = client, elector, epoch, wanted
        self._user = user
        self._applied: Webhooks | None = None
        self._checked: Webhooks | None = None
        # Why the webhook configurations are not as wanted, for as long as they cannot be written.
        self.failure: str | None = None
        # The uid and generation of each object as we left it, by kind and name.
        self._versions: dict[tuple[str, str], tuple[str, int]] = {}
        self._seen: dict[tuple[str, str], tuple[str, int] | None] = {}
        self._changed = asyncio.Event()

    async def establish(self) -> None:
        """Return once no earlier leader's release can land."""
        await self._apply(guard_policy(self._user) + reach_policy())
        await self._apply_webhooks()
        policy, binding = fence_policy(self._epoch)
        # Read, prove that we still lead, then compare and swap: a leader frozen here cannot unseat a later one.
        stored = await self._client.find(path_of_manifest(policy), Object)
        if not await self._elector.renew():
            raise DeposedError
        if stored:
            policy["metadata"]["resourceVersion"] = stored.metadata.resource_version
        await self._apply([policy, binding])
        await asyncio.gather(
            self._until(lambda result: result.epoch == self._epoch, "the API server has not loaded our policies"),
            asyncio.sleep(_SPREAD_SECONDS if stored else 0),
        )

    def check(self) -> None:
        """Runs after every pass of the engine, so it builds nothing and compares no quotas."""
        wanted = self._wanted()
        if not (self._checked and wanted.has_inputs_of(self._checked)):
            self._checked = wanted
            self._changed.set()

    async def maintain(self, in_force: Callable[[Webhooks], None]) -> None:
        """Follow changes to what is wanted, and undo other people's edits."""
        informers = [
            Informer(
                self._client,
                kind,
                Object,
                partial(self._on_change, kind.kind),
                query={"fieldSelector": f"metadata.name={name}"},
            )
            for kind, names in ADMISSION_OBJECTS.items()
            for name in names
        ]
        await race(self._repair(informers), self._confirm(in_force), *(informer.run() for informer in informers))

    async def _confirm(self, in_force: Callable[[Webhooks], None]) -> None:
        confirmed = None
        while True:
            if (applied := self._applied) and applied is not confirmed:
                await self._until(
                    lambda result: result.reached or self._applied is not applied,
                    "the API server cannot reach our webhook",
                )
                if self._applied is applied:
                    in_force(confirmed := applied)
            await asyncio.sleep(_PROBE_SECONDS)

    async def _repair(self, informers: list[Informer[Object]]) -> None:
        for informer in informers:
            await informer.synced()
        pause = 0.5
        self._changed.set()
        while True:
            await self._changed.wait()
            self._changed.clear()
            drifted = {key for key, version in self._versions.items() if not _reflects(self._seen.get(key), version)}
            if any(name == FENCE for _, name in drifted):
                raise DeposedError
            if drifted:
                _log.warning("restoring objects that someone changed", objects=sorted(drifted))
                try:
                    await self._apply(guard_policy(self._user) + reach_policy())
                except KubeError as error:
                    _log.warning("cannot restore the policies", error=str(error))
                    self._changed.set()
            if drifted or self.failure or self._wanted() != self._applied:
                started = time.monotonic()
                await self._apply_webhooks(even_if_same=bool(drifted))
                # While quotas arrive by the thousand, leave at least half of the time to other work.
                await asyncio.sleep(_RETRY_SECONDS if self.failure else min(time.monotonic() - started, 1))
            if self.failure:
                self._changed.set()
            if drifted:
                await asyncio.sleep(pause)  # Something that edits them back must not get a write loop.
                pause = min(pause * 2, 10)

    def _on_change(self, kind: str, item: Object, present: bool) -> None:
        self._seen[kind, item.key] = (item.metadata.uid, item.metadata.generation) if present else None
        self._changed.set()

    async def _apply_webhooks(self, *, even_if_same: bool = False) -> None:
        """A failure is only noted: pods that wait need a leader, whatever becomes of the webhooks."""
        wanted, failure = self._wanted(), None
        if even_if_same or self.failure or not self._applied or wanted.revision != self._applied.revision:
            for manifest in wanted.manifests():
                try:
                    await self._apply([manifest])
                except KubeError as error:
                    failure = failure or str(error)[:_MAX_ERROR_CHARACTERS]
        if failure and failure != self.failure:
            _log.error("cannot update the webhook configurations; leading anyway, and trying again", error=failure)
        elif self.failure and not failure:
            _log.info("the webhook configurations are up to date again")
        self.failure = failure
        if not failure:
            self._applied = wanted

    async def _apply(self, manifests: list[Json]) -> None:
        # A fresh read: our watch may show the webhooks' deletion before the pause that explains it.
        if await is_paused(self._client):
            raise DeposedError("paused")
        if not await is_installed(self._client):
            raise DeposedError("gpuquota has been uninstalled")
        # However gpuquota is removed, the garbage collector then takes the webhooks that would block GPU pods.
        role = await self._client.get(CLUSTER_ROLES.path(name=NAME), Object)
        owner = {
            "apiVersion": CLUSTER_ROLES.api_version,
            "kind": CLUSTER_ROLES.kind,
            "name": NAME,
            "uid": role.metadata.uid,
        }
        for manifest in manifests:
            manifest["metadata"]["ownerReferences"] = [owner]
            metadata = (await self._client.apply(manifest))["metadata"]
            self._versions[manifest["kind"], metadata["name"]] = metadata["uid"], metadata["generation"]

    async def _until(self, done: Callable[[Probe], bool], complaint: str) -> None:
        attempts, cause = 0, ""
        while True:
            try:
                if done(await probe(self._client, self._applied.revision if self._applied else "none")):
                    return
            except KubeError as error:
                cause = str(error)
            attempts += 1
            if attempts % _PROBES_BETWEEN_WARNINGS == 0:
                _log.warning(complaint, error=cause, url=self._wanted().url)
            await asyncio.sleep(_PROBE_SECONDS if attempts < _PROBES_BETWEEN_WARNINGS else 1)


def _reflects(seen: tuple[str, int] | None, written: tuple[str, int]) -> bool:
    """Whether a watched object is as we wrote it, or is an older version that the watch has yet to replace."""
    return seen is not None and seen[0] == written[0] and seen[1] <= written[1]
