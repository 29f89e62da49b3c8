"""Runs the commands of docs/tutorial.md in a sandbox of their own, and holds their output against the page."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import eventually

ROOT = Path(__file__).parents[2]


def steps():
    for block in re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def missing(shown, output):
    """The lines of the page that the output lacks. Spacing does not count, and ... stands for anything."""
    lines = [f" {' '.join(line.split())} " for line in output.splitlines()]
    patterns = {line: ".*".join(map(re.escape, f" {' '.join(line.split())} ".split("..."))) for line in shown}
    loose = {line: pattern.replace(r"\ .*\ ", r"\ (.*\ )?") for line, pattern in patterns.items()}
    return [
        f"{line!r} is not in {output}" for line, each in loose.items() if not any(re.fullmatch(each, e) for e in lines)
    ]


@pytest.mark.since(34)
async def test_the_tutorial_goes_as_it_is_written(binaries, tmp_path):
    pipe, environment = asyncio.subprocess.PIPE, os.environ | {"TMPDIR": str(tmp_path)}
    program = Path(sys.executable).with_name("gpuquota")
    sandbox = await asyncio.create_subprocess_exec(program, "sandbox", env=environment, stdout=pipe)
    try:
        exports = re.findall(r"export .*", (await sandbox.stdout.readuntil(b"Ctrl-C")).decode())
        assert len(exports) == 2

        async def run(command, shown):
            script = "\n".join([*exports, f"{command} 2>&1"])
            child = await asyncio.create_subprocess_exec("bash", "-c", script, cwd=ROOT, stdout=pipe)
            output = (await child.communicate())[0].decode()
            return missing(shown, output) or ([output] if child.returncode else [])

        for command, shown in steps():
            if command.startswith(("kubectl get", "gpuquota")):
                await eventually(lambda command=command, shown=shown: run(command, shown), [])
            else:
                assert await run(command, shown) == [], command
    finally:
        sandbox.terminate()
        await sandbox.communicate()
