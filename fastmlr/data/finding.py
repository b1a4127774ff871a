"""The files that a folder or a glob stands for: exactly those of the table, or an error."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import re
from collections.abc import Iterator
from typing import NamedTuple

from fastmlr.data.formats import Glimpse, ending, format_by_ending, glimpse, has_no_ending
from fastmlr.data.locations import Location
from fastmlr.errors import DataError

_TEMPORARY_ENDINGS = (
    ".crc", ".tmp", ".temp", ".bak", ".swp", ".lock", ".part", ".partial", ".crdownload", ".inprogress", "._copying_",
    "~", "_$folder$",
)  # fmt: skip
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|notice|manifest|md5sums|sha256sums)(\.(txt|md))?", re.IGNORECASE)
_SYSTEM_FOLDERS = ("lost+found", "$RECYCLE.BIN", "System Volume Information")


class Lakehouse(NamedTuple):
    """A kind of table whose folder keeps replaced and deleted rows, so that only its log knows which count."""

    name: str
    marker: str
    call: str


_LAKEHOUSES = (
    Lakehouse("a Delta", "_delta_log", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    Lakehouse("an Iceberg", "metadata", "polars.scan_iceberg(its newest metadata file)"),
    Lakehouse("a Hudi", ".hoodie", "pyarrow.Table.from_batches(hudi.HudiTable(path).read_snapshot())"),
)


class Found(NamedTuple):
    location: Location
    seen: Glimpse
    folders: tuple[str, ...]  # those above it, which may be partitions


def _children(folder: Location) -> list[tuple[Location, bool]]:
    with folder.reading():
        return folder.children()


def _refuse_lakehouse(folder: Location, subfolders: list[str]) -> None:
    for lakehouse in _LAKEHOUSES:
        if lakehouse.marker not in subfolders:
            continue
        if lakehouse.marker == "metadata":  # anyone might have a folder of that name
            names = [child.name for child, _ in _children(folder.child("metadata"))]
            if not any(".metadata.json" in name for name in names):
                continue
        raise DataError(
            f"{folder} is {lakehouse.name} table, whose files include rows that were replaced or deleted. "
            f"Pass {lakehouse.call} as the data."
        )


def _refuse_lakehouse_above(folder: Location) -> None:
    """A partition of such a table, or Iceberg's data folder, is no safer than the whole."""
    while "=" in folder.name or folder.name == "data":
        folder = folder.parent()
        markers = []
        with contextlib.suppress(OSError):  # one may be allowed to read a folder, but not the one above it
            markers = [each.marker for each in _LAKEHOUSES if folder.child(each.marker).is_folder()]
        _refuse_lakehouse(folder, markers)


def _is_hidden_folder(name: str) -> bool:
    """Such as .git, or a writer's _temporary. A partition's key may begin with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name in _SYSTEM_FOLDERS


def _is_clutter(name: str) -> bool:
    """Hidden and unfinished files, Excel's locks, a README, and markers such as _SUCCESS."""
    if name.startswith((".", "~$")) or name.lower().endswith(_TEMPORARY_ENDINGS):
        return True
    if name.startswith("_") and format_by_ending(name) is None:
        return True
    return bool(_ABOUT_THE_DATA.fullmatch(name))


class _Search:
    """One walk of a tree, in which links may lead to a place twice."""

    def __init__(self) -> None:
        self.found: dict[str, Found] = {}  # by each file's identity

    def _entries(self, folder: Location) -> list[tuple[Location, bool]]:
        entries = _children(folder)
        _refuse_lakehouse(folder, [child.name for child, is_folder in entries if is_folder])
        return entries

    def _require_no_loop(self, folder: Location, depth: int) -> None:
        if not folder.is_link():
            return
        identity = folder.identity()
        above = folder
        for _ in range(depth):
            above = above.parent()
            if above.identity() == identity:
                raise DataError(f"{folder} is a link back to {above or '.'}, so its files would be counted again.")

    def _add(self, file: Location, folders: tuple[str, ...], was_asked_for: bool) -> None:
        seen = glimpse(file)
        if seen.format is None and not was_asked_for and not has_no_ending(file.name):
            return
        if seen.format in (None, "text") and not seen.n_bytes:  # a writer's part that got no rows
            return
        if seen.format == "parquet" and file.name.startswith("_"):
            raise DataError(
                f"{file} may be part of the table, or a writer's own file, since its name begins with _. "
                "Rename or remove it, or pass a list of the files."
            )
        earlier = self.found.setdefault(file.identity(), Found(file, seen, folders)).location
        if earlier.path != file.path:
            raise DataError(f"{earlier} and {file} are the same file, through a link. Choose one with a glob.")

    def take_all(self, folder: Location, folders: tuple[str, ...]) -> None:
        self._require_no_loop(folder, len(folders))
        for child, is_folder in self._entries(folder):
            if is_folder and not _is_hidden_folder(child.name):
                self.take_all(child, (*folders, child.name))
            elif not is_folder and not _is_clutter(child.name):
                self._add(child, folders, was_asked_for=False)

    def take_matches(self, folder: Location, patterns: tuple[str, ...], folders: tuple[str, ...]) -> None:
        """Each pattern is for one level of folders, but ** is for any number."""
        if patterns in ((), ("**",)):
            self.take_all(folder, folders)
            return
        self._require_no_loop(folder, len(folders))
        pattern = patterns[0]
        if pattern == "**":
            self.take_matches(folder, patterns[1:], folders)
        for child, is_folder in self._matches(folder, pattern):
            if is_folder:
                rest = patterns if pattern == "**" else patterns[1:]
                self.take_matches(child, rest, (*folders, child.name))
            elif len(patterns) == 1:
                self._add(child, folders, was_asked_for=True)
            elif "=" in child.name and not child.is_folder():
                glimpse(child)  # a broken link to a partition raises here

    def _matches(self, folder: Location, pattern: str) -> Iterator[tuple[Location, bool]]:
        """Hidden folders and clutter match only a pattern that is plainly meant for them."""
        for child, is_folder in self._entries(folder):
            if not fnmatch.fnmatch(child.name, pattern) and child.name != pattern:
                continue
            is_hidden = _is_hidden_folder(child.name) if is_folder else _is_clutter(child.name)
            is_meant = pattern.startswith((".", "_")) or ending(pattern) in _TEMPORARY_ENDINGS or pattern == child.name
            if is_meant or not is_hidden:
                yield child, is_folder


def _natural_order(found: Found) -> list[str | int]:
    """part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", found.location.path)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def names_many_files(location: Location) -> bool:
    with location.reading():
        return location.is_folder() or (glob.has_magic(location.shown) and not location.exists())


def find_files(location: Location) -> list[Found]:
    """The data files in a folder or that match a glob, in natural order."""
    root = location
    patterns: tuple[str, ...] = ()
    with location.reading():
        while glob.has_magic(root.shown) and not root.exists():
            patterns = (root.name, *patterns)
            root = root.parent()
        is_there = root.is_folder()
    search = _Search()
    if is_there:
        _refuse_lakehouse_above(root)
        search.take_matches(root, patterns, ())
    if not search.found:
        raise DataError(f"There are no data files at {location}.")
    return sorted(search.found.values(), key=_natural_order)
