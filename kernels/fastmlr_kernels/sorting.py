"""Bring the rows of each group together."""

from .codegen.memory import address_of, peek_word, row_address
from .codegen.simd import prefetch
from .jit import INT, Floats, Ints, floats, helper, ints, kernel

_LEAD = 48  # rows between asking for a word and reading it


@kernel(ints(1), ints(1), ints(1))
def sort_rows(codes: Ints, stops: Ints, order: Ints) -> bool:
    """order = argsort(codes, stable) without the negative codes; stops = cumsum(bincount(codes)). O(rows).

    Returns whether that is every row, as they lie.
    """
    is_in_place = len(codes) > 0 and codes[0] >= 0
    for i in range(len(codes)):
        is_in_place &= codes[i] >= codes[max(i - 1, 0)]
        if codes[i] >= 0:
            stops[codes[i]] += 1
    start = 0
    for group in range(len(stops)):
        size = stops[group]
        stops[group] = start
        start += size
    for i in range(len(codes)):
        later = codes[min(i + _LEAD, len(codes) - 1)]
        if later >= 0:
            prefetch(int(address_of(order)) + 8 * stops[later])
        if codes[i] >= 0:
            order[stops[codes[i]]] = i
            stops[codes[i]] += 1
    return is_in_place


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
