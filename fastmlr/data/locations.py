"""Where a file or folder is: on this machine, or at a URI that `pyarrow.fs` opens."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastmlr.errors import DataError
from fastmlr.paths import as_path

_URI = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<rest>.*)", re.DOTALL)
_PUBLIC_SETTINGS = ("region", "scheme", "endpoint_override")
_SHORTEST_SECRET = 4  # hiding anything shorter would garble the message


@dataclass(frozen=True)
class Location:
    """A path on a filesystem. As text it is what the user wrote, less any credentials."""

    path: str  # absolute, with forward slashes
    shown: str
    filesystem: Any = field(default=None, repr=False)  # None on this machine, where pyarrow.fs is a needless import
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.shown

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_local(self) -> bool:
        return self.filesystem is None

    def child(self, name: str) -> Location:
        return Location(
            posixpath.join(self.path, name), posixpath.join(self.shown, name), self.filesystem, self.secrets
        )

    def parent(self) -> Location:
        path = posixpath.dirname(self.path)
        if posixpath.basename(self.shown) != self.name:  # as in "." and ".."
            return replace(self, path=path, shown=path if self.is_local else self.shown)
        return replace(self, path=path, shown=posixpath.dirname(self.shown))

    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.path)  # noqa: PTH114

    def identity(self) -> str:
        """The same for every way of reaching one file or folder through links."""
        return os.path.realpath(self.path) if self.is_local else self.path

    def _arrow_filesystem(self) -> Any:
        from pyarrow import fs

        return fs.LocalFileSystem() if self.is_local else self.filesystem

    def exists(self) -> bool:
        if self.is_local:
            return os.path.lexists(self.path)
        return self.filesystem.get_file_info(self.path).type.name != "NotFound"

    def is_folder(self) -> bool:
        if self.is_local:
            return Path(self.path).is_dir()
        return self.filesystem.get_file_info(self.path).type.name == "Directory"

    def children(self) -> list[tuple[Location, bool]]:
        """What is in this folder, and whether each is a folder. Links are followed."""
        from pyarrow import fs

        listed = self._arrow_filesystem().get_file_info(fs.FileSelector(self.path))
        is_folder = {entry.base_name: entry.type == fs.FileType.Directory for entry in listed}
        if self.is_local:  # pyarrow.fs leaves out a broken link without a word
            for name in os.listdir(self.path):  # noqa: PTH208
                is_folder.setdefault(name, False)
        return [(self.child(name), is_folder[name]) for name in sorted(is_folder)]

    def open(self) -> pa.NativeFile:
        if not self.is_local:
            return self.filesystem.open_input_file(self.path)
        try:
            mode = os.stat(self.path).st_mode  # noqa: PTH116 (a folder of small files feels each Path that is made)
        except FileNotFoundError:
            if self.exists():
                raise DataError("it is a link to something that is not there.") from None
            raise
        if not stat.S_ISREG(mode):
            raise DataError("it is not an ordinary file, so it cannot be read more than once.")
        return pa.OSFile(self.path)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Name this place in whatever goes wrong."""
        try:
            yield
        except UnicodeError:
            raise DataError(
                f"Cannot read {self}: it is not text in the expected encoding, which by default is UTF-8. "
                "Name its encoding, as in read(path, encoding='cp1252') or --encoding utf-16."
            ) from None
        except (pa.ArrowException, OSError, DataError) as error:
            reason = str(error)
            if isinstance(error, OSError) and error.errno:
                reason = os.strerror(error.errno)
            error_type = type(error) if isinstance(error, DataError) else DataError
            raise error_type(f"Cannot read {self}: {_hidden(reason, self.secrets)}") from None


def _hidden(message: str, secrets: tuple[str, ...]) -> str:
    for secret in secrets:
        message = message.replace(secret, "***")
    return message


def _secrets_in(rest: str) -> tuple[str, ...]:
    """Whatever might be a credential in the part of a URI after its scheme, even if it was not escaped."""
    user = rest.rpartition("@")[0]
    pieces = [user, *re.split("[:/@?#]", user)]
    for setting in rest.partition("?")[2].split("&"):
        name, sign, value = setting.partition("=")
        if name not in _PUBLIC_SETTINGS:
            pieces.append(value if sign else name)
    secrets = {form for piece in pieces for form in (piece, unquote(piece)) if len(form) >= _SHORTEST_SECRET}
    return tuple(sorted(secrets, key=len, reverse=True))


def _without_credentials(scheme: str, rest: str) -> str:
    user, _, place = rest.rpartition("@")
    if "?" in user:  # there is no telling the password from the settings
        return f"{scheme}://***"
    return f"{scheme}://{place.partition('?')[0].rstrip('/')}"


def locate(given: str | os.PathLike[str]) -> Location:
    """A path or URI that a user gave."""
    uri = _URI.fullmatch(given) if isinstance(given, str) else None
    if uri is None:
        path = as_path(given)
        if given == "" or "\0" in str(path):
            raise DataError(f"{given!r} is not a path.")
        return Location(path.absolute().as_posix(), path.as_posix())

    from pyarrow import fs

    shown = _without_credentials(uri["scheme"], uri["rest"])
    secrets = _secrets_in(uri["rest"])
    try:
        filesystem, path_there = fs.FileSystem.from_uri(given)
    except (pa.ArrowException, OSError, ImportError, ValueError) as error:
        reason = _hidden(str(error).replace(uri[0], shown), secrets)
        raise DataError(f"Cannot open {shown}: {reason}") from None
    if isinstance(filesystem, fs.LocalFileSystem):
        return locate(Path(path_there))
    return Location(path_there.rstrip("/"), shown, filesystem, secrets)
