"""Depth-first branch and bound, in slices that can be paused, and split between workers."""

import math

from ...codegen.memory import row_address
from ...jit import INT, Ints, helper, inlined, ints, kernel, record
from ..exact import FitSpace
from ..explorer import Explorer, Subtree
from ..results import Results, loses_ties, record_skipped, record_unexplored, rules_out
from ..scope import FREE, IN, NONE, Scope, is_raised
from .afresh import compute_afresh
from .branching import choose_column, forced_move, has_free_margin
from .costs import count_affordable, find_costs
from .ends import offer_all_but, offer_fixed_plus
from .moves import WIDEST_DOUBT, move_cross, move_inverse, move_owners, worst_growth
from .stack import (
    AFRESH,
    BLIND,
    CHEAPEST,
    COST,
    DROP,
    FIX,
    JOINT,
    REGULAR,
    Node,
    Stack,
    StackShape,
    has_inverse,
    new_stack,
    put_root,
    read_status,
    shape_for,
    waiting_subtree,
)

_LEAST_NODES = 64  # visited before another worker's call is heeded, so that there is something to give it

# The test of a pair is the sign of a 3 x 3 determinant. Errors in its entries move that by at most 6 of the units
# in `_settle_smallest` where the matrix is semidefinite, and 12 where it is not. The rest is for its own arithmetic.
_ERRORS_IN_A_GAIN = 16


@inlined
def _is_closed(node: Node) -> bool:
    return node.lowest > node.highest


@inlined
def _can_update(scope: Scope, node: Node) -> bool:
    """Whether a node can be made from its parent's matrices."""
    if node.kind == BLIND:
        return node.size + node.n_free >= scope.most_rank
    return node.kind == REGULAR


@inlined
def _widest_free(scope: Scope, stack: Stack, level: int) -> int:
    m = stack.nodes[level].n_free
    return scope.widths[stack.owners[level, m - 1]] if m > 0 else 0


@inlined
def _enter(scope: Scope, stack: Stack, space: FitSpace, level: int) -> None:
    """Phase 1: decide the node's term, and close the sizes that its terms cannot reach."""
    node = stack.nodes[level]
    node.suspect = NONE
    if node.move != AFRESH:
        move_owners(stack, level, scope.widths)
        if not _can_update(scope, node):
            node.move = AFRESH
    if node.move == AFRESH:
        compute_afresh(scope, stack, space, level)

    terms_left = scope.max_terms - node.n_fixed
    if terms_left < 0 or is_raised(space.halt):
        node.highest = -1
    else:
        columns_left = min(node.n_free, terms_left * _widest_free(scope, stack, level))
        node.highest = min(node.highest, node.size + columns_left)


@inlined
def _is_leaf(scope: Scope, node: Node) -> bool:
    """Whether every open size will be settled from A, so that H need not be updated."""
    is_updated = node.move != AFRESH and node.kind == REGULAR
    return is_updated and node.highest <= node.size + 2 and len(scope.margins) == 0


@helper
def _loses_every_tie(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int, size: int) -> bool:
    """Whether even the node's earliest model of this size, in formula order, would lose a tie."""
    node = stack.nodes[level]
    status = space.status
    read_status(stack, level, FREE, status)
    room = size - node.size if has_inverse(node) else len(scope.columns)
    for term in range(len(status)):
        if status[term] == FREE and scope.widths[term] <= room:
            status[term] = IN
            room -= scope.widths[term]
    return loses_ties(results, status, size)


@inlined
def _bound(stack: Stack, level: int, size: int, without: int) -> float:
    """The least RSS of the node's models of one size; or of those without the term at a column, unless NONE."""
    node = stack.nodes[level]
    work = stack.work
    if not has_inverse(node):
        return node.least_rss
    n_dropped = node.size + node.n_free - size
    if without == NONE:
        return node.least_rss + node.trust * work[CHEAPEST, n_dropped]
    if n_dropped < node.width:
        return math.inf
    joint = work[JOINT, without] + work[CHEAPEST, n_dropped - node.width]
    alone = work[COST, without]
    return node.least_rss + node.trust * (joint if joint > alone else alone)


@inlined
def _is_open(
    scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int, size: int, without: int
) -> bool:
    """Whether some model that `_bound` describes could be listed."""
    node = stack.nodes[level]
    bound = _bound(stack, level, size, without)
    if rules_out(results, size, bound):
        return False
    if has_inverse(node) and without == NONE:
        cut = results.cut[size]
        n_affordable = count_affordable(stack.work, node.n_free, (cut - node.least_rss) / node.trust)
        if n_affordable < node.size + node.n_free - size:
            record_skipped(results, size, cut)
            return False
    return bound < results.beat[size] or not _loses_every_tie(scope, stack, results, space, level, size)


@inlined
def _close_sizes(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int, without: int) -> None:
    """Narrow the node's open sizes from both ends."""
    node = stack.nodes[level]
    lowest = node.lowest
    highest = node.highest
    while lowest <= highest and not _is_open(scope, stack, results, space, level, lowest, without):
        lowest += 1
    while lowest < highest and not _is_open(scope, stack, results, space, level, highest, without):
        highest -= 1
    node.lowest = lowest
    node.highest = highest


@inlined
def _prune(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int) -> None:
    """Phase 2, from H: close the sizes that the bounds rule out, and settle the two largest."""
    node = stack.nodes[level]
    if has_inverse(node):
        if node.move != AFRESH:
            move_inverse(stack, level, space.halt)
        node.lowest = max(node.lowest, node.size)
        find_costs(stack.inverse[level], stack.work, stack.owners[level], scope.widths, node.n_free, space.halt)
    _close_sizes(scope, stack, results, space, level, NONE)

    largest = node.size + node.n_free
    while has_inverse(node) and not _is_closed(node) and node.highest >= largest - 1:
        offer_all_but(scope, stack, results, space, level, largest - node.highest)
        node.highest -= 1


@inlined
def _settle_smallest(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int) -> bool:
    """Phase 3, from A: settle the three smallest sizes. Returns False if A has lost too many digits for that."""
    node = stack.nodes[level]
    if node.lowest > node.size + 2:
        return True
    growth = worst_growth(stack.cross[level], row_address(stack.errors, level), node.n_free)
    slack = _ERRORS_IN_A_GAIN * node.rounding * (node.response_error**2 + node.fixed_rss * growth)
    if node.move != AFRESH and not slack <= WIDEST_DOUBT * node.fixed_rss:
        return False

    # Among dependent columns, only single ones that are no margins are sure to add as much rank as width.
    reach = node.size + 2
    if not has_inverse(node) and (
        _widest_free(scope, stack, level) > 1 or has_free_margin(scope, stack, level, space.status)
    ):
        reach = node.size
    while node.lowest <= min(reach, node.highest):
        offer_fixed_plus(scope, stack, results, space, level, node.lowest - node.size, slack)
        node.lowest += 1
    return True


@inlined
def _plan_move(scope: Scope, stack: Stack, level: int, column: int, move: int) -> None:
    """Turn a visited node into the child that makes this move on the term of this column."""
    node = stack.nodes[level]
    owners = stack.owners[level]
    while column > 0 and owners[column - 1] == owners[column]:
        column -= 1
    node.move = move
    node.source = level
    node.column = column
    node.width = scope.widths[owners[column]]


@inlined
def _branch(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int) -> int:
    """Phase 4: leave the child that fixes a term on top, and under it, if open, the one that drops it."""
    nodes = stack.nodes
    node = nodes[level]
    column = choose_column(stack, level, scope.widths, results.perfect_rss)
    _plan_move(scope, stack, level, column, FIX)
    lowest = node.lowest
    highest = node.highest
    _close_sizes(scope, stack, results, space, level, node.column)

    top = level
    if not _is_closed(node):
        top = level + 1
        nodes[top] = node
        node.move = DROP
    nodes[top].lowest = lowest
    nodes[top].highest = highest
    return top


@inlined
def _visit(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int) -> int:
    """Make the node at this level, settle what can be settled, and leave its children. Returns the new top."""
    node = stack.nodes[level]
    _enter(scope, stack, space, level)
    if not (_is_closed(node) or _is_leaf(scope, node)):
        _prune(scope, stack, results, space, level)
    if _is_closed(node):
        return level - 1

    if node.move != AFRESH and not move_cross(stack, level, space.halt):
        node.move = AFRESH
        return level
    node.lowest = max(node.lowest, node.size)

    if len(scope.margins) > 0 or not has_inverse(node):
        column, move = forced_move(scope, stack, level, space.status)
        if move != NONE:
            _plan_move(scope, stack, level, column, move)
            return level

    if not _settle_smallest(scope, stack, results, space, level):
        node.move = AFRESH
        return level
    if _is_closed(node) or node.n_free == 0:
        return level - 1
    return _branch(scope, stack, results, space, level)


@kernel(record(Scope), record(Stack), record(Results), record(FitSpace), INT, INT, ints(1))
def explore(
    scope: Scope, stack: Stack, results: Results, space: FitSpace, top: int, budget: int, attention: Ints
) -> tuple[int, int]:
    """`Explorer.run`. A node costs O(m²) for its m free columns. Returns the new top, and the number of nodes."""
    n_visited = 0
    while top >= 0 and space.effort[0] < budget:
        if n_visited >= _LEAST_NODES and is_raised(attention):
            break
        level = top
        node = stack.nodes[level]
        if _is_closed(node):  # it may have been given away
            top -= 1
            continue

        lowest = node.lowest
        highest = node.highest
        least_rss = node.least_rss
        space.effort[0] += (node.n_free + 16) ** 2
        top = _visit(scope, stack, results, space, level)
        n_visited += 1
        if is_raised(space.halt):  # whatever the visit concluded may be wrong
            record_unexplored(results, lowest, highest, least_rss)
            return level - 1, n_visited
    return top, n_visited


class DroppingExplorer(Explorer):
    """Bounds a subtree by the cost of dropping its free terms. Its memory is O(depth x m²)."""

    kernel = staticmethod(explore)
    _shape = StackShape(0, 0)
    _stack: Stack

    def take(self, subtree: Subtree) -> None:
        needed = shape_for(self.scope, subtree)
        if needed.n_levels > self._shape.n_levels or needed.n_free > self._shape.n_free:
            self._shape = needed
            self._stack = new_stack(self.scope, needed)
            self.nodes = self._stack.nodes
        put_root(self.scope, self._stack, subtree)
        self.top = 0

    def run(self, results: Results, budget: int, attention: Ints) -> int:
        self.top, n_visited = explore(self.scope, self._stack, results, self.space, self.top, budget, attention)
        return n_visited

    def subtree_at(self, level: int) -> Subtree:
        return waiting_subtree(self._stack, level)
