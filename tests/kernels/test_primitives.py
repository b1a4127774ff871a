"""Each primitive of the code generator against NumPy. Cases share a kernel, because each kernel costs a compile."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from numba import types

from fastmlr_kernels import doubled
from fastmlr_kernels.codegen import memory, simd
from fastmlr_kernels.codegen.simd import LANES, constant, first_lanes, load, store, vector_steps, vector_unit
from fastmlr_kernels.codegen.tracing import (
    DOUBLE,
    INT32,
    INT64,
    SINGLE,
    Variable,
    absolute,
    fma,
    larger,
    log,
    loop,
    multiply_add,
    smaller,
    sqrt,
    when,
    where,
)
from fastmlr_kernels.jit import FLAG, FLOAT, INT
from tests.kernels.compiling import compiled_kernel, run_routine

FLOATS = [-7.5, -1.0, -0.0, 0.0, 0.1, 1.0, 2.0, 3e300, 5e-324, math.inf, -math.inf, math.nan]
INTEGERS = [-(2**63), -(2**40) - 1, -9, -7, -6, -1, 0, 1, 2, 7, 2**53 + 1, 2**63 - 1]


def exact_fma(a, b, c):
    """a * b + c, rounded once."""
    results = a * b + c
    for k in np.flatnonzero(np.isfinite(results) & (results != 0)):
        results[k] = float(Fraction(a[k]) * Fraction(b[k]) + Fraction(c))
    return results


def both(function):
    """A case that is spelled in the same way for Values and for arrays."""
    return function, function


FLOAT_CASES = {
    "+": both(lambda a, b: a + b),
    "-": both(lambda a, b: a - b),
    "*": both(lambda a, b: a * b),
    "/": both(lambda a, b: a / b),
    "negative": both(lambda a, b: -a),
    "numbers on the left": both(lambda a, b: 2 - np.float64(3) * (1.5 / a) + (1 + b)),
    "<": both(lambda a, b: a < b),
    "<=": both(lambda a, b: a <= b),
    ">": both(lambda a, b: a > b),
    ">=": both(lambda a, b: a >= b),
    "masks": both(lambda a, b: ((a > 0) & ~(b > 1)) | ((a < 1) ^ (b < 0))),
    "equals": (lambda a, b: a.equals(b), np.equal),
    "differs": (lambda a, b: a.differs(b), np.not_equal),
    "equal masks": (lambda a, b: (a > 0).equals(b > 0), lambda a, b: (a > 0) == (b > 0)),
    "where": (lambda a, b: where(a < 1, b, 4), lambda a, b: np.where(a < 1, b, 4)),
    "larger": (larger, lambda a, b: np.where(np.isnan(a), b, np.maximum(a, b))),
    "smaller": (smaller, lambda a, b: np.where(np.isnan(a), b, np.minimum(a, b))),
    "sqrt": (lambda a, b: sqrt(a), lambda a, b: np.sqrt(a)),
    "absolute": (lambda a, b: absolute(a), lambda a, b: np.abs(a)),
    "fma": (lambda a, b: fma(a, b, -0.01), lambda a, b: exact_fma(a, b, -0.01)),
    "multiply_add": (lambda a, b: multiply_add(a, 2.0, b), lambda a, b: a * 2.0 + b),
    "float32": (
        lambda a, b: (a.convert("fptrunc", SINGLE) * 3).convert("fpext", DOUBLE),
        lambda a, b: a.astype(np.float32) * np.float32(3),
    ),
}
INTEGER_CASES = {
    "+": both(lambda a, b: a + b),
    "-": both(lambda a, b: a - b),
    "*": both(lambda a, b: a * b),
    "negative": both(lambda a, b: -a),
    "numbers on the left": both(lambda a, b: 2 - 3 * (1 + a) + (5 & b) + (5 | b) + (1 << (b & 7))),
    "// 1": both(lambda a, b: a // 1),
    "// 2": both(lambda a, b: a // 2),
    "// 3": both(lambda a, b: a // 3),
    "% 3": both(lambda a, b: a % 3),
    "% 8": both(lambda a, b: a % 8),
    ">>": both(lambda a, b: (a >> 1) + (a >> (b & 63))),
    "<<": both(lambda a, b: a << 3),
    "bits": both(lambda a, b: (a & b) + (a | ~b) * (a ^ b)),
    "<": both(lambda a, b: a < b),
    "<=": both(lambda a, b: a <= b),
    ">": both(lambda a, b: a > b),
    ">=": both(lambda a, b: a >= b),
    "equals": (lambda a, b: a.equals(b), np.equal),
    "differs": (lambda a, b: a.differs(b), np.not_equal),
    "larger": (larger, np.maximum),
    "smaller": (smaller, np.minimum),
    "shift_in_zeros": (lambda a, b: a.shift_in_zeros(3), lambda a, b: (a.view(np.uint64) >> 3).view(np.int64)),
    "to_float": (lambda a, b: a.to_float().convert("bitcast", INT64), lambda a, b: a.astype(float).view(np.int64)),
    "int32": (lambda a, b: a.convert("trunc", INT32).convert("sext", INT64), lambda a, b: a.astype(np.int32)),
}


@pytest.mark.parametrize(("cases", "values"), [(FLOAT_CASES, FLOATS), (INTEGER_CASES, INTEGERS)], ids=["float", "int"])
def test_operators_on_scalars_and_vectors(cases, values):
    a = np.repeat(values, len(values))[1:]  # an odd number, so that the last step is masked
    b = np.tile(values, len(values))[1:]
    element = DOUBLE if a.dtype == float else INT64
    one, zero = np.array([1, 0], a.dtype)

    def as_number(result):
        return where(result, one, zero) if "mask" in repr(result) else result

    def apply(a, b, by_scalars, by_vectors):
        with loop(a.shape[0]) as i:
            for k, (function, _) in enumerate(cases.values()):
                by_scalars[k, i] = as_number(function(a[i], b[i]))
        for step in vector_steps(a.shape[0]):
            for k, (function, _) in enumerate(cases.values()):
                result = function(step.load(a.at(0), element), step.load(b.at(0), element))
                step.store(by_vectors.at(k, 0), as_number(result))

    by_scalars, by_vectors = np.zeros((2, len(cases), len(a)), a.dtype)
    run_routine(apply, a, b, by_scalars, by_vectors)
    for k, (name, (_, oracle)) in enumerate(cases.items()):
        with np.errstate(all="ignore"):
            expected = oracle(a, b)
        np.testing.assert_array_equal(by_scalars[k], expected, name)
        np.testing.assert_array_equal(by_vectors[k], expected, name)


def test_operations_across_lanes():
    rows = np.random.default_rng(0).integers(-99, 99, (2 * LANES + 1, LANES)).astype(float)
    counts = [1, 2, 3, LANES, 2 * LANES + 1]
    picks = [2 * LANES - 1 - 2 * k for k in range(LANES)]

    def apply(rows, sums, out):
        vectors = [load(rows.at(k, 0)) for k in range(2 * LANES + 1)]
        for k, count in enumerate(counts):
            store(sums.at(k, 0), simd.lane_sums(vectors[:count]))
        store(out.at(0, 0), vectors[0].shuffle(picks, vectors[1]))
        store(out.at(1, 0), simd.lane_max(vectors[0]) + simd.lane_numbers().to_float())
        store(out.at(2, 0), simd.lane_sum(vectors[0]) * constant(2.0))
        store(out.at(3, 0), log(absolute(vectors[0].lane(1))).broadcast(LANES))
        store(out.at(4, 0), simd.lane_min(vectors[0]).broadcast(LANES))

    sums = np.zeros((len(counts), 4 * LANES))
    out = np.zeros((5, LANES))
    run_routine(apply, rows, sums, out)
    for found, count in zip(sums, counts, strict=True):
        assert np.array_equal(found[:count], rows[:count].sum(axis=1))
        assert not found[count:].any()
    assert np.array_equal(out[0], rows[:2].ravel()[picks])
    assert np.array_equal(out[1], rows[0].max() + np.arange(LANES))
    assert (out[2] == 2 * rows[0].sum()).all()
    assert out[3] == pytest.approx(np.log(abs(rows[0, 1])), rel=1e-15)
    assert (out[4] == rows[0].min()).all()


def test_steps_and_masks_touch_just_their_elements():
    most = 3 * LANES
    source = np.arange(1, most + 1, dtype=np.int32)

    def apply(source, exact, padded, masked):
        with loop(most + 1) as count:
            for step in vector_steps(count):
                step.store(exact.at(count, 0), step.load(source.at(0), INT32))
            for step in simd.padded_steps(count):
                step.store(padded.at(count, 0), step.load(source.at(0), INT32))
            simd.prefetch(source.at(0) + 2**40)
            loaded = load(source.at(0), first_lanes(count - 1), INT32)
            store(masked.at(count, 0), loaded + 100, first_lanes(count))

    exact, padded, masked = np.zeros((3, most + 1, most), np.int32)
    run_routine(apply, source, exact, padded, masked)
    for count in range(most + 1):
        assert np.array_equal(exact[count], source * (source <= count))
        assert np.array_equal(padded[count], source * (source <= math.ceil(count / LANES) * LANES))
        assert np.array_equal(masked[count], (source * (source < count) + 100) * (source <= min(count, LANES)))


def test_lower_blocks_cover_the_triangle_once():
    def apply(matrix, size):
        for first, blocks in simd.lower_blocks(size):
            for step, is_on_diagonal in blocks:
                for r in range(LANES):
                    row = matrix.at(first + r, 0)
                    step.store(row, step.load(row) + (10.0 if is_on_diagonal else 1.0))

    matrix = np.zeros((4 * LANES, 4 * LANES))
    run_routine(apply, matrix, 2 * LANES + 1)
    blocks = [[10, 0, 0, 0], [1, 10, 0, 0], [1, 1, 10, 0], [0, 0, 0, 0]]
    assert np.array_equal(matrix, np.kron(blocks, np.ones((LANES, LANES))))


class Bounds(NamedTuple):
    least: float
    is_wanted: bool


def test_control_flow_and_arguments():
    def apply(matrix, bounds):
        total = Variable(0.0)
        count = Variable(0)
        with loop(matrix.shape[0]) as i, loop(matrix.shape[1]) as j:
            entry = matrix[i, j]
            with when((entry > bounds.least) & bounds.is_wanted):
                total.value += entry
                count.value += 1
        with loop(-3):
            count.value = 0
        return total.value, count.value, count.value > 5, matrix.strides[1]

    matrix = np.arange(24.0).reshape(4, 6)[::-1, ::2]
    chosen = matrix[matrix > 7]
    found = run_routine(apply, matrix, Bounds(7.0, True), returns=types.Tuple([FLOAT, INT, FLAG, INT]))
    assert found == (chosen.sum(), len(chosen), True, 16)


def test_raw_memory_and_bits():
    def apply(words, floats, out):
        with loop(words.shape[0]) as i:
            word = memory.peek_word(words.at(i))
            out[0, i] = memory.lowest_bit(word)
            out[1, i] = memory.leading_zeros(word)
            out[2, i] = memory.peek_byte(words.at(i) + 7)
            memory.poke(out.at(3, i), memory.peek_shared(words, i))
            floats[i] = memory.leading_power_of_two(memory.peek_float(floats.at(i)))

    words = np.array([0, 1, 48, -1, -(2**63)])
    floats = np.array([0.0, 1.0, -5.0, 0.3, 1e-310])
    out = np.zeros((4, 5), np.int64)
    run_routine(apply, words, floats, out)
    assert out.tolist() == [[64, 0, 4, 0, 63], [64, 63, 58, 0, 0], [0, 0, 0, 255, 128], words.tolist()]
    assert floats.tolist() == [0, 1, 4, 0.25, 0]


def test_arena():
    def use(rows, columns):
        arena = memory.new_arena()
        cube = memory.zero_cube(arena, 2, rows, columns)
        table = memory.zero_table(arena, rows, columns)
        vector = memory.zero_vector(arena, rows)
        cube[1, rows - 1, columns - 1] += 5.0
        kept = cube[1, rows - 1, columns - 1]
        memory.clear(cube)
        cleared = cube[1, rows - 1, columns - 1]
        misalignment = int(memory.row_address(table, 0)) % 64 + int(memory.address_of(vector)) % 64
        memory.release(arena)
        return cube.shape, cube.strides, table.strides, kept, cleared, misalignment

    like = np.zeros((2, 3, 5))
    run = compiled_kernel(use, 0, 0)
    assert run(3, 5) == (like.shape, like.strides, like[0].strides, 5.0, 0.0, 0)
    with pytest.raises(MemoryError):
        run(2**28, 2**28)


def test_aligned_zeros():
    for shape in (0,), (1,), (3, 5):
        array = simd.aligned_zeros(*shape)
        assert np.array_equal(array, np.zeros(shape))
        assert array.size == 0 or array.ctypes.data % 64 == 0


def test_doubled_arithmetic_against_fractions():
    cases = {
        doubled.add: lambda a, b: a + b,
        doubled.subtract: lambda a, b: a - b,
        doubled.multiply: lambda a, b: a * b,
        doubled.divide: lambda a, b: a / b,
    }

    def apply(numbers, out):
        with loop(numbers.shape[2]) as i:
            a = doubled.get(numbers, 0, i)
            b = doubled.get(numbers, 1, i)
            for k, function in enumerate(cases):
                doubled.put(out, k, i, function(a, b))

    random = np.random.default_rng(0)
    high = random.normal(size=(2, 50))
    numbers = np.array([high, high * random.uniform(-1e-16, 1e-16, high.shape)])
    out = np.zeros((2, len(cases), 50))
    run_routine(apply, numbers, out)

    def exactly(parts):
        return np.vectorize(Fraction)(parts).sum(axis=0)

    a, b = exactly(numbers)
    for found, oracle in zip(exactly(out), cases.values(), strict=True):
        expected = oracle(a, b)
        assert (abs(found - expected) < 1e-31 * (abs(a) + abs(b) + abs(expected))).all()


def test_vector_units():
    assert vector_unit("x86_64-unknown-linux-gnu", "+avx,+avx2,+avx512f") == (8, 32)
    assert vector_unit("x86_64-unknown-linux-gnu", "+avx,+avx2,-avx512f") == (4, 16)
    assert vector_unit("x86_64-pc-windows-msvc", "") == (2, 16)
    assert vector_unit("arm64-apple-darwin", "") == (2, 32)
