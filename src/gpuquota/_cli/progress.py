"""Shows on standard error how far some long work has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from gpuquota._cli.common import printable
from gpuquota._cli.terminal import note

_LINE_SECONDS = 10


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. A terminal gets a bar, and a log a line now and then."""
    screen = Console(stderr=True)
    if sys.stderr.isatty() and not screen.is_dumb_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        with Progress(*columns, console=screen, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
            task = bar.add_task(printable(title), total=1)
            yield lambda share: bar.update(task, completed=share)
        return
    last = time.monotonic()

    def log(share: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _LINE_SECONDS:
            last = time.monotonic()
            note(f"{title}: {share:.0%}")

    yield log
