import base64
import io
import json
import ssl
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web

from gpuquota._api.meta import Object
from gpuquota._api.names import NAME, NAMESPACE, RESERVATION
from gpuquota._kube.certificates import issue, new_authority
from gpuquota._kube.client import ApiError, Patch, connect
from gpuquota._kube.resources import CLUSTER_ROLES, MUTATING_WEBHOOKS, NAMESPACES, PODS, POLICIES, QUOTAS, SECRETS
from gpuquota._manager.webhooks.tls import ServingCertificate
from gpuquota._sandbox.processes import free_port
from tests.builders import pod, quota
from tests.cluster.harness import eventually

LIFT = [{"op": "remove", "path": "/spec/schedulingGates"}]
FORGED = {"annotations": {RESERVATION: "{}"}}


async def test_only_an_admin_can_lift_the_gate(cluster):
    await cluster.enforce(quota(0))
    async with cluster.tenant() as tenant:
        await cluster.create(pod("held"), client=tenant)
        refusal = await cluster.refusal(tenant.patch(cluster.path(PODS, "held"), LIFT, Patch.JSON))
        assert "only gpuquota may lift" in str(refusal)
        await tenant.patch(cluster.path(PODS, "held"), {"metadata": {"annotations": {"note": "allowed"}}})
    await cluster.client.patch(cluster.path(PODS, "held"), LIFT, Patch.JSON)
    await cluster.settles({"held"})
    await cluster.shows(usedGPUCount=1)


async def test_a_tenant_cannot_write_our_annotations_by_any_route(cluster):
    await cluster.enforce(quota(1))
    async with cluster.tenant() as tenant:
        await cluster.create(
            pod("mine", schedulerName="nobody"), pod("copy", annotations=FORGED["annotations"]), client=tenant
        )
        await cluster.settles((), {"copy": "QuotaExceeded"})
        assert RESERVATION not in (await cluster.pod("copy"))["metadata"]["annotations"]

        binding = {"metadata": {"name": "mine", **FORGED}, "target": {"kind": "Node", "name": "l4"}}
        for attempt in (
            tenant.patch(cluster.path(PODS, "mine"), {"metadata": FORGED}),
            tenant.patch(cluster.path(PODS, "mine"), {"metadata": {"annotations": None}}),
            tenant.patch(cluster.path(PODS, "mine", subresource="status"), {"metadata": FORGED}),
            tenant.request("POST", cluster.path(PODS, "mine", subresource="binding"), binding),
            tenant.request("POST", f"/api/v1/namespaces/{cluster.ns}/bindings", binding),
        ):
            assert "only gpuquota may write" in str(await cluster.refusal(attempt))


async def test_a_tenant_cannot_reach_beyond_their_namespace(cluster):
    other = await cluster.new_namespace()
    await cluster.enforce(quota(1, "wide", selector={"matchLabels": {"team": cluster.ns}}))
    async with cluster.tenant() as tenant:
        await cluster.create(quota(1, "own"), client=tenant)
        for attempt in (
            cluster.create(quota(0, "theirs", namespaceRef=other), client=tenant),
            cluster.create(quota(0, "everyone", selector={}), client=tenant),
            tenant.patch(cluster.path(QUOTAS, "own"), {"spec": {"namespaceRef": other}}),
            tenant.patch(cluster.path(QUOTAS, "wide"), {"spec": {"selector": None, "namespaceRef": cluster.ns}}),
            tenant.delete(cluster.path(QUOTAS, "wide")),
            tenant.delete(cluster.path(QUOTAS)),
        ):
            assert "reaches beyond its own namespace" in str(await cluster.refusal(attempt))

    await cluster.delete(cluster.ns, kind=NAMESPACES)
    await eventually(lambda: cluster.get(QUOTAS, "wide"), None)


async def test_only_a_kubelets_mirror_pod_passes(cluster):
    await cluster.enforce(quota(0))
    mirror = pod("static", nodeName="l4", annotations={"kubernetes.io/config.mirror": "hash"})
    async with cluster.tenant() as tenant:
        assert "only a kubelet" in str(await cluster.refusal(cluster.create(mirror, client=tenant)))
    await cluster.create(mirror)
    await cluster.shows(usedGPUCount=1)


async def test_a_covered_pod_whose_gate_a_later_webhook_removes_is_refused(cluster):
    async def ungate(request):
        patch = base64.b64encode(json.dumps(LIFT).encode()).decode()
        review = await request.json()
        response = {"uid": review["request"]["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        return web.json_response(review | {"response": response})

    authority = new_authority("other", timedelta(days=1))
    serving, port = cluster.sandbox.plane.folder / "other.pem", free_port()
    serving.write_bytes(b"".join(issue(authority, "other", timedelta(days=1), hosts=["127.0.0.1"])))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(serving)
    runner = web.ServerRunner(web.Server(ungate))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    webhook = (await cluster.get(MUTATING_WEBHOOKS, NAME))["webhooks"][0] | {
        "name": "later.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": base64.b64encode(authority.certificate).decode(),
        },
        "objectSelector": {"matchLabels": {"ungate": "me"}},
    }
    await cluster.enforce(quota(1))
    await cluster.create(MUTATING_WEBHOOKS.manifest("later", webhooks=[webhook]))

    async def refused():
        late = pod("late", labels={"ungate": "me"})
        return (
            "arrived without the"
            in (await cluster.kubectl("create", "--dry-run=server", "-f", "-", manifests=[late])).err
        )

    try:
        await eventually(refused)
    finally:
        await cluster.delete("later", kind=MUTATING_WEBHOOKS)
        await runner.cleanup()


async def test_deleted_webhooks_are_restored(cluster):
    before = (await cluster.get(MUTATING_WEBHOOKS, NAME))["metadata"]["uid"]
    await cluster.delete(NAME, kind=MUTATING_WEBHOOKS)
    restored = await eventually(lambda: cluster.get(MUTATING_WEBHOOKS, NAME))
    assert restored["metadata"]["uid"] != before

    async def gates_again():
        result = await cluster.kubectl("create", "--dry-run=server", "-oyaml", "-f", "-", manifests=[pod("probe")])
        return "schedulingGates" in result.out

    await eventually(gates_again)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"gpuCount": 1}, "exactly one of"),
        ({"gpuCount": 1, "namespaceRef": "a", "selector": {}}, "exactly one of"),
        ({"namespaceRef": "a"}, "gpuCount: Required"),
        ({"gpuCount": -1, "namespaceRef": "a"}, "greater than or equal to 0"),
        ({"gpuCount": 1, "namespaceRef": "a", "vramBytes": -1}, "greater than or equal to 0"),
        ({"gpuCount": 1, "namespaceRef": "a", "minPriority": "urgent"}, "Unsupported value"),
        ({"gpuCount": 1, "namespaceRef": "a", "models": [{"model": "-", "gpuCount": 1}]}, "should match"),
        ({"gpuCount": 1, "selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "non-empty"),
        (
            {"gpuCount": 1, "selector": {"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]}},
            "non-empty",
        ),
        ({"gpuCount": 1, "selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}, "Unsupported value"),
        ({"gpuCount": 1, "selector": {}, "perLabel": {"key": "a..b/c", "gpuCount": 1}}, "should match"),
        ({"gpuCount": 1, "selector": {}, "perLabel": {"key": "a" * 254 + "/c", "gpuCount": 1}}, "should match"),
    ],
)
async def test_the_crd_rejects_bad_specs(shared_sandbox, spec, complaint):
    with pytest.raises(ApiError, match=complaint):
        await shared_sandbox[0].client.request("POST", QUOTAS.path("default"), QUOTAS.manifest("bad", spec=spec))


async def test_kubectl_explains_and_lists_quotas(cluster):
    await cluster.enforce(quota(3))
    assert "0 allows none" in (await cluster.kubectl("explain", "gq.spec.gpuCount")).out
    header, row = (await cluster.kubectl("get", "gq")).out.splitlines()
    assert header.split() == ["NAME", "GPU", "COUNT", "USED", "GPUS", "USED", "VRAM", "WAITING", "READY", "AGE"]
    assert row.split()[:6] == ["quota", "3", "0", "0", "0", "True"]


async def test_input_that_the_webhook_cannot_read_is_refused_clearly(cluster):
    webhook = (await cluster.get(MUTATING_WEBHOOKS, NAME))["webhooks"][0]["clientConfig"]
    tls = ssl.create_default_context(cadata=base64.b64decode(webhook["caBundle"]).decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        for body in (b"", b"{", b"[]", b'{"request": null}', b"\xff", b"[" * 100_000):
            async with session.post(webhook["url"], data=body) as reply:
                assert (reply.status, "not an AdmissionReview" in await reply.text()) == (400, True)
        async with session.post(webhook["url"], data=io.BytesIO(b" " * 9 * 2**20)) as reply:
            assert reply.status == 413
        async with session.post(webhook["url"], json={"request": {"uid": "1", "object": {"spec": 3}}}) as reply:
            response = (await reply.json())["response"]
            assert (response["allowed"], "cannot read" in response["status"]["message"]) == (False, True)

    await cluster.enforce(quota(1, vramBytes=2**40))
    await cluster.create(pod("absurd", "1e15", limits={"cpu": "1e400"}), pod("normal"))
    await cluster.settles({"normal"}, {"absurd": "NeverFits"})


async def test_the_manager_has_only_the_rights_that_it_needs(cluster):
    async with connect(await cluster.sandbox.plane.kubeconfig_for_account(cluster.client, NAMESPACE, NAME)) as manager:
        for attempt in (
            manager.request("GET", SECRETS.path("kube-system")),
            cluster.create(pod("any", 0), client=manager),
            cluster.create(quota(1), client=manager),
            manager.apply(POLICIES.manifest("another", spec={})),
        ):
            assert (await cluster.refusal(attempt)).code == 403


async def test_the_webhooks_belong_to_the_installation(bare):
    role = await bare.client.get(CLUSTER_ROLES.path(name=NAME), Object)
    (owner,) = (await bare.get(MUTATING_WEBHOOKS, NAME))["metadata"]["ownerReferences"]
    assert owner["uid"] == role.metadata.uid


async def test_a_certificate_is_renewed_before_it_expires_under_the_same_ca(shared_sandbox, monkeypatch):
    monkeypatch.setattr("gpuquota._manager.webhooks.tls._SERVING_LIFETIME", timedelta(seconds=3))
    certificate = ServingCertificate(shared_sandbox[0].client, "127.0.0.1", None)
    await certificate.refresh()
    first, authority = certificate.expires, certificate.authority

    async def renewed():
        await certificate.refresh()
        return certificate.expires > first

    await eventually(renewed)
    assert certificate.authority == authority
