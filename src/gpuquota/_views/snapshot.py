"""An engine of one's own, run over a copy of the cluster. Its decisions are read, never carried out."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property

from gpuquota._api.config import Config
from gpuquota._api.core import Node, Pod
from gpuquota._api.meta import Object, timestamp
from gpuquota._api.names import ADMITTED
from gpuquota._api.quantity import Amount, parse, simplify
from gpuquota._api.quota import QuotaSpec
from gpuquota._engine import Engine, Limit, PodId, Quota, Reader, ResizeId, covers, effective_priority
from gpuquota._views.costs import budget_view
from gpuquota._views.shapes import BudgetView, HeldResize, QuotaView, Usage, Waiting
from gpuquota._views.sharing import overrides_of, parties_under
from gpuquota._views.wording import size_change

FITS = "Fits"


class Snapshot:
    """With anything `unseen`, a count of our own could be wrong, so what the manager wrote is shown instead."""

    def __init__(
        self,
        config: Config,
        objects: Iterable[Object],
        now: float,
        unseen: tuple[str, ...] = (),
        unread_frameworks: frozenset[str] = frozenset(),
    ) -> None:
        self.now = now
        engine = Engine(config, count_nodes=True)
        self.nodes: dict[str, Node] = {}
        for item in objects:
            engine.store(item)
            if isinstance(item, Node):
                self.nodes[item.key] = item
        engine.lead()
        while (wake_at := engine.step(now).wake_at) is not None and wake_at <= now:
            pass
        self.reader = reader = engine.read(now)
        unread = unread_frameworks & reader.cluster.gangs.named_frameworks()
        self.unseen = (*unseen, *(f"{name}s" for name in sorted(unread)))
        pods = reader.cluster.pods
        self._gated = [pod for pod in pods.values() if pod.gated]
        self._reasons = {pod.metadata.uid: reader.wait_reason(pod.metadata.uid) for pod in self._gated}
        self._resize_reasons = {
            uid: reader.resize_state(pods[uid]).wait for uid in reader.cluster.resize_requests if uid in pods
        }
        # Back to what the objects show: only the manager's decisions count.
        engine.follow()
        engine.step(now)

    def quotas(self, namespace: str | None = None) -> list[QuotaView]:
        quotas = sorted(self.reader.cluster.quotas, key=lambda each: each.key)
        return [self.quota(each) for each in quotas if namespace is None or self._concerns(each, namespace)]

    def quota(self, quota: Quota, limits: Sequence[Limit] = ()) -> QuotaView:
        return quota_view(self.reader, quota, stored=bool(self.unseen), limits=limits)

    def budgets(self, namespace: str | None = None) -> list[BudgetView]:
        named = {
            each.budget_key for each in self.reader.cluster.quotas if namespace and self._concerns(each, namespace)
        }
        return [
            budget_view(meter, self.now, stored=bool(self.unseen))
            for key, budget in sorted(self.reader.cluster.budgets.items())
            if (key in named or namespace in (None, budget.metadata.namespace)) and (meter := self.reader.meter(key))
        ]

    def resizes(self, namespace: str | None = None) -> list[HeldResize]:
        cluster, held = self.reader.cluster, []
        for uid, request in cluster.resize_requests.items():
            pod, size, wait = cluster.pods.get(uid), request.spec.size, self._resize_reasons.get(uid)
            if not (pod and size) or namespace not in (None, pod.metadata.namespace):
                continue
            why = request.status.reason, request.status.message
            if wait and not self.unseen:
                why = wait.reason.value, wait.message
            elif request.status.phase != "Waiting":
                continue
            names = pod.metadata.namespace, pod.metadata.name
            place, priority = self._places.get(ResizeId(uid)), effective_priority(pod, cluster.config)
            held.append(HeldResize(place, *names, priority, request.spec.requested_at, *why, size_change(pod, size)))
        return sorted(held, key=lambda each: (each.position is None, each.position, each.since))

    def queue(self, namespace: str | None = None) -> list[Waiting]:
        return [each for each in self.waiting.values() if namespace in (None, each.namespace)]

    @cached_property
    def _places(self) -> dict[PodId | ResizeId, int]:
        """None are known if pods that the caller cannot see may be ahead."""
        queue = [] if self.unseen else self.reader.queue()
        return {each: place for place, members in enumerate(queue, 1) for each in members}

    @cached_property
    def waiting(self) -> dict[str, Waiting]:
        """By uid, in the order of the queue, and then those that hold no place in it."""
        config, places = self.reader.cluster.config, self._places
        pods = [pod for pod in self._gated if not (pod.finished or pod.metadata.deletion_timestamp)]
        pods.sort(
            key=lambda pod: (
                places.get(PodId(pod.metadata.uid), len(places) + 1),
                -effective_priority(pod, config),
                pod.metadata.created,
            )
        )
        return {
            pod.metadata.uid: Waiting(
                places.get(PodId(pod.metadata.uid)),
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
            shown = pod.condition(ADMITTED)
            return (shown.reason, shown.message) if shown else ("Unexplained", "The manager has not looked at it yet.")
        if wait := self._reasons[pod.metadata.uid]:
            return wait.reason.value, wait.message
        return FITS, "It fits, and the manager should release it in seconds. If not, run gpuquota doctor."

    def _concerns(self, quota: Quota, namespace: str) -> bool:
        cluster = self.reader.cluster
        if quota.source.metadata.namespace == namespace:
            return True
        # A tenant can put any label on a pod, so such a quota is shown only once it covers one.
        if quota.spec.selector and quota.spec.selector_target == "Pods":
            return not self.reader.members(quota).isdisjoint(cluster.pods_in_namespace[namespace])
        return covers(quota.spec, namespace, {}, cluster.namespaces.get(namespace, {}))


def quota_view(reader: Reader, quota: Quota, *, stored: bool = False, limits: Sequence[Limit] = ()) -> QuotaView:
    status = quota.source.status if stored else reader.quota_status(quota)
    warnings = [each.message for each in status.conditions if (each.status == "True") != (each.type == "Ready")]
    if status.observed_generation != quota.source.metadata.generation:
        warnings.append("The manager has not counted this version of the quota yet.")
    usage = [_usage(each, status.used.get(each.name, "0") if stored else None) for each in limits or quota.limits]
    if meter := reader.meter(quota.budget_key):
        usage.append(budget_view(meter, reader.now, stored=stored).usage)
    return QuotaView(
        quota.source.metadata.namespace,
        quota.source.metadata.name,
        _scope(quota.spec),
        quota.spec.enforcement,
        tuple(usage),
        status.waiting_pods or 0,
        tuple(warnings),
        tuple(overrides_of(quota, reader.now)),
        parties_under(reader, quota, stored=stored),
    )


def _usage(limit: Limit, reported: str | None) -> Usage:
    # The ledger counts CPU in thousandths, where a status and the JSON output count cores.
    unit = parse(limit.measure.exact(1))
    used: Amount = limit.used if reported is None else simplify(Fraction(parse(reported)) / unit)
    text = limit.show(used)
    if limit.unknown and reported is None:
        text = f"over {text}" if used else "unknown"
    if limit.cap is None:
        return Usage(limit.name, _number(used * unit), None, text)
    text += f" / {limit.show(limit.cap)}" + ("" if limit.guarantee is None else f", {limit.guarantee} guaranteed")
    return Usage(limit.name, _number(used * unit), _number(limit.cap * unit), text, limit.guarantee)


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
