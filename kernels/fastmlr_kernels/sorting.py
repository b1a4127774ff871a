"""Bring the rows of each group together."""

import numpy as np
from llvmlite import ir

from .codegen.memory import address_of, new_arena, peek, peek_word, poke, release, row_address, zero_ints
from .codegen.simd import prefetch
from .codegen.tracing import INT64, Array, Value, loop, routine, when
from .identifiers import Codes, codes
from .jit import INT, Floats, Ints, floats, helper, ints, kernel

_LEAD = 48  # rows between asking for a word and reading it


@kernel(ints(1), ints(1))
def count_rows(groups: Ints, sizes: Ints) -> bool:
    """sizes += bincount(groups), less the negative ones. Returns whether there are none, and they ascend. O(rows)."""
    is_in_place = len(groups) > 0 and groups[0] >= 0
    last = -1
    n_alike = 0  # a count that stays in a register need not wait for the one before
    for group in groups:
        if group != last:
            is_in_place &= group > last
            if last >= 0:
                sizes[np.uint64(last)] += n_alike
            last = group
            n_alike = 0
        n_alike += 1
    if last >= 0:
        sizes[last] += n_alike
    return is_in_place


@kernel(ints(1), ints(1), ints(1))
def sort_rows(groups: Ints, cursors: Ints, order: Ints) -> None:
    """order = argsort(groups, stable), less the negative ones. Each cursor moves from its group's start. O(rows).

    Where the whole order is wanted, this is quicker than making it from `deal_rows`.
    """
    for i in range(len(groups)):
        later = groups[min(i + _LEAD, len(groups) - 1)]
        if later >= 0:
            prefetch(int(address_of(order)) + 8 * cursors[later])
        if groups[i] >= 0:
            order[cursors[groups[i]]] = i
            cursors[groups[i]] += 1


@kernel(ints(1), ints(1), INT, codes(1), codes(1))
def deal_rows(groups: Ints, cursors: Ints, length: int, rows: Codes, places: Codes) -> None:
    """As `sort_rows`, with the order cut into runs of this length. O(rows).

    In each run the `rows` ascend, and `places` has their places in that run: order[run][places[run]] = rows[run].
    """
    arena = new_arena()
    ends = zero_ints(arena, len(rows) // length + 1)
    for run in range(len(ends)):
        ends[run] = run * length
    for i in range(np.uint64(len(groups))):  # Numba checks a signed index for being negative
        if groups[i] < 0:
            continue
        group = np.uint64(groups[i])
        place = cursors[group]
        cursors[group] = place + 1
        own_run = np.uint32(place) // np.uint32(length)
        end = np.uint64(ends[own_run])
        ends[own_run] += 1
        rows[end] = i
        places[end] = place - np.int64(own_run) * length
    release(arena)


@routine()
def _move_items(source: Value, stride: Value, size: Value, rows: Array, places: Array, target: Value) -> None:
    for known in 1, 2, 4, 8:
        with when(size.equals(known)), loop(rows.shape[0]) as i:
            item = peek(source + stride * rows[i].convert("sext", INT64), ir.IntType(8 * known))
            poke(target + known * places[i].convert("sext", INT64), item)


@kernel(INT, INT, INT, codes(1), codes(1), INT)
def move_items(source: int, stride: int, size: int, rows: Codes, places: Codes, target: int) -> None:
    """target[places] = source[rows], for items of 1, 2, 4 or 8 bytes at these addresses. O(rows).

    If the rows ascend, memory streams them, which takes half the time of fetching each by itself.
    """
    _move_items(source, stride, size, rows, places, target)


@kernel(INT, ints(1), ints(1))
def take_words(source: int, rows: Ints, out: Ints) -> None:
    """out = words[rows], for the 8-byte words at `source`. Unlike np.take, it asks for them ahead of time."""
    for i in range(len(rows)):
        if i + _LEAD < len(rows):
            prefetch(source + 8 * rows[i + _LEAD])
        out[i] = peek_word(source + 8 * rows[i])


@kernel(INT, INT, ints(1), ints(1), ints(1))
def number_integers(source: int, least: int, table: Ints, codes: Ints, distinct: Ints) -> int:
    """codes = the number of each value, as they first appear in `distinct`. Returns how many there are. O(rows).

    The values are the words at `source`. `table` starts at zero, with a place for each integer from `least` to the
    greatest of them.
    """
    count = 0
    for i in range(len(codes)):
        place = peek_word(source + 8 * i) - least
        if table[place] == 0:
            distinct[count] = least + place
            count += 1
            table[place] = count
        codes[i] = table[place] - 1
    return count


@kernel(floats(2), INT, ints(1), floats(2))
def put_rows(columns: Floats, first: int, rows: Ints, out: Floats) -> None:
    """out[rows] = columns[:, first : first + len(rows)].T. Writing whole rows misses the cache least."""
    for i in range(len(rows)):
        if i + _LEAD < len(rows):
            prefetch(int(row_address(out, rows[i + _LEAD])))
        for j in range(len(columns)):
            out[rows[i], j] = columns[j, first + i]


@helper
def _merge_runs(source: Ints, target: Ints, count: int, length: int) -> None:
    """Merge each two neighbouring runs of this length. Row 0 has the keys, and row 1 moves with it."""
    for start in range(0, count, 2 * length):
        middle = min(start + length, count)
        stop = min(middle + length, count)
        left = start
        right = middle
        for i in range(start, stop):
            if left < middle and right < stop:
                is_right = int(source[0, right] < source[0, left])
            else:
                is_right = int(left == middle)
            taken = left + is_right * (right - left)  # a branch here could not be predicted
            target[0, i] = source[0, taken]
            target[1, i] = source[1, taken]
            right += is_right
            left += 1 - is_right


@kernel(ints(1), INT, ints(1), ints(1), ints(3))
def sort_segments(stops: Ints, start: int, keys: Ints, rows: Ints, work: Ints) -> None:
    """Sort `keys`, stably, in each of the segments from `start` to these stops, and `rows` with them. O(n log n).

    work is (2, 2, the longest segment).
    """
    for stop in stops:
        count = stop - start
        is_sorted = True
        for i in range(start + 1, stop):
            is_sorted &= keys[i - 1] <= keys[i]
        if not is_sorted:
            for i in range(count):
                work[0, 0, i] = keys[start + i]
                work[0, 1, i] = rows[start + i]
            side = 0
            length = 1
            while length < count:
                _merge_runs(work[side], work[1 - side], count, length)
                side = 1 - side
                length *= 2
            for i in range(count):
                keys[start + i] = work[side, 0, i]
                rows[start + i] = work[side, 1, i]
        start = stop
