"""Posts Events in the background. They are a courtesy: when too many pile up, new ones are dropped."""

import asyncio
from contextlib import suppress

import structlog

from gpuquota._api.meta import Object
from gpuquota._kube.client import Client, KubeError
from gpuquota._kube.events import post_event
from gpuquota._kube.kinds import ENGINE_KINDS
from gpuquota._kube.work import race

_log = structlog.get_logger()

_MAX_UNSENT = 20_000


class Recorder:
    """Posts Events in the background."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._unsent: asyncio.Queue[tuple[Object, str, str, bool]] = asyncio.Queue(_MAX_UNSENT)

    def record(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        _log.info(reason, kind=type(subject).__name__, name=subject.key, message=message)
        with suppress(asyncio.QueueFull):
            self._unsent.put_nowait((subject, reason, message, warning))

    async def run(self) -> None:
        await race(self._send(), self._send())

    async def _send(self) -> None:
        while True:
            subject, reason, message, warning = await self._unsent.get()
            try:
                await post_event(self._client, ENGINE_KINDS[type(subject)], subject, reason, message, warning=warning)
            except KubeError as error:
                _log.warning("cannot post an event", name=subject.key, error=str(error))
