"""A stand-in for every node's kubelet: it starts, resizes and ends pods, and runs nothing."""

import time

import msgspec

from gpuquota._api.core import Container, Pod
from gpuquota._api.meta import Json, timestamp
from gpuquota._kube.client import ApiError, Client, Patch
from gpuquota._kube.informer import Informer
from gpuquota._kube.resources import PODS
from gpuquota._kube.work import WorkQueue, race

_PREFIX = "sandbox.gpuquota.dev/"
# Pod annotations that script it.
RUN_SECONDS = f"{_PREFIX}run-seconds"  # then the pod succeeds
TERMINATE = f"{_PREFIX}terminate"  # "never": a deleted pod stays until this is removed
RESIZE = f"{_PREFIX}resize"  # "confirm" (the default), "delay", "defer" or "refuse"


class Kubelet:
    """Plays the kubelet of every simulated node. It runs no containers."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods = Informer(client, PODS, Pod, self._on_change, query={"fieldSelector": "spec.nodeName!="})
        self._work = WorkQueue("kubelet", self._sync, workers=8)
        self._started: dict[str, float] = {}

    async def run(self) -> None:
        await race(self._pods.run(), self._work.run())

    def _on_change(self, pod: Pod, present: bool) -> None:
        if present:
            self._work.add(pod.metadata.uid)
        else:
            self._started.pop(pod.metadata.uid, None)

    async def _sync(self, uid: str) -> None:
        pod = self._pods.items.get(uid)
        if pod is None:
            return
        try:
            if pod.metadata.deletion_timestamp and pod.finished:
                await self._client.delete(PODS.path_of(pod), gracePeriodSeconds=0, preconditions={"uid": uid})
            elif status := self._next_status(pod):
                patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
                await self._client.patch(PODS.path_of(pod, "status"), patch, Patch.STRATEGIC)
        except ApiError as error:
            if error.code not in (404, 409):  # Either way, the watch has news on its way.
                raise

    def _next_status(self, pod: Pod) -> Json | None:
        if pod.finished:
            return None
        if pod.metadata.deletion_timestamp:
            # A kubelet reports the end of a pod before it lets the pod go.
            return None if pod.metadata.annotations.get(TERMINATE) == "never" else _ended_as(pod, "Failed", 143)
        now = time.time()
        if pod.status.phase != "Running":
            ready = [_condition(pod, kind) for kind in ("Initialized", "ContainersReady", "Ready")]
            return {"phase": "Running", "startTime": timestamp(now), "conditions": ready, **_sizes(pod)}
        seconds = pod.metadata.annotations.get(RUN_SECONDS, "")
        if seconds.replace(".", "", 1).isdigit():
            left = self._started.setdefault(pod.metadata.uid, now) + float(seconds) - now
            if left <= 0:
                return _ended_as(pod, "Succeeded", 0)
            self._work.add(pod.metadata.uid, left)
        return _resized(pod)


def _condition(pod: Pod, kind: str, reason: str = "") -> Json:
    now, generation = timestamp(time.time()), pod.metadata.generation
    return {
        "type": kind,
        "status": "True",
        "reason": reason,
        "lastTransitionTime": now,
        "observedGeneration": generation,
    }


def _container_status(container: Container, state: Json) -> Json:
    resources = container.resources
    return {
        "name": container.name,
        "image": "simulated",
        "imageID": "",
        "ready": "running" in state,
        "started": "running" in state,
        "restartCount": 0,
        "state": state,
        "allocatedResources": resources.requests,
        "resources": {"requests": resources.requests, "limits": resources.limits},
    }


def _ended(code: int = 0) -> Json:
    reason = "Error" if code else "Completed"
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": timestamp(time.time())}}


def _sizes(pod: Pod) -> Json:
    running = {"running": {"startedAt": timestamp(time.time())}}
    return {
        "containerStatuses": [_container_status(each, running) for each in pod.spec.containers],
        "initContainerStatuses": [
            _container_status(each, running if each.restart_policy == "Always" else _ended())
            for each in pod.spec.init_containers
        ],
    }


def _ended_as(pod: Pod, phase: str, code: int) -> Json:
    return {
        "phase": phase,
        "conditions": [_condition(pod, "Ready", "PodFailed" if code else "PodCompleted") | {"status": "False"}],
        "containerStatuses": [_container_status(each, _ended(code)) for each in pod.spec.containers],
    }


def _resized(pod: Pod) -> Json | None:
    in_force = {
        each.name: each.resources for each in (*pod.status.container_statuses, *pod.status.init_container_statuses)
    }
    differs = any(
        in_force.get(each.name) != msgspec.structs.replace(each.resources, claims=())
        for each in (*pod.spec.containers, *pod.spec.init_containers)
    )
    stalls = {
        "delay": ("PodResizeInProgress", ""),
        "defer": ("PodResizePending", "Deferred"),
        "refuse": ("PodResizePending", "Infeasible"),
    }
    kinds = {kind for kind, _ in stalls.values()}
    shown = [each.type for each in pod.status.conditions if each.type in kinds]
    if differs and (stall := stalls.get(pod.metadata.annotations.get(RESIZE, ""))):
        current = pod.condition(stall[0])
        if current and (current.reason, current.observed_generation) == (stall[1], pod.metadata.generation):
            return None
        return {
            "conditions": [_condition(pod, *stall), *({"type": k, "$patch": "delete"} for k in shown if k != stall[0])]
        }
    if not differs and not shown:
        return None
    return _sizes(pod) | ({"conditions": [{"type": kind, "$patch": "delete"} for kind in shown]} if shown else {})
