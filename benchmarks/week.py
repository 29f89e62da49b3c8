"""A seeded week of bursty teams through the engine, with fixed caps and with borrowing.

Run with `python -m benchmarks.week`.
"""

import heapq
import random
import statistics
from itertools import count

from gpuquota._engine import Eviction, Release
from gpuquota._sandbox.fleet import H100, plugin_node
from tests.builders import namespace, pod, quota
from tests.world import START, World

TEAMS, SHARE = ["a", "b", "c", "d"], 16
HOUR, WEEK = 3600, 7 * 24 * 3600
GRACE_SECONDS = 30


def arrivals(seed, seconds):
    """Each team submits a burst about three times a day: 4 to 24 jobs of 1 to 4 GPUs, for about 3 hours each."""
    rng, jobs = random.Random(seed), []
    for team in TEAMS:
        moment = 0
        while (moment := moment + rng.expovariate(1 / (8 * HOUR))) < seconds:
            jobs += [
                (moment, team, rng.choice([1, 1, 2, 4]), rng.lognormvariate(1, 0.6) * HOUR)
                for _ in range(rng.randint(4, 24))
            ]
    return sorted(jobs)


def simulate(*, borrowing, seed=1, seconds=WEEK):
    """An evicted job loses its work and queues again. Returns figures by name."""
    total = SHARE * len(TEAMS)
    teams = [
        quota(total, name, ns=name, guaranteedGPUCount=SHARE) if borrowing else quota(SHARE, name, ns=name)
        for name in TEAMS
    ]
    world = World(plugin_node("node", H100, total), *map(namespace, TEAMS), quota(total, "pool", selector={}), *teams)
    serials = count()
    events = [(START + job[0], next(serials), "submit", job) for job in arrivals(seed, seconds)]
    jobs, began, first_start, busy, lost = {}, {}, {}, 0, 0

    while events and events[0][0] < START + seconds:
        moment, serial, action, subject = heapq.heappop(events)
        world.advance(moment - world.now)
        if action == "submit":
            jobs[f"job-{serial}"] = subject
            world.add(pod(f"job-{serial}", subject[2], ns=subject[1]))
        elif subject in began:
            held = (moment - began.pop(subject)) * jobs[subject][2]
            busy += held
            world.delete(subject)
            if action == "evicted":
                lost += held
                heapq.heappush(events, (moment, next(serials), "submit", jobs[subject]))
        while world.decisions:
            decision = world.decisions.pop(0)
            if isinstance(decision, Release):
                name = decision.pod.metadata.name
                began[name] = world.now
                first_start.setdefault(jobs[name], world.now)
                world.bind(name, "node")
                heapq.heappush(events, (world.now + jobs[name][3], next(serials), "finished", name))
            elif isinstance(decision, Eviction):
                for each in decision.pods:
                    heapq.heappush(events, (world.now + GRACE_SECONDS, next(serials), "evicted", each.metadata.name))

    end = START + seconds
    busy += sum((end - since) * jobs[name][2] for name, since in began.items())
    waits = sorted((first_start.get(job, end) - START - job[0]) / HOUR for job in set(jobs.values()))
    return {
        "jobs": len(waits),
        "GPU time held, %": 100 * busy / (total * seconds),
        "GPU time not lost to eviction, %": 100 * (busy - lost) / (total * seconds),
        "mean wait, h": statistics.mean(waits),
        "95th percentile wait, h": waits[len(waits) * 95 // 100],
        "evictions": len(world.evicted),
    }


if __name__ == "__main__":
    fixed, shared = simulate(borrowing=False), simulate(borrowing=True)
    print(f"{'':34}{'fixed caps':>12}{'borrowing':>12}")
    for figure in fixed:
        print(f"{figure:34}{fixed[figure]:12.1f}{shared[figure]:12.1f}")
