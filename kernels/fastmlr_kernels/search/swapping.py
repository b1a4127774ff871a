"""One model that changes a term at a time, in plain precision and O(size x p) a column.

It keeps only a part of the sweep operator's tableau: the rows of the swept columns, the response's row, and each
term's own block. So it suits any number of columns. Its RSS only guides a search, and is never listed.
"""

from typing import NamedTuple

import numpy as np

from ..jit import Floats1, Floats2, Ints, Ints1, helper, inlined
from ..vectors import add_multiple
from .scope import EVERY_MODEL, IN, NONE, OUT, Scope, is_raised

_LEAST_OWN_SHARE = 1e-11  # a column with less of its own than this counts as aliased


class Walker(NamedTuple):
    """Rows run over the scope's columns, with the response last."""

    rows: Floats2  # of the swept columns, in no order
    swept: Ints1  # the column of each row
    places: Ints1  # the row of each column, or NONE
    response: Floats1  # its row, whose last entry is the RSS
    band: Floats2  # band[k, j] is entry (j, j + k)
    floors: Floats1  # the pivot that each column needs
    status: Ints1  # of each term
    size: Ints1  # one number: the rows in use
    pivot_row: Floats1  # scratch
    block: Floats2  # scratch
    stop: Ints1  # a flag: once it is raised, nothing more is swept


def new_walker(scope: Scope, stop: Ints) -> Walker:
    """Only the rows that come to be used take any memory."""
    n_columns = len(scope.columns)
    widest = int(scope.widths.max(initial=1))
    return Walker(
        rows=np.empty((n_columns, n_columns)),
        swept=np.zeros(n_columns, np.int64),
        places=np.zeros(n_columns, np.int64),
        response=np.zeros(n_columns),
        band=np.zeros((widest, n_columns)),
        floors=np.zeros(n_columns),
        status=np.zeros(len(scope.widths), np.int64),
        size=np.zeros(1, np.int64),
        pivot_row=np.zeros(n_columns),
        block=np.empty((widest, widest + 1)),
        stop=stop,
    )


@inlined
def _product(scope: Scope, i: int, k: int) -> float:
    a = scope.columns[i]
    b = scope.columns[k]
    return scope.gram[0, max(a, b), min(a, b)]


@helper
def _sweep(walker: Walker, j: int) -> None:
    """Sweep column j in or out, given its row in `pivot_row`, which becomes its new row. O(size x p)."""
    row = walker.pivot_row
    n_columns = len(row)
    pivot = row[j]
    scale = 1 / abs(pivot)
    for place in range(walker.size[0]):
        entry = row[walker.swept[place]]
        add_multiple(walker.rows[place], -entry / pivot, row, 0, n_columns)
        walker.rows[place, j] = entry * scale
    add_multiple(walker.response, -row[-1] / pivot, row, 0, n_columns)
    walker.response[j] = row[-1] * scale

    times = -1 / pivot
    for k in range(len(walker.band)):
        entries = walker.band[k]
        later = row[k:]
        for i in range(len(later)):
            entries[i] += times * row[i] * later[i]
    for i in range(n_columns):
        row[i] *= scale
    row[j] = times
    for k in range(len(walker.band)):
        if j + k < n_columns:
            walker.band[k, j] = row[j + k]
        if j - k >= 0:
            walker.band[k, j - k] = row[j - k]


@helper
def _add_column(scope: Scope, walker: Walker, j: int) -> None:
    if not walker.band[0, j] > walker.floors[j] or is_raised(walker.stop):
        return
    size = walker.size[0]
    row = walker.pivot_row
    for i in range(len(row)):
        row[i] = _product(scope, j, i)
    for place in range(size):
        add_multiple(row, -_product(scope, j, walker.swept[place]), walker.rows[place], 0, len(row))
    for place in range(size):
        row[walker.swept[place]] = walker.rows[place, j]
    if not row[j] > walker.floors[j]:
        return
    _sweep(walker, j)
    for i in range(len(row)):
        walker.rows[size, i] = row[i]
    walker.swept[size] = j
    walker.places[j] = size
    walker.size[0] = size + 1


@helper
def _drop_column(walker: Walker, j: int) -> None:
    place = walker.places[j]
    if place == NONE or is_raised(walker.stop):
        return
    last = walker.size[0] - 1
    for i in range(len(walker.pivot_row)):
        walker.pivot_row[i] = walker.rows[place, i]
        walker.rows[place, i] = walker.rows[last, i]
    walker.swept[place] = walker.swept[last]
    walker.places[walker.swept[place]] = place
    walker.places[j] = NONE
    walker.size[0] = last
    _sweep(walker, j)


@helper
def toggle(scope: Scope, walker: Walker, term: int) -> None:
    """Bring a term in if it is out, or else out."""
    is_entering = walker.status[term] == OUT
    walker.status[term] = IN if is_entering else OUT
    first = scope.firsts[term]
    for j in range(first, first + scope.widths[term]):
        if is_entering:
            _add_column(scope, walker, j)
        else:
            _drop_column(walker, j)


@helper
def restart(scope: Scope, walker: Walker, status: Ints) -> None:
    """Build the model of the terms that are IN afresh, which clears all rounding. O(size² x p)."""
    n_columns = len(scope.columns)
    walker.size[0] = 0
    for j in range(n_columns):
        walker.places[j] = NONE
        walker.response[j] = _product(scope, n_columns - 1, j)
        walker.floors[j] = _LEAST_OWN_SHARE * _product(scope, j, j)
        for k in range(min(len(walker.band), n_columns - j)):
            walker.band[k, j] = _product(scope, j, j + k)
    for j in range(n_columns - 1):
        if scope.owners[j] == EVERY_MODEL:
            _add_column(scope, walker, j)
    for term in range(len(status)):
        walker.status[term] = OUT
        if status[term] == IN:
            toggle(scope, walker, term)


@helper
def _try_wide(walker: Walker, first: int, width: int, is_entering: bool) -> tuple[float, int]:
    block = walker.block
    for i in range(width):
        block[i, width] = walker.response[first + i]
        for k in range(i, width):
            block[i, k] = walker.band[k - i, first + i]
    rss = walker.response[-1]
    change = 0
    for i in range(width):
        pivot = block[i, i]
        moves = pivot > walker.floors[first + i] if is_entering else walker.places[first + i] != NONE
        if not moves or is_raised(walker.stop):
            continue
        rss -= block[i, width] ** 2 / pivot
        change += 1 if is_entering else -1
        for k in range(i + 1, width):
            add_multiple(block[k], -block[i, k] / pivot, block[i], k, width + 1)
    return rss, change


@inlined
def try_toggle(scope: Scope, walker: Walker, term: int) -> tuple[float, int]:
    """The RSS and the change in size that `toggle` would give. O(width³)."""
    j = scope.firsts[term]
    is_entering = walker.status[term] == OUT
    if scope.widths[term] != 1:
        return _try_wide(walker, j, scope.widths[term], is_entering)
    pivot = walker.band[0, j]
    rss = walker.response[-1] - walker.response[j] ** 2 / pivot
    if is_entering and pivot > walker.floors[j]:
        return rss, 1
    if not is_entering and walker.places[j] != NONE:
        return rss, -1
    return walker.response[-1], 0
