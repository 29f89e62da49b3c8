"""Files as people save them, and the mistakes that they make in them."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota._api.config import Config
from gpuquota._api.errors import UserError
from gpuquota._manifests.config_file import parse_config
from gpuquota._manifests.objects import MAX_BYTES, Manifests
from gpuquota._manifests.rehearsal import rehearse
from tests.builders import ask, budget, claim_pod, dra_node, pod, quota, required, template, workload
from tests.frameworks import job_set, leader_worker_set, ray_cluster
from tests.world import START

TEXT = """\
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: team
spec:
  namespaceRef: default
  gpuCount: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  template:
    metadata:
      labels:
        app: web
        tier: front
    spec:
      containers:
        - name: main
          resources:
            limits:
              cpu: 500m
              nvidia.com/gpu: 2
"""
OBJECTS = list(yaml.safe_load_all(TEXT))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
BARE_ITEM = {key: value for key, value in OBJECTS[1].items() if key not in ("apiVersion", "kind")}
ANCHORED = TEXT.replace("  name: web\n", "  name: web\n  annotations: &gpu {nvidia.com/gpu: '2'}\n")

SAVED = {
    "plain": TEXT.encode(),
    "BOM": TEXT.encode("utf-8-sig"),
    "joined with cat": TEXT.replace("---", "\ufeff---").encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "empty documents": f"---\n# nothing\n---\n{TEXT}---\n---\n".encode(),
    "empty values": TEXT.replace("  name: web\n", "  name: web\n  labels:\n  creationTimestamp: null\n").encode(),
    "anchors": ANCHORED.replace("nvidia.com/gpu: 2", "<<: *gpu").encode(),
    "quoted amounts": TEXT.replace("gpu: 2", 'gpu: "2000m"').encode(),
    "flow style": yaml.safe_dump_all(OBJECTS, default_flow_style=True).encode(),
    "YAML list": yaml.safe_dump(LIST).encode(),
    "JSON list": json.dumps(LIST, indent="\t").encode(),
    "JSON stream": "".join(map(json.dumps, OBJECTS)).encode("utf-16"),
    "JSON with 3.0": json.dumps(LIST).replace(": 3", ": 3.0").encode(),
    "JSON between dashes": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "typed list": yaml.safe_dump_all(
        [OBJECTS[0], {"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [BARE_ITEM]}]
    ).encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_plan(gpuquota, data):
    plan = json.loads(gpuquota("plan", "-f", "-", "-o", "json", stdin=data).out)
    assert [(each["outcome"], each["pods"]) for each in plan["workloads"]] == [
        ("Start", ["web-0"]),
        ("Wait", ["web-1"]),
    ]
    assert plan["quotas"][0]["usage"][0]["text"] == "2 / 3"


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("gpuCount", "gpucount", "7: spec.gpucount: no such field; did you mean gpuCount?"),
        ("gpuCount: 3", "gpuCount: '3'", "7: spec.gpuCount: expected int, got str; take away the quotes"),
        ("  gpuCount: 3\n", "", "5: spec: gpuCount is missing"),
        ("gpuCount: 3", "gpuCount: 3\n  vramBytes: 80Gi", "8: spec.vramBytes: .*write 85899345920 for 80Gi"),
        (
            "gpuCount: 3",
            "gpuCount: 3\n  enforcement: queue",
            "8: spec.enforcement: must be one of .*did you mean Queue",
        ),
        ("namespaceRef: default", "selector: {team: a}", "6: spec.selector.team: no such field"),
        ("  namespaceRef: default\n", "", "5: spec: exactly one of selector or namespaceRef"),
        ("gpuCount: 3", "gpuCount: 3\n  hard: {request.cpu: 4}", "8: spec.hard.request.cpu: .*mean requests.cpu"),
        ("namespaceRef: default", "selector: {matchExpressions: [{key: a, operator: in}]}", "6: .*did you mean In"),
        ("kind: GPUQuota", "kind: GpuQuota", "2: kind: .*did you mean GPUQuota"),
        ("llmkube.dev", "llmkube.io", "1: apiVersion: .*use inference.llmkube.dev/v1alpha1"),
        ("apps/v1", "v1", "9: apiVersion: cannot read Deployment in v1; use apps/v1"),
        ("kind: Deployment", "Kind: Deployment", "10: Kind: no such field; did you mean kind"),
        ("replicas", "replica", "14: spec.replica: no such field; did you mean replicas"),
        ("tier: front", "tier: no", "19: spec.template.metadata.labels.tier: expected str, got bool; put it in quotes"),
        ("limits", "limit", r"24: spec.template.spec.containers\[0\].resources.limit: .*did you mean limits"),
        ("            limits:", "          limits:", "24: .*limits: no such field; put it under resources"),
        ("gpu: 2", "gpu: two", "26: .*limits.nvidia.com/gpu: 'two' is not a quantity"),
        ("gpu: 2", "gpu: -2", "26: .*must not be negative"),
        ("gpu: 2", "gpu: [2]", "26: .*limits.nvidia.com/gpu: expected"),
        ("  replicas", "\treplicas", "14: not valid YAML: .*not tabs"),
        ("name: web", "name: {{ .Values.name }}", "12: .*not rendered"),
        ("name: web", "name: *web", r"12: alias \*web has no anchor"),
        ("name: web", "name: w\x00", "12: character 0x00"),
        ("name: web", "name: Web", "12: metadata.name: 'Web' is not a valid name"),
        ("  replicas: 2", "  replicas:\xa02", "15: .*no-break space"),
        ("apiVersion: inf", "```yaml\napiVersion: inf", "1: .*take away the ```"),
        ("  name: web\n", "", "11: metadata: name is missing"),
    ],
)
def test_a_mistake_names_its_file_line_and_field(gpuquota, right, wrong, complaint):
    Path("in.yaml").write_text(TEXT.replace(right, wrong))
    result = gpuquota("plan", "-f", "in.yaml")
    assert (result.code, result.out) == (1, "")
    assert re.fullmatch(f"gpuquota: in.yaml:{complaint}.*", result.err), result.err


DATED = {
    "metadata.creationTimestamp": lambda time: budget(5) | {"metadata": {"name": "b", "creationTimestamp": time}},
    "metadata.deletionTimestamp": lambda time: pod("p") | {"metadata": {"name": "p", "uid": "u", "deletionTimestamp": time}},
    "status.billedUntil": lambda time: budget(5) | {"status": {"billedUntil": time}},
    "status.history[0].end": lambda time: budget(5) | {"status": {"history": [{"start": "2025-01-01T00:00:00Z", "end": time}]}},
    "status.startTime": lambda time: workload("Job", "j", pod("p"), activeDeadlineSeconds=60) | {"status": {"startTime": time}},
    "status.conditions[0].lastTransitionTime": lambda time: pod("p") | {"status": {"conditions": [{"lastTransitionTime": time}]}},
    "status.containerStatuses[0].state.terminated.finishedAt": lambda time: pod("p") | {"status": {"containerStatuses": [{"state": {"terminated": {"finishedAt": time}}}]}},
}  # fmt: skip


@pytest.mark.parametrize("field", DATED)
@pytest.mark.parametrize("year", ["0001", "1969", "3000", "9999"])
def test_a_date_out_of_range_names_its_file_line_and_field(gpuquota, field, year):
    text = yaml.safe_dump(DATED[field](f"{year}-12-31T23:59:59Z"))
    line = text[: text.index(year)].count("\n") + 1
    advice = "must be a time such as 2025-01-31T09:00:00Z, in the years 1970 to 2999"
    assert gpuquota("plan", "-f", "-", stdin=text.encode()).err == f"gpuquota: stdin:{line}: {field}: {advice}"


@pytest.mark.parametrize("field", DATED)
@pytest.mark.parametrize("time", ["1970-01-01T00:00:00+14:00", "2999-12-31T23:59:59-12:00"])
def test_the_first_and_the_last_date_give_a_plan(gpuquota, field, time):
    documents = [quota(1, namespaceRef="default", costBudgetRef="b"), pod("new"), DATED[field](time)]
    result = gpuquota("plan", "-f", "-", stdin=yaml.safe_dump_all(documents).encode())
    assert result.code == 0, result.err


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        (budget("$5"), "spec.limitUSD: expected a plain number, such as 4.50 for $4.50"),
        (budget(gpuRates=[{"usdPerHour": "5k"}]), "spec.gpuRates[0].usdPerHour: expected a plain number"),
        (budget(timeZone="+01:00"), "spec.timeZone: must be a time zone such as Europe/Berlin"),
        (budget(groupByLabel="cost centre"), "spec.groupByLabel: must be a name such as example.com/name"),
        (budget(gpuRates=[{"usdPerHour": 1, "model": "*"}]), "model: must be a name with a Latin letter or digit"),
        (DATED["status.billedUntil"]("10000-01-01T00:00:00Z"), "status.billedUntil: must be a time such as"),
        (DATED["status.billedUntil"]("31.01.2025"), "status.billedUntil: must be a time such as"),
    ],
)
def test_a_value_of_the_wrong_form_gets_an_example(gpuquota, item, complaint):
    assert complaint in gpuquota("plan", "-f", "-", stdin=json.dumps(item).encode()).err


def test_a_mistake_in_a_json_list_has_its_line_too(gpuquota):
    text = json.dumps(LIST, indent="\t").replace('"replicas"', '"replica"')
    line = text[: text.index('"replica"')].count("\n") + 1
    assert f"stdin:{line}: items[1].spec.replica: no such" in gpuquota("plan", "-f", "-", stdin=text.encode()).err


def test_real_fields_that_resemble_ours_and_other_projects_kinds_pass(gpuquota):
    affinity = {"podAffinity": {}, "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    ordinary = pod("", affinity=affinity, hostname="h", runtimeClassName="nvidia", schedulerName="other")
    ordinary["status"] = {"containerStatuses": [{"started": True}]}
    ordinary["metadata"] = {"generateName": "run-"}
    others = [("batch.volcano.sh/v1alpha1", "Job"), ("scheduling.x-k8s.io/v1alpha1", "PodGroup"), ("v1", "Service")]
    documents = [ordinary, ordinary, *({"apiVersion": version, "kind": kind} for version, kind in others)]
    result = gpuquota("plan", "-f", "-", stdin=yaml.safe_dump_all(documents).encode())
    assert "2 pods would start" in result.out, result.err
    assert "Skipped 3 objects of other kinds: 1 Job, 1 PodGroup, 1 Service." in result.out


def test_directories_are_read_as_kubectl_reads_them(gpuquota):
    Path("in/deeper").mkdir(parents=True)
    for name in ("in/a.yml", "in/b.json", "in/c.txt", "in/deeper/d.yaml"):
        Path(name).write_text(json.dumps(pod(Path(name).stem)))

    def names(*words):
        return [each["pods"][0] for each in json.loads(gpuquota("plan", "-o", "json", *words).out)["workloads"]]

    assert names("-f", "in") == ["a", "b"]
    assert names("-R", "-f", "in") == ["a", "b", "d"]
    assert names("-f", "in/c.txt,in/b.json", "-f", "in/a.yml") == ["c", "b", "a"]
    assert gpuquota("plan", "-f", "nowhere").err == "gpuquota: cannot read nowhere: No such file or directory"
    assert gpuquota("plan", "-f", "-", stdin=b"# nothing").err == "gpuquota: no objects in stdin"


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(8))
HOSTILE = {
    "alias bomb": (lambda: BOMB.encode(), "aliases expand"),
    "padded bomb": (lambda: f"#{' ' * 10**7}\n{BOMB}".encode(), "aliases expand"),
    "deep YAML": (lambda: b"[" * 300 + b"]" * 300, "levels deep"),
    "deep JSON": (lambda: b'{"a":' * 100_000, "nest"),
    "oversized": (lambda: bytes(MAX_BYTES + 1), "larger than the limit"),
    "many replicas": (lambda: TEXT.replace("replicas: 2", "replicas: 2000000000").encode(), "past its limit"),
    "Latin-1": (lambda: "# é\n".encode("latin-1"), "save it as UTF-8"),
}


@pytest.mark.parametrize(("make", "complaint"), HOSTILE.values(), ids=HOSTILE)
def test_unreasonable_input_is_refused(gpuquota, make, complaint):
    assert complaint in gpuquota("plan", "-f", "-", stdin=make()).err


def test_a_json_config_may_not_repeat_a_key_either():
    with pytest.raises(UserError, match="c:3: failOpen is set twice"):
        parse_config(b'{\n\t"failOpen": true,\n\t"failOpen": false\n}', "c")


def test_a_config_value_that_was_left_out_is_not_dropped_in_silence():
    with pytest.raises(UserError, match=r"c:3: priorityTiers\.b: has no value"):
        parse_config(b"priorityTiers:\n  a: high\n  b:\n", "c")


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


@settings(derandomize=True, max_examples=900, deadline=None)
@given(st.data())
def test_any_wrong_value_gives_a_plan_or_one_line(data):
    items = [
        quota(
            2,
            namespaceRef="default",
            models=[{"model": "L4", "gpuCount": 1}],
            hard={"requests.cpu": 4},
            costBudgetRef="budget",
        ),
        budget("9.5", gpuRates=[{"model": "L4", "usdPerHour": 1.5}], timeZone="UTC"),
        *dra_node("n", ("L4", 24576)),
        template("t", ask("true")),
        {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}},
        workload("Job", "j", claim_pod("p", template="t"), parallelism=2),
        pod("p", affinity=required({"zone": ["a"]})),
        *ray_cluster().owners,
        *job_set().owners,
        *leader_worker_set().owners,
    ]
    document = json.loads(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    slots = list(_slots(document))
    holder, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    holder[key] = data.draw(st.sampled_from([None, True, -1, 0, 1.5, "", "x\ny", "5k", [], [None], {}, {"a": 1}]))
    files = Manifests("default", Config())
    try:
        files.add(json.dumps(document).encode(), "f")
    except UserError as error:
        complaint = str(error)
    else:
        rehearse(files, Config(), START)
        return
    assert complaint.startswith("f:1: ")
