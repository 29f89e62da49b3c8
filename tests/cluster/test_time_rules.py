"""The wiring of the time rules. The rules themselves are tested in the engine."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from gpuquota._api.names import EVICT_AT, MAX_RUN_SECONDS, NAME
from gpuquota._kube.resources import EVENTS, PODS, QUOTAS
from tests.builders import pod, priority_class, quota, workload
from tests.cluster.harness import JOBS, condition, eventually


async def evict_at(cluster, name):
    return (await cluster.pod(name))["metadata"]["annotations"].get(EVICT_AT)


async def test_a_job_that_runs_out_of_time_is_warned_at_creation_and_fails(cluster):
    await cluster.enforce(quota(1, maxRunSeconds=3600))
    created = await cluster.kubectl("create", "--dry-run=server", "-f", "-", manifests=[pod("a")])
    assert "a will be evicted 1 h after it gets a node, by maxRunSeconds of GPUQuota" in created.err
    job = workload("Job", "long", pod("long", annotations={MAX_RUN_SECONDS: "1"}), backoffLimit=0)
    await cluster.create(job)

    async def failure():
        return condition(await cluster.get(JOBS, "long"), "Failed").get("reason")

    await eventually(failure, "BackoffLimitExceeded")


async def test_a_notice_is_stored_guarded_withdrawn_and_served_across_a_restart(cluster):
    await cluster.create(priority_class("warns-others", 100_000))
    await cluster.enforce(quota(1, preemption="LowerPriority", noticeSeconds=3600))
    await cluster.create(pod("low"))
    await cluster.settles({"low"})
    await cluster.create(pod("urgent", priorityClassName="warns-others"))
    await eventually(lambda: evict_at(cluster, "low"))
    async with cluster.tenant() as tenant:
        removal = tenant.patch(cluster.path(PODS, "low"), {"metadata": {"annotations": {EVICT_AT: None}}})
        assert "only gpuquota may write" in str(await cluster.refusal(removal))
    await cluster.delete("urgent")
    await eventually(lambda: evict_at(cluster, "low"), None)
    await eventually(lambda: cluster.events("low"), ["EvictionNotice", "NoticeWithdrawn"])

    await cluster.edit(QUOTAS, "quota", spec={"noticeSeconds": 4})
    await cluster.until_ready()
    await cluster.create(pod("again", priorityClassName="warns-others"))
    await eventually(lambda: evict_at(cluster, "low"))
    async with cluster.manager_down():
        pass
    await cluster.settles({"again"})
    await eventually(
        lambda: cluster.events("low"), ["EvictionNotice", "EvictionNotice", "NoticeWithdrawn", "Preempted"]
    )


async def test_drain_gives_notice_and_leaves_the_eviction_to_the_manager(cluster):
    await cluster.enforce(quota(1, noticeSeconds=2))
    await cluster.create(pod("a"))
    await cluster.settles({"a"})
    await cluster.edit(QUOTAS, "quota", spec={"gpuCount": 0})
    drained = await cluster.sandbox.run(NAME, "drain", f"{cluster.ns}/quota", "--yes")
    assert "has notice, and the manager evicts it at" in drained.out
    await eventually(lambda: cluster.events("a"), ["Drained", "EvictionNotice"])
    events = await cluster.list(EVENTS)
    assert "gpuquota drain" in next(each["message"] for each in events if each["reason"] == "Drained")


def test_the_example_saves_on_notice_and_goes_on_from_there(tmp_path):
    job = list(yaml.safe_load_all((Path(__file__).parents[2] / "examples/checkpoint.yaml").read_text()))[1]
    (script,) = job["spec"]["template"]["spec"]["containers"][0]["args"]
    files = {"NOTICE": tmp_path / "evict-at", "CHECKPOINT": tmp_path / "step"}
    files["NOTICE"].write_text("2027-01-01T00:00:00Z")
    outputs = []
    for _ in range(2):
        with subprocess.Popen([sys.executable, "-uc", script], env=os.environ | files, stdout=subprocess.PIPE) as child:
            outputs.append([child.stdout.readline() for _ in range(2)])
            child.kill()
    assert [first for first, _ in outputs] == [b"step 0\n", b"step 1\n"]


async def test_run_times_are_stored_for_estimates_and_outlast_other_writes_of_the_status(cluster):
    await cluster.enforce(quota(2))
    await cluster.create(pod("a"))
    await cluster.settles({"a"})
    async with cluster.manager_down():  # A new leader saves its first run at once, and not after a minute.
        pass
    await cluster.create(pod("b"))
    await cluster.settles({"a", "b"})
    await cluster.delete("a")

    async def runs():
        return len((await cluster.get(QUOTAS, "quota"))["status"].get("history", {}).get("runSeconds", ()))

    await eventually(runs, 1)
    await cluster.delete("b")
    await cluster.shows(usedGPUCount=0)
    assert await runs() == 1
