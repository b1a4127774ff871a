"""Results for rows in any order, each from the model of its own group. Nothing is sorted."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from .codegen.memory import new_arena, peek_float, release, zero_ints, zero_vector
from .codegen.simd import (
    CACHE_LINE,
    LANES,
    constant,
    first_lanes,
    lane_sum,
    lane_sums,
    padded_steps,
    prefetch,
    vector_steps,
)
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
from .columns import hash_of_bits
from .doubled import PAIR, Pair
from .jit import FLOAT, INT, Floats, Floats1, Floats2, Ints, Ints1, Ints2, floats, inlined, ints, kernel, record
from .many_fits import Whitening
from .ragged import Layouts
from .tally import FINGERPRINT_BASE

# Columns of `seen`, which has a row for each group. POWER is FINGERPRINT_BASE to the power of its rows so far.
POWER, N_USED, N_OBSERVATIONS, ORDER_HASH = range(4)
N_SEEN = ORDER_HASH + 1

_AT_ONCE = 4  # rows
_ROWS_AHEAD = 8
_MOST_PREFETCHED = 128  # numbers


class GroupedRows(NamedTuple):
    """Some rows of the design, without weights or shifts."""

    groups: Ints1  # each row's, or -1 to pass over it
    values: Floats2  # (inputs, rows). Input 0 is all ones, and the dense columns come first
    cells: Ints2  # (slots, rows): the column of its group's layout that each row touches, or -1
    multipliers: Ints1  # each slot's input


@routine(FLOAT)
def _copy_vector(source: Value, stride: Value, out: Array, k: Value) -> Value:
    """out[k] = the floats at `source`. Returns 0, or NaN if any is not finite."""
    count = out.shape[1]
    target = out.at(k, 0)
    with when(stride.differs(8) & stride.differs(0)), loop(count) as i:
        out[k, i] = peek_float(source + i * stride)
    with when(stride.equals(0)):
        repeated = peek_float(source).broadcast(LANES)
        for step in vector_steps(count):
            step.store(target, repeated)
    consecutive = where(stride.equals(8), source, target)
    bits = Variable(constant(0))
    for step in vector_steps(count):
        values = step.load(consecutive)
        step.store(target, values)
        bits.value |= (values - values).convert("bitcast", INT64)
    return lane_sum(bits.value.convert("bitcast", DOUBLE))


@kernel(ints(1), ints(1), floats(2))
def copy_vectors(addresses: Ints, strides: Ints, out: Floats) -> bool:
    """out[k] = the floats from addresses[k] on, strides[k] bytes apart. Returns whether all are finite. O(its size).

    With NumPy's call for each, threads would spend as long in handing over the GIL.
    """
    is_finite = True
    for k in range(len(out)):
        is_finite &= _copy_vector(addresses[k], strides[k], out, k) == 0
    return is_finite


@inlined
def _own_code(layouts: Layouts, g: int, c: int, code: int) -> int:
    """The place of a level among those of a group, or -1."""
    first = layouts.level_starts[g, c]
    low = 0
    high = layouts.level_counts[g, c]
    while low < high:
        middle = (low + high) >> 1
        if layouts.level_codes[first + middle] == code:
            return middle
        if layouts.level_codes[first + middle] < code:
            low = middle + 1
        else:
            high = middle
    return -1


@kernel(record(Layouts), INT, ints(1), ints(2), ints(2))
def find_own_cells(layouts: Layouts, n_dense: int, groups: Ints, codes: Ints, cells: Ints) -> None:
    """cells (slots, rows) from codes (categoricals, rows). -1 where the group lacks a level. O(rows x slots)."""
    arena = new_arena()
    own = zero_ints(arena, len(codes))
    for i in range(len(groups)):
        g = groups[i]
        if g < 0:
            continue
        for c in range(len(codes)):
            own[c] = _own_code(layouts, g, c, codes[c, i])
        first = n_dense
        for s in range(len(cells)):
            cell = first
            stride = 1
            is_known = True
            for c in range(len(codes)):
                if layouts.in_slot[s, c]:
                    cell += stride * own[c]
                    stride *= layouts.level_counts[g, c]
                    is_known &= own[c] >= 0
            cells[s, i] = cell if is_known else -1
            first += stride
    release(arena)


def _coming_group(groups: Array, i: Value) -> Value:
    """Shuffled rows would each wait for their group's numbers, unless those are fetched ahead."""
    return larger(groups[smaller(i + _ROWS_AHEAD, groups.shape[0] - 1)], 0)


@routine()
def _prefetch_columns(groups: Array, i: Value, shift: Array, by_column: Array, column_starts: Array) -> None:
    """Ask for the shifts of a row that is soon to come, and for what its group has for each dense column."""
    coming = _coming_group(groups, i)
    for numbers in shift.at(coming, 0), by_column.at(0) + 8 * column_starts[coming]:
        prefetch(numbers)
        prefetch(numbers + 8 * (shift.shape[1] - 1))


@routine()
def _fit_few(rows: GroupedRows, first: Value, models: tuple[Array, Array, Array], target: Value, out: Array) -> None:
    """`fit_rows` for _AT_ONCE rows, which share the loop over the columns. Past the end, the last row is repeated."""
    groups, values, cells, multipliers = cast(Any, rows)
    shift, column_starts, weights = models
    places = [smaller(first + k, groups.shape[0] - 1) for k in range(_AT_ONCE)]
    for i in places:
        _prefetch_columns(groups, i, shift, weights, column_starts)

    owners = [larger(groups[i], 0) for i in places]
    starts = [column_starts[g] for g in owners]
    sums = [Variable(0.0) for _ in places]
    with loop(shift.shape[1]) as j:
        for i, g, start, fitted in zip(places, owners, starts, sums, strict=True):
            fitted.value = multiply_add(weights[start + j], values[j, i] - shift[g, j], fitted.value)
    with loop(cells.shape[0]) as s:
        for i, start, fitted in zip(places, starts, sums, strict=True):
            with when((cells[s, i] >= 0) & (groups[i] >= 0)):
                fitted.value = multiply_add(weights[start + cells[s, i]], values[multipliers[s], i], fitted.value)

    for i, g, total in zip(places, owners, sums, strict=True):
        shifted = where(groups[i] >= 0, total.value, math.nan)
        out[0, i] = shifted + shift[g, target]
        out[1, i] = (values[target, i] - shift[g, target]) - shifted


@kernel(record(GroupedRows), floats(2), ints(1), floats(1), INT, floats(2))
def fit_rows(rows: GroupedRows, shift: Floats, column_starts: Ints, weights: Floats, target: int, out: Floats) -> None:
    """out[0] = each row's fitted target, and out[1] its residual; NaN where it is passed over. O(rows x inputs)."""
    for first in range(0, len(rows.groups), _AT_ONCE):
        _fit_few(rows, first, (shift, column_starts, weights), target, out)


@routine()
def prefetch_group(groups: Array, i: Value, numbers: Array, starts: Array) -> None:
    """Ask for the first of numbers[starts[g] : starts[g + 1]], for the group g of a row that is soon to come."""
    coming = _coming_group(groups, i)
    count = smaller(starts[coming + 1] - starts[coming], _MOST_PREFETCHED)
    with loop((count + 14) // 8) as line:
        prefetch(numbers.at(0) + 8 * starts[coming] + CACHE_LINE * line)


class _Combination(NamedTuple):
    """The sum over j < count of times[j] * forms[starts[j] :][:size]."""

    forms: Any
    starts: Any
    times: Any
    count: Any
    size: Any


@routine(PAIR)
def _combine(terms: _Combination, rank: Value, out: Array, i: Value) -> Pair:
    """Put it in out[i], padded with zeros. Returns the sum of the squares of its first `rank`, and that of the rest."""
    leverage = Variable(constant(0.0))
    breach = Variable(constant(0.0))
    for step in padded_steps(terms.size):
        total = Variable(constant(0.0))
        with loop(terms.count) as j:
            form = step.load(terms.forms.at(0) + 8 * terms.starts[j])
            total.value = multiply_add(terms.times[j], form, total.value)
        results = where(first_lanes(terms.size - step.index), total.value, 0.0)
        step.store(out.at(i, 0), results)
        is_estimable = first_lanes(rank - step.index)
        leverage.value += where(is_estimable, results * results, 0.0)
        breach.value += where(is_estimable, 0.0, results * results)
    sums = lane_sums([leverage.value, breach.value])
    return sums.lane(0), sums.lane(1)


@kernel(record(GroupedRows), floats(2), ints(1), ints(1), record(Whitening), ints(2), floats(2), floats(2))
def whiten_rows(
    rows: GroupedRows,
    shift: Floats,
    column_starts: Ints,
    entries: Ints,
    whitening: Whitening,
    shapes: Ints,
    whitened: Floats,
    lengths: Floats,
) -> None:
    """whitened[i, :p] = the shifted row i times its group's forms. O(rows x inputs x p).

    `entries` has the coefficient of each column of the layouts, or -1; and `shapes` each group's rank and p.
    lengths[0] is the sum of the squares of the first `rank` results, and lengths[1] that of the others.
    The rows of `whitened` are padded to whole vectors, and the forms by one.
    """
    groups, values, cells, multipliers = rows
    n_dense = shift.shape[1]
    arena = new_arena()
    starts = zero_ints(arena, n_dense + len(cells))
    times = zero_vector(arena, n_dense + len(cells))
    for i in range(len(groups)):
        prefetch_group(groups, i, whitening.forms, whitening.starts)
        _prefetch_columns(groups, i, shift, entries, column_starts)
        lengths[0, i] = 0.0
        lengths[1, i] = 0.0
        g = groups[i]
        if g < 0:
            continue
        size = shapes[g, 1]
        own_entries = entries[column_starts[g] :]
        own_shift = shift[g]
        first_form = whitening.starts[g]
        count = 0
        for j in range(n_dense):
            if own_entries[j] >= 0:
                times[count] = values[j, i] - own_shift[j]
                starts[count] = first_form + size * own_entries[j]
                count += 1
        for s in range(len(cells)):
            if cells[s, i] >= 0 and own_entries[cells[s, i]] >= 0:
                times[count] = values[multipliers[s], i]
                starts[count] = first_form + size * own_entries[cells[s, i]]
                count += 1
        terms = _Combination(whitening.forms, starts, times, count, size)
        lengths[0, i], lengths[1, i] = _combine(terms, shapes[g, 0], whitened, i)
    release(arena)


class Amounts(NamedTuple):
    """What each of some rows adds to a fit. The weights, or the copies, are empty where each is 1."""

    residuals: Floats1
    weights: Floats1
    copies: Floats1
    witnesses: Floats1  # the values that show whether rows have changed places


@kernel(ints(1), ints(1), record(Amounts), ints(2), floats(1))
def note_rows(codes: Ints, groups: Ints, amounts: Amounts, seen: Ints, rss: Floats) -> None:
    """Add rows, in their order, to seen[code] and rss[code], as a fit's tally would. O(rows).

    A row whose code is -1 is in no group. One whose group is -1 takes a position, but is not used.
    """
    for i in range(len(codes)):
        code = codes[i]
        if code < 0:
            continue
        if groups[i] >= 0:
            copies = amounts.copies[i] if len(amounts.copies) else 1.0
            weight = amounts.weights[i] if len(amounts.weights) else 1.0
            bits = np.float64(amounts.witnesses[i]).view(np.int64)
            seen[code, N_USED] += 1
            seen[code, N_OBSERVATIONS] += int(copies)
            seen[code, ORDER_HASH] += hash_of_bits(bits) * seen[code, POWER]
            rss[code] += copies * weight * amounts.residuals[i] * amounts.residuals[i]
        seen[code, POWER] *= FINGERPRINT_BASE


@kernel(floats(1), ints(1), floats(2), INT, floats(2))
def evaluate_splines(x: Floats, groups: Ints, knots: Floats, degree: int, out: Floats) -> None:
    """out[:, i] = the B-splines at x[i] on the knots of its group, by de Boor's recurrence. O(rows x degree²).

    Each row of `knots` has its ends degree + 1 times. The end pieces go on beyond them. `out` starts at zero.
    """
    for i in range(len(x)):
        own = knots[groups[i]]
        if not (abs(x[i]) < math.inf and own[0] < own[-1]):
            for j in range(len(out)):
                out[j, i] = math.nan
            continue
        piece = degree
        for j in range(degree + 1, len(out)):
            if own[j] < own[j + 1] and (own[j] <= x[i] or own[piece] == own[piece + 1]):
                piece = j
        out[piece, i] = 1.0
        for order in range(1, degree + 1):
            for j in range(piece - order + 1, piece + 1):
                share = out[j, i] / (own[j + order] - own[j])
                out[j - 1, i] += share * (own[j + order] - x[i])
                out[j, i] = share * (x[i] - own[j])
