"""Kills, freezes and cuts off the manager under mixed traffic, and checks that its promises hold."""

import argparse
import random
import statistics
import sys
import time
from collections import Counter
from functools import partial

import structlog

from gpuquota._cli.common import run_async
from gpuquota._sandbox.binaries import find_binaries
from gpuquota._sandbox.sandbox import open_sandbox
from tests.chaos import checker
from tests.chaos.faults import FAULTS
from tests.chaos.run import chaos_on


def plan(seed, count):
    """Rounds that each hold every fault once, in a random order."""
    order, faults = random.Random(seed), []
    while len(faults) < count:
        faults += order.sample(FAULTS, len(FAULTS))
    return faults[:count]


def listed(counts):
    return ", ".join(f"{number} {name}" for name, number in sorted(counts.items()))


async def main(options):
    started, faults = time.monotonic(), plan(options.seed, options.faults)
    async with (
        open_sandbox(await find_binaries()) as sandbox,
        chaos_on(sandbox, options.seed, fence=not options.no_fence) as chaos,
    ):
        broken = await chaos.inflict(faults, partial(print, flush=True))
    events = chaos.history.events
    print(f"\nSeed {options.seed}, {time.monotonic() - started:.0f} s. Faults planned: {listed(Counter(faults))}")
    print(f"Traffic: {listed(chaos.traffic.actions)}")
    print(f"History: {len(events)} versions, {checker.releases(events)} releases, {checker.growths(events)} growths")
    for fault, seconds in sorted(chaos.faults.handovers.items()):
        print(f"Handover after {fault}: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s")
    print("\n".join(f"BROKEN: {each}" for each in broken) or "Every promise held.")
    return bool(broken)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults and the traffic, but not their timing")
    parser.add_argument("--no-fence", action="store_true", help="turn the fence off, so that the run must fail")
    # The simulated kubelet would report every restart of the API server.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    sys.exit(run_async(partial(main, parser.parse_args())))
