"""Which rows count, and for how much: weights, frequencies and a condition."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column, Kind
from fastmlr.data.sources import Source
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import COMPARISONS, Node
from fastmlr.errors import DataError, FastmlrError
from fastmlr_kernels.jit import Floats


class RowRules(NamedTuple):
    """Expressions over a source's columns."""

    weights: Node | None = None
    frequencies: Node | None = None
    where: Node | None = None

    @property
    def expressions(self) -> tuple[Node, ...]:
        return tuple(node for node in self if node is not None)

    @property
    def amounts(self) -> tuple[Node, ...]:
        """The weights and frequencies. A row that lacks one of their columns is incomplete."""
        return tuple(node for node in (self.weights, self.frequencies) if node is not None)

    def chosen(self, rows: Evaluator) -> NDArray[np.bool_] | None:
        """Whether each row meets the condition, if there is one. A missing condition is false."""
        if self.where is None:
            return None
        (truth,) = rows.columns(self.where)
        is_true = truth == 1
        if not self.where.is_condition and not (is_true | (truth == 0) | np.isnan(truth)).all():
            raise DataError(f"where={self.where.text!r} is not true or false in each row. Compare it, as in 'x > 0'.")
        return is_true

    def copies(self, rows: Evaluator) -> Floats | None:
        """How many times each row counts, or None if each counts once.

        A row whose frequency is missing counts once here, so that it is then dropped as incomplete.
        """
        chosen = self.chosen(rows)
        if self.frequencies is None:
            return None if chosen is None else chosen.astype(np.float64)
        (frequencies,) = rows.columns(self.frequencies)
        copies = np.where(np.isnan(frequencies), 1.0, frequencies)
        return copies if chosen is None else np.where(chosen, copies, 0.0)

    def narrowed(self, source: Source, kinds: Mapping[str, Kind]) -> Source:
        """The source, passing over parts in which no row can meet the condition, and a file's empty rows."""
        if self.where is None:
            return without_empty_rows(source)
        return source.skipping(functools.partial(_may_hold, self.where, kinds))


def without_empty_rows(source: Source) -> Source:
    """The source, passing over the rows of a text file that have only separators."""
    if source.traits.is_text:
        return source.skipping(_without_a_condition)
    return source


def _without_a_condition(extremes: Mapping[str, Column]) -> bool:
    return True


class _Possible(NamedTuple):
    true: bool
    false: bool


_EITHER = _Possible(True, True)
_SIGNS_THAT_HOLD = {"<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}, "==": {0}, "!=": {-1, 1}}


def _may_hold(condition: Node, kinds: Mapping[str, Kind], extremes: Mapping[str, Column]) -> bool:
    """Whether the condition can be true of a row, given the least and greatest values of some columns."""
    rows = Evaluator(Batch(extremes, 2), 0, 2, kinds, {})
    try:
        return _possible(condition, rows, frozenset(extremes)).true
    except FastmlrError:  # reading the rows will say what is wrong
        return True


def _possible(node: Node, extremes: Evaluator, known: frozenset[str]) -> _Possible:
    """Which of true and false a condition can be, in rows whose values lie within the extremes or are missing."""
    if node.op in ("!", "&", "|"):
        sides = [_possible(side, extremes, known) for side in node.args]
        if node.op == "!":
            return _Possible(sides[0].false, sides[0].true)
        if node.op == "&":
            return _Possible(all(side.true for side in sides), any(side.false for side in sides))
        return _Possible(any(side.true for side in sides), all(side.false for side in sides))

    if node.op == "%in%":
        value, options = node.args
        is_any_within = any(0 in _possible_signs(value, option, extremes, known) for option in options.args)
        return _Possible(is_any_within, True)  # it is false of a missing value
    if node.op in COMPARISONS:
        signs = _possible_signs(node.args[0], node.args[1], extremes, known)
        holding = _SIGNS_THAT_HOLD[node.op]
        return _Possible(bool(signs & holding), bool(signs - holding))
    if node.op == "column" and node.value in known:
        least, greatest = extremes.columns(node)[0]
        return _Possible(not greatest < 1, not least > 0)
    return _EITHER


def _possible_signs(left: Node, right: Node, extremes: Evaluator, known: frozenset[str]) -> set[int]:
    """The signs that left - right can have. Only a bare column against a constant rules any out."""
    every_sign = {-1, 0, 1}
    columns = columns_of(left, right)
    is_simple = (left.op == "column" and not columns_of(right)) or (right.op == "column" and not columns_of(left))
    if not is_simple or columns[0] not in known:
        return every_sign
    signs = extremes.comparison_sign(left, right)
    if np.isnan(signs).any():
        return every_sign
    return set(range(int(signs.min()), int(signs.max()) + 1))
