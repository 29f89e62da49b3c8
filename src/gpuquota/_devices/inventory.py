"""The devices that DRA drivers publish, and the classes and taint rules over them."""

from collections import defaultdict
from collections.abc import Iterator

from gpuquota._api.config import Config
from gpuquota._api.core import NodeSelector, Taint
from gpuquota._api.dra import (
    CLASS_RESOURCE_PREFIX,
    AllocatedDevice,
    DeviceClass,
    DeviceTaintRule,
    ResourceSlice,
    TaintSelector,
)
from gpuquota._devices.cel import SelectorError
from gpuquota._devices.drivers import Device, gpu_drivers, read_device
from gpuquota._devices.fleet import Host


class Pool:
    """The newest generation of one driver's pool."""

    def __init__(self, slices: list[ResourceSlice], config: Config) -> None:
        newest = max(each.spec.pool.generation for each in slices)
        specs = [each.spec for each in slices if each.spec.pool.generation == newest]
        counter_sets = {counters.name: counters for spec in specs for counters in spec.shared_counters}
        self.devices: dict[str, Device] = {}
        self.on_node: dict[str, list[Device]] = defaultdict(list)
        self.attached: list[tuple[NodeSelector | None, Device]] = []
        for spec in specs:
            # In 1.34 a set's name is unique only within its own slice.
            visible = counter_sets | {counters.name: counters for counters in spec.shared_counters}
            for published in spec.devices:
                device = read_device(spec.driver, spec.pool.name, published, visible, config)
                self.devices[published.name] = device
                if node := published.node_name or spec.node_name:
                    self.on_node[node].append(device)
                else:
                    self.attached.append((published.node_selector or spec.node_selector, device))


class Inventory:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.gpu_drivers = frozenset(gpu_drivers(config))
        self.classes: dict[str, DeviceClass] = {}
        self.taint_rules: dict[str, DeviceTaintRule] = {}
        self.pools: dict[tuple[str, str], Pool] = {}
        self._slices: dict[tuple[str, str], dict[str, ResourceSlice]] = defaultdict(dict)
        self._pool_of_slice: dict[str, tuple[str, str]] = {}
        self._pools_on_node: dict[str, dict[tuple[str, str], Pool]] = defaultdict(dict)
        self._attached_pools: dict[tuple[str, str], Pool] = {}
        self._by_resource_name: dict[str, DeviceClass] = {}

    def set_slice(self, name: str, published: ResourceSlice | None) -> set[tuple[str, str]]:
        """Store or remove a slice. Returns the pools that changed."""
        changed = set()
        if key := self._pool_of_slice.pop(name, None):
            del self._slices[key][name]
            changed.add(key)
        if published:
            key = self._pool_of_slice[name] = published.spec.driver, published.spec.pool.name
            self._slices[key][name] = published
            changed.add(key)
        for key in changed:
            self._rebuild(key)
        return changed

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self.classes.pop(name, None)
        if device_class:
            self.classes[name] = device_class
        # Of two classes with one resource name the newest wins, then the first by name.
        ranked = sorted(self.classes.values(), key=lambda each: (-each.metadata.created, each.metadata.name))
        self._by_resource_name = {
            each.spec.extended_resource_name: each for each in reversed(ranked) if each.spec.extended_resource_name
        }

    @property
    def resource_names(self) -> tuple[str, ...]:
        return tuple(sorted(self._by_resource_name))

    def class_name_for(self, resource: str) -> str | None:
        """The class that serves an extended resource on nodes where no device plugin does."""
        if resource.startswith(CLASS_RESOURCE_PREFIX):
            return resource.removeprefix(CLASS_RESOURCE_PREFIX)
        backing = self._by_resource_name.get(resource)
        return backing.metadata.name if backing else None

    def find(self, result: AllocatedDevice) -> Device | None:
        pool = self.pools.get((result.driver, result.pool))
        return pool.devices.get(result.device) if pool else None

    def reachable_from(self, host: Host) -> Iterator[Device]:
        for pool in self._pools_on_node.get(host.name, {}).values():
            yield from pool.on_node[host.name]
        for pool in self._attached_pools.values():
            for selector, device in pool.attached:
                if selector is None or selector.matches(host.name, host.labels):
                    yield device

    def taints(self, device: Device) -> list[Taint]:
        return [
            *device.published.taints,
            *(
                rule.spec.taint
                for rule in self.taint_rules.values()
                if rule.spec.device_selector and self._rule_selects(rule.spec.device_selector, device)
            ),
        ]

    def _rule_selects(self, selector: TaintSelector, device: Device) -> bool:
        selectors = selector.selectors
        if selector.device_class_name:
            if selector.device_class_name not in self.classes:
                return False
            selectors = self.classes[selector.device_class_name].spec.selectors + selectors
        try:
            return (
                selector.driver in ("", device.driver)
                and selector.pool in ("", device.pool)
                and selector.device in ("", device.published.name)
                and device.selected_by(selectors)
            )
        except SelectorError:
            return False  # As in the scheduler, a rule that fails taints nothing.

    def _rebuild(self, key: tuple[str, str]) -> None:
        if old := self.pools.pop(key, None):
            self._attached_pools.pop(key, None)
            for node in old.on_node:
                del self._pools_on_node[node][key]
                if not self._pools_on_node[node]:
                    del self._pools_on_node[node]
        if not self._slices[key]:
            del self._slices[key]
            return
        pool = self.pools[key] = Pool(list(self._slices[key].values()), self._config)
        for node in pool.on_node:
            self._pools_on_node[node][key] = pool
        if pool.attached:
            self._attached_pools[key] = pool
