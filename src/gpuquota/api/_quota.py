"""The GPUQuota kind. The CRD's schema is generated from these shapes."""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from gpuquota.api._meta import Condition, LabelSelector, Object, Shape, doc, rule

Tier: TypeAlias = Literal["critical", "high", "normal", "low", "batch"]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1, extra_json_schema={"format": "int32"})]
Total: TypeAlias = Annotated[int, Meta(ge=0, extra_json_schema={"format": "int64"})]
ModelName: TypeAlias = Annotated[str, Meta(max_length=128, pattern="[A-Za-z0-9]")]
Conditions: TypeAlias = Annotated[
    tuple[Condition, ...],
    Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]

_ACRONYMS = {"Gpu": "GPU", "Vram": "VRAM", "Usd": "USD", "Uid": "UID", "Gib": "GiB"}


def camel_with_acronyms(field: str) -> str:
    first, *rest = field.split("_")
    return first + "".join(_ACRONYMS.get(word.title(), word.title()) for word in rest)


class OwnShape(Shape, frozen=True, rename=camel_with_acronyms):
    pass


class ModelCap(OwnShape, frozen=True):
    model: Annotated[ModelName, doc("Whole words of the product name, in any case: A10 is not A100.")]
    gpu_count: Annotated[Count, doc("The most GPUs of this model.")]


class QuotaSpec(OwnShape, frozen=True):
    gpu_count: Annotated[Count, doc("The most GPUs that covered pods may hold. 0 allows none.")]
    namespace_ref: Annotated[str | None, doc("The one namespace covered. Set this or selector.")] = None
    selector: Annotated[
        LabelSelector | None, doc("Covers pods in any namespace, by label. Set this or namespaceRef.")
    ] = None
    selector_target: Annotated[
        Literal["Pods", "Namespaces"],
        doc("Whose labels the selector reads. Default Pods; tenants can write those themselves."),
    ] = "Pods"
    vram_bytes: Annotated[Total, doc("The most GPU memory in total, in bytes. 0 or absent is no cap.")] = 0
    min_priority: Annotated[Tier | None, doc("GPU pods below this priority are refused even when there is room.")] = (
        None
    )
    cost_budget_ref: Annotated[str, doc("The name of a CostBudget in this quota's namespace.")] = ""
    enforcement: Annotated[
        Literal["Queue", "Reject", "Audit"],
        doc("What happens to a pod that does not fit: it waits (default), is refused, or is only reported."),
    ] = "Queue"
    counting: Annotated[
        Literal["Devices", "Fractions"],
        doc("Whether a slice or share counts as one GPU (default) or as its exact share of the card."),
    ] = "Devices"
    models: Annotated[tuple[ModelCap, ...], Meta(max_length=64), doc("Further caps on single models.")] = ()
    backfill_seconds: Annotated[
        Count, doc("How long later pods may overtake one that waits for room. Default 300.")
    ] = 300


class QuotaStatus(OwnShape, frozen=True):
    used_gpu_count: Annotated[Count | None, doc("GPUs held or reserved now, rounded up.")] = None
    used_vram_bytes: Annotated[Total | None, doc("GPU memory held or reserved now, in bytes.")] = None
    admission_denials: Annotated[Total | None, doc("Refused creations, plus pods that had to wait for this quota.")] = (
        None
    )
    last_denial: Annotated[datetime | None, doc("When the latest denial happened.")] = None
    waiting_pods: Annotated[Count | None, doc("Covered pods that wait behind the gate.")] = None
    used: Annotated[dict[str, str], doc("Use of each limit, as a quantity, by the limit's name.")] = {}
    unhealthy_gpu_count: Annotated[Count | None, doc("Held GPUs that are reported unhealthy.")] = None
    observed_generation: Annotated[Total | None, doc("The generation that this status describes.")] = None
    conditions: Annotated[Conditions, doc("Whether the quota binds, and what needs attention.")] = ()


class GPUQuota(Object, frozen=True, kw_only=True):
    """Caps the GPUs that a set of pods may hold. Pods that do not fit wait, and start when there is room."""

    spec: Annotated[
        QuotaSpec,
        doc("Which pods are covered, and their limits."),
        rule(
            "has(self.selector) != has(self.namespaceRef)",
            "exactly one of selector or namespaceRef must be set",
        ),
    ]
    status: Annotated[QuotaStatus, doc("What the covered pods use now.")] = QuotaStatus()
