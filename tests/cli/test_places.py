"""Places in the queue count only the work that competes."""

from gpuquota._views.places import places
from tests.builders import gang, gpu_nodes, mixed_fleet, namespace, pod, quota
from tests.world import World


def placed(world):
    reader = world.read()
    return {reader.cluster.pods[each.uid].metadata.name: place for each, place in places(reader)}


def two_full_teams(pool):
    teams = [each for name in "ab" for each in (namespace(name), quota(2, name, name), pod(f"{name}-runs", 2, ns=name))]
    world = World(*mixed_fleet(), quota(pool, "pool", selector={}), *teams)
    for name in ("a1", "b1", "a2", "b2"):
        world.advance(1)
        world.add(pod(name, ns=name[0]))
    return world


def test_a_pool_with_room_puts_no_other_team_ahead():
    assert placed(two_full_teams(pool=8)) == {"a1": 1, "b1": 1, "a2": 2, "b2": 2}


def test_all_compete_for_a_full_pool():
    assert placed(two_full_teams(pool=4)) == {"a1": 1, "b1": 2, "a2": 3, "b2": 4}


def test_a_gang_has_one_place():
    world = World(*mixed_fleet(), quota(2), pod("runs", 2), *gang("g", 2))
    world.advance(1)
    world.add(pod("last"))
    assert placed(world) == {"g-0": 1, "g-1": 1, "last": 2}


def test_teams_with_no_quota_in_common_compete_for_nodes():
    teams = [each for name in "ab" for each in (namespace(name), quota(8, name, name, capacity="Fixed"))]
    world = World(*gpu_nodes(1, 2), *teams, pod("runs", 2, ns="a"))
    for name in ("a1", "b1"):
        world.advance(1)
        world.add(pod(name, ns=name[0]))
    assert placed(world) == {"a1": 1, "b1": 2}
