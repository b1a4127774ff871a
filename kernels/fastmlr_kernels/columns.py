"""Read a run of rows from a column's own buffers, whatever their type, stride and chunking.

A column is consecutive rows of the `pieces` table, one for each chunk. Addresses and bit offsets are
those that the column's row 0 would have, so that one row number serves every piece.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .codegen.memory import address_of, lowest_bit, peek, peek_byte, peek_word, poke, row_address
from .codegen.simd import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    VECTOR_BYTES,
    Step,
    constant,
    first_lanes,
    lane_max,
    lane_min,
    lane_sum,
    lane_sums,
    padded_steps,
    prefetch,
    store,
    vector_steps,
)
from .codegen.tracing import (
    DOUBLE,
    INT64,
    SINGLE,
    Array,
    Value,
    Variable,
    larger,
    loop,
    multiply_add,
    routine,
    smaller,
    when,
    where,
)
from .jit import INT, Floats, Ints, helper, inlined
from .precision import FINE_GRAIN, SINGLE_GRAIN, grain_of, has_fractions
from .tally import FINGERPRINT_BASE

BLOCK_ROWS = 256
# Reading a block prefetches this much of the next, and the arithmetic the rest, so memory never idles.
EARLY_EIGHTHS = 4
_PLAIN_TURNS = 4

PIECE_FIELDS = STOP, ADDRESS, STRIDE, STORAGE, VALIDITY, FIRST_BIT = range(6)
STORAGE_TYPES = tuple(np.dtype(name) for name in ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"))
ITEM_SIZES = tuple(dtype.itemsize for dtype in STORAGE_TYPES)
_FLOAT64, _FLOAT32 = range(2)

# Columns of the `inputs` table. PIECE is -1 for absent weights. NaN in a MAY_MISS input drops its row.
PIECE, WEIGHTED, MAY_MISS, ORDERED = range(4)

POWERS = np.array([pow(FINGERPRINT_BASE, i, 2**64) for i in range(BLOCK_ROWS + 1)], np.uint64).view(np.int64)

# Columns of `seen`, which has a row for each input of one block. TOTAL is of copies x (value - shift).
SEEN_SQUARES, SEEN_TOTAL, SEEN_LEAST, SEEN_MOST, SEEN_GRAIN = range(5)
N_SEEN = SEEN_GRAIN + 1

# Rows of `scratch`: each row's copies, ones, a strided column's bytes, and a column as float64.
COPIES, ONES, _GATHERED, _WIDENED = range(4)
N_SCRATCH = _WIDENED + 1


class Block(NamedTuple):
    """Work space for BLOCK_ROWS rows of every input."""

    values: Floats  # a row for each input; row 0 is the roots of the weights
    seen: Floats
    hashes: Ints  # of each ORDERED input, as if the block began at position 0
    scratch: Floats


class _Survey:
    """The sums and extremes of a column's values, in each lane. Vectors take turns at a few sums, to hide latency."""

    def __init__(self, n_turns: int) -> None:
        self._squares = [Variable(constant(0.0)) for _ in range(n_turns)]
        self._totals = [Variable(constant(0.0)) for _ in range(n_turns)]
        self._least = [Variable(constant(math.inf)) for _ in range(2)]
        self._most = [Variable(constant(-math.inf)) for _ in range(2)]

    def add(self, turn: int, raw: Value, stored: Value, shifted: Value, copies: Value | float) -> None:
        """A raw value of NaN changes no extreme."""
        self._squares[turn].value = multiply_add(stored, stored, self._squares[turn].value)
        self._totals[turn].value = multiply_add(shifted, copies, self._totals[turn].value)
        self._least[turn % 2].value = smaller(raw, self._least[turn % 2].value)
        self._most[turn % 2].value = larger(raw, self._most[turn % 2].value)

    def record(self, seen: Array, j: Value) -> None:
        """Add to seen[j]."""
        squares = functools.reduce(operator.add, [each.value for each in self._squares])
        total = functools.reduce(operator.add, [each.value for each in self._totals])
        sums = lane_sums([squares, total])
        least = smaller(self._least[0].value, self._least[1].value)
        most = larger(self._most[0].value, self._most[1].value)
        seen[j, SEEN_SQUARES] += sums.lane(0)
        seen[j, SEEN_TOTAL] += sums.lane(1)
        seen[j, SEEN_LEAST] = smaller(lane_min(least), seen[j, SEEN_LEAST])
        seen[j, SEEN_MOST] = larger(lane_max(most), seen[j, SEEN_MOST])


class _Run(NamedTuple):
    """Addresses for some consecutive rows of one input."""

    source: Any  # its values, as float64
    target: Any  # its row of the block
    roots: Any  # 0 where a row is left out
    factors: Any  # the roots if it is weighted, and otherwise ones
    copies: Any
    ahead: Any  # its own values in the next block
    item_size: Any  # of those


def _steps_in_turns(run: _Run, count: Value, n_turns: int) -> Iterator[tuple[int, Step]]:
    """(turn, step) over as many whole rounds of n_turns vectors as `count` elements hold. Each round prefetches."""
    pace = run.item_size * (n_turns * LANES * EARLY_EIGHTHS) // 8
    n_lines = math.ceil(n_turns * VECTOR_BYTES * EARLY_EIGHTHS / (8 * CACHE_LINE))
    with loop(count // (n_turns * LANES)) as number:
        for line in range(n_lines):
            prefetch(run.ahead + number * pace + pace * line // n_lines)
        for turn in range(n_turns):
            yield turn, Step(number * (n_turns * LANES) + turn * LANES, None)


@routine()
def _shift_all(run: _Run, count: Value, shift: Value, seen: Array, j: Value) -> None:
    """target = source - shift, for a count that is a multiple of _PLAIN_TURNS vectors."""
    survey = _Survey(_PLAIN_TURNS)
    for turn, step in _steps_in_turns(run, count, _PLAIN_TURNS):
        raw = step.load(run.source)
        shifted = raw - shift
        step.store(run.target, shifted)
        survey.add(turn, raw, shifted, shifted, 1.0)
    survey.record(seen, j)


@routine()
def _shift_kept(run: _Run, count: Value, shift: Value, seen: Array, j: Value) -> None:
    """target = (source - shift) * factors, and 0 where the root is."""
    survey = _Survey(2)
    nan = constant(-1).convert("bitcast", DOUBLE)  # with every bit set, so that choosing it is only an OR

    def shift_vector(turn: int, step: Step) -> None:
        is_kept = step.load(run.roots) > 0.0
        raw = step.load(run.source)
        shifted = where(is_kept, raw - shift, 0.0)
        stored = shifted * step.load(run.factors)
        step.store(run.target, stored)
        survey.add(turn, where(is_kept, raw, nan), stored, shifted, step.load(run.copies))

    for turn, step in _steps_in_turns(run, count, 2):
        shift_vector(turn, step)
    rest = count % (2 * LANES)
    for step in padded_steps(rest):
        shift_vector(0, Step(count - rest + step.index, first_lanes(rest - step.index)))
    survey.record(seen, j)


@routine(INT)
def hash_of_bits(bits: Value) -> Value:
    """A float64's bits, folded to 32, so that multiplying by it takes fewer instructions."""
    return (bits.shift_in_zeros(32) + bits) & (2**32 - 1)


@routine(INT)
def _hash_in_order(source: Value, kept: Value, powers: Array, first: Value, count: Value) -> Value:
    """The sum of powers[first + i] * hash_of_bits(source[i]) where kept[i] > 0, modulo 2**64."""
    total = Variable(constant(0))
    for step in vector_steps(count):
        folded = where(step.load(kept) > 0.0, hash_of_bits(step.load(source, INT64)), 0)
        total.value += folded * step.load(powers.at(first), INT64)
    return lane_sum(total.value)


def _int64_to_float(integers: Value) -> Value:
    """As to_float(), which x86 does a lane at a time without AVX-512. Each half becomes the fraction of a float."""
    low = (integers & (2**32 - 1)) | 0x43300000_00000000  # 2**52 + the low half
    high = integers.shift_in_zeros(32) ^ 0x45300000_80000000  # 2**84 + 2**63 + 2**32 x the high half
    return high.convert("bitcast", DOUBLE) - float(2**84 + 2**63 + 2**52) + low.convert("bitcast", DOUBLE)


def _as_float64(step: Step, source: Value, dtype: np.dtype[Any]) -> Value:
    if dtype.kind == "f":
        return step.load(source, SINGLE).convert("fpext", DOUBLE)
    integers = step.load(source, ir.IntType(8 * dtype.itemsize))
    if dtype == np.int64 and REGISTERS == 16:
        return _int64_to_float(integers)
    return integers.convert("sitofp" if dtype.kind == "i" else "uitofp", DOUBLE)


@routine()
def _widen(source: Value, storage: Value, count: Value, target: Value) -> None:
    """target = source.astype(float64), for items of the type STORAGE_TYPES[storage], which is not float64."""
    for code in range(_FLOAT32, len(STORAGE_TYPES)):
        with when(storage.equals(code)):
            for step in vector_steps(count):
                step.store(target, _as_float64(step, source, STORAGE_TYPES[code]))


@routine()
def gather(source: Value, stride: Value, size: Value, count: Value, target: Value) -> None:
    """Copy `count` items of `size` bytes, `stride` bytes apart, next to each other."""
    at_once = 4

    def copy(i: Value, n_bytes: int) -> None:
        poke(target + i * n_bytes, peek(source + i * stride, ir.IntType(8 * n_bytes)))

    for known in sorted(set(ITEM_SIZES)):
        with when(size.equals(known)):
            with loop(count // at_once) as group:
                for k in range(at_once):
                    copy(group * at_once + k, known)
            with loop(count % at_once) as extra:
                copy(count - 1 - extra, known)


@routine()
def zero_vector_at(address: Value) -> None:
    store(address, constant(0.0))


@routine(INT)
def item_size(storage: Value) -> Value:
    """ITEM_SIZES[storage], from a word that has four bits for each, because indexing a tuple costs a jump."""
    packed = sum(size << (4 * code) for code, size in enumerate(ITEM_SIZES))
    return (Value(INT64(packed)) >> (4 * storage)) & 15


@inlined
def share_of_block(j: int, size: int, stride: int) -> int:
    """The columns of a row-major matrix share their lines, so input j prefetches only from this offset on."""
    if stride > size:
        return j * size % stride * BLOCK_ROWS
    return 0


@inlined
def mark_nulls(validity: int, first_bit: int, count: int, kept: Floats, values: Floats) -> bool:
    """Set values[i] to NaN where kept[i] > 0 and bit first_bit + i of the bitmap is clear. Returns whether any was."""
    has_marked = False
    i = 0
    while i < count:
        address = validity + ((first_bit + i) >> 3)
        skip = (first_bit + i) & 7
        if skip + count - i > 56:  # a whole word lies within the bitmap
            nulls = ~peek_word(address) >> skip
            width = 64 - skip
        else:
            nulls = ~peek_byte(address) >> skip
            width = 8 - skip
        while nulls:
            k = lowest_bit(nulls)
            if k >= width or i + k >= count:
                break
            if kept[i + k] > 0:
                values[i + k] = np.nan
                has_marked = True
            nulls &= nulls - 1
        i += width
    return has_marked


@inlined
def as_floats(pieces: Ints, piece: int, row: int, count: int, scratch: Floats) -> int:
    """The address of these rows of a piece as consecutive float64s: where they lie, or else in the scratch."""
    storage = pieces[piece, STORAGE]
    size = item_size(storage)
    stride = pieces[piece, STRIDE]
    source = pieces[piece, ADDRESS] + row * stride
    if stride != size:
        gather(source, stride, size, count, row_address(scratch, _GATHERED))
        source = int(row_address(scratch, _GATHERED))
    if storage != _FLOAT64:
        _widen(source, storage, count, row_address(scratch, _WIDENED))
        source = int(row_address(scratch, _WIDENED))
    return source


@inlined
def _read_column(
    pieces: Ints, inputs: Ints, j: int, piece: int, row: int, count: int, shift: float, is_plain: bool, block: Block
) -> None:
    values, seen, hashes, scratch = block
    hashes[j] = 0
    seen[j, SEEN_SQUARES] = 0.0
    seen[j, SEEN_TOTAL] = 0.0
    seen[j, SEEN_LEAST] = math.inf
    seen[j, SEEN_MOST] = -math.inf
    roots = scratch[COPIES] if j == 0 else values[0]
    factors = address_of(roots) if inputs[j, WEIGHTED] else row_address(scratch, ONES)
    done = 0
    while done < count:
        first = row + done
        while pieces[piece, STOP] <= first:
            piece += 1
        length = min(count - done, pieces[piece, STOP] - first)

        storage = pieces[piece, STORAGE]
        size = item_size(storage)
        stride = pieces[piece, STRIDE]
        address = pieces[piece, ADDRESS] + first * stride
        source = as_floats(pieces, piece, first, length, scratch)
        run = _Run(
            source,
            row_address(values, j) + 8 * done,
            address_of(roots) + 8 * done,
            factors + 8 * done,
            row_address(scratch, COPIES) + 8 * done,
            address + BLOCK_ROWS * stride + share_of_block(j, size, stride),
            size,
        )
        if is_plain and length % (_PLAIN_TURNS * LANES) == 0:
            _shift_all(run, length, shift, seen, j)
        else:
            _shift_kept(run, length, shift, seen, j)
        if inputs[j, ORDERED]:
            hashes[j] += _hash_in_order(source, run.roots, POWERS, done, length)

        # Most columns show their grain in their first rows, and are not looked at again.
        finest = SINGLE_GRAIN if storage == _FLOAT32 else FINE_GRAIN
        if storage <= _FLOAT32 and seen[j, SEEN_GRAIN] < finest and has_fractions(source, length):
            seen[j, SEEN_GRAIN] = max(seen[j, SEEN_GRAIN], grain_of(source, roots[done : done + length]))

        validity = pieces[piece, VALIDITY]
        first_bit = pieces[piece, FIRST_BIT] + first
        if validity and mark_nulls(validity, first_bit, length, roots[done:], values[j, done:]):
            seen[j, SEEN_SQUARES] = np.nan
        done += length


@helper
def read_columns(
    pieces: Ints,
    inputs: Ints,
    cursors: Ints,
    chosen: tuple[int, int],
    row: int,
    count: int,
    shift: Floats,
    is_plain: bool,
    block: Block,
) -> bool:
    """block.values[j, :count] = (input j's rows from `row` - shift[j]) * roots, for j in range(*chosen). O(count) each.

    A null gives NaN, and a row whose root is 0 gives 0, as does the vector after the rows. The roots of input 0, the
    weights, are the copies. `is_plain` says that every root is 1. Moves cursors[j] to the piece that holds `row`, and
    fills block.seen[j], whose grain can only rise. Returns whether every sum of squares is finite.
    """
    is_finite = True
    for j in range(chosen[0], chosen[1]):
        piece = cursors[j]
        while pieces[piece, STOP] <= row:
            piece += 1
        cursors[j] = piece
        centre = shift[j] if 0 < j < len(shift) else 0.0
        _read_column(pieces, inputs, j, piece, row, count, centre, is_plain, block)
        zero_vector_at(row_address(block.values, j) + 8 * count)
        if not block.seen[j, SEEN_SQUARES] < np.inf:
            is_finite = False
    return is_finite
