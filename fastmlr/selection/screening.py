"""Search very many columns through a working set.

The search runs on an ordinary fit of the working terms. One pass over all the columns then finds those that would
gain most beside each model that it met. They join the set, and the search runs again, until none is new. Its
result is then the one that the whole scope allows: no outside column offers a better addition or swap.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastmlr.design.formula import Formula, find_terms
from fastmlr.model.model import Model
from fastmlr.selection.choices import Flags, formula_with, is_saturated
from fastmlr.selection.wide_columns import Rated, Rater, WideColumns
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.solve.rows import Rows
from fastmlr.solve.sampling import take_sample
from fastmlr_kernels.jit import Floats, Ints

_FIRST_COLUMNS = 64
_MUST_HAVE = 2  # of a model's best outside columns; if one of these is new, the search is run again
_MAY_JOIN = 16  # and then this many join, which saves passes
_MOST_FOR_LISTS = 1000  # that a list of many models must have


class Round(NamedTuple):
    """A search of the working set."""

    result: Any
    has_term: Flags | None  # the models to check, by the working terms; or None to stop here


class Wishes(NamedTuple):
    """What a search needs in its working set."""

    kept: list[int]
    start: list[int]
    with_swaps: bool
    n_more: int = 0  # terms that it starts with, beyond the usual number
    n_best: int = 1  # models that it lists


def _weighted_columns(model: Model, columns: Ints) -> Floats:
    """For every row of the source: the root of its weight, and that times these columns of the layout; or 0."""
    units = np.zeros((len(columns), model.factor.cross.width))
    units[np.arange(len(columns)), columns] = 1.0

    def fill(used: UsedRows, out: Floats) -> None:
        out[0] = used.root_weights
        out[1:] = used["columns"]
        if used.copies is not None:
            out *= np.sqrt(used.copies)

    rows = model.own_rows(Wanted(on_layout={"columns": units}), ordered=True)
    gathered = rows.gather(len(columns) + 1, fill, align=True)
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
        return _weighted_columns(self.smallest, np.array([0]))[:, 0]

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
        return Rater(self._columns, self._roots)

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
        self, model: Model, working: list[int], has_term: Flags, wishes: Wishes, count: int
    ) -> list[list[int]]:
        """For each model and kind of move, the `count` best terms that the model lacks."""
        may_leave = ~np.isin(working, wishes.kept) & wishes.with_swaps
        leaving = set(itertools.compress(model.formula.terms, may_leave))
        codings = [model.sample.coding(formula_with(model.formula, row)) for row in has_term]  # each has its own bases
        used = np.unique(np.concatenate([coding.columns[:-1] for coding in codings]))
        rated = []
        for coding in codings:
            column_may_leave = np.zeros(len(coding.names), bool)
            for term in leaving.intersection(coding.spans):
                column_may_leave[coding.spans[term]] = True
            rated.append(Rated(np.searchsorted(used, coding.columns[:-1]), column_may_leave))
        weighted = _weighted_columns(model, np.append(used, codings[0].columns[-1]))[:, 1:]

        found = []
        n_asked = count + int(has_term.sum(axis=1).max())
        for row, by_kind in zip(has_term, self._rater.best(weighted, rated, n_asked), strict=True):
            own = set(itertools.compress(working, row))
            for columns in by_kind:
                found.append([term for term in self._plain[columns].tolist() if term not in own][:count])
        return found

    def _first_working_set(self, wishes: Wishes) -> list[int]:
        first = wishes.kept + wishes.start
        working = sorted({*self._always, *first, *self._plain[self._rater.unrated].tolist()})
        model = self.smallest if len(working) == len(self._always) else self.fit_of(working)
        fitted = working or [0]
        has_term = np.isin(fitted, first)[None]
        count = _FIRST_COLUMNS + wishes.n_more
        (best,) = self._best_outside(model, fitted, has_term, wishes._replace(with_swaps=False), count)
        return sorted({*working, *best})

    def screen(self, search: Callable[[Model, int], Round], wishes: Wishes) -> Any:
        """The result of `search`, which is given the model of the working set and the number of columns outside it."""
        working = self._first_working_set(wishes)
        while True:
            model = self.fit_of(working)
            outcome = search(model, len(self.labels) - len(working))
            if outcome.has_term is None:
                return outcome.result
            n_needed = max(min(wishes.n_best, _MOST_FOR_LISTS // len(outcome.has_term)), _MUST_HAVE)
            needed: set[int] = set()
            joining: set[int] = set()
            for best in self._best_outside(model, working, outcome.has_term, wishes, max(n_needed, _MAY_JOIN)):
                needed.update(best[:n_needed])
                joining.update(best)
            if needed.issubset(working):
                return outcome.result
            working = sorted(joining.union(working))
