"""`lm_many`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastmlr.design.coding import require_known_bases
from fastmlr.design.functions import columns_of
from fastmlr.design.level_rules import level_rules_from
from fastmlr.many.fits import Fits
from fastmlr.many.keys import ByColumns, key_labels, names_in
from fastmlr.many.reading import first_reading
from fastmlr.many.responses import Responses
from fastmlr.model.problem import read_problem, settings_from


def lm_many(
    formula: str,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    weights: Any = None,
    frequencies: Any = None,
    where: str | None = None,
    missing: str = "drop",
    base: Any = None,
    min_count: int | None = None,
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
        base, min_count: As for `lm`. Each group has its own largest level, and its own rare ones.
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
    by_names = names_in(by)
    levels = level_rules_from(base, min_count, missing)
    settings = settings_from(missing, method, threads, levels)
    parsed, rules, source = read_problem(formula, data, weights, frequencies, where, client, by_names, levels)
    is_bound = parsed.response.calls("cbind")
    nodes = tuple(dict.fromkeys(parsed.response.args)) if is_bound else (parsed.response,)

    expressions = (*parsed.predictors, *nodes, *rules.expressions)
    names = tuple(dict.fromkeys((*columns_of(*expressions), *by_names)))
    labels = key_labels(by_names, expressions)
    kinds = dict(zip(names, source.scan(names, labels)[0], strict=True))
    responses = Responses(parsed, nodes, rules, kinds, settings)
    require_known_bases(responses.plan_like(nodes[0]).design)
    grouping = ByColumns(by_names, kinds, labels, rules, kinds) if by_names else None
    return Fits(first_reading(responses, is_bound, source, grouping))
