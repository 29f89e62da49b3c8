"""Places in the queue, which count only the work that competes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuquota._engine import PodId, Reader, Reason, ResizeId

# Stands among the keys of quotas, each of which has a slash.
NODES = "nodes"


class Standing(NamedTuple):
    """Where a pod, a gang or a resize stands."""

    members: Sequence[PodId | ResizeId]
    place: int
    # The line in which it has that place: the key of a quota, or NODES.
    line: str
    # Every line in which it is ahead of later work.
    lines: frozenset[str]


def places(reader: Reader) -> Iterator[tuple[PodId | ResizeId, int]]:
    """In the order of the queue, from 1. The members of a gang share a place."""
    for each in standings(reader):
        for member in each.members:
            yield member, each.place


def standings(reader: Reader) -> Iterator[Standing]:
    """Work is counted in the line of whatever stops it, so a pool with room adds nobody. Of several, the longest."""
    lengths: Counter[str] = Counter()
    cluster = reader.cluster
    for members in reader.queue():
        # The caller may let the engine work between two of these.
        if not (pods := [pod for each in members if (pod := cluster.pods.get(each.uid))]):
            continue
        uid = pods[0].metadata.uid
        wait = reader.resize_state(pods[0]).wait if isinstance(members[0], ResizeId) else reader.wait_reason(uid)
        lines = frozenset(quota.key for pod in pods for quota in cluster.applicable_quotas(pod).enforcing)
        if wait and wait.reason is Reason.NO_NODE:
            lines, stopping = lines | {NODES}, frozenset({NODES})
        else:
            stopping = (wait.quotas & lines if wait else None) or lines
        line = max(sorted(stopping), key=lengths.__getitem__, default="")
        yield Standing(members, lengths[line] + 1, line, lines)
        lengths.update(lines)
