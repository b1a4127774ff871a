"""Doubled precision: a number is the unevaluated sum (high, low), good to about 32 digits.

A doubled matrix is an array of shape (2, rows, columns): the high parts, then the low parts.
"""

from numba import types

from .codegen.simd import vector_steps
from .codegen.tracing import Array, Value, fma, routine
from .jit import FLOAT

Pair = tuple[Value, Value]
PAIR = types.UniTuple(FLOAT, 2)


@routine(PAIR)
def exact_sum(a: Value, b: Value) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@routine(PAIR)
def exact_product(a: Value, b: Value) -> Pair:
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
def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))


@routine(PAIR)
def divide(a: Pair, b: Pair) -> Pair:
    quotient = a[0] / b[0]
    remainder = fma(-quotient, b[0], a[0]) + fma(-quotient, b[1], a[1])
    return exact_sum(quotient, remainder / b[0])


@routine(PAIR)
def get(matrix: Array, i: Value, j: Value) -> Pair:
    return matrix[0, i, j], matrix[1, i, j]


@routine()
def put(matrix: Array, i: Value, j: Value, number: Pair) -> None:
    matrix[0, i, j], matrix[1, i, j] = number


@routine()
def increase(matrix: Array, i: Value, j: Value, amount: Pair) -> None:
    put(matrix, i, j, add(get(matrix, i, j), amount))


@routine()
def add_row(target: Array, i: Value, times: Pair, source: Array, k: Value, start: Value, stop: Value) -> None:
    """target[i, start:stop] += times * source[k, start:stop]."""
    into = [target.at(part, i, 0) + start * 8 for part in (0, 1)]
    out_of = [source.at(part, k, 0) + start * 8 for part in (0, 1)]
    for step in vector_steps(stop - start):
        term = multiply(times, tuple(map(step.load, out_of)))
        for address, part in zip(into, add(tuple(map(step.load, into)), term), strict=True):
            step.store(address, part)
