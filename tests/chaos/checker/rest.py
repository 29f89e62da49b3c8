"""What must be true once the traffic has stopped and the manager has caught up."""

from itertools import combinations

from tests.chaos.checker.objects import (
    CPU,
    GPUS,
    H100S,
    above_guarantee,
    annotation,
    caps,
    condition,
    covers,
    holds,
    is_guaranteed,
    job_of,
    key,
    live,
    milli,
    needs,
    team_of,
    uid,
    units,
    used,
    waits,
)


def unsettled(pods, quotas, resize_requests=(), nodes=()):
    """Never stuck: something that fits and waits, or a status that a recount contradicts."""
    pods, found = [pod for pod in pods if live(pod)], []
    for quota in quotas:
        recount = {
            "usedGPUCount": used(quota, pods),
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
            for what, most in caps(quota).items()
            if more[what]
        )

    def has_room(unit):
        is_fixed = any(each["spec"].get("capacity") == "Fixed" and covers(each, unit[0]) for each in quotas)
        in_quota = fits(unit[0], {what: sum(needs(pod)[what] for pod in unit) for what in (GPUS, H100S, CPU)})
        return in_quota and (not is_fixed or _has_nodes(unit, pods, nodes))

    waiting = list(_waiting_units(pods))
    for unit in filter(has_room, waiting):
        # The traffic lets a pod be held back only on the nodes that it selects, and by one that lacks room there.
        pool = unit[0]["spec"].get("nodeSelector")
        rivals = [each for each in waiting if pool and each[0]["spec"].get("nodeSelector") == pool]
        if all(map(has_room, rivals)):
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


def unmet_guarantees(pods, quotas, nodes):
    """A guarantee is a start: work within one that waits, although moving borrowers would give it its nodes.

    It tries every set of whole jobs whose loss leaves each of their teams its guarantee.
    """
    pods, found = [pod for pod in pods if live(pod)], []
    for unit in (each for each in _waiting_units(pods) if is_guaranteed(each, pods, quotas)):
        usable = {node["metadata"]["name"] for node in _usable(unit[0], nodes)}
        borrowers = [
            each
            for each in units(pod for pod in pods if pod["spec"].get("nodeName") in usable)
            if (team := team_of(each[0], quotas)) and above_guarantee(team, pods) > 0
        ]
        for victims in (each for size in range(len(borrowers) + 1) for each in combinations(borrowers, size)):
            gone = {key(pod) for each in victims for pod in each}
            staying = [pod for pod in pods if key(pod) not in gone]
            is_fair = all(above_guarantee(team_of(each[0], quotas), staying) >= 0 for each in victims)
            if is_fair and _has_nodes(unit, staying, nodes):
                found.append(
                    f"{key(unit[0])} is within its guarantee and waits, but could start without {sorted(gone)}"
                )
                break
    return found


def unfinished_pauses(pods, jobs):
    """Eviction is a pause: a Job that lacks pods in the queue, or a pod that is left warned or marked."""
    pods = [pod for pod in pods if live(pod)]
    found = [
        f"{key(pod)} stays, and still has {name}"
        for pod in pods
        for name in ("evict-at", "quota-evicted")
        if annotation(pod, name)
    ]
    for job in (each for each in jobs if not each.get("status", {}).get("failed")):
        if (count := sum(job_of(pod) == uid(job) for pod in pods)) != job["spec"]["parallelism"]:
            found.append(f"Job {key(job)} has {count} of its {job['spec']['parallelism']} pods")
    return found


def disagreements(pods, views):
    """Same state, same decision. Each view maps the waiting pods to their reasons, as one engine has them now.

    The reason that is stored on a pod is not among them, since that is from when the pod was last tried.
    """
    found = []
    for name in sorted({key(pod) for pod in pods if live(pod) and waits(pod)}.union(*views.values())):
        reasons = {viewer: view.get(name) for viewer, view in views.items()}
        if len(set(reasons.values())) > 1 or None in reasons.values():
            found.append(f"the reasons of {name} are {reasons}")
    return found


def _waiting_units(pods):
    """Pods that must start together. Once one member of a gang has started, the rest go one by one."""
    for members in units(pods):
        waiting = [pod for pod in members if waits(pod)]
        yield from [waiting] if waiting == members else ([pod] for pod in waiting)


def _usable(pod, nodes):
    selector = pod["spec"].get("nodeSelector", {}).items()
    return [
        n for n in nodes if selector <= n["metadata"]["labels"].items() and condition(n, "Ready")["status"] == "True"
    ]


def _has_nodes(unit, pods, nodes):
    """The members of the traffic's gangs are alike."""

    def free(node):
        taken = sum(holds(pod)[GPUS] for pod in pods if pod["spec"].get("nodeName") == node["metadata"]["name"])
        return int(node["status"]["allocatable"].get("nvidia.com/gpu", 0)) - taken

    return sum(free(node) // needs(unit[0])[GPUS] for node in _usable(unit[0], nodes)) >= len(unit)
