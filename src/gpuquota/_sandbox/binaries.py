"""Finds the control plane's programs, and downloads them from conda-forge the first time."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from gpuquota._api.errors import UserError

BINARIES_VARIABLE = "GPUQUOTA_SANDBOX_BIN"

_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_KUBERNETES = "1.34"
_PACKAGES = (f"kubernetes-server {_KUBERNETES}.*", f"kubernetes-client {_KUBERNETES}.*", "etcd", "kubernetes-helm")

# Called with the bytes downloaded so far, and the total.
Progress = Callable[[int, int], None]


async def find_binaries(progress: Progress = lambda done, total: None) -> Path:
    if chosen := os.environ.get(BINARIES_VARIABLE):
        folder = Path(chosen).absolute()  # noqa: ASYNC240
        if missing := [name for name in _PROGRAMS if not os.access(folder / name, os.X_OK)]:
            raise UserError(f"{BINARIES_VARIABLE} names {folder}, which has no {', '.join(missing)}")
        return folder

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuquota"
    prefix = cache / f"kubernetes-{_KUBERNETES}"
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / ".lock").open("w") as lock:
                await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
                if not complete.exists():
                    await _download(prefix, cache, progress)
                    complete.touch()
        except Exception as error:  # rattler's errors share no base class.
            cause = " ".join(str(error).split())
            raise UserError(
                f"cannot install the control plane from conda-forge into {cache}: {cause}; "
                f"to use your own programs, set {BINARIES_VARIABLE} to their folder"
            ) from error
    return prefix / "bin"


async def _download(prefix: Path, cache: Path, progress: Progress) -> None:
    import rattler  # It is large, and needed only this once.

    progress(0, 0)
    gateway = rattler.Gateway(cache_dir=cache / "index")
    records = await rattler.solve(["conda-forge"], _PACKAGES, gateway, virtual_packages=rattler.VirtualPackage.detect())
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
