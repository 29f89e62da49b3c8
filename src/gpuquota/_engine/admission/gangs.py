"""Gangs: pods that are released together or not at all."""

from dataclasses import replace

from gpuquota._api.core import Pod
from gpuquota._api.names import GANG_RELEASE
from gpuquota._engine.admission.pods import Admission
from gpuquota._engine.fitting.diagnosis import Reason, WaitReason
from gpuquota._engine.fitting.fit import PodRequest
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.store import Store
from gpuquota._engine.queue.queue import QueueEntry
from gpuquota._engine.queue.waiting import WaitingPods
from gpuquota._engine.usage.accounts import Accounts

MAX_MEMBERS = 10_000


class Gangs:
    def __init__(self, state: Store, accounts: Accounts, admission: Admission, lineup: WaitingPods) -> None:
        self._state, self._accounts, self._admission, self._lineup = state, accounts, admission, lineup
        self._labels = {each.label: each.size_annotation for each in state.config.all_gang_labels}
        self.members: Index[str, str] = Index()
        self._asks: dict[str, PodRequest | WaitReason] = {}
        # The mark of each release that its pod does not show yet.
        self.assumed_marks: dict[str, str] = {}
        self._stale: dict[str, None] = {}

    def name_of(self, pod: Pod) -> str | None:
        meta = pod.metadata
        if key := self._state.group_of(pod):
            group = self._state.groups.get(key)
            if group is None or group.spec.scheduling_policy.gang:
                return f"PodGroup {key}"
        for label in self._labels:
            if label in meta.labels:
                return f"gang {label}={meta.labels[label]} in {meta.namespace}"
        return None

    def record(self, uid: str, pod: Pod | None, ask: PodRequest | WaitReason | None = None) -> bool:
        """Note a live pod, and what it asks for if it waits. Returns whether a gang now places it."""
        name = self.name_of(pod) if pod and not pod.metadata.deletion_timestamp else None
        if name is None and not self.members.keys_of(uid):
            return False
        self._stale.update(dict.fromkeys(filter(None, (*self.members.keys_of(uid), name))))
        self.members.set_keys(uid, [name] if name else ())
        self._asks.pop(uid, None)
        if name and ask:
            self._asks[uid] = ask
        if pod is None or ask or not pod.gated:
            self.assumed_marks.pop(uid, None)
        return name is not None

    def with_gang(self, uid: str) -> list[str]:
        return [member for name in self.members.keys_of(uid) for member in self.members[name]] or [uid]

    def completed_by(self, pod: Pod) -> list[PodRequest] | WaitReason:
        """The waiting members that would queue with a new pod, if it is the last that its gang needs."""
        name = self.name_of(pod)
        if name is None or any(uid not in self._asks for uid in self.members[name]):
            return []
        members = self.members[name]
        size = self._size(name, [pod, *(self._state.pods[uid] for uid in members)])
        if isinstance(size, str):
            return WaitReason(Reason.GANG_INCOMPLETE, size)
        return (
            [ask for uid in members if isinstance(ask := self._asks[uid], PodRequest)]
            if len(members) == size - 1
            else []
        )

    def line_up(self) -> None:
        stale, self._stale = self._stale, {}
        for name in stale:
            together, alone = self._split(name)
            if not together:
                self._lineup.drop(name)
            for uid in alone:
                ask = self._asks[uid]
                if isinstance(ask, WaitReason):
                    self._lineup.set_aside(uid, ask)
                else:
                    self._lineup.enter(self._waiter(uid, ask))

    def _split(self, name: str) -> tuple[bool, list[str]]:
        """Place the members that go together. Returns whether they queue, and those that go alone."""
        pods = self._state.pods
        waiting = sorted((uid for uid in self.members[name] if uid in self._asks), key=self._age)
        coverages = [self._state.coverage(pods[uid].metadata) for uid in self.members[name]]
        if not waiting or (any(each.quotas for each in coverages) and not any(each.enforcing for each in coverages)):
            return False, waiting  # Audit never holds.

        released = [
            uid
            for uid in self.members[name]
            if uid not in self._asks and self._accounts.reservation(pods[uid]) is not None
        ]
        if released:
            rest = self._left_behind(released, waiting)
            return bool(rest) and self._enter(name, rest, finishing=True), [uid for uid in waiting if uid not in rest]

        size = self._size(name, [pods[uid] for uid in waiting])
        if isinstance(size, int):
            present = len(self.members[name])
            needed = max(size - (present - len(waiting)), 1)
            ready = [uid for uid in waiting if isinstance(self._asks[uid], PodRequest)]
            if len(ready) >= needed:
                for uid in (each for each in waiting if each not in ready[:needed]):
                    self._hold(
                        uid, f"It is beyond the {size} members that {name} needs, and queues once they have started."
                    )
                return self._enter(name, ready[:needed]), []
            size = (
                f"{name} has {present} of {size} members, and lacks {size - present}. Members that are created only "
                "after others start cannot be waited for: leave them out of the size."
                if present < size
                else f"Another member of {name} waits for something else; its own condition says what."
            )
        for uid in waiting:
            self._hold(uid, size)
        return False, []

    def _hold(self, uid: str, message: str) -> None:
        own = self._asks[uid]
        # A member is not told again each time that another arrives; only the count in its condition changes.
        self._lineup.set_aside(
            uid,
            own
            if isinstance(own, WaitReason)
            else WaitReason(Reason.GANG_INCOMPLETE, message, dedupe_key="gang", live=True),
        )

    def _left_behind(self, released: list[str], waiting: list[str]) -> list[str]:
        """The members of a release that a crash or a failed write cut short."""
        for uid in released:
            mark = self.assumed_marks.get(uid) or self._state.pods[uid].metadata.annotations.get(GANG_RELEASE, "")
            created, _, name = mark.partition("@")
            if created.isdigit():
                last = int(created), name
                return [
                    each for each in waiting if self._age(each) <= last and isinstance(self._asks[each], PodRequest)
                ]
        return []

    def _size(self, name: str, pods: list[Pod]) -> int | str:
        """How many members the gang needs, or what is wrong."""
        if name.startswith("PodGroup "):
            group = self._state.groups.get(name.removeprefix("PodGroup "))
            gang = group.spec.scheduling_policy.gang if group else None
            return gang.min_count if gang else f"{name} does not exist; create it."
        key = next(key for label, key in self._labels.items() if label in pods[0].metadata.labels)
        texts = {pod.metadata.annotations[key].strip() for pod in pods if key in pod.metadata.annotations}
        if texts and all(
            text.isascii() and text.isdigit() and len(text) < 9 and 0 < int(text) <= MAX_MEMBERS for text in texts
        ):
            return max(map(int, texts))
        return f"The size of {name} is unknown: set the annotation {key} to a number from 1 to {MAX_MEMBERS}."

    def _enter(self, name: str, uids: list[str], *, finishing: bool = False) -> bool:
        alone = [self._waiter(uid, ask) for uid in uids if isinstance(ask := self._asks[uid], PodRequest)]
        waiter = replace(
            alone[0],
            id=name,
            name=name,
            asks=tuple(each.asks[0] for each in alone),
            priority=max(each.priority for each in alone),
            likeness=(name, finishing, *((each.id, each.likeness) for each in alone)),
            team=next(filter(None, (each.team for each in alone)), None),
            least_gpus=sum(each.least_gpus for each in alone),
            server=None,
            finishing=finishing,
        )
        self._lineup.enter(waiter, uids)
        return True

    def _waiter(self, uid: str, ask: PodRequest) -> QueueEntry:
        return self._admission.waiter(ask, self._lineup.arrival(uid), ask.pod.metadata.created)

    def _age(self, uid: str) -> tuple[int, str]:
        return _age(self._state.pods[uid])


def _age(pod: Pod) -> tuple[int, str]:
    """An order of members that every leader agrees on."""
    return int(pod.metadata.created), pod.metadata.name


def release_mark(waiter: QueueEntry) -> str | None:
    """What a gang's release records on each member: the last, in order of age, of those that go together."""
    if len(waiter.asks) == 1 or waiter.finishing:
        return None
    created, name = max(_age(ask.pod) for ask in waiter.asks)
    return f"{created}@{name}"
