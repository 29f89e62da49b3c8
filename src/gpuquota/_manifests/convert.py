"""Turns a document into a typed shape. A mistake names its file, line and field."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import msgspec
from msgspec import inspect

from gpuquota._api.core import Container, Resources
from gpuquota._api.errors import UserError
from gpuquota._api.meta import LabelSelector, Requirement
from gpuquota._api.quantity import parse
from gpuquota._api.quota import Hard, OwnStruct
from gpuquota._manifests.yaml import Document

_Shape = TypeVar("_Shape")
FieldPath = Sequence[str | int]

# Of these we know every field. Of the rest we read only some, and so can spot only a near miss.
_COMPLETE = (OwnStruct, Hard, LabelSelector, Resources)
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_DOLLARS = r"[0-9]{1,15}(\.[0-9]{1,12})?"
_PATTERN_EXAMPLES = (
    ("^[A-Z]", "a time zone such as Europe/Berlin"),
    ("/)?", "a name such as example.com/name"),
    ("^[a-z0-9]", "a name of lower-case letters, digits and dashes"),
)


def read_file(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), most_bytes)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_stream(stream: BinaryIO, name: str, most_bytes: int) -> bytes:
    data = stream.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise UserError(f"{name} is larger than the limit of {most_bytes // 2**20} MiB")
    return data


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:300], by_lower, n=1, cutoff=cutoff)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def mistake(document: Document, path: FieldPath, problem: str) -> UserError:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path).removeprefix(".")
    return UserError(f"{document.where(path)}: {field + ': ' if field else ''}{problem}")


def convert(document: Document, shape: type[_Shape], base: FieldPath = ()) -> _Shape:
    """Convert the part of a document that lies at `base`."""
    part, info = document.value, _type_info(cast(type, shape))
    for step in base:
        part = part[step]
    part = _checked(document, part, info, tuple(base))
    try:
        return msgspec.convert(part, shape)
    except msgspec.ValidationError as error:
        path, value, expected = _locate(str(error), part, shape)
        raise mistake(document, [*base, *path], _problem(str(error), value, expected)) from None


def _checked(document: Document, value: Any, info: inspect.Type, path: tuple[str | int, ...]) -> Any:
    """The fields that we read, spelling and quantities checked. To Kubernetes, a key with no value is not set."""
    if isinstance(info, inspect.StructType) and isinstance(value, dict):
        fields, result = _fields(info), {}
        for key, item in value.items():
            if key in fields:
                # Money has a quantity's type, but takes no suffix.
                if isinstance(item, str) and "usd" in key.lower() and not re.fullmatch(_DOLLARS, item):
                    raise mistake(document, (*path, key), "expected dollars, such as 4.50")
                if item is not None:
                    result[key] = _checked(document, item, fields[key], (*path, key))
            elif "status" not in path and (problem := _misspelling(key, info.cls)):
                raise mistake(document, (*path, key), problem)
        if info.cls is Requirement:
            _check_operator(document, str(result.get("operator", "In")), (*path, "operator"))
        return result
    if isinstance(info, inspect.DictType) and isinstance(value, dict):
        inner = _bare(info.value_type)
        if isinstance(inner, inspect.LiteralType | inspect.IntType) and None in value.values():
            raise mistake(document, (*path, next(key for key in value if value[key] is None)), "has no value")
        return {key: _checked(document, item, inner, (*path, key)) for key, item in value.items() if item is not None}
    if isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        inner = _bare(info.item_type)
        return [_checked(document, item, inner, (*path, index)) for index, item in enumerate(value)]
    if _is_quantity(info):
        if not isinstance(value, str | int | float):
            raise mistake(document, path, "expected one amount, such as 2, 500m or 80Gi")
        value = value.strip() if isinstance(value, str) else value
        try:
            negative = parse(str(value)) < 0
        except ValueError as error:
            raise mistake(document, path, str(error)) from None
        if negative:
            raise mistake(document, path, "must not be negative")
    return value


def _check_operator(document: Document, operator: str, path: FieldPath) -> None:
    """Kubernetes may add operators for nodes, but a quota's selector has only these."""
    if operator not in _OPERATORS and ((hint := suggestion(operator, _OPERATORS)) or "selector" in path):
        raise mistake(document, path, f"must be one of {', '.join(_OPERATORS)}{hint}")


@lru_cache(maxsize=4096)
def _misspelling(key: str, shape: type) -> str | None:
    info = _type_info(shape)
    names = _fields(info)
    # An object's own top level also holds apiVersion and kind.
    if issubclass(shape, _COMPLETE) and "metadata" not in names:
        misplaced = "; put it under limits" if shape is Resources and "/" in key else ""
        return "no such field" + (misplaced or suggestion(key, names))
    if shape is Container and key in ("limits", "requests"):
        return "no such field; put it under resources"
    hint = suggestion(key, (name for name in names if _is_slip(key.lower(), name.lower())), cutoff=0.8)
    return f"no such field{hint}" if hint else None


def _is_slip(typed: str, meant: str) -> bool:
    """Whether about one keystroke tells them apart."""
    if abs(len(typed) - len(meant)) > 2:
        return False
    shared = sum(block.size for block in difflib.SequenceMatcher(None, typed, meant).get_matching_blocks())
    return len(typed) + len(meant) - 2 * shared <= 2


def _locate(error: str, root: Any, shape: type) -> tuple[FieldPath, Any, inspect.Type]:
    """The path, value and expected type that an error of msgspec is about."""
    location = error.partition(" - at ")[2]
    path: list[str | int] = []
    value, info = root, _type_info(shape)
    steps = re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", location) + [("", "...")] * location.startswith("`key`")
    for name, index in steps:
        step = name or (_failing_key(error, value, root, shape) if index == "..." else int(index))
        path.append(step)
        value = value[step]
        if isinstance(info, inspect.VarTupleType | inspect.DictType):
            info = _bare(info.item_type if isinstance(info, inspect.VarTupleType) else info.value_type)
        else:
            info = _fields(info).get(name, inspect.AnyType())
    return path, value, info


def _failing_key(error: str, mapping: dict[str, Any], root: Any, shape: type) -> str:
    """msgspec does not name a mapping's key, so halve the mapping until only the culprit is left."""
    while len(mapping) > 1:
        rest = {key: mapping.pop(key) for key in list(mapping)[len(mapping) // 2 :]}
        try:
            msgspec.convert(root, shape)
        except msgspec.ValidationError as again:
            if str(again) == error:
                continue
        mapping.clear()
        mapping.update(rest)
    return next(iter(mapping))


def _problem(error: str, value: Any, expected: inspect.Type) -> str:
    problem = error.partition(" - at ")[0]
    if isinstance(expected, inspect.LiteralType):
        choices = list(map(str, expected.values))
        return f"must be one of {', '.join(choices)}{suggestion(str(value), choices) if isinstance(value, str) else ''}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{missing[1]} is missing"
    if "matching regex" in problem:
        return "must be " + next(
            (text for mark, text in _PATTERN_EXAMPLES if mark in problem), "a name with a Latin letter or digit"
        )
    problem = problem[0].lower() + problem[1:].replace("`", "").replace(" | null", "")
    if isinstance(expected, inspect.StrType) and isinstance(value, int | float):
        return f"{problem}; put it in quotes"
    if isinstance(expected, inspect.IntType | inspect.BoolType) and isinstance(value, str):
        if re.fullmatch(r"\d+|true|false", value):
            return f"{problem}; take away the quotes"
        if re.fullmatch(r"\d{1,9}[KMGT]i?", value):
            return f"{problem}; write {parse(value.replace('K', 'k').replace('ki', 'Ki'))} for {value}"
    return problem


@cache
def _type_info(shape: type) -> inspect.Type:
    return inspect.type_info(shape)


def _is_quantity(info: inspect.Type) -> bool:
    return isinstance(info, inspect.UnionType) and {inspect.StrType, inspect.FloatType} <= set(map(type, info.types))


def _bare(info: inspect.Type) -> inspect.Type:
    """A type without its annotations, and without the None of an optional field."""
    if isinstance(info, inspect.Metadata):
        return _bare(info.type)
    if isinstance(info, inspect.UnionType):
        options = [each for each in info.types if not isinstance(each, inspect.NoneType)]
        return _bare(options[0]) if len(options) == 1 else info
    return info


def _fields(info: inspect.Type) -> dict[str, inspect.Type]:
    return _fields_of(info.cls) if isinstance(info, inspect.StructType) else {}


@cache
def _fields_of(shape: type) -> dict[str, inspect.Type]:
    info = _type_info(shape)
    assert isinstance(info, inspect.StructType)
    return {each.encode_name: _bare(each.type) for each in info.fields}
