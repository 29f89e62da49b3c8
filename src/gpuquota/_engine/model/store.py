"""The engine's copy of the cluster. Storing an object only marks what it may affect."""

from collections.abc import Iterable
from typing import TypeVar

from gpuquota._api.budget import CostBudget
from gpuquota._api.config import Config
from gpuquota._api.core import ClaimReference, Namespace, Node, Pod
from gpuquota._api.dra import (
    DeviceClass,
    DeviceTaintRule,
    PodGroup,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from gpuquota._api.meta import Labels, Object, ObjectMeta
from gpuquota._api.quota import GPUQuota
from gpuquota._api.resize import ResizeRequest
from gpuquota._charges.options import Estimator
from gpuquota._devices.fleet import Fleet
from gpuquota._devices.inventory import Inventory
from gpuquota._engine.model.index import Index
from gpuquota._engine.model.quotas import Coverage, Quota, Quotas, budget_key, covers

_Stored = TypeVar("_Stored")


def _put(store: dict[str, _Stored], key: str, value: _Stored, present: bool) -> None:
    if present:
        store[key] = value
    else:
        store.pop(key, None)


class Store:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.fleet = Fleet(config)
        self.inventory = Inventory(config)
        self.estimator = Estimator(self.fleet, self.inventory, config)
        self.quotas = Quotas(config)
        self.namespaces: dict[str, Labels] = {}
        self.pods: dict[str, Pod] = {}
        self.claims: dict[str, ResourceClaim] = {}
        self.templates: dict[str, ResourceClaimTemplate] = {}
        self.groups: dict[str, PodGroup] = {}
        self.budgets: dict[str, CostBudget] = {}
        # By the uid of their pod.
        self.resize_requests: dict[str, ResizeRequest] = {}

        self.pods_in_namespace: Index[str, str] = Index()
        self.pods_on_node: Index[str, str] = Index()
        self.pods_naming_claim: Index[str, str] = Index()
        self.pods_in_group: Index[str, str] = Index()
        self.claims_reserved_for: Index[str, str] = Index()
        self._claims_in_namespace: Index[str, str] = Index()
        self._claims_in_pool: Index[tuple[str, str], str] = Index()

        # What must be looked at again. Pods keep their order, which breaks ties in age.
        self.stale_pods: dict[str, None] = {}
        self.stale_claims: set[str] = set()
        self.stale_quotas: set[str] = set()
        self.stale_budgets: set[str] = set()
        self.hardware_changed = False

    def store(self, item: Object, *, present: bool) -> None:
        match item:
            case Pod():
                self._store_pod(item, present)
            case Node():
                self._store_node(item, present)
            case ResourceClaim():
                self._store_claim(item, present)
            case GPUQuota():
                self._store_quota(item, present)
            case CostBudget():
                self._store_budget(item, present)
            case ResizeRequest():
                _put(self.resize_requests, item.spec.pod_uid, item, present)
                self.touch([item.spec.pod_uid])
            case Namespace():
                self._store_namespace(item, present)
            case ResourceClaimTemplate():
                _put(self.templates, item.key, item, present)
            case PodGroup():
                _put(self.groups, item.key, item, present)
                for uid in list(self.pods_in_group[item.key]):
                    self._store_pod(self.pods[uid], True)
            case ResourceSlice():
                for pool in self.inventory.set_slice(item.key, item if present else None):
                    self.touch_claims(self._claims_in_pool[pool])
                self.hardware_changed = True
            case DeviceClass():
                self.inventory.set_class(item.key, item if present else None)
                self.touch_claims(self.claims)
                self.estimator.forget()
                self.touch(uid for uid, pod in self.pods.items() if not pod.spec.node_name)
            case DeviceTaintRule():
                _put(self.inventory.taint_rules, item.key, item, present)
                self.hardware_changed = True
            case _:
                raise TypeError(f"the engine has no use for a {type(item).__name__}")

    def touch(self, uids: Iterable[str]) -> None:
        self.stale_pods.update(dict.fromkeys(uids))

    def touch_claims(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.stale_claims.add(key)
            self.touch(self.pods_naming_claim[key])
            if claim := self.claims.get(key):
                self.touch(each.uid for each in claim.status.reserved_for if each.uid in self.pods)

    def coverage(self, meta: ObjectMeta) -> Coverage:
        return self.quotas.covering(meta.namespace, meta.labels, self.namespaces.get(meta.namespace, {}))

    def wants_devices(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims or self.estimator.resources(pod.spec))

    def may_use_dra(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims) or any(
            map(self.inventory.class_name_for, self.estimator.resources(pod.spec))
        )

    def concerned(self, pod: Pod) -> Coverage:
        """The covering quotas that have a say over this pod."""
        coverage = self.coverage(pod.metadata)
        return coverage if self.wants_devices(pod) else coverage.without_devices

    def own_entries(self, pod: Pod) -> list[ClaimReference]:
        """The entries whose claims are generated for this pod alone."""
        entries = pod.spec.resource_claims
        return [each for each in entries if each.resource_claim_template_name and not self.is_group_claim(pod, each)]

    def group_of(self, pod: Pod) -> str | None:
        group = pod.spec.scheduling_group
        return f"{pod.metadata.namespace}/{group.pod_group_name}" if group and group.pod_group_name else None

    def is_group_claim(self, pod: Pod, entry: ClaimReference) -> bool:
        group = self.groups.get(self.group_of(pod) or "")
        return group is not None and entry in group.spec.resource_claims

    def claim_key(self, pod: Pod, entry: ClaimReference) -> str | None:
        """The claim behind an entry: None until it is generated, and empty if none is needed."""
        name: str | None = entry.resource_claim_name
        if not name:
            statuses = pod.status.resource_claim_statuses
            if self.is_group_claim(pod, entry):
                statuses += self.groups[self.group_of(pod) or ""].status.resource_claim_statuses
            name = next((each.resource_claim_name for each in statuses if each.name == entry.name), None)
        return name and f"{pod.metadata.namespace}/{name}"

    def _store_pod(self, pod: Pod, present: bool) -> None:
        uid = pod.metadata.uid
        _put(self.pods, uid, pod, present)
        self.stale_pods[uid] = None
        self.pods_in_namespace.set_keys(uid, (pod.metadata.namespace,) if present else ())
        self.pods_on_node.set_keys(uid, (pod.spec.node_name,) if present and pod.spec.node_name else ())
        if pod.spec.resource_claims:
            self.stale_claims.update(self.pods_naming_claim.keys_of(uid))
            keys = (self.claim_key(pod, entry) for entry in pod.spec.resource_claims if present)
            self.pods_naming_claim.set_keys(uid, filter(None, keys))
        if group := self.group_of(pod):
            self.pods_in_group.set_keys(uid, (group,) if present else ())

    def _store_node(self, node: Node, present: bool) -> None:
        name = node.metadata.name
        was_ready = name in self.fleet.ready
        if not present:
            self.fleet.remove(name)
        if not present or self.fleet.update(node):
            self.hardware_changed = True
        elif was_ready == node.ready:
            return
        self.touch(self.pods_on_node[name])

    def _store_claim(self, claim: ResourceClaim, present: bool) -> None:
        key = claim.key
        self.touch_claims([key])  # its consumers before the change
        _put(self.claims, key, claim, present)
        self.touch_claims([key])
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        self._claims_in_pool.set_keys(key, {(each.driver, each.pool) for each in results if present})
        self._claims_in_namespace.set_keys(key, [claim.metadata.namespace] if present else ())
        self.claims_reserved_for.set_keys(key, (each.uid for each in claim.status.reserved_for if present))

    def _store_namespace(self, namespace: Namespace, present: bool) -> None:
        name, labels = namespace.key, namespace.metadata.labels
        if present and self.namespaces.get(name) == labels:
            return
        _put(self.namespaces, name, labels, present)
        self.quotas.forget_namespace(name)
        self.touch(self.pods_in_namespace[name])
        self.stale_claims.update(self._claims_in_namespace[name])
        self.stale_quotas.update(quota.key for quota in self.quotas if quota.spec.selector)

    def _store_budget(self, budget: CostBudget, present: bool) -> None:
        old = self.budgets.get(budget.key)
        _put(self.budgets, budget.key, budget, present)
        self.stale_budgets.add(budget.key)
        if not (present and old and (old.spec, old.metadata.uid) == (budget.spec, budget.metadata.uid)):
            for quota in list(self.quotas.naming_budget[budget.key]):
                self._replace_quota(quota.source, True)

    def _store_quota(self, source: GPUQuota, present: bool) -> None:
        old = self.quotas.by_key.get(source.key)
        if present and old and (old.spec, old.source.metadata.uid) == (source.spec, source.metadata.uid):
            old.source = source
            self.stale_quotas.add(source.key)
        else:
            self._replace_quota(source, present)

    def _replace_quota(self, source: GPUQuota, present: bool) -> None:
        self.stale_quotas.add(source.key)
        versions = []
        if old := self.quotas.by_key.get(source.key):
            self.quotas.remove(old)
            versions.append(old)
        if present:
            budget = self.budgets.get(budget_key(source))
            self.quotas.add(quota := Quota(source, budget.spec if budget else None))
            versions.append(quota)
        for version in versions:
            self._touch_scope(version)
            if version.spec.guaranteed_gpu_count is not None:
                self.stale_quotas.update(self.quotas.by_key)  # Any of them may be its pool.

    def _touch_scope(self, quota: Quota) -> None:
        spec = quota.spec
        if spec.selector is None:
            self.touch(self.pods_in_namespace[spec.namespace_ref or ""])
            self.stale_claims.update(self._claims_in_namespace[spec.namespace_ref or ""])
            return

        def in_scope(item: Object) -> bool:
            meta = item.metadata
            return covers(spec, meta.namespace, meta.labels, self.namespaces.get(meta.namespace, {}))

        self.touch(uid for uid, pod in self.pods.items() if in_scope(pod))
        self.stale_claims.update(key for key, claim in self.claims.items() if in_scope(claim))
