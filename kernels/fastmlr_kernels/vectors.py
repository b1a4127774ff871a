"""Operations on stretches of vectors, which plain Numba would leave slow on short ones."""

from .codegen.simd import constant, lane_sum, vector_steps
from .codegen.tracing import INT64, Array, Value, Variable, loop, multiply_add, routine
from .jit import FLOAT, INT

ROWS_AT_ONCE = 4


@routine()
def add_multiple(target: Array, times: Value, source: Array, start: Value, stop: Value) -> None:
    """target[start:stop] += times * source[start:stop]."""
    into = target.at(0) + 8 * start
    out_of = source.at(0) + 8 * start
    for step in vector_steps(stop - start):
        step.store(into, multiply_add(times, step.load(out_of), step.load(into)))


@routine()
def add_rows(target: Array, times: Array, matrix: Array, rows: Array, n_rows: Value, length: Value) -> None:
    """target[:length] += times[:n_rows] @ matrix[rows[:n_rows], :length], for a multiple of ROWS_AT_ONCE rows."""
    with loop(n_rows // ROWS_AT_ONCE) as group:
        places = [group * ROWS_AT_ONCE + k for k in range(ROWS_AT_ONCE)]
        multiples = [times[place] for place in places]
        sources = [matrix.at(rows[place], 0) for place in places]
        for step in vector_steps(length):
            total = step.load(target.at(0))
            for multiple, source in zip(multiples, sources, strict=True):
                total = multiply_add(multiple, step.load(source), total)
            step.store(target.at(0), total)


@routine()
def gather(target: Array, source: Array, places: Array, count: Value) -> None:
    """target[:count] = source[places[:count]], for a multiple of four places."""
    with loop(count // 4) as group:
        for k in range(4):
            target[4 * group + k] = source[places[4 * group + k]]


@routine(INT)
def count_above(values: Array, count: Value, least: Value) -> Value:
    """(values[:count] > least).sum(), where `least` is not negative."""
    total = Variable(constant(0))
    for step in vector_steps(count):
        total.value = total.value + (step.load(values.at(0)) > least).convert("zext", INT64)
    return lane_sum(total.value)


@routine(FLOAT)
def dot(a: Array, b: Array, start: Value, stop: Value) -> Value:
    """a[start:stop] @ b[start:stop]."""
    total = Variable(constant(0.0))
    for step in vector_steps(stop - start):
        total.value = multiply_add(step.load(a.at(0) + 8 * start), step.load(b.at(0) + 8 * start), total.value)
    return lane_sum(total.value)
