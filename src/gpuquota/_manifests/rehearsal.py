"""Plays the API server and the claim controller to the engine, creating pods in the order of the files."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuquota._api.config import Config
from gpuquota._api.core import ClaimReference, Named, Pod
from gpuquota._api.dra import ResourceClaim
from gpuquota._api.meta import Object, ObjectMeta, OwnerReference, timestamp
from gpuquota._api.names import GANG_RELEASE, GATE, GUARDED_ANNOTATIONS, RESERVATION
from gpuquota._charges.reservation import encode_reservation
from gpuquota._engine.decisions import Eviction, Release
from gpuquota._engine.engine import Engine
from gpuquota._manifests.objects import Manifests, PriorityClass
from gpuquota._manifests.overlay import Overlay
from gpuquota._views.outcomes import Outcomes
from gpuquota._views.shapes import Plan, counted

_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def rehearse(files: Manifests, config: Config, now: float, live: Sequence[Object] | None = None) -> Plan:
    overlay = Overlay(files.objects, live or ())
    stage = _Stage(config, now, offline=live is None)
    for item in sorted(overlay.existing.values(), key=lambda each: isinstance(each, Pod)):
        stage.restore(item)
    stage.decide()
    new_pods = [stage.create(pod) for pod in overlay.new_pods]
    new_pods += (stage.create(_replacement(pod)) for pod in list(stage.evicted) if pod.metadata.controller)
    mentioned = [overlay.existing[key] for key in overlay.existing if key in overlay.mentioned]
    notes = [
        f"{name} would replace or remove {counted(n, 'pod')}, shown as gone." for name, n in overlay.retired.items()
    ]
    notes += (f"{source} is empty." for source in files.empty_sources)
    return stage.outcomes.plan([*mentioned, *new_pods], dict(files.skipped), [*notes, *stage.notes])


def _replacement(pod: Pod) -> Pod:
    """What an evicted pod's controller would make in its place."""
    meta = pod.metadata
    annotations = {key: value for key, value in meta.annotations.items() if key not in GUARDED_ANNOTATIONS}
    metadata = replace(meta, name=f"{meta.name}-again", uid=f"{meta.uid}-again", annotations=annotations)
    return Pod(metadata, replace(pod.spec, node_name=""))


def _released(release: Release) -> Pod:
    pod = release.pod
    marks = {RESERVATION: encode_reservation(pod, release.reservation)}
    marks |= {GANG_RELEASE: release.gang_mark} if release.gang_mark else {}
    gates = tuple(each for each in pod.spec.scheduling_gates if each.name != GATE)
    metadata = replace(pod.metadata, annotations=pod.metadata.annotations | marks)
    return replace(pod, metadata=metadata, spec=replace(pod.spec, scheduling_gates=gates))


class _Stage:
    def __init__(self, config: Config, now: float, *, offline: bool) -> None:
        self._engine, self._now, self._offline = Engine(config), now, offline
        self._priorities = dict(_BUILT_IN_PRIORITIES)
        self._default_class = ""
        self.outcomes = Outcomes(self._engine, now)
        self.evicted: list[Pod] = []
        self.notes: dict[str, None] = {}

    def restore(self, item: Object) -> None:
        if isinstance(item, PriorityClass):
            self._priorities[item.key] = item.value
            self._default_class = item.key if item.global_default else self._default_class
        else:
            self._engine.store(self._with_claims(item) if isinstance(item, Pod) and item.gated else item)

    def decide(self) -> None:
        while decisions := self._engine.decide(self._now):
            for decision in decisions:
                self.outcomes.record(decision)
                if isinstance(decision, Eviction):
                    self.evicted += decision.pods
                    for pod in decision.pods:
                        self._engine.discard(pod)
                # No claim is swapped here, so such a release stays as the engine assumed it.
                elif isinstance(decision, Release) and not decision.narrowings:
                    self._engine.store(_released(decision))

    def create(self, pod: Pod) -> Pod:
        name = pod.spec.priority_class_name or self._default_class
        spec = replace(pod.spec, priority_class_name=name, priority=self._priorities.get(name, 0))
        pod = replace(pod, metadata=replace(pod.metadata, creation_timestamp=timestamp(self._now)), spec=spec)
        if name and name not in self._priorities:
            if not self._offline:
                self.outcomes.refuse(pod, "MissingObject", f"PriorityClass {name} does not exist; create it.")
                return pod
            if name not in self._engine.state.config.priority_tiers:
                self.notes[f"PriorityClass {name} is not in the files, so its pods have priority 0 here."] = None
        preview = self._engine.preview(pod, self._now)
        if refusal := preview.refusal:
            self.outcomes.refuse(pod, refusal.reason.value, refusal.message)
            return pod
        if self.outcomes.reaches_webhook(pod):
            pod = replace(pod, spec=replace(spec, scheduling_gates=(*spec.scheduling_gates, Named(GATE))))
        pod = self._with_claims(pod)
        self._engine.store(pod)
        self.decide()
        return pod

    def _with_claims(self, pod: Pod) -> Pod:
        state, meta = self._engine.state, pod.metadata
        for entry in pod.spec.resource_claims:
            template = state.templates.get(f"{meta.namespace}/{entry.resource_claim_template_name}")
            if template is None or state.claim_key(pod, entry) is not None:
                continue
            group = state.groups[state.group_of(pod) or ""] if state.is_group_claim(pod, entry) else None
            owner = (group or pod).metadata
            name = f"{owner.name}-{entry.name}-{owner.uid}"
            owners = (OwnerReference("PodGroup" if group else "Pod", owner.name, owner.uid, controller=True),)
            self._engine.store(
                ResourceClaim(ObjectMeta(name, meta.namespace, name, owner_references=owners), template.spec.spec)
            )
            statuses = (*(group or pod).status.resource_claim_statuses, ClaimReference(entry.name, name))
            if group:
                self._engine.store(replace(group, status=replace(group.status, resource_claim_statuses=statuses)))
            else:
                pod = replace(pod, status=replace(pod.status, resource_claim_statuses=statuses))
        return pod
