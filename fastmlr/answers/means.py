"""`means`: adjusted means, and the differences between them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmlr.answers import grid, tukey
from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.data.labels import key_column
from fastmlr.errors import FastmlrError, require_choice, require_probability
from fastmlr.model import doubts, statistics
from fastmlr.model.combinations import Combinations
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.phrases import first_few
from fastmlr.model.scales import Scale, scale_of
from fastmlr.table import Table, beside_keys
from fastmlr_kernels.jit import Floats

MOST_PAIRS = 1_000_000
_MOST_WORK = 5e10  # pairs times the square of the coefficients
_PAIRS_AT_ONCE = 4096
_ADJUSTMENTS = {"tukey": "Tukey's method", "holm": "Holm's method", "bonferroni": "Bonferroni's method", "none": ""}


def mean_columns(model: Model, found: Combinations, level: float, scale: Scale) -> dict[str, Floats]:
    """`mean se lower upper`."""
    bounds = found.bounds(model, level)
    return {
        "mean": scale.values(found.estimate),
        "se": scale.errors(found.estimate, found.se),
        "lower": scale.values(bounds.lower),
        "upper": scale.values(bounds.upper),
    }


def _keys(model: Model, values: Mapping[Predictor, Sequence[Any]]) -> dict[str, Any]:
    return {each.name: key_column(grid.shown_values(model, each, own)) for each, own in values.items()}


def _holm(p: Floats) -> Floats:
    order = np.argsort(p)  # NaN goes last
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(np.arange(len(p), 0, -1) * p[order])
    return np.minimum(adjusted, 1.0)


def _adjusted(t: Floats, n_means: int, df: int, level: float, adjust: str) -> tuple[Floats, float]:
    """The p-values of one family of pairs, and the half-width of its intervals in standard errors."""
    n_tests = len(t)
    p = statistics.t_pvalue(t, df)
    if adjust == "none" or n_tests <= 1:
        return p, statistics.t_multiplier(level, df)
    if adjust == "tukey":
        return tukey.tail(math.sqrt(2) * np.abs(t), n_means, df), tukey.quantile(level, n_means, df) / math.sqrt(2)
    multiplier = statistics.t_multiplier(1 - (1 - level) / n_tests, df)
    if adjust == "holm":
        return _holm(p), multiplier
    return np.minimum(n_tests * p, 1.0), multiplier


class Means(Table):
    """What `means` returns: a column for each predictor, then `mean se lower upper`.

    Example:
        >>> import fastmlr as fm
        >>> fm.means(fm.lm("log(claim_cost) ~ power + cover", "examples/motor.csv"), "cover").columns
        ['cover', 'mean', 'se', 'lower', 'upper']
    """

    def __init__(
        self, model: Model, compared: grid.Values, by: grid.Values, among: grid.Values, level: float, scale: Scale
    ) -> None:
        self._model = model
        self._compared = compared
        self._by = by
        self._level = level
        self._scale = scale
        fixed = grid.crossed(model, {**compared, **by})
        self._points = grid.points(model, fixed, among)
        found = self._points.estimated(model)
        notes = _held_notes(model, fixed, among) + doubts.combination_notes(model, found)
        super().__init__(beside_keys(_keys(model, fixed), mean_columns(model, found, level, scale)), notes)

    def _names(self) -> list[str]:
        """Those of the means within one group. A number is named with its predictor."""
        parts = []
        for predictor, values in grid.crossed(self._model, self._compared).items():
            prefix = f"{predictor.name} " if predictor.kind == "number" else ""
            parts.append([prefix + grid.value_text(self._model, predictor, value) for value in values])
        return [", ".join(row) for row in zip(*parts, strict=True)]

    def _differences(self, first: Any, second: Any) -> Combinations:
        parts = []
        for start in range(0, len(first), _PAIRS_AT_ONCE):
            some = slice(start, start + _PAIRS_AT_ONCE)
            parts.append(self._points.at(first[some]).less(self._points.at(second[some])).estimated(self._model))
        return Combinations.joined(parts)

    def pairs(self, adjust: str = "tukey", *, level: float | None = None) -> Table:
        """Compare each mean with each later one, within each group of `by`.

        Args:
            adjust: "tukey", "holm", "bonferroni" or "none", for the number of pairs in a group. Holm's intervals
                are Bonferroni's.
            level: The confidence of the intervals; by default that of the means.

        Returns:
            The `by` columns, then `contrast estimate se t p lower upper`, for the first less the second. With
            `scale=` on a log response they are ratios, and on a square root they stay differences of roots.

        Raises:
            FastmlrError: If there is only one mean in a group, or there would be over a million pairs. Beyond
                about 200 coefficients the limit falls with their square.

        Example:
            >>> import fastmlr as fm
            >>> pairs = fm.means(fm.lm("log(claim_cost) ~ power + fuel", "examples/motor.csv"), "fuel").pairs()
            >>> pairs["contrast"][0]
            'Diesel - Hybrid'
        """
        require_choice("adjust", adjust, tuple(_ADJUSTMENTS))
        level = self._level if level is None else level
        require_probability("level", level)
        model = self._model
        names = self._names()
        n_groups = len(self) // len(names)
        n_pairs = math.comb(len(names), 2)
        most = min(MOST_PAIRS, int(_MOST_WORK / max(len(model.names), 1) ** 2))
        if not 0 < n_groups * n_pairs <= most:
            raise FastmlrError(
                f"There are {n_groups * n_pairs:,} pairs, and for this model there must be from 1 to {most:,}. "
                "Choose the values to compare with at=."
            )
        first, second = np.triu_indices(len(names), 1)
        starts = len(names) * np.arange(n_groups)[:, None]
        found = self._differences((starts + first).ravel(), (starts + second).ravel())

        columns = found.inference(model, level)
        for start in range(0, n_groups * n_pairs, n_pairs):
            own = slice(start, start + n_pairs)
            columns["p"][own], multiplier = _adjusted(columns["t"][own], len(names), model.df_tests, level, adjust)
            columns["lower"][own] = found.estimate[own] - multiplier * found.se[own]
            columns["upper"][own] = found.estimate[own] + multiplier * found.se[own]

        sign = "/" if self._scale.transform.is_log else "-"
        contrasts = [f"{names[i]} {sign} {names[j]}" for i, j in zip(first.tolist(), second.tolist(), strict=True)]
        notes = _as_compared(model, self._scale, columns)
        if adjust != "none" and n_pairs > 1:
            notes.append(f"Adjusted for {n_pairs:,} pairs by {_ADJUSTMENTS[adjust]}.")
        groups = {each: [v for v in own for _ in contrasts] for each, own in grid.crossed(model, self._by).items()}
        table = beside_keys(_keys(model, groups), {"contrast": contrasts * n_groups, **columns})
        return Table(table, notes + doubts.combination_notes(model, found))


def _as_compared(model: Model, scale: Scale, columns: dict[str, Floats]) -> list[str]:
    """Turn differences on the model's scale into what they are in the scale's units. Returns any note on that."""
    transform = scale.transform
    response = model.formula.response.label
    if transform.function == "sqrt":
        return [f"These are differences of {response}."]
    comparison = Scale(transform._replace(offset=0.0, slope=1.0 if transform.is_log else transform.slope))
    columns["se"] = comparison.errors(columns["estimate"], columns["se"])
    for name in "estimate", "lower", "upper":
        columns[name] = comparison.values(columns[name])
    if transform.is_log and transform.offset:
        return [f"These are ratios of what is within the logarithm of {response}, its constant included."]
    return []


def _held_notes(model: Model, fixed: grid.Values, among: grid.Values) -> list[str]:
    predictors = predictors_of(model)
    given = {*fixed, *among}
    spanned = [term for term in model.formula.terms if grid.is_spanned_by_effects(model, term)]
    variables = model.formula.without(*spanned).predictors
    others = dict.fromkeys(each for node in variables for each in predictors.behind(node, given))
    averaged = []
    held = []
    for predictor in others:
        if predictor not in fixed:
            values = among[predictor] if predictor in among else predictors.usual_values(predictor)
            if len(values) == 1:
                held.append(f"{predictor.name} = {grid.value_text(model, predictor, values[0])}")
            else:
                averaged.append(predictor.name)
    notes = []
    if held:
        notes.append(f"At {first_few(held)}.")
    if averaged:
        notes.append(f"Averaged equally over {first_few(averaged)}.")
    if model.formula.absorbed:
        notes.append(f"Averaged over {first_few(model.formula.absorbed_labels)} as in the data.")
    return notes


def _values_of(model: Model, chosen: list[Predictor], given: grid.Values) -> dict[Predictor, Sequence[Any]]:
    found: dict[Predictor, Sequence[Any]] = {}
    for predictor in chosen:
        if predictor in given:
            found[predictor] = given[predictor]
            continue
        bands = predictors_of(model).bands_of(predictor)
        if bands.kind != "levels":
            raise FastmlrError(
                f"{predictor.name!r} has no levels in this model, so it needs values, as in "
                f"at={{{predictor.name!r}: [...]}}."
            )
        found[bands] = given.get(bands, bands.levels)
    return found


def means(
    fit: Fit,
    predictor: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    scale: str | None = None,
    level: float = 0.95,
) -> Means:
    """Give the model's mean for each level of a predictor, with the others held alike.

    Other numbers are at their means, and other factors and truth values have their levels equally weighted.
    Absorbed effects are averaged over the fit's rows. They have no robust errors, so only `pairs` then has any.

    Args:
        fit: The model. No row is read, but for the smearing of `scale="mean"`.
        predictor: Its column or its variable. For their combinations, give a list or "a:b".
        by: Predictors whose levels get separate means, which `pairs` then compares only among themselves.
        at: One or more values for any predictor. A number in `predictor` or `by` needs them. Elsewhere,
            several values are averaged over.
        scale: As for `predict`.
        level: The confidence of the intervals.

    Returns:
        A `Means`: a table of the levels and `mean se lower upper`, which is NaN where not estimable.

    Raises:
        FastmlrError: If there is no such predictor or level, or a number has no values.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + cover + region", "examples/motor.csv")
        >>> fm.means(fit, "cover", at={"power": 90}, scale="median")["mean"].round().tolist()
        [534.0, 432.0, 383.0]
    """
    model = model_of(fit, "means", takes_effects=True)
    predictors = predictors_of(model)
    given = grid.given_values(model, at)
    compared = _values_of(model, predictors.each_named(predictor), given)
    groups = _values_of(model, predictors.each_named(by), given)
    if not compared or compared.keys() & groups.keys():
        raise FastmlrError("means needs a predictor to compare, which is not also in by=.")
    among = {each: values for each, values in given.items() if each not in compared and each not in groups}
    return Means(model, compared, groups, among, level, scale_of(model, scale))
