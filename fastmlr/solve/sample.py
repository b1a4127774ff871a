"""A scope's rows, summarised: all that its submodels share."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import Label
from fastmlr.design.coding import Coding, ColumnFinder, code, natural_order, order_levels
from fastmlr.design.formula import Formula
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.errors import DataError, FastmlrError
from fastmlr.solve import faults
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.effects.absorbed import Absorbed
from fastmlr.solve.effects.level_sums import LevelSums
from fastmlr.solve.factor import Factor
from fastmlr.solve.lazy import lazy
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import Rows
from fastmlr.solve.running_total import unshifted


class Settings(NamedTuple):
    method: str = "auto"
    drop_missing: bool = True
    threads: int | None = None


class RowUpdate(NamedTuple):
    """How to get a factor from that of the sample before a few rows came (sign 1) or went (sign -1)."""

    before: Factor
    rows: list[CrossProduct]  # one for each row, in the shift and layout of `before`
    sign: int


class ColumnSummary(NamedTuple):
    """Of a column of the data as it is, over the observations used, without weights."""

    mean: float
    least: float
    most: float


class Sample:
    """The cross-product of a scope's columns, and what follows from it. It is never modified."""

    def __init__(
        self,
        plan: ReadingPlan,
        cross: CrossProduct,
        rows: Rows,
        settings: Settings,
        update: RowUpdate | None = None,
        absorbed: Absorbed | None = None,
    ) -> None:
        faults.require_usable(cross, plan.design)
        self.plan = plan
        self.design = plan.design
        self.cross = cross
        self.rows = rows
        self.settings = settings
        self._update = update
        self.absorbed = absorbed
        self.absorbed_rank = 0 if absorbed is None else absorbed.rank

    @classmethod
    def absorbing(cls, plan: ReadingPlan, sums: LevelSums, rows: Rows, settings: Settings) -> Sample:
        """That of a formula with absorbed effects, which this solves."""
        faults.require_usable(sums.cross, plan.design)
        return cls(plan, sums.cross, rows, settings, absorbed=Absorbed(sums, plan.design, settings.threads))

    def require_leverage(self, purpose: str, advice: str = "") -> None:
        if self.absorbed is not None and not self.absorbed.has_leverage:
            raise FastmlrError(
                f"{purpose} needs each row's leverage, which is out of reach: beyond the largest absorbed factor, "
                f"there are too many levels or combinations. {advice}".rstrip()
            )

    @lazy
    def factor(self) -> Factor:
        """That of the whole scope."""
        coding = self.coding(self.design.formula)
        if self._update is None:
            return Factor.of(self.framed, coding)
        return self._update.before.with_rows(self.framed, coding, self._update.rows, self._update.sign)

    @property
    def framed(self) -> CrossProduct:
        """The cross-product that the models use: only an intercept can absorb a shift."""
        if self.absorbed is not None:
            return self.absorbed.within
        return self.cross if self.design.formula.intercept else self._unshifted

    @lazy
    def _unshifted(self) -> CrossProduct:
        return unshifted(self.cross, self.design)

    @lazy
    def finder(self) -> ColumnFinder:
        return ColumnFinder(self.design, self.cross.levels)

    def columns_of_levels(self, variable: Node) -> dict[Label, int]:
        number = self.design.categoricals.index(variable)
        first = self.finder.layout.firsts[number]  # each categorical's own slot comes first, in their order
        return {label: first + code for code, label in enumerate(self.cross.levels[number])}

    def _used_levels(self) -> dict[Node, dict[Label, int]]:
        weights = self.cross.sums_of_squares.tolist()
        found = {}
        for variable, places in zip(self.design.categoricals, self.cross.levels, strict=True):
            columns = self.columns_of_levels(variable)
            found[variable] = {label: place for label, place in places.items() if weights[columns[label]] > 0}
        return found

    @lazy
    def levels(self) -> dict[Node, list[Label]]:
        """The levels of each categorical that occur in the rows used, base first."""
        return {variable: order_levels(self.design, variable, used) for variable, used in self._used_levels().items()}

    def _counts(self, variable: Node, levels: list[Label]) -> dict[Label, int]:
        columns = self.columns_of_levels(variable)
        n_dense = len(self.design.dense)
        return {level: int(self.cross.cell_counts[columns[level] - n_dense]) for level in levels}

    def counts_in_natural_order(self) -> dict[Node, dict[Label, int]]:
        """As `level_counts`, but before any base is chosen."""
        found = {}
        for variable, used in self._used_levels().items():
            found[variable] = self._counts(variable, natural_order(self.design, variable, used))
        return found

    @lazy
    def level_counts(self) -> dict[Node, dict[Label, int]] | None:
        """The observations of each level. None for a weighted model from a file of format 1, which lacks them."""
        if np.isnan(self.cross.cell_counts).any():
            return None
        return {variable: self._counts(variable, levels) for variable, levels in self.levels.items()}

    def column_summary(self, name: str) -> ColumnSummary:
        """Of a column that the scope uses as a number."""
        place = self.design.input_of_column[name]
        tally = self.cross.tally
        shown = tally.shown
        mean = tally.totals[place] / tally.n_observations
        if math.isnan(mean):
            raise DataError(
                f"This needs the mean and range of {name!r}, which a model saved in format 1 does not hold. "
                "Fit it again."
            )
        return ColumnSummary(float(mean), float(shown.least[place]), float(shown.most[place]))

    def coding(self, formula: Formula) -> Coding:
        """The columns of a formula whose terms are among the scope's."""
        coding = self._coding(formula)
        if self.absorbed is None:
            return coding
        return coding._replace(rounding=coding.rounding * self.absorbed.shrinkage[coding.columns])

    def _coding(self, formula: Formula) -> Coding:
        rounding = self.plan.input_rounding(self.cross.tally)
        if formula is self.design.formula and not self.design.categoricals:
            return _numeric_coding(self.design, rounding.tobytes())
        return code(formula, self.design, self.levels, self.finder, rounding)


@functools.lru_cache(maxsize=64)
def _numeric_coding(design: Design, input_rounding: bytes) -> Coding:
    """Without levels only the rounding depends on the rows, and it seldom differs."""
    return code(design.formula, design, {}, ColumnFinder(design, ()), np.frombuffer(input_rounding))
