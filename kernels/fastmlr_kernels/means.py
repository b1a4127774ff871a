"""A linear model's means, straight from the columns' buffers. Nothing is copied or tallied, so memory sets the pace."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .blocks import Rows
from .codegen.memory import address_of, new_arena, peek_float, release, zero_cube, zero_ints, zero_vector
from .codegen.simd import LANES, Step, constant, lane_max, lane_numbers, prefetch, vector_steps
from .codegen.tracing import Array, Value, Variable, absolute, larger, loop, multiply_add, routine, smaller, where
from .columns import (
    ADDRESS,
    FIRST_BIT,
    N_SCRATCH,
    PIECE,
    STOP,
    STORAGE,
    STORAGE_TYPES,
    STRIDE,
    VALIDITY,
    as_floats,
    mark_nulls,
)
from .jit import FLOAT, Floats, Ints, floats, kernel, record

_RUN_ROWS = 4096  # their sums stay in the cache while the columns pass by
_STRIDED_ROWS = 256  # a row-major matrix's lines must stay there too
_AT_ONCE = 4  # columns
_FLOAT64 = STORAGE_TYPES.index(np.dtype(np.float64))


class _Terms(NamedTuple):
    """_AT_ONCE columns of a run."""

    sources: Ints  # their addresses, as float64
    strides: Ints
    shifts: Floats
    weights: Floats


def _load_strided(step: Step, source: Value, stride: Value, count: Value) -> Value:
    """As step.load(source), for values `stride` bytes apart. Lanes past the last value repeat it."""
    vector = constant(0.0)
    for lane in range(LANES):
        row = step.index + lane
        if step.mask is not None:
            row = smaller(row, count - 1)
        vector = where(lane_numbers().equals(lane), peek_float(source + row * stride), vector)
    return vector


def _prefetch_next_run(step: Step, source: Value, stride: Value) -> None:
    """The processor does not foresee a stride of several lines."""
    for lane in range(LANES):
        prefetch(source + (step.index + (_STRIDED_ROWS + lane)) * stride)


def _terms_routine(is_strided: bool) -> Callable[..., Any]:
    @routine(FLOAT)
    def add_terms(terms: _Terms, count: Value, sums: Value) -> Value:
        """sums += weights @ (sources - shifts). Returns the largest |source| that is not NaN."""
        columns = [[field[k] for field in terms] for k in range(_AT_ONCE)]
        first_source, first_stride, _, _ = columns[0]
        largest = Variable(constant(0.0))
        for step in vector_steps(count):
            if is_strided:
                _prefetch_next_run(step, first_source, first_stride)
            total = step.load(sums)
            for source, stride, shift, weight in columns:
                values = _load_strided(step, source, stride, count) if is_strided else step.load(source)
                total = multiply_add(weight, values - shift, total)
                largest.value = larger(absolute(values), largest.value)
            step.store(sums, total)
        return lane_max(largest.value)

    return add_terms


_add_terms = _terms_routine(is_strided=False)
_add_strided_terms = _terms_routine(is_strided=True)


@kernel(record(Rows), floats(1), floats(1), floats(1))
def sum_columns(rows: Rows, shift: Floats, weights: Floats, out: Floats) -> bool:
    """out = [1, inputs - shift] @ weights, for the rows from rows.first on. NaN where one is missing. O(rows x inputs).

    Input 0 stands for the constant. Returns whether no value was infinite.
    """
    pieces = rows.pieces
    n_inputs = len(weights)
    longest_run = min(_RUN_ROWS, len(out))
    arena = new_arena()
    terms = _Terms(
        zero_ints(arena, _AT_ONCE),
        zero_ints(arena, _AT_ONCE),
        zero_vector(arena, _AT_ONCE),
        zero_vector(arena, _AT_ONCE),
    )
    scratch = zero_cube(arena, _AT_ONCE, N_SCRATCH, longest_run)
    every_row = zero_vector(arena, longest_run)
    for i in range(longest_run):
        every_row[i] = 1.0
    cursors = zero_ints(arena, n_inputs)
    for j in range(n_inputs):
        cursors[j] = rows.inputs[j, PIECE]

    largest = 0.0
    done = 0
    while done < len(out):
        row = rows.first + done
        count = min(longest_run, len(out) - done)
        for j in range(1, n_inputs):  # a run lies within one piece of each column
            while pieces[cursors[j], STOP] <= row:
                cursors[j] += 1
            count = min(count, pieces[cursors[j], STOP] - row)
            if abs(pieces[cursors[j], STRIDE]) > 8:
                count = min(count, _STRIDED_ROWS)

        sums = out[done:]
        constant_term = weights[0]
        for i in range(count):
            sums[i] = constant_term
        for first in range(1, n_inputs, _AT_ONCE):
            is_strided = False
            for k in range(_AT_ONCE):
                j = first + k
                terms.strides[k] = 8
                if j >= n_inputs:
                    terms.sources[k] = int(address_of(every_row))
                    terms.weights[k] = 0.0
                    continue
                piece = cursors[j]
                terms.shifts[k] = shift[j]
                terms.weights[k] = weights[j]
                if pieces[piece, STORAGE] == _FLOAT64:
                    terms.sources[k] = pieces[piece, ADDRESS] + row * pieces[piece, STRIDE]
                    terms.strides[k] = pieces[piece, STRIDE]
                    is_strided |= terms.strides[k] != 8
                else:
                    terms.sources[k] = as_floats(pieces, piece, row, count, scratch[k])
            if is_strided:
                largest = max(largest, _add_strided_terms(terms, count, address_of(sums)))
            else:
                largest = max(largest, _add_terms(terms, count, address_of(sums)))

        for j in range(1, n_inputs):
            validity = pieces[cursors[j], VALIDITY]
            if validity:
                mark_nulls(validity, pieces[cursors[j], FIRST_BIT] + row, count, every_row, sums)
        done += count
    release(arena)
    return largest < math.inf


@routine(FLOAT)
def _sum_of_row(matrix: Array, i: Value, shift: Array, weights: Array) -> Value:
    total = Variable(weights[0])
    with loop(matrix.shape[1]) as j:
        total.value = multiply_add(weights[1 + j], matrix[i, j] - shift[1 + j], total.value)
    return total.value


@kernel(types.Array(FLOAT, 2, "A", readonly=True), floats(1), floats(1), floats(1))
def sum_rows(matrix: Floats, shift: Floats, weights: Floats, out: Floats) -> bool:
    """As `sum_columns`, for a matrix so small that describing its columns would take longer than this. O(its size).

    Returns whether every result is finite.
    """
    is_finite = True
    for i in range(len(matrix)):
        out[i] = _sum_of_row(matrix, i, shift, weights)
        is_finite &= abs(out[i]) < math.inf
    return is_finite
