"""What a pass finds out about its rows beside their products, by name."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastmlr.design.rounding import Shown
from fastmlr_kernels import precision
from fastmlr_kernels import tally as kernel
from fastmlr_kernels.jit import Floats, Ints


class Fault(NamedTuple):
    """Where a kernel stopped."""

    input: int | None  # None for the row's frequency
    row: int


def zero_tallies(n_sets: int, n_inputs: int) -> kernel.Tallies:
    """In the form that a kernel takes."""
    return kernel.Tallies(
        np.zeros((n_sets, kernel.FINGERPRINT + n_inputs), np.int64),
        np.zeros((n_sets, kernel.N_SUMS, n_inputs)),
        np.zeros((n_sets, kernel.N_PEAKS, n_inputs)),
    )


class Tally(NamedTuple):
    """The kernels' tally of some rows. With a first axis for several sets of rows, each result has that axis too."""

    counts: Ints
    sums: Floats
    peaks: Floats

    @classmethod
    def zeros(cls, n_sets: int, n_inputs: int) -> Tally:
        """For a kernel to fill."""
        return cls(*zero_tallies(n_sets, n_inputs))

    @classmethod
    def of_no_rows(cls, n_sets: int, n_inputs: int) -> Tally:
        tally = cls.zeros(n_sets, n_inputs)
        tally.peaks[:, kernel.NEGATED_LEAST] = -np.inf
        tally.peaks[:, kernel.MOST] = -np.inf
        return tally

    def of_set(self, which: Any) -> Tally:
        """Indexed on the first axis."""
        return Tally(self.counts[which], self.sums[which], self.peaks[which])

    def of_inputs(self, inputs: Ints) -> Tally:
        """The tally of just these inputs, the first of which is input 0."""
        fields = np.append(np.arange(kernel.FINGERPRINT), kernel.FINGERPRINT + inputs)
        return Tally(self.counts.take(fields, -1), self.sums.take(inputs, -1), self.peaks.take(inputs, -1))

    def plus(self, other: Tally) -> Tally:
        return Tally(self.counts + other.counts, self.sums + other.sums, np.maximum(self.peaks, other.peaks))

    def moved(self, origin: int | Ints) -> Tally:
        """It was made as if its rows began at position 0, but they begin here."""
        if isinstance(origin, int) and origin == 0:
            return self
        factor = np.power(np.array([kernel.FINGERPRINT_BASE], np.uint64), np.asarray(origin, np.uint64)[..., None])
        counts = self.counts.copy()
        counts[..., kernel.FINGERPRINT :] *= factor.view(np.int64)
        return self._replace(counts=counts)

    def with_removed(self, n_removed: int) -> Tally:
        counts = self.counts.copy()
        counts[..., kernel.REMOVED] = n_removed
        return self._replace(counts=counts)

    def with_summaries_of(self, other: Tally) -> Tally:
        """With the totals, ranges and precisions that another reading of the same rows found."""
        sums = self.sums.copy()
        sums[..., kernel.TOTAL, :] = other.totals
        return Tally(self.counts, sums, other.peaks)

    def _count(self, field: int) -> Any:
        if self.counts.ndim == 1:
            return self.counts.item(field)
        return self.counts[:, field]

    @property
    def n_chosen(self) -> Any:
        """Rows that meet the condition, have copies, and were not removed."""
        return self._count(kernel.CHOSEN)

    @property
    def n_used(self) -> Any:
        """Chosen rows that are complete and have weight."""
        return self._count(kernel.USED)

    @property
    def n_offered(self) -> Any:
        """The copies of the chosen rows."""
        return self._count(kernel.OFFERED)

    @property
    def n_observations(self) -> Any:
        """The copies of the used rows."""
        return self._count(kernel.OBSERVATIONS)

    @property
    def n_zero_weight(self) -> Any:
        """Copies dropped for a weight of zero."""
        return self._count(kernel.ZERO_WEIGHT)

    @property
    def n_removed(self) -> Any:
        """Rows taken out by position."""
        return self._count(kernel.REMOVED)

    @property
    def fingerprint(self) -> Any:
        """A hash of the positions of the used rows."""
        return self._count(kernel.FINGERPRINT)

    @property
    def outcome(self) -> Any:
        """0 unless there was a fault, or some input may be out of range."""
        return self._count(kernel.OUTCOME)

    @property
    def faulty_sets(self) -> list[int]:
        return (self.counts[:, kernel.OUTCOME] == kernel.FAULT).nonzero()[0].tolist()

    @property
    def fault(self) -> Fault | None:
        if self.counts.item(kernel.OUTCOME) != kernel.FAULT:
            return None
        which = self.counts.item(kernel.FAULT_INPUT)
        return Fault(None if which == kernel.BAD_COPIES else which, self.counts.item(kernel.FAULT_ROW))

    @property
    def order_hashes(self) -> Ints:
        """These change if used rows change places."""
        return self.counts[..., kernel.FINGERPRINT :]

    @property
    def log_weights(self) -> Any:
        return self.sums[..., kernel.LOG_WEIGHTS, 0]

    @property
    def squares(self) -> Floats:
        return self.sums[..., kernel.SQUARES, :]

    @property
    def totals(self) -> Floats:
        """Each input's sum over the observations, without weights."""
        return self.sums[..., kernel.TOTAL, :]

    @property
    def n_missing(self) -> Floats:
        """For each input, the copies in which it is missing."""
        return self.sums[..., kernel.MISSING, :]

    def extremes(self, place: int) -> tuple[float, float]:
        """The least and the greatest of one input, in one set of rows."""
        return -self.peaks.item(kernel.NEGATED_LEAST, place), self.peaks.item(kernel.MOST, place)

    @property
    def precision_key(self) -> bytes:
        return self.peaks[..., kernel.PRECISION, :].tobytes()

    @property
    def shown(self) -> Shown:
        precisions = self.peaks[..., kernel.PRECISION, :]
        return Shown(
            least=-self.peaks[..., kernel.NEGATED_LEAST, :],
            most=self.peaks[..., kernel.MOST, :],
            is_whole=precisions == precision.WHOLE,
            is_float32=precisions == precision.SINGLE_PRECISION,
        )


class Counts(NamedTuple):
    """A tally's counts of rows and copies, as a saved model holds them."""

    chosen: int
    used: int
    offered: int
    observations: int
    zero_weight: int
    removed: int
    fingerprint: int


_COUNT_FIELDS = [getattr(kernel, name.upper()) for name in Counts._fields]


def counts_of(tally: Tally) -> Counts:
    return Counts(*tally.counts[_COUNT_FIELDS].tolist())


def restored_tally(counts: Counts, log_weights: float, n_missing: Floats, totals: Floats, shown: Shown) -> Tally:
    """The tally that has these results."""
    tally = Tally.zeros(1, len(totals)).of_set(0)
    tally.counts[_COUNT_FIELDS] = counts
    tally.sums[kernel.LOG_WEIGHTS, 0] = log_weights
    tally.sums[kernel.MISSING] = n_missing
    tally.sums[kernel.TOTAL] = totals
    tally.peaks[kernel.NEGATED_LEAST] = -shown.least
    tally.peaks[kernel.MOST] = shown.most
    tally.peaks[kernel.PRECISION] = np.select(
        [shown.is_whole, shown.is_float32], [precision.WHOLE, precision.SINGLE_PRECISION], precision.DOUBLE_PRECISION
    )
    return tally


def fingerprint_of_all(n_rows: int) -> int:
    """That of positions 0 to n_rows - 1, not yet reduced to 64 bits."""
    modulus = (kernel.FINGERPRINT_BASE - 1) << 64
    return (pow(kernel.FINGERPRINT_BASE, n_rows, modulus) - 1) // (kernel.FINGERPRINT_BASE - 1)
