from collections import Counter

import pytest

from tests.differential.history import History


@pytest.mark.parametrize("first_seed", range(0, 100, 25))
def test_the_engine_keeps_the_documented_rules_whatever_its_past(first_seed):
    counts = sum((History(seed).run() for seed in range(first_seed, first_seed + 25)), Counter())
    wanted = ["releases", "failed releases", "evictions", "changes of leader", "comparisons", "HeldBack", "NeverFits"]
    assert [each for each in wanted if not counts[each]] == []
