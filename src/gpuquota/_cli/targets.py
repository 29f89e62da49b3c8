"""Finds the pods that `explain` is asked about."""

from gpuquota._api.core import Pod
from gpuquota._api.errors import UserError
from gpuquota._kube.client import ApiError, Client
from gpuquota._kube.resources import PODS, Resource
from gpuquota._manifests.convert import suggestion
from gpuquota._manifests.objects import WORKLOAD_KINDS
from gpuquota._views.snapshot import Snapshot
from gpuquota._views.workloads import Workload

_SHORT_NAMES = {"po": "pod", "deploy": "deployment", "sts": "statefulset", "rs": "replicaset"}


def resource_named(word: str) -> Resource:
    name = word.lower().partition(".")[0]
    for resource in (PODS, *WORKLOAD_KINDS):
        if _SHORT_NAMES.get(name, name) in (resource.kind.lower(), resource.plural):
            return resource
    raise UserError(f"cannot explain a {word}; name a pod, job/NAME, deployment/NAME or statefulset/NAME")


def pods_of(snapshot: Snapshot, resource: Resource, namespace: str, name: str) -> list[Pod]:
    """Those that wait come first, in their order."""
    cluster = snapshot.reader.cluster
    pods = [cluster.pods[uid] for uid in cluster.pods_in_namespace[namespace]]

    def known_as(pod: Pod) -> set[str]:
        if resource is PODS:
            return {pod.metadata.name}
        direct = [(owner.kind, owner.name)] if (owner := pod.metadata.controller) else []
        return {each for kind, each in (pod.workload, *direct) if kind == resource.kind}

    found = [pod for pod in pods if name in known_as(pod)]
    if not found:
        hint = suggestion(name, {each for pod in pods for each in known_as(pod)})
        what = f"pod {name}" if resource is PODS else f"pod of {resource.kind.lower()}/{name}"
        if resource is not PODS and not hint:
            hint = "; if its pods are refused, kubectl events says why"
        raise UserError(f"there is no {what} in namespace {namespace}{hint}")
    order = {uid: index for index, uid in enumerate(snapshot.waiting)}
    return sorted(found, key=lambda pod: (order.get(pod.metadata.uid, len(order)), pod.finished, pod.key))


async def workload_of(client: Client, pod: Pod) -> Workload | None:
    kind, name = pod.workload
    resource = next((each for each in WORKLOAD_KINDS if each.kind == kind), None)
    try:
        return await client.find(resource.path(pod.metadata.namespace, name), Workload) if resource else None
    except ApiError as error:
        if error.code != 403:
            raise
        return None
