"""Bring the document of an earlier release up to today's format, a version at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fastmlr.design.nodes import quoted
from fastmlr.solve.tally import fingerprint_of_all

VERSION = 2  # of one model and of groups alike, so a new one needs a step here, and one in many/document.py
Document = dict[str, Any]
Steps = Mapping[int, Callable[[Document], Document]]  # from each version to the next


def version_of(document: Document) -> Any:
    return document.get("version", 1)


def _as_signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _from_1(old: Document) -> Document:
    """Format 1 has no frequencies or condition, and nothing on what the columns' values showed."""
    rows = old["rows"]
    n_chosen = rows["read"] - rows["removed"]
    robust = old["robust"]
    if robust:
        robust = robust | {"isolated_directions": None, "isolated_rows": []}
        robust |= {"negative_root": None, "repaired": False, "lags_chosen": None}
    unknown = {"mean": None, "least": None, "most": None}
    return old | {
        "version": 2,
        "weights": None if old["weights"] is None else quoted(old["weights"]),
        "frequencies": None,
        "where": None,
        "absorbed": [],
        "level_sums": None,
        "level_rules": {"bases": [], "base_is_largest": False, "min_count": None, "missing_is_level": False},
        "handlings": [{"rare": [], "common": [], "largest": None} for _ in old["levels"]],
        "robust": robust,
        "rows": rows
        | {
            "chosen": n_chosen,
            "offered": n_chosen,
            "observations": rows["used"],
            "fingerprint": _as_signed(fingerprint_of_all(rows["read"]) - rows["fingerprint"]),  # it was of the others
        },
        "columns": {
            name: unknown | {"precision": "whole" if kind in ("integer", "boolean") else "float64"}
            for name, kind in old["kinds"].items()
        },
        "cell_counts": None,
        "smearing": None,
    }


_STEPS = {1: _from_1}


def migrated(document: Document, steps: Steps = _STEPS) -> Document:
    while version_of(document) != VERSION:
        if version_of(document) not in steps:
            raise ValueError(f"there is no version {version_of(document)!r}")
        document = steps[version_of(document)](document)
    return document
