"""One seeded history with departments, guarantees of models, fair share and overrides.

The engine is held against a fresh one, and against the rules of docs/sharing.md, which are worked out here from the
manifests alone.
"""

import random
from collections import Counter
from itertools import count

from gpuquota._api.meta import timestamp
from gpuquota._api.names import GANG
from gpuquota._engine import Engine, Eviction
from gpuquota._sandbox.fleet import H100, L4, plugin_node
from tests.builders import ON_H100, ON_L4, gang, namespace, pod, quota
from tests.differential.node_history import NodeHistory, gpus_of
from tests.world import START, World, typed

# Each team's quotas that may have a guarantee, the narrowest first.
CHAINS = {
    "a": ["a", "research", "division"],
    "b": ["b", "research", "division"],
    "c": ["c", "division"],
    "d": ["d"],
}
CARDS = {"h100": H100, "l4": L4}


class SharingHistory(NodeHistory):
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.cards = {f"n{index}": list(CARDS)[index % 2] for index in range(rng.choice([2, 4, 6]))}
        self.sizes = {name: rng.choice([2, 4, 4]) for name in self.cards}
        self.fixed, total = rng.random() < 0.6, sum(self.sizes.values())
        common = {"capacity": "Fixed" if self.fixed else "Elastic", "backfillSeconds": rng.choice([0, 20, 10**6])}

        def shares(most):
            spec = {"guaranteedGPUCount": rng.randint(0, most)} if rng.random() < 0.8 else {}
            if not spec or rng.random() < 0.4:
                spec["models"] = [
                    {"model": rng.choice(list(CARDS)), "guaranteedGPUCount": rng.randint(1, max(most, 1))}
                ]
            if rng.random() < 0.2:
                start = START + rng.randint(0, 100)
                moments = {
                    "from": timestamp(start).isoformat(),
                    "until": timestamp(start + rng.randint(1, 90)).isoformat(),
                }
                spec["overrides"] = [moments | {"guaranteedGPUCount": rng.randint(0, most + 1)}]
            return spec | {"preemption": "LowerPriority" if rng.random() < 0.15 else "Never"}

        def fair_share(**fields):
            return {"fairShare": {"halfLifeSeconds": rng.choice([100, 3600]), **fields}} if rng.random() < 0.4 else {}

        def wider(name, **spec):
            selector = {"matchLabels": {name: "yes"}}
            return quota(total, name, "admin", selector=selector, selectorTarget="Namespaces", **common, **spec)

        per_model = [{"model": card, "gpuCount": self.gpus_on(card)} for card in CARDS] * (not self.fixed)
        quotas = [
            quota(total - rng.choice([0, 0, 1]), "pool", "admin", selector={}, models=per_model, **common, **fair_share()),
            *([wider("research", **shares(total // 2), **fair_share())] if rng.random() < 0.8 else []),
            *([wider("division", **shares(total * 3 // 4))] if rng.random() < 0.4 else []),
            *(
                quota(total, team, team, weight=rng.choice([1, 2]), **common, **shares(total // 4), **fair_share(byLabel="user"))
                for team in CHAINS
            ),
        ]  # fmt: skip
        nodes = [plugin_node(name, CARDS[self.cards[name]], size) for name, size in self.sizes.items()]
        spaces = [namespace(team, dict.fromkeys(chain, "yes")) for team, chain in CHAINS.items()]
        self.world = World(*nodes, *spaces, *quotas, priorityTiers={"low": "low", "high": "high"})
        self.serials, self.counts, self.shapes = count(), Counter(), {}
        self.judged = 0

    def gpus_on(self, card):
        return sum(size for name, size in self.sizes.items() if self.cards[name] == card)

    def cordon(self):
        """Edits a weight instead, since nothing here should turn on a pin that has been stranded."""
        self.world.edit("GPUQuota", self.rng.choice(list(CHAINS)), spec={"weight": self.rng.choice([0.5, 1, 3])})

    def create(self, shape=None):
        rng, name = self.rng, f"job{next(self.serials)}"
        size, fields = self.shapes[name] = shape or (
            rng.choice([1, 1, 1, 1, 2]),
            {
                "gpus": rng.choice([1, 1, 1, 2]),
                "ns": rng.choice(list(CHAINS)),
                "nodeSelector": rng.choice([{}, {}, ON_H100, ON_L4]),
                "priorityClassName": rng.choice(["low", "low", "high"]),
            },
        )
        alone = [pod(name, labels={"user": rng.choice("xy")}, **fields)]
        self.world.add(*(gang(name, size, **fields) if size > 1 else alone))

    def schedule(self):
        """Returns whether it bound a pod."""
        world = self.world
        for each in world.pods():
            if not (each.gated or each.spec.node_name or each.metadata.deletion_timestamp):
                name, used = each.metadata.name, Counter()
                for other in world.pods():
                    used[other.spec.node_name] += gpus_of(other)
                usable = (n for n, host in world.read().cluster.fleet.hosts.items() if host.selected_by(each.spec))
                free = [node for node in usable if used[node] + gpus_of(each) <= self.sizes[node]]
                assert world.meant_for(name) in free or not self.fixed, "a node is overfull"
                if free:
                    world.bind(name, world.meant_for(name) if world.meant_for(name) in free else free[0])
                    self.counts["releases"] += 1
                    return True
                if not each.condition("PodScheduled"):
                    world.find_no_node(name)
        return False

    def guarantees(self, team):
        """Those over a team that are in force, as (quota, model or None, amount)."""
        for name in CHAINS[team]:
            if manifest := self.world.objects.get(("GPUQuota", name)):
                spec = typed(manifest).spec
                boosts = (
                    e.guaranteed_gpu_count for e in spec.overrides if e.moments[0] <= self.world.now < e.moments[1]
                )
                if (overall := next(boosts, spec.guaranteed_gpu_count)) is not None:
                    yield name, None, overall
                yield from ((name, each.model, each.guaranteed_gpu_count) for each in spec.models)

    def held(self, pods, name, model):
        mine = (each for each in pods if name in CHAINS[each.metadata.namespace])
        return sum(gpus_of(each) for each in mine if model in (None, self.cards.get(each.spec.node_name, model)))

    def judge_evictions(self, overrides_moved):
        """A victim was above each guarantee that it does not share with its evictor, and that stands against it."""
        world = self.world
        evictions = [each for each in world.decisions[self.judged :] if isinstance(each, Eviction) and each.cause]
        self.judged = len(world.decisions)
        released = [each for each in world.pods() if not each.gated]
        for eviction in [] if overrides_moved else evictions:
            theirs = CHAINS[eviction.cause.metadata.namespace]
            for victim in (each for each in eviction.pods if each.spec.node_name):
                card, ours = self.cards[victim.spec.node_name], CHAINS[victim.metadata.namespace]
                cards = {
                    self.cards.get(e.spec.node_name, card)
                    for e in eviction.pods
                    if self.job_of(e) == self.job_of(victim)
                }
                owned = {
                    model for name, model, _ in self.guarantees(eviction.cause.metadata.namespace) if name not in ours
                }
                for name, model, amount in self.guarantees(victim.metadata.namespace):
                    if name not in theirs and (model == card or (model is None and not owned & cards)):
                        assert self.held(released, name, model) > amount, f"{victim.key} was within {name}'s guarantee"
                self.counts["judged evictions"] += 1

    @staticmethod
    def job_of(each):
        return each.metadata.labels.get(GANG, each.metadata.name)

    def wait(self):
        self.world.advance(self.rng.choice([1, 5, 30]))
        self.judge_evictions(overrides_moved=True)

    def replace_victims(self):
        victims = super().replace_victims()
        self.judge_evictions(overrides_moved=True)  # Those evicted meanwhile may be gone already.
        return victims

    def check(self):
        world = self.world
        while self.schedule():
            pass
        self.judge_evictions(overrides_moved=False)
        fresh = Engine(world.config)
        for manifest in world.objects.values():
            fresh.store(typed(manifest))
        fresh.lead()
        decisions = fresh.step(world.now).decisions
        if any(each.metadata.deletion_timestamp or not (each.gated or each.spec.node_name) for each in world.pods()):
            return  # Who is nominated for which node is kept only in memory.
        assert not decisions, "something is stuck"
        old, new = world.read(), fresh.read(world.now)
        assert old.queue() == new.queue(), "the orders differ"
        for each in world.pods():
            reasons = {(reason := r.wait_reason(each.metadata.uid)) and reason.reason for r in (old, new)}
            assert len(reasons) == 1, "the reasons differ"
        self.counts["comparisons"] += 1

    def come_to_rest(self):
        self.world.advance(200)  # past every override
        self.judge_evictions(overrides_moved=True)
        super().come_to_rest()
