"""Lifts our scheduling gate without the manager."""

import time
from contextlib import suppress

from gpuquota._api.core import Pod
from gpuquota._api.errors import UserError
from gpuquota._api.meta import Json, timestamp
from gpuquota._api.names import ADMITTED, GATE
from gpuquota._kube.causes import Cause
from gpuquota._kube.client import ApiError, Client, Patch
from gpuquota._kube.events import post_event
from gpuquota._kube.resources import PODS


async def gated_pods(client: Client) -> list[Pod]:
    unbound = await client.list(PODS.path(), Pod, {"fieldSelector": "spec.nodeName="})
    return [pod for pod in unbound if pod.gated]


async def lift(client: Client, pod: Pod, reason: str, message: str) -> bool:
    """Returns whether the pod was still there. Other controllers' gates stay."""
    metadata = {"uid": pod.metadata.uid}
    spec = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}
    try:
        await client.patch(PODS.path_of(pod), {"metadata": metadata, "spec": spec}, Patch.STRATEGIC)
    except ApiError as error:
        if error.cause in (Cause.NOT_FOUND, Cause.REPLACED):
            return False
        raise
    if pod.shown_waiting:
        # There may be no manager left to take back what it said.
        condition = {"type": ADMITTED, "status": "True", "reason": reason, "message": message}
        status: Json = {"conditions": [condition | {"lastTransitionTime": timestamp(time.time())}]}
        with suppress(ApiError):
            await client.patch(PODS.path_of(pod, "status"), {"metadata": metadata, "status": status}, Patch.STRATEGIC)
    return True


async def release(client: Client, namespace: str, name: str) -> str:
    """Let one pod go, whatever its quotas say, and record who did."""
    pod = await client.find(PODS.path(namespace, name), Pod)
    if pod is None:
        raise UserError(f"there is no pod {name} in namespace {namespace}")
    if not pod.gated:
        raise UserError(f"pod {pod.key} is not held by gpuquota")
    message = f"Released by {await client.user()} with `gpuquota release`, without a check of its quotas."
    if not await lift(client, pod, "ReleasedByAdmin", message):
        raise UserError(f"pod {pod.key} was deleted meanwhile")
    await post_event(client, PODS, pod, "ReleasedByAdmin", message, warning=True)
    others = ", ".join(gate.name for gate in pod.spec.scheduling_gates if gate.name != GATE)
    return f"pod/{name} released" + (f"; it still waits for {others}" if others else "")
