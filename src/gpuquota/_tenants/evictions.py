"""A namespace's record of its latest evictions."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from gpuquota._api.core import Pod
from gpuquota._api.meta import timestamp
from gpuquota._api.usage import MAX_EVICTIONS, PastEviction
from gpuquota._engine import Eviction
from gpuquota._tenants.privacy import without_others

# The members of a gang are evicted one after another.
_TOGETHER_SECONDS = 60


def past_eviction(pod: Pod, eviction: Eviction, now: float, namespaces: Container[str]) -> PastEviction:
    message = without_others(eviction.message_for(pod), pod.metadata.namespace, namespaces)
    return PastEviction(pod.metadata.name, timestamp(now), eviction.reason_for(pod), message, "/".join(pod.workload))


def with_evictions(earlier: Iterable[PastEviction], later: Iterable[PastEviction]) -> tuple[PastEviction, ...]:
    """The newest first. The pods of one workload that went for one cause share a record, so a gang erases no others."""
    records = list(earlier)
    for new in later:
        same = (index for index, old in enumerate(records) if _went_together(old, new))
        if (index := next(same, None)) is None:
            records = [new, *records[: MAX_EVICTIONS - 1]]
        elif records[index].pod != new.pod:  # Or else it is a write that landed although it seemed to fail.
            records[index] = replace(records[index], pods=records[index].pods + new.pods)
    return tuple(records)


def _went_together(old: PastEviction, new: PastEviction) -> bool:
    is_alike = (old.workload, old.reason, old.message) == (new.workload, new.reason, new.message)
    return is_alike and abs(new.at.timestamp() - old.at.timestamp()) <= _TOGETHER_SECONDS
