"""Reads a plan out of an engine that has been shown the pods of some files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuquota.api._core import Pod
from gpuquota.api._meta import Object
from gpuquota.api._quota import GPUQuota
from gpuquota.charges._charge import Bound
from gpuquota.charges._demand import MissingError
from gpuquota.charges._plugin_charge import extended_resources
from gpuquota.engine._decisions import Release
from gpuquota.engine._engine import Decision, Engine
from gpuquota.engine._explain import cards_held
from gpuquota.engine._findings import looks_like_uncounted_gpu
from gpuquota.engine._fit import widest
from gpuquota.engine._quotas import Quota
from gpuquota.engine._snapshot import quota_view
from gpuquota.engine._views import Outcome, Plan, Planned
from gpuquota.engine._wording import brief_text, flatten
from gpuquota.engine._workloads import owner_of


class Outcomes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._releases: dict[str, Release] = {}
        self._refusals: dict[str, tuple[str, str]] = {}

    def reaches_webhook(self, pod: Pod) -> bool:
        state = self._engine.state
        wants_devices = bool(pod.spec.resource_claims or state.estimator.resources(pod.spec))
        return wants_devices and pod.metadata.namespace not in state.config.exempt

    def record(self, decisions: Iterable[Decision]) -> None:
        for each in decisions:
            if isinstance(each, Release) and each.pod.gated:
                self._releases[each.pod.metadata.uid] = each

    def refuse(self, pod: Pod, reason: str, message: str) -> None:
        self._refusals[pod.metadata.uid] = reason, message

    def plan(self, subjects: Sequence[Object], skipped: dict[str, int], notes: Sequence[str]) -> Plan:
        """Covers the subjects, the quotas over them, and other waiting pods that they would affect."""
        state = self._engine.state
        quotas = {state.quotas.by_key[each.key]: None for each in subjects if isinstance(each, GPUQuota)}
        pods = {each.metadata.uid: each for each in subjects if isinstance(each, Pod)}
        for uid, pod in state.pods.items():
            if pod.gated and (
                uid in self._releases or any(each in quotas for each in state.coverage(pod.metadata).quotas)
            ):
                pods.setdefault(uid, pod)
        alike: dict[tuple[str, str, Outcome, str, str, str], list[str]] = defaultdict(list)
        for pod in pods.values():
            if fate := self._fate(pod):
                kind, name = owner_of(pod)
                alike[pod.metadata.namespace, f"{kind.lower()}/{name}", *fate].append(pod.metadata.name)
                quotas |= dict.fromkeys(state.coverage(pod.metadata).quotas)
        return Plan(
            tuple(Planned(*key[:3], tuple(names), *key[3:]) for key, names in alike.items()),
            tuple(quota_view(self._engine, each) for each in sorted(quotas, key=lambda each: each.key)),
            skipped,
            (*notes, *dict.fromkeys(self._notes(list(pods.values()), quotas))),
        )

    def _fate(self, pod: Pod) -> tuple[Outcome, str, str, str] | None:
        """The outcome, the charge, and the reason with its message. None for a pod that has ended."""
        engine, uid = self._engine, pod.metadata.uid
        if uid in self._refusals:
            return "Refuse", self._text(self._wanted(pod)), *self._refusals[uid]
        if account := engine.accounts.open.get(uid):
            release = self._releases.get(uid)
            charge = self._text(cards_held(engine, account) or self._wanted(pod))
            if release and release.audit:
                return "Start", charge, "QuotaAudit", f"Let through by a quota in Audit: {release.audit.message}"
            return "Start" if release or not pod.status.phase else "Running", charge, "", ""
        verdict = engine.verdict(uid)
        return ("Wait", self._text(self._wanted(pod)), verdict.reason.value, verdict.message) if verdict else None

    @staticmethod
    def _text(bound: Bound | None) -> str:
        return "unknown" if bound is None else brief_text(bound)

    def _wanted(self, pod: Pod) -> Bound | None:
        try:
            return flatten(widest(self._engine.accounts.demand(pod, templates=True)).values())
        except MissingError:
            return None

    def _notes(self, pods: list[Pod], quotas: Iterable[Quota]) -> Iterator[str]:
        state = self._engine.state
        for quota in quotas:
            if quota.spec.selector is None and quota.spec.namespace_ref not in state.namespaces:
                yield f"GPUQuota {quota.key} covers namespace {quota.spec.namespace_ref!r}, and nothing here is in it."
        for pod in pods:
            for name in extended_resources(pod.spec):
                if looks_like_uncounted_gpu(name, state.config) and not state.inventory.class_name_for(name):
                    yield f"No quota counts {name}. Check its spelling, or list it under resources in the config."
        if not state.fleet.hosts and not state.fleet.pools and any(map(self.reaches_webhook, pods)):
            yield "There are no nodes here, so only a pod's own selector tells its GPU. Add them, or use --live."
