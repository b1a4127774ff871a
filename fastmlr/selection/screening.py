"""Search very many columns through a working set.

The search runs on an ordinary fit of the working terms. One pass over all the columns then finds those that would
gain most beside each model that it met. They join the set, and the search runs again, until none is new. Its
result is then the one that the whole scope allows: no outside column offers a better addition or swap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastmlr.design.formula import Formula, find_terms
from fastmlr.model.model import Model
from fastmlr.selection.choices import Flags, is_saturated
from fastmlr.selection.wide_columns import Rater, WideColumns
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.solve.rows import Rows
from fastmlr.solve.sampling import take_sample
from fastmlr_kernels.jit import Floats, Ints

_FIRST_COLUMNS = 64
_MUST_HAVE = 2  # of a model's best outside columns; if one of these is new, the search is run again
_MAY_JOIN = 16  # and then this many join, which saves passes


class Round(NamedTuple):
    """A search of the working set."""

    result: Any
    has_term: Flags | None  # the models to check, by the working terms; or None to stop here


def _weighted_columns(model: Model, places: Ints) -> Floats:
    """For every row of the source: the root of its weight, and that times these columns of [X y]. Unused, it has 0."""
    units = np.zeros((len(places), len(model.names) + 1))
    units[np.arange(len(places)), places] = 1.0

    def fill(used: UsedRows, out: Floats) -> None:
        out[0] = used.root_weights
        out[1:] = used["columns"]
        if used.copies is not None:
            out *= np.sqrt(used.copies)

    rows = model.own_rows(Wanted(linear={"columns": units}), ordered=True)
    gathered = rows.gather(len(places) + 1, fill, align=True)
    gathered[:, np.isnan(gathered[0])] = 0.0
    return gathered.T


class Pool:
    """A scope whose plain numeric terms are screened. Terms are numbered by their place in `labels`.

    Args:
        plain: The term that each of the `columns` is. The other terms are always in the working set.
        formula_of: Gives the formula of some terms.
        fit: Gives the model of such a formula. It is called once, and the later fits are on that one's rows.

    Attributes:
        smallest: The model of the least working set, which has the scope's rows.
    """

    def __init__(
        self,
        labels: tuple[str, ...],
        plain: Ints,
        columns: WideColumns,
        formula_of: Callable[[Sequence[int]], Formula],
        fit: Callable[[Formula], Model],
    ) -> None:
        self.labels = labels
        self._plain = plain
        self._columns = columns
        self._formula_of = formula_of
        is_screened = np.zeros(len(labels), bool)
        is_screened[plain] = True
        is_screened[plain[columns.spoilers]] = False
        self._always: list[int] = np.flatnonzero(~is_screened).tolist()
        self.smallest = fit(formula_of(self._always or [0]))

    def fit_of(self, terms: Iterable[int]) -> Model:
        """The model of these terms, with those that are always in the working set."""
        return self._fit(self._formula_of(sorted({*self._always, *terms}) or [0]), self.smallest.sample.rows)

    def _fit(self, formula: Formula, rows: Rows) -> Model:
        sample = self.smallest.sample
        return Model.of(take_sample(formula, sample.design.rules, rows, sample.settings))

    def without_rows(self, positions: Ints) -> Pool:
        """The same terms, on the source's other rows."""
        rows = self.smallest.sample.rows._replace(removed=positions)
        return Pool(self.labels, self._plain, self._columns, self._formula_of, partial(self._fit, rows=rows))

    @cached_property
    def _roots(self) -> Floats:
        return _weighted_columns(self.smallest, np.array([-1]))[:, 0]

    @property
    def used_positions(self) -> Ints:
        return np.flatnonzero(self._roots)

    @property
    def n_outside_smallest(self) -> int:
        return len(self.labels) - len(self.smallest.formula.terms)

    @property
    def is_saturated(self) -> bool:
        return is_saturated(self.smallest, self.n_outside_smallest)

    @cached_property
    def _rater(self) -> Rater:
        return Rater(self._columns, self._roots, self.smallest.formula.intercept)

    def named(self, terms: Any) -> list[int]:
        """The terms that an option such as `keep` names."""
        if terms is None:
            return []
        texts = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
        wanted = {text for text in texts if isinstance(text, str)}
        found = [place for place, label in enumerate(self.labels) if label in wanted] if wanted else []
        if len(found) == len(texts):
            return found
        whole = self._formula_of(range(len(self.labels)))
        return list(map(whole.terms.index, find_terms(texts, whole)))

    def _best_outside(
        self, model: Model, working: list[int], has_term: Flags, count: int, with_swaps: bool
    ) -> list[list[int]]:
        """For each model and kind of move, the `count` best terms that the model lacks."""
        spans = model.factor.coding.spans
        widths = [len(spans[term]) for term in model.formula.terms]
        has_column = np.repeat(has_term, widths, axis=1)
        used = np.flatnonzero(has_column.any(axis=0))
        weighted = _weighted_columns(model, np.append(used + model.formula.intercept, -1))[:, 1:]
        models = [np.flatnonzero(row) for row in has_column[:, used]]

        found = []
        n_asked = count + int(has_term.sum(axis=1).max())
        for row, by_kind in zip(has_term, self._rater.best(weighted, models, n_asked, with_swaps), strict=True):
            own = {working[place] for place in np.flatnonzero(row)}
            for columns in by_kind:
                found.append([term for term in self._plain[columns].tolist() if term not in own][:count])
        return found

    def _first_working_set(self, first: list[int], n_more: int) -> list[int]:
        working = sorted({*self._always, *first})
        model = self.smallest
        if len(working) > len(self._always):
            model = self.fit_of(working)
        has_term = np.isin(working or [0], first)[None]
        (best,) = self._best_outside(model, working or [0], has_term, n_more, with_swaps=False)
        return sorted({*working, *best})

    def screen(self, first: list[int], search: Callable[[Model, int], Round], with_swaps: bool, n_more: int = 0) -> Any:
        """The result of `search`, which is given the model of the working set and the number of columns outside it.

        The set starts with the terms `first`, and at least `n_more` others.
        """
        working = self._first_working_set(first, _FIRST_COLUMNS + n_more)
        while True:
            model = self.fit_of(working)
            outcome = search(model, len(self.labels) - len(working))
            if outcome.has_term is None:
                return outcome.result
            needed: set[int] = set()
            joining: set[int] = set()
            for best in self._best_outside(model, working, outcome.has_term, _MAY_JOIN, with_swaps):
                needed.update(best[:_MUST_HAVE])
                joining.update(best)
            if needed.issubset(working):
                return outcome.result
            working = sorted(joining.union(working))
