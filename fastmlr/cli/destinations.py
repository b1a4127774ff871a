"""Refuse, before any work, an output that cannot be written or that would replace an input."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastmlr.data.finding import find_files, names_many_files
from fastmlr.data.locations import locate
from fastmlr.errors import FastmlrError
from fastmlr.paths import as_path


def _local_files(inputs: Iterable[str | Path]) -> Iterator[Path]:
    """The files on this machine that these paths, globs, folders and URIs stand for."""
    for given in inputs:
        location = locate(given)
        if not location.is_local:
            continue
        if names_many_files(location):
            yield from (Path(found.location.path) for found in find_files(location))
        elif Path(location.path).exists():
            yield Path(location.path)


def _require_place(path: Path, target: Path) -> None:
    if target.is_dir():
        raise FastmlrError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FastmlrError(f"Cannot write {path}: no such folder.")


def require_writable(inputs: list[str | Path], table: Path | None, *others: Path | None) -> None:
    """`table` is where a table is to be written. Any output may be absent."""
    if table is not None:
        from fastmlr.data.writing.tables import require_table_ending

        require_table_ending(table)
    targets = []
    for path in (table, *others):
        if path is None:
            continue
        target = Path(os.path.realpath(as_path(path)))
        try:
            _require_place(path, target)
            # samefile, because on macOS and Windows one file has many spellings
            is_input = target.exists() and any(target.samefile(file) for file in _local_files(inputs))
        except OSError as error:
            raise FastmlrError(f"Cannot write {path}: {error.strerror}") from None
        if is_input or target in targets:
            raise FastmlrError(f"Writing {path} would replace another file of this command. Choose another name.")
        targets.append(target)
