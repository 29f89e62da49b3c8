"""Seeded damage to text and to documents."""

import re
from copy import deepcopy

NUMBERS = [
    "0", "-1", "-0", "1/0", "0.5", "1e3", "1e999", "1e999999999", "1e-999999999", "nan", "inf", "0x10", "1_0", "\u0663", "\xb2",
    "2147483648", "9223372036854775808", "9" * 12, "9" * 19, "9" * 400, "9" * 5000, "0" * 5000, "1,000", "1.", "8Ei", "1n",
]  # fmt: skip
TIMES = [
    "0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00", "9999-12-31T23:59:59-23:59", "9999-12-31T23:59:59.9Z", "1970-01-01T00:00:00Z",
    "2026-02-30T00:00:00Z", "2026-12-23T04:27:00", "2026-12-23", "31/12/2026 25:00", "1 Feb 99", "2027-01-31 14:30:00+99:99",
]  # fmt: skip
MARKS = [
    "", " ", "\t", "\n", "\r", "\0", "\ufeff", "\u2028", "\x85", "\U0001f600", "\ud800", "\\ud800", "@", ",", ";", '"', "'", ":", ": ", "- ", "? ",
    "{", "}", "[", "]", "&a ", "*a", "<<: *a", "!!int ", "!!binary ", "---\n", "%YAML 9.9\n", "|", "#", "null", "true", "label:",
]  # fmt: skip
_STRING = re.compile(r': ("[^"]*")')
_WORD = re.compile(r"[0-9]{4}-[-0-9T:Z]+|[\w.]+")


def damaged_text(rng, text):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(text))
        end = min(start + rng.choice([0, 1, 3, 20, 200]), len(text))
        match rng.randrange(9):
            case 0 | 1 | 2 | 3 if word := _WORD.search(text, start):
                (start, end), new = word.span(), rng.choice(rng.choice([NUMBERS, NUMBERS, TIMES, MARKS]))
            case 4:
                piece = text[start:end] or rng.choice(MARKS)
                new = piece * (rng.choice([300, 300, 3000, 60_000]) // (len(piece) or 1))
            case 5:
                end, new = len(text), ""
            case 6 if string := _STRING.search(text, start):
                (start, end), depth = string.span(1), rng.choice([150, 600, 5000])
                new = "[" * depth + "]" * depth
            case _:
                new = rng.choice(MARKS)
        text = text[:start] + new + text[end:]
    return text


def encoded(rng, text):
    data = text.encode(rng.choice(["utf-8"] * 8 + ["utf-16", "utf-8-sig"]), "surrogatepass")
    cut = rng.randint(0, len(data))
    return data[:cut] + rng.randbytes(2) + data[cut:] if rng.random() < 0.03 else data


def damaged_document(rng, document):
    """Still well formed, so that it gets past the parser."""
    document = deepcopy(document)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        holder, key = rng.choice(places)
        other_holder, other_key = rng.choice(places)
        match rng.randrange(8):
            case 0:
                del holder[key]
            case 1:
                holder[key] = deepcopy(other_holder[other_key])
            case 2 if isinstance(holder, dict):
                holder[damaged_text(rng, key)] = holder.pop(key)
            case 3 if isinstance(holder[key], str):
                holder[key] = damaged_text(rng, holder[key])
            case 4 | 5:
                holder[key] = rng.choice(NUMBERS + TIMES + MARKS)
            case _:
                values = [
                    None,
                    True,
                    0,
                    -1,
                    0.5,
                    2**31 - 1,
                    2**63 - 1,
                    2**64,
                    10**400,
                    1e308,
                    float("nan"),
                    [],
                    {},
                    [[]],
                    [None],
                ]
                holder[key] = rng.choice([*values, [holder[key]], {"a": holder[key]}])
    return document


def _places(value, depth=0):
    is_holder = isinstance(value, dict | list) and depth < 20
    for key in (value if isinstance(value, dict) else range(len(value))) if is_holder else ():
        yield value, key
        yield from _places(value[key], depth + 1)
