"""Every model from one pass, which keeps a stack of cross-products for each response."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastmlr.data.sources import Source
from fastmlr.design.coding import Coding, inputs_of
from fastmlr.errors import DataError, FastmlrError
from fastmlr.many.keys import ByColumns, in_order
from fastmlr.many.responses import Responses
from fastmlr.many.solved import Solved
from fastmlr.model.model import Model
from fastmlr.model.statistics import Statistics
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import NO_ROWS, Rows
from fastmlr.solve.running_total import unshifted
from fastmlr.solve.sample import Sample
from fastmlr.solve.sampling import trusted
from fastmlr.solve.stack_solution import GroupedRows, SolvedSets, residuals_by_group, solve_sets
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Floats, Ints

Result = TypeVar("Result")
_SOLVED_AT_ONCE = 2048


class _Task(NamedTuple):
    """Some groups whose models of one response have the same columns."""

    response: int
    places: Ints  # of the groups, in the order of their keys
    coding: Coding
    plan: ReadingPlan  # of this response, or of one that is laid out alike


class StackedModels:
    """The `Models` of a formula that learns nothing from the rows.

    Attributes:
        keys: Those of the groups, in order.
        declared: The declared order of each part of a key that has one.
    """

    def __init__(self, responses: Responses, source: Source, by: ByColumns | None) -> None:
        self._responses = responses
        self._source: Source | None = source
        self._by = by
        products = responses.accumulate(Rows((source,)), by)
        if not responses.plan(responses.nodes[0]).design.formula.intercept:  # only an intercept can absorb a shift
            for r, node in enumerate(responses.nodes):
                stack = products.stacks[r]
                products.stacks[r] = stack._replace(cross=unshifted(stack.cross, responses.plan(node).design))
        self._products = products
        self._set_at_place = np.array(in_order(products.keys, products.declared))
        self.keys = [products.keys[k] for k in self._set_at_place.tolist()]
        self.declared = products.declared
        self.failures: dict[int, str] = {}
        self.solved: list[Solved] = []
        self._solved_sets: list[list[SolvedSets]] = [[] for _ in responses.nodes]
        self._solve_all()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the rows."""
        return self.__dict__ | {"_source": None}

    def _rows(self, place: int | None = None) -> Rows:
        """Those of the group at this place, or else all."""
        if self._source is None:
            return NO_ROWS
        if self._by is None or place is None:
            return Rows((self._source,))
        return Rows((self._by.source_of(self.keys[place], self._source),))

    def _sample(self, number: int) -> Sample:
        place, r = divmod(number, len(self._responses.nodes))
        which = int(self._set_at_place[place])
        stack = self._products.stacks[r]
        if which in stack.faults:
            raise DataError(stack.faults[which].message)
        plan = self._responses.plan(self._responses.nodes[r])
        return Sample(plan, stack.cross.of_set(which), self._rows(place), self._responses.settings)

    def model(self, number: int) -> Model:
        return Model.of(trusted(self._sample(number)))

    def _coding(self, number: int) -> Coding:
        sample = self._sample(number)
        return sample.coding(sample.design.formula)

    def _attempt(self, build: Callable[[int], Result], numbers: list[int]) -> Result | None:
        """What `build` gives for the first of the models, or None after noting why they all fail."""
        try:
            return build(numbers[0])
        except FastmlrError as error:
            self.failures |= dict.fromkeys(numbers, str(error))
            return None

    def _numbers(self, places: Any, response: int) -> Any:
        return places * len(self._responses.nodes) + response

    def _usable_places(self, response: int) -> Ints:
        tally = self._products.stacks[response].cross.tally
        is_usable = ((tally.n_used > 0) & (tally.outcome == 0))[self._set_at_place]
        for place in np.flatnonzero(~is_usable).tolist():
            is_usable[place] = self._attempt(self._sample, [self._numbers(place, response)]) is not None
        return np.flatnonzero(is_usable)

    def _with_same_levels(self, response: int, plan: ReadingPlan) -> list[Ints]:
        """The places of the groups that can be fitted, split by the levels that they use."""
        places = self._usable_places(response)
        cross = self._products.stacks[response].cross
        if len(places) == 0:
            return []
        if not plan.design.categoricals:
            return [places]
        cells = len(plan.design.dense) + np.arange(
            sum(map(len, cross.levels))
        )  # the categoricals' own slots come first
        is_used = cross.sums_of_squares[self._set_at_place[places, None], cells] > 0
        patterns = np.unique(np.packbits(is_used, axis=1), axis=0, return_inverse=True)[1].ravel()
        return np.split(places[patterns.argsort(kind="stable")], np.bincount(patterns).cumsum()[:-1])

    def _tasks(self) -> Iterator[_Task]:
        responses = self._responses
        # Plain responses of one kind share a plan and a coding, which would take longer to make than their fits.
        shared: dict[object, tuple[ReadingPlan, Coding]] = {}
        for r, node in enumerate(responses.nodes):
            kind = responses.plain_kind(node)
            plan, known_coding = shared.get(kind) or (responses.plan(node), None)
            for places in self._with_same_levels(r, plan):
                coding = known_coding or self._attempt(self._coding, self._numbers(places, r).tolist())
                if coding is None:
                    continue
                if kind is not None and not plan.design.categoricals:
                    shared[kind] = plan, coding
                for first in range(0, len(places), _SOLVED_AT_ONCE):
                    yield _Task(r, places[first : first + _SOLVED_AT_ONCE], coding, plan)

    def _solve(self, task: _Task) -> tuple[_Task, SolvedSets]:
        cross = self._products.stacks[task.response].cross
        sets = self._set_at_place[task.places]
        rounding = task.plan.input_rounding(cross.tally.of_set(sets))
        inputs = inputs_of(task.coding.meanings, task.plan.design)
        columns = task.coding.columns
        return task, SolvedSets(sets, columns, solve_sets(cross, sets, columns, rounding[:, inputs]))

    def _solve_all(self) -> None:
        settings = self._responses.settings
        threads = settings.threads if len(self.keys) > _SOLVED_AT_ONCE else 1
        for task, found in ordered_map(self._solve, self._tasks(), threads):
            numbers = self._numbers(task.places, task.response)
            if settings.method == "cholesky":
                for number in numbers[found.solutions.error > TRUSTED_ERROR].tolist():
                    self._attempt(self.model, [number])
                is_kept = ~np.isin(numbers, list(self.failures))
                numbers = numbers[is_kept]
                found = found.only(is_kept)
            self._solved_sets[task.response].append(found)
            self.solved.append(self._described(task, numbers, found))

    def _described(self, task: _Task, numbers: Ints, found: SolvedSets) -> Solved:
        cross = self._products.stacks[task.response].cross
        solutions = found.solutions
        statistics = Statistics.of_sums(
            rss=solutions.rss,
            explained=solutions.explained,
            response_floor=solutions.response_floor,
            n_observations=cross.n_observations[found.sets],
            rank=solutions.rank,
            intercept=task.plan.design.formula.intercept,
            log_weights=cross.log_weights[found.sets],
        )
        is_identified = solutions.is_identified > 0
        return Solved(
            numbers,
            task.coding.names,
            solutions.coefficients,
            solutions.variances,
            is_identified,
            solutions.floor,
            statistics,
        )

    def of_each_row(self, as_fitted: bool) -> Floats:
        responses = self._responses
        products = self._products
        key_columns = () if self._by is None else self._by.names
        grouped = GroupedRows(
            self._rows(), products.n_rows, self._by, key_columns, products.keys, responses.settings.threads
        )
        results = []
        for node, stack, solved in zip(responses.nodes, products.stacks, self._solved_sets, strict=True):
            results.append(residuals_by_group(grouped, responses.plan(node), stack.cross, solved, as_fitted))
        return np.array(results)
