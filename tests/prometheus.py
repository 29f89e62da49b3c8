"""A real Prometheus for tests, and the one place that finds its programs."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from gpuquota._sandbox.prometheus import running_prometheus


def program(name):
    """`prometheus` or `promtool`. Without it, the test is skipped."""
    if not (found := shutil.which(name)):
        pytest.skip(f"needs {name} on PATH; Debian's package prometheus has it")
    return Path(found)


@asynccontextmanager
async def prometheus_with(series, folder):
    """Yields the URL of one that holds these samples. `series` are triples of a name, labels and {time: value}."""
    lines = []
    for name, labels, samples in sorted(series, key=lambda each: each[0]):
        text = ",".join(f'{key}="{value}"' for key, value in labels.items())
        lines += (f"{name}{{{text}}} {value} {moment}\n" for moment, value in sorted(samples.items()))
    (path := folder / "samples.txt").write_text("".join(lines) + "# EOF\n")
    command = program("promtool"), "tsdb", "create-blocks-from", "openmetrics", path, folder / "prometheus"
    assert await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)).wait() == 0
    async with running_prometheus(program("prometheus"), folder) as url:
        yield url
