"""An earlier release, taken from this repository's history, and the rolling upgrade from it."""

import subprocess
import sys
from pathlib import Path

from gpuquota._api.names import NAME
from tests.cluster.replicas import metric, run_as

RELEASE = "155f1c3"

_ROOT = Path(__file__).parents[2]
# A metric that came after that release.
_NEWER = "gpuquota_clock_offset_seconds"


def has_release():
    """A shallow clone does not."""
    return subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=_ROOT, capture_output=True).returncode == 0


def install_release(sandbox):
    """With that release's own command, CRDs and RBAC. Returns the folder to import it from."""
    folder = sandbox.plane.folder
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=_ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    command = ["env", f"PYTHONPATH={folder / 'src'}", sys.executable, "-m", NAME, "install"]
    command += ["--kubeconfig", sandbox.plane.kubeconfig, f"--webhook-url=https://127.0.0.1:{sandbox.webhook_port}"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return folder / "src"


async def upgrade(sandbox, replicas, leadership, module, random):
    """As a Deployment does it: one replica at a time, and in either order."""
    await leadership.until_releasing()
    await sandbox.install()
    for manager in random.sample(replicas.managers, len(replicas.managers)):
        assert await metric(manager, _NEWER) is None, f"this replica does not run {RELEASE}"
        async with leadership.changing():
            replicas.withdraw(manager)
            assert await manager.terminate() == 0
            await leadership.until_releasing()
        run_as(manager, module)
        await replicas.start(manager)
        assert await metric(manager, _NEWER) is not None
