"""A control plane and a node, on containerd. It expects the namespaces that confine.sh prepares."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from gpuquota._api.meta import Json
from gpuquota._kube.client import KubeError, connect
from gpuquota._kube.resources import NODES, SERVICE_ACCOUNTS
from gpuquota._sandbox.fleet import H100, plugin_node
from gpuquota._sandbox.processes import Process
from gpuquota._sandbox.sandbox import Output
from tests.builders import GPU
from tests.node.images import WORKLOAD

SETTINGS_VARIABLE = "GPUQUOTA_TEST_NODE"
NODE, ADDRESS, API_PORT, GPUS = "node", "10.244.0.1", 6443, 4

_PODS, _SERVICES = "10.244.0.0/24", "10.96.0.0/24"
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{cni}"
"""


class Node:
    """It has the `client` and `run` of a Sandbox, so the cluster tests' harness works on it."""

    def __init__(self, binaries, work, images):
        self.binaries, self.work, self.images = Path(binaries), Path(work), images
        self.pki, self.kubeconfig = self.work / "pki", self.work / "super-admin.conf"
        self.client = None
        self.processes = []

    async def run(self, program, *arguments, stdin=""):
        """Runs a program on the node. Kubernetes' clients get this cluster, as its admin."""
        path = os.pathsep.join((str(self.binaries), str(Path(sys.executable).parent), os.environ["PATH"]))
        environment = os.environ | {"KUBECONFIG": str(self.kubeconfig), "PATH": path}
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            program, *arguments, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            out, err = await child.communicate(stdin.encode())
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        return Output(child.returncode, out.decode(), err.decode())

    async def output(self, *command):
        result = await self.run(*command)
        assert result.code == 0, result.err
        return result.out

    @asynccontextmanager
    async def running(self):
        try:
            await asyncio.gather(self._make_credentials(), self._start_containerd())
            async with connect(self.kubeconfig) as self.client:
                await self._start_control_plane()
                await self._start_node()
                yield self
        finally:
            for process in reversed(self.processes):
                process.kill()

    def _start(self, name, *arguments, program=None):
        process = Process(name, [program or self.binaries / name, *arguments], self.work / "log" / f"{name}.log")
        self.processes.append(process)
        process.start()
        return process

    def _write(self, name, content):
        (path := self.work / name).parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    async def _answers(self, path):
        try:
            return await self.client.request("GET", path, seconds=5)
        except KubeError:
            return None

    async def _make_credentials(self):
        start = {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": ADDRESS, "bindPort": API_PORT},
            "nodeRegistration": {"name": NODE, "criSocket": "unix:///run/containerd/containerd.sock"},
        }
        cluster = {
            "kind": "ClusterConfiguration",
            # Without it, kubeadm would look the version up on the internet.
            "kubernetesVersion": (await self.output("kubeadm", "version", "-o", "short")).strip(),
            "certificatesDir": str(self.pki),
            "encryptionAlgorithm": "ECDSA-P256",
            "networking": {"serviceSubnet": _SERVICES},
        }
        documents = (json.dumps({"apiVersion": "kubeadm.k8s.io/v1beta4", **each}) for each in (start, cluster))
        config = "--config=" + str(self._write("kubeadm.yaml", "\n---\n".join(documents)))
        await self.output("kubeadm", "init", "phase", "certs", "all", config)
        await self.output("kubeadm", "init", "phase", "kubeconfig", "all", config, f"--kubeconfig-dir={self.work}")

    async def _start_containerd(self):
        addresses = {"type": "host-local", "subnet": _PODS, "routes": [{"dst": _SERVICES}]}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        cni = self._write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        config = self._write("containerd.toml", _CONTAINERD.format(image=WORKLOAD, cni=cni.parent))

        async def listening():
            return (await self.run("ctr", "version")).code == 0

        await self._start("containerd", f"--config={config}", program="containerd").until(listening)
        for archive in self.images:
            await self.output("ctr", "-n", "k8s.io", "images", "import", archive)

    async def _start_control_plane(self):
        pki, etcd = self.pki, "http://127.0.0.1:2379"
        self._start(
            "etcd",
            "--data-dir=/var/lib/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            "--listen-peer-urls=http://127.0.0.1:2380",
            "--unsafe-no-fsync",
        )
        api_server = self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--advertise-address={ADDRESS}",
            f"--secure-port={API_PORT}",
            f"--tls-cert-file={pki}/apiserver.crt",
            f"--tls-private-key-file={pki}/apiserver.key",
            f"--client-ca-file={pki}/ca.crt",
            f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
            f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={pki}/sa.pub",
            f"--service-account-signing-key-file={pki}/sa.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={_SERVICES}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
        )
        await api_server.until(lambda: self._answers("/readyz"))
        alone = ("--leader-elect=false", "--secure-port=0")
        self._start("kube-scheduler", f"--kubeconfig={self.work}/scheduler.conf", *alone)
        controllers = self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.work}/controller-manager.conf",
            "--use-service-account-credentials",
            f"--root-ca-file={pki}/ca.crt",
            f"--service-account-private-key-file={pki}/sa.key",
            f"--flex-volume-plugin-dir={self.work}/volumes",
            *alone,
        )
        await self.output(
            *("kubectl", "create", "clusterrolebinding", "exec", "--clusterrole=system:kubelet-api-admin"),
            "--user=kube-apiserver-kubelet-client",
        )
        await controllers.until(lambda: self._answers(SERVICE_ACCOUNTS.path("default", "default")))

    async def _start_node(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": f"{self.pki}/ca.crt"}},
            "cgroupDriver": "cgroupfs",
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "failSwapOn": False,
            "resolvConf": "",
            "volumePluginDir": f"{self.work}/volumes",
            # The disk is the machine's, and no image could be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        }
        labels = plugin_node(NODE, H100, GPUS)["metadata"]["labels"]
        kubelet = self._start(
            "kubelet",
            f"--config={self._write('kubelet.json', config)}",
            f"--kubeconfig={self.work}/kubelet.conf",
            f"--node-ip={ADDRESS}",
            "--node-labels=" + ",".join(f"{key}={value}" for key, value in labels.items()),
        )
        await kubelet.until(lambda: self._answers(NODES.path(name=NODE)))
        self._start(
            "kube-proxy",
            f"--kubeconfig={self.kubeconfig}",
            "--proxy-mode=iptables",
            f"--cluster-cidr={_PODS}",
            # Zero leaves each of these as the machine has it.
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )
        plugin = self._start("device-plugin", "-m", "tests.node.device_plugin", GPU, str(GPUS), program=sys.executable)

        async def ready():
            node = await self.client.get(NODES.path(name=NODE), Json)
            return node["status"]["allocatable"].get(GPU) == str(GPUS) and not node["spec"].get("taints")

        await plugin.until(ready)
