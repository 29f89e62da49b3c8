"""DRA drivers: which devices are GPUs, and how much of which card each one is."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Container
from fractions import Fraction

import msgspec
from msgspec.structs import replace

from gpuquota._api.cel import SelectorError, device_content, selects
from gpuquota._api.config import Config, GpuDriver
from gpuquota._api.dra import Attribute, CounterSet, DeviceSelector, SliceDevice
from gpuquota._api.quantity import Amount, parse, simplify, whole
from gpuquota._devices.cards import Unit, amd_partitions, card_size, default_size, known_model, mig_slice
from gpuquota._devices.identity import IDENTIFYING

_BUILT_IN = (
    GpuDriver("gpu.nvidia.com", "productName", ("memory", "addressableMemory"), "profile"),
    GpuDriver("gpu.amd.com", "productName", profile_attribute="partitionProfile"),
    GpuDriver("gpu.intel.com"),
    GpuDriver("gaudi.intel.com"),
    GpuDriver("gpu.example.com"),
)


def gpu_drivers(config: Config) -> dict[str, GpuDriver]:
    return {driver.name: driver for driver in (*_BUILT_IN, *config.drivers)}


class Device(msgspec.Struct, frozen=True):
    """A published device, with what we make of it."""

    driver: str
    pool: str
    published: SliceDevice
    content: bytes
    # A CEL test that holds for this device and those that cost the same.
    kind: str
    unit: Unit | None = None  # None if it is not a GPU
    memory_key: str | None = None
    # Overlapping partitions share a card, which has only so much memory to give.
    card: str = ""
    card_vram: int | None = None
    # Equal for devices that differ only in what identifies them.
    likeness: bytes = b""

    def selected_by(self, selectors: tuple[DeviceSelector, ...]) -> bool:
        for selector in selectors:
            if selector.cel is None:
                raise SelectorError("it is of a kind that this version cannot read")
            if not selects(selector.cel.expression, self.content):
                return False
        return True


def read_device(
    driver: str, pool: str, device: SliceDevice, counter_sets: dict[str, CounterSet], config: Config
) -> Device:
    read = _read(driver, pool, device, counter_sets, config)
    common = {
        name: _blanked(value) if name.rpartition("/")[2] in IDENTIFYING else value
        for name, value in device.attributes.items()
    }
    anonymous = replace(device, attributes=common, node_name="", node_selector=None)
    facts = msgspec.msgpack.encode((driver, anonymous, repr(read.unit), str(read.card_vram)))
    return replace(read, likeness=hashlib.blake2b(facts, digest_size=16).digest())


def _blanked(attribute: Attribute) -> Attribute:
    """Only the type of an identity is kept: comparing one that is absent fails, where another is just unequal."""
    if attribute.string is not None:
        return replace(attribute, string="")
    if attribute.strings is not None:
        return replace(attribute, strings=())
    return attribute if attribute.integer is None else replace(attribute, integer=0)


def _read(driver: str, pool: str, device: SliceDevice, counter_sets: dict[str, CounterSet], config: Config) -> Device:
    content = device_content(driver, device)
    tests = [f"device.driver == {json.dumps(driver)}"]
    described = gpu_drivers(config).get(driver)
    if described is None:
        return Device(driver, pool, device, content, tests[0])

    def text(name: str | None) -> str | None:
        if name is None:
            return None
        key = _find(name, driver, device.attributes)
        value = device.attributes[key].string if key else None
        tests.append(_test("attributes", driver, name, None if value is None else f" == {json.dumps(value)}"))
        return value

    model, profile = known_model(text(described.model_attribute)), text(described.profile_attribute) or ""
    memory_key = next(filter(None, (_find(n, driver, device.capacity) for n in described.memory_capacities)), None)
    vram = whole(device.capacity[memory_key].value) if memory_key else None
    same_size = None if vram is None else f'.compareTo(quantity("{vram}")) == 0'
    tests.append(_test("capacity", driver, memory_key or next(iter(described.memory_capacities), "memory"), same_size))

    cards: Amount | None
    card, card_vram = device.name, None
    if device.consumes_counters:
        cards = _counter_share(device, counter_sets)
        card = device.consumes_counters[0].counter_set
        total = counter_sets[card].counters.get("memory") if card in counter_sets else None
        card_vram = whole(total.value) if total and len(device.consumes_counters) == 1 else None
    elif mig := mig_slice(profile, model, card_size(model, config)):
        cards, vram = mig.cards, vram or mig.vram
    else:
        cards = simplify(Fraction(1, amd_partitions(profile, model)))
    if not vram and cards and (size := card_size(model, config) or default_size(config)):
        vram = int(size * cards)
    unit = Unit(model, vram or None, cards)
    return Device(driver, pool, device, content, " && ".join(tests), unit, memory_key, card, card_vram)


def _find(name: str, driver: str, published: Container[str]) -> str | None:
    return next((key for key in (name, f"{driver}/{name}") if key in published), None)


def _test(section: str, driver: str, name: str, comparison: str | None) -> str:
    domain, _, identifier = name.partition("/") if "/" in name else (driver, "", name)
    values = f"device.{section}[{json.dumps(domain)}]"
    present = f"{json.dumps(identifier)} in {values}"
    return f"{present} && {values}[{json.dumps(identifier)}]{comparison}" if comparison else f"!({present})"


def _counter_share(device: SliceDevice, counter_sets: dict[str, CounterSet]) -> Amount | None:
    """A partition's largest share of any counter, summed over the cards that it spans."""
    share: Amount = 0
    for consumption in device.consumes_counters:
        card = counter_sets.get(consumption.counter_set)
        if card is None:
            return None
        # Numbered counters such as memory-slice-3 are the parts of one resource.
        totals: dict[str, Amount] = defaultdict(int)
        taken: dict[str, Amount] = defaultdict(int)
        for counters, sums in ((card.counters, totals), (consumption.counters, taken)):
            for name, counter in counters.items():
                sums[re.sub(r"-?\d+$", "", name)] += parse(counter.value)
        # Holding a card's only JPEG engine does not make a partition the whole card.
        divisible = [name for name in taken if totals[name] > 1] or [name for name in taken if totals[name]]
        share += max((Fraction(taken[name], totals[name]) for name in divisible), default=0) or 1
    return simplify(share)


def may_select_gpus(selectors: tuple[DeviceSelector, ...], config: Config) -> bool:
    """For selectors that match no device yet: whether some GPU driver's device could match them."""
    for driver in gpu_drivers(config):
        try:
            if read_device(driver, "", SliceDevice(), {}, config).selected_by(selectors):
                return True
        except SelectorError:
            return True
    # Tests of attributes can be false for a bare device; only naming another driver settles it.
    return not any(
        selector.cel
        and (named := re.search(r"""device\.driver\s*==\s*['"]([^'"]+)['"]""", selector.cel.expression))
        and named[1] not in gpu_drivers(config)
        for selector in selectors
    )
