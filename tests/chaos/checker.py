"""Judges a run from the objects alone. It imports nothing from gpuquota, so it cannot share a mistake with it."""

from collections import defaultdict
from decimal import Decimal

PREFIX = "inference.llmkube.dev/"
GATE, GANG = f"{PREFIX}gpu-quota", f"{PREFIX}gang"
GPUS, H100S, CPU = "GPUs", "H100s", "milli-CPUs"


def key(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def version(item):
    """etcd's revision, which orders the writes to every kind."""
    return int(item["metadata"]["resourceVersion"])


def waits(pod):
    return {"name": GATE} in pod["spec"].get("schedulingGates", ())


def live(pod):
    never_to_run = "deletionTimestamp" in pod["metadata"] and not pod["spec"].get("nodeName")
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


def limits(quota):
    spec = quota["spec"]
    found = {GPUS: spec["gpuCount"]} | ({H100S: spec["models"][0]["gpuCount"]} if "models" in spec else {})
    return found | ({CPU: milli(spec["hard"]["requests.cpu"])} if "hard" in spec else {})


def used(quota, pods, what):
    return sum(holds(pod)[what] for pod in pods if covers(quota, pod))


def overruns(history):
    """Never over: each write that made a pod hold more, and left a quota past its limit.

    A lowered limit cannot bind a release that is already on its way. So a pod is held to the highest limit
    since the generation that the quota's status had acknowledged when the pod was created.
    """
    pods, quotas, acknowledged, found = {}, {}, {}, []
    generations = defaultdict(dict)
    for change, item in sorted(history, key=lambda event: version(event[1])):
        if item["kind"] == "GPUQuota":
            quotas[key(item)] = item
            generations[key(item)][item["metadata"]["generation"]] = limits(item)
        if item["kind"] != "Pod":
            continue
        uid = item["metadata"]["uid"]
        before = holds(pods.pop(uid, None))
        if change == "DELETED":
            continue
        pods[uid] = item
        seen = acknowledged.setdefault(
            uid, {name: each.get("status", {}).get("observedGeneration", 0) for name, each in quotas.items()}
        )
        for name, quota in quotas.items():
            for what in limits(quota):
                if covers(quota, item) and holds(item)[what] > before[what]:
                    most = max(each[what] for number, each in generations[name].items() if number >= seen.get(name, 0))
                    if (total := used(quota, pods.values(), what)) > most:
                        found.append(f"{key(item)} took {name} to {total} {what} of {most}, at {version(item)}")
    return found


def releases(history):
    gated = {item["metadata"]["uid"] for _, item in history if waits(item)}
    return len({item["metadata"]["uid"] for _, item in history if item["kind"] == "Pod" and not waits(item)} & gated)


def growths(history):
    """How many times a released pod was resized upward."""
    sizes, count = {}, 0
    for _, pod in (event for event in history if event[1]["kind"] == "Pod"):
        before, sizes[pod["metadata"]["uid"]] = sizes.get(pod["metadata"]["uid"], 0), holds(pod)[CPU]
        count += 0 < before < holds(pod)[CPU]
    return count


def refunds(history):
    """Spend never falls within a period, as it would if a stale leader's checkpoint landed."""
    spent, found = {}, []
    for _, budget in (event for event in history if event[1]["kind"] == "CostBudget"):
        before, now = spent.get(key(budget), 0), Decimal(str(budget.get("status", {}).get("spentUSD", 0)))
        spent[key(budget)] = now
        if now < before:
            found.append(f"the spend of {key(budget)} fell from {before} to {now}, at {version(budget)}")
    return found


def unsettled(pods, quotas, resize_requests=()):
    """What is wrong with a cluster at rest: something that fits and waits, or a status that a recount contradicts."""
    pods, found = [pod for pod in pods if live(pod)], []
    for quota in quotas:
        recount = {
            "usedGPUCount": used(quota, pods, GPUS),
            "waitingPods": sum(waits(pod) for pod in pods if covers(quota, pod)),
            "observedGeneration": quota["metadata"]["generation"],
        }
        if (shown := {field: quota.get("status", {}).get(field) for field in recount}) != recount:
            found.append(f"{key(quota)} shows {shown}, and a recount gives {recount}")

    def fits(pod, more):
        return all(
            used(quota, pods, what) + more[what] <= most
            for quota in quotas
            if covers(quota, pod)
            for what, most in limits(quota).items()
            if more[what]
        )

    for unit in _waiting_units(pods):
        if fits(unit[0], {what: sum(needs(pod)[what] for pod in unit) for what in (GPUS, H100S, CPU)}):
            found.append(f"{key(unit[0])} fits, and waits")
    held = {key(each): each["spec"].get("size") for each in resize_requests if each["spec"].get("held")}
    for pod in pods:
        if size := held.get(key(pod)):
            more = sum(milli(each["requests"]["cpu"]) for each in size["containers"]) - needs(pod)[CPU]
            if fits(pod, {GPUS: 0, H100S: 0, CPU: max(more, 0)}):
                found.append(f"the resize of {key(pod)} fits, and waits")
    found += [
        f"{key(p)} is released, and does not run" for p in pods if not waits(p) and p["status"]["phase"] != "Running"
    ]
    return found


def _waiting_units(pods):
    """Pods that must start together. Once one member of a gang has started, the rest go one by one."""
    groups = defaultdict(list)
    for pod in pods:
        groups[pod["metadata"].get("labels", {}).get(GANG) or key(pod)].append(pod)
    for members in groups.values():
        waiting = [pod for pod in members if waits(pod)]
        yield from [waiting] if waiting == members else ([pod] for pod in waiting)
