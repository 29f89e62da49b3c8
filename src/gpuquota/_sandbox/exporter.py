"""A stand-in for every node's dcgm-exporter. It reports what pods' annotations tell it to."""

from collections.abc import Iterator
from itertools import cycle

from aiohttp import web

from gpuquota._api.config import Config
from gpuquota._api.core import Pod
from gpuquota._api.dra import ResourceClaim
from gpuquota._charges.plugin_charge import extended_resources
from gpuquota._devices.plugins import is_gpu_resource
from gpuquota._kube.client import Client
from gpuquota._kube.informer import Informer
from gpuquota._kube.resources import CLAIMS, PODS
from gpuquota._kube.work import race

# A percentage, or one for each GPU with commas between. A GPU whose entry is no number has no series.
UTILIZATION = "sandbox.gpuquota.dev/gpu-utilization"
_BUSY = "100"
_METRIC = "DCGM_FI_DEV_GPU_UTIL"


class Exporter:
    """Serves one series for each GPU that a running pod holds."""

    def __init__(self, client: Client) -> None:
        self._pods = Informer(client, PODS, Pod, lambda *_: None, query={"fieldSelector": "status.phase=Running"})
        self._claims = Informer(client, CLAIMS, ResourceClaim, lambda *_: None)
        self.app = web.Application()
        self.app.router.add_get("/metrics", self._metrics)

    async def run(self) -> None:
        await race(self._pods.run(), self._claims.run())

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(text="".join([f"# TYPE {_METRIC} gauge\n", *self._lines()]))

    def _lines(self) -> Iterator[str]:
        claimed: dict[str, list[str]] = {}
        for claim in self._claims.items.values():
            devices = claim.status.allocation.devices.results if claim.status.allocation else ()
            for consumer in claim.status.reserved_for:
                claimed.setdefault(consumer.uid, []).extend(f"{each.pool}-{each.device}" for each in devices)
        config = Config()
        for uid, pod in self._pods.items.items():
            count = sum(n for name, n in extended_resources(pod.spec).items() if is_gpu_resource(name, config))
            gpus = [*(f"{uid}-{index}" for index in range(count)), *claimed.get(uid, ())]
            holder = f'hostname="{pod.spec.node_name}",namespace="{pod.metadata.namespace}",pod="{pod.metadata.name}"'
            script = pod.metadata.annotations.get(UTILIZATION, _BUSY).replace(" ", "").split(",")
            for index, (gpu, percent) in enumerate(zip(gpus, cycle(script))):
                if percent.isascii() and percent.isdecimal() and len(percent) <= len(_BUSY):
                    yield f'{_METRIC}{{gpu="{index}",UUID="GPU-{gpu}",{holder}}} {percent}\n'
