"""A model as versioned JSON. docs/api.md describes the format; a change to it needs a new version."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.design.feed import Wiring
from fastmlr.design.formula import Formula
from fastmlr.design.functions import validate
from fastmlr.design.spec import Design
from fastmlr.design.state import stateful_parts
from fastmlr.design.syntax import Node, Parser
from fastmlr.errors import FastmlrError
from fastmlr.model.estimates import Estimates
from fastmlr.model.sandwich import Choice, Sandwich
from fastmlr.paths import as_path, replacing
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, Settings
from fastmlr_kernels import blocks

FORMAT, VERSION = "fastmlr model", 1
_COUNTS = {
    "used": blocks.USED,
    "zero_weight": blocks.ZERO_WEIGHT,
    "removed": blocks.REMOVED,
    "fingerprint": blocks.FINGERPRINT,
}


def _terms(formula: Formula) -> list[list[str]]:
    return [[variable.text for variable in formula.variables(term)] for term in formula.terms]


def to_document(fit: Estimates) -> dict[str, Any]:
    sample, robust = fit._sample, fit._robust
    design, cross, scope = sample.design, sample.cross, sample.design.formula
    lower = cross.gram[:, np.tri(len(cross.noise), dtype=bool)]
    return {
        "response": scope.response.text,
        "intercept": scope.intercept,
        "terms": _terms(fit._formula),
        "scope": _terms(scope),
        "variables": [node.text for node in dict.fromkeys((*scope.order, *fit._formula.order))],
        "offsets": [node.text for node in scope.offsets],
        "weights": design.weights,
        "kinds": {name: design.kinds[name] for name in design.columns},
        "state": {call.text: [list(part) for part in parts] for call, parts in design.state.items()},
        "levels": [[[label, place] for label, place in levels.items()] for levels in cross.levels],
        "method": sample.settings.method,
        "drop_missing": sample.settings.drop_missing,
        "selected": fit._is_selected,
        "robust": robust
        and {**robust.choice._asdict(), "df": robust.df, "isolated": robust.n_isolated, "root": robust.root},
        "rows": {"read": cross.n_rows} | {name: int(cross.tally[place]) for name, place in _COUNTS.items()},
        "missing": cross.missing_by_column(design),
        "log_weights": cross.log_weights,
        "doubled": cross.doubled,
        "shift": cross.shift,
        "noise": cross.noise,
        "high": lower[0],
        "low": lower[1],
    }


def _node(text: str) -> Node:
    parser = Parser(text)
    node = parser.expression()
    parser.expect_end()
    validate(node)
    return node


def _numbers(values: Any, *shape: int) -> Any:
    array = np.array(values, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"expected {shape} finite numbers")
    return array


def _cross_product(document: dict[str, Any], design: Design) -> CrossProduct:
    levels = tuple({label: int(place) for label, place in each} for each in document["levels"])
    if len(levels) != len(design.categoricals) or not all(
        isinstance(k, str | int | float) for each in levels for k in each
    ):
        raise ValueError("the levels do not match the terms")
    width, rows = design.layout([len(each) for each in levels])[1], document["rows"]
    lower = _numbers([document["high"], document["low"]], 2, width * (width + 1) // 2)
    gram, tally = np.zeros((2, width, width)), np.zeros(blocks.MISSING + len(design.inputs), np.int64)
    gram[:, np.tri(width, dtype=bool)] = lower
    tally[list(_COUNTS.values())] = [rows[name] for name in _COUNTS]
    tally[blocks.MISSING :] = [document["missing"].get(source.column, 0) for source in design.inputs]
    sums = np.append(_numbers(document["log_weights"]), np.zeros(blocks.SQUARES - 1 + len(design.inputs)))
    shift, noise = _numbers(document["shift"], len(design.dense)), _numbers(document["noise"], width)
    return CrossProduct(gram, shift, noise, levels, int(rows["read"]), tally, sums, bool(document["doubled"]))


def from_document(document: dict[str, Any]) -> tuple[Sample, Formula, dict[str, Any]]:
    """The sample, the model's formula, and its marks."""
    nodes = {text: _node(text) for text in document["variables"]}
    empty = Formula(
        _node(document["response"]),
        (),
        tuple(nodes.values()),
        tuple(map(_node, document["offsets"])),
        bool(document["intercept"]),
    )
    scope, formula = (
        empty.with_terms(frozenset(map(nodes.__getitem__, term)) for term in document[name])
        for name in ("scope", "terms")
    )
    state = {_node(text): tuple(tuple(map(float, part)) for part in parts) for text, parts in document["state"].items()}
    if not (
        set(document["kinds"].values()) <= set(get_args(Kind))
        and set(stateful_parts((scope.response, *scope.predictors))) <= set(state)
    ):
        raise ValueError("the kinds or the state do not match the terms")
    design, settings = (
        Design(scope, document["weights"], document["kinds"], state),
        Settings(document["method"], bool(document["drop_missing"])),
    )
    sample = Sample(Wiring(design, settings.drop_missing), _cross_product(document, design), Rows(()), settings)
    if robust := document["robust"]:
        choice, size = Choice(*(robust[name] for name in Choice._fields)), len(robust["root"])
        robust = Sandwich(choice, _numbers(robust["root"], size, size), int(robust["df"]), int(robust["isolated"]))
    return sample, formula, {"_is_selected": bool(document["selected"]), "_robust": robust or None}


def _text(model: Any) -> str:
    return json.dumps(model, allow_nan=False, sort_keys=True, default=lambda value: value.tolist())


def _checksum(model_text: str) -> str:
    return hashlib.sha256(model_text.encode()).hexdigest()


def write(document: dict[str, Any], path: str | os.PathLike[str]) -> None:
    try:
        model = _text(document)
    except ValueError:
        raise FastmlrError("The model cannot be saved, because one of its levels is infinite.") from None
    head = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _checksum(model)})
    with replacing(path) as file:
        file.write(f'{head[:-1]}, "model": {model}}}\n'.encode())


@contextlib.contextmanager
def read(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The document in a file. Whatever is then found wrong with it is reported as damage."""
    try:
        saved = json.loads(as_path(path).read_bytes())
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise ValueError("it does not name the format")
        if (version := saved["version"]) != VERSION and not version > VERSION:
            raise ValueError(f"there is no version {version}")
        if version == VERSION:
            if _checksum(_text(saved["model"])) != saved["sha256"]:
                raise ValueError("its checksum does not match")
            yield saved["model"]
            return
    except OSError as error:
        raise FastmlrError(f"Cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"{error} is absent" if isinstance(error, KeyError) else error
        raise FastmlrError(f"{path} is not a fastmlr model, or is damaged: {reason}.") from None
    raise FastmlrError(f"{path} was saved by a newer fastmlr, in format version {version}. Upgrade to open it.")
