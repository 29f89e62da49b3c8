"""Gangs: pods that are released together or not at all."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from gpuquota._api.core import Pod
from gpuquota._engine.admission.pods import entry_for
from gpuquota._engine.fitting.fit import runs_of
from gpuquota._engine.fitting.request import PodRequest
from gpuquota._engine.model.changes import Changes
from gpuquota._engine.model.coverage import Coverage
from gpuquota._engine.model.ids import GangId, PodId
from gpuquota._engine.model.store import Store
from gpuquota._engine.model.wait_reasons import Reason, WaitReason
from gpuquota._engine.queue.entry import QueueEntry, age_of
from gpuquota._engine.queue.waiting import WaitingPods
from gpuquota._engine.usage.pending import Pending

MAX_MEMBERS = 10_000
# Members that ask alike are fitted at once, so the work grows with the different ways in which they ask.
MAX_SHAPES = 512
# A webhook must answer at once, so it says nothing of a gang past these.
_MAX_PREVIEWED_MEMBERS, _MAX_PREVIEWED_SHAPES = 1024, 32
# A gang this small tells each member of every arrival. A larger one tells them when it has doubled or halved.
_FEW_MEMBERS = 8

# An order of members that every leader agrees on: creation time, name and uid. Release marks store the first two.
_Seniority: TypeAlias = tuple[int, str, str]


class _Member(NamedTuple):
    """What a gang needs to know of one live pod."""

    seniority: _Seniority
    covered: bool
    enforced: bool
    # While it waits: what it asks for or why it cannot, and the size that it states.
    request: PodRequest | WaitReason | None
    size: str | None
    # Once we have released it: the mark of that release, which is empty if it went alone.
    mark: str | None


@dataclass(slots=True)
class _Gang:
    """A gang's members, with running counts, so that a change to one costs the same however many there are."""

    members: dict[str, _Member] = field(default_factory=dict)
    waiting: set[str] = field(default_factory=set)
    # Those of them that could queue, the oldest first.
    ready: list[_Seniority] = field(default_factory=list)
    covered: int = 0
    enforced: int = 0
    sizes: Counter[str] = field(default_factory=Counter)
    marks: Counter[str] = field(default_factory=Counter)

    # As of the last line-up: who queues together, and why the rest wait, unless they queue alone.
    together: list[_Seniority] = field(default_factory=list)
    finishing: bool = False
    hold: WaitReason | None = None
    told_count: int = 0
    # Members that have changed since, and whether one of `together` asks for something else.
    changed: set[str] = field(default_factory=set)
    outdated: bool = False
    # Members whose reason is new. A pod that has merely been told its reason is not one, or that would never end.
    to_tell: set[str] = field(default_factory=set)

    @property
    def last_released(self) -> tuple[int, str] | None:
        return max(filter(None, map(_read_mark, self.marks)), default=None)

    def place_of(self, seniority: _Seniority) -> int | None:
        index = bisect_left(self.together, seniority)
        return index if self.together[index : index + 1] == [seniority] else None

    def request_of(self, seniority: _Seniority) -> PodRequest:
        request = self.members[seniority[2]].request
        assert isinstance(request, PodRequest)
        return request

    def count(self, uid: str, member: _Member, change: int) -> None:
        self.covered += change * member.covered
        self.enforced += change * member.enforced
        for counts, key in ((self.sizes, member.size), (self.marks, member.mark)):
            if key is not None:
                counts[key] += change
                if not counts[key]:
                    del counts[key]
        if member.request:
            (self.waiting.add if change > 0 else self.waiting.remove)(uid)
        if isinstance(member.request, PodRequest):
            if change > 0:
                insort(self.ready, member.seniority)
            else:
                del self.ready[bisect_left(self.ready, member.seniority)]


class Gangs:
    """Puts each gang's waiting members in the queue as one entry, one by one, or aside."""

    def __init__(self, store: Store, pending: Pending, waiting: WaitingPods, changes: Changes) -> None:
        self._store, self._pending, self._waiting, self._changes = store, pending, waiting, changes
        self._size_keys = {each.label: each.size_annotation for each in store.config.all_gang_labels}
        self._gangs: dict[GangId, _Gang] = {}
        self._gang_of: dict[str, GangId] = {}
        self._stale: dict[GangId, None] = {}

    def record(self, pod: Pod, coverage: Coverage, request: PodRequest | WaitReason | None = None) -> bool:
        """Note a live pod, and what it asks for if it waits. Returns whether a gang now places it."""
        uid = pod.metadata.uid
        gang_id = None if pod.metadata.deletion_timestamp else next(iter(self._store.pods_in_gang.keys_of(uid)), None)
        if self._gang_of.get(uid) != gang_id:
            self.forget(uid)
        if gang_id is None:
            return False
        released = request is None and self._pending.reservation(pod) is not None
        member = _Member(
            _seniority(pod),
            bool(coverage.quotas),
            bool(coverage.enforcing),
            request,
            self._stated_size(gang_id, pod) if request else None,
            self._pending.gang_mark(pod) if released else None,
        )
        self._gang_of[uid] = gang_id
        self._set(gang_id, uid, member)
        return True

    def forget(self, uid: str) -> None:
        if gang_id := self._gang_of.pop(uid, None):
            self._set(gang_id, uid, None)

    def entry_of(self, uid: str) -> GangId | None:
        """The gang with which a pod queues as one."""
        gang_id = self._gang_of.get(uid)
        gang = self._gangs[gang_id] if gang_id else None
        return gang_id if gang and gang.place_of(gang.members[uid].seniority) is not None else None

    def requests_with(self, uid: str) -> list[PodRequest]:
        gang = self._gangs[gang_id] if (gang_id := self.entry_of(uid)) else _Gang()
        return [gang.request_of(each) for each in gang.together]

    def wait_reason(self, uid: str) -> WaitReason | None:
        if gang_id := self.entry_of(uid):
            return self._waiting.reason(gang_id)
        gang = self._gangs[self._gang_of[uid]] if uid in self._gang_of else None
        return gang.hold if gang and uid in gang.waiting else None

    def completed_by(self, pod: Pod) -> Sequence[PodRequest] | WaitReason:
        """The waiting members that would queue with a new pod, if it is the last that its gang needs."""
        gang_id = self._store.gang_of(pod)
        gang = self._gangs.get(gang_id, _Gang()) if gang_id else None
        if gang_id is None or gang is None or len(gang.waiting) < len(gang.members):
            return []
        size = self._size(gang_id, [*gang.sizes, self._stated_size(gang_id, pod)])
        if isinstance(size, WaitReason):
            return size
        if not len(gang.members) == size - 1 < _MAX_PREVIEWED_MEMBERS:
            return []
        requests = [gang.request_of(each) for each in gang.ready]
        return requests if len(runs_of(requests)) <= _MAX_PREVIEWED_SHAPES else []

    def release_mark(self, entry: QueueEntry) -> str | None:
        """What a gang's release records on each member: the last, in order of age, of those that go together."""
        if not isinstance(entry.id, GangId):
            return None
        gang = self._gangs[entry.id]
        created, name = gang.last_released or gang.together[-1][:2]
        return f"{created}@{name}"

    def line_up(self) -> Iterator[None]:
        while self._stale:
            gang_id, _ = self._stale.popitem()
            gang = self._gangs[gang_id]
            earlier, hold = gang.together, gang.hold
            together, finishing, gang.hold = self._split(gang_id, gang)
            if gang.outdated or (together, finishing) != (earlier, gang.finishing):
                gang.together, gang.finishing, gang.outdated = together, finishing, False
                gang.to_tell.update(uid for _, _, uid in (*earlier, *together))
                self._enter(gang_id, gang)
                yield
            if _is_news(gang, hold):
                gang.told_count = len(gang.members)
                gang.to_tell |= gang.waiting
            self._changes.statuses.pods |= gang.to_tell
            changed = (gang.changed | gang.to_tell) & gang.waiting
            gang.changed, gang.to_tell = set(), set()
            for uid in changed:
                self._place(gang_id, gang, uid)
                yield
            if not gang.members:
                del self._gangs[gang_id]

    def _set(self, gang_id: GangId, uid: str, member: _Member | None) -> None:
        gang = self._gangs.get(gang_id) or self._gangs.setdefault(gang_id, _Gang())
        if old := gang.members.pop(uid, None):
            gang.count(uid, old, -1)
            keys = {_key_of(old), _key_of(member)}
            gang.outdated |= len(keys) > 1 and gang.place_of(old.seniority) is not None
        if member:
            gang.members[uid] = member
            gang.count(uid, member, 1)
            gang.changed.add(uid)
            if isinstance(member.request, PodRequest) and not (old and isinstance(old.request, PodRequest)):
                gang.to_tell.add(uid)
        self._stale[gang_id] = None

    def _split(self, gang_id: GangId, gang: _Gang) -> tuple[list[_Seniority], bool, WaitReason | None]:
        """Who queues together, whether they finish a release, and what the rest wait for, unless they queue alone."""
        if not gang.waiting or (gang.covered and not gang.enforced):
            return [], False, None  # Audit never holds.
        if gang.marks:
            last = gang.last_released
            return gang.ready[: bisect_right(gang.ready, last, key=lambda each: each[:2])] if last else [], True, None

        size, present = self._size(gang_id, list(gang.sizes)), len(gang.members)
        if isinstance(size, WaitReason):
            return [], False, size
        needed = max(size - (present - len(gang.waiting)), 1)
        if len(gang.ready) >= needed:
            message = f"It is beyond the {size} members that {gang_id} needs, and queues once they have started."
            return gang.ready[:needed], False, _incomplete(message)
        if present >= size:
            message = f"Another member of {gang_id} waits for something else; its own condition says what."
            return [], False, _incomplete(message)
        message = (
            f"{gang_id} has {present} of {size} members, and lacks {size - present}. Members that are created only "
            "after others start cannot be waited for: leave them out of the size."
        )
        return [], False, _incomplete(message, f"{size} members")

    def _enter(self, gang_id: GangId, gang: _Gang) -> None:
        requests = [gang.request_of(each) for each in gang.together]
        if not requests:
            self._waiting.drop(gang_id)
        elif len(runs_of(requests)) > MAX_SHAPES:
            message = (
                f"The members of {gang_id} ask for over {MAX_SHAPES} different things. Split it into smaller gangs."
            )
            self._waiting.set_aside(gang_id, _incomplete(message))
        else:
            age = age_of(requests[0].pod)
            self._waiting.enter(QueueEntry(gang_id, str(gang_id), requests, age, object(), finishing=gang.finishing))

    def _place(self, gang_id: GangId, gang: _Gang, uid: str) -> None:
        member = gang.members[uid]
        assert member.request
        if isinstance(member.request, WaitReason):
            self._waiting.set_aside(PodId(uid), member.request)
            return
        index = gang.place_of(member.seniority)
        if index is None and gang.hold is None:
            self._waiting.enter(entry_for(member.request))
            return
        self._waiting.drop(PodId(uid))
        if index is not None:
            self._waiting.update_member(gang_id, index, member.request)

    def _stated_size(self, gang_id: GangId, pod: Pod) -> str | None:
        return gang_id.label and pod.metadata.annotations.get(self._size_keys[gang_id.label])

    def _size(self, gang_id: GangId, stated: Sequence[str | None]) -> int | WaitReason:
        if gang_id.label is None:
            group = self._store.groups.get(f"{gang_id.namespace}/{gang_id.name}")
            policy = group.spec.scheduling_policy.gang if group else None
            return policy.min_count if policy else _incomplete(f"{gang_id} does not exist; create it.")
        texts = [text.strip() for text in stated if text is not None]
        if texts and all(t.isascii() and t.isdigit() and len(t) < 9 and 0 < int(t) <= MAX_MEMBERS for t in texts):
            return max(map(int, texts))
        key = self._size_keys[gang_id.label]
        return _incomplete(
            f"The size of {gang_id} is unknown: set the annotation {key} to a number from 1 to {MAX_MEMBERS}."
        )


def _is_news(gang: _Gang, earlier: WaitReason | None) -> bool:
    """Whether every waiting member must be told. That grows with the members, and not with their square."""
    if gang.hold is None or earlier is None or gang.hold.cause != earlier.cause:
        return gang.hold != earlier
    count = len(gang.members)
    return gang.hold != earlier and (count <= _FEW_MEMBERS or not gang.told_count / 2 < count < gang.told_count * 2)


def _read_mark(mark: str) -> tuple[int, str] | None:
    created, _, name = mark.partition("@")
    return (int(created), name) if created.isdecimal() and len(created) < 20 else None


def _seniority(pod: Pod) -> _Seniority:
    return int(pod.metadata.created), pod.metadata.name, pod.metadata.uid


def _key_of(member: _Member | None) -> object:
    request = member.request if member else None
    return (request.equivalence_key, tuple(request.holders.values())) if isinstance(request, PodRequest) else None


def _incomplete(message: str, dedupe_key: str = "") -> WaitReason:
    return WaitReason(Reason.GANG_INCOMPLETE, message, dedupe_key=dedupe_key, live=True)
