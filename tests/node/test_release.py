"""Helm's install, upgrade and uninstall, with hooks that really run."""

import re
import shlex

from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._kube import resources as kinds
from tests.builders import pod, quota
from tests.cluster.harness import eventually
from tests.cluster.installation import succeeds
from tests.node.harness import is_ready
from tests.node.images import ROOT
from tests.node.node import ADDRESS, NODE

# What uninstalling keeps, and what Kubernetes puts in every namespace.
KEPT = {("Namespace", NAMESPACE), ("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


async def leftovers(cluster):
    """Every object of any kind that is in our namespace or has our name."""
    served = await succeeds(cluster, "kubectl", "api-resources", "--verbs=list", "-o", "name")
    wanted = ",".join(each for each in served.split() if not each.startswith(("events", "componentstatuses")))
    columns = "custom-columns=:kind,:metadata.name,:metadata.namespace"
    rows = (await succeeds(cluster, "kubectl", "get", wanted, "-A", "--no-headers", "-o", columns)).splitlines()
    ours = {(kind, name) for kind, name, ns in map(str.split, rows) if NAME in name or ns == NAMESPACE}
    return {each for each in ours - KEPT if each[0] != kinds.CRDS.kind}


async def one_runs_and_one_waits(cluster):
    await cluster.enforce(quota(1))
    await cluster.create(pod("first"), pod("second"))
    await cluster.settles({"first"}, {"second": "QuotaExceeded"})


def restarts(replicas):
    return {name: each["status"]["containerStatuses"][0]["restartCount"] for name, each in replicas.items()}


async def test_a_first_install_refuses_no_pod(empty):
    async with empty.traffic() as traffic:
        await empty.release("install")
    assert traffic.refusals == []
    assert traffic.gated
    # No quota covers them.
    await eventually(empty.waiting, {})


async def test_an_upgrade_refuses_no_pod_and_keeps_the_queue(cluster):
    await one_runs_and_one_waits(cluster)
    old = await cluster.replicas()
    async with cluster.traffic() as traffic:
        await cluster.release("upgrade", "--set=config.recountSeconds=77")
    assert (traffic.refusals, traffic.ungated) == ([], 0)
    new = await cluster.replicas()
    assert not old.keys() & new
    assert "recountSeconds: 77" in await cluster.shell(min(new), "cat /etc/gpuquota/config.yaml", NAMESPACE)
    assert await cluster.running() == {"first"}
    await cluster.delete("first")
    await eventually(cluster.running, {"second"})


async def refuses_upgrade(cluster, setting, value):
    config = await cluster.get(kinds.CONFIG_MAPS, NAME, NAMESPACE)
    result = await cluster.helm("upgrade", f"--set=config.{setting}={value}")
    assert (result.code, setting in result.err) == (1, True)
    assert await cluster.get(kinds.CONFIG_MAPS, NAME, NAMESPACE) == config


async def test_a_value_that_would_not_load_reaches_no_replica(cluster):
    """The chart's schema allows it, so the running manager has to refuse it."""
    await refuses_upgrade(cluster, "defaultVRAM", "plenty")
    # Helm goes on to apply the Deployment, whose new pods must start.
    await cluster.rolled_out()


async def test_an_unknown_setting_touches_no_replica(cluster):
    deployment, replicas = await cluster.get(kinds.DEPLOYMENTS, NAME, NAMESPACE), await cluster.replicas()
    await refuses_upgrade(cluster, "failOpn", "true")
    assert (await cluster.get(kinds.DEPLOYMENTS, NAME, NAMESPACE))["spec"] == deployment["spec"]
    assert restarts(await cluster.replicas()) == restarts(replicas)

    # A replica reads its config only as it starts.
    name = min(replicas)
    container = replicas[name]["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    await succeeds(cluster, "ctr", "-n", "k8s.io", "task", "kill", "-s", "KILL", container)

    async def is_back():
        now = await cluster.replicas()
        return restarts(now)[name] == restarts(replicas)[name] + 1 and is_ready(now[name])

    await eventually(is_back)


async def test_a_replica_on_the_hosts_network_gates_and_can_be_replaced(empty):
    values = "--set=hostNetwork=true,replicas=1,ports.webhook=9444,ports.http=8081"
    await empty.release("install", values)
    try:
        await one_runs_and_one_waits(empty)
        await empty.release("upgrade", values, "--set=config.recountSeconds=77")
        assert [each["status"]["podIP"] for each in (await empty.replicas()).values()] == [ADDRESS]
        await empty.delete("first")
        await empty.settles({"second"})
    finally:
        await empty.uninstall()


async def test_uninstalling_releases_every_pod_and_leaves_nothing(cluster):
    await one_runs_and_one_waits(cluster)
    assert {("Deployment", NAME), ("MutatingWebhookConfiguration", NAME)} < await leftovers(cluster)
    await cluster.uninstall()
    await cluster.create(pod("third"))
    await cluster.settles({"first", "second", "third"})
    await eventually(lambda: leftovers(cluster), set())
    assert await cluster.get(kinds.QUOTAS, "quota")


async def test_the_documented_commands_leave_nothing_when_the_job_cannot_run(cluster):
    page = (ROOT / "docs" / "operations.md").read_text()
    commands = re.search(r"If the Job cannot run.*?```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    await one_runs_and_one_waits(cluster)
    await succeeds(cluster, "kubectl", "cordon", NODE)
    try:
        assert (await cluster.helm("uninstall", "--timeout=5s")).code != 0
        assert ("Job", f"{NAME}-cleanup") in await leftovers(cluster)
        for command in commands:
            await succeeds(cluster, *shlex.split(command, comments=True))
        await eventually(lambda: leftovers(cluster), set())
    finally:
        await succeeds(cluster, "kubectl", "uncordon", NODE)
    await cluster.settles({"first", "second"})
