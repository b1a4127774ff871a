"""What `Fits` is made of."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastmlr.model.model import Model
from fastmlr.model.statistics import Statistics
from fastmlr_kernels.jit import Floats, Ints


class Solved(NamedTuple):
    """The numbers of some models that have the same coefficients. Each array has a first axis for the models."""

    models: Ints  # their places in the result
    names: tuple[str, ...]
    coefficients: Floats
    variances: Floats  # over sigma²
    is_identified: NDArray[np.bool_]
    floor: Floats  # the RSS that rounding alone could leave
    statistics: Statistics


class Models(Protocol):
    """A model for each group and response. They are numbered by group, and then by response."""

    solved: list[Solved]
    failures: dict[int, str]

    def model(self, number: int) -> Model: ...

    def of_each_row(self, as_fitted: bool) -> Floats:
        """(responses, rows): each row's residual in its group's model, or its fitted value. NaN where it has none."""
