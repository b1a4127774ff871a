"""`evaluate`: how well a model predicts other rows."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlr.answers.scored_rows import Scored, ScoredRows
from fastmlr.data.labels import Label, key_column, sort_key
from fastmlr.errors import FastmlrError
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.statistics import positive
from fastmlr.table import Table, beside_keys
from fastmlr_kernels.jit import Floats, Ints

Key = tuple[Label | None, ...]


class _Sums(NamedTuple):
    """Each has a value for each group. All but the first are weighted."""

    nobs: Floats
    weight: Floats
    actual: Floats
    expected: Floats
    errors: Floats
    squared_errors: Floats
    absolute_errors: Floats
    with_interval: Floats
    covered: Floats
    spread: Floats  # the squares of the responses about the group's own mean


def _groups(scored: Scored) -> tuple[list[Key], Ints | None]:
    """The keys that occur, and each row's place among them if there is a choice. A missing value is None."""
    keys: list[Key] = [()]
    codes = None
    for encoded in scored.keys:
        values = [*encoded.levels, None]
        joint = encoded.whole_codes(len(encoded.levels))[scored.kept]
        if codes is not None:
            joint += codes * len(values)
        if len(keys) * len(values) <= len(joint):  # counting is quicker than sorting
            is_present = np.bincount(joint) > 0
            present = np.flatnonzero(is_present)
            codes = (np.cumsum(is_present) - 1)[joint]
        else:
            present, codes = np.unique(joint, return_inverse=True)
        keys = [(*keys[code // len(values)], values[code % len(values)]) for code in present.tolist()]
    return keys, codes


def _sums(scored: Scored) -> tuple[list[Key], _Sums]:
    keys, codes = _groups(scored)

    def total(values: Any, weights: Floats = scored.weights) -> Floats:
        if codes is None:
            return np.atleast_1d(np.sum(weights * values))
        return np.bincount(codes, weights * values).astype(float, copy=False)

    weight = total(1.0)
    actual = total(scored.actual)
    means = actual / weight
    errors = scored.predicted - scored.actual
    return keys, _Sums(
        nobs=total(1.0, scored.copies),
        weight=weight,
        actual=actual,
        expected=total(scored.predicted),
        errors=total(errors),
        squared_errors=total(errors**2),
        absolute_errors=total(np.abs(errors)),
        with_interval=total(~np.isnan(scored.lower)),
        covered=total((scored.lower <= scored.actual) & (scored.actual <= scored.upper)),
        spread=total((scored.actual - (means if codes is None else means[codes])) ** 2),
    )


class _Numbering:
    """Numbers the keys as the slices meet them, so that no long step is left for the end."""

    def __init__(self) -> None:
        self.numbers: dict[Key, int] = {}
        self._lock = threading.Lock()

    def sums(self, scored: Scored) -> tuple[Ints, _Sums]:
        keys, sums = _sums(scored)
        with self._lock:
            return np.array([self.numbers.setdefault(key, len(self.numbers)) for key in keys]), sums


def _merged(rows: ScoredRows) -> tuple[list[Key], _Sums]:
    """With the keys in order."""
    numbering = _Numbering()
    parts = rows.map(numbering.sums)
    keys = sorted(numbering.numbers, key=sort_key)
    place_of_number = np.argsort([numbering.numbers[key] for key in keys])
    codes = place_of_number[np.concatenate([numbers for numbers, _ in parts])]
    each = _Sums(*np.concatenate([sums for _, sums in parts], axis=1))
    whole = _Sums(*(np.bincount(codes, values).astype(float) for values in each))
    between = each.weight * (each.actual / each.weight - (whole.actual / whole.weight)[codes]) ** 2
    return keys, whole._replace(spread=whole.spread + np.bincount(codes, between))


def _statistics(sums: _Sums) -> dict[str, Any]:
    rounding = 1e-28 * sums.actual**2 / sums.weight  # what a constant response leaves about its computed mean
    return {
        "nobs": sums.nobs.round().astype(np.int64),
        "rmse": np.sqrt(sums.squared_errors / sums.weight),
        "mae": sums.absolute_errors / sums.weight,
        "r2": 1 - sums.squared_errors / np.where(sums.spread > rounding, sums.spread, np.nan),
        "bias": sums.errors / sums.weight,
        "coverage": sums.covered / positive(sums.with_interval),
        "actual": sums.actual,
        "expected": sums.expected,
    }


def evaluate(
    fit: Fit,
    new: Any,
    *,
    by: str | Sequence[str] | None = None,
    scale: str | None = None,
    level: float = 0.95,
    where: str | None = None,
    weights: Any = None,
    unseen: str = "null",
) -> Table:
    """Score a model on other rows, in one pass. They are weighted and counted by the fit's own columns for that.

    Args:
        fit: The model.
        new: Any data that `predict` takes, with the response too.
        by: One or more columns, for a row of scores for each of their values.
        scale: As for `predict`. With it, the scores are in the response's own units.
        level: That of the prediction intervals behind `coverage`.
        where: Score only such rows. The fit's own condition is not applied, since it may be what held them out.
        weights: As for `predict_interval`.
        unseen: As for `predict`, but by default a row with a new level is only left out.

    Returns:
        The `by` columns, then `nobs rmse mae r2 bias coverage actual expected`. `r2` is against these rows' own
        mean, `bias` is the mean of predicted less actual, and `actual` and `expected` are weighted totals. The
        table's `notes` count the rows that could not be scored.

    Raises:
        DataError: If a column is absent, or no row can be scored.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv", where="vehicle_age < 8")
        >>> scores = fm.evaluate(fit, "examples/motor.csv", where="vehicle_age >= 8", scale="mean")
        >>> (scores["actual"] / scores["expected"]).round(2).tolist()
        [0.98]
    """
    model = model_of(fit, "evaluate", takes_effects=True)
    names = list(by) if isinstance(by, list | tuple) else [by]
    if by is None:
        names = []
    if not all(isinstance(name, str) for name in names):
        raise FastmlrError(f"by must be a column's name or a list of them, not {by!r}.")
    columns = tuple(dict.fromkeys(map(str, names)))
    rows = ScoredRows(model, new, scale, level, columns, where, weights, unseen)
    keys, sums = _merged(rows)
    key_columns = {name: key_column([key[k] for key in keys]) for k, name in enumerate(columns)}
    notes = rows.notes()
    if (sums.with_interval < sums.weight * (1 - 1e-9)).any():
        notes.append("Coverage is among the rows for which this fit gives an interval, and NaN where there is none.")
    return Table(beside_keys(key_columns, _statistics(sums)), notes)
