"""What a cluster would hold once some files were applied, and the pods that controllers would then create."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

from msgspec.structs import replace

from gpuquota._api.core import Namespace, Pod, PodSpec
from gpuquota._api.errors import UserError
from gpuquota._api.meta import Object, ObjectMeta, OwnerReference
from gpuquota._api.quantity import parse
from gpuquota._views.workloads import PodTemplate, Workload

_MAX_NEW_PODS = 20_000
_Key = tuple[str, str]


def _key(item: Object) -> _Key:
    return item.kind if isinstance(item, Workload) else type(item).__name__, item.key


class Overlay:
    """A cluster's objects with some files applied over them, and the new pods that would follow."""

    def __init__(self, files: Sequence[Object], live: Sequence[Object]) -> None:
        self.existing = {_key(each): each for each in live}
        self.new_pods: list[Pod] = []
        # The keys of existing objects that the files are about.
        self.mentioned: set[_Key] = set()
        # How many running pods each workload would replace or remove.
        self.retired: dict[str, int] = {}
        self._serials = count(1)

        wanted = {_key(each): each for each in files}
        for key, item in wanted.items():
            if not isinstance(item, Workload) and not _is_new_pod(item):
                self._apply(key, item)
        self._dumped = set(self.mentioned)
        self._pods_of: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        for pod in self.existing.values():
            if isinstance(pod, Pod) and not (pod.finished or pod.metadata.deletion_timestamp):
                self._pods_of[pod.metadata.namespace, *pod.workload].append(pod)
        for item in wanted.values():
            if isinstance(item, Workload):
                # A Deployment's ReplicaSet is only its means.
                if item.kind != "ReplicaSet" or item.metadata.controller is None:
                    self._scale(item.kind, item.metadata, item.spec.template, item.wanted)
            elif isinstance(item, Pod) and _is_new_pod(item):
                self._scale("Pod", item.metadata, PodTemplate(item.spec, item.metadata), 1)
        self._add_namespaces()

    def _uid(self) -> str:
        return f"planned-{next(self._serials)}"

    def _apply(self, key: _Key, item: Object) -> None:
        old, meta = self.existing.get(key), item.metadata
        if old and not meta.uid:
            # As with kubectl apply, a manifest leaves the status, and labels that it does not set, as they are.
            meta = replace(meta, uid=old.metadata.uid, labels=old.metadata.labels | meta.labels)
            item = replace(item, status=old.status) if hasattr(old, "status") else item
        self.existing[key] = replace(item, metadata=replace(meta, uid=meta.uid or self._uid()))
        self.mentioned.add(key)

    def _scale(self, kind: str, meta: ObjectMeta, template: PodTemplate, wanted: int) -> None:
        pods = sorted(self._pods_of[meta.namespace, kind, meta.name], key=lambda pod: (pod.gated, pod.metadata.created))
        dumped = [pod for pod in pods if _key(pod) in self._dumped]
        current = [pod for pod in pods if _key(pod) not in self._dumped and _made_from(pod, template)]
        kept = {pod.key: pod for pod in (*dumped, *current[: max(wanted - len(dumped), 0)])}
        self.mentioned.update(map(_key, kept.values()))
        if len(kept) < len(pods):
            self.retired[f"{kind.lower()}/{meta.name}"] = len(pods) - len(kept)
        for pod in pods:
            if pod.key not in kept:
                del self.existing[_key(pod)]
        missing = max(wanted - len(kept), 0)
        if len(self.new_pods) + missing > _MAX_NEW_PODS:
            raise UserError(f"{kind.lower()}/{meta.name} takes the plan past its limit of {_MAX_NEW_PODS} new pods")
        owners = () if kind == "Pod" else (OwnerReference(kind, meta.name, meta.uid, controller=True),)
        for name in [meta.name][:missing] if kind == "Pod" else islice(self._free_names(meta), missing):
            made = replace(template.metadata, name=name, namespace=meta.namespace, uid=self._uid())
            labels = made.labels | (_job_labels(meta.name) if kind == "Job" else {})
            self.new_pods.append(Pod(replace(made, owner_references=owners, labels=labels), template.spec))

    def _free_names(self, owner: ObjectMeta) -> Iterator[str]:
        names = (f"{owner.name}-{index}" for index in count())
        return (name for name in names if ("Pod", f"{owner.namespace}/{name}") not in self.existing)

    def _add_namespaces(self) -> None:
        """Files seldom hold their namespaces, and the API server labels each with its name."""
        items = (*self.existing.values(), *self.new_pods)
        for name in {each.key if isinstance(each, Namespace) else each.metadata.namespace for each in items} - {""}:
            meta = self.existing.get(("Namespace", name), Namespace(ObjectMeta(name))).metadata
            labels = meta.labels | {"kubernetes.io/metadata.name": name}
            self.existing["Namespace", name] = Namespace(replace(meta, labels=labels))


def _is_new_pod(item: Object) -> bool:
    return isinstance(item, Pod) and not (item.metadata.uid or item.status.phase)


def _job_labels(name: str) -> dict[str, str]:
    return {"job-name": name, "batch.kubernetes.io/job-name": name}


def _made_from(pod: Pod, template: PodTemplate) -> bool:
    """Whether a pod asks for what a template does. Admission adds defaults, sidecars and our own steering."""
    have, want = _sizes(pod.spec), _sizes(template.spec)
    devices = [{key: size for key, size in sizes.items() if "/" in key[2]} for sizes in (have, want)]
    return (
        want.items() <= have.items()
        and devices[0] == devices[1]
        and pod.spec.resource_claims == template.spec.resource_claims
        and template.spec.priority_class_name in ("", pod.spec.priority_class_name)
        and template.spec.node_selector.items() <= pod.spec.node_selector.items()
        and template.metadata.labels.items() <= pod.metadata.labels.items()
    )


def _sizes(spec: PodSpec) -> dict[tuple[str, str, str], object]:
    return {
        (each.name, side, name): parse(amount)
        for each in (*spec.init_containers, *spec.containers)
        for side, amounts in (
            ("limits", each.resources.limits),
            ("requests", each.resources.limits | each.resources.requests),
        )
        for name, amount in amounts.items()
    }
