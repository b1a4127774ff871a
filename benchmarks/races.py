"""What a race is: one workload, our call, and peers with the ratio that we aim for against each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# Given the workload, builds the contestant's preferred input, and returns the call to time. That call
# returns an answer to check against ours, or None where it does a different job.
Contestant = Callable[[Any], Callable[[], Any]]


@dataclass(frozen=True)
class Race:
    name: str
    workload: Callable[[], Any]
    ours: Contestant
    peers: dict[str, tuple[Contestant, float | None]]  # peer's time / ours, at the least
    tolerance: float = 1e-7
    ours_may_be_lower: bool = False  # for a peer that only tries to minimise its answer
    looser: dict[str, float] = field(default_factory=dict)  # for a peer whose defaults give fewer digits

    def check(self, contestant, ours, theirs):
        if self.ours_may_be_lower and theirs is not None:
            theirs = np.minimum(theirs, ours)
        if theirs is not None:
            tolerance = self.looser.get(contestant, self.tolerance)
            np.testing.assert_allclose(np.asarray(theirs, float), ours, rtol=tolerance, atol=1e-9)


class Timed(NamedTuple):
    """An answer from a contestant that keeps its own time."""

    seconds: float
    answer: Any
