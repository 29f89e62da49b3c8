"""The leader's side of the resize gate: it answers each ResizeRequest, applies held ones, and clears up."""

from msgspec.structs import replace

from gpuquota._api.core import Pod
from gpuquota._api.meta import Json
from gpuquota._api.resize import Grant, PodSize, ResizeRequest, ResizeStatus, Sizes
from gpuquota._engine import GrantExpired, ResizeState
from gpuquota._kube.causes import Cause
from gpuquota._kube.client import ApiError, Client, Patch
from gpuquota._kube.patches import operation
from gpuquota._kube.resources import PODS, RESIZE_REQUESTS
from gpuquota._kube.work import WorkQueue
from gpuquota._manager.driver import Driver
from gpuquota._manager.writers.denials import Denials
from gpuquota._manager.writers.events import Recorder
from gpuquota._manager.writers.rush import Rush

# Refusals that say nothing about the size: a later try, or a later leader's, may succeed.
_PASSING = (Cause.NOT_FOUND, Cause.CONFLICT, Cause.FENCED, Cause.DENIED_BY_OUR_WEBHOOK)


class ResizeWriter:
    """The writer of ResizeRequests' statuses, and of the resizes that were held."""

    def __init__(
        self, client: Client, driver: Driver, epoch: str, denials: Denials, recorder: Recorder, rush: Rush
    ) -> None:
        self._client, self._driver, self._epoch = client, driver, epoch
        self._denials, self._recorder, self._rush = denials, recorder, rush
        self._causes: dict[str, object] = {}
        self.work = WorkQueue("resizes", self._sync, workers=16)

    async def _sync(self, uid: str) -> None:
        reader = await self._driver.settled()
        request, pod = reader.cluster.resize_requests.get(uid), reader.cluster.pods.get(uid)
        state = reader.resize_state(pod) if pod else None
        if pod and state and state.grant and state.expired:
            await self._expire(pod, state.grant, request)
        elif request is None or pod is None or state is None:
            self._causes.pop(uid, None)  # The garbage collector takes a request whose pod is gone.
        elif pod.finished or pod.metadata.deletion_timestamp:
            await self._end(request, pod, "the pod has ended")
        elif state.grant is None and not state.wanted:
            await self._delete(request)
        else:
            await self._answer(request, pod, state)

    async def _answer(self, request: ResizeRequest, pod: Pod, state: ResizeState) -> None:
        uid, size, stored, wait = pod.metadata.uid, request.spec.size, request.status, state.wait
        status = ResizeStatus(
            "Ended", observed_generation=request.metadata.generation, grant=state.grant, waited_for=stored.waited_for
        )
        news = False
        if state.granted:
            status = replace(status, phase="Granted")
        elif wait:
            news = self._causes[uid] != wait.cause if uid in self._causes else stored.reason != wait.reason
            message = wait.message if news or not stored.message else stored.message
            waited_for = tuple(sorted({*stored.waited_for, *wait.quotas}))
            status = replace(status, phase="Waiting", reason=wait.reason.value, message=message, waited_for=waited_for)
        elif state.wanted:
            return  # The engine has yet to decide.
        if status != stored:
            await self._write_status(request, status)
            self._denials.count(set(status.waited_for) - set(stored.waited_for))
        if wait:
            self._causes[uid] = wait.cause
            if news:
                self._recorder.record(pod, "ResizeHeld", wait.message, warning=True)
        # The watch brings the written status back here, so only a stored grant is ever applied.
        if size and state.granted and request.spec.held and status == stored:
            await self._apply(request, pod, size)

    async def _apply(self, request: ResizeRequest, pod: Pod, size: PodSize) -> None:
        def resources(sizes: Sizes) -> Json:
            return {"requests": sizes.requests, "limits": sizes.limits}

        spec: Json = {
            field: [{"name": each.name, "resources": resources(each)} for each in containers]
            for field, containers in (("containers", size.containers), ("initContainers", size.init_containers))
            if containers
        }
        if size.pod:
            spec["resources"] = resources(size.pod)
        patch = {"metadata": {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version}, "spec": spec}
        try:
            await self._client.patch(PODS.path_of(pod, "resize"), patch, Patch.STRATEGIC, fieldManager=self._epoch)
        except ApiError as error:
            if error.cause in _PASSING or error.code in (401, 429) or error.code >= 500:
                raise
            await self._end(request, pod, str(error))
        else:
            self._recorder.record(pod, "ResizeApplied", "The held resize has been applied.")

    async def _end(self, request: ResizeRequest, pod: Pod, cause: str) -> None:
        if request.spec.size is None:
            if pod.finished:
                await self._delete(request)
            return
        patch = {
            "metadata": {"resourceVersion": request.metadata.resource_version},
            "spec": {"size": None, "held": None},
        }
        await self._client.patch(RESIZE_REQUESTS.path_of(request), patch)
        if request.spec.held and request.spec.size != PodSize.of(pod):
            self._recorder.record(
                pod, "ResizeFailed", f"The held resize can no longer be applied: {cause}", warning=True
            )

    async def _expire(self, pod: Pod, grant: Grant, request: ResizeRequest | None) -> None:
        """No request can use this grant any more. If one did, the watch is about to say so."""
        uid = pod.metadata.uid
        fresh = await self._client.find(PODS.path_of(pod), Pod)
        if fresh and fresh.metadata.uid == uid and fresh.metadata.generation == grant.pod_generation:
            if request and request.status.grant:
                await self._write_status(request, replace(request.status, grant=None))
            self._driver.report(GrantExpired(uid, grant))

    async def _write_status(self, request: ResizeRequest, status: ResizeStatus) -> None:
        self._rush.note_write()
        patch = [
            operation("replace", ["metadata", "resourceVersion"], request.metadata.resource_version),
            operation("add", ["status"], status),
        ]
        await self._client.patch(
            RESIZE_REQUESTS.path_of(request, "status"), patch, Patch.JSON, fieldManager=self._epoch
        )

    async def _delete(self, request: ResizeRequest) -> None:
        unchanged = {"resourceVersion": request.metadata.resource_version}
        await self._client.delete(RESIZE_REQUESTS.path_of(request), preconditions=unchanged)
