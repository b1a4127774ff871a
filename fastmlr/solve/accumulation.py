"""The one map-and-merge: a cross-product for each slice on some thread or worker, added up in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

from fastmlr.data.batches import Batch
from fastmlr.design.spec import Design
from fastmlr.solve import faults
from fastmlr.solve.cross_product import CrossProduct, has_many_levels, zero_products
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import BatchReader, KernelInput
from fastmlr.solve.rows import CountedBatches, Rows
from fastmlr.solve.running_total import in_levels_of, merged, plus
from fastmlr.solve.slices import Slice, cut, only_slice
from fastmlr.solve.tally import zero_tallies
from fastmlr.threads import ordered_map
from fastmlr_kernels import gram
from fastmlr_kernels.blocks import END, START
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.tally import Products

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
    return _of_input(rows, rows.reader.kernel_input(rows.start, rows.stop), doubled)


def _of_input(rows: Slice, given: KernelInput, doubled: bool) -> CrossProduct:
    products = _products(rows.reader.plan.design, given, rows.as_segments(), doubled)
    cross = CrossProduct.of_only_set(products, given.levels, rows.n_rows, doubled)
    fault = cross.tally.fault
    if fault is not None:
        raise faults.explain(rows.reader, fault, rows.reader.origin + fault.row)
    return cross


def _begun(rows: Slice, doubled: bool) -> Callable[[], CrossProduct]:
    """A call that gives `of_slice`. One of many levels is left until its merge, so that only one is held at a time."""
    given = rows.reader.kernel_input(rows.start, rows.stop)
    if has_many_levels(given.levels) and rows.n_rows < _ROWS_PER_COLUMN * given.width:
        return lambda: _of_input(rows, given, doubled)
    cross = _of_input(rows, given, doubled)
    return lambda: cross


def of_batches(
    plan: ReadingPlan, removed: Ints, doubled: bool, batches: Iterable[Batch], threads: int | None, origin: int = 0
) -> CrossProduct | None:
    """None if there are no rows to read. Its `n_rows` leaves out any that the source passed over."""
    only = only_slice(plan, batches, removed, origin)
    if only is not None:
        return of_slice(only, doubled)
    slices = cut(plan, batches, removed, origin=origin)
    begun = ordered_map(lambda rows: _begun(rows, doubled), slices, threads)
    return merged((finish() for finish in begun), plan.design)


def of_rows(plan: ReadingPlan, rows: Rows, doubled: bool, threads: int | None) -> CrossProduct:
    """Each part of the rows is read where it lies."""
    read = _of_one_source if len(rows.sources) == 1 else _of_several_sources
    cross, n_rows = read(plan, rows, doubled, threads)
    if cross is None:
        raise faults.no_rows(plan.design.rules, n_rows)
    return cross._replace(n_rows=n_rows, tally=cross.tally.with_removed(len(rows.removed)))


def _of_one_source(
    plan: ReadingPlan, rows: Rows, doubled: bool, threads: int | None
) -> tuple[CrossProduct | None, int]:
    task = functools.partial(of_batches, plan, rows.removed, doubled)
    n_rows = 0

    def in_their_places() -> Iterator[CrossProduct]:
        nonlocal n_rows
        for part in rows.map_parts(plan.design, task, threads):
            n_rows += part.n_rows
            if part.result is not None:
                yield part.result._replace(tally=part.result.tally.moved(part.origin))

    cross = merged(in_their_places(), plan.design)
    return cross, n_rows


def _of_several_sources(
    plan: ReadingPlan, rows: Rows, doubled: bool, threads: int | None
) -> tuple[CrossProduct | None, int]:
    """Each may give a level another type, so each is summed alone before its levels are matched."""
    total = None
    n_rows = 0
    for batches in map(CountedBatches, rows.batches_by_source(plan.design, threads)):
        cross = of_batches(plan, rows.removed, doubled, batches, threads, n_rows)
        n_rows += batches.n_rows
        if total is None:
            total = cross
        elif cross is not None:
            total = plus(total, [in_levels_of(total.levels, cross)], plan.design)
    return total, n_rows
