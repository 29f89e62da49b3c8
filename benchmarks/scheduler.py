"""Generated jobs on the real kube-scheduler under `capacity: Fixed`: does it put pods where we meant them?

Run with `python -m benchmarks.scheduler [--days N] [--seed N]`. A day of the jobs takes 12 s.
"""

import argparse
import asyncio
import time

import uvloop

from benchmarks.jobs import GPUS_PER_NODE, HOUR, NODES, TEAMS, jobs
from gpuquota._api.core import Pod
from gpuquota._api.names import GANG, GANG_SIZE, NODE
from gpuquota._kube.informer import Informer
from gpuquota._kube.resources import PODS
from gpuquota._sandbox.binaries import find_binaries
from gpuquota._sandbox.kubelet import RUN_SECONDS
from gpuquota._sandbox.sandbox import open_sandbox
from tests.builders import gpu_nodes, pod, quota
from tests.cluster.harness import Cluster, eventually

SECONDS_PER_HOUR = 0.5


async def replay(cluster, rows):
    await cluster.create(*gpu_nodes(NODES, GPUS_PER_NODE))
    namespaces = {name: await cluster.new_namespace() for name in TEAMS}
    for name, team in TEAMS.items():
        spec = {"guaranteedGPUCount": team.guarantee, "capacity": "Fixed", "backfillSeconds": 2}
        await cluster.enforce(quota(NODES * GPUS_PER_NODE, ns=namespaces[name], **spec))

    released, refused, bound = {}, set(), {}

    def on_change(each, _present):
        if node := each.metadata.annotations.get(NODE):
            released[each.key] = node
            if each.spec.node_name:
                bound[each.key] = each.spec.node_name
            elif (scheduled := each.condition("PodScheduled")) and scheduled.reason == "Unschedulable":
                refused.add(each.key)

    pods = Informer(cluster.client, PODS, Pod, on_change)
    watcher = asyncio.create_task(pods.run())
    began = time.monotonic()
    for index, (submit, team, gpus, size, seconds) in enumerate(rows):
        await asyncio.sleep(began + submit / HOUR * SECONDS_PER_HOUR - time.monotonic())
        annotations = {RUN_SECONDS: str(max(round(seconds / HOUR * SECONDS_PER_HOUR), 1)), GANG_SIZE: str(size)}
        labels = {GANG: f"job-{index}"} if size > 1 else {}
        await cluster.create(
            *(pod(f"job-{index}-{member}", gpus, namespaces[team], labels, annotations) for member in range(size))
        )
    await eventually(lambda: all(each.spec.node_name for each in pods.items.values()), seconds=600)
    watcher.cancel()

    elsewhere = [key for key, node in bound.items() if node != released[key]]
    evictions = await cluster.metric('gpuquota_evictions_total{reason="Reclaimed"}')
    print(f"{len(rows)} jobs, {len(released)} pods released, {evictions or 0:.0f} evicted")
    print(f"  found unschedulable at some time: {len(refused)}")
    print(f"  evicted before they had a node: {len(released) - len(bound)}")
    print(f"  bound to another node than was meant: {len(elsewhere)}")


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--days", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    async with open_sandbox(await find_binaries()) as sandbox:
        await sandbox.install()
        manager = await sandbox.manager()
        await manager.start_and_wait()
        await replay(Cluster(sandbox, manager), jobs(TEAMS, options.days, options.seed))


if __name__ == "__main__":
    uvloop.run(main())
