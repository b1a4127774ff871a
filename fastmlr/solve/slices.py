"""Cut rows into slices. The cuts depend on the data alone, so the thread count changes no bit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastmlr.data.batches import Batch
from fastmlr.design.feed import NO_ROWS, Feed, Wiring
from fastmlr_kernels.columns import BLOCK_ROWS
from fastmlr_kernels.jit import Ints

_WORTH_A_THREAD, _WORTH_A_SLICE = 1e6, 2e7  # processor cycles
_COMPUTED_CELLS = 1 << 19  # values of transformed columns that a thread holds at once
_FEWEST_ROWS = 4096


class Slice(NamedTuple):
    feed: Feed
    start: int
    stop: int


def count_slices(wiring: Wiring, n_rows: int, outputs: int) -> int:
    cycles = n_rows * (wiring.cycles_per_row + 10 * outputs)
    if cycles < _WORTH_A_THREAD:
        return 1
    wanted = max(cycles / _WORTH_A_SLICE, n_rows * (wiring.n_copied + 2 * outputs) / _COMPUTED_CELLS)
    # A wide slice needs many rows to pay for its merge, but not so many that Ctrl-C has to wait.
    fewest = 4 * _FEWEST_ROWS if not outputs and 100 < len(wiring.design.dense) < 1000 else _FEWEST_ROWS
    return 2 * math.ceil(min(wanted, n_rows / fewest) / 2)


def cut(
    wiring: Wiring, batches: Iterable[Batch], origin: int = 0, removed: Ints = NO_ROWS, outputs: int = 0
) -> Iterator[Slice]:
    """`outputs` is the number of values that the task will make for each row."""
    for batch in batches:
        if n_rows := batch.n_rows:
            feed = Feed(wiring, batch, origin, removed)
            step = -(-n_rows // (count_slices(wiring, n_rows, outputs) * BLOCK_ROWS)) * BLOCK_ROWS
            for start in range(0, n_rows, step):
                yield Slice(feed, start, min(start + step, n_rows))
            origin += n_rows


def pick(wiring: Wiring, batches: Iterable[Batch], positions: Ints) -> Iterator[Slice]:
    """A slice for each of the sorted positions."""
    origin = 0
    for batch in batches:
        if len(rows := positions[(positions >= origin) & (positions < origin + batch.n_rows)] - origin):
            feed = Feed(wiring, batch, origin)
            yield from (Slice(feed, row, row + 1) for row in rows.tolist())
        origin += batch.n_rows
