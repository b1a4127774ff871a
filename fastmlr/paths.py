"""Paths that users give, and writing to one whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fastmlr.errors import FastmlrError


def as_path(given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise FastmlrError(f"A path is needed, not a {type(given).__name__}.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own raises on a name such as ~draft.csv)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the path's place only once it is complete and on disk."""
    given = as_path(path)
    if "\0" in str(given):
        raise FastmlrError(f"{str(given)!r} is not a path.")
    try:
        if given.exists() and not given.is_file():  # a device or a pipe must not be replaced
            with given.open("wb") as file:
                yield file
        else:
            with _draft_of(Path(os.path.realpath(given))) as file:
                yield file
    except OSError as error:
        raise FastmlrError(f"Cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
