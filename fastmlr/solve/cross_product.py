"""The mergeable summary of some rows: their cross-product, in doubled precision."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fastmlr.design.feed import Levels, describe
from fastmlr.design.spec import Design
from fastmlr.errors import DataError
from fastmlr.solve.slices import Slice
from fastmlr.solve.threads import ordered_map
from fastmlr_kernels import gram as gram_kernel
from fastmlr_kernels.blocks import FINGERPRINT, MISSING, REMOVED, USED, ZERO_WEIGHT
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.merge import add_into, combine_columns


@dataclass(slots=True)
class CrossProduct:
    """Z'Z, for Z = sqrt(w) [1, dense - shift, indicators] as a Design lays them out."""

    gram: Floats  # (2, p, p): high and low parts, on and below the diagonal
    shift: Floats
    noise: Floats  # entry (i, j) is off by about sqrt(noise[i] * noise[j])
    levels: Levels
    n_rows: int  # read, whether used or not
    tally: Ints
    sums: Floats  # of log(w), then of each input's squares
    doubled: bool  # whether every product was formed in doubled precision
    in_range: bool

    @property
    def n_used(self) -> int:
        return int(self.tally[USED])

    @property
    def n_zero_weight(self) -> int:
        return int(self.tally[ZERO_WEIGHT])

    @property
    def n_removed(self) -> int:
        return int(self.tally[REMOVED])

    @property
    def fingerprint(self) -> int:
        """A hash of the positions of the rows left out."""
        return int(self.tally[FINGERPRINT])

    def missing_by_column(self, design: Design) -> dict[str, int]:
        counts = zip(design.inputs, self.tally[MISSING:].tolist(), strict=True)
        return {str(source.column): count for source, count in counts if count}

    def copy(self) -> CrossProduct:
        return replace(self, gram=self.gram.copy(), noise=self.noise.copy())

    def emptied(self) -> CrossProduct:
        """No rows, in this one's shift and layout."""
        zeros = {name: np.zeros_like(getattr(self, name)) for name in ("gram", "noise", "tally", "sums")}
        return replace(self, n_rows=0, **zeros)

    def reshift(self, shift: Floats) -> None:
        if (changed := np.flatnonzero(self.shift != shift)).size:
            constant = np.zeros_like(changed)
            combine_columns(self.gram, self.noise, changed, constant, self.shift[changed], shift[changed])
            self.shift = shift

    def unshifted(self) -> CrossProduct:
        copy = self.copy()
        copy.reshift(np.zeros_like(self.shift))
        return copy

    def absorb(self, other: CrossProduct, design: Design, sign: int = 1) -> None:
        """Add the other's rows, or with sign -1 take them out. The other is left in this one's shift."""
        if not self.n_used and self.n_rows:
            self.shift = other.shift
        other.reshift(self.shift)
        levels = tuple({**mine, **theirs, **mine} for mine, theirs in zip(self.levels, other.levels, strict=True))
        if list(map(len, levels)) != list(map(len, self.levels)):
            places, width = _places(design, self.levels, levels)
            gram, noise = np.zeros((2, width, width)), np.zeros(width)
            add_into(gram, self.gram, places, 1.0)
            noise[places] = self.noise
            self.gram, self.noise, self.levels = gram, noise, levels
        places, _ = _places(design, other.levels, levels)
        add_into(self.gram, other.gram, places, float(sign))
        self.noise[places] += other.noise
        self.n_rows += sign * other.n_rows
        self.tally, self.sums = self.tally + sign * other.tally, self.sums + sign * other.sums
        self.doubled, self.in_range = self.doubled and other.doubled, self.in_range and other.in_range

    def require_usable(self, design: Design) -> None:
        if not self.n_used:
            reasons = [f"{name!r} is missing in {count:,}" for name, count in self.missing_by_column(design).items()]
            reasons += [f"the weight is zero in {self.n_zero_weight:,}"] * bool(self.n_zero_weight)
            reasons += [f"drop_rows removed {self.n_removed:,}"] * bool(self.n_removed)
            raise DataError(f"No complete row is left to fit: of {self.n_rows:,} rows, {'; '.join(reasons)}.")
        for source, squares in () if self.in_range else zip(design.inputs, self.sums[1:], strict=True):
            usable = squares == 0 or gram_kernel.SMALLEST_SQUARES < squares < gram_kernel.LARGEST_SQUARES
            if not usable and (source.weighted or source is design.inputs[0]):
                raise DataError(
                    f"The values of {describe(source)!r} are too {'small' if squares < 1 else 'large'}: a column's "
                    "size must lie between 1e-120 and 1e120. Change its units."
                )


def _places(design: Design, old: Levels, new: Levels) -> tuple[Ints, int]:
    """Where each column of the old layout stands in the new one, and the width of that."""
    dense = np.arange(len(design.dense))
    if not new:
        return dense, len(dense)
    table, width = design.layout([len(each) for each in new])
    numberings = [{label: code for code, label in enumerate(each)} for each in new]
    codes = [[numbering[label] for label in each] for numbering, each in zip(numberings, old, strict=True)]
    return np.concatenate([dense, *(design.cells(table, s, codes) for s in range(len(table)))]), width


def of_slice(rows: Slice, doubled: bool) -> CrossProduct:
    feed, start, stop = rows
    given, n_inputs = feed.slice(start, stop), len(feed.wiring.table)
    shift, outcome = np.zeros(len(feed.wiring.design.dense)), None
    while outcome in (None, gram_kernel.BAD_SHIFT):
        gram, sums = np.zeros((2, given.width, given.width)), np.zeros(1 + n_inputs)
        tally = np.zeros(MISSING + n_inputs, np.int64)
        outcome = gram_kernel.accumulate(*given.arguments, doubled, outcome is None, gram, shift, sums, tally)
    if outcome == gram_kernel.FAULT:
        raise feed.fault(tally)
    noise = gram[0].diagonal() * gram_kernel.DOUBLED_ERROR
    if not doubled:
        noise[: len(shift)] *= gram_kernel.PLAIN_ERROR / gram_kernel.DOUBLED_ERROR
    in_range = outcome == gram_kernel.DONE
    return CrossProduct(gram, shift, noise, given.levels, stop - start, tally, sums, doubled, in_range)


def of_slices(slices: Iterable[Slice], design: Design, doubled: bool, threads: int | None) -> CrossProduct:
    """The one map-and-merge: every slice on some thread, merged in order."""
    parts = ordered_map(lambda rows: of_slice(rows, doubled), slices, threads)
    total = next(parts, None)
    if total is None:
        raise DataError("The data has no rows.")
    for part in parts:
        total.absorb(part, design)
    return total
