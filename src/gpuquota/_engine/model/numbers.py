"""Whole numbers in annotations, which may hold any text."""


def read_number(text: str, most_digits: int = 19) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= most_digits else None
