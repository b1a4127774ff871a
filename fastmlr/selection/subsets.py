"""Exact best-subset search."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastmlr.data.remote import require_client
from fastmlr.errors import FastmlrError, require_choice, require_count
from fastmlr.model.fit import Fit
from fastmlr.progress import Progress
from fastmlr.selection.choices import CRITERIA, Choices
from fastmlr.selection.cluster import search_on_cluster
from fastmlr.selection.selection import Selection
from fastmlr.selection.workers import Subtree, Worker, search_on_threads
from fastmlr.table import Table
from fastmlr.threads import usable_cores
from fastmlr_kernels.search.greedy import greedy_start
from fastmlr_kernels.search.results import LEAST_CUT, LIMIT_FIELDS, TIE, WORD_BITS, Results, merge_results
from fastmlr_kernels.search.scope import FREE, OUT, new_bench

MAX_N_BEST = 10_000


def _no_results(choices: Choices, criterion: str | None, n_best: int, sizes: range, tolerance: float) -> Results:
    n_sizes, fit = len(choices.scope.columns), choices.fit
    times, plus = (np.ones(n_sizes), np.zeros(n_sizes)) if criterion is None else choices.scoring(criterion)
    times[: sizes.start] = times[sizes.stop :] = np.inf
    lists, words = n_sizes if criterion is None else 1, 2 + len(choices.terms) // WORD_BITS
    results = Results(
        models=np.zeros((lists, n_best, words), np.int64),
        rss=np.full((lists, n_best), np.inf),
        limits=np.full((len(LIMIT_FIELDS), n_sizes), np.inf),
        times=times,
        plus=plus,
        candidate=np.zeros(words, np.int64),
        rounding=choices.rounding,
        least_rss=fit._least_rss,
        perfect_rss=4 * max(fit._least_rss, float(fit._factor.floors[-1])) if fit.perfect else fit._least_rss,
        shrink=1 / (1 + tolerance),
    )
    merge_results(results, results.models[:0], results.rss[:0])
    return results


def _gap(results: Results) -> float:
    """By what share a listed RSS may exceed the lowest bound that was cut off at its size."""
    least, tie = results.limits[LEAST_CUT], results.limits[TIE]
    doubtful = (least < tie) & (least < np.inf)
    with np.errstate(over="ignore"):
        return float((tie[doubtful] / np.maximum(least[doubtful], results.least_rss) - 1).max(initial=0.0))


def _require_amount(argument: str, value: float) -> None:
    if not (isinstance(value, int | float | np.number) and value >= 0):
        raise FastmlrError(f"{argument} must be a number of at least 0, not {value!r}.")


def _wanted_sizes(fit: Fit, criterion: str | None, min_size: int | None, max_size: int | None) -> range:
    if max_size is None and fit.df_resid == 0:
        raise FastmlrError("The scope has as many columns as rows, so large models all fit perfectly. Set max_size.")
    largest = fit._df_model if max_size is None else min(max_size, fit._df_model)
    return range(min(int(criterion is None), largest) if min_size is None else min_size, largest + 1)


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
        criterion: "aic", "aicc", "bic", "cp" or "adj_r2", for the `n_best` models overall. Without one,
            the `n_best` of each size are found, and `best` is the best of them by BIC.
        keep: Terms that stay in every model, with their margins.
        min_size, max_size: Limits on the number of estimable coefficients besides the intercept.
        max_terms: A limit on the number of terms.
        time_limit: Seconds after which the best so far are returned, with their `gap`.
        tolerance: Skip models that cannot improve an RSS by more than this share.
        threads: By default, one for each core. A finished search does not depend on it.
        client: A distributed.Client, whose workers then share the search.
    """
    require_choice("criterion", criterion, (None, *CRITERIA))
    counts = {"min_size": min_size, "max_size": max_size, "max_terms": max_terms, "n_best": n_best, "threads": threads}
    for name, count in counts.items():
        if count is not None or name == "n_best":
            require_count(name, count, least=int(name in ("n_best", "threads")))
    if n_best > MAX_N_BEST:
        raise FastmlrError(f"n_best is {n_best:,}; the limit is {MAX_N_BEST:,}.")
    _require_amount("tolerance", tolerance)
    _require_amount("time_limit", time_limit := math.inf if time_limit is None else time_limit)

    if client is not None:
        require_client(client)

    choices = Choices(fit, keep, max_terms)
    scope, sizes = choices.scope, _wanted_sizes(fit, criterion, min_size, max_size)
    results = _no_results(choices, criterion, n_best, sizes, tolerance)
    root = Subtree(np.where(scope.widths > 0, FREE, OUT), sizes.start, sizes.stop - 1)
    first = Worker(scope, results, root.highest)
    size = len(scope.columns)
    scratch = np.full((2, max(size, len(choices.terms))), np.inf), np.zeros((size + 1, len(choices.terms)), np.int64)
    greedy_start(scope, choices.new_tableau(), results, new_bench(scope), *scratch, root.highest)
    first.begin(root, results)  # before the clock starts, as it may have to compile
    with Progress("Searching", "nodes") as progress:
        deadline = time.monotonic() + time_limit
        if client is None:
            search_on_threads(
                first, results, threads or fit._sample.settings.threads or usable_cores(), deadline, progress.update
            )
        else:
            search_on_cluster(first, results, client, deadline, progress.update)
    return _selection(choices, results, criterion)


def _selection(choices: Choices, results: Results, criterion: str | None) -> Selection:
    found = np.isfinite(results.rss)
    words, gap = results.models[found], _gap(results)
    if not len(words):
        reason = "was found in the time allowed" if gap else "meets the limits on size and terms, with those to keep"
        raise FastmlrError(f"No model {reason}.")
    terms = np.arange(len(choices.terms))
    included = (words[:, 1 + terms // WORD_BITS] >> (WORD_BITS - 1 - terms % WORD_BITS)) & 1
    models, sizes = [row.nonzero()[0].tolist() for row in included], words[:, 0].copy()
    values = choices.statistics(sizes, results.rss[found])
    shown = ("rss", "r2", "adj_r2", "cp", "aic", "bic", *["aicc"] * (criterion == "aicc"))
    table = Table({"size": sizes, "terms": list(map(choices.labels, models))} | {name: values[name] for name in shown})
    bic = np.nan_to_num(values["bic"], nan=np.inf)
    best = 0 if criterion else int((bic <= bic.min() + 1e-9).argmax())
    return Selection(choices, models, table, best, criterion or "bic", gap)
