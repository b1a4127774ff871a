"""The cross-product of a block's dense rows, in register tiles that prefetch the next block."""

from collections.abc import Callable
from typing import Any

from .doubled import add
from .jit import Floats, Ints, helper
from .simd import LANES, REGISTERS, VECTOR_BYTES, constant, first_lanes, lane_sums, load, prefetch, store
from .tracing import Array, Value, Variable, fma, loop, multiply_add, routine, when

TILE_ROWS = 4
PLAIN_COLUMNS, DOUBLED_COLUMNS = (4, 2) if REGISTERS == 32 else (2, 1)
PANEL_ROWS = 12  # block rows that stay in the first-level cache while the others pass by
STREAMS = 3  # inputs that one tile can prefetch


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
        gram: Array, block: Array, norms: Array, place: tuple[Value, ...], ahead: Array, first: Value
    ) -> None:
        """gram[i : i + TILE_ROWS, j : j + columns] += block[i : ...] @ block[j : ...].T, below the diagonal."""
        i, j, size, steps = place
        sums = [new_sum(norms[i + a] * norms[j + b]) for a in range(TILE_ROWS) for b in range(columns)]
        lefts = [block.at(i + a, 0) for a in range(TILE_ROWS)]
        rights = [block.at(j + b, 0) for b in range(columns)]
        streams = [(ahead[first + k, 0], ahead[first + k, 1]) for k in range(STREAMS)]
        with loop(steps) as step:
            for address, pace in streams:
                prefetch(address + step * pace)
            right = [load(address + step * VECTOR_BYTES) for address in rights]
            for a, address in enumerate(lefts):
                left = load(address + step * VECTOR_BYTES)
                for b in range(columns):
                    sums[a * columns + b].add_product(left, right[b])

        parts = [lane_sums(list(part)) for part in zip(*(total.parts() for total in sums), strict=True)]
        for a in range(TILE_ROWS):
            with when(i + a < size):
                row = [part.shuffle(list(range(a * columns, (a + 1) * columns))) for part in parts]
                mask = first_lanes(i + a + 1 - j, columns)
                cells = [gram.at(part, i + a, j) for part in (0, 1)]
                total = add([load(cell, mask) for cell in cells], [*row, constant(0.0, columns)])
                for cell, part in zip(cells, total, strict=True):
                    store(cell, part, mask)

    return routine()(tile)


_plain_tile = _tile(PLAIN_COLUMNS, _PlainSum)
_doubled_tile = _tile(DOUBLED_COLUMNS, _DoubledSum)


@helper
def add_dense_products(
    gram: Floats, block: Floats, norms: Floats, size: int, count: int, doubled: bool, ahead: Ints
) -> None:
    """gram[:size, :size] += B @ B.T on and below the diagonal, for B = block[:size, :count].

    `norms` are those of B's rows. `ahead` lists (address, bytes per vector of rows) to prefetch, and
    ends in STREAMS idle entries. size² x count / 2 multiply-adds, or four times that if doubled.
    """
    columns = DOUBLED_COLUMNS if doubled else PLAIN_COLUMNS
    steps, idle, fetched = (count + LANES - 1) // LANES, len(ahead) - STREAMS, 0
    # Spread the prefetches over all the tiles, so that memory is never waited for nor left idle.
    bands = (size + TILE_ROWS - 1) // TILE_ROWS
    quota, earned = idle / (bands * (bands + 1) // 2 * (TILE_ROWS // columns) * STREAMS), 1.0
    for panel in range(0, size, PANEL_ROWS):
        stop = panel + PANEL_ROWS if panel + PANEL_ROWS < size else size
        for j in range(0, stop, columns):
            for i in range(panel if panel > j else j - j % TILE_ROWS, stop, TILE_ROWS):
                first = idle
                if earned >= 1 and fetched < idle:
                    first, fetched, earned = fetched, fetched + STREAMS, earned - 1
                earned += quota
                if doubled:
                    _doubled_tile(gram, block, norms, (i, j, size, steps), ahead, first)
                else:
                    _plain_tile(gram, block, norms, (i, j, size, steps), ahead, first)
