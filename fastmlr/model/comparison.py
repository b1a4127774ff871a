"""Compare fits of one response on the same rows."""

from __future__ import annotations

import math

import numpy as np

from fastmlr.design.spec import alone
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError, FastmlrError
from fastmlr.model import statistics
from fastmlr.model.fit import Fit, require_plain_fit
from fastmlr.solve.factor import Factor
from fastmlr.table import Table

_AGREEMENT = 1e-9


def _response_moments(fit: Fit) -> tuple[float, float, float]:
    """The total weight, and the weighted mean and standard deviation of the response."""
    cross, y = fit._sample.cross, fit._sample.design.dense[alone(fit._formula.response)]
    weight, gram = cross.gram[0, 0, 0], cross.gram[0]
    mean = gram[y, 0] / weight
    return weight, cross.shift[y] + mean, math.sqrt(max(gram[y, y] / weight - mean**2, 0.0))


def _require_comparable(first: Fit, other: Fit, number: int) -> None:
    a, b = first._sample.cross, other._sample.cross
    problem = f"Models 1 and {number} cannot be compared:"
    if a.n_used != b.n_used or (a.n_rows == b.n_rows and a.fingerprint != b.fingerprint):
        raise DataError(
            f"{problem} they use different rows ({a.n_used:,} and {b.n_used:,}). Fit the largest model, "
            "and get the others from it with drop(), which keeps its rows."
        )
    (weight, mean, spread), (other_weight, other_mean, other_spread) = map(_response_moments, (first, other))
    if (
        not math.isclose(weight, other_weight, rel_tol=_AGREEMENT)
        or abs(a.log_weights - b.log_weights) > _AGREEMENT * a.n_used
    ):
        raise DataError(f"{problem} their weights differ.")
    if max(abs(mean - other_mean), abs(spread - other_spread)) > _AGREEMENT * spread + 1e-15 * abs(mean):
        names = first._formula.response.label, other._formula.response.label
        detail = f"{names[0]} and {names[1]}" if names[0] != names[1] else f"{names[0]}, on other rows or other data"
        raise DataError(f"{problem} their responses differ ({detail}).")


def _is_nested(smaller: Fit, larger: Fit) -> bool:
    """Whether the larger model's columns span the smaller's, as x is within poly(x, 2)."""
    inner, outer = smaller._formula, larger._formula
    terms, order = inner.terms, inner.order
    if inner.offsets != outer.offsets:
        gap = Node("number", 0.0, (), "0")
        for sign, offsets in ("+", inner.offsets), ("-", outer.offsets):
            for offset in offsets:
                gap = Node(sign, None, (gap, offset), f"{gap.text} {sign} {offset.text}")
        terms, order = (*terms, frozenset([gap])), (*order, gap)
    try:
        joint = larger._with_formula(outer.with_terms((*outer.terms, *terms), order))
        again = joint if inner.offsets != outer.offsets else joint._with_formula(outer.with_terms(terms, order))
    except FastmlrError:
        return False
    if inner.intercept and not outer.intercept and not _spans_a_constant(larger):
        return False
    # The same names may hold other numbers in the other fit's data.
    is_checkable = inner.intercept == outer.intercept and inner.offsets == outer.offsets
    same_data = not is_checkable or math.isclose(again.rss, smaller.rss, rel_tol=1e-8)
    return joint.rank == larger.rank and same_data


def _spans_a_constant(fit: Fit) -> bool:
    coding = fit._factor.coding
    columns, rounding = np.insert(coding.columns, -1, 0), np.insert(coding.rounding, -1, 0.0)
    return Factor.of(fit._factor.cross, coding._replace(columns=columns, rounding=rounding)).rank == fit.rank


def compare(*fits: Fit) -> Table:
    """`model df_resid rss df sum_sq f p aic delta_aic bic`, a row for each fit.

    Each is tested against the one before it, where one of the two contains the other, with the residual
    variance of the largest model in that chain. Fits on different rows, responses or weights are refused.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise FastmlrError("compare takes two or more fits, as in compare(smaller, larger).")
    for fit in fits:
        require_plain_fit(fit, "compare")
    for number, fit in enumerate(fits[1:], start=2):
        _require_comparable(fits[0], fit, number)
    df, sum_sq, f, p = np.full((4, len(fits)), np.nan)
    chains = [[0]]
    for k in range(1, len(fits)):
        smaller, larger = sorted(fits[k - 1 : k + 1], key=lambda fit: fit.rank)
        if _is_nested(smaller, larger):
            df[k] = fits[k].rank - fits[k - 1].rank
            sum_sq[k] = np.sign(df[k]) * smaller._factor.rss_above(larger._factor)
            chains[-1].append(k)
        else:
            chains.append([k])
    for chain in chains:
        largest = max((fits[k] for k in chain), key=lambda fit: fit.rank)
        f[chain], p[chain] = statistics.f_test(abs(sum_sq[chain]), abs(df[chain]), largest.sigma**2, largest.df_resid)
    df_resid, rss, aic, bic = (
        np.array([getattr(fit, name) for fit in fits]) for name in ("df_resid", "rss", "aic", "bic")
    )
    columns = {"model": [fit.formula for fit in fits], "df_resid": df_resid, "rss": rss, "df": df, "sum_sq": sum_sq}
    return Table({**columns, "f": f, "p": p, "aic": aic, "delta_aic": aic - np.fmin.reduce(aic), "bic": bic})
