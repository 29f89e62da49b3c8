"""One name for a card, however plugins, drivers and clouds spell it."""

import re
from collections.abc import Iterable

from gpuquota._devices.cards import UNKNOWN_MODEL

# Clouds, device plugins and DRA drivers disagree on whether these belong to a product's name.
_BRANDS = {"nvidia", "tesla", "amd", "instinct", "intel"}


def model_key(name: str | None) -> str:
    """The same for every spelling of one card."""
    words = re.findall(r"[^\W_]+", (name or UNKNOWN_MODEL).lower())
    return "".join(each for each in words if each not in _BRANDS) or "".join(words)


def spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the fullest of those that stand for the same card."""
    ordered = sorted(set(names), key=lambda each: (-len(each), each))
    best = {model_key(each): each for each in reversed(ordered)}
    return {each: best[model_key(each)] for each in ordered}
