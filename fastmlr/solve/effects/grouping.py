"""The levels of an absorbed factor or a cluster: one variable, or the combinations of several."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlr.data.identifiers import EVERY_ROW, Identifiers, Keys, encoded_keys, keys_of, missing_rows
from fastmlr.data.labels import MISSING, Label, key_column, label_text, sort_key
from fastmlr.data.levels import encode
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.errors import DataError
from fastmlr.solve.slices import Slice
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.identifiers import ABSENT, Codes, Flags
from fastmlr_kernels.jit import Floats, Ints

_CODE_BITS = 32


def keys_in(rows: Slice, variable: Node, design: Design, is_used: Flags = EVERY_ROW) -> Keys:
    """The variable's key in each row of the slice."""
    if variable.op == "column":
        column = rows.reader.batch.part_of_column(variable.value, rows.start, rows.stop)
        keys = keys_of(column, design.kinds[variable.value])
        is_missing = missing_rows(column) if design.has_missing_level(variable) else None
        return keys if is_missing is None else keys.with_level(MISSING, is_missing)
    if variable.calls("factor"):
        encoded = rows.evaluator().levels(variable)
    else:
        encoded = encode(rows.evaluator().columns(variable)[0])
    if design.has_missing_level(variable):
        return encoded_keys(encoded).with_level(MISSING, encoded.whole_codes(ABSENT) == ABSENT)
    is_undefined = encoded.whole_codes(ABSENT) == ABSENT
    if len(is_used):
        is_undefined &= is_used
    if is_undefined.any():
        position = rows.first_position + is_undefined.argmax()
        raise DataError(f"{variable.label} has no value in row {position} (counting from 0).")
    return encoded_keys(encoded)


def with_room(table: Floats, n_levels: int, n_filled: int, most: int = sys.maxsize) -> Floats:
    """A table with a row for at least so many levels, of which there can be no more than `most`.

    The system lends no memory for the spare rows until they are written.
    """
    if n_levels <= len(table):
        return table
    longer = aligned_zeros(min(3 * n_levels, most), *table.shape[1:])
    longer[:n_filled] = table[:n_filled]
    return longer


def _pair_keys(first: Codes, second: Codes) -> Keys:
    """A pair with an ABSENT code is negative, and so is no known pair."""
    return Keys((first.astype(np.int64) << _CODE_BITS) | second)


class Grouping:
    """Numbers the combinations of some variables' levels, from 0.

    Attributes:
        variables: The levels of each variable.
        pairs: For each variable after the first, the pairs of its code with that of all the variables before it.
    """

    def __init__(self, n_variables: int) -> None:
        self.variables = [Identifiers() for _ in range(n_variables)]
        self.pairs = [Identifiers() for _ in range(n_variables - 1)]

    def __len__(self) -> int:
        return len(self.pairs[-1] if self.pairs else self.variables[0])

    def add(self, keys: Sequence[Keys], is_wanted: Flags = EVERY_ROW, *, is_foreign: bool = False) -> Codes:
        """Each wanted row's code, which may be new. There are keys for each variable."""
        own = [
            known.add(each, is_wanted, is_foreign=is_foreign) for known, each in zip(self.variables, keys, strict=True)
        ]
        codes = own[0]
        for pairs, second in zip(self.pairs, own[1:], strict=True):
            codes = pairs.add(_pair_keys(codes, second), is_wanted)
        return codes

    def expect_levels_of(self, other: Grouping) -> None:
        """Number each variable's levels now, so that none that comes later is taken for another."""
        for own, known in zip(self.variables, other.variables, strict=True):
            own.add(known.keys())

    def find(self, keys: Sequence[Keys], is_wanted: Flags = EVERY_ROW) -> Codes:
        """Each row's code; ABSENT where it is not wanted or not known."""
        own = [known.find(each, is_wanted) for known, each in zip(self.variables, keys, strict=True)]
        codes = own[0]
        for pairs, second in zip(self.pairs, own[1:], strict=True):
            codes = pairs.find(_pair_keys(codes, second), is_wanted)
        return codes

    def codes_by_variable(self) -> list[Ints]:
        """For each variable, its own code in each level."""
        codes = np.arange(len(self))
        later = []
        for pairs in reversed(self.pairs):
            packed = pairs.keys().numbers[codes]
            later.append(packed & ((1 << _CODE_BITS) - 1))
            codes = packed >> _CODE_BITS
        return [codes, *reversed(later)]

    def keys(self) -> list[Keys]:
        """Those of the levels, in the order of their codes."""
        if not self.pairs:
            return [self.variables[0].keys()]
        both = zip(self.variables, self.codes_by_variable(), strict=True)
        return [known.keys()._replace(entries=codes) for known, codes in both]

    def in_order(self, missing_is_last: bool) -> tuple[Ints, Ints | list[Label | None]]:
        """The codes in the order of their levels, and those levels. A combination is named as "a:b"."""
        keys = self.variables[0].keys()
        if not self.pairs and keys.origin != "text" and not keys.is_text.any():
            order = np.argsort(keys.numbers)
            return order, keys.numbers[order]

        columns = []
        for known, codes in zip(self.variables, self.codes_by_variable(), strict=True):
            labels = known.keys().labels(slice(None))
            columns.append([labels[code] for code in codes.tolist()])
        levels = list(zip(*columns, strict=True))
        last = MISSING if missing_is_last else None

        def rank(code: int) -> tuple[Any, ...]:
            return sort_key(tuple([None if label == last else label for label in levels[code]]))

        places = sorted(range(len(levels)), key=rank)
        if self.pairs:
            return np.array(places), [":".join(map(label_text, levels[code])) for code in places]
        return np.array(places), key_column([levels[code][0] for code in places])
