"""What would not mean what it seems to in a routine raises at compile time, and says what to write."""

import math

import numpy as np
import pytest
from numba import types

from fastmlr_kernels.codegen.memory import clear, poke
from fastmlr_kernels.codegen.simd import LANES, constant, lane_sum, load, padded_steps, store, vector_steps
from fastmlr_kernels.codegen.tracing import (
    DOUBLE,
    INT32,
    INT64,
    RoutineError,
    Variable,
    loop,
    routine,
    sqrt,
    when,
    where,
)
from fastmlr_kernels.jit import FLOAT, INT, helper
from tests.kernels.compiling import run_routine

pytestmark = pytest.mark.process


def vector(matrix):
    return load(matrix.at(0, 0))


def assign(target, index, value):
    target[index] = value


# Each takes a float x, an integer n and a matrix of floats.
EXPRESSIONS = [
    (lambda x, n, m: x if x > 1 else -x, r"where\(mask"),
    (lambda x, n, m: (x > 1) and (n > 1), "join masks with &"),
    (lambda x, n, m: not x > 1, "join masks with &"),
    (lambda x, n, m: 0 < x < 1, "join masks with &"),
    (lambda x, n, m: max(x, 1.0), r"larger\(a, b\)"),
    (lambda x, n, m: n == 0, r"a\.equals\(b\)"),
    (lambda x, n, m: n in (1, 2), r"a\.equals\(b\)"),
    (lambda x, n, m: n != 0, r"a\.differs\(b\)"),
    (lambda x, n, m: n // n, "positive Python int"),
    (lambda x, n, m: n // -2, "positive Python int"),
    (lambda x, n, m: 7 % n, "positive Python int"),
    (lambda x, n, m: x // 2, "// takes integers"),
    (lambda x, n, m: x >> 1, "bitcast"),
    (lambda x, n, m: n >> 64, "cannot be shifted by 64"),
    (lambda x, n, m: x & x, "bitcast"),
    (lambda x, n, m: n / 2, "to_float"),
    (lambda x, n, m: sqrt(n), "to_float"),
    (lambda x, n, m: x + n, "float64 and int64 cannot be mixed"),
    (lambda x, n, m: n * 0.5, "0.5 is a float"),
    (lambda x, n, m: n + n.convert("trunc", INT32), "int64 and int32 cannot be mixed"),
    (lambda x, n, m: n.convert("trunc", INT32) + 2**31, "does not fit in int32"),
    (lambda x, n, m: (x > 0) + (x > 1), r"where\(mask, 1, 0\)"),
    (lambda x, n, m: (x > 0) < (x > 1), "not mask"),
    (lambda x, n, m: x**2, r"x \* x"),
    (lambda x, n, m: abs(x), r"absolute\(x\)"),
    (lambda x, n, m: math.sqrt(x), "tracing's sqrt"),
    (lambda x, n, m: range(n), r"with loop\(n\)"),
    (lambda x, n, m: [1, 2][n], "To choose from a list"),
    (lambda x, n, m: x.convert("sitofp", DOUBLE), "sitofp cannot make float64 of float64"),
    (lambda x, n, m: n.convert("zext", INT32), "zext cannot make int32 of int64"),
    (lambda x, n, m: x.convert("bitcast", INT32), "bitcast cannot make"),
    (lambda x, n, m: x.convert("round", INT64), "The casts are"),
    (lambda x, n, m: where(n, x, 0.0), "must be a mask"),
    (lambda x, n, m: where(LANES > 1, x, 0.0), "Use Python's `if`"),
    (lambda x, n, m: where(x > 0, x, n), "cannot be mixed"),
    (lambda x, n, m: when(vector(m) > 0), "To choose by lane"),
    (lambda x, n, m: bool(when(x > 0)), "with when"),
    (lambda x, n, m: list(loop(n)), "with loop"),
    (lambda x, n, m: loop(x), "count must be int64"),
    (lambda x, n, m: x + Variable(x), r"\.value"),
    (lambda x, n, m: setattr(Variable(x), "value", vector(m)), "new value must be float64"),
    (lambda x, n, m: vector(m) + constant(1.0, 2 * LANES), "lanes cannot be mixed"),
    (lambda x, n, m: vector(m)[0], r"lane\(k\)"),
    (lambda x, n, m: vector(m).lane(LANES), "has no lane"),
    (lambda x, n, m: vector(m).shuffle([LANES]), "cannot pick"),
    (lambda x, n, m: vector(m).broadcast(LANES), "takes a scalar"),
    (lambda x, n, m: lane_sum(constant(1.0, 2 * LANES)), "LANES lanes"),
    (lambda x, n, m: constant(x), "broadcast"),
    (lambda x, n, m: load(m), r"\.at\("),
    (lambda x, n, m: load(x), "address must be int64"),
    (lambda x, n, m: store(m.at(0, 0), x), "must be a vector"),
    (lambda x, n, m: store(m.at(0, 0), vector(m) > 0), "not . x mask"),
    (lambda x, n, m: store(m.at(0, 0), vector(m), x > 0), "cannot be stored under"),
    (lambda x, n, m: poke(m.at(0, 0), vector(m)), r"use store\(\)"),
    (lambda x, n, m: m[0], "takes 2 indices"),
    (lambda x, n, m: m[0, :], "no slice"),
    (lambda x, n, m: m[0, -1], "negative index"),
    (lambda x, n, m: m[0, x], "index must be int64"),
    (lambda x, n, m: assign(m, (0, 0), n), "must be float64, not int64"),
    (lambda x, n, m: len(m), r"shape\[0\]"),
    (lambda x, n, m: next(iter(m)), "with loop"),
]


def test_expressions():
    def try_each(x, n, matrix):
        for expression, advice in EXPRESSIONS:
            with pytest.raises(RoutineError, match=advice):
                expression(x, n, matrix)
        return x

    assert run_routine(try_each, 1.5, 2, np.zeros((2, 8)), returns=FLOAT) == 1.5


def returns_from_when(x, n):
    with when(x > 0):
        return


def breaks_from_when(x, n):
    for k in range(3):
        with when(n > k):
            break


def continues_from_loop(x, n):
    for _ in range(3):
        with loop(n):
            continue


def breaks_from_steps(x, n):
    for _ in vector_steps(n):
        break


def returns_from_steps(x, n):
    for _ in padded_steps(n):
        return


def takes_one_step(x, n):
    steps = padded_steps(n)
    with loop(n):
        next(steps)


def uses_a_value_after_its_block(x, n):
    with when(x > 0):
        x = x + 1
    sqrt(x)


def uses_a_step_after_its_loop(x, n):
    steps = list(padded_steps(n))
    steps[0].index + 1


def carries_a_name_across_turns(x, n):
    with loop(n):
        x = x + 1


def carries_an_item_across_steps(x, n):
    sums = [constant(0.0)]
    for _ in padded_steps(n):
        sums[0] += x


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (returns_from_when, "`return` on line"),
        (breaks_from_when, "`break` on line"),
        (continues_from_loop, "`continue` on line"),
        (breaks_from_steps, "left early"),
        (returns_from_steps, "left early"),
        (takes_one_step, "not run to its end"),
        (uses_a_value_after_its_block, "make a Variable before the block"),
        (uses_a_step_after_its_loop, "has ended"),
        (carries_a_name_across_turns, "x is read and then replaced"),
        (carries_an_item_across_steps, r"sums\[0\] is read and then replaced"),
    ],
    ids=lambda case: getattr(case, "__name__", ""),
)
def test_control_flow(body, advice):
    with pytest.raises(RoutineError, match=advice):
        run_routine(body, 1.5, 2)


def test_python_control_flow_that_stays_inside_a_block_is_allowed():
    def body(n):
        total = Variable(0)
        with loop(n) as i:

            def doubled():
                return 2 * i

            for k in range(5):
                if k == 3:
                    break
                total.value += doubled()
        return total.value

    assert run_routine(body, 4, returns=INT) == 3 * 2 * sum(range(4))


@pytest.mark.parametrize(
    ("body", "argument", "returns", "advice"),
    [
        (lambda x: x, 1.5, INT, "must be int64, not float64"),
        (lambda x: x > 0, 1, INT, "must be int64, not mask"),
        (lambda x: constant(1.0), 1.5, FLOAT, "must be float64, not . x float64"),
        (lambda x: x, 1.5, types.none, r"@routine\(FLOAT\)"),
        (lambda x: None, 1.5, FLOAT, "returns nothing"),
        (lambda x: (x, x, x), 1.5, types.UniTuple(FLOAT, 2), "a tuple of 2"),
        (lambda x: None, np.uint64(1), types.none, r"np\.int64\(x\)"),
        (lambda array: array[0], np.zeros(2, np.uint8), INT, "floats or signed integers"),
        (lambda array: array.at(0), np.zeros(4)[::2], INT, "gaps"),
        (clear, np.zeros(4)[::2], types.none, "gaps"),
    ],
)
def test_arguments_and_results(body, argument, returns, advice):
    with pytest.raises(RoutineError, match=advice):
        run_routine(body, argument, returns=returns)


def test_python_cannot_call_what_is_only_for_kernels():
    with pytest.raises(RoutineError, match="only while a kernel is compiled"):
        sqrt(2.0)
    with pytest.raises(RoutineError, match="parentheses"):
        routine(lambda x: x)
    with pytest.raises(TypeError, match="Wrap it in a @kernel"):
        helper(lambda x: x)(1)
