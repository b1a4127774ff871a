"""The cross-product of a block's dense rows, in register tiles that prefetch the next block.

A tile is TILE_ROWS rows of the cross-product by a few columns: as many sums as the vector registers hold. `tiles` has
a row for each, by bands of TILE_ROWS rows, and each band reaches the diagonal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .blocks import BLOCK_STRIDE
from .codegen.memory import row_address
from .codegen.simd import CACHE_LINE, LANES, REGISTERS, VECTOR_BYTES, constant, lane_sums, load, prefetch, store
from .codegen.tracing import Array, Value, Variable, fma, loop, multiply_add, routine
from .doubled import Pair, add
from .jit import Floats, Ints, helper, inlined

TILE_ROWS = 4
PLAIN_COLUMNS = 4 if REGISTERS == 32 else 2
DOUBLED_COLUMNS = PLAIN_COLUMNS // 2  # a doubled sum takes two registers
_LOW_PARTS = TILE_ROWS * PLAIN_COLUMNS  # a stored tile has its high parts, and from here on its low parts
TILE_FIELDS = 2 * _LOW_PARTS
PANEL_ROWS = 12  # block rows that stay in the first-level cache while the others pass by
STRIP_ROWS = 14 * PANEL_ROWS  # and those that stay in the second-level cache

STREAMS = 2  # inputs that one tile can prefetch
_ADDRESS, _BYTES_A_VECTOR = range(2)  # the columns of `ahead`
_FRACTION_BITS = 16  # a tile's share of a stream is a fixed-point number
_BLOCK_ROW_BYTES = 8 * BLOCK_STRIDE


class _Prefetching(NamedTuple):
    """A tile's share of the prefetching: part number `part` of the STREAMS inputs from `first_input` on."""

    first_input: Any
    part: Any
    fraction: Any  # the size of a part


class _PlainSum:
    """A dot product in each lane."""

    def __init__(self, bound: Value) -> None:
        self.total = Variable(constant(0.0))

    def add_product(self, a: Value, b: Value) -> None:
        self.total.value = multiply_add(a, b, self.total.value)

    @staticmethod
    def totals(sums: list["_PlainSum"]) -> Pair:
        """The total of sums[k], in lane k."""
        nothing = constant(-0.0, len(sums))  # adding it compiles to no instruction, unlike adding 0.0
        return lane_sums([each.total.value for each in sums]), nothing


class _DoubledSum:
    """A dot product to 31 digits in four operations a term, given a bound on its partial sums.

    The high part starts from a bias that is larger than any partial sum. Every step of it is then
    exactly representable, so one more FMA recovers what that step rounded away.
    """

    def __init__(self, bound: Value) -> None:
        self.bias = (bound * 2.5).broadcast(LANES)
        self.high = Variable(self.bias)
        self.low = Variable(constant(0.0))

    def add_product(self, a: Value, b: Value) -> None:
        before = self.high.value
        after = fma(a, b, before)
        self.high.value = after
        self.low.value += fma(a, b, before - after)

    @staticmethod
    def totals(sums: list["_DoubledSum"]) -> Pair:
        """The total of sums[k], in lane k."""
        high = lane_sums([each.high.value - each.bias for each in sums])
        low = lane_sums([each.low.value for each in sums])
        return high, low


def _streams(ahead: Array, share: _Prefetching, steps: Value) -> list[tuple[Value, Value]]:
    """For each input of the tile's share, the address to start from and the fixed-point bytes to go at each step."""
    streams = []
    for k in range(STREAMS):
        pace = ahead[share.first_input + k, _BYTES_A_VECTOR] * share.fraction
        done_by_earlier_tiles = (pace * share.part * steps) >> _FRACTION_BITS
        streams.append((ahead[share.first_input + k, _ADDRESS] + done_by_earlier_tiles, pace))
    return streams


def _tile_routine(columns: int, kind_of_sum: Any) -> Callable[..., Any]:
    @routine()
    def add_tile(
        tile: Value, block: Array, norms: Array, i: Value, j: Value, steps: Value, ahead: Array, share: _Prefetching
    ) -> None:
        """tile += block[i : i + TILE_ROWS] @ block[j : j + columns].T, over `steps` vectors."""
        sums = [kind_of_sum(norms[i + a] * norms[j + b]) for a in range(TILE_ROWS) for b in range(columns)]
        left = block.at(i, 0)
        right = block.at(j, 0)
        streams = _streams(ahead, share, steps)
        for line in range(0, 8 * TILE_FIELDS, CACHE_LINE):
            prefetch(tile + line)

        with loop(steps) as step:
            for start, pace in streams:
                prefetch(start + ((step * pace) >> _FRACTION_BITS))
            across = [load(right + step * VECTOR_BYTES + _BLOCK_ROW_BYTES * b) for b in range(columns)]
            for a in range(TILE_ROWS):
                down = load(left + step * VECTOR_BYTES + _BLOCK_ROW_BYTES * a)
                for b in range(columns):
                    sums[a * columns + b].add_product(down, across[b])

        totals = kind_of_sum.totals(sums)
        low_parts = tile + 8 * _LOW_PARTS
        high, low = add((load(tile, lanes=len(sums)), load(low_parts, lanes=len(sums))), totals)
        store(tile, high)
        store(low_parts, low)

    return add_tile


_add_plain_tile = _tile_routine(PLAIN_COLUMNS, _PlainSum)
_add_doubled_tile = _tile_routine(DOUBLED_COLUMNS, _DoubledSum)


@inlined
def _tile_number(i: int, j: int, doubled: bool) -> int:
    """The row of `tiles` that holds entry (i, j)."""
    band = i // TILE_ROWS
    columns_before = band * (band + 1) // 2 * TILE_ROWS + j
    if doubled:
        return columns_before // DOUBLED_COLUMNS
    return columns_before // PLAIN_COLUMNS


@inlined
def count_tiles(size: int, doubled: bool) -> int:
    """The number of tiles in a cross-product of this many rows."""
    return _tile_number(size + (TILE_ROWS - 1), 0, doubled)


@helper
def add_dense_products(
    tiles: Floats, block: Floats, norms: Floats, size: int, count: int, doubled: bool, ahead: Ints
) -> None:
    """tiles += B @ B.T on and below the diagonal, for B = block[:size, :count].

    `norms` are those of B's rows. `ahead` lists (address, bytes per vector of rows) to prefetch, and
    ends in STREAMS idle entries. size² x count / 2 multiply-adds, or four times that if doubled.
    """
    columns = DOUBLED_COLUMNS if doubled else PLAIN_COLUMNS
    steps = (count + LANES - 1) // LANES
    padded_size = (size + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS

    # Prefetches in a burst are dropped, so each group of STREAMS inputs is spread over its share of the tiles.
    n_inputs = len(ahead) - STREAMS
    n_groups = (n_inputs + STREAMS - 1) // STREAMS
    n_parts = max(len(tiles) // n_groups, 1)
    fraction = (1 << _FRACTION_BITS) // n_parts
    first_input = 0
    part = 0

    for strip in range(0, size, STRIP_ROWS):
        for panel in range(strip, size, PANEL_ROWS):
            stop = min(panel + PANEL_ROWS, padded_size)
            for j in range(strip, min(stop, strip + STRIP_ROWS), columns):
                band_on_diagonal = j - j % TILE_ROWS
                for i in range(max(panel, band_on_diagonal), stop, TILE_ROWS):
                    tile = row_address(tiles, _tile_number(i, j, doubled))
                    share = _Prefetching(first_input, part, fraction)
                    if doubled:
                        _add_doubled_tile(tile, block, norms, i, j, steps, ahead, share)
                    else:
                        _add_plain_tile(tile, block, norms, i, j, steps, ahead, share)
                    part += 1
                    if part == n_parts:
                        first_input = min(first_input + STREAMS, n_inputs)
                        part = 0


@helper
def unpack_tiles(tiles: Floats, size: int, doubled: bool, gram: Floats) -> None:
    """Copy the tiles to the lower triangle of the doubled gram[:size, :size]. O(size²)."""
    columns = DOUBLED_COLUMNS if doubled else PLAIN_COLUMNS
    for i in range(size):
        tile = _tile_number(i, 0, doubled)
        row_start = i % TILE_ROWS * columns
        field = row_start
        for j in range(i + 1):
            gram[0, i, j] = tiles[tile, field]
            gram[1, i, j] = tiles[tile, _LOW_PARTS + field]
            field += 1
            if field == row_start + columns:
                tile += 1
                field = row_start
