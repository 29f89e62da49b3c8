"""The kinds that the engine reads, in the order that makes loading cheapest: pods come last."""

from gpuquota.api._budget import CostBudget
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
from gpuquota.api._resize import ResizeRequest
from gpuquota.kube import _resources as resources
from gpuquota.kube._resources import Resource

ENGINE_KINDS: dict[type[Object], Resource] = {
    Namespace: resources.NAMESPACES,
    CostBudget: resources.BUDGETS,
    GPUQuota: resources.QUOTAS,
    Node: resources.NODES,
    DeviceClass: resources.DEVICE_CLASSES,
    ResourceSlice: resources.SLICES,
    DeviceTaintRule: resources.TAINT_RULES,
    PodGroup: resources.POD_GROUPS,
    ResourceClaimTemplate: resources.CLAIM_TEMPLATES,
    ResourceClaim: resources.CLAIMS,
    ResizeRequest: resources.RESIZE_REQUESTS,
    Pod: resources.PODS,
}
