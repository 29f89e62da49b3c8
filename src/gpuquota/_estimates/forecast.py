"""The likely wait, from the work ahead and a quota's history."""

from statistics import median

from gpuquota._api.history import RunHistory
from gpuquota._engine import Quota

_FEWEST_RUNS = 5
_SHORTEST_SECONDS = 60
# Work that has waited longer than is usual is likely to go on waiting, for at least this part of its time so far.
_OF_TIME_WAITED = 1 / 4
# The range, as multiples of the middle. A few runs are very long, so a wait overruns by more than it falls short.
LOW, HIGH = 1 / 2, 4


class Forecast:
    """For the work that waits under one quota."""

    def __init__(self, quota: Quota, history: RunHistory | None) -> None:
        runs, waits = (history.run_seconds, history.wait_seconds) if history else ((), ())
        self._usual_run = median(runs) if len(runs) >= _FEWEST_RUNS else None
        self._usual_wait = median(waits) if waits else 0
        self._gpus = max(float(quota.gpus.used), quota.guaranteed_gpus or 0)

    def middle(self, gpus_ahead: float, gpus: float, waited: float) -> float | None:
        """Seconds from now. Each term misses some cause of delay, so the longest stands."""
        if self._usual_run is None or not gpus:
            return None
        work = (gpus_ahead + gpus) * self._usual_run / max(self._gpus, gpus)
        return max(work, self._usual_wait - waited, waited * _OF_TIME_WAITED, _SHORTEST_SECONDS)
