"""Turns a document into a typed shape. A mistake names its file, line and field."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from gpuquota.api._errors import UserError
from gpuquota.manifests._yaml import Document

_Shape = TypeVar("_Shape")
FieldPath = Sequence[str | int]


def read_file(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most_bytes:
        raise UserError(f"{path} is larger than the limit of {most_bytes // 2**20} MiB")
    return data


def without_nulls(value: Any) -> Any:
    """To Kubernetes, a key with nothing after it is a key that is not set."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def suggestion(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def mistake(document: Document, start: Any, path: FieldPath, problem: str) -> UserError:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return UserError(f"{document.where(path, start)}: {field + ': ' if field else ''}{problem}")


def convert(document: Document, shape: type[_Shape], value: Any = None, base: FieldPath = ()) -> _Shape:
    """Convert the part of `value` (by default, the whole document) that lies at `base`."""
    start = part = document.value if value is None else value
    for step in base:
        part = part[step]
    try:
        return msgspec.convert(without_nulls(part), shape)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at ")
        steps = re.findall(r"\.(\w+)|\[(\d+)\]", location)
        path: list[str | int] = [name or int(index) for name, index in steps]
        expected = _type_at(inspect.type_info(shape), path)
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            path.append(unknown[1])
            problem = "no such field" + suggestion(unknown[1], field_names(expected))
        elif isinstance(expected, inspect.LiteralType):
            problem = f"must be one of {', '.join(map(str, expected.values))}"
        else:
            problem = problem[0].lower() + problem[1:].replace("`", "")
        raise mistake(document, start, [*base, *path], problem) from None


def bare_type(info: inspect.Type) -> inspect.Type:
    """A type without its annotations, and without the None of an optional field."""
    if isinstance(info, inspect.Metadata):
        return bare_type(info.type)
    if isinstance(info, inspect.UnionType):
        options = [each for each in info.types if not isinstance(each, inspect.NoneType)]
        return bare_type(options[0]) if len(options) == 1 else info
    return info


def field_names(info: inspect.Type) -> dict[str, inspect.Type]:
    return (
        {each.encode_name: bare_type(each.type) for each in info.fields} if isinstance(info, inspect.StructType) else {}
    )


def _type_at(info: inspect.Type, path: FieldPath) -> inspect.Type:
    for step in path:
        if isinstance(info, inspect.VarTupleType):
            info = bare_type(info.item_type)
        else:
            info = field_names(info).get(str(step), inspect.AnyType())
    return bare_type(info.value_type) if isinstance(info, inspect.DictType) else info
