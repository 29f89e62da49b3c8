"""An informer for a view, which must never pass off an old copy as current."""

import asyncio

from gpuquota._api.meta import Object
from gpuquota._kube.client import ApiError, KubeError
from gpuquota._kube.informer import Informer

_POLL_SECONDS = 2


class PollingInformer(Informer[Object]):
    """Lists again whenever its watch fails, so it serves someone who may list but not watch."""

    # Why its latest list failed, if it did.
    problem: KubeError | None = None

    async def _list(self) -> str | None:
        try:
            version = await super()._list()
        except KubeError as error:
            self.problem = error
            raise
        self.problem = None
        return version

    async def _list_and_watch(self) -> None:
        try:
            await super()._list_and_watch()
        except KubeError as error:
            self._version = None
            if error is not self.problem and isinstance(error, ApiError) and error.code == 403:
                await asyncio.sleep(_POLL_SECONDS)
            raise
