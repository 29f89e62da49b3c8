"""What a released manager stored must mean the same to every later one.

The files beside this test are never regenerated or edited. If a test here fails, change the code: clusters hold such
objects. For a new format, add a folder named after its release.

`155f1c3/` is what that release stored on a real control plane, less `managedFields`. Its manager ran with every setting
in `config.yaml` but `certificateDirectory`, and was restarted with its clock past the budget's midnight to close a
period. Another admission policy refused the resize of `worker` after it was granted, which left the grant in place.
"""

import json
import time
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import msgspec
import pytest
import yaml

from gpuquota._api.budget import CostBudget
from gpuquota._api.core import Pod
from gpuquota._api.names import GANG_RELEASE, GATE, NARROWED_CLAIMS, RESERVATION, WAITED_FOR
from gpuquota._api.quantity import GIB, parse
from gpuquota._api.quota import GPUQuota
from gpuquota._api.resize import ResizeRequest
from gpuquota._charges.charge import Charge, GpuUse
from gpuquota._charges.reservation import read_reservation
from gpuquota._cli.main import main
from gpuquota._manifests.config_file import parse_config

RELEASE = Path(__file__).parent / "155f1c3"
# By the manager's clock. A grant and a budget's period both run out, so the plan is made at this moment.
DUMPED_AT = datetime.fromisoformat("2026-12-25T17:30:16Z").timestamp()
OUR_KINDS = {"GPUQuota": GPUQuota, "CostBudget": CostBudget, "ResizeRequest": ResizeRequest}
OBJECTS = [each for path in sorted(RELEASE.glob("*.yaml")) for each in yaml.safe_load_all(path.read_text())]


def stored(kind):
    return {each["metadata"]["name"]: each for each in OBJECTS if each["kind"] == kind}


CONFIG = stored("ConfigMap")["gpuquota"]["data"]["config.yaml"]


def kept(raw, decoded):
    """What `decoded` holds under each name in `raw`, defaults included. A field that it lacks is left out."""
    if isinstance(decoded, msgspec.Struct):
        decoded = {each.encode_name: getattr(decoded, each.name) for each in msgspec.structs.fields(decoded)}
    if isinstance(raw, dict):
        return {key: kept(raw[key], decoded[key]) for key in raw if key in decoded}
    if isinstance(raw, list):
        return [kept(*pair) for pair in zip(raw, decoded, strict=True)]
    return msgspec.to_builtins(decoded)


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in OUR_KINDS for name in stored(kind)])
def test_every_field_of_our_kinds_survives_decoding(kind, name):
    raw = stored(kind)[name]
    decoded = msgspec.json.decode(json.dumps(raw), type=OUR_KINDS[kind])
    assert kept(raw["spec"], decoded.spec) == raw["spec"]
    assert kept(raw["status"], decoded.status) == raw["status"]


def test_every_setting_survives_decoding():
    raw = yaml.safe_load(CONFIG)
    assert kept(raw, parse_config(CONFIG.encode(), "config.yaml")) == raw


def one(model, gibibytes, cards=1):
    return Charge((GpuUse(model, 1, cards, gibibytes * GIB),))


H100, L4 = one("NVIDIA-H100-80GB-HBM3", 80), one("NVIDIA-L4", 24)
QUARTER = one("NVIDIA-A100-SXM4-40GB", 10, Fraction(1, 4))
RESERVED = {
    "trainer": {"": ((H100,),)},
    "pair-0": {"": ((L4,),)},
    "pair-1": {"": ((L4,),)},
    "unbound": {"": ((H100, L4, QUARTER),)},
    "share": {"": ((QUARTER,),)},
    "detector": {"gpu": ((one("NVIDIA L4", 24),),)},
    "worker": {},
    "waiting": None,
}


@pytest.mark.parametrize("name", stored("Pod"))
def test_each_reservation_decodes_to_its_charges(name):
    assert read_reservation(msgspec.convert(stored("Pod")[name], Pod)) == RESERVED[name]


def test_the_annotations_and_the_gate_keep_their_names():
    pods = stored("Pod")
    assert RESERVATION in pods["trainer"]["metadata"]["annotations"]
    assert pods["waiting"]["metadata"]["annotations"][WAITED_FOR] == "research/research"
    assert pods["detector"]["metadata"]["annotations"][NARROWED_CLAIMS] == "gpu"
    assert pods["pair-0"]["metadata"]["annotations"][GANG_RELEASE].endswith("@pair-1")
    assert pods["waiting"]["spec"]["schedulingGates"] == [{"name": GATE}]


@pytest.fixture
def plan(monkeypatch, capsys, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(CONFIG)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: DUMPED_AT)
        patch.setattr("sys.argv", ["gpuquota", "plan", "-f", str(RELEASE), "--config", str(config), "-o", "json"])
        with pytest.raises(SystemExit) as stop:
            main()
    assert not stop.value.code
    return json.loads(capsys.readouterr().out)


def test_a_plan_shows_the_stored_use_of_each_limit(plan):
    shown = {quota["name"]: {each["limit"]: each["used"] for each in quota["usage"]} for quota in plan["quotas"]}
    spent = shown["research"].pop("budget")
    assert shown == {
        name: {limit: parse(used) for limit, used in quota["status"]["used"].items()}
        for name, quota in stored("GPUQuota").items()
    }
    # A plan shows whole cents, and adds the seconds since the checkpoint.
    assert spent == pytest.approx(float(stored("CostBudget")["research"]["status"]["spentUSD"]), abs=0.05)


def test_a_plan_shows_the_same_pods_running_and_waiting(plan):
    shown = {name: (each["outcome"], each["reason"]) for each in plan["workloads"] for name in each["pods"]}
    assert shown == dict.fromkeys(stored("Pod"), ("Running", "")) | {"waiting": ("Wait", "QuotaExceeded")}
    assert {each["name"]: each["waitingPods"] for each in plan["quotas"]} == {
        name: quota["status"]["waitingPods"] for name, quota in stored("GPUQuota").items()
    }
