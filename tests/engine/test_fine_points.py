"""The edges of the rules for guarantees, fair share, time and gangs."""

import pytest

from gpuquota._api.meta import timestamp
from gpuquota._api.names import EVICT_AT
from gpuquota._sandbox.fleet import A100, H100, L4, plugin_node
from tests.builders import ON_H100, PRODUCT, gang, gpu_nodes, namespace, pod, quota
from tests.engine.test_fair_share import BY_USER, HOUR, of, order, past_use
from tests.engine.test_gang_life import OF_THREE, end, preempt
from tests.engine.test_guarantees import OWNS_H100, fill, research, team, two_models
from tests.engine.test_idle import running
from tests.engine.test_time_rules import lending, warned
from tests.frameworks import again, pytorch_job, stateful_set
from tests.world import World


@pytest.mark.parametrize(("theirs", "sentences"), [(1, 1), (2, 0)])
def test_only_borrowers_are_said_to_delay_a_guarantee(theirs, sentences):
    world = lending(minRunSeconds=100)
    world.edit("GPUQuota", "theirs", spec={"guaranteedGPUCount": theirs})
    world.add(pod("owed"))
    assert len(world.read().delays(world.uid("owed"))) == sentences


def test_a_departments_own_pods_are_safe_from_its_teams_while_it_has_room():
    world = research()
    world.add(namespace("none"), namespace("direct", {"research": "yes"}))
    fill(world, "none", 4, "n0")
    fill(world, "none", 1, "n1", first=4)
    fill(world, "direct", 3, "n1")
    world.add(pod("b-0", ns="b"))
    assert world.evicted == []


def test_a_teams_own_guarantee_goes_before_an_older_claim_on_its_departments():
    world = research()
    world.add(namespace("none"), pod("x", 4, "none"), pod("y", 2, "none"), pod("a-0", ns="a"), pod("b-0", ns="b"))
    world.add(pod("wide", 2, "a"), pod("own", ns="b"))
    assert order(world) == ["own", "wide"]


def test_a_pod_that_may_yet_get_another_model_is_not_counted_as_borrowing_this_one():
    one = [{"model": "H100", "guaranteedGPUCount": 1}]
    pool = two_models("Elastic", models=[{"model": "H100", "gpuCount": 2}])
    world = World(*pool, *team("a", models=one), *team("b", models=one))
    world.run(pod("owned", ns="b"), "h100")
    world.add(pod("either", ns="b"))
    world.add(pod("owed", ns="a", nodeSelector=ON_H100))
    assert world.evicted == []
    world.bind("either", "h100")
    assert len(world.evicted) == 1


def test_a_models_guarantee_is_no_right_to_the_other_cards_of_a_gang():
    world = World(*two_models("Fixed"), *team("a", models=OWNS_H100), *team("b", guaranteedGPUCount=0))
    fill(world, "b", 4, "a100")
    first, second = gang("g", 2, ns="a")
    first["spec"]["nodeSelector"], second["spec"]["nodeSelector"] = ON_H100, {PRODUCT: A100[0].replace(" ", "-")}
    world.add(first, second)
    assert (world.wait_reason("g-0").reason, world.evicted) == ("NoNode", [])


def test_an_outage_is_charged_only_for_what_was_held_on_both_sides_of_it():
    world = World(*gpu_nodes(1, 8), quota(8, fairShare=BY_USER), of("x", "stays"), of("x", "goes", 7))
    world.advance(60)
    before = past_use(world)["user=x"]
    del world.objects["Pod", "goes"]
    world.now += HOUR
    world.restart()
    world.advance(60)
    assert past_use(world)["user=x"] - before == pytest.approx(1, abs=0.05)


def test_under_a_short_half_life_what_is_held_now_does_not_outweigh_all_past_use():
    world = World(*gpu_nodes(1, 8), quota(8, fairShare={"halfLifeSeconds": 60, **BY_USER}))
    world.add(of("x", "small"), of("y", "large", 7))
    world.advance(300)
    world.delete("large")
    world.add(of("y", "y", 8), of("x", "x", 8))
    assert order(world) == ["x", "y"]


def test_the_longest_notice_stands_and_is_never_cut_by_rounding():
    world = lending(gpus=1, ours=1, noticeSeconds=10)
    world.add(quota(9, "wider", selector={}, noticeSeconds=60))
    world.advance(0.5)
    world.add(pod("owed"))
    assert warned(world) == {"b0": 61}


def test_a_notice_is_withdrawn_while_its_cause_is_still_terminating():
    world = lending(gpus=1, ours=1, noticeSeconds=60)
    world.add(pod("owed"))
    assert warned(world)
    world.edit("Pod", "owed", metadata={"deletionTimestamp": timestamp(world.now)})
    assert not warned(world)


def test_an_idlers_notice_stands_until_a_new_leader_has_figures():
    world = running(pod("idle", 2), noticeSeconds=60)
    world.quiet("idle")
    world.add(pod("waits"))
    given = world.annotation("idle", EVICT_AT)
    world.restart()
    assert given
    assert world.annotation("idle", EVICT_AT) == given


@pytest.mark.parametrize(("policy", "evicted"), [("PreemptLowerPriority", ["idle"]), ("Never", [])])
def test_a_released_pod_that_never_preempts_takes_no_idle_node(policy, evicted):
    world = running(pod("idle", 2))
    world.edit("GPUQuota", "quota", spec={"gpuCount": 4})
    world.add(pod("waits", preemptionPolicy=policy))
    world.find_no_node("waits")
    world.advance(125)
    world.quiet("idle")
    world.advance(5)
    assert world.evicted == evicted


@pytest.mark.parametrize(("theirs", "evicted"), [(0, ["b0", "b1"]), (1, [])])
def test_a_team_that_loses_an_idle_pod_borrows_that_much_less(theirs, evicted):
    world = lending(idleSeconds=10)
    world.edit("GPUQuota", "theirs", spec={"guaranteedGPUCount": theirs})
    world.advance(20)
    world.quiet("b0")
    world.add(pod("owed", 2))
    assert sorted(world.evicted) == evicted


def test_a_gang_is_idle_only_since_its_last_member_got_a_node():
    world = World(*gpu_nodes(1, 2), quota(2, idleSeconds=100), *gang("g", 2), pod("waits"))
    for name, evicted in (("g-0", []), ("g-1", []), (None, ["g-0", "g-1"])):
        if name:
            world.bind(name, "n0")
        world.advance(60)
        world.quiet("g-0", "g-1")
        assert sorted(world.evicted) == evicted


def test_a_shorter_idle_limit_in_audit_evicts_nobody_sooner():
    world = running(pod("idle", 2), quota(9, "trial", selector={}, enforcement="Audit", idleSeconds=10), pod("waits"))
    world.quiet("idle", since=world.now - 60)
    assert (len(world.events("GPUsIdle")), world.evicted) == (1, [])


def test_a_victim_that_still_terminates_does_not_interrupt_its_replacements():
    members = gang("g", 3)
    world = World(*gpu_nodes(1, 8), quota(8), *members)
    for name in world.started:
        world.bind(name, "n0")
    preempt(world, "g-0")
    world.delete("g-1", "g-2")
    world.advance(5)
    world.add(*map(again, members))
    world.delete("g-1-again")
    world.restart()
    assert world.started == {"g-0", "g-0-again", "g-2-again"}
    assert sorted(world.evicted) == ["g-1", "g-2"]


def test_a_trickle_of_members_does_not_hold_the_first_for_ever():
    world = World(*gpu_nodes(1, 8), quota(8), gangWaitSeconds=45)
    for each in pytorch_job(workers=4).pods:
        assert not world.started
        world.add(each)
        world.advance(10)
    assert len(world.started) == 5


def test_an_earlier_run_under_the_same_label_does_not_make_a_gang_smaller():
    members = gang("g", 3)
    world = World(*gpu_nodes(1, 8), quota(8), *members)
    end(world, "Succeeded", "g-0", "g-1", "g-2")
    world.advance(5)
    world.add(*map(again, members))
    world.delete("g-0-again", "g-1-again")
    world.advance(5)
    world.add(again(members[0], "third"))
    assert world.wait_reason("g-0-third").reason == "GangIncomplete"


@pytest.mark.parametrize("capacity", ["Elastic", "Fixed"])
def test_a_model_is_reclaimed_as_soon_as_its_node_can_be_used_again(capacity):
    world = World(*two_models(capacity), *team("a", models=OWNS_H100), *team("b", guaranteedGPUCount=0))
    fill(world, "b", 4, "h100", nodeSelector=ON_H100)
    fill(world, "b", 4, "a100", first=4)
    world.edit("Node", "h100", spec={"unschedulable": True})
    world.add(pod("owner", ns="a"))
    assert world.evicted == []
    world.edit("Node", "h100", spec={"unschedulable": False})
    assert world.evicted == ["b-3"]


@pytest.mark.parametrize("members", [1, 3])
def test_work_that_its_caps_keep_from_the_nodes_it_needs_holds_nobody_back(members):
    h100 = plugin_node("h100", H100, 4) | {"spec": {"unschedulable": members == 1}}
    rules = {"capacity": "Fixed", "backfillSeconds": 0}
    pool, team = quota(2 * members, "pool", selector={}, **rules), quota(9, models=[{"model": "L4", "gpuCount": 0}])
    world = World(namespace("other"), h100, plugin_node("l4", L4, 4), pool, team, *gang("g", members, gpus=2))
    world.add(pod("later", ns="other"))
    assert world.started == {"later"}
    assert "Its quotas leave it only some of the GPUs" in world.wait_reason("g-0").message
    world.delete("later")
    world.add(plugin_node("more", H100, 4))
    assert len(world.started) == members


@pytest.mark.parametrize(("guarantee", "evictions"), [(2, 0), (3, 1)])
def test_the_first_member_of_a_gang_reclaims_a_node_only_if_the_whole_is_guaranteed(guarantee, evictions):
    world, run = lending("Elastic", gpus=3, ours=guarantee), stateful_set(**OF_THREE)
    world.edit("GPUQuota", "pool", spec={"gpuCount": 9})
    world.add(*run.owners, run.pods[0])
    world.find_no_node("set-0")
    world.advance(130)
    assert len(world.evicted) == evictions
