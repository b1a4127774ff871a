"""Rows that the groups' models have not seen. Each needs only the inputs of its own group's terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import label_text
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design, alone
from fastmlr.errors import DataError
from fastmlr.solve import faults
from fastmlr.solve.group_coding import Flags
from fastmlr.solve.group_rows import NO_GROUP, Chunk, Scorer, read_inputs
from fastmlr.solve.reading import BatchReader
from fastmlr.solve.tally import Fault
from fastmlr_kernels.group_rows import GroupedRows
from fastmlr_kernels.jit import Floats, Ints


class _Needs(NamedTuple):
    """For each input of a design: whether some terms need it, and whether they have a slope on it."""

    inputs: Flags
    categoricals: Flags  # only the codes of categoricals that are among their variables
    ranged: Flags  # only columns that they use as numbers, and not as an offset


def _needs_of(formula: Formula, scope: Design) -> _Needs:
    own = Design(formula, RowRules(), scope.kinds, scope.state, with_response=False)
    values = {each.values for each in own.inputs[1:]}
    known = {each.values for each in scope.inputs}
    other_columns = {each.column for each in own.inputs[1:] if each.values not in known} - {None}
    inputs = np.array([each.values in values or each.column in other_columns for each in scope.inputs])
    inputs[0] = False
    categoricals = np.zeros(len(inputs), bool)
    categoricals[len(inputs) - len(scope.categoricals) :] = [each in own.categoricals for each in scope.categoricals]
    numeric = [each for each in formula.predictors if each not in formula.offsets and each not in own.categoricals]
    ranged = np.zeros(len(inputs), bool)
    ranged[[scope.input_of_column[name] for name in columns_of(*numeric) if name in scope.input_of_column]] = True
    return _Needs(inputs, categoricals, ranged)


def _needs_of_groups(design: Design, has_term: Flags | None, n_groups: int) -> _Needs:
    """Each array has a first axis for the groups."""
    formula = design.formula
    if has_term is None:
        return _Needs._make(np.broadcast_to(each, (n_groups, len(each))) for each in _needs_of(formula, design))
    of_terms = [_needs_of(formula.with_terms(terms), design) for terms in [(), *zip(formula.terms)]]
    has_each = np.column_stack([np.ones(n_groups, bool), has_term])
    return _Needs._make(has_each @ np.array(each) for each in zip(*of_terms, strict=True))


class _OneGroupsReader(BatchReader):
    """For explaining a fault."""

    def __init__(self, scorer: Scorer, part: Chunk, group: int) -> None:
        self.plan = scorer.plan  # nothing else is set up, since the batch may lack columns of the plan
        self._scorer = scorer
        self._part = part
        self._group = group

    def evaluator(self, start: int, stop: int) -> Evaluator:
        return self._scorer.evaluator(self._part._replace(start=start, stop=stop), np.full(stop - start, self._group))


class NewGroupRows:
    """Reads slices of new rows. `has_term` is (groups, terms), or None if each has them all.

    Attributes:
        columns: Those that some group's model needs.
    """

    def __init__(self, scorer: Scorer, has_term: Flags | None) -> None:
        self.scorer = scorer
        design = scorer.plan.design
        is_fitted = scorer.solution.is_fitted
        self._needs = _needs_of_groups(design, has_term, len(is_fitted))
        self._is_wanted = np.asarray(self._needs.inputs[is_fitted].any(axis=0))
        wanted = [each for each, is_wanted in zip(design.inputs, self._is_wanted, strict=True) if is_wanted]
        self.columns = columns_of(*(variable for each in wanted for variable in each.variables))
        self._ranged_inputs = np.flatnonzero(self._needs.ranged.any(axis=0)).tolist()
        self._may_miss = np.array([each.column is not None for each in design.inputs])
        self._offsets = [design.dense[alone(offset)] for offset in design.formula.offsets]

    def read(self, part: Chunk, groups: Ints, unseen: str) -> GroupedRows:
        """A row's group becomes NO_GROUP if it is incomplete, or has a level that its group has not seen."""
        scorer = self.scorer
        design = scorer.plan.design
        levels = scorer.solution.cross.levels
        values, are_finite = read_inputs(scorer.evaluator(part, groups), len(groups), design, levels, self._is_wanted)
        if not are_finite:
            self._leave_out_incomplete(part, groups, values, ~np.isfinite(values))
        rows = scorer.design_rows(values, groups, unseen == "other")

        n_categoricals = len(design.categoricals)
        if n_categoricals == 0:
            return rows
        is_lacking = (rows.cells[:n_categoricals] < 0) & (groups != NO_GROUP)
        if is_lacking.any():
            at, categoricals = np.nonzero(is_lacking.T)
            matters = self._needs.categoricals[groups[at], categoricals - n_categoricals]
            if unseen == "raise" and matters.any():
                raise self._unseen_level(part, groups, at[matters][0], categoricals[matters][0])
            groups[at[matters]] = NO_GROUP
        return rows

    def _leave_out_incomplete(self, part: Chunk, groups: Ints, values: Floats, is_bad: Flags) -> None:
        at = np.flatnonzero(is_bad.any(axis=0) & (groups != NO_GROUP))
        matters = is_bad[:, at].T & self._needs.inputs[groups[at]]
        is_incomplete = (matters & np.isnan(values[:, at].T) & self._may_miss).any(axis=1)
        faulty = np.flatnonzero(matters.any(axis=1) & ~is_incomplete)
        if len(faulty):
            row = at.item(faulty[0])
            fault = Fault(int(matters[faulty[0]].argmax()), part.start + row)
            raise faults.explain(_OneGroupsReader(self.scorer, part, groups[row]), fault, part.positions.start + row)
        groups[at[is_incomplete]] = NO_GROUP
        values[is_bad] = 0

    def _unseen_level(self, part: Chunk, groups: Ints, row: int, categorical: int) -> DataError:
        variable = self.scorer.plan.design.categoricals[categorical]
        encoded = self.scorer.evaluator(part, groups).levels(variable)
        level = list(encoded.levels)[encoded.whole_codes(-1)[row]]
        return DataError(
            f"{variable.label!r} has the level {label_text(level)!r} in row {part.positions.start + row} (counting "
            "from 0), which the model of its group has not seen. Use unseen='null' to get NaN for such rows."
        )

    def means(self, rows: GroupedRows) -> Floats:
        means = self.scorer.targets_and_residuals(rows)[0]
        for place in self._offsets:
            means += rows.values[place]
        return means

    def is_outside(self, rows: GroupedRows) -> Flags:
        """Whether each row has a number beyond the range that its group was fitted on."""
        least, most = self.scorer.solution.ranges
        found = np.zeros(len(rows.groups), bool)
        for k in self._ranged_inputs:
            is_beyond = (rows.values[k] < least[rows.groups, k]) | (rows.values[k] > most[rows.groups, k])
            found |= is_beyond & self._needs.ranged[rows.groups, k]
        return found & (rows.groups != NO_GROUP)
