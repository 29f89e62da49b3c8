"""The fields that we read of Dynamic Resource Allocation, Kubernetes 1.34 to 1.37."""

from gpuquota._api.core import ClaimReference, NodeSelector, Taint, Toleration
from gpuquota._api.meta import Object, Shape
from gpuquota._api.quantity import Quantity

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
MAX_DEVICES_PER_CLAIM = 32


class CelExpression(Shape, frozen=True):
    expression: str = ""


class DeviceSelector(Shape, frozen=True):
    cel: CelExpression | None = None


class DeviceClassSpec(Shape, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequests(Shape, frozen=True):
    requests: dict[str, Quantity] = {}


class DeviceAsk(Shape, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()


class DeviceRequest(Shape, frozen=True):
    name: str = ""
    exactly: DeviceAsk | None = None
    first_available: tuple[DeviceAsk, ...] = ()

    @property
    def alternatives(self) -> tuple[DeviceAsk, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class DeviceClaim(Shape, frozen=True):
    requests: tuple[DeviceRequest, ...] | None = None


class ClaimSpec(Shape, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Shape, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    consumed_capacity: dict[str, Quantity] = {}


class AllocatedDevices(Shape, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Shape, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Shape, frozen=True):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(Shape, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class Attribute(Shape, frozen=True, rename={"integer": "int", "boolean": "bool"}):
    integer: int | None = None
    boolean: bool | None = None
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class ValidRange(Shape, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Shape, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Shape, frozen=True):
    value: Quantity = 0
    request_policy: RequestPolicy = RequestPolicy()


class Counter(Shape, frozen=True):
    value: Quantity = 0


class CounterSet(Shape, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(Shape, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}


class ResourceMapping(Shape, frozen=True):
    capacity_key: str = ""
    allocation_multiplier: Quantity | None = None  # 1.36; the next two replace it in 1.37
    capacity_multiplier: Quantity | None = None
    device_multiplier: Quantity | None = None


class DeviceOverhead(Shape, frozen=True):
    per_pod: Quantity = 0
    per_container: Quantity = 0


class NodeResource(Shape, frozen=True):
    mapping: ResourceMapping | None = None
    overhead: DeviceOverhead = DeviceOverhead()


class SliceDevice(Shape, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    node_name: str = ""
    node_selector: NodeSelector | None = None
    node_allocatable_resource_mappings: dict[str, ResourceMapping] = {}  # 1.36
    node_allocatable_resources: dict[str, NodeResource] = {}  # 1.37


class PoolReference(Shape, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Shape, frozen=True):
    driver: str = ""
    pool: PoolReference = PoolReference()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class TaintSelector(Shape, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""  # this and the next exist in 1.34 only
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Shape, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()


class PodGroupStatus(Shape, frozen=True):
    resource_claim_statuses: tuple[ClaimReference, ...] = ()


class GangPolicy(Shape, frozen=True):
    min_count: int = 1


class SchedulingPolicy(Shape, frozen=True):
    gang: GangPolicy | None = None


class PodGroupSpec(Shape, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    resource_claims: tuple[ClaimReference, ...] = ()


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class TemplateSpec(Shape, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: TemplateSpec = TemplateSpec()
