"""Read a run of rows from a column's own buffers, whatever their type, stride and chunking.

A column is consecutive rows of the `pieces` table, one for each chunk. Addresses and bit offsets are
those that the column's row 0 would have, so that one row number serves every piece.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .codegen.memory import address_of, lowest_bit, peek, peek_byte, peek_word, poke, row_address
from .codegen.simd import LANES, Step, constant, lane_max, lane_sum, padded_steps, prefetch, vector_steps
from .codegen.tracing import (
    DOUBLE,
    INT64,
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
from .jit import FLAG, INT, Floats, Ints, helper, inlined
from .precision import FINE_GRAIN, SINGLE_GRAIN, grain_of, nearest_whole
from .tally import FINGERPRINT_BASE

BLOCK_ROWS = 256
# Reading a block prefetches this much of the next, and the arithmetic the rest, so memory never idles.
EARLY_EIGHTHS = 3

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

# Rows of `scratch`: each row's copies, a strided column's bytes, and a column as float64.
COPIES, _GATHERED, _WIDENED = range(3)
N_SCRATCH = _WIDENED + 1


class Block(NamedTuple):
    """Work space for BLOCK_ROWS rows of every input."""

    values: Floats  # a row for each input; row 0 is the roots of the weights
    seen: Floats
    hashes: Ints  # of each ORDERED input, as if the block began at position 0
    scratch: Floats


class _Survey:
    """The sums and extremes of a column's values, in each lane."""

    def __init__(self) -> None:
        self.squares = Variable(constant(0.0))
        self.total = Variable(constant(0.0))
        self.fractions = Variable(constant(0.0))
        self.least = Variable(constant(math.inf))
        self.most = Variable(constant(-math.inf))

    def add(self, raw: Value, raw_or_nan: Value, stored: Value) -> None:
        fraction = raw - nearest_whole(raw)
        self.fractions.value = multiply_add(fraction, fraction, self.fractions.value)
        self.squares.value = multiply_add(stored, stored, self.squares.value)
        self.least.value = smaller(raw_or_nan, self.least.value)
        self.most.value = larger(raw_or_nan, self.most.value)

    def join(self, other: "_Survey") -> None:
        self.squares.value += other.squares.value
        self.total.value += other.total.value
        self.fractions.value += other.fractions.value
        self.least.value = smaller(other.least.value, self.least.value)
        self.most.value = larger(other.most.value, self.most.value)

    def record(self, seen: Array, j: Value) -> Value:
        """Add to seen[j]. Returns whether any value may have had a fraction."""
        seen[j, SEEN_SQUARES] += lane_sum(self.squares.value)
        seen[j, SEEN_TOTAL] += lane_sum(self.total.value)
        seen[j, SEEN_LEAST] = smaller(-lane_max(-self.least.value), seen[j, SEEN_LEAST])
        seen[j, SEEN_MOST] = larger(lane_max(self.most.value), seen[j, SEEN_MOST])
        return lane_sum(self.fractions.value) > 0.0


class _Run(NamedTuple):
    """Addresses for some consecutive rows of one input."""

    source: Any  # its values, as float64
    target: Any  # its row of the block
    roots: Any  # 0 where a row is left out
    copies: Any
    ahead: Any  # its own values in the next block
    item_size: Any  # of those


def _prefetch_early(run: _Run, index: Value) -> None:
    prefetch(run.ahead + index * run.item_size * EARLY_EIGHTHS // 8)


@routine(FLAG)
def _shift_all(run: _Run, half: Value, shift: Value, seen: Array, j: Value) -> Value:
    """target = source - shift, over 2 x half values. The halves go side by side, to hide the sums' latency."""
    surveys = _Survey(), _Survey()
    for step in padded_steps(half):
        for k, survey in enumerate(surveys):
            own = Step(step.index + half * k, None)
            _prefetch_early(run, step.index * 2 + LANES * k)
            raw = own.load(run.source)
            shifted = raw - shift
            own.store(run.target, shifted)
            survey.total.value += shifted
            survey.add(raw, raw, shifted)
    surveys[0].join(surveys[1])
    return surveys[0].record(seen, j)


@routine(FLAG)
def _shift_kept(run: _Run, count: Value, shift: Value, is_weighted: Value, seen: Array, j: Value) -> Value:
    """target = source - shift, times the roots if it is weighted; and 0 where the root is."""
    survey = _Survey()
    for step in vector_steps(count):
        _prefetch_early(run, step.index)
        root = step.load(run.roots)
        is_kept = root > 0.0
        raw = step.load(run.source)
        shifted = where(is_kept, raw - shift, 0.0)
        stored = shifted * where(is_weighted.broadcast(LANES), root, 1.0)
        step.store(run.target, stored)
        survey.total.value = multiply_add(shifted, step.load(run.copies), survey.total.value)
        survey.add(where(is_kept, raw, 0.0), where(is_kept, raw, math.nan), stored)
    return survey.record(seen, j)


@routine(INT)
def _hash_in_order(source: Value, kept: Value, powers: Array, first: Value, count: Value) -> Value:
    """The sum of powers[first + i] * hash(source[i]) where kept[i] > 0, modulo 2**64."""
    total = Variable(constant(0))
    for step in vector_steps(count):
        bits = step.load(source, INT64)
        folded = where(step.load(kept) > 0.0, (bits.shift_in_zeros(32) + bits) & (2**32 - 1), 0)
        total.value += folded * step.load(powers.at(first), INT64)
    return lane_sum(total.value)


@routine()
def _widen(source: Value, storage: Value, count: Value, target: Value) -> None:
    """target = source.astype(float64), for items of the type STORAGE_TYPES[storage]."""
    for code, dtype in enumerate(STORAGE_TYPES):
        if dtype.kind == "f":
            element = DOUBLE if dtype.itemsize == 8 else ir.FloatType()
        else:
            element = ir.IntType(8 * dtype.itemsize)
        cast = {"f": "fpext", "i": "sitofp", "u": "uitofp"}[dtype.kind]
        with when(storage.equals(code)):
            for step in vector_steps(count):
                step.store(target, step.load(source, element).convert(cast, DOUBLE))


@routine()
def gather(source: Value, stride: Value, size: Value, count: Value, target: Value) -> None:
    """Copy `count` items of `size` bytes, `stride` bytes apart, next to each other."""
    at_once = 4

    def copy(i: Value, item_size: int) -> None:
        poke(target + i * item_size, peek(source + i * stride, ir.IntType(8 * item_size)))

    for known in sorted(set(ITEM_SIZES)):
        with when(size.equals(known)):
            with loop(count // at_once) as group:
                for k in range(at_once):
                    copy(group * at_once + k, known)
            with loop(count % at_once) as extra:
                copy(count - 1 - extra, known)


@inlined
def share_of_block(j: int, size: int, stride: int) -> int:
    """The columns of a row-major matrix share their lines, so input j prefetches only from this offset on."""
    if stride > size:
        return j * size % stride * BLOCK_ROWS
    return 0


@inlined
def _mark_nulls(validity: int, first_bit: int, count: int, kept: Floats, values: Floats) -> bool:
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


@helper
def read_column(
    pieces: Ints, inputs: Ints, j: int, piece: int, row: int, count: int, shift: float, is_plain: bool, block: Block
) -> None:
    """block.values[j, :count] = (column[row : row + count] - shift) * roots, and NaN for a null. O(count).

    Rows whose root is 0 give 0. The roots of input 0, the weights, are the copies. `is_plain` says that every
    root is 1. The search for the rows starts at `piece`. Fills block.seen[j], whose grain can only rise.
    """
    values, seen, hashes, scratch = block
    hashes[j] = 0
    seen[j, SEEN_SQUARES] = 0.0
    seen[j, SEEN_TOTAL] = 0.0
    seen[j, SEEN_LEAST] = math.inf
    seen[j, SEEN_MOST] = -math.inf
    roots = scratch[COPIES] if j == 0 else values[0]
    done = 0
    while done < count:
        first = row + done
        while pieces[piece, STOP] <= first:
            piece += 1
        length = min(count - done, pieces[piece, STOP] - first)

        storage = pieces[piece, STORAGE]
        size = ITEM_SIZES[storage]
        stride = pieces[piece, STRIDE]
        address = pieces[piece, ADDRESS] + first * stride
        packed = address
        if stride != size:
            gather(address, stride, size, length, row_address(scratch, _GATHERED))
            packed = int(row_address(scratch, _GATHERED))
        source = packed
        if storage != _FLOAT64:
            _widen(packed, storage, length, row_address(scratch, _WIDENED))
            source = int(row_address(scratch, _WIDENED))

        run = _Run(
            source,
            row_address(values, j) + 8 * done,
            address_of(roots) + 8 * done,
            row_address(scratch, COPIES) + 8 * done,
            address + BLOCK_ROWS * stride + share_of_block(j, size, stride),
            size,
        )
        if is_plain and length % (2 * LANES) == 0:
            has_fractions = _shift_all(run, length // 2, shift, seen, j)
        else:
            has_fractions = _shift_kept(run, length, shift, inputs[j, WEIGHTED] != 0, seen, j)
        if inputs[j, ORDERED]:
            hashes[j] += _hash_in_order(source, run.roots, POWERS, done, length)

        # Most columns show their grain in their first rows, and are not looked at again.
        finest = SINGLE_GRAIN if storage == _FLOAT32 else FINE_GRAIN
        if has_fractions and seen[j, SEEN_GRAIN] < finest:
            seen[j, SEEN_GRAIN] = max(seen[j, SEEN_GRAIN], grain_of(source, roots[done : done + length]))

        validity = pieces[piece, VALIDITY]
        first_bit = pieces[piece, FIRST_BIT] + first
        if validity and _mark_nulls(validity, first_bit, length, roots[done:], values[j, done:]):
            seen[j, SEEN_SQUARES] = np.nan
        done += length
