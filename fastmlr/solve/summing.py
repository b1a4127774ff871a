"""The one walk that sums a fit's rows, over the parts of a source or over several sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

from fastmlr.data.batches import Batch
from fastmlr.design.spec import Design
from fastmlr.solve import faults
from fastmlr.solve.rows import CountedBatches, Rows

Sum = TypeVar("Sum")
SomeSum = TypeVar("SomeSum", covariant=True)


class SumOfBatches(Protocol[SomeSum]):
    def __call__(self, batches: Iterable[Batch], threads: int | None, origin: int = 0) -> SomeSum | None:
        """None if there are no rows. The first is at position `origin`."""


class Matched(NamedTuple, Generic[Sum]):
    """The sum of several sources, whose levels were matched."""

    total: Sum | None
    has_lookalikes: bool  # a source brought a level that, on its own, would have been taken for an earlier one


class Summing(NamedTuple, Generic[Sum]):
    """How to make and merge one kind of sum.

    Attributes:
        moved: A sum whose positions counted from 0, for rows that begin at another.
        of_parts: Merges those of one source.
        of_sources: Merges those of different sources, whose levels may be given in an earlier sum of the same rows.
    """

    of_batches: SumOfBatches[Sum]
    moved: Callable[[Sum, int], Sum]
    of_parts: Callable[[Iterable[Sum], Design], Sum | None]
    of_sources: Callable[[Iterable[Sum], Design, Sum | None], Matched[Sum]]


class Summed(NamedTuple, Generic[Sum]):
    total: Sum
    n_rows: int  # with any that were passed over


def sum_rows(summing: Summing[Sum], design: Design, rows: Rows, threads: int | None) -> Summed[Sum]:
    """Each part of the rows is read where it lies."""
    n_rows = 0

    def each_part() -> Iterator[Sum]:
        nonlocal n_rows
        for part in rows.map_parts(design, summing.of_batches, threads):
            n_rows += part.n_rows
            if part.result is not None:
                yield summing.moved(part.result, part.origin)

    def each_source() -> Iterator[Sum]:
        """Each may give a level another type, so each is summed alone before its levels are matched."""
        nonlocal n_rows
        n_rows = 0
        for batches in map(CountedBatches, rows.batches_by_source(design, threads)):
            own = summing.of_batches(batches, threads, n_rows)
            n_rows += batches.n_rows
            if own is not None:
                yield own

    if len(rows.sources) == 1:
        total = summing.of_parts(each_part(), design)
    else:
        total, has_lookalikes = summing.of_sources(each_source(), design, None)
        if has_lookalikes:  # an earlier source's "a " may have been taken for "a", before both were known
            total, _ = summing.of_sources(each_source(), design, total)
    if total is None:
        raise faults.no_rows(design.rules, n_rows)
    return Summed(total, n_rows)
