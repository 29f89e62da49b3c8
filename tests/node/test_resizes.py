"""In-place resizes that a real kubelet carries out."""

from gpuquota._kube.client import Patch
from gpuquota._kube.resources import PODS, RESIZE_REQUESTS
from tests.builders import cpu_pod, pod, quota
from tests.cluster.harness import condition, eventually

MI = 2**20


def sized(name, mebibytes):
    return pod(name, 0, limits={"memory": f"{mebibytes}Mi"}, requests={"memory": "8Mi"})


async def resize(cluster, name, **resources):
    patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    await cluster.client.patch(cluster.path(PODS, name, subresource="resize"), patch, Patch.STRATEGIC)


async def limit_in_force(cluster, name):
    """In MiB, as the kernel has it in cgroup v2 or v1."""
    script = "cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes"
    return int(await cluster.shell(name, script)) // MI


async def reason(cluster, name, kind):
    return condition(await cluster.pod(name), kind).get("reason")


async def test_a_resize_that_fits_is_applied_and_another_waits_for_room(cluster):
    await cluster.enforce(quota(0, hard={"limits.memory": "160Mi"}))
    await cluster.create(sized("a", 64), sized("b", 64))
    await cluster.settles("ab")
    await resize(cluster, "a", limits={"memory": "96Mi"})
    await resize(cluster, "b", limits={"memory": "96Mi"})
    await eventually(lambda: limit_in_force(cluster, "a"), 96)
    assert (await cluster.get(RESIZE_REQUESTS, "b"))["spec"]["held"]
    assert await limit_in_force(cluster, "b") == 64

    async def reported():
        return (await cluster.pod("a"))["status"]["containerStatuses"][0]["resources"]["limits"]["memory"]

    await eventually(reported, "96Mi")
    await resize(cluster, "a", limits={"memory": "32Mi"})
    await eventually(lambda: limit_in_force(cluster, "b"), 96)
    assert await limit_in_force(cluster, "a") == 32
    assert [each["status"]["containerStatuses"][0]["restartCount"] for each in await cluster.list(PODS)] == [0, 0]


async def test_a_limit_below_use_frees_no_room_until_use_falls(cluster):
    await cluster.enforce(quota(0, hard={"limits.memory": "128Mi"}))
    await cluster.create(sized("a", 96))
    await cluster.settles("a")
    await cluster.shell("a", "dd if=/dev/zero of=/dev/shm/ballast bs=1M count=48")
    await resize(cluster, "a", limits={"memory": "32Mi"})
    await eventually(lambda: reason(cluster, "a", "PodResizeInProgress"), "Error", 120)
    await cluster.create(sized("b", 96))
    await cluster.settles("a", {"b": "QuotaExceeded"})

    await cluster.shell("a", "rm /dev/shm/ballast")
    await eventually(cluster.running, {"a", "b"}, 120)
    assert await limit_in_force(cluster, "a") == 32


async def test_an_infeasible_size_is_not_charged(cluster):
    await cluster.enforce(quota(0, hard={"requests.cpu": 10_000}))
    await cluster.create(cpu_pod("a", "100m"))
    await cluster.settles("a")
    await resize(cluster, "a", requests={"cpu": "10000"})
    await eventually(lambda: reason(cluster, "a", "PodResizePending"), "Infeasible")
    await cluster.create(cpu_pod("b", "100m"))
    await cluster.settles("ab")
