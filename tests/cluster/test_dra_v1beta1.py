"""An API server that serves DRA in v1beta1 alone, as 1.32 does."""

import pytest

from gpuquota._api.config import Config
from gpuquota._cluster.observer import observe
from gpuquota._kube.resources import CLAIMS, SLICES
from gpuquota._sandbox.control_plane import ControlPlane
from gpuquota._sandbox.fleet import H100, add_hardware, nvidia_class
from gpuquota._views.fleet import fleet
from tests.builders import GI, NVIDIA_DRIVER, ask, claim, dra_node
from tests.v1beta1 import v1beta1


@pytest.mark.since(32)
async def test_devices_and_their_allocations_are_read(binaries, tmp_path):
    plane = ControlPlane(binaries, tmp_path)
    versions = "--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1=false"
    plane.api_server.command = [*plane.api_server.command, versions]
    async with plane.running(controllers=False) as client:
        assert await client.find(SLICES.path(), dict) is None
        await add_hardware(client, [v1beta1(each) for each in (nvidia_class(), *dra_node("n", H100, H100))])
        await client.apply(v1beta1(claim("c", ask(), ns="kube-system")))
        result = {"request": "r0", "driver": NVIDIA_DRIVER, "pool": "n", "device": "gpu-1"}
        status = {"status": {"allocation": {"devices": {"results": [result]}}}}
        await client.patch(CLAIMS.at("v1beta1").path("kube-system", "c", "status"), status)

        snapshot = await (await observe(client, "default", Config())).snapshot()
        assert [(each.model, each.vram_bytes, each.held, each.total) for each in fleet(snapshot)] == [
            (H100[0], 80 * GI, 1, 2)
        ]
        [request] = snapshot.reader.cluster.claims["kube-system/c"].spec.devices.requests
        assert [each.device_class_name for each in request.alternatives] == [NVIDIA_DRIVER]
