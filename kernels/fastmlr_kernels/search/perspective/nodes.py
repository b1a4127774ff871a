"""A node of a perspective search, and what any point g proves about it. `relaxation` gives the bound."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from ...jit import Floats, Floats1, Floats2, Ints, Ints1, Ints2, helper, inlined
from ...plain.dense import padded_length
from ...vectors import ROWS_AT_ONCE, add_rows, count_above, dot
from ..exact import FitSpace
from ..explorer import array_of, record_type
from ..results import Results, offer, record_skipped, rules_out
from ..scope import FREE, IN, NONE, OUT, Scope
from .relaxation import Relaxation

_PRICE_RATE = 0.1  # the change in the logarithm of the price, for each column too many
_LARGEST_PRICE_STEP = 0.3
_MARGIN_WEIGHT = 30.0
_LIKELY_GAIN = 0.4  # as a share of the price: the gains that an open size admits are nearly always above it


class Node:
    """A record of the stack."""

    lowest: int  # the open sizes
    highest: int
    least_rss: float  # no model here has a smaller RSS
    price: float  # what a column costs in the relaxation; it decides how good the point is, and nothing else
    is_cold: bool  # whether its point is only a first guess


class ActiveTerm:
    """A record of a term that `descent` moves."""

    first: int  # of its columns in the relaxation
    width: int
    curvature: float
    threshold: float  # a pull below this leaves it out
    partial_rate: float  # the length of its g for each unit of pull past that, while its share is under 1
    whole_rate: float  # the length for each unit of pull, with a share of 1


NODE = record_type(Node)
ACTIVE_TERM = record_type(ActiveTerm)


class Stack(NamedTuple):
    """It takes O(m) memory a level. The arrays from `residual` on are scratch for the node in hand."""

    nodes: Annotated[Any, array_of(NODE)]
    status: Ints2  # of each of the scope's terms, by level
    points: Floats2  # by level: what the search for a node's g starts from
    residual: Floats1  # r = a - Q g
    gains: Floats1  # |r_T|² / d_T for each term, over its width
    largest: Floats1  # infinity, and then the free columns' gains in falling order
    rooms: Floats1  # by size: how far the bound is under the cut
    shares: Floats1  # how far each term is in the relaxation's solution, from 0 to 1
    ratings: Floats1  # for each of the scope's terms, how much it is worth branching on
    columns: Ints1  # those that are in g, or that `descent` moves
    values: Floats1  # a number for each of those
    active_terms: Annotated[Any, array_of(ACTIVE_TERM)]  # these three are for `descent`
    active_residual: Floats1
    active_cross: Floats1  # row after row, each padded to whole vectors; only its start is ever touched


def new_stack(scope: Scope, n_levels: int, n_columns: int, point_length: int) -> Stack:
    return Stack(
        nodes=np.zeros(n_levels, NODE),
        status=np.zeros((n_levels, len(scope.widths)), np.int64),
        points=np.zeros((n_levels, point_length)),
        residual=np.zeros(n_columns),
        gains=np.zeros(n_columns),
        largest=np.zeros(n_columns + 2),
        rooms=np.zeros(len(scope.columns)),
        shares=np.zeros(n_columns),
        ratings=np.zeros(len(scope.widths)),
        columns=np.zeros(padded_length(n_columns), np.int64),
        values=np.zeros(padded_length(n_columns)),
        active_terms=np.zeros(n_columns, ACTIVE_TERM),
        active_residual=np.zeros(padded_length(n_columns)),
        active_cross=np.empty(n_columns * padded_length(n_columns)),
    )


@inlined
def is_closed(node: Node) -> bool:
    return node.lowest > node.highest


@inlined
def width_of(relaxation: Relaxation, t: int) -> int:
    return relaxation.starts[t + 1] - relaxation.starts[t]


@inlined
def squared_norm(vector: Floats, starts: Ints, t: int) -> float:
    """That of term t's part of a vector."""
    j = starts[t]
    total = vector[j] * vector[j]
    while j + 1 < starts[t + 1]:  # a `for` would be vectorised, at a cost to the many terms with one column
        j += 1
        total += vector[j] * vector[j]
    return total


@helper
def follow_rules(scope: Scope, status: Ints) -> bool:
    """Decide the terms that margins and `max_terms` decide. Returns False if no model can keep to those."""
    for k in range(len(scope.margins)):  # a margin's margins are listed too, so one pass is enough
        interaction = scope.margins[k, 0]
        margin = scope.margins[k, 1]
        if status[interaction] == IN:
            if status[margin] == OUT:
                return False
            status[margin] = IN
        elif status[margin] == OUT:
            status[interaction] = OUT
    if scope.max_terms >= len(status):
        return True

    n_terms = 0
    for term in range(len(status)):
        if status[term] == IN:
            n_terms += 1
    if n_terms == scope.max_terms:
        for term in range(len(status)):
            if status[term] == FREE:
                status[term] = OUT
    return n_terms <= scope.max_terms


@helper
def find_residual(relaxation: Relaxation, stack: Stack, point: Floats) -> float:
    """Set r afresh, so that no rounding builds up. Returns y'y - g'Q g, less what rounding could add. O(m x used)."""
    starts = relaxation.starts
    residual = stack.residual
    m = starts[-1]
    for j in range(m):
        residual[j] = relaxation.products[j]
    magnitude = math.sqrt(relaxation.squares)
    n_used = t = 0
    for j in range(m):
        if point[j] != 0:
            t = max(t, j - (m - len(relaxation.terms)))  # each term has a column at least
            while starts[t + 1] <= j:
                t += 1
            residual[j] += relaxation.diagonal[t] * point[j]
            magnitude += abs(point[j])
            stack.columns[n_used] = j
            stack.values[n_used] = -point[j]
            n_used += 1
    while n_used % ROWS_AT_ONCE > 0:
        stack.columns[n_used] = 0
        stack.values[n_used] = 0.0
        n_used += 1
    add_rows(residual, stack.values, relaxation.cross, stack.columns, n_used, m)
    explained = dot(point, relaxation.products, 0, m) - dot(point, residual, 0, m)
    return relaxation.squares - explained - relaxation.rounding * magnitude**2


@helper
def _list_gains(relaxation: Relaxation, stack: Stack, status: Ints, least: float) -> int:
    """Put the free columns' gains that are above `least` in `values`. Returns their number."""
    count = 0
    for t in range(len(relaxation.terms)):
        if stack.gains[t] > least and status[relaxation.terms[t]] == FREE:
            stop = count + width_of(relaxation, t)
            while count < stop:
                stack.values[count] = stack.gains[t]
                count += 1
    return count


@inlined
def _sort_largest(values: Floats, n_values: int, largest: Floats, count: int) -> None:
    """Fill largest[: count + 2], by counting the values above each: on lists this short, branches cost far more."""
    for k in range(count + 1):
        largest[k] = math.inf
    for i in range(n_values):
        place = 1 + count_above(values, n_values, values[i])
        largest[min(place, count + 1)] = values[i]
    for k in range(count):  # values that tie have left gaps
        largest[k + 1] = min(largest[k + 1], largest[k])
    largest[count + 1] = -math.inf


@inlined
def _rank_gains(relaxation: Relaxation, stack: Stack, level: int) -> tuple[int, float]:
    """Fill `gains` and `largest`, and close the sizes out of reach. Returns the fixed terms' size and their gain.

    Each column of a wide term counts with an equal part of its gain, so no q columns of whole terms gain more than
    the q largest.
    """
    node = stack.nodes[level]
    status = stack.status[level]
    size = relaxation.size
    fixed_gain = 0.0
    for t in range(len(relaxation.terms)):
        width = width_of(relaxation, t)
        stack.gains[t] = squared_norm(stack.residual, relaxation.starts, t) / (relaxation.diagonal[t] * width)
        if status[relaxation.terms[t]] == IN:
            size += width
            fixed_gain += stack.gains[t] * width

    n_wanted = max(node.highest - size, 0) + 1
    n_listed = _list_gains(relaxation, stack, status, _LIKELY_GAIN * node.price)
    if n_listed < n_wanted:
        n_listed = _list_gains(relaxation, stack, status, -math.inf)
    count = min(n_listed, n_wanted)
    _sort_largest(stack.values, n_listed, stack.largest, count)
    node.lowest = max(node.lowest, size)
    node.highest = min(node.highest, size + count)
    return size, fixed_gain


@inlined
def _close_sizes(stack: Stack, results: Results, level: int, fixed_size: int, bound: float) -> float:
    """Narrow the open sizes, given the fixed model's bound, and fill `rooms`. Returns the most room."""
    node = stack.nodes[level]
    lowest = node.highest + 1
    highest = -1
    most_room = 0.0
    least_rss = math.inf
    for size in range(fixed_size, node.highest + 1):
        if size > fixed_size:
            bound -= stack.largest[size - fixed_size]
        stack.rooms[size] = -math.inf
        if size < node.lowest or rules_out(results, size, max(bound, node.least_rss)):
            continue
        lowest = min(lowest, size)
        highest = size
        stack.rooms[size] = results.cut[size] - bound
        most_room = max(most_room, stack.rooms[size])
        least_rss = bound
    node.lowest = lowest
    node.highest = highest
    if highest >= 0:
        node.least_rss = max(node.least_rss, least_rss)
    return most_room


@inlined
def _undecided_gains(stack: Stack, level: int, fixed_size: int, width: int) -> tuple[float, float]:
    """Having a term that gains less than the first would close every open size; so would lacking one above the second.

    With q free columns, taking the term displaces columns that gain at least largest[q]. Leaving it out admits
    columns that gain at most largest[q + 1].
    """
    node = stack.nodes[level]
    least = math.inf
    most = -math.inf
    for size in range(node.lowest, node.highest + 1):
        q = size - fixed_size
        room = stack.rooms[size] / width
        if room >= 0 and q >= width and stack.largest[q] - room < least:
            least = stack.largest[q] - room
        if room >= 0 and stack.largest[q + 1] + room > most:
            most = stack.largest[q + 1] + room
    return least, most


@helper
def tighten(relaxation: Relaxation, stack: Stack, results: Results, level: int, point: Floats) -> float:
    """Close the sizes and decide the terms that this point's bound allows. Returns the most room that is left."""
    node = stack.nodes[level]
    status = stack.status[level]
    base = find_residual(relaxation, stack, point)
    fixed_size, fixed_gain = _rank_gains(relaxation, stack, level)
    most_room = _close_sizes(stack, results, level, fixed_size, base - fixed_gain)
    if is_closed(node):
        return 0.0

    has_decided = False
    for_one_column = _undecided_gains(stack, level, fixed_size, 1)
    for t in range(len(relaxation.terms)):
        least, most = for_one_column
        if width_of(relaxation, t) > 1:
            least, most = _undecided_gains(stack, level, fixed_size, width_of(relaxation, t))
        term = relaxation.terms[t]
        if status[term] == FREE and not least <= stack.gains[t] <= most:
            status[term] = OUT if stack.gains[t] < least else IN
            has_decided = True
    if has_decided:
        for size in range(node.lowest, node.highest + 1):
            record_skipped(results, size, results.cut[size])
    return most_room


@helper
def find_shares(relaxation: Relaxation, stack: Stack, level: int, point: Floats) -> float:
    """Fill `shares`. Returns the size of the relaxation's solution, which need not be whole."""
    status = stack.status[level]
    price = stack.nodes[level].price
    size = float(relaxation.size)
    for t in range(len(relaxation.terms)):
        width = width_of(relaxation, t)
        share = 1.0 if status[relaxation.terms[t]] == IN else 0.0
        if status[relaxation.terms[t]] == FREE and point[relaxation.starts[t]] != 0:
            worth = squared_norm(point, relaxation.starts, t) * relaxation.diagonal[t] / (price * width)
            share = min(math.sqrt(worth), 1.0)
        stack.shares[t] = share
        size += share * width
    return size


@helper
def steer_price(stack: Stack, level: int, relaxed_size: float) -> None:
    """A point serves best for sizes near its own, so change the price until that is an open one."""
    node = stack.nodes[level]
    excess = relaxed_size - min(max(relaxed_size, node.lowest), node.highest)
    node.price *= math.exp(min(max(_PRICE_RATE * excess, -_LARGEST_PRICE_STEP), _LARGEST_PRICE_STEP))


@helper
def offer_fixed(scope: Scope, results: Results, space: FitSpace, status: Ints, size: int, bound: float) -> None:
    """Offer a node that has no free term left."""
    for term in range(len(status)):
        space.status[term] = status[term]
    offer(scope, results, space, size, bound)


@helper
def size_of(relaxation: Relaxation, status: Ints) -> int:
    """That of the fixed model; or NONE if some term is still free."""
    size = relaxation.size
    for t in range(len(relaxation.terms)):
        if status[relaxation.terms[t]] == FREE:
            return NONE
        if status[relaxation.terms[t]] == IN:
            size += width_of(relaxation, t)
    return size


@helper
def choose_term(scope: Scope, relaxation: Relaxation, stack: Stack, level: int) -> int:
    """The free term with the highest of `ratings`, once margins have taken on their interactions'; or NONE.

    The bound lets an interaction in without paying for its margins, so they are decided first.
    """
    status = stack.status[level]
    ratings = stack.ratings
    for k in range(len(scope.margins)):
        if status[scope.margins[k, 0]] == FREE:
            ratings[scope.margins[k, 1]] += _MARGIN_WEIGHT * ratings[scope.margins[k, 0]]
    chosen = NONE
    best = 0.0
    for term in relaxation.terms:
        if status[term] == FREE and (chosen == NONE or ratings[term] > best):
            chosen = term
            best = ratings[term]
    return chosen


@helper
def branch(stack: Stack, level: int, term: int) -> int:
    """Leave the child with a term on top, and the one without it underneath. Returns the new top."""
    top = level + 1
    stack.nodes[top] = stack.nodes[level]
    for k in range(stack.status.shape[1]):
        stack.status[top, k] = stack.status[level, k]
    for k in range(stack.points.shape[1]):
        stack.points[top, k] = stack.points[level, k]
    stack.status[level, term] = OUT
    stack.status[top, term] = IN
    return top
