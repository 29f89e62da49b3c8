"""Devices that a node reaches together, summed up once so that comparing two nodes is cheap."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

from gpuquota._api.core import Taint
from gpuquota._devices.drivers import Device
from gpuquota._devices.identity import IDENTIFYING, NamedValues

# What taint rules add to each device of a group. Empty if they add nothing to any.
RuleTaints: TypeAlias = tuple[tuple[Taint, ...], ...]


class DeviceGroup:
    """The devices of one pool that are on one node, or that share a node selector."""

    def __init__(self, devices: Sequence[Device], ordinal: int = 0) -> None:
        self.devices = tuple(devices)
        self.driver, self.pool = devices[0].driver, devices[0].pool
        # Its place in its pool is part of a group's likeness, since groups of one pool can share a card.
        self._likeness = _digest([b"%d " % ordinal, *(each.likeness for each in devices)])
        self._content = _digest(each.content for each in devices)
        self._holders: dict[str, tuple[tuple[int, str], ...]] = {}
        for index, device in enumerate(devices):
            for name, attribute in device.published.attributes.items():
                if attribute.string is not None and name.rpartition("/")[2] in IDENTIFYING:
                    value = attribute.string.partition("\0")[0]  # as much as CEL sees
                    self._holders[value] = (*self._holders.get(value, ()), (index, name))
        # The inventory's cache, and the version of the rules that it holds for.
        self.rule_taints: RuleTaints = ()
        self.rules_version = 0

    def twin_key(self, named: NamedValues) -> Hashable:
        """Equal for groups that selectors which name only these values cannot tell apart."""
        if named is None:
            return self._likeness, self._content
        if named and (found := _common(self._holders, named)):
            return self._likeness, tuple((value, self._holders[value]) for value in sorted(found))
        return self._likeness


def _common(holders: dict[str, tuple[tuple[int, str], ...]], named: frozenset[str]) -> Iterable[str]:
    return holders.keys() & named if len(named) < len(holders) else named.intersection(holders)


def _digest(parts: Iterable[bytes]) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()
