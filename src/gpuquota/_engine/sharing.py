"""The sharing policy: who goes first, what a waiting pod holds, and who may evict whom.

No other module does arithmetic on guarantees.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TypeAlias

import msgspec

from gpuquota._api.core import Pod
from gpuquota._api.quantity import Amount
from gpuquota._engine.model.coverage import Coverage
from gpuquota._engine.model.limits import Limit, Part
from gpuquota._engine.model.priorities import effective_priority, is_tier
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.model.store import Store

# Lower goes first.
GroupRank: TypeAlias = tuple[bool, bool, bool, Amount, int, bool]


class RankGroup(msgspec.Struct, frozen=True, cache_hash=True):
    """All that the policy reads of a queue entry but its age. Usage can reorder groups, never the entries of one."""

    team: Quota | None
    # The fewest GPUs that it would add to its team's.
    gpus: Amount
    priority: int
    # The rest of a gang whose release was cut short.
    finishing: bool = False
    evicted_others: bool = False
    # The members that a gang lacks, while its room is kept for them.
    resuming: bool = False
    # It replaces a server's pod, whose room is kept for it.
    replacement: bool = False
    # False under preemptionPolicy: Never, and for whatever runs already and only asks for more.
    evicts: bool = True
    # The quotas under which it evicts pods of lower priority.
    preempts_under: frozenset[Quota] = frozenset()
    # Its own `spec.priority`, if it has no PriorityClass.
    classless: int | None = None


class VictimGroup(msgspec.Struct, frozen=True, cache_hash=True):
    """All that the policy reads of a running pod to say who may evict it."""

    team: Quota | None
    priority: int
    preemptible_under: frozenset[Quota]
    # Its own `spec.priority`, if its PriorityClass is not a tier.
    untiered: int | None


class Grounds(StrEnum):
    """Why one pod may evict another. These are the reasons of the victims' Events."""

    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"


def guarantee_of(quota: Quota) -> int | None:
    """None for a quota that is not a team."""
    return quota.spec.guaranteed_gpu_count if quota.enforcing else None


def makes_victims(quota: Quota) -> bool:
    return guarantee_of(quota) is not None or quota.spec.preemption == "LowerPriority"


def team_of(coverage: Coverage) -> Quota | None:
    teams = [quota for quota in coverage.enforcing if quota.spec.guaranteed_gpu_count is not None]
    return min(teams, key=lambda quota: quota.spec.guaranteed_gpu_count or 0) if teams else None


def owner_of(coverage: Coverage, pod: Pod) -> Quota | str:
    """Whose pods are packed together, so that reclaiming a node takes from one team."""
    return team_of(coverage) or pod.metadata.namespace


def headroom(team: Quota) -> Amount:
    """How far a team is below its guarantee. Negative while it borrows."""
    return (team.spec.guaranteed_gpu_count or 0) - team.gpus.used


def borrowed(team: Quota) -> Amount:
    """How many GPUs a team will hold above its guarantee once its terminating pods are gone."""
    return -headroom(team) - team.gpus.leaving


def is_shielded_by_guarantee(team: Quota, against: Quota | None, *, losing: int) -> bool:
    return team is not against and borrowed(team) < losing


def total_guarantee(teams: Iterable[Quota]) -> int:
    return sum(guarantee_of(team) or 0 for team in teams)


def _preempting(coverage: Coverage) -> frozenset[Quota]:
    return frozenset(quota for quota in coverage.enforcing if quota.spec.preemption == "LowerPriority")


class Sharing:
    """The rules that need the config, the quotas, or to know who has evicted others."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # By team, the waiting entries that have evicted others.
        self._evictors: dict[Quota, Counter[RankGroup]] = {}

    def rank_group(self, pods: Sequence[Pod], gpu_coverages: Sequence[Coverage]) -> RankGroup:
        """For pods that start together, given the coverage of those with GPUs."""
        config = self._store.config
        highest = max(pods, key=lambda pod: effective_priority(pod, config))
        return RankGroup(
            next(filter(None, map(team_of, gpu_coverages)), None),
            0,
            effective_priority(highest, config),
            evicts=all(pod.spec.preemption_policy != "Never" for pod in pods),
            preempts_under=frozenset().union(*map(_preempting, gpu_coverages)),
            classless=None if highest.spec.priority_class_name else highest.spec.priority,
        )

    def team_ranked_by(self, limit: Limit) -> Quota | None:
        """The team whose place in the order changes with this limit's use."""
        quota = self._store.quotas.by_key.get(limit.quota)
        return quota if quota and quota.gpus is limit and guarantee_of(quota) is not None else None

    def count_waiting(self, group: RankGroup, change: int) -> None:
        if group.evicted_others and group.team:
            counts = self._evictors.pop(group.team, Counter())
            counts[group] += change
            if counts := +counts:
                self._evictors[group.team] = counts

    def rank(self, group: RankGroup) -> GroupRank:
        return (
            not group.finishing,
            # A borrower that went ahead of a guaranteed pod would only be evicted for it.
            not self.is_guaranteed(group),
            # The room that it freed, or that its gang was given, is its own.
            not (group.evicted_others or group.resuming),
            -headroom(group.team) if group.team else 0,
            -group.priority,
            not group.replacement,
        )

    def is_guaranteed(self, group: RankGroup) -> bool:
        if group.team is None or not group.gpus:
            return False
        room = headroom(group.team)
        # Or else a victim's replacement would take the room back from the teammate that preempted it.
        for other, count in self._evictors.get(group.team, {}).items():
            if other.priority > group.priority:
                room -= other.gpus * count
        return group.gpus <= room

    def may_evict(self, group: RankGroup) -> bool:
        return group.evicts and (bool(group.preempts_under) or self.is_guaranteed(group))

    def narrowest_first(self, limits: Iterable[Limit]) -> list[Limit]:
        """The order in which a waiting pod takes hold of its limits.

        Two selectors cannot always be compared, and there the quota that allows fewer GPUs counts as the narrower.
        """
        by_key, limits = self._store.quotas.by_key, list(limits)
        quotas = {limit: by_key[limit.quota] for limit in limits if limit.quota in by_key}
        by_namespace = (each for each in quotas.values() if each in self._store.quotas.reading_namespaces)
        around_namespace = [each.spec.gpu_count for each in by_namespace]

        def breadth(limit: Limit) -> tuple[int, Amount, int, str, bool]:
            spec, is_model = quotas[limit].spec, limit.part is Part.MODEL
            size = (limit.cap or 0) if limit.part is Part.NAMESPACE else spec.gpu_count
            if limit.part is Part.LABEL:
                return 0, limit.cap or 0, 0, limit.quota, False
            if spec.selector is None or limit.part is Part.NAMESPACE:
                return 1, min([size, *around_namespace]), 0, limit.quota, not is_model
            names_values = spec.selector.match_labels or any(
                e.operator == "In" for e in spec.selector.match_expressions
            )
            return 1 if names_values else 2, size, 1 if spec.selector_target == "Pods" else 2, limit.quota, not is_model

        # A request can outlive its quota until its pod is synced.
        return sorted(quotas, key=breadth) + [limit for limit in limits if limit not in quotas]

    def victim_group(self, pod: Pod, coverage: Coverage) -> VictimGroup | None:
        """None for a pod that no other may evict."""
        team, preempting = team_of(coverage), _preempting(coverage)
        if team is None and not preempting:
            return None
        config, name = self._store.config, pod.spec.priority_class_name
        untiered = pod.spec.priority if name and not is_tier(name, config) else None
        return VictimGroup(team, effective_priority(pod, config), preempting, untiered)

    def grounds(self, group: RankGroup, victim: VictimGroup, *, reclaims: bool) -> Grounds | None:
        """Why an entry may evict a pod, if it may. `reclaims` is whether the entry stays within its guarantee."""
        outranks = (
            victim.priority < group.priority
            and not group.preempts_under.isdisjoint(victim.preemptible_under)
            # Kubernetes ranks a pod with no class below such a pod, and whoever made that class expects it.
            and (group.classless is None or victim.untiered is None or victim.untiered <= group.classless)
        )
        if victim.team is None or victim.team is group.team:
            return Grounds.PREEMPTED if outranks else None
        if borrowed(victim.team) <= 0:
            return None
        return Grounds.PREEMPTED if outranks else Grounds.RECLAIMED if reclaims else None
