"""Decide whether a scope is to be screened, and which of its terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmlr.data.columns import READ_IN_PLACE, numbers
from fastmlr.data.sources import Source
from fastmlr.data.views import HeldRows, whole_columns
from fastmlr.design.formula import MAX_SCOPE_TERMS, Formula, additive_formula, parse_scope, with_level_rules
from fastmlr.design.functions import columns_of
from fastmlr.design.level_rules import level_rules_from
from fastmlr.errors import DataError
from fastmlr.model.arrays import read_arrays
from fastmlr.model.fitting import solve_problem
from fastmlr.model.model import Model
from fastmlr.model.problem import Problem, read_problem, settings_from
from fastmlr.selection.screening import Pool
from fastmlr.selection.wide_columns import WideColumns
from fastmlr_kernels.jit import Floats, Ints

FEW_COLUMNS = 256  # up to this many, fitting them all is quicker than screening
_FEW_FOR_MANY_ROWS = 512  # the same, where there are more rows than columns
_ROWS_A_COLUMN = 4  # a fit takes as much memory as this many
_NUMERIC = (*READ_IN_PLACE, "float16", "boolean", "decimal")


def _is_worth_screening(n_rows: int, n_columns: int) -> bool:
    return n_columns > min(max(n_rows, FEW_COLUMNS), _FEW_FOR_MANY_ROWS)


def _held(source: Source, names: tuple[str, ...]) -> Source | None:
    """These columns in memory; or None if they might take more of it than the fit of them all."""
    kinds, scanned = source.scan(names)
    batches = []
    n_rows = 0
    for batch in scanned:
        n_rows += batch.n_rows
        if n_rows > _ROWS_A_COLUMN * len(names):
            return None
        batches.append(batch)
    return HeldRows(source, dict(zip(names, kinds, strict=True)), batches)


def _numeric_columns(source: Source, names: tuple[str, ...]) -> tuple[Ints, WideColumns] | None:
    """Which of these columns are numbers, and those columns; or None if they are not worth screening."""
    held = _held(source, names) if len(names) > FEW_COLUMNS else None
    if held is None:
        return None
    kinds, _ = held.scan(names)
    places = []
    vectors = []
    for place, column in enumerate(whole_columns(held, names)):
        if kinds[place] in _NUMERIC:
            places.append(place)
            is_usable = isinstance(column, np.ndarray)  # small whole numbers then stay small
            vectors.append(column if is_usable else numbers(names[place], column, kinds[place]))
    if not vectors or not _is_worth_screening(len(vectors[0]), len(vectors)):
        return None

    def read(part: slice) -> Floats:
        return np.array(vectors[part], np.float64).T

    return np.array(places), WideColumns(read, len(vectors[0]), len(vectors))


def _matrix_columns(X: Any) -> tuple[Ints, WideColumns]:
    """As `_numeric_columns`, for a matrix, which is read where it lies."""
    return np.arange(X.shape[1]), WideColumns(lambda part: X[:, part], *X.shape)


def _lone_columns(formula: Formula) -> dict[str, int]:
    """The terms that are a bare column which no other term uses, and so have no part in any hierarchy."""
    places = {}
    elsewhere: set[str] = set()
    for place, term in enumerate(formula.terms):
        variable, *others = term
        if others or variable.op != "column":
            elsewhere.update(columns_of(*term))
        else:
            places[variable.value] = place
    return {name: place for name, place in places.items() if name not in elsewhere}


def pool_of_formula(
    text: str,
    source: Source,
    *,
    weights: Any = None,
    frequencies: Any = None,
    where: str | None = None,
    base: Mapping[str, Any] | str | None = None,
    min_count: int | None = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
    client: None = None,
) -> Pool | None:
    """The options are those of `lm`."""
    traits = source.traits
    if len(source.names) <= FEW_COLUMNS or traits.one_shot or traits.is_remote or not traits.keeps_order:
        return None
    levels = level_rules_from(base, min_count, missing)
    settings = settings_from(missing, method, threads, levels)
    problem = read_problem(text, source, weights, frequencies, where, levels=levels, parse=parse_scope)
    whole = problem.formula
    lone = _lone_columns(whole)
    numeric = None if whole.absorbed else _numeric_columns(source, tuple(lone))
    if numeric is None:
        return None
    places, columns = numeric

    def formula_of(terms: Sequence[int]) -> Formula:
        return whole.narrowed(whole.terms[place] for place in terms)

    def fit(formula: Formula) -> Model:
        return solve_problem(problem._replace(formula=formula), settings)

    return Pool(whole.labels, np.array(list(lone.values()))[places], columns, formula_of, fit)


def pool_of_arrays(
    X: Any,
    y: Any,
    *,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    weights: Any = None,
    frequencies: Any = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
) -> Pool | None:
    """The options are those of `lm_fit`."""
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"
    if is_matrix and X.shape[1] > MAX_SCOPE_TERMS:
        raise DataError(f"X has {X.shape[1]:,} columns, and the limit for a scope is {MAX_SCOPE_TERMS:,}.")
    if is_matrix and not _is_worth_screening(*X.shape):
        return None
    levels = level_rules_from(missing=missing)
    settings = settings_from(missing, method, threads, levels)
    arrays = read_arrays(X, y, names, weights, frequencies)
    numeric = _matrix_columns(X) if is_matrix else _numeric_columns(arrays.source, arrays.names)
    if numeric is None:
        return None

    def formula_of(terms: Sequence[int]) -> Formula:
        chosen = tuple(arrays.names[place] for place in terms)
        return with_level_rules(additive_formula(arrays.response, chosen, bool(intercept)), levels)

    def fit(formula: Formula) -> Model:
        return solve_problem(Problem(formula, arrays.rules, arrays.source), settings)

    return Pool(arrays.names, *numeric, formula_of, fit)
