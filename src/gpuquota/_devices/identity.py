"""Proves from a selector's text which twins it can tell apart. Twins differ only in identifying attributes."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

from gpuquota._api.dra import DeviceSelector

IDENTIFYING = frozenset(
    {"uuid", "parentUUID", "serial", "pciBusID", "pcieRoot", "pciAddr", "parentPciAddr", "pciAddress", "pciRoot"}
)

# The only values of identifying attributes that matter to some selectors, or None if any value might.
NamedValues: TypeAlias = frozenset[str] | None

_TOKEN = re.compile(
    r"""(?P<skip>[ \t\n\r\f]+|//[^\n\r]*(?=\n|\Z))
    |(?P<unsure>'{3}|"{3}|//)
    |(?P<plain>'[^'\\\n\r\0]*'|"[^"\\\n\r\0]*"|[rR](?!'{3}|"{3})(?:'[^'\\\n\r\0]*'|"[^"\\\n\r\0]*"))
    |(?P<escaped>[rR](?!'{3}|"{3})(?:'[^'\n\r]*'|"[^"\n\r]*")|'(?:[^'\\\n\r]|\\.)*'|"(?:[^"\\\n\r]|\\.)*")
    |(?P<other>\w+(?![\w'"])|==|!=|<=|>=|&&|\|\||[-+*/%!<>?:.,()\[\]{}])
    |(?P<unknown>.)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)

# The patterns below read tokens with a space on each side. `$3` is the fourth string literal,
# `@` is the attributes of one domain, and `#` is an identifying attribute.
_TEXT = r"\$\d+"
_HARMLESS = re.compile(
    rf"(?<= )(?:device \. (?:driver|capacity|allowMultipleAllocations)|{_TEXT} in device \. attributes(?! [.\[]))(?= )"
)
_DOMAIN = re.compile(rf"(?<= )device \. attributes \[ (?:\? )?{_TEXT} \]")
_BINDING = re.compile(r"(?<= )cel \. bind \( (\w+) , @ ,")
_ATTRIBUTE = re.compile(r"@ (?:\. (\? )?(\w+)(?= [^(])|\[ (\? )?\$(\d+) \])")
_PRESENCE = re.compile(rf"{_TEXT} in @(?! [.\[])")
# Whatever stands on either side must bind less tightly than the comparison.
_COMPARISON = re.compile(
    rf"(?:(?<= [(\[,?:] )|(?<= && )|(?<= \|\| ))"
    rf"(?:# [=!]= {_TEXT}|{_TEXT} [=!]= #|# in \[ (?:{_TEXT} , )*(?:{_TEXT} )?\])"
    r"(?= (?:[)\],?:]|&&|\|\|) )"
)


def values_named_by(selectors: Iterable[DeviceSelector]) -> NamedValues:
    return union(named_values(each.cel.expression) for each in selectors if each.cel)


def union(parts: Iterable[NamedValues]) -> NamedValues:
    values: set[str] = set()
    for part in parts:
        if part is None:
            return None
        values |= part
    return frozenset(values)


@lru_cache(maxsize=1024)
def named_values(expression: str) -> NamedValues:
    """Every use of `device` must have a known form. Any other could reach an identity by a computed name."""
    tokens, literals = ["", "("], list[str]()
    for match in _TOKEN.finditer(expression):
        match match.lastgroup:
            case "unsure" | "unknown":
                return None
            case "plain":
                tokens.append(f"${len(literals)}")
                literals.append(match[0].lstrip("rR")[1:-1])
            case "escaped":
                tokens.append("$")
            case "other":
                tokens.append(match[0])
    text = _DOMAIN.sub("@", _HARMLESS.sub("0", " ".join([*tokens, ")", ""])))
    if " device " in text:
        return None
    if aliases := set(_BINDING.findall(text)):
        text = " ".join("@" if token in aliases else token for token in _BINDING.sub("(", text).split(" "))

    def attribute(match: re.Match[str]) -> str:
        if (match[2] or literals[int(match[4])]).rpartition("/")[2] not in IDENTIFYING:
            return "0"
        return "@" if match[1] or match[3] else "#"

    text = _PRESENCE.sub("0", _ATTRIBUTE.sub(attribute, text))
    if "@" in text or "#" in _COMPARISON.sub("0", text):
        return None
    return frozenset(literals[int(n)] for each in _COMPARISON.findall(text) for n in re.findall(r"\d+", each))
