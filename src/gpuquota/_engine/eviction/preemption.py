"""Choosing whom to evict so that a waiting pod can start: borrowers, or pods of lower priority."""

import heapq
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gpuquota._api.core import Pod
from gpuquota._api.quantity import Amount
from gpuquota._engine.eviction.victims import VictimOrder, Victims
from gpuquota._engine.model.ids import GangId
from gpuquota._engine.model.limits import Amounts, Limit
from gpuquota._engine.model.priorities import effective_priority
from gpuquota._engine.model.quotas import Quota
from gpuquota._engine.model.store import Store
from gpuquota._engine.sharing import Grounds, RankGroup, Sharing, borrowed
from gpuquota._engine.usage.accounts import Accounts
from gpuquota._engine.usage.pending import Pending


class Shortfall(NamedTuple):
    """What one way of serving a waiting pod would still lack once the terminating pods are gone."""

    needs: Amounts
    lacks: Amounts
    # Whether it would stay within its team's guarantee.
    reclaims: bool


@dataclass(eq=False, slots=True)
class Victim:
    """A pod, or a whole gang."""

    pods: list[Pod]
    frees: Amounts
    order: tuple[int, VictimOrder]
    grounds: Grounds
    # The teams other than the evictor's own that lose GPUs with it.
    teams: list[Quota]


class Preemption:
    """Finds the victims for a shortfall. The work grows with their number, and not with the cluster."""

    def __init__(self, store: Store, pending: Pending, accounts: Accounts, sharing: Sharing, victims: Victims) -> None:
        self._store, self._pending, self._accounts = store, pending, accounts
        self._sharing, self._victims = sharing, victims

    def choose(
        self, group: RankGroup, gang: GangId | None, shortfalls: Sequence[Shortfall]
    ) -> Generator[None, None, list[Victim]]:
        """The fewest pods whose eviction makes up for one of the shortfalls, or none. `gang` is the evictor's own."""
        plans = []
        for shortfall in shortfalls:
            if all(self._victims.could_serve(group, limit) for limit in shortfall.lacks):
                plans.append((yield from self._make_up_for(shortfall, group, gang)))
        return min(filter(None, plans), key=lambda plan: sum(len(each.pods) for each in plan), default=[])

    def _make_up_for(
        self, shortfall: Shortfall, group: RankGroup, gang: GangId | None
    ) -> Generator[None, None, list[Victim]]:
        lacks, chosen = dict(shortfall.lacks), []
        lost: dict[Quota, Amount] = defaultdict(int)

        def take(victim: Victim, sign: int = 1) -> None:
            for limit in lacks:
                lacks[limit] -= sign * victim.frees.get(limit, 0)
            for team in victim.teams:
                lost[team] += sign * victim.frees.get(team.gpus, 0)

        def helps(victim: Victim) -> bool:
            """At its guarantee, a team loses nothing more."""
            borrows = all(borrowed(team) > lost[team] for team in victim.teams)
            return borrows and any(lacks[limit] > 0 and limit in victim.frees for limit in lacks)

        # Whole borrowers go before those that are only partly above their team's guarantee.
        partly = []
        for victim in self._in_order(group, gang, shortfall.reclaims, lacks, lost):
            if victim and any(victim.frees.get(team.gpus, 0) > borrowed(team) - lost[team] for team in victim.teams):
                partly.append(victim)
            elif victim and helps(victim):
                chosen.append(victim)
                take(victim)
            yield
        for victim in filter(helps, partly):
            chosen.append(victim)
            take(victim)
        if any(amount > 0 for amount in lacks.values()):
            return []

        # Spare whoever turns out not to be needed, the most deserving first.
        needed = []
        for victim in reversed(chosen):
            if all(amount + victim.frees.get(limit, 0) <= 0 for limit, amount in lacks.items()):
                take(victim, -1)
            else:
                needed.append(victim)
        return needed[::-1]

    def _in_order(
        self, group: RankGroup, gang: GangId | None, reclaims: bool, lacks: Amounts, lost: dict[Quota, Amount]
    ) -> Iterator[Victim | None]:
        """The lowest in priority first, then the youngest, for as long as `lacks` and `lost` leave any use for them."""

        def row(limit: Limit, team: Quota | None, priority: int, orders: Sequence[VictimOrder]) -> Iterator[_Turn]:
            for order in orders:
                if lacks[limit] <= 0 or (team and team is not group.team and borrowed(team) <= lost[team]):
                    return
                yield priority, order

        rows = [
            row(limit, each.team, each.priority, orders)
            for limit in lacks
            for each, orders in self._victims.holding(limit).items()
            if self._sharing.grounds(group, each, reclaims=reclaims)
        ]
        seen: set[object] = {gang}
        # A gang is found by its lowest member, and has the priority of its highest.
        later: list[tuple[_Turn, Victim]] = []
        for turn in heapq.merge(*rows):
            while later and later[0][0] <= turn:
                yield heapq.heappop(later)[1]
            uid = turn[1][-1]
            unit = next(iter(self._store.pods_in_gang.keys_of(uid)), uid)
            if unit not in seen and (victim := self._victim(turn[1], group, reclaims)):
                heapq.heappush(later, (victim.order, victim))
            seen.add(unit)
            yield heapq.heappop(later)[1] if later and later[0][0] <= turn else None
        while later:
            yield heapq.heappop(later)[1]

    def _victim(self, order: VictimOrder, group: RankGroup, reclaims: bool) -> Victim | None:
        """A gang is judged by its members with GPUs, since a launcher may lie outside their team."""
        accounts, uid = self._accounts, order[-1]
        if self._victims.is_shielded(uid):
            return None
        members = [each for each in accounts.with_gang(accounts.open[uid]) if not self._pending.is_leaving(each.pod)]
        priority = max(effective_priority(each.pod, self._store.config) for each in members)
        kinds = {
            (each.coverage, each.pod.spec.priority_class_name): each for each in members if accounts.holds_gpus(each)
        }
        grounds, teams = set(), set()
        for member in kinds.values():
            kind = self._sharing.victim_group(member.pod, member.coverage)
            found = kind and self._sharing.grounds(group, replace(kind, priority=priority), reclaims=reclaims)
            if not kind or not found:
                return None
            grounds.add(found)
            teams.add(kind.team)
        others = [team for team in teams if team and team is not group.team]
        return Victim(
            [each.pod for each in members], accounts.freed_by(members), (priority, order), max(grounds), others
        )


_Turn = tuple[int, VictimOrder]
