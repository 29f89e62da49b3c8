"""The kinds that the engine reads, in the order that makes loading cheapest: pods come last."""

from gpuquota.api._core import Namespace, Node, Pod
from gpuquota.api._dra import (
    DeviceClass,
    DeviceTaintRule,
    PodGroup,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from gpuquota.api._meta import Object
from gpuquota.api._quota import GPUQuota
from gpuquota.kube import _resources as resources
from gpuquota.kube._resources import Resource

ENGINE_KINDS: dict[type[Object], Resource] = {
    Namespace: resources.NAMESPACES,
    GPUQuota: resources.QUOTAS,
    Node: resources.NODES,
    DeviceClass: resources.DEVICE_CLASSES,
    ResourceSlice: resources.SLICES,
    DeviceTaintRule: resources.TAINT_RULES,
    PodGroup: resources.POD_GROUPS,
    ResourceClaimTemplate: resources.CLAIM_TEMPLATES,
    ResourceClaim: resources.CLAIMS,
    Pod: resources.PODS,
}
