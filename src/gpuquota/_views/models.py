"""The fleet by card, however its plugins and drivers spell it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gpuquota._devices.cards import UNKNOWN_MODEL
from gpuquota._views.shapes import DeviceGroup, Holding, ModelSize, ModelView, NodeUse, TeamHolding
from gpuquota._views.snapshot import Snapshot
from gpuquota._views.spellings import spellings


def models(snapshot: Snapshot, groups: Sequence[DeviceGroup]) -> list[ModelView]:
    spelled = spellings(each.model or UNKNOWN_MODEL for each in groups)
    by_model: dict[str, list[DeviceGroup]] = defaultdict(list)
    for group in groups:
        by_model[spelled[group.model or UNKNOWN_MODEL]].append(group)
    accounts = snapshot.reader.accounts.values()
    teams = {each.pod.key: each.coverage.team.key for each in accounts if each.coverage.team}
    return [
        ModelView(
            name,
            tuple(sorted({each.model for each in alike if each.model})),
            tuple(sorted({each.source for each in alike})),
            tuple(_sizes(alike)),
            tuple(taint for each in alike for taint in each.taints),
            _by_team(alike, teams),
        )
        for name, alike in by_model.items()
    ]


def _sizes(groups: Iterable[DeviceGroup]) -> Iterable[ModelSize]:
    """Whole cards and each size of slice are counted apart, the largest first."""
    by_size: dict[str, list[DeviceGroup]] = defaultdict(list)
    for group in sorted(groups, key=lambda each: -(each.vram_bytes or 0)):
        by_size[group.size].append(group)
    for size, alike in by_size.items():
        nodes: list[NodeUse] = sorted((use for each in alike for use in each.by_node), key=lambda u: (-u.free, u.name))
        total, held = sum(each.total for each in alike), sum(each.held for each in alike)
        free, unhealthy = sum(each.free for each in nodes), sum(each.unhealthy for each in alike)
        yield ModelSize(size, total, held, free, unhealthy, tuple(nodes))


def _by_team(groups: Iterable[DeviceGroup], teams: dict[str, str]) -> tuple[TeamHolding, ...]:
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for holding in (each for group in groups for each in group.holders):
        held[teams.get(holding.holder) or holding.holder.partition("/")[0]][holding.holder] += int(holding.amount)
    rows = (
        TeamHolding(team, pods.total(), tuple(Holding(name, str(count)) for name, count in pods.most_common()))
        for team, pods in held.items()
    )
    return tuple(sorted(rows, key=lambda each: (-each.devices, each.team)))
