"""Sizes within a step or two of a node's smallest and largest model are settled without branching."""

import math

from ..codegen.memory import peek_float
from ..codegen.simd import LANES, constant, first_lanes, lane_max, lane_numbers, lower_blocks, padded_steps
from ..codegen.tracing import Array, Value, Variable, larger, multiply_add, routine, where
from ..jit import FLAG, Floats, helper, inlined
from .bounds import COST
from .nodes import DIAGONAL, EXTRA, HIGH, LOW, MATRIX, N_FREE, SIZE, TRUST, VECTOR, Stack, read_status
from .results import TIE, Results, offer
from .scope import IN, OUT, Bench, Scope


@helper
def offer_all_but(scope: Scope, stack: Stack, results: Results, bench: Bench, level: int, n_single: int) -> None:
    """Offer the models that drop one of the first n_single columns; or if that is -1, none."""
    size, values = stack.state[level, SIZE] + stack.state[level, N_FREE] - (n_single >= 0), stack.values[level]
    for j in range(-1 if n_single < 0 else 0, max(n_single, 0)):
        bound = values[LOW] + (values[TRUST] * stack.work[COST, j] if j >= 0 else 0.0)
        if bound <= results.limits[TIE, size]:
            read_status(stack, level, IN, bench.status)
            if j >= 0:
                bench.status[int(stack.inverse[level, EXTRA, j])] = OUT
            offer(scope, results, bench, size, bound)


@routine(FLAG)
def _any_single_gains(cross: Array, count: Value, needed: Value) -> Value:
    best = Variable(constant(-1.0))
    for step in padded_steps(count):
        a = step.load(cross.at(VECTOR, 0))
        lead = a * a - needed * step.load(cross.at(DIAGONAL, 0))
        best.value = larger(where(first_lanes(count - step.index), lead, -1.0), best.value)
    return lane_max(best.value) >= 0.0


@routine(FLAG)
def _any_pair_gains(cross: Array, work: Array, count: Value, needed: Value, slack: Value) -> Value:
    """Whether `_pair_lead` is not negative for some pair of the first `count` columns. O(count²)."""
    stride, leads = cross.at(1, 0) - cross.at(0, 0), work.at(0, 0)
    vector, diagonal = cross.at(VECTOR, 0), cross.at(DIAGONAL, 0)
    best = [Variable(constant(-1.0)) for _ in range(2)]
    for step in padded_steps(count):
        lead = step.load(vector) * step.load(vector) - (needed - slack) * step.load(diagonal)
        step.store(leads, where(first_lanes(count - step.index), lead, math.nan))
    for first, blocks in lower_blocks(count):
        band = cross.at(MATRIX + first, 0)
        for step, on_diagonal in blocks:
            a, across = step.load(vector), step.load(diagonal)
            squares, minus_twice = a * a, a * -2.0
            for r in range(on_diagonal, LANES):
                between, i = step.load(band + stride * r), 8 * (first + r)
                mixed = multiply_add(between, needed, minus_twice * peek_float(vector + i))
                apart = multiply_add(squares, peek_float(diagonal + i), across * peek_float(leads + i))
                lead = multiply_add(between, mixed, apart)
                lead = where(lane_numbers() < r, lead, -1.0) if on_diagonal else lead
                best[r % 2].value = larger(lead, best[r % 2].value)
    return lane_max(larger(best[0].value, best[1].value)) >= 0.0


@helper
def _pair_lead(cross: Floats, i: int, k: int, needed: float, slack: float) -> float:
    """(gain - needed) x det, for adding columns i and k, plus what rounding could hide."""
    a, b, p, q, between = (
        cross[VECTOR, i],
        cross[VECTOR, k],
        cross[DIAGONAL, i],
        cross[DIAGONAL, k],
        cross[MATRIX + i, k],
    )
    return a * a * q + b * b * p - 2 * a * b * between - needed * (p * q - between * between) + slack * p * q


@helper
def _offer_additions(
    scope: Scope, stack: Stack, results: Results, bench: Bench, level: int, added: int, count: int, slack: float
) -> None:
    """Offer the fixed model plus `added` (0, 1 or 2) of the first `count` columns."""
    cross, owners, values = stack.cross[level], stack.inverse[level, EXTRA], stack.values[level]
    size = stack.state[level, SIZE] + added
    for i in range(count if added else 1):
        for k in range(i if added == 2 else 1):
            needed = values[HIGH] - results.limits[TIE, size]
            first, second = int(owners[i]), int(owners[k if added == 2 else i])
            if added:
                if scope.widths[first] + (scope.widths[second] if second != first else 0) != added:
                    continue
                lead = cross[VECTOR, i] ** 2 - (needed - slack) * cross[DIAGONAL, i]
                if needed > 0 and (_pair_lead(cross, i, k, needed, slack) if added == 2 else lead) < 0:
                    continue
            read_status(stack, level, OUT, bench.status)
            if added:
                bench.status[first] = bench.status[second] = IN
            offer(scope, results, bench, size, values[LOW])


@inlined
def offer_fixed_plus(
    scope: Scope, stack: Stack, results: Results, bench: Bench, level: int, added: int, slack: float
) -> None:
    """Settle the size that is `added` (0, 1 or 2) above the fixed model's. Gains may be off by `slack`."""
    cross, count = stack.cross[level], stack.state[level, N_FREE]
    while count and scope.widths[int(stack.inverse[level, EXTRA, count - 1])] > added > 0:
        count -= scope.widths[int(stack.inverse[level, EXTRA, count - 1])]
    needed = stack.values[level, HIGH] - results.limits[TIE, stack.state[level, SIZE] + added]
    if (
        not needed > slack
        or (added == 1 and _any_single_gains(cross, count, needed - slack))
        or (added == 2 and _any_pair_gains(cross, stack.work, count, needed, slack))
    ):
        _offer_additions(scope, stack, results, bench, level, added, count, slack)
