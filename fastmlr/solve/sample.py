"""A scope's rows, summarised: all that its submodels share."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind, Label
from fastmlr.design.coding import Coding, ColumnFinder, code, order_levels
from fastmlr.design.feed import Wiring
from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of, label_columns
from fastmlr.design.spec import Design
from fastmlr.design.state import learn_state, stateful_parts
from fastmlr.design.syntax import Node, column_node
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.solve.cross_product import CrossProduct, merged, of_slices
from fastmlr.solve.factor import TRUSTED_ERROR, Factor
from fastmlr.solve.rows import Rows
from fastmlr.solve.slices import Slice, cut

_CHEAP_PRODUCTS = 2e7  # below this many rows x columns², doubled precision costs under a millisecond
_FEW_DENSE, _FEW_DENSE_IN_TEXT = 16, 200  # beside indicators, or parsing, so few cost little more


class Settings(NamedTuple):
    method: str = "auto"
    drop_missing: bool = True
    threads: int | None = None


class Sample:
    """The cross-product of a scope's columns, with its factor. Never modified."""

    def __init__(self, wiring: Wiring, cross: CrossProduct, rows: Rows, settings: Settings) -> None:
        cross.require_usable(wiring.design)
        self.wiring, self.design, self.cross, self.rows, self.settings = (wiring, wiring.design, cross, rows, settings)
        self._factor: Factor | None = None

    @property
    def factor(self) -> Factor:
        if self._factor is None:
            self._factor = Factor.of(self.framed, self.coding(self.design.formula))
        return self._factor

    def follow(self, earlier: Sample, rows: list[CrossProduct], sign: int) -> None:
        """Get the factor by updating that of the sample before these single rows came or went."""
        self._factor = earlier.factor.with_rows(self.framed, self.coding(self.design.formula), rows, sign)

    @property
    def framed(self) -> CrossProduct:
        """The cross-product that the models use: only an intercept can absorb a shift."""
        return self.cross if self.design.formula.intercept else self._unshifted

    @cached_property
    def _unshifted(self) -> CrossProduct:
        return self.cross.unshifted()

    @cached_property
    def finder(self) -> ColumnFinder:
        return ColumnFinder(self.design, self.cross.levels)

    @cached_property
    def levels(self) -> dict[Node, list[Label]]:
        """The levels of each categorical that occur in the rows used, base first."""
        weight, found = self.cross.gram[0].diagonal(), {}
        for variable, seen in zip(self.design.categoricals, self.cross.levels, strict=True):
            cells = ((label, self.finder((frozenset(), frozenset([(variable, label)])))) for label in seen)
            used = {label: seen[label] for label, column in cells if weight[column] > 0}
            found[variable] = order_levels(self.design, variable, used)
        return found

    @cached_property
    def level_counts(self) -> dict[Node, dict[Label, int]] | None:
        if self.design.weights is not None:
            return None
        weight = self.cross.gram[0].diagonal()
        return {
            variable: {
                label: int(weight[self.finder((frozenset(), frozenset([(variable, label)])))]) for label in levels
            }
            for variable, levels in self.levels.items()
        }

    def coding(self, formula: Formula) -> Coding:
        if formula is self.design.formula and not self.design.categoricals:
            return _numeric_coding(self.design)
        return code(formula, self.design, self.levels, self.finder)


@functools.lru_cache(maxsize=64)
def _numeric_coding(design: Design) -> Coding:
    return code(design.formula, design, {}, ColumnFinder(design, ()))


@functools.lru_cache(maxsize=64)
def needs(formula: Formula, weights: str | None) -> tuple[tuple[str, ...], frozenset[str], tuple[Node, ...]]:
    """The columns to read, those wanted only as categories, and the calls that must first learn from them."""
    variables = (*formula.predictors, formula.response, *([] if weights is None else [column_node(weights)]))
    return columns_of(*variables), label_columns(variables), stateful_parts(variables)


@functools.lru_cache(maxsize=64)
def stateless_wiring(formula: Formula, weights: str | None, kinds: tuple[Kind, ...], drop_missing: bool) -> Wiring:
    names = needs(formula, weights)[0]
    return Wiring(Design(formula, weights, dict(zip(names, kinds, strict=True)), {}), drop_missing)


def take_sample(
    formula: Formula, weights: str | None, rows: Rows, settings: Settings, known: Design | None = None
) -> Sample:
    """Read the rows. The `known` design has centres and knots that are to be kept."""
    names, labels, learners = needs(formula, weights)
    kinds, batches = rows.sources[0].scan(names, labels)
    if learners:
        kind_of = dict(zip(names, kinds, strict=True))
        state = learn_state(learners, rows.sources, kind_of, known.state if known else {})
        wiring = Wiring(Design(formula, weights, kind_of, state), settings.drop_missing)
    else:
        wiring = stateless_wiring(formula, weights, kinds, settings.drop_missing)
    return sample_by(wiring, rows, settings, batches if isinstance(batches, tuple) and len(rows.sources) == 1 else None)


def accumulate(wiring: Wiring, rows: Rows, doubled: bool, threads: int | None) -> CrossProduct | None:
    def task(slices: Iterable[Slice], threads: int | None) -> CrossProduct | None:
        return of_slices(slices, wiring.design, doubled, threads)

    return merged(rows.map_parts(wiring, task, threads), wiring.design)


def sample_by(wiring: Wiring, rows: Rows, settings: Settings, loaded: tuple[Batch, ...] | None = None) -> Sample:
    """Accumulate in plain precision where that can be trusted, and otherwise in doubled."""
    design = wiring.design
    if loaded is None and rows.sources[0].in_memory and len(rows.sources) == 1:
        loaded = tuple(rows.batches(design))
    doubled = settings.method == "qr" or (settings.method == "auto" and _is_worth_doubling(design, rows, loaded))
    if loaded is None:
        cross = accumulate(wiring, rows, doubled, settings.threads)
    else:
        cross = of_slices(cut(wiring, loaded, 0, rows.removed), design, doubled, settings.threads)
    if cross is None:
        raise DataError("The data has no rows.")
    return trusted(Sample(wiring, cross, rows, settings))


def trusted(sample: Sample) -> Sample:
    """The sample itself if it promises ten digits, or else the same rows by the accurate route."""
    if sample.cross.doubled or sample.factor.error <= TRUSTED_ERROR:
        return sample
    if sample.settings.method == "cholesky":
        factor = sample.factor
        worst = (*factor.coding.names, sample.design.target.label)[int(np.argmax(factor.errors))]
        raise DataError(
            f"method='cholesky' cannot promise ten digits here, because {worst!r} is nearly a combination of "
            "the columns before it. Use method='auto' or 'qr'."
        )
    sample.rows.require_readable()
    cross = accumulate(sample.wiring, sample.rows, True, sample.settings.threads)
    if cross is None or cross.n_rows != sample.cross.n_rows:
        raise RowsUnavailableError("The data changed while it was being fitted.")
    return Sample(sample.wiring, cross, sample.rows, sample.settings)


def _is_worth_doubling(design: Design, rows: Rows, loaded: tuple[Batch, ...] | None) -> bool:
    dense = len(design.dense)
    if loaded is not None:
        return loaded[0].n_rows * dense**2 < _CHEAP_PRODUCTS or (bool(design.slots) and dense <= _FEW_DENSE)
    few = _FEW_DENSE_IN_TEXT if rows.sources[0].is_text else _FEW_DENSE if design.slots else 0
    is_cheap = dense <= few or all(source.is_quick_to_read() for source in rows.sources)
    return is_cheap or not all(source.repeats_reliably for source in rows.sources)
