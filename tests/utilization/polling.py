"""Runs the real poller over a World, whose clock the test sets."""

from gpuquota._manager.utilization.poller import Poller


class WorldDriver:
    def __init__(self, world):
        self.read = world.read
        self.reports = []
        self.report = self.reports.append

    async def settled(self):
        return self.read()


def poller_of(world):
    return Poller(WorldDriver(world))
