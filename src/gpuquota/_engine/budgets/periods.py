"""When a budget's period turns: at local midnight, however long that day is."""

import math
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gpuquota._api.budget import BudgetSpec


def zone_of(spec: BudgetSpec) -> tzinfo | None:
    try:
        return ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def period_around(spec: BudgetSpec, moment: float) -> tuple[float, float]:
    """The start and the end of the period that this moment lies in."""
    zone = zone_of(spec) or UTC
    day = datetime.fromtimestamp(moment, zone).date()
    match spec.period:
        case "Total":
            return moment, math.inf
        case "Daily":
            first, following = day, day + timedelta(days=1)
        case "Weekly":
            first = day - timedelta(days=day.weekday())
            following = first + timedelta(days=7)
        case "Monthly":
            first = day.replace(day=1)
            following = date(day.year + day.month // 12, day.month % 12 + 1, 1)
    start, end = (datetime.combine(each, time(), zone).timestamp() for each in (first, following))
    # Where clocks go back across midnight, a date can come round again after its period has ended.
    return (start, end) if moment < end else (end, period_around(spec, moment + 7200)[1])
