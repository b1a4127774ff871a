"""Sizes within a step or two of a node's smallest and largest model are settled without branching."""

import math

from ...codegen.memory import peek_float
from ...codegen.simd import LANES, constant, first_lanes, lane_max, lane_numbers, lower_blocks, padded_steps
from ...codegen.tracing import Array, Value, Variable, larger, multiply_add, routine, where
from ...jit import FLAG, Floats, helper, inlined
from ..exact import FitSpace
from ..results import Results, offer
from ..scope import IN, OUT, Scope, is_raised
from .costs import count_narrow
from .stack import COST, DIAGONAL, MATRIX, SCRATCH, VECTOR, Stack, read_status


@helper
def offer_all_but(scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int, dropped: int) -> None:
    """Settle the size that is `dropped` (0 or 1) below the largest model's."""
    node = stack.nodes[level]
    size = node.size + node.n_free - dropped
    if dropped == 0:
        if node.least_rss <= results.tie[size]:
            read_status(stack, level, IN, space.status)
            offer(scope, results, space, size, node.least_rss)
        return

    owners = stack.owners[level]
    for j in range(count_narrow(owners, scope.widths, node.n_free, 1)):
        bound = node.least_rss + node.trust * stack.work[COST, j]
        if bound <= results.tie[size]:
            read_status(stack, level, IN, space.status)
            space.status[owners[j]] = OUT
            offer(scope, results, space, size, bound)


@helper
def _single_lead(cross: Floats, i: int, needed: float) -> float:
    """(gain - needed) x A[i, i], for adding column i."""
    return cross[VECTOR, i] ** 2 - needed * cross[DIAGONAL, i]


@helper
def _pair_lead(cross: Floats, i: int, k: int, needed: float, slack: float) -> float:
    """(gain - needed) x the determinant, for adding columns i and k, plus what rounding could hide."""
    a_i = cross[VECTOR, i]
    a_k = cross[VECTOR, k]
    squares_i = cross[DIAGONAL, i]
    squares_k = cross[DIAGONAL, k]
    between = cross[MATRIX + i, k]
    determinant = squares_i * squares_k - between * between
    scaled_gain = a_i * a_i * squares_k + a_k * a_k * squares_i - 2 * a_i * a_k * between
    return scaled_gain - needed * determinant + slack * squares_i * squares_k


@routine(FLAG)
def _any_single_gains(cross: Array, count: Value, needed: Value) -> Value:
    """Whether `_single_lead` is not negative for one of the first `count` columns. O(count)."""
    best = Variable(constant(-1.0))
    for step in padded_steps(count):
        a = step.load(cross.at(VECTOR, 0))
        lead = a * a - needed * step.load(cross.at(DIAGONAL, 0))
        best.value = larger(where(first_lanes(count - step.index), lead, -1.0), best.value)
    return lane_max(best.value) >= 0.0


@routine(FLAG)
def _any_pair_gains(cross: Array, work: Array, count: Value, needed: Value, slack: Value) -> Value:
    """Whether `_pair_lead` is not negative for some pair of the first `count` columns. O(count²)."""
    stride = cross.at(1, 0) - cross.at(0, 0)
    vector = cross.at(VECTOR, 0)
    diagonal = cross.at(DIAGONAL, 0)
    single_leads = work.at(SCRATCH, 0)
    for step in padded_steps(count):
        a = step.load(vector)
        lead = a * a - (needed - slack) * step.load(diagonal)
        step.store(single_leads, where(first_lanes(count - step.index), lead, math.nan))  # `larger` ignores NaN

    best = [Variable(constant(-1.0)) for _ in range(2)]  # two, so that comparisons overlap
    for first, blocks in lower_blocks(count):
        band = cross.at(MATRIX + first, 0)
        for step, on_diagonal in blocks:
            a = step.load(vector)
            across = step.load(diagonal)
            squared = a * a
            minus_twice = a * -2.0
            first_row = 1 if on_diagonal else 0
            for r in range(first_row, LANES):
                offset = 8 * (first + r)
                between = step.load(band + stride * r)
                mixed = multiply_add(between, needed, minus_twice * peek_float(vector + offset))
                apart = multiply_add(squared, peek_float(diagonal + offset), across * peek_float(single_leads + offset))
                lead = multiply_add(between, mixed, apart)
                if on_diagonal:
                    lead = where(lane_numbers() < r, lead, -1.0)
                best[r % 2].value = larger(lead, best[r % 2].value)
    return lane_max(larger(best[0].value, best[1].value)) >= 0.0


@helper
def _offer_additions(
    scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int, added: int, count: int, slack: float
) -> None:
    """Offer the fixed model plus `added` (1 or 2) of the first `count` columns, where that may gain enough."""
    node = stack.nodes[level]
    cross = stack.cross[level]
    owners = stack.owners[level]
    size = node.size + added
    for i in range(count):
        if is_raised(space.halt):
            return
        partners = range(i) if added == 2 else range(i, i + 1)
        for k in partners:
            width = scope.widths[owners[i]]
            if owners[k] != owners[i]:
                width += scope.widths[owners[k]]
            if width != added:
                continue
            needed = node.fixed_rss - results.tie[size]
            lead = _pair_lead(cross, i, k, needed, slack) if added == 2 else _single_lead(cross, i, needed - slack)
            if needed > 0 and lead < 0:
                continue
            read_status(stack, level, OUT, space.status)
            space.status[owners[i]] = IN
            space.status[owners[k]] = IN
            offer(scope, results, space, size, node.least_rss)


@inlined
def offer_fixed_plus(
    scope: Scope, stack: Stack, results: Results, space: FitSpace, level: int, added: int, slack: float
) -> None:
    """Settle the size that is `added` (0, 1 or 2) above the fixed model's. Gains may be off by `slack`."""
    node = stack.nodes[level]
    size = node.size + added
    needed = node.fixed_rss - results.tie[size]
    if needed == math.inf:  # no model of this size is wanted
        return
    is_promising = not needed > slack
    if added == 0:
        if is_promising:
            read_status(stack, level, OUT, space.status)
            offer(scope, results, space, size, node.least_rss)
        return

    cross = stack.cross[level]
    count = count_narrow(stack.owners[level], scope.widths, node.n_free, added)
    if not is_promising:
        if added == 1:
            is_promising = _any_single_gains(cross, count, needed - slack)
        else:
            is_promising = _any_pair_gains(cross, stack.work, count, needed, slack)
    if is_promising:
        _offer_additions(scope, stack, results, space, level, added, count, slack)
