"""Sums of squares for terms: the three types of ANOVA, and adding or dropping one term."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import label_text
from fastmlr.design.coding import Meaning
from fastmlr.design.formula import Formula, Term
from fastmlr.design.nodes import Node
from fastmlr.errors import DataError, require_choice
from fastmlr.model import combinations, doubts, statistics
from fastmlr.model.model import Model
from fastmlr.model.statistics import FTest
from fastmlr.solve.factor import Factor
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats, Ints


class _Share(NamedTuple):
    df: int
    sum_sq: float


def _between(smaller: Factor, larger: Factor) -> _Share:
    df = larger.rank - smaller.rank
    if df == 0:
        return _Share(0, 0.0)
    return _Share(df, smaller.rss_above(larger))


def _sequential(model: Model) -> Iterator[_Share]:
    factor = model.factor
    for span in factor.coding.spans.values():
        yield _Share(int(factor.estimable[span].sum()), float(factor.sequential_squares[span].sum()))


def _respecting_margins(model: Model) -> Iterator[_Share]:
    formula = model.formula
    coding = model.sample.coding
    for term in formula.terms:
        interactions = formula.containing(term)
        others = formula.without(*interactions)
        larger = model.factor.with_columns(coding(others)) if interactions else model.factor
        smaller = larger.with_columns(coding(others.without(term)))
        yield _between(smaller, larger)


def _each_last(model: Model) -> Iterator[_Share]:
    _require_no_empty_cells(model)
    full = _sum_coded(model)
    coding = full.coding
    for span in coding.spans.values():
        others = coding._replace(columns=np.delete(coding.columns, span), rounding=np.delete(coding.rounding, span))
        yield _between(full.with_columns(others), full)


def _require_no_empty_cells(model: Model) -> None:
    """Type 3 tests a margin by its mean over an interaction's cells, and an empty cell has no mean."""
    sample = model.sample
    formula = model.formula
    is_empty = (sample.cross.means() == 0) & (sample.cross.variances() == 0)
    for term, span in model.factor.coding.spans.items():
        variables = formula.variables(term)
        factors = [variable for variable in variables if variable in sample.levels]
        if len(factors) < 2 or not span or not any(other < term for other in formula.terms):
            continue
        product, _ = model.factor.coding.meanings[span[0]]
        for levels in itertools.product(*(sample.levels[variable] for variable in factors)):
            cell = dict(zip(factors, levels, strict=True))
            if is_empty[sample.finder(Meaning(product, frozenset(cell.items())))]:
                conditions = [f"{variable.label} = {label_text(level)}" for variable, level in cell.items()]
                conditions += [f"{variable.label} other than 0" for variable in variables if variable not in cell]
                place = " and ".join(conditions)
                raise DataError(
                    f"Type 3 tests are not defined here, because {formula.label(term)!r} has an empty cell: "
                    f"no row has {place}. Use type=2. If one factor is nested in the other, you may instead "
                    "give its levels the same names within each level of the other."
                )


def _sum_coded(model: Model) -> Factor:
    """The model's factor with each contrast made "level less base", which sums to zero over the levels."""
    coding = model.factor.coding
    pairs = [pair for term in coding.spans for pair in _subtractions(model, term)]
    if not pairs:
        return model.factor
    return Factor.of(model.factor.cross.with_columns_subtracted(np.array(pairs)), coding)


def _subtractions(model: Model, term: Term) -> list[tuple[int, int]]:
    """Each column of a term, with the column to take from it, in the order in which to do so."""
    if model.formula.intercept and len(term) == 1:  # either coding spans the same, and this one stays sparse
        return []
    sample = model.sample
    coding = model.factor.coding
    cells = [coding.meanings[j] for j in coding.spans[term]]
    pairs: list[tuple[int, int]] = []
    for variable in model.formula.variables(term):
        if (term, variable) in coding.contrasted:
            bases = [_at_base(model, cell, variable) for cell in cells]
            own_pairs = zip(map(sample.finder, cells), map(sample.finder, bases), strict=True)
            pairs = [*own_pairs, *pairs]  # a later variable goes first, and also changes the earlier ones' bases
            cells += dict.fromkeys(bases)
    return pairs


def _at_base(model: Model, meaning: Meaning, variable: Node) -> Meaning:
    product, cell = meaning
    levels = dict(cell)
    levels[variable] = model.sample.levels[variable][0]
    return Meaning(product, frozenset(levels.items()))


def _as_columns(model: Model, shares: Sequence[_Share]) -> tuple[Ints, Floats]:
    """df and sum_sq. In a perfect fit, what rounding alone explains is nothing."""
    df = np.array([share.df for share in shares], np.int64)
    sum_sq = np.array([share.sum_sq for share in shares], float)
    if model.is_perfect:
        sum_sq[sum_sq <= model.factor.floors[-1]] = 0.0
    return df, sum_sq


def anova(model: Model, kind: int) -> Table:
    require_choice("type", kind, (1, 2, 3))
    shares_of = {1: _sequential, 2: _respecting_margins, 3: _each_last}[kind]
    residuals = _Share(model.df_resid, model.factor.rss)
    df, sum_sq = _as_columns(model, [*shares_of(model), residuals])
    f, p = statistics.f_test(sum_sq, df, model.sigma**2, model.df_resid)
    f[-1] = math.nan
    p[-1] = math.nan
    columns = {
        "term": [*model.formula.labels, "Residuals"],
        "df": df,
        "sum_sq": sum_sq,
        "mean_sq": statistics.mean_square(sum_sq, df),
        "f": f,
        "p": p,
    }
    has_no_test = df == 0
    has_no_test[-1] = True
    return Table(columns, blanks={"mean_sq": df == 0, "f": has_no_test, "p": has_no_test})


def own_directions(model: Model, term: Term) -> Floats:
    """(rank, df): orthonormal whitened directions that the model has, and loses when this term is dropped."""
    factor = model.factor
    coding = factor.coding
    own = [j for j in coding.spans[term] if factor.estimable[j]]
    is_coded_alike = model.formula.has_constant and len(term) == 1
    if is_coded_alike and factor.rank == len(model.names):
        return np.linalg.qr(factor.inverse_root()[:, own]).Q

    # Without the term, aliased columns may come back and factors may regain their base levels.
    smaller = factor.with_columns(model.sample.coding(model.formula.without(term)))
    kept = np.flatnonzero(smaller.estimable)
    is_new = ~np.isin(smaller.coding.columns, coding.columns)
    both = coding._replace(
        columns=np.insert(coding.columns, -1, smaller.coding.columns[is_new]),
        rounding=np.insert(coding.rounding, -1, smaller.coding.rounding[is_new]),
    )
    joint = Factor.of(factor.cross, both) if is_new.any() else factor
    place_of = {column: place for place, column in enumerate(both.columns.tolist())}
    remaining = joint.root()[: factor.rank, [place_of[column] for column in smaller.coding.columns[kept].tolist()]]
    return np.linalg.qr(remaining, mode="complete").Q[:, len(kept) :]


def _robust_tests(model: Model, terms: Sequence[Term]) -> FTest:
    tests = [combinations.wald_test_along(model, own_directions(model, term)) for term in terms]
    return FTest(np.array([test.f for test in tests], float), np.array([test.p for test in tests], float))


def single_changes(model: Model, terms: Sequence[Term], changed: Sequence[Formula]) -> Table:
    """A row for each formula, which is the model's with that one term added or dropped."""
    labels = []
    shares = []
    others = []
    larger_ones = []
    for term, formula in zip(terms, changed, strict=True):
        other = model.classical(model.sample, formula)
        smaller, larger = (model, other) if term in formula.terms else (other, model)
        labels.append(formula.label(term))
        shares.append(_between(smaller.factor, larger.factor))
        others.append(other.statistics)
        larger_ones.append(larger.statistics)

    df, sum_sq = _as_columns(model, shares)
    if model.robust is None:
        variance = np.array([each.variance for each in larger_ones])
        df_resid = np.array([each.df_resid for each in larger_ones])
        test = statistics.f_test(sum_sq, df, variance, df_resid)
    else:
        test = _robust_tests(model, terms)
    columns = {
        "term": labels,
        "df": df,
        "sum_sq": sum_sq,
        "rss": np.array([each.rss for each in others]),
        "aic": np.array([each.aic for each in others]),
        "f": test.f,
        "p": test.p,
    }
    notes = doubts.missing_test_notes(model) if np.isnan(test.p[df > 0]).any() else []
    return Table(columns, notes, blanks={"f": df == 0, "p": df == 0})
