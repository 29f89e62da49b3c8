import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", sorted(each.stem for each in (Path(__file__).parents[1] / "benchmarks").glob("*.py")))
def test_each_benchmark_still_loads(name):
    """They are too slow for the suite to run, and would otherwise break unnoticed."""
    assert importlib.import_module(f"benchmarks.{name}").__doc__
