"""A model's mean at chosen values of some predictors, as a linear combination of its coefficients.

The other predictors are averaged over independently, so each term needs only the grid of its own predictors.
Means, contrasts, effect plots and the report's sentences all come from here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.data.batches import Batch
from fastmlr.data.labels import Label, label_text
from fastmlr.design.coding import Meaning, level_meaning
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import Term
from fastmlr.design.functions import columns_of
from fastmlr.design.level_rules import OTHER
from fastmlr.design.nodes import Node
from fastmlr.design.spec import alone
from fastmlr.errors import DataError, FastmlrError, listing
from fastmlr.model import combinations
from fastmlr.model.combinations import Combinations
from fastmlr.model.limits import require_room_for
from fastmlr.model.model import Model
from fastmlr_kernels.jit import Floats

Values = Mapping[Predictor, Sequence[Any]]
_ROUNDING = 1e-12


class Points(NamedTuple):
    """For each point, its mean is `multiples @ coefficients + constants`.

    Attributes:
        has_mean_response: With absorbed effects, the constants hold the fit's mean response, which has an error too.
    """

    multiples: Floats
    constants: Floats
    has_mean_response: bool = False

    def at(self, which: Any) -> Points:
        return self._replace(multiples=self.multiples[which], constants=self.constants[which])

    def less(self, other: Points) -> Points:
        return Points(self.multiples - other.multiples, self.constants - other.constants)

    def estimated(self, model: Model) -> Combinations:
        """NaN where not estimable."""
        found = combinations.combine(model, self.multiples, self.constants).where_estimable()
        if not self.has_mean_response:
            return found
        error_of_mean = model.sigma / math.sqrt(model.sample.cross.total_weight) if model.robust is None else math.nan
        return found._replace(se=np.hypot(found.se, error_of_mean))  # it is independent of the slopes


def crossed(model: Model, values: Values) -> dict[Predictor, list[Any]]:
    """Every combination of these values, with the first predictor varying fastest."""
    count = math.prod(map(len, values.values()))
    require_room_for(4 * count * (len(model.names) + 8), f"{count:,} means", "Ask for fewer, with at=.")
    rows = list(itertools.product(*reversed(list(values.values()))))
    return {predictor: [row[-1 - k] for row in rows] for k, predictor in enumerate(values)}


def given_values(model: Model, at: Mapping[str, Any] | None) -> dict[Predictor, list[Any]]:
    """A user's at=."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise FastmlrError(f"at must be a dict of predictors and their values, as in {{'age': [30, 60]}}, not {at!r}.")
    predictors = predictors_of(model)
    named = {predictors.named(name): values for name, values in at.items()}
    return {predictor: predictors.values(predictor, values) for predictor, values in named.items()}


def level_shares(model: Model, predictor: Predictor) -> Floats:
    """Each level's share of the fit's weight. They are equal where the fit does not hold them."""
    shares = held_shares(model, predictor)
    if shares is None:
        return np.full(len(predictor.levels), 1 / len(predictor.levels))
    return shares


def held_shares(model: Model, predictor: Predictor) -> Floats | None:
    """A column of truth values that is only in interactions has its share of the observations instead."""
    sample = model.sample
    means = sample.cross.means()
    if predictor.variable is not None and predictor.variable in sample.levels:
        return means[[sample.finder(level_meaning(predictor.variable, level)) for level in predictor.levels]]
    if alone(predictor.node) in sample.design.dense:
        share_true = means[sample.design.dense[alone(predictor.node)]]
    elif predictor.node.op == "column" and predictor.name in sample.design.input_of_column:
        share_true = sample.column_summary(predictor.name).mean
    else:
        return None
    return np.array([1 - share_true, share_true])


def is_spanned_by_effects(model: Model, term: Term) -> bool:
    if model.sample.absorbed is None:
        return False
    coding = model.factor.coding
    return not model.sample.framed.sums_of_squares[coding.columns[coding.spans[term]]].any()


class _Averager:
    """The mean of each of a term's columns, at each point."""

    def __init__(self, model: Model, fixed: Values, among: Values, as_observed: bool) -> None:
        self._model = model
        self._predictors = predictors_of(model)
        self._fixed = fixed
        self._among = among
        self._given = {*fixed, *among}
        self._as_observed = as_observed
        self.n_points = len(next(iter(fixed.values()), [None]))

    def _behind(self, variables: Sequence[Node]) -> list[Predictor]:
        found = (each for variable in variables for each in self._predictors.behind(variable, self._given))
        return list(dict.fromkeys(found))

    def is_as_observed(self, variables: Sequence[Node]) -> bool:
        """Whether such a term is to have the mean that it has in the data."""
        return self._as_observed and self._given.isdisjoint(self._behind(variables))

    def is_absorbed(self, term: Term) -> bool:
        """Whether it is left to be averaged with the absorbed effects, as it can be in no other way."""
        return is_spanned_by_effects(self._model, term) and self._given.isdisjoint(self._behind(list(term)))

    def _spread(self, predictor: Predictor) -> list[tuple[Any, float]]:
        """The values that it is averaged over, with their shares."""
        if predictor in self._among:
            values = list(self._among[predictor])
        else:
            values = self._predictors.usual_values(predictor)
            if self._as_observed and predictor.kind == "levels":
                return list(zip(values, level_shares(self._model, predictor).tolist(), strict=True))
        return [(value, 1 / len(values)) for value in values]

    def _is_set_directly(self, variable: Node) -> bool:
        return self._behind([variable])[0].variable == variable

    def _settings(self, computed: Sequence[Node]) -> Iterator[tuple[Values, float]]:
        """Each combination of the free predictors that these variables are computed from, with its share."""
        free = [each for each in self._behind(computed) if each not in self._fixed]
        for choice in itertools.product(*map(self._spread, free)):
            values = {each: [value] * self.n_points for each, (value, _) in zip(free, choice, strict=True)}
            yield {**self._fixed, **values}, math.prod(share for _, share in choice)

    def _evaluator(self, computed: Sequence[Node], setting: Values) -> Evaluator:
        columns = {each.name: self._predictors.as_column(each, setting[each]) for each in self._behind(computed)}
        design = self._model.sample.design
        for each in self._behind(computed):
            if each.variable is not None and design.handling(each.variable).rare and OTHER in setting[each]:
                raise DataError(
                    f"{listing(variable.label for variable in computed)} cannot be worked out where {each.name} is "
                    f"{OTHER}, which stands for several of its values."
                )
        return Evaluator(Batch(columns, self.n_points), 0, self.n_points, design.kinds, design.state)

    def _direct_parts(self, variable: Node, setting: Values) -> dict[Any, Any]:
        (predictor,) = self._behind([variable])
        shares: dict[Label, Any] = dict.fromkeys(predictor.levels, 0.0)
        if predictor in setting:
            code_of = {level: code for code, level in enumerate(predictor.levels)}
            codes = np.array([code_of[level] for level in setting[predictor]])
            shares |= {level: codes == code_of[level] for level in set(setting[predictor])}
        else:
            for level, share in self._spread(predictor):
                shares[level] += share
        if variable in self._model.sample.levels:
            return shares
        return {0: shares[True]}

    def _computed_parts(self, variable: Node, rows: Evaluator) -> dict[Any, Any]:
        levels = self._model.sample.levels.get(variable)
        if levels is None:
            columns = rows.columns(variable)
        else:
            codes = rows.levels(variable).recoded(dict.fromkeys(levels, 0), math.nan).looked_up(range(len(levels)))
            columns = [np.where(np.isnan(codes), np.nan, codes == code) for code in range(len(levels))]
        if not np.isfinite(columns).all():
            names = " and ".join(columns_of(variable))
            raise DataError(f"{variable.label} has no value that the model knows at that {names}. Choose it with at=.")
        return dict(enumerate(columns) if levels is None else zip(levels, columns, strict=True))

    def columns(self, variables: Sequence[Node], meanings: Sequence[Meaning]) -> Floats:
        """(points, meanings), for columns that are products of these variables' parts."""
        computed = [variable for variable in variables if not self._is_set_directly(variable)]
        totals = np.zeros((len(meanings), self.n_points))
        for setting, share in self._settings(computed):
            rows = self._evaluator(computed, setting)
            parts = {}
            for variable in variables:
                if variable in computed:
                    parts[variable] = self._computed_parts(variable, rows)
                else:
                    parts[variable] = self._direct_parts(variable, setting)
            for total, (product, cell) in zip(totals, meanings, strict=True):
                total += math.prod([parts[variable][which] for variable, which in (*product, *cell)], start=share)
        return totals.T

    def of_term(self, term: Term) -> Floats:
        coding = self._model.factor.coding
        span = coding.spans[term]
        return self.columns(self._model.formula.variables(term), coding.meanings[span.start : span.stop])


def points(model: Model, fixed: Values, among: Values | None = None, as_observed: bool = False) -> Points:
    """The model's mean at each of some points.

    Args:
        fixed: For some predictors, their value at each point.
        among: For some others, values that are averaged over equally.
        as_observed: By default the rest are numbers at their means and levels in equal shares. With this they are
            as in the fit's own rows, which keeps a mean estimable beside nested factors and empty cells.
    """
    averager = _Averager(model, fixed, among or {}, as_observed)
    coding = model.factor.coding
    observed = model.sample.cross.means()
    multiples = np.ones((averager.n_points, len(model.names)))
    for term, span in coding.spans.items():
        if averager.is_as_observed(model.formula.variables(term)) or averager.is_absorbed(term):
            multiples[:, span] = observed[coding.columns[span]]
        else:
            multiples[:, span] = averager.of_term(term)

    constants = np.zeros(averager.n_points)
    for offset in model.formula.offsets:
        if averager.is_as_observed([offset]):
            constants += observed[model.sample.design.dense[alone(offset)]]
        else:
            constants += averager.columns([offset], [Meaning(alone(offset))])[:, 0]
    if not model.formula.absorbed:
        return Points(multiples, constants)

    # The effects are averaged over the fit's rows, so they are the mean response less the mean of the terms.
    means = observed[coding.columns]
    deviations = multiples - means[:-1]
    deviations[np.abs(deviations) <= _ROUNDING * np.abs(multiples)] = 0
    return Points(deviations, constants + means[-1], has_mean_response=True)


def multiples_of_terms(model: Model, terms: Sequence[Term], fixed: Values) -> Floats:
    """(points, coefficients): as in `points`, but 0 outside these terms."""
    averager = _Averager(model, fixed, {}, as_observed=False)
    multiples = np.zeros((averager.n_points, len(model.names)))
    for term in terms:
        multiples[:, model.factor.coding.spans[term]] = averager.of_term(term)
    return multiples


def shown_values(model: Model, predictor: Predictor, values: Sequence[Any]) -> list[Any]:
    """As a table should hold them."""
    if predictor.kind != "number":
        return list(values)
    column = predictors_of(model).as_column(predictor, values)
    return column.tolist() if isinstance(column, np.ndarray) else column.to_pylist()


def value_text(model: Model, predictor: Predictor, value: Any) -> str:
    (shown,) = shown_values(model, predictor, [value])
    if predictor.kind == "number" and isinstance(shown, float):
        return f"{shown:,.6g}" if abs(shown) >= 1e4 else f"{shown:.6g}"
    return label_text(shown)
