"""Lower bounds on the rise in RSS from dropping q of a node's free columns.

For each term T take v_T = inv(H_TT) b_T. Dropping T alone costs c_T = b_T'v_T. Dropping a set of terms
costs at least the largest c_T among them, and at least the sum of their joint costs c_T² / w_T, where
w_T is c_T plus its pressure: a bound on the sum over other terms K of max(0, v_T'H_TK v_K).

In `work`, DIRECTION holds v. Every column of a term has the term's COST and JOINT cost, and its first column has
its PRESSURE. CHEAPEST[q] is the least sum of joint costs over sets of terms with q columns in all.
"""

import math

from llvmlite import ir

from ...codegen.memory import leading_zeros, peek_float, row_address
from ...codegen.simd import (
    LANES,
    constant,
    first_lanes,
    lane_numbers,
    lane_sum,
    lane_sums,
    load,
    lower_blocks,
    padded_steps,
    store,
)
from ...codegen.tracing import INT64, Array, Value, Variable, larger, loop, multiply_add, routine, where
from ...jit import FLOAT, INT, Floats, Ints, helper, inlined
from ..scope import is_raised
from .stack import BLOCK, CHEAPEST, COST, DIAGONAL, DIRECTION, JOINT, KEY, MATRIX, PRESSURE, RANK, SCRATCH, VECTOR

_INT32 = ir.IntType(32)
_KEYS_AT_ONCE = 4

# Any v gives a valid bound, so a column of a wide term is left out of v where less than this share of it is its
# own. Solving for it would lose more digits than the margin on costs allows.
_LEAST_PIVOT = 1e-5


@routine()
def _single_costs(inverse: Array, work: Array, count: Value) -> None:
    """v = b / diag(H) and c = b v, for the first `count` columns."""
    for step in padded_steps(count):
        b = step.load(inverse.at(VECTOR, 0))
        direction = where(first_lanes(count - step.index), b / step.load(inverse.at(DIAGONAL, 0)), 0.0)
        step.store(work.at(DIRECTION, 0), direction)
        step.store(work.at(COST, 0), b * direction)


@helper
def _wide_cost(inverse: Floats, work: Floats, first: int, width: int, halt: Ints) -> None:
    """Solve H_TT v = b_T for one term, and set its cost. O(width³).

    work[BLOCK + i] is row i of the upper triangle after elimination, with the inverse of its pivot.
    """
    v = work[DIRECTION]
    cost = 0.0
    for i in range(width):
        if is_raised(halt):
            return
        row = work[BLOCK + i]
        residual = inverse[VECTOR, first + i]
        for k in range(i, width):
            row[k] = inverse[MATRIX + first + k, first + i]
        for h in range(i):
            times = work[BLOCK + h, i] * work[BLOCK + h, h]
            residual -= times * v[first + h]
            for k in range(i, width):
                row[k] -= times * work[BLOCK + h, k]
        if row[i] > _LEAST_PIVOT * inverse[DIAGONAL, first + i]:
            row[i] = 1 / row[i]
        else:
            row[i] = 0.0
        v[first + i] = residual
        cost += residual * row[i] * residual

    for i in range(width - 1, -1, -1):
        residual = v[first + i]
        for k in range(i + 1, width):
            residual -= work[BLOCK + i, k] * v[first + k]
        v[first + i] = residual * work[BLOCK + i, i]
        work[COST, first + i] = cost


@routine()
def _single_pressures(inverse: Array, work: Array, count: Value) -> None:
    """PRESSURE[i] = the sum over other columns k of max(0, v_i H_ik v_k), among the first `count`. O(count²)."""
    stride = inverse.at(1, 0) - inverse.at(0, 0)
    v = work.at(DIRECTION, 0)
    pressure = work.at(PRESSURE, 0)
    for first, blocks in lower_blocks(count):
        band = inverse.at(MATRIX + first, 0)
        directions = [peek_float(v + 8 * (first + r)).broadcast(LANES) for r in range(LANES)]
        by_row = [Variable(constant(0.0)) for _ in range(LANES)]
        store(pressure + 8 * first, constant(0.0))
        for step, on_diagonal in blocks:
            across = step.load(v)
            by_column = [step.load(pressure), constant(-0.0)]  # two sums, so that additions overlap
            first_row = 1 if on_diagonal else 0
            for r in range(first_row, LANES):
                part = larger(step.load(band + stride * r) * directions[r] * across, 0.0)
                if on_diagonal:
                    part = where(lane_numbers() < r, part, 0.0)
                by_row[r].value += part
                by_column[r % 2] += part
            total = by_column[0] + by_column[1]
            if on_diagonal:
                total += lane_sums([each.value for each in by_row])
            step.store(pressure, total)


@routine(FLOAT)
def _pressure_on_singles(inverse: Array, work: Array, first: Value, width: Value, n_single: Value) -> Value:
    """SCRATCH[k] = v_T'H_Tk v_k for each column k before a wide term. O(width x first).

    Adds their positive parts to the PRESSURE of the single columns, and returns the sum of those.
    """
    total = Variable(constant(0.0))
    for step in padded_steps(first):
        within = Variable(constant(0.0))
        with loop(width) as i:
            row = step.load(inverse.at(MATRIX + first + i, 0))
            within.value = multiply_add(row, work[DIRECTION, first + i], within.value)
        product = within.value * step.load(work.at(DIRECTION, 0))
        step.store(work.at(SCRATCH, 0), product)
        part = where(first_lanes(n_single - step.index), larger(product, 0.0), 0.0)
        step.store(work.at(PRESSURE, 0), step.load(work.at(PRESSURE, 0)) + part)
        total.value += part
    return lane_sum(total.value)


@inlined
def _wide_pressure(inverse: Floats, work: Floats, owners: Ints, widths: Ints, first: int, n_single: int) -> None:
    """Add what a wide term and each term before it contribute to each other's PRESSURE."""
    pressure = _pressure_on_singles(inverse, work, first, widths[owners[first]], n_single)
    other = n_single
    while other < first:
        stop = other + widths[owners[other]]
        between = 0.0
        for k in range(other, stop):
            between += work[SCRATCH, k]
        positive_part = between if between > 0 else 0.0
        work[PRESSURE, other] += positive_part
        pressure += positive_part
        other = stop
    work[PRESSURE, first] = pressure


def _set_joint_costs(work: Array, count: Value) -> None:
    """Set JOINT, rounded down to a 32-bit KEY. Its last bits are the column's number, which makes keys distinct."""
    leading = Value(INT64(-1)) << (64 - leading_zeros(count))
    for step in padded_steps(count + _KEYS_AT_ONCE):
        cost = step.load(work.at(COST, 0))
        joint = larger(cost / (cost + step.load(work.at(PRESSURE, 0))) * cost, 0.0)
        rounded = (joint.convert("bitcast", INT64).shift_in_zeros(32)) & leading
        step.store(work.at(JOINT, 0), rounded << 32)
        key = where(first_lanes(count - step.index), rounded | (lane_numbers() + step.index), 2**31 - 1)
        store(work.at(KEY, 0) + 4 * step.index, key.convert("trunc", _INT32))


def _rank_keys(work: Array, count: Value) -> None:
    """RANK[j] = the number of keys below KEY[j]. At these lengths, counting with vectors is faster than sorting."""
    keys = work.at(KEY, 0)
    for step in padded_steps((count + 1) >> 1):
        own = load(keys + 8 * step.index, element=_INT32, lanes=2 * LANES)
        below = [Variable(own & 0) for _ in range(2)]
        with loop((count + (_KEYS_AT_ONCE - 1)) // _KEYS_AT_ONCE) as group:
            for k in range(_KEYS_AT_ONCE):
                other = load(keys + 4 * (group * _KEYS_AT_ONCE + k), element=_INT32, lanes=1).lane(0)
                below[k % 2].value -= (own > other).convert("sext", _INT32)  # true is -1
        store(work.at(RANK, 0) + 8 * step.index, below[0].value + below[1].value)


@routine()
def _sort_joint_costs(work: Array, count: Value) -> None:
    """Set JOINT for the first `count` columns, and CHEAPEST[1:] to the same in order. O(count²)."""
    _set_joint_costs(work, count)
    _rank_keys(work, count)
    with loop(count) as j:
        rank = load(work.at(RANK, 0) + 4 * j, element=_INT32, lanes=1).lane(0).convert("zext", INT64)
        work[CHEAPEST, rank + 1] = work[JOINT, j]


@routine()
def _admit(cheapest: Value, scratch: Value, m: Value, width: Value, joint: Value) -> None:
    """One knapsack step: cheapest[q] = min(cheapest[q], cheapest[q - width] + joint)."""
    for step in padded_steps(m + 1 - width):
        step.store(scratch, step.load(cheapest) + joint)
    for step in padded_steps(m + 1 - width):
        without_term = step.load(cheapest + 8 * width)
        with_term = step.load(scratch)
        step.store(cheapest + 8 * width, where(with_term < without_term, with_term, without_term))


@inlined
def count_narrow(owners: Ints, widths: Ints, m: int, widest: int) -> int:
    """The number of the m free columns that are in terms no wider than `widest`. They come first."""
    count = m
    while count > 0 and widths[owners[count - 1]] > widest:
        count -= widths[owners[count - 1]]
    return count


@inlined
def _find_cheapest(work: Floats, owners: Ints, widths: Ints, m: int, n_single: int) -> None:
    """Fill JOINT and CHEAPEST: the single columns in order of cost, and then a knapsack over the wide terms."""
    _sort_joint_costs(work, n_single)
    cheapest = work[CHEAPEST]
    total = 0.0
    for q in range(1, n_single + 1):
        total += cheapest[q]
        cheapest[q] = total
    for q in range(n_single + 1, m + 1):
        cheapest[q] = math.inf

    first = n_single
    while first < m:
        width = widths[owners[first]]
        cost = work[COST, first]
        joint = 0.0
        if cost > 0:
            joint = cost / (cost + work[PRESSURE, first]) * cost
        for k in range(first, first + width):
            work[JOINT, k] = joint
        _admit(row_address(work, CHEAPEST), row_address(work, SCRATCH), m, width, joint)
        first += width


@inlined
def find_costs(inverse: Floats, work: Floats, owners: Ints, widths: Ints, m: int, halt: Ints) -> None:
    """Fill COST, JOINT and CHEAPEST. O(m²), and O(width³) for each wide term."""
    n_single = count_narrow(owners, widths, m, 1)
    _single_costs(inverse, work, n_single)
    _single_pressures(inverse, work, n_single)
    first = n_single
    while first < m:
        width = widths[owners[first]]
        _wide_cost(inverse, work, first, width, halt)
        _wide_pressure(inverse, work, owners, widths, first, n_single)
        first += width
    _find_cheapest(work, owners, widths, m, n_single)


@routine(INT)
def count_affordable(work: Array, m: Value, budget: Value) -> Value:
    """The number of columns in terms that cost no more than the budget to drop alone."""
    count = Variable(constant(0))
    for step in padded_steps(m):
        is_affordable = (step.load(work.at(COST, 0)) <= budget) & first_lanes(m - step.index)
        count.value += where(is_affordable, constant(1), 0)
    return lane_sum(count.value)
