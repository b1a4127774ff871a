"""The arguments that `lm`, `lm_many` and `rolling` share, checked and read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.columns import Column, as_column
from fastmlr.data.frames import require_same_index
from fastmlr.data.opening import open_source
from fastmlr.data.sources import Source
from fastmlr.data.views import WithColumns
from fastmlr.design.formula import Formula, parse_expression, parse_formula, with_level_rules
from fastmlr.design.functions import columns_of
from fastmlr.design.level_rules import NO_LEVEL_RULES, LevelRules
from fastmlr.design.rules import RowRules
from fastmlr.errors import FastmlrError, FormulaError, require_choice, require_count
from fastmlr.solve.sample import Settings

_NO_RULES = RowRules()


class Problem(NamedTuple):
    formula: Formula
    rules: RowRules
    source: Source


def settings_from(missing: str, method: str, threads: int | None, levels: LevelRules = NO_LEVEL_RULES) -> Settings:
    """missing="level" is allowed only with the `levels` that carry it out, so that it is never taken for "drop"."""
    if not levels.missing_is_level:
        require_choice("missing", missing, ("drop", "raise"))
    require_choice("method", method, ("auto", "cholesky", "qr"))
    if threads is not None:
        require_count("threads", threads)
    return Settings(method, missing != "raise", threads)


def unused_name(name: str, taken: tuple[str, ...]) -> str:
    while name in taken:
        name += "_"
    return name


def as_vector(role: str, values: Any) -> Column:
    """A value for each row, which may come as a matrix of one column."""
    if getattr(values, "shape", ())[1:] == (1,):
        values = np.asanyarray(values)[:, 0]
    return as_column(role, values)


def _with_arrays(source: Source, data: Any, amounts: dict[str, Any]) -> tuple[Source, dict[str, Any]]:
    """The source with any amounts that are arrays as columns of it, and the amounts with those columns' names."""
    arrays = {role: given for role, given in amounts.items() if not (given is None or isinstance(given, str))}
    if not arrays:
        return source, amounts
    require_same_index({"data": data, **arrays})
    columns = {}
    names = {}
    for role, given in arrays.items():
        if np.isscalar(given) or not hasattr(given, "__len__"):
            raise FastmlrError(f"{role} must be a column's name, an expression or a value for each row, not {given!r}.")
        names[role] = unused_name(role, source.names)
        columns[names[role]] = as_vector(role, given)
    return WithColumns(source, columns), amounts | names


def read_problem(
    formula: str,
    data: Any,
    weights: Any,
    frequencies: Any,
    where: str | None,
    client: Any = None,
    by: tuple[str, ...] | None = None,
    levels: LevelRules = NO_LEVEL_RULES,
    parse: Callable[..., Formula] = parse_formula,
) -> Problem:
    """`by` is given where there may be several groups and responses."""
    if not isinstance(formula, str):
        raise FormulaError(f"The formula comes first, as a string such as 'y ~ x', not a {type(formula).__name__}.")
    source = open_source(data, client)
    rules = _NO_RULES
    if weights is not None or frequencies is not None or where is not None:
        source, texts = _with_arrays(source, data, {"weights": weights, "frequencies": frequencies})
        texts["where"] = where
        nodes = {role: parse_expression(text, source.names, role) for role, text in texts.items() if text is not None}
        rules = RowRules(**nodes)

    # A column that is only an amount is no predictor. One that an expression uses may well be.
    amounts = columns_of(*(node for node in rules.amounts if node.op == "column"))
    left_out_of_dot = (*amounts, *(by or ()), *source.index)
    parsed = parse(formula, source.names, left_out_of_dot, many=by is not None)
    if parsed.absorbed and by is not None:
        raise FormulaError("Only lm absorbs the factors after a |. Here, write them as terms, with factor().")
    if levels is not NO_LEVEL_RULES:
        parsed = with_level_rules(parsed, levels)
    return Problem(parsed, rules, source)
