"""Our own kinds, when what is stored cannot be read or their CRDs are gone."""

import json
from contextlib import asynccontextmanager
from functools import partial

import msgspec
import pytest

from gpuquota._api.budget import CostBudget
from gpuquota._api.core import Node, Pod
from gpuquota._api.dra import ResourceClaim
from gpuquota._install.crds import crds
from gpuquota._kube.client import ApiError
from gpuquota._kube.decoding import decode
from gpuquota._kube.informer import Informer
from gpuquota._kube.kinds import ENGINE_KINDS
from gpuquota._kube.resources import BUDGETS, CLAIMS, QUOTAS, RESIZE_REQUESTS, path_of_manifest
from gpuquota._sandbox.fleet import node
from tests.builders import ask, budget, claim, pod, quota
from tests.cluster.harness import condition, eventually

YEAR_ZERO = "0000-01-01T00:00:00Z"
FREE = [{"usdPerHour": 0}]


async def ready(cluster, kind, name):
    shown = condition(await cluster.get(kind, name), "Ready")
    return shown.get("status"), shown.get("reason")


async def test_a_junk_status_is_harmless(cluster):
    await cluster.create(budget(10, gpuRates=FREE))
    await cluster.enforce(quota(1, costBudgetRef="budget"))
    await eventually(partial(ready, cluster, BUDGETS, "budget"), ("True", "Metering"))
    async with cluster.manager_down():
        junk = [{"type": "Ready", "status": "True", "lastTransitionTime": YEAR_ZERO}]
        await cluster.edit(QUOTAS, "quota", subresource="status", status={"lastDenial": YEAR_ZERO, "conditions": junk})
        spend = {"billedUntil": YEAR_ZERO, "conditions": junk, "lines": [{"namespace": "x", "usd": "7"}]}
        await cluster.edit(BUDGETS, "budget", subresource="status", status=spend)
    await cluster.create(pod("first"), pod("second"))
    await cluster.settles({"first"}, {"second": "QuotaExceeded"})
    await cluster.shows(usedGPUCount=1, admissionDenials=1)
    await cluster.shows("budget", kind=BUDGETS, spentUSD="7.00")
    assert await cluster.metric("gpuquota_unreadable_objects") == 0


def crd_of(kind):
    return next(each for each in crds() if each["spec"]["names"]["kind"] == kind.kind)


async def until_accepted(call):
    """An API server takes a moment to serve a changed CRD."""

    async def accepted():
        try:
            await call()
        except ApiError:
            return False
        return True

    await eventually(accepted)


@asynccontextmanager
async def any_value_for(cluster, kind, field):
    """As under the CRD of a later release."""
    lax = crd_of(kind)
    del lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][field]["enum"]
    await cluster.client.apply(lax)
    try:
        yield
    finally:
        await cluster.client.apply(crd_of(kind))


@pytest.mark.parametrize(
    ("kind", "make", "field"), [(QUOTAS, quota, "counting"), (BUDGETS, budget, "period")], ids=["quota", "budget"]
)
async def test_an_unreadable_spec_says_so_until_it_is_corrected(bare, kind, make, field):
    await bare.create(make(1, "edited"))
    before = await eventually(lambda: _if_true(bare, kind, "edited"))
    async with any_value_for(bare, kind, field):
        await until_accepted(lambda: bare.create(make(1, "new", **{field: "Strange"})))
        await bare.edit(kind, "edited", spec={field: "Strange"})
        for name in ("new", "edited"):
            await eventually(partial(ready, bare, kind, name), ("False", "Unreadable"))
            assert f"spec.{field}" in condition(await bare.get(kind, name), "Ready")["message"]
            await bare.edit(kind, name, spec={field: None})
            await eventually(partial(ready, bare, kind, name), before)


async def _if_true(cluster, kind, name):
    shown = await ready(cluster, kind, name)
    return shown[0] == "True" and shown


@pytest.mark.parametrize(
    ("shape", "manifest"), [(Pod, pod("a")), (Node, node("a")), (ResourceClaim, claim("a", ask()))]
)
@pytest.mark.parametrize("date", [YEAR_ZERO, "10000-01-01T00:00:00Z"])
def test_a_strange_date_in_the_metadata_stops_no_informer(shape, manifest, date):
    """The API server sets these dates itself, so only a wrong clock or a restored etcd can hold them."""
    informer = Informer(None, ENGINE_KINDS[shape], shape, lambda *_: None)
    metadata = {"name": "a", "uid": "1", "resourceVersion": "5", "creationTimestamp": date, "deletionTimestamp": date}

    def receive(event, **fields):
        return informer._receive(event, msgspec.Raw(json.dumps(manifest | {"metadata": metadata} | fields).encode()))

    assert receive("ADDED") == "5"
    assert informer.items["1"].metadata.deletion_timestamp
    assert (receive("MODIFIED", status=3), list(informer.undecodable)) == ("5", ["1"])
    assert (receive("DELETED", status=3), informer.items, informer.undecodable) == ("5", {}, {})


def test_a_budget_keeps_the_periods_that_can_be_read():
    good = {"start": "2026-01-01T00:00:00Z", "end": "2026-02-01T00:00:00Z", "spentUSD": "3"}
    status = {"history": [good | {"start": YEAR_ZERO}, good], "warnedPercent": 80, "periodEnd": YEAR_ZERO}
    read = decode(json.dumps(budget(1) | {"status": status}).encode(), CostBudget).status
    assert ([each.spent_usd for each in read.history], read.warned_percent) == (["3"], 80)


async def test_deleted_crds_are_reported_and_all_goes_on_when_they_are_back(cluster):
    ours = (QUOTAS, BUDGETS, RESIZE_REQUESTS)

    async def missing():
        return [await cluster.metric(f'gpuquota_crd_missing{{kind="{each.kind}"}}') for each in ours]

    assert await missing() == [0, 0, 0]
    try:
        for each in crds():
            await cluster.client.delete(path_of_manifest(each))
        await eventually(missing, [1, 1, 1])
        await cluster.create(pod("held"))
        await cluster.settles((), {"held": "ReleaseFailed"})
        assert "the GPUQuota CRD is missing" in await cluster.why("held")
        cluster.manager.kill()
        cluster.manager.start()
        await eventually(lambda: cluster.manager.get("/metrics"))
        await eventually(missing, [1, 1, 1])
    finally:
        assert (await cluster.sandbox.run("gpuquota", "install", "--crds-only")).code == 0
    await eventually(missing, [0, 0, 0])
    await cluster.settles({"held"})
    await cluster.enforce(quota(1))
    await cluster.create(pod("next"))
    await cluster.settles({"held"}, {"next": "QuotaExceeded"})


@pytest.mark.since(34)
async def test_a_deeply_nested_claim_stops_no_replica(cluster):
    config = [{"opaque": {"driver": "example.com", "parameters": {"x": msgspec.Raw(b"[" * 4000 + b"]" * 4000)}}}]
    await cluster.client.request("POST", cluster.path(CLAIMS), claim("deep", ask(), config=config))
    await cluster.enforce(quota(1))
    await cluster.create(pod("watched"))
    await cluster.settles({"watched"})
    async with cluster.manager_down():
        await cluster.edit(QUOTAS, "quota", spec={"gpuCount": 2})
    await cluster.create(pod("listed"))
    await cluster.settles({"watched", "listed"})
