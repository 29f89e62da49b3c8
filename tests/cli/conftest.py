import io
import json
import sys
from typing import NamedTuple

import pytest

from gpuquota._cli.main import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def gpuquota(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty directory, with no cluster to find."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    for name in ("KUBERNETES_SERVICE_HOST", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["gpuquota", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            main()
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        out, err = capsys.readouterr()
        return Ran(1, out, code) if isinstance(code, str) else Ran(code, out, err)

    return run


def stream(*manifests):
    return "\n".join(map(json.dumps, manifests)).encode()


@pytest.fixture
def plan(gpuquota):
    def run(*manifests):
        result = gpuquota("plan", "-f", "-", "-o", "json", stdin=stream(*manifests))
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run
