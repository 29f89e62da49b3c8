"""What a pod's extended resources cost when a device plugin serves them."""

import math
from fractions import Fraction
from functools import partial

from gpuquota._api.config import Config
from gpuquota._api.core import Container, PodSpec
from gpuquota._api.quantity import MIB, Amount, simplify
from gpuquota._charges.arithmetic import peak, requested
from gpuquota._charges.charge import GpuUse
from gpuquota._devices.cards import Unit
from gpuquota._devices.plugins import HAMI, HAMI_RESOURCES, NVIDIA_GPU


def extended_resources(spec: PodSpec) -> dict[str, int]:
    """Every extended resource that the pod asks for, and how many."""
    names = set()
    for container in spec.init_containers + spec.containers:
        for name in container.resources.limits.keys() | container.resources.requests.keys():
            if "/" in name:
                names.add(HAMI_RESOURCES.get(name, name))
    counts = {}
    for name in sorted(names):
        if (count := peak(spec, partial(_devices, resource=name))) > 0:
            counts[name] = count
    return counts


def asks_hami(container: Container, resource: str | None = None) -> bool:
    """For a part of this resource, or of any."""
    return any(requested(container, name) > 0 for name, gpu in HAMI_RESOURCES.items() if resource in (None, gpu))


def _devices(container: Container, resource: str) -> int:
    # HAMi's webhook, which may run after ours, adds the NVIDIA GPU that a container left out.
    return requested(container, resource) or int(resource == NVIDIA_GPU and asks_hami(container, resource))


def plugin_use(spec: PodSpec, resource: str, unit: Unit, config: Config) -> GpuUse:
    count = peak(spec, lambda container: _devices(container, resource))
    containers = (*spec.init_containers, *spec.containers)
    if resource not in HAMI or not any(asks_hami(each, resource) for each in containers):
        return GpuUse.of(unit, count)

    uses = {
        each.name: GpuUse.of(_hami_share(each, resource, unit, config), devices)
        for each in containers
        if (devices := _devices(each, resource))
    }

    def peak_of(field: str) -> Amount | None:
        amounts = {name: getattr(use, field) for name, use in uses.items()}
        if None in amounts.values():
            return None
        return simplify(peak(spec, lambda each: Fraction(amounts.get(each.name, 0))))

    vram = peak_of("vram")
    return GpuUse(unit.model, count, peak_of("cards"), None if vram is None else int(vram))


def hami_memory(container: Container, resource: str, config: Config) -> int:
    """The bytes that a container asks for on each of its GPUs, or 0."""
    factor = config.hami_memory_factor if resource == NVIDIA_GPU else 1
    return requested(container, HAMI[resource].memory) * factor * MIB if resource in HAMI else 0


def _hami_share(container: Container, resource: str, card: Unit, config: Config) -> Unit:
    names = HAMI[resource]
    vram: int | None = hami_memory(container, resource, config)
    if vram:
        share = Fraction(vram, card.vram) if card.vram else None
    else:
        share = Fraction(min(requested(container, names.memory_percent) or 100, 100), 100)
        vram = card.vram and math.ceil(card.vram * share)
    # On AMD, a container that names no share of the cores is given them all.
    cores = Fraction(requested(container, names.cores) or (0 if resource == NVIDIA_GPU else 100), 100)
    if share is None or card.cards is None:
        return Unit(card.model, vram, None)
    return Unit(card.model, vram, min(max(share, cores), Fraction(1)) * card.cards)
