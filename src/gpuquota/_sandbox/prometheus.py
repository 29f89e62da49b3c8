"""A real Prometheus on loopback, which scrapes the stand-in exporter."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from gpuquota._api.config import Prometheus
from gpuquota._api.meta import Json
from gpuquota._kube.addresses import Address
from gpuquota._kube.client import Client
from gpuquota._manager.serving import serve
from gpuquota._sandbox.exporter import Exporter
from gpuquota._sandbox.processes import Process, free_port

# As with NVIDIA's chart, the target has these labels too, and so the workload's become exported_*.
_TARGET_LABELS = {"namespace": "gpu-operator", "pod": "dcgm-exporter"}


@asynccontextmanager
async def running_prometheus(program: Path, folder: Path, jobs: Sequence[Json] = ()) -> AsyncIterator[str]:
    """Yields its URL. It keeps its samples in the subfolder `prometheus`."""
    address, config = f"127.0.0.1:{free_port()}", folder / "prometheus.json"
    config.write_text(json.dumps({"scrape_configs": list(jobs)}))
    flags = f"--config.file={config}", f"--storage.tsdb.path={folder / 'prometheus'}", f"--web.listen-address={address}"
    process = Process("Prometheus", [program, *flags], folder / "prometheus.log")

    async def ready() -> bool:
        try:
            async with aiohttp.request("GET", f"http://{address}/-/ready") as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    process.start()
    try:
        await process.until(ready)
        yield f"http://{address}"
    finally:
        process.kill()


@asynccontextmanager
async def monitoring(program: Path, client: Client, folder: Path) -> AsyncIterator[Prometheus]:
    """Yields the settings with which a manager reads the utilization of this cluster's pods."""
    exporter, address = Exporter(client), Address("127.0.0.1", free_port())
    targets = [{"targets": [str(address)], "labels": _TARGET_LABELS}]
    job = {"job_name": "dcgm-exporter", "scrape_interval": "1s", "static_configs": targets}
    watching = asyncio.create_task(exporter.run())
    try:
        async with serve(exporter.app, address), running_prometheus(program, folder, [job]) as url:
            yield Prometheus(url, interval_seconds=1)
    finally:
        watching.cancel()
        await asyncio.wait([watching])
