"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, on loopback."""

import base64
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import msgspec

from gpuquota._api.meta import Json
from gpuquota._kube.certificates import issue, new_authority, new_key
from gpuquota._kube.client import Client, KubeError, connect
from gpuquota._kube.resources import SERVICE_ACCOUNTS
from gpuquota._sandbox.processes import Process, free_port

_LIFETIME = timedelta(days=365)
_FEATURES = (
    "DRAPartitionableDevices",
    "DRADeviceTaints",
    "DRAConsumableCapacity",
    "DRAExtendedResource",
    "ResourceHealthStatus",
)


class ControlPlane:
    """A local etcd, API server, controller manager and scheduler."""

    def __init__(self, binaries: Path, folder: Path) -> None:
        self.binaries, self.folder = binaries, folder
        self.port = free_port()
        self._authority = new_authority("gpuquota sandbox", _LIFETIME)
        self.kubeconfig = self.kubeconfig_for("admin", "system:masters")

        etcd_url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        serving = issue(self._authority, "kube-apiserver", _LIFETIME, hosts=["127.0.0.1", "localhost"])
        account_key = self._write("service-account.key", new_key())
        features = "--feature-gates=" + ",".join(f"{name}=true" for name in _FEATURES)
        fast = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000", features]
        self.etcd = self._process(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        )
        self.api_server = self._process(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self._write('server.crt', serving.certificate)}",
            f"--tls-private-key-file={self._write('server.key', serving.key)}",
            f"--client-ca-file={self._write('ca.crt', self._authority.certificate)}",
            f"--service-account-key-file={account_key}",
            f"--service-account-signing-key-file={account_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            # Otherwise a pod could not be created in a namespace's first moments.
            "--disable-admission-plugins=ServiceAccount",
            "--runtime-config=resource.k8s.io/v1alpha3=true",
            features,
        )
        self.scheduler = self._process(
            "kube-scheduler", f"--kubeconfig={self.kubeconfig_for('system:kube-scheduler')}", *fast
        )
        self.controllers = self._process(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig_for('system:kube-controller-manager')}",
            "--use-service-account-credentials",
            # Simulated nodes send no heartbeats.
            "--controllers=*,-node-lifecycle-controller",
            f"--flex-volume-plugin-dir={folder / 'volumes'}",
            *fast,
        )

    def kubeconfig_for(self, user: str, group: str = "") -> Path:
        identity = issue(self._authority, user, _LIFETIME, group=group)
        credentials = {
            "client-certificate-data": _encode(identity.certificate),
            "client-key-data": _encode(identity.key),
        }
        return self._write_kubeconfig(user, credentials)

    async def kubeconfig_for_account(self, client: Client, namespace: str, name: str) -> Path:
        request = {"spec": {"expirationSeconds": int(_LIFETIME.total_seconds())}}
        reply = await client.request("POST", SERVICE_ACCOUNTS.path(namespace, name, "token"), request)
        return self._write_kubeconfig(f"{namespace}-{name}", {"token": msgspec.json.decode(reply)["status"]["token"]})

    @asynccontextmanager
    async def running(self, *, controllers: bool = True) -> AsyncIterator[Client]:
        """Yields an admin's client. Without controllers, only etcd and the API server run."""
        try:
            self.etcd.start()
            async with connect(self.kubeconfig) as client:
                await self.start_api_server(client)
                if controllers:
                    self.scheduler.start()
                    self.controllers.start()
                    await self.controllers.until(lambda: _answers(client, SERVICE_ACCOUNTS.path("default", "default")))
                yield client
        finally:
            # Nothing here is worth a graceful stop.
            for process in (self.controllers, self.scheduler, self.api_server, self.etcd):
                process.kill()

    async def start_api_server(self, client: Client) -> None:
        self.api_server.start()
        await self.api_server.until(lambda: _answers(client, "/readyz"))

    def _process(self, name: str, *arguments: str) -> Process:
        return Process(name, [self.binaries / name, *arguments], self.folder / f"{name}.log")

    def _write(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_bytes(content)
        return path

    def _write_kubeconfig(self, user: str, credentials: Json) -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority-data": _encode(self._authority.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        return self._write(f"{user.replace(':', '-')}.kubeconfig", json.dumps(config, indent=2).encode())


def _encode(pem: bytes) -> str:
    return base64.b64encode(pem).decode()


async def _answers(client: Client, path: str) -> bool:
    try:
        await client.request("GET", path, seconds=5)
    except KubeError:
        return False
    return True
