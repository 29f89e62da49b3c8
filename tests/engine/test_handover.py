"""The time between a decision and its write: late writes, failed writes and changes of leader."""

from gpuquota._api.resize import PodSize
from tests.builders import cpu_pod, mixed_fleet, namespace, pod, quota
from tests.world import World, typed


def about_to_release(*names):
    """A quota with room for one, whose engine has not been asked yet."""
    world = World(*mixed_fleet(), quota(0), *map(pod, names))
    world.objects["GPUQuota", "quota"]["spec"]["gpuCount"] = 1
    world.store(world.objects["GPUQuota", "quota"])
    return world


def test_a_late_failure_does_not_undo_a_newer_release():
    world = about_to_release("a", "b")
    (first,) = world.decide()
    world.fail(first)
    world.store(world.objects["Node", "l4"] | {"status": {}})
    (second,) = world.decide()
    assert second.pod.metadata.name == "a"

    world.fail(first, "it timed out long ago")
    assert world.decide() == []
    assert world.used()[0] == "1"


def test_a_new_term_forgets_releases_that_never_landed():
    world = about_to_release("a")
    assert len(world.decide()) == 1
    world.follow()
    world.lead()
    assert world.started == {"a"}


def test_a_grant_is_for_one_generation_of_the_pod():
    world = World(quota(0, hard={"cpu": 8}), cpu_pod("a", 2))
    world.ask_resize("a", 4)
    grant, size = world.grant("a"), PodSize.of(typed(cpu_pod("a", 4)))
    assert world.grant_allows(grant, "a", size)
    world.resize("a", 1)
    assert not world.grant_allows(grant, "a", size)


def test_a_relabelled_namespace_comes_under_other_quotas():
    by_label = quota(0, selector={"matchLabels": {"tier": "free"}}, selectorTarget="Namespaces")
    world = World(*mixed_fleet(), by_label, pod("before"))
    world.add(namespace("team", {"tier": "free"}), pod("after"))
    assert world.started == {"before"}
    assert world.used()[0] == "1"
