"""The mergeable summary of some rows: their cross-product, in doubled precision, and their tally."""

from __future__ import annotations

import contextlib
import math
import mmap
from typing import Any, NamedTuple

import numpy as np

from fastmlr.design.spec import Design, Levels
from fastmlr.errors import DataError
from fastmlr.solve.tally import Tally
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.merge import subtract_columns
from fastmlr_kernels.tally import Products, Tallies

MAX_BYTES = 1 << 32
_MANY_LEVELS = 1500  # from here, most pages of a cross-product hold only zeros


def require_room(n_sets: int, width: int) -> None:
    if 16 * n_sets * width**2 > MAX_BYTES:
        raise DataError(
            f"{n_sets:,} groups of {width:,} columns would take over {MAX_BYTES >> 30} GB, which is the limit. "
            "Fit fewer groups at a time."
        )


def has_many_levels(levels: Levels) -> bool:
    return any(len(each) >= _MANY_LEVELS for each in levels)


def _sparse_zeros(shape: tuple[int, ...]) -> Floats:
    """Zeros that take memory only in the small pages that are written. On Linux, NumPy would ask for huge ones."""
    if not hasattr(mmap, "MADV_NOHUGEPAGE"):
        return np.zeros(shape)
    pages = mmap.mmap(-1, 8 * math.prod(shape), access=mmap.ACCESS_COPY)
    with contextlib.suppress(OSError):  # a system without huge pages refuses the advice
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, np.float64, pages)


def zero_products(tallies: Tallies, n_dense: int, width: int, levels: Levels) -> Products:
    """For a kernel to fill, with a set for each of the tallies."""
    n_sets = len(tallies.counts)
    require_room(n_sets, width)
    if levels and n_sets and has_many_levels(levels):
        gram = _sparse_zeros((n_sets, 2, width, width))
    else:
        gram = np.zeros((n_sets, 2, width, width))
    shift = np.zeros((n_sets, n_dense))
    noise = np.zeros((n_sets, width))
    cell_counts = np.zeros((n_sets, width - n_dense))
    return Products(gram, shift, noise, cell_counts, tallies)


class CrossProduct(NamedTuple):
    """Z'Z, for Z = sqrt(w) [1, dense - shift, indicators] as a Design lays them out. It is never modified.

    A *stack* has a first axis on each array, for several sets of rows in one layout, such as groups. Its counts
    are then arrays too. `RunningTotal` adds cross-products up.
    """

    gram: Floats  # (2, p, p): high and low parts, on and below the diagonal
    shift: Floats  # (dense,)
    noise: Floats  # (p,): entry (i, j) is off by about sqrt(noise[i] * noise[j])
    cell_counts: Floats  # (p - dense,): the observations in each indicator that no number multiplies
    tally: Tally
    levels: Levels
    n_rows: Any  # of the source, whether used or not
    doubled: bool  # whether every product was formed in doubled precision

    @classmethod
    def zeros(cls, tally: Tally, n_dense: int, width: int, levels: Levels, n_rows: Any, doubled: bool) -> CrossProduct:
        """A stack with a set for each of the tally's."""
        return cls.of_stack(zero_products(Tallies(*tally), n_dense, width, levels), levels, n_rows, doubled)

    @classmethod
    def of_stack(cls, products: Products, levels: Levels, n_rows: Ints, doubled: bool) -> CrossProduct:
        """From a kernel's arrays."""
        gram, shift, noise, cell_counts, tallies = products
        return cls(gram, shift, noise, cell_counts, Tally(*tallies), levels, n_rows, doubled)

    @classmethod
    def of_only_set(cls, products: Products, levels: Levels, n_rows: int, doubled: bool) -> CrossProduct:
        """From a kernel's arrays, without the stack that a small fit would feel."""
        gram, shift, noise, cell_counts, (counts, sums, peaks) = products
        tally = Tally(counts[0], sums[0], peaks[0])
        return cls(gram[0], shift[0], noise[0], cell_counts[0], tally, levels, n_rows, doubled)

    def of_set(self, which: Any) -> CrossProduct:
        """Indexed on the first axis, without a copy: one set of a stack, some of them, or with None a stack of one."""
        n_rows = np.asarray(self.n_rows)[which]
        return CrossProduct(
            self.gram[which],
            self.shift[which],
            self.noise[which],
            self.cell_counts[which],
            self.tally.of_set(which),
            self.levels,
            n_rows if n_rows.ndim else int(n_rows),
            self.doubled,
        )

    def for_kernels(self) -> Products:
        """The arrays of a stack."""
        return Products(self.gram, self.shift, self.noise, self.cell_counts, Tallies(*self.tally))

    def copy(self) -> CrossProduct:
        """One with arrays of its own."""
        gram, shift, noise, cell_counts, (counts, sums, peaks), levels, n_rows, doubled = self
        tally = Tally(counts.copy(), sums.copy(), peaks.copy())
        return CrossProduct(gram.copy(), shift.copy(), noise.copy(), cell_counts.copy(), tally, levels, n_rows, doubled)

    def with_columns_subtracted(self, pairs: Ints) -> CrossProduct:
        """The cross-product after Z[:, a] -= Z[:, b], for each pair (a, b) in turn."""
        gram = self.gram.copy()
        noise = self.noise.copy()
        subtract_columns(gram, noise, pairs)
        return self._replace(gram=gram, noise=noise)

    def without_dense(self, places: list[int]) -> CrossProduct:
        """As if the design had not had these dense columns, each of which is an input with the same number."""
        is_kept = np.ones(max(self.width, self.tally.sums.shape[-1]), bool)
        is_kept[places] = False
        columns = np.flatnonzero(is_kept[: self.width])
        return self._replace(
            gram=self.gram.take(columns, -2).take(columns, -1),
            shift=self.shift.take(np.flatnonzero(is_kept[: self.shift.shape[-1]]), -1),
            noise=self.noise.take(columns, -1),
            tally=self.tally.of_inputs(np.flatnonzero(is_kept[: self.tally.sums.shape[-1]])),
        )

    @property
    def is_stack(self) -> bool:
        return self.shift.ndim == 2

    @property
    def width(self) -> int:
        return self.noise.shape[-1]

    @property
    def n_used(self) -> Any:
        """Rows."""
        return self.tally.n_used

    @property
    def n_observations(self) -> Any:
        """The copies of the rows used."""
        return self.tally.n_observations

    @property
    def n_dropped(self) -> Any:
        """Copies left out for a missing value or a zero weight."""
        return self.tally.n_offered - self.tally.n_observations

    @property
    def n_zero_weight(self) -> Any:
        return self.tally.n_zero_weight

    @property
    def n_removed(self) -> Any:
        """Rows taken out by position."""
        return self.tally.n_removed

    @property
    def n_absent(self) -> Any:
        """Rows that do not meet the condition, or whose frequency is zero."""
        return self.n_rows - self.tally.n_chosen - self.tally.n_removed

    @property
    def fingerprint(self) -> Any:
        """A hash of the positions of the rows used."""
        return self.tally.fingerprint

    @property
    def log_weights(self) -> Any:
        """The sum over the observations."""
        return self.tally.log_weights[()]

    @property
    def total_weight(self) -> Any:
        return self.gram[..., 0, 0, 0][()]

    @property
    def sums_of_squares(self) -> Floats:
        """Of each column, shifted."""
        return self.gram[..., 0, :, :].diagonal(axis1=-2, axis2=-1)

    def _shifted_means(self) -> Floats:
        return self.gram[..., 0, :, 0] / self.gram[..., 0, :1, 0]

    def means(self) -> Floats:
        """The weighted mean of each column."""
        means = self._shifted_means()
        means[..., : self.shift.shape[-1]] += self.shift
        return means

    def variances(self) -> Floats:
        """The weighted mean square of each column about its mean."""
        return np.maximum(self.sums_of_squares / self.gram[..., 0, :1, 0] - self._shifted_means() ** 2, 0)

    def missing_by_column(self, design: Design) -> dict[str, int]:
        """The copies in which each column is missing, where there are any."""
        counts = zip(design.inputs, self.tally.n_missing.tolist(), strict=True)
        return {str(source.column): int(count) for source, count in counts if count}
