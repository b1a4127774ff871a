"""A line of progress on standard error, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from typing import Any

PATIENCE = 2.0  # seconds before anything shows


class Progress:
    """A bar in a terminal or a notebook; elsewhere, a plain line at doubling intervals."""

    def __init__(self, activity: str, unit: str, total: int | None = None) -> None:
        self._activity, self._unit, self._total = activity, unit, total
        self._start, self._wait = time.monotonic(), PATIENCE
        self._display: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._display.stop()

    def update(self, done: int) -> None:
        elapsed = time.monotonic() - self._start
        if elapsed < self._wait:
            return
        text = (
            f"{self._activity}: {done:,}{f' of {self._total:,}' if self._total else ''} {self._unit}, {elapsed:.0f} s"
        )
        if self._display is None and not self._open_display():
            print(f"fastmlr: {text}", file=sys.stderr)
            self._wait = 2 * elapsed
        else:
            self._display.update(self._display.task_ids[0], description=text, completed=done, refresh=True)
            self._wait = elapsed + 0.1

    def _open_display(self) -> bool:
        from rich import console, progress

        screen = console.Console(stderr=True)
        if screen.is_terminal or screen.is_jupyter:
            columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
            self._display = progress.Progress(
                *columns, console=screen, transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._display.add_task("", total=self._total)
            self._display.start()
        return self._display is not None
