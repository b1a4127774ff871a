"""Two operations on stretches of vectors, which plain Numba would leave slow on short ones."""

from ..codegen.simd import constant, lane_sum, vector_steps
from ..codegen.tracing import Array, Value, Variable, multiply_add, routine
from ..jit import FLOAT


@routine()
def add_multiple(target: Array, times: Value, source: Array, start: Value, stop: Value) -> None:
    """target[start:stop] += times * source[start:stop]."""
    into = target.at(0) + 8 * start
    out_of = source.at(0) + 8 * start
    for step in vector_steps(stop - start):
        step.store(into, multiply_add(times, step.load(out_of), step.load(into)))


@routine(FLOAT)
def dot(a: Array, b: Array, start: Value, stop: Value) -> Value:
    """a[start:stop] @ b[start:stop]."""
    total = Variable(constant(0.0))
    for step in vector_steps(stop - start):
        total.value = multiply_add(step.load(a.at(0) + 8 * start), step.load(b.at(0) + 8 * start), total.value)
    return lane_sum(total.value)
