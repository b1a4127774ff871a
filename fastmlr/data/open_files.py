"""Paths, globs, folders and URIs as one source."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence

from fastmlr.data.file_sets import FileSet, Member
from fastmlr.data.files import File, IpcFile, ParquetFile
from fastmlr.data.finding import Found, find_files, names_many_files
from fastmlr.data.formats import glimpse, refuse_foreign
from fastmlr.data.locations import Location, locate
from fastmlr.data.options import ReadOptions
from fastmlr.data.partitions import keys_in
from fastmlr.data.sources import Source, places_of
from fastmlr.data.text.delimited import TextFile
from fastmlr.data.text.layout import EmptyFileError
from fastmlr.data.text.spellings import Spelled
from fastmlr.errors import DataError, FastmlrError, listing
from fastmlr.threads import ordered_map

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_REQUESTS_AT_ONCE = 16  # opening a file at a URI is all waiting


def _open_file(options: ReadOptions, found: Found) -> File:
    location = found.location
    if found.seen.format == "parquet":
        return ParquetFile(location, found.seen.n_bytes)
    if found.seen.format == "ipc":
        return IpcFile(location, found.seen.n_bytes)
    refuse_foreign(location, found.seen)
    return TextFile(location, found.seen.n_bytes, options, is_workbook=found.seen.format == "workbook")


def _open_part(options: ReadOptions, found: Found) -> File | None:
    """None for a part that has not even a header."""
    try:
        return _open_file(options, found)
    except EmptyFileError:
        return None


def _open_set(found: list[Found], options: ReadOptions, described: str) -> File | FileSet:
    formats = {each.seen.format or "text": str(each.location) for each in found}
    if len(formats) > 1:
        examples = listing(formats.values())
        raise DataError(f"{described} has files of different formats, such as {examples}. Choose with a glob.")
    threads = 1 if found[0].location.is_local else _REQUESTS_AT_ONCE
    files = ordered_map(functools.partial(_open_part, options), found, threads)
    members = [Member(file, keys_in(each.folders)) for file, each in zip(files, found, strict=True) if file is not None]
    if not members:
        raise DataError(f"{described} has only empty files.")
    # A part with no rows may have no columns either, or the wrong types.
    with_rows = [member for member in members if member.file.has_rows]
    return FileSet(with_rows if with_rows else members[:1], options)


def _listed_files(location: Location) -> list[Found]:
    """For one entry of a list. The partitions that it lies in count, since other entries may lie in others."""
    found = find_files(location) if names_many_files(location) else [Found(location, glimpse(location), ())]
    with_partitions = []
    for each in found:
        folders = each.location.path.split("/")[:-1]
        above = reversed(folders[: len(folders) - len(each.folders)])
        partitions = list(itertools.takewhile(lambda folder: "=" in folder, above))
        with_partitions.append(each._replace(folders=(*reversed(partitions), *each.folders)))
    return with_partitions


def _open(given: Paths, options: ReadOptions) -> File | FileSet:
    if isinstance(given, list | tuple):
        if not given:
            raise DataError("The list of paths is empty.")
        found = [each for path in given for each in _listed_files(locate(path))]
        return _open_set(found, options, "The list")
    location = locate(given)  # type: ignore[arg-type]
    if names_many_files(location):
        return _open_set(find_files(location), options, str(location))
    return _open_file(options, Found(location, glimpse(location), ()))


def _require_types_apply(source: File | FileSet, options: ReadOptions) -> None:
    places_of(tuple(options.types), source.names)
    if source.traits.is_text:
        return
    files = source.files if isinstance(source, FileSet) else [source]
    own = [name for name in options.types if all(name in file.names for file in files)]
    if own:
        raise FastmlrError(
            f"types= is for text files, workbooks and partitions, but {files[0].location} declares the type of "
            f"{listing(own)}. To use numbers as categories, write factor() around them."
        )


def open_files(given: Paths, options: ReadOptions) -> Source:
    source = _open(given, options)
    if options.types:
        _require_types_apply(source, options)
    return Spelled(source, options.spellings, settled={}) if source.traits.is_text else source
