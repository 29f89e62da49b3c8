"""What the time rules mean for one pod."""

from collections.abc import Iterator

from gpuquota._api.core import Pod, seconds_of
from gpuquota._api.meta import timestamp
from gpuquota._api.names import EVICT_AT, EVICTED, IDLE_SINCE, NOTICE
from gpuquota._views.amounts import duration
from gpuquota._views.snapshot import Snapshot


def times_of(snapshot: Snapshot, pod: Pod) -> Iterator[str]:
    annotations, now = pod.metadata.annotations, snapshot.now
    if evicted := annotations.get(EVICTED):
        yield f"gpuquota has evicted it ({evicted.partition('@')[0]})."
    if evicted or pod.finished:
        return
    if not (pod.spec.node_name or snapshot.unseen):
        yield from snapshot.reader.delays(pod.metadata.uid)
    if (due := seconds_of(annotations.get(EVICT_AT))) is not None:
        reason, _, uid = annotations.get(NOTICE, "").partition("@")
        cause = snapshot.reader.cluster.pods.get(uid)
        why = f" ({reason})" * bool(reason) + (f", to make room for {cause.key}" if cause else "")
        yield f"It is under notice, and will be evicted {_moment(due, now)}{why}."
    if (since := seconds_of(annotations.get(IDLE_SINCE))) is not None:
        idle = duration(now - since)
        yield f"Its GPUs have been idle for {idle}, so it may be evicted if that lets a waiting pod start."
    yield from _run_limit(snapshot, pod, under_notice=due is not None)


def _run_limit(snapshot: Snapshot, pod: Pod, *, under_notice: bool) -> Iterator[str]:
    reader = snapshot.reader
    if (seconds := reader.run_limit(pod)) is None:
        return
    end = None if under_notice else reader.must_end_at(pod.metadata.uid)
    ending = f", so it will be evicted {_moment(end, snapshot.now)}" if end else ""
    unsure = " A quota that you may not read can set a shorter limit." if snapshot.unseen else ""
    yield f"It may run for {duration(seconds)} from when it gets a node{ending}.{unsure}"


def _moment(at: float, now: float) -> str:
    return f"at {timestamp(at):%Y-%m-%d %H:%M:%S} UTC" + (f", in {duration(at - now)}" if at > now else "")
