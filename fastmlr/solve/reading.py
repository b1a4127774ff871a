"""Turn slices of a batch into kernel input."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch, find_pieces
from fastmlr.data.columns import Column
from fastmlr.data.identifiers import missing_rows
from fastmlr.data.labels import Label
from fastmlr.data.levels import is_stored_as_codes
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Levels, Product
from fastmlr.solve.plan import ReadingPlan
from fastmlr_kernels import blocks, columns
from fastmlr_kernels.jit import Floats, Ints

NO_POSITIONS = np.empty(0, np.int64)
_EACH_ONCE = np.empty(0)


class KernelInput(NamedTuple):
    rows: blocks.Rows
    copies: Floats | None
    levels: Levels
    width: int
    buffers: list[Column]  # what the pieces point into, which must outlive the kernel's call


class BatchReader:
    """A batch whose row 0 is at position `origin` of its source, less the sorted `removed` positions.

    `copies` says how many times each row counts, in place of the design's own rules.
    """

    def __init__(
        self,
        plan: ReadingPlan,
        batch: Batch,
        origin: int,
        removed: Ints = NO_POSITIONS,
        copies: Floats | None = None,
    ) -> None:
        self.plan = plan
        self.batch = batch
        self.origin = origin
        self._removed = removed
        self._given_copies = copies
        self._in_place = batch.pieces(plan.in_place)

    def evaluator(self, start: int, stop: int) -> Evaluator:
        design = self.plan.design
        return Evaluator(self.batch, start, stop, design.kinds, design.state)

    @property
    def _has_copies(self) -> bool:
        rules = self.plan.design.rules
        has_rules = rules.where is not None or rules.frequencies is not None
        return has_rules or self._given_copies is not None or len(self._removed) > 0

    @property
    def reads_all_in_place(self) -> bool:
        """Whether nothing is computed for any row, so that one kernel input can serve the whole batch."""
        design = self.plan.design
        if self._has_copies or self.plan.known_levels is not None:
            return False
        for each in self.plan.computed:
            variable = each.values
            if not isinstance(variable, Node) or variable.op != "column" or variable in design.state:
                return False
            if variable not in design.categoricals or not is_stored_as_codes(self.batch.column(variable.value)):
                return False
        return True

    def _copies(self, start: int, stop: int) -> Floats | None:
        """How many times each row counts. This is the one way in which a row is left out before it is read."""
        if not self._has_copies:
            return None
        if self._given_copies is not None:
            return self._given_copies[start:stop]
        rules = self.plan.design.rules
        copies = None
        if rules.where is not None or rules.frequencies is not None:
            copies = rules.copies(self.evaluator(start, stop))

        if len(self._removed):
            first = self.origin + start
            low, high = self._removed.searchsorted([first, self.origin + stop])
            if low < high:
                if copies is None:
                    copies = np.ones(stop - start)
                copies[self._removed[low:high] - first] = 0
        return copies

    def kernel_input(self, start: int, stop: int) -> KernelInput:
        plan = self.plan
        copies = self._copies(start, stop)
        pieces = self._in_place.table
        heads = self._in_place.heads
        buffers: list[Column] = []
        levels: Levels = ()
        if plan.computed:
            buffers, levels = self._computed(start, stop, copies)
            more_pieces, more_heads = find_pieces(buffers, start)
            heads = heads + [len(pieces) + head for head in more_heads]
            pieces = np.concatenate([pieces, more_pieces])

        inputs = plan.table
        if len(pieces) != len(heads):  # some column has several chunks
            inputs = inputs.copy()
            inputs[:, columns.PIECE] = np.array([*heads, -1])[inputs[:, columns.PIECE]]

        slots = plan.no_slots
        width = len(plan.design.dense)
        if levels:
            layout = plan.design.layout(levels)
            slots = plan.slot_table(layout)
            width = layout.width
        rows = blocks.Rows(pieces, inputs, slots, _EACH_ONCE if copies is None else copies, start)
        return KernelInput(rows, copies, levels, width, buffers)

    def _computed(self, start: int, stop: int, copies: Floats | None) -> tuple[list[Column], Levels]:
        design = self.plan.design
        known = self.plan.known_levels
        rows = self.evaluator(start, stop)
        first_code = len(self.plan.computed) - len(design.categoricals)
        buffers: list[Column] = []
        levels: list[dict[Label, int]] = []
        for k, each in enumerate(self.plan.computed):
            if not isinstance(each.values, Node):
                values = product_of(each.values, rows)
                if each is design.inputs[0] and each.column is None:
                    # Another input checks these weights, once it is known whether the row is dropped anyway.
                    values = np.where(np.isfinite(values), values, 1.0)
                buffers.append(values)
                continue
            if k < first_code and each.values.op == "column":  # only its gaps matter, and it may have a million levels
                buffers.append(_nan_where_missing(self.batch.part_of_column(each.values.value, start, stop)))
                continue
            encoded = rows.levels(each.values)
            if k >= first_code:
                if known is not None:
                    encoded = encoded.recoded(known[len(levels)], self.plan.unseen_code)
                elif copies is not None:
                    encoded = encoded.only_used(copies > 0)
                levels.append(encoded.levels)
            buffers.append(encoded.codes)
        return buffers, tuple(levels)


def product_of(product: Product, rows: Evaluator) -> Floats:
    if len(product) == 1:
        ((variable, k),) = product
        return rows.columns(variable)[k]
    factors = sorted(product, key=lambda factor: (factor[0].key, factor[1]))  # the order decides the last bit
    with np.errstate(all="ignore"):
        return functools.reduce(np.multiply, (rows.columns(variable)[k] for variable, k in factors))


def _nan_where_missing(column: Column) -> Floats:
    is_missing = missing_rows(column)
    if is_missing is None:
        return np.zeros(len(column), np.float32)
    return np.where(is_missing, np.nan, 0.0)
