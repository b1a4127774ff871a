"""Fitted values, residuals and predictions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastmlr.data.columns import as_column, numbers
from fastmlr.data.opening import open_source
from fastmlr.data.sources import Source, matrix_source
from fastmlr.design.coding import ColumnFinder
from fastmlr.design.feed import Wiring
from fastmlr.design.functions import columns_of
from fastmlr.design.spec import Design, alone
from fastmlr.errors import DataError, require_choice
from fastmlr.model import statistics
from fastmlr.model.estimates import Estimates
from fastmlr.solve.per_row import Forms, evaluate, map_own_rows, spread
from fastmlr.solve.slices import Slice, cut
from fastmlr.solve.threads import ordered_map
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats, Ints

_ESTIMABLE_SLACK = 8.0  # how many times the fit's own rounding a new row may break a dependency by


def _mean_form(fit: Estimates, design: Design, columns: Ints, shift: Floats, width: int) -> Floats:
    """Weights on a layout's shifted columns that give the fitted mean, offsets included."""
    factor = fit._factor
    form = spread(-factor.residualisers()[-1:, :-1], columns, width)[0]
    form[0] += factor.cross.shift[factor.coding.columns[-1]]
    for offset in fit._formula.offsets:
        place = design.dense[alone(offset)]
        form[place] += 1
        form[0] += shift[place]
    return form


def _own_rows(fit: Estimates, function: Callable[[Floats], Floats]) -> Floats:
    """function(sqrt(w), weighted residuals, weighted means) over the rows used."""
    sample, factor = fit._sample, fit._factor
    mean = _mean_form(fit, sample.design, factor.coding.columns, factor.cross.shift, len(factor.cross.noise))
    return np.concatenate(list(map_own_rows(sample, factor, lambda _, values: function(values), [mean])))


def fitted(fit: Estimates) -> Floats:
    return _own_rows(fit, lambda values: values[2] / values[0])


def residuals(fit: Estimates, weighted: bool = False) -> Floats:
    return _own_rows(fit, lambda values: values[1] / (1.0 if weighted else values[0]))


def simulate(fit: Estimates, seed: Any) -> Floats:
    roots, weighted_means = _own_rows(fit, lambda values: values[::2].T).T
    return (weighted_means + fit.sigma * np.random.default_rng(seed).standard_normal(len(roots))) / roots


def _new_source(fit: Estimates, new: Any) -> Source:
    """Also takes a matrix with a column for each of the scope's, or each of the model's."""
    if not isinstance(new, np.ndarray | list) or getattr(new, "dtype", np.dtype(float)).names:
        return open_source(new)
    matrix = np.asanyarray(new)
    layouts = [columns_of(*formula.predictors) for formula in (fit._sample.design.formula, fit._formula)]
    if matrix.ndim == 1:
        matrix = matrix[:, None] if len(layouts[0]) == 1 else matrix[None, :]
    for names in layouts:
        if matrix.ndim == 2 and matrix.shape[1] == len(names):
            return matrix_source(matrix, names, {})
    raise DataError(f"The new rows have shape {np.shape(new)}, but the model was fitted on {len(layouts[0])} columns.")


class _Predictor:
    """A fit's forms on a layout of just its own columns."""

    def __init__(self, fit: Estimates, with_errors: bool, unseen: str) -> None:
        require_choice("unseen", unseen, ("raise", "null"))
        sample, factor, scope = fit._sample, fit._factor, fit._sample.design
        design = Design(fit._formula, None, scope.kinds, scope.state, with_response=False)
        levels = tuple(dict.fromkeys(sample.levels[variable], 0) for variable in design.categoricals)
        find = ColumnFinder(design, levels)
        columns = np.array([find(meaning) for meaning in factor.coding.meanings[:-1]], np.int64)
        shift = factor.cross.shift[[scope.dense[product] for product in design.dense]]
        quadratic = [fit._covariance_root(shifted=True)] if with_errors else []
        self._is_aliased = bool(fit.aliased)
        if self._is_aliased:
            mean_weight = factor.cross.gram[0, 0, 0] / fit.nobs
            rounding = np.sqrt(np.maximum(factor.floors[:-1][~factor.estimable, None], 1e-280) / mean_weight)
            leverage = factor.inverse_root() * math.sqrt(mean_weight)
            quadratic += [leverage, factor.dependencies() / (_ESTIMABLE_SLACK * rounding)]
        mean = _mean_form(fit, design, columns, shift, find.width)
        self._forms = Forms(shift, levels, mean[None], [spread(q, columns, find.width) for q in quadratic])
        self._wiring, self._threads = Wiring(design, drop_missing=True), sample.settings.threads
        self._unseen = math.inf if unseen == "raise" else math.nan
        self._n_results = 1 + with_errors

    def _on_slice(self, rows: Slice, extra: str | None) -> list[Floats]:
        values = evaluate(rows, self._forms, self._unseen).values
        known = values[0] > 0
        if self._is_aliased:
            known &= values[-1] <= np.maximum(values[-2], 1.0)
        results = list(values[1 : 1 + self._n_results])
        if not known.all():
            results = [np.where(known, result, np.nan) for result in results]
        if extra is not None:
            results.append(numbers(extra, rows.feed.batch.column(extra)[rows.start : rows.stop], "float64"))
        return results

    def __call__(self, source: Source, extra: str | None = None) -> list[Floats]:
        """The means, then if asked their variances, then the `extra` column."""
        names = tuple(dict.fromkeys((*self._wiring.design.columns, *([] if extra is None else [extra]))))
        slices = cut(self._wiring, source.scan(names)[1])
        parts: Iterable[list[Floats]] = ordered_map(lambda rows: self._on_slice(rows, extra), slices, self._threads)
        empty = [np.empty(0)] * (self._n_results + (extra is not None))
        return [np.concatenate(column) for column in zip(empty, *parts, strict=True)]


def predict(fit: Estimates, new: Any, unseen: str) -> Floats:
    return _Predictor(fit, False, unseen)(_new_source(fit, new))[0]


def predict_interval(fit: Estimates, new: Any, kind: str, level: float, weights: Any, unseen: str) -> Table:
    require_choice("kind", kind, ("prediction", "confidence"))
    multiplier, source = statistics.t_multiplier(level, fit._df_tests), _new_source(fit, new)
    if kind == "confidence":
        weights = None
    elif weights is None and (weights := fit._sample.design.weights) is not None and weights not in source.names:
        raise DataError(
            f"A prediction interval from a weighted fit needs each new row's weight: add the column {weights!r} "
            "to the new data, or pass weights=."
        )
    mean, variance, *read = _Predictor(fit, True, unseen)(source, weights if isinstance(weights, str) else None)
    total = variance
    if kind == "prediction":
        total = variance + statistics.ratio(fit.sigma**2, _new_weights(read[0] if read else weights, len(mean)))
    margin = multiplier * np.sqrt(total)
    return Table({"fit": mean, "se": np.sqrt(variance), "lower": mean - margin, "upper": mean + margin})


def _new_weights(given: Any, n_rows: int) -> Any:
    if given is None:
        return 1.0
    weights = numbers("weights", as_column("weights", [given] if np.isscalar(given) else given), "float64")
    if len(weights) not in (1, n_rows):
        raise DataError(f"There are {len(weights):,} weights for {n_rows:,} new rows.")
    if (negative := np.flatnonzero(weights < 0)).size:
        raise DataError(f"The weight is negative in row {negative[0]} (counting from 0).")
    return weights
