"""Isolated rows: those of leverage 1. The fit passes through such a row whatever its response, so it shows no error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastmlr.model.phrases import MOST_NAMED, counted, first_few
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import OwnRows
from fastmlr.solve.sample import Sample

_LEAST_SLACK = 1e-10
NEARLY_FULL_LEVERAGE = 1 - 1e-5  # whatever the rounding, no leverage below this is taken as 1


def full_leverage(factor: Factor) -> float:
    """The computed leverage above which a row's leverage is 1, allowing for this factor's rounding."""
    sizes = np.linalg.norm(factor.root()[:, :-1], axis=0)
    cancellation = (np.abs(factor.inverse_root()) @ sizes).max(initial=0.0)
    pivot_error = factor.errors[:-1][factor.estimable].max(initial=0.0)
    return float(full_leverage_of(pivot_error, cancellation))


def full_leverage_of(pivot_error: Any, cancellation: Any) -> Any:
    """From the largest relative error of a pivot, and the most by which a whitened value's parts exceed it."""
    slack = _LEAST_SLACK + 10 * pivot_error + 16 * sys.float_info.epsilon * cancellation
    return np.maximum(1 - slack, NEARLY_FULL_LEVERAGE)


class IsolatedRows(NamedTuple):
    """How many rows have leverage 1, and the positions of the first few, if the source has a fixed order."""

    n_rows: int
    positions: tuple[int, ...]

    @classmethod
    def at(cls, positions: Iterable[int], sample: Sample) -> IsolatedRows:
        """From the positions that a pass saw, in whatever order its rows came."""
        found = sorted(map(int, positions))
        if not sample.rows.keeps_order:
            return cls(len(found), ())
        return cls(len(found), tuple(found[:MOST_NAMED]))

    def statement(self) -> str:
        """Such as "Rows 3, 17 have leverage 1", without a full stop."""
        if not self.positions:
            subject = counted(self.n_rows, "row")
        elif self.n_rows == 1:
            subject = f"Row {self.positions[0]}"
        else:
            subject = f"Rows {first_few(self.positions, self.n_rows)}"
        verb = "has" if self.n_rows == 1 else "have"
        return f"{subject} {verb} leverage 1"


def find_isolated_rows(sample: Sample, factor: Factor) -> IsolatedRows:
    """By a pass of its own, in any order."""
    full = full_leverage(factor)
    wanted = Wanted(quadratic={"leverage": factor.inverse_root()})
    rows = OwnRows(sample, sample.design.formula, factor, wanted, ordered=False)
    found = rows.map(lambda used: used.positions[used["leverage"] > full])
    return IsolatedRows.at(np.concatenate(list(found)), sample)
