"""The progress bars of a run and of a study."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from rich import progress
from rich.console import Console
from rich.table import Column

from steersman.training.episodes import EpisodeLog
from steersman.training.reporting import RECENT

LINE_SECONDS = 60  # between a study's lines of progress where there is no terminal to redraw


@contextlib.contextmanager
def steps_shown(log: EpisodeLog, total: int, title: str, visible: bool) -> Iterator[Callable[[], None]]:
    """Yields a function that brings the bar up to date."""
    if not visible:
        yield lambda: None
        return
    with _bar(
        progress.TimeRemainingColumn(elapsed_when_finished=True), "{task.fields[note]}", refresh_per_second=4
    ) as bar:
        task = bar.add_task(title, total=total, completed=log.steps, note="compiling" if log.steps < total else "")

        def show() -> None:
            returns = log.recent_returns(RECENT)
            bar.update(task, completed=log.steps, note=f"return {np.mean(returns):.4g}" if returns else "")

        yield show


@contextlib.contextmanager
def runs_shown(done: int, total: int, title: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the count of the runs that have ended."""
    times = ("runs in", progress.TimeElapsedColumn(), "and", progress.TimeRemainingColumn(), "left")
    with _bar(*times, refresh_per_second=1, speed_estimate_period=86_400) as bar:
        task, printed = bar.add_task(title, total=total, completed=done), time.monotonic()

        def show(count: int) -> None:
            nonlocal printed
            bar.update(task, completed=count)
            if not bar.console.is_terminal and time.monotonic() > printed + LINE_SECONDS:
                bar.console.print(bar.get_renderable())
                printed = time.monotonic()

        yield show


def _bar(*columns: Any, **settings: Any) -> progress.Progress:
    """A long title is cut short, to leave room for the further `columns`."""
    narrow = Column(max_width=30, no_wrap=True, overflow="ellipsis")
    title = progress.TextColumn("{task.description}", markup=False, table_column=narrow)
    count = progress.BarColumn(bar_width=24), progress.MofNCompleteColumn()
    return progress.Progress(title, *count, *columns, console=Console(stderr=True), **settings)
