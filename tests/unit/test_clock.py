import pytest

from gpuquota._manager.clock import Clock

HOUR = 3600


class Machine:
    def __init__(self):
        self.elapsed, self.error = 0.0, 0.0
        self.clock = Clock(lambda: 1e9 + self.elapsed + self.error, lambda: self.elapsed)

    def seconds_seen(self, seconds):
        before = self.clock.now()
        self.elapsed += seconds
        return self.clock.now() - before


@pytest.mark.parametrize("step", [-HOUR, 24 * HOUR])
def test_timers_keep_their_length_when_the_systems_clock_steps(step):
    machine = Machine()
    machine.error = step
    assert machine.seconds_seen(5) == pytest.approx(5, abs=0.11)
    assert machine.clock.offset == pytest.approx(step, abs=0.11)


def test_what_was_gained_during_a_wrong_day_is_given_back():
    machine = Machine()
    machine.error = 24 * HOUR
    seen = machine.seconds_seen(600)
    machine.error = 0
    assert seen + machine.seconds_seen(600) == pytest.approx(1200)


def test_a_lasting_correction_is_followed_in_the_end():
    machine = Machine()
    machine.error = -30
    machine.seconds_seen(HOUR)
    assert machine.clock.offset == 0
