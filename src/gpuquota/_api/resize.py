"""The ResizeRequest kind: an in-place resize that needs room. It has its pod's name, and only we write it."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec.structs import replace

from gpuquota._api.core import Container, Pod, Resources
from gpuquota._api.meta import Object, doc
from gpuquota._api.quota import OwnStruct, Total

RESIZABLE = ("cpu", "memory")


class Sizes(OwnStruct, frozen=True):
    """The CPU and memory of one container, or of the pod's own resources."""

    name: Annotated[str, doc("The container's name; absent for the pod's own resources.")] = ""
    requests: Annotated[dict[str, str], doc("CPU and memory requested.")] = {}
    limits: Annotated[dict[str, str], doc("Limits on CPU and memory.")] = {}

    @classmethod
    def of(cls, name: str, resources: Resources) -> "Sizes":
        sides = (resources.requests, resources.limits)
        return cls(name, *({key: str(side[key]) for key in RESIZABLE if key in side} for side in sides))

    def over(self, resources: Resources) -> Resources:
        return Resources({**resources.requests, **self.requests}, {**resources.limits, **self.limits}, resources.claims)


class PodSize(OwnStruct, frozen=True):
    """The CPU and memory of all that can be resized in a pod."""

    containers: Annotated[tuple[Sizes, ...], doc("Each container's size.")] = ()
    init_containers: Annotated[tuple[Sizes, ...], doc("Each init container's and sidecar's size.")] = ()
    pod: Annotated[Sizes | None, doc("The pod-level size.")] = None

    @classmethod
    def of(cls, pod: Pod) -> "PodSize":
        spec = pod.spec
        groups = (
            tuple(Sizes.of(c.name, c.resources) for c in each) for each in (spec.containers, spec.init_containers)
        )
        return cls(next(groups), next(groups), Sizes.of("", spec.resources) if spec.resources else None)

    def applied_to(self, pod: Pod) -> Pod:
        """The pod as the API server would store it: resized, one generation on, with its old status."""
        sizes = {each.name: each for each in (*self.containers, *self.init_containers)}

        def resized(containers: tuple[Container, ...]) -> tuple[Container, ...]:
            return tuple(replace(c, resources=sizes.get(c.name, Sizes()).over(c.resources)) for c in containers)

        spec = replace(
            pod.spec,
            containers=resized(pod.spec.containers),
            init_containers=resized(pod.spec.init_containers),
            resources=self.pod.over(pod.spec.resources or Resources()) if self.pod else pod.spec.resources,
        )
        return replace(pod, metadata=replace(pod.metadata, generation=pod.metadata.generation + 1), spec=spec)


class ResizeSpec(OwnStruct, frozen=True):
    """The size that is wanted for a pod."""

    pod_uid: Annotated[str, doc("The uid of the pod of this name.")]
    requested_at: Annotated[datetime, doc("When this size was asked for.")]
    size: Annotated[PodSize | None, doc("The size wanted; absent once the request is cancelled.")] = None
    held: Annotated[bool, doc("Whether the caller was told to wait, so that gpuquota applies the size.")] = False


class Grant(OwnStruct, frozen=True):
    """Room that is set aside for a resize of one generation of a pod."""

    pod_generation: Annotated[Total, doc("The generation of the pod that may be resized.")]
    granted_at: Annotated[datetime, doc("When the room was set aside.")]
    requests_cpu: Annotated[Total, doc("The pod's CPU requests, in thousandths.")] = 0
    requests_memory: Annotated[Total, doc("The pod's memory requests, in bytes.")] = 0
    limits_cpu: Annotated[Total | None, doc("The pod's CPU limits, in thousandths, if it has them.")] = None
    limits_memory: Annotated[Total | None, doc("The pod's memory limits, in bytes, if it has them.")] = None


class ResizeStatus(OwnStruct, frozen=True):
    """The leader's answer to a resize."""

    phase: Annotated[Literal["Waiting", "Granted", "Ended"] | None, doc("Where the request stands.")] = None
    reason: Annotated[str, doc("Why it waits, in one word.")] = ""
    message: Annotated[str, doc("Why it waits, and what would free it.")] = ""
    observed_generation: Annotated[Total, doc("The generation that this status describes.")] = 0
    grant: Annotated[Grant | None, doc("Room that is set aside until the resize lands.")] = None
    waited_for: Annotated[tuple[str, ...], doc("The quotas that have counted it as a denial.")] = ()


class ResizeRequest(Object, frozen=True, kw_only=True):
    """An in-place resize that waits for room under a GPUQuota. To cancel it, resize the pod to its current size."""

    spec: Annotated[ResizeSpec, doc("What was asked for.")]
    status: Annotated[ResizeStatus, doc("What came of it.")] = ResizeStatus()
