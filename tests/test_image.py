"""Runs the Dockerfile's build stage and entry point in a clean venv. Only `make test-node` builds the image."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def test_the_build_stage_gives_a_working_entry_point(tmp_path):
    text = (ROOT / "Dockerfile").read_text().replace("/opt/gpuquota", str(tmp_path / "venv"))
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    (source := tmp_path / "source").mkdir()
    for line in re.findall(r"^COPY ([^-].*)", text, re.MULTILINE):
        *names, target = line.split()
        for name in names:
            assert name in admitted
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    environment.pop("GPUQUOTA_SANDBOX_BIN", None)
    install, trim = re.findall(r"^RUN (.*)", text.rpartition("\nFROM ")[0].replace("\\\n", ""), re.MULTILINE)

    def after(step):
        subprocess.run(step, shell=True, check=True, cwd=source, env=environment)
        return {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}

    # A plain install has what the demo needs.
    assert {"rattler", "pip"} < after(shlex.quote(sys.executable) + install.removeprefix("python"))
    assert not {"rattler", "pip"} & after(trim)
    shutil.rmtree(source)

    def run(*arguments):
        entry_point = json.loads(re.findall(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[0])
        return subprocess.run([*entry_point, *arguments], capture_output=True, text=True, cwd=tmp_path, env=environment)

    objects = yaml.safe_load_all(run("install", "--dry-run").stdout)
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    command, flag, _ = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    # It gets as far as looking for its cluster only if every module of the manager can be imported.
    (config := tmp_path / "config.yaml").touch()
    assert run(command, flag, config, "--kubeconfig=missing").stderr.startswith("gpuquota: no kubeconfig at missing")

    demo = run("demo")
    assert (demo.returncode, demo.stderr.count("\n"), "GPUQUOTA_SANDBOX_BIN" in demo.stderr) == (1, 1, True)
