"""One best-subset search of one model, from its options to the columns of its table."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr.model.model import Model
from fastmlr.selection.choices import Choices, Flags, is_saturated, n_distinct_rows
from fastmlr.selection.criteria import LIKELIHOODS, scoring_by, table_columns
from fastmlr.selection.proof import Proof, describe_sizes, open_sizes, proof_of
from fastmlr.selection.strategy import Search
from fastmlr.selection.watch import OutOfTime, Watch
from fastmlr.threads import usable_cores
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.results import Listed, Results, Scoring, grade, listed
from fastmlr_kernels.search.scope import FREE, OUT

_THREADS_A_CORE = 8  # any more would only take memory
NO_SUCH_MODEL = "No model meets the limits on size and terms, with those to keep."


class Request(NamedTuple):
    """The options of `best_subsets`, checked. Without a criterion each size has a list."""

    criterion: str | None
    n_best: int
    within: float
    keep: Any
    hierarchy: str
    min_size: int | None
    max_size: int | None
    max_terms: int | None
    is_exact: bool
    tolerance: float
    threads: int | None
    client: Any


class Found(NamedTuple):
    columns: dict[str, Any]  # of the table
    has_term: Flags  # for each row, and each term of the scope
    criterion: str
    best_row: int
    proof: Proof
    notes: list[str]


def wanted_sizes(model: Model, request: Request, n_outside: int) -> range:
    largest = model.statistics.df_model
    if request.max_size is not None:
        largest = min(int(request.max_size), largest)
    elif is_saturated(model, n_outside) and request.criterion == "ebic" and not request.is_exact:
        largest = min(largest, n_distinct_rows(model, n_outside) // 2)
    elif is_saturated(model, n_outside):
        raise FastmlrError(
            "The scope has as many columns as rows, so large models all fit perfectly. Set max_size, or use "
            "criterion='ebic' with exact=False."
        )
    if request.min_size is not None:
        return range(request.min_size, largest + 1)
    if request.criterion is None and largest > 0:
        return range(1, largest + 1)
    return range(largest + 1)


def _root(choices: Choices, sizes: range) -> Subtree:
    """Every model of the wanted sizes."""
    scope = choices.scope
    beyond_max_terms = scope.widths[scope.by_width][::-1][max(scope.max_terms, 0) :]
    lowest = max(sizes.start - choices.size_offset, 0)
    highest = min(sizes.stop - 1 - choices.size_offset, len(scope.owners) - int(beyond_max_terms.sum()))
    if lowest > highest:
        raise FastmlrError(NO_SUCH_MODEL)
    return Subtree(np.where(scope.widths > 0, FREE, OUT), lowest, highest)


def _of_sizes(scoring: Scoring, root: Subtree) -> Scoring:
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
    return FastmlrError(NO_SUCH_MODEL)


def _inside_window(choices: Choices, found: Listed, criterion: str, within: float) -> Listed:
    values = table_columns(choices, found.sizes, found.rss, [criterion])[criterion]
    is_inside = values - values[0] <= within
    return Listed(*(field[is_inside] for field in found))


def _found(choices: Choices, results: Results, request: Request) -> Found:
    found = listed(results, len(choices.terms))
    if len(found.rss) == 0:
        raise _no_model(results, request.is_exact)
    criterion = "bic" if request.criterion is None else request.criterion
    if request.within < math.inf:
        found = _inside_window(choices, found, criterion, request.within)

    names = ["rss", "r2", "adj_r2", "cp", "aic", "bic"]
    if criterion not in names:
        names.append(criterion)
    has_term = choices.with_all_terms(found.has_term)
    columns = {
        "size": found.sizes + choices.size_offset,
        "terms": _labels(choices, has_term),
        **table_columns(choices, found.sizes, found.rss, names),
    }
    if request.criterion in LIKELIHOODS:
        columns["delta"] = np.maximum(columns[criterion] - columns[criterion][0], 0.0)
        likelihoods = np.exp(-columns["delta"] / 2)
        columns["weight"] = likelihoods / likelihoods.sum()

    best_row = _best_by_bic(choices, found) if request.criterion is None else 0
    proof = proof_of(choices, results, criterion, float(columns[criterion][best_row]), request.is_exact)
    notes = []
    if request.criterion is None and request.is_exact and not proof.is_proved:
        proved = np.setdiff1d(columns["size"], open_sizes(choices, results)).tolist()
        if proved:
            notes.append(f"The sizes that are proved are {describe_sizes(proved)}.")
    if request.within < math.inf and len(has_term) == request.n_best:
        notes.append(
            f"The list is full at {request.n_best:,}, so there may be more models within {request.within:g} points."
        )
    elif request.within < math.inf and not proof.is_proved:
        notes.append(f"The list is not proved, so there may be more models within {request.within:g} points.")
    return Found(columns, has_term, criterion, best_row, proof, notes)


def find(model: Model, request: Request, time_limit: float, n_outside: int = 0) -> Found:
    watch = Watch(time_limit)
    sizes = wanted_sizes(model, request, n_outside)
    choices = Choices(model, request.keep, watch, request.max_terms, request.hierarchy, n_outside)
    root = _root(choices, sizes)
    scoring = _of_sizes(scoring_by(choices, request.criterion, request.within), root)

    cores = usable_cores()
    threads = request.threads
    if threads is None:
        threads = model.sample.settings.threads
    threads = cores if threads is None else min(threads, _THREADS_A_CORE * cores)

    search = Search(choices, root, scoring, request.n_best, request.tolerance, watch, threads)
    search.run("bic" if request.criterion is None else request.criterion, request.is_exact, request.client)
    return _found(choices, search.results, request)
