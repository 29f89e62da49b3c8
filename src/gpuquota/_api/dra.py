"""The fields that we read of Dynamic Resource Allocation, Kubernetes 1.34 to 1.37."""

from gpuquota._api.core import ClaimReference, NodeSelector, Taint, Toleration
from gpuquota._api.meta import KubeStruct, Object
from gpuquota._api.quantity import Quantity

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
MAX_DEVICES_PER_CLAIM = 32


class CelExpression(KubeStruct, frozen=True):
    expression: str = ""


class DeviceSelector(KubeStruct, frozen=True):
    cel: CelExpression | None = None


class DeviceClassSpec(KubeStruct, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequests(KubeStruct, frozen=True):
    requests: dict[str, Quantity] = {}


class DeviceAsk(KubeStruct, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()


class DeviceRequest(KubeStruct, frozen=True):
    name: str = ""
    exactly: DeviceAsk | None = None
    first_available: tuple[DeviceAsk, ...] = ()

    @property
    def alternatives(self) -> tuple[DeviceAsk, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class DeviceClaim(KubeStruct, frozen=True):
    requests: tuple[DeviceRequest, ...] | None = None


class ClaimSpec(KubeStruct, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(KubeStruct, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    consumed_capacity: dict[str, Quantity] = {}


class AllocatedDevices(KubeStruct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(KubeStruct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(KubeStruct, frozen=True):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(KubeStruct, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class Attribute(KubeStruct, frozen=True, rename={"integer": "int", "boolean": "bool"}):
    integer: int | None = None
    boolean: bool | None = None
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class ValidRange(KubeStruct, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(KubeStruct, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(KubeStruct, frozen=True):
    value: Quantity = 0
    request_policy: RequestPolicy = RequestPolicy()


class Counter(KubeStruct, frozen=True):
    value: Quantity = 0


class CounterSet(KubeStruct, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(KubeStruct, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}


class ResourceMapping(KubeStruct, frozen=True):
    capacity_key: str = ""
    allocation_multiplier: Quantity | None = None  # 1.36; the next two replace it in 1.37
    capacity_multiplier: Quantity | None = None
    device_multiplier: Quantity | None = None


class DeviceOverhead(KubeStruct, frozen=True):
    per_pod: Quantity = 0
    per_container: Quantity = 0


class NodeResource(KubeStruct, frozen=True):
    mapping: ResourceMapping | None = None
    overhead: DeviceOverhead = DeviceOverhead()


class SliceDevice(KubeStruct, frozen=True):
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


class PoolReference(KubeStruct, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(KubeStruct, frozen=True):
    driver: str = ""
    pool: PoolReference = PoolReference()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class TaintSelector(KubeStruct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""  # this and the next exist in 1.34 only
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(KubeStruct, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()


class PodGroupStatus(KubeStruct, frozen=True):
    resource_claim_statuses: tuple[ClaimReference, ...] = ()


class GangPolicy(KubeStruct, frozen=True):
    min_count: int = 1


class SchedulingPolicy(KubeStruct, frozen=True):
    gang: GangPolicy | None = None


class PodGroupSpec(KubeStruct, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    resource_claims: tuple[ClaimReference, ...] = ()


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class TemplateSpec(KubeStruct, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: TemplateSpec = TemplateSpec()
