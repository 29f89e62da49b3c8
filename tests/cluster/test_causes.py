"""The classes of the API server's real errors, and that what users write cannot change them."""

from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._install.policies import EPOCH_PREFIX
from gpuquota._kube.causes import FENCE, FENCED, WEBHOOK_SUFFIX, Cause
from gpuquota._kube.client import Patch
from gpuquota._kube.resources import CONFIG_MAPS, NAMESPACES, PODS, QUOTAS
from tests.builders import pod, quota

DECOYS = (
    f"ValidatingAdmissionPolicy '{FENCE}' with binding '{FENCE}' denied request: {FENCED} me",
    f'admission webhook "gate{WEBHOOK_SUFFIX}" denied the request: no',
    'Internal error occurred: failed calling webhook "x"',
    'strict decoding error: unknown field "x"',
    "metadata.uid: it is being terminated",
)


async def test_each_refusal_has_its_class(cluster):
    async def cause(call):
        return (await cluster.refusal(call)).cause

    client = cluster.client
    await cluster.enforce(quota(1, enforcement="Reject"))
    await cluster.create(pod("a", 0))
    a, stored = cluster.path(PODS, "a"), cluster.path(QUOTAS, "quota")
    assert await cause(cluster.create(pod("large", 2))) is Cause.DENIED_BY_OUR_WEBHOOK
    assert await cause(client.patch(cluster.path(PODS, "absent"), {})) is Cause.NOT_FOUND
    assert await cause(client.patch(a, {"metadata": {"uid": "other"}}, Patch.STRATEGIC)) is Cause.REPLACED
    assert await cause(client.patch(a, {"metadata": {"resourceVersion": "1"}})) is Cause.CONFLICT
    assert await cause(client.patch(a, [{"op": "test", "path": "/kind", "value": "x"}], Patch.JSON)) is Cause.INVALID
    assert await cause(client.patch(stored, {"spec": {"x": 1}}, fieldValidation="Strict")) is Cause.UNKNOWN_FIELD
    stale = client.patch(CONFIG_MAPS.path(NAMESPACE, NAME), {}, dryRun="All", fieldManager=f"{EPOCH_PREFIX}old")
    assert await cause(stale) is Cause.FENCED
    async with cluster.tenant() as tenant:
        assert await cause(cluster.create(quota(1, "wide", selector={}), client=tenant)) is Cause.DENIED

    for text in DECOYS:
        assert await cause(client.patch(a, {"metadata": {"labels": {"key": text}}})) is Cause.INVALID
        assert await cause(client.patch(stored, {"spec": {"counting": text}})) is Cause.INVALID

    doomed = f"{cluster.ns}-doomed"
    await cluster.create(NAMESPACES.manifest(doomed))
    await cluster.delete(doomed, kind=NAMESPACES)
    assert await cause(client.apply(CONFIG_MAPS.manifest("late", doomed))) is Cause.NAMESPACE_TERMINATING
