"""Many files as one source: a glob, a folder, or hive partitions."""

from __future__ import annotations

import copy
import glob
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.columns import CATEGORICAL, TIME_UNITS, Column, Kind, from_numpy
from fastmlr.data.files import QUICK_BYTES, File, ReadOptions, file_format, open_file
from fastmlr.data.sources import NO_LABELS, Scan, Source, places_of
from fastmlr.data.text import cells
from fastmlr.data.text.cells import Reading
from fastmlr.data.text.numbers import is_number
from fastmlr.errors import DataError, listing

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_COARSEST_FIRST: tuple[Kind, ...] = ("float16", "float32", "float64", "decimal", "integer", "boolean")


def _natural_order(path: Path) -> list[str | int]:
    """part-2 comes before part-10."""
    return [int(piece) if k % 2 else piece for k, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _data_files(folder: Path) -> list[Path]:
    """Not those in a writer's own folders, such as _temporary."""
    paths = (
        path for path in folder.rglob("*") if not any(part[0] in "._" for part in path.relative_to(folder).parts[:-1])
    )
    return [path for path in paths if path.is_file() and file_format(path) and not _is_clutter(path)]


def _is_clutter(path: Path) -> bool:
    """Hidden files, Excel's locks, and markers such as _SUCCESS."""
    return path.name.startswith((".", "~$")) or (path.name[0] == "_" and not file_format(path))


def _hive_keys(path: Path) -> dict[str, str]:
    folders = (folder.partition("=") for folder in path.parts[:-1])
    return {unquote(key): unquote(value) for key, sign, value in folders if sign}


def open_path(path: Path, options: ReadOptions) -> Source:
    if path.is_dir():
        root, paths = path, _data_files(path)
    elif glob.has_magic(str(path)) and not path.exists():
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        paths = [
            file
            for match in matches
            if not _is_clutter(match)
            for file in (_data_files(match) if match.is_dir() else [match])
        ]
    else:
        return open_file(path, options)
    if not paths:
        raise DataError(f"There are no data files at {path}.")
    if len(formats := {file_format(file) or "text": str(file) for file in paths}) > 1:
        raise DataError(
            f"{path} has files of different formats, such as {listing(formats.values())}. Choose with a glob."
        )
    paths = sorted(set(paths), key=_natural_order)
    keys = [_hive_keys(file.relative_to(root)) for file in paths]
    return FileSet([open_file(file, options) for file in paths], keys)


def _sort_of(kind: Kind) -> str:
    return "categories" if kind in CATEGORICAL else "times" if kind in TIME_UNITS else "numbers"


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    are_numbers = types and all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types)
    return types.pop() if len(types) == 1 else pa.float64() if are_numbers else pa.string()


class FileSet(Source):
    """Files laid end to end. Their columns are matched by name, and a folder `key=value` adds one."""

    def __init__(self, files: list[File], keys: list[dict[str, str]]) -> None:
        self._files: list[tuple[File, dict[str, str]]] = list(zip(files, keys, strict=True))
        self._key_readings: dict[str, Reading] = {}
        for name in (name for name in keys[0] if name not in files[0].names):
            values = cells.present((each.get(name, "") for each in keys), [_HIVE_NULL])
            reading = cells.decide(name, values, tuple)
            is_mixed = reading.kind == "float64" and not all(map(is_number, values))
            self._key_readings[name] = (
                Reading(name, "codes", is_label=True) if is_mixed else reading._replace(decimal=".")
            )
        self.names = tuple(dict.fromkeys([*(name for file in files for name in file.names), *self._key_readings]))
        self.index = tuple({name for file in files for name in file.index})
        self.is_text = files[0].is_text
        sizes = [file.largest_part for file in files if file.largest_part is not None]
        self.largest_part = max(sizes) if len(sizes) == len(files) else None
        counts = [file.n_rows for file in files if file.n_rows is not None]
        self.n_rows = sum(counts) if len(counts) == len(files) else None

    def is_quick_to_read(self) -> bool:
        return sum(file.n_bytes for file, _ in self._files) <= QUICK_BYTES

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, self.names)
        own = tuple(name for name in names if name not in self._key_readings)
        kinds_by_file = [
            file.scan(own, labels)[0] for file, _ in self._files
        ]  # every file is checked before any is read
        kinds = {name: reading.kind for name, reading in self._key_readings.items()}
        for name, *found in zip(own, *kinds_by_file, strict=True):
            files = {
                kind: str(file.path) for kind, (file, _) in zip(found, self._files, strict=True) if kind != "empty"
            }
            sorts = {_sort_of(kind): path for kind, path in files.items()}
            if (
                name not in labels
                and len(units := {file.is_in_percent(name): file.path for file, _ in self._files}) > 1
            ):
                raise DataError(f"Column {name!r} is in percent in {units[True]}, but not in {units[False]}.")
            if len(sorts) > 1 and name not in labels:
                where = " but ".join(f"{sort} in {path}" for sort, path in sorts.items())
                raise DataError(f"Column {name!r} holds {where}.")
            preferred: tuple[Kind, ...] = (
                ("codes", "timestamp", *files) if sorts.keys() != {"numbers"} else _COARSEST_FIRST
            )
            kinds[name] = next((kind for kind in preferred if kind in files), "empty")
        return tuple(kinds[name] for name in names), self._batches(own, set(names) - set(own), labels, threads)

    def _batches(
        self, own: tuple[str, ...], added: set[str], labels: frozenset[str], threads: int | None
    ) -> Iterator[Batch]:
        for file, keys in self._files:
            if absent := added - keys.keys():
                raise DataError(f"{file.path} is not in a folder that gives {listing(absent)}.")
            for batch in file.scan(own, labels, threads)[1]:
                constants = {name: self._constant(name, keys[name], batch.n_rows) for name in added}
                yield Batch({name: batch.column(name) for name in own} | constants, batch.n_rows)

    def _constant(self, name: str, text: str, n_rows: int) -> Column:
        try:
            value = cells.convert(self._key_readings[name], pa.array([text]).dictionary_encode(), (_HIVE_NULL,))
        except cells.BadCell as bad:
            raise DataError(f"The folder {name}={text} {bad.problem}.") from None
        return pa.chunked_array([value.take(from_numpy(np.zeros(n_rows, np.int8)))])

    def tables(self) -> Iterator[pa.Table]:
        """A column whose type differs between files becomes float64, or failing that text."""
        found: dict[str, set[pa.DataType]] = {name: set() for name in self.names}
        for field in (
            field for file, _ in self._files for table in itertools.islice(file.tables(), 1) for field in table.schema
        ):
            found[field.name].add(field.type)
        schema = pa.schema({name: _common_type(types) for name, types in found.items()})
        for file, keys in self._files:
            for table in file.tables():
                own = (
                    table[n] if n in table.column_names else pa.repeat(keys.get(n), table.num_rows) for n in self.names
                )
                yield pa.table(list(own), names=self.names).cast(schema)

    def parts(self, rows_each: int) -> list[Source]:
        parts = list[Source]()
        for file, keys in self._files:
            for piece in file.parts(rows_each):
                parts.append(part := copy.copy(self))
                part._files = [(piece, keys)]  # type: ignore[list-item]
        return parts
