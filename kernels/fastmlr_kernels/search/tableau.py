"""Add and drop terms in a doubled-precision tableau, by the sweep operator.

With the columns S swept, the tableau holds -inv(X_S'X_S), the coefficients of the other columns on X_S,
and the cross-product of their residuals. Its last diagonal entry is the RSS.
"""

import math
from typing import NamedTuple

import numpy as np

from ..cholesky import NOISE, rounding_floor, stored_rounding
from ..codegen.simd import vector_steps
from ..codegen.tracing import Array, Value, absolute, routine
from ..doubled import add, add_row, divide, get, multiply, negate, put
from ..jit import Floats, Floats1, Floats2, Floats3, Ints, Ints1, helper, ints, kernel, record
from .scope import EVERY_MODEL, IN, OUT, Scope, can_move, is_raised

ABSENT, SWEPT, ALIASED = range(3)  # a column's state

# Rows of `rounding`: the sums from which `cholesky` finds the RSS that rounding alone could leave in a column.
# STORED is the error in the values of the columns involved, FINE is that as it counts for the response, and
# ARITHMETIC is the error in their sums of squares.
STORED, FINE, ARITHMETIC = range(3)


class Tableau(NamedTuple):
    """One model, and what moving each term would make of it."""

    entries: Floats3
    states: Ints1  # of each column
    rounding: Floats2  # of each column's residual
    own_rounding: Floats2  # of each column itself
    status: Ints1  # of each term
    rss_after: Floats1  # moving each term; NaN where it may not move
    size_changes: Ints1  # on moving each term
    # A smaller tableau, of the few columns that one move involves:
    trial_entries: Floats3
    trial_states: Ints1
    trial_rounding: Floats2
    trial_owners: Ints1
    trial_places: Ints1
    stop: Ints1  # a flag: once it is raised, nothing more is swept, and the tableau is of no use


def new_tableau(scope: Scope, stop: Ints) -> Tableau:
    n_columns = len(scope.columns)
    n_terms = len(scope.widths)
    return Tableau(
        entries=np.empty((2, n_columns, n_columns)),
        states=np.zeros(n_columns, np.int64),
        rounding=np.zeros((3, n_columns)),
        own_rounding=np.zeros((3, n_columns)),
        status=np.zeros(n_terms, np.int64),
        rss_after=np.zeros(n_terms),
        size_changes=np.zeros(n_terms, np.int64),
        trial_entries=np.empty((2, n_columns, n_columns)),
        trial_states=np.zeros(n_columns, np.int64),
        trial_rounding=np.zeros((3, n_columns)),
        trial_owners=np.zeros(n_columns, np.int64),
        trial_places=np.zeros(n_columns, np.int64),
        stop=stop,
    )


@helper
def _is_independent(facts: Floats, entries: Floats, rounding: Floats, j: int) -> bool:
    return entries[0, j, j] > rounding_floor(facts, j, rounding[STORED, j], rounding[ARITHMETIC, j], False)


@helper
def _visible_rss(facts: Floats, rss: float, stored: float, arithmetic: float) -> float:
    """The RSS, or 0 where the fit is perfect."""
    floor = rounding_floor(facts, facts.shape[1] - 1, stored, arithmetic, True)
    return rss if rss > floor else 0.0


@helper
def _sweep(entries: Floats, size: int, k: int) -> None:
    """Sweep column k in, or if it is in, out. O(size²)."""
    inverse = divide((1.0, 0.0), get(entries, k, k))
    for i in range(size):
        if i != k and entries[0, k, i] != 0:
            times = negate(multiply(get(entries, k, i), inverse))
            add_row(entries, i, times, entries, k, 0, size)
    scale = inverse if inverse[0] > 0 else negate(inverse)
    for i in range(size):
        entry = multiply(get(entries, k, i), scale)
        put(entries, k, i, entry)
        put(entries, i, k, entry)
    put(entries, k, k, negate(inverse))


@routine()
def _pass_on_rounding(source: Array, entries: Array, k: Value, target: Array, size: Value) -> None:
    """Add swept column k's rounding to that of each residual, in proportion to its coefficient there."""
    own = {row: source[row, k] for row in (STORED, FINE, ARITHMETIC)}
    for part in vector_steps(size):
        coefficient = absolute(part.load(entries.at(0, k, 0)))
        added = {
            STORED: coefficient * own[STORED],
            FINE: coefficient * own[FINE],
            ARITHMETIC: coefficient * own[ARITHMETIC] * coefficient,
        }
        for row, amount in added.items():
            part.store(target.at(row, 0), part.load(target.at(row, 0)) + amount)


@helper
def _sweep_term(
    facts: Floats,
    entries: Floats,
    states: Ints,
    rounding: Floats,
    owners: Ints,
    size: int,
    term: int,
    is_entering: bool,
    stop: Ints,
) -> int:
    """Bring a term in or out, and then any aliased column that can take its place. Returns the change in rank."""
    change = 0
    for k in range(size - 1):
        if owners[k] != term:
            continue
        if states[k] == SWEPT and not is_raised(stop):
            _sweep(entries, size, k)
            change -= 1
        states[k] = ALIASED if is_entering else ABSENT
    for k in range(size - 1):
        if states[k] == ALIASED and _is_independent(facts, entries, rounding, k) and not is_raised(stop):
            _sweep(entries, size, k)
            _pass_on_rounding(rounding, entries, k, rounding, size)
            states[k] = SWEPT
            change += 1
    return change


@helper
def _sum_rounding(tableau: Tableau) -> None:
    """Sum each residual's rounding afresh, from its coefficients on the swept columns. O(p x swept)."""
    size = len(tableau.states)
    for row in range(len(tableau.rounding)):
        for j in range(size):
            tableau.rounding[row, j] = tableau.own_rounding[row, j]
    for k in range(size - 1):
        if tableau.states[k] == SWEPT:
            _pass_on_rounding(tableau.own_rounding, tableau.entries, k, tableau.rounding, size)


@helper
def move(scope: Scope, tableau: Tableau, term: int) -> int:
    """Bring a term in if it is out, or else out. Returns the change in size. O(p²) a column."""
    is_entering = True
    if term != EVERY_MODEL:
        is_entering = tableau.status[term] == OUT
        tableau.status[term] = IN if is_entering else OUT
    size = len(tableau.states)
    change = _sweep_term(
        scope.facts,
        tableau.entries,
        tableau.states,
        tableau.rounding,
        scope.owners,
        size,
        term,
        is_entering,
        tableau.stop,
    )
    _sum_rounding(tableau)
    return change


@helper
def begin(scope: Scope, tableau: Tableau) -> int:
    """Set up the model with no terms but the kept ones. Returns its size. O(p²) a column."""
    size = len(scope.columns)
    facts = scope.facts
    for i in range(size):
        is_predictor = i < size - 1
        tableau.states[i] = ABSENT
        tableau.own_rounding[STORED, i] = stored_rounding(facts, i, False)
        tableau.own_rounding[FINE, i] = stored_rounding(facts, i, is_predictor)
        tableau.own_rounding[ARITHMETIC, i] = facts[NOISE, i]
        if is_raised(tableau.stop):
            continue
        for j in range(size):
            row = max(scope.columns[i], scope.columns[j])
            column = min(scope.columns[i], scope.columns[j])
            put(tableau.entries, i, j, get(scope.gram, row, column))
    _sum_rounding(tableau)
    return move(scope, tableau, EVERY_MODEL)


@helper
def _try_column(facts: Floats, entries: Floats, rounding: Floats, j: int, is_swept: bool) -> tuple[float, int]:
    """The RSS and the change in rank after sweeping one column in or out. O(1)."""
    last = entries.shape[1] - 1
    rss = get(entries, last, last)
    stored = rounding[FINE, last]
    arithmetic = rounding[ARITHMETIC, last]
    if not (is_swept or _is_independent(facts, entries, rounding, j)):
        return _visible_rss(facts, rss[0], stored, arithmetic), 0

    slope = divide(get(entries, j, last), get(entries, j, j))
    rss = add(rss, negate(multiply(slope, get(entries, j, last))))
    if is_swept:
        return _visible_rss(facts, rss[0], stored, arithmetic), -1
    stored += abs(slope[0]) * rounding[FINE, j]
    arithmetic += slope[0] * rounding[ARITHMETIC, j] * slope[0]
    return _visible_rss(facts, rss[0], stored, arithmetic), 1


@helper
def _try_term(scope: Scope, tableau: Tableau, term: int) -> tuple[float, int]:
    """The RSS and the change in rank after moving any term, from the trial tableau. O(width³)."""
    last = len(tableau.states) - 1
    is_entering = tableau.status[term] == OUT
    places = tableau.trial_places
    size = 0
    for j in range(last):
        could_take_over = not is_entering and tableau.states[j] == ALIASED
        if scope.owners[j] == term or could_take_over:
            places[size] = j
            tableau.trial_owners[size] = scope.owners[j]
            size += 1
    places[size] = last
    size += 1

    entries = tableau.trial_entries
    states = tableau.trial_states
    rounding = tableau.trial_rounding
    for a in range(size):
        states[a] = tableau.states[places[a]]
        for row in range(len(rounding)):
            rounding[row, a] = tableau.rounding[row, places[a]]
        for b in range(size):
            put(entries, a, b, get(tableau.entries, places[a], places[b]))

    change = _sweep_term(
        scope.facts, entries, states, rounding, tableau.trial_owners, size, term, is_entering, tableau.stop
    )
    last = size - 1
    return _visible_rss(scope.facts, entries[0, last, last], rounding[FINE, last], rounding[ARITHMETIC, last]), change


@helper
def try_moves(scope: Scope, tableau: Tableau) -> float:
    """Fill `rss_after` and `size_changes`. Returns the RSS now."""
    states = tableau.states
    last = len(states) - 1
    has_aliased = False
    for j in range(last):
        if states[j] == ALIASED:
            has_aliased = True

    for term in range(len(tableau.status)):
        j = scope.firsts[term]
        if not can_move(scope.margins, tableau.status, term) or is_raised(tableau.stop):
            rss, change = math.nan, 0
        elif scope.widths[term] == 1 and (states[j] == ABSENT or not has_aliased):
            rss, change = _try_column(scope.facts, tableau.entries, tableau.rounding, j, states[j] == SWEPT)
        else:
            rss, change = _try_term(scope, tableau, term)
        tableau.rss_after[term] = rss
        tableau.size_changes[term] = change

    rounding = tableau.rounding
    return _visible_rss(scope.facts, tableau.entries[0, last, last], rounding[FINE, last], rounding[ARITHMETIC, last])


@kernel(record(Scope), record(Tableau), ints(1))
def step(scope: Scope, tableau: Tableau, terms: Ints) -> tuple[int, float]:
    """Move these terms, where EVERY_MODEL begins, and then `try_moves`. Returns the change in size, and the RSS."""
    change = 0
    for k in range(len(terms)):
        if terms[k] == EVERY_MODEL:
            change += begin(scope, tableau)
        elif not is_raised(tableau.stop):
            change += move(scope, tableau, terms[k])
    return change, try_moves(scope, tableau)
