"""The result of a search."""

from __future__ import annotations

import html
import math
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmlr.design.formula import Formula
from fastmlr.errors import FastmlrError, listing, printable
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model, Search
from fastmlr.selection.averaging import Average
from fastmlr.selection.candidates import Scope, scope_of_pool
from fastmlr.selection.choices import Flags, formula_with
from fastmlr.selection.proof import NO_PROOF, Proof, describe_doubt
from fastmlr.selection.screening import Pool
from fastmlr.table import MOST_ROWS_SHOWN, Table
from fastmlr_kernels.jit import Floats

Repeat = Callable[[Fit | Scope], "Selection"]  # a search with its options


class Selection:
    """Models chosen from a scope, by `stepwise` or `best_subsets`.

    Attributes:
        table: A row for each step, or for each subset.
        criterion: What `best` is best by.
        best_row: The row of the table that `best` is.
        scope_terms: The terms that were chosen from, kept ones included.
        proved: Whether no better models exist. A stepwise search proves nothing.
        gap: The share by which a listed RSS may exceed one that would tie with the optimum; NaN for stepwise.
        lower_bound: No model has a lower value of the criterion, or for `adj_r2` a higher one. It is that of `best`
            where that is proved, and NaN for stepwise and for "cv".

    Example:
        >>> import fastmlr as fm
        >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + region", "examples/motor.csv")
        >>> found = fm.best_subsets(scope, criterion="bic")
        >>> found.proved, found.gap, len(found.table)
        (True, 0.0, 1)
    """

    def __init__(
        self,
        scope: Model,
        has_term: Flags,
        table: Table,
        best_row: int,
        criterion: str,
        proof: Proof | None,
        pool: Pool | None = None,
        repeat: Repeat | None = None,
    ) -> None:
        self._repeat = repeat
        self._pool = pool
        self._scope = scope
        self._has_term = has_term
        self.table = table
        self.criterion = criterion
        self.best_row = best_row
        self.scope_terms = scope.formula.labels if pool is None else pool.labels
        self._proof = proof
        self.proved, self.gap, self.lower_bound = NO_PROOF if proof is None else proof

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the rows, or a client."""
        return vars(self) | {"_pool": None, "_repeat": None}

    def __deepcopy__(self, memo: object) -> Selection:
        return self

    def _formula(self, row: int) -> Formula:
        return formula_with(self._scope.formula, self._has_term[row])

    def model(self, row: int | None = None, *, size: int | None = None) -> Fit:
        """The fit of one row of the table, on the scope's rows.

        Args:
            row: Counted from 0, or from the end if it is negative.
            size: In place of a row: the first model in the table that has this size.

        Returns:
            A full `Fit`, whose summary says that it was selected.

        Raises:
            FastmlrError: If the table has no such row or size, or both or neither is given.

        Example:
            >>> import fastmlr as fm
            >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + region", "examples/motor.csv")
            >>> fm.best_subsets(scope).model(0).terms
            ('driver_age',)
        """
        if (row is None) == (size is None):
            raise FastmlrError("Give either a row of the table, or size=.")
        if row is None:
            row = self._first_of_size(size)
        n_rows = len(self._has_term)
        if not hasattr(row, "__index__") or not -n_rows <= operator.index(row) < n_rows:
            raise FastmlrError(f"There is no row {row!r}: the table has {n_rows:,}.")
        row = operator.index(row) % n_rows
        return Fit(self._scope.with_formula(self._formula(row)).as_selected(self._search_for(row)))

    def _search_for(self, row: int) -> Search | None:
        if self._repeat is None:
            return None
        is_of_one_size = row != self.best_row or self.criterion == "cv"
        size = int(self.table["size"][row]) if is_of_one_size else None
        choose = partial(_chosen_again, self._repeat, self._pool, size)
        return Search(self._scope.formula, choose, is_of_one_size, reads_rows=self._pool is not None)

    def _first_of_size(self, size: object) -> int:
        sizes = self.table["size"].tolist()
        if size not in sizes:
            raise FastmlrError(f"No model in the table has size {size!r}. The sizes are {listing(sorted(set(sizes)))}.")
        return int(sizes.index(size))

    def _weights(self, purpose: str) -> Floats:
        if "weight" not in self.table.columns:
            raise FastmlrError(
                f"{purpose} needs the models' weights. Use best_subsets with a criterion of aic, aicc, bic or ebic, "
                "and within= or n_best=."
            )
        return self.table["weight"]

    def inclusion(self) -> Table:
        """Give each term the total weight of the listed models that have it.

        Returns:
            `term weight`, for every term of the scope in formula order.

        Raises:
            FastmlrError: If the table has no weights.

        Example:
            >>> import fastmlr as fm
            >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + colour", "examples/motor.csv")
            >>> fm.best_subsets(scope, criterion="bic", within=10).inclusion()["weight"].round(2).tolist()
            [1.0, 1.0, 0.0]
        """
        weights = np.minimum(self._weights("inclusion") @ self._has_term, 1.0)
        by_term = dict(zip(self._scope.formula.labels, weights.tolist(), strict=True))
        terms = list(self.scope_terms)
        return Table({"term": terms, "weight": np.array([by_term.get(term, 0.0) for term in terms])})

    def average(self) -> Average:
        """Average the listed models by their weights.

        Returns:
            An `Average`, with `tidy()` and `predict()`.

        Raises:
            FastmlrError: If the table has no weights.

        Example:
            >>> import fastmlr as fm
            >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + colour", "examples/motor.csv")
            >>> fm.best_subsets(scope, criterion="aic", n_best=4).average().tidy().columns
            ['name', 'estimate', 'se', 't', 'p', 'lower', 'upper']
        """
        weights = self._weights("average")
        rows = np.flatnonzero(weights > 0)
        return Average([self.model(row) for row in rows.tolist()], weights[rows], self._scope.names)

    @cached_property
    def best(self) -> Fit:
        """The chosen model: `model(best_row)`."""
        return self.model(self.best_row)

    def _verdict(self) -> str:
        formula = printable(self._formula(self.best_row).text)
        if self._proof is None:
            return f"Stepwise by {self.criterion}: {formula}"
        if self.proved:
            return f"Best by {self.criterion} (proved optimal): {formula}"
        if math.isnan(self.lower_bound) or self.gap == math.inf:  # then only a perfect fit bounds it
            return f"Best by {self.criterion} (not proved): {formula}"
        doubt = describe_doubt(self.criterion, float(self.table[self.criterion][self.best_row]), self.lower_bound)
        return f"Best by {self.criterion} (not proved; {doubt}): {formula}"

    def to_text(self, most_rows: int | None = None) -> str:
        """The table, and the chosen formula.

        Args:
            most_rows: A longer table is shown by its two ends. By default every row is shown.

        Returns:
            Plain text, as `print` shows it.

        Example:
            >>> import fastmlr as fm
            >>> scope = fm.lm("log(claim_cost) ~ driver_age + power", "examples/motor.csv")
            >>> fm.stepwise(scope).to_text().splitlines()[-1]
            'Stepwise by aic: log(claim_cost) ~ driver_age + power'
        """
        return "\n\n".join([self.table.to_text(most_rows), *self.table.notes, self._verdict()])

    def __repr__(self) -> str:
        return self.to_text(MOST_ROWS_SHOWN)

    def _repr_html_(self) -> str:
        table = self.table._repr_html_()
        return f"{table}<pre>{html.escape(self._verdict())}</pre>"


def _chosen_again(repeat: Repeat, pool: Pool | None, size: int | None, scope: Model) -> Formula:
    """The best model, or else the first of those nearest to a size."""
    found = repeat(Fit(scope) if pool is None else scope_of_pool(pool.without_rows(scope.sample.rows.removed)))
    row = found.best_row if size is None else int(np.argmin(np.abs(found.table["size"] - size)))
    return model_of(found.model(row), "A search", takes_effects=True).formula
