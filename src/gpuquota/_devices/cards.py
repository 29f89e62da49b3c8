"""What is known about a card from its name alone."""

import re
from fractions import Fraction
from functools import lru_cache

import msgspec

from gpuquota._api.config import Config
from gpuquota._api.quantity import GIB, Amount, simplify, whole


class Unit(msgspec.Struct, frozen=True):
    """What a pod gets when it asks for one device: a card, a partition or a share. None is unknown."""

    model: str | None = None
    vram: int | None = None
    cards: Amount | None = 1


# GiB, first match. Where one name is sold in several sizes, the bare name has the largest common one.
_SIZES = {
    "tesla a100": 40,  # GKE's name for the smaller A100
    "h100 nvl": 94,
    "a100": 80, "a800": 80, "h100": 80, "h800": 80, "h20": 96, "h200": 141, "gh200": 144,
    "b200": 180, "gb200": 186, "b300": 288, "rtx pro 6000": 96,
    "a2": 16, "a10": 24, "a10g": 24, "a16": 16, "a30": 24, "a40": 48, "l4": 24, "l40": 48, "l40s": 48,
    "t4": 16, "t4g": 16, "tesla v100": 16, "v100": 32, "p100": 16, "p4": 8, "m60": 8, "k80": 12,
    "mi210": 64, "mi250": 128, "mi250x": 128, "mi300a": 128, "mi300x": 192, "mi325x": 256, "mi355x": 288,
    "gaudi2": 96, "gaudi3": 128, "max 1100": 48, "max 1550": 128, "flex 170": 16,
}  # fmt: skip
_MIG_PROFILE = re.compile(r"(?:(\d)c\.)?(\d)g\.(\d{1,4})gb")
_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


@lru_cache(maxsize=4096)
def is_model(wanted: str, product: str) -> bool:
    """Whether the words of `wanted` are whole words of `product`, ignoring case and separators."""
    have, want = _words(product), _words(wanted)
    runs = {"".join(have[start:end]) for start in range(len(have)) for end in range(start + 1, len(have) + 1)}
    return "".join(want) in runs or (bool(want) and all(word in runs for word in want))


def card_size(model: str | None, config: Config) -> int | None:
    """A whole card's memory: from the config, else from the name, else from the built-in table."""
    if model is None:
        return None
    for card in config.cards:
        if is_model(card.model, model):
            return whole(card.vram)
    if stated := next((word for word in _words(model) if re.fullmatch(r"\d{1,4}gb", word)), None):
        return int(stated[:-2]) * GIB
    return next((size * GIB for name, size in _SIZES.items() if is_model(name, model)), None)


def default_size(config: Config) -> int | None:
    return None if config.default_vram is None else whole(config.default_vram)


def mig_slice(profile: str, model: str | None, config: Config) -> Unit | None:
    """A MIG profile's nominal memory, and the larger of its shares of compute and of memory."""
    match = _MIG_PROFILE.search(profile)
    if match is None:
        return None
    vram = int(match[3]) * GIB
    share = Fraction(int(match[1] or match[2]), 4 if model and is_model("a30", model) else 7)
    if size := card_size(model, config):
        # Memory is cut in eighths, which the profile's name rounds.
        share = max(share, Fraction(round(8 * vram / size), 8))
    return Unit(model, vram, simplify(min(share, Fraction(1))))


def amd_partitions(profile: str, model: str | None) -> int:
    """Into how many devices a mode such as cpx_nps4 cuts a card."""
    mode = profile.lower()[:3]
    return 6 if mode == "cpx" and model and is_model("mi300a", model) else _AMD_PARTITIONS.get(mode, 1)
