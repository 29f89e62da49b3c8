"""Room freed by a server's pod, kept a few seconds for its replacement."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuquota._api.core import Pod
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.limits import Cost, Costs, Limit
from gpuquota._engine.model.quotas import Quota


def workload_key(pod: Pod) -> str | None:
    """What a pod and its replacement have in common, if a Deployment or StatefulSet would make one."""
    meta, owner = pod.metadata, pod.metadata.controller
    if owner and owner.kind == "StatefulSet":
        return f"pod {meta.namespace}/{meta.name}"
    revision = meta.labels.get("pod-template-hash")
    if owner and owner.kind == "ReplicaSet" and revision:
        return f"a pod of Deployment {meta.namespace}/{owner.name.removesuffix(f'-{revision}')}"
    return None


@dataclass(eq=False, slots=True)
class ReplacementHold:
    server: str
    priority: int
    costs: Costs
    until: float
    team: Quota | None = None
    # The waiter that will use it.
    heir: str | None = None


class ReplacementHolds:
    def __init__(self) -> None:
        self._on_limit: Index[Limit, ReplacementHold] = Index()
        self.for_server: Index[str, ReplacementHold] = Index()
        # All are kept for equally long, so the first is the next to expire.
        self._all: dict[ReplacementHold, None] = {}

    @property
    def first(self) -> ReplacementHold | None:
        return next(iter(self._all), None)

    def kept_from(self, limit: Limit, guaranteed_team: Quota | None) -> Iterator[ReplacementHold]:
        """What another team would only borrow is not kept from a guaranteed pod, which would then evict for it."""
        standings: dict[Quota, Cost] = {}
        for kept in self._on_limit[limit]:
            if guaranteed_team and (team := kept.team) and team is not guaranteed_team:
                standings[team] = standings.get(team, team.gpus_over_guarantee) + kept.costs.get(team.gpus, 0)
                if standings[team] > 0:
                    continue
            yield kept

    def add(self, kept: ReplacementHold) -> None:
        self._all[kept] = None
        self._on_limit.set_keys(kept, kept.costs)
        self.for_server.set_keys(kept, [kept.server])

    def remove(self, kept: ReplacementHold) -> None:
        del self._all[kept]
        self._on_limit.set_keys(kept, ())
        self.for_server.set_keys(kept, ())
