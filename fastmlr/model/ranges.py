"""Which new rows have a number beyond the range that a model was fitted on."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

import numpy as np

from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import column_node
from fastmlr.errors import DataError
from fastmlr.model.model import Model
from fastmlr.solve.new_rows import NewValues
from fastmlr_kernels.jit import Ints


class Ranges:
    """Those of the columns that a model's terms use as numbers. An offset has no slope to extrapolate."""

    def __init__(self, model: Model) -> None:
        sample = model.sample
        formula = model.formula
        variables = [each for each in formula.predictors if each not in formula.offsets and each not in sample.levels]
        names = [name for name in columns_of(*variables) if name in sample.design.input_of_column]
        self.are_known = True
        try:
            self._summaries = {name: sample.column_summary(name) for name in names}
        except DataError:
            self.are_known = False
            self._summaries = {}

    def positions_outside(self, values: NewValues) -> Iterator[Ints]:
        """For each column that has any. The kernel's survey of the slice spares reading the others again."""
        for name, fitted in self._summaries.items():
            least, most = values.extremes(name)
            if least < fitted.least or most > fitted.most:
                (x,) = values.evaluator().columns(column_node(name))
                is_outside = (x < fitted.least) | (x > fitted.most)
                yield values.first_position + np.flatnonzero(is_outside & values.is_complete)


_RANGES: weakref.WeakKeyDictionary[Model, Ranges] = weakref.WeakKeyDictionary()


def ranges_of(model: Model) -> Ranges:
    if model not in _RANGES:
        _RANGES[model] = Ranges(model)
    return _RANGES[model]
