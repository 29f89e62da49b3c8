from benchmarks.week import HOUR, simulate


def test_borrowing_keeps_gpus_busier_and_waits_shorter():
    fixed, shared = (simulate(borrowing=each, seconds=36 * HOUR) for each in (False, True))
    assert shared["GPU time not lost to eviction, %"] > fixed["GPU time not lost to eviction, %"]
    assert shared["mean wait, h"] < fixed["mean wait, h"]
    assert fixed["evictions"] == 0
