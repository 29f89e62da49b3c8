"""What kubectl's users expect of a command."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from gpuquota._cli.completion import for_kubectl
from gpuquota._cli.main import build_app
from tests.builders import pod, quota

FILES = json.dumps(quota(0, namespaceRef="lab")).encode() + json.dumps(pod("p")).encode()


@pytest.mark.parametrize(
    "words",
    [
        "plan -f - -n lab -o json",
        "plan -f=- -nlab -ojson",
        "-n lab -o=json plan -f -",
        "--namespace=lab plan --filename - --output json",
    ],
)
def test_flags_may_be_spelled_and_placed_as_for_kubectl(gpuquota, words):
    assert json.loads(gpuquota(*words.split(), stdin=FILES).out)["workloads"][0]["reason"] == "NeverFits"


def test_colour_follows_no_color(gpuquota, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b" not in gpuquota("plan", "-f", "-", stdin=FILES).out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[32m" in gpuquota("plan", "-f", "-", stdin=FILES).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[32m" not in gpuquota("plan", "-f", "-", stdin=FILES).out


def test_text_from_a_file_cannot_drive_the_terminal(gpuquota):
    name = "[red]:smile:\x1b[2J\u202e"
    gated = json.dumps(pod("q", ns="lab", schedulingGates=[{"name": name}])).encode()
    shown = gpuquota("plan", "-f", "-", stdin=FILES + gated).out
    refused = gpuquota("plan", "-f", "-", stdin=json.dumps(quota(1, **{name: 1})).encode()).err
    assert r"[red]:smile:\x1b[2J\u202e" in shown
    assert r"[red]:smile:\x1b[2J\u202e" in refused


@pytest.mark.parametrize("command", ["status", "queue", "devices", "explain p", "doctor", "ui"])
def test_without_a_cluster_a_command_says_so_in_one_line(gpuquota, command):
    assert gpuquota(*command.split()).err.startswith("gpuquota: no kubeconfig at ")


def test_an_ascii_terminal_gets_the_same_config(tmp_path):
    (tmp_path / "config.yaml").write_text("# café\n", encoding="utf-8")
    command = [sys.executable, "-m", "gpuquota", "install", "--dry-run", "--config", tmp_path / "config.yaml"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    [stored] = [each for each in yaml.safe_load_all(printed) if each["kind"] == "ConfigMap"]
    assert stored["data"]["config.yaml"] == "# café\n"


def test_help_loads_nothing_heavy():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpuquota", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in trace.stderr.splitlines()}
    assert "explain" in trace.stdout
    assert "gpuquota._cli.main" in loaded
    assert not loaded & {"aiohttp", "asyncio", "msgspec", "yaml", "gpuquota._engine", "importlib.metadata", "rich"}


@pytest.mark.parametrize("words", ["plan --help", "-h plan", "help plan", "plan -f x -h"])
def test_each_command_has_its_help(gpuquota, words):
    assert re.search(r"-f, --filename FILENAME +A file, a directory", gpuquota(*words.split()).out)


def test_bash_completes_commands(gpuquota):
    press_tab = 'COMP_WORDS=(gpuquota expl); COMP_CWORD=1; COMP_LINE="gpuquota expl"; _gpuquota; echo "${COMPREPLY[@]}"'
    script = f"{gpuquota('completion', 'bash').out}\n{press_tab}"
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=os.environ).stdout == "explain\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["expl"], ["explain", ":4"]), (["status", "-o", "j"], ["json", ":4"]), (["plan", "-f", ""], [":0"])],
)
def test_kubectl_gets_completions_for_its_plugin(words, expected):
    assert [line.partition("\t")[0] for line in for_kubectl(build_app(), words).splitlines()] == expected
