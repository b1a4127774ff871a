"""Fit one model of a scope in doubled precision, as a `Fit` would. Only such a fit is ever listed."""

from typing import NamedTuple

import numpy as np

from ..cholesky import PANEL_ROWS, copy_description, copy_row, factor_rows
from ..jit import Floats2, Floats3, Ints, Ints1, helper
from .scope import EVERY_MODEL, IN, OUT, Scope, can_move, is_raised


class FitSpace(NamedTuple):
    """One thread's work space for exact fits."""

    status: Ints1  # of each term
    picks: Ints1  # the chosen columns of the scope
    places: Ints1  # where those are in the scope's `gram`
    square: Floats3  # their factor, in the layout of `cholesky`
    facts: Floats2
    effort: Ints1  # one number: the work done so far, in units of about one entry of a matrix updated
    halt: Ints1  # a flag: once it is raised, every loop gives up and nothing more is listed


def new_fit_space(scope: Scope, halt: Ints) -> FitSpace:
    n_columns = len(scope.columns)
    return FitSpace(
        status=np.zeros(len(scope.widths), np.int64),
        picks=np.zeros(n_columns, np.int64),
        places=np.zeros(n_columns, np.int64),
        square=np.zeros((2, n_columns, n_columns)),
        facts=np.zeros_like(scope.facts),
        effort=np.zeros(1, np.int64),
        halt=halt,
    )


@helper
def pick_included(scope: Scope, status: Ints, picks: Ints) -> int:
    """List the columns of the terms that are IN, with those of every model. Returns their number."""
    count = 0
    for j in range(len(scope.owners)):
        owner = scope.owners[j]
        if owner == EVERY_MODEL or status[owner] == IN:
            picks[count] = j
            count += 1
    return count


@helper
def factor_picks(scope: Scope, space: FitSpace, count: int) -> int:
    """Factor the first `count` picks and the response. Returns the rank of the picks. O(count³).

    Their RSS is then square[0, count, count], unless the search was halted.
    """
    square = space.square
    size = count + 1
    space.effort[0] += (count + 16) ** 3 // 2
    space.picks[count] = len(scope.columns) - 1
    for k in range(size):
        space.places[k] = scope.columns[space.picks[k]]
        copy_description(scope.facts, space.picks[k], space.facts, k)

    for start in range(0, size, PANEL_ROWS):
        if is_raised(space.halt):
            return 0
        stop = min(start + PANEL_ROWS, size)
        for k in range(start, stop):
            copy_row(scope.gram, space.places, square, size, k)
            for i in range(k):
                square[0, k, i] = 0.0
                square[1, k, i] = 0.0
        factor_rows(square, space.facts, size, start, stop, 0)

    rank = 0
    for k in range(count):
        if square[0, k, k] > 0:
            rank += 1
    return rank


@helper
def has_idle_term(scope: Scope, space: FitSpace, rank: int) -> bool:
    """Whether some term that is IN could leave without lowering their rank. O(terms x size³)."""
    status = space.status
    for term in range(len(status)):
        if status[term] == IN and can_move(scope.margins, status, term):
            status[term] = OUT
            count = pick_included(scope, status, space.picks)
            status[term] = IN
            if factor_picks(scope, space, count) >= rank:
                return True
    return False
