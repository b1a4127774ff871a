"""Arrays in a saved document, as base64 of their little-endian bytes: exact, and far quicker than lists of numbers."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlr.model.fields import Fields
from fastmlr_kernels.jit import Floats, Ints

_TYPES = {"f": "<f8", "i": "<i8", "b": "u1"}


def packed(array: NDArray[Any]) -> str:
    return base64.b64encode(np.ascontiguousarray(array, _TYPES[array.dtype.kind]).tobytes()).decode()


def _unpacked(saved: Fields, name: str, kind: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """The last extent may be -1, for any."""
    raw = base64.b64decode(saved.text(name), validate=True)
    size = np.dtype(_TYPES[kind]).itemsize * math.prod(shape)
    if len(raw) != size and (size >= 0 or len(raw) % size):
        raise ValueError(f"its field {name!r} must have the shape {shape}")
    return np.frombuffer(raw, _TYPES[kind]).reshape(shape)


def floats_in(saved: Fields, name: str, *shape: int, least: float = -math.inf, finite: bool = True) -> Floats:
    array = _unpacked(saved, name, "f", shape).astype(np.float64)
    if finite and not (np.isfinite(array) & (array >= least)).all():
        raise ValueError(f"its field {name!r} must be {'amounts' if least == 0 else 'finite numbers'}")
    return array


def ints_in(saved: Fields, name: str, *shape: int, least: Any = 0, most: Any = 2**63 - 1) -> Ints:
    """The limits may be arrays."""
    array = _unpacked(saved, name, "i", shape).astype(np.int64)
    if not ((array >= least) & (array <= most)).all():
        raise ValueError(f"its field {name!r} has a number that is out of range")
    return array


def flags_in(saved: Fields, name: str, *shape: int) -> NDArray[np.bool_]:
    return _unpacked(saved, name, "b", shape) > 0
