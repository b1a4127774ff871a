"""Fitted values, residuals and predictions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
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
from fastmlr.solve.per_row import Forms, evaluate, gather_own_rows, own_forms, spread
from fastmlr.solve.slices import Slice, cut
from fastmlr.table import Table
from fastmlr.threads import ordered_map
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


def fitted_forms(fit: Estimates, linear: Iterable[Floats] = (), quadratic: Iterable[Floats] = ()) -> Forms:
    """`own_forms`, with the weighted mean after the residual."""
    factor = fit._factor
    forms = own_forms(factor, [np.zeros(len(factor.coding.columns)), *linear], quadratic)
    forms.linear[1] = _mean_form(
        fit, fit._sample.design, factor.coding.columns, factor.cross.shift, len(factor.cross.noise)
    )
    return forms


def _own_rows(fit: Estimates, count: int, fill: Callable[[Floats, Floats], object]) -> Floats:
    """fill(values, out), where the values are sqrt(w), the weighted residuals and the weighted means."""
    return gather_own_rows(fit._sample, fit._factor, fitted_forms(fit), count, lambda used, out: fill(used.values, out))


def fitted(fit: Estimates) -> Floats:
    return _own_rows(fit, 1, lambda values, out: np.divide(values[2], values[0], out[0]))[0]


def residuals(fit: Estimates, weighted: bool = False) -> Floats:
    return _own_rows(fit, 1, lambda values, out: np.divide(values[1], 1.0 if weighted else values[0], out[0]))[0]


def simulate(fit: Estimates, seed: Any) -> Floats:
    roots, weighted_means = _own_rows(fit, 2, lambda values, out: np.copyto(out, values[::2]))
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

    def _on_slice(self, rows: Slice) -> Floats:
        values = evaluate(rows, self._forms, self._unseen)[0]
        known = values[0] > 0
        if self._is_aliased:
            known &= values[-1] <= np.maximum(values[-2], 1.0)
        if not known.all():
            values[:, ~known] = np.nan
        return values[1:3]

    def __call__(
        self, source: Source, count: int, fill: Callable[[Slice, Floats, Floats], object], also: tuple[str, ...] = ()
    ) -> Floats:
        """(count, rows), where fill(slice, its means and variances, out) writes each slice's part."""
        design, outputs = self._wiring.design, list[Floats]()

        def tasks() -> Iterator[tuple[Slice, Floats]]:
            origin = 0
            for batch in source.scan(
                tuple(dict.fromkeys(design.columns + also)), design.labels_elsewhere, self._threads
            )[1]:
                outputs.append(out := np.empty((count, batch.n_rows)))
                for rows in cut(self._wiring, [batch], origin, outputs=self._forms.n_results):
                    yield rows, out[:, rows.start : rows.stop]
                origin += batch.n_rows

        list(ordered_map(lambda task: fill(task[0], self._on_slice(task[0]), task[1]), tasks(), self._threads))
        return outputs[0] if len(outputs) == 1 else np.concatenate([np.empty((count, 0)), *outputs], axis=1)


def _predictor(fit: Estimates, with_errors: bool, unseen: str) -> _Predictor:
    require_choice("unseen", unseen, ("raise", "null"))
    if (with_errors, unseen) not in (made := fit.__dict__.setdefault("_predictors", {})):
        made[with_errors, unseen] = _Predictor(fit, with_errors, unseen)
    return made[with_errors, unseen]


def predict(fit: Estimates, new: Any, unseen: str) -> Floats:
    return _predictor(fit, False, unseen)(
        _new_source(fit, new), 1, lambda _, values, out: np.copyto(out[0], values[0])
    )[0]


def predict_interval(fit: Estimates, new: Any, kind: str, level: float, weights: Any, unseen: str) -> Table:
    require_choice("kind", kind, ("prediction", "confidence"))
    multiplier, source = statistics.t_multiplier(level, fit._df_tests), _new_source(fit, new)
    if kind == "confidence":
        weights = math.inf
    elif weights is None and (weights := fit._sample.design.weights) is not None and weights not in source.names:
        raise DataError(
            f"A prediction interval from a weighted fit needs each new row's weight: add the column {weights!r} "
            "to the new data, or pass weights=."
        )
    column = (weights,) if isinstance(weights, str) else ()
    given = np.ones(1) if weights is None or column else _given_weights(weights)

    def fill(rows: Slice, values: Floats, out: Floats) -> None:
        first = rows.feed.origin + rows.start
        own = given if len(given) == 1 else given[first : first + out.shape[1]]
        if column:
            own = numbers(weights, rows.feed.batch.column(weights)[rows.start : rows.stop], "float64")
        if (negative := np.flatnonzero(own < 0)).size:
            raise DataError(f"The weight is negative in row {first + negative[0]} (counting from 0).")
        if len(given) == 1 or len(own) == out.shape[1]:
            out[0], margin = values
            np.sqrt(margin, out[1])
            margin += statistics.ratio(fit.sigma**2, own)
            np.multiply(np.sqrt(margin, margin), multiplier, margin)
            np.subtract(values[0], margin, out[2])
            np.add(values[0], margin, out[3])

    out = _predictor(fit, True, unseen)(source, 4, fill, column)
    if len(given) not in (1, out.shape[1]):
        raise DataError(f"There are {len(given):,} weights for {out.shape[1]:,} new rows.")
    return Table(dict(zip(("fit", "se", "lower", "upper"), out, strict=True)))


def _given_weights(weights: Any) -> Floats:
    return numbers("weights", as_column("weights", np.array([weights]) if np.isscalar(weights) else weights), "float64")
