"""Make a node from the cross-product itself, through its exact factor, and set its margins for rounding."""

import math

from ...cholesky import EPSILON, FLOOR, NORM, STORAGE
from ...codegen.memory import peek_float, row_address
from ...codegen.simd import vector_steps
from ...codegen.tracing import Array, Value, loop, multiply_add, routine
from ...jit import Floats, helper
from ..exact import FitSpace, factor_picks, has_idle_term, pick_included
from ..scope import FREE, NONE, Scope, is_raised
from .stack import BLIND, DIAGONAL, FRAGILE, MATRIX, REGULAR, SCRATCH, SINGULAR, VECTOR, Stack, read_status

# An entry of H or A is a sum of m products, and meets at most m rank-one updates on the way down. Each of those
# steps rounds up to four times, which makes 8 roundings a column.
_ROUNDINGS_A_COLUMN = 8

# Costs are shrunk by their rounding, which is that of an entry times the sum of the variance inflation factors.
# They are always shrunk by the first of these, which covers the sums and ratios that make a bound of them. Past
# the second, shrinking would cost more nodes than exact factors cost time.
_LEAST_MARGIN = 1e-8
_WIDEST_MARGIN = 1e-3

# Columns that count as dependent are so only up to the rounding of their values. Two bases of their span are
# therefore tilted against each other, by that rounding over what a column has of its own; a model that uses the
# other basis can gain that share of the response. The tilt is measured in one basis and for one column, so these
# are allowances for the other bases and columns, not theorems. The second is larger as it bounds whole models.
_TILTS_IN_A_GAIN = 10
_TILTS_IN_A_BOUND = 100

_WEAK_SHARE = 1e-7  # a column with less than this of its own is nearly dependent
_FEW_DEPENDENCIES = 6  # up to this many near dependencies are worth branching on first


@routine()
def _add_outer(matrix: Array, row: Value, weight: Value, first: Value, stop: Value) -> None:
    """matrix[first:stop, first:stop] += weight * outer(row[first:stop], row[first:stop]), up to the diagonal."""
    with loop(stop - first) as i:
        times = weight * peek_float(row + 8 * (first + i))
        target = matrix.at(MATRIX + first + i, 0) + 8 * first
        for step in vector_steps(i + 1):
            step.store(target, multiply_add(times, step.load(row + 8 * first), step.load(target)))


@helper
def _pick_columns(scope: Scope, stack: Stack, space: FitSpace, level: int) -> int:
    """Pick the fixed columns and then the free ones. Returns the number of the fixed."""
    owners = stack.owners[level]
    read_status(stack, level, FREE, space.status)
    start = pick_included(scope, space.status, space.picks)
    for j in range(stack.nodes[level].n_free):
        if j > 0 and owners[j - 1] == owners[j]:
            space.picks[start + j] = space.picks[start + j - 1] + 1
        else:
            space.picks[start + j] = scope.firsts[owners[j]]
    return start


@helper
def _fill_matrices(inverse: Floats, cross: Floats, work: Floats, space: FitSpace, start: int, m: int) -> None:
    """H = W'inv(D)W and A = U'DU over the free rows of the factor, with b and a. O(m³)."""
    square = space.square[0]
    response = start + m
    for j in range(m):
        inverse[VECTOR, j] = -square[response, start + j]
        cross[VECTOR, j] = 0.0
        for k in range(j + 1):
            inverse[MATRIX + j, k] = 0.0
            cross[MATRIX + j, k] = 0.0

    row = work[SCRATCH]  # of W up to the diagonal, and of U from there on
    for j in range(m):
        pivot = square[start + j, start + j]
        if pivot == 0 or is_raised(space.halt):
            continue
        for k in range(m):
            row[k] = square[start + j, start + k]
        row[j] = 1.0
        for k in range(j, m):
            cross[VECTOR, k] += row[k] * pivot * square[start + j, response]
        _add_outer(cross, row_address(work, SCRATCH), pivot, j, m)
        _add_outer(inverse, row_address(work, SCRATCH), 1 / pivot, 0, j + 1)

    for j in range(m):
        inverse[DIAGONAL, j] = inverse[MATRIX + j, j]
        cross[DIAGONAL, j] = cross[MATRIX + j, j]


@helper
def _set_errors(cross: Floats, errors: Floats, space: FitSpace, start: int, m: int) -> None:
    """An aliased column has lost what was under its floor, so its error is that much larger."""
    for j in range(m):
        floor = 0.0
        if space.square[0, start + j, start + j] == 0:
            floor = space.facts[FLOOR, start + j]
        errors[j] = math.sqrt(cross[DIAGONAL, j] + floor / EPSILON)
        if cross[DIAGONAL, j] <= floor:  # it depends on the fixed columns alone
            cross[DIAGONAL, j] = 0.0


@helper
def _describe_independent(stack: Stack, space: FitSpace, level: int, start: int) -> None:
    """Set the kind, bound and trust of a node whose free columns are independent."""
    node = stack.nodes[level]
    square = space.square[0]
    response = start + node.n_free
    total_inflation = worst_inflation = 0.0
    worst = NONE
    n_weak = 0
    for j in range(node.n_free):
        squares = stack.cross[level, DIAGONAL, j]
        inflation = stack.inverse[level, DIAGONAL, j] * squares
        total_inflation += inflation
        if inflation > worst_inflation:
            worst = j
            worst_inflation = inflation
        if square[start + j, start + j] < _WEAK_SHARE * squares:
            n_weak += 1

    node.least_rss = square[response, response]
    margin = node.rounding * total_inflation
    if margin < _WIDEST_MARGIN:
        node.kind = REGULAR
        node.trust = 1 - _LEAST_MARGIN - margin
        return
    node.kind = FRAGILE
    node.trust = 1 - _LEAST_MARGIN
    if n_weak <= _FEW_DEPENDENCIES:
        node.suspect = worst


@helper
def _describe_dependent(stack: Stack, space: FitSpace, level: int, start: int, most_rank: int) -> None:
    """Set the kind and bound of a node whose free columns are dependent."""
    node = stack.nodes[level]
    square = space.square[0]
    response = start + node.n_free
    tilt = 0.0
    first_aliased = NONE
    for j in range(response - 1, start - 1, -1):
        if square[j, j] == 0:
            first_aliased = j - start
        else:
            tilt = max(tilt, space.facts[STORAGE, j] * space.facts[NORM, j] / math.sqrt(square[j, j]))

    node.rounding += _TILTS_IN_A_GAIN * tilt
    least_norm = math.sqrt(square[response, response]) - _TILTS_IN_A_BOUND * tilt * math.sqrt(node.fixed_rss)
    if least_norm > 0:
        node.least_rss = max(node.least_rss, least_norm**2)
    if response > most_rank:
        node.kind = BLIND
    else:
        node.kind = SINGULAR
        node.suspect = first_aliased


@helper
def compute_afresh(scope: Scope, stack: Stack, space: FitSpace, level: int) -> None:
    """Build the node at this level from its fixed and free terms alone. O(p³)."""
    node = stack.nodes[level]
    m = node.n_free
    start = _pick_columns(scope, stack, space, level)
    response = start + m
    rank = factor_picks(scope, space, response)
    if is_raised(space.halt):
        return
    _fill_matrices(stack.inverse[level], stack.cross[level], stack.work, space, start, m)
    _set_errors(stack.cross[level], stack.errors[level], space, start, m)

    square = space.square[0]
    node.size = rank
    node.fixed_rss = square[response, response]
    for j in range(start, response):
        if square[j, j] > 0:
            node.size -= 1
            node.fixed_rss += square[j, response] * square[j, j] * square[j, response]
    node.highest = min(node.highest, rank)
    node.response_error = math.sqrt(node.fixed_rss)
    node.rounding = _ROUNDINGS_A_COLUMN * EPSILON * (m + 1)

    if node.size + m == rank:
        _describe_independent(stack, space, level, start)
    else:
        _describe_dependent(stack, space, level, start, scope.most_rank)
    if node.size < start and has_idle_term(scope, space, node.size):
        node.highest = -1  # so has every model here
