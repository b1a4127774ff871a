"""The perspective bound with one diagonal throughout. A node takes a few sweeps of coordinate descent."""

import numpy as np

from ...jit import INT, Floats, Ints, helper, inlined, ints, kernel, record
from ..exact import FitSpace
from ..results import Results, record_unexplored, skips_everything
from ..scope import NONE, Scope, is_raised
from .descent import descend
from .explorer import PerspectiveExplorer
from .nodes import (
    Stack,
    branch,
    choose_term,
    find_residual,
    find_shares,
    follow_rules,
    is_closed,
    offer_fixed,
    size_of,
    steer_price,
    tighten,
    width_of,
)
from .relaxation import Relaxation

_ROUNDS = 2  # of sweeps and a bound, at a node that starts from its parent's point
_COLD_ROUNDS = 60
_LEAST_NODES = 24  # visited before another worker's call is heeded


@inlined
def _rate_terms(relaxation: Relaxation, stack: Stack, price: float) -> None:
    """By their shares that are short of 1; and where there are none, by their gains."""
    tie_break = 1e-9 / price
    for t in range(len(relaxation.terms)):
        share = stack.shares[t] * width_of(relaxation, t) if stack.shares[t] < 1 else 0.0
        stack.ratings[relaxation.terms[t]] = share + tie_break * stack.gains[t]


@inlined
def _visit(scope: Scope, relaxation: Relaxation, stack: Stack, results: Results, space: FitSpace, level: int) -> int:
    """Bound the node at this level, and leave its children. Returns the new top."""
    node = stack.nodes[level]
    status = stack.status[level]
    point = stack.points[level]
    m = relaxation.starts[-1]
    space.effort[0] += 32 * m
    if not follow_rules(scope, status):
        return level - 1
    if skips_everything(results):  # its parent's point is better for that than one that is on the move
        tighten(relaxation, stack, results, level, point)
        return level - 1
    find_residual(relaxation, stack, point)
    for _ in range(_COLD_ROUNDS if node.is_cold else _ROUNDS):
        n_active = descend(relaxation, stack, level)
        space.effort[0] += (n_active + 32) * (m + 8 * n_active + 64) // 2
        tighten(relaxation, stack, results, level, point)
        if is_closed(node) or not follow_rules(scope, status) or is_raised(space.halt):
            return level - 1
        steer_price(stack, level, find_shares(relaxation, stack, level, point))
    node.is_cold = False

    size = size_of(relaxation, status)
    if size == NONE:
        _rate_terms(relaxation, stack, node.price)
        return branch(stack, level, choose_term(scope, relaxation, stack, level))
    if node.lowest <= size <= node.highest:
        offer_fixed(scope, results, space, status, size, node.least_rss)
    return level - 1


def _explore(
    scope: Scope,
    relaxation: Relaxation,
    stack: Stack,
    results: Results,
    space: FitSpace,
    top: int,
    budget: int,
    attention: Ints,
) -> tuple[int, int]:
    """`Explorer.run`. A node costs O(m) for each column in its point. Returns the new top, and the number of nodes."""
    n_visited = 0
    while top >= 0 and space.effort[0] < budget:
        if n_visited >= _LEAST_NODES and is_raised(attention):
            break
        level = top
        node = stack.nodes[level]
        if is_closed(node):  # it may have been given away
            top -= 1
            continue

        lowest = node.lowest
        highest = node.highest
        least_rss = node.least_rss
        top = _visit(scope, relaxation, stack, results, space, level)
        n_visited += 1
        if is_raised(space.halt):
            record_unexplored(results, lowest, highest, least_rss)
            return level - 1, n_visited
    return top, n_visited


explore_with_diagonal = helper(_explore)  # for kernels
explore_fixed = kernel(
    record(Scope), record(Relaxation), record(Stack), record(Results), record(FitSpace), INT, INT, ints(1)
)(_explore)


class FixedExplorer(PerspectiveExplorer):
    """Bounds a subtree by the perspective bound, with its relaxation's diagonal."""

    kernel = staticmethod(explore_fixed)

    def first_point(self, relaxation: Relaxation) -> Floats:
        """g."""
        return np.zeros(relaxation.starts[-1])

    def run(self, results: Results, budget: int, attention: Ints) -> int:
        self.top, n_visited = explore_fixed(
            self.scope, self.relaxation, self.stack, results, self.space, self.top, budget, attention
        )
        return n_visited
