"""Compare fits of one response on the same rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.design.coding import Meaning
from fastmlr.design.formula import Formula
from fastmlr.design.nodes import Node
from fastmlr.design.spec import alone
from fastmlr.errors import DataError, FastmlrError
from fastmlr.model import statistics
from fastmlr.model.fit import Fit, classical_model_of
from fastmlr.model.model import Model
from fastmlr.table import Table

_AGREEMENT = 1e-9


class _Moments(NamedTuple):
    mean: float
    sd: float


def _response_moments(model: Model) -> _Moments:
    cross = model.sample.cross
    column = model.sample.finder(Meaning(alone(model.formula.response)))
    return _Moments(cross.means()[column], math.sqrt(cross.variances()[column]))


def _have_same_rows(first: Model, other: Model) -> bool:
    a = first.sample.cross
    b = other.sample.cross
    if a.n_observations != b.n_observations:
        return False
    positions_compare = a.n_rows == b.n_rows and first.sample.rows.keeps_order and other.sample.rows.keeps_order
    return not positions_compare or a.fingerprint == b.fingerprint


def _have_same_weights(first: Model, other: Model) -> bool:
    a = first.sample.cross
    b = other.sample.cross
    same_total = math.isclose(a.total_weight, b.total_weight, rel_tol=_AGREEMENT)
    return same_total and abs(a.log_weights - b.log_weights) <= _AGREEMENT * a.n_observations


def _have_same_response(first: Model, other: Model) -> bool:
    a = _response_moments(first)
    b = _response_moments(other)
    allowed = _AGREEMENT * a.sd + 1e-15 * abs(a.mean)
    return abs(a.mean - b.mean) <= allowed and abs(a.sd - b.sd) <= allowed


def _require_comparable(first: Model, other: Model, number: int) -> None:
    problem = f"Models 1 and {number} cannot be compared:"
    if not _have_same_rows(first, other):
        counts = f"{first.sample.cross.n_observations:,} and {other.sample.cross.n_observations:,}"
        raise DataError(
            f"{problem} they use different rows ({counts}). Fit the largest model, "
            "and get the others from it with drop(), which keeps its rows."
        )
    if not _have_same_weights(first, other):
        raise DataError(f"{problem} their weights differ.")
    if not _have_same_response(first, other):
        name = first.formula.response.label
        other_name = other.formula.response.label
        detail = f"{name}, on other rows or other data" if name == other_name else f"{name} and {other_name}"
        raise DataError(f"{problem} their responses differ ({detail}).")


def _offset_difference(inner: Formula, outer: Formula) -> Node:
    gap = Node("number", 0.0, (), "0")
    for sign, offsets in ("+", inner.offsets), ("-", outer.offsets):
        for offset in offsets:
            gap = Node(sign, None, (gap, offset), f"{gap.text} {sign} {offset.text}")
    return gap


def _is_nested(smaller: Model, larger: Model) -> bool:
    """Whether the larger model's columns span the smaller's, as x is within poly(x, 2)."""
    inner = smaller.formula
    outer = larger.formula
    if not set(map(frozenset, inner.absorbed)) <= set(map(frozenset, outer.absorbed)):
        return False
    terms = inner.terms
    order = inner.order
    if inner.offsets != outer.offsets:
        gap = _offset_difference(inner, outer)
        terms += (frozenset([gap]),)
        order += (gap,)
    if inner.intercept and not outer.intercept and not larger.spans_a_constant:
        return False
    try:
        joint = larger.with_formula(outer.with_terms((*outer.terms, *terms), order))
    except FastmlrError:
        return False
    if joint.factor.rank != larger.factor.rank:
        return False
    if (inner.intercept, inner.offsets, inner.absorbed) != (outer.intercept, outer.offsets, outer.absorbed):
        return True
    # The same names may hold other numbers in the other fit's data.
    again = joint.with_formula(outer.with_terms(terms, order))
    return math.isclose(again.factor.rss, smaller.factor.rss, rel_tol=1e-8)


def _rank(model: Model) -> int:
    return model.rank


def _tests(models: Sequence[Model]) -> dict[str, np.ndarray]:
    """`df sum_sq f p`. A chain is a run of models of which each contains, or lies within, the one before."""
    df, sum_sq, f, p = np.full((4, len(models)), np.nan)
    chains = [[0]]
    for k in range(1, len(models)):
        smaller, larger = sorted(models[k - 1 : k + 1], key=_rank)
        if _is_nested(smaller, larger):
            df[k] = _rank(models[k]) - _rank(models[k - 1])
            sum_sq[k] = np.sign(df[k]) * smaller.factor.rss_above(larger.factor)
            chains[-1].append(k)
        else:
            chains.append([k])
    for chain in chains:
        largest = max((models[k] for k in chain), key=_rank)
        f[chain], p[chain] = statistics.f_test(abs(sum_sq[chain]), abs(df[chain]), largest.sigma**2, largest.df_resid)
    return {"df": df, "sum_sq": sum_sq, "f": f, "p": p}


def _notes(models: Sequence[Model], df: np.ndarray) -> list[str]:
    notes = []
    if np.isnan(df[1:]).any():
        notes.append("There is no test where a model is not known to contain, or lie within, the one before it.")
    if any(model.is_selected for model in models):
        notes.append("A search chose one of these models on the same rows, and the p-values ignore that.")
    return notes


def compare(*fits: Fit) -> Table:
    """Test each fit against the one before it, where one of the two contains the other.

    F uses the residual variance of the largest model in each such chain.

    Args:
        fits: Two or more, of one response on the same rows with the same weights.

    Returns:
        `model df_resid rss df sum_sq f p aic delta_aic bic`, with a row for each fit.

    Raises:
        DataError: If their rows, responses or weights differ.
        FastmlrError: If one has robust errors, which sums of squares would ignore.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + colour", "examples/motor.csv")
        >>> fm.compare(fit.drop("colour"), fit)["p"].round(2).tolist()
        [nan, 0.18]
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise FastmlrError("compare takes two or more fits, as in compare(smaller, larger).")
    models = [classical_model_of(fit, "compare", takes_effects=True) for fit in fits]
    for number, model in enumerate(models[1:], start=2):
        _require_comparable(models[0], model, number)
    tests = _tests(models)
    aic = np.array([fit.aic for fit in fits])
    columns = {
        "model": [fit.formula for fit in fits],
        "df_resid": np.array([fit.df_resid for fit in fits]),
        "rss": np.array([fit.rss for fit in fits]),
        **tests,
        "aic": aic,
        "delta_aic": aic - np.fmin.reduce(aic),
        "bic": np.array([fit.bic for fit in fits]),
    }
    is_unrelated = np.isnan(tests["df"])
    has_no_test = is_unrelated | (tests["df"] == 0)
    blanks = {"df": is_unrelated, "sum_sq": is_unrelated, "f": has_no_test, "p": has_no_test}
    return Table(columns, _notes(models, tests["df"]), blanks)
