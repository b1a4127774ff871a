"""`importance`: R² shared out among the terms, by Lindeman, Merenda and Gold's average over orders."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.design.formula import Term
from fastmlr.errors import require_count
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.statistics import ratio
from fastmlr.progress import Progress
from fastmlr.solve.factor import Factor
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels import submodels
from fastmlr_kernels.jit import Floats, Ints, load

MOST_EXACT_TERMS = 20
_ORDERS = (32, 2000)  # the fewest and most that are sampled by default
_SAMPLING_WORK = 2e9  # multiplications, which decide how many between those
_WORK_AT_ONCE = 2e7
_SETS_AT_ONCE = 1 << 15
_SWEEPS = 60
_LEAST_PIVOT = 1e-11  # of a column's length
_ROUNDING_SLACK = 4.0


class _Problem(NamedTuple):
    """The response and the terms' columns, beyond any intercept, each of length 1. The narrowest terms come first."""

    terms: list[Term]
    columns: Floats  # some matrix with the cross-product of [y X]
    starts: Ints
    tolerance: float  # the length of a residual that is only rounding

    def margins(self) -> list[list[int]]:
        return [[k for k, other in enumerate(self.terms) if other < term] for term in self.terms]


def _factor_for_any_order(model: Model) -> Factor:
    """With each term coded as it would be beside its margins alone, since it may enter before any other."""
    formula = model.formula
    coding = model.factor.coding
    columns: list[int] = []
    rounding: list[float] = []
    spans = {}
    for term in formula.terms:
        own = coding
        if not (formula.has_constant and len(term) == 1) and not term.isdisjoint(model.sample.levels):
            own = model.sample.coding(formula.with_terms(other for other in formula.terms if other <= term))
        start = formula.intercept + len(columns)
        columns += own.columns[own.spans[term]].tolist()
        rounding += own.rounding[own.spans[term]].tolist()
        spans[term] = range(start, formula.intercept + len(columns))
    if spans == coding.spans:
        return model.factor
    first = slice(int(formula.intercept))
    recoded = coding._replace(
        columns=np.concatenate([coding.columns[first], columns, coding.columns[-1:]]),
        rounding=np.concatenate([coding.rounding[first], rounding, coding.rounding[-1:]]),
        spans=spans,
    )
    return Factor.of(model.factor.cross, recoded)


def _problem(model: Model) -> _Problem:
    factor = _factor_for_any_order(model)
    spans = factor.coding.spans
    terms = sorted(spans, key=lambda term: len(spans[term]))
    order = [-1, *(j for term in terms for j in spans[term])]
    root = factor.root()[int(model.formula.intercept) :]
    residual = np.zeros(len(order))
    residual[0] = math.sqrt(factor.rss)
    columns = np.vstack([root[:, order], residual])

    lengths = np.linalg.norm(columns, axis=0)
    rounding = _ROUNDING_SLACK * np.sqrt(factor.floors[order])
    is_aliased = np.append(~factor.estimable, False)[order]
    is_constant = (lengths == 0) | (is_aliased & (lengths <= rounding))
    lengths[is_constant] = np.inf
    tolerance = np.max(rounding / lengths, initial=_LEAST_PIVOT, where=is_aliased)
    starts = np.cumsum([1, *(len(spans[term]) for term in terms)])
    return _Problem(terms, columns / lengths, starts, float(tolerance))


def _subset_squares(problem: _Problem, threads: int | None) -> Floats:
    """The RSS of every set of terms, as a share of the total."""
    size = problem.columns.shape[1]
    upper = np.zeros((size, size))
    found = np.asarray(np.linalg.qr(problem.columns[:, ::-1], mode="r"))
    upper[: len(found)] = found
    packed = upper[::-1, ::-1][np.tri(size, dtype=bool)]
    sizes = problem.starts[1:]
    homes = np.append(0, np.cumsum(sizes * (sizes + 1) // 2))
    squares = np.empty(1 << len(problem.terms))
    work_a_set = np.sum(np.diff(problem.starts) * sizes**2 / 2.0 ** np.arange(len(sizes)))
    step = 1 << int(math.log2(np.clip(_WORK_AT_ONCE / work_a_set, 1, _SETS_AT_ONCE)))

    def solve(first: int) -> int:
        space = np.concatenate([np.empty(homes[-1]), packed])
        out = squares[first : first + step]
        submodels.subset_squares(space, homes, problem.starts, problem.tolerance, first, out)
        return first + len(out)

    load(submodels.subset_squares)
    with Progress("Fitting", "submodels", len(squares)) as progress:
        for n_done in ordered_map(solve, range(0, len(squares), step), threads):
            progress.update(n_done)
    return squares


def _exact(problem: _Problem, threads: int | None) -> Floats:
    n_terms = len(problem.terms)
    squares = _subset_squares(problem, threads)
    margins = np.array([sum(1 << k for k in own) for own in problem.margins()], np.int64)
    if margins.any():
        before = np.empty_like(squares)
        after = np.empty_like(squares)
        submodels.count_orders(margins, before, after)
    else:
        factorials = special.factorial(np.arange(n_terms + 1))
        sizes = np.bitwise_count(np.arange(len(squares), dtype=np.uint32))
        before = factorials[sizes]
        after = factorials[::-1][sizes]
    totals = [submodels.total_gain(squares, before, after, t) for t in range(n_terms)]
    return np.array(totals) / before[-1]


def random_orders(margins: list[list[int]], count: int, generator: np.random.Generator) -> Ints:
    """Each equally likely, among those with margins first.

    An order is that of uniform keys, given that every margin's key is the smaller. Gibbs sampling draws each key in
    turn between those that bound it, in a chain of its own for each order.
    """
    interactions: list[list[int]] = [[] for _ in margins]
    for t, own in enumerate(margins):
        for margin in own:
            interactions[margin].append(t)
    tied = [t for t, own in enumerate(margins) if own or interactions[t]]
    keys = generator.random((len(margins), count))
    depths = np.array([len(margins[t]) for t in tied])[:, None]
    keys[tied] = (depths + keys[tied]) / (depths.max(initial=0) + 1)
    for _ in range(_SWEEPS):
        for t in tied:
            least = keys[margins[t]].max(axis=0, initial=0.0)
            most = keys[interactions[t]].min(axis=0, initial=1.0)
            keys[t] = least + (most - least) * generator.random(count)
    return np.ascontiguousarray(np.argsort(keys, axis=0).T)


def _sampled(problem: _Problem, n_orders: int | None, seed: int, threads: int | None) -> Floats:
    """(orders, terms)."""
    size = problem.columns.shape[1]
    work_an_order = size**3 / 6
    if n_orders is None:
        n_orders = int(np.clip(_SAMPLING_WORK / work_an_order, *_ORDERS))
    orders = random_orders(problem.margins(), n_orders, np.random.default_rng(seed))
    gram = problem.columns.T @ problem.columns
    tolerance = max(problem.tolerance**2, _LEAST_PIVOT)  # a cross-product has half the digits
    gains = np.empty(orders.shape)
    step = math.ceil(_WORK_AT_ONCE / work_an_order)

    def solve(first: int) -> int:
        some = slice(first, first + step)
        columns = np.empty(size, np.int64)
        work = np.empty((size, size))
        submodels.gains_in_order(gram, problem.starts, orders[some], tolerance, columns, work, gains[some])
        return min(first + step, len(orders))

    load(submodels.gains_in_order)
    with Progress("Fitting", "orders", n_orders) as progress:
        for n_done in ordered_map(solve, range(0, n_orders, step), threads):
            progress.update(n_done)
    return gains


class Gains(NamedTuple):
    """In R², for each of the formula's terms."""

    mean: Floats
    se: Floats | None  # where the orders were sampled
    n_orders: int = 0


def gains(model: Model, n_orders: int | None = None, seed: int = 0) -> Gains:
    terms = model.formula.terms
    if not terms or np.isnan(model.statistics.within_r2):
        return Gains(np.full(len(terms), np.nan), None)
    problem = _problem(model)
    place_of = {term: place for place, term in enumerate(problem.terms)}
    places = [place_of[term] for term in terms]
    threads = model.sample.settings.threads
    if n_orders is None and len(terms) <= MOST_EXACT_TERMS:
        return Gains(np.maximum(_exact(problem, threads), 0.0)[places], None)
    drawn = _sampled(problem, n_orders, seed, threads)[:, places]
    return Gains(drawn.mean(axis=0), drawn.std(axis=0, ddof=1) / math.sqrt(len(drawn)), len(drawn))


def rough_gains(model: Model) -> Floats:
    """From few orders, for choosing what to show."""
    return gains(model, n_orders=_ORDERS[0]).mean


def terms_by_importance(model: Model) -> list[Term]:
    return [model.formula.terms[k] for k in np.argsort(-rough_gains(model), kind="stable")]


def predictors_by_importance(model: Model, term_gains: Floats) -> list[Predictor]:
    """Those of the terms, most important first. A term's gain is split evenly among its predictors."""
    predictors = predictors_of(model)
    totals: dict[Predictor, float] = {}
    for term, gain in zip(model.formula.terms, np.nan_to_num(term_gains).tolist(), strict=True):
        own = dict.fromkeys(each for variable in model.formula.variables(term) for each in predictors.behind(variable))
        for predictor in own:
            totals[predictor] = totals.get(predictor, 0.0) + gain / len(own)
    return sorted(totals, key=totals.__getitem__, reverse=True)


def importance(fit: Fit, *, orders: int | None = None, seed: int = 0) -> Table:
    """Share out R²: each term's gain in it, averaged over all the orders in which margins precede interactions.

    Up to 20 terms this is exact, from every submodel. Beyond that the orders are sampled.

    Args:
        fit: The model. No row is read.
        orders: Sample this many, however few the terms. By default it is 2,000, falling to 32 as the columns rise
            from about 200 to 700.
        seed: Decides the orders that are sampled.

    Returns:
        `term r2 share`, in the formula's order. `r2` sums to the fit's, or with absorbed effects to its `within_r2`,
        and `share` to 1. Where the orders were sampled, `se` is the error that this gives `r2`.

    Raises:
        FastmlrError: If `orders` is below 2.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + region + cover", "examples/motor.csv")
        >>> fm.importance(fit)["share"].round(2).tolist()
        [0.4, 0.3, 0.3]
    """
    model = model_of(fit, "importance", takes_effects=True)
    if orders is not None:
        require_count("orders", orders, least=2)
    require_count("seed", seed, least=0)
    found = gains(model, orders, seed)
    columns = {"term": list(model.formula.labels), "r2": found.mean, "share": ratio(found.mean, found.mean.sum())}
    if found.se is None:
        return Table(columns)
    return Table(columns | {"se": found.se}, [f"From {found.n_orders:,} random orders. `se` is their error in r2."])
