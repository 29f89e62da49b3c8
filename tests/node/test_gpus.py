"""Queueing for the devices of a real device plugin."""

from gpuquota._kube.resources import QUOTAS
from tests.builders import GI, pod, quota
from tests.cluster.harness import eventually
from tests.node.node import GPUS


async def devices(cluster, name):
    return set((await cluster.shell(name, "echo $NVIDIA_VISIBLE_DEVICES")).strip().split(","))


async def test_pods_wait_for_quota_and_then_get_devices_of_their_own(cluster):
    await cluster.enforce(quota(3))
    await cluster.create(pod("a", 2), pod("b"), pod("c", 2))
    await cluster.settles("ab", {"c": "QuotaExceeded"})
    await cluster.shows(usedGPUCount=3, usedVRAMBytes=3 * 80 * GI)

    await cluster.delete("a")
    await cluster.settles("bc")
    await cluster.create(pod("d"))
    await cluster.settles("bc", {"d": "QuotaExceeded"})
    await cluster.edit(QUOTAS, "quota", spec={"gpuCount": GPUS})
    await cluster.settles("bcd")
    given = [await devices(cluster, name) for name in "bcd"]
    assert ([len(each) for each in given], len(set.union(*given))) == ([1, 2, 1], GPUS)


async def test_a_deleted_pod_holds_its_gpu_until_its_container_ends(cluster):
    await cluster.enforce(quota(1))
    stubborn = pod("stubborn", terminationGracePeriodSeconds=120)
    # As PID 1, a shell ignores SIGTERM.
    stubborn["spec"]["containers"][0]["command"] = ["sh", "-c", "until [ -e /done ]; do sleep 0.1; done"]
    await cluster.create(stubborn)
    await cluster.settles({"stubborn"})
    await cluster.delete("stubborn")
    await cluster.create(pod("next"))
    await cluster.settles((), {"next": "QuotaExceeded"})

    await cluster.kubectl("exec", "stubborn", "--", "sh", "-c", ": >/done")
    await cluster.settles({"next"})
    await eventually(lambda: cluster.pod("stubborn"), None)
