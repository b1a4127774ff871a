"""Lower bounds on the rise in RSS from dropping q of a node's free columns.

For each term T take v_T = inv(H_TT) b_T. Dropping T alone costs c_T = b_T'v_T. Dropping a set of terms
costs at least the largest c_T among them, and at least the sum of their joint costs c_T² / w_T, where
w_T is c_T plus its pressure: a bound on the sum over other terms K of max(0, v_T'H_TK v_K).
"""

import math

from llvmlite import ir

from ..codegen.memory import leading_zeros, peek_float, row_address
from ..codegen.simd import (
    LANES,
    constant,
    first_lanes,
    lane_max,
    lane_numbers,
    lane_sum,
    lane_sums,
    load,
    lower_blocks,
    padded_steps,
    store,
)
from ..codegen.tracing import INT64, Array, Value, Variable, larger, loop, multiply_add, routine, where
from ..jit import FLOAT, INT, Floats, Ints, helper, inlined
from .nodes import DIAGONAL, EXTRA, MATRIX, SCRATCH, SPARE, VECTOR

# Rows of `work`, by column. Every column of a term has the term's COST and JOINT cost.
# CHEAPEST[q] is the least sum of joint costs over sets of terms with q columns in all.
DIRECTION, COST, PRESSURE, JOINT, KEY, RANK, CHEAPEST, BLOCK = range(SPARE + 1, SPARE + 9)
_INDEX_MASK = 2**14 - 1


@routine()
def _single_costs(inverse: Array, work: Array, count: Value) -> None:
    for step in padded_steps(count):
        b = step.load(inverse.at(VECTOR, 0))
        direction = where(first_lanes(count - step.index), b / step.load(inverse.at(DIAGONAL, 0)), 0.0)
        step.store(work.at(DIRECTION, 0), direction)
        step.store(work.at(COST, 0), b * direction)


@helper
def _wide_cost(inverse: Floats, work: Floats, first: int, width: int) -> None:
    """Solve H_TT v = b_T, leaving out any column that would make that inaccurate. O(width³)."""
    v, cost = work[DIRECTION], 0.0
    for i in range(width):  # work[BLOCK + i] is row i of the upper triangle after elimination
        row, residual = work[BLOCK + i], inverse[VECTOR, first + i]
        for k in range(i, width):
            row[k] = inverse[MATRIX + first + k, first + i]
        for h in range(i):
            times = work[BLOCK + h, i] * work[BLOCK + h, h]
            residual -= times * v[first + h]
            for k in range(i, width):
                row[k] -= times * work[BLOCK + h, k]
        row[i] = 1 / row[i] if row[i] > 1e-5 * inverse[DIAGONAL, first + i] else 0.0
        v[first + i] = residual
        cost += residual * row[i] * residual
    for i in range(width - 1, -1, -1):
        residual = v[first + i]
        for k in range(i + 1, width):
            residual -= work[BLOCK + i, k] * v[first + k]
        v[first + i], work[COST, first + i] = residual * work[BLOCK + i, i], cost


@routine()
def _single_pressures(inverse: Array, work: Array, count: Value) -> None:
    """PRESSURE[i] = the sum over other columns k of max(0, v_i H_ik v_k), among the first `count`. O(count²)."""
    stride, v, pressure = inverse.at(1, 0) - inverse.at(0, 0), work.at(DIRECTION, 0), work.at(PRESSURE, 0)
    for first, blocks in lower_blocks(count):
        directions = [peek_float(v + 8 * (first + r)).broadcast(LANES) for r in range(LANES)]
        by_row, band = [Variable(constant(0.0)) for _ in range(LANES)], inverse.at(MATRIX + first, 0)
        store(pressure + 8 * first, constant(0.0))
        for step, on_diagonal in blocks:
            across, by_column = step.load(v), [step.load(pressure), constant(-0.0)]
            for r in range(on_diagonal, LANES):
                part = larger(step.load(band + stride * r) * directions[r] * across, 0.0)
                part = where(lane_numbers() < r, part, 0.0) if on_diagonal else part
                by_row[r].value += part
                by_column[r % 2] += part
            total = by_column[0] + by_column[1]
            step.store(pressure, total + lane_sums([each.value for each in by_row]) if on_diagonal else total)


@routine(FLOAT)
def _wide_pressure(inverse: Array, work: Array, first: Value, width: Value, n_single: Value) -> Value:
    """SCRATCH[k] = v_T'H_Tk v_k for each column k before the term.

    Adds their positive parts to the PRESSURE of the single columns, and returns the sum of those.
    """
    total, v = Variable(constant(0.0)), work.at(DIRECTION, 0)
    for step in padded_steps(first):
        within = Variable(constant(0.0))
        with loop(width) as i:
            row = step.load(inverse.at(MATRIX + first + i, 0))
            within.value = multiply_add(row, work[DIRECTION, first + i], within.value)
        step.store(work.at(SCRATCH, 0), product := within.value * step.load(v))
        part = where(first_lanes(n_single - step.index), larger(product, 0.0), 0.0)
        step.store(work.at(PRESSURE, 0), step.load(work.at(PRESSURE, 0)) + part)
        total.value += part
    return lane_sum(total.value)


@routine()
def _sort_joint_costs(work: Array, count: Value) -> None:
    """Set JOINT, and CHEAPEST[1:] to the same in order, rounded down. O(count²), by counting ranks.

    Keys are the leading 32 bits, ending in the column's number to make them distinct.
    """
    keys, ranks, half, at_once = work.at(KEY, 0), work.at(RANK, 0), ir.IntType(32), 4
    leading = Value(INT64(-1)) << (64 - leading_zeros(count))
    for step in padded_steps(count + at_once):
        cost = step.load(work.at(COST, 0))
        joint = larger(cost / (cost + step.load(work.at(PRESSURE, 0))) * cost, 0.0)
        key = (joint.convert("bitcast", INT64) >> 32) & leading
        step.store(work.at(JOINT, 0), key << 32)
        key = where(first_lanes(count - step.index), key | (lane_numbers() + step.index), 2**31 - 1)
        store(keys + 4 * step.index, key.convert("trunc", half))
    for step in padded_steps((count + 1) >> 1):
        own = load(keys + 8 * step.index, element=half, lanes=2 * LANES)
        below = [Variable(own & 0) for _ in range(2)]
        with loop((count + (at_once - 1)) // at_once) as group:
            for k in range(at_once):
                other = load(keys + 4 * (group * at_once + k), element=half, lanes=1).lane(0)
                below[k % 2].value -= (own > other).convert("sext", half)
        store(ranks + 8 * step.index, below[0].value + below[1].value)
    with loop(count) as j:
        work[CHEAPEST, load(ranks + 4 * j, element=half, lanes=1).lane(0).convert("zext", INT64) + 1] = work[JOINT, j]


@routine()
def _admit(cheapest: Value, scratch: Value, m: Value, width: Value, joint: Value) -> None:
    """One knapsack step: cheapest[q] = min(cheapest[q], cheapest[q - width] + joint)."""
    for step in padded_steps(m + 1 - width):
        step.store(scratch, step.load(cheapest) + joint)
    for step in padded_steps(m + 1 - width):
        before, with_term = step.load(cheapest + 8 * width), step.load(scratch)
        step.store(cheapest + 8 * width, where(with_term < before, with_term, before))


@inlined
def find_costs(inverse: Floats, work: Floats, widths: Ints, m: int) -> int:
    """Fill COST, JOINT and CHEAPEST. Returns the number of terms of one column, which come first. O(m²)."""
    n_single = m
    while n_single and widths[int(inverse[EXTRA, n_single - 1])] > 1:
        n_single -= widths[int(inverse[EXTRA, n_single - 1])]
    _single_costs(inverse, work, n_single)
    _single_pressures(inverse, work, n_single)
    first = n_single
    while first < m:
        width = widths[int(inverse[EXTRA, first])]
        _wide_cost(inverse, work, first, width)
        pressure, other = _wide_pressure(inverse, work, first, width, n_single), n_single
        while other < first:  # a wide term's pressure is kept in its first column
            other_width, between = widths[int(inverse[EXTRA, other])], 0.0
            for k in range(other, other + other_width):
                between += work[SCRATCH, k]
            between = between if between > 0 else 0.0
            work[PRESSURE, other] += between
            pressure, other = pressure + between, other + other_width
        work[PRESSURE, first] = pressure
        first += width
    _sort_joint_costs(work, n_single)
    cheapest, total = work[CHEAPEST], 0.0
    for q in range(1, n_single + 1):
        cheapest[q] = total = total + cheapest[q]
    for q in range(n_single + 1, m + 1):
        cheapest[q] = math.inf
    first = n_single
    while first < m:
        width, cost, pressure = widths[int(inverse[EXTRA, first])], work[COST, first], work[PRESSURE, first]
        joint = cost / (cost + pressure) * cost if cost > 0 else 0.0
        for k in range(first, first + width):
            work[JOINT, k] = joint
        _admit(row_address(work, CHEAPEST), row_address(work, SCRATCH), m, width, joint)
        first += width
    return n_single


@routine(INT)
def count_affordable(work: Array, m: Value, budget: Value) -> Value:
    """The number of columns in terms that cost no more than the budget to drop alone."""
    count = Variable(constant(0))
    for step in padded_steps(m):
        affordable = (step.load(work.at(COST, 0)) <= budget) & first_lanes(m - step.index)
        count.value += where(affordable, constant(1), 0)
    return lane_sum(count.value)


@routine(INT)
def largest_at(row: Value, m: Value) -> Value:
    """The place of the largest of m numbers that are not negative, to about eleven digits."""
    best = Variable(constant(0))
    for step in padded_steps(m):
        key = (step.load(row, INT64) & (2**63 - 1 - _INDEX_MASK)) | (lane_numbers() + step.index)
        best.value = larger(where(first_lanes(m - step.index), key, 0), best.value)
    return lane_max(best.value) & _INDEX_MASK
