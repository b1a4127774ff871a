"""Keep each kernel's machine code in a file. Whatever is wrong with that file costs a compile and nothing more.

Numba's own cache misses a changed callee in another file and the bounds-check setting, and runs whatever bytes it
finds. Here a file begins with a hash of its code together with all that the code was made from.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from .internals import cache_folders, target

PRETENDED_UNIT = os.environ.get("FASTMLR_VECTOR_UNIT", "")  # "lanes,registers", to test another CPU's kernels

_RELATIVE_IMPORT = re.compile(rb"\nfrom (\.+)([\w.]*) import ")
_HASH_BYTES = hashlib.sha256().digest_size


@functools.cache
def _source(path: Path) -> bytes:
    return path.read_bytes()


@functools.cache
def _imported_files(path: Path) -> list[Path]:
    """The files that a module imports from. Importing from a package counts as importing all of it."""
    files: list[Path] = []
    for dots, name in _RELATIVE_IMPORT.findall(_source(path)):
        imported = path.parents[len(dots) - 1].joinpath(*name.decode().split("."))
        if imported.is_dir():
            files += imported.rglob("*.py")
        else:
            files.append(imported.with_suffix(".py"))
    return files


def source_files(path: Path) -> set[Path]:
    """A module's file, and those of all the kernel modules that it imports, directly or not."""
    found = {path}
    pending = [path]
    while pending:
        for imported in _imported_files(pending.pop()):
            if imported not in found:
                found.add(imported)
                pending.append(imported)
    return found


@functools.cache
def source_hash(file_name: str) -> bytes | None:
    """A hash of a module's `source_files`, or None if they cannot be read, as in a frozen program."""
    try:
        sources = sorted(map(_source, source_files(Path(file_name))))
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(sources)).digest()


@functools.cache
def _build_name() -> str:
    """Tells apart the builds that may share a folder, such as those of two CPUs with one home directory."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = numba.config.BOUNDSCHECK, numba.config.OPT, numba.config.DEBUGINFO_DEFAULT, PRETENDED_UNIT
    return hashlib.sha256(repr((target(), versions, settings)).encode()).hexdigest()[:16]


@functools.cache
def announce_compiling() -> None:
    print("fastmlr: compiling kernels for this CPU; later runs reuse them.", file=sys.stderr)


def _is_writable(folder: Path) -> bool:
    """Makes the folder if need be. Only trying tells: permissions do not, on Windows or a network."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


class CodeFile:
    """The file of one kernel in one build."""

    def __init__(self, function: Callable[..., Any], signature: tuple[Any, ...], sources: bytes | None) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}-{_build_name()}.nbc"
        self._found: bytes | None = None
        self._folders: list[Path] = []
        is_made_by_its_sources = function.__closure__ is None
        if sources is not None and is_made_by_its_sources:
            self._folders = cache_folders(function)
            self._made_from = repr((self._name, signature)).encode() + sources

    @functools.cached_property
    def folder(self) -> Path | None:
        """Where it can be written, if anywhere. Finding that out is itself a write, so it waits until it is needed."""
        return next(filter(_is_writable, self._folders), None)

    def _hash(self, code: bytes) -> bytes:
        return hashlib.sha256(self._made_from + code).digest()

    def _may_serve(self, folder: Path) -> bool:
        """A read-only folder may, as in an image. A writable one may not, if an earlier one is to be filled."""
        if folder == self._folders[0] or not os.access(folder, os.W_OK):
            return True
        return self.folder is None or self._folders.index(folder) <= self._folders.index(self.folder)

    def is_current(self) -> bool:
        """Whether the code is there, and neither out of date nor damaged."""
        if self._found is not None:
            return True
        for folder in self._folders:
            with contextlib.suppress(OSError):
                content = (folder / self._name).read_bytes()
                code = content[_HASH_BYTES:]
                if content[:_HASH_BYTES] == self._hash(code) and self._may_serve(folder):
                    self._found = code
                    return True
        return False

    def read(self) -> bytes | None:
        """The code, if it is current."""
        if not self.is_current():
            announce_compiling()
        code = self._found
        self._found = None  # the compiled kernel keeps this object, and has no more use for the bytes
        return code

    def write(self, code: bytes) -> None:
        """Replace the file in one step, if that can be done. Other processes may be reading or writing it."""
        if self.folder is None:
            return
        draft = self.folder / f"{os.urandom(8).hex()}.tmp"
        try:
            with contextlib.suppress(OSError):
                draft.write_bytes(self._hash(code) + code)
                draft.replace(self.folder / self._name)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
