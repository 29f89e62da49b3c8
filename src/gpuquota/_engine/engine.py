"""The engine's face: store objects, report outcomes, and step.

All work is done in passes. A pass takes in what was stored and reported before it began, syncs, and then decides.
It may be spread over many steps. What arrives meanwhile waits for the next pass, so a pass sees one state from start
to end, decides nothing on a half-updated ledger, and cannot be kept from ending.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from gpuquota._api.config import Config
from gpuquota._api.meta import Object
from gpuquota._api.quota import QuotaSpec
from gpuquota._engine.decisions import (
    Decision,
    EvictionRefused,
    GrantExpired,
    Outcome,
    ReleaseFailed,
    Step,
    WebhooksInForce,
)
from gpuquota._engine.eviction.preemption import Victim
from gpuquota._engine.fitting.request import Choice
from gpuquota._engine.model.changes import Statuses
from gpuquota._engine.model.ids import BudgetId, PodId, ResizeId
from gpuquota._engine.model.limits import Limit
from gpuquota._engine.model.wait_reasons import Reason, WaitReason
from gpuquota._engine.parts import Parts
from gpuquota._engine.queue.entry import QueueEntry
from gpuquota._engine.queue.replacement_holds import ReplacementHold
from gpuquota._engine.reader import Reader
from gpuquota._engine.sharing import Grounds
from gpuquota._engine.sync import Sync

_RECOUNT_BATCH = 200
_RECOUNT_PAUSE_SECONDS = 0.01


class _Change(NamedTuple):
    """An object as a watch showed it."""

    item: Object
    present: bool


class _Role(Enum):
    """What a replica is told to be."""

    LEADER = auto()
    STANDBY = auto()


class Engine:
    """Says who may start, grow or must leave. It does no I/O and reads no clock, and it begins as a standby."""

    def __init__(self, config: Config) -> None:
        self._parts = Parts(config)
        self._sync = Sync(self._parts)
        self._inbox: list[_Change | Outcome | _Role] = []
        self._pass: Iterator[None] | None = None
        self._leading = False
        # The quotas with `hard` whose CPU-only pods are known to reach the webhooks. None stands for all.
        self._hard_in_force: tuple[QuotaSpec, ...] | None = None
        self._to_recount: Iterator[tuple[bool, str]] | None = None
        # What the present step has to say so far.
        self._decisions: list[Decision] = []
        self._drift = 0

    def store(self, item: Object) -> None:
        self._inbox.append(_Change(item, present=True))

    def discard(self, item: Object) -> None:
        self._inbox.append(_Change(item, present=False))

    def report(self, outcome: Outcome) -> None:
        self._inbox.append(outcome)

    def lead(self) -> None:
        """Decide, from the next pass on, on what the objects show. No earlier write may still be able to land."""
        self._leading = False
        self._inbox.append(_Role.LEADER)

    def follow(self) -> None:
        """Stop deciding at once, and keep up as a standby."""
        self._leading = False
        self._inbox = [each for each in self._inbox if each is not _Role.LEADER]
        self._inbox.append(_Role.STANDBY)

    def recount(self) -> None:
        """Charge everything afresh, a little in each of the coming passes. Steps report any drift."""
        store = self._parts.store
        kinds = ((True, list(store.pods)), (False, list(store.claims)))
        self._to_recount = ((is_pod, key) for is_pod, keys in kinds for key in keys)

    def step(self, now: float, out_of_time: Callable[[], bool] = lambda: False) -> Step:
        """Work until the pass ends or the time is up. Releases and grants are counted from this moment."""
        changes = self._parts.changes
        self._pass = self._pass or self._run_pass(now)
        finished = not any(out_of_time() for _ in self._pass)
        statuses = Statuses()
        if finished:
            self._pass = None
            statuses, changes.statuses = changes.statuses, statuses
        step = Step(self._decisions, finished, self._wake_at(now), statuses, changes.faults, self._drift)
        self._decisions, changes.faults, self._drift = [], {}, 0
        return step

    def read(self, now: float) -> Reader:
        """The state as of the last step. Reading changes nothing."""
        return Reader(self._parts, now, self._hard_in_force)

    def _wake_at(self, now: float) -> float | None:
        parts = self._parts
        if self._pass or self._inbox or parts.store.estimator.has_pending_surveys:
            return now
        return now + _RECOUNT_PAUSE_SECONDS if self._to_recount else parts.timers.earliest

    def _run_pass(self, now: float) -> Iterator[None]:
        parts = self._parts
        took_over = yield from self._take_in(now)
        self._wake_what_is_due(now)
        self._sync.continue_surveys()
        yield from self._sync.run(now, leading=self._leading, after_outage=took_over)
        yield from self._recount_some(now)
        yield from self._enforce_timeouts(now)
        changed_limits = yield from self._work_off_the_queue(now)
        yield from parts.waiting.notice_new_reasons(changed_limits)
        if parts.changes.every_quota_status:
            parts.changes.every_quota_status = False
            parts.changes.statuses.quotas.update(parts.store.quotas.by_key)

    def _take_in(self, now: float) -> Generator[None, None, bool]:
        """Returns whether this replica has just become the leader."""
        parts, took_over = self._parts, False
        inbox, self._inbox = deque(self._inbox), []
        while inbox:
            match message := inbox.popleft():
                case _Change(item, present):
                    try:
                        parts.store.put(item, present=present)
                    except Exception as error:  # One strange object must not stop the rest.
                        parts.changes.faults[f"{type(item).__name__} {item.key}"] = error
                case ReleaseFailed():
                    self._sync.release_failed(message, now)
                case EvictionRefused():
                    parts.evictions.refused(message, now)
                case GrantExpired(uid, grant):
                    parts.pending.undo_grant(uid, grant)
                case WebhooksInForce(hard):
                    self._hard_in_force = hard
                    parts.changes.statuses.quotas.update(each.key for each in parts.store.quotas if each.compute_limits)
                case _Role():
                    parts.pending.clear()
                    self._sync.start_afresh()
                    took_over = message is _Role.LEADER
            yield
        # It may have been told to follow while this pass was between two steps.
        if took_over and _Role.STANDBY not in self._inbox:
            self._leading = True
            yield from self._take_over()
        return took_over

    def _take_over(self) -> Iterator[None]:
        parts, store, changes = self._parts, self._parts.store, self._parts.changes
        parts.bound_pods.mark_unrecorded()
        if store.budgets:
            parts.budgets.forget_the_past()
            changes.budgets.update(store.budgets)
            changes.mark_claims(store.claims)
        changes.every_quota_status = True
        for entry in parts.waiting.entries.values():
            parts.queue.wake(entry)
            yield
        for uid, pod in store.pods.items():
            if pod.gated or pod.shown_waiting:
                changes.statuses.pods.add(uid)
            if store.budgets and store.wants_devices(pod):
                changes.pods[uid] = None
            yield

    def _wake_what_is_due(self, now: float) -> None:
        parts = self._parts
        for key in parts.timers.take_due(now):
            match key:
                case PodId(uid):
                    parts.changes.pods[uid] = None
                case BudgetId(name):
                    parts.budgets.wake(name)
                case QueueEntry():
                    parts.queue.wake(key)
                case ReplacementHold():
                    parts.waiting.give_up(key)

    def _recount_some(self, now: float) -> Iterator[None]:
        if self._to_recount is None:
            return
        changes, before = self._parts.changes, self._parts.ledger.revision
        batch = list(islice(self._to_recount, _RECOUNT_BATCH))
        if len(batch) < _RECOUNT_BATCH:
            self._to_recount = None
        changes.mark_pods(key for is_pod, key in batch if is_pod)
        changes.mark_claims(key for is_pod, key in batch if not is_pod)
        yield from self._sync.run(now, leading=self._leading)
        self._drift += self._parts.ledger.revision - before

    def _enforce_timeouts(self, now: float) -> Iterator[None]:
        if self._leading:
            self._decisions += self._sync.take_lost_claims()
            for decision in self._parts.timeouts.take_decisions():
                self._decisions += filter(None, [decision])
                yield
                if not self._leading:
                    break
            yield from self._sync.run(now, leading=self._leading)

    def _work_off_the_queue(self, now: float) -> Generator[None, None, set[Limit]]:
        """Try each entry that is awake, in order. Returns the limits that changed in this pass."""
        parts, changed = self._parts, set[Limit]()
        while True:
            limits, parts.changes.limits = parts.changes.limits, {}
            changed.update(limits)
            if (entry := parts.queue.next_to_try(limits)) is None:
                return changed
            try:
                decided = yield from self._try(entry, now)
            except Exception as error:  # One strange pod must not stop every other.
                parts.changes.faults[entry.name], decided = error, True
                parts.waiting.set_aside(
                    entry.id, WaitReason(Reason.CHARGE_UNKNOWN, f"gpuquota cannot fit this: {error!r}")
                )
            if decided:
                yield from self._sync.run(now, leading=self._leading)
            yield

    def _try(self, entry: QueueEntry, now: float) -> Generator[None, None, bool]:
        """Start an entry, evict for it, or put it to sleep. Returns whether anything was decided."""
        parts, queue, group = self._parts, self._parts.queue, entry.alike.group
        room = queue.room_for(entry)
        if choices := queue.choices(entry, room):
            if not self._leading:
                queue.hold_for_release(entry, room)
                return False
            yield from self._start(entry, choices, now)
            return True

        shortfalls = list(queue.rooms.shortfalls(entry)) if parts.sharing.may_evict(group) else []
        queue.sleep(entry, room, now, queue.awaited(entry, shortfalls))
        if not (self._leading and shortfalls and all(each.lacks for each in shortfalls)):
            return False
        gang = parts.store.gang_of(entry.requests[0].pod)
        return self._evict_for(entry, (yield from parts.preemption.choose(group, gang, shortfalls)))

    def _start(self, entry: QueueEntry, choices: list[Choice], now: float) -> Iterator[None]:
        parts = self._parts
        if isinstance(entry.id, ResizeId):
            parts.resizes.grant(entry.requests[0], now)
        else:
            mark, releases = parts.gangs.release_mark(entry), []
            for request, choice in zip(entry.requests, choices, strict=True):
                releases.append(parts.admission.release(request, choice, mark))
                yield
            if not self._leading:
                return
            for release in releases:
                parts.pending.assume_release(release.pod.metadata.uid, release.reservation, mark)
            self._decisions += releases
        parts.waiting.start(entry)

    def _evict_for(self, entry: QueueEntry, victims: list[Victim]) -> bool:
        if not victims or not self._leading:
            return False
        grounds, team = max(victim.grounds for victim in victims), entry.alike.group.team
        cause = "has a higher priority"
        if grounds is Grounds.RECLAIMED and team:
            cause = f"is within the guarantee of GPUQuota {team.key}"
        pods = [pod for victim in victims for pod in victim.pods]
        message = f"Evicted to make room for {entry.name}, which {cause}."
        eviction = self._parts.evictions.start(pods, grounds.value, message, entry.requests[0].pod)
        self._decisions += filter(None, [eviction])
        return eviction is not None
