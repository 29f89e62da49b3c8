"""Where a budget's money went."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction

from gpuquota._api.budget import SpendLine, exact
from gpuquota._views.amounts import with_commas
from gpuquota._views.costs import dollars
from gpuquota._views.shapes import Breakdown, Share, UseView
from gpuquota._views.snapshot import Snapshot
from gpuquota._views.spellings import spellings


def breakdown(snapshot: Snapshot, key: str) -> Breakdown | None:
    if (meter := snapshot.reader.meter(key)) is None:
        return None
    lines = (meter.budget.status if snapshot.unseen else meter.status()).lines
    spelled = spellings(each.model for each in lines)
    return Breakdown(
        _shares((each.namespace, each) for each in lines),
        _shares((spelled[each.model], each) for each in lines),
        _shares((f"{each.namespace} · {spelled[each.model]}", each) for each in lines),
    )


def _shares(lines: Iterable[tuple[str, SpendLine]]) -> tuple[Share, ...]:
    grouped: dict[str, list[SpendLine]] = defaultdict(list)
    for name, line in lines:
        grouped[name].append(line)
    return tuple(sorted((_share(*each) for each in grouped.items()), key=lambda each: (-each.usd, each.name)))


def _share(name: str, lines: Sequence[SpendLine]) -> Share:
    usd = sum((exact(each.usd) for each in lines), Fraction(0))
    hours = float(sum(exact(each.gpu_hours) for each in lines))
    unpriced = float(sum(exact(each.unpriced_gpu_hours) for each in lines))
    return Share(name, float(usd), hours, spend_text(usd, unpriced))


def month_spend(use: UseView) -> str:
    return spend_text(exact(f"{use.usd or 0:.6f}"), use.unpriced_gpu_hours or 0)


def spend_text(usd: Fraction, unpriced_hours: float) -> str:
    """Hours with no rate must not read as free."""
    money = with_commas(f"${dollars(usd)}")
    if not unpriced_hours:
        return money
    hours = f"{unpriced_hours:,.1f}" if unpriced_hours >= 0.1 else "under 0.1"
    return f"{money}, and {hours} GPU-hours not priced" if usd else "not priced"
