"""Improve a node's point g by coordinate descent, with the diagonal held still.

The best g minimises y'y - 2 a'g + g'Q g + the sum over terms of d |g_T|² / z + z x price x width, where z, the
term's share, is 1 if it is fixed and otherwise the best from 0 to 1. Every g gives a valid bound, so the descent
need not converge. Few terms are ever active, so their block of Q is copied out, where it stays in the cache.
"""

import math

from ...jit import Floats, helper, inlined
from ...plain.dense import padded
from ...vectors import add_multiple, gather
from ..scope import FREE, IN
from .nodes import ActiveTerm, Stack, squared_norm, width_of
from .relaxation import Relaxation

_SWEEPS = 3


@inlined
def _activate(term: ActiveTerm, relaxation: Relaxation, t: int, status: int, price: float) -> None:
    d = relaxation.diagonal[t]
    term.first = relaxation.starts[t]
    term.width = width_of(relaxation, t)
    term.curvature = relaxation.curvatures[t]
    term.threshold = math.sqrt(price * term.width * d)
    if status != FREE:
        term.threshold = 0.0 if status == IN else math.inf
    term.partial_rate = 1 / term.curvature
    term.whole_rate = 1 / (term.curvature + d)


@inlined
def _gather_active(relaxation: Relaxation, stack: Stack, level: int) -> tuple[int, int]:
    """List the terms that are in g or want to be, and copy their r and Q. Returns their number, and their columns'."""
    status = stack.status[level]
    point = stack.points[level]
    price = stack.nodes[level].price
    starts = relaxation.starts
    columns = stack.columns
    n_terms = n = 0
    for t in range(len(relaxation.terms)):
        own_status = status[relaxation.terms[t]]
        threshold = price * width_of(relaxation, t) * relaxation.diagonal[t]
        would_enter = squared_norm(stack.residual, starts, t) > threshold and own_status == FREE
        if own_status == IN or would_enter or point[starts[t]] != 0:
            _activate(stack.active_terms[n_terms], relaxation, t, own_status, price)
            n_terms += 1
            for j in range(starts[t], starts[t + 1]):
                columns[n] = j
                stack.values[n] = relaxation.diagonal[t]
                n += 1

    length = padded(n)  # what is gathered past the n columns is never read
    gather(stack.active_residual, stack.residual, columns, length)
    for i in range(n):
        row = stack.active_cross[i * length :]
        gather(row, relaxation.cross[columns[i]], columns, length)
        row[i] -= stack.values[i]
    return n_terms, n


@inlined
def _best_length(term: ActiveTerm, pull: float) -> float:
    """A term's best g, or for a wide term a step toward that, lies along its pull: r + curvature x g."""
    return min(max(pull - term.threshold, 0.0) * term.partial_rate, pull * term.whole_rate)


@inlined
def _move_column(stack: Stack, point: Floats, j: int, place: int, length: int, value: float) -> None:
    """Set g[j], whose column is at `place` among the active ones."""
    change = point[j] - value
    if change != 0:
        point[j] = value
        add_multiple(stack.active_residual, change, stack.active_cross[place * length :], 0, length)


@inlined
def _descend_wide(stack: Stack, term: ActiveTerm, point: Floats, place: int, length: int) -> None:
    pulls = stack.values
    squared_pull = 0.0
    for k in range(term.width):
        pulls[k] = stack.active_residual[place + k] + term.curvature * point[term.first + k]
        squared_pull += pulls[k] ** 2
    pull = math.sqrt(squared_pull)
    scale = _best_length(term, pull) / pull if pull > 0 else 0.0
    for k in range(term.width):
        _move_column(stack, point, term.first + k, place + k, length, scale * pulls[k])


@helper
def descend(relaxation: Relaxation, stack: Stack, level: int) -> int:
    """From `residual`, which it leaves out of date. Returns the number n of active columns. O(m + n²)."""
    point = stack.points[level]
    n_terms, n = _gather_active(relaxation, stack, level)
    length = padded(n)
    for _ in range(_SWEEPS):
        place = 0
        for k in range(n_terms):
            term = stack.active_terms[k]
            if term.width > 1:
                _descend_wide(stack, term, point, place, length)
            else:
                pull = stack.active_residual[place] + term.curvature * point[term.first]
                value = math.copysign(_best_length(term, abs(pull)), pull)
                _move_column(stack, point, term.first, place, length, value)
            place += term.width
    return n
