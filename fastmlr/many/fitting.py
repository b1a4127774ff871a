"""`lm_many`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fastmlr.design.functions import columns_of, label_columns
from fastmlr.design.state import stateful_parts
from fastmlr.design.syntax import Node
from fastmlr.errors import FastmlrError
from fastmlr.many.fits import Fits
from fastmlr.many.keys import ByColumns, Keys
from fastmlr.many.responses import Responses
from fastmlr.many.separate import SeparateModels
from fastmlr.many.stacked import StackedModels
from fastmlr.model.problem import read_problem, settings_from, unused_name


def _names_in(by: Any) -> tuple[str, ...]:
    if by is None:
        return ()
    given = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if not all(isinstance(name, str) for name in given):
        raise FastmlrError("by must be the name of a column, or a list of names.")
    return tuple(dict.fromkeys(given))


def _keys_of(models: StackedModels | SeparateModels, by: tuple[str, ...], responses: Sequence[Node] | None) -> Keys:
    """`responses` are given where they are part of the key."""
    columns: dict[str, list[Any]] = {}
    for k, name in enumerate(by):
        columns[name] = models.keys if len(by) == 1 else [key[k] for key in models.keys]  # type: ignore[index]
    if responses is not None:
        columns = {name: [value for value in column for _ in responses] for name, column in columns.items()}
        columns[unused_name("response", by)] = [node.label for node in responses] * len(models.keys)
    return Keys(columns, dict(zip(by, models.declared, strict=False)))


def lm_many(
    formula: str,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    weights: Any = None,
    frequencies: Any = None,
    where: str | None = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
    client: Any = None,
) -> Fits:
    """Fit a model to each group of rows, and for each response in "cbind(y1, y2) ~ x".

    Each equals `lm` on that group and response alone. One that cannot be fitted stops nothing.

    Args:
        formula, data: As for `lm`.
        by: The column, or columns, whose values name the groups.
        where: As for `lm`. A row that does not meet it is in no group.
        weights, frequencies, missing, method, threads, client: As for `lm`.

    Returns:
        Fits: a mapping from each key to its Fit, with tables of them all.

    Raises:
        FormulaError: The formula or an expression cannot be read, or names a column that the data lacks.
        DataError: The data cannot be read, has no rows, or has too many groups for the model's width.

    Example:
        >>> import fastmlr as fm
        >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
        >>> {cover: round(fit.coef["power"], 4) for cover, fit in fits.items()}
        {'Comprehensive': 0.0067, 'Fire and theft': 0.0069, 'Third party': 0.0057}
    """
    by_names = _names_in(by)
    settings = settings_from(missing, method, threads)
    parsed, rules, source = read_problem(formula, data, weights, frequencies, where, client, by_names)
    is_bound = parsed.response.calls("cbind")
    responses = tuple(dict.fromkeys(parsed.response.args)) if is_bound else (parsed.response,)

    expressions = (*parsed.predictors, *responses, *rules.expressions)
    used = columns_of(*expressions)
    names = tuple(dict.fromkeys((*used, *by_names)))
    labels = label_columns(expressions) | (set(by_names) - set(used))
    kinds = dict(zip(names, source.scan(names, labels)[0], strict=True))
    grouping = ByColumns(by_names, kinds, labels, rules) if by_names else None

    models: StackedModels | SeparateModels
    if stateful_parts(expressions):
        formulas = [replace(parsed, response=node) for node in responses]
        models = SeparateModels(formulas, rules, source, kinds, labels, grouping, settings)
    else:
        models = StackedModels(Responses(parsed, responses, rules, kinds, settings), source, grouping)
    keys = _keys_of(models, by_names, responses if is_bound or not by_names else None)
    return Fits(keys, models, is_bound, threads)
