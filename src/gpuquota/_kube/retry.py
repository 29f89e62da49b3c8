"""Writes whose outcome is in doubt. One that timed out may still land."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from gpuquota._kube.causes import Cause
from gpuquota._kube.client import ApiError, KubeError
from gpuquota._kube.lease import DeposedError

_Result = TypeVar("_Result")
_log = structlog.get_logger()

# The API server's request timeout of 60 s, and some time on the way there.
_LANDING_SECONDS = 90
# Longer than a leader goes on without an API server.
_PATIENCE_SECONDS = 10
# What a proxy or a server that is going away says, without having judged the request.
_NO_ANSWER = (502, 503, 504)


async def until_definite(call: Callable[[], Awaitable[_Result]]) -> _Result:
    """Repeat a call until it succeeds, or until it is refused and no earlier try can land any more."""
    delay, in_doubt_until = 0.05, 0.0
    while True:
        try:
            return await call()
        except KubeError as error:
            if isinstance(error, ApiError) and error.cause is Cause.FENCED:
                raise DeposedError from error
            if not isinstance(error, ApiError) or (error.code >= 500 and not error.by_admission):
                in_doubt_until = time.monotonic() + _LANDING_SECONDS
            elif error.outdated or time.monotonic() > in_doubt_until:
                raise
            _log.warning("outcome in doubt; will try again", error=str(error))
        await asyncio.sleep(delay)
        delay = min(delay * 2, 2)


async def until_answered(call: Callable[[], Awaitable[_Result]]) -> _Result:
    """Repeat a call for some seconds while it gets no answer, since a broken connection is no refusal."""
    delay, deadline = 0.05, time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return await call()
        except KubeError as error:
            answered = isinstance(error, ApiError) and (error.by_admission or error.code not in _NO_ANSWER)
            if answered or time.monotonic() > deadline:
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 2, 1)
