"""The cross-product of a block's dense rows, in register tiles that prefetch the next block.

The lower triangle is cut into bands of TILE_ROWS rows, each reaching the diagonal. A tile is a few columns of a band:
as many sums as the vector registers hold. `tiles` has a row for each column of each band, with its high parts and then
its low parts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .biased import BiasedSum
from .blocks import BLOCK_STRIDE
from .codegen.memory import row_address
from .codegen.simd import LANES, REGISTERS, VECTOR_BYTES, constant, lane_sums, load, prefetch, store
from .codegen.tracing import Array, Value, Variable, loop, multiply_add, routine
from .doubled import Pair, add
from .jit import INT, Floats, Ints, helper, inlined
from .prefetching import BYTES_A_VECTOR, NEXT_ADDRESS

TILE_ROWS = 4
TILE_FIELDS = 2 * TILE_ROWS
PANEL_ROWS = 12  # block rows that stay in the first-level cache while the others pass by
STRIP_ROWS = 10 * PANEL_ROWS  # and those that stay in the second-level cache

# A tile's width: to the left of its panel; within it, where it must divide TILE_ROWS; and where a sum is two registers.
if REGISTERS == 32:
    _WIDE, _NARROW, _DOUBLED = 4, 4, 2
else:
    _WIDE, _NARROW, _DOUBLED = 3, 2, 1

STREAMS = 2  # inputs that one tile can prefetch
_MOST_PART_BITS = 4  # with more parts than 2 ** this, a step would prefetch less than a byte
_BLOCK_ROW_BYTES = 8 * BLOCK_STRIDE


class _Tile(NamedTuple):
    """The rows of the block that a tile multiplies, and what it prefetches meanwhile."""

    sums: Any  # the address of its first column in `tiles`
    i: Any  # its first row
    j: Any  # and column
    steps: Any  # vectors in a row of the block
    first_input: Any  # of the STREAMS that it prefetches
    part: Any  # which part of those
    part_bits: Any  # there are 2 ** part_bits parts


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


class _DoubledSum(BiasedSum):
    def __init__(self, bound: Value) -> None:
        super().__init__(bound.broadcast(LANES))

    @staticmethod
    def totals(sums: list["_DoubledSum"]) -> Pair:
        """The total of sums[k], in lane k."""
        highs, lows = zip(*(each.value for each in sums), strict=True)
        return lane_sums(list(highs)), lane_sums(list(lows))


def _streams(ahead: Array, tile: _Tile) -> list[tuple[Value, Value]]:
    """For each input that the tile prefetches, the address to start from and the bytes to go at each step."""
    streams = []
    for k in range(STREAMS):
        pace = -(-ahead[tile.first_input + k, BYTES_A_VECTOR] >> tile.part_bits)  # rounded up
        streams.append((ahead[tile.first_input + k, NEXT_ADDRESS] + pace * tile.part * tile.steps, pace))
    return streams


def _tile_routine(width: int, kind_of_sum: Any, is_triangle: bool = False) -> Callable[..., Any]:
    @routine()
    def add_tile(tile: _Tile, block: Array, norms: Array, ahead: Array) -> None:
        """sums += block[i : i + TILE_ROWS] @ block[j : j + width].T, or for a triangle its lower half."""
        columns = []
        for b in range(width):
            columns.append([kind_of_sum(norms[tile.i + a] * norms[tile.j + b]) for a in range(TILE_ROWS)])
            prefetch(tile.sums + 8 * TILE_FIELDS * b)
        left = block.at(tile.i, 0)
        right = block.at(tile.j, 0)
        streams = _streams(ahead, tile)

        with loop(tile.steps) as step:
            for start, pace in streams:
                prefetch(start + step * pace)
            across = [load(right + step * VECTOR_BYTES + _BLOCK_ROW_BYTES * b) for b in range(width)]
            for a in range(TILE_ROWS):
                down = across[a] if is_triangle else load(left + step * VECTOR_BYTES + _BLOCK_ROW_BYTES * a)
                for b in range(a + 1 if is_triangle else width):
                    columns[b][a].add_product(down, across[b])

        for b, column in enumerate(columns):
            high_parts = tile.sums + 8 * TILE_FIELDS * b
            low_parts = high_parts + 8 * TILE_ROWS
            before = load(high_parts, lanes=TILE_ROWS), load(low_parts, lanes=TILE_ROWS)
            high, low = add(before, kind_of_sum.totals(column))
            store(high_parts, high)
            store(low_parts, low)

    return add_tile


_add_wide_tile = _tile_routine(_WIDE, _PlainSum)
_add_narrow_tile = _tile_routine(_NARROW, _PlainSum)
_add_triangle = _tile_routine(TILE_ROWS, _PlainSum, is_triangle=True)
_add_doubled_tile = _tile_routine(_DOUBLED, _DoubledSum)


@routine(INT)
def _columns_above(i: Value) -> Value:
    """The number of columns in the bands above that of row i."""
    band = i // TILE_ROWS
    return band * (band + 1) * (TILE_ROWS // 2)


@inlined
def count_tiles(size: int) -> int:
    """The number of rows that `tiles` needs for a cross-product of this size."""
    return _columns_above(size + (TILE_ROWS - 1))


@helper
def add_dense_products(
    tiles: Floats, block: Floats, norms: Floats, size: int, count: int, doubled: bool, ahead: Ints
) -> None:
    """tiles += B @ B.T on and below the diagonal, for B = block[:size, :count].

    `norms` are those of B's rows. `ahead` lists (address, bytes per vector of rows) to prefetch, and
    ends in STREAMS idle entries. size² x count / 2 multiply-adds, or four times that if doubled.
    """
    steps = (count + LANES - 1) // LANES
    padded_size = (size + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS

    # Prefetches in a burst are dropped, so each group of STREAMS inputs is spread over its share of the tiles.
    n_inputs = len(ahead) - STREAMS
    n_groups = (n_inputs + STREAMS - 1) // STREAMS
    n_tiles = len(tiles) // _DOUBLED if doubled else len(tiles) // _WIDE
    part_bits = 0
    while part_bits < _MOST_PART_BITS and n_groups << (part_bits + 1) <= n_tiles:
        part_bits += 1
    n_done = 0

    for strip in range(0, size, STRIP_ROWS):
        for panel in range(strip, size, PANEL_ROWS):
            stop = min(panel + PANEL_ROWS, padded_size)
            j = strip
            while j < stop and j < strip + STRIP_ROWS:
                width = _NARROW
                if doubled:
                    width = _DOUBLED
                elif j < panel:
                    width = _WIDE
                for i in range(max(panel, j - j % TILE_ROWS), stop, TILE_ROWS):
                    if i < j and not doubled:  # the triangle at (i, i) has had these columns
                        continue
                    first_input = min((n_done >> part_bits) * STREAMS, n_inputs)
                    part = n_done & ((1 << part_bits) - 1)
                    tile = _Tile(row_address(tiles, _columns_above(i) + j), i, j, steps, first_input, part, part_bits)
                    if doubled:
                        _add_doubled_tile(tile, block, norms, ahead)
                    elif i == j:
                        _add_triangle(tile, block, norms, ahead)
                    elif _NARROW < _WIDE and j >= panel:
                        _add_narrow_tile(tile, block, norms, ahead)
                    else:
                        _add_wide_tile(tile, block, norms, ahead)
                    n_done += 1
                j += width


@helper
def unpack_tiles(tiles: Floats, size: int, gram: Floats) -> None:
    """Copy the tiles to the lower triangle of the doubled gram[:size, :size]. O(size²)."""
    for i in range(size):
        first = _columns_above(i)
        in_band = i % TILE_ROWS
        for j in range(i + 1):
            gram[0, i, j] = tiles[first + j, in_band]
            gram[1, i, j] = tiles[first + j, TILE_ROWS + in_band]
