"""The keys of groups: which rows have each, their order, and finding one that a user names."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind
from fastmlr.data.levels import Label, as_label, encode, key_column, matched, sort_key
from fastmlr.data.sources import Source
from fastmlr.data.views import ChosenRows
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.functions import columns_of
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Levels
from fastmlr.solve.grouped_pass import Assignment
from fastmlr.table import Table
from fastmlr_kernels.jit import Ints


class ByColumns(NamedTuple):
    """Groups rows by their values in some columns. A row that does not meet the condition is in no group.

    A key is the value of the one column, or a tuple of those of several. A missing value is None.
    """

    names: tuple[str, ...]
    kinds: Mapping[str, Kind]  # of these and of the rules' columns
    labels: frozenset[str]  # the columns that are read only as categories
    rules: RowRules

    def assign(self, batch: Batch, start: int, stop: int, origin: int = 0) -> Assignment:
        codes = np.zeros(0, np.int64)
        keys: list[Any] = []
        declared = []
        for name in self.names:
            encoded = encode(batch.column(name)[start:stop], self.kinds[name])
            own_codes = encoded.whole_codes(len(encoded.levels))
            values = [*encoded.levels, None]
            declared.append(encoded.levels if self.kinds[name] == "ordered" else {})
            if name == self.names[0]:
                codes = own_codes
                keys = values if len(self.names) == 1 else [(value,) for value in values]
            else:
                joint = encode(codes * len(values) + own_codes)
                codes = joint.whole_codes(0)
                pairs = (divmod(int(code), len(values)) for code in joint.levels)  # type: ignore[arg-type]
                keys = [(*keys[first], values[last]) for first, last in pairs]

        chosen = self.rules.chosen(Evaluator(batch, start, stop, self.kinds, {}))
        if chosen is not None:
            codes[~chosen] = -1
        return Assignment(codes, keys, declared=tuple(declared))

    def rows_with(self, key: Hashable, batch: Batch) -> Ints:
        assignment = self.assign(batch, 0, batch.n_rows)
        if key not in assignment.keys:
            return np.zeros(0, np.int64)
        return np.flatnonzero(assignment.codes == assignment.keys.index(key))

    def source_of(self, key: Hashable, source: Source) -> Source:
        """One group's rows, whose positions count from 0."""
        deciding = (*self.names, *columns_of(*self.rules.expressions))
        narrowed = self.rules.narrowed(source, self.kinds)
        return ChosenRows(narrowed, deciding, self.labels, lambda batch: self.rows_with(key, batch))


def in_order(keys: Sequence[Any], declared: Levels) -> list[int]:
    """The numbers of the keys, sorted by their declared order, or else as numbers, times, text and missing."""
    numbers = range(len(keys))
    if any(declared):

        def rank(number: int) -> list[Any]:
            parts = keys[number] if len(declared) > 1 else (keys[number],)
            return [(places.get(part, np.inf), sort_key(part)) for part, places in zip(parts, declared, strict=True)]

        return sorted(numbers, key=rank)
    try:
        return sorted(numbers, key=keys.__getitem__)  # several times as fast, where the keys are of one type
    except TypeError:
        return sorted(numbers, key=lambda number: sort_key(keys[number]))


class Keys:
    """The key of each model, as a column for each of its parts. `declared` has the order of any that are categories."""

    def __init__(self, columns: dict[str, list[Label | None]], declared: Mapping[str, Mapping[Label, int]]) -> None:
        self.columns = columns
        self._declared = declared

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @cached_property
    def places(self) -> dict[Any, int]:
        """Each key, in order, with its model's number."""
        parts = list(self.columns.values())
        keys = parts[0] if len(parts) == 1 else zip(*parts, strict=True)
        return {key: place for place, key in enumerate(keys)}

    @cached_property
    def _known_values(self) -> list[dict[Label, None]]:
        return [dict.fromkeys(value for value in column if value is not None) for column in self.columns.values()]

    def find(self, key: Any) -> int | None:
        """The place of a key, whose parts may be of the types that another kind of source would give them."""
        if key in self.places:
            return self.places[key]
        parts = [as_label(part) for part in (key if isinstance(key, tuple) else (key,))]
        if len(parts) != len(self.columns):
            return None
        for k, known in enumerate(self._known_values):
            part = parts[k]
            if isinstance(part, Label) and part not in known:
                (parts[k],) = matched([part], known)
        return self.places.get(parts[0] if len(parts) == 1 else tuple(parts))

    def table_columns(self, models: Ints) -> dict[str, Any]:
        """The keys of these models, as columns of a Table."""
        found = {}
        for name, values in self.columns.items():
            order = self._declared.get(name)
            if order:
                categories = sorted(set(values) - {None}, key=order.__getitem__)  # type: ignore[arg-type]
                code_of = {category: code for code, category in enumerate(categories)}
                codes = pa.array([code_of.get(value) for value in values], pa.int32()).take(models)
                found[name] = pa.DictionaryArray.from_arrays(codes, key_column(categories), ordered=True)
            else:
                found[name] = Table({name: key_column(values)})[name][models]
        return found
