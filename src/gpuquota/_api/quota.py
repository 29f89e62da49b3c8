"""The GPUQuota kind. The CRD's schema is generated from these shapes."""

from datetime import datetime
from operator import attrgetter
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from gpuquota._api.meta import Condition, KubeStruct, LabelKey, LabelSelector, Object, advice, doc, rule
from gpuquota._api.quantity import Quantity, parse

Tier: TypeAlias = Literal["critical", "high", "normal", "low", "batch"]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1, extra_json_schema={"format": "int32"})]
Total: TypeAlias = Annotated[int, Meta(ge=0, extra_json_schema={"format": "int64"})]
ModelName: TypeAlias = Annotated[
    str, Meta(max_length=128, pattern="[A-Za-z0-9]"), advice("must be a name with a Latin letter or digit")
]
Conditions: TypeAlias = Annotated[
    tuple[Condition, ...],
    Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]

_ACRONYMS = {"Gpu": "GPU", "Vram": "VRAM", "Usd": "USD", "Uid": "UID", "Gib": "GiB"}


def camel_with_acronyms(field: str) -> str:
    first, *rest = field.split("_")
    return first + "".join(_ACRONYMS.get(word.title(), word.title()) for word in rest)


class OwnStruct(KubeStruct, frozen=True, rename=camel_with_acronyms):
    """The base of our own shapes, whose field names spell acronyms in capitals, as in usedGPUCount."""


class ModelCap(OwnStruct, frozen=True):
    """A cap on the GPUs of one model."""

    model: Annotated[ModelName, doc("Whole words of the product name, in any case: A10 is not A100.")]
    gpu_count: Annotated[Count, doc("The most GPUs of this model.")]


class NamespaceCap(OwnStruct, frozen=True):
    """A cap on each namespace that a quota covers."""

    gpu_count: Annotated[Count, doc("The most GPUs for each namespace.")]


class LabelCap(OwnStruct, frozen=True):
    """A cap on each value of a pod label."""

    key: Annotated[LabelKey, doc("A pod label. Pods without it share one cap.")]
    gpu_count: Annotated[Count, doc("The most GPUs for each of its values.")]


def number_or_text(pattern: str) -> Meta:
    """A schema for 5, 4.5 and "4.5", since int-or-string refuses 4.5. Its bounds shut out the other types."""
    no_other = {"minProperties": 1, "maxProperties": 0, "minItems": 1, "maxItems": 0, "not": {"enum": [True, False]}}
    schema = {"x-kubernetes-preserve-unknown-fields": True, "pattern": pattern, "minimum": 0, "maximum": 10**15}
    return Meta(extra={"schema": schema | no_other})


_Cap: TypeAlias = Annotated[
    Quantity, number_or_text(r"^([0-9]{1,19}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$")
]


class Hard(KubeStruct, frozen=True, rename=lambda field: field.replace("_", ".")):
    """Caps on CPU and memory, named as in a ResourceQuota."""

    requests_cpu: Annotated[_Cap | None, doc("The most CPU that pods may request.")] = None
    requests_memory: Annotated[_Cap | None, doc("The most memory that pods may request.")] = None
    limits_cpu: Annotated[_Cap | None, doc("The most that CPU limits may add up to.")] = None
    limits_memory: Annotated[_Cap | None, doc("The most that memory limits may add up to.")] = None
    cpu: Annotated[_Cap | None, doc("Short for requests.cpu, as in ResourceQuota.")] = None
    memory: Annotated[_Cap | None, doc("Short for requests.memory, as in ResourceQuota.")] = None

    def __post_init__(self) -> None:
        self.by_name()

    def by_name(self) -> dict[str, Quantity]:
        """Each cap that is set. Where both spellings are, the lower one stands."""
        spellings = {
            "requests.cpu": (self.requests_cpu, self.cpu),
            "requests.memory": (self.requests_memory, self.memory),
            "limits.cpu": (self.limits_cpu,),
            "limits.memory": (self.limits_memory,),
        }
        given = {name: [cap for cap in caps if cap is not None] for name, caps in spellings.items()}
        return {name: min(caps, key=parse) for name, caps in given.items() if caps}


class QuotaSpec(OwnStruct, frozen=True):
    """Which pods a GPUQuota covers, and their limits."""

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
    per_namespace: Annotated[NamespaceCap | None, doc("A further cap on each namespace in scope.")] = None
    per_label: Annotated[LabelCap | None, doc("A further cap on each value of a pod label.")] = None
    hard: Annotated[Hard, doc("Caps on CPU and memory, for all pods in scope and their resizes.")] = Hard()
    guaranteed_gpu_count: Annotated[
        Count | None, doc("GPUs that this team can take back from borrowers under a wider quota.")
    ] = None
    preemption: Annotated[
        Literal["Never", "LowerPriority"], doc("Whether a pod may evict this quota's pods of lower priority.")
    ] = "Never"
    backfill_seconds: Annotated[
        Count, doc("How long later pods may overtake one that waits for room. Default 300.")
    ] = 300

    capacity: Annotated[
        Literal["Elastic", "Fixed"],
        doc("Whether nodes can be added (default), or a pod waits, uncharged, until some node has room for it."),
    ] = "Elastic"
    indexed_jobs: Annotated[
        Literal["Independent", "Gang"],
        doc("Whether the pods of an Indexed Job queue one by one (default), or start and stop together."),
    ] = "Independent"

    def same_scope(self, other: "QuotaSpec") -> bool:
        scope = attrgetter("namespace_ref", "selector", "selector_target", "enforcement")
        return bool(scope(self) == scope(other))


class QuotaStatus(OwnStruct, frozen=True):
    """What the pods under a GPUQuota use, as the leader last wrote it."""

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
