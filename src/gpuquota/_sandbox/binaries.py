"""Finds the sandbox's programs, and downloads them from conda-forge the first time."""

import asyncio
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuquota._api.errors import UserError
from gpuquota._kube.versions import OLDEST_MINOR

BINARIES_VARIABLE = "GPUQUOTA_SANDBOX_BIN"
VERSION_VARIABLE = "GPUQUOTA_SANDBOX_KUBERNETES"

_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_DEFAULT_VERSION = "1.34"
# The sandbox can do without Prometheus, and so does not wait long for it.
_PROMETHEUS_SECONDS = 60

# Called with the bytes downloaded so far, and the total.
Progress = Callable[[int, int], None]


async def find_binaries(progress: Progress = lambda done, total: None, version: str | None = None) -> Path:
    if not version and (chosen := os.environ.get(BINARIES_VARIABLE)):
        folder = Path(chosen).absolute()  # noqa: ASYNC240
        if missing := [name for name in _PROGRAMS if not os.access(folder / name, os.X_OK)]:
            raise UserError(f"{BINARIES_VARIABLE} names {folder}, which has no {', '.join(missing)}")
        return folder

    version = (version or os.environ.get(VERSION_VARIABLE) or _DEFAULT_VERSION).removeprefix("v")
    if not (match := re.fullmatch(r"1\.([0-9]{2})(\.[0-9]{1,3})?", version)) or int(match[1]) < OLDEST_MINOR:
        raise UserError(
            f"{version!r} is not a version of Kubernetes from 1.{OLDEST_MINOR} on, such as {_DEFAULT_VERSION}"
        )
    packages = (f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd", "kubernetes-helm")
    try:
        return await _installed(f"kubernetes-{version}", packages, progress)
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise UserError(
            f"cannot install Kubernetes {version} from conda-forge into {_cache()}: {cause}; "
            f"to use your own programs, set {BINARIES_VARIABLE} to their folder"
        ) from error


async def find_prometheus(progress: Progress = lambda done, total: None) -> Path | None:
    """None if it cannot be had. Nothing is downloaded for those who bring their own programs."""
    chosen = os.environ.get(BINARIES_VARIABLE)
    if found := (chosen and shutil.which("prometheus", path=chosen)) or shutil.which("prometheus"):
        return Path(found)
    if chosen:
        return None
    try:
        async with asyncio.timeout(_PROMETHEUS_SECONDS):
            return await _installed("prometheus", ["prometheus"], progress) / "prometheus"
    except Exception:
        return None


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuquota"


async def _installed(name: str, packages: Sequence[str], progress: Progress) -> Path:
    cache = _cache()
    prefix = cache / name
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / ".lock").open("w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if not complete.exists():
                await _download(packages, prefix, cache, progress)
                complete.touch()
    return prefix / "bin"


async def _download(packages: Sequence[str], prefix: Path, cache: Path, progress: Progress) -> None:
    import rattler  # It is large, and needed only this once.

    progress(0, 0)
    gateway = rattler.Gateway(cache_dir=cache / "index")
    records = await rattler.solve(["conda-forge"], packages, gateway, virtual_packages=rattler.VirtualPackage.detect())
    total = sum(record.size or 0 for record in records)
    received: dict[int, int] = {}

    class Reporter(rattler.InstallerReporter):
        """Passes on the progress of the download."""

        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, done: int, _size: int | None) -> None:
            received[download_idx] = done
            progress(sum(received.values()), total)

    reporter = Reporter()  # type: ignore[abstract]  # its other hooks are optional
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False, reporter=reporter)
    progress(total, total)
