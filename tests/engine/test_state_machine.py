"""The engine against a plain recount, under random pods, gangs, resizes, edits and restarts."""

from collections import Counter
from itertools import count

import msgspec
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpuquota._api.names import GANG
from gpuquota._engine import Eviction, Release
from tests.builders import GI, gang, mixed_fleet, namespace, pod, quota
from tests.world import World

VRAM = {"h100": 80, "a100": 40, "l4": 24}
TEAMS = ["a", "b"]
GUARANTEE = 2
anything = st.integers(0, 10**6)


class Checked(World):
    """Knows, without the engine, what every pod holds."""

    def __init__(self, *manifests):
        self.granted = {}
        super().__init__(*manifests)

    def manifests(self, kind="Pod"):
        return {name: each for (of, name), each in self.objects.items() if of == kind}

    def holding(self):
        def ended(each):
            unbound_and_deleted = "deletionTimestamp" in each["metadata"] and "nodeName" not in each["spec"]
            return unbound_and_deleted or each.get("status", {}).get("phase") == "Succeeded"

        started = self.started
        return {name: each for name, each in self.manifests().items() if name in started and not ended(each)}

    def nodes_for(self, name):
        bound = self.objects["Pod", name]["spec"].get("nodeName")
        return [bound] if bound else sorted(self.pinned_to(name) & VRAM.keys())

    def cost(self, name, nodes):
        manifest = self.objects["Pod", name]
        resources = manifest["spec"]["containers"][0]["resources"]
        gpus = int(resources["limits"]["nvidia.com/gpu"])
        in_force = [
            int(each["allocatedResources"]["cpu"]) for each in manifest.get("status", {}).get("containerStatuses", ())
        ]
        cpu = max(int(resources["requests"]["cpu"]), *in_force, self.granted.get(name, 0))
        return Counter(gpus=gpus, vram=gpus * max(VRAM[each] for each in nodes), h100=gpus * ("h100" in nodes), cpu=cpu)

    def recount(self, scope):
        inside = (name for name, each in self.holding().items() if scope in ("pool", each["metadata"]["namespace"]))
        return sum((self.cost(name, self.nodes_for(name)) for name in inside), Counter())

    def caps(self, scope):
        spec = self.objects["GPUQuota", scope]["spec"]
        return {
            "gpus": spec["gpuCount"],
            "vram": spec["vramBytes"] // GI,
            "h100": spec["models"][0]["gpuCount"],
            "cpu": spec["hard"]["cpu"],
        }

    def totals(self):
        return {scope: self.recount(scope) for scope in ("pool", *TEAMS)}

    def step(self):
        if len(self.manifests("GPUQuota")) < 3:
            return
        before = self.totals()
        super().step()
        for name in self.manifests("ResizeRequest").keys() & self.holding().keys():
            if grant := self.grant(name):
                self.granted[name] = grant.requests_cpu // 1000
                self.objects["ResizeRequest", name]["status"] = {"grant": msgspec.to_builtins(grant)}
        for scope, used in self.totals().items():
            for limit, cap in self.caps(scope).items():
                assert used[limit] <= max(cap, before[scope][limit]), f"{scope} went over {limit}"

    def carry_out(self, decision):
        if isinstance(decision, Eviction):
            staying = {
                name: each for name, each in self.holding().items() if "deletionTimestamp" not in each["metadata"]
            }
            victims = {each.metadata.name for each in decision.pods}
            for victim in decision.pods:
                team, label = victim.metadata.namespace, victim.metadata.labels.get(GANG)
                assert self.recount(team)["gpus"] > GUARANTEE, "a team within its guarantee lost a pod"
                assert (
                    not label
                    or {n for n, each in staying.items() if each["metadata"].get("labels", {}).get(GANG) == label}
                    <= victims
                )
        assert not isinstance(decision, Release) or decision.pod.metadata.name not in self.started
        super().carry_out(decision)


class Machine(RuleBasedStateMachine):
    @initialize(
        caps=st.lists(
            st.tuples(st.integers(3, 8), st.integers(80, 500), st.integers(0, 3), st.integers(4, 16)),
            min_size=3,
            max_size=3,
        ),
        backfill=st.sampled_from([0, 20, 10**6]),
        guarantee=st.sampled_from([GUARANTEE, None]),
    )
    def start(self, caps, backfill, guarantee):
        def capped(name, gpus, vram, h100, cpu, **fields):
            models = [{"model": "h100", "gpuCount": h100}]
            return quota(
                gpus, name, vramBytes=vram * GI, models=models, hard={"cpu": cpu}, backfillSeconds=backfill, **fields
            )

        teams = [
            capped(name, *each, ns=name, guaranteedGPUCount=guarantee)
            for name, each in zip(TEAMS, caps[1:], strict=True)
        ]
        self.world = Checked(*mixed_fleet(), *map(namespace, TEAMS), capped("pool", *caps[0], selector={}), *teams)
        self.names = count()

    def choose(self, names, index):
        return sorted(names)[index % len(names)] if names else None

    @rule(team=st.sampled_from(TEAMS), gpus=st.integers(1, 3), cpu=st.integers(1, 4), priority=st.sampled_from([1, 2]))
    def create(self, team, gpus, cpu, priority):
        self.world.add(
            pod(
                f"pod-{next(self.names)}",
                gpus,
                ns=team,
                requests={"cpu": cpu},
                priority=priority,
                priorityClassName="class",
            )
        )

    @rule(team=st.sampled_from(TEAMS), size=st.integers(2, 3))
    def create_gang(self, team, size):
        members = gang(f"gang-{next(self.names)}", size, ns=team, requests={"cpu": 1})
        for each in members:
            self.world.add(each)

    @rule(index=anything, node=anything)
    def bind(self, index, node):
        if name := self.choose(
            [
                n
                for n, each in self.world.holding().items()
                if "nodeName" not in each["spec"] and "deletionTimestamp" not in each["metadata"]
            ],
            index,
        ):
            self.world.bind(name, self.choose(self.world.nodes_for(name), node))
            self.world.confirm(name)

    @rule(index=anything, finish=st.booleans())
    def end(self, index, finish):
        if name := self.choose(self.world.manifests(), index):
            if finish and name in self.world.started:
                self.world.edit("Pod", name, status={"phase": "Succeeded"})
            else:
                self.world.delete(name)

    def running(self):
        return [name for name, each in self.world.holding().items() if "containerStatuses" in each.get("status", {})]

    @rule(index=anything, cpu=st.integers(1, 8))
    def resize(self, index, cpu):
        if name := self.choose(self.running(), index):
            if cpu > int(self.world.objects["Pod", name]["spec"]["containers"][0]["resources"]["requests"]["cpu"]):
                self.world.ask_resize(name, cpu)
            else:
                self.land(name, cpu)

    @rule(index=anything)
    def use_a_grant(self, index):
        if name := self.choose(self.world.granted.keys() & self.running(), index):
            self.land(name, self.world.granted[name])

    def land(self, name, cpu):
        self.world.granted.pop(name, None)
        if request := self.world.objects.pop(("ResizeRequest", name), None):
            self.world.engine.discard(self.world.engine.state.resize_requests[request["spec"]["podUID"]])
        self.world.resize(name, cpu)

    @rule(index=anything)
    def confirm(self, index):
        if name := self.choose(self.running(), index):
            self.world.confirm(name)

    @rule(scope=st.sampled_from(["pool", *TEAMS]), gpus=st.integers(0, 8))
    def edit_quota(self, scope, gpus):
        self.world.edit("GPUQuota", scope, spec={"gpuCount": gpus})

    @rule(seconds=st.integers(1, 30))
    def wait(self, seconds):
        self.world.advance(seconds)

    @rule()
    def restart(self):
        self.world.restart()

    @invariant()
    def usage_equals_a_recount(self):
        for scope, used in self.world.totals().items():
            status = self.world.status(scope)
            ours = (
                status.used_gpu_count,
                status.used_vram_bytes // GI,
                int(status.used["models[h100]"]),
                int(status.used["requests.cpu"]),
            )
            assert ours == (used["gpus"], used["vram"], used["h100"], used["cpu"])
        assert not any(self.world.engine.recount(lambda: self.world.now))

    @invariant()
    def every_waiting_pod_has_a_reason_and_one_that_fits_waits_only_for_its_turn(self):
        world = self.world
        totals = world.totals()
        started = world.started
        waiting = {name: each for name, each in world.manifests().items() if name not in started}
        for name, each in waiting.items():
            reason = world.wait_reason(name).reason
            fits = any(
                all(
                    not need or totals[scope][limit] + need <= world.caps(scope)[limit]
                    for scope in ("pool", each["metadata"]["namespace"])
                    for limit, need in world.cost(name, [node]).items()
                )
                for node in VRAM
            )
            if GANG not in each["metadata"].get("labels", {}):
                assert not fits or (reason == "HeldBack" and len(waiting) > 1), f"{name} fits, and waits as {reason}"

    @invariant()
    def a_fresh_look_releases_nothing(self):
        self.world.engine.queue.wake_all()
        assert not [
            each
            for each in self.world.engine.decide(self.world.now)
            if isinstance(each, Release) or self.world.carry_out(each)
        ]
        self.world.step()

    @invariant()
    def gangs_start_whole(self):
        members = {}
        for name, each in self.world.manifests().items():
            members.setdefault(each["metadata"].get("labels", {}).get(GANG), []).append(name in self.world.releases)
        assert all(len(set(released)) == 1 for label, released in members.items() if label)


TestEngine = Machine.TestCase
TestEngine.settings = settings(
    max_examples=100,
    stateful_step_count=40,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
