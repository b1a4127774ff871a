"""Improve a node's point g by coordinate descent, with the diagonal held still.

The best g minimises y'y - 2 a'g + g'Q g + the sum over terms of d |g_T|² / z + z x price x width, where z, the
term's share, is 1 if it is fixed and otherwise the best from 0 to 1. Every g gives a valid bound, so the descent
need not converge. Few terms are ever active, so their block of Q is copied out, where it stays in the cache.
"""

import math

from ...jit import Floats, helper, inlined
from ..scope import FREE, IN, OUT
from ..vectors import add_multiple
from .dense import padded
from .nodes import Stack, squared_norm, width_of
from .relaxation import Relaxation

_SWEEPS = 3


@inlined
def _gather_active(relaxation: Relaxation, stack: Stack, level: int) -> tuple[int, int]:
    """List the terms that are in g or want to be, and copy their r and Q. Returns their number, and their columns'."""
    status = stack.status[level]
    point = stack.points[level]
    price = stack.nodes[level].price
    starts = relaxation.starts
    columns = stack.active_columns
    n_terms = n = 0
    for t in range(len(relaxation.terms)):
        own_status = status[relaxation.terms[t]]
        threshold = price * width_of(relaxation, t) * relaxation.diagonal[t]
        would_enter = own_status == FREE and squared_norm(stack.residual, starts, t) > threshold
        if own_status == IN or would_enter or point[starts[t]] != 0:
            stack.active_terms[n_terms] = t
            n_terms += 1
            for j in range(starts[t], starts[t + 1]):
                columns[n] = j
                n += 1

    for i in range(n):
        stack.active_residual[i] = stack.residual[columns[i]]
        source = relaxation.cross[columns[i]]
        row = stack.active_cross[i * padded(n) :]
        for k in range(n):
            row[k] = source[columns[k]]
        for k in range(n, padded(n)):
            row[k] = 0.0
    return n_terms, n


@inlined
def _scale_of_pull(squared_pull: float, squared_threshold: float, curvature: float, d: float, status: int) -> float:
    """A term's best g, or for a wide term a step toward that, is this times its pull: r + curvature x g."""
    if status == OUT or (status == FREE and squared_pull <= squared_threshold):
        return 0.0
    if status == IN or squared_pull * d * d > squared_threshold * (curvature + d) ** 2:
        return 1 / (curvature + d)
    return (1 - math.sqrt(squared_threshold / squared_pull)) / curvature


@inlined
def _descend_term(relaxation: Relaxation, stack: Stack, level: int, t: int, place: int, n: int, point: Floats) -> None:
    """Move term t, whose columns are at `place` among the n active ones."""
    residual = stack.active_residual
    first = relaxation.starts[t]
    width = width_of(relaxation, t)
    d = relaxation.diagonal[t]
    curvature = relaxation.curvatures[t]
    squared_pull = 0.0
    for k in range(width):
        squared_pull += (residual[place + k] + curvature * point[first + k]) ** 2
    status = stack.status[level, relaxation.terms[t]]
    scale = _scale_of_pull(squared_pull, stack.nodes[level].price * width * d, curvature, d, status)

    for k in range(width):
        change = scale * (residual[place + k] + curvature * point[first + k]) - point[first + k]
        if change != 0:
            point[first + k] += change
            add_multiple(residual, -change, stack.active_cross[(place + k) * padded(n) :], 0, padded(n))
            residual[place + k] += d * change


@helper
def descend(relaxation: Relaxation, stack: Stack, level: int) -> int:
    """From `residual`, which it leaves out of date. Returns the number n of active columns. O(m + n²)."""
    point = stack.points[level]
    n_terms, n = _gather_active(relaxation, stack, level)
    for _ in range(_SWEEPS):
        place = 0
        for t in stack.active_terms[:n_terms]:
            _descend_term(relaxation, stack, level, t, place, n, point)
            place += width_of(relaxation, t)
    return n
