"""Finds the cluster as kubectl does: the flag, then KUBECONFIG, then ~/.kube/config, then in-cluster."""

import asyncio
import logging
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuquota._api.errors import UserError
from gpuquota._api.meta import Json
from gpuquota._kube.exec_plugin import run_plugin
from gpuquota._kube.proxies import proxy_for

_REREAD_SECONDS = 60
_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# It would report a failure in lines of its own, beside ours.
logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Endpoint:
    """Where an API server is, and how to prove who we are to it."""

    url: str
    tls: ssl.SSLContext
    authorization: str | None
    namespace: str
    server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    context: str | None = None
    client_certificate: bytes = b""
    # When an exec plugin's answer expires. It may prompt, so it is not run again before then unless it is refused.
    expires: float | None = None


class Credentials:
    """An endpoint that is read again from time to time, since tokens rotate."""

    def __init__(self, load: Callable[[str | None], Awaitable[Endpoint]], endpoint: Endpoint) -> None:
        self._load = load
        self.endpoint = endpoint
        self._reading = asyncio.Lock()
        self._read_at = time.monotonic()

    async def current(self, *, refused: bool = False) -> Endpoint:
        if self._is_stale(refused):
            async with self._reading:
                if self._is_stale(refused):
                    await self._read_again(refused)
        return self.endpoint

    def _is_stale(self, refused: bool) -> bool:
        age, expires = time.monotonic() - self._read_at, self.endpoint.expires
        return age > 1 and (refused or (age > _REREAD_SECONDS if expires is None else time.time() >= expires))

    async def _read_again(self, refused: bool) -> None:
        old = self.endpoint
        try:
            new = await self._load(old.context)
        except UserError:
            if refused:
                raise
        else:
            # Connections are pooled by their TLS context, so it is kept for as long as the certificate is.
            self.endpoint = replace(new, tls=old.tls) if new.client_certificate == old.client_certificate else new
        finally:
            self._read_at = time.monotonic()


async def find_cluster(kubeconfig: str | Path | None = None, context: str | None = None) -> Credentials:
    listed = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [Path(each).expanduser() for each in listed.split(os.pathsep) if each]  # noqa: ASYNC240
    existing = [path for path in paths if path.is_file()]
    if not existing and (kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise UserError(f"no kubeconfig at {listed}; pass --kubeconfig or set KUBECONFIG")

    async def load(context: str | None) -> Endpoint:
        try:
            return await _from_files(existing, context) if existing else _in_cluster()
        except Exception as error:  # A malformed file raises whatever the loader trips over.
            source = f"kubeconfig {listed}" if existing else "the in-cluster credentials"
            raise UserError(f"cannot use {source}: {' '.join(str(error).split())}") from error

    return Credentials(load, await load(context))


def _trusting(authority: str | Path | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=authority)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' CAs lack extensions that Go never asks for.
    return tls


def _in_cluster() -> Endpoint:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    token, namespace = ((_ACCOUNT_FOLDER / name).read_text().strip() for name in ("token", "namespace"))
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Endpoint(url, _trusting(_ACCOUNT_FOLDER / "ca.crt"), f"Bearer {token}", namespace)


async def _from_files(paths: list[Path], context: str | None) -> Endpoint:
    # It takes 40 MiB, which a manager inside the cluster is spared.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger, _cleanup_temp_files

    settings = Configuration()
    try:
        merger = KubeConfigMerger(os.pathsep.join(map(str, paths)))
        # The library takes the last file's current context, where kubectl takes the first's.
        current = next(filter(None, (each.get("current-context") for each in merger.config_files.values())), None)
        loader = KubeConfigLoader(merger.config, active_context=context or current, config_base_path=None)
        chosen = loader.current_context or {}
        (cluster, _), (user, folder) = (
            _entry(merger.config, kind, chosen["context"].get(kind)) for kind in ("cluster", "user")
        )
        impersonation, proxy = _impersonation(user), proxy_for(cluster.get("server", ""), cluster.get("proxy-url"))
        if (provider := (user.get("auth-provider") or {}).get("name")) not in (None, "oidc", "gcp"):
            raise ValueError(f"auth-provider {provider} is not supported; use an exec plugin instead")
        # The library would hide the plugin's prompts, and run it from the wrong folder.
        plugin = user.pop("exec", None)
        await loader.load_and_set(settings)
        authority = Path(settings.ssl_ca_cert).read_bytes() if settings.ssl_ca_cert else b""  # noqa: ASYNC240
        certificate = Path(settings.cert_file).read_bytes() if settings.cert_file else b""  # noqa: ASYNC240
        tls = _trusting(settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
    finally:
        # The loader writes keys to files and removes them at exit, which a killed process never reaches.
        _cleanup_temp_files()
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    token, expires = settings.api_key.get("BearerToken"), None
    # As in kubectl, credentials in the file itself outrank the plugin.
    if plugin and not (token or certificate):
        answer = await run_plugin(plugin, folder, cluster, authority)
        token, expires = answer.token and f"Bearer {answer.token}", answer.expires
        if certificate := answer.client_certificate_data.encode():
            with tempfile.NamedTemporaryFile() as file:  # The ssl module reads keys only from files.
                file.write(certificate + b"\n" + answer.client_key_data.encode())
                file.flush()
                tls.load_cert_chain(file.name)
    return Endpoint(
        str(settings.host),
        tls,
        token and token.strip(),
        chosen["context"].get("namespace") or "default",
        settings.tls_server_name,
        proxy,
        impersonation,
        chosen["name"],
        certificate,
        expires,
    )


def _entry(config: Any, kind: str, name: str | None) -> tuple[Json, Path]:
    """A cluster or a user of the merged files, and the folder of the file that it came from."""
    entry = config[f"{kind}s"].get_with_name(name, safe=True)
    return (entry.value.get(kind) or {}, Path(entry.path).absolute().parent) if entry else ({}, Path())


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", user["as-uid"])] if user.get("as-uid") else []
    headers += (("Impersonate-Group", group) for group in user.get("as-groups") or ())
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
    if user.get("as"):
        headers.append(("Impersonate-User", user["as"]))
    elif headers:
        raise ValueError("as-uid, as-groups and as-user-extra need a user to act as; set as")
    if not all(isinstance(value, str) and value.isprintable() for _, value in headers):
        raise ValueError("as, as-uid, as-groups and as-user-extra must be plain text")
    if isinstance(user.get("as-groups"), str):
        raise ValueError("as-groups must be a list")
    return tuple(headers)
