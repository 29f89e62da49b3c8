"""Keeps a view up to date: in place on a terminal, and as a stream of changes in a pipe."""

from collections.abc import Callable
from contextlib import ExitStack, aclosing

from rich.live import Live
from rich.text import Text

from gpuquota._cli.terminal import Lines, console, emit, note, paragraph, show
from gpuquota._cluster.observer import Observer
from gpuquota._views.snapshot import Snapshot
from gpuquota._views.wording import PAUSED


async def follow(
    observer: Observer, screen: Callable[[Snapshot], Lines], data: Callable[[Snapshot], object], output: str | None
) -> None:
    last: object = None
    lines: Lines = []
    paused = False

    def drawn(snapshot: Snapshot) -> Lines:
        return [*(paragraph(PAUSED, 0, "yellow") if snapshot.paused else ()), *screen(snapshot)]

    with ExitStack() as stack:
        in_place = console().is_terminal and not console().is_dumb_terminal and not output
        live = (
            stack.enter_context(Live(console=console(), auto_refresh=False, redirect_stdout=False))
            if in_place
            else None
        )
        async with aclosing(observer.follow()) as snapshots:
            async for snapshot in snapshots:
                current = data(snapshot) if isinstance(snapshot, Snapshot) else f"Out of date: {snapshot}"
                if isinstance(snapshot, Snapshot) and snapshot.paused != paused:
                    paused = snapshot.paused
                    if not output:
                        last = None
                    elif paused:
                        note(PAUSED)
                if current == last:
                    continue
                last = current
                if live:
                    lines = drawn(snapshot) if isinstance(snapshot, Snapshot) else lines
                    problem = paragraph(current, 0, "red") if isinstance(current, str) else []
                    live.update(Text("\n").join([*problem, *lines]), refresh=True)
                elif not isinstance(snapshot, Snapshot):
                    note(str(current))
                elif output:
                    print("---\n" * (output == "yaml"), end="")
                    emit(current, output)
                else:
                    show([*drawn(snapshot), Text()])
