"""The resize gate's webhooks. Any replica stores a growing resize, and waits briefly for the leader's answer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpuquota._api.core import Pod
from gpuquota._api.meta import Json, timestamp
from gpuquota._api.names import RESIZE_REVIEWED
from gpuquota._api.resize import PodSize, ResizeRequest, ResizeSpec
from gpuquota._engine import ResizePreview
from gpuquota._kube.client import ApiError, Client
from gpuquota._kube.patches import arrival_at, operation
from gpuquota._kube.resources import PODS, RESIZE_REQUESTS
from gpuquota._manager.driver import Driver
from gpuquota._manager.webhooks.protocol import Answer, Request
from gpuquota._manager.writers.denials import Denials
from gpuquota._manager.writers.events import Recorder

_WAIT_SECONDS = 3
_MAX_CONFLICTS = 10
_VPA_ADVICE = "VPA in InPlaceOrRecreate mode evicts a pod after this error; use its InPlace mode, or set maxAllowed."
_NO_ANSWER = "The gpuquota leader has not answered yet."


class ResizeWebhooks:
    """The mutating and the validating webhook for `pods/resize`."""

    def __init__(self, client: Client, user: str, driver: Driver, denials: Denials, recorder: Recorder) -> None:
        self._client, self._user, self._driver = client, user, driver
        self._denials, self._recorder = denials, recorder

    async def resize(self, request: Request) -> Answer:
        """Mutating: lets a resize through, or puts the old size back."""
        new, old = request.read(Pod), request.read_old(Pod)
        # Our own calls are dry runs, or apply a grant. A marked one has been to another of our webhooks.
        if request.user_info.username == self._user or RESIZE_REVIEWED in new.metadata.annotations:
            return Answer()
        answer = await self._review(request, old, PodSize.of(new))
        # The API server drops annotations that are set during a resize, so the mark is never stored.
        mark = operation("add", ["metadata", "annotations"], new.metadata.annotations | {RESIZE_REVIEWED: "true"})
        return answer if answer.refusal else Answer([*answer.patch, mark], answer.warnings)

    async def growth(self, request: Request) -> Answer:
        """Validating: refuses growth that has no grant, whatever the mutating webhooks did."""
        pod, size = request.read_old(Pod), PodSize.of(request.read(Pod))
        if request.dry_run or not self._preview(pod, size).needs_room:
            return Answer()
        if self._allows(self._cached(pod), pod, size) or self._allows(await self._read(pod), pod, size):
            return Answer()
        return Answer.refuse("this resize needs room under a GPUQuota, and none was granted for it; try again")

    async def _review(self, request: Request, pod: Pod, size: PodSize) -> Answer:
        preview, stored = self._preview(pod, size), self._cached(pod)
        warnings = [f"this resize is let through by a quota in Audit: {preview.audit.message}"] if preview.audit else []
        if preview.needs_room and self._allows(stored, pod, size) and stored and stored.spec.size == size:
            return Answer(warnings=warnings)
        if preview.needs_room and stored and stored.spec.held and stored.spec.size == size:
            # A repeat, from VPA or from the API server's own retry. Another replica may have replaced it since.
            stored = await self._read(pod)
            if stored and stored.spec.held and stored.spec.size == size:
                return _hold(request, stored.status.message)

        # Creating a request fails if there is one that we have not seen, so that needs no read first.
        if stored or preview.refusal or not preview.needs_room:
            stored = await self._read(pod)
        # Holding would hide the API server's validation, and an invalid resize must not replace a held one.
        if (preview.needs_room or (stored and stored.spec.size)) and (invalid := await self._invalid(request, pod)):
            return invalid
        if preview.refusal:
            if not request.dry_run:
                self._denials.count(preview.refusal.quotas)
                await self._cancel(pod, stored)
            return Answer.refuse(f"{preview.refusal.message} {_VPA_ADVICE}")
        if request.dry_run:
            return _hold(request, preview.wait.message) if preview.wait else Answer(warnings=warnings)
        if not preview.needs_room:
            if preview.audit:
                self._denials.count_findings(preview.audit.quotas)
                self._recorder.record(
                    pod,
                    "QuotaAudit",
                    f"A resize was let through by a quota in Audit: {preview.audit.message}",
                    warning=True,
                )
            await self._cancel(pod, stored)
            return Answer(warnings=warnings)
        return await self._ask_leader(request, pod, size, stored, warnings)

    async def _ask_leader(
        self, request: Request, pod: Pod, size: PodSize, stored: ResizeRequest | None, warnings: list[str]
    ) -> Answer:
        asked = ResizeSpec(pod.metadata.uid, timestamp(self._driver.read().now), size)
        written = await self._store(pod, stored, lambda _: asked)
        assert written
        message = _NO_ANSWER
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while True:
                    stored = self._cached(pod)
                    if self._allows(stored, pod, size):
                        return Answer(warnings=warnings)
                    if stored and _told_to_wait(stored, written):
                        message, written = stored.status.message, stored
                        break
                    current = self._driver.read().cluster.pods.get(pod.metadata.uid)
                    if current and current.metadata.generation > pod.metadata.generation:
                        return Answer()  # The pod has changed, so the API server will call again or refuse.
                    await self._driver.next_change_of(pod.metadata.uid)
        # Unless a later resize has replaced it, it is now ours to apply.
        await self._store(pod, written, lambda spec: spec if spec and spec.size != size else replace(asked, held=True))
        return _hold(request, message)

    async def _invalid(self, request: Request, pod: Pod) -> Answer | None:
        body = request.read(Json)
        body["metadata"] = {"name": pod.metadata.name, "namespace": pod.metadata.namespace}
        try:
            await self._client.request("PUT", PODS.path_of(pod, "resize"), body, query={"dryRun": "All"}, seconds=4)
        except ApiError as error:
            if error.code >= 500:
                raise
            return Answer(refusal=error.status)
        return None

    async def _cancel(self, pod: Pod, stored: ResizeRequest | None) -> None:
        """The leader deletes the object, once no grant in it can still be used."""
        await self._store(pod, stored, lambda spec: replace(spec, size=None, held=False) if spec else None)

    async def _store(
        self, pod: Pod, stored: ResizeRequest | None, change: Callable[[ResizeSpec | None], ResizeSpec | None]
    ) -> ResizeRequest | None:
        """Compare and swap the spec of a pod's request."""
        meta = pod.metadata
        for attempts_left in reversed(range(_MAX_CONFLICTS)):
            old = stored.spec if stored and stored.spec.pod_uid == meta.uid else None
            spec = change(old)
            if spec is None or spec == old:
                return stored
            body = RESIZE_REQUESTS.manifest(meta.name, meta.namespace, spec=spec)
            body["metadata"]["ownerReferences"] = [
                {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
            ]
            body["metadata"]["annotations"] = (
                stored.metadata.annotations if stored and old else arrival_at(self._driver.read().now)
            )
            try:
                if stored and old:
                    body["metadata"]["resourceVersion"] = stored.metadata.resource_version
                    reply = await self._client.request("PUT", RESIZE_REQUESTS.path_of(pod), body, seconds=4)
                else:
                    if stored:  # left by an earlier pod of this name
                        await self._client.delete(
                            RESIZE_REQUESTS.path_of(pod), preconditions={"uid": stored.metadata.uid}
                        )
                    reply = await self._client.request("POST", RESIZE_REQUESTS.path(meta.namespace), body, seconds=4)
                return msgspec.json.decode(reply, type=ResizeRequest)
            except ApiError as error:
                if error.code not in (404, 409) or not attempts_left:
                    raise
            stored = await self._read(pod)
        return stored

    def _preview(self, pod: Pod, size: PodSize) -> ResizePreview:
        return self._driver.read().preview_resize(pod, size)

    def _cached(self, pod: Pod) -> ResizeRequest | None:
        return self._driver.read().cluster.resize_requests.get(pod.metadata.uid)

    async def _read(self, pod: Pod) -> ResizeRequest | None:
        return await self._client.find(RESIZE_REQUESTS.path_of(pod), ResizeRequest, seconds=4)

    def _allows(self, stored: ResizeRequest | None, pod: Pod, size: PodSize) -> bool:
        grant = stored.status.grant if stored and stored.spec.pod_uid == pod.metadata.uid else None
        return self._driver.read().grant_allows(grant, pod, size)


def _told_to_wait(stored: ResizeRequest, written: ResizeRequest) -> bool:
    answered = (
        stored.metadata.uid == written.metadata.uid and stored.status.observed_generation >= written.metadata.generation
    )
    return answered and stored.status.phase == "Waiting"


def _hold(request: Request, reason: str) -> Answer:
    put_back = operation("replace", ["spec"], request.read_old(Json)["spec"])
    return Answer([put_back], [f"the resize is held, and will be applied when there is room: {reason or _NO_ANSWER}"])
