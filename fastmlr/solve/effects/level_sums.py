"""The pass of a fit with absorbed effects: the cross-product, each level's sums, and the combinations of levels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.identifiers import EVERY_ROW
from fastmlr.design.spec import Design, Levels
from fastmlr.errors import DataError
from fastmlr.solve import accumulation
from fastmlr.solve.cross_product import MAX_BYTES, CrossProduct
from fastmlr.solve.effects.grouping import Grouping, keys_in, with_room
from fastmlr.solve.effects.links import EACH_ONE, Combinations, LinkList
from fastmlr.solve.forms import ROOT_WEIGHTS, Forms, evaluate_input
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import NO_POSITIONS, KernelInput
from fastmlr.solve.rows import CountedBatches, Rows
from fastmlr.solve.running_total import RunningTotal, in_levels_of, joined_levels, places_among
from fastmlr.solve.slices import Slice, cut
from fastmlr.solve.summing import Matched, Summing, sum_rows
from fastmlr.solve.tally import Tally
from fastmlr.threads import ordered_map
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.effects.links import renumber
from fastmlr_kernels.effects.sums import OBSERVATIONS, WEIGHT, LevelsOfRows, add_levels, sum_by_level
from fastmlr_kernels.effects.tables import GROUP
from fastmlr_kernels.identifiers import Flags
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.tally import TallyArrays

MOST_LEVELS = 20_000_000  # of one factor
_SLICE_BYTES = 1 << 27  # that a slice's sums could take if each row were a level


class LevelSums(NamedTuple):
    """All that absorbed effects need of some rows.

    Attributes:
        cross: Their cross-product, in doubled precision. The sums have the columns of its layout.
        groupings: The levels of each absorbed factor.
        sums: For each factor, the kernels' doubled table of its levels' observations and unshifted sums.
        combinations: Those of the factors' levels, in parts. There are none for a single factor.
    """

    cross: CrossProduct
    groupings: list[Grouping]
    sums: list[Floats]
    combinations: list[Combinations]

    def moved(self, origin: int) -> LevelSums:
        return self._replace(cross=accumulation.moved(self.cross, origin))

    def with_columns_joined(self, cross: CrossProduct, places: Ints) -> LevelSums:
        """For a cross-product in which each column of this one was added to that at its place."""
        targets = np.append(OBSERVATIONS, WEIGHT + places).astype(np.int32)
        tables = []
        for table in self.sums:
            by_column = table_of(unpadded(table, len(places)).transpose(2, 1, 0))
            joined = np.zeros((WEIGHT + cross.width, *by_column.shape[1:]))
            add_levels(joined, targets, by_column)
            tables.append(table_of(joined[:, :, : len(table)].transpose(2, 1, 0)))
        return self._replace(cross=cross, sums=tables)


def padded_width(layout_width: int) -> int:
    return GROUP * math.ceil((WEIGHT + layout_width) / GROUP)


def unpadded(table: Floats, layout_width: int) -> Floats:
    """(levels, 2, 1 + layout_width): the high and low parts of each level's observations, and of its sums."""
    return table[:, :, : WEIGHT + layout_width]


def table_of(sums: Floats) -> Floats:
    """The inverse of `unpadded`."""
    table = np.zeros((*sums.shape[:2], padded_width(sums.shape[2] - WEIGHT)))
    table[:, :, : sums.shape[2]] = sums
    return table


def _require_room(design: Design, groupings: list[Grouping], layout_width: int) -> None:
    sizes = list(map(len, groupings))
    largest = design.formula.absorbed_labels[int(np.argmax(sizes))]
    if max(sizes) > MOST_LEVELS:
        raise DataError(f"The absorbed factor {largest!r} has over {MOST_LEVELS:,} levels, which is the limit.")
    if 16 * sum(sizes) * layout_width > MAX_BYTES:
        raise DataError(
            f"{sum(sizes):,} absorbed levels or more, most of them of {largest!r}, with {layout_width:,} columns would "
            f"take over {MAX_BYTES >> 30} GB, which is the limit. Absorb the model's other factors too."
        )


@contextlib.contextmanager
def naming_a_lack_of_memory() -> Iterator[None]:
    """The limits allow more than some machines have."""
    try:
        yield
    except MemoryError:
        raise DataError(
            "There is not enough memory for the absorbed effects. Each level takes 16 bytes or more for each column, "
            "and each level of a factor before the | is a column. Absorb those factors too, or fit fewer rows."
        ) from None


def _used_rows(rows: Slice, given: KernelInput, cross: CrossProduct) -> Flags:
    if cross.n_used == rows.n_rows:
        return EVERY_ROW
    forms = Forms(cross.shift, {"nothing": np.zeros(cross.width)}, {})
    return evaluate_input(rows, given, forms).values[forms.places[ROOT_WEIGHTS]] > 0


def of_slice(rows: Slice) -> LevelSums:
    design = rows.reader.plan.design
    given = rows.reader.kernel_input(rows.start, rows.stop)
    cross = accumulation.of_input(rows, given, doubled=True)
    is_used = _used_rows(rows, given, cross)
    groupings = []
    codes = np.empty((len(design.formula.absorbed), rows.n_rows), np.int32)
    for variables, out in zip(design.formula.absorbed, codes, strict=True):
        groupings.append(Grouping(len(variables)))
        out[:] = groupings[-1].add([keys_in(rows, each, design, is_used) for each in variables], is_used)

    _require_room(design, groupings, cross.width)
    sizes = np.array(list(map(len, groupings)))
    ends = sizes.cumsum()
    sums = aligned_zeros(ends[-1], 2, padded_width(cross.width))
    has_links = len(groupings) > 1
    weights = np.empty((rows.n_rows, 2)) if has_links and design.rules.amounts else EACH_ONE
    unused_tally = TallyArrays(*Tally.zeros(1, len(design.inputs)).of_set(0))
    sum_by_level(given.rows, cross.shift, unused_tally, LevelsOfRows(codes, ends - sizes, sums, weights))

    links = LinkList()
    if has_links:
        if len(is_used):
            codes = codes.compress(is_used, axis=1)
            weights = weights[is_used] if len(weights) else weights
        links.add(Combinations(codes, weights), sizes.tolist())
    return LevelSums(cross, groupings, np.split(sums, ends[:-1]), links.parts)


def _in_layout(sums: Floats, places: Ints, width: int, n_levels: int) -> Floats:
    """A table with its columns of the layout at these places of another."""
    if sums.shape[2] == padded_width(width) and (places == np.arange(len(places))).all():
        return sums
    sums = sums[:n_levels]
    wider = np.zeros((n_levels, 2, padded_width(width)))
    wider[:, :, :WEIGHT] = sums[:, :, :WEIGHT]
    wider[:, :, WEIGHT + places] = sums[:, :, WEIGHT : WEIGHT + len(places)]
    return wider


class _RunningSums:
    """LevelSums that grow. `frozen` ends it. An `earlier` sum of the same rows has every level that is to come."""

    def __init__(self, design: Design, earlier: LevelSums | None = None) -> None:
        self._design = design
        self._cross = RunningTotal(design)
        self._levels: Levels = tuple({} for _ in design.categoricals)
        self._all_levels = None if earlier is None else earlier.cross.levels
        self._groupings = [Grouping(len(variables)) for variables in design.formula.absorbed]
        if earlier is not None:
            for grouping, known in zip(self._groupings, earlier.groupings, strict=True):
                grouping.expect_levels_of(known)
        width = padded_width(design.layout(self._levels).width)
        self._sums = [np.zeros((len(grouping), 2, width)) for grouping in self._groupings]
        self._links = LinkList()
        self._has_ordinary_lookalikes = False

    @property
    def has_lookalikes(self) -> bool:
        variables = [variable for grouping in self._groupings for variable in grouping.variables]
        return self._has_ordinary_lookalikes or any(variable.has_lookalikes for variable in variables)

    def add(self, part: LevelSums, is_foreign: bool = False) -> None:
        """A foreign part is of another source, which may give a level another type. The part is left as it was."""
        design = self._design
        cross = part.cross
        if is_foreign:
            cross = in_levels_of(self._levels if self._all_levels is None else self._all_levels, cross)
            self._has_ordinary_lookalikes |= accumulation.adds_lookalikes(self._levels, cross.levels)
        self._cross.add(cross)
        levels = joined_levels(self._levels, cross.levels)
        width = design.layout(levels).width
        n_before = list(map(len, self._groupings))
        codes = []
        for known, own in zip(self._groupings, part.groupings, strict=True):
            codes.append(known.add(own.keys(), is_foreign=is_foreign))
        _require_room(design, self._groupings, width)

        old_places = places_among(design, self._levels, levels)
        own_places = places_among(design, cross.levels, levels)
        self._levels = levels
        for factor, grouping in enumerate(self._groupings):
            sums = _in_layout(self._sums[factor], old_places, width, n_before[factor])
            sums = with_room(sums, len(grouping), n_before[factor], most=min(MOST_LEVELS, MAX_BYTES // (16 * width)))
            add_levels(sums, codes[factor], _in_layout(part.sums[factor], own_places, width, len(codes[factor])))
            self._sums[factor] = sums
        for own_levels, weights in part.combinations:
            renumbered = np.empty_like(own_levels)
            for factor, new_codes in enumerate(codes):
                renumber(own_levels[factor], new_codes, renumbered[factor])
            self._links.add(Combinations(renumbered, weights), list(map(len, self._groupings)))

    def frozen(self) -> LevelSums:
        tables = [sums[: len(grouping)] for sums, grouping in zip(self._sums, self._groupings, strict=True)]
        return LevelSums(self._cross.frozen(), self._groupings, tables, self._links.parts)


def merged(parts: Iterable[LevelSums], design: Design) -> LevelSums | None:
    """The sum, taken in order, of parts of one source."""
    parts = iter(parts)
    first = next(parts, None)
    second = next(parts, None)
    if first is None or second is None:
        return first
    total = _RunningSums(design)
    total.add(first)
    total.add(second)
    del first, second
    for part in parts:
        total.add(part)
    return total.frozen()


def _of_sources(parts: Iterable[LevelSums], design: Design, earlier: LevelSums | None) -> Matched[LevelSums]:
    total = _RunningSums(design, earlier)
    n_added = 0
    for part in parts:
        total.add(part, is_foreign=n_added > 0)
        n_added += 1
    return Matched(total.frozen() if n_added else None, total.has_lookalikes)


def _short_enough(slices: Iterable[Slice]) -> Iterator[Slice]:
    for rows in slices:
        design = rows.reader.plan.design
        n_columns = len(design.dense) + 16 * len(design.slots)  # a guess, since the levels are not yet known
        step = max(_SLICE_BYTES // (16 * n_columns), 1)
        n_parts = math.ceil(rows.n_rows / step)
        cuts = np.linspace(rows.start, rows.stop, n_parts + 1).astype(int).tolist()
        for start, stop in itertools.pairwise(cuts):
            yield Slice(rows.reader, start, stop)


def of_batches(
    plan: ReadingPlan, removed: Ints, batches: Iterable[Batch], threads: int | None, origin: int = 0
) -> LevelSums | None:
    """None if there are no rows to read."""
    slices = _short_enough(cut(plan, batches, removed, origin=origin))
    return merged(ordered_map(of_slice, slices, threads), plan.design)


@naming_a_lack_of_memory()
def with_more(
    before: LevelSums, plan: ReadingPlan, batches: CountedBatches, threads: int | None
) -> tuple[LevelSums, bool]:
    """With the rows of another source, whose positions continue the count; and whether those add lookalike levels."""
    more = of_batches(plan, NO_POSITIONS, batches, threads, before.cross.n_rows)
    total, has_lookalikes = _of_sources(filter(None, [before, more]), plan.design, None)
    assert total is not None
    cross = total.cross._replace(n_rows=before.cross.n_rows + batches.n_rows)
    return total._replace(cross=cross), has_lookalikes


@naming_a_lack_of_memory()
def of_rows(plan: ReadingPlan, rows: Rows, threads: int | None) -> LevelSums:
    """Each part of the rows is read where it lies."""
    task = functools.partial(of_batches, plan, rows.removed)
    total, n_rows = sum_rows(Summing(task, LevelSums.moved, merged, _of_sources), plan.design, rows, threads)
    return total._replace(cross=accumulation.as_whole(total.cross, n_rows, rows))
