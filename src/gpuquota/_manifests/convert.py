"""Turns a document into a typed shape. A mistake names its file, line and field."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, BinaryIO, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

from gpuquota._api.core import Container, PodCondition, Resources, Termination
from gpuquota._api.errors import UserError
from gpuquota._api.meta import LabelSelector, Requirement
from gpuquota._api.quantity import parse
from gpuquota._api.quota import Hard, OwnStruct
from gpuquota._manifests.yaml import Document, shortened

_Shape = TypeVar("_Shape")
FieldPath = Sequence[str | int]

# Of these we know every field. Of the rest we read only some, and so can spot only a near miss.
_COMPLETE = (OwnStruct, Hard, LabelSelector, Resources)
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
# Far enough inside Python's own range that any period, zone or deadline can be added.
_YEARS = range(1970, 3000)
_TIME_ADVICE = f"must be a time such as 2025-01-31T09:00:00Z, in the years {_YEARS[0]} to {_YEARS[-1]}"
# A pod's status keeps these as text, so that no date makes a live pod unreadable.
_TIMES_AS_TEXT = {(PodCondition, "lastTransitionTime"), (Termination, "finishedAt")}


class _Expected:
    """A type annotation taken apart: what a value must be, and what its parts must be."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = bare = annotation
        extra: dict[str, Any] = {}
        while True:
            options = [each for each in get_args(bare) if each is not NoneType]
            if get_origin(bare) is Annotated:
                for meta in options[1:]:
                    extra |= meta.extra or {}
            elif get_origin(bare) not in (Union, UnionType) or len(options) > 1:
                break
            bare = options[0]
        # The type without its annotations, its parameters and the None of an optional field.
        self.kind: Any = get_origin(bare) or bare
        self.choices = list(map(str, options)) if self.kind is Literal else []
        self.is_quantity = str in options and float in options
        self.advice: str = extra.get("advice", "")
        # msgspec cannot put a pattern on a union, so a quantity's is only in its CRD schema.
        self.pattern: str = extra["schema"]["pattern"] if self.is_quantity and self.advice else ""
        self.key = _Expected(options[0]) if self.kind is dict else None
        self.item = _Expected(options[-1 if self.kind is dict else 0]) if self.kind in (dict, tuple) else None
        self.is_struct = isinstance(self.kind, type) and issubclass(self.kind, msgspec.Struct)
        fields = msgspec.structs.fields(self.kind) if self.is_struct else ()
        self.fields = {each.encode_name: _Expected(each.type) for each in fields}

    def parts(self, value: Any) -> Iterator[tuple[str | int, Any, "_Expected"]]:
        """The step to each field, key or item of a checked value, that part itself, and what it must be."""
        if self.is_struct and isinstance(value, dict):
            yield from ((key, item, self.fields[key]) for key, item in value.items())
        elif self.key and self.item and isinstance(value, dict):
            for key, item in value.items():
                yield key, key, self.key
                yield key, item, self.item
        elif self.kind is tuple and self.item and isinstance(value, list):
            yield from ((index, item, self.item) for index, item in enumerate(value))


_expected = cache(_Expected)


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
    return UserError(f"{document.where(path)}: {shortened(f'{field}: {problem}' if field else problem)}")


def convert(document: Document, shape: type[_Shape], base: FieldPath = ()) -> _Shape:
    """Convert the part of a document that lies at `base`."""
    part, expected = document.value, _expected(cast(type, shape))
    for step in base:
        part = part[step]
    part = _checked(document, part, expected, tuple(base))
    try:
        return msgspec.convert(part, shape)
    except msgspec.ValidationError as error:
        raise _innermost_mistake(document, part, expected, base, error) from None


def _checked(document: Document, value: Any, expected: _Expected, path: tuple[str | int, ...]) -> Any:
    """The fields that we read, with spelling, amounts and years checked. To Kubernetes, a null is not set."""
    if expected.is_struct and isinstance(value, dict):
        result = {}
        for key, item in value.items():
            if key in expected.fields:
                field = expected.fields[key]
                if isinstance(item, str) and (field.kind is datetime or (expected.kind, key) in _TIMES_AS_TEXT):
                    _check_year(document, item, (*path, key))
                if item is not None:
                    result[key] = _checked(document, item, field, (*path, key))
            elif "status" not in path and (problem := _misspelling(key, expected)):
                raise mistake(document, (*path, key), problem)
        if expected.kind is Requirement:
            _check_operator(document, str(result.get("operator", "In")), (*path, "operator"))
        return result
    if (inner := expected.item) and expected.kind is dict and isinstance(value, dict):
        if inner.kind in (Literal, int) and None in value.values():
            raise mistake(document, (*path, next(key for key in value if value[key] is None)), "has no value")
        return {key: _checked(document, item, inner, (*path, key)) for key, item in value.items() if item is not None}
    if inner and expected.kind is tuple and isinstance(value, list):
        return [_checked(document, item, inner, (*path, index)) for index, item in enumerate(value)]
    if expected.is_quantity:
        return _checked_quantity(document, value, expected, path)
    return value


def _checked_quantity(document: Document, value: Any, expected: _Expected, path: FieldPath) -> Any:
    if not isinstance(value, str | int | float):
        raise mistake(document, path, expected.advice or "expected one amount, such as 2, 500m or 80Gi")
    if isinstance(value, str):
        if expected.pattern and not re.fullmatch(expected.pattern, value):
            raise mistake(document, path, expected.advice)
        value = value.strip()
    try:
        negative = parse(str(value)) < 0
    except ValueError as error:
        raise mistake(document, path, expected.advice or str(error)) from None
    if negative:
        raise mistake(document, path, "must not be negative")
    return value


def _check_year(document: Document, time: str, path: FieldPath) -> None:
    if (year := re.match("[0-9]{4}", time)) and int(year[0]) not in _YEARS:
        raise mistake(document, path, _TIME_ADVICE)


def _check_operator(document: Document, operator: str, path: FieldPath) -> None:
    """Kubernetes may add operators for nodes, but a quota's selector has only these."""
    if operator not in _OPERATORS and ((hint := suggestion(operator, _OPERATORS)) or "selector" in path):
        raise mistake(document, path, f"must be one of {', '.join(_OPERATORS)}{hint}")


@lru_cache(maxsize=4096)
def _misspelling(key: str, expected: _Expected) -> str | None:
    shape, names = expected.kind, expected.fields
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


def _innermost_mistake(
    document: Document, value: Any, expected: _Expected, path: FieldPath, error: msgspec.ValidationError
) -> UserError:
    """msgspec does not name a mapping's key, so follow whichever part fails on its own."""
    for step, part, inner in expected.parts(value):
        try:
            msgspec.convert(part, inner.annotation)
        except msgspec.ValidationError as inner_error:
            return _innermost_mistake(document, part, inner, (*path, step), inner_error)
    return mistake(document, path, _problem(str(error), value, expected))


def _problem(problem: str, value: Any, expected: _Expected) -> str:
    if choices := expected.choices:
        return f"must be one of {', '.join(choices)}{suggestion(str(value), choices) if isinstance(value, str) else ''}"
    if expected.kind is datetime:
        return _TIME_ADVICE
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{missing[1]} is missing"
    if "matching regex" in problem and expected.advice:
        return expected.advice
    problem = problem[0].lower() + problem[1:].replace("`", "").replace(" | null", "")
    if expected.kind is str and isinstance(value, int | float):
        return f"{problem}; put it in quotes"
    if expected.kind in (int, bool) and isinstance(value, str):
        if re.fullmatch(r"\d+|true|false", value):
            return f"{problem}; take away the quotes"
        if re.fullmatch(r"\d{1,9}[KMGT]i?", value):
            return f"{problem}; write {parse(value.replace('K', 'k').replace('ki', 'Ki'))} for {value}"
    return problem
