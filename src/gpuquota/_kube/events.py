import time

from gpuquota._api.meta import Json, Object, timestamp
from gpuquota._api.names import NAME
from gpuquota._kube.client import Client
from gpuquota._kube.resources import EVENTS, Resource

_MAX_CHARACTERS = 1024


async def post_event(
    client: Client, kind: Resource, subject: Object, reason: str, message: str, *, warning: bool
) -> None:
    meta, now = subject.metadata, timestamp(time.time())
    event: Json = {
        "metadata": {"generateName": f"{meta.name[:50].rstrip('.-')}-"},
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "namespace": meta.namespace,
            "name": meta.name,
            "uid": meta.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_MAX_CHARACTERS],
        "source": {"component": NAME},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
    await client.request("POST", EVENTS.path(meta.namespace), event)
