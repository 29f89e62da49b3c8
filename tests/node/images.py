"""Builds the images with no container engine and no registry, and keeps them until their inputs change."""

import ast
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
REPOSITORY = "localhost/gpuquota"
TAG = "test"
WORKLOAD = "localhost/workload:test"

_SUITE = "trixie"  # The Debian release that has the Dockerfile's Python.
_BASE_PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates,netbase,tzdata"
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy", "cert", "timeout", "default-timeout")
_PAUSE = """
#include <signal.h>
#include <unistd.h>
static void leave(int number) { _exit(0); }
int main(void) { signal(SIGTERM, leave); for (;;) pause(); }
"""


def build_images(cache):
    """Returns the archives of the manager's image and of the workload's."""
    cache.mkdir(parents=True, exist_ok=True)
    manager, workload = (
        cache / f"manager-{_context_digest()}.tar",
        cache / f"workload-{_digest((WORKLOAD + _PAUSE).encode())}.tar",
    )
    for archive, name, build in ((workload, WORKLOAD, _workload), (manager, f"{REPOSITORY}:{TAG}", _manager)):
        if archive.exists():
            continue
        print(f"Building {name}", flush=True)
        for old in cache.glob(f"{archive.name.partition('-')[0]}-*.tar"):
            old.unlink()
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            work = Path(folder)
            build(work, name)
            _buildah(work, "push", "-q", name, f"docker-archive:{work / 'image.tar'}:{name}")
            (work / "image.tar").rename(archive)
    return manager, workload


def _digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def _context_digest():
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    paths = sorted(path for name in ("Dockerfile", *admitted) for path in (ROOT / name, *(ROOT / name).rglob("*")))
    files = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return _digest(b"\0".join(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes() for path in files))


def _buildah(work, *arguments):
    # Its mounts end with its mount namespace, even if it is killed.
    command = ["unshare", "--mount", "--propagation=private", "buildah", "--storage-driver=overlay"]
    command += [f"--root={work / 'storage'}", f"--runroot={work / 'run'}", *arguments]
    subprocess.run(command, check=True, env=os.environ | {"BUILDAH_ISOLATION": "chroot", "TMPDIR": str(work)})


def _from_files(work, name, source, *settings):
    _buildah(work, "from", "-q", "--name=files", "scratch")
    _buildah(work, "add", "-q", "files", source, "/")
    _buildah(work, "config", f"--env={_PATH}", *settings, "files")
    _buildah(work, "commit", "-q", "--rm", "files", name)


def _workload(work, name):
    """It is the pause image too. Busybox lets a test use memory and read a cgroup."""
    (programs := work / "files" / "bin").mkdir(parents=True)
    subprocess.run(["gcc", "-static", "-xc", "-o", programs / "pause", "-"], input=_PAUSE.encode(), check=True)
    shutil.copy(shutil.which("busybox"), programs)
    (programs / "sh").symlink_to("busybox")
    _from_files(work, name, programs.parent, "--cmd=/bin/pause")


def _manager(work, name):
    (base,) = set(re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
    _from_files(work, base, _base_files(work.parent, work))
    # Buildah would raise these limits, which needs a capability that root may lack.
    limits = ("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096")
    _buildah(work, "bud", "--pull-never", *limits, f"--volume={_pip_folder(work)}:/etc/xdg/pip:ro", "-t", name, ROOT)


def _base_files(cache, work):
    """Debian's own Python stands in for the base image."""
    archive = cache / f"base-{_digest(f'{_SUITE} {_BASE_PACKAGES}'.encode())}.tar"
    if not archive.exists():
        listing = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
        mirror = subprocess.check_output(listing, text=True).split()[:1]
        command = ["unshare", "--mount", "--propagation=private", "mmdebstrap", "--variant=minbase"]
        command += [f"--include={_BASE_PACKAGES}", _SUITE, work / "base.tar", *mirror]
        subprocess.run(command, check=True, env=os.environ | {"TMPDIR": str(work)})
        (work / "base.tar").rename(archive)
    return archive


def _pip_folder(work):
    """How this machine's pip reaches its index. Local folders are left out, since the build cannot see them."""
    (folder := work / "pip").mkdir()
    lines = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True).splitlines()
    settings = {}
    for line in sorted(lines, key=lambda line: line.startswith(":env:")):  # The environment wins.
        key, _, value = line.partition("=")
        if (key := key.rpartition(".")[2]) in _PIP_SETTINGS:
            settings[key] = " ".join(word for word in ast.literal_eval(value).split() if not word.startswith("file:"))
    if settings.get("cert"):
        shutil.copy(settings["cert"], folder / "ca.crt")
        settings["cert"] = "/etc/xdg/pip/ca.crt"
    (folder / "pip.conf").write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items() if v))
    return folder
