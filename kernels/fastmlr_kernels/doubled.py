"""Doubled precision: a number is the unevaluated sum (high, low), good to about 32 digits.

A doubled matrix is an array of shape (2, rows, columns): the high parts, then the low parts.
"""

from numba import types

from .codegen.simd import vector_steps
from .codegen.tracing import Array, Value, fma, larger, routine, smaller
from .jit import FLOAT

Pair = tuple[Value, Value]
PAIR = types.UniTuple(FLOAT, 2)


@routine(PAIR)
def exact_sum(a: Value, b: Value) -> Pair:
    """a + b, rounded, and what the rounding lost."""
    total = a + b
    from_b = total - a
    from_a = total - from_b
    return total, (a - from_a) + (b - from_b)


@routine(PAIR)
def exact_product(a: Value, b: Value) -> Pair:
    """a * b, rounded, and what the rounding lost."""
    product = a * b
    return product, fma(a, b, -product)


@routine(PAIR)
def add(a: Pair, b: Pair) -> Pair:
    """a + b, with an error of about 1e-32 (|a| + |b|)."""
    high, low = exact_sum(a[0], b[0])
    low = low + (a[1] + b[1])
    total = high + low
    return total, low - (total - high)


@routine(PAIR)
def negate(a: Pair) -> Pair:
    return -a[0], -a[1]


@routine(PAIR)
def subtract(a: Pair, b: Pair) -> Pair:
    return add(a, negate(b))


@routine(PAIR)
def multiply(a: Pair, b: Pair) -> Pair:
    """a * b, less the product of the low parts."""
    high, low = exact_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))


@routine(PAIR)
def divide(a: Pair, b: Pair) -> Pair:
    """a / b, by two steps of long division."""
    quotient = a[0] / b[0]
    remainder = fma(-quotient, b[0], a[0]) + fma(-quotient, b[1], a[1])
    return exact_sum(quotient, remainder / b[0])


@routine(PAIR)
def get(matrix: Array, i: Value, j: Value) -> Pair:
    return matrix[0, i, j], matrix[1, i, j]


@routine(PAIR)
def get_symmetric(lower: Array, i: Value, j: Value) -> Pair:
    """Entry (i, j) of a symmetric matrix that is stored on and below its diagonal."""
    return get(lower, larger(i, j), smaller(i, j))


@routine()
def put(matrix: Array, i: Value, j: Value, number: Pair) -> None:
    matrix[0, i, j] = number[0]
    matrix[1, i, j] = number[1]


@routine()
def increase(matrix: Array, i: Value, j: Value, amount: Pair) -> None:
    put(matrix, i, j, add(get(matrix, i, j), amount))


@routine()
def add_row(target: Array, i: Value, times: Pair, source: Array, k: Value, start: Value, stop: Value) -> None:
    """target[i, start:stop] += times * source[k, start:stop]. O(stop - start)."""
    target_high = target.at(0, i, 0) + 8 * start
    target_low = target.at(1, i, 0) + 8 * start
    source_high = source.at(0, k, 0) + 8 * start
    source_low = source.at(1, k, 0) + 8 * start
    for step in vector_steps(stop - start):
        term = multiply(times, (step.load(source_high), step.load(source_low)))
        high, low = add((step.load(target_high), step.load(target_low)), term)
        step.store(target_high, high)
        step.store(target_low, low)
