"""Keeps each pod's evict-at annotation equal to the notice that the engine has given it."""

from gpuquota._api.core import Pod
from gpuquota._kube.client import ApiError, Client
from gpuquota._kube.resources import PODS
from gpuquota._kube.work import WorkQueue
from gpuquota._manager.driver import Driver


class NoticeAnnotations:
    """One write at a time for each pod, so that a withdrawal cannot overtake its notice."""

    def __init__(self, client: Client, driver: Driver, epoch: str) -> None:
        self._client, self._driver, self._epoch = client, driver, epoch
        self._work = WorkQueue("notices", self._write, workers=8)

    async def run(self) -> None:
        await self._work.run()

    def notice(self, pod: Pod) -> None:
        self._work.add(pod.metadata.uid)

    async def _write(self, uid: str) -> None:
        reader = await self._driver.settled()
        pod = reader.cluster.pods.get(uid)
        if not (pod and (due := reader.notice_due(pod))):
            return
        try:
            patch = {"metadata": {"uid": uid, "annotations": due}}
            await self._client.patch(PODS.path_of(pod), patch, fieldManager=self._epoch)
        except ApiError as error:
            if error.code not in (404, 422):  # The pod is gone, or another one has its name.
                raise
