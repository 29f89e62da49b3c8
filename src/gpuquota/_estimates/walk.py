"""Goes down the queue, adding up the work ahead under each quota."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from gpuquota._api.core import Pod
from gpuquota._api.history import RunHistory
from gpuquota._api.quantity import Amount
from gpuquota._charges.demand import MissingError
from gpuquota._engine import PodId, Quota, Reader, ResizeId, Turn
from gpuquota._estimates.bound import Bound
from gpuquota._estimates.estimate import Estimate
from gpuquota._estimates.forecast import HIGH, LOW, Forecast
from gpuquota._estimates.home import home_quota
from gpuquota._estimates.node_room import NodeRoom

_Place: TypeAlias = Sequence[PodId | ResizeId]
_HistoryOf: TypeAlias = Callable[[Quota], RunHistory | None]


def estimates(reader: Reader) -> Iterator[tuple[str, Estimate]]:
    """By uid, for every waiting pod that holds a place, in the order of the queue.

    The engine may take more steps between two items. Pods that have left the queue meanwhile are passed over.
    """
    walk = _Walk(reader, lambda quota: quota.source.status.history)
    for pod, place in walk.places:
        if estimate := walk.estimate(pod, place):
            yield from ((each.uid, estimate) for each in place)


def estimate_of(reader: Reader, uid: str, history_of: _HistoryOf) -> Estimate | None:
    """For one pod, from histories that need not be stored. None if it holds no place."""
    if reader.rank(uid) is None or (quota := home_quota(reader.cluster, reader.cluster.pods[uid])) is None:
        return None
    walk, members, wanted = _Walk(reader, history_of), reader.members(quota), PodId(uid)
    for pod, place in walk.places:
        if wanted in place:
            return walk.estimate(pod, place)
        if pod.metadata.uid in members:
            walk.estimate(pod, place)
    return None


@dataclass(slots=True)
class _Line:
    """What has been seen so far of the work that waits under one quota."""

    forecast: Forecast
    bound: Bound | None
    gpus_ahead: float = 0


class _Walk:
    """The queue as it stood at one moment. Ask about its places in order."""

    def __init__(self, reader: Reader, history_of: _HistoryOf) -> None:
        self._reader, self._history_of, self._nodes = reader, history_of, NodeRoom(reader)
        pods = reader.cluster.pods
        self.places = [(pods[each[0].uid], each) for each in reader.queue() if isinstance(each[0], PodId)]
        self._lines: dict[Quota, _Line] = {}
        self._sizes: dict[Hashable, Amount] = {}

    @cached_property
    def _queued(self) -> set[str]:
        return {each.uid for _, place in self.places for each in place}

    def estimate(self, first: Pod, place: _Place) -> Estimate | None:
        """None if it no longer waits."""
        reader, cluster, now = self._reader, self._reader.cluster, self._reader.now
        rank, quota = reader.rank(first.metadata.uid), home_quota(cluster, first)
        if quota is None:
            return rank and Estimate(now)
        line = self._lines.get(quota) or self._new_line(quota)
        pods = [pod for each in place if (pod := cluster.pods.get(each.uid))]
        gpus = self._size(pods[0], quota) if rank and len(pods) == len(place) else 0
        latest = line.bound.next(pods, gpus) if line.bound and gpus else None
        if latest is None:
            line.bound = None  # What cannot be said of this work cannot be said of any behind it.
        if rank is None:
            return None
        middle = line.forecast.middle(line.gpus_ahead, float(gpus), now - first.metadata.created)
        line.gpus_ahead += float(gpus)
        if rank.turn in (Turn.GUARANTEED_WITH_ROOM, Turn.WITH_ROOM) and (ready := self._room_is_ready(first)):
            return Estimate(now, 0, ready / 2, ready, latest)
        if middle is None:
            return Estimate(now, latest=latest)
        most = middle * HIGH if latest is None else latest - now
        middle = min(middle, most)
        return Estimate(now, middle * LOW, middle, min(middle * HIGH, most), latest)

    def _room_is_ready(self, pod: Pod) -> float | None:
        """Seconds until the pods that were evicted for it should be gone."""
        return self._reader.config.eviction_grace_seconds

    def _new_line(self, quota: Quota) -> _Line:
        bound = Bound(self._reader, quota, self._queued, self._nodes) if quota.spec.max_run_seconds else None
        line = self._lines[quota] = _Line(Forecast(quota, self._history_of(quota)), bound)
        return line

    def _size(self, pod: Pod, quota: Quota) -> Amount:
        """The GPUs that it needs with its gang, or 0 if that is unknown."""
        reader = self._reader
        try:
            demand = reader.demand(pod)
        except MissingError:
            return 0
        key = reader.cluster.gang_of(pod), demand, quota
        if key not in self._sizes:
            self._sizes[key] = max((each.get(quota.gpus) or 0 for each in reader.needs(pod, demand)), default=0)
        return self._sizes[key]
