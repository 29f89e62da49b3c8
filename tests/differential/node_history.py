"""One seeded history under `capacity: Fixed`, in which a long-lived engine is held against a fresh one."""

import random
from collections import Counter
from itertools import count

from gpuquota._api.names import GANG
from gpuquota._engine import Engine
from gpuquota._sandbox.fleet import H100, L4, plugin_node
from tests.builders import GPU, ON_H100, ON_L4, gang, namespace, pod, quota
from tests.world import World, typed

TEAMS = ["a", "b", "c"]


def gpus_of(each):
    return int(each.spec.containers[0].resources.limits[GPU])


class NodeHistory:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.sizes = {f"n{index}": rng.choice([2, 4, 4, 8]) for index in range(rng.choice([2, 4, 20]))}
        nodes = [plugin_node(name, rng.choice([H100, L4]), size) for name, size in self.sizes.items()]
        third, backfill = sum(self.sizes.values()) // 3, rng.choice([0, 20, 10**6])
        quotas = [
            quota(
                rng.randint(third + 1, 3 * third + 3),
                team,
                team,
                capacity="Fixed",
                guaranteedGPUCount=rng.randint(0, third),
                backfillSeconds=backfill,
                preemption=rng.choice(["Never", "Never", "LowerPriority"]),
            )
            for team in TEAMS
        ]
        tiers = {"priorityTiers": {"low": "low", "high": "high"}}
        self.world = World(*nodes, *map(namespace, TEAMS), *quotas, **tiers)
        self.serials, self.counts, self.shapes = count(), Counter(), {}

    def run(self, steps=50):
        actions = {self.create: 12, self.end: 5, self.wait: 3, self.cordon: 1, self.replace_victims: 3}
        for _ in range(steps):
            self.rng.choices(list(actions), list(actions.values()))[0]()
            self.check()
        self.come_to_rest()
        return self.counts + Counter(evictions=len(self.world.evicted))

    def create(self, shape=None):
        rng, name = self.rng, f"job{next(self.serials)}"
        size, fields = self.shapes[name] = shape or (
            rng.choice([1, 1, 1, 2, 3]),
            {
                "gpus": rng.choice([1, 1, 2, 4, 8]),
                "ns": rng.choice(TEAMS),
                "nodeSelector": rng.choice([{}, {}, ON_H100, ON_L4]),
                "priorityClassName": rng.choice(["low", "high"]),
            },
        )
        self.world.add(*(gang(name, size, **fields) if size > 1 else [pod(name, **fields)]))

    def jobs(self, test=lambda _: True):
        return sorted({each.metadata.labels.get(GANG, each.metadata.name) for each in self.world.pods() if test(each)})

    def delete(self, job):
        self.world.delete(*(p.metadata.name for p in self.world.pods() if p.metadata.name.partition("-")[0] == job))

    def end(self):
        if jobs := self.jobs():
            self.delete(self.rng.choice(jobs))

    def wait(self):
        self.world.advance(self.rng.choice([1, 5, 30]))

    def cordon(self):
        self.world.edit("Node", self.rng.choice(list(self.sizes)), spec={"unschedulable": self.rng.random() < 0.4})

    def replace_victims(self):
        for job in (victims := self.jobs(lambda each: each.metadata.deletion_timestamp)):
            self.delete(job)
            self.create(self.shapes[job])
        return victims

    def check(self):
        world, used = self.world, Counter()
        for each in world.pods():
            if not (each.gated or each.spec.node_name or each.metadata.deletion_timestamp):
                world.bind(each.metadata.name, world.meant_for(each.metadata.name))
                self.counts["releases"] += 1
        if any(not (each.gated or each.spec.node_name or each.metadata.deletion_timestamp) for each in world.pods()):
            return self.check()
        for each in world.pods():
            used[each.spec.node_name] += gpus_of(each)
        assert all(used[name] <= size for name, size in self.sizes.items()), "a node is overfull"

        fresh = Engine(world.config)
        for manifest in world.objects.values():
            fresh.store(typed(manifest))
        fresh.lead()
        decisions = fresh.step(world.now).decisions
        # Which of the nodes that are being emptied is meant for whom is kept only in memory.
        if decisions and any(each.metadata.deletion_timestamp for each in world.pods()):
            self.counts["other choices while victims leave"] += 1
            return None
        assert not decisions, "something is stuck"
        for each in world.pods():
            reasons = [reader.wait_reason(each.metadata.uid) for reader in (world.read(), fresh.read(world.now))]
            assert len({reason and reason.reason for reason in reasons}) == 1, "the reasons differ"
            assert bool(reasons[0]) == each.gated, "a pod waits with no reason"
        return None

    def come_to_rest(self):
        """Nothing ends, and every victim is made again. Evictions must stop."""
        for _ in range(25):
            self.world.advance(30)
            self.check()
            if not self.replace_victims():
                return
            self.check()
        raise AssertionError("evictions go on for ever")
