"""Cross-products of many groups, end to end. Each has indicators for its own levels only, and so its own width."""

import math
from typing import Annotated, NamedTuple

from .blocks import END, START
from .codegen.memory import new_arena, release, zero_ints
from .jit import FLAG, INT, Floats, Floats1, Floats2, Ints, Ints1, Ints2, floats, helper, inlined, ints, kernel, record
from .merge import add_sets
from .tally import Products, Tallies
from .views import matrix_at, stack_of_square_at

_add_sets = helper(add_sets.__wrapped__)  # type: ignore[attr-defined]


class Layouts(NamedTuple):
    """Where each group's columns are. They are the dense ones, and then each slot's cells of the group's levels."""

    column_starts: Ints1  # (groups + 1,): the running total of the widths
    level_counts: Ints2  # (groups, categoricals)
    level_starts: Ints2  # where those begin in `level_codes`
    level_codes: Ints1  # each group's levels, by their codes among those of all the groups, ascending
    in_slot: Ints2  # (slots, categoricals): 1 where the slot has that categorical


class Ragged(NamedTuple):
    """As `Products`, with the arrays that depend on a group's width p laid end to end."""

    gram: Floats1  # 2 p² for each
    square_starts: Ints1  # (groups + 1,): where those begin
    shift: Floats2
    noise: Floats1  # p for each
    cell_counts: Floats1  # p - dense for each; never empty
    tallies: Annotated[Tallies, record(Tallies)]
    layouts: Annotated[Layouts, record(Layouts)]


@inlined
def products_of(ragged: Ragged, g: int) -> Products:
    """A stack of just this group, without a copy."""
    n_dense = ragged.shift.shape[1]
    first_column = ragged.layouts.column_starts[g]
    width = ragged.layouts.column_starts[g + 1] - first_column
    counts, sums, peaks = ragged.tallies
    return Products(
        stack_of_square_at(ragged.gram, ragged.square_starts[g], width),
        ragged.shift[g : g + 1],
        matrix_at(ragged.noise, first_column, 1, width),
        matrix_at(ragged.cell_counts, first_column - g * n_dense, 1, width - n_dense),
        Tallies(counts[g : g + 1], sums[g : g + 1], peaks[g : g + 1]),
    )


@helper
def _find_places(total: Layouts, t: int, part: Layouts, k: int, new_codes: Ints, n_dense: int, places: Ints) -> int:
    """Where each column of group k of the part is among those of group t of the total. Returns their number."""
    for j in range(n_dense):
        places[j] = j
    count = n_dense
    first = n_dense
    for s in range(len(part.in_slot)):
        n_cells = 1
        stride = 1
        places[count] = first
        for c in range(part.in_slot.shape[1]):
            if part.in_slot[s, c]:
                for code in range(part.level_counts[k, c] - 1, -1, -1):  # backwards, since code 0 is in place
                    step = stride * new_codes[part.level_starts[k, c] + code]
                    for cell in range(n_cells):
                        places[count + code * n_cells + cell] = places[count + cell] + step
                n_cells *= part.level_counts[k, c]
                stride *= total.level_counts[t, c]
        count += n_cells
        first += stride
    return count


@kernel(record(Ragged), record(Ragged), ints(1), ints(1), INT, FLAG)
def add_ragged(totals: Ragged, parts: Ragged, targets: Ints, new_codes: Ints, widest: int, adopts_shift: bool) -> None:
    """`add_sets` group targets[k] of the totals, for each group k of the parts. O(p²) each.

    new_codes gives each entry of the parts' `level_codes` its place among its target's levels. That of a level
    without rows may be any. No part has over `widest` columns.
    """
    arena = new_arena()
    places = zero_ints(arena, widest + 1)
    the_only_set = zero_ints(arena, 1)
    n_dense = totals.shift.shape[1]
    for k in range(len(targets)):
        total = products_of(totals, targets[k])
        part = products_of(parts, k)
        width = 0
        if part.gram[0, 0, 0, 0] != 0:
            width = _find_places(totals.layouts, targets[k], parts.layouts, k, new_codes, n_dense, places)
        _add_sets(total, part, the_only_set, places[:width], places[:0], 1, adopts_shift)
    release(arena)


@kernel(floats(1), ints(1), ints(1), INT, floats(1))
def keep_columns(gram: Floats, widths: Ints, kept_dense: Ints, n_dense: int, out: Floats) -> None:
    """Each group's gram[:, kept][:, :, kept], where kept is `kept_dense` and every indicator. O(p²) each."""
    n_gone = n_dense - len(kept_dense)
    start = 0
    count = 0
    for g in range(len(widths)):
        width = widths[g]
        for _ in range(2):
            for i in range(width - n_gone):
                row = kept_dense[i] if i < len(kept_dense) else i + n_gone
                for j in range(width - n_gone):
                    column = kept_dense[j] if j < len(kept_dense) else j + n_gone
                    out[count] = gram[start + row * width + column]
                    count += 1
            start += width * width


@kernel(ints(1), INT, ints(2), floats(1), ints(1), ints(1))
def number_levels(codes: Ints, n_levels: int, segments: Ints, own_codes: Floats, counts: Ints, found: Ints) -> int:
    """Number the levels of each of some consecutive segments afresh, as they appear. O(rows).

    own_codes is NaN where a code is negative. counts gets each segment's number of levels, and `found` their
    old codes, end to end. Returns how many those are.
    """
    arena = new_arena()
    places = zero_ints(arena, n_levels)  # one more than where each level was last put in `found`
    first_row = segments[0, START]
    n_found = 0
    for s in range(len(segments)):
        n_before = n_found
        for i in range(segments[s, START] - first_row, segments[s, END] - first_row):
            code = codes[i]
            if code < 0:
                own_codes[i] = math.nan
                continue
            if places[code] <= n_before:
                found[n_found] = code
                n_found += 1
                places[code] = n_found
            own_codes[i] = places[code] - 1 - n_before
        counts[s] = n_found - n_before
    release(arena)
    return n_found
