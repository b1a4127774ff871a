"""Turn slices of a batch into kernel input, and the kernels' faults into messages."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch, find_pieces
from fastmlr.data.columns import Column, Encoded, Label, label_text
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.functions import columns_of, width
from fastmlr.design.spec import Design, Input
from fastmlr.design.syntax import Node, column_node
from fastmlr.errors import DataError, listing
from fastmlr_kernels.blocks import FAULT_INPUT, FAULT_ROW, PIECE
from fastmlr_kernels.jit import Ints

Levels = tuple[dict[Label, int], ...]
NO_ROWS = np.empty(0, np.int64)


class Wiring:
    """Which of a design's inputs are read in place, and which are computed for each slice."""

    def __init__(self, design: Design, drop_missing: bool) -> None:
        inputs = design.inputs
        self.design, self.drop_missing = design, drop_missing
        self.in_place = tuple(dict.fromkeys(str(each.column) for each in inputs if design.is_read_in_place(each)))
        self.computed = [each for each in inputs if each.values and not design.is_read_in_place(each)]
        read = {name: place for place, name in enumerate(self.in_place)}
        made = iter(range(len(read), len(read) + len(self.computed)))
        places = [
            read[str(each.column)] if design.is_read_in_place(each) else next(made) if each.values else -1
            for each in inputs
        ]
        flags = [(each.weighted, drop_missing and each.column is not None) for each in inputs]
        self.table = np.array([(place, *flag) for place, flag in zip(places, flags, strict=True)], np.int64)
        self.without_levels = None if design.categoricals else design.layout(())
        # Rough costs, for cutting the rows into slices.
        dense, slots = len(design.dense), len(design.slots)
        self.cycles_per_row = 2 * len(inputs) + dense**2 / 32 + slots * (slots + 2 + dense / 2)
        self.n_copied = sum(1 / 4 if isinstance(each.values, Node) else 1 for each in self.computed)


class KernelInput(NamedTuple):
    arguments: tuple[Ints, Ints, Ints, Ints]  # READER_ARGUMENTS
    levels: Levels
    width: int
    buffers: list[Column]  # what the pieces point into


class Feed:
    """A batch whose row 0 is at position `origin` of the source, less the `removed` positions."""

    def __init__(self, wiring: Wiring, batch: Batch, origin: int, removed: Ints = NO_ROWS) -> None:
        self.wiring, self.batch, self.origin = wiring, batch, origin
        self._removed = removed - origin if len(removed) else removed
        self._pieces, self._heads = batch.pieces(wiring.in_place)

    def without(self, removed: Ints) -> Feed:
        return Feed(self.wiring, self.batch, self.origin, removed)

    def evaluator(self, start: int, stop: int) -> Evaluator:
        return Evaluator(self.batch, start, stop, self.wiring.design.kinds, self.wiring.design.state)

    def slice(self, start: int, stop: int, known: Levels | None = None, unseen: float = math.inf) -> KernelInput:
        """Codes follow the `known` levels, with `unseen` for any other, or else the slice's own."""
        wiring, pieces, heads = self.wiring, self._pieces, self._heads
        buffers: list[Column] = []
        levels: list[dict[Label, int]] = []
        if wiring.computed:
            rows, first_code = (self.evaluator(start, stop), len(wiring.computed) - len(wiring.design.categoricals))
            for k, source in enumerate(wiring.computed):
                if not isinstance(source.values, Node):
                    parts = sorted(source.values, key=lambda part: (part[0].key, part[1]))
                    with np.errstate(all="ignore"):
                        buffers.append(functools.reduce(np.multiply, (rows.columns(v)[j] for v, j in parts)))
                    continue
                encoded = rows.levels(source.values)
                if k >= first_code:
                    encoded = encoded if known is None else recoded(encoded, known[len(levels)], unseen)
                    levels.append(encoded.levels)
                buffers.append(encoded.codes)
            more, more_heads = find_pieces(buffers, start)
            pieces, heads = (np.concatenate([pieces, more]), heads + [len(pieces) + head for head in more_heads])
        inputs = wiring.table
        if len(pieces) != len(heads):
            inputs = inputs.copy()
            inputs[:, PIECE] = np.array([*heads, -1])[inputs[:, PIECE]]
        slots, total = wiring.without_levels or wiring.design.layout([len(each) for each in levels])
        arguments = pieces, inputs, self._removed, slots
        return KernelInput(arguments, tuple(levels), total, buffers)

    def fault(self, tally: Ints, known: Levels | None = None, positions: Ints | None = None) -> DataError:
        """Say what was wrong with the input and row at which a kernel stopped."""
        design, row = self.wiring.design, int(tally[FAULT_ROW])
        source, rows = design.inputs[tally[FAULT_INPUT]], self.evaluator(row, row + 1)
        place = f"in row {self.origin + row if positions is None else positions[row]} (counting from 0)"
        variables = [source.values] if isinstance(source.values, Node) else [node for node, _ in source.values]
        is_own_level = isinstance(source.values, Node) and source.column
        values = {
            name: _value_of(variables[0] if is_own_level else column_node(name), design, rows)
            for name in columns_of(*variables)
        }
        for name, value in values.items():
            if value is None:
                return DataError(f"Column {name!r} is missing {place}. Use missing='drop' to leave out such rows.")
            if isinstance(value, float) and math.isinf(value):
                return DataError(f"Column {name!r} is infinite {place}.")
        if tally[FAULT_INPUT] == 0:
            return DataError(f"The weights {design.weights!r} are negative {place}: {values[str(design.weights)]}.")
        is_coded = source.values in design.categoricals
        if known and is_coded and (level := _value_of(variables[0], design, rows)) is not None:
            seen = listing(map(label_text, known[design.categoricals.index(variables[0])]))
            return DataError(
                f"{variables[0].label!r} has the level {label_text(level)!r} {place}, which the model has not "
                f"seen. Its levels are {seen}. Use unseen='null' to get NaN for such rows."
            )
        given = ", ".join(f"{name} = {label_text(value)}" for name, value in values.items() if value is not None)
        return DataError(f"{describe(source)} is not a finite number {place}, where {given}.")


def describe(source: Input) -> str:
    if isinstance(source.values, Node):
        return source.values.label
    return ":".join(sorted(node.label + f"[{k + 1}]" * (width(node) > 1) for node, k in source.values))


def _value_of(variable: Node, design: Design, row: Evaluator) -> Label | None:
    if not design.is_categorical(variable):
        value = float(row.columns(variable)[0][0])
        return None if math.isnan(value) else value
    encoded = row.levels(variable)
    code = encoded.looked_up(list(range(len(encoded.levels))))[0]
    return None if math.isnan(code) else list(encoded.levels)[int(code)]


def recoded(encoded: Encoded, known: dict[Label, int], unseen: float) -> Encoded:
    if list(encoded.levels) == list(known):
        return Encoded(encoded.codes, known)
    codes: dict[Label, float] = {label_text(label): code for code, label in enumerate(known)}
    codes.update({label: code for code, label in enumerate(known)})
    found: Sequence[float] = [codes.get(label, codes.get(label_text(label), unseen)) for label in encoded.levels]
    return Encoded(encoded.looked_up(list(found)), known)
