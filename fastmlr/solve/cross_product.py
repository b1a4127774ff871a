"""The mergeable summary of some rows: their cross-product, in doubled precision."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmlr.design.feed import Feed, Levels, describe
from fastmlr.design.spec import Design
from fastmlr.errors import DataError
from fastmlr.solve.slices import Slice
from fastmlr.threads import ordered_map
from fastmlr_kernels import gram as gram_kernel
from fastmlr_kernels.blocks import (
    FINGERPRINT,
    LOG_WEIGHTS,
    MISSING,
    ORDER,
    OUTCOME,
    REMOVED,
    SQUARES,
    USED,
    ZERO_WEIGHT,
    move_fingerprint,
)
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.merge import add_into, subtract_columns

MAX_BYTES = 1 << 32
_FIRST = np.zeros(1, np.int64)


@dataclass(slots=True)
class CrossProduct:
    """Z'Z, for Z = sqrt(w) [1, dense - shift, indicators] as a Design lays them out."""

    gram: Floats  # (2, p, p): high and low parts, on and below the diagonal
    shift: Floats
    noise: Floats  # entry (i, j) is off by about sqrt(noise[i] * noise[j])
    levels: Levels
    n_rows: int  # read, whether used or not
    tally: Ints
    sums: Floats  # ORDER is NaN where the rows' positions were not known
    doubled: bool  # whether every product was formed in doubled precision

    @property
    def n_used(self) -> int:
        return int(self.tally[USED])

    @property
    def n_observations(self) -> int:
        return self.n_used

    @property
    def n_dropped(self) -> int:
        return self.n_rows - self.n_used - self.n_removed

    @property
    def n_absent(self) -> int:
        return 0

    @property
    def width(self) -> int:
        return len(self.noise)

    @property
    def total_weight(self) -> float:
        return float(self.gram[0, 0, 0])

    def means(self) -> Floats:
        means = self.gram[0, :, 0] / self.total_weight
        means[: len(self.shift)] += self.shift
        return means

    def variances(self) -> Floats:
        return np.maximum(
            self.gram[0].diagonal() / self.total_weight - (self.gram[0, :, 0] / self.total_weight) ** 2, 0
        )

    def with_columns_subtracted(self, pairs: Ints) -> CrossProduct:
        changed = self.copy()
        subtract_columns(changed.gram, changed.noise, pairs)
        return changed

    @property
    def n_zero_weight(self) -> int:
        return int(self.tally[ZERO_WEIGHT])

    @property
    def n_removed(self) -> int:
        return int(self.tally[REMOVED])

    @property
    def log_weights(self) -> float:
        return float(self.sums[LOG_WEIGHTS])

    @property
    def fingerprint(self) -> int:
        """A hash of the positions of the rows left out."""
        return int(self.tally[FINGERPRINT])

    def missing_by_column(self, design: Design) -> dict[str, int]:
        counts = zip(design.inputs, self.tally[MISSING:].tolist(), strict=True)
        return {str(source.column): count for source, count in counts if count}

    def move_to(self, origin: int) -> None:
        move_fingerprint(self.tally, origin)
        self.sums[ORDER] += origin * (self.gram[0, len(self.shift) - 1, 0] + self.shift[-1] * self.gram[0, 0, 0])

    def copy(self) -> CrossProduct:
        return replace(self, gram=self.gram.copy(), shift=self.shift.copy(), noise=self.noise.copy())

    def emptied(self) -> CrossProduct:
        """No rows, in this one's shift and layout."""
        zeros: dict[str, Any] = {
            name: np.zeros_like(getattr(self, name)) for name in ("gram", "noise", "tally", "sums")
        }
        return replace(self, n_rows=0, shift=self.shift.copy(), **zeros)

    def _add(self, other: CrossProduct, places: Ints, sign: int, adopt: bool) -> None:
        stacked = (getattr(each, name)[None] for each in (self, other) for name in ("gram", "shift", "noise"))
        add_into(*stacked, _FIRST, places, float(sign), adopt)  # type: ignore[call-arg]

    def unshifted(self) -> CrossProduct:
        total = replace(
            self, gram=np.zeros_like(self.gram), shift=np.zeros_like(self.shift), noise=np.zeros_like(self.noise)
        )
        total._add(self.copy(), np.arange(len(self.noise)), 1, adopt=False)
        return total

    def absorb(self, other: CrossProduct, design: Design, sign: int = 1) -> None:
        """Add the other's rows, or with sign -1 take them out. The other is left in this one's shift."""
        levels = joined_levels(self.levels, other.levels)
        if levels is not self.levels:
            places, width = relocated(design, self.levels, levels)
            before, self.gram, self.noise, self.levels = (
                replace(self),
                np.zeros((2, width, width)),
                np.zeros(width),
                levels,
            )
            self._add(before, places, 1, adopt=False)
        self._add(other, relocated(design, other.levels, levels)[0], sign, adopt=self.n_rows > 0)
        self.n_rows += sign * other.n_rows
        self.tally, self.sums = self.tally + sign * other.tally, self.sums + sign * other.sums
        self.doubled = self.doubled and other.doubled

    def require_usable(self, design: Design) -> None:
        if not self.n_used:
            reasons = [f"{name!r} is missing in {count:,}" for name, count in self.missing_by_column(design).items()]
            reasons += [f"the weight is zero in {self.n_zero_weight:,}"] * bool(self.n_zero_weight)
            reasons += [f"drop_rows removed {self.n_removed:,}"] * bool(self.n_removed)
            raise DataError(f"No complete row is left to fit: of {self.n_rows:,} rows, {'; '.join(reasons)}.")
        for source, squares in zip(design.inputs, self.sums[SQUARES:], strict=True) if self.tally[OUTCOME] else ():
            usable = squares == 0 or gram_kernel.SMALLEST_SQUARES < squares < gram_kernel.LARGEST_SQUARES
            if not usable and (source.weighted or source is design.inputs[0]):
                raise DataError(
                    f"The values of {describe(source)!r} are too {'small' if squares < 1 else 'large'}: a column's "
                    "size must lie between 1e-120 and 1e120. Change its units."
                )


def joined_levels(mine: Levels, theirs: Levels) -> Levels:
    """`mine` itself, unless they add some."""
    if all(own.keys() >= other.keys() for own, other in zip(mine, theirs, strict=True)):
        return mine
    return tuple({**own, **other, **own} for own, other in zip(mine, theirs, strict=True))


def relocated(design: Design, old: Levels, new: Levels) -> tuple[Ints, int]:
    """Where each column of the old layout stands in the new one, and the width of that."""
    dense = np.arange(len(design.dense))
    if not new:
        return dense, len(dense)
    table, width = design.layout([len(each) for each in new])
    numberings = [{label: code for code, label in enumerate(each)} for each in new]
    codes = [[numbering[label] for label in each] for numbering, each in zip(numberings, old, strict=True)]
    return np.concatenate([dense, *(design.cells(table, s, codes) for s in range(len(table)))]), width


def of_segments(feed: Feed, segments: Ints, doubled: bool) -> tuple[Floats, Floats, Floats, Levels, Ints, Floats]:
    """(gram, shift, noise, levels, tally, sums), with a first axis for the consecutive (origin, start, stop)."""
    given, count = feed.slice(int(segments[0, 1]), int(segments[-1, 2])), len(segments)
    n_inputs, dense = len(feed.wiring.table), len(feed.wiring.design.dense)
    require_room(count, given.width)
    gram, shift = np.zeros((count, 2, given.width, given.width)), np.zeros((count, dense))
    sums, tally = np.zeros((count, SQUARES + n_inputs)), np.zeros((count, MISSING + n_inputs), np.int64)
    gram_kernel.accumulate(*given.arguments, segments, doubled, gram, shift, sums, tally)
    noise = gram[:, 0].diagonal(0, 1, 2) * gram_kernel.DOUBLED_ERROR
    if not doubled:
        noise[:, :dense] *= gram_kernel.PLAIN_ERROR / gram_kernel.DOUBLED_ERROR
    return gram, shift, noise, given.levels, tally, sums


def require_room(count: int, width: int) -> None:
    if 16 * count * width**2 > MAX_BYTES:
        raise DataError(
            f"{count:,} groups of {width:,} columns would take over {MAX_BYTES >> 30} GB, which is the limit. "
            "Fit fewer groups at a time."
        )


def of_slice(rows: Slice, doubled: bool) -> CrossProduct:
    feed, start, stop = rows
    gram, shift, noise, levels, tally, sums = of_segments(feed, np.array([[feed.origin, start, stop]]), doubled)
    if tally[0, OUTCOME] == gram_kernel.FAULT:
        raise feed.fault(tally[0])
    return CrossProduct(gram[0], shift[0], noise[0], levels, stop - start, tally[0], sums[0], doubled)


def merged(parts: Iterable[CrossProduct | None], design: Design) -> CrossProduct | None:
    """The sum, taken in order. The first part is used up."""
    total = None
    for part in filter(None, parts):
        if total is None:
            total = part
        else:
            total.absorb(part, design)
    return total


def of_slices(slices: Iterable[Slice], design: Design, doubled: bool, threads: int | None) -> CrossProduct | None:
    """The one map-and-merge: every slice on some thread, merged in order."""
    return merged(ordered_map(lambda rows: of_slice(rows, doubled), slices, threads), design)
