"""`scope`: candidates for a search, which need not be fitted all together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from fastmlr.data.opening import open_source
from fastmlr.design.spec import MAX_WIDTH
from fastmlr.errors import FastmlrError
from fastmlr.model.fit import Fit, classical_model_of
from fastmlr.model.fitting import lm, lm_fit
from fastmlr.model.model import Model
from fastmlr.selection.pooling import pool_of_arrays, pool_of_formula
from fastmlr.selection.screening import Pool


class Scope:
    """Candidate terms for `stepwise` or `best_subsets`, from `scope`. It refers to the data.

    Attributes:
        terms: Their names.
        pool: For the library's own use: the terms, if they can be screened.

    Example:
        >>> import fastmlr as fm
        >>> fm.scope("log(claim_cost) ~ power + region", "examples/motor.csv")
        <Scope of 2 terms>
    """

    def __init__(self, fit_all: Callable[[], Fit], pool: Pool | None) -> None:
        self._fit_all = fit_all
        self.pool = pool
        self.terms = self.fit.terms if pool is None else pool.labels

    @cached_property
    def fit(self) -> Fit:
        """The model with every term. It is made only when it is first needed."""
        if self.pool is not None and len(self.pool.labels) >= MAX_WIDTH:
            raise FastmlrError(
                f"This needs all {len(self.terms):,} terms fitted together, and the limit is {MAX_WIDTH:,} columns. "
                "Use best_subsets with exact=False, or stepwise going forward, by a criterion such as 'ebic'."
            )
        return self._fit_all()

    def __repr__(self) -> str:
        return f"<Scope of {len(self.terms):,} terms>"


def scope_of_pool(pool: Pool) -> Scope:
    """For repeating a search on other rows."""
    return Scope(lambda: Fit(pool.fit_of(range(len(pool.labels)))), pool)


def whole_model(given: Fit | Scope) -> Model:
    return classical_model_of(given.fit if isinstance(given, Scope) else given, "A search", takes_effects=True)


def pool_of(given: Fit | Scope, criterion: str | None) -> Pool | None:
    """None if the search must fit every term together. Cp takes its variance from that fit."""
    if not isinstance(given, Scope) or criterion == "cp":
        return None
    return given.pool


def scope(formula: Any, data: Any, /, **options: Any) -> Scope:
    """Give a search its candidates, without fitting them all together where that can be avoided.

    With hundreds to a million plain numeric columns, beside any other terms, `stepwise` from a small model and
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
    if isinstance(options.get("names"), Iterator):  # they may be read twice
        options["names"] = list(options["names"])
    if not isinstance(formula, str):
        return Scope(partial(lm_fit, formula, data, **options), pool_of_arrays(formula, data, **options))
    if options.get("client") is not None:
        return Scope(partial(lm, formula, data, **options), None)
    source = open_source(data)
    fit_all = partial(lm, formula, data if source.traits.in_memory else source, **options)
    return Scope(fit_all, pool_of_formula(formula, source, **options))
