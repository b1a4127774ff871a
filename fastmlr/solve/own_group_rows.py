"""A pass over the rows that the groups were fitted to, which checks that they are still the same."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fastmlr.design.evaluate import Evaluator
from fastmlr.design.spec import Design
from fastmlr.errors import RowsUnavailableError
from fastmlr.solve.group_keys import KeyNumbers
from fastmlr.solve.group_rows import NO_GROUP, Chunk, Located, Scorer, chunks_of, read_inputs
from fastmlr.solve.grouped_pass import Grouping
from fastmlr.solve.rows import CountedBatches, Rows
from fastmlr.solve.verification import DATA_CHANGED, as_changed_data, has_same_rss, reordered
from fastmlr.threads import ordered_map
from fastmlr_kernels import columns
from fastmlr_kernels import group_rows as kernels
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.tally import FINGERPRINT_BASE

Result = TypeVar("Result")
_EACH_ONE = np.empty(0)


class OwnSlice(NamedTuple):
    """Some of the rows that were fitted. A row that was not used has NO_GROUP, and its results are NaN."""

    part: Chunk
    evaluator: Evaluator
    rows: kernels.GroupedRows
    weights: Floats | None
    copies: Floats | None
    targets: Floats
    residuals: Floats


class GroupedSource(NamedTuple):
    """One of the sources that the groups were fitted to."""

    rows: Rows  # just that source
    grouping: Grouping | None
    key_columns: tuple[str, ...]
    key_labels: frozenset[str]  # those of them that are read as categories
    is_first: bool = True

    def design_to_read(self, design: Design) -> Design:
        """In a later source, a column that was text is text even if it has only numbers."""
        return _with_labels(design, self.key_labels | (design.labels if self.is_first else design.labels_elsewhere))


@functools.lru_cache(maxsize=8)
def _with_labels(design: Design, labels: frozenset[str]) -> Design:
    read = copy.copy(design)
    read.labels = labels
    return read


class _Seen:
    """What a pass has seen of each of some groups, to be compared with their tallies."""

    def __init__(self, n_groups: int) -> None:
        self.counts = np.zeros((n_groups, kernels.N_SEEN), np.int64)
        self.counts[:, kernels.POWER] = 1
        self.rss = np.zeros(n_groups)

    def skip(self, n_rows: int) -> None:
        """Count rows of every group that were not looked at."""
        self.counts[:, kernels.POWER] *= np.uint64(pow(FINGERPRINT_BASE, n_rows, 2**64)).view(np.int64)

    def add(self, later: _Seen, numbers: Ints) -> None:
        is_known = numbers != NO_GROUP
        if (later.counts[~is_known, kernels.POWER] != 1).any():
            raise RowsUnavailableError(DATA_CHANGED)
        theirs = later.counts[is_known]
        groups = numbers[is_known]
        mine = self.counts[groups]
        theirs[:, kernels.ORDER_HASH] *= mine[:, kernels.POWER]
        power = mine[:, kernels.POWER] * theirs[:, kernels.POWER]
        mine += theirs
        mine[:, kernels.POWER] = power
        self.counts[groups] = mine
        self.rss[groups] += later.rss[is_known]


class _Visited(NamedTuple, Generic[Result]):
    positions: slice
    results: list[Result]
    seen: _Seen
    numbers: Ints  # the group of each row of `seen`


class OwnGroupRows:
    """A pass over the rows of every group. It raises RowsUnavailableError, at the latest at its end, if they changed.

    Args:
        numbers: The group of each key.
        n_rows: Of all the sources.
        ordered: Whether each group's rows must come in the order in which they were fitted.
        also: More columns to read, as categories.
        n_kept: How many values the pass keeps for each row, until it is its chunk's turn.
    """

    def __init__(
        self,
        scorer: Scorer,
        sources: Sequence[GroupedSource],
        numbers: KeyNumbers,
        n_rows: int,
        threads: int | None,
        *,
        ordered: bool = True,
        also: tuple[str, ...] = (),
        n_kept: int = 0,
    ) -> None:
        self._scorer = scorer
        self._sources = sources
        self._numbers = numbers
        self._n_rows = n_rows
        self._threads = threads
        self._ordered = ordered
        self._also = also
        self._n_kept = n_kept
        self._witness = int(scorer.plan.table[:, columns.ORDERED].argmax())
        self._all_rows = Rows(tuple(source for each in sources for source in each.rows.sources))
        self._all_rows.require_readable()

    def _own_slice(self, part: Chunk, groups: Ints) -> OwnSlice:
        scorer = self._scorer
        design = scorer.plan.design
        evaluator = scorer.evaluator(part, groups)
        values, are_finite = read_inputs(evaluator, len(groups), design, scorer.solution.cross.levels)
        if not are_finite:
            groups[~np.isfinite(values).all(axis=0)] = NO_GROUP
        weights = copies = None
        if design.rules.weights is not None:
            weights = np.array(evaluator.columns(design.rules.weights)[0])
            groups[~(weights > 0)] = NO_GROUP
        if design.rules.frequencies is not None:
            copies = np.array(evaluator.columns(design.rules.frequencies)[0])
            groups[~(copies > 0)] = NO_GROUP
        chosen = design.rules.chosen(evaluator) if self._sources[0].grouping is None else None
        if chosen is not None:  # a grouping has already left out the others
            groups[~chosen] = NO_GROUP
        rows = scorer.design_rows(values, groups)
        if design.slots and ((rows.cells < 0) & (groups != NO_GROUP)).any():
            raise RowsUnavailableError(DATA_CHANGED)
        return OwnSlice(part, evaluator, rows, weights, copies, *scorer.targets_and_residuals(rows))

    def _visit(
        self, function: Callable[[OwnSlice], Result], grouping: Grouping | None, chunk: Chunk
    ) -> _Visited[Result]:
        if chunk.positions.stop > self._n_rows:
            raise RowsUnavailableError(DATA_CHANGED)
        located = Located.of(chunk, grouping, self._numbers)
        numbers = located.where(self._scorer.solution.is_fitted).numbers
        seen = _Seen(len(numbers))
        results = []
        for part, within in chunk.slices(len(self._scorer.plan.table) + self._n_kept):
            codes = located.codes[within]
            own = self._own_slice(part, numbers.take(codes))
            weights = _EACH_ONE if own.weights is None else own.weights
            copies = _EACH_ONE if own.copies is None else own.copies
            amounts = kernels.Amounts(own.residuals, weights, copies, own.rows.values[self._witness])
            kernels.note_rows(codes, own.rows.groups, amounts, seen.counts, seen.rss)
            with np.errstate(all="ignore"):
                results.append(function(own))
        return _Visited(chunk.positions, results, seen, located.numbers)

    def map(self, function: Callable[[OwnSlice], Result]) -> Iterator[Result]:
        """function(rows) for each slice, in order, on this machine's threads."""
        n_groups = len(self._scorer.solution.cross)
        total = _Seen(n_groups)
        n_read = 0
        n_next = 0  # the position after the last row that was looked at
        with as_changed_data():
            for number, source in enumerate(self._sources):
                design = source.design_to_read(self._scorer.plan.design)
                also = tuple(dict.fromkeys(source.key_columns + self._also))
                batches = CountedBatches(source.rows.batches(design, self._threads, also))
                chunks = chunks_of(batches, 4 + self._n_kept, n_groups, n_read, number)
                visit = functools.partial(self._visit, function, source.grouping)
                for visited in ordered_map(visit, chunks, self._threads):
                    if source.grouping is None:  # its positions are the source's, and some may have been passed over
                        total.skip(visited.positions.start - n_next)
                    n_next = visited.positions.stop
                    total.add(visited.seen, visited.numbers)
                    yield from visited.results
                n_read += batches.n_rows
        self._require_same(total, n_read)

    def _require_same(self, seen: _Seen, n_read: int) -> None:
        solution = self._scorer.solution
        found = solution.found
        tally = solution.cross.tally
        is_same = seen.counts[:, kernels.N_USED] == tally.n_used
        is_same &= seen.counts[:, kernels.N_OBSERVATIONS] == tally.n_observations
        is_same &= has_same_rss(seen.rss, found.rss, found.spread, found.floor, found.error)
        if n_read != self._n_rows or not is_same[solution.is_fitted].all():
            raise RowsUnavailableError(DATA_CHANGED)
        has_moved = seen.counts[:, kernels.ORDER_HASH] != tally.order_hashes[:, self._witness]
        if self._ordered and has_moved[solution.is_fitted].any():
            raise reordered(self._all_rows)
