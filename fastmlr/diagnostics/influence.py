"""`influence`: how much each row moves the fit."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastmlr.diagnostics import leaving_out
from fastmlr.diagnostics.leaving_out import CANCELS, Columns, LeftOut
from fastmlr.errors import require_choice, require_count
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.limits import require_room_for
from fastmlr.model.model import Model
from fastmlr.model.statistics import mean_square
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats, Ints

# The columns of the table, each of which `_Measures` must compute. The second kind are NaN at leverage 1.
_OF_THE_FIT = ("fitted", "residual", "leverage")
_OF_LEAVING_OUT = ("loo_residual", "standardized", "studentized", "cooks_d", "dffits", "covratio")
_NO_ROWS = np.empty(0, np.int64)


class _SliceMeasures(NamedTuple):
    columns: Columns
    isolated: Ints  # places in the columns: of rows whose leverage is surely 1
    doubtful: Ints  # and of rows that need a refit


def _power(values: Floats, exponent: int) -> Floats:
    """By squaring, since NumPy's own would take as long as all the other measures together."""
    if exponent <= 2:
        return values**exponent
    result = np.square(_power(values, exponent // 2))
    if exponent % 2:
        result *= values
    return result


class _Measures:
    """The formulas, with the model's constants. It has no rows, so that it can be sent to a worker."""

    def __init__(self, model: Model, dfbetas: bool) -> None:
        factor = model.factor
        self._rss = factor.rss
        self._rank = model.rank
        self._df = model.df_resid
        self._sigma = math.nan if model.is_perfect else model.sigma
        self._unit_variances = factor.variances

        self.beta_names: tuple[str, ...] = ()
        linear = {}
        if dfbetas:
            self.beta_names = tuple(f"dfbetas[{name}]" for name in model.names)
            linear["pull"] = factor.inverse_root(shifted=False).T @ factor.inverse_root()  # inv(X'X) x
        self.names = (*_OF_THE_FIT, *_OF_LEAVING_OUT, *self.beta_names)
        self.wanted = Wanted(linear, {"leverage": factor.inverse_root()}, fitted=True, cell_shares=True)

    def _of(self, row: LeftOut, coefficient_changes: Floats | None) -> Columns:
        sigma_without = np.sqrt(mean_square(row.rss_without, self._df - 1))
        sigma_ratio = sigma_without / self._sigma
        residual = row.weighted_residuals / row.root_weights
        standardized = row.weighted_residuals / (self._sigma * np.sqrt(row.rest))
        studentized = standardized / sigma_ratio
        odds = row.leverage / row.rest
        columns = {
            "residual": residual,
            "leverage": row.leverage,
            "loo_residual": residual / row.rest,
            "standardized": standardized,
            "studentized": studentized,
            "cooks_d": standardized**2 * odds / self._rank,
            "dffits": studentized * np.sqrt(odds),
            "covratio": _power(sigma_ratio, 2 * self._rank) / row.rest,
        }
        if coefficient_changes is not None:
            dfbetas = coefficient_changes / np.sqrt(self._unit_variances[:, None])
            dfbetas /= self._sigma * sigma_ratio
            columns.update(zip(self.beta_names, dfbetas, strict=True))
        return columns

    def in_closed_form(self, used: UsedRows) -> _SliceMeasures:
        errors = used.weighted_residuals
        leverage = used.leverage
        rest = 1 - leverage
        rss_without = self._rss - errors**2 / rest

        cancels = rest < CANCELS
        if self._df > 1 and self._rss > 0:
            cancels |= rss_without < CANCELS * self._rss
        isolated = doubtful = _NO_ROWS
        if cancels.any():
            is_isolated = leaving_out.is_alone_in_a_cell(used) | (self._df == 0)
            isolated = np.flatnonzero(cancels & is_isolated)
            doubtful = np.flatnonzero(cancels & ~is_isolated)
            leverage[isolated] = 1
            rest[isolated] = np.nan
            rss_without[isolated] = np.nan

        changes = used["pull"] * (errors / rest) if self.beta_names else None
        columns = self._of(LeftOut(used.root_weights, errors, leverage, rest, rss_without), changes)
        return _SliceMeasures({"row": used.positions, "fitted": used.fitted, **columns}, isolated, doubtful)

    def mend(self, model: Model, columns: Columns, place: int) -> bool:
        """Overwrite one row's measures with those of a refit. Returns whether its leverage proved to be 1."""
        refit = leaving_out.refit_without(model, int(columns["row"][place]))
        if refit is None:
            columns["leverage"][place] = 1
            for name in (*_OF_LEAVING_OUT, *self.beta_names):
                columns[name][place] = np.nan
            return True
        changes = (model.factor.coefficients - refit.coefficients)[:, None] if self.beta_names else None
        with np.errstate(all="ignore"):
            for name, (value,) in self._of(refit.left_out, changes).items():
                columns[name][place] = value
        return False


def _of_every_row(model: Model, measures: _Measures) -> Columns:
    names = ("row", *measures.names)
    doubtful_positions: list[int] = []

    def fill(used: UsedRows, out: Floats) -> None:
        found = measures.in_closed_form(used)
        for name, target in zip(names, out, strict=True):
            target[:] = found.columns[name]
        doubtful_positions.extend(found.columns["row"][found.doubtful])

    gathered = model.own_rows(measures.wanted, ordered=True).gather(len(names), fill)
    columns: Columns = dict(zip(names, gathered, strict=True))
    columns["row"] = columns["row"].astype(np.int64)
    for position in doubtful_positions:
        measures.mend(model, columns, int(columns["row"].searchsorted(position)))
    return columns


def _largest(values: Floats, count: int) -> Ints:
    """The places of the values of the largest size, in order. NaN is the least, and a tie goes to the earlier."""
    sizes = np.fmax(np.abs(values), -1.0)
    candidates = np.arange(len(sizes))
    if count < len(sizes):
        candidates = np.flatnonzero(sizes >= np.partition(sizes, -count)[-count])
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:count]]


def _contenders(model: Model, measures: _Measures, by: str, count: int) -> Columns:
    """In the source's order, with `is_isolated`: every row of leverage 1, and the `count` largest of the others."""

    def pruned(columns: Columns) -> Columns:
        is_kept = columns["is_isolated"] | columns["is_doubtful"]
        is_kept[_largest(columns[by], count + int(is_kept.sum()))] = True
        return leaving_out.chosen(columns, np.flatnonzero(is_kept))

    def of_slice(used: UsedRows) -> Columns:
        columns, isolated, doubtful = measures.in_closed_form(used)
        for name, places in ("is_isolated", isolated), ("is_doubtful", doubtful):
            columns[name] = np.zeros(len(used), bool)
            columns[name][places] = True
        return pruned(columns)

    rows = model.own_rows(measures.wanted, ordered=True)
    columns = leaving_out.joined_parts(rows.reduce(of_slice, lambda a, b: pruned(leaving_out.joined(a, b))))
    for place in np.flatnonzero(columns["is_doubtful"]).tolist():
        columns["is_isolated"][place] = measures.mend(model, columns, place)
    return columns


def _notes(has_isolated_rows: bool) -> list[str]:
    if not has_isolated_rows:
        return []
    return ["A row of leverage 1 has no finite influence: without it, some coefficient has no estimate."]


def _table(columns: Columns, measures: _Measures, places: Ints) -> Table:
    notes = _notes(bool(columns["is_isolated"][places].any()))
    return Table({name: columns[name][places] for name in ("row", *measures.names)}, notes)


def largest_cooks_distances(model: Model, count: int) -> Table:
    """As `influence(top=count)`, but with the rows of leverage 1 passed over."""
    measures = _Measures(model, dfbetas=False)
    columns = _contenders(model, measures, "cooks_d", count)
    others = np.flatnonzero(~columns["is_isolated"])
    return _table(columns, measures, others[_largest(columns["cooks_d"][others], count)])


def influence(fit: Fit, *, top: int | None = None, by: str = "cooks_d", dfbetas: bool = False) -> Table:
    """Measure what leaving out each row would change. With frequencies, one copy of the row leaves.

    Args:
        fit: The model, whose rows are read again.
        top: Keep only this many rows, in bounded memory: those where the column `by` is largest in size.
            Where it is NaN because the leverage is 1, the row comes first.
        by: Any column but `row`.
        dfbetas: Add `dfbetas[name]` for each coefficient.

    Returns:
        `row fitted residual leverage loo_residual standardized studentized cooks_d dffits covratio` for each row
        used. `row` is its position in the source, as `drop_rows` takes it. Where the leverage is 1, the columns
        from `loo_residual` on are NaN.

    Raises:
        RowsUnavailableError: If the rows are gone, have changed, or come back in another order.
        FastmlrError: If `dfbetas` for every row would take over 4 GB.

    Example:
        >>> import fastmlr as fm
        >>> worst = fm.influence(fm.lm("log(claim_cost) ~ power", "examples/motor.csv"), top=2)
        >>> worst["row"].tolist(), worst["cooks_d"].round(3).tolist()
        ([694, 510], [0.03, 0.018])
    """
    model = model_of(fit, "influence", takes_effects=True)
    model.sample.require_leverage("influence")
    if top is not None:
        require_count("top", top)
    if dfbetas:
        n_rows = min(model.sample.cross.n_used, top or math.inf)
        what = f"dfbetas for {n_rows:,} rows and {len(model.names):,} coefficients"
        require_room_for(int(n_rows) * len(model.names), what, "Keep the most influential rows, with top=.")
    measures = _Measures(model, bool(dfbetas))
    require_choice("by", by, measures.names)
    if top is None:
        columns = _of_every_row(model, measures)
        return Table(columns, _notes(columns["leverage"].max() == 1))

    columns = _contenders(model, measures, by, top)
    sizes = np.where(columns["is_isolated"] & np.isnan(columns[by]), np.inf, columns[by])
    return _table(columns, measures, _largest(sizes, top))
