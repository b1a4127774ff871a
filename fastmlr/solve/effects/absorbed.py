"""Absorbed effects, solved for every column of a scope: what is left is an ordinary, small cross-product."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmlr.design.spec import Design
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.effects.complement import EVEN_ENOUGH, Complement, not_converged
from fastmlr.solve.effects.level_sums import LevelSums, naming_a_lack_of_memory
from fastmlr.solve.effects.links import NO_LINKS, Numbering, as_combinations, as_links, components
from fastmlr.solve.effects.solver import Solver
from fastmlr.solve.running_total import unshifted
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.effects import elimination
from fastmlr_kernels.effects.elimination import Trial
from fastmlr_kernels.effects.sums import OBSERVATIONS, WEIGHT, add_levels, combine_columns
from fastmlr_kernels.identifiers import Codes, Flags
from fastmlr_kernels.jit import Floats, Ints

_TEN_DIGITS = 1e-10**2  # as an energy, relative to a column's sum of squares
_MANY_OTHERS = 250  # levels, whose leverages take about as long as the fit
_MOST_ROUNDS = 20
_SETTLED_GAP = 1e-6  # of a column's size. One that is not moves by about 1 / sqrt(the links)
_PLAIN_ERROR = 1e-16
_ERROR_MARGIN = 25  # an energy is only estimated, and the errors of several columns may line up
_WELL_CONDITIONED = 1e-3  # the least share of its squares that any combination of the columns keeps
_EFFECT_ROUNDING = 1e-30  # the energy of storing the effects as plain numbers, as a share of their squares
_FIRST_VARYING = WEIGHT + 1  # the column of a table that follows the constant


class _Fitted(NamedTuple):
    """What some effects of the other factors lead to. The tables have the kernels' columns."""

    main: Floats
    others: Floats
    residuals: Floats  # of the other levels' equations
    within: Floats  # (padded, 2, padded): the cross-product of the columns less their effects


class Absorbed:
    """The effects of the absorbed factors on each column of a layout. It is never modified.

    Attributes:
        groupings: The levels of each factor.
        raw: The rows' cross-product, unshifted.
        within: That of the columns less their effects, to which the constant is orthogonal.
        rank: That of all the factors' indicators together.
        is_rank_exact: If not, it is an upper bound.
    """

    @naming_a_lack_of_memory()
    def __init__(self, sums: LevelSums, design: Design, threads: int | None) -> None:
        self.groupings = sums.groupings
        self.raw = unshifted(sums.cross, design)
        self._cross = sums.cross
        self._sums = sums.sums
        self._numbering = numbering = Numbering.of(list(map(len, sums.groupings)))
        self._main_sums = sums.sums[numbering.main]
        self._other_sums = np.concatenate([self._main_sums[:0], *(sums.sums[f] for f in numbering.others)])
        links = as_links(sums.combinations, numbering) if numbering.others else NO_LINKS
        shares = 1 / self._main_sums[:, 0, WEIGHT]
        self._complement = Complement(links, numbering, shares, self._other_sums[:, 0, WEIGHT], threads)
        self._solver = Solver(self._complement) if numbering.others else None
        self._fitted, error = self._converged(np.zeros_like(self._other_sums[:, 0]))
        if self._complement.may_hide_a_link:
            self._refuse_unsettled_gaps()
        self.within = self._as_cross_product(self._fitted.within, error)
        self.rank, self.is_rank_exact = self._rank()

    @property
    def _layout(self) -> slice:
        return slice(WEIGHT, WEIGHT + self.raw.width)

    def _try(self, others: Floats) -> _Fitted:
        n_others, padded = others.shape
        given = others if others.any() else others[:0]  # with no rows, the kernel skips adding zeros
        width = self._layout.stop
        main = np.zeros((len(self._main_sums), padded))

        def of_chunk(first: int, stop: int) -> Trial:
            trial = Trial(given, main, aligned_zeros(n_others, 2, padded), np.zeros((padded, 2, padded)))
            elimination.try_effects(self._complement.links, self._main_sums, width, first, stop, trial)
            return trial

        chunks = self._complement.map_chunks(of_chunk, padded)
        total = next(chunks)
        for chunk in chunks:
            _add_table(total.fitted, chunk.fitted)
            _add_table(total.explained, chunk.explained)
        elimination.finish_trial(self._other_sums, width, total)

        within = np.zeros((padded, 2, padded))
        within[self._layout, :, self._layout] = self.raw.gram.transpose(1, 0, 2)
        _add_table(within, -total.explained)
        residuals = total.fitted[:, 0].copy()
        residuals[:, :_FIRST_VARYING] = 0
        return _Fitted(main, others, residuals, within)

    def _raw_squares(self) -> Floats:
        """For each of the kernels' columns."""
        squares = np.zeros(self._main_sums.shape[2])
        squares[self._layout] = self.raw.sums_of_squares
        return squares

    def _converged(self, start: Floats) -> tuple[_Fitted, Floats]:
        """The effects, and the energy of their error. Steps are in plain precision, and checked in doubled."""
        fitted = self._try(start)
        if self._solver is None:
            return fitted, np.zeros(start.shape[1])
        raw_squares = self._raw_squares()
        # An iteration gains from a light link in proportion to the square of its weight.
        is_uneven = self._complement.evenness < EVEN_ENOUGH
        share = _TEN_DIGITS * (self._complement.evenness / EVEN_ENOUGH) ** 2 if is_uneven else _TEN_DIGITS

        for _ in range(_MOST_ROUNDS):
            squares = fitted.within[:, 0].diagonal()
            floor = _EFFECT_ROUNDING * (raw_squares + np.einsum("l,lj->j", self._complement.weights, fitted.others**2))

            def allowed(gained: Floats, squares: Floats = squares, floor: Floats = floor) -> Floats:
                return share * np.maximum(squares - gained, 0.0) + floor

            step = self._solver.solve(fitted.residuals, allowed)
            if (step.energy <= allowed(step.energy)).all():
                return fitted, np.abs(step.energy) if self._solver.is_direct else allowed(step.energy)
            stepped = None if is_uneven else self._after_plain_step(fitted, step.change)
            if stepped is not None:
                return stepped, _PLAIN_ERROR * squares
            fitted = self._try(fitted.others + step.change)
        raise not_converged()

    def _refuse_unsettled_gaps(self) -> None:
        """A gap that only links too light to see decide stays where it starts. So start again from somewhere else."""
        found = self._fitted.others
        typical = np.sqrt(self._raw_squares() / self._cross.total_weight)
        scale = np.maximum(typical, np.abs(found).max(axis=0))
        scale[:_FIRST_VARYING] = 0
        again, _ = self._converged(found + scale * np.random.default_rng(0).standard_normal(found.shape))
        plain = self._complement.unweighted()
        unbalanced = plain.times(again.others - found)  # 0 if every row is fitted alike
        if (np.abs(unbalanced) / np.sqrt(plain.weights)[:, None] > _SETTLED_GAP * scale).any():
            raise not_converged()

    def _after_plain_step(self, fitted: _Fitted, change: Floats) -> _Fitted | None:
        """The result of a change, in plain precision. None if that has too few digits for some model of the columns."""
        varying = slice(_FIRST_VARYING, self._layout.stop)
        before = fitted.within[varying, 0, varying]
        if not (before.diagonal() > 0).all():
            return None
        scale = np.sqrt(before.diagonal())
        gained = np.einsum("li,lj->ij", fitted.residuals[:, varying], change[:, varying])
        if not np.linalg.eigvalsh((before - gained) / scale / scale[:, None])[0] > _WELL_CONDITIONED:
            return None

        pushed, means = self._complement.times_with_means(change)
        residuals = fitted.residuals - pushed
        gained += np.einsum("li,lj->ij", change[:, varying], residuals[:, varying])
        within = fitted.within.copy()
        within[varying, 0, varying] -= gained
        main = np.subtract(fitted.main, means, out=means)
        return _Fitted(main, fitted.others + change, residuals, within)

    def _as_cross_product(self, within: Floats, error: Floats) -> CrossProduct:
        gram = np.tril(within[self._layout, :, self._layout].transpose(1, 0, 2))
        noise = self.raw.noise + _ERROR_MARGIN * error[self._layout]
        is_spanned = gram[0].diagonal() <= 4 * noise  # the floor by which a factor would alias it
        is_spanned[0] = True
        gram[:, is_spanned] = 0
        gram[:, :, is_spanned] = 0
        gram[:, 0, 0] = self.raw.gram[:, 0, 0]
        return self.raw._replace(gram=np.ascontiguousarray(gram), noise=noise)

    def _rank(self) -> tuple[int, bool]:
        numbering = self._numbering
        rank = numbering.sizes[numbering.main]
        if self._solver is not None and self._solver.can_be_direct:
            return rank + self._solver.rank, True
        earlier = [numbering.main]
        for factor in sorted(numbering.others, key=numbering.sizes.__getitem__, reverse=True):
            counts = [components(self._complement.links, numbering, each, factor).n_components for each in earlier]
            if max(counts) < numbering.sizes[factor]:  # a factor that another spans cannot make the bound loose
                earlier.append(factor)
            rank += numbering.sizes[factor] - max(counts)
        return min(rank, self.raw.n_used), len(earlier) <= 2

    @cached_property
    def shrinkage(self) -> Floats:
        """For each column, its norm over that of what the effects leave, by which its relative rounding grows."""
        left = self.within.sums_of_squares
        return np.sqrt(np.divide(self.raw.sums_of_squares, left, out=np.ones_like(left), where=left > 0))

    def variation(self, column: int) -> float:
        """A column's sum of squares about its mean."""
        return float(self._cross.variances()[column] * self._cross.total_weight)

    def level_sums(self) -> LevelSums:
        """What this was made from."""
        links = self._complement.links
        combinations = [as_combinations(links, self._numbering)] if len(links.others) else []
        return LevelSums(self._cross, self.groupings, self._sums, combinations)

    def observations(self, factor: int) -> Ints:
        return self._sums[factor][:, 0, OBSERVATIONS].round().astype(np.int64)

    def _by_factor(self, main: Floats, others: Floats) -> list[Floats]:
        numbering = self._numbering
        return [main if f == numbering.main else others[numbering.span(f)] for f in range(len(self.groupings))]

    def effects(self, combinations: Floats) -> list[Floats]:
        """For each factor, (levels, k): its effects on k combinations of the layout's columns, the constant apart."""
        weights = np.zeros((len(combinations), self._fitted.main.shape[1]))
        weights[:, self._layout] = combinations
        weights[:, WEIGHT] = 0
        combined = []
        for table in self._by_factor(self._fitted.main, self._fitted.others):
            combined.append(np.empty((len(table), len(weights))))
            combine_columns(table, weights, combined[-1])
        return combined

    def normalised(self, effects: list[Floats], orders: Mapping[int, Ints]) -> list[Floats]:
        """Effects with the same sums, where each later factor's first level in each component with the first is 0.

        `orders` has each later factor's codes in the order of its levels.
        """
        effects = [each.copy() for each in effects]
        for factor in range(1, len(effects)):
            first_labels, own_labels = self._component_labels(factor)
            bases = np.zeros(self._numbering.n_other_levels)
            backwards = orders[factor][::-1]
            bases[own_labels[backwards]] = effects[factor][backwards]  # the last that is written stays
            effects[factor] -= bases[own_labels]
            effects[0] += bases[first_labels]
        return effects

    def _component_labels(self, factor: int) -> list[Codes]:
        """For the levels of the first factor and of this one, the component of their graph that each is in."""
        numbering = self._numbering
        links = self._complement.links
        pair = (factor, 0) if factor == numbering.main else (0, factor)
        roots = components(links, numbering, *pair).roots
        of_main = roots[links.others[links.starts[:-1], numbering.others.index(pair[1])]]
        return [of_main if each == numbering.main else roots[numbering.span(each)] for each in (0, factor)]

    @cached_property
    def null_effects(self) -> list[Floats] | None:
        """Random effects that add up to 0 in every row, and in just those new rows whose effect is estimable.

        None if all are: that is, if the only dependencies are those of the constant.
        """
        solver = self._solver
        sizes = self._numbering.sizes
        if solver is None or (self.is_rank_exact and self.rank == sum(sizes) - len(sizes) + 1):
            return None
        others = solver.null_vectors()
        _, means = self._complement.times_with_means(others)
        return self._by_factor(-means, others)

    @property
    def has_leverage(self) -> bool:
        """Whether `unit_variances` can be had."""
        return self._solver is None or self._solver.can_be_direct

    @property
    def least_room(self) -> float:
        """The least by which a leverage from the effects that is not 1 falls short of it; or 0 if it is quick to find.

        With two factors, such a row is on a cycle of L links, which leaves it at least 1 / L if they weigh the same.
        A cycle has at most two links for each other level. With more factors, less is too small a share to matter.
        """
        n_others = len(self._other_sums)
        if n_others < _MANY_OTHERS or not self.has_leverage:
            return 0.0
        return self._complement.evenness / (4 * n_others)

    @cached_property
    def _inverse(self) -> Floats:
        assert self._solver is not None
        return self._solver.direct.inverse()

    def unit_variances(self, codes: Sequence[Codes]) -> Floats:
        """The variance, over sigma², of the sum of the effects of each row's levels. Times its weight, a leverage.

        Without `has_leverage` it is the main factor's alone, which is a lower bound.
        """
        numbering = self._numbering
        complement = self._complement
        main = codes[numbering.main]
        if self._solver is None or not self._solver.can_be_direct:
            return complement.shares[main]
        order = np.argsort(main, kind="stable")
        others = np.column_stack([codes[f][order] + np.int32(numbering.firsts[f]) for f in numbering.others])
        in_order = np.empty(len(main))
        levels = main[order].astype(np.int64)
        elimination.unit_variances(complement.links, complement.shares, self._inverse, levels, others, in_order)
        variances = np.empty(len(main))
        variances[order] = in_order
        return variances


def is_estimable(null_effects: list[Floats], codes: Sequence[Codes]) -> Flags:
    """For each row with these levels, whether the sum of their effects is."""
    total = np.sum([effects[levels] for effects, levels in zip(null_effects, codes, strict=True)], axis=0)
    return np.abs(total).max(axis=1) < 1e-4  # they are about 1 where it is not


def _add_table(total: Floats, more: Floats) -> None:
    add_levels(total, np.arange(len(total), dtype=np.int32), more)
