"""Read the fields of a saved document, trusting none of them. Each refusal is a ValueError that names its field."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from fastmlr_kernels.jit import Floats


class Fields:
    def __init__(self, values: Any, name: str = "the model") -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"{name} must have named fields")
        self._values = values

    def __iter__(self) -> Any:
        return iter(self._values)

    def is_null(self, name: str) -> bool:
        return self._values[name] is None

    def _refuse(self, name: str, wanted: str) -> NoReturn:
        raise ValueError(f"its field {name!r} must be {wanted}")

    def fields(self, name: str) -> Fields:
        return Fields(self._values[name], f"its field {name!r}")

    def items(self, name: str) -> list[Any]:
        value = self._values[name]
        if not isinstance(value, list):
            self._refuse(name, "a list")
        return value

    def text(self, name: str) -> str:
        value = self._values[name]
        if not isinstance(value, str):
            self._refuse(name, "text")
        return value

    def choice(self, name: str, choices: Collection[str]) -> Any:
        value = self.text(name)
        if value not in choices:
            self._refuse(name, f"one of {', '.join(choices)}")
        return value

    def flag(self, name: str) -> bool:
        value = self._values[name]
        if not isinstance(value, bool):
            self._refuse(name, "true or false")
        return value

    def whole(self, name: str, least: int = 0, most: int = 2**63 - 1) -> int:
        value = self._values[name]
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            self._refuse(name, f"a whole number from {least:,} to {most:,}")
        return value

    def numbers(self, name: str, *shape: int | None, least: float = -np.inf) -> Floats:
        """Finite numbers. An extent of None may be any."""
        try:
            array = np.array(self._values[name])
        except ValueError:
            self._refuse(name, "a regular array")
        has_shape = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        if not has_shape or array.dtype.kind not in "fi" or not (np.isfinite(array) & (array >= least)).all():
            self._refuse(name, f"finite numbers of shape {shape}" if least < 0 else f"amounts of shape {shape}")
        return array.astype(np.float64)

    def number_or_nan(self, name: str) -> float:
        return np.nan if self.is_null(name) else float(self.numbers(name))
