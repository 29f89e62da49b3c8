"""Text for a terminal. Whatever came from a cluster or a file is shown as text, never as markup or escapes."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from rich.console import Console
from rich.text import Text

from gpuquota._cli.common import printable

Lines = list[Text]

_BAR = 20


def console() -> Console:
    """rich follows NO_COLOR, and leaves styles out of a pipe."""
    return Console(highlight=False, markup=False, emoji=False)


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def show(lines: Iterable[Text]) -> None:
    console().print(Text("\n").join(lines), soft_wrap=True)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def emit(value: object, output: str) -> None:
    if output == "json":
        import json

        print(json.dumps(msgspec.to_builtins(value), indent=2), flush=True)
    else:
        from gpuquota._manifests.yaml import dump_documents

        print(dump_documents([msgspec.json.decode(msgspec.json.encode(value))]), end="", flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[Text | str | int]], indent: int = 0) -> Lines:
    """Aligned columns, as kubectl prints them. A row of one cell is a remark, and runs across."""
    cells = [[each if isinstance(each, Text) else text(each) for each in row] for row in rows]
    if headings:
        cells.insert(0, [text(each, "bold") for each in headings])
    widths = [max(each.cell_len for each in column) for column in zip(*(r for r in cells if len(r) > 1), strict=True)]
    lines = []
    for row in cells:
        line = Text(" " * indent)
        for cell, width in zip(row, widths or [0], strict=False):
            line.append_text(cell).append(" " * (width - cell.cell_len + 3))
        line.rstrip()
        lines.append(line)
    return lines


def paragraph(message: str, indent: int = 2, style: str = "") -> Lines:
    """Wrapped for a terminal, and whole for grep. A command after a colon gets a line of its own, to be copied."""
    import textwrap

    screen, margin = console(), " " * indent
    prose, found, command = printable(message).partition(": kubectl ")
    width = max(min(screen.width, 120), 40) if screen.is_terminal else sys.maxsize
    wrapped = textwrap.wrap(prose + ":" * bool(found), width - indent, break_long_words=False, break_on_hyphens=False)
    return [Text(margin + each, style) for each in wrapped] + [Text(f"{margin}  kubectl {command}", "cyan")] * bool(
        found
    )


def bar(used: float, cap: float | None) -> Text:
    if cap is None:
        return Text("no cap", "dim")
    share = used / cap if cap else float(used > 0)
    # Empty and full must mean just that, however the share rounds.
    filled = _BAR if share >= 1 else min(max(round(share * _BAR), used > 0), _BAR - 1)
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    colour = "red" if used > cap else "yellow" if share >= 0.9 else "green"
    return Text.assemble((full * filled, colour), (empty * (_BAR - filled), "dim"))


def age(since: datetime, now: float) -> str:
    seconds = max(int(now - since.timestamp()), 0)
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
