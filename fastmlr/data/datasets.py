"""A pyarrow Dataset as a source."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import dataset as arrow_dataset

from fastmlr.data.extremes import Extremes, leaf_places
from fastmlr.data.sources import ArrowSource, MayHold, Skipped, Source
from fastmlr.data.streams import producing


def _parquet_fragments(dataset: Any) -> list[Any]:
    """The files of a plain Parquet dataset. Any other, or one with a filter, can only be scanned whole."""
    if not isinstance(getattr(dataset, "format", None), arrow_dataset.ParquetFileFormat):
        return []
    try:
        return list(dataset.get_fragments())
    except ValueError:
        return []


def _without_int96_overflow(dataset: Any) -> Any:
    """Spark's timestamps are read as nanoseconds by default, in which the year 9999 wraps round to 1816."""
    schema = dataset.schema
    in_nanoseconds = [field.name for field in schema if field.type == pa.timestamp("ns")]
    fragments = _parquet_fragments(dataset) if in_nanoseconds else []
    if not fragments:
        return dataset
    metadata = fragments[0].metadata
    places = leaf_places(metadata)
    for name in in_nanoseconds:
        if name in places and metadata.schema.column(places[name]).physical_type == "INT96":
            place = schema.get_field_index(name)
            schema = schema.set(place, schema.field(place).with_type(pa.timestamp("us")))
    if schema == dataset.schema:
        return dataset
    read_options = dataset.format.read_options
    read_options.coerce_int96_timestamp_unit = "us"
    parquet = arrow_dataset.ParquetFileFormat(read_options, dataset.format.default_fragment_scan_options)
    remade = []
    for fragment in fragments:
        groups = [group.id for group in fragment.row_groups]
        remade.append(parquet.make_fragment(fragment.path, fragment.filesystem, fragment.partition_expression, groups))
    return arrow_dataset.FileSystemDataset(remade, schema, parquet, dataset.filesystem)


class DatasetSource(ArrowSource):
    def __init__(self, dataset: Any) -> None:
        with producing("dataset"):
            self._dataset = _without_int96_overflow(dataset)
        super().__init__(self._dataset.schema)
        self._may_hold: MayHold | None = None

    def skipping(self, may_hold: MayHold) -> Source:
        chosen: DatasetSource = copy.copy(self)
        chosen._may_hold = may_hold
        return chosen

    def _scan_options(self, names: tuple[str, ...], threads: int | None) -> dict[str, Any]:
        options = dict(columns=list(names), use_threads=threads != 1, batch_readahead=2, fragment_readahead=1)
        file_format = getattr(self._dataset, "format", None)
        if isinstance(file_format, arrow_dataset.ParquetFileFormat):
            own = file_format.default_fragment_scan_options
            if own.equals(arrow_dataset.ParquetFragmentScanOptions()):  # the owner's choices, and keys, are kept
                checking = arrow_dataset.ParquetFragmentScanOptions(page_checksum_verification=True)
                options["fragment_scan_options"] = checking
        return options

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch | Skipped]:
        options = self._scan_options(names, threads)
        with producing("dataset"):
            fragments = _parquet_fragments(self._dataset) if self._may_hold else []
            if not fragments:
                yield from self._dataset.to_batches(**options)
            for fragment in fragments:
                yield from self._wanted_groups(fragment, options)

    def _wanted_groups(self, fragment: Any, options: dict[str, Any]) -> Iterator[pa.RecordBatch | Skipped]:
        assert self._may_hold is not None
        keys = {}
        for name, value in arrow_dataset.get_partition_keys(fragment.partition_expression).items():
            if value is not None and name in self.names:
                keys[name] = pa.chunked_array([pa.array([value, value], self.schema.field(name).type)])
        places = leaf_places(fragment.metadata)
        own_schema = fragment.physical_schema
        places = {name: place for name, place in places.items() if self._has_same_type(name, own_schema)}
        for group in fragment.row_groups:
            extremes: Any = Extremes(group.metadata, places, own_schema)
            if self._may_hold(ChainMap(keys, extremes)):
                yield from fragment.subset(row_group_ids=[group.id]).to_batches(schema=self.schema, **options)
            else:
                yield Skipped(group.num_rows)

    def _has_same_type(self, name: str, own_schema: pa.Schema) -> bool:
        """A file's bounds say nothing certain of a column that the dataset casts to another type."""
        if name not in self.names or name not in own_schema.names:
            return False
        return self.schema.field(name).type == own_schema.field(name).type
