"""Exact best-subset search."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastmlr.data.remote import require_client
from fastmlr.errors import FastmlrError, listing, require_choice, require_count
from fastmlr.model.fit import Fit
from fastmlr.model.model import Model
from fastmlr.selection.candidates import Scope, pool_of, whole_model
from fastmlr.selection.criteria import CRITERIA, LIKELIHOODS
from fastmlr.selection.finding import Found, Request, find, wanted_sizes
from fastmlr.selection.hierarchy import HIERARCHIES
from fastmlr.selection.proof import Proof
from fastmlr.selection.screening import Pool, Round, Wishes
from fastmlr.selection.selection import Selection
from fastmlr.selection.validating import Chosen, dealer_for, validate, validate_pool
from fastmlr.table import Table

if TYPE_CHECKING:
    from fastmlr.many.fits import Fits

MAX_N_BEST = 10_000
SECONDS_TO_REPEAT = 5.0  # for each fold, when a chosen model is cross-validated


def _require_amount(argument: str, value: float) -> None:
    if not (isinstance(value, int | float | np.number) and value >= 0):
        raise FastmlrError(f"{argument} must be a number of at least 0, not {value!r}.")


def _require_limits(n_best: int, threads: int | None, **sizes: int | None) -> None:
    require_count("n_best", n_best)
    if n_best > MAX_N_BEST:
        raise FastmlrError(f"n_best is {n_best:,}; the limit is {MAX_N_BEST:,}.")
    if threads is not None:
        require_count("threads", threads)
    for name, size in sizes.items():
        if size is not None:
            require_count(name, size, least=0)


def _require_window(within: float, criterion: str | None) -> None:
    _require_amount("within", within)
    if criterion not in LIKELIHOODS:
        raise FastmlrError(f"within is in the points of a criterion, which must be one of {listing(LIKELIHOODS)}.")


def _find_by_screening(pool: Pool, request: Request, time_limit: float) -> tuple[Model, Found]:
    deadline = time.monotonic() + time_limit

    def search(working: Model, n_outside: int) -> Round:
        found = find(working, request, max(deadline - time.monotonic(), 0), n_outside)
        if time.monotonic() >= deadline:
            return Round((working, found), None)
        _, first_of_each_size = np.unique(found.columns["size"], return_index=True)
        return Round((working, found), found.has_term[first_of_each_size])

    n_more = request.max_size if request.criterion is None else request.min_size  # so that each size has a model
    wishes = Wishes(pool.named(request.keep), [], with_swaps=True, n_more=n_more or 0, n_best=request.n_best)
    return pool.screen(search, wishes)


def _find(given: Model | Pool, request: Request, time_limit: float) -> tuple[Model, Found]:
    """Also gives the model of the terms that were searched together."""
    if isinstance(given, Pool):
        return _find_by_screening(given, request, time_limit)
    return given, find(given, request, time_limit)


def _find_by_folds(
    given: Model | Pool, request: Request, time_limit: float, folds: int, seed: int
) -> tuple[Model, Found]:
    """The whole scope's search and each fold's take an equal share of the time that is left."""
    dealer = dealer_for(given.smallest if isinstance(given, Pool) else given, folds, seed)
    deadline = time.monotonic() + time_limit
    searches_left = iter(range(folds + 1, 0, -1))

    def search(scope: Model | Pool, own_request: Request) -> tuple[Model, Found]:
        return _find(scope, own_request, max(deadline - time.monotonic(), 0) / next(searches_left))

    model, found = search(given, request)
    sizes = found.columns["size"]
    in_folds = request._replace(n_best=1, min_size=0, max_size=int(sizes.max()))

    def choose(training: Model | Pool) -> Chosen:
        return Chosen.of(*search(training, in_folds))

    if isinstance(given, Pool):
        errors = validate_pool(given, sizes, choose, dealer)
    else:
        errors = validate(model, sizes, lambda _, training: choose(Model.of(training, model.formula)), dealer)
    return model, found._replace(
        columns=found.columns | {"cv_rmse": errors.rmse, "cv_se": errors.se},
        criterion="cv",
        best_row=int(np.argmin(errors.rmse)),
        proof=Proof(found.proof.is_proved and errors.is_proved, found.proof.gap, math.nan),
    )


def _to_search(fit: Fit | Scope, request: Request, by_folds: bool) -> Model | Pool:
    pool = pool_of(fit, request.criterion)
    if pool is None:
        return whole_model(fit)
    wanted_sizes(pool.smallest, request, pool.n_outside_smallest)  # any refusal comes before every term is fitted
    splits_rows = by_folds and pool.smallest.sample.design.rules.frequencies is not None
    needs_every_size = request.criterion is None and request.max_size is None
    if request.is_exact or splits_rows or needs_every_size:
        return whole_model(fit)
    return pool


def _repeated(request: Request, time_limit: float, scope: Fit | Scope) -> Selection:
    given = _to_search(scope, request, by_folds=False)
    model, found = _find(given, request._replace(client=None), min(time_limit, SECONDS_TO_REPEAT))
    return Selection(model, found.has_term, Table(found.columns), found.best_row, found.criterion, found.proof)


@overload
def best_subsets(fit: Fit | Scope, **options: Any) -> Selection: ...
@overload
def best_subsets(fit: Fits, **options: Any) -> Fits: ...
def best_subsets(  # type: ignore[misc]
    fit: Fit | Scope | Fits,
    *,
    criterion: str | None = None,
    n_best: int | None = None,
    within: float | None = None,
    keep: Iterable[str] = (),
    hierarchy: str = "interactions",
    min_size: int | None = None,
    max_size: int | None = None,
    max_terms: int | None = None,
    exact: bool = True,
    folds: int | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    tolerance: float = 0,
    threads: int | None = None,
    client: Any = None,
) -> Selection | Fits:
    """Find the best subsets of the fit's terms, by branch and bound. Only "cv" reads the rows.

    Args:
        fit: The model with every term that may be chosen, or a `scope`; or Fits, to search each group.
        criterion: "aic", "aicc", "bic", "ebic", "cp" or "adj_r2", for the `n_best` models overall. Without one,
            the `n_best` of each size are found, and `best` is the best of them by BIC. With "cv" it is
            the best of them by cross-validation, in which each fold has a search of its own.
        n_best: How many models to list, up to 10,000. By default 1, or with `within` the most.
        within: List the models within this many points of the best AIC, AICc, BIC or EBIC.
        keep: Terms that stay in every model, with their margins.
        hierarchy: "interactions" need their margins. With "powers", I(x^2) needs x too; with "none", nothing does.
        min_size: The fewest estimable coefficients besides the intercept.
        max_size: The most.
        max_terms: The most terms.
        exact: If false, local search alone is used. That is quick at any width, and proves nothing.
        folds: For "cv". By default 10.
        seed: For "cv": decides which rows go in which fold, as in `cross_validate`.
        time_limit: Seconds after which the best so far are returned, with a `lower_bound`.
        tolerance: Skip models that cannot improve an RSS by more than this share.
        threads: By default, one for each core. A finished search does not depend on it.
        client: A distributed.Client, whose workers then share the search.

    Returns:
        A `Selection`, whose table has a row for each model.
        For Fits, the Fits of each group's best model. A group that cannot be searched joins `failed`.

    Raises:
        FormulaError: If `keep` names a term that the fit lacks.
        FastmlrError: If an option is not valid, the fit has robust errors, the search is too large, or no model
            meets the limits or is found in the time allowed.

    Example:
        >>> import fastmlr as fm
        >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + region", "examples/motor.csv")
        >>> found = fm.best_subsets(scope, max_size=2)
        >>> found.table["terms"].tolist(), found.proved
        ([['driver_age'], ['driver_age', 'power']], True)
    """
    require_choice("criterion", criterion, (None, *CRITERIA, "cv"))
    require_choice("hierarchy", hierarchy, HIERARCHIES)
    if within is not None:
        _require_window(within, criterion)
    if folds is not None and criterion != "cv":
        raise FastmlrError(f"folds belongs to criterion='cv', not to {criterion!r}.")
    if n_best is None:
        n_best = 1 if within is None else MAX_N_BEST
    _require_limits(n_best, threads, min_size=min_size, max_size=max_size, max_terms=max_terms)
    require_choice("exact", exact, (True, False))
    _require_amount("tolerance", tolerance)
    time_limit = math.inf if time_limit is None else time_limit
    _require_amount("time_limit", time_limit)
    if client is not None:
        require_client(client)

    request = Request(
        criterion=None if criterion == "cv" else criterion,
        n_best=n_best,
        within=math.inf if within is None else within,
        keep=list(keep) if isinstance(keep, Iterator) else keep,  # each fold reads it again
        hierarchy=hierarchy,
        min_size=min_size,
        max_size=max_size,
        max_terms=max_terms,
        is_exact=exact,
        tolerance=tolerance,
        threads=threads,
        client=client,
    )
    if isinstance(fit, Mapping):
        from fastmlr.selection.group_subsets import best_subsets_by_group

        return best_subsets_by_group(fit, request, criterion == "cv", time_limit)
    given = _to_search(fit, request, criterion == "cv")
    if criterion == "cv":
        model, found = _find_by_folds(given, request, time_limit, 10 if folds is None else folds, seed)
    else:
        model, found = _find(given, request, time_limit)
    pool = given if isinstance(given, Pool) else None
    table = Table(found.columns, found.notes)
    repeat = partial(_repeated, request, time_limit)
    return Selection(model, found.has_term, table, found.best_row, found.criterion, found.proof, pool, repeat)
