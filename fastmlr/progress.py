"""A line of progress on standard error, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from fastmlr.errors import printable

PATIENCE = 2.0  # seconds before anything shows
_BAR_INTERVAL = 0.1  # seconds between redrawings


class Progress:
    """A bar in a terminal or a notebook; elsewhere, a plain line at doubling intervals.

    `describe` gives the end of the line. It is called only when a line is shown.
    """

    def __init__(
        self, activity: str, unit: str, total: int | None = None, describe: Callable[[], str] | None = None
    ) -> None:
        self._activity = activity
        self._unit = unit
        self._total = total
        self._describe = describe
        self._start = time.monotonic()
        self._next_showing = PATIENCE  # in seconds from the start
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, done: int) -> None:
        elapsed = time.monotonic() - self._start
        if elapsed < self._next_showing:
            return
        text = self._text(done, elapsed)
        if self._bar is None:
            self._bar = _new_bar(self._total)
        if self._bar is None:
            print(f"fastmlr: {text}", file=sys.stderr)
            self._next_showing = 2 * elapsed
        else:
            self._bar.update(self._bar.task_ids[0], description=text, completed=done, refresh=True)
            self._next_showing = elapsed + _BAR_INTERVAL

    def _text(self, done: int, elapsed: float) -> str:
        count = f"{done:,}"
        if self._total:
            count += f" of {self._total:,}"
        text = f"{self._activity}: {count} {self._unit}, {elapsed:.0f} s"
        if self._describe is not None:
            text += f"; {self._describe()}"
        return printable(text)


def _new_bar(total: int | None) -> Any:
    """A bar that is showing, or None if standard error cannot show one."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    if not (screen.is_terminal or screen.is_jupyter):
        return None
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        console=screen,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
