"""The one map-and-merge: a cross-product for each slice on some thread or worker, added up in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.matching import matched
from fastmlr.design.spec import Design, Levels
from fastmlr.solve import faults
from fastmlr.solve.cross_product import CrossProduct, has_many_levels, zero_products
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import BatchReader, KernelInput
from fastmlr.solve.rows import Rows
from fastmlr.solve.running_total import RunningTotal, in_levels_of, merged, plus
from fastmlr.solve.slices import Slice, cut, only_slice
from fastmlr.solve.summing import Matched, Summing, sum_rows
from fastmlr.solve.tally import Tally, zero_tallies
from fastmlr.threads import ordered_map
from fastmlr_kernels import gram
from fastmlr_kernels.blocks import END, START
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.tally import Products

_MOST_STACKED = 1 << 20  # entries of cross-products that are held at once
_ROWS_PER_COLUMN = 100  # with fewer, a slice of many levels takes longer to allocate and merge than to read


def _products(design: Design, given: KernelInput, segments: Ints, doubled: bool) -> Products:
    tallies = zero_tallies(len(segments), len(design.inputs))
    products = zero_products(tallies, len(design.dense), given.width, given.levels)
    gram.accumulate(given.rows, segments, doubled, products)
    return products


def of_segments(reader: BatchReader, segments: Ints, doubled: bool) -> CrossProduct:
    """A stack, with a set for each of some consecutive segments of a batch. Its tally tells of any faults."""
    given = reader.kernel_input(segments.item(0, START), segments.item(-1, END))
    products = _products(reader.plan.design, given, segments, doubled)
    return CrossProduct.of_stack(products, given.levels, segments[:, END] - segments[:, START], doubled)


def of_slice(rows: Slice, doubled: bool) -> CrossProduct:
    return of_input(rows, rows.reader.kernel_input(rows.start, rows.stop), doubled)


def of_input(rows: Slice, given: KernelInput, doubled: bool) -> CrossProduct:
    """As `of_slice`, for a caller that has another use for the slice's kernel input."""
    products = _products(rows.reader.plan.design, given, rows.as_segments(), doubled)
    cross = CrossProduct.of_only_set(products, given.levels, rows.n_rows, doubled)
    _require_no_fault(rows.reader, cross.tally)
    return cross


def _require_no_fault(reader: BatchReader, tally: Tally) -> None:
    fault = tally.fault
    if fault is not None:
        raise faults.explain(reader, fault, reader.origin + fault.row)


def _in_one_stack(slices: list[Slice], doubled: bool, threads: int | None) -> CrossProduct | None:
    """The sum of a batch's slices, with the Python done once for all, since it holds the GIL. None if it cannot be."""
    reader = slices[0].reader
    design = reader.plan.design
    if not reader.reads_all_in_place or len(slices) * len(design.dense) ** 2 > _MOST_STACKED:
        return None
    given = reader.kernel_input(0, reader.batch.n_rows)
    if len(slices) * given.width**2 > _MOST_STACKED:  # with the levels, which only now are known
        return None
    segments = np.array([[reader.origin, rows.start, rows.stop] for rows in slices])
    tally = Tally.zeros(len(slices), len(design.inputs))
    n_rows = segments[:, END] - segments[:, START]
    stack = CrossProduct.zeros(tally, len(design.dense), given.width, given.levels, n_rows, doubled)
    calls = [(segments[k : k + 1], stack.of_set(slice(k, k + 1)).for_kernels()) for k in range(len(slices))]

    def fill(call: tuple[Ints, Products]) -> None:
        own_segment, own_products = call
        gram.accumulate(given.rows, own_segment, doubled, own_products)

    list(ordered_map(fill, calls, threads))
    for k in stack.tally.faulty_sets:
        _require_no_fault(reader, stack.tally.of_set(k))
    total = RunningTotal(design)
    total.add_stack(stack, np.zeros(len(slices), np.int64))
    return total.frozen()


def _begun(rows: Slice, doubled: bool) -> Callable[[], CrossProduct]:
    """A call that gives `of_slice`. One of many levels is left until its merge, so that only one is held at a time."""
    given = rows.reader.kernel_input(rows.start, rows.stop)
    if has_many_levels(given.levels) and rows.n_rows < _ROWS_PER_COLUMN * given.width:
        return lambda: of_input(rows, given, doubled)
    cross = of_input(rows, given, doubled)
    return lambda: cross


def of_batches(
    plan: ReadingPlan, removed: Ints, doubled: bool, batches: Iterable[Batch], threads: int | None, origin: int = 0
) -> CrossProduct | None:
    """None if there are no rows to read. Its `n_rows` leaves out any that the source passed over."""
    only = only_slice(plan, batches, removed, origin)
    if only is not None:
        return of_slice(only, doubled)
    slices: Iterable[Slice] = cut(plan, batches, removed, origin=origin)
    if isinstance(batches, tuple) and len(batches) == 1 and batches[0].n_rows:
        slices = list(slices)
        total = _in_one_stack(slices, doubled, threads)
        if total is not None:
            return total
    begun = ordered_map(lambda rows: _begun(rows, doubled), slices, threads)
    return merged((finish() for finish in begun), plan.design)


def moved(cross: CrossProduct, origin: int) -> CrossProduct:
    """The same rows, whose positions counted from 0, but which begin here."""
    return cross._replace(tally=cross.tally.moved(origin))


def as_whole(cross: CrossProduct, n_rows: int, rows: Rows) -> CrossProduct:
    """The sum of all these rows, with the counts that no part of them knows."""
    return cross._replace(n_rows=n_rows, tally=cross.tally.with_removed(len(rows.removed)))


def adds_lookalikes(before: Levels, more: Levels) -> bool:
    """Whether any of `more`, which have been matched, is a new level that resembles an earlier one."""
    for known, own in zip(before, more, strict=True):
        new = [label for label in own if label not in known]
        if new and matched(new, known) != new:
            return True
    return False


def of_sources(parts: Iterable[CrossProduct], design: Design, earlier: CrossProduct | None) -> Matched[CrossProduct]:
    """The sum of one part from each source. An `earlier` sum of the same rows has every level that is to come."""
    total = None
    has_lookalikes = False
    for part in parts:
        if total is None:
            total = part
            continue
        part = in_levels_of(total.levels if earlier is None else earlier.levels, part)
        has_lookalikes |= adds_lookalikes(total.levels, part.levels)
        total = plus(total, [part], design)
    return Matched(total, has_lookalikes)


def of_rows(plan: ReadingPlan, rows: Rows, doubled: bool, threads: int | None) -> CrossProduct:
    """Each part of the rows is read where it lies."""
    task = functools.partial(of_batches, plan, rows.removed, doubled)
    cross, n_rows = sum_rows(Summing(task, moved, merged, of_sources), plan.design, rows, threads)
    return as_whole(cross, n_rows, rows)
