"""Leader election on a Lease. Expiry is judged by the local clock, so clocks need not agree."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from gpuquota._api.meta import KubeStruct, Object
from gpuquota._kube.client import Client, KubeError
from gpuquota._kube.resources import LEASES

_log = structlog.get_logger()

DURATION_SECONDS = 10
_RENEW_SECONDS = 2
_POLL_SECONDS = 0.5
# A leader stops before its Lease can look expired to anyone else.
_GIVE_UP_SECONDS = 8


class DeposedError(Exception):
    """This leader must stop: the fence no longer names it, or it is told to stand aside."""


class _LeaseSpec(KubeStruct, frozen=True):
    """Who holds a Lease, and when they last renewed it."""

    holder_identity: str = ""
    renew_time: str = ""
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    """The Lease that names the leader."""

    spec: _LeaseSpec = _LeaseSpec()


class Elector:
    """One replica's part in the election: it takes, renews and gives up the Lease."""

    def __init__(self, client: Client, namespace: str, name: str, identity: str) -> None:
        self._client, self._namespace, self._name, self._identity = client, namespace, name, identity
        self._path = LEASES.path(namespace, name)
        self._renewed = self._heard = 0.0
        self._lock = asyncio.Lock()
        # Set once the first try has shown that someone else leads.
        self.standing_by = asyncio.Event()

    @property
    def in_touch(self) -> bool:
        """Whether the API server has answered lately. Leader and standby both keep reading the Lease."""
        return time.monotonic() - self._heard < _GIVE_UP_SECONDS

    async def acquire(self) -> None:
        seen, since = None, time.monotonic()
        while True:
            try:
                lease = await self._read()
                if lease != seen:
                    seen, since = lease, time.monotonic()
                free = lease is None or lease.spec.holder_identity in ("", self._identity)
                if free or time.monotonic() - since > DURATION_SECONDS:
                    await self._write(lease, self._identity)
                    self.standing_by.clear()
                    return
                self.standing_by.set()
            except KubeError as error:
                # The holder may have been cut off as we were, so its time starts again.
                since = time.monotonic()
                _log.warning("cannot take the lease", error=str(error))
            await asyncio.sleep(_POLL_SECONDS)

    async def renew(self) -> bool:
        """Returns whether we led at some moment during this call."""
        async with self._lock:
            lease = await self._read()
            if lease is not None and lease.spec.holder_identity != self._identity:
                return False
            await self._write(lease, self._identity)
            return True

    async def hold(self) -> None:
        """Keep the Lease, and return when it is lost."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            left = self._renewed + _GIVE_UP_SECONDS - time.monotonic()
            try:
                async with asyncio.timeout(left):
                    if left <= 0 or not await self.renew():
                        return
            except (KubeError, TimeoutError) as error:
                _log.warning("cannot renew the lease", error=str(error))

    async def release(self) -> None:
        with suppress(KubeError):
            lease = await self._read()
            if lease and lease.spec.holder_identity == self._identity:
                await self._write(lease, "")

    async def _read(self) -> Lease | None:
        lease = await self._client.find(self._path, Lease, seconds=_RENEW_SECONDS * 2)
        self._heard = time.monotonic()
        return lease

    async def _write(self, old: Lease | None, holder: str) -> None:
        started = time.monotonic()
        spec: dict[str, object] = {
            "holderIdentity": holder,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if old:
            spec["leaseTransitions"] = old.spec.lease_transitions + (holder not in ("", old.spec.holder_identity))
        lease = LEASES.manifest(self._name, self._namespace, spec=spec)
        if old:
            lease["metadata"]["resourceVersion"] = old.metadata.resource_version
        method, path = ("PUT", self._path) if old else ("POST", LEASES.path(self._namespace))
        await self._client.request(method, path, lease, seconds=_RENEW_SECONDS * 2)
        self._renewed = started
