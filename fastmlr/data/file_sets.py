"""Many files as one source."""

from __future__ import annotations

import copy
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.buffers import from_numpy, from_texts
from fastmlr.data.columns import Column, Kind, family_of
from fastmlr.data.files import ArrowFile, File, is_quick_to_read
from fastmlr.data.labels import label_text
from fastmlr.data.levels import encode
from fastmlr.data.options import ReadOptions
from fastmlr.data.partitions import Partitions, key_column
from fastmlr.data.sources import NO_LABELS, MayHold, Scan, Source, Traits, places_of
from fastmlr.data.text.readings import Reading
from fastmlr.errors import DataError, listing

# Where files differ, the column has the first of these that any of them has.
_PREFERRED: tuple[Kind, ...] = (
    "float16", "float32", "float64", "decimal", "integer", "boolean",
    "timestamp", "date", "duration", "codes", "text", "ordered",
)  # fmt: skip
_WITH_EQUAL_LABELS = ({"float64", "float32", "float16", "integer"}, {"text", "ordered", "codes"}, {"date", "timestamp"})


class Member(NamedTuple):
    file: File
    keys: dict[str, str]  # from the folders above it


class _Plan(NamedTuple):
    """How one scan gets its columns."""

    own: tuple[str, ...]  # read from the files
    keys: list[Reading]  # read from the folders' names
    respelled: list[str]  # labels that the files store in types whose values are not equal, as 1 and "1"
    labels: frozenset[str]


def _as_names(column: Column) -> Column:
    encoded = encode(column)
    codes = encoded.whole_codes(-1)
    names = from_texts([label_text(label) for label in encoded.levels])
    return pa.chunked_array([pa.DictionaryArray.from_arrays(from_numpy(codes, codes >= 0), names)])


def _may_hold_in_file(may_hold: MayHold, keys: dict[str, Column], respelled: list[str], extremes: Any) -> bool:
    if respelled:  # their bounds are of values that a scan does not give
        extremes = {name: bounds for name, bounds in extremes.items() if name not in respelled}
    return may_hold(ChainMap(keys, extremes))


def _kinds_by_file(files: list[File], names: tuple[str, ...], labels: frozenset[str]) -> dict[str, dict[Kind, File]]:
    """For each column, the kinds that it has, each with a file in which it has it."""
    found: dict[str, dict[Kind, File]] = {name: {} for name in names}
    for file in files:
        kinds, _ = file.scan(names, labels)
        for name, kind in zip(names, kinds, strict=True):
            if kind != "empty":
                found[name].setdefault(kind, file)
    return found


def _have_equal_labels(kinds: Mapping[Kind, File]) -> bool:
    return len(kinds) < 2 or any(kinds.keys() <= alike for alike in _WITH_EQUAL_LABELS)


def _one_for_each_schema(files: list[File]) -> list[File]:
    chosen: list[ArrowFile] = []
    for file in files:
        if isinstance(file, ArrowFile) and not any(file.schema.equals(other.schema) for other in chosen):
            chosen.append(file)
    return list(chosen)


class FileSet(Source):
    """Files laid end to end. Their columns are matched by name, and a folder `key=value` adds one."""

    def __init__(self, members: list[Member], options: ReadOptions) -> None:
        files = [member.file for member in members]
        self._members = members
        self._may_hold: MayHold | None = None
        # A part keeps these two, so that it reads its file just as the whole set would.
        self._examples = _one_for_each_schema(files)
        self._partitions = Partitions([member.keys for member in members], files, options)
        own_names = [name for file in files for name in file.names]
        self.names = tuple(dict.fromkeys([*own_names, *self._partitions.names]))
        self.index = tuple(dict.fromkeys(name for file in files for name in file.index))
        self.traits = _traits_of(files)

    @property
    def files(self) -> list[File]:
        return [member.file for member in self._members]

    def is_quoted(self, name: str) -> bool:
        return name in self._partitions.names or all(file.is_quoted(name) for file in self.files)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        """Every file is checked before any is read."""
        places_of(names, self.names)
        own = tuple(name for name in names if name not in self._partitions.names)
        keys = [self._partitions.reading(name, name in labels) for name in names if name not in own]
        own_labels = tuple(name for name in own if name in labels)
        label_kinds = _kinds_by_file(self._examples, own_labels, labels)
        respelled = [name for name in own_labels if not _have_equal_labels(label_kinds[name])]
        kinds = {key.name: key.kind for key in keys}
        for name, found in _kinds_by_file(self.files, own, labels).items():
            if name not in labels:
                self._require_agreement(name, found)
            kinds[name] = "codes" if name in respelled else self._common_kind(name, found)
        plan = _Plan(own, keys, respelled, labels)
        return tuple(kinds[name] for name in names), self._batches(plan, threads)

    def _require_agreement(self, name: str, found: Mapping[Kind, File]) -> None:
        families = {family_of(kind): file for kind, file in found.items()}
        if len(families) > 1:
            where = " but ".join(f"{family} in {file.location}" for family, file in families.items())
            raise DataError(f"Column {name!r} holds {where}.")
        if not self.traits.is_text or "float64" not in found:
            return
        in_percent = {file.is_in_percent(name): file.location for file in self.files}
        if True in in_percent and False in in_percent:
            raise DataError(f"Column {name!r} is in percent in {in_percent[True]}, but not in {in_percent[False]}.")

    def _common_kind(self, name: str, found: Mapping[Kind, File]) -> Kind:
        if "codes" in found and any(file.keeps_spelling(name) for file in self.files):
            return "text"
        if "ordered" in found and len({file.notes.n_categories.get(name) for file in self.files}) > 1:
            file = found["ordered"]
            is_declared = not isinstance(file, ArrowFile) or getattr(file.schema.field(name).type, "ordered", True)
            if not is_declared:  # pandas found each file's categories in that file
                return "text"
        return next((kind for kind in _PREFERRED if kind in found), "empty")

    def _batches(self, plan: _Plan, threads: int | None) -> Iterator[Batch]:
        n_skipped = 0
        empty = None
        for member in self._members:
            for batch in self._batches_of(member, plan, threads):
                n_skipped += batch.n_skipped
                batch.n_skipped = n_skipped
                if batch.n_rows:
                    yield batch
                    n_skipped = 0
                else:
                    empty = batch
        if n_skipped and empty is not None:
            yield empty

    def _batches_of(self, member: Member, plan: _Plan, threads: int | None) -> Iterator[Batch]:
        absent = [key.name for key in plan.keys if key.name not in member.keys]
        if absent:
            raise DataError(f"{member.file.location} is not in a folder that gives {listing(absent)}.")
        file: Source = member.file
        if self._may_hold is not None:
            bounds = {key.name: key_column(key, member.keys[key.name], 2) for key in plan.keys}
            file = file.skipping(functools.partial(_may_hold_in_file, self._may_hold, bounds, plan.respelled))
        for batch in file.scan(plan.own, plan.labels, threads)[1]:
            added = {key.name: key_column(key, member.keys[key.name], batch.n_rows) for key in plan.keys}
            respelled = {name: _as_names(batch.column(name)) for name in plan.respelled}
            yield batch.with_columns(added | respelled)

    def tables(self) -> Iterator[pa.Table]:
        from fastmlr.data.stacking import stacked  # it imports pyarrow.compute

        return stacked(self._members, self.names)

    def _copy(self, members: list[Member], may_hold: MayHold | None) -> FileSet:
        other: FileSet = copy.copy(self)
        other._members = members
        other._may_hold = may_hold
        other.traits = _traits_of(other.files)
        return other

    def parts(self, rows_each: int) -> list[Source]:
        parts: list[Source] = []
        for member in self._members:
            for piece in member.file.parts(rows_each):
                assert isinstance(piece, File)
                parts.append(self._copy([Member(piece, member.keys)], self._may_hold))
        return parts

    def skipping(self, may_hold: MayHold) -> Source:
        return self._copy(self._members, may_hold)


def _traits_of(files: list[File]) -> Traits:
    counts = [file.traits.n_rows for file in files if file.traits.n_rows is not None]
    largest = [file.traits.largest_part for file in files if file.traits.largest_part is not None]
    return Traits(
        is_quick_to_read=is_quick_to_read(files[0].location, sum(file.n_bytes for file in files)),
        is_text=files[0].traits.is_text,
        n_rows=sum(counts) if len(counts) == len(files) else None,
        largest_part=max(largest) if len(largest) == len(files) else None,
    )
