"""When waiting work may start. `docs/estimates.md` has the method, and how well it does."""

from gpuquota._estimates.estimate import Estimate
from gpuquota._estimates.walk import estimates

__all__ = ["Estimate", "estimates"]
