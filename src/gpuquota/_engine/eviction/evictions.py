from collections.abc import Iterable, Iterator, Sequence

from gpuquota._api.core import Pod
from gpuquota._api.names import EVICTED
from gpuquota._engine.decisions import GANG_INTERRUPTED, Eviction, EvictionRefused
from gpuquota._engine.eviction.preemption import Victim
from gpuquota._engine.model.ids import PodId
from gpuquota._engine.model.store import Store
from gpuquota._engine.model.timers import Timers
from gpuquota._engine.sharing.policy import Grounds
from gpuquota._engine.usage.pending import Pending

# A refused eviction is not tried again for this long.
_PROTECTED_SECONDS = 10
_FOR_ROOM = (*Grounds, GANG_INTERRUPTED)


class Evictions:
    """The one place where an eviction starts, and the memory of those that were refused."""

    def __init__(self, store: Store, pending: Pending, timers: Timers) -> None:
        self._store, self._pending, self._timers = store, pending, timers
        self._protected_until: dict[str, float] = {}
        self._unfinished: list[Pod] = []

    def start(
        self, pods: Iterable[Pod], reason: str, message: str, cause: Pod | None = None, *, is_pause: bool = True
    ) -> Eviction | None:
        """None if it is under way already, or was just refused."""
        staying = tuple(pod for pod in pods if self._pending.is_staying(pod))
        if not staying or any(pod.metadata.uid in self._protected_until for pod in staying):
            return None
        self._pending.assume_eviction(staying, cause)
        grace = self._store.config.eviction_grace_seconds if reason in _FOR_ROOM else None
        return Eviction(staying, reason, message, cause, grace, is_pause)

    def note_unfinished(self, pod: Pod) -> None:
        """For a new leader. Its predecessor may have marked the pod, and not lived to evict it."""
        if EVICTED in pod.metadata.annotations and not (pod.metadata.deletion_timestamp or pod.finished):
            self._unfinished.append(pod)

    def take_unfinished(self) -> Iterator[Eviction | None]:
        units: dict[object, list[Pod]] = {}
        while self._unfinished:
            pod = self._unfinished.pop()
            units.setdefault(self._pending.evicted_with(pod) or pod.metadata.uid, []).append(pod)
        for pods in units.values():
            reason = pods[0].metadata.annotations[EVICTED].partition("@")[0]
            yield self.start(pods, reason, "Evicted: the last leader began this eviction, and did not finish it.")

    def make_room(self, victims: Sequence[Victim], name: str, cause: Pod) -> Eviction | None:
        if not victims:
            return None
        grounds, _, team, _ = max((victim.case for victim in victims), key=lambda case: case.grounds)
        why = f"is within the guarantee of GPUQuota {team.key}" if team else "has a higher priority"
        message = f"Evicted to make room for {name}, which {why}."
        if self._pending.evicted_others(cause):
            message += self.hung_victims(cause)
        return self.start((pod for victim in victims for pod in victim.pods), grounds.value, message, cause)

    def hung_victims(self, evictor: Pod) -> str:
        """A sentence to add for a pod that has evicted others and still waits."""
        store, own = self._store, self._store.coverage(evictor.metadata)
        hung = sorted(
            pod.key
            for pod in self._pending.hung.values()
            if store.wants_devices(pod) and (own.fixed or set(own.quotas) & set(store.coverage(pod.metadata).quotas))
        )
        return f" Pod {hung[0]} is still terminating after its grace period." if hung else ""

    def refused(self, refusal: EvictionRefused, now: float) -> None:
        """Other victims may be chosen now, and these again after a while."""
        self._pending.undo_eviction(refusal.eviction.pods, refusal.eviction.cause)
        for pod in refusal.blockers:
            if pod.metadata.uid in self._store.pods:
                self._protected_until[pod.metadata.uid] = now + _PROTECTED_SECONDS
        for pod in refusal.eviction.pods:
            self._timers.wake_at(PodId(pod.metadata.uid), now + _PROTECTED_SECONDS)

    def sync(self, pod: Pod, now: float) -> bool:
        """Returns whether the pod may be evicted now."""
        uid = pod.metadata.uid
        if until := self._protected_until.get(uid):
            if now < until:
                self._timers.wake_at(PodId(uid), until)
                return False
            del self._protected_until[uid]
        return not (pod.gated or pod.is_mirror)

    def forget_refusals(self) -> None:
        for uid in self._protected_until:
            self._timers.wake_at(PodId(uid), 0)
        self._protected_until.clear()
        self._unfinished.clear()

    def forget(self, uid: str) -> None:
        self._protected_until.pop(uid, None)
