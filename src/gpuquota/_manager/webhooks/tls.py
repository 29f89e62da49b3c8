"""The webhook's serving certificate, renewed without a restart."""

import asyncio
import base64
import ssl
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog

from gpuquota._api.errors import UserError
from gpuquota._api.meta import Json, Object
from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._install.objects import AUTHORITY_SECRET
from gpuquota._kube.certificates import KeyPair, expiry, issue, new_authority
from gpuquota._kube.client import ApiError, Client
from gpuquota._kube.resources import MUTATING_WEBHOOKS, SECRETS

_log = structlog.get_logger()

_AUTHORITY_LIFETIME = timedelta(days=3650)
_SERVING_LIFETIME = timedelta(days=30)
_CHECK_SECONDS = 5
_CHECK_FILES_SECONDS = 1


class _Secret(Object, frozen=True):
    """The Secret that holds the shared CA."""

    data: dict[str, bytes] = {}


def _due(certificate: bytes, lifetime: timedelta) -> bool:
    return expiry(certificate) - datetime.now(UTC) < lifetime / 3


class ServingCertificate:
    """Replicas share one CA in a Secret, and each issues its own certificate. A directory can supply both instead."""

    def __init__(self, client: Client, host: str, directory: str | None) -> None:
        self._client, self._host, self._directory = client, host, directory
        self._serving: KeyPair | None = None
        self._current: ssl.SSLContext | None = None
        self._issuer = b""
        self._announced = False
        # What the API server must trust: the CA, and after a change the one before it too.
        self.authority = b""
        self.expires = 0.0
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Each handshake switches to the newest context. Reloading a live one can break it.
        self.context.sni_callback = lambda connection, _name, _context: setattr(connection, "context", self._current)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_FILES_SECONDS if self._directory else _CHECK_SECONDS)
            try:
                await self.refresh()
            except UserError as error:
                _log.warning("cannot renew the certificate", error=str(error))

    async def refresh(self) -> None:
        try:
            authority, serving = self._read_directory(Path(self._directory)) if self._directory else await self._issue()
            if (authority, serving) == (self._issuer, self._serving):
                return
            context, expires = _context(serving), expiry(serving.certificate).timestamp()
        except (OSError, ValueError, KeyError) as error:
            source = self._directory or f"Secret {NAMESPACE}/{AUTHORITY_SECRET}"
            raise UserError(f"cannot use the certificate in {source}: {error}") from error
        if authority != self._issuer:
            self.authority = b"\n".join(filter(None, (authority, self._issuer)))
            if self.expires > time.time() and not await self._trusted(authority):
                return
        self._issuer, self._serving, self._current, self.expires = authority, serving, context, expires

    async def _trusted(self, authority: bytes) -> bool:
        """Whether the leader had put a new CA into the webhooks by the last check, so that it is loaded by now."""
        stored = await self._client.find(MUTATING_WEBHOOKS.path(name=NAME), Json)
        announced = stored is None or all(
            authority in base64.b64decode(each["clientConfig"].get("caBundle", ""))
            for each in stored.get("webhooks", ())
        )
        trusted = announced and self._announced
        self._announced = announced and not trusted
        return trusted

    @staticmethod
    def _read_directory(directory: Path) -> tuple[bytes, KeyPair]:
        authority, certificate, key = ((directory / name).read_bytes() for name in ("ca.crt", "tls.crt", "tls.key"))
        return authority, KeyPair(certificate, key)

    async def _issue(self) -> tuple[bytes, KeyPair]:
        authority = await self._shared_authority()
        serving = self._serving
        if serving is None or authority.certificate != self._issuer or _due(serving.certificate, _SERVING_LIFETIME):
            serving = issue(authority, NAME, _SERVING_LIFETIME, hosts=[self._host])
        return authority.certificate, serving

    async def _shared_authority(self) -> KeyPair:
        path = SECRETS.path(NAMESPACE, AUTHORITY_SECRET)
        while True:
            secret = await self._client.find(path, _Secret)
            stored = KeyPair(secret.data["tls.crt"], secret.data["tls.key"]) if secret else None
            if stored and not _due(stored.certificate, _AUTHORITY_LIFETIME):
                return stored
            # The key stays, so what either CA certificate signed is valid under the other.
            fresh = new_authority(f"{NAME} CA", _AUTHORITY_LIFETIME, stored.key if stored else None)
            data = {
                name: base64.b64encode(pem).decode() for name, pem in zip(("tls.crt", "tls.key"), fresh, strict=True)
            }
            try:
                if secret:
                    await self._client.patch(
                        path, {"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data}
                    )
                else:
                    manifest = SECRETS.manifest(AUTHORITY_SECRET, NAMESPACE, type="kubernetes.io/tls", data=data)
                    await self._client.request("POST", SECRETS.path(NAMESPACE), manifest)
            except ApiError as error:
                if error.code != 409:  # Another replica got there first.
                    raise


def _context(serving: KeyPair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # ssl loads keys only from files.
        file.write(serving.certificate + b"\n" + serving.key)
        file.flush()
        context.load_cert_chain(file.name)
    return context
