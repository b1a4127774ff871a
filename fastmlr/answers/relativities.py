"""`relativities`: a log model as a table of multipliers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.labels import level_names
from fastmlr.design.coding import Meaning
from fastmlr.design.formula import Term
from fastmlr.design.functions import width
from fastmlr.design.spec import ONE
from fastmlr.errors import FastmlrError
from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.phrases import first_few
from fastmlr.model.scales import Transform, transform_of
from fastmlr.table import Table, format_number


class _Row(NamedTuple):
    term: str
    level: str
    place: int | None  # of its coefficient, if it has one
    base_place: int | None  # of the coefficient that it is measured against
    nobs: float  # NaN where the model does not hold it
    weight: float


class _Rows:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._cross = model.sample.cross
        self._place_of = {meaning: place for place, meaning in enumerate(model.factor.coding.meanings[:-1])}
        self._weights = self._cross.means() * self._cross.total_weight

    def _amounts(self, cell: frozenset[object]) -> tuple[float, float]:
        """The observations in a cell, and their weight."""
        sample = self._model.sample
        if not cell:
            return self._cross.n_observations, self._cross.total_weight
        try:
            column = sample.finder(Meaning(ONE, cell))  # type: ignore[arg-type]
        except KeyError:  # these factors are crossed only beside a number
            return math.nan, math.nan
        return self._cross.cell_counts[column - len(sample.design.dense)], self._weights[column]

    def _amounts_where_true(self, meaning: Meaning) -> tuple[float, float]:
        """As `_amounts`, but of just the rows in which any truth values of the column are true."""
        sample = self._model.sample
        are_truths = [sample.design.is_true_or_false(variable) for variable, _ in meaning.product]
        if not any(are_truths):
            return self._amounts(meaning.cell)
        if not all(are_truths):
            return math.nan, math.nan
        weight = self._weights[sample.finder(meaning)]
        return round(weight) if sample.design.rules.weights is None else math.nan, weight

    def _of_truth(self, label: str, meaning: Meaning) -> Iterator[_Row]:
        cross = self._cross
        n_true, weight = self._amounts_where_true(meaning)
        yield _Row(label, "False", None, None, cross.n_observations - n_true, cross.total_weight - weight)
        yield _Row(label, "True", self._place_of[meaning], None, n_true, weight)

    def of_term(self, term: Term) -> Iterator[_Row]:
        sample = self._model.sample
        label = self._model.formula.label(term)
        variables = self._model.formula.variables(term)
        factors = [variable for variable in variables if variable in sample.levels]
        product = frozenset((variable, 0) for variable in variables if variable not in factors)
        if len(variables) == 1 and not factors and sample.design.is_true_or_false(variables[0]):
            yield from self._of_truth(label, Meaning(product))
            return

        names = {variable: level_names(sample.levels[variable]) for variable in factors}
        units = {
            variable: "True" if sample.design.is_true_or_false(variable) else "per unit" for variable, _ in product
        }
        base = frozenset((variable, sample.levels[variable][0]) for variable in factors)
        base_place = None if product else self._place_of.get(Meaning(ONE, base))
        for levels in itertools.product(*(sample.levels[variable] for variable in factors)):
            cell = dict(zip(factors, levels, strict=True))
            parts = [names[variable][cell[variable]] if variable in cell else units[variable] for variable in variables]
            meaning = Meaning(product, frozenset(cell.items()))
            place = self._place_of.get(meaning)
            yield _Row(label, ":".join(parts), place, base_place, *self._amounts_where_true(meaning))


def _base_notes(model: Model, transform: Transform) -> list[str]:
    if not (model.formula.intercept and model.factor.is_identified[0]):
        return []
    with np.errstate(over="ignore"):
        value = format_number(float(np.exp(transform.rate * model.factor.coefficients[0])))
    note = f"They multiply {value}, the antilog of the intercept, and"
    if model.formula.offsets:
        note += " that of the offset, and"
    note += " give a median"
    if (transform.slope, transform.offset) != (1, 0):
        note += f" of what is inside {model.formula.response.text}"
    return [f"{note}."]


def relativities(fit: Fit, *, level: float = 0.95) -> Table:
    """Give the factor by which each level multiplies the response of a log model, against its base.

    A row's prediction is the product of one relativity from each term. So an interaction's cells have what they
    multiply by beyond their margins, and a number has its factor for each unit. Curves are left out.

    Args:
        fit: A model of a logarithm. No row is read.
        level: The confidence of the intervals.

    Returns:
        `term level relativity lower upper nobs weight`, with each base at 1. `nobs` and `weight` are the level's
        observations and their total weight. A relativity is NaN where it is not estimable.

    Raises:
        FastmlrError: If the response is not a logarithm.

    Example:
        >>> import fastmlr as fm
        >>> table = fm.relativities(fm.lm("log(claim_cost) ~ cover", "examples/motor.csv"))
        >>> table["level"].tolist(), table["relativity"].round(2).tolist()
        (['Comprehensive', 'Fire and theft', 'Third party'], [1.0, 0.79, 0.7])
    """
    model = model_of(fit, "relativities", takes_effects=True)
    formula = model.formula
    transform = transform_of(formula.response)
    if transform is None or not transform.is_log:
        raise FastmlrError(
            f"relativities needs a log response, as in log(cost) ~ region, not {formula.response.text}. "
            "For differences between levels, use means()."
        )
    curves = [term for term in formula.terms if any(v not in model.sample.levels and width(v) > 1 for v in term)]
    writer = _Rows(model)
    rows = [row for term in formula.terms if term not in curves for row in writer.of_term(term)]

    multiples = np.zeros((len(rows), len(model.names)))
    for multiple, row in zip(multiples, rows, strict=True):
        if row.place is not None:
            multiple[row.place] += transform.rate
        if row.base_place is not None:
            multiple[row.base_place] -= transform.rate
    found = combinations.combine(model, multiples).where_estimable()
    is_base = ~multiples.any(axis=1)
    found.se[is_base] = 0.0
    logs = found.bounds(model, level)
    counts = np.array([row.nobs for row in rows], float)
    is_unknown = np.isnan(counts)
    nobs = np.where(is_unknown, 0, counts).astype(np.int64)
    with np.errstate(over="ignore"):
        columns: dict[str, Any] = {
            "term": [row.term for row in rows],
            "level": [row.level for row in rows],
            "relativity": np.exp(found.estimate),
            "lower": np.exp(logs.lower),
            "upper": np.exp(logs.upper),
            "nobs": np.ma.masked_array(nobs, is_unknown) if is_unknown.any() else nobs,
            "weight": np.array([row.weight for row in rows], float),
        }

    notes = _base_notes(model, transform)
    if transform.offset:
        notes.append(f"They multiply what is within the logarithm of {formula.response.label}, its constant included.")
    if curves:
        notes.append(
            f"A curve has no single relativity: for {first_few(list(map(formula.label, curves)))}, use means()."
        )
    notes += doubts.rare_level_notes(model) + doubts.combination_notes(model, found, multiples)
    return Table(columns, notes, {"lower": is_base, "upper": is_base, "weight": np.isnan(columns["weight"])})
