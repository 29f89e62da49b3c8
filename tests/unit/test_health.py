import pytest

from gpuquota._api.dra import AllocatedDevice
from gpuquota._devices.health import reported_gpu

NVIDIA, INTEL = "gpu.nvidia.com", "gpu.intel.com"
TWO = [(NVIDIA, "gpu-1"), (NVIDIA, "gpu-11")]


@pytest.mark.parametrize(
    ("resource_id", "allocated", "gpu"),
    [
        (f"{NVIDIA}/n/gpu-1", [], f"{NVIDIA}/n/gpu-1"),
        ("dra.net/n/eth1", [("dra.net", "eth1")], None),
        ("k8s.gpu.nvidia.com/claim=5e1f-gpu-11", TWO, f"{NVIDIA}/n/gpu-11"),
        ("k8s.gpu.nvidia.com/claim=5e1f-gpu-1", TWO, f"{NVIDIA}/n/gpu-1"),
        ("k8s.gpu.nvidia.com/claim=other", TWO, f"{NVIDIA}/n/other"),
        ("intel.com/gpu=0000-03", [(INTEL, "card0"), ("dra.net", "eth1")], f"{INTEL}/n/card0"),
        ("example.com/nic=eth1", [(INTEL, "card0"), ("dra.net", "eth1")], None),
        ("k8s.compute-domain.nvidia.com/claim=5e1f-channel-0", [*TWO, ("compute-domain.nvidia.com", "channel-0")], None),
        ("intel.com/gpu=0000-03", [], None),
    ],
)  # fmt: skip
def test_a_health_report_is_traced_to_its_gpu(resource_id, allocated, gpu):
    results = [AllocatedDevice("r", driver, "n", device) for driver, device in allocated]
    assert reported_gpu(resource_id, results, {NVIDIA, INTEL}) == gpu
