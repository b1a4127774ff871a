"""What leaving out each row would change."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fastmlr.design.spec import ONE
from fastmlr.errors import require_choice, require_count
from fastmlr.model.fit import Fit, require_fit
from fastmlr.model.prediction import fitted_forms
from fastmlr.model.statistics import ratio
from fastmlr.solve import changes
from fastmlr.solve.per_row import Used, evaluate, gather_own_rows, own_forms, reduce_own_rows
from fastmlr.solve.slices import pick
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats, Ints

COLUMNS = (
    "row",
    "fitted",
    "residual",
    "leverage",
    "loo_residual",
    "standardized",
    "studentized",
    "cooks_d",
    "dffits",
    "covratio",
)
ROW, FITTED, RESIDUAL, LEVERAGE, LOO, STANDARDIZED, STUDENTIZED, COOKS, DFFITS, COVRATIO = range(len(COLUMNS))
_CANCELS = 1e-6  # a difference that leaves less than this share has lost too many digits


class _Measures:
    """The closed forms. Small, and without rows, so that it can be sent to a worker."""

    def __init__(self, fit: Fit, dfbetas: bool) -> None:
        factor, root = fit._factor, fit._factor.inverse_root()
        self.rss, self.rank, self.df, self.sigma = fit.rss, fit.rank, fit.df_resid, fit.sigma
        self.n_betas = len(factor.estimable) * dfbetas
        # From a whitened row to the change in each coefficient, in its own standard errors.
        self.to_betas = factor.inverse_root(shifted=False).T / np.sqrt(factor.variances)[:, None]
        self.forms, shares = fitted_forms(fit, [root] * dfbetas, [root]), _cell_shares(fit)
        self.forms.linear = np.vstack([self.forms.linear, shares])
        self.n_shares = len(shares)

    def write(self, out: Floats, root: Floats, weighted: Floats, rest: Floats, rss_without: Floats) -> Floats:
        """Fill from sqrt(w), the weighted residual and 1 - leverage. Returns sigma without each row."""
        sigma_without = np.sqrt(rss_without / (self.df - 1 if self.df > 1 else np.nan))
        scaled, odds = weighted / np.sqrt(rest), out[LEVERAGE] / rest
        np.divide(weighted, root, out[RESIDUAL])
        np.divide(out[RESIDUAL], rest, out[LOO])
        np.divide(scaled, self.sigma or np.nan, out[STANDARDIZED])
        np.divide(scaled, sigma_without if self.sigma else np.nan, out[STUDENTIZED])
        np.multiply(out[STANDARDIZED] ** 2, odds / self.rank, out[COOKS])
        np.multiply(out[STUDENTIZED], np.sqrt(odds), out[DFFITS])
        np.divide((sigma_without / self.sigma) ** (2 * self.rank), rest, out[COVRATIO])
        return sigma_without

    def cancellations(self, used: Used) -> tuple[Floats, Floats, Ints, Ints]:
        """(1 - leverage, RSS without each row, the rows of leverage 1, and those whose closed form cancels)."""
        root, weighted, rest = used.values[0], used.values[1], 1 - used.values[-1]
        rss_without, least_rss = (
            self.rss - weighted * weighted / rest,
            _CANCELS * self.rss if self.df > 1 and self.rss else -np.inf,
        )
        if not (suspects := np.flatnonzero((rest < _CANCELS) | (rss_without < least_rss))).size:
            return rest, rss_without, suspects, suspects
        shares = used.values[-1 - self.n_shares : -1, suspects] * root[suspects]
        is_alone = (shares > 1 - 1e-14).any(axis=0) | (self.df == 0)
        rest[suspects[is_alone]] = rss_without[suspects[is_alone]] = np.nan
        return rest, rss_without, suspects[is_alone], suspects[~is_alone]

    def fill(self, used: Used, out: Floats) -> None:
        """A row whose closed form cancels is marked by a negative ROW: -1 - position."""
        (root, weighted, mean), (rest, rss_without, alone, cancelled) = used.values[:3], self.cancellations(used)
        out[ROW], out[LEVERAGE] = used.positions, used.values[-1]
        out[LEVERAGE, alone], out[ROW, cancelled] = 1, -1 - out[ROW, cancelled]
        np.divide(mean, root, out[FITTED])
        sigma_without = self.write(out, root, weighted, rest, rss_without)
        if self.n_betas:
            out[len(COLUMNS) :] = self.to_betas @ used.values[3 : 3 + self.rank] * (weighted / rest / sigma_without)

    def with_weights(self, used: Used) -> Floats:
        """The measures, then the weight."""
        out = np.empty((len(COLUMNS) + self.n_betas + 1, used.values.shape[1]))
        self.fill(used, out[:-1])
        out[-1] = used.values[0] ** 2
        return out


def _cell_shares(fit: Fit) -> Floats:
    """For each categorical term, the form whose value times sqrt(w) is the row's share of its cell's weight.

    A row alone in its cell has leverage 1, which a refit would only confirm.
    """
    design, cross = fit._sample.design, fit._factor.cross
    slots = [s for s, slot in enumerate(design.slots) if slot.times == ONE and slot.categoricals in fit._formula.terms]
    forms, weights = np.zeros((len(slots), len(cross.noise))), cross.gram[0].diagonal()
    for form, s in zip(forms, slots, strict=True):
        table = design.layout([len(each) for each in cross.levels])[0]
        cells = design.cells(table, s, [range(len(each)) for each in cross.levels])
        form[cells] = 1 / np.where(weights[cells] > 0, weights[cells], np.inf)
    return forms


def _refit(fit: Fit, measures: _Measures, out: Floats) -> None:
    """Redo the marked rows of `out` by fitting without each."""
    for k in np.flatnonzero(out[ROW] < 0).tolist():
        position, own = int(-1 - out[ROW, k]), out[:, k : k + 1]
        own[ROW] = position
        sample = changes.drop_rows(fit._sample, [position])
        if (without := fit._classical(sample, fit._formula)).rank < fit.rank:
            own[LEVERAGE], own[LOO : len(COLUMNS) + measures.n_betas] = 1, np.nan
            continue
        (row,) = pick(sample.wiring, sample.rows.batches(sample.design), np.array([position]))
        forms = own_forms(without._factor, quadratic=[without._factor.inverse_root()])
        root, weighted_loo, odds = evaluate(row, forms)[0]
        own[LEVERAGE] = odds / (1 + odds)
        with np.errstate(all="ignore"):
            sigma = measures.write(own, root, weighted_loo / (1 + odds), 1 / (1 + odds), np.array([without.rss]))
            if measures.n_betas:
                change = fit._factor.coefficients - without._factor.coefficients
                out[len(COLUMNS) :][: measures.n_betas, k] = change / (sigma * np.sqrt(fit._factor.variances))


def _largest(values: Floats, by: int, count: int) -> Floats:
    """The `count` rows of the largest size, in order, and any that are marked."""
    sizes = np.where(values[ROW] < 0, np.inf, np.fmax(np.abs(values[by]), -1.0))
    count += int((values[ROW] < 0).sum())
    chosen = (
        np.flatnonzero(sizes >= np.partition(sizes, -count)[-count]) if count < len(sizes) else np.arange(len(sizes))
    )
    return values[:, chosen[np.argsort(-sizes[chosen], kind="stable")[:count]]]


def _joined(parts: list[tuple[int, Floats]]) -> Floats:
    for origin, part in parts:
        part[ROW] += np.where(part[ROW] < 0, -origin, origin)
    return np.hstack([part for _, part in parts])


def influence(fit: Fit, *, top: int | None = None, by: str = "cooks_d", dfbetas: bool = False) -> Table:
    """`row fitted residual leverage loo_residual standardized studentized cooks_d dffits covratio`.

    There is a row for each row used, and `row` is its position in the source, as `drop_rows` takes it.
    Where the leverage is 1, the columns from `loo_residual` on are NaN.

    Args:
        top: Keep only this many, the largest in size of the column `by` first. Memory is then bounded.
        dfbetas: Add `dfbetas[name]` for each coefficient.
    """
    require_fit(fit, "influence")
    measures = _Measures(fit, dfbetas)
    names = (*COLUMNS, *(f"dfbetas[{name}]" for name in fit._factor.coding.names if dfbetas))
    require_choice("by", by, names[1:])
    if top is None:
        out = gather_own_rows(fit._sample, fit._factor, measures.forms, len(names), measures.fill)
        _refit(fit, measures, out)
    else:
        require_count("top", top)
        largest = functools.partial(_largest, by=names.index(by), count=top)
        parts = reduce_own_rows(
            fit._sample,
            fit._factor,
            measures.forms,
            lambda used: largest(measures.with_weights(used)),
            lambda a, b: largest(np.hstack([a, b])),
        )
        _refit(fit, measures, out := _joined(parts))
        out = largest(out)[:-1]
    return Table(dict(zip(names, out, strict=True)) | {"row": out[ROW].astype(np.int64)})


class Press(NamedTuple):
    """The weighted sum of squared leave-one-out residuals, and the R² that it gives."""

    press: float
    predicted_r2: float


def press(fit: Fit) -> Press:
    """The error of predicting each row from all the others. It is NaN if some row has leverage 1."""
    require_fit(fit, "press")
    measures = _Measures(fit, False)

    def summed(used: Used) -> Floats:
        """The marked rows, and one that stands for the rest."""
        rest, _, _, cancelled = measures.cancellations(used)
        weighted_loo, out = used.values[1] / rest, np.zeros((len(COLUMNS) + 1, len(cancelled) + 1))
        weighted_loo[cancelled] = 0
        out[LOO, -1], out[-1, -1] = 1, np.einsum("i,i", weighted_loo, weighted_loo)
        if len(cancelled):
            out[ROW, :-1], out[-1, :-1] = -1 - used.positions[cancelled], used.values[0, cancelled] ** 2
        return out

    parts = reduce_own_rows(fit._sample, fit._factor, measures.forms, summed, lambda a, b: np.hstack([a, b]))
    _refit(fit, measures, out := _joined(parts))
    total = float(out[LOO] ** 2 @ out[-1])
    return Press(total, 1 - float(ratio(total, fit._explained + fit.rss)))
