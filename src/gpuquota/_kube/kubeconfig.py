"""Finds the cluster as kubectl does: the flag, then KUBECONFIG, then ~/.kube/config, then in-cluster."""

import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from gpuquota._api.errors import UserError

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


class Credentials:
    """An endpoint that is read again from time to time, since tokens rotate."""

    def __init__(self, load: Callable[[], Awaitable[Endpoint]], endpoint: Endpoint) -> None:
        self._load = load
        self.endpoint = endpoint
        self._read_at = time.monotonic()

    async def authorization(self, *, refused: bool = False) -> str | None:
        if time.monotonic() - self._read_at > (1 if refused else _REREAD_SECONDS):
            self._read_at = time.monotonic()
            try:
                self.endpoint = await self._load()
            except UserError:
                if refused:
                    raise
        return self.endpoint.authorization


async def find_cluster(kubeconfig: str | Path | None = None, context: str | None = None) -> Credentials:
    listed = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [Path(each).expanduser() for each in listed.split(os.pathsep) if each]  # noqa: ASYNC240
    existing = [path for path in paths if path.is_file()]
    if not existing and (kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise UserError(f"no kubeconfig at {listed}; pass --kubeconfig or set KUBECONFIG")

    async def load() -> Endpoint:
        try:
            return await _from_files(existing, context) if existing else _in_cluster()
        except Exception as error:  # A malformed file raises whatever the loader trips over.
            source = f"kubeconfig {listed}" if existing else "the in-cluster credentials"
            raise UserError(f"cannot use {source}: {' '.join(str(error).split())}") from error

    return Credentials(load, await load())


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
        await loader.load_and_set(settings)
        tls = _trusting(settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
    finally:
        # The loader writes keys to files and removes them at exit, which a killed process never reaches.
        _cleanup_temp_files()
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    namespace = (loader.current_context or {}).get("context", {}).get("namespace") or "default"
    token = settings.api_key.get("BearerToken")
    return Endpoint(
        str(settings.host), tls, token and token.strip(), namespace, settings.tls_server_name, settings.proxy
    )
