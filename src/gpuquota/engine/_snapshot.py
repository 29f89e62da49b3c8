"""An engine of one's own, run over a copy of the cluster. Its decisions are read, never carried out."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cached_property

from gpuquota.api._config import Config
from gpuquota.api._core import Node, Pod
from gpuquota.api._meta import Object, find_condition, timestamp
from gpuquota.api._names import ADMITTED
from gpuquota.api._quantity import Amount, parse, simplify
from gpuquota.api._quota import QuotaSpec
from gpuquota.engine._decisions import Release
from gpuquota.engine._engine import Engine
from gpuquota.engine._limits import Limit
from gpuquota.engine._quotas import Quota, covers, effective_priority
from gpuquota.engine._views import QuotaView, Usage, Waiting

FITS = "Fits"


class Snapshot:
    """With anything `unseen`, a count of our own could be wrong, so what the manager wrote is shown instead."""

    def __init__(self, config: Config, objects: Iterable[Object], now: float, unseen: tuple[str, ...] = ()) -> None:
        self.now, self.unseen = now, unseen
        self.engine = engine = Engine(config)
        self.nodes: dict[str, Node] = {}
        for item in objects:
            engine.store(item)
            if isinstance(item, Node):
                self.nodes[item.key] = item
        releases = [each for each in engine.decide(now) if isinstance(each, Release)]
        self._verdicts = {uid: engine.verdict(uid) for uid, pod in engine.state.pods.items() if pod.gated}
        for release in releases:
            engine.roll_back(release, now)
        engine.settle(now)

    def quotas(self, namespace: str | None = None) -> list[QuotaView]:
        quotas = sorted(self.engine.state.quotas, key=lambda each: each.key)
        return [self.quota(each) for each in quotas if namespace is None or self._concerns(each, namespace)]

    def quota(self, quota: Quota) -> QuotaView:
        return quota_view(self.engine, quota, stored=bool(self.unseen))

    def queue(self, namespace: str | None = None) -> list[Waiting]:
        return [each for each in self.waiting.values() if namespace in (None, each.namespace)]

    @cached_property
    def waiting(self) -> dict[str, Waiting]:
        """By uid, in the order of the queue, and then those that hold no place in it."""
        engine, config = self.engine, self.engine.state.config
        waiters = sorted(engine.queue.waiters.values(), key=lambda each: each.rank)
        queued = [[ask.pod.metadata.uid for ask in each.asks if ask.pod.gated] for each in waiters]
        places = {uid: place for place, uids in enumerate(filter(None, queued), 1) for uid in uids}
        pods = [engine.state.pods[uid] for uid in self._verdicts]
        pods = [pod for pod in pods if not (pod.finished or pod.metadata.deletion_timestamp)]
        if self.unseen:
            places = {}  # Pods that the caller cannot see may be ahead.
        pods.sort(
            key=lambda pod: (
                places.get(pod.metadata.uid, len(waiters) + 1),
                -effective_priority(pod, config),
                pod.metadata.created,
            )
        )
        return {
            pod.metadata.uid: Waiting(
                places.get(pod.metadata.uid),
                pod.metadata.namespace,
                pod.metadata.name,
                effective_priority(pod, config),
                timestamp(pod.metadata.created),
                *self._why(pod),
            )
            for pod in pods
        }

    def _why(self, pod: Pod) -> tuple[str, str]:
        if self.unseen:
            shown = find_condition(pod.status.conditions, ADMITTED)
            return (shown.reason, shown.message) if shown else ("Unexplained", "The manager has not looked at it yet.")
        if verdict := self._verdicts[pod.metadata.uid]:
            return verdict.reason.value, verdict.message
        return FITS, "It fits, and the manager should release it in seconds. If not, run gpuquota doctor."

    def _concerns(self, quota: Quota, namespace: str) -> bool:
        state = self.engine.state
        if quota.source.metadata.namespace == namespace:
            return True
        # A tenant can put any label on a pod, so such a quota is shown only once it covers one.
        if quota.spec.selector and quota.spec.selector_target == "Pods":
            return not quota.members.isdisjoint(state.pods_in_namespace[namespace])
        return covers(quota.spec, namespace, {}, state.namespaces.get(namespace, {}))


def quota_view(engine: Engine, quota: Quota, *, stored: bool = False) -> QuotaView:
    status = quota.source.status if stored else engine.status(quota.key)
    warnings = [each.message for each in status.conditions if (each.status == "True") != (each.type == "Ready")]
    if status.observed_generation != quota.source.metadata.generation:
        warnings.append("The manager has not counted this version of the quota yet.")
    return QuotaView(
        quota.source.metadata.namespace,
        quota.source.metadata.name,
        _scope(quota.spec),
        quota.spec.enforcement,
        tuple(_usage(limit, status.used.get(limit.name, "0") if stored else None) for limit in limits_of(quota)),
        status.waiting_pods or 0,
        tuple(warnings),
    )


def limits_of(quota: Quota) -> tuple[Limit, ...]:
    return quota.gpu_limits


def _usage(limit: Limit, reported: str | None) -> Usage:
    # The ledger counts CPU in thousandths, where a status and the JSON output count cores.
    unit = parse(limit.gauge.exact(1))
    used: Amount = limit.used if reported is None else simplify(Fraction(parse(reported)) / unit)
    text = limit.show(used)
    if limit.unknown and reported is None:
        text = f"over {text}" if used else "unknown"
    if limit.cap is None:
        return Usage(limit.name, _number(used * unit), None, text)
    return Usage(limit.name, _number(used * unit), _number(limit.cap * unit), f"{text} / {limit.show(limit.cap)}")


def _number(amount: Amount) -> float:
    return int(amount) if amount.denominator == 1 else float(amount)


def _scope(spec: QuotaSpec) -> str:
    if spec.selector is None:
        return f"namespace {spec.namespace_ref}"
    tests = ", ".join(_tests(spec))
    return f"{spec.selector_target.lower()} with {tests}" if tests else f"all {spec.selector_target.lower()}"


def _tests(spec: QuotaSpec) -> Iterator[str]:
    assert spec.selector
    yield from (f"{key}={value}" for key, value in spec.selector.match_labels.items())
    for each in spec.selector.match_expressions:
        if each.values:
            yield f"{each.key} {each.operator.lower()} ({','.join(each.values)})"
        else:
            yield each.key if each.operator == "Exists" else f"!{each.key}"
