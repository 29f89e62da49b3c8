"""The engine on a virtual clock, with its decisions carried out on plain manifests."""

from copy import deepcopy
from itertools import count

import msgspec

from gpuquota._api.config import Config
from gpuquota._api.core import Pod
from gpuquota._api.meta import timestamp
from gpuquota._api.names import API_VERSION, GANG_RELEASE, GATE, RESERVATION
from gpuquota._charges.reservation import encode_reservation
from gpuquota._engine.admission.resizes import RESIZE_PREFIX
from gpuquota._engine.decisions import Eviction, Release
from gpuquota._engine.engine import Engine
from gpuquota._kube.kinds import ENGINE_KINDS
from tests.builders import manifest as make
from tests.builders import namespace

SHAPES = {resource.kind: shape for shape, resource in ENGINE_KINDS.items()}
CLUSTER_SCOPED = {"Namespace", "Node", "ResourceSlice", "DeviceClass", "DeviceTaintRule"}
START = 1_798_000_000.0


def typed(manifest):
    return msgspec.convert(manifest, SHAPES[manifest["kind"]])


class World:
    def __init__(self, *manifests, now=START, **config):
        self.config = msgspec.convert(config, Config)
        self.engine = Engine(self.config)
        self.now = now
        self.objects = {}
        self.releases = {}
        self.decisions = []
        self.evicted = []
        # Pods that a disruption budget protects.
        self.protected = set()
        self._uids = count(1)
        self.add(namespace("team"), *manifests)

    def add(self, *manifests, gate=True):
        for manifest in map(deepcopy, manifests):
            kind, metadata = manifest["kind"], manifest["metadata"]
            if kind not in CLUSTER_SCOPED:
                metadata.setdefault("namespace", "team")
            if kind == "GPUQuota" and "selector" not in manifest["spec"]:
                manifest["spec"].setdefault("namespaceRef", metadata["namespace"])
            if kind == "Pod" and gate:
                manifest["spec"].setdefault("schedulingGates", []).append({"name": GATE})
            old = self.objects.get((kind, metadata["name"]))
            metadata |= {
                "uid": old["metadata"]["uid"] if old else f"uid-{next(self._uids)}",
                "creationTimestamp": old["metadata"]["creationTimestamp"] if old else timestamp(self.now),
                "generation": 1,
            }
            self.store(manifest)
        self.step()

    def store(self, manifest):
        self.objects[manifest["kind"], manifest["metadata"]["name"]] = manifest
        self.engine.store(typed(manifest))

    def edit(self, kind, name, **sections):
        manifest = self.objects[kind, name]
        for section, fields in sections.items():
            manifest.setdefault(section, {}).update(fields)
        self.store(manifest)
        self.step()

    def delete(self, *names, kind="Pod"):
        for name in names:
            self.engine.discard(typed(self.objects.pop((kind, name))))
        self.step()

    def advance(self, seconds):
        """Time passes, and the engine is called only when it asked to be."""
        end = self.now + seconds
        while (deadline := self.engine.deadline) is not None and deadline <= end:
            self.now = max(self.now, deadline)
            self.step()
        self.now = end

    def step(self):
        while decisions := self.engine.decide(self.now):
            self.decisions += decisions
            for decision in decisions:
                self.carry_out(decision)
        for fault in self.engine.faults.values():
            raise fault

    def decide(self):
        """One step, whose decisions the test carries out, or not."""
        return self.engine.decide(self.now)

    def fail(self, release, message=None):
        self.engine.roll_back(release, self.now, message)

    def follow(self):
        self.engine.observe(self.now)

    def lead(self):
        self.engine.take_over(self.now)
        self.step()

    def grant_allows(self, grant, name, size):
        return self.engine.resizes.allows(grant, typed(self.objects["Pod", name]), size, self.now)

    def carry_out(self, decision):
        if isinstance(decision, Release):
            manifest = self.objects["Pod", decision.pod.metadata.name]
            self.releases[decision.pod.metadata.name] = decision
            gates = manifest["spec"].get("schedulingGates", [])
            manifest["spec"]["schedulingGates"] = [gate for gate in gates if gate["name"] != GATE]
            record = encode_reservation(decision.pod, decision.reservation)
            manifest["metadata"].setdefault("annotations", {})[RESERVATION] = record
            if decision.gang_mark:
                manifest["metadata"]["annotations"][GANG_RELEASE] = decision.gang_mark
            self.store(manifest)

        elif isinstance(decision, Eviction):
            if blockers := [pod for pod in decision.pods if pod.metadata.name in self.protected]:
                self.engine.eviction_refused(decision, blockers, self.now)
                return
            for pod in decision.pods:
                manifest = self.objects["Pod", pod.metadata.name]
                manifest["metadata"]["deletionTimestamp"] = timestamp(self.now + 30)
                self.evicted.append(pod.metadata.name)
                self.store(manifest)

    def ask_resize(self, name, cpu):
        """What the webhook stores for a resize that it holds."""
        size = {"containers": [{"name": "main", "requests": {"cpu": str(cpu)}}]}
        spec = {"podUID": self.uid(name), "requestedAt": timestamp(self.now), "size": size, "held": True}
        status = self.objects.get(("ResizeRequest", name), {}).get("status", {})
        ns = self.objects["Pod", name]["metadata"]["namespace"]
        self.add(make(API_VERSION, "ResizeRequest", name, ns, spec=spec, status=status))

    def grant(self, name):
        return self.engine.accounts.grant(typed(self.objects["Pod", name]))

    def resize_verdict(self, name):
        return self.engine.verdict(RESIZE_PREFIX + self.uid(name))

    def resize(self, name, cpu):
        """A resize lands in the pod's spec."""
        manifest = self.objects["Pod", name]
        manifest["spec"]["containers"][0]["resources"].setdefault("requests", {})["cpu"] = str(cpu)
        self.edit("Pod", name, metadata={"generation": manifest["metadata"]["generation"] + 1})

    def confirm(self, name):
        """The kubelet puts the pod's present size in force."""
        statuses = [
            {
                "name": each["name"],
                "resources": deepcopy(each["resources"]),
                "allocatedResources": dict(each["resources"].get("requests", {})),
            }
            for each in self.objects["Pod", name]["spec"]["containers"]
        ]
        self.edit("Pod", name, status={"containerStatuses": statuses})

    def checkpoint(self, name="budget"):
        """Store a budget's status, and return it."""
        manifest = self.objects["CostBudget", name]
        self.engine.settle(self.now)
        _, status = self.engine.budgets.checkpoint(f"{manifest['metadata']['namespace']}/{name}", self.now)
        manifest["status"] = msgspec.to_builtins(status)
        self.store(manifest)
        return status

    def restart(self):
        self.engine = Engine(self.config)
        for manifest in self.objects.values():
            self.engine.store(typed(manifest))
        self.engine.take_over(self.now)
        self.step()

    def bind(self, name, node):
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(self.now).isoformat()}
        self.edit("Pod", name, spec={"nodeName": node}, status={"phase": "Running", "conditions": [scheduled]})

    def generate_claim(self, pod_name, claim):
        """What the claim controller does for a pod's template."""
        owner = {"kind": "Pod", "name": pod_name, "uid": self.uid(pod_name), "controller": True}
        claim["metadata"]["ownerReferences"] = [owner]
        self.add(claim)
        statuses = [{"name": "gpu", "resourceClaimName": claim["metadata"]["name"]}]
        self.edit("Pod", pod_name, status={"resourceClaimStatuses": statuses})

    def allocate(self, claim, node, *devices, pods=(), driver="gpu.nvidia.com", **result):
        results = [{"request": "r0", "driver": driver, "pool": node, "device": each, **result} for each in devices]
        consumers = [{"resource": "pods", "name": name, "uid": self.uid(name)} for name in pods]
        status = {"allocation": {"devices": {"results": results}}, "reservedFor": consumers}
        self.edit("ResourceClaim", claim, status=status)
        for name in pods:
            self.bind(name, node)

    def uid(self, name):
        return self.objects["Pod", name]["metadata"]["uid"]

    def pods(self):
        return [msgspec.convert(each, Pod) for (kind, _), each in self.objects.items() if kind == "Pod"]

    @property
    def started(self):
        return {pod.metadata.name for pod in self.pods() if not pod.gated}

    def verdict(self, name):
        return self.engine.verdict(self.uid(name))

    def status(self, name="quota"):
        self.engine.settle(self.now)
        return self.engine.status(f"{self.objects['GPUQuota', name]['metadata']['namespace']}/{name}")

    def used(self, name="quota"):
        status = self.status(name)
        return status.used["gpuCount"], status.used["vramBytes"]

    def warnings(self, name="quota"):
        conditions = self.status(name).conditions
        return {each.type: each.message for each in conditions if each.status == "True" and each.type != "Ready"}

    def pinned_to(self, name):
        """The nodes that a pod's pin admits."""
        pin = self.releases[name].pin
        terms = [pin.every_term] if pin.every_term else pin.terms
        return {
            host.name
            for host in self.engine.state.fleet.hosts.values()
            if pin.node_selector.items() <= host.labels.items()
            and (not terms or any(term.matches(host.name, host.labels) for term in terms))
        }

    def preview(self, manifest):
        manifest["metadata"].setdefault("namespace", "team")
        return self.engine.preview(typed(manifest), self.now)
