"""Goes down the queue."""

from collections.abc import Iterator

from gpuquota._engine import PodId, Reader
from gpuquota._estimates.estimate import Estimate


def estimates(reader: Reader) -> Iterator[tuple[str, Estimate]]:
    """By uid, for every waiting pod that holds a place, in the order of the queue."""
    for members in reader.queue():
        yield from ((each.uid, Estimate(reader.now)) for each in members if isinstance(each, PodId))
