"""The image, as a container runtime runs it."""

import pytest

from gpuquota._api.names import NAME, NAMESPACE
from tests.builders import pod
from tests.cluster.harness import eventually
from tests.node.images import REPOSITORY, TAG

USER = "uid=65532(gpuquota) gid=65532(gpuquota) groups=65532(gpuquota)"


async def run_once(cluster, security=None, **fields):
    """Returns the container's exit code and output."""
    manifest = pod("once", 0, restartPolicy="Never", securityContext=security or {})
    manifest["spec"]["containers"][0] |= {"image": f"{REPOSITORY}:{TAG}", **fields}
    await cluster.create(manifest)

    async def ended():
        statuses = (await cluster.pod("once"))["status"].get("containerStatuses")
        return statuses and statuses[0]["state"].get("terminated")

    return (await eventually(ended))["exitCode"], (await cluster.kubectl("logs", "once")).out.strip()


async def test_a_replica_is_not_in_group_root_and_runs_the_command(cluster):
    replica = min(await cluster.replicas())
    execute = ("kubectl", "exec", "-n", NAMESPACE, replica, "--")
    assert (await cluster.sandbox.output(*execute, "id")).strip() == USER
    version = await cluster.sandbox.output(NAME, "--version")
    assert await cluster.sandbox.output(*execute, NAME, "--version") == version


@pytest.mark.parametrize("security", [{"runAsNonRoot": True}, {"runAsUser": 65532}], ids=["no-user", "no-group"])
async def test_the_image_supplies_what_the_pod_leaves_out(bare, security):
    assert await run_once(bare, security, command=["id"]) == (0, USER)


async def test_the_demo_says_in_one_line_that_it_has_no_control_plane(bare):
    code, said = await run_once(bare, args=["demo"])
    print(said)
    assert (code, said.count("\n"), "GPUQUOTA_SANDBOX_BIN" in said) == (1, 0, True)
