"""Planted overruns, which the checked build must catch. Each stays inside a larger array, so a miss does no harm."""

import os
import subprocess
import sys

import numpy as np
import pytest

from fastmlr_kernels.codegen.emitting import IS_CHECKED
from fastmlr_kernels.codegen.memory import address_of, peek_float, row_address
from fastmlr_kernels.codegen.simd import LANES, constant, first_lanes, load, padded_steps, store, vector_steps
from fastmlr_kernels.codegen.tracing import Variable, loop, routine, where
from fastmlr_kernels.jit import helper
from tests.kernels.compiling import compiled_kernel, compiled_routine
from tests.support import ROOT

checked = pytest.mark.skipif(not IS_CHECKED, reason="needs NUMBA_BOUNDSCHECK=1")
WIDTH = 2 * LANES + 1


def new_matrix():
    return np.zeros((9, WIDTH))[3:6]


def whole_load(matrix, n):
    load(matrix.at(2, 0) + 8 * n)


def store_before_the_start(matrix, n):
    store(matrix.at(0, 0) - 8 * n, constant(1.0))


def store_across_two_rows(matrix, n):
    store(8 * n + matrix.at(0, 0), constant(1.0))


def masked_load(matrix, n):
    load(matrix.at(2, WIDTH - 1), first_lanes(n))


def empty_mask(matrix, n):
    store(matrix.at(2, 0) + 8 * WIDTH, constant(1.0), first_lanes(n))


def exact_steps(matrix, n):
    for step in vector_steps(n):
        step.store(matrix.at(0, 0), constant(1.0))


def steps_without_padding(matrix, n):
    for step in padded_steps(n):
        step.load(matrix.at(1, 0))


def steps_that_start_at_the_end_of_a_row(matrix, n):
    for step in padded_steps(n):
        step.load(matrix.at(0, WIDTH - LANES))


def negative_count(matrix, n):
    for _ in vector_steps(-n):
        pass


def chosen_address(matrix, n):
    peek_float(where(n > 0, matrix.at(2, 0), matrix.at(0, 0)) + 8 * n)


def moving_address(matrix, n):
    address = Variable(matrix.at(0, 0))
    with loop(n):
        peek_float(address.value)
        address.value += 8


def index(matrix, n):
    matrix[0, n] = 1.0


@checked
@pytest.mark.parametrize(
    ("body", "last_safe"),
    [
        (whole_load, WIDTH - LANES),
        (store_before_the_start, 0),
        (store_across_two_rows, WIDTH - LANES),
        (masked_load, 1),
        (empty_mask, 0),
        (exact_steps, WIDTH),
        (steps_without_padding, WIDTH - 1),
        (steps_that_start_at_the_end_of_a_row, LANES),
        (negative_count, 0),
        (chosen_address, WIDTH - 1),
        (moving_address, 3 * WIDTH),
        (index, WIDTH - 1),
    ],
    ids=lambda case: getattr(case, "__name__", ""),
)
def test_one_element_too_far(body, last_safe):
    run = compiled_routine(body, new_matrix(), 0)
    run(new_matrix(), last_safe)
    with pytest.raises(IndexError):
        run(new_matrix(), last_safe + 1)


@routine()
def fill(address, count):
    for step in vector_steps(count):
        step.store(address, constant(1.0))


@helper
def fill_from(place, count):
    address, offset = place
    address += offset
    fill(address, count)


@checked
def test_an_address_remembers_its_array_through_kernels_and_helpers():
    def fill_end_of_row(matrix, raw, count):
        address = raw
        if raw == 0:
            address = 16 + row_address(matrix, 1) - 8
        fill_from((address, 8), count)
        return address - address_of(matrix[0]), int(address)

    matrix = new_matrix()
    run = compiled_kernel(fill_end_of_row, matrix, 0, 0)
    offset = 8 * (WIDTH + 1)
    assert run(matrix, 0, WIDTH - 2) == (offset, matrix.ctypes.data + offset)
    assert np.array_equal(np.flatnonzero(matrix), np.arange(WIDTH + 2, 2 * WIDTH))
    with pytest.raises(IndexError, match="fill reads or writes beyond a row"):
        run(matrix, 0, WIDTH - 1)
    assert not matrix[2].any()

    run(matrix, matrix.ctypes.data, 3 * WIDTH - 1)  # a plain integer is not checked
    assert matrix[2].all()


@pytest.mark.process
@pytest.mark.skipif(IS_CHECKED, reason="this is the checked build")
def test_these_pass_in_the_checked_build():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not process", __file__]
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout
