"""The rows of a fit, and the one way of running a task over them: here, or on workers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from fastmlr.data.batches import Batch
from fastmlr.data.sources import Source
from fastmlr.design.feed import NO_ROWS, Wiring
from fastmlr.design.spec import Design
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.progress import Progress
from fastmlr.solve.slices import Slice, cut
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Ints


class Positioned(Protocol):
    """A summary of some consecutive rows."""

    n_rows: int

    def move_to(self, origin: int) -> None:
        """It was made as if its rows began at position 0, but they begin here."""


Part = TypeVar("Part", bound=Positioned)
Task = Callable[[Iterable[Batch], int | None], Part | None]
_PART_ROWS, _LARGEST_PART = 1 << 19, 1 << 22  # a thread cannot be interrupted within a part


class Rows(NamedTuple):
    """Sources laid end to end, less some positions."""

    sources: tuple[Source, ...]
    removed: Ints = NO_ROWS

    @property
    def can_be_read_again(self) -> bool:
        return bool(self.sources) and not any(source.one_shot for source in self.sources)

    def require_readable(self) -> None:
        if not self.can_be_read_again:
            reason = (
                "were a stream that can be read only once"
                if self.sources
                else "are not saved with a model, nor kept for a fold"
            )
            raise RowsUnavailableError(f"This needs the rows of the fit, which {reason}.")

    def batches(self, design: Design, threads: int | None = None, also: tuple[str, ...] = ()) -> Iterator[Batch]:
        """The design's columns, and `also` some more as categories, read here."""
        names, labels = _wanted(design, also)
        each = zip(
            self.sources, itertools.chain([labels], itertools.repeat(labels | design.labels_elsewhere)), strict=False
        )
        batches = itertools.chain.from_iterable(source.scan(names, own, threads)[1] for source, own in each)
        done = 0
        with Progress("Reading", "rows", self.sources[0].n_rows if len(self.sources) == 1 else None) as progress:
            for batch in batches:
                yield batch
                progress.update(done := done + batch.n_rows)

    def map_batches(
        self,
        design: Design,
        task: Task[Part],
        threads: int | None,
        also: tuple[str, ...] = (),
    ) -> Iterator[Part]:
        """task(batches, threads) for each part of the rows, in order. Remote parts stay where they are."""
        source = self.sources[0] if len(self.sources) == 1 and not len(self.removed) else None
        parts: Iterable[Part | None]
        if source is not None and source.is_remote:
            parts = source.map(*_wanted(design, also), task, threads)
        elif (
            source is not None
            and 0 < (source.largest_part or 0) <= _LARGEST_PART
            and len(own := source.parts(_PART_ROWS)) > 2
        ):
            parts = self._a_part_a_thread(own, design, task, threads, also)
        else:
            parts = [task(self.batches(design, threads, also), threads)]
        origin = 0
        for part in parts:
            if part is not None:
                part.move_to(origin)
                origin += part.n_rows
                yield part

    def _a_part_a_thread(
        self, parts: list[Source], design: Design, task: Task[Part], threads: int | None, also: tuple[str, ...]
    ) -> Iterator[Part | None]:
        """Each thread decodes what it then computes on, so neither waits for the other."""
        done, wanted = 0, _wanted(design, also)
        try:
            with Progress("Reading", "rows", self.sources[0].n_rows) as progress:
                for result in ordered_map(lambda part: task(part.scan(*wanted, 1)[1], 1), parts, threads):
                    progress.update(done := done + (result.n_rows if result else 0))
                    yield result
        except DataError:
            task(self.batches(design, threads, also), threads)  # to meet the fault again, knowing its row
            raise

    def map_parts(
        self,
        wiring: Wiring,
        task: Callable[[Iterable[Slice], int | None], Part | None],
        threads: int | None,
        outputs: int = 0,
    ) -> Iterator[Part]:
        """As `map_batches`, for a task that takes slices."""
        removed = self.removed
        return self.map_batches(
            wiring.design, lambda batches, threads: task(cut(wiring, batches, 0, removed, outputs), threads), threads
        )


def _wanted(design: Design, also: tuple[str, ...]) -> tuple[tuple[str, ...], frozenset[str]]:
    more = tuple(name for name in also if name not in design.columns)
    return design.columns + more, design.labels.union(more)
