"""Choosing whom to evict so that a waiting pod can start: borrowers, or pods of lower priority."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, cast

from msgspec.structs import replace

from gpuquota._api.core import Pod
from gpuquota._api.quantity import Amount
from gpuquota._engine.eviction.victims import VictimOrder, Victims
from gpuquota._engine.fitting.fit import Way
from gpuquota._engine.model.ids import GangId
from gpuquota._engine.model.ledger import Ledger
from gpuquota._engine.model.limits import Amounts, Limit, known_sum
from gpuquota._engine.model.priorities import effective_priority
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.model.store import Store
from gpuquota._engine.nodes.footprints import Resource
from gpuquota._engine.nodes.usage import Nodes
from gpuquota._engine.sharing import Grounds, RankGroup, Sharing, VictimGroup, borrowed
from gpuquota._engine.usage.accounts import Accounts
from gpuquota._engine.usage.pending import Pending

_Turn: TypeAlias = tuple[int, VictimOrder]


class OnNode(NamedTuple):
    """One resource of one node."""

    node: str
    resource: Resource


class Shortfall(NamedTuple):
    """What one way of serving a waiting pod would still lack once the terminating pods are gone."""

    way: Way
    needs: Amounts
    lacks: Amounts
    # Whether it would stay within its team's guarantee.
    reclaims: bool


class Evictor(NamedTuple):
    """Whoever needs room, and with what right."""

    group: RankGroup
    reclaims: bool
    # Its own, whose members it never evicts.
    gang: GangId | None
    # If given, a victim must be under one of these.
    pools: frozenset[Quota] | None = None


@dataclass(eq=False, slots=True)
class Victim:
    """A pod, or a whole gang."""

    pods: list[Pod]
    frees: dict[Limit | OnNode, Amount]
    gpus: Amount
    turn: _Turn
    grounds: Grounds
    # The teams other than the evictor's own that lose GPUs with it.
    teams: list[Quota]


class Preemption:
    """Begins searches for victims."""

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        pending: Pending,
        accounts: Accounts,
        nodes: Nodes,
        sharing: Sharing,
        victims: Victims,
    ) -> None:
        self._store, self._ledger, self._pending, self._accounts = store, ledger, pending, accounts
        self._nodes, self._sharing, self._victims = nodes, sharing, victims

    def search(self, evictor: Evictor) -> "Search":
        def rows(limit: Limit) -> Iterator[tuple[VictimGroup, Sequence[VictimOrder]]]:
            for group, orders in self._victims.holding(limit).items():
                if self._sharing.grounds(evictor.group, group, reclaims=evictor.reclaims):
                    yield group, orders

        found: dict[Hashable, Victim | None] = {evictor.gang: None}

        def victim(uid: str) -> Victim | None:
            if (order := self._victims.order_of(uid)) is None:
                return None
            gang = self._pending.evicted_with(self._accounts.open[uid].pod)
            if (gang or uid) not in found:
                found[gang or uid] = None if self._victims.is_shielded(gang) else self._victim(order, evictor)
            return found[gang or uid]

        return Search(evictor.group.team, rows, victim)

    def _victim(self, order: VictimOrder, evictor: Evictor) -> Victim | None:
        """A gang is judged by its members with GPUs, since a launcher may lie outside their team."""
        accounts, group, uid = self._accounts, evictor.group, order[-1]
        members = [each for each in accounts.with_gang(accounts.open[uid]) if self._pending.is_staying(each.pod)]
        priority = max(effective_priority(each.pod, self._store.config) for each in members)
        kinds = {
            (each.coverage, each.pod.spec.priority_class_name): each for each in members if accounts.holds_gpus(each)
        }
        grounds, teams = set(), set()
        for member in kinds.values():
            kind = self._sharing.victim_group(member.pod, member.coverage)
            found = kind and self._sharing.grounds(group, replace(kind, priority=priority), reclaims=evictor.reclaims)
            if (
                not kind
                or not found
                or (evictor.pools is not None and evictor.pools.isdisjoint(member.coverage.quotas))
            ):
                return None
            grounds.add(found)
            teams.add(kind.team)

        holders = accounts.holders_freed_by(members)
        limits = known_sum(map(self._ledger.held, holders))
        frees: dict[Limit | OnNode, Amount] = defaultdict(int, limits.items())
        for occupant in filter(None, map(self._nodes.occupant, holders)):
            for resource, amount in occupant.footprint:
                frees[OnNode(occupant.node, resource)] += amount
        gpus = max(limits.get(quota.gpus, 0) for each in kinds.values() for quota in each.coverage.quotas)
        others = [team for team in teams if team and team is not group.team]
        return Victim([each.pod for each in members], dict(frees), gpus, (priority, order), max(grounds), others)


class Search:
    """The victims that one evictor has chosen so far. The work grows with their number, and not with the cluster."""

    def __init__(
        self,
        own_team: Quota | None,
        rows: Callable[[Limit], Iterable[tuple[VictimGroup, Sequence[VictimOrder]]]],
        victim: Callable[[str], Victim | None],
    ) -> None:
        self._own_team, self._rows = own_team, rows
        # The pod of this uid with its gang, if the evictor may evict it.
        self.victim = victim
        self.chosen: dict[Victim, None] = {}
        self._lost: dict[Quota, Amount] = {}

    def choose(self, victims: Iterable[Victim]) -> None:
        for victim in victims:
            self.chosen[victim] = None
            _count(self._lost, victim)

    def make_up_for(self, lacks: Amounts) -> Generator[None, None, bool]:
        """Choose as many more as free this much of these limits. Returns whether there were enough."""
        left: dict[Limit | OnNode, Amount] = {
            limit: amount - sum(each.frees.get(limit, 0) for each in self.chosen) for limit, amount in lacks.items()
        }
        lost = dict(self._lost)
        picked = yield from self._pick(self.in_order(lacks, lambda limit: left[limit] > 0, lost), left, lost)
        self.choose(picked or ())
        return picked is not None

    def pick(self, victims: Iterable[Victim], lacks: Mapping[OnNode, int]) -> list[Victim] | None:
        """Which of a few victims would free this much, if any would. None is chosen yet."""
        picking = self._pick(victims, dict(lacks.items()), dict(self._lost))
        try:
            while True:
                next(picking)
        except StopIteration as end:
            return cast(list[Victim] | None, end.value)

    def cuts_into_a_guarantee(self, victims: Iterable[Victim]) -> bool:
        lost = dict(self._lost)
        for victim in victims:
            _count(lost, victim)
        return any(lost[team] > max(borrowed(team), self._lost.get(team, 0)) for team in lost)

    def in_order(
        self, limits: Iterable[Limit], wanted: Callable[[Limit], bool], lost: Mapping[Quota, Amount]
    ) -> Iterator[Victim | None]:
        """The lowest in priority first, then the latest to start, for as long as there is any use for them."""

        def row(limit: Limit, group: VictimGroup, orders: Sequence[VictimOrder]) -> Iterator[_Turn]:
            team = group.team if group.team is not self._own_team else None
            for order in orders:
                if not wanted(limit) or (team and borrowed(team) <= lost.get(team, 0)):
                    return
                yield group.priority, order

        seen: set[Victim | None] = {None, *self.chosen}
        # A gang is found by its lowest member, and has the priority of its highest.
        later: list[tuple[_Turn, Victim]] = []
        for turn in heapq.merge(*(row(limit, *each) for limit in limits for each in self._rows(limit))):
            if (victim := self.victim(turn[1][-1])) and victim not in seen:
                seen.add(victim)
                heapq.heappush(later, (victim.turn, victim))
            while later and later[0][0] <= turn:
                yield heapq.heappop(later)[1]
            yield None
        while later:
            yield heapq.heappop(later)[1]

    @staticmethod
    def _pick(
        victims: Iterable[Victim | None], lacks: dict[Limit | OnNode, Amount], lost: dict[Quota, Amount]
    ) -> Generator[None, None, list[Victim] | None]:
        picked: list[Victim] = []

        def spare_gpus(team: Quota) -> Amount:
            return borrowed(team) - lost.get(team, 0)

        def take_if_it_helps(victim: Victim) -> None:
            """At its guarantee, a team loses nothing more."""
            borrows = all(spare_gpus(team) > 0 for team in victim.teams)
            if borrows and any(amount > 0 and key in victim.frees for key, amount in lacks.items()):
                picked.append(victim)
                _count(lost, victim)
                for key in lacks:
                    lacks[key] -= victim.frees.get(key, 0)

        # Whole borrowers go before those that are only partly above their team's guarantee.
        partly = []
        for victim in victims:
            if victim and any(victim.frees.get(team.gpus, 0) > spare_gpus(team) for team in victim.teams):
                partly.append(victim)
            elif victim:
                take_if_it_helps(victim)
            yield
        for victim in partly:
            take_if_it_helps(victim)
        if any(amount > 0 for amount in lacks.values()):
            return None

        # Spare whoever turns out not to be needed, the most deserving first.
        needed = []
        for victim in reversed(picked):
            if any(amount + victim.frees.get(key, 0) > 0 for key, amount in lacks.items()):
                needed.append(victim)
            else:
                for key in lacks:
                    lacks[key] += victim.frees.get(key, 0)
        return needed[::-1]


def _count(lost: dict[Quota, Amount], victim: Victim) -> None:
    for team in victim.teams:
        lost[team] = lost.get(team, 0) + victim.frees.get(team.gpus, 0)
