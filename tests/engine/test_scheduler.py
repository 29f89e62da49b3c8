"""The simulated scheduler, where no jobs file can steer it."""

from gpuquota._sandbox.fleet import H100, plugin_node
from gpuquota._simulation.nodes import gpu_nodes
from gpuquota._simulation.scheduler import Scheduler
from tests.builders import pod
from tests.world import World


def test_a_preferred_node_fills_before_pods_spill_over():
    on_b = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
    affinity = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": on_b}]}
    }
    names = [f"p{index}" for index in range(5)]
    world = World(plugin_node("a", H100, 8), plugin_node("b", H100, 8), *(pod(n, 4, affinity=affinity) for n in names))
    objects = world.simulation.objects
    scheduler = Scheduler(world.simulation, gpu_nodes(list(objects.values()), world.config), [])
    for name in names:
        scheduler.add(world.uid(name))
    assert [node for _, node in scheduler.schedule()] == ["b", "b", "a", "a"]
    assert objects[world.uid("p4")].condition("PodScheduled").reason == "Unschedulable"
    scheduler.remove(world.uid("p2"))
    assert list(scheduler.schedule()) == [(world.uid("p4"), "a")]
    assert objects[world.uid("p4")].bound_at == world.now + 1
