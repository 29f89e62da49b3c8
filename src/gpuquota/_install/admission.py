"""The webhook configurations and admission policies, which the manager alone owns."""

import base64
import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import msgspec

from gpuquota._api.config import Config
from gpuquota._api.dra import CLASS_RESOURCE_PREFIX
from gpuquota._api.meta import Json
from gpuquota._api.names import GATE, GROUP, GUARDED_ANNOTATIONS, NAME, NAMESPACE, NARROWED_CLAIMS, USER
from gpuquota._api.quota import QuotaSpec
from gpuquota._devices.drivers import gpu_drivers
from gpuquota._devices.plugins import BUILT_IN_RESOURCES, HAMI_RESOURCES
from gpuquota._install.scopes import NAMESPACE_NAME, Scope, scopes_of
from gpuquota._kube import resources as kinds
from gpuquota._kube.causes import FENCE, FENCED, WEBHOOK_SUFFIX
from gpuquota._kube.resources import Resource

GUARD, REACH, RESIZES = (f"{NAME}-{name}" for name in ("guard", "reach", "resizes"))
ADMISSION_OBJECTS = {
    kinds.MUTATING_WEBHOOKS: [NAME],
    kinds.VALIDATING_WEBHOOKS: [NAME],
    kinds.POLICIES: [GUARD, REACH, RESIZES, FENCE],
    kinds.POLICY_BINDINGS: [GUARD, REACH, RESIZES, FENCE],
}
# On a dry run of our ConfigMap: the label asks for a revision of the webhooks, and the annotation is their answer.
PROBE = f"{GROUP}/quota-probe"
EPOCH_PREFIX = f"{NAME}-epoch-"
REACHED = "(webhook reached)"

# Anything that a user wrote enters an expression only as a quoted literal.
_literal = json.dumps


# Deleting a namespace, or an object's owner, must still work.
_IS_CLEANUP = "request.userInfo.username in " + _literal(
    [
        "system:kube-controller-manager",
        "system:serviceaccount:kube-system:namespace-controller",
        "system:serviceaccount:kube-system:generic-garbage-collector",
    ]
)


def _has_gate(pod: str) -> str:
    return f"{pod}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == {_literal(GATE)})"


def _rule(resource: Resource, operations: list[str], *subresources: str) -> Json:
    plurals = [f"{resource.plural}/{each}".removesuffix("/") for each in subresources or [""]]
    return {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": plurals, "operations": operations}


@dataclass(frozen=True)
class Webhooks:
    """The two webhook configurations, and all that they are made from."""

    config: Config
    url: str | None
    authority: bytes
    # Extended resource names that DeviceClasses serve.
    class_resources: tuple[str, ...] = ()
    hard: tuple[QuotaSpec, ...] = ()

    def has_inputs_of(self, other: "Webhooks") -> bool:
        """A quick `==` that reads no quota, and so may say no of two that are equal."""
        mine, theirs = ((each.config, each.url, each.authority, each.class_resources) for each in (self, other))
        return self.hard is other.hard and mine == theirs

    @cached_property
    def _scopes(self) -> list[Scope]:
        return scopes_of(self.hard)

    @cached_property
    def revision(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self._mutating(), self._validating()])).hexdigest()[:16]

    def manifests(self) -> list[Json]:
        """The probe goes in last, so an answer from it shows that the rest are in force."""
        probe = self._webhook("probe", _rule(kinds.CONFIG_MAPS, ["UPDATE"])) | {
            "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: NAMESPACE}},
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
        gates = [
            each | {"reinvocationPolicy": "IfNeeded"} for each in self._for_pods("gate", _rule(kinds.PODS, ["CREATE"]))
        ]
        return gates + self._for_pods("resize", _rule(kinds.PODS, ["UPDATE"], "resize"))

    def _validating(self) -> list[Json]:
        newly_allocated = (
            "has(object.status.allocation) && !has(oldObject.status.allocation) && "
            "object.status.allocation.?devices.?results.orValue([]).exists(result, "
            f"result.driver in {_literal(sorted(gpu_drivers(self.config)))} && !result.?adminAccess.orValue(false))"
        )
        allocations = _rule(kinds.CLAIMS, ["UPDATE"], "status") | {"apiVersions": list(kinds.CLAIMS.versions)}
        return [
            *self._for_pods("ungated", _rule(kinds.PODS, ["CREATE"]), f"!{_has_gate('object')}"),
            *self._for_pods("growth", _rule(kinds.PODS, ["UPDATE"], "resize")),
            self._webhook("allocation", allocations, newly_allocated),
        ]

    def _for_pods(self, name: str, rule: Json, condition: str | None = None) -> list[Json]:
        """One webhook for pods with devices or a gang, and one for each scope of the quotas with `hard`."""
        gang_labels = _literal([each.label for each in self.config.all_gang_labels])
        in_gang = f"{gang_labels}.exists(key, key in object.metadata.?labels.orValue({{}}))"
        ours = f"{self._wants_devices()} || has(object.spec.schedulingGroup) || {in_gang}"
        return [
            self._webhook(name, rule, f"{condition} && ({ours})" if condition else ours),
            *(
                self._webhook(name, rule, condition, scope) | {"name": f"hard-{index}.{name}{WEBHOOK_SUFFIX}"}
                for index, scope in enumerate(self._scopes)
            ),
        ]

    def _wants_devices(self) -> str:
        """The API server has copied each limit into the requests by now, while a request can stand alone."""
        names = sorted({*HAMI_RESOURCES, *self.class_resources, *(each.name for each in self.config.resources)})
        pattern = f"^({BUILT_IN_RESOURCES}|{CLASS_RESOURCE_PREFIX.replace('.', '[.]')}.+)$"
        is_device = f"name in {_literal(names)} || name.matches({_literal(pattern)})"
        return (
            "has(object.spec.resourceClaims) || "
            "(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([]))"
            f".exists(c, c.?resources.?requests.orValue({{}}).exists(name, name.contains('/') && ({is_device})))"
        )

    def _webhook(self, name: str, rule: Json, condition: str | None = None, scope: Scope | None = None) -> Json:
        scope = scope or Scope()
        target: Json = {"service": {"namespace": NAMESPACE, "name": NAME, "path": f"/{name}", "port": 443}}
        return {
            "name": name + WEBHOOK_SUFFIX,
            "clientConfig": ({"url": f"{self.url}/{name}"} if self.url else target)
            | {"caBundle": base64.b64encode(self.authority).decode()},
            "rules": [rule],
            **scope.selectors(self.config.exempt),
            "matchConditions": [{"name": "in-scope", "expression": condition}] if condition else [],
            "failurePolicy": "Ignore" if self.config.fail_open or scope.audit else "Fail",
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 10,
        }


def _policy(name: str, rules: list[Json], validations: list[Json], *, only_if: str | None = None) -> list[Json]:
    """The API server converts the object once for `only_if`, and several times more if it holds."""
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [{"name": "suspect", "expression": only_if}] if only_if else [],
        "validations": [each | {"reason": "Forbidden"} for each in validations],
    }
    return [
        kinds.POLICIES.manifest(name, spec=spec),
        kinds.POLICY_BINDINGS.manifest(name, spec={"policyName": name, "validationActions": ["Deny"]}),
    ]


def _is_us(user: str) -> str:
    """A manager outside the cluster may run as someone other than our ServiceAccount."""
    return f"request.userInfo.username in {_literal(sorted({USER, user}))}"


def guard_policy(user: str) -> list[Json]:
    """Only we, and cluster admins, may lift our gate or write our annotations and ResizeRequests."""
    us, admin = _is_us(user), "authorizer.group('*').resource('*').check('*').allowed()"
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
        f"{keeps_gate} || {admin}": f"only gpuquota may lift the {GATE} gate; kubectl describe says why it waits",
        f"{keeps_annotations} || {admin}": f"only gpuquota may write the {GROUP}/quota-* annotations",
        keeps_claims: "gpuquota narrowed this pod's claim to fit a quota, and it cannot be replaced",
    }
    rules = [
        _rule(kinds.PODS, ["UPDATE"], "", "status"),
        _rule(kinds.PODS, ["CREATE"], "binding"),
        _rule(Resource("Binding", "bindings"), ["CREATE"]),
    ]
    validations = [{"expression": test, "message": text} for test, text in checks.items()]
    suspect = f"!({us}) && !(({keeps_gate}) && ({keeps_annotations}) && ({keeps_claims}))"
    return _policy(GUARD, rules, validations, only_if=suspect) + _resizes_policy(f"{us} || {admin}")


def reach_policy() -> list[Json]:
    """A quota that covers other namespaces, or may evict from them, is the cluster's business."""
    local = (
        "[object, oldObject].all(quota, quota == null || "
        "(quota.spec.?namespaceRef.orValue('') == request.namespace && !has(quota.spec.guaranteedGPUCount)))"
    )
    allowed = f"authorizer.group({_literal(GROUP)}).resource({_literal(kinds.QUOTAS.plural)}).check('create').allowed()"
    message = (
        "this GPUQuota reaches beyond its own namespace or has a guarantee, so only someone who may create "
        "GPUQuotas cluster-wide may create, change or delete it"
    )
    rules = [_rule(kinds.QUOTAS, ["CREATE", "UPDATE", "DELETE"])]
    return _policy(REACH, rules, [{"expression": f"{local} || {_IS_CLEANUP} || {allowed}", "message": message}])


def _resizes_policy(trusted: str) -> list[Json]:
    rules = [_rule(kinds.RESIZE_REQUESTS, ["CREATE", "UPDATE", "DELETE"], "", "status")]
    message = "only gpuquota may write a ResizeRequest; to cancel one, resize the pod to its current size"
    return _policy(RESIZES, rules, [{"expression": f"{_IS_CLEANUP} || {trusted}", "message": message}])


def fence_policy(epoch: str) -> list[Json]:
    """Refuses releases, grants and checkpoints by any earlier leader. A write names its epoch as its field manager."""
    rules = [
        _rule(kinds.PODS, ["UPDATE"], "", "resize"),
        _rule(kinds.RESIZE_REQUESTS, ["UPDATE"], "status"),
        _rule(kinds.BUDGETS, ["UPDATE"], "status"),
        _rule(kinds.CONFIG_MAPS, ["UPDATE"]) | {"resourceNames": [NAME]},
    ]
    reached = f"object.metadata.?annotations[?{_literal(PROBE)}].hasValue()"
    writer = "request.?options.?fieldManager.orValue('')"
    validation = {
        "expression": "false",
        "messageExpression": f"{_literal(f'{FENCED} {epoch}')} + ({reached} ? {_literal(' ' + REACHED)} : '')",
    }
    stale = f"{writer}.startsWith({_literal(EPOCH_PREFIX)}) && {writer} != {_literal(epoch)}"
    return _policy(FENCE, rules, [validation], only_if=stale)
