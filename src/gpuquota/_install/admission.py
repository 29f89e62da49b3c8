"""The webhook configurations, and the names of all the admission objects. The manager alone owns them."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cached_property

import msgspec

from gpuquota._api.config import Config
from gpuquota._api.meta import Json
from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._api.quota import QuotaSpec
from gpuquota._devices.drivers import gpu_drivers
from gpuquota._install.gate_policy import gate_policy
from gpuquota._install.matching import HAS_GUARDED_ANNOTATIONS, has_devices_or_gang, has_gate, literal, rule
from gpuquota._install.policies import GUARD, PAST_USE, PROBE, REACH, RESIZES, USAGE
from gpuquota._install.scopes import NAMESPACE_NAME, Scope, scopes_of
from gpuquota._kube import resources as kinds
from gpuquota._kube.causes import FENCE, WEBHOOK_SUFFIX

# Those that every cluster has. See also GATE_OBJECTS.
ADMISSION_OBJECTS = {
    kinds.MUTATING_WEBHOOKS: [NAME],
    kinds.VALIDATING_WEBHOOKS: [NAME],
    kinds.POLICIES: [GUARD, REACH, RESIZES, PAST_USE, USAGE, FENCE],
    kinds.POLICY_BINDINGS: [GUARD, REACH, RESIZES, PAST_USE, USAGE, FENCE],
}

# Without this, AKS adds to every namespaceSelector, and would do so again each time that we undid it.
_LEAVE_ALONE = {"admissions.enforcer/disabled": "true"}
# For a webhook that a request can do without, and so should not wait long for.
_OPTIONAL = {"failurePolicy": "Ignore", "timeoutSeconds": 2}
_OUR_NAMESPACE = {"namespaceSelector": {"matchLabels": {NAMESPACE_NAME: NAMESPACE}}}


@dataclass(frozen=True)
class Webhooks:
    """The two webhook configurations and the policy that stands in for them, and all that they are made from."""

    config: Config
    url: str | None
    authority: bytes
    # Extended resource names that DeviceClasses serve.
    class_resources: tuple[str, ...] = ()
    hard: tuple[QuotaSpec, ...] = ()
    # The version of MutatingAdmissionPolicy that the cluster serves, if any.
    policy_version: str | None = None
    # Until the API server has reached a replica once, a webhook that failed closed could only refuse pods.
    ever_reached: bool = True

    def has_inputs_of(self, other: "Webhooks") -> bool:
        """A quick `==` that reads no quota, and so may say no of two that are equal."""
        mine, theirs = ((each.config, each.url, each.authority, each.class_resources) for each in (self, other))
        return self.hard is other.hard and mine == theirs

    @cached_property
    def _scopes(self) -> list[Scope]:
        return scopes_of(self.hard)

    @cached_property
    def _policy(self) -> list[Json]:
        """With `failOpen`, pods are to start while the manager is down, and not to wait."""
        if self.policy_version is None or self.config.fail_open:
            return []
        return gate_policy(self.policy_version, self.config, self.class_resources, self._scopes)

    @cached_property
    def revision(self) -> str:
        parts = [self.policy_version, self._mutating(), self._validating()]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]

    def manifests(self) -> list[Json]:
        """The probe goes in last, so an answer from it shows that the other webhooks are in force."""
        probe = self._webhook("probe", rule(kinds.CONFIG_MAPS, ["UPDATE"])) | _OUR_NAMESPACE | _OPTIONAL
        probe["objectSelector"] = {"matchLabels": {PROBE: self.revision}}
        configurations = [
            kinds.VALIDATING_WEBHOOKS.manifest(NAME, webhooks=self._validating()),
            kinds.MUTATING_WEBHOOKS.manifest(NAME, webhooks=[*self._mutating(), probe]),
        ]
        for each in configurations:
            each["metadata"]["annotations"] = _LEAVE_ALONE
        return [*self._policy, *configurations]

    def _mutating(self) -> list[Json]:
        # Called again if a later webhook changes the pod, perhaps by adding a GPU or a label.
        settings = {"reinvocationPolicy": "IfNeeded"} | (_OPTIONAL if self._policy else {})
        gates = [each | settings for each in self._for_pods("gate", rule(kinds.PODS, ["CREATE"]))]
        return gates + self._for_pods("resize", rule(kinds.PODS, ["UPDATE"], "resize"))

    def _validating(self) -> list[Json]:
        newly_allocated = (
            "has(object.status.allocation) && !has(oldObject.status.allocation) && "
            "object.status.allocation.?devices.?results.orValue([]).exists(result, "
            f"result.driver in {literal(sorted(gpu_drivers(self.config)))} && "
            # 1.32 writes null where later versions leave the field out, and null cannot be negated.
            "result.?adminAccess.orValue(false) != true)"
        )
        allocations = rule(kinds.CLAIMS, ["UPDATE"], "status") | {"apiVersions": list(kinds.CLAIMS.versions)}
        # This one fails closed beside the policy too, for an API server that has not loaded it or does not serve it.
        unchecked = (
            f"(!{has_gate('object')} || {HAS_GUARDED_ANNOTATIONS})" if self._policy else f"!{has_gate('object')}"
        )
        settings = f"object.metadata.name == {literal(NAME)} && object.?data != oldObject.?data"
        config = self._webhook("config", rule(kinds.CONFIG_MAPS, ["UPDATE"]), settings) | _OUR_NAMESPACE | _OPTIONAL
        if not self.ever_reached:
            # The others could be reached for a pod whose mutating webhook, a moment earlier, was not.
            return [config]
        return [
            *self._for_pods("ungated", rule(kinds.PODS, ["CREATE"]), unchecked),
            *self._for_pods("growth", rule(kinds.PODS, ["UPDATE"], "resize")),
            self._webhook("allocation", allocations, newly_allocated),
            config,
        ]

    def _for_pods(self, name: str, requests: Json, condition: str | None = None) -> list[Json]:
        """One webhook for pods with devices or a gang, and one for each scope of the quotas with `hard`."""
        ours = has_devices_or_gang(self.config, self.class_resources)
        return [
            self._webhook(name, requests, f"{condition} && ({ours})" if condition else ours),
            *(
                self._webhook(name, requests, condition, scope) | {"name": f"hard-{index}.{name}{WEBHOOK_SUFFIX}"}
                for index, scope in enumerate(self._scopes)
            ),
        ]

    def _webhook(self, name: str, requests: Json, condition: str | None = None, scope: Scope | None = None) -> Json:
        scope = scope or Scope()
        target: Json = {"service": {"namespace": NAMESPACE, "name": NAME, "path": f"/{name}", "port": 443}}
        return {
            "name": name + WEBHOOK_SUFFIX,
            "clientConfig": ({"url": f"{self.url}/{name}"} if self.url else target)
            | {"caBundle": base64.b64encode(self.authority).decode()},
            "rules": [requests],
            **scope.selectors(self.config.exempt),
            "matchConditions": [{"name": "in-scope", "expression": condition}] if condition else [],
            "failurePolicy": "Ignore" if self.config.fail_open or scope.audit or not self.ever_reached else "Fail",
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 10,
        }
