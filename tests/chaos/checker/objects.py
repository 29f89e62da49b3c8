"""What the checker reads from an object."""

from collections import defaultdict

PREFIX = "inference.llmkube.dev/"
GATE, GANG = f"{PREFIX}gpu-quota", f"{PREFIX}gang"
GPUS, H100S, CPU = "GPUs", "H100s", "milli-CPUs"


def key(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def uid(item):
    return item["metadata"]["uid"]


def version(item):
    """etcd's revision, which orders the writes to every kind."""
    return int(item["metadata"]["resourceVersion"])


def in_order(history, *kinds):
    return sorted((event for event in history if event[1]["kind"] in kinds), key=lambda event: version(event[1]))


def annotation(pod, name):
    return pod["metadata"].get("annotations", {}).get(PREFIX + name)


def condition(item, kind):
    return next((each for each in item.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def waits(pod):
    return {"name": GATE} in pod["spec"].get("schedulingGates", ())


def leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def live(pod):
    never_to_run = leaving(pod) and not pod["spec"].get("nodeName")
    return not never_to_run and pod["status"]["phase"] not in ("Succeeded", "Failed")


def covers(quota, pod):
    if "namespaceRef" in quota["spec"]:
        return quota["spec"]["namespaceRef"] == pod["metadata"]["namespace"]
    return quota["spec"]["selector"]["matchLabels"].items() <= pod["metadata"].get("labels", {}).items()


def milli(text):
    return int(text[:-1]) if text.endswith("m") else int(text) * 1000


def needs(pod):
    """The traffic names each claim template after its number of GPUs, and the H100 node after its cards."""
    resources = [each.get("resources", {}) for each in pod["spec"]["containers"]]
    gpus = sum(int(each.get("limits", {}).get("nvidia.com/gpu", 0)) for each in resources)
    gpus += sum(int(each["resourceClaimTemplateName"][-1]) for each in pod["spec"].get("resourceClaims", ()))
    cpu = sum(milli(each.get("requests", {}).get("cpu", "0")) for each in resources)
    return {GPUS: gpus, H100S: gpus if pod["spec"].get("nodeName") == "h100" else 0, CPU: cpu}


def holds(pod):
    return needs(pod) if pod and live(pod) and not waits(pod) else {GPUS: 0, H100S: 0, CPU: 0}


def caps(quota):
    spec = quota["spec"]
    found = {GPUS: spec["gpuCount"]} | ({H100S: spec["models"][0]["gpuCount"]} if "models" in spec else {})
    return found | ({CPU: milli(spec["hard"]["requests.cpu"])} if "hard" in spec else {})


def used(quota, pods, what=GPUS):
    return sum(holds(pod)[what] for pod in pods if covers(quota, pod))


def team_of(pod, quotas):
    return next((each for each in quotas if "guaranteedGPUCount" in each["spec"] and covers(each, pod)), None)


def above_guarantee(team, pods):
    return used(team, pods) - team["spec"]["guaranteedGPUCount"]


def job_of(pod):
    return next((each["uid"] for each in pod["metadata"].get("ownerReferences", ()) if each["kind"] == "Job"), None)


def unit_of(pod):
    """The traffic's Jobs are all Indexed, and under `indexedJobs: Gang`."""
    return job_of(pod) or pod["metadata"].get("labels", {}).get(GANG) or key(pod)


def units(pods):
    groups = defaultdict(list)
    for pod in pods:
        groups[unit_of(pod)].append(pod)
    return list(groups.values())


def is_guaranteed(unit, pods, quotas):
    team = team_of(unit[0], quotas)
    return bool(team) and above_guarantee(team, pods) + sum(needs(pod)[GPUS] for pod in unit) <= 0
