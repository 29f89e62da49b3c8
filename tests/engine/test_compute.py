import pytest

from gpuquota._api.resize import PodSize
from gpuquota._sandbox.fleet import device_class, node, resource_slice
from tests.builders import ask, budget, claim, claim_pod, container, cpu_pod, mixed_fleet, pod, quota
from tests.world import World, typed

HARD = {"requests.cpu": "10"}


def cpu(world):
    return world.status().used["requests.cpu"]


def sized(name, cores, **fields):
    return container(name, requests={"cpu": cores}, **fields)


@pytest.mark.parametrize(
    ("spec", "used"),
    [
        ({"containers": [container()]}, "0"),
        ({"containers": [sized("a", "500m"), sized("b", 1)]}, "1500m"),
        (
            {"containers": [sized("a", 1)], "initContainers": [sized("s", 1, restartPolicy="Always"), sized("i", 3)]},
            "4",
        ),
        ({"containers": [sized("a", 1)], "overhead": {"cpu": "250m"}}, "1250m"),
        ({"containers": [sized("a", 1)], "resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "1"}}, "4"),
    ],
)
def test_a_pods_requests(spec, used):
    assert cpu(World(quota(0, hard=HARD), pod("p", 0, **spec))) == used


def test_a_missing_limit_is_unknown_only_under_a_cap_on_limits():
    world = World(
        quota(0, hard={"limits.memory": "1Gi"}),
        pod("none", 0),
        pod("whole", 0, resources={"limits": {"memory": "1Gi"}}),
    )
    assert world.started == {"whole"}
    assert "no memory limit" in world.wait_reason("none").message


def test_other_fields_leave_a_cpu_only_pod_alone():
    world = World(
        quota(0, hard={"cpu": 1}, minPriority="critical", costBudgetRef="absent"), cpu_pod("a", 1), cpu_pod("b", 1)
    )
    assert world.started == {"a"}


@pytest.mark.parametrize(
    ("mapping", "status", "before", "after"),
    [
        (
            {"nodeAllocatableResourceMappings": {"cpu": {"capacityKey": "cores", "allocationMultiplier": "2"}}},
            {"resources": {"cpu": "3"}},
            "5", "4",
        ),
        (
            {"nodeAllocatableResources": {"cpu": {"mapping": {"deviceMultiplier": "3"}, "overhead": {"perPod": "1"}}}},
            {"containers": ["a", "b"], "mapping": [{"name": "cpu", "quantity": "3"}], "overhead": [{"name": "cpu", "perPod": "1", "perContainer": "1"}]},
            "5", "7",
        ),
    ],
    ids=["1.36", "1.37"],
)  # fmt: skip
def test_cpu_through_claims(mapping, status, before, after):
    device = {"name": "d", "allowMultipleAllocations": True, "capacity": {"cores": {"value": "64"}}, **mapping}
    hardware = [node("n"), resource_slice("n", [device], "cpu.io"), device_class("cpu", "true")]
    request = ask(device_class="cpu", capacity={"requests": {"cores": "2"}})
    world = World(*hardware, quota(0, hard=HARD), claim("c", request), claim_pod("p", claim="c", requests={"cpu": 1}))
    assert cpu(world) == before
    world.add(claim("d", request), claim_pod("over", claim="d", requests={"cpu": 2}))
    assert world.started == {"p"}
    world.delete("over")
    world.edit("Pod", "p", status={"nodeAllocatableResourceClaimStatuses": [status]})
    assert cpu(world) == after


def running(**cores):
    world = World(
        *mixed_fleet(), quota(8, hard=HARD, backfillSeconds=0), *(cpu_pod(name, n) for name, n in cores.items())
    )
    for name in cores:
        world.bind(name, "cpu")
        world.confirm(name)
    return world


def preview(world, name, cores):
    old = typed(world.objects["Pod", name])
    return world.read().preview_resize(old, PodSize.of(typed(cpu_pod(name, cores))))


def test_of_two_that_grow_at_once_one_is_granted():
    world = running(a=4, b=4)
    world.ask_resize("a", 6)
    world.ask_resize("b", 6)
    assert (bool(world.grant("a")), world.resize_reason("b").reason, cpu(world)) == (True, "QuotaExceeded", "10")
    world.resize("a", 6)
    assert (world.grant("a"), cpu(world)) == (None, "10")


def test_a_shrink_frees_room_once_confirmed_and_growing_back_is_counted_once():
    world = running(a=8)
    world.resize("a", 2)
    assert (cpu(world), preview(world, "a", 8).needs_room) == ("8", False)
    world.confirm("a")
    assert (cpu(world), preview(world, "a", 8).needs_room) == ("2", True)
    world.ask_resize("a", 8)
    world.resize("a", 8)
    assert cpu(world) == "8"


@pytest.mark.parametrize(("reason", "used"), [("Infeasible", "2"), ("Deferred", "9")])
def test_an_infeasible_size_is_not_charged_and_does_not_make_the_next_one_free(reason, used):
    world = running(a=2)
    world.resize("a", 9)
    pending = {"type": "PodResizePending", "status": "True", "reason": reason, "observedGeneration": 2}
    world.edit("Pod", "a", status={"conditions": [pending]})
    assert (cpu(world), preview(world, "a", 8).needs_room) == (used, reason == "Infeasible")
    world.edit("Pod", "a", metadata={"generation": 3})  # some other edit of its spec
    assert preview(world, "a", 8).needs_room == (reason == "Infeasible")
    world.resize("a", 8)
    assert cpu(world) == "8"


def test_a_held_resize_queues_with_pods_but_holds_none_back():
    world = running(a=4, b=4)
    world.ask_resize("a", 8)
    world.advance(1)
    world.add(cpu_pod("small", 1), cpu_pod("later", 4))
    assert "small" in world.started
    world.delete("b")
    assert (bool(world.grant("a")), "later" in world.started) == (True, False)


def test_a_grant_stays_charged_when_its_request_is_replaced():
    world = running(a=2)
    world.ask_resize("a", 9)
    world.ask_resize("a", 3)
    assert cpu(world) == "9"


def test_an_exhausted_budget_holds_a_gpu_pods_growth():
    world = World(
        *mixed_fleet(),
        budget(1, gpuRates=[{"usdPerHour": 1}]),
        quota(1, costBudgetRef="budget"),
        cpu_pod("p", 1, gpus=1),
    )
    world.bind("p", "l4")
    assert not preview(world, "p", 2).needs_room
    world.advance(3600)
    world.ask_resize("p", 2)
    assert (world.resize_reason("p").reason, preview(world, "p", "500m").needs_room) == ("BudgetExhausted", False)
    world.edit("CostBudget", "budget", spec={"limitUSD": 2})
    assert world.grant("p")


@pytest.mark.parametrize(
    ("cores", "reason", "words"),
    [(9, "QuotaExceeded", "the increase needs 5"), (11, "NeverFits", "the resized pod needs 11")],
)
def test_a_held_resize_says_whether_waiting_can_help(cores, reason, words):
    world = World(quota(0, hard=HARD), cpu_pod("a", 4), cpu_pod("b", 4))
    world.ask_resize("a", cores)
    assert (world.resize_reason("a").reason, words in world.resize_reason("a").message) == (reason, True)
