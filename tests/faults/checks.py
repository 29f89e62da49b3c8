"""What must hold, worked out from the true objects."""

from collections import Counter

from gpuquota._api.names import EVICT_AT, EVICTED
from gpuquota._engine import Eviction, EvictionNotice, NoticeWithdrawn, Release
from tests.builders import GPU, ON_H100, ON_L4
from tests.faults.scenario import DEPARTMENT
from tests.faults.workloads import gpus_of, selects

_SELECTORS = {"h100": ON_H100, "l4": ON_L4}


def _covers(quota, pod):
    team = pod.metadata.namespace
    return quota.metadata.name in ("pool", team, team in DEPARTMENT and "department")


def _caps(quota, pod, now):
    """Each cap of a quota that a pod is sure to count against, with a test for the others that do."""
    spec, user = quota.spec, pod.metadata.labels["user"]
    overrides = [each.gpu_count for each in spec.overrides if each.start.timestamp() <= now < each.until.timestamp()]
    yield [spec.gpu_count, *overrides][-1], lambda _: True
    if spec.per_label:
        yield spec.per_label.gpu_count, lambda other: other.metadata.labels["user"] == user
    for each in spec.models:
        if each.gpu_count is not None and pod.spec.node_selector == _SELECTORS[each.model]:
            yield each.gpu_count, lambda other: other.spec.node_selector == pod.spec.node_selector


def _holds_quota(pod, now, config):
    if end := pod.metadata.deletion_timestamp:
        return bool(pod.spec.node_name) and now < end.timestamp() + config.dead_node_seconds
    return not pod.finished


def never_over(cluster, leader, releasing, pod, config):
    """With every release that is on its way, and against the caps that the leader had been shown."""
    held = [
        e
        for uid, e in cluster.pods.items()
        if (uid in releasing or not e.gated) and _holds_quota(e, cluster.now, config)
    ]
    for quota in (each for each in leader.quotas.values() if _covers(each, pod)):
        for cap, counts in _caps(quota, pod, leader.pass_began):
            used = sum(gpus_of(each) for each in held if _covers(quota, each) and counts(each))
            assert used <= cap, f"over: {pod.key} takes {quota.key} to {used} of {cap}"


def at_rest(cluster, leader, standby, fresh):
    """`fresh` is a leader that has just started, and has not been stepped."""
    acts = Release | Eviction | EvictionNotice | NoticeWithdrawn
    decisions = [each for each in fresh.step().decisions if isinstance(each, acts)]
    pods, readers = cluster.pods.values(), [each.read() for each in (leader, standby, fresh)]
    assert not decisions, f"stuck: a new leader would decide {[type(each).__name__ for each in decisions]}"
    for each in pods:
        assert not {EVICT_AT, EVICTED} & each.metadata.annotations.keys(), f"stuck: {each.key} is marked, and stays"
        reasons = [(reason := reader.wait_reason(each.metadata.uid)) and reason.reason for reader in readers]
        assert bool(reasons[0]) == each.gated, f"stuck: {each.key} waits with no reason"
        assert len(set(reasons)) == 1, f"the replicas differ on {each.key}: {reasons}"
    for quota in cluster.quotas.values():
        used = sum(gpus_of(each) for each in pods if _covers(quota, each) and not each.gated)
        counted = [reader.cluster.quotas.by_key[quota.key].gpus.used for reader in readers]
        assert counted == [used] * 3, f"drift: {quota.key} holds {used}, and the replicas count {counted}"


def always_explained(cluster, leader, shown):
    """Unless it is of the kind that the manager keeps asking about, a pod shows its present reason."""
    reader = leader.read()
    for uid, each in cluster.pods.items():
        if (wait := reader.wait_reason(uid)) and not (uid in shown and shown[uid].may_change_unnoticed):
            stored = shown[uid].reason if uid in shown else "nothing"
            assert stored == wait.reason, f"stale: {each.key} shows {stored}, and waits with {wait.reason}"


def could_start_alone(cluster, job):
    """True only if it surely could, on an empty cluster."""
    pod, room = job.template, Counter()
    quotas = [each for each in cluster.quotas.values() if _covers(each, pod)]
    caps = [cap for quota in quotas for cap, _ in _caps(quota, pod, cluster.now)]
    caps += (each.gpu_count for quota in quotas for each in quota.spec.models if each.gpu_count is not None)
    for node in cluster.nodes.values():
        room[selects(pod.spec, node)] += int(node.status.allocatable[GPU]) // gpus_of(pod)
    return job.size * gpus_of(pod) <= min(caps) and job.size <= room[True]
