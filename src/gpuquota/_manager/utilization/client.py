"""Range queries to Prometheus, bounded in time and size."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal, TypeAlias

import aiohttp
import msgspec

from gpuquota._api.config import Prometheus

MAX_ANSWER_BYTES = 8 * 2**20
_MAX_TOKEN_BYTES = 2**16
_MAX_QUOTED = 200
_POINTS_AT_ONCE = 5000

# By a pod's namespace/name, its value at each moment that has one.
Points: TypeAlias = dict[str, dict[float, float]]


class UnknownError(Exception):
    """Nothing can be known of utilization, for this reason. The arguments are a condition's reason and message."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message


class _Labels(msgspec.Struct, gc=False):
    namespace: str = ""
    pod: str = ""
    exported_namespace: str = ""
    exported_pod: str = ""

    @property
    def key(self) -> str:
        """Without honorLabels, `pod` names the exporter, and the workload is in `exported_pod`."""
        return f"{self.exported_namespace or self.namespace}/{self.exported_pod or self.pod}"


class _Series(msgspec.Struct, gc=False):
    metric: _Labels
    # Decoded later, a little at a time.
    values: msgspec.Raw


class _Data(msgspec.Struct):
    result: list[_Series]


class _Answer(msgspec.Struct):
    status: Literal["success"]
    data: _Data
    warnings: list[str] = []


class _Refusal(msgspec.Struct):
    error: str


_VALUES = msgspec.json.Decoder(list[tuple[float, float]], strict=False)


class Client:
    """A connection that lasts for one poll."""

    def __init__(self, settings: Prometheus, session: aiohttp.ClientSession) -> None:
        self._settings, self._session = settings, session

    async def points(self, query: str, moments: range) -> Points:
        """`moments` ascend. Raises UnknownError."""
        body = await self._post(query, moments)
        points: Points = {}
        try:
            answer = msgspec.json.decode(body, type=_Answer)
            if answer.warnings:  # Thanos says so when one of its stores is missing.
                raise UnknownError("PartialData", f"Prometheus warns: {_quoted(answer.warnings[0])}")
            for count, series in enumerate(answer.data.result, 1):
                _merge(points.setdefault(series.metric.key, {}), _VALUES.decode(series.values))
                if count % max(_POINTS_AT_ONCE // (len(moments) + 1), 1) == 0:
                    await asyncio.sleep(0)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UnknownError("BadAnswer", "What answers at prometheus.url is not Prometheus's API.") from error
        return points

    async def _post(self, query: str, moments: range) -> bytearray:
        seconds, url = self._settings.timeout_seconds, f"{self._settings.url.rstrip('/')}/api/v1/query_range"
        form = {"query": query, "start": moments[0], "end": moments[-1], "step": moments.step, "timeout": seconds}
        body = bytearray()
        try:
            # A redirect could take the token elsewhere.
            async with asyncio.timeout(seconds), self._session.post(url, data=form, allow_redirects=False) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise UnknownError(
                            "AnswerTooLarge",
                            f"Prometheus's answer is over {MAX_ANSWER_BYTES // 2**20} MiB; "
                            "narrow it with prometheus.matchLabels or prometheus.query.",
                        )
        except TimeoutError as error:
            raise UnknownError("Timeout", f"Prometheus did not answer in {seconds} s.") from error
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise UnknownError("Unreachable", f"Prometheus cannot be reached: {_cause(error)}") from error
        if response.status != 200:
            raise _refusal(response.status, body)
        return body


@asynccontextmanager
async def connect(settings: Prometheus) -> AsyncIterator[Client]:
    """The files are read each time, since tokens and CAs are rotated."""
    # A compressed answer would get around the bound on its size.
    headers = {"Accept-Encoding": "identity"}
    if settings.token_file:
        headers["Authorization"] = f"Bearer {await asyncio.to_thread(_token, settings.token_file)}"
    secure = settings.url.lower().startswith("https:")
    connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(_trust, settings.ca_file) if secure else True)
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, auto_decompress=False, timeout=aiohttp.ClientTimeout()
    ) as session:
        yield Client(settings, session)


def _merge(known: dict[float, float], values: list[tuple[float, float]]) -> None:
    """An exporter and its replacement report the same GPUs, so counts do not add up. Work that either saw stands."""
    for moment, value in values:
        other = known.get(moment, value)
        known[moment] = max(value, other) if value > 0 and other > 0 else min(value, other)


def _token(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            token = file.read(_MAX_TOKEN_BYTES).decode("latin-1").strip()
    except OSError as error:
        raise UnknownError("BadCredentials", f"prometheus.tokenFile cannot be read: {error.strerror}") from error
    if not (token and token.isascii() and token.isprintable()):
        raise UnknownError("BadCredentials", "prometheus.tokenFile must hold one line of ASCII.")
    return token


def _trust(path: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise UnknownError("BadCredentials", f"prometheus.caFile cannot be read: {error.strerror}") from error


def _refusal(status: int, body: bytearray) -> UnknownError:
    if status in (401, 403):
        return UnknownError("Unauthorized", f"Prometheus answered HTTP {status}; check prometheus.tokenFile.")
    try:
        said = f": {_quoted(msgspec.json.decode(body, type=_Refusal).error)}"
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        said = "."
    return UnknownError("QueryFailed", f"Prometheus answered HTTP {status}{said}")


def _cause(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "its certificate is not trusted, or is for another name; check prometheus.caFile."
        case aiohttp.ClientConnectorError():
            return _quoted(str(error.os_error))
    return _quoted(str(error)) or type(error).__name__


def _quoted(text: str) -> str:
    return " ".join(text[:_MAX_QUOTED].split())
