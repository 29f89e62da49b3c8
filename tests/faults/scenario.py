"""A seeded fleet and its quotas, with every rule on somewhere."""

from gpuquota._api.meta import rfc3339
from gpuquota._sandbox.fleet import H100, L4, plugin_node
from tests.builders import budget, namespace, quota
from tests.world import START, typed

TEAMS = ["a", "b", "c"]
DEPARTMENT = ["a", "b"]
CARDS = {"h100": H100, "l4": L4}


def stored(manifest):
    manifest["metadata"].setdefault("uid", f"{manifest['kind']} {manifest['metadata']['name']}")
    return typed(manifest)


def objects(rng):
    sizes = [rng.choice([2, 4, 4]) for _ in range(rng.choice([2, 3, 4]))]
    total, capacity = sum(sizes), rng.choice(["Fixed", "Elastic"])
    common = {"capacity": capacity, "backfillSeconds": rng.choice([0, 20, 300])}

    def sometimes(chance, **fields):
        return fields if rng.random() < chance else {}

    def team(name):
        start = START + rng.randint(0, 600)
        override = {"from": rfc3339(start), "until": rfc3339(start + rng.randint(1, 300)), "gpuCount": total // 2}
        model = {"model": rng.choice(list(CARDS)), "guaranteedGPUCount": rng.randint(1, 2)}
        spec = {
            **sometimes(0.9, guaranteedGPUCount=rng.randint(0, total // 3)),
            **sometimes(0.3, models=[model | sometimes(0.5, gpuCount=rng.randint(2, 4))]),
            **sometimes(0.3, overrides=[override]),
            **sometimes(0.3, fairShare={"byLabel": "user"}),
            **sometimes(0.3, weight=2),
            **sometimes(0.2, preemption="LowerPriority"),
            **sometimes(0.2, perLabel={"key": "user", "gpuCount": 4}),
            **sometimes(0.3, maxRunSeconds=150),
            **sometimes(0.3, minRunSeconds=25),
            **sometimes(0.5, noticeSeconds=rng.choice([10, 40])),
            **sometimes(0.4, idleSeconds=20),
            **sometimes(0.3, costBudgetRef=name),
        }
        yield namespace(name, {"department": "yes"} if name in DEPARTMENT else None)
        yield quota(rng.randint(4, total + 2), name, name, namespaceRef=name, **common, **spec)
        if "costBudgetRef" in spec:
            when = rng.choice(["Hold", "Evict"])
            yield budget(rng.randint(2, 10), name, name, gpuRates=[{"usdPerHour": 36}], whenExhausted=when)

    manifests = [plugin_node(f"n{index}", [H100, L4][index % 2], size) for index, size in enumerate(sizes)]
    manifests += (each for name in TEAMS for each in team(name))
    fair_share = sometimes(0.5, fairShare={"halfLifeSeconds": 3600})
    manifests.append(quota(total - rng.choice([0, 0, 1]), "pool", "admin", selector={}, **common, **fair_share))
    if rng.random() < 0.5:
        scope = {"selector": {"matchLabels": {"department": "yes"}}, "selectorTarget": "Namespaces"}
        manifests.append(quota(total, "department", "admin", guaranteedGPUCount=total * 2 // 3, **scope, **common))
    return map(stored, manifests)
