"""Exact best-subset search."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastmlr.data.remote import require_client
from fastmlr.errors import FastmlrError, require_choice, require_count
from fastmlr.model.fit import Fit, classical_model_of
from fastmlr.model.model import Model
from fastmlr.selection.choices import Choices, Flags
from fastmlr.selection.criteria import CRITERIA, scoring_by, table_columns
from fastmlr.selection.proof import proof_of
from fastmlr.selection.selection import Selection
from fastmlr.selection.strategy import Search
from fastmlr.selection.watch import OutOfTime, Watch
from fastmlr.table import Table
from fastmlr.threads import usable_cores
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.results import Listed, Results, Scoring, grade, listed
from fastmlr_kernels.search.scope import FREE, OUT

MAX_N_BEST = 10_000
_THREADS_A_CORE = 8  # any more would only take memory
_NO_SUCH_MODEL = "No model meets the limits on size and terms, with those to keep."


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


def _wanted_sizes(model: Model, criterion: str | None, min_size: int | None, max_size: int | None) -> range:
    if max_size is None and model.statistics.df_resid == 0:
        raise FastmlrError("The scope has as many columns as rows, so large models all fit perfectly. Set max_size.")
    largest = model.statistics.df_model
    if max_size is not None:
        largest = min(int(max_size), largest)
    if min_size is not None:
        return range(min_size, largest + 1)
    if criterion is None and largest > 0:
        return range(1, largest + 1)
    return range(largest + 1)


def _root(choices: Choices, sizes: range) -> Subtree:
    """Every model of the wanted sizes."""
    scope = choices.scope
    lowest = max(sizes.start - choices.size_offset, 0)
    highest = min(sizes.stop - 1 - choices.size_offset, len(scope.owners))
    if lowest > highest:
        raise FastmlrError(_NO_SUCH_MODEL)
    return Subtree(np.where(scope.widths > 0, FREE, OUT), lowest, highest)


def _within(scoring: Scoring, root: Subtree) -> Scoring:
    """The same scoring, in which only the root's sizes are wanted."""
    times = scoring.times.copy()
    times[: root.lowest] = math.inf
    times[root.highest + 1 :] = math.inf
    return scoring._replace(times=times)


def _labels(choices: Choices, has_term: Flags) -> list[list[str]]:
    labels = np.array(choices.model.formula.labels, object)
    return [labels[row].tolist() for row in has_term]


def _best_by_bic(choices: Choices, found: Listed) -> int:
    """The models are in order of size, so the first of those that tie is the smallest."""
    scoring = scoring_by(choices, "bic")
    return int(grade(found.rss * scoring.times[found.sizes], scoring.tie_bits).argmin())


def _no_model(results: Results, is_exact: bool) -> FastmlrError:
    if not is_exact:
        return FastmlrError("Local search found no model within the limits on size and terms.")
    if (results.least_cut < results.tie).any():
        return OutOfTime()
    return FastmlrError(_NO_SUCH_MODEL)


def _selection(choices: Choices, results: Results, criterion: str | None, is_exact: bool) -> Selection:
    found = listed(results, len(choices.terms))
    if len(found.rss) == 0:
        raise _no_model(results, is_exact)

    names = ["rss", "r2", "adj_r2", "cp", "aic", "bic"]
    if criterion is not None and criterion not in names:
        names.append(criterion)
    has_term = choices.with_all_terms(found.has_term)
    table = Table(
        {
            "size": found.sizes + choices.size_offset,
            "terms": _labels(choices, has_term),
            **table_columns(choices, found.sizes, found.rss, names),
        }
    )
    best_row = 0
    if criterion is None:
        criterion = "bic"
        best_row = _best_by_bic(choices, found)
    proof = proof_of(choices, results, criterion, float(table[criterion][best_row]), is_exact)
    return Selection(choices.model, has_term, table, best_row, criterion, proof)


def best_subsets(
    fit: Fit,
    *,
    criterion: str | None = None,
    n_best: int = 1,
    keep: Iterable[str] = (),
    min_size: int | None = None,
    max_size: int | None = None,
    max_terms: int | None = None,
    exact: bool = True,
    time_limit: float | None = None,
    tolerance: float = 0,
    threads: int | None = None,
    client: Any = None,
) -> Selection:
    """Find the best subsets of the fit's terms, by branch and bound. No row is read.

    Args:
        fit: The scope: the model with every term that may be chosen.
        criterion: "aic", "aicc", "bic", "ebic", "cp" or "adj_r2", for the `n_best` models overall. Without one,
            the `n_best` of each size are found, and `best` is the best of them by BIC.
        n_best: How many models to list, up to 10,000.
        keep: Terms that stay in every model, with their margins.
        min_size: The fewest estimable coefficients besides the intercept.
        max_size: The most.
        max_terms: The most terms.
        exact: If false, local search alone is used. That is quick at any width, and proves nothing.
        time_limit: Seconds after which the best so far are returned, with a `lower_bound`.
        tolerance: Skip models that cannot improve an RSS by more than this share.
        threads: By default, one for each core. A finished search does not depend on it.
        client: A distributed.Client, whose workers then share the search.

    Returns:
        A `Selection`, whose table has a row for each model.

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
    require_choice("criterion", criterion, (None, *CRITERIA))
    _require_limits(n_best, threads, min_size=min_size, max_size=max_size, max_terms=max_terms)
    require_choice("exact", exact, (True, False))
    _require_amount("tolerance", tolerance)
    time_limit = math.inf if time_limit is None else time_limit
    _require_amount("time_limit", time_limit)
    if client is not None:
        require_client(client)

    watch = Watch(time_limit)
    model = classical_model_of(fit, "A search")
    if max_size is None and model.statistics.df_resid == 0 and criterion == "ebic" and not exact:
        max_size = model.statistics.n_observations // 2
    sizes = _wanted_sizes(model, criterion, min_size, max_size)
    choices = Choices(model, keep, watch, max_terms)
    root = _root(choices, sizes)
    scoring = _within(scoring_by(choices, criterion), root)
    cores = usable_cores()
    threads = min(threads or model.sample.settings.threads or cores, _THREADS_A_CORE * cores)

    search = Search(choices, root, scoring, n_best, tolerance, watch, threads)
    search.run(criterion or "bic", exact, client)
    return _selection(choices, search.results, criterion, exact)
