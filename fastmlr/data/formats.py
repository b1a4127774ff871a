"""Which format a file is in, by its first bytes or else its ending."""

from __future__ import annotations

import posixpath
from typing import Literal, NamedTuple, TypeAlias

from fastmlr.data.locations import Location
from fastmlr.errors import DataError

Format: TypeAlias = Literal["parquet", "ipc", "workbook", "text"]

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ARCHIVES = (".zip", ".xz", ".7z")
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".psv"), "text"),
}


class Foreign(NamedTuple):
    """A format that is not read here."""

    description: str
    reader: str  # the call that gives a table which can be passed as data
    endings: tuple[str, ...]
    beginnings: tuple[bytes, ...] = ()


_FOREIGN = (
    Foreign("an SPSS file", "pandas.read_spss", (".sav", ".zsav"), (b"$FL2", b"$FL3")),
    Foreign("an SPSS portable file", "pyreadstat.read_por", (".por",)),
    Foreign("a Stata file", "pandas.read_stata", (".dta",), (b"<stata_dta>",)),
    Foreign("a SAS file", "pandas.read_sas", (".sas7bdat", ".xpt"), (b"HEADER RECORD****",)),
    Foreign("an R data file", "pyreadr.read_r", (".rds", ".rda", ".rdata")),
    Foreign("a MATLAB file", "scipy.io.loadmat", (".mat",), (b"MATLAB 5.0 MAT",)),
    Foreign("a NumPy file", "numpy.load", (".npy", ".npz"), (b"\x93NUMPY",)),
    Foreign("an HDF5 file", "pandas.read_hdf", (".h5", ".hdf5"), (b"\x89HDF",)),
    Foreign("a pickle", "pandas.read_pickle, if you trust it", (".pkl", ".pickle")),
    Foreign("a JSON file", "pandas.read_json", (".json", ".jsonl", ".ndjson")),
    Foreign("an ORC file", "pyarrow.orc.read_table", (".orc",)),
    Foreign("an Avro file", "polars.read_avro", (".avro",), (b"Obj\x01",)),
    Foreign("a database", "a query", (".sqlite", ".sqlite3", ".duckdb"), (b"SQLite format 3",)),
)


def ending(name: str) -> str:
    """The last ending in lower case, with its dot."""
    return posixpath.splitext(name)[1].lower()


def _inner_ending(name: str) -> str:
    """The ending, apart from that of any compression."""
    if ending(name) in (*COMPRESSIONS, *ARCHIVES):
        return ending(posixpath.splitext(name)[0])
    return ending(name)


def has_no_ending(name: str) -> bool:
    """As in Hive's 000000_0, or the pieces data.001 and data.002."""
    inner = _inner_ending(name)
    return not inner or inner[1:].isdecimal()


def format_by_ending(name: str) -> Format | None:
    return _FORMATS.get(_inner_ending(name))


class Glimpse(NamedTuple):
    n_bytes: int
    first_bytes: bytes
    format: Format | None  # None where neither the content nor the ending shows it


def glimpse(location: Location) -> Glimpse:
    found = format_by_ending(location.name)
    with location.reading(), location.open() as file:
        n_bytes = file.size()
        first_bytes = file.read(32)
        # A header may begin with PAR1, so what is named as text must also end as Parquet does.
        if first_bytes.startswith(b"PAR1") and (found != "text" or file.read_at(4, n_bytes - 4) == b"PAR1"):
            found = "parquet"
    if first_bytes.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
        found = "ipc"
    return Glimpse(n_bytes, first_bytes, found)


def refuse_foreign(location: Location, seen: Glimpse) -> None:
    """Name a format that would otherwise be taken for text in some unknown encoding."""
    if ending(location.name) in ARCHIVES:
        raise DataError(f"Cannot read {location}: a {ending(location.name)} file must be unpacked first.")
    inner = _inner_ending(location.name)
    for foreign in _FOREIGN:
        if inner in foreign.endings or seen.first_bytes.startswith(foreign.beginnings):
            raise DataError(
                f"Cannot read {location}: it is {foreign.description}. Read it with {foreign.reader}, "
                "and pass the table, or save it as Parquet or CSV."
            )
