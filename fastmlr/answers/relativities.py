"""`relativities`: a log model as a table of multipliers."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlr.answers import grid, steps
from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.data.labels import level_names
from fastmlr.design.coding import Meaning
from fastmlr.design.formula import Term
from fastmlr.design.functions import columns_of, width
from fastmlr.design.nodes import Node
from fastmlr.design.spec import ONE
from fastmlr.errors import DataError, FastmlrError
from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.phrases import first_few
from fastmlr.model.scales import Transform, transform_of
from fastmlr.table import Table, format_number
from fastmlr_kernels.jit import Floats

MOST_CELLS = 10_000
_LARGEST_LOG = math.log(sys.float_info.max)


class _Block(NamedTuple):
    """The relativities of some predictors that no other block has."""

    term: str
    levels: list[str]
    multiples: Floats  # of the coefficients, for each level against the base
    counts: list[float]  # of each level's observations; NaN where the model does not hold it, as is its weight
    weights: list[float]
    base: Floats | None  # the multiples at the base, unless they are all 0


@functools.lru_cache(maxsize=16)  # it takes a tenth of the time of a small table
def _tied_terms(all_terms: tuple[Term, ...]) -> list[list[Term]]:
    """The terms, in sets that share no column. Those of a set cannot move apart."""
    sets: list[tuple[set[str], list[Term]]] = []
    for term in all_terms:
        columns = set(columns_of(*term))
        sharing = [each for each in sets if not columns.isdisjoint(each[0])]
        if not sharing:
            sets.append((columns, [term]))
            continue
        first_columns, first_terms = sharing[0]
        for other in sharing[1:]:
            sets.remove(other)
            first_columns.update(other[0])
            first_terms.extend(other[1])
        first_columns.update(columns)
        first_terms.append(term)
    return [terms for _, terms in sets]


class _Blocks:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._sample = model.sample
        self._cross = model.sample.cross

    def _amounts(self, columns: Sequence[int | None]) -> tuple[list[float], list[float]]:
        """The observations and the weight of some cells, by their indicators' columns."""
        n_dense = len(self._sample.design.dense)
        counts = self._cross.cell_counts
        weights = self._cross.sums_of_squares
        return (
            [math.nan if column is None else counts.item(column - n_dense) for column in columns],
            [math.nan if column is None else weights.item(column) for column in columns],
        )

    def _column_of(self, cell: frozenset[Any]) -> int | None:
        try:
            return self._sample.finder(Meaning(ONE, cell))
        except KeyError:  # no term crosses just these
            return None

    def _of_factor(self, term: Term, variable: Node) -> _Block:
        span = self._model.factor.coding.spans[term]
        levels = self._sample.levels[variable]
        first_coded = len(levels) - len(span)  # the base may have no coefficient
        multiples = np.zeros((len(levels), len(self._model.names)))
        np.fill_diagonal(multiples[first_coded:, span.start :], 1)
        base = None
        if first_coded == 0:
            base = multiples[0].copy()
            multiples -= base
        columns = self._sample.columns_of_levels(variable)
        counts, weights = self._amounts([columns[level] for level in levels])
        return _Block(variable.label, list(level_names(levels).values()), multiples, counts, weights, base)

    def _of_number(self, term: Term, variable: Node) -> _Block:
        coding = self._model.factor.coding
        (place,) = coding.spans[term]
        multiples = np.zeros((2, len(self._model.names)))
        multiples[1, place] = 1
        n = self._cross.n_observations
        whole = self._cross.total_weight
        if not self._sample.design.is_true_or_false(variable):
            return _Block(variable.label, ["per unit"], multiples[1:], [n], [whole], None)
        weight = whole * self._cross.means()[coding.columns[place]]
        count = round(weight) if self._sample.design.rules.weights is None else math.nan
        return _Block(variable.label, ["False", "True"], multiples, [n - count, count], [whole - weight, weight], None)

    def _values(self, predictor: Predictor, is_alone: bool) -> tuple[Sequence[Any], Any]:
        """Also the base."""
        if predictor.kind == "levels":
            return predictor.levels, predictor.levels[0]
        values = steps.round_values(self._model, predictor, 4 if is_alone else 2)
        return values, steps.middle_of(self._model, predictor)

    def _of_grid(self, terms: list[Term]) -> _Block:
        """Each combination of the predictors' values, with every term moving as it must."""
        model = self._model
        variables = [variable for term in terms for variable in model.formula.variables(term)]
        predictors = list(dict.fromkeys(each for node in variables for each in predictors_of(model).behind(node)))
        values, base = zip(*(self._values(each, len(predictors) == 1) for each in predictors), strict=True)
        if math.prod(map(len, values)) > MOST_CELLS:
            raise DataError("There are too many combinations.")
        cells = list(itertools.product(*values))
        fixed = dict(zip(predictors, zip(*cells, strict=True), strict=True))
        multiples = grid.multiples_of_terms(model, terms, fixed)

        levels = []
        columns = []
        for cell in cells:
            pairs = list(zip(predictors, cell, strict=True))
            levels.append(":".join(grid.value_text(model, each, value) for each, value in pairs))
            columns.append(self._column_of(frozenset((each.variable, value) for each, value in pairs)))
        at_base = multiples[cells.index(base)]
        counts, weights = self._amounts(columns)
        name = ":".join(each.name for each in predictors)
        return _Block(name, levels, multiples - at_base, counts, weights, at_base)

    def of(self, terms: list[Term]) -> _Block:
        if len(terms) == 1 and len(terms[0]) == 1:
            (variable,) = terms[0]
            if variable in self._sample.levels:
                return self._of_factor(terms[0], variable)
            if width(variable) == 1:
                return self._of_number(terms[0], variable)
        return self._of_grid(terms)


def _base_notes(model: Model, transform: Transform, blocks: Sequence[_Block]) -> list[str]:
    if model.formula.absorbed:
        return []
    base = np.zeros(len(model.names))
    base[: model.formula.intercept] = 1
    for block in blocks:
        if block.base is not None:
            base += block.base
    factor = model.factor
    if factor.rank < len(base) and combinations.broken_dependencies(factor, base[None]).any():
        return []
    log = transform.rate * float(combinations.values_of(factor, base))
    value = math.exp(log) if log < _LARGEST_LOG else math.inf
    note = f"They multiply {format_number(value)}, which is the median"
    if (transform.slope, transform.offset) != (1, 0):
        note += f" of what is inside {model.formula.response.text}"
    note += " where every relativity is 1"
    if model.formula.offsets:
        note += " and the offset is 0"
    return [f"{note}."]


def _table(model: Model, blocks: Sequence[_Block], rate: float, level: float, notes: list[str]) -> Table:
    multiples = rate * np.concatenate([np.empty((0, len(model.names))), *(block.multiples for block in blocks)])
    found = combinations.combine(model, multiples).where_estimable()
    is_base = ~multiples.any(axis=1)
    found.se[is_base] = 0.0
    logs = found.bounds(model, level)
    counts = [count for block in blocks for count in block.counts]
    weights = np.array([weight for block in blocks for weight in block.weights], float)
    blanks = {"lower": is_base, "upper": is_base, "weight": np.isnan(weights)}
    with np.errstate(over="ignore"):
        columns: dict[str, Any] = {
            "term": [block.term for block in blocks for _ in block.levels],
            "level": [name for block in blocks for name in block.levels],
            "relativity": np.exp(found.estimate),
            "lower": np.exp(logs.lower),
            "upper": np.exp(logs.upper),
            "nobs": _whole_numbers(counts),
            "weight": weights,
        }
    return Table(columns, notes + doubts.rare_level_notes(model) + doubts.combination_notes(model, found), blanks)


def _whole_numbers(counts: list[float]) -> Any:
    """Masked where they are NaN."""
    if math.isnan(sum(counts)):
        return np.ma.masked_array(np.nan_to_num(counts).astype(np.int64), np.isnan(counts))
    return np.array(counts, np.int64)


def relativities(fit: Fit, *, level: float = 0.95) -> Table:
    """Give the factor by which each level multiplies the response of a log model, against its base.

    Each holds whatever the rest of the table's terms are, so a row's prediction is the product of one from each.
    A number in one term has its factor for each unit. One in a curve is given at round values, against a middle one.
    Predictors that interact are given together, with each combination against that of their bases.

    Args:
        fit: A model of a logarithm. No row is read.
        level: The confidence of the intervals.

    Returns:
        `term level relativity lower upper nobs weight`, with each base at 1. `nobs` and `weight` are the level's
        observations and their total weight, where the model holds them. A relativity is NaN where it is not
        estimable. Predictors with over 10,000 combinations are left out, and a note names their terms.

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
    writer = _Blocks(model)
    blocks = []
    notes = []
    for terms in _tied_terms(formula.terms):
        try:
            blocks.append(writer.of(terms))
        except DataError as error:
            notes.append(f"Left out: {first_few(list(map(formula.label, terms)))}. {error}")
    if not notes:
        notes = _base_notes(model, transform, blocks)
    if transform.offset:
        notes.append(f"They multiply what is within the logarithm of {formula.response.label}, its constant included.")
    return _table(model, blocks, transform.rate, level, notes)
