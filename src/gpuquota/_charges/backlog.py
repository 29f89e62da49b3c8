"""Surveys that take more than one call, and whose turn it is."""

from collections.abc import Hashable

import msgspec

from gpuquota._charges.survey import Survey

_SHARE_WORK = 5_000
_MAX_PENDING_PER_NAMESPACE = 1024
_MAX_SET_ASIDE = 1024
# Pods that wait ask again whenever a survey finishes, so one that missed this many chances is gone.
_MAX_UNASKED = 16


class _Pending(msgspec.Struct):
    """An unfinished survey."""

    survey: Survey
    namespace: str
    # How many calls had finished a survey when it was last asked for.
    asked_at: int


class Backlog:
    """Namespaces take turns, and so do the surveys of each."""

    def __init__(self) -> None:
        self._pending: dict[Hashable, _Pending] = {}
        # Both levels are queues: whoever has had a turn goes to the back.
        self._turns: dict[str, dict[Hashable, None]] = {}
        # Finished or no longer asked for. These get no turns, and the oldest make way.
        self._set_aside: dict[Hashable, Survey] = {}
        self._finishes = 0

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def ask_for(self, key: Hashable) -> Survey | None:
        """The survey so far. If it is unfinished, pass it to `keep`."""
        pending = self._pending.get(key)
        survey = pending.survey if pending else self._set_aside.pop(key, None)
        if survey and survey.outdated:
            self._unqueue(key)
            return None
        return survey

    def keep(self, key: Hashable, survey: Survey, namespace: str) -> None:
        if key in self._pending:
            self._pending[key].asked_at = self._finishes
        elif len(self._turns.get(namespace, ())) < _MAX_PENDING_PER_NAMESPACE:
            self._pending[key] = _Pending(survey, namespace, self._finishes)
            self._turns.setdefault(namespace, {})[key] = None
        else:
            self._put_aside(key, survey)

    def advance(self, budget: int) -> tuple[int, bool]:
        """Returns the work done, and whether any pod should ask again."""
        work, finished = 0, False
        while self._turns and work < budget:
            namespace = next(iter(self._turns))
            queue = self._turns[namespace] = self._turns.pop(namespace)
            key = next(iter(queue))
            queue[key] = queue.pop(key)
            survey = self._pending[key].survey
            if not survey.outdated:
                work += survey.advance(min(_SHARE_WORK, budget - work))
            if survey.finished or survey.outdated:
                self._put_aside(key, survey)
                finished = True
        if finished:
            self._finishes += 1
            for key, pending in list(self._pending.items()):
                if self._finishes - pending.asked_at > _MAX_UNASKED:
                    self._put_aside(key, pending.survey)
        return work, finished

    def _put_aside(self, key: Hashable, survey: Survey) -> None:
        self._unqueue(key)
        self._set_aside[key] = survey
        if len(self._set_aside) > _MAX_SET_ASIDE:
            del self._set_aside[next(iter(self._set_aside))]

    def _unqueue(self, key: Hashable) -> None:
        if pending := self._pending.pop(key, None):
            del self._turns[pending.namespace][key]
            if not self._turns[pending.namespace]:
                del self._turns[pending.namespace]
