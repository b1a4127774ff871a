"""The best subset in each group."""

from __future__ import annotations

import math

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr.many.fits import Fits, collection_of
from fastmlr.many.models import GroupModels
from fastmlr.model.limits import require_room_for
from fastmlr.progress import Progress
from fastmlr.selection.finding import NO_SUCH_MODEL, Request
from fastmlr.selection.group_choices import GroupChoices
from fastmlr.selection.watch import Watch
from fastmlr.threads import usable_cores
from fastmlr_kernels.group_search import Scorings, search_each, widest_scope
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.search.dropping.stack import StackShape, new_stack
from fastmlr_kernels.search.exact import new_fit_space
from fastmlr_kernels.search.results import Scoring, new_results

_TASKS_A_THREAD = 4
_MOST_GROUPS_A_TASK = 2048


def _wanted_sizes(choices: GroupChoices, request: Request) -> Ints:
    """(2, groups): the lowest and the highest, as the kernels count them."""
    whole = choices.models.statistics
    largest = whole.df_model
    if request.max_size is None:
        reason = "The scope has as many columns as rows, so large models all fit perfectly. Set max_size."
        choices.refuse(np.flatnonzero(choices.is_saturated), reason)
    else:
        largest = np.minimum(largest, min(request.max_size, choices.candidates.most))
    smallest = (largest > 0) * int(request.criterion is None)
    if request.min_size is not None:
        smallest[:] = min(request.min_size, choices.candidates.most + 1)
    choices.refuse(np.flatnonzero(smallest > largest), NO_SUCH_MODEL)
    return np.array([smallest, largest]) + whole.intercept


def _of_sizes(scorings: Scorings, sizes: Ints) -> Scorings:
    every_size = np.arange(scorings.times.shape[1])
    is_wanted = (every_size >= sizes[0, :, None]) & (every_size <= sizes[1, :, None])
    return scorings._replace(times=np.where(is_wanted, scorings.times, math.inf))


def _searched(models: GroupModels, request: Request) -> GroupModels:
    choices = GroupChoices(models, request.keep, request.hierarchy, request.max_terms)
    sizes = _wanted_sizes(choices, request)
    choices.refuse_for(request.criterion)
    candidates = choices.candidates
    groups = np.flatnonzero(choices.is_open)
    threads = min(request.threads or models.responses.settings.threads or usable_cores(), usable_cores())
    n_tasks = max(_TASKS_A_THREAD * threads, len(groups) // _MOST_GROUPS_A_TASK)
    tasks = [part for part in np.array_split(groups, n_tasks) if len(part)]
    shape = StackShape(candidates.n_choices + 2, candidates.most)
    require_room_for(threads * shape.n_bytes // 8, "This search", "Search the widest groups one at a time.")

    watch = Watch()
    scope = widest_scope(candidates)
    ragged = models.cross.for_kernels()
    found = np.zeros((len(choices.is_open), 1 + candidates.n_choices), np.int64)
    waiting = iter(tasks)
    n_done: list[int] = []

    def work() -> None:
        stack = new_stack(scope, shape)
        space = new_fit_space(scope, watch.halt)
        any_scoring = Scoring(np.ones(len(scope.columns)), np.zeros(len(scope.columns)), False, 1, 0.0, 0.0, math.inf)
        results = new_results(any_scoring, candidates.n_choices, 1, request.tolerance)
        for own in waiting:
            own_sizes = sizes.take(own, axis=1)
            scorings = _of_sizes(choices.scorings(request.criterion or "bic", own), own_sizes)
            out = found[own]
            search_each(ragged, candidates, own, scorings, own_sizes, stack, results, space, out)
            found[own] = out
            n_done.append(len(own))
            if watch.is_halted:
                return

    watch.load(search_each)
    with Progress("Searching", "groups", len(groups)) as progress:
        watch.report = lambda: progress.update(sum(n_done))
        watch.run(*[work] * threads)
    choices.refuse(np.flatnonzero(found[:, 0] == 0), NO_SUCH_MODEL)
    return choices.chosen(found[:, 1:])


def best_subsets_by_group(fits: object, request: Request, is_cross_validated: bool, time_limit: float) -> Fits:
    collection = collection_of(fits, "A search")
    is_given = {
        "within=": request.within < math.inf,
        "n_best=": request.n_best != 1,
        "criterion='cv'": is_cross_validated,
        "exact=False": not request.is_exact,
        "time_limit=": time_limit < math.inf,
        "client=": request.client is not None,
    }
    for name, given in is_given.items():
        if given:
            raise FastmlrError(
                f"{name} is not for Fits, whose search proves one best model in each group. Use fits[key]."
            )
    return Fits(collection.with_models(_searched(models, request) for models in collection.models))
