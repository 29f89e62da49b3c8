"""Writes whose outcome is in doubt. One that timed out may still land."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from gpuquota._install.admission import FENCED
from gpuquota._kube.client import ApiError, KubeError
from gpuquota._manager.leader.registration import DeposedError

_Result = TypeVar("_Result")
_log = structlog.get_logger()

# The API server's request timeout of 60 s, and some time on the way there.
_LANDING_SECONDS = 90


async def until_definite(call: Callable[[], Awaitable[_Result]]) -> _Result:
    """Repeat a call until it succeeds, or until it is refused and no earlier try can land any more."""
    delay, in_doubt_until = 0.05, 0.0
    while True:
        try:
            return await call()
        except KubeError as error:
            if FENCED in str(error):
                raise DeposedError from error
            if not isinstance(error, ApiError) or (error.code >= 500 and not _by_admission(error)):
                in_doubt_until = time.monotonic() + _LANDING_SECONDS
            elif _outdated(error) or time.monotonic() > in_doubt_until:
                raise
            _log.warning("outcome in doubt; will try again", error=str(error))
        await asyncio.sleep(delay)
        delay = min(delay * 2, 2)


def _by_admission(error: ApiError) -> bool:
    """A webhook or a policy can refuse with any code."""
    return any(words in str(error) for words in ("failed calling webhook", "denied the request", "denied request"))


def _outdated(error: ApiError) -> bool:
    """The object has changed, so an earlier try would fail in the same way."""
    return error.code in (404, 409, 422) and not _by_admission(error)
