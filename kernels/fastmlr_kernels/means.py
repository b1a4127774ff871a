"""A linear model's means, straight from the columns' buffers. Nothing is copied or tallied, so memory sets the pace."""

import math

from .blocks import Rows
from .codegen.memory import address_of, new_arena, release, zero_ints, zero_matrix
from .codegen.simd import CACHE_LINE, LANES, VECTOR_BYTES, Step, constant, lane_max, prefetch, vector_steps
from .codegen.tracing import Value, Variable, absolute, larger, loop, multiply_add, routine
from .columns import FIRST_BIT, N_SCRATCH, ONES, PIECE, STOP, VALIDITY, as_floats, mark_nulls
from .jit import FLOAT, Floats, floats, kernel, record

_RUN_ROWS = 1024  # their sums stay in the first-level cache while each column passes by
_TURNS = 2 * CACHE_LINE // VECTOR_BYTES
_LEAD = 1024  # bytes between asking for a line and reading it


@routine(FLOAT)
def _add_multiple(source: Value, shift: Value, weight: Value, count: Value, target: Value) -> Value:
    """target += weight * (source - shift). Returns the largest |source - shift| that is not NaN."""
    largest = [Variable(constant(0.0)) for _ in range(2)]

    def add(turn: int, step: Step) -> None:
        shifted = step.load(source) - shift
        step.store(target, multiply_add(weight, shifted, step.load(target)))
        largest[turn % 2].value = larger(absolute(shifted), largest[turn % 2].value)

    with loop(count // (_TURNS * LANES)) as number:
        first = number * (_TURNS * LANES)
        for line in range(2):
            prefetch(source + 8 * first + _LEAD + line * CACHE_LINE)
        for turn in range(_TURNS):
            add(turn, Step(first + turn * LANES, None))
    rest = count % (_TURNS * LANES)
    for step in vector_steps(rest):
        add(0, Step(count - rest + step.index, step.mask))
    return lane_max(larger(largest[0].value, largest[1].value))


@kernel(record(Rows), floats(1), floats(1), floats(1))
def sum_columns(rows: Rows, shift: Floats, weights: Floats, out: Floats) -> bool:
    """out = [1, inputs - shift] @ weights, for the rows from rows.first on. NaN where one is missing. O(rows x inputs).

    Input 0 stands for the constant. Returns whether no value was infinite.
    """
    pieces = rows.pieces
    arena = new_arena()
    scratch = zero_matrix(arena, N_SCRATCH, min(_RUN_ROWS, len(out)))
    cursors = zero_ints(arena, len(weights))
    for j in range(len(weights)):
        cursors[j] = rows.inputs[j, PIECE]
    for i in range(scratch.shape[1]):
        scratch[ONES, i] = 1.0

    largest = 0.0
    for start in range(0, len(out), _RUN_ROWS):
        sums = out[start : start + _RUN_ROWS]
        constant_term = weights[0]
        for i in range(len(sums)):
            sums[i] = constant_term
        for j in range(1, len(weights)):
            done = 0
            while done < len(sums):
                row = rows.first + start + done
                while pieces[cursors[j], STOP] <= row:
                    cursors[j] += 1
                piece = cursors[j]
                length = min(len(sums) - done, pieces[piece, STOP] - row)
                source = as_floats(pieces, piece, row, length, scratch)
                largest = max(largest, _add_multiple(source, shift[j], weights[j], length, address_of(sums) + 8 * done))
                validity = pieces[piece, VALIDITY]
                if validity:
                    mark_nulls(validity, pieces[piece, FIRST_BIT] + row, length, scratch[ONES], sums[done:])
                done += length
    release(arena)
    return largest < math.inf
