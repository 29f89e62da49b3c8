"""What a run does on the machine itself: packages, cgroups of its own, and a check that the rest is as it was."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

_PACKAGES = (
    "buildah busybox-static conntrack containerd containernetworking-plugins debian-archive-keyring gcc iproute2 "
    "iptables libc6-dev mmdebstrap runc util-linux"
)
_POLICY = Path("/usr/sbin/policy-rc.d")
# These count things, or the kernel adjusts them by itself.
_RESTLESS = (
    "fs/aio-nr", "fs/dentry-state", "fs/file-nr", "fs/inode-", "fs/quota/", "kernel/ns_last_pid", "kernel/pty/nr",
    "kernel/perf_event_max_sample_rate", "kernel/random/", "net/netfilter/nf_conntrack_count", "vm/stat_refresh",
)  # fmt: skip
_LISTINGS = ("ip -brief link", "ip -brief address", "ip route show table all", "ip rule", "iptables-save")


def install_packages():
    def installed(name):
        query = subprocess.run(["dpkg-query", "-W", "-f=${db:Status-Status}", name], capture_output=True, text=True)
        return query.stdout == "installed"

    # Another package may provide these, and Debian's would replace it.
    provided = {name for name in ("containerd", "runc") if shutil.which(name)}
    if missing := [name for name in _PACKAGES.split() if name not in provided and not installed(name)]:
        print(f"Installing {', '.join(missing)}", flush=True)
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        with _no_services():
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            subprocess.run(
                ["apt-get", "install", "-yqq", "--no-install-recommends", *missing], check=True, env=environment
            )


@contextmanager
def _no_services():
    """Debian would start containerd as it installs it."""
    if _POLICY.exists():
        yield
        return
    _POLICY.write_text("#!/bin/sh\nexit 101\n")
    try:
        _POLICY.chmod(0o755)
        yield
    finally:
        _POLICY.unlink()


def state():
    """The machine's network, sysctls and mounts, as a set of lines."""
    lines = {f"mount: {line}" for line in Path("/proc/self/mounts").read_text().splitlines()}
    # Which controllers are in which hierarchy.
    lines |= {f"cgroups: {line.split()[:2]}" for line in Path("/proc/cgroups").read_text().splitlines()}
    for command in _LISTINGS:
        for line in subprocess.check_output(command.split(), text=True).splitlines():
            if not line.startswith("#"):
                lines.add(f"{command}: {line.partition(' [')[0].partition(' expires ')[0]}")  # without its counters
    for path in Path("/proc/sys").rglob("*"):
        name = str(path.relative_to("/proc/sys"))
        if not name.startswith(_RESTLESS):
            try:
                lines.add(f"sysctl: {name} = {path.read_text().strip()}")
            except OSError:  # a folder, or a sysctl that can only be written
                continue
    return lines


@contextmanager
def own_cgroups():
    """Makes a child of our cgroup in each hierarchy. Yields a function that moves its caller into them."""
    made = []

    def join():
        for folder in made:
            (folder / "cgroup.procs").write_text("0")

    try:
        for parent in _current_cgroups():
            (folder := parent / f"gpuquota-node-{os.getpid()}").mkdir()
            made.append(folder)
            for name in ("cpuset.cpus", "cpuset.mems"):  # In cgroup v1 they start empty, and nothing can join.
                if (folder / name).exists() and (parent / name).exists():
                    (folder / name).write_text((parent / name).read_text())
        yield join
    finally:
        for folder in made:
            _remove_cgroup(folder)


def _current_cgroups():
    listing = ["findmnt", "-rn", "-t", "cgroup,cgroup2", "-o", "TARGET,FSTYPE,FS-OPTIONS"]
    mounts = [line.split() for line in subprocess.check_output(listing, text=True).splitlines()]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for target, kind, options in mounts:
            if set(controllers.split(",")) <= set(options.split(",")) if controllers else kind == "cgroup2":
                yield Path(target + path)
                break


def _remove_cgroup(top):
    deadline = time.monotonic() + 60
    while top.exists():
        try:
            for folder, _, _ in os.walk(top, topdown=False):
                Path(folder).rmdir()
        except OSError:  # Its processes are still exiting.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
