"""What the two perspective searches share in Python."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ...jit import Floats
from ..exact import FitSpace
from ..explorer import Explorer, Subtree
from ..scope import NONE, Scope
from .nodes import Stack, new_stack
from .relaxation import Relaxation


class Start(NamedTuple):
    """What a subtree brings to a perspective search."""

    number: int  # of its relaxation
    price: float
    point: Floats | None = None


def _writable(relaxation: Relaxation) -> Relaxation:
    """Arrays that have come from another process are read-only, which no kernel takes."""
    fields: list[Any] = [
        np.require(field, requirements="W") if isinstance(field, np.ndarray) else field for field in relaxation
    ]
    return Relaxation(*fields)


class PerspectiveExplorer(Explorer):
    """Explores subtrees that lie within the given relaxations. Threads share those, and never change them."""

    relaxation: Relaxation
    stack: Stack
    n_spare_subtrees = 30  # many close at once, and each is as quick to start as any other node

    def __init__(self, relaxations: list[Relaxation], scope: Scope, space: FitSpace) -> None:
        super().__init__(scope, space)
        self._relaxations = [_writable(each) for each in relaxations]
        self._number = NONE

    @abstractmethod
    def first_point(self, relaxation: Relaxation) -> Floats:
        """What a level of the stack holds, for a subtree that brings no point."""

    def make_room(self, n_levels: int, point_length: int) -> None:
        """For subtrees of the present relaxation."""
        self.stack = new_stack(self.scope, n_levels, self.relaxation.starts[-1], point_length)
        self.nodes = self.stack.nodes

    def take(self, subtree: Subtree) -> None:
        number, price, point = subtree.start
        is_cold = point is None
        is_new = self._number != number
        self._number = number
        self.relaxation = self._relaxations[number]
        if is_cold:
            point = self.first_point(self.relaxation)
        depth = min(len(self.relaxation.terms), max(subtree.highest - self.relaxation.size, 0))
        if is_new or len(self.nodes) < depth + 2:
            self.make_room(depth + 2, len(point))
        self.nodes[0] = (subtree.lowest, subtree.highest, subtree.least_rss, price, is_cold)
        self.stack.status[0] = subtree.status
        self.stack.points[0] = point
        self.top = 0

    def subtree_at(self, level: int) -> Subtree:
        lowest, highest, least_rss, price, is_cold = self.nodes[level].item()
        point = None if is_cold else self.stack.points[level].copy()
        return Subtree(self.stack.status[level].copy(), lowest, highest, least_rss, Start(self._number, price, point))
