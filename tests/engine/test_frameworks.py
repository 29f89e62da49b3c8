"""Which pods are a gang, and how many of them it needs."""

import pytest

from gpuquota._api.names import GANG, GANG_SIZE
from tests.builders import gang, gpu_nodes, manifest, names, namespace, pod, quota
from tests.frameworks import (
    OF_THREE,
    batch_job,
    in_namespace,
    job_set,
    leader_worker_set,
    mpi_job,
    owned,
    pytorch_job,
    ray_cluster,
    replicated_job,
    template,
    volcano_group,
)
from tests.world import World


def submit(world, *runs):
    """Pods come one by one, and those with no GPU never reach the webhook."""
    for run in runs:
        world.add(*run.owners)
        world.add(*run.others, gate=False)
        for each in run.pods:
            world.add(each)
    return world


def cluster(gpus, **spec):
    return World(*gpu_nodes(4, 8), quota(gpus, **spec))


@pytest.mark.parametrize("capacity", ["Elastic", "Fixed"])
@pytest.mark.parametrize("framework", OF_THREE)
def test_a_job_starts_whole_with_no_mark_of_ours(framework, capacity):
    run, world = OF_THREE[framework](), cluster(3, capacity=capacity)
    world.add(pod("holder"))
    submit(world, run).advance(3600)
    assert not world.started & names(run.pods)
    assert all("this gang of 3 needs 3" in world.wait_reason(name).message for name in names(run.pods))
    world.restart()
    world.delete("holder")
    assert world.started >= names(run.pods)


@pytest.mark.parametrize(
    ("run", "least"),
    [
        (pytorch_job(workers=5, elasticPolicy={"minReplicas": 3, "maxReplicas": 9}), 3),
        (mpi_job(workers=6, runPolicy={"schedulingPolicy": {"minAvailable": 4}}), 3),
        (ray_cluster(replicas=6, least=3, enableInTreeAutoscaling=True), 3),
        (volcano_group(count=6), 3),
    ],
)
def test_an_elastic_job_needs_only_its_minimum(run, least):
    world = submit(cluster(least - 1), run)
    assert world.used()[0] == "0"
    for gpus in (least, least + 1):
        world.edit("GPUQuota", "quota", spec={"gpuCount": gpus})
        assert world.used()[0] == str(gpus)


@pytest.mark.parametrize(
    ("kind", "api_version", "labels"),
    [
        ("Pod", "v1", {"spark-role": "executor", "spark-app-selector": "app"}),
        ("ReplicaSet", "apps/v1", {"dask.org/cluster-name": "dask"}),
        ("Workflow", "argoproj.io/v1alpha1", {"workflows.argoproj.io/workflow": "flow"}),
        ("ReplicaSet", "apps/v1", {"pod-template-hash": "abc"}),
        ("PyTorchJob", "example.com/v1", {}),
    ],
)
def test_other_workloads_are_never_ganged(kind, api_version, labels):
    world = cluster(2, indexedJobs="Gang")
    world.add(*(owned(pod(f"p{n}", labels=labels), api_version, kind, "owner") for n in range(3)))
    assert world.started == {"p0", "p1"}


def test_volcanos_group_of_one_and_an_autoscaled_ray_with_no_minimum_are_no_gangs():
    for run in (volcano_group(min_member=1), ray_cluster(least=0, enableInTreeAutoscaling=True)):
        world = submit(cluster(2), run)
        assert world.used()[0] == "2"
        assert not list(world.read().gangs())


@pytest.mark.parametrize(("size", "started"), [("1", 1), ("2", 0)])
def test_our_size_overrides_the_owners_and_one_opts_out(size, started):
    run = pytorch_job()
    for each in run.pods:
        each["metadata"]["annotations"] = {GANG_SIZE: size}
    world = submit(cluster(1), run)
    assert len(world.started) == started
    world.edit("GPUQuota", "quota", spec={"gpuCount": 2})
    assert len(world.started) == 2


def test_indexed_jobs_are_gangs_only_where_the_quota_says_so():
    world = submit(cluster(0), batch_job("indexed"), batch_job("plain", indexed=False))
    world.edit("GPUQuota", "quota", spec={"gpuCount": 2, "indexedJobs": "Gang"})
    assert world.started == {"plain-0", "plain-1"}
    world.edit("GPUQuota", "quota", spec={"gpuCount": 3, "indexedJobs": "Independent"})
    assert world.started == {"plain-0", "plain-1", "indexed-0"}


def test_with_our_label_alone_the_size_is_the_owners():
    world = submit(cluster(2), batch_job(indexed=False, labels={GANG: "g"}))
    assert "this gang of 3 needs 3" in world.wait_reason("job-0").message


def test_each_group_of_a_leader_worker_set_is_a_gang():
    world = submit(cluster(5), leader_worker_set(replicas=2))
    assert world.started == {"lws-0", "lws-0-1", "lws-0-2"}


def test_a_stage_of_a_job_set_does_not_wait_for_one_that_follows_it():
    after = [{"name": "train", "status": "Complete"}]
    run = job_set("set", replicated_job("train", 1, 3), replicated_job("test", 1, 2, dependsOn=after))
    assert len(submit(cluster(3), run._replace(pods=run.pods[:3])).started) == 3


def test_two_runs_of_one_template_are_two_gangs():
    runs = [batch_job(name, 4, labels={GANG: "nightly"}, annotations={GANG_SIZE: "4"}) for name in ("first", "second")]
    world = submit(cluster(6), *runs)
    assert world.started == names(runs[0].pods)
    assert "this gang of 4 needs 4" in world.wait_reason("second-0").message


@pytest.mark.parametrize("size", ["3", "4"], ids=["left out of the size", "counted"])
def test_owners_can_still_share_a_label(size):
    marks = {"indexed": False, "labels": {GANG: "g"}, "annotations": {GANG_SIZE: size}}
    world = submit(cluster(4), batch_job("workers", 3, **marks))
    assert len(world.started) == (3 if size == "3" else 0)
    assert len(submit(world, batch_job("launcher", 1, **marks)).started) == 4


def test_a_member_with_no_quota_over_it_starts():
    assert World(*gpu_nodes(1, 8), *gang("g", 3, members=1)).started == {"g-0"}


def test_a_pod_group_goes_whole_even_if_it_is_no_gang():
    group = manifest("scheduling.k8s.io/v1beta1", "PodGroup", "g", spec={"schedulingPolicy": {"basic": {}}})
    world = World(*gpu_nodes(1, 8), quota(2), group)
    for index in range(3):
        world.add(pod(f"w{index}", schedulingGroup={"podGroupName": "g"}))
    world.advance(60)
    assert not world.started
    world.edit("GPUQuota", "quota", spec={"gpuCount": 3})
    assert len(world.started) == 3


def unreadable(**roles):
    run = pytorch_job()
    run.owners[0]["spec"]["pytorchReplicaSpecs"] |= roles
    return run


@pytest.mark.parametrize(
    ("run", "problem"),
    [
        (pytorch_job()._replace(owners=[]), "PyTorchJob team/torch does not exist"),
        (unreadable(Worker={"replicas": "two", "template": template()}), "cannot be read: Expected `int`"),
        (unreadable(Worker={"replicas": 2**70, "template": template()}), "cannot be read"),
        (unreadable(Worker={"replicas": 2}), "cannot be read"),
        (unreadable(Worker={"template": template("lots")}), "cannot be read"),
        (unreadable(Notes={"text": "x" * 300_000}), "larger than 256 KiB"),
    ],
)
def test_an_owner_that_says_nothing_is_explained_and_holds_no_pod_for_ever(run, problem):
    world = submit(cluster(2), run)
    assert problem in world.wait_reason("torch-worker-1").message
    world.advance(15)
    assert "this gang of 3 needs 3" in world.wait_reason("torch-worker-1").message
    world.advance(600)
    assert len(world.started) == 2


def test_an_owner_may_be_seen_after_its_pods():
    run, world = pytorch_job(), cluster(3)
    world.add(*run.pods)
    world.add(*run.owners)
    assert len(world.started) == 3


def test_a_tenants_marks_reach_no_other_namespace():
    world = World(*gpu_nodes(4, 8), namespace("other"), quota(6, selector={}))
    theirs = in_namespace("other", pytorch_job(workers=9000))
    world.add(*theirs.owners, theirs.pods[-1])
    world.advance(3600)
    assert len(submit(world, pytorch_job()).started) == 3


def test_the_config_adds_a_framework():
    row = {"name": "TFJob", "apiVersion": "kubeflow.org/v1", "kind": "TFJob", "plural": "tfjobs"}
    row["roles"] = "spec.tfReplicaSpecs.map(name, spec.tfReplicaSpecs[name])"
    job = manifest(
        "kubeflow.org/v1", "TFJob", "tf", spec={"tfReplicaSpecs": {"W": {"replicas": 2, "template": template()}}}
    )
    world = World(*gpu_nodes(1, 8), quota(1), job, frameworks=[row])
    world.add(*(owned(pod(f"tf-{n}"), "kubeflow.org/v1", "TFJob", "tf") for n in range(2)))
    assert "this gang of 2 needs 2" in world.wait_reason("tf-0").message
