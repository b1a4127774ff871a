"""Many files as one source: a glob, a folder, or hive partitions."""

from __future__ import annotations

import copy
import glob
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
from fastmlr.errors import DataError, listing

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_COARSEST_FIRST: tuple[Kind, ...] = ("float16", "float32", "float64", "decimal", "integer", "boolean")


def _natural_order(path: Path) -> list[str | int]:
    """part-2 comes before part-10."""
    return [int(piece) if k % 2 else piece for k, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _data_files(folder: Path) -> list[Path]:
    visible = (
        path for path in folder.rglob("*") if not any(part[0] in "._" for part in path.relative_to(folder).parts)
    )
    return [path for path in visible if path.is_file() and file_format(path)]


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
            if match.name[0] != "_"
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


class FileSet(Source):
    """Files laid end to end. Their columns are matched by name, and a folder `key=value` adds one."""

    def __init__(self, files: list[File], keys: list[dict[str, str]]) -> None:
        self._files: list[tuple[File, dict[str, str]]] = list(zip(files, keys, strict=True))
        self._key_kinds: dict[str, Kind] = {}
        for name in (name for name in keys[0] if name not in files[0].names):
            values = {each.get(name, _HIVE_NULL) for each in keys} - {_HIVE_NULL}
            self._key_kinds[name] = "integer" if all(re.fullmatch(r"-?[0-9]{1,15}", v) for v in values) else "text"
        self.names = tuple(dict.fromkeys([*(name for file in files for name in file.names), *self._key_kinds]))
        self.index = tuple({name for file in files for name in file.index})
        counts = [file.n_rows for file in files if file.n_rows is not None]
        self.n_rows = sum(counts) if len(counts) == len(files) else None

    def is_quick_to_read(self) -> bool:
        return sum(file.n_bytes for file, _ in self._files) <= QUICK_BYTES

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, self.names)
        own = tuple(name for name in names if name not in self._key_kinds)
        kinds_by_file = [
            file.scan(own, labels)[0] for file, _ in self._files
        ]  # every file is checked before any is read
        kinds = dict(self._key_kinds)
        for name, *found in zip(own, *kinds_by_file, strict=True):
            files = {
                kind: str(file.path) for kind, (file, _) in zip(found, self._files, strict=True) if kind != "empty"
            }
            sorts = {_sort_of(kind): path for kind, path in files.items()}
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
        if text == _HIVE_NULL:
            return pa.chunked_array([pa.nulls(n_rows)])
        if self._key_kinds[name] == "integer":
            return np.broadcast_to(np.int64(text), n_rows)
        return pa.chunked_array([pa.DictionaryArray.from_arrays(from_numpy(np.zeros(n_rows, np.int8)), [text])])

    def tables(self) -> Iterator[pa.Table]:
        for file, keys in self._files:
            for table in file.tables():
                own = {name: table[name] if name in table.column_names else keys.get(name) for name in self.names}
                yield pa.table(
                    {
                        name: pa.repeat(each, table.num_rows) if each is None or isinstance(each, str) else each
                        for name, each in own.items()
                    }
                )

    def parts(self, rows_each: int) -> list[Source]:
        parts = list[Source]()
        for file, keys in self._files:
            for piece in file.parts(rows_each):
                parts.append(part := copy.copy(self))
                part._files = [(piece, keys)]  # type: ignore[list-item]
        return parts
