"""What DRA devices cost: whole, or the share that a request consumes."""

import math
from collections.abc import Mapping
from fractions import Fraction

from gpuquota._api.dra import AllocatedDevice, Capacity, DeviceAsk, ResourceMapping
from gpuquota._api.quantity import Amount, parse, simplify, whole
from gpuquota._charges.charge import Charge, Compute, GpuUse
from gpuquota._devices.drivers import Device
from gpuquota._devices.inventory import Inventory


def consumption(device: Device, ask: DeviceAsk) -> dict[str, Amount] | None:
    """What a request would consume of each capacity, or None if the device cannot serve it."""
    capacities = device.published.capacity
    wanted = {name: parse(quantity) for name, quantity in ask.capacity.requests.items()}
    if not wanted.keys() <= capacities.keys():
        return None
    if not device.published.allow_multiple_allocations:
        # The request is only a minimum size, and gets the whole device.
        return {} if all(amount <= parse(capacities[name].value) for name, amount in wanted.items()) else None
    consumed = {}
    for name, capacity in capacities.items():
        amount = _rounded(wanted.get(name), capacity)
        if amount is None or amount > parse(capacity.value):
            return None
        consumed[name] = amount
    return consumed


def _rounded(wanted: Amount | None, capacity: Capacity) -> Amount | None:
    policy = capacity.request_policy
    if wanted is None:
        return parse(capacity.value if policy.default is None else policy.default)
    if policy.valid_values:
        return min((value for value in map(parse, policy.valid_values) if value >= wanted), default=None)
    if valid := policy.valid_range:
        lowest = parse(valid.min)
        if wanted < lowest:
            return lowest
        if valid.step is not None and (step := whole(valid.step)):
            wanted = whole(valid.min) + math.ceil(Fraction(math.ceil(wanted) - whole(valid.min), step)) * step
        if valid.max is not None and wanted > parse(valid.max):
            return None
    return wanted


def device_charge(device: Device, consumed: Mapping[str, Amount], containers: int = 1) -> Charge:
    """One allocation of a device. With nothing in `consumed`, it is the whole device."""
    compute = Compute(*(_node_resource(device, consumed, name, containers) for name in ("cpu", "memory")))
    unit = device.unit
    if unit is None:
        return Charge(compute=compute)
    totals = {name: parse(each.value) for name, each in device.published.capacity.items()}
    share = max((Fraction(used, totals[name]) for name, used in consumed.items() if totals.get(name)), default=0)
    # Consuming none of a capacity sets no bound on its use, so it is never free.
    share = share or 1
    vram = unit.vram
    if device.memory_key in consumed:
        vram = math.ceil(consumed[device.memory_key or ""]) or (vram and math.ceil(vram * share))
    cards = None if unit.cards is None else simplify(unit.cards * share)
    charge = Charge((GpuUse(unit.model, 1, cards, vram),), compute)
    if charge.gpus_known:
        return charge
    return Charge(
        charge.gpus,
        compute,
        f"driver {device.driver} does not publish the model, memory or counters of some devices; "
        "describe them under drivers or cards in the gpuquota config",
    )


def _node_resource(device: Device, consumed: Mapping[str, Amount], resource: str, containers: int) -> int:
    published = device.published
    mapping: ResourceMapping | None = published.node_allocatable_resource_mappings.get(resource)
    amount: Amount = 0
    if newer := published.node_allocatable_resources.get(resource):
        mapping = newer.mapping
        amount = parse(newer.overhead.per_pod) + parse(newer.overhead.per_container) * containers
    if mapping:
        key = mapping.capacity_key
        full = parse(published.capacity[key].value) if key in published.capacity else 0
        factors = (mapping.allocation_multiplier, mapping.capacity_multiplier if key else mapping.device_multiplier)
        amount += (consumed.get(key, full) if key else 1) * parse(next((f for f in factors if f is not None), 1))
    return math.ceil(amount * (1000 if resource == "cpu" else 1))


def result_charge(result: AllocatedDevice, inventory: Inventory) -> Charge | None:
    """What one allocated device costs, or None for a GPU that no slice lists."""
    if result.admin_access:
        return Charge()
    device = inventory.find(result)
    if device is None:
        return None if result.driver in inventory.gpu_drivers else Charge()
    return device_charge(device, {name: parse(used) for name, used in result.consumed_capacity.items()})


def unlisted_charge(result: AllocatedDevice) -> Charge:
    return Charge(
        (GpuUse(None, 1, None, None),),
        missing=f"no ResourceSlice lists device {result.driver}/{result.pool}/{result.device}; check its driver",
    )
