"""Depth-first branch and bound, in slices that can be paused, and split between workers."""

import math

from ..codegen.memory import peek_shared, row_address
from ..codegen.simd import padded_steps
from ..codegen.tracing import Array, Value, routine, where
from ..jit import INT, Ints, helper, inlined, ints, kernel, record
from . import nodes
from .bounds import CHEAPEST, COST, JOINT, count_affordable, find_costs, largest_at
from .ends import offer_all_but, offer_fixed_plus
from .nodes import (
    AFRESH,
    BLIND,
    COLUMN,
    DIAGONAL,
    DROP,
    EXTRA,
    FIX,
    FRAGILE,
    HIGH,
    HIGHEST,
    KIND,
    LOW,
    LOWEST,
    MOVE,
    N_FIXED,
    N_FREE,
    REGULAR,
    RESPONSE_ERROR,
    ROUNDING,
    SCRATCH,
    SINGULAR,
    SIZE,
    SOURCE,
    TRUST,
    VECTOR,
    WIDTH,
    Stack,
)
from .results import BEAT, CUT, LEAST_CUT, Results, loses_ties
from .scope import FREE, IN, OUT, Bench, Scope

GAIN_WEIGHT = 0.25  # the best of a few tried; any value gives the same answer
BOTH = AFRESH  # as a kind of branch: neither move is forced


@helper
def _loses_every_tie(scope: Scope, stack: Stack, results: Results, bench: Bench, level: int, size: int) -> bool:
    """Whether even the node's earliest model of this size, in formula order, would lose a tie."""
    nodes.read_status(stack, level, FREE, bench.status)
    room = size - stack.state[level, SIZE] if stack.state[level, KIND] <= FRAGILE else len(scope.columns)
    for term in range(len(bench.status)):
        if bench.status[term] == FREE and scope.widths[term] <= room:
            bench.status[term], room = IN, room - scope.widths[term]
    return loses_ties(results, bench.status, size)


@inlined
def _close_sizes(scope: Scope, stack: Stack, results: Results, bench: Bench, level: int, j: int, width: int) -> None:
    """Narrow a node's open sizes from both ends; if `width` is not 0, for after dropping the term at j."""
    node, work, limits = stack.state[level], stack.work, results.limits
    low, trust, m, has_costs = stack.values[level, LOW], stack.values[level, TRUST], node[N_FREE], node[KIND] <= FRAGILE
    lowest, highest, from_below = node[LOWEST], node[HIGHEST], True
    while lowest <= highest:
        size = lowest if from_below else highest
        dropped, bound, cut = node[SIZE] + m - size, low, limits[CUT, size]
        if has_costs and width:
            joint = work[JOINT, j] + work[CHEAPEST, dropped - width] if dropped >= width else math.inf
            bound += trust * (joint if joint > work[COST, j] else work[COST, j])
        elif has_costs:
            bound += trust * work[CHEAPEST, dropped]
        if bound > cut or bound == math.inf:
            limits[LEAST_CUT, size] = min(bound, limits[LEAST_CUT, size])
        elif has_costs and not width and count_affordable(work, m, (cut - low) / trust) < dropped:
            limits[LEAST_CUT, size] = min(cut, limits[LEAST_CUT, size])
        elif bound < limits[BEAT, size] or not _loses_every_tie(scope, stack, results, bench, level, size):
            if not from_below:
                break
            from_below = False
            continue
        lowest, highest = lowest + from_below, highest - (not from_below)
    node[LOWEST], node[HIGHEST] = lowest, highest


@helper
def _forced_move(scope: Scope, stack: Stack, bench: Bench, level: int) -> tuple[int, int, bool]:
    """(column, FIX or DROP) for a term that margins or a dependency decide, else (-1, BOTH).

    Also returns whether any free term is a margin of another.
    """
    status, margins, owners = bench.status, scope.margins, stack.inverse[level, EXTRA]
    nodes.read_status(stack, level, FREE, status)
    term, move, linked = -1, BOTH, False
    for k in range(len(margins)):
        interaction, margin = status[margins[k, 0]], status[margins[k, 1]]
        linked = linked or interaction == margin == FREE
        if interaction == IN and margin == FREE:
            term, move = margins[k, 1], FIX
        elif interaction == FREE and margin == OUT:
            term, move = margins[k, 0], DROP
    for j in range(stack.state[level, N_FREE]):
        if owners[j] == term:
            return j, move, linked
    for j in range(0 if linked or stack.state[level, KIND] < SINGULAR else stack.state[level, N_FREE]):
        if stack.cross[level, DIAGONAL, j] == 0 and scope.widths[int(owners[j])] == 1:
            return j, DROP, linked
    return -1, BOTH, linked


@routine()
def _rate_columns(cross: Array, work: Array, m: Value, has_costs: Value) -> None:
    for step in padded_steps(m):
        a, diagonal = step.load(cross.at(VECTOR, 0)), step.load(cross.at(DIAGONAL, 0))
        gain, cost = where(diagonal > 0.0, a / diagonal * a, 0.0), step.load(work.at(COST, 0))
        step.store(work.at(SCRATCH, 0), where(has_costs, cost, 0.0) + gain * GAIN_WEIGHT)


@inlined
def _choose_column(stack: Stack, level: int, widths: Ints, noise: float) -> int:
    """The column that matters most, by its cost to drop and its gain to fix; or if none does, the earliest."""
    m, work, owners = stack.state[level, N_FREE], stack.work, stack.inverse[level, EXTRA]
    _rate_columns(stack.cross[level], work, m, stack.state[level, KIND] <= FRAGILE)
    for j in range(m - 1, -1, -1):  # wide terms go first: they loosen the bounds, and make nodes slow
        if widths[int(owners[j])] == 1:
            break
        work[SCRATCH, j] *= widths[int(owners[j])] ** 2
    chosen = largest_at(row_address(work, SCRATCH), m)
    if work[SCRATCH, chosen] <= noise:
        for j in range(m):
            chosen = j if owners[j] < owners[chosen] else chosen
    return chosen


@inlined
def _bound(scope: Scope, stack: Stack, results: Results, bench: Bench, level: int) -> None:
    """Close the sizes that the bounds rule out, and settle the two largest."""
    node, n_single = stack.state[level], 0
    has_costs, largest = node[KIND] <= FRAGILE, node[SIZE] + node[N_FREE]
    if has_costs:
        node[LOWEST] = max(node[LOWEST], node[SIZE])
        n_single = find_costs(stack.inverse[level], stack.work, scope.widths, node[N_FREE])
    _close_sizes(scope, stack, results, bench, level, 0, 0)
    while has_costs and node[HIGHEST] >= max(node[LOWEST], largest - 1):
        offer_all_but(scope, stack, results, bench, level, n_single if node[HIGHEST] < largest else -1)
        node[HIGHEST] -= 1


@inlined
def _visit(scope: Scope, stack: Stack, results: Results, bench: Bench, level: int) -> int:
    """Make the move at this level, settle what can be settled, and leave its branches on the stack.

    Returns the new top of the stack.
    """
    node, values, owners = stack.state[level], stack.values[level], stack.inverse[level, EXTRA]
    by_swap = node[MOVE] != AFRESH and nodes.move_owners(stack, level, scope.widths)
    m, chosen = node[N_FREE], -1
    updating = node[KIND] == REGULAR or (node[KIND] == BLIND and node[SIZE] + m >= scope.n_rows)
    fresh = node[MOVE] == AFRESH or not updating
    # A node whose every size will be settled from A has no use for H.
    is_leaf = not fresh and node[KIND] == REGULAR and node[HIGHEST] <= node[SIZE] + 2 and not len(scope.margins)
    if fresh:
        chosen = nodes.compute_afresh(scope, stack, bench, level)
    elif node[KIND] == REGULAR and not is_leaf:
        nodes.move_inverse(stack, level, by_swap)

    widest = scope.widths[int(owners[m - 1])] if m else 0
    has_costs, room = node[KIND] <= FRAGILE, (scope.max_terms - node[N_FIXED]) * widest
    node[HIGHEST] = min(node[HIGHEST], node[SIZE] + min(m, room)) if node[N_FIXED] <= scope.max_terms else -1
    if not is_leaf:
        _bound(scope, stack, results, bench, level)
    if node[LOWEST] > node[HIGHEST]:
        return level - 1

    moved = fresh or nodes.move_cross(stack, level, by_swap)
    move, forced, linked = BOTH, -1, False
    if moved and (len(scope.margins) or not has_costs):
        forced, move, linked = _forced_move(scope, stack, bench, level)
    node[LOWEST] = max(node[LOWEST], node[SIZE]) if moved else node[LOWEST]
    if moved and forced < 0 and node[LOWEST] <= node[SIZE] + 2:
        errors = values[RESPONSE_ERROR] ** 2 + values[HIGH] * nodes.worst_growth(stack.cross[level], m)
        slack = 16 * values[ROUNDING] * errors
        moved = fresh or slack <= nodes.WIDEST_DOUBT * values[HIGH]
        # With dependent columns, only single unlinked ones are sure to add as much rank as width.
        reach = node[SIZE] + (2 if has_costs or (widest <= 1 and not linked) else 0)
        while moved and node[LOWEST] <= min(reach, node[HIGHEST]):
            offer_fixed_plus(scope, stack, results, bench, level, node[LOWEST] - node[SIZE], slack)
            node[LOWEST] += 1
    if not moved:
        node[MOVE] = AFRESH
        return level
    if node[LOWEST] > node[HIGHEST] or m == 0:
        return level - 1

    if forced >= 0 or chosen < 0:
        chosen = (
            forced
            if forced >= 0
            else _choose_column(stack, level, scope.widths, results.perfect_rss + 1e-13 * values[LOW])
        )
    while chosen and owners[chosen - 1] == owners[chosen]:
        chosen -= 1
    node[MOVE], node[SOURCE], node[COLUMN], node[WIDTH] = move, level, chosen, scope.widths[int(owners[chosen])]
    if move != BOTH:
        return level
    lowest, highest, top = node[LOWEST], node[HIGHEST], level
    _close_sizes(scope, stack, results, bench, level, chosen, node[WIDTH])
    if node[LOWEST] <= node[HIGHEST]:
        node[MOVE], top = DROP, level + 1
        for k in range(KIND + 1):
            stack.state[top, k] = node[k]
        for k in range(RESPONSE_ERROR + 1):
            stack.values[top, k] = values[k]
    stack.state[top, MOVE], stack.state[top, LOWEST], stack.state[top, HIGHEST] = FIX, lowest, highest
    return top


@kernel(record(Scope), record(Stack), record(Results), record(Bench), INT, INT, ints(1))
def search(
    scope: Scope, stack: Stack, results: Results, bench: Bench, top: int, budget: int, attention: Ints
) -> tuple[int, int]:
    """Work down the stack from `top`, until it is empty, the budget is spent, or attention[0] is set.

    A node costs O(m²) for its m free columns. Returns the new top, or -1, and the number of nodes.
    """
    visited = bench.effort[0] = 0
    while top >= 0 and bench.effort[0] < budget and (visited < 64 or not peek_shared(attention, 0)):
        node = stack.state[top]
        if node[LOWEST] > node[HIGHEST]:  # given away
            top -= 1
            continue
        bench.effort[0] += (node[N_FREE] + 16) ** 2
        top, visited = _visit(scope, stack, results, bench, top), visited + 1
    return top, visited
