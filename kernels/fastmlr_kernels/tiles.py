"""The cross-product of a block's dense rows, in register tiles that prefetch the next block."""

from collections.abc import Callable
from typing import Any

from .blocks import BLOCK_STRIDE
from .codegen.memory import row_address
from .codegen.simd import LANES, REGISTERS, VECTOR_BYTES, constant, lane_sums, load, prefetch, store
from .codegen.tracing import INT64, Array, Value, Variable, fma, loop, multiply_add, routine, where
from .doubled import add
from .jit import INT, Floats, Ints, helper

TILE_ROWS = 4
PLAIN_COLUMNS, DOUBLED_COLUMNS = (4, 2) if REGISTERS == 32 else (2, 1)
TILE_FIELDS = 2 * TILE_ROWS * PLAIN_COLUMNS  # a stored tile: its high parts, then its low parts
PANEL_ROWS = 12  # block rows that stay in the first-level cache while the others pass by
STRIP_ROWS = 14 * PANEL_ROWS  # and those that stay in the second-level cache
STREAMS = 2  # inputs that one tile can prefetch


class _PlainSum:
    """A dot product in each lane."""

    def __init__(self, bound: Value) -> None:
        self.total = Variable(constant(0.0))

    def add_product(self, a: Value, b: Value) -> None:
        self.total.value = multiply_add(a, b, self.total.value)

    def parts(self) -> list[Value]:
        return [self.total.value]


class _DoubledSum:
    """A dot product to 31 digits in four operations a term, given a bound on its partial sums.

    The high part starts from a bias that is larger than any partial sum. Every step of it is then
    exactly representable, so one more FMA recovers what that step rounded away.
    """

    def __init__(self, bound: Value) -> None:
        self.bias = (bound * 2.5).broadcast(LANES)
        self.high, self.low = Variable(self.bias), Variable(constant(0.0))

    def add_product(self, a: Value, b: Value) -> None:
        before = self.high.value
        self.high.value = after = fma(a, b, before)
        self.low.value += fma(a, b, before - after)

    def parts(self) -> list[Value]:
        return [self.high.value - self.bias, self.low.value]


def _tile(columns: int, new_sum: Callable[[Value], _PlainSum | _DoubledSum]) -> Callable[..., Any]:
    def tile(
        total: Value, block: Array, norms: Array, place: tuple[Value, ...], ahead: Array, progress: tuple[Value, ...]
    ) -> None:
        """total += block[i : i + TILE_ROWS] @ block[j : j + columns].T, over `steps` vectors."""
        (i, j, steps), (first, part, fraction) = place, progress
        sums = [new_sum(norms[i + a] * norms[j + b]) for a in range(TILE_ROWS) for b in range(columns)]
        left, right = block.at(i, 0), block.at(j, 0)
        paces = [ahead[first + k, 1] * fraction for k in range(STREAMS)]
        streams = [(ahead[first + k, 0] + (pace * part * steps >> 16), pace) for k, pace in enumerate(paces)]
        for line in range(0, 8 * TILE_FIELDS, 64):
            prefetch(total + line)
        with loop(steps) as step:
            for address, pace in streams:
                prefetch(address + (step * pace >> 16))
            across = [load(right + step * VECTOR_BYTES + 8 * BLOCK_STRIDE * b) for b in range(columns)]
            for a in range(TILE_ROWS):
                down = load(left + step * VECTOR_BYTES + 8 * BLOCK_STRIDE * a)
                for b in range(columns):
                    sums[a * columns + b].add_product(down, across[b])

        parts = [lane_sums(list(part)) for part in zip(*(each.parts() for each in sums), strict=True)]
        cells = total, total + 4 * TILE_FIELDS
        before = [load(cell, lanes=len(sums)) for cell in cells]
        for cell, after in zip(cells, add(before, [*parts, constant(-0.0, len(sums))]), strict=True):
            store(cell, after)

    return routine()(tile)


_plain_tile = _tile(PLAIN_COLUMNS, _PlainSum)
_doubled_tile = _tile(DOUBLED_COLUMNS, _DoubledSum)


@routine(INT)
def _tile_number(i: Value, j: Value, columns: Value) -> Value:
    """Tiles are stored by bands of TILE_ROWS rows, each reaching the diagonal."""
    band = i // TILE_ROWS
    return (band * (band + 1) // 2 * TILE_ROWS + j) // columns


@routine(INT)
def _tile_columns(doubled: Value) -> Value:
    return where(doubled, Value(INT64(DOUBLED_COLUMNS)), PLAIN_COLUMNS)


@routine(INT)
def count_tiles(size: Value, doubled: Value) -> Value:
    return _tile_number(size + (TILE_ROWS - 1), 0, _tile_columns(doubled))


@helper
def add_dense_products(
    tiles: Floats, block: Floats, norms: Floats, size: int, count: int, doubled: bool, ahead: Ints
) -> None:
    """tiles += B @ B.T on and below the diagonal, for B = block[:size, :count].

    `norms` are those of B's rows. `ahead` lists (address, bytes per vector of rows) to prefetch, and
    ends in STREAMS idle entries. size² x count / 2 multiply-adds, or four times that if doubled.
    """
    columns, steps, idle = _tile_columns(doubled), (count + LANES - 1) // LANES, len(ahead) - STREAMS
    # Prefetches in a burst are dropped, so each group of inputs is spread over its share of the tiles.
    share = len(tiles) // ((idle + STREAMS - 1) // STREAMS)
    share = share if share else 1
    first, part, fraction = 0, 0, (1 << 16) // share
    for left in range(0, size, STRIP_ROWS):
        for panel in range(left, size, PANEL_ROWS):
            stop = panel + PANEL_ROWS if panel + PANEL_ROWS < size else (size + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS
            for j in range(left, stop if stop < left + STRIP_ROWS else left + STRIP_ROWS, columns):
                for i in range(panel if panel > j else j - j % TILE_ROWS, stop, TILE_ROWS):
                    place, progress = (i, j, steps), (first, part, fraction)
                    if doubled:
                        total = row_address(tiles, _tile_number(i, j, DOUBLED_COLUMNS))
                        _doubled_tile(total, block, norms, place, ahead, progress)
                    else:
                        total = row_address(tiles, _tile_number(i, j, PLAIN_COLUMNS))
                        _plain_tile(total, block, norms, place, ahead, progress)
                    part += 1
                    if part == share:
                        first, part = first + STREAMS if first + STREAMS < idle else idle, 0


@helper
def unpack_tiles(tiles: Floats, size: int, doubled: bool, gram: Floats) -> None:
    columns = _tile_columns(doubled)
    for i in range(size):
        tile, first = _tile_number(i, 0, columns), i % TILE_ROWS * columns
        cell = first
        for j in range(i + 1):
            gram[0, i, j], gram[1, i, j] = tiles[tile, cell], tiles[tile, cell + TILE_FIELDS // 2]
            tile, cell = (tile, cell + 1) if cell + 1 < first + columns else (tile + 1, first)
