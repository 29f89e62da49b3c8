"""Which of a claim's GPUs the kubelet means when it reports on their health."""

from collections.abc import Container, Sequence

from gpuquota._api.dra import AllocatedDevice


def reported_gpu(resource_id: str, results: Sequence[AllocatedDevice], gpu_drivers: Container[str]) -> str | None:
    """As driver/pool/device, or None if it is no GPU. The kubelet prefers a device's first CDI ID to that form."""
    vendor, is_cdi, name = resource_id.partition("/")[0], "=" in resource_id, resource_id.partition("=")[2]
    if not is_cdi:
        return resource_id if vendor in gpu_drivers else None
    # A driver chooses its CDI IDs freely. Most use their own domain, and end with the device's name.
    makers = [each for each in results if each.driver.split(".")[-2:] == vendor.split(".")[-2:]] or results
    named = [each for each in makers if f"-{name}".endswith(f"-{each.device}")]
    meant = [max(named, key=lambda each: len(each.device))] if named else makers
    if not meant or any(each.driver not in gpu_drivers for each in meant):
        return None
    return f"{meant[0].driver}/{meant[0].pool}/{meant[0].device if len(meant) == 1 else name}"
