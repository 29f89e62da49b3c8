"""Reads objects that the API server stores but Python cannot take whole, such as one with a date in the year 0."""

import re
import time
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import fields, replace

from gpuquota._api.budget import BudgetStatus
from gpuquota._api.meta import Json, Object, ObjectMeta, timestamp
from gpuquota._api.quota import QuotaStatus

_Decoded = TypeVar("_Decoded")

# Far below any field that we read.
_MAX_DEPTH = 200
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def decode(raw: bytes | msgspec.Raw, shape: type[_Decoded]) -> _Decoded:
    """Leaves out what cannot be read of the metadata, and of a status that a namespace's owner may write.

    Never of a spec, or of a pod's or claim's status: with a part missing, those would mean something else.
    """
    try:
        return msgspec.json.decode(raw, type=shape)
    except RecursionError:
        if (shallow := _shallow(bytes(raw))) == bytes(raw):
            raise
        return decode(shallow, shape)
    except msgspec.ValidationError:
        if not (isinstance(shape, type) and issubclass(shape, Object)):
            raise
    stored = decode(raw, Json)
    stored["metadata"] = _metadata(stored.get("metadata"))
    status = next((_bare(each.type) for each in fields(shape) if each.name == "status"), None)
    if status is BudgetStatus:
        stored["status"] = _budget_status(stored.get("status"))
    elif status is QuotaStatus:
        stored["status"] = readable_part(stored.get("status"), QuotaStatus) or QuotaStatus()
    return msgspec.convert(stored, shape)


def readable_part(value: object, shape: Any) -> Any:
    """The value without the fields and items that cannot be read, or None if that leaves nothing valid."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, shape)
    shape = _bare(shape)
    if isinstance(value, list) and get_origin(shape) is tuple:
        return tuple(item for each in value if (item := readable_part(each, get_args(shape)[0])) is not None)
    if isinstance(value, dict) and isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        parts = {each.encode_name: readable_part(value.get(each.encode_name), each.type) for each in fields(shape)}
        with suppress(msgspec.ValidationError):
            return msgspec.convert({name: part for name, part in parts.items() if part is not None}, shape)
    return None


def _shallow(raw: bytes) -> bytes:
    """With null for what lies too deep. A claim's opaque parameters may nest further than Python can recurse."""
    parts, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(raw):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH:
                parts += [raw[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == _MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*parts, raw[start:]])


def _bare(shape: Any) -> Any:
    return get_args(shape)[0] if get_origin(shape) is Annotated else shape


def _metadata(stored: Any) -> ObjectMeta:
    meta: ObjectMeta = readable_part(stored, ObjectMeta) or ObjectMeta()
    if meta.deletion_timestamp is None and isinstance(stored, dict) and stored.get("deletionTimestamp"):
        return replace(meta, deletion_timestamp=timestamp(0))  # Whenever that was, it is being deleted.
    return meta


def _budget_status(stored: Any) -> BudgetStatus:
    status: BudgetStatus = readable_part(stored, BudgetStatus) or BudgetStatus()
    if status.billed_until is None and status.lines:
        # The spend stays in its period. With no checkpoint, running pods would be billed again from their start.
        now = time.time()
        end = min(status.period_end.timestamp(), now) if status.period_end else now
        return replace(status, billed_until=timestamp(max(end, 1)) - timedelta(seconds=1))
    return status
