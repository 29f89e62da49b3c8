"""For each reader, how to make an input and how to read it. Reading may raise nothing but a UserError."""

import json
from functools import cache
from pathlib import Path

from gpuquota._api import names, quantity
from gpuquota._api.config import Config
from gpuquota._api.errors import UserError
from gpuquota._api.meta import rfc3339, timestamp
from gpuquota._manifests.config_file import parse_config
from gpuquota._manifests.job_file import parse_jobs
from gpuquota._manifests.objects import Manifests
from gpuquota._manifests.yaml import read_documents
from gpuquota._views.times import run_limit_warnings
from tests.builders import gpu_nodes, namespace, pod, quota, required
from tests.frameworks import OF_THREE, batch_job, stateful_set
from tests.fuzz.mutations import NUMBERS, TIMES, damaged_document, damaged_text, encoded
from tests.world import START, World

_ROOT = Path(__file__).parents[2]
_JOBS = [
    "submit,namespace,gpus,seconds,pods,name,model,priorityClass,label:user\n0,a,1,60,2,x,H100,low,ann\n5.5,b,8,1e3,,,,,\n",
    'Jobs\nSubmit;Namespace;GPUs;Seconds\n31.01.2027 14:30;a;1;"1.000,5"\n01.02.2027 2:30 PM;b;2;60\n',
    "submit\tnamespace\tgpus\tseconds\n2027-01-31T14:30:00+01:00\ta\t1\t60\nNov 2, 2026 10:00\tb\t2\t1 000\n",
]
_CHARGE = {"gpus": [{"model": "NVIDIA H100", "devices": 1, "cards": "1", "vramBytes": 2**30}], "milliCpu": 1}
_RECORD = {"version": 1, "podUid": "subject"}
_ANNOTATIONS = {
    names.RESERVATION: _RECORD | {"reserved": {"": [[_CHARGE]]}},
    names.BOUND_CHARGE: _RECORD | {"devices": _CHARGE, "compute": [1, 1, None, 2]},
    names.GANG_RELEASE: f"{START:.0f}@subject@{START + 600:.0f}@0123456789abcdef@2",
    names.GANG_SIZE: "2",
    names.EVICTED: f"Reclaimed@{START:.0f}",
    names.EVICTED_OTHERS: "subject",
    names.QUEUED_SINCE: f"{START:.0f}@7",
    names.ARRIVAL: "7",
    names.NODE: "n0",
    names.PIN: "1+0",
    names.NARROWED_CLAIMS: "gpu",
    names.IDLE_SINCE: rfc3339(START),
    names.NOTICE: "Reclaimed@owed",
    names.EVICT_AT: rfc3339(START + 20),
    names.MAX_RUN_SECONDS: "50",
}


def make_quantity(rng):
    return rng.choice([damaged_text(rng, rng.choice(["80Gi", "500m", "1.5e3", "+.5Ki", "2"])), rng.choice(NUMBERS)])


def read_quantity(text):
    try:
        amount = quantity.parse(text)
    except ValueError as error:
        if "is not a quantity" not in str(error):
            raise
        raise UserError(str(error)) from None  # as its callers do
    assert abs(quantity.whole(text)) < 2**63
    assert abs(quantity.parse(quantity.format_quantity(amount, binary=True)) - amount) * 1000 < 1
    quantity.format_bytes(amount)


@cache
def _documents(*patterns):
    paths = sorted(path for pattern in patterns for path in _ROOT.glob(pattern))
    texts = [text for path in paths for text in path.read_text().split("\n---\n")]
    documents = [each.value for text in texts for each in read_documents(text.encode(), "seed")]
    return [text for text in texts if len(text) < 5000], [each for d in documents for each in d.get("items", [d])]


@cache
def _owners():
    return [each for make in (*OF_THREE.values(), batch_job, stateful_set) for each in make().owners]


def _damaged_file(rng, texts, documents):
    if rng.random() < 0.3:
        return encoded(rng, damaged_text(rng, rng.choice(texts)))
    # After a comment, JSON goes to the YAML parser.
    text = rng.choice(["", "#\n"]) + json.dumps(damaged_document(rng, rng.choice(documents)))
    return encoded(rng, damaged_text(rng, text) if rng.random() < 0.15 else text)


def make_manifest(rng):
    texts, documents = _documents(
        "examples/*.yaml", "examples/simulate/*.yaml", "tests/stored/*/[bpqr]*.yaml", "tests/stored/*/cl*.yaml"
    )
    return _damaged_file(rng, texts, _owners() if rng.random() < 0.3 else documents)


def read_manifest(data):
    Manifests("team", Config()).add(data, "file")


def make_config(rng):
    return _damaged_file(rng, *_documents("examples/config/*.yaml", "tests/fuzz/config.yaml"))


def make_jobs(rng):
    return encoded(rng, damaged_text(rng, rng.choice(_JOBS)))


def make_annotations(rng):
    chosen = rng.sample(list(_ANNOTATIONS), rng.randint(1, 4))
    annotations = {names.NOTICE: _ANNOTATIONS[names.NOTICE]} if names.EVICT_AT in chosen else {}
    for key in chosen:
        if isinstance(good := _ANNOTATIONS[key], dict):
            text = (
                json.dumps(damaged_document(rng, good)) if rng.random() < 0.7 else damaged_text(rng, json.dumps(good))
            )
        else:
            text = rng.choice([good, damaged_text(rng, good), rng.choice(TIMES if "T" in good else NUMBERS)])
        annotations[key] = text.encode(errors="replace").decode()  # The API server stores only UTF-8.
    if names.NOTICE in annotations:
        annotations.setdefault(names.EVICT_AT, _ANNOTATIONS[names.EVICT_AT])
    return rng.choice(["waiting", "released", "bound", "bound"]), rng.random() < 0.5, annotations


def read_annotations(case):
    """The engine must work the pod in, reclaim from it and answer about it. `World` raises any fault."""
    state, in_gang, annotations = case
    ours = quota(2, guaranteedGPUCount=2, capacity="Fixed")
    rules = {"maxRunSeconds": 100, "noticeSeconds": 10, "hard": {"cpu": 9}, "vramBytes": 2**40, "counting": "Fractions"}
    theirs = quota(2, "theirs", "other", guaranteedGPUCount=0, capacity="Fixed", fairShare={}, **rules)
    world = World(namespace("other"), *gpu_nodes(1, 2), ours, theirs)
    subject = pod(
        "subject",
        1,
        "other",
        {names.GANG: "g"} if in_gang else None,
        annotations,
        affinity=required({"kubernetes.io/os": ["linux"]}),
    )
    subject["spec"] |= {"waiting": {"schedulingGates": [{"name": names.GATE}]}, "bound": {"nodeName": "n0"}}.get(
        state, {}
    )
    for each in (subject, pod("owed", 2, "team", schedulingGates=[{"name": names.GATE}])):
        each["metadata"] |= {"uid": each["metadata"]["name"], "creationTimestamp": timestamp(START)}
        world.store(each)
    world.step()
    for seconds in (0, 30):
        world.advance(seconds)
        reader = world.read()
        for each in world.pods():
            uid = each.metadata.uid
            reader.wait_reason(uid), reader.delays(uid), reader.notice_due(each), reader.annotations_due(each)
            list(run_limit_warnings(reader, each))
            if end := reader.must_end_at(uid):
                rfc3339(end)
        world.status("theirs")
    world.restart()
    assert world.read().cluster.quotas.by_key["other/theirs"].gpus.used >= 0, "it holds less than nothing"


READERS = {
    "quantity": (make_quantity, read_quantity),
    "manifest": (make_manifest, read_manifest),
    "config": (make_config, lambda data: parse_config(data, "file")),
    "jobs": (make_jobs, lambda data: parse_jobs(data, "file")),
    "annotations": (make_annotations, read_annotations),
}
