"""Exact best-subset search."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from fastmlr.data.remote import require_client
from fastmlr.errors import FastmlrError, require_choice, require_count
from fastmlr.model.fit import Fit, classical_model_of
from fastmlr.model.model import Model
from fastmlr.progress import Progress
from fastmlr.selection.choices import OUT_OF_TIME, Choices, Flags
from fastmlr.selection.cluster import search_on_cluster
from fastmlr.selection.criteria import CRITERIA, scoring_by, table_columns
from fastmlr.selection.selection import Selection
from fastmlr.selection.watch import Watch
from fastmlr.selection.workers import Worker, search_on_threads
from fastmlr.table import Table
from fastmlr.threads import usable_cores
from fastmlr_kernels.search.dropping.stack import shape_for
from fastmlr_kernels.search.dropping.traversal import explore
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.greedy import greedy_start, new_best_met
from fastmlr_kernels.search.results import (
    Listed,
    Results,
    Scoring,
    grade,
    listed,
    merge_results,
    new_results,
    results_bytes,
)
from fastmlr_kernels.search.scope import FREE, OUT, Scope
from fastmlr_kernels.search.tableau import new_tableau

MAX_N_BEST = 10_000
MAX_BYTES = 1 << 31  # for each thread's stack, and again for its lists
ALONE = 1_500_000  # of effort: a search this short is over before another thread could help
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


def _require_room(scope: Scope, root: Subtree, scoring: Scoring, n_best: int) -> None:
    shape = shape_for(scope, root)
    if shape.n_bytes > MAX_BYTES:
        raise FastmlrError(
            f"An exact search over {shape.n_free:,} columns is too large. Set max_size, or use stepwise."
        )
    if results_bytes(scoring, len(scope.widths), n_best) > MAX_BYTES:
        raise FastmlrError(f"The {n_best:,} best models of every size are too many. Lower n_best or max_size.")


def _begin(first: Worker, root: Subtree, watch: Watch) -> None:
    """Find some good models, and do as much of the search as is not worth sharing."""
    scope = first.scope
    greedy_start(scope, new_tableau(scope, watch.hurry), first.results, first.space, new_best_met(scope), root.highest)
    first.explorer.take(root)
    first.run(ALONE)


def _is_quick(choices: Choices, n_best: int) -> bool:
    """Whether no kernel call can be long. Dependent columns and long lists take many exact fits to a node."""
    n_columns = len(choices.scope.columns)
    if n_best <= 100 and choices.model.factor.estimable.all():
        return n_columns <= 128
    return n_columns <= 48


def _search(scope: Scope, root: Subtree, results: Results, watch: Watch, threads: int, client: Any) -> Results:
    watch.load(greedy_start, explore, merge_results)
    first = Worker(scope, results, watch)
    workers = [first]
    with Progress("Searching", "nodes") as progress:
        watch.report = lambda: progress.update(sum(worker.n_visited for worker in workers))
        watch.run(partial(_begin, first, root, watch))
        if first.is_idle:
            return first.results
        if client is not None:
            return search_on_cluster(first, client, watch)
        workers += [Worker(scope, first.results, watch) for _ in range(threads - 1)]
        return search_on_threads(workers, watch)


def _gap(results: Results) -> float:
    """By what share a listed RSS may exceed the lowest bound that was skipped at its size."""
    is_doubtful = results.least_cut < results.tie
    bounds = np.maximum(results.least_cut[is_doubtful], results.least_rss)
    with np.errstate(over="ignore"):
        shares = results.tie[is_doubtful] / bounds - 1
    return float(shares.max(initial=0.0))


def _labels(choices: Choices, has_term: Flags) -> list[list[str]]:
    labels = np.array(choices.model.formula.labels, object)
    return [labels[row].tolist() for row in has_term]


def _best_by_bic(choices: Choices, found: Listed) -> int:
    """The models are in order of size, so the first of those that tie is the smallest."""
    scoring = scoring_by(choices, "bic")
    return int(grade(found.rss * scoring.times[found.sizes], scoring.tie_bits).argmin())


def _selection(choices: Choices, results: Results, criterion: str | None) -> Selection:
    found = listed(results, len(choices.terms))
    gap = _gap(results)
    if len(found.rss) == 0:
        raise FastmlrError(OUT_OF_TIME if gap > 0 else _NO_SUCH_MODEL)

    names = ["rss", "r2", "adj_r2", "cp", "aic", "bic"]
    if criterion == "aicc":
        names.append(criterion)
    has_term = choices.with_all_terms(found.has_term)
    table = Table(
        {
            "size": found.sizes + choices.size_offset,
            "terms": _labels(choices, has_term),
            **table_columns(choices, found.sizes, found.rss, names),
        }
    )
    if criterion is None:
        return Selection(choices.model, has_term, table, _best_by_bic(choices, found), "bic", gap)
    return Selection(choices.model, has_term, table, 0, criterion, gap)


def best_subsets(
    fit: Fit,
    *,
    criterion: str | None = None,
    n_best: int = 1,
    keep: Iterable[str] = (),
    min_size: int | None = None,
    max_size: int | None = None,
    max_terms: int | None = None,
    time_limit: float | None = None,
    tolerance: float = 0,
    threads: int | None = None,
    client: Any = None,
) -> Selection:
    """Find the best subsets of the fit's terms, by branch and bound. No row is read.

    Args:
        fit: The scope: the model with every term that may be chosen.
        criterion: "aic", "aicc", "bic", "cp" or "adj_r2", for the `n_best` models overall. Without one,
            the `n_best` of each size are found, and `best` is the best of them by BIC.
        n_best: How many models to list, up to 10,000.
        keep: Terms that stay in every model, with their margins.
        min_size: The fewest estimable coefficients besides the intercept.
        max_size: The most.
        max_terms: The most terms.
        time_limit: Seconds after which the best so far are returned, with their `gap`.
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
    _require_amount("tolerance", tolerance)
    time_limit = math.inf if time_limit is None else time_limit
    _require_amount("time_limit", time_limit)
    if client is not None:
        require_client(client)

    watch = Watch(time_limit)
    model = classical_model_of(fit, "A search")
    sizes = _wanted_sizes(model, criterion, min_size, max_size)
    choices = Choices(model, keep, watch, max_terms)
    root = _root(choices, sizes)
    scoring = _within(scoring_by(choices, criterion), root)
    _require_room(choices.scope, root, scoring, n_best)

    watch.is_quick = _is_quick(choices, n_best)
    cores = usable_cores()
    threads = min(threads or model.sample.settings.threads or cores, _THREADS_A_CORE * cores)
    results = new_results(scoring, len(choices.terms), n_best, tolerance)
    results = _search(choices.scope, root, results, watch, threads, client)
    return _selection(choices, results, criterion)
