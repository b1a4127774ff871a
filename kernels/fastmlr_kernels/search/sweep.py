"""Add and drop terms in a doubled-precision tableau, by the sweep operator.

With the columns S swept, the tableau holds -inv(X_S'X_S), the coefficients of the other columns on X_S,
and the cross-product of their residuals. Its last diagonal entry is the RSS.
"""

import math
from typing import NamedTuple

from ..cholesky import EPSILON, NOISE, NORM, STORAGE
from ..doubled import add, add_row, divide, get, multiply, negate, put
from ..jit import Floats, Floats1, Floats2, Floats3, Ints, Ints1, Ints2, floats, helper, ints, kernel, record
from .scope import IN, OUT, Scope, can_move

ABSENT, SWEPT, ALIASED = range(3)  # a column's state


class Tableau(NamedTuple):
    entries: Floats3
    states: Ints1
    blur: Floats1  # the norm of the residual that rounding alone could leave in each column
    status: Ints1  # of each term
    trial_entries: Floats3  # these three are the same for the few columns that one move involves
    trial_columns: Ints2  # rows: their states, their terms, their places
    trial_blur: Floats2


@helper
def _sweep(entries: Floats, size: int, k: int) -> None:
    """Sweep column k in, or if it is in, out. O(size²)."""
    inverse = divide((1.0, 0.0), get(entries, k, k))
    scale = inverse if inverse[0] > 0 else negate(inverse)
    for i in range(size):
        if i != k and entries[0, k, i] != 0:
            add_row(entries, i, negate(multiply(get(entries, k, i), inverse)), entries, k, 0, size)
    for i in range(size):
        entry = multiply(get(entries, k, i), scale) if i != k else negate(inverse)
        put(entries, k, i, entry)
        put(entries, i, k, entry)


@helper
def _move(entries: Floats, states: Ints, owners: Ints, blur: Floats, size: int, term: int, entering: bool) -> int:
    """Bring a term in or out, and then any aliased column that can take its place. Returns the change in rank."""
    change = 0
    for k in range(size - 1):
        if owners[k] == term:
            if states[k] == SWEPT:
                _sweep(entries, size, k)
                change -= 1
            states[k] = ALIASED if entering else ABSENT
    for k in range(size - 1):
        if states[k] == ALIASED and entries[0, k, k] > blur[k] * blur[k]:
            _sweep(entries, size, k)
            states[k], change = SWEPT, change + 1
            for i in range(size):
                if i != k and states[i] != SWEPT:
                    blur[i] += abs(entries[0, k, i]) * blur[k]
    return change


@helper
def _own_blur(notes: Floats, j: int, coarsest: float) -> float:
    storage = notes[STORAGE, j] if notes[STORAGE, j] < coarsest else coarsest
    return storage * notes[NORM, j] + 2 * notes[NOISE, j] ** 0.5


@helper
def move(scope: Scope, tableau: Tableau, term: int) -> int:
    """Bring a term in if it is out, or else out; term -1 is the columns of every model. O(p²) a column."""
    entries, states, blur, status = tableau.entries, tableau.states, tableau.blur, tableau.status
    size, entering = len(states), term < 0 or status[term] == OUT
    change = _move(entries, states, scope.owners, blur, size, term, entering)
    if term >= 0:
        status[term] = IN if entering else OUT
    for j in range(size):
        blur[j] = _own_blur(scope.notes, j, 1.0)
    for k in range(size - 1):
        if states[k] == SWEPT:
            own, row = _own_blur(scope.notes, k, 1.0), entries[0, k]
            for j in range(size - 1):
                blur[j] += abs(row[j]) * own
            blur[size - 1] += abs(row[size - 1]) * _own_blur(scope.notes, k, EPSILON)
    return change


@helper
def try_moves(scope: Scope, tableau: Tableau, rss: Floats, changes: Ints) -> float:
    """The RSS and change in rank after moving each term; NaN where margins forbid it. Returns the RSS now.

    O(1) for a term of one column, and O(width³) for others.
    """
    entries, states, blur, status, trial, trial_columns, trial_blur = tableau
    last, n_aliased = len(states) - 1, 0
    for j in range(last):
        n_aliased += states[j] == ALIASED
    for term in range(len(status)):
        j, rss[term], changes[term] = scope.firsts[term], math.nan, 0
        if not can_move(scope.margins, status, term):
            continue
        if scope.widths[term] == 1 and (states[j] == ABSENT or n_aliased == 0):
            after, floor = get(entries, last, last), blur[last]
            if states[j] == SWEPT or entries[0, j, j] > blur[j] * blur[j]:
                slope = divide(get(entries, j, last), get(entries, j, j))
                after = add(after, negate(multiply(slope, get(entries, j, last))))
                changes[term] = -1 if states[j] == SWEPT else 1
                floor += abs(slope[0]) * _own_blur(scope.notes, j, EPSILON) * (states[j] != SWEPT)
            rss[term] = after[0] if after[0] > floor * floor else 0.0
            continue
        size = 0
        for j in range(last + 1):
            if j == last or scope.owners[j] == term or (states[j] == ALIASED and status[term] == IN):
                trial_columns[0, size], trial_columns[2, size], trial_blur[0, size] = states[j], j, blur[j]
                trial_columns[1, size] = scope.owners[j] if j < last else -1
                size += 1
        for a in range(size):
            for b in range(size):
                put(trial, a, b, get(entries, trial_columns[2, a], trial_columns[2, b]))
        changes[term] = _move(trial, trial_columns[0], trial_columns[1], trial_blur[0], size, term, status[term] == OUT)
        remaining = trial[0, size - 1, size - 1]
        rss[term] = remaining if remaining > trial_blur[0, size - 1] ** 2 else 0.0
    return entries[0, last, last] if entries[0, last, last] > blur[last] ** 2 else 0.0


@helper
def begin(scope: Scope, tableau: Tableau) -> int:
    """Set up the model with no terms but the kept ones. Returns its size."""
    columns = scope.columns
    for i in range(len(columns)):
        tableau.states[i], tableau.blur[i] = ABSENT, _own_blur(scope.notes, i, 1.0)
        for j in range(len(columns)):
            a, b = columns[i], columns[j]
            put(tableau.entries, i, j, get(scope.gram, a, b) if a > b else get(scope.gram, b, a))
    return move(scope, tableau, -1) - scope.intercept


@kernel(record(Scope), record(Tableau), ints(1), floats(1), ints(1))
def step(scope: Scope, tableau: Tableau, terms: Ints, rss: Floats, changes: Ints) -> tuple[int, float]:
    """Move these terms, where -1 begins afresh, then `try_moves`. Returns the change in size, and the RSS."""
    change = 0
    for k in range(len(terms)):
        change += begin(scope, tableau) if terms[k] < 0 else move(scope, tableau, terms[k])
    return change, try_moves(scope, tableau, rss, changes)
