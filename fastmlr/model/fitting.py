"""`lm` and `lm_fit`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fastmlr.design.formula import additive_formula, with_level_rules
from fastmlr.design.level_rules import level_rules_from
from fastmlr.errors import DataError
from fastmlr.model.arrays import read_arrays
from fastmlr.model.fit import Fit
from fastmlr.model.model import Model
from fastmlr.model.problem import Problem, read_problem, settings_from
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, Settings
from fastmlr.solve.sampling import take_sample


def _refuse_row_names(sample: Sample) -> None:
    """A column that `.` brought in, and that only names the rows, would fit them perfectly."""
    formula = sample.design.formula
    n_observations = sample.cross.n_observations
    for variable, levels in sample.levels.items():
        if variable in formula.dotted and n_observations >= 6 and len(levels) > 0.9 * n_observations:
            raise DataError(
                f"Column {variable.label!r} has a different value in nearly every one of the {n_observations:,} rows, "
                f"so it cannot predict. Leave it out, as in {formula.response.text} ~ . - {variable.text}"
            )


def solve_problem(problem: Problem, settings: Settings) -> Model:
    sample = take_sample(problem.formula, problem.rules, Rows((problem.source,)), settings)
    if sample.design.categoricals:
        _refuse_row_names(sample)
    return Model(sample, problem.formula, sample.factor)


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    frequencies: Any = None,
    where: str | None = None,
    base: Mapping[str, Any] | str | None = None,
    min_count: int | None = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
    client: Any = None,
) -> Fit:
    """Fit a linear model by least squares.

    Args:
        formula: Such as "log(claim) ~ age * region + poly(power, 2)".
        data: An Arrow, pandas or polars table, a dict of columns, an Arrow stream, a Dask DataFrame, or
            the path or URI of a file, glob or folder.
        weights: Precisions: a column's name, an expression such as "1/age", or a value for each row.
            A row whose weight is 0 is dropped. For counts of identical rows, use `frequencies`.
        frequencies: How many times each row counts, in the same forms. Every result is that of the
            rows repeated so many times.
        where: A condition, such as "cost > 0 & region != 'Hills'". Other rows are as if absent, but
            positions stay those of the data.
        base: The base level of some categoricals, as in {"cover": "Third party"}; or "largest", for the level
            of each that has the most observations. By default it is the first.
        min_count: Levels with fewer observations than this join one level, Other.
        missing: "drop" leaves out incomplete rows; "raise" refuses them. "level" makes a missing category the
            level Missing, and leaves out the rows that lack a number.
        method: "qr" works in doubled precision. "cholesky" is faster, and raises unless it can promise
            ten digits. "auto" chooses.
        threads: How many to use; by default, one for each core. The result is the same to the bit.
        client: A distributed.Client, whose workers then read the files or the DataFrame's partitions.

    Returns:
        A Fit. It refers to the data, and reads it again for results that have a value for each row.

    Raises:
        FormulaError: The formula or an expression cannot be read, or names a column that the data lacks.
        DataError: The data cannot be read, has a value that cannot be used, or leaves no row to fit.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + cover", "examples/motor.csv", where="driver_age >= 25")
        >>> fit.terms, round(fit.coef["power"], 4)
        (('power', 'cover'), 0.0067)
    """
    levels = level_rules_from(base, min_count, missing)
    settings = settings_from(missing, method, threads, levels)
    problem = read_problem(formula, data, weights, frequencies, where, client, levels=levels)
    return Fit(solve_problem(problem, settings))


def lm_fit(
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
) -> Fit:
    """Fit y on the columns of X, which is read where it lies, in either memory order.

    Args:
        X: A two-dimensional array, a single column, or a data frame.
        y: One value for each row.
        names: One for each column of X; by default a frame's own, or x0, x1, ...
        intercept: Whether to fit one. X should not have a column of ones.
        weights: One precision weight for each row.
        frequencies: How many times each row counts.
        missing, method, threads: As for `lm`.

    Returns:
        A Fit, whose `predict` takes a matrix like X.

    Raises:
        DataError: The lengths or pandas indexes differ, a value cannot be used, or no row is left to fit.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm_fit([[1], [2], [3], [4]], [2.1, 3.9, 6.2, 7.8], names=["dose"])
        >>> round(fit.coef["dose"], 2)
        1.94
    """
    levels = level_rules_from(missing=missing)
    settings = settings_from(missing, method, threads, levels)
    arrays = read_arrays(X, y, names, weights, frequencies)
    formula = additive_formula(arrays.response, arrays.names, bool(intercept))
    if levels.missing_is_level:
        formula = with_level_rules(formula, levels)
    return Fit(solve_problem(Problem(formula, arrays.rules, arrays.source), settings))
