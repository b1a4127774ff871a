"""What every bound offers to the threads and workers that share a search.

To add a bound, subclass `Explorer`. Its kernel keeps a stack of nodes, closes sizes with `results.rules_out`, and
passes whole models to `results.offer`. Sharing, stopping and the gap then need nothing more.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ..jit import Ints
from .exact import FitSpace
from .results import Results
from .scope import Scope

Records = NDArray[np.void]


class Subtree(NamedTuple):
    """The models with the terms that are IN, any of those that are FREE, and a size from `lowest` to `highest`."""

    status: Ints
    lowest: int
    highest: int
    least_rss: float = 0.0  # none of them has a smaller RSS
    start: Any = None  # what its bound starts from, if that needs anything


def record_type(fields: type) -> np.dtype[np.void]:
    """The NumPy record with the annotated fields of a class. Kernels read and write those by name."""
    return np.dtype(list(fields.__annotations__.items()), align=True)


def array_of(kind: np.dtype[np.void]) -> Any:
    """The Numba type of an array of such records."""
    return numba.from_dtype(kind)[::1]


class Explorer(ABC):
    """A depth-first search of one subtree at a time, by one bound. It can be paused, and can give work away.

    Attributes:
        kernel: The one that `run` calls, so that it can be compiled beforehand.
        nodes: The stack. Each record has at least `lowest`, `highest` and `least_rss`, as a Subtree does.
        n_spare_subtrees: How many it gives away at a time, beyond those that are needed.
        top: The level that is next to be visited, or -1 where there is nothing to do.
    """

    kernel: Callable[..., Any]
    nodes: Records
    n_spare_subtrees = 0

    def __init__(self, scope: Scope, space: FitSpace) -> None:
        self.scope = scope
        self.space = space
        self.top = -1

    @abstractmethod
    def take(self, subtree: Subtree) -> None:
        """Start on a subtree. The stack must be empty."""

    @abstractmethod
    def run(self, results: Results, budget: int, attention: Ints) -> int:
        """Work until the stack is empty, `space.effort` reaches the budget, or a flag is raised.

        Returns the number of nodes visited.
        """

    @abstractmethod
    def subtree_at(self, level: int) -> Subtree:
        """The models that a level of the stack stands for."""

    def _n_open_sizes(self, n_levels: int) -> Ints:
        nodes = self.nodes[:n_levels]
        return nodes["highest"] - nodes["lowest"] + 1

    def _split_off(self, level: int) -> Subtree:
        subtree = self.subtree_at(level)
        self.nodes["highest"][level] = -1
        return subtree

    def give(self) -> Subtree | None:
        """Split off a large waiting branch: one near the root, but not one with few open sizes."""
        n_open = self._n_open_sizes(max(self.top, 0))
        if n_open.max(initial=0) == 0:
            return None
        is_large = 2 * n_open > n_open.max()
        return self._split_off(int(is_large.argmax()))

    def give_all(self) -> list[Subtree]:
        """Empty the stack, from the root up."""
        if self.top < 0:
            return []
        levels = np.flatnonzero(self._n_open_sizes(self.top + 1) > 0)
        self.top = -1
        return [self._split_off(level) for level in levels.tolist()]
