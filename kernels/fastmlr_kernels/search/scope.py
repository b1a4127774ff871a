"""What a search chooses from, and the exact fit of any choice."""

from typing import NamedTuple

import numpy as np

from ..cholesky import NOISE, NORM, STORAGE, copy_row, factor_rows
from ..jit import Floats2, Floats3, Int, Ints, Ints1, Ints2, helper

OUT, IN, FREE = range(3)  # a term's status


class Scope(NamedTuple):
    """Columns in formula order, ending with the response. Terms are numbered in formula order too."""

    gram: Floats3
    columns: Ints1  # where each column is in `gram`
    notes: Floats2  # as describe_columns leaves them
    owners: Ints1  # each column's term, or -1 for the intercept and kept terms
    firsts: Ints1  # each term's first column
    widths: Ints1
    margins: Ints2  # rows of (interaction, one of its margins)
    by_width: Ints1  # the terms, narrowest first
    intercept: Int  # 1 or 0; it does not count in a model's size
    n_rows: Int  # any more columns than this are dependent, and most likely fit perfectly
    max_terms: Int


class Bench(NamedTuple):
    """Work space for factoring some of a scope's columns."""

    picks: Ints1  # the chosen columns of the scope
    places: Ints1
    square: Floats3
    notes: Floats2
    status: Ints1  # of each term
    effort: Ints1  # one number: the work done so far, in about the units of a node's m²


def new_bench(scope: Scope) -> Bench:
    size = len(scope.columns)
    picks, places, status = (np.zeros(count, np.int64) for count in (size, size, len(scope.widths)))
    return Bench(picks, places, np.zeros((2, size, size)), np.zeros_like(scope.notes), status, np.zeros(1, np.int64))


@helper
def pick_included(scope: Scope, status: Ints, picks: Ints) -> int:
    """List the columns of the terms that are IN, with those of every model. Returns their number."""
    count = 0
    for j in range(len(scope.owners)):
        if scope.owners[j] < 0 or status[scope.owners[j]] == IN:
            picks[count] = j
            count += 1
    return count


@helper
def factor_picks(scope: Scope, bench: Bench, count: int) -> int:
    """Factor the first `count` picks and the response as a fit would. Returns their rank. O(count³)."""
    picks, places, square, notes, _, effort = bench
    effort[0] += (count + 16) ** 3 // 2
    picks[count] = len(scope.columns) - 1
    for k in range(count + 1):
        places[k] = scope.columns[picks[k]]
        notes[STORAGE, k], notes[NOISE, k] = scope.notes[STORAGE, picks[k]], scope.notes[NOISE, picks[k]]
        notes[NORM, k] = scope.notes[NORM, picks[k]]
    for k in range(count + 1):
        copy_row(scope.gram, places, square, count + 1, k)
        for i in range(k):
            square[0, k, i] = square[1, k, i] = 0.0
    factor_rows(square, notes, count + 1, 0, count + 1)
    rank = 0
    for k in range(count):
        rank += square[0, k, k] > 0
    return rank


@helper
def can_move(margins: Ints, status: Ints, term: int) -> bool:
    """Whether a term that is IN may leave, or any other may enter, with every margin still in place."""
    for k in range(len(margins)):
        if status[term] == IN:
            if margins[k, 1] == term and status[margins[k, 0]] != OUT:
                return False
        elif margins[k, 0] == term and status[margins[k, 1]] != IN:
            return False
    return True


@helper
def has_idle_term(scope: Scope, bench: Bench, rank: int) -> bool:
    """Whether some term that is IN could leave without lowering their rank. O(terms x size³)."""
    status = bench.status
    for term in range(len(status)):
        if status[term] == IN and can_move(scope.margins, status, term):
            status[term] = OUT
            without = factor_picks(scope, bench, pick_included(scope, status, bench.picks))
            status[term] = IN
            if without >= rank:
                return True
    return False
