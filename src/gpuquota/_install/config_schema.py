"""The config as a JSON Schema, with which Helm refuses a wrong one before it changes anything."""

import hashlib
from functools import cache

import msgspec
from msgspec import inspect

from gpuquota._api.config import Config
from gpuquota._api.meta import Json


def config_schema() -> Json:
    """It knows names and types. The `config` webhook checks the rest, with the loader itself."""
    return _schema(inspect.type_info(Config))


@cache
def config_schema_digest() -> str:
    return hashlib.sha256(msgspec.json.encode(config_schema())).hexdigest()[:16]


def _schema(info: inspect.Type) -> Json:
    match info:
        case inspect.Metadata(type=inner):
            return _schema(inner)
        case inspect.UnionType(types=types):
            return {"anyOf": [_schema(each) for each in types]}
        case inspect.StructType(fields=fields):
            properties = {each.encode_name: _schema(each.type) for each in fields}
            # The loader reads a setting with no value as one that is absent.
            return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
        case inspect.VarTupleType(item_type=item):
            return {"type": ["array", "null"], "items": _schema(item)}
        case inspect.DictType(value_type=value):
            return {"type": ["object", "null"], "additionalProperties": _schema(value)}
        case inspect.LiteralType(values=values):
            return {"enum": [*values, None]}
    types_by_name = {"Str": "string", "Int": "integer", "Float": "number", "Bool": "boolean", "None": "null"}
    return {"type": sorted({types_by_name[type(info).__name__.removesuffix("Type")], "null"})}
