"""The fields that we read of the controllers that make pods."""

from datetime import datetime

from gpuquota._api.core import PodSpec
from gpuquota._api.meta import Condition, KubeStruct, Object, ObjectMeta
from gpuquota._api.quota import Count


class PodTemplate(KubeStruct, frozen=True):
    """The pod that a workload makes copies of."""

    spec: PodSpec
    metadata: ObjectMeta = ObjectMeta()


class RollingUpdate(KubeStruct, frozen=True):
    """How many of a Deployment's pods may be unavailable during a rollout."""

    max_unavailable: int | str = "25%"


class Strategy(KubeStruct, frozen=True):
    """How a Deployment replaces its pods."""

    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(KubeStruct, frozen=True):
    """What we read of the spec of a Deployment, StatefulSet, ReplicaSet or Job."""

    template: PodTemplate
    replicas: Count = 1
    strategy: Strategy = Strategy()
    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None


class WorkloadStatus(KubeStruct, frozen=True):
    """How far a workload has come, which matters only for a Job."""

    conditions: tuple[Condition, ...] = ()
    succeeded: int = 0
    start_time: datetime | None = None


class Workload(Object, frozen=True, kw_only=True):
    """A Deployment, StatefulSet, ReplicaSet or Job."""

    kind: str
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def wanted(self) -> int:
        """How many pods it keeps at once."""
        spec = self.spec
        if self.kind != "Job":
            return spec.replicas
        if spec.suspend or any(c.type in ("Complete", "Failed") and c.status == "True" for c in self.status.conditions):
            return 0
        left = spec.parallelism if spec.completions is None else spec.completions - self.status.succeeded
        return max(min(spec.parallelism, left), 0)

    @property
    def may_be_unavailable(self) -> int:
        """How many old pods a Deployment's rolling update stops before a new one is ready."""
        most = self.spec.strategy.rolling_update.max_unavailable
        if isinstance(most, int):
            return most
        return self.spec.replicas * int(most[:-1]) // 100 if most[:-1].isdecimal() else 0
