"""Passes that give each row a result from its own group's model. The rows stay in their order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastmlr.data import columns as data_columns
from fastmlr.data.batches import Batch
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.group_state import GroupEvaluator, GroupState
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design, Levels
from fastmlr.errors import DataError
from fastmlr.solve.group_coding import Flags
from fastmlr.solve.group_keys import UNKNOWN, KeyNumbers
from fastmlr.solve.group_levels import SettledLevels
from fastmlr.solve.group_solution import GroupSolution
from fastmlr.solve.grouped_pass import Grouping, rows_for_groups
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import product_of
from fastmlr.solve.slices import placed
from fastmlr_kernels import group_rows as kernels
from fastmlr_kernels.codegen.simd import LANES
from fastmlr_kernels.jit import Floats, Ints

NO_GROUP = UNKNOWN
UNSEEN = -1.0  # the code of a level that no group has
_CHUNK_VALUES = 1 << 22  # a chunk's keys are looked up, so it should have many rows for each
_SLICE_VALUES = 250_000  # with a power of two, the columns of a slice would compete for one set of the cache
_FEWEST_ROWS = 1 << 16  # that are worth a thread
_ZERO, _ONE = np.zeros(1), np.ones(1)


class Chunk(NamedTuple):
    """Rows [start, stop) of a batch whose row 0 is at position `origin`."""

    batch: Batch
    origin: int
    start: int
    stop: int
    source: int = 0  # the number of the batch's, where several lie end to end

    @property
    def positions(self) -> slice:
        return slice(self.origin + self.start, self.origin + self.stop)

    def cut(self, most_rows: int) -> Iterator[Chunk]:
        for start in range(self.start, self.stop, most_rows):
            yield self._replace(start=start, stop=min(start + most_rows, self.stop))

    def slices(self, n_values: int) -> Iterator[tuple[Chunk, slice]]:
        """Parts whose values stay in the cache, given how many a row has, each with its place in this chunk."""
        for part in self.cut(max(_SLICE_VALUES // n_values, 256)):
            yield part, slice(part.start - self.start, part.stop - self.start)


def chunks_of(
    batches: Iterable[Batch], n_values: int, n_groups: int, origin: int = 0, source: int = 0
) -> Iterator[Chunk]:
    """Tasks for threads, given how many values are kept for each row."""
    most_rows = rows_for_groups(n_groups, math.ceil(_CHUNK_VALUES / n_values))
    for position, batch in placed(batches):
        count = 1
        if batch.n_rows * n_values > 2 * _FEWEST_ROWS:
            count = 2 * math.ceil(batch.n_rows / most_rows / 2)
        yield from Chunk(batch, origin + position, 0, batch.n_rows, source).cut(math.ceil(batch.n_rows / count))


class Located(NamedTuple):
    """The groups of a chunk's rows."""

    codes: Ints  # each row's, among the chunk's own keys, or NO_GROUP
    numbers: Ints  # the group of each code, or NO_GROUP where it is not known. The last is for that code

    @classmethod
    def of(cls, chunk: Chunk, grouping: Grouping | None, numbers: KeyNumbers) -> Located:
        if grouping is None:
            return cls(np.zeros(chunk.stop - chunk.start, np.int64), np.array([0, NO_GROUP]))
        assignment = grouping.assign(chunk.batch, chunk.start, chunk.stop, chunk.origin)
        return cls(assignment.codes, np.concatenate([numbers.find(assignment.keys), [NO_GROUP]]))

    def where(self, is_fitted: Flags) -> Located:
        """With no group in place of one that has no model."""
        return self._replace(numbers=np.where(is_fitted[self.numbers], self.numbers, NO_GROUP))


class Inputs(NamedTuple):
    values: Floats  # (inputs, rows), with ones for the weights. A categorical's are its codes, or UNSEEN
    are_finite: bool


def read_inputs(rows: Evaluator, n_rows: int, design: Design, levels: Levels, is_wanted: Flags | None = None) -> Inputs:
    """Codes are among `levels`. An input that is not wanted is 0."""
    vectors = [_ONE]
    first_code = len(design.inputs) - len(design.categoricals)
    for k, each in enumerate(design.inputs[1:], start=1):
        if is_wanted is not None and not is_wanted[k]:
            vectors.append(_ZERO)
        elif not isinstance(each.values, Node):
            vectors.append(np.asarray(product_of(each.values, rows), np.float64))
        else:
            encoded = rows.levels(each.values)
            if k >= first_code:
                encoded = encoded.recoded(levels[k - first_code], UNSEEN)
            vectors.append(data_columns.numbers(each.label, encoded.codes, "float64"))
    if any(vector.size not in (1, n_rows) for vector in vectors):  # the kernel would read past its end
        raise DataError("The columns differ in their number of rows.")
    addresses = np.array([vector.ctypes.data for vector in vectors])
    strides = np.array([vector.strides[0] if vector.size > 1 else 0 for vector in vectors])
    values = np.empty((len(vectors), n_rows))
    return Inputs(values, n_rows == 0 or kernels.copy_vectors(addresses, strides, values))


class Whitened(NamedTuple):
    """Rows without their weights. Each has as many results as its group's rank, and the rest is of no use."""

    rows: Floats  # (rows, the most coefficients or more): A z, where A'A = inv(X'X)
    leverage: Floats  # the sum of their squares
    breach: Floats  # how far the row breaks the dependencies of aliased columns, in squares of the fit's rounding


class Scorer(NamedTuple):
    """One response's models, as a pass needs them."""

    plan: ReadingPlan
    state: GroupState
    solution: GroupSolution
    settled: SettledLevels

    def evaluator(self, part: Chunk, groups: Ints) -> Evaluator:
        return GroupEvaluator(part.batch, part.start, part.stop, self.plan.design, self.state, groups)

    def design_rows(self, values: Floats, groups: Ints, unseen_as_other: bool = False) -> kernels.GroupedRows:
        """The values must be finite in each row that has a group."""
        design = self.plan.design
        cross = self.solution.cross
        cells = np.zeros((len(design.slots), len(groups)), np.int64)
        if design.slots:
            with np.errstate(invalid="ignore"):
                codes = values[-len(design.categoricals) :].astype(np.int64)
            kernels.find_own_cells(cross.layouts(), cross.n_dense, groups, codes, cells)
            if unseen_as_other or len(self.settled.rare):
                is_lacking = (cells[: len(codes)] < 0) & (groups != NO_GROUP)
                self.settled.send_to_other(codes, groups, is_lacking, design, cross, unseen_as_other)
                kernels.find_own_cells(cross.layouts(), cross.n_dense, groups, codes, cells)
        multipliers = np.array([design.input_of_product[slot.times] for slot in design.slots], np.int64)
        return kernels.GroupedRows(groups, values, cells, multipliers)

    def targets_and_residuals(self, rows: kernels.GroupedRows) -> Floats:
        """(2, rows). A target is a fitted mean without the offsets."""
        solution = self.solution
        out = np.empty((2, len(rows.groups)))
        kernels.fit_rows(
            rows, solution.cross.shift, solution.cross.column_starts, solution.found.weights, solution.target, out
        )
        return out

    def whitened(self, rows: kernels.GroupedRows) -> Whitened:
        solution = self.solution
        cross = solution.cross
        whitened = np.empty((len(rows.groups), LANES * math.ceil(solution.most_coefficients / LANES)))
        lengths = np.empty((2, len(rows.groups)))
        kernels.whiten_rows(
            rows,
            cross.shift,
            cross.column_starts,
            solution.entry_of_column,
            solution.whitening,
            solution.shapes,
            whitened,
            lengths,
        )
        return Whitened(whitened, *lengths)
