"""Works out a pod's options from the nodes, the slices, its own selectors and the configured pools."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice, product

import msgspec

from gpuquota._api.config import Config
from gpuquota._api.core import NodeSelectorTerm, PodSpec
from gpuquota._api.dra import DeviceAsk
from gpuquota._charges.charge import Charge
from gpuquota._charges.demand import NO_DEMAND, ClaimUse, Demand, MissingError, Option, PossibleAllocation, RequestName
from gpuquota._charges.plugin_charge import extended_resources, hami_memory, plugin_use
from gpuquota._charges.requests import Alternative, Supply
from gpuquota._devices.drivers import Device
from gpuquota._devices.fleet import Fleet, Host
from gpuquota._devices.inventory import Inventory
from gpuquota._devices.plugins import MODEL_LABELS, NVIDIA_GPU, is_gpu_resource, read_unit

# What one node has: its supply for each alternative, and its devices by kind.
_Offering = tuple[tuple[Supply, ...], tuple[tuple[str, int], ...]]

_MAX_IMAGINED_HOSTS = 64
# One pod's selectors must not keep every other pod waiting. This is about half a second of work.
_MAX_EFFORT = 50_000
_UNLABELLED = (
    "some nodes do not say which GPU they have or how large it is; label them (nvidia.com/gpu.product, "
    "nvidia.com/gpu.memory), or set cards or defaultVRAM in the gpuquota config"
)
_NO_NODE = (
    "no node that the pod may use offers what it asks for, so its GPU's model and size are unknown; "
    "select a GPU model in its nodeSelector, or set nodePools or defaultVRAM in the gpuquota config"
)


class Estimator:
    """Pods that ask alike share one result."""

    def __init__(self, fleet: Fleet, inventory: Inventory, config: Config) -> None:
        self.fleet, self.inventory, self.config = fleet, inventory, config
        self._demands: dict[Hashable, tuple[Demand, PodSpec, Sequence[ClaimUse]]] = {}
        # Looking at one pod asks for its resources many times over, and the next pod is often its sibling.
        self._latest: tuple[object, dict[str, int]] = None, {}

    def __len__(self) -> int:
        return len(self._demands)

    def forget(self, keep: Callable[[Demand], object] = lambda _: False) -> None:
        self._demands = {key: entry for key, entry in self._demands.items() if keep(entry[0])}
        self._latest = None, {}

    def refresh(self) -> Iterator[Demand]:
        """After a change of hardware. Yields the demands that no longer hold."""
        for key, (demand, spec, claims) in list(self._demands.items()):
            fresh = _Survey(self, spec, claims).demand()
            if demand.costs_the_same_as(fresh):
                demand.options, demand.pins = fresh.options, {}
            else:
                self._demands[key] = fresh, spec, claims
                yield demand

    def resources(self, spec: PodSpec) -> dict[str, int]:
        """The pod's extended resources that are GPUs, or that DRA could serve with one."""
        containers = spec.containers, spec.init_containers
        if containers != self._latest[0]:
            counts = extended_resources(spec).items()
            self._latest = (
                containers,
                {n: c for n, c in counts if is_gpu_resource(n, self.config) or self.inventory.class_name_for(n)},
            )
        return self._latest[1]

    def demand(self, spec: PodSpec, claims: Sequence[ClaimUse]) -> Demand:
        if not claims and not self.resources(spec):
            return NO_DEMAND
        key = _signature(spec, claims)
        if key not in self._demands:
            self._demands[key] = _Survey(self, spec, claims).demand(), spec, claims
        return self._demands[key][0]

    def plugin_charge(self, spec: PodSpec, resources: Sequence[str], host: Host) -> Charge:
        """What these resources cost on this node."""
        offers = ((name, host.offer(name)) for name in resources)
        readings = ((name, o.reading if o else read_unit(name, host.labels, self.config)) for name, o in offers)
        charge = Charge(tuple(plugin_use(spec, name, each.unit, self.config) for name, each in readings))
        return (
            charge
            if charge.gpus_known
            else Charge(charge.gpus, missing=_UNLABELLED if host.labels or host.name else _NO_NODE)
        )


def _signature(spec: PodSpec, claims: Sequence[ClaimUse]) -> Hashable:
    containers = [
        [
            ({name: count for name, count in (c.resources.requests | c.resources.limits).items() if "/" in name},
             c.restart_policy, c.resources.claims)
            for c in group
        ]
        for group in (spec.init_containers, spec.containers)
    ]  # fmt: skip
    asked = [
        (
            use.entry,
            use.narrowable,
            allocation.node_selector if (allocation := use.claim.status.allocation) else use.claim.spec,
        )
        for use in claims
    ]
    placement = spec.node_name, spec.node_selector, spec.required_affinity, spec.tolerations
    return msgspec.msgpack.encode((containers, asked, placement)), tuple(use.allocated for use in claims)


class _Survey:
    """One pod, held against every node."""

    def __init__(self, estimator: Estimator, spec: PodSpec, claims: Sequence[ClaimUse]) -> None:
        self._estimator, self._spec = estimator, spec
        self._inventory, self._config = estimator.inventory, estimator.config
        self._resources = estimator.resources(spec)
        self._effort = 0
        self._backing = {
            resource: Alternative(RequestName(request=resource), DeviceAsk("", name, count=count), self._inventory)
            for resource, count in self._resources.items()
            if (name := self._inventory.class_name_for(resource))
        }
        self._allocated: dict[RequestName, tuple[PossibleAllocation, ...]] = {}
        self._requests: dict[RequestName, list[Alternative]] = {}
        self._reach = [
            allocation.node_selector
            for use in claims
            if (allocation := use.claim.status.allocation) and allocation.node_selector
        ]
        for use in claims:
            self._add_claim(use)

    def _add_claim(self, use: ClaimUse) -> None:
        if use.allocated is not None:
            for index, charges in enumerate(use.allocated):
                self._allocated[RequestName(use.entry, str(index))] = tuple(map(PossibleAllocation, charges))
            return
        containers = sum(
            any(each.name == use.entry for each in container.resources.claims)
            for container in (*self._spec.init_containers, *self._spec.containers)
        )
        for request in use.claim.spec.devices.requests or ():
            if not request.alternatives:
                raise MissingError(f"request {request.name} is of a kind unknown to this version of gpuquota")
            need = RequestName(use.entry, request.name)
            self._requests[need] = [
                Alternative(need, ask, self._inventory, narrowable=use.narrowable, containers=containers)
                for ask in request.alternatives
            ]

    def demand(self) -> Demand:
        options = [option for group in self._estimator.fleet.groups() for option in self._options_among(group)]
        options += [self._imagined_option(host) for host in self._hosts_named_by_pod(options)]
        if not options and self._requests:
            options = [self._imagined_option(pool) for pool in self._estimator.fleet.pools if self._may_use(pool)]
        if not options:
            options = [msgspec.structs.replace(self._imagined_option(Host("", {})), hosts=())]
        needs = (*(RequestName(request=name) for name in self._resources), *self._allocated, *self._requests)
        charges = (each.charge for option in options for outcomes in option.outcomes for each in outcomes)
        uses_plugins = any(
            resource not in self._backing or any(o.hosts and o.hosts[0].offer(resource) for o in options)
            for resource in self._resources
        )
        return Demand(needs, tuple(options), any(charge.gpus for charge in charges), uses_plugins)

    def _may_use(self, host: Host) -> bool:
        if self._spec.node_name:
            return host.name == self._spec.node_name
        return (
            host.selected_by(self._spec)
            and host.tolerated_by(self._spec)
            and all(selector.matches(host.name, host.labels) for selector in self._reach)
        )

    def _options_among(self, group: list[Host]) -> Iterator[Option]:
        """The nodes of a group have the same device plugins, but may differ in their DRA devices."""
        by_plugin = {name: self._plugin_outcomes(name, group[0]) for name in self._resources if group[0].offer(name)}
        by_class = [name for name in self._resources if name not in by_plugin]
        if not all(by_plugin.values()) or not self._backing.keys() >= set(by_class):
            return
        alternatives = [self._backing[name] for name in by_class]
        alternatives += [each for request in self._requests.values() for each in request]

        alike: dict[_Offering, list[Host]] = {}
        hosts_with: dict[Hashable, list[Host]] = {}
        exact = any(each.reads_identity for each in alternatives)
        for host in filter(self._may_use, group):
            devices = list(self._inventory.reachable_from(host)) if alternatives else []
            twins = tuple(
                (
                    each.likeness,
                    exact and each.content,
                    tuple(self._inventory.taints(each)) if self._inventory.taint_rules else (),
                )
                for each in devices
            )
            if twins not in hosts_with:
                hosts_with[twins] = alike.setdefault(self._offering(alternatives, devices), [])
            hosts_with[twins].append(host)

        for (supplies, stock), hosts in alike.items():
            served = {each: tuple(each.outcomes(supply)) for each, supply in zip(alternatives, supplies, strict=True)}
            outcomes = (
                *(by_plugin.get(name) or served[self._backing[name]] for name in self._resources),
                *self._allocated.values(),
                *(tuple(o for each in request for o in served[each]) for request in self._requests.values()),
            )
            if all(outcomes):
                yield Option(tuple(hosts), self._identity(hosts[0]), outcomes, stock)

    def _offering(self, alternatives: list[Alternative], devices: list[Device]) -> _Offering:
        self._effort += len(devices) * sum(each.effort for each in alternatives)
        if self._effort > _MAX_EFFORT:
            return (Supply(failure="it takes too much work to evaluate on this many devices"),) * len(alternatives), ()
        stock = tuple(sorted(Counter(device.kind for device in devices).items()))
        return tuple(each.supply(devices) for each in alternatives), stock

    def _plugin_outcomes(self, resource: str, host: Host) -> tuple[PossibleAllocation, ...]:
        offer = host.offer(resource)
        if offer is None or offer.count < self._resources[resource]:
            return ()
        vram = offer.reading.unit.vram
        if resource == NVIDIA_GPU and vram and any(hami_memory(c, self._config) > vram for c in self._spec.containers):
            return ()
        return (PossibleAllocation(self._estimator.plugin_charge(self._spec, [resource], host)),)

    def _identity(self, host: Host) -> tuple[tuple[str, str], ...]:
        offers = filter(None, map(host.offer, self._resources))
        return tuple(dict(pair for offer in offers for pair in offer.reading.identity).items())

    def _hosts_named_by_pod(self, options: list[Option]) -> Iterator[Host]:
        """Nodes that the pod's own selectors describe by GPU model, and that do not exist yet."""
        affinity = self._spec.required_affinity
        if self._spec.node_name or (options and self._requests):
            return  # A claim's selectors cannot be tried on a node that has published nothing.
        seen: list[dict[str, str]] = []
        for term in affinity.node_selector_terms if affinity else (NodeSelectorTerm(),):
            listed = {each.key: each.values for each in term.match_expressions if each.operator == "In"}
            listed |= {key: (value,) for key, value in self._spec.node_selector.items()}
            for values in islice(product(*listed.values()), _MAX_IMAGINED_HOSTS):
                labels = dict(zip(listed, values, strict=True))
                host = self._estimator.fleet.describe("", labels, self._resources)
                models = {
                    key: labels[key] for key in labels if key in MODEL_LABELS or key in dict(self._identity(host))
                }
                exists = any(models.items() <= real.labels.items() for option in options for real in option.hosts)
                allowed = all(each.matches(labels) for each in term.match_expressions if each.key in labels)
                if models and allowed and not exists and models not in seen and len(seen) < _MAX_IMAGINED_HOSTS:
                    seen.append(models)
                    yield host

    def _imagined_option(self, host: Host) -> Option:
        card = read_unit(NVIDIA_GPU, host.labels, self._config)
        outcomes = (
            *(
                (PossibleAllocation(self._estimator.plugin_charge(self._spec, [name], host)),)
                if is_gpu_resource(name, self._config)
                else (self._backing[name].outcome_without_devices(card.unit, self._config),)
                for name in self._resources
            ),
            *self._allocated.values(),
            *(
                tuple(each.outcome_without_devices(card.unit, self._config) for each in request)
                for request in self._requests.values()
            ),
        )
        return Option((host,), self._identity(host) or card.identity, outcomes)
