"""The rows of a fit, and the one way of running a task over them: here, or on workers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from fastmlr.data.batches import Batch
from fastmlr.data.sources import Source
from fastmlr.design.spec import Design
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.progress import Progress
from fastmlr.solve.reading import NO_POSITIONS
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Ints

Result = TypeVar("Result")
Task = Callable[[Iterable[Batch], int | None], Result]  # given the batches, and how many threads it may use

_PART_ROWS = 1 << 19
_LARGEST_PART = 1 << 22  # a thread cannot be interrupted within a part


class Part(NamedTuple, Generic[Result]):
    """What a task made of some consecutive rows, whose positions it counted from 0."""

    result: Result
    n_rows: int
    origin: int = 0  # the true position of the first


class CountedBatches:
    """Batches that count their rows as they go by, with any that the source passed over."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = batches
        self.n_rows = 0

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._batches:
            self.n_rows += batch.n_skipped + batch.n_rows
            yield batch


def _counting(task: Task[Result], batches: Iterable[Batch], threads: int | None) -> Part[Result]:
    counted = CountedBatches(batches)
    result = task(counted, threads)
    return Part(result, counted.n_rows)


def _with_progress(batches: Iterable[Batch], n_rows: int | None) -> Iterator[Batch]:
    counted = CountedBatches(batches)
    with Progress("Reading", "rows", n_rows) as progress:
        for batch in counted:
            yield batch
            progress.update(counted.n_rows)


def _columns_to_read(design: Design, also: tuple[str, ...]) -> tuple[tuple[str, ...], frozenset[str]]:
    """The names, and those of them that are wanted only as categories."""
    more = tuple(name for name in also if name not in design.columns)
    return design.columns + more, design.labels.union(more)


class Rows(NamedTuple):
    """Sources laid end to end, less some positions."""

    sources: tuple[Source, ...]
    removed: Ints = NO_POSITIONS  # sorted

    @property
    def can_be_read_again(self) -> bool:
        return bool(self.sources) and not any(source.traits.one_shot for source in self.sources)

    @property
    def is_quick_to_read(self) -> bool:
        return self.can_be_read_again and all(source.traits.is_quick_to_read for source in self.sources)

    @property
    def keeps_order(self) -> bool:
        """Whether each reading is sure to give the rows in the same order, unless they are changed."""
        return all(source.traits.keeps_order for source in self.sources)

    def require_readable(self) -> None:
        if not self.sources:
            raise RowsUnavailableError(
                "This needs the rows of the fit, which are not saved with a model, nor kept for a fold."
            )
        if not self.can_be_read_again:
            raise RowsUnavailableError(
                "This needs the rows of the fit, which were a stream that can be read only once."
            )

    def batches_by_source(
        self, design: Design, threads: int | None = None, also: tuple[str, ...] = ()
    ) -> Iterator[Iterable[Batch]]:
        """The design's columns, and `also` some more as categories, read here."""
        names, labels = _columns_to_read(design, also)
        for source in self.sources:
            batches = design.rules.narrowed(source, design.kinds).scan(names, labels, threads)[1]
            yield batches if source.traits.in_memory else _with_progress(batches, source.traits.n_rows)
            labels |= design.labels_elsewhere

    def batches(self, design: Design, threads: int | None = None, also: tuple[str, ...] = ()) -> Iterator[Batch]:
        return itertools.chain.from_iterable(self.batches_by_source(design, threads, also))

    def map_parts(
        self, design: Design, task: Task[Result], threads: int | None, also: tuple[str, ...] = ()
    ) -> Iterator[Part[Result]]:
        """task(batches, threads) for each part of the rows, in order. Remote parts stay where they are."""
        origin = 0
        for part in self._each_part(design, functools.partial(_counting, task), threads, also):
            yield Part(part.result, part.n_rows, origin)
            origin += part.n_rows

    def _each_part(
        self, design: Design, task: Task[Part[Result]], threads: int | None, also: tuple[str, ...]
    ) -> Iterable[Part[Result]]:
        # A part does not know its positions, so it cannot leave out removed ones.
        if len(self.sources) == 1 and len(self.removed) == 0:
            source = design.rules.narrowed(self.sources[0], design.kinds)
            if source.traits.is_remote:
                return source.map(*_columns_to_read(design, also), task, threads)
            largest_part = source.traits.largest_part or 0
            if 0 < largest_part <= _LARGEST_PART and largest_part != source.traits.n_rows:
                parts = source.parts(_PART_ROWS)
                if len(parts) > 2:
                    return self._a_part_a_thread(parts, design, task, threads, also)
        return [task(self.batches(design, threads, also), threads)]

    def _a_part_a_thread(
        self, parts: list[Source], design: Design, task: Task[Part[Result]], threads: int | None, also: tuple[str, ...]
    ) -> Iterator[Part[Result]]:
        """Each thread decodes what it then computes on, so neither waits for the other."""
        names, labels = _columns_to_read(design, also)
        n_done = 0
        try:
            with Progress("Reading", "rows", self.sources[0].traits.n_rows) as progress:
                for part in ordered_map(lambda source: task(source.scan(names, labels, 1)[1], 1), parts, threads):
                    n_done += part.n_rows
                    progress.update(n_done)
                    yield part
        except DataError:
            task(self.batches(design, threads, also), threads)  # to meet the fault again, knowing its row
            raise


NO_ROWS = Rows(())
