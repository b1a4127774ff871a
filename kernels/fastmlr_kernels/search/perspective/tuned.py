"""The perspective bound with its diagonal tuned at every node, for columns that are strongly correlated.

A node projects its fixed terms out of the root's relaxation, drops the decided ones, and takes a few Newton steps
from its parent's (r, d), which is feasible in both children. Nothing of size m² is kept from one node to the next.
"""

import math
from typing import NamedTuple

import numpy as np

from ...jit import INT, Floats, Floats1, Floats2, Ints, Ints1, helper, inlined, ints, kernel, record
from ...plain.dense import factor, new_square
from ..exact import FitSpace
from ..results import Results, record_unexplored
from ..scope import FREE, IN, NONE, Scope, is_raised
from .explorer import PerspectiveExplorer
from .fixed import explore_with_diagonal
from .newton import NewtonSpace, new_newton_space, tune
from .nodes import (
    Stack,
    branch,
    choose_term,
    find_shares,
    follow_rules,
    is_closed,
    new_stack,
    offer_fixed,
    size_of,
    squared_norm,
    steer_price,
    tighten,
    width_of,
)
from .relaxation import Relaxation

# These decide only the speed. They are the best of a few that were tried on real and simulated scopes.
_BARRIER = 0.01  # its weight, as a share of the price
_COLD_BARRIERS = (12 * _BARRIER, 3 * _BARRIER, _BARRIER)  # a cold node comes down through these
_STEPS = 3  # the most for a node that starts from its parent's point
_COLD_STEPS = 30
_ENOUGH = 0.04  # a step that promises less than this share of the price is the last
_NEARLY_CLOSED = 0.66  # with less room than this share of the price, the diagonal may be held still
_UNTUNED_STEPS = 4  # that may take as long as this many Newton steps


class NodeSpace(NamedTuple):
    """Room for the relaxation of one node."""

    cross: Floats2
    products: Floats1
    diagonal: Floats1
    curvatures: Floats1
    terms: Ints1
    starts: Ints1
    columns: Ints1  # the root's columns that it is made from: the fixed, the free, and the response


def _new_node_space(m: int) -> NodeSpace:
    return NodeSpace(
        cross=new_square(m),
        products=np.zeros(m),
        diagonal=np.zeros(m),
        curvatures=np.zeros(m),
        terms=np.zeros(m, np.int64),
        starts=np.zeros(m + 1, np.int64),
        columns=np.zeros(m + 1, np.int64),
    )


@helper
def _list_columns(root: Relaxation, status: Ints, wanted: int, columns: Ints, count: int) -> int:
    """Append the columns of the terms with this status. Returns the new count."""
    for t in range(len(root.terms)):
        if status[root.terms[t]] == wanted:
            for j in range(root.starts[t], root.starts[t + 1]):
                columns[count] = j
                count += 1
    return count


@helper
def _restrict(root: Relaxation, status: Ints, room: NodeSpace, square: Floats) -> tuple[Relaxation, bool]:
    """The relaxation of a node, but for its diagonal; and whether it could be found. O(fixed x m²)."""
    columns = room.columns
    n_fixed = _list_columns(root, status, IN, columns, 0)
    last = _list_columns(root, status, FREE, columns, n_fixed)
    columns[last] = root.starts[-1]
    for i in range(last + 1):
        source = root.cross[columns[i]]
        for k in range(i, last + 1):
            square[i, k] = source[columns[k]]
    is_found = factor(square, last + 1, n_fixed)

    for i in range(last - n_fixed):
        row = square[n_fixed + i, n_fixed:]
        room.products[i] = row[last - n_fixed]
        for k in range(i, last - n_fixed):
            room.cross[i, k] = row[k]
            room.cross[k, i] = row[k]
    n_terms = 0
    for t in range(len(root.terms)):
        if status[root.terms[t]] == FREE:
            room.terms[n_terms] = root.terms[t]
            room.starts[n_terms + 1] = room.starts[n_terms] + width_of(root, t)
            n_terms += 1
    relaxation = Relaxation(
        cross=room.cross,
        products=room.products,
        diagonal=room.diagonal,
        curvatures=room.curvatures,
        terms=room.terms[:n_terms],
        starts=room.starts[: n_terms + 1],
        squares=square[last, last],
        size=root.size + n_fixed,
        rounding=root.rounding,
    )
    return relaxation, is_found and square[last, last] > 0


@helper
def _exchange(root: Relaxation, relaxation: Relaxation, saved: Floats, residual: Floats, is_saving: bool) -> None:
    """Copy a node's (r, d) from or to its level of the stack, which has the root's r and then the root's d."""
    m = root.starts[-1]
    own = 0
    for t in range(len(root.terms)):
        if own == len(relaxation.terms) or root.terms[t] != relaxation.terms[own]:
            continue
        offset = relaxation.starts[own] - root.starts[t]
        if is_saving:
            saved[m + t] = relaxation.diagonal[own]
            for j in range(root.starts[t], root.starts[t + 1]):
                saved[j] = residual[j + offset]
        else:
            relaxation.diagonal[own] = saved[m + t]
            for j in range(root.starts[t], root.starts[t + 1]):
                residual[j + offset] = saved[j]
        own += 1


def step_effort(m: int) -> int:
    """That of one Newton step on m columns."""
    return (m + 32) ** 3 // 4


_step_effort = inlined(step_effort)  # for kernels


@inlined
def _tune_node(relaxation: Relaxation, stack: Stack, newton: NewtonSpace, space: FitSpace, level: int) -> bool:
    """Returns whether it found a diagonal."""
    node = stack.nodes[level]
    m = relaxation.starts[-1]
    n_steps = 0
    for barrier in _COLD_BARRIERS:
        mu = barrier * node.price
        if node.is_cold:
            n_steps = tune(relaxation, newton, node.price, mu, _COLD_STEPS, 0.1 * m * mu, space.halt)
        elif barrier == _BARRIER:
            n_steps = tune(relaxation, newton, node.price, mu, _STEPS, _ENOUGH * node.price, space.halt)
        space.effort[0] += n_steps * _step_effort(m)
    space.effort[0] += _step_effort(m)
    node.is_cold = False
    return n_steps > 0


@inlined
def _finishes_untuned(
    scope: Scope,
    relaxation: Relaxation,
    stack: Stack,
    inner: Stack,
    results: Results,
    space: FitSpace,
    point: Floats,
    level: int,
) -> bool:
    """Try to finish a node with its diagonal held still."""
    m = relaxation.starts[-1]
    for t in range(len(relaxation.terms)):
        first = relaxation.starts[t]
        squares = relaxation.cross[first, first] if width_of(relaxation, t) == 1 else 1.0
        relaxation.curvatures[t] = squares - relaxation.diagonal[t]
    inner.nodes[0] = stack.nodes[level]
    for term in range(stack.status.shape[1]):
        inner.status[0, term] = stack.status[level, term]
    for j in range(m):
        inner.points[0, j] = point[j]
    budget = space.effort[0] + _UNTUNED_STEPS * _step_effort(m)
    top, _ = explore_with_diagonal(scope, relaxation, inner, results, space, 0, budget, space.halt)
    return top < 0


@inlined
def _rate_terms(relaxation: Relaxation, stack: Stack, point: Floats) -> None:
    """By what each has to lose: a large coefficient, and a share that is short of 1."""
    for t in range(len(relaxation.terms)):
        doubt = max(1 - stack.shares[t], 1e-9)
        stack.ratings[relaxation.terms[t]] = squared_norm(point, relaxation.starts, t) * doubt


@inlined
def _update_price(stack: Stack, results: Results, level: int, relaxed_size: float) -> None:
    """Move it halfway to the slope of the cut. Steering would undo the tuning, so it is only for a single size."""
    node = stack.nodes[level]
    size = max(min(int(relaxed_size), node.highest - 1), node.lowest)
    slope = results.cut[size] - results.cut[min(size + 1, len(results.cut) - 1)]
    if 0 < slope < math.inf:
        node.price = (node.price + slope) / 2
    else:
        steer_price(stack, level, relaxed_size)


@inlined
def _visit(
    scope: Scope,
    root: Relaxation,
    stack: Stack,
    inner: Stack,
    room: NodeSpace,
    newton: NewtonSpace,
    results: Results,
    space: FitSpace,
    level: int,
) -> int:
    """Bound the node at this level, and leave its children. Returns the new top."""
    node = stack.nodes[level]
    status = stack.status[level]
    if not follow_rules(scope, status):
        return level - 1
    size = size_of(root, status)
    if size != NONE:
        if node.lowest <= size <= node.highest:
            offer_fixed(scope, results, space, status, size, node.least_rss)
        return level - 1

    relaxation, is_found = _restrict(root, status, room, newton.upper)
    if relaxation.size > node.highest:
        return level - 1
    _exchange(root, relaxation, stack.points[level], newton.residual, False)
    if not (is_found and _tune_node(relaxation, stack, newton, space, level)):
        return branch(stack, level, relaxation.terms[0])  # rounding has left no bound here
    _exchange(root, relaxation, stack.points[level], newton.residual, True)

    most_room = tighten(relaxation, stack, results, level, newton.point)
    if is_closed(node):
        return level - 1
    _update_price(stack, results, level, find_shares(relaxation, stack, level, newton.point))
    is_nearly_closed = most_room < _NEARLY_CLOSED * node.price
    if is_nearly_closed and _finishes_untuned(scope, relaxation, stack, inner, results, space, newton.point, level):
        return level - 1
    _rate_terms(relaxation, stack, newton.point)
    term = choose_term(scope, relaxation, stack, level)
    if term == NONE:  # the next visit offers it
        return level
    return branch(stack, level, term)


@kernel(
    record(Scope),
    record(Relaxation),
    record(Stack),
    record(Stack),
    record(NodeSpace),
    record(NewtonSpace),
    record(Results),
    record(FitSpace),
    INT,
    INT,
    ints(1),
)
def explore_tuned(
    scope: Scope,
    root: Relaxation,
    stack: Stack,
    inner: Stack,
    room: NodeSpace,
    newton: NewtonSpace,
    results: Results,
    space: FitSpace,
    top: int,
    budget: int,
    attention: Ints,
) -> tuple[int, int]:
    """`Explorer.run`. A node costs O(m³) for its m free columns. Returns the new top, and the number of nodes."""
    n_visited = 0
    while top >= 0 and space.effort[0] < budget:
        if n_visited > 0 and is_raised(attention):
            break
        level = top
        node = stack.nodes[level]
        if is_closed(node):  # it may have been given away
            top -= 1
            continue

        lowest = node.lowest
        highest = node.highest
        least_rss = node.least_rss
        top = _visit(scope, root, stack, inner, room, newton, results, space, level)
        n_visited += 1
        if is_raised(space.halt):
            record_unexplored(results, lowest, highest, least_rss)
            return level - 1, n_visited
    return top, n_visited


class TunedExplorer(PerspectiveExplorer):
    """Bounds a subtree by the perspective bound, with a diagonal for each node."""

    kernel = staticmethod(explore_tuned)

    def first_point(self, relaxation: Relaxation) -> Floats:
        """r, and then d, which starts well inside its domain."""
        return np.concatenate([np.zeros(relaxation.starts[-1]), relaxation.diagonal / 2])

    def make_room(self, n_levels: int, point_length: int) -> None:
        super().make_room(n_levels, point_length)
        m = self.relaxation.starts[-1]
        self._inner = new_stack(self.scope, n_levels, m, m)
        self._room = _new_node_space(m)
        self._newton = new_newton_space(m)

    def run(self, results: Results, budget: int, attention: Ints) -> int:
        work_space = self.stack, self._inner, self._room, self._newton
        self.top, n_visited = explore_tuned(
            self.scope, self.relaxation, *work_space, results, self.space, self.top, budget, attention
        )
        return n_visited
