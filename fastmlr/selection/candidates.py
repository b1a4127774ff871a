"""`scope`: candidates for a search, which need not be fitted all together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmlr.data.columns import READ_IN_PLACE, kind_of, numbers
from fastmlr.data.frames import matrix_source
from fastmlr.data.opening import open_source
from fastmlr.data.sources import Source
from fastmlr.data.views import whole_columns
from fastmlr.design.nodes import quoted
from fastmlr.errors import FormulaError, closest
from fastmlr.model.fit import Fit, classical_model_of
from fastmlr.model.fitting import lm, lm_fit
from fastmlr.model.model import Model
from fastmlr.model.problem import as_vector, read_problem, unused_name
from fastmlr.selection.screening import WideColumns
from fastmlr_kernels.jit import Floats

FEW_COLUMNS = 256  # up to this many, fitting them all is quicker than screening


class Scope:
    """Candidate terms for `stepwise` or `best_subsets`, from `scope`. It refers to the data.

    Attributes:
        terms: Their names.
        wide: For the library's own use: the columns, if they can be screened.

    Example:
        >>> import fastmlr as fm
        >>> fm.scope("log(claim_cost) ~ power + region", "examples/motor.csv")
        <Scope of 2 terms>
    """

    def __init__(self, fit_all: Callable[[], Fit], wide: WideColumns | None) -> None:
        self._fit_all = fit_all
        self.wide = wide
        self.terms = self.fit.terms if wide is None else wide.names

    @cached_property
    def fit(self) -> Fit:
        """The model with every term. It is made only when it is first needed."""
        return self._fit_all()

    def __repr__(self) -> str:
        return f"<Scope of {len(self.terms):,} terms>"


def whole_model(given: Fit | Scope) -> Model:
    return classical_model_of(given.fit if isinstance(given, Scope) else given, "A search", takes_effects=True)


def numbers_of(wide: WideColumns, *lists: Iterable[str] | None) -> list[int]:
    """The columns that these lists of terms name."""
    found = set()
    for terms in lists:
        if terms is None:
            continue
        for term in [terms] if isinstance(terms, str) else terms:
            name = str(term) if term in wide.names else str(term).strip().strip("`")
            if name not in wide.names:
                meant = closest(name, wide.names)
                hint = "" if meant is None else f" Did you mean {meant!r}?"
                raise FormulaError(f"The scope has no term {term!r}.{hint}")
            found.add(wide.names.index(name))
    return sorted(found)


def _is_wide(n_rows: int, n_columns: int) -> bool:
    return n_columns > max(n_rows, FEW_COLUMNS)


def _screened(
    matrix: Any, names: tuple[str, ...], start: str, source: Source, options: dict[str, Any]
) -> WideColumns | None:
    """`start` is a formula without its terms. None where a value is missing, or an amount is an expression."""
    with np.errstate(all="ignore"):
        if not np.isfinite(matrix.sum(dtype=np.float64)):
            return None

    def fit_of(columns: Sequence[int]) -> Fit:
        return lm(" + ".join([start, *(quoted(names[j]) for j in columns)]), source, **options)

    fit_of([0])  # it checks the options
    weights: Floats = np.ones(len(matrix))
    for role in "weights", "frequencies":
        amount = options.get(role)
        if isinstance(amount, str):
            if amount not in source.names:
                return None
            (amount,) = whole_columns(source, (amount,))
        if amount is not None:
            column = as_vector(role, amount)
            weights = weights * numbers(role, column, kind_of(role, column))
    return WideColumns(matrix, names, fit_of, weights, start.endswith("1"))


def _wide_of_matrix(X: Any, y: Any, options: dict[str, Any]) -> WideColumns | None:
    if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiu" and _is_wide(*X.shape)):
        return None
    options = dict(options)
    given = options.pop("names", None)
    names = tuple(f"x{k}" for k in range(X.shape[1])) if given is None else tuple(map(str, given))
    if len(names) != X.shape[1]:
        return None  # `lm_fit` says what is wrong
    response = unused_name("y", names)
    source = matrix_source(X, names, {response: as_vector("y", y)})
    return _screened(X, names, f"{response} ~ {int(bool(options.pop('intercept', True)))}", source, options)


def _wide_of_formula(text: str, source: Source, options: dict[str, Any]) -> WideColumns | None:
    if not source.traits.in_memory or len(source.names) <= FEW_COLUMNS:
        return None
    formula = read_problem(
        text, source, options.get("weights"), options.get("frequencies"), options.get("where")
    ).formula
    is_plain = all(len(term) == 1 for term in formula.terms) and all(each.op == "column" for each in formula.predictors)
    if not is_plain or formula.absorbed or len(formula.terms) <= FEW_COLUMNS:
        return None
    names = formula.labels
    columns = whole_columns(source, names)
    kinds = list(map(kind_of, names, columns))
    if not (_is_wide(len(columns[0]), len(names)) and set(kinds) <= set(READ_IN_PLACE)):
        return None
    matrix = np.array(list(map(numbers, names, columns, kinds))).T
    return _screened(matrix, names, f"{formula.response.text} ~ {int(formula.intercept)}", source, options)


def scope(formula: Any, data: Any, /, **options: Any) -> Scope:
    """Give a search its candidates, without fitting them all together where that can be avoided.

    With more plain numeric columns than rows, in memory and with no missing value, `stepwise` and
    `best_subsets(exact=False)` make only the products that they need. Any other search fits every term first.

    Args:
        formula: A formula, as `lm` takes; or a matrix X, as `lm_fit` takes.
        data: The data; or with a matrix, the response y.
        **options: Those of `lm`, or with a matrix those of `lm_fit`.

    Returns:
        A `Scope`, which both searches take in place of a `Fit`.

    Raises:
        FormulaError: If the formula cannot be read.
        DataError: If the data cannot be fitted.

    Example:
        >>> import numpy as np
        >>> import fastmlr as fm
        >>> X = np.random.default_rng(0).normal(size=(100, 5001))
        >>> candidates = fm.scope(X[:, :5000], 2 * X[:, 7] - 2 * X[:, 4000] + X[:, 5000])
        >>> fm.best_subsets(candidates, criterion="ebic", exact=False).best.terms
        ('x7', 'x4000')
    """
    if not isinstance(formula, str):
        return Scope(partial(lm_fit, formula, data, **options), _wide_of_matrix(formula, data, options))
    if options.get("client") is not None:
        return Scope(partial(lm, formula, data, **options), None)
    source = open_source(data)
    wide = _wide_of_formula(formula, source, options)
    return Scope(partial(lm, formula, data if source.traits.in_memory else source, **options), wide)
