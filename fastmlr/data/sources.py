"""What every source of rows offers."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column, Kind
from fastmlr.data.labels import Label
from fastmlr.data.rare_types import as_common
from fastmlr.data.schemas import kind_of_field, pandas_notes
from fastmlr.errors import DataError, closest, listing

Scan = tuple[tuple[Kind, ...], Iterable[Batch]]
Result = TypeVar("Result")
Task: TypeAlias = Callable[[Iterable[Batch], int | None], Result]  # takes batches, and a number of threads
# Given [least, greatest] of each column whose bounds are known: whether any of those rows might be wanted.
MayHold: TypeAlias = Callable[[Mapping[str, Column]], bool]

NO_LABELS: frozenset[str] = frozenset()
STREAM_BATCH_ROWS = 1 << 17


@functools.lru_cache(maxsize=64)
def places_of(wanted: tuple[str, ...], names: tuple[str, ...]) -> dict[str, int]:
    """Where each wanted column is among the names."""
    places = dict(zip(names, range(len(names)), strict=True))
    if len(places) == len(names) and all(map(places.__contains__, wanted)):  # a small call would feel the counting
        return {name: places[name] for name in wanted}
    counts = Counter(names)
    for name in wanted:
        if counts[name] > 1:
            raise DataError(f"The data has {counts[name]} columns named {name!r}.")
        if not counts[name]:
            meant = closest(name, names)
            hint = f"Did you mean {meant!r}?" if meant else f"It has {listing(names)}."
            raise DataError(f"The data has no column {name!r}. {hint}")
    return {name: places[name] for name in wanted}


class Traits(NamedTuple):
    """What a source can do. A source that wraps another starts from that one's, with `_replace`."""

    in_memory: bool = False
    is_quick_to_read: bool = False  # another pass would hardly be noticed
    is_text: bool = False  # its cells are parsed, which costs far more than fitting them
    is_remote: bool = False  # `map` runs its tasks on workers
    one_shot: bool = False  # it can be read only once
    repeats_reliably: bool = True  # a second read should give the same rows, in some order
    keeps_order: bool = True  # and in the same order. If false it often does, so a pass can try and then check
    order_advice: str = ""  # a sentence on how to make it keep its order
    n_rows: int | None = None  # where known without reading
    largest_part: int | None = None  # the most rows that cannot be read apart, where known


IN_MEMORY = Traits(in_memory=True, is_quick_to_read=True)


class Source(ABC):
    """Where a model's rows come from."""

    names: tuple[str, ...]
    index: tuple[str, ...] = ()  # columns that `.` leaves out
    traits: Traits = Traits()

    @abstractmethod
    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        """The kinds of these columns, and their rows. A stream is not consumed until they are iterated.

        `labels` are wanted only as categories, which matters to a file that declares no types.
        """

    def map(
        self, names: tuple[str, ...], labels: frozenset[str], task: Task[Result], threads: int | None
    ) -> Iterable[Result]:
        """task(batches, threads) for each part of the rows, wherever that part is."""
        _, batches = self.scan(names, labels, threads)
        return [task(batches, threads)]

    def tables(self) -> Iterator[pa.Table]:
        """Every column of a file, to be written out again."""
        raise NotImplementedError

    def parts(self, rows_each: int) -> list[Source]:
        """The same rows as sources that can be read apart."""
        return [self]

    def beside_levels(self, known: Mapping[str, Iterable[Label]]) -> Source:
        """The same source, for rows that will join others whose columns have these levels.

        A typed file's spellings must then agree with those too.
        """
        return self

    def skipping(self, may_hold: MayHold) -> Source:
        """The same source, but free to pass over rows whose bounds fail `may_hold`, and count them in `n_skipped`.

        The bounds take no account of missing values.
        """
        return self


class Skipped(NamedTuple):
    """Stands among record batches for rows that were passed over."""

    n_rows: int


def table_batch(table: pa.Table, names: tuple[str, ...], n_skipped: int = 0) -> Batch:
    return Batch({name: as_common(name, table.column(name)) for name in names}, table.num_rows, n_skipped)


class ArrowSource(Source):
    """A source with a known schema that yields Arrow record batches."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.notes = pandas_notes(schema)
        self.names = tuple(schema.names)
        self.index = self.notes.index_columns

    @abstractmethod
    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterable[pa.RecordBatch | Skipped]:
        """Batches of just these columns."""

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places = places_of(names, self.names)
        kinds = tuple(kind_of_field(self.schema.field(place), self.notes) for place in places.values())
        return kinds, self._regrouped(names, threads)

    def _regrouped(self, names: tuple[str, ...], threads: int | None) -> Iterator[Batch]:
        """Small record batches are joined, so that each batch is worth the cost of starting on it."""
        enough_rows = min(STREAM_BATCH_ROWS, 8 * STREAM_BATCH_ROWS / (len(names) + 1))
        held: list[pa.RecordBatch] = []
        n_held = 0
        n_skipped = 0
        for piece in self.record_batches(names, threads):
            if held and isinstance(piece, Skipped):
                yield table_batch(pa.Table.from_batches(held), names, n_skipped)
                held = []
                n_held = n_skipped = 0
            if isinstance(piece, Skipped):
                n_skipped += piece.n_rows
                continue
            held.append(piece)
            n_held += piece.num_rows
            if n_held >= enough_rows:
                yield table_batch(pa.Table.from_batches(held), names, n_skipped)
                held = []
                n_held = n_skipped = 0
        if held:
            yield table_batch(pa.Table.from_batches(held), names, n_skipped)
        elif n_skipped:
            yield table_batch(pa.Table.from_batches([], self.schema), names, n_skipped)
