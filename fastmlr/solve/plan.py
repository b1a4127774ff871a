"""How the kernels are to read a design's inputs."""

from __future__ import annotations

import copy
import math

import numpy as np

from fastmlr.data.columns import READ_IN_PLACE
from fastmlr.design import rounding
from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design, Input, Layout, Levels, alone
from fastmlr.solve.tally import Tally
from fastmlr_kernels import cells, columns
from fastmlr_kernels.jit import Floats, Ints


class ReadingPlan:
    """Which of a design's inputs are read in place, and which are computed for each slice.

    Attributes:
        in_place: The names of the columns whose own buffers are read.
        computed: The other inputs.
        table: The kernels' table of inputs. Its pieces count those in place, then those computed.
        known_levels: The levels that codes are to follow, or None for each slice's own.
        unseen_code: The code of any other level: infinity makes it a fault, and NaN drops its row.
        cycles_per_row, floats_per_row: Rough costs in time and in memory, for cutting rows into slices.
    """

    def __init__(self, design: Design, drop_missing: bool) -> None:
        self.design = design
        self.drop_missing = drop_missing
        self.known_levels: Levels | None = None
        self.unseen_code = math.inf
        inputs = design.inputs
        self.in_place = tuple(dict.fromkeys(str(each.column) for each in inputs if self._is_in_place(each)))
        self.computed: list[Input] = []

        place_of_column = {name: place for place, name in enumerate(self.in_place)}
        pieces = []
        for each in inputs:
            if self._is_in_place(each):
                pieces.append(place_of_column[str(each.column)])
            elif each.values:
                pieces.append(len(self.in_place) + len(self.computed))
                self.computed.append(each)
            else:
                pieces.append(-1)
        self.table = np.zeros((len(inputs), columns.ORDERED + 1), np.int64)
        self.table[:, columns.PIECE] = pieces
        self.table[:, columns.WEIGHTED] = [each.weighted for each in inputs]
        self.table[0, columns.WEIGHTED] = True  # by the copies
        self.table[:, columns.MAY_MISS] = [drop_missing and each.column is not None for each in inputs]
        for response in design.responses:
            self.table[self._witness_of_order(response), columns.ORDERED] = True

        n_dense = len(design.dense)
        n_slots = len(design.slots)
        self.cycles_per_row = 2 * len(inputs) + n_dense**2 / 32 + n_slots * (n_slots + 2 + n_dense / 2)
        self.floats_per_row = sum(1 / 4 if isinstance(each.values, Node) else 1 for each in self.computed)
        if design.rules.frequencies is not None or design.rules.where is not None:
            self.floats_per_row += 2

        self.no_slots = np.zeros((0, cells.STRIDES), np.int64)
        self._has_coarse_kinds = rounding.has_coarse_kinds(design)
        self._last_rounding: tuple[object, Floats] | None = None

    def knowing(self, levels: Levels, unseen_code: float = math.inf) -> ReadingPlan:
        """The plan for rows whose levels are already numbered."""
        if not levels:
            return self
        plan = copy.copy(self)
        plan.known_levels = levels
        plan.unseen_code = unseen_code
        if math.isnan(unseen_code):  # it drops a row even where the level is computed, as that of a cut is
            plan.table = self.table.copy()
            plan.table[-len(levels) :, columns.MAY_MISS] = True
        return plan

    def _is_in_place(self, source: Input) -> bool:
        if isinstance(source.values, Node) or source.column is None:
            return False
        return self.design.kinds[source.column] in READ_IN_PLACE

    def _witness_of_order(self, response: Node) -> int:
        """The input whose values show whether rows have changed places. A computed one might differ in its last bit."""
        for name in columns_of(response):
            if name in self.design.input_of_column:
                return self.design.input_of_column[name]
        return self.design.input_of_product[alone(response)]

    def slot_table(self, layout: Layout) -> Ints:
        design = self.design
        table = np.zeros((len(design.slots), cells.STRIDES + len(design.categoricals)), np.int64)
        table[:, cells.FIRST_COLUMN] = layout.firsts
        table[:, cells.VALUE_ROW] = [design.input_of_product[slot.times] for slot in design.slots]
        for row, strides in enumerate(layout.strides):
            for categorical, stride in strides.items():
                table[row, cells.STRIDES + categorical] = stride
        return table

    def input_rounding(self, tally: Tally) -> Floats:
        """The relative error of each input, given what its values show.

        Without coarse columns it follows from which are whole, so it is kept: a small fit would feel its cost.
        """
        key = tally.peaks.shape, tally.precision_key
        last = self._last_rounding
        if last is not None and last[0] == key:
            return last[1]
        shown = tally.shown
        found = rounding.input_rounding(self.design, shown)
        if found.size == len(self.table) and not (self._has_coarse_kinds or shown.is_float32.any()):
            self._last_rounding = key, found
        return found
