"""Good models at any width: descend by additions, drops and swaps, and then restart from near the best found.

Restarts are drawn from a fixed sequence, so the result depends on neither the clock nor the threads.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import INT, Floats1, Ints, Ints1, helper, inlined, kernel, record
from .exact import FitSpace
from .results import Results, offer
from .scope import IN, NONE, OUT, Scope, is_raised
from .swapping import Walker, restart, toggle, try_toggle

_LEAST_GAIN = 1e-10  # the share of the score that a move must gain, so that rounding cannot make a cycle
_MOST_PASSES = 50  # only a guard
_MOST_KICKS = 6


class Climb(NamedTuple):
    """Where a local search has got to."""

    sizes: Ints1  # the lowest and the highest that it may end at
    best_status: Ints1
    best_place: Floats1  # of that model: see `_place`
    n_blockers: Ints1  # for each term, the margins that it lacks or the interactions that need it
    n_terms: Ints1  # one number: the terms that are IN
    n_fruitless: Ints1  # one number: the descents since the best last improved
    seed: Ints1  # one number


def new_climb(scope: Scope) -> Climb:
    n_terms = len(scope.widths)
    return Climb(
        sizes=np.zeros(2, np.int64),
        best_status=np.full(n_terms, OUT),
        best_place=np.full(2, np.inf),
        n_blockers=np.zeros(n_terms, np.int64),
        n_terms=np.zeros(1, np.int64),
        n_fruitless=np.zeros(1, np.int64),
        seed=np.ones(1, np.int64),
    )


def aim(climb: Climb, lowest: int, highest: int) -> None:
    """Look for other sizes, starting from the best model so far."""
    climb.sizes[:] = lowest, highest
    climb.best_place[:] = np.inf
    climb.n_fruitless[0] = 0


@inlined
def _place(results: Results, climb: Climb, size: int, rss: float) -> tuple[float, float]:
    """Lower is better: how far the size is from the wanted ones, and then the score."""
    distance = max(climb.sizes[0] - size, size - climb.sizes[1], 0)
    rss = max(rss, results.least_rss)
    if distance > 0:
        return float(distance), rss
    return 0.0, rss * results.times[size] + results.plus[size]


@inlined
def _is_better(place: tuple[float, float], other: tuple[float, float]) -> bool:
    if place[0] != other[0]:
        return place[0] < other[0]
    return place[1] < other[1] * (1 - _LEAST_GAIN)


@helper
def _count_blockers(scope: Scope, status: Ints, climb: Climb) -> None:
    n_terms = 0
    for term in range(len(status)):
        climb.n_blockers[term] = 0
        if status[term] == IN:
            n_terms += 1
    climb.n_terms[0] = n_terms
    for k in range(len(scope.margins)):
        interaction = scope.margins[k, 0]
        margin = scope.margins[k, 1]
        if status[interaction] == IN:
            climb.n_blockers[margin] += 1
        elif status[margin] == OUT:
            climb.n_blockers[interaction] += 1


@helper
def _move(scope: Scope, walker: Walker, climb: Climb, space: FitSpace, term: int) -> None:
    space.effort[0] += scope.widths[term] * (walker.size[0] + 32) * len(scope.columns)
    toggle(scope, walker, term)
    _count_blockers(scope, walker.status, climb)


@helper
def _best_move(
    scope: Scope, walker: Walker, results: Results, climb: Climb, to_beat: tuple[float, float], may_drop: bool
) -> int:
    """The term whose move gives the best model, if that is better than `to_beat`; or NONE."""
    best = NONE
    may_add = climb.n_terms[0] < scope.max_terms
    for term in range(len(walker.status)):
        is_allowed = may_drop if walker.status[term] == IN else may_add
        if not is_allowed or climb.n_blockers[term] > 0:
            continue
        rss, change = try_toggle(scope, walker, term)
        size = walker.size[0] + change
        if change == 0:
            if walker.status[term] == IN:  # it is idle
                return term
            continue
        if change > 0 and size > climb.sizes[1]:
            continue
        if change > 1 and size < climb.sizes[0]:  # short of the wanted sizes, the gain for each column counts
            rss = walker.response[-1] - (walker.response[-1] - rss) / change
            size = walker.size[0] + 1
        place = _place(results, climb, size, rss)
        if _is_better(place, to_beat):
            best = term
            to_beat = place
    return best


@inlined
def _place_now(walker: Walker, results: Results, climb: Climb) -> tuple[float, float]:
    return _place(results, climb, walker.size[0], walker.response[-1])


@helper
def _descend(scope: Scope, walker: Walker, results: Results, space: FitSpace, climb: Climb) -> None:
    """Move until no addition, drop or swap of one term is an improvement. O(size² x p) a pass of swaps."""
    n_terms = len(walker.status)
    for _ in range(_MOST_PASSES):
        for _ in range(2 * n_terms):
            term = _best_move(scope, walker, results, climb, _place_now(walker, results, climb), True)
            if term == NONE or is_raised(walker.stop):
                break
            _move(scope, walker, climb, space, term)

        has_swapped = False
        for leaving in range(n_terms):
            if is_raised(walker.stop):
                return
            if walker.status[leaving] == OUT or climb.n_blockers[leaving] > 0:
                continue
            before = _place_now(walker, results, climb)
            _move(scope, walker, climb, space, leaving)
            entering = _best_move(scope, walker, results, climb, before, False)
            if entering == NONE:
                entering = leaving
            has_swapped = has_swapped or entering != leaving
            _move(scope, walker, climb, space, entering)
        if not has_swapped:
            return


@helper
def _draw(climb: Climb, count: int) -> int:
    """A number below `count`, by Lehmer's generator."""
    climb.seed[0] = climb.seed[0] * 48271 % 2147483647
    return climb.seed[0] % count


@helper
def _force(scope: Scope, walker: Walker, climb: Climb, space: FitSpace, term: int) -> None:
    """Bring a term in with its margins, or take it out with its interactions."""
    before = walker.status[term]
    own_side = 0 if before == OUT else 1
    for k in range(len(scope.margins)):
        other = scope.margins[k, 1 - own_side]
        if scope.margins[k, own_side] == term and walker.status[other] == before:
            _move(scope, walker, climb, space, other)
    _move(scope, walker, climb, space, term)


@helper
def _kick(scope: Scope, walker: Walker, climb: Climb, space: FitSpace) -> None:
    """Force a few terms in or out at random."""
    n_terms = len(walker.status)
    for _ in range(2 + _draw(climb, _MOST_KICKS - 1)):
        term = _draw(climb, n_terms)
        if climb.n_terms[0] > 0 and _draw(climb, 2) == 0:
            while walker.status[term] == OUT:
                term = _draw(climb, n_terms)
        if scope.widths[term] > 0:
            _force(scope, walker, climb, space, term)
    while climb.n_terms[0] > max(scope.max_terms, 0):
        term = _draw(climb, n_terms)
        if walker.status[term] == IN:
            _force(scope, walker, climb, space, term)


@helper
def _offer_nearby(scope: Scope, walker: Walker, results: Results, space: FitSpace, climb: Climb) -> None:
    """Offer the model, and then each that is one move away, if it seems good enough."""
    for moved in range(NONE, len(walker.status)):
        rss = walker.response[-1]
        change = 0
        if moved != NONE:
            rss, change = try_toggle(scope, walker, moved)
            if change == 0 or climb.n_blockers[moved] > 0:
                continue
        size = walker.size[0] + change
        if not (climb.sizes[0] <= size <= climb.sizes[1] and rss <= results.tie[size] * (1 + _LEAST_GAIN)):
            continue
        for term in range(len(walker.status)):
            space.status[term] = walker.status[term]
        if moved != NONE:
            space.status[moved] = IN if change > 0 else OUT
        offer(scope, results, space, size, 0.0)


@helper
def _offer_swaps(scope: Scope, walker: Walker, results: Results, space: FitSpace, climb: Climb) -> None:
    """A list of several models has room for those that are a swap away."""
    for leaving in range(len(walker.status)):
        if walker.status[leaving] == IN and climb.n_blockers[leaving] == 0 and not is_raised(walker.stop):
            _move(scope, walker, climb, space, leaving)
            _offer_nearby(scope, walker, results, space, climb)
            _move(scope, walker, climb, space, leaving)


@kernel(record(Scope), record(Walker), record(Results), record(FitSpace), record(Climb), INT, INT)
def improve(
    scope: Scope, walker: Walker, results: Results, space: FitSpace, climb: Climb, patience: int, budget: int
) -> None:
    """Descend, and restart until `patience` descents in a row have gained nothing or `space.effort` is at the budget.

    The first descent after `aim` starts from the best model itself.
    """
    while climb.n_fruitless[0] < patience and space.effort[0] < budget:
        restart(scope, walker, climb.best_status)
        _count_blockers(scope, walker.status, climb)
        space.effort[0] += walker.size[0] * (walker.size[0] + 32) * len(scope.columns) + 1000
        if climb.best_place[0] < math.inf and len(walker.status) > 0:
            _kick(scope, walker, climb, space)
        _descend(scope, walker, results, space, climb)
        _offer_nearby(scope, walker, results, space, climb)
        if results.rss.shape[1] > 1:
            _offer_swaps(scope, walker, results, space, climb)

        place = _place_now(walker, results, climb)
        climb.n_fruitless[0] += 1
        if _is_better(place, (climb.best_place[0], climb.best_place[1])):
            climb.n_fruitless[0] = 0
            climb.best_place[0], climb.best_place[1] = place
            for term in range(len(walker.status)):
                climb.best_status[term] = walker.status[term]
        if is_raised(walker.stop):
            return
