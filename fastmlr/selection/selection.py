"""The result of a search."""

from __future__ import annotations

import html
import operator
from collections.abc import Sequence
from functools import cached_property

from fastmlr.errors import FastmlrError
from fastmlr.model.fit import Fit
from fastmlr.selection.choices import Choices
from fastmlr.table import MOST_ROWS_SHOWN, Table


class Selection:
    """Models chosen from a scope.

    Attributes:
        table: A row for each step, or for each subset.
        criterion: What `best` is best by.
        proved: Whether no better models exist. A stepwise search proves nothing.
        gap: The share by which a listed RSS may exceed one that would tie with the optimum.
    """

    def __init__(
        self,
        choices: Choices,
        models: Sequence[Sequence[int]],
        table: Table,
        best_row: int,
        criterion: str,
        gap: float | None = None,
    ) -> None:
        self._choices, self._models, self._best_row, self._is_exact = choices, models, best_row, gap is not None
        self.table, self.criterion, self.proved, self.gap = (
            table,
            criterion,
            gap == 0,
            float("nan") if gap is None else gap,
        )

    def model(self, row: int) -> Fit:
        """The fit of one row of the table, on the scope's rows."""
        if not -len(self._models) <= operator.index(row) < len(self._models):
            raise FastmlrError(f"There is no row {row}: the table has {len(self._models):,}.")
        scope = self._choices.fit
        return scope._with_formula(self._choices.formula(self._models[row]))._marked(_is_selected=True)

    @cached_property
    def best(self) -> Fit:
        """The chosen model."""
        return self.model(self._best_row)

    def _verdict(self) -> str:
        formula = self._choices.formula(self._models[self._best_row]).text
        if not self._is_exact:
            return f"Stepwise by {self.criterion}: {formula}"
        proof = "proved optimal" if self.proved else f"not proved; an RSS may be {self.gap:.2%} above the optimum"
        return f"Best by {self.criterion} ({proof}): {formula}"

    def to_text(self, most_rows: int | None = None) -> str:
        """The table, and the chosen formula."""
        return f"{self.table.to_text(most_rows)}\n\n{self._verdict()}"

    def __repr__(self) -> str:
        return self.to_text(MOST_ROWS_SHOWN)

    def _repr_html_(self) -> str:
        return f"{self.table._repr_html_()}<pre>{html.escape(self._verdict())}</pre>"
