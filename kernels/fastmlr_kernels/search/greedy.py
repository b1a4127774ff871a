"""Good models to start an exact search from: a forward and then a backward path, each of which may step back."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import INT, Floats1, Ints2, helper, kernel, record
from .exact import FitSpace
from .results import Results, offer
from .scope import IN, NONE, OUT, Scope, is_raised
from .tableau import Tableau, begin, move, try_moves

_STEPS_A_COLUMN = 12  # only a guard: the paths end by themselves after three or four
_OVERSHOOT = 4  # the forward path goes this far past the largest size, so that the backward one has a choice
_LEAST_GAIN = 1e-9  # the share of the RSS that a step back must gain, so that rounding cannot make a cycle


class BestMet(NamedTuple):
    """The best model that the paths have met at each size."""

    rss: Floats1
    status: Ints2


def new_best_met(scope: Scope) -> BestMet:
    n_sizes = len(scope.columns)
    return BestMet(np.full(n_sizes, np.inf), np.zeros((n_sizes, len(scope.widths)), np.int64))


@helper
def _note(best: BestMet, tableau: Tableau, moved: int, size: int, rss: float) -> None:
    """Keep the tableau's model, with one term or NONE moved, if it is the best of its size."""
    if not rss < best.rss[size]:
        return
    best.rss[size] = rss
    for term in range(len(tableau.status)):
        best.status[size, term] = tableau.status[term]
    if moved != NONE:
        best.status[size, moved] = IN if tableau.status[moved] == OUT else OUT


@helper
def _look_around(best: BestMet, tableau: Tableau, size: int, rss: float, is_forward: bool) -> tuple[int, int]:
    """Note every neighbour. Returns the best move onward, and the move back that most improves on a size."""
    onward = back = NONE
    steepest = -math.inf
    most_gained = _LEAST_GAIN
    for term in range(len(tableau.status)):
        after = tableau.rss_after[term]
        change = tableau.size_changes[term]
        if change == 0:
            continue
        if (tableau.status[term] == OUT) == is_forward:
            slope = (rss - after) / abs(change)
            if slope > steepest:
                onward = term
                steepest = slope
        elif best.rss[size + change] < math.inf:
            gained = 1 - after / best.rss[size + change]
            if gained > most_gained:
                back = term
                most_gained = gained
        _note(best, tableau, term, size + change, after)
    _note(best, tableau, NONE, size, rss)
    return onward, back


@helper
def _next_to_offer(best: BestMet, results: Results, is_hurried: bool) -> int:
    """The size with the best score, so that the rest of its list need no exact fit; or the quickest to fit."""
    chosen = NONE
    lowest = math.inf
    for size in range(len(best.rss)):
        score = best.rss[size] * results.times[size] + results.plus[size]
        if score < lowest:
            chosen = size
            lowest = score
            if is_hurried or len(results.rss) > 1:
                break
    return chosen


@kernel(record(Scope), record(Tableau), record(Results), record(FitSpace), record(BestMet), INT)
def greedy_start(
    scope: Scope, tableau: Tableau, results: Results, space: FitSpace, best: BestMet, largest: int
) -> None:
    """Offer the best model met at each size up to `largest`. O(p²) a step, and O(p³) an offer."""
    size = begin(scope, tableau)
    is_forward = True
    for _ in range(_STEPS_A_COLUMN * len(best.rss)):
        rss = try_moves(scope, tableau)
        onward, back = _look_around(best, tableau, size, rss, is_forward)
        if is_raised(tableau.stop):
            break
        if back != NONE:
            size += move(scope, tableau, back)
        elif onward != NONE and not (is_forward and size > largest + _OVERSHOOT):
            size += move(scope, tableau, onward)
        elif is_forward:
            is_forward = False
        else:
            break
        if is_raised(tableau.stop):
            break

    while True:
        size = _next_to_offer(best, results, is_raised(tableau.stop))
        if size == NONE:
            break
        if best.rss[size] <= results.tie[size]:
            for term in range(len(space.status)):
                space.status[term] = best.status[size, term]
            offer(scope, results, space, size, 0.0)
        best.rss[size] = math.inf
