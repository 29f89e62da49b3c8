"""What a bound pod holds does not change because its objects stop showing it."""

import pytest

from gpuquota._api.names import BOUND_CHARGE
from gpuquota._sandbox.fleet import A100, H100, L4, plugin_node
from tests.builders import PRODUCT, cpu_pod, mixed_fleet, pod, quota
from tests.world import World

ON_A100 = {PRODUCT: plugin_node("", A100, 1)["metadata"]["labels"][PRODUCT]}


def capped(**holder):
    world = World(*mixed_fleet(), quota(9, models=[{"model": "A100", "gpuCount": 2}]), pod("holder", 2, **holder))
    world.bind("holder", "a100")
    world.add(plugin_node("other-a100", A100, 8), pod("waits", 2, nodeSelector=ON_A100))
    return world


def relabel(world, card):
    labels = plugin_node("a100", card, 1)["metadata"]["labels"] if card else {}
    world.objects["Node", "a100"]["metadata"]["labels"] = labels
    world.store(world.objects["Node", "a100"])


@pytest.mark.parametrize("card", [L4, ("Unheard-Of", 1024), None])
@pytest.mark.parametrize("holder", [{}, {"nodeSelector": ON_A100}], ids=["any card", "selects its card"])
def test_a_label_that_flips_changes_no_charge_even_across_a_restart(card, holder):
    world = capped(**holder)
    used = world.status().used
    for change in (lambda: relabel(world, card), world.restart, lambda: relabel(world, A100), world.restart):
        change()
        world.step()
        assert world.started == {"holder"}
        assert world.status().used == used


def test_a_label_that_flips_while_no_manager_runs_frees_nothing_that_the_pod_selected():
    world = capped(nodeSelector=ON_A100)
    relabel(world, L4)
    world.restart()
    assert world.started == {"holder"}


def test_nothing_is_written_while_the_labels_hold():
    assert BOUND_CHARGE not in capped().objects["Pod", "holder"]["metadata"]["annotations"]


def test_a_pod_on_a_card_that_joined_after_its_release_is_charged_for_that_card():
    world = World(plugin_node("l4", L4, 1), quota(9), pod("p"), plugin_node("h100", H100, 1))
    world.add(plugin_node("late", A100, 1))
    world.bind("p", "late")
    world.restart()
    assert world.used() == ("1", "40Gi")


def test_a_label_that_arrives_late_is_read():
    world = World(plugin_node("n", A100, 1) | {"metadata": {"name": "n"}}, quota(9), pod("p"))
    world.bind("p", "n")
    world.add(plugin_node("n", A100, 1))
    assert world.used() == ("1", "40Gi")


@pytest.mark.parametrize("restart", [False, True])
def test_an_unstarted_container_is_charged_what_it_may_still_start_at(restart):
    world = World(*mixed_fleet(), quota(0, hard={"cpu": "400m"}), cpu_pod("first", "400m"), cpu_pod("second", "300m"))
    world.bind("first", "cpu")
    world.resize("first", "100m")
    if restart:
        world.restart()
    assert world.started == {"first"}
    world.confirm("first")
    assert world.started == {"first", "second"}


def test_a_pod_with_no_node_yet_shrinks_at_once():
    world = World(*mixed_fleet(), quota(0, hard={"cpu": "400m"}), cpu_pod("first", "400m"), cpu_pod("second", "300m"))
    world.resize("first", "100m")
    assert world.started == {"first", "second"}


def test_a_label_that_flips_just_before_the_binding_is_seen_frees_nothing():
    world = World(*mixed_fleet(), quota(9, models=[{"model": "A100", "gpuCount": 2}]), plugin_node("other", A100, 8))
    world.add(*(pod(name, 2, nodeSelector=ON_A100) for name in ("holder", "waits")))
    relabel(world, L4)
    world.bind("holder", "a100")
    assert world.started == {"holder"}
