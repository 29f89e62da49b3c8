"""How long work has run and waited under a quota. Start estimates are made from it."""

from gpuquota._api.meta import KubeStruct


class RunHistory(KubeStruct, frozen=True):
    """What a quota's status keeps of the past."""
