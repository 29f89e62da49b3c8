"""When waiting work may start. `docs/estimates.md` has the method, and how well it does."""

from gpuquota._estimates.estimate import Estimate
from gpuquota._estimates.home import home_quota
from gpuquota._estimates.recorder import SAVE_SECONDS, HistoryRecorder
from gpuquota._estimates.walk import SingleEstimates, estimates

__all__ = ["SAVE_SECONDS", "Estimate", "HistoryRecorder", "SingleEstimates", "estimates", "home_quota"]
