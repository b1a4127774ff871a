"""Totals of scores by cluster: for each way of clustering, and for each intersection of those ways."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.data.identifiers import EVERY_ROW, Keys, keys_of, missing_rows
from fastmlr.design.expansion import TermParser
from fastmlr.design.formula import require_columns
from fastmlr.errors import DataError, FormulaError
from fastmlr.model.scores import Scores
from fastmlr.solve.effects.grouping import Grouping, with_room
from fastmlr.solve.own_rows import OwnRows, PartResult, UsedRows
from fastmlr.solve.sample import Sample
from fastmlr_kernels.identifiers import Codes, Flags
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import sum_by_code

MOST_WAYS = 6

Way = tuple[str, ...]  # the columns whose combinations are the clusters


@functools.lru_cache(maxsize=64)
def ways_of(text: str, names: tuple[str, ...]) -> Sequence[Way]:
    """Read "firm + year" or "state:year". A text that is exactly a column's name is that column."""
    if text in names:
        return [(text,)]
    try:
        parser = TermParser(text, names)
        terms = parser.sum()
        parser.expect_end()
        require_columns(list(parser.order), names)
    except FormulaError as error:
        raise DataError(f"In cluster={text!r}: {error}") from None
    if not terms or parser.intercept is not None or any(variable.op != "column" for variable in parser.order):
        raise DataError(f"cluster must name columns, as in 'firm', ['firm', 'year'] or 'state:year', not {text!r}.")
    if len(terms) > MOST_WAYS:
        raise DataError(f"Errors can be clustered in at most {MOST_WAYS} ways, not {len(terms)}.")
    return [tuple(variable.value for variable in parser.order if variable in term) for term in terms]


class Intersection(NamedTuple):
    """Rows that share a cluster in each of some ways."""

    columns: Way
    n_ways: int

    @property
    def sign(self) -> int:
        """Its part in counting each pair of related rows once."""
        return 1 if self.n_ways % 2 else -1


def intersections(ways: Sequence[Way]) -> list[Intersection]:
    """The ways themselves come first."""
    found = []
    for n_ways in range(1, len(ways) + 1):
        for chosen in itertools.combinations(ways, n_ways):
            found.append(Intersection(tuple(dict.fromkeys(itertools.chain(*chosen))), n_ways))
    return found


class _Nesting(NamedTuple):
    """A question: does each level of this absorbed factor lie within one cluster of this way?"""

    factor: int
    way: Way


class _KnownLevels:
    """As a Grouping, for clusters that are an absorbed factor, whose levels the fit has numbered."""

    def __init__(self, n_levels: int) -> None:
        self._n_levels = n_levels

    def __len__(self) -> int:
        return self._n_levels

    def add(self, keys: Sequence[Keys], is_wanted: Flags, *, is_foreign: bool) -> Codes:
        return keys[0].numbers.astype(np.int32)

    def keys(self) -> list[Keys]:
        return [Keys(np.arange(self._n_levels))]


class _Scored(NamedTuple):
    """The scores of one slice."""

    whitened: Floats  # (rank, rows used)
    errors: Floats  # by which those are multiplied
    is_used: Flags
    keys: dict[str, Keys]  # by column
    levels: Sequence[Codes]  # of each absorbed factor


class _Question(NamedTuple):
    """What the pass is to find. It has no rows, so that it can be sent to a worker."""

    scores: Scores
    kinds: Mapping[str, Kind]
    absorbed_as: Mapping[str, int]  # the columns that are themselves absorbed factors, whose levels are numbered
    intersections: list[Intersection]
    nestings: list[_Nesting]
    has_several_sources: bool
    n_known_levels: Mapping[Way, int]  # of absorbed factors, unless each worker would then send a total for all

    def of_slice(self, used: UsedRows) -> ClusterTotals:
        levels = used.absorbed_levels
        keys = {}
        gaps = []
        for name, kind in self.kinds.items():
            if name in self.absorbed_as:
                keys[name] = Keys(levels[self.absorbed_as[name]].astype(np.int64))
                continue
            column = used.column(name)
            keys[name] = keys_of(column, kind)
            is_missing = missing_rows(column)
            if is_missing is not None and is_missing[used.kept].any():
                gaps.append((int(used.positions[is_missing[used.kept].argmax()]), name))
        errors, isolated = self.scores.errors_of(used)
        if used.copies is not None:
            errors *= used.copies
        scored = _Scored(used["whitened"], errors, used.is_used, keys, levels)
        return ClusterTotals(self, scored, isolated, min(gaps, default=None))


class ClusterTotals:
    """Running totals. A slice's own wait, unnumbered, until they are added to others or asked for.

    Attributes:
        isolated: The whitened rows of leverage 1, by position.
        gap: The position of the first row that has no cluster, and the column that is missing there.
    """

    def __init__(
        self, question: _Question, waiting: _Scored, isolated: dict[int, Floats], gap: tuple[int, str] | None
    ) -> None:
        self._waiting: _Scored | None = waiting
        self._intersections = question.intersections
        self._is_foreign = question.has_several_sources
        self._groupings: list[Grouping | _KnownLevels] = []
        for columns, _ in question.intersections:
            n_known = question.n_known_levels.get(columns)
            self._groupings.append(Grouping(len(columns)) if n_known is None else _KnownLevels(n_known))
        self._totals = [np.zeros((0, len(waiting.whitened))) for _ in question.intersections]
        # The pairs of a level and a cluster, for as long as the factor may be nested.
        self._pairs = {nesting: Grouping(1 + len(nesting.way)) for nesting in question.nestings}
        self.isolated = isolated
        self.gap = gap

    def _settle(self) -> None:
        if self._waiting is not None:
            self._add_slice(self._waiting)
            self._waiting = None

    def _add_totals(self, k: int, keys: list[Keys], is_used: Flags, values: Floats, times: Floats) -> None:
        grouping = self._groupings[k]
        n_before = min(len(grouping), len(self._totals[k]))
        codes = grouping.add(keys, is_used, is_foreign=self._is_foreign)
        self._totals[k] = with_room(self._totals[k], len(grouping), n_before)
        sum_by_code(values, times, codes[is_used] if len(is_used) else codes, self._totals[k])

    def _add_pairs(self, nesting: _Nesting, keys: list[Keys], is_used: Flags) -> None:
        pairs = self._pairs[nesting]
        pairs.add(keys, is_used, is_foreign=self._is_foreign)
        if len(pairs) > len(pairs.variables[0]):
            del self._pairs[nesting]

    def _add_slice(self, part: _Scored) -> None:
        for k, intersection in enumerate(self._intersections):
            keys = [part.keys[name] for name in intersection.columns]
            self._add_totals(k, keys, part.is_used, part.whitened, part.errors)
        for nesting in list(self._pairs):
            keys = [Keys(part.levels[nesting.factor].astype(np.int64)), *(part.keys[name] for name in nesting.way)]
            self._add_pairs(nesting, keys, part.is_used)

    def plus(self, other: ClusterTotals) -> ClusterTotals:
        """These totals, with those of later rows added in place."""
        self._settle()
        self.isolated |= other.isolated
        if self.gap is None:
            self.gap = other.gap
        if other._waiting is not None:
            self._add_slice(other._waiting)
            return self
        for k, totals in enumerate(other.totals()):
            self._add_totals(
                k, other._groupings[k].keys(), EVERY_ROW, np.ascontiguousarray(totals.T), np.ones(len(totals))
            )
        self._pairs = {nesting: pairs for nesting, pairs in self._pairs.items() if nesting in other._pairs}
        for nesting in list(self._pairs):
            self._add_pairs(nesting, other._pairs[nesting].keys(), EVERY_ROW)
        return self

    def move_to(self, origin: int) -> None:
        """Its positions counted from 0, but its rows begin here."""
        self.isolated = {origin + position: row for position, row in self.isolated.items()}
        if self.gap is not None:
            position, name = self.gap
            self.gap = origin + position, name

    def totals(self) -> list[Floats]:
        """For each intersection, (clusters, rank)."""
        self._settle()
        return [totals[: len(grouping)] for totals, grouping in zip(self._totals, self._groupings, strict=True)]

    def nested_factors(self) -> set[int]:
        self._settle()
        return {nesting.factor for nesting in self._pairs}


class Clustered(NamedTuple):
    intersections: list[Intersection]
    totals: list[Floats]
    nested_factors: set[int]  # the absorbed ones whose levels each lie within a cluster of some one way
    isolated: dict[int, Floats]


def by_cluster(sample: Sample, scores: Scores, text: str) -> Clustered:
    """One pass over the rows, wherever they are."""
    source = sample.rows.sources[0]
    ways = ways_of(text, source.names)
    names = tuple(dict.fromkeys(itertools.chain(*ways)))
    kinds = dict(zip(names, source.scan(names, frozenset(names))[0], strict=True))

    absorbed_as = {}
    nested = set()
    nestings = []
    for factor, variables in enumerate(sample.design.formula.absorbed):
        columns = [variable.value for variable in variables if variable.op == "column"]
        if len(variables) == len(columns) == 1:
            absorbed_as[columns[0]] = factor
        if any(set(way) <= set(columns) for way in ways):
            nested.add(factor)
        else:
            nestings += [_Nesting(factor, way) for way in ways]

    n_known_levels: dict[Way, int] = {}
    if sample.absorbed is not None and not source.traits.is_remote:
        n_known_levels = {(name,): len(sample.absorbed.groupings[factor]) for name, factor in absorbed_as.items()}
    has_several_sources = len(sample.rows.sources) > 1
    question = _Question(scores, kinds, absorbed_as, intersections(ways), nestings, has_several_sources, n_known_levels)
    total = _whole(scores.rows(sample, ordered=False, also=names), question, source.traits.is_remote)
    if total.gap is not None:
        position, name = total.gap
        raise DataError(f"The cluster {name!r} is missing in row {position} (counting from 0), which the fit uses.")
    return Clustered(question.intersections, total.totals(), nested | total.nested_factors(), total.isolated)


def _whole(rows: OwnRows, question: _Question, is_remote: bool) -> ClusterTotals:
    """Workers send totals of their own. Here, every slice is added straight to the one total."""
    if not is_remote:
        return functools.reduce(ClusterTotals.plus, rows.map(question.of_slice))
    parts = rows.hand_over(question.of_slice, ClusterTotals.plus)
    return functools.reduce(ClusterTotals.plus, map(_in_its_place, parts))


def _in_its_place(part: PartResult[ClusterTotals]) -> ClusterTotals:
    part.result.move_to(part.origin)
    return part.result
