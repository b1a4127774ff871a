"""A model's file: versioned JSON with a checksum. docs/api.md describes it; a change to it needs a new version."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

from fastmlr.errors import FastmlrError
from fastmlr.model.document import from_document as from_document
from fastmlr.model.document import to_document as to_document
from fastmlr.model.migrations import VERSION, version_of
from fastmlr.paths import as_path, replacing

FORMAT = "fastmlr model"


def _text(document: Any) -> str:
    return json.dumps(document, allow_nan=False, sort_keys=True, default=lambda value: value.tolist())


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(document: dict[str, Any], path: str | os.PathLike[str]) -> None:
    text = _text(document)
    head = json.dumps({"format": FORMAT, "version": version_of(document), "sha256": _checksum(text)})
    with replacing(path) as file:
        file.write(f'{head.removesuffix("}")}, "model": {text}}}\n'.encode())


@contextlib.contextmanager
def _as_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FastmlrError(f"Cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"{error} is absent" if isinstance(error, KeyError) else str(error).removesuffix(".")
        raise FastmlrError(f"{path} is not a fastmlr model, or is damaged: {reason}.") from None


@contextlib.contextmanager
def read(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The document in a file. Whatever is then found wrong with it is reported as damage."""
    location = as_path(path)
    with _as_damage(path):
        saved = json.loads(location.read_bytes())
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise ValueError("it does not name the format")
        version = saved["version"]
        is_newer = version > VERSION
    if is_newer:
        raise FastmlrError(f"{path} was saved by a newer fastmlr, in format version {version}. Upgrade to open it.")
    with _as_damage(path):
        document = saved["model"]
        if _checksum(_text(document)) != saved["sha256"]:
            raise ValueError("its checksum does not match")
        if version != version_of(document):
            raise ValueError(f"its contents are not of version {version}")
        yield document
