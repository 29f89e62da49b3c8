"""Long computations count their work as they go, so that a caller can pause them without a clock."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

_Result = TypeVar("_Result")

# Yields the work done since it last yielded. One unit is about a microsecond.
Steps: TypeAlias = Generator[int, None, _Result]

# The work in one unit of a selector's effort.
WORK_PER_EFFORT = 25
