"""Sums of squares for terms: the three types of ANOVA, and adding or dropping one term."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastmlr.design.formula import Formula, Term
from fastmlr.errors import require_choice
from fastmlr.model import statistics
from fastmlr.model.estimates import Estimates
from fastmlr.solve.factor import Factor
from fastmlr.table import Table
from fastmlr_kernels.merge import subtract_columns

Share = tuple[int, float]  # degrees of freedom, and their sum of squares


def _between(smaller: Factor, larger: Factor) -> Share:
    df = larger.rank - smaller.rank
    return df, smaller.rss_above(larger) if df else 0.0


def _sequential(fit: Estimates) -> Iterator[Share]:
    factor = fit._factor
    for span in factor.coding.spans.values():
        yield int(factor.estimable[span].sum()), float(factor.sequential_squares[span].sum())


def _respecting_margins(fit: Estimates) -> Iterator[Share]:
    formula, coding = fit._formula, fit._sample.coding
    for term in formula.terms:
        others = formula.without(*formula.containing(term))
        larger = fit._factor.with_columns(coding(others)) if formula.containing(term) else fit._factor
        yield _between(larger.with_columns(coding(others.without(term))), larger)


def _sum_coded(fit: Estimates) -> Factor:
    """The fit's factor with each contrast made "level less base", which sums to zero over the levels."""
    sample, coding, cross = fit._sample, fit._factor.coding, fit._factor.cross.copy()
    for term, span in coding.spans.items():
        cells = [coding.meanings[j] for j in span]
        contrasted = [variable for variable in fit._formula.variables(term) if (term, variable) in coding.contrasted]
        steps = []
        for variable in contrasted:  # the last is applied first, to the base levels of the others too
            base = (variable, sample.levels[variable][0])
            bases = [
                (times, frozenset([base, *(part for part in cell if part[0] != variable)])) for times, cell in cells
            ]
            steps.append(list(zip(map(sample.finder, cells), map(sample.finder, bases), strict=True)))
            cells = cells + list(dict.fromkeys(bases))
        if pairs := [pair for step in reversed(steps) for pair in step]:
            subtract_columns(cross.gram, cross.noise, np.array(pairs))
    return Factor.of(cross, coding)


def _each_last(fit: Estimates) -> Iterator[Share]:
    full = _sum_coded(fit)
    for span in full.coding.spans.values():
        columns, rounding = np.delete(full.coding.columns, span), np.delete(full.coding.rounding, span)
        yield _between(full.with_columns(full.coding._replace(columns=columns, rounding=rounding)), full)


def _tested(fit: Estimates, shares: Sequence[Share]) -> tuple[np.ndarray, np.ndarray]:
    """The columns df and sum_sq. In a perfect fit, what rounding alone explains is nothing."""
    df, sum_sq = np.array([df for df, _ in shares], np.int64), np.array([squares for _, squares in shares])
    return df, np.where(fit.perfect & (sum_sq <= fit._factor.floors[-1]), 0.0, sum_sq)


def anova(fit: Estimates, kind: int) -> Table:
    require_choice("type", kind, (1, 2, 3))
    shares = {1: _sequential, 2: _respecting_margins, 3: _each_last}[kind](fit)
    df, sum_sq = _tested(fit, [*shares, (fit.df_resid, fit.rss)])
    f, p = statistics.f_test(sum_sq, df, fit.sigma**2, fit.df_resid)
    f[-1] = p[-1] = math.nan
    columns = {"term": [*fit.terms, "Residuals"], "df": df, "sum_sq": sum_sq}
    return Table({**columns, "mean_sq": statistics.mean_square(sum_sq, df), "f": f, "p": p})


def single_changes(fit: Estimates, terms: Sequence[Term], changed: Sequence[Formula]) -> Table:
    """A row for each formula, which is the fit's with that one term added or dropped."""
    labels, shares, rss, aic, variance, df_resid = [], [], [], [], [], []
    for term, formula in zip(terms, changed, strict=True):
        other = Estimates(fit._sample, formula, fit._factor.with_columns(fit._sample.coding(formula)))
        smaller, larger = (fit, other) if term in formula.terms else (other, fit)
        labels.append(formula.label(term))
        shares.append(_between(smaller._factor, larger._factor))
        rss.append(other.rss)
        aic.append(other.aic)
        variance.append(larger.sigma**2)
        df_resid.append(larger.df_resid)
    df, sum_sq = _tested(fit, shares)
    f, p = statistics.f_test(sum_sq, df, np.array(variance), np.array(df_resid))
    if fit._robust is not None:
        f, p = np.array([fit._wald_of(fit._factor.coding.spans[term]) for term in terms]).reshape(-1, 2).T
        is_own_columns = [fit._factor.estimable[fit._factor.coding.spans[term]].sum() for term in terms] == df
        f, p = np.where(is_own_columns, [f, p], np.nan)
    columns = {"term": labels, "df": df, "sum_sq": sum_sq, "rss": np.array(rss), "aic": np.array(aic)}
    return Table({**columns, "f": f, "p": p})
