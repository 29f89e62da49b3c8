"""A thin client for the API server."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from gpuquota._api.errors import UserError
from gpuquota._api.meta import Json, KubeStruct
from gpuquota._api.names import NAME
from gpuquota._kube.causes import Cause, classify
from gpuquota._kube.decoding import decode
from gpuquota._kube.kubeconfig import Credentials, find_cluster
from gpuquota._kube.resources import path_of_manifest

_Decoded = TypeVar("_Decoded")
Query = Mapping[str, str | int]

_PAGE_SIZE = 500
_THROTTLED_TRIES = 5
_SILENCE_SECONDS = 5


class KubeError(UserError):
    """A request to the API server that did not succeed."""


class UnreachableError(KubeError):
    """There was no answer, so a write may or may not have landed."""


class ApiError(KubeError):
    """The API server's refusal. Decide by its `cause`, never by its text, parts of which users write."""

    def __init__(self, status: Json) -> None:
        super().__init__(" ".join(str(status.get("message", "")).split()))
        self.status = status
        self.code: int = status.get("code", 500)
        self.cause, self.denial = classify(status)

    @property
    def by_admission(self) -> bool:
        """A webhook or a policy stopped the write, which they can do with any code."""
        return self.cause in (Cause.FENCED, Cause.DENIED_BY_OUR_WEBHOOK, Cause.DENIED, Cause.WEBHOOK_FAILED)

    @property
    def outdated(self) -> bool:
        """The write does not fit the object as it is now, so an earlier try would fail in the same way."""
        return self.cause in (Cause.NOT_FOUND, Cause.REPLACED, Cause.CONFLICT, Cause.INVALID)

    @classmethod
    def read(cls, code: int, body: bytes) -> "ApiError":
        try:
            return cls(msgspec.json.decode(body, type=Json) | {"code": code})
        except msgspec.DecodeError:
            return cls({"code": code, "message": f"HTTP {code}: {body[:200].decode(errors='replace')}"})


class Patch(StrEnum):
    """The kinds of patch, by content type."""

    JSON = "application/json-patch+json"
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class _PageMeta(KubeStruct, frozen=True):
    """Where a list stands, and how to go on with it."""

    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(KubeStruct, frozen=True):
    """One part of a list, with its items not yet decoded."""

    metadata: _PageMeta = _PageMeta()
    items: list[msgspec.Raw] | None = None


class Client:
    """Requests and watches against one API server."""

    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self._credentials, self._session = credentials, session
        self.namespace = credentials.endpoint.namespace
        self.url = credentials.endpoint.url

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        seconds: float = 30,
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        limit = aiohttp.ClientTimeout(total=seconds, connect=10)
        async with self._open(method, path, query, limit, data, content_type) as response:
            return await response.read()

    async def get(self, path: str, shape: type[_Decoded], *, seconds: float = 30) -> _Decoded:
        return decode(await self.request("GET", path, seconds=seconds), shape)

    async def find(self, path: str, shape: type[_Decoded], *, seconds: float = 30) -> _Decoded | None:
        try:
            return await self.get(path, shape, seconds=seconds)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def user(self) -> str:
        """Who the API server takes us for."""
        review = await self.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return str(msgspec.json.decode(review)["status"]["userInfo"]["username"])

    async def patch(self, path: str, body: object, kind: Patch = Patch.MERGE, **query: str) -> bytes:
        return await self.request("PATCH", path, body, query=query, content_type=kind)

    async def apply(self, manifest: Json) -> Json:
        """Server-side apply, taking over any field that another manager holds."""
        path = path_of_manifest(manifest)
        reply = await self.patch(path, manifest, Patch.APPLY, fieldManager=NAME, force="true")
        return msgspec.json.decode(reply, type=Json)

    async def delete(self, path: str, **options: Any) -> bool:
        """Returns whether there was anything to delete."""
        try:
            await self.request("DELETE", path, options or None)
        except ApiError as error:
            if error.code != 404:
                raise
            return False
        return True

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Page]:
        next_page: Query = {}
        while True:
            body = await self.request(
                "GET", path, query={**(query or {}), "limit": _PAGE_SIZE, **next_page}, seconds=60
            )
            page = decode(body, Page)
            yield page
            if not page.metadata.next_page:
                return
            next_page = {"continue": page.metadata.next_page}

    async def list(self, path: str, shape: type[_Decoded], query: Query | None = None) -> list[_Decoded]:
        """Every object that can be read as this shape."""
        items = []
        async for page in self.pages(path, query):
            for raw in page.items or ():
                with suppress(msgspec.ValidationError):
                    items.append(decode(raw, shape))
        return items

    async def watch(self, path: str, query: Query, seconds: int) -> AsyncGenerator[bytes]:
        """Yield each event's line. The server ends the watch in time, so silence beyond that is a fault."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        async with self._open(
            "GET", path, query, aiohttp.ClientTimeout(connect=10, sock_read=seconds + _SILENCE_SECONDS)
        ) as response:
            rest = b""
            # aiohttp's own line reader refuses long lines, and an object can be over a megabyte.
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield line

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        limit: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        endpoint, refused = self._credentials.endpoint, False
        # Paths are quoted already, and parsing each again would be a good part of a request's cost.
        url = URL(self.url + path + (f"?{urlencode(query)}" if query else ""), encoded=True)
        try:
            for attempt in range(1, _THROTTLED_TRIES + 1):
                endpoint = await self._credentials.current(refused=refused)
                headers = [("Content-Type", content_type), *endpoint.impersonation]
                if endpoint.authorization:
                    headers.append(("Authorization", endpoint.authorization))
                async with self._session.request(
                    method,
                    url,
                    data=data,
                    headers=headers,
                    timeout=limit,
                    ssl=endpoint.tls,
                    server_hostname=endpoint.server_name,
                    proxy=endpoint.proxy,
                ) as response:
                    if response.status < 400:
                        yield response
                        return
                    error = ApiError.read(response.status, await response.read())
                    wait = response.headers.get("Retry-After", "")
                if error.code == 401 and not refused:
                    refused = True
                elif (
                    error.code == 429
                    and wait.isdigit()
                    and attempt < _THROTTLED_TRIES
                    and not path.endswith("/eviction")
                ):
                    await asyncio.sleep(min(int(wait), 30))
                else:
                    break
            raise error
        except (aiohttp.ClientError, TimeoutError) as failure:
            cause = str(getattr(failure, "os_error", failure)) or "timed out"
            if isinstance(failure, aiohttp.ClientHttpProxyError):
                cause = f"it answered {failure.status} {failure.message}"
            route = f" through the proxy {URL(endpoint.proxy).with_user(None)}" if endpoint.proxy else ""
            raise UnreachableError(f"cannot reach the cluster at {self.url}{route}: {cause}") from failure


@asynccontextmanager
async def connect(kubeconfig: str | Path | None = None, context: str | None = None) -> AsyncIterator[Client]:
    credentials = await find_cluster(kubeconfig, context)
    headers = {"User-Agent": NAME, "Accept": "application/json"}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield Client(credentials, session)
