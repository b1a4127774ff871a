"""The least and greatest values of a Parquet row group's columns, from its statistics."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import from_numpy, from_texts
from fastmlr.data.columns import Column

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def leaf_places(metadata: Any) -> dict[str, int]:
    """Where each column that is not nested has its statistics."""
    leaves = (metadata.schema.column(place) for place in range(metadata.num_columns))
    return {leaf.name: place for place, leaf in enumerate(leaves) if leaf.path == leaf.name}


def _bounds(statistics: Any, kind: pa.DataType) -> pa.Array | None:
    """[least, greatest], or None for a type whose statistics cannot be trusted to be in its own order and unit."""
    if pa.types.is_dictionary(kind) and statistics.physical_type == "BYTE_ARRAY":
        kind = kind.value_type
    raw = [statistics.min_raw, statistics.max_raw]
    if pa.types.is_float64(kind) or pa.types.is_float32(kind):
        return None if np.isnan(raw).any() else from_numpy(np.array(raw, f"f{kind.byte_width}"))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return from_numpy(np.array([statistics.min, statistics.max], str(kind)))
    if pa.types.is_date(kind) and statistics.physical_type == "INT32":
        return from_numpy(np.array(raw, np.int32)).view(pa.date32())
    if pa.types.is_timestamp(kind) and statistics.logical_type.type == "TIMESTAMP":
        unit = _UNITS[json.loads(statistics.logical_type.to_json())["timeUnit"]]
        return from_numpy(np.array(raw, np.int64)).view(pa.timestamp(unit, kind.tz))
    if pa.types.is_decimal(kind):
        return pa.array([statistics.min, statistics.max], kind)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        try:
            return from_texts([bound.decode() for bound in raw])
        except UnicodeError:  # a writer may cut a long bound in the middle of a character
            return None
    return None


class Extremes(Mapping[str, Column]):
    """[least, greatest] for each column whose bounds are known. Only those that are asked for are decoded."""

    def __init__(self, row_group: Any, places: Mapping[str, int], schema: pa.Schema) -> None:
        self._row_group = row_group
        self._places = places
        self._schema = schema

    def __getitem__(self, name: str) -> Column:
        statistics = self._row_group.column(self._places[name]).statistics
        place = self._schema.get_field_index(name)
        if statistics is None or not statistics.has_min_max or place < 0:
            raise KeyError(name)
        bounds = _bounds(statistics, self._schema.field(place).type)
        if bounds is None:
            raise KeyError(name)
        return pa.chunked_array([bounds])

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._places if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
