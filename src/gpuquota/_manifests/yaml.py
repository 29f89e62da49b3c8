"""Reads YAML and JSON as kubectl does, and remembers where each value stood."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from gpuquota._api.errors import UserError

_MAX_DEPTH = 200
# How many values aliases may add to one file. Its length earns it nothing, since padding is free.
_MAX_ALIASED = 500_000
_QUOTED = 400

_NULL = re.compile(r"~|null|Null|NULL|")
_TRUE = re.compile(r"y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON")
_FALSE = re.compile(r"n|N|no|No|NO|false|False|FALSE|off|Off|OFF")
_INTEGER = re.compile(r"[-+]?(0[bB][01]+|0[oO]?[0-7]+|0[xX][0-9a-fA-F]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
# In JSON: a whole surrogate pair, half of one, or an escaped backslash.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|\\)", re.IGNORECASE)
_SLIPS = (
    (r"^```", "take away the ``` lines"),
    (r"^ *\t", "indent with spaces, not tabs"),
    ("\xa0", "replace the no-break space with a plain one"),
    (r"^\s*//", "comments begin with #, not //"),
)


@dataclass(frozen=True)
class Document:
    """One YAML or JSON document, with the line of each of its values."""

    value: Any
    source: str
    line: int
    # The line of each key or item, by the identity of the mapping or list that holds it.
    lines: dict[int, dict[str | int, int]]

    def where(self, path: Sequence[str | int] = ()) -> str:
        """`file:line` of the value at this path, or of as much of the path as exists."""
        value, line = self.value, self.line
        for step in path:
            if step not in self.lines.get(id(value), {}):
                break
            line, value = self.lines[id(value)][step], value[step]
        return f"{self.source}:{line}"


def shortened(problem: str) -> str:
    """A message may quote a value of any length, and its advice comes last."""
    return problem if len(problem) <= 2 * _QUOTED else f"{problem[:_QUOTED]} ... {problem[-_QUOTED:]}"


def decode_text(data: bytes, source: str) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UserError(f"{source}:{line}: this is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def read_documents(data: bytes, source: str, *, unique_keys: bool = False) -> Iterator[Document]:
    text = decode_text(data, source)
    # The JSON parser is faster, but only the YAML one notices a repeated key.
    if unique_keys and text.lstrip().startswith("{"):
        text = text.replace("\t", " ")
    elif text.lstrip().startswith("{") and (documents := _json_documents(text, source)) is not None:
        yield from documents
        return
    try:
        # Files that were joined with cat carry a BOM at the start of each part.
        yield from _Builder(source, unique_keys).documents(text.replace("\n\ufeff", "\n"))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{source}:{line}: not valid YAML: {error.problem}{_cause(text, line)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        hint = "; if this is UTF-16, save it with a byte order mark" if not error.character else ""
        raise UserError(f"{source}:{line}: character {error.character:#04x} is not allowed in YAML{hint}") from None


def _cause(text: str, line: int) -> str:
    """A parser often trips a line after the slip."""
    nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
    return next((f"; {advice}" for slip, advice in _SLIPS if re.search(slip, nearby, re.MULTILINE)), "")


def dump_documents(documents: Sequence[object]) -> str:
    class Plain(yaml.SafeDumper):
        """A dumper that writes a repeated value out in full."""

        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.ScalarNode:
        # kubectl reads more bare words as numbers and booleans than PyYAML does.
        style = "|" if "\n" in value else None if _resolve(value) is value else '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Plain.add_representer(str, text)
    return yaml.dump_all(documents, Dumper=Plain, sort_keys=False, width=120)


def _json_documents(text: str, source: str) -> list[Document] | None:
    """Objects one after another, as jq writes them. None if the text must be YAML after all."""
    decoder, documents, position, line = json.JSONDecoder(parse_float=_resolve), [], 0, 1
    while match := re.compile(r"[^\s\ufeff]").search(text, position):
        line += text.count("\n", position, match.start())
        try:
            value, position = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            return None
        documents.append(_JsonDocument(value, source, line, {}, part := text[match.start() : position]))
        if half := next((each for each in _ESCAPE.finditer(part) if each[1]), None):
            line += part.count("\n", 0, half.start())
            raise UserError(f"{source}:{line}: {half[0]} is half of a surrogate pair, and not a character")
        line += text.count("\n", match.start(), position)
    return list(documents)


@dataclass(frozen=True)
class _JsonDocument(Document):
    """A document from the JSON parser, with its text kept for finding lines."""

    text: str

    def where(self, path: Sequence[str | int] = ()) -> str:
        """The fast parser keeps no lines, so they are looked up only when there is a mistake to report."""
        try:
            padded = "\n" * (self.line - 1) + self.text.replace("\t", " ")
            return next(_Builder(self.source, False).documents(padded)).where(path)
        except (yaml.YAMLError, UserError):
            return super().where()


def _resolve(text: str) -> Any:
    """A bare scalar, by the rules of kubectl's YAML 1.1: no dates and no base 60, but y, n, 0o10 and 1e3."""
    if _NULL.fullmatch(text):
        return None
    if _TRUE.fullmatch(text) or _FALSE.fullmatch(text):
        return _TRUE.fullmatch(text) is not None
    digits = text.replace("_", "") if text[0] in "+-0123456789" else text
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    if len(digits) < 100 and _FLOAT.fullmatch(digits):
        number = float(digits)
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Builder:
    """Builds values from the parser's events, so that depth and alias expansion are bounded as they grow."""

    def __init__(self, source: str, unique_keys: bool) -> None:
        self._source, self._unique_keys = source, unique_keys
        self._size = self._aliased = 0
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._lines: dict[int, dict[str | int, int]] = {}
        # Held so that no other value can take the identity of one that a merge left behind.
        self._merged: list[Any] = []

    def documents(self, text: str) -> Iterator[Document]:
        events: Iterator[Any] = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._lines = {}, {}
                first = next(events)
                value = self._value(first, events, 0)
                if isinstance(value, str) and (cause := _cause(value, 1)):
                    raise self._fail(first, f"not valid YAML{cause}")
                if value is not None:
                    yield Document(value, self._source, first.start_mark.line + 1, self._lines)

    def _fail(self, event: Any, problem: str) -> UserError:
        return UserError(f"{self._source}:{event.start_mark.line + 1}: {shortened(problem)}")

    def _value(self, event: Any, events: Iterator[Any], depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise self._fail(event, f"nested more than {_MAX_DEPTH} levels deep")
        before = self._size
        self._size += 1
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fail(event, f"alias *{event.anchor} has no anchor before it")
            value, size = self._anchors[event.anchor]
            self._size += size
            self._aliased += size
            if self._aliased > _MAX_ALIASED:
                raise self._fail(event, f"aliases expand this file by over {_MAX_ALIASED} values")
            return value
        if isinstance(event, yaml.ScalarEvent):
            bare = event.implicit[0] or (event.tag or "").rpartition(":")[2] in ("int", "float", "bool", "null")
            value = _resolve(event.value) if bare else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(events, depth)
        else:
            value = self._mapping(events, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _sequence(self, events: Iterator[Any], depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self._lines[id(items)] = {}
        while not isinstance(event := next(events), yaml.SequenceEndEvent):
            lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, events, depth + 1))
        return items

    def _mapping(self, events: Iterator[Any], depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines: dict[str | int, int] = {}
        merged_lines: dict[str | int, int] = {}
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            key, value = self._value(event, events, depth + 1), self._value(next(events), events, depth + 1)
            if isinstance(key, dict | list):
                raise self._fail(event, "a key must be text; is this a template that was not rendered?")
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                self._merged.append(value)
                for other in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise self._fail(event, "<< merges only mappings")
                    mapping.update(other)
                    merged_lines |= self._lines[id(other)]
                continue
            if isinstance(key, str) and key.startswith("//") and event.start_mark.column == 0:
                raise self._fail(event, f"not valid YAML{_cause(key, 1)}")
            name = key if isinstance(key, str) else json.dumps(key)
            if self._unique_keys and name in lines:
                raise self._fail(event, f"{name} is set twice, here and on line {lines[name]}")
            mapping[name], lines[name] = value, event.start_mark.line + 1
        self._lines[id(mapping)] = merged_lines | lines
        return mapping
