"""The webhook configurations and admission policies, which the manager alone owns."""

import base64
import hashlib
import json
from dataclasses import dataclass

import msgspec

from gpuquota.api._config import Config
from gpuquota.api._dra import CLASS_RESOURCE_PREFIX
from gpuquota.api._meta import Json
from gpuquota.api._names import GATE, GROUP, GUARDED_ANNOTATIONS, NAME, NAMESPACE, NARROWED_CLAIMS, USER
from gpuquota.devices._drivers import gpu_drivers
from gpuquota.devices._plugins import BUILT_IN_RESOURCES, HAMI_RESOURCES
from gpuquota.kube import _resources as kinds
from gpuquota.kube._resources import Resource

GUARD, REACH, FENCE = (f"{NAME}-{name}" for name in ("guard", "reach", "fence"))
ADMISSION_OBJECTS = {
    kinds.MUTATING_WEBHOOKS: [NAME],
    kinds.VALIDATING_WEBHOOKS: [NAME],
    kinds.POLICIES: [GUARD, REACH, FENCE],
    kinds.POLICY_BINDINGS: [GUARD, REACH, FENCE],
}
# On a dry run of our ConfigMap: the label asks for a revision of the webhooks, and the annotation is their answer.
PROBE = f"{GROUP}/quota-probe"
EPOCH_PREFIX = f"{NAME}-epoch-"
FENCED = "this is not the gpuquota leader; the leader is"
REACHED = "(webhook reached)"

# Anything that a user wrote enters an expression only as a quoted literal.
_literal = json.dumps


def _has_gate(pod: str) -> str:
    return f"{pod}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == {_literal(GATE)})"


def _rule(resource: Resource, operations: list[str], *subresources: str) -> Json:
    plurals = [f"{resource.plural}/{each}".removesuffix("/") for each in subresources or [""]]
    return {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": plurals, "operations": operations}


@dataclass(frozen=True)
class Webhooks:
    config: Config
    url: str | None
    authority: bytes
    # Extended resource names that DeviceClasses serve.
    class_resources: tuple[str, ...] = ()

    @property
    def revision(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self._mutating(), self._validating()])).hexdigest()[:16]

    def manifests(self) -> list[Json]:
        """The probe goes in last, so an answer from it shows that the rest are in force."""
        probe = self._webhook("probe", _rule(kinds.CONFIG_MAPS, ["UPDATE"])) | {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
            "objectSelector": {"matchLabels": {PROBE: self.revision}},
            "failurePolicy": "Ignore",
            "timeoutSeconds": 2,
        }
        return [
            kinds.VALIDATING_WEBHOOKS.manifest(NAME, webhooks=self._validating()),
            kinds.MUTATING_WEBHOOKS.manifest(NAME, webhooks=[*self._mutating(), probe]),
        ]

    def _mutating(self) -> list[Json]:
        # Called again if a later webhook changes the pod, perhaps by adding a GPU or a label.
        gate = self._webhook("gate", _rule(kinds.PODS, ["CREATE"]), self._wants_devices())
        return [gate | {"reinvocationPolicy": "IfNeeded"}]

    def _validating(self) -> list[Json]:
        newly_allocated = (
            "has(object.status.allocation) && !has(oldObject.status.allocation) && "
            "object.status.allocation.?devices.?results.orValue([]).exists(result, "
            f"result.driver in {_literal(sorted(gpu_drivers(self.config)))} && !result.?adminAccess.orValue(false))"
        )
        allocations = _rule(kinds.CLAIMS, ["UPDATE"], "status") | {"apiVersions": list(kinds.CLAIMS.versions)}
        return [
            self._webhook(
                "ungated", _rule(kinds.PODS, ["CREATE"]), f"!{_has_gate('object')} && ({self._wants_devices()})"
            ),
            self._webhook("allocation", allocations, newly_allocated),
        ]

    def _wants_devices(self) -> str:
        names = sorted({*HAMI_RESOURCES, *self.class_resources, *(each.name for each in self.config.resources)})
        pattern = f"^({BUILT_IN_RESOURCES}|{CLASS_RESOURCE_PREFIX.replace('.', '[.]')}.+)$"
        is_device = f"name in {_literal(names)} || name.matches({_literal(pattern)})"
        return (
            "has(object.spec.resourceClaims) || "
            "(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([]))"
            f".exists(c, c.?resources.?limits.orValue({{}}).exists(name, name.contains('/') && ({is_device})))"
        )

    def _webhook(self, name: str, rule: Json, condition: str | None = None) -> Json:
        target: Json = {"service": {"namespace": NAMESPACE, "name": NAME, "path": f"/{name}", "port": 443}}
        exempt = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": sorted(self.config.exempt)}
        return {
            "name": f"{name}.{NAME}.{GROUP}",
            "clientConfig": ({"url": f"{self.url}/{name}"} if self.url else target)
            | {"caBundle": base64.b64encode(self.authority).decode()},
            "rules": [rule],
            "namespaceSelector": {"matchExpressions": [exempt]},
            "matchConditions": [{"name": "in-scope", "expression": condition}] if condition else [],
            "failurePolicy": "Ignore" if self.config.fail_open else "Fail",
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 10,
        }


def _policy(name: str, rules: list[Json], validations: list[Json], **spec: object) -> list[Json]:
    validations = [each | {"reason": "Forbidden"} for each in validations]
    spec |= {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": rules}, "validations": validations}
    return [
        kinds.POLICIES.manifest(name, spec=spec),
        kinds.POLICY_BINDINGS.manifest(name, spec={"policyName": name, "validationActions": ["Deny"]}),
    ]


def _is_us(user: str) -> str:
    """A manager outside the cluster may run as someone other than our ServiceAccount."""
    return f"request.userInfo.username in {_literal(sorted({USER, user}))}"


def guard_policy(user: str) -> list[Json]:
    """Only we, and cluster admins, may lift our gate or write our annotations."""
    us = _is_us(user)
    trusted = f"{us} || authorizer.group('*').resource('*').check('*').allowed()"
    # A Binding has no old object, and its annotations are copied to the pod.
    keeps_gate = f"oldObject == null || !{_has_gate('oldObject')} || {_has_gate('object')}"
    keeps_annotations = (
        f"{_literal(GUARDED_ANNOTATIONS)}.all(key, oldObject == null ? !object.metadata.?annotations[?key].hasValue() "
        ": object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])"
    )
    # The claim controller, acting on a stale pod, would point it away from the claim that we narrowed.
    keeps_claims = (
        f"oldObject == null || !oldObject.metadata.?annotations[?{_literal(NARROWED_CLAIMS)}].hasValue() "
        "|| oldObject.status.?resourceClaimStatuses.orValue([]).all(old, "
        f"!(old.name in oldObject.metadata.annotations[{_literal(NARROWED_CLAIMS)}].split(',')) "
        "|| old in object.status.?resourceClaimStatuses.orValue([]))"
    )
    checks = {
        f"{keeps_gate} || {trusted}": f"only gpuquota may lift the {GATE} gate; kubectl describe says why it waits",
        f"{keeps_annotations} || {trusted}": f"only gpuquota may write the {GROUP}/quota-* annotations",
        f"{keeps_claims} || {us}": "gpuquota narrowed this pod's claim to fit a quota, and it cannot be replaced",
    }
    rules = [
        _rule(kinds.PODS, ["UPDATE"], "", "status"),
        _rule(kinds.PODS, ["CREATE"], "binding"),
        _rule(Resource("Binding", "bindings"), ["CREATE"]),
    ]
    return _policy(GUARD, rules, [{"expression": test, "message": text} for test, text in checks.items()])


def reach_policy() -> list[Json]:
    """A quota over other namespaces is the cluster's business, wherever it is stored."""
    local = "[object, oldObject].all(quota, quota == null || quota.spec.?namespaceRef.orValue('') == request.namespace)"
    # Deleting a namespace, or a quota's owner, must still work.
    cleaners = [
        f"system:serviceaccount:kube-system:{name}" for name in ("namespace-controller", "generic-garbage-collector")
    ]
    cleanup = f"request.userInfo.username in {_literal([*cleaners, 'system:kube-controller-manager'])}"
    allowed = f"authorizer.group({_literal(GROUP)}).resource({_literal(kinds.QUOTAS.plural)}).check('create').allowed()"
    message = (
        "this GPUQuota reaches beyond its own namespace, so only someone who may create GPUQuotas "
        "cluster-wide may create, change or delete it"
    )
    rules = [_rule(kinds.QUOTAS, ["CREATE", "UPDATE", "DELETE"])]
    return _policy(REACH, rules, [{"expression": f"{local} || {cleanup} || {allowed}", "message": message}])


def fence_policy(epoch: str) -> list[Json]:
    """Refuses releases by any earlier leader. A write names its epoch as its field manager."""
    rules = [_rule(kinds.PODS, ["UPDATE"]), _rule(kinds.CONFIG_MAPS, ["UPDATE"]) | {"resourceNames": [NAME]}]
    reached = f"object.metadata.?annotations[?{_literal(PROBE)}].hasValue()"
    writer = "request.?options.?fieldManager.orValue('')"
    validation = {
        "expression": f"!{writer}.startsWith({_literal(EPOCH_PREFIX)}) || {writer} == {_literal(epoch)}",
        "messageExpression": f"{_literal(f'{FENCED} {epoch}')} + ({reached} ? {_literal(' ' + REACHED)} : '')",
    }
    return _policy(FENCE, rules, [validation])
