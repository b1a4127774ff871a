"""Cut rows into slices. The cuts depend on the data alone, so the thread count changes no bit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.design.evaluate import Evaluator
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import NO_POSITIONS, BatchReader
from fastmlr_kernels.columns import BLOCK_ROWS
from fastmlr_kernels.jit import Ints

_WORTH_A_THREAD = 1e6  # processor cycles
_WORTH_A_SLICE = 2e7
_ENOUGH_SLICES = 16  # beyond these they grow instead, since each holds the GIL for as long as any other
_LONGEST_SLICE = 8e7
_COMPUTED_CELLS = 1 << 19  # values of transformed columns that a thread holds at once
_FEWEST_ROWS = 4096


class Slice(NamedTuple):
    """Rows [start, stop) of a batch."""

    reader: BatchReader
    start: int
    stop: int

    @property
    def n_rows(self) -> int:
        return self.stop - self.start

    @property
    def first_position(self) -> int:
        return self.reader.origin + self.start

    def evaluator(self) -> Evaluator:
        return self.reader.evaluator(self.start, self.stop)

    def as_segments(self) -> Ints:
        """The kernels' table of segments, with just this one."""
        return np.array([[self.reader.origin, self.start, self.stop]])


def count_slices(plan: ReadingPlan, n_rows: int, n_outputs: int = 0) -> int:
    """`n_outputs` is the number of values that the task will make for each row."""
    cycles = n_rows * (plan.cycles_per_row + 10 * n_outputs)
    if cycles < _WORTH_A_THREAD:
        return 1
    for_time = max(min(cycles / _WORTH_A_SLICE, _ENOUGH_SLICES), cycles / _LONGEST_SLICE)
    for_memory = n_rows * (plan.floats_per_row + 2 * n_outputs) / _COMPUTED_CELLS
    fewest_rows = _FEWEST_ROWS
    if n_outputs == 0 and 100 < len(plan.design.dense) < 1000:
        fewest_rows *= 4  # a wide slice needs many rows to pay for its merge, but not so many that Ctrl-C has to wait
    count = min(max(for_time, for_memory), n_rows / fewest_rows)
    return 2 * math.ceil(count / 2)


def placed(batches: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
    """Each batch that has rows, with the position of its first."""
    origin = 0
    for batch in batches:
        origin += batch.n_skipped
        if batch.n_rows:
            yield origin, batch
        origin += batch.n_rows


def cut(
    plan: ReadingPlan, batches: Iterable[Batch], removed: Ints = NO_POSITIONS, n_outputs: int = 0, origin: int = 0
) -> Iterator[Slice]:
    """The batches' rows, the first of which is at position `origin`."""
    for position, batch in placed(batches):
        reader = BatchReader(plan, batch, origin + position, removed)
        n_blocks = math.ceil(batch.n_rows / (count_slices(plan, batch.n_rows, n_outputs) * BLOCK_ROWS))
        step = n_blocks * BLOCK_ROWS
        for start in range(0, batch.n_rows, step):
            yield Slice(reader, start, min(start + step, batch.n_rows))


def only_slice(
    plan: ReadingPlan, batches: Iterable[Batch], removed: Ints = NO_POSITIONS, origin: int = 0, n_outputs: int = 0
) -> Slice | None:
    """What `cut` gives, if that is known to be one slice. A small fit would feel the generators that map and merge."""
    if not isinstance(batches, tuple) or len(batches) != 1:
        return None
    (batch,) = batches
    if batch.n_rows == 0 or count_slices(plan, batch.n_rows, n_outputs) > 1:
        return None
    return Slice(BatchReader(plan, batch, origin + batch.n_skipped, removed), 0, batch.n_rows)


def pick(plan: ReadingPlan, batches: Iterable[Batch], positions: Ints) -> list[Slice]:
    """A slice for each of the sorted positions that the batches hold."""
    slices = []
    for origin, batch in placed(batches):
        rows = positions[(positions >= origin) & (positions < origin + batch.n_rows)] - origin
        if len(rows):
            reader = BatchReader(plan, batch, origin)
            slices += [Slice(reader, row, row + 1) for row in rows.tolist()]
    return slices
