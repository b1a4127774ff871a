"""Read a scope's rows into a Sample, by the plain route where that can be trusted and otherwise by the doubled."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind
from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of, label_columns
from fastmlr.design.level_rules import NO_LEVEL_RULES
from fastmlr.design.nodes import Node
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design
from fastmlr.design.state import learn_state, stateful_parts
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.solve import accumulation, exact_weights, faults
from fastmlr.solve.effects import level_sums
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rare_levels import plan_for_level_rules, with_levels_settled
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, Settings

_CHEAP_PRODUCTS = 2e7  # below this many rows x columns², doubled precision costs under a millisecond
_FEW_BESIDE_INDICATORS = 16  # dense columns whose doubled products cost little beside those of indicators
_FEW_BESIDE_PARSING = 200  # and beside the parsing of text


class Needs(NamedTuple):
    """What a formula needs of its data."""

    columns: tuple[str, ...]
    labels: frozenset[str]  # the columns that are wanted only as categories
    learners: tuple[Node, ...]  # the calls that must first learn from the rows


@functools.lru_cache(maxsize=64)
def needs_of(formula: Formula, rules: RowRules) -> Needs:
    expressions = (*formula.predictors, *formula.absorbed_as_factors, formula.response, *rules.expressions)
    return Needs(columns_of(*expressions), label_columns(expressions), stateful_parts(expressions))


@functools.lru_cache(maxsize=64)
def _stateless_plan(formula: Formula, rules: RowRules, kinds: tuple[Kind, ...], drop_missing: bool) -> ReadingPlan:
    kind_of = dict(zip(needs_of(formula, rules).columns, kinds, strict=True))
    return ReadingPlan(Design(formula, rules, kind_of, {}), drop_missing)


def take_sample(
    formula: Formula, rules: RowRules, rows: Rows, settings: Settings, known: Design | None = None
) -> Sample:
    """Read the rows. The `known` design has centres, knots and rare levels that are to be kept."""
    needs = needs_of(formula, rules)
    kinds, batches = rows.sources[0].scan(needs.columns, needs.labels)
    if needs.learners:
        kind_of = dict(zip(needs.columns, kinds, strict=True))
        state = learn_state(needs.learners, rows.sources, rules, kind_of, known.state if known else {})
        plan = ReadingPlan(Design(formula, rules, kind_of, state), settings.drop_missing)
    else:
        plan = _stateless_plan(formula, rules, kinds, settings.drop_missing)
    if formula.level_rules is not NO_LEVEL_RULES:
        plan = plan_for_level_rules(plan, rows, known)
        return exact_weights.where_needed(trusted(with_levels_settled(read_sample(plan, rows, settings), known)))

    is_one_table = len(rows.sources) == 1 and rows.sources[0].traits.in_memory and len(rows.removed) == 0
    if is_one_table and not formula.absorbed:
        return exact_weights.where_needed(_sample_in_memory(plan, tuple(batches), rows, settings))
    return exact_weights.where_needed(read_sample(plan, rows, settings))


def _sample_in_memory(plan: ReadingPlan, batches: tuple[Batch, ...], rows: Rows, settings: Settings) -> Sample:
    """As `read_sample`, without looking the columns up again, which a small fit would feel."""
    design = plan.design
    doubled = _starts_doubled(design, rows, settings.method, sum([batch.n_rows for batch in batches]))
    cross = accumulation.of_batches(plan, rows.removed, doubled, batches, settings.threads)
    if cross is None:
        raise faults.no_rows(design.rules, 0)
    return trusted(Sample(plan, cross, rows, settings))


def read_sample(plan: ReadingPlan, rows: Rows, settings: Settings) -> Sample:
    if plan.design.formula.absorbed:
        return Sample.absorbing(plan, level_sums.of_rows(plan, rows, settings.threads), rows, settings)
    doubled = _starts_doubled(plan.design, rows, settings.method)
    cross = accumulation.of_rows(plan, rows, doubled, settings.threads)
    return trusted(Sample(plan, cross, rows, settings))


def _starts_doubled(design: Design, rows: Rows, method: str, n_rows_in_memory: int | None = None) -> bool:
    """By default, where doubled precision costs little, or a second reading might not be had."""
    if method != "auto":
        return method == "qr"
    n_dense = len(design.dense)
    if design.slots and n_dense <= _FEW_BESIDE_INDICATORS:
        return True
    if n_rows_in_memory is not None:
        return n_rows_in_memory * n_dense**2 < _CHEAP_PRODUCTS
    traits = [source.traits for source in rows.sources]
    if not all(each.repeats_reliably for each in traits):
        return True
    if traits[0].is_text and n_dense <= _FEW_BESIDE_PARSING:
        return True
    return all(each.is_quick_to_read for each in traits)


def trusted(sample: Sample) -> Sample:
    """The sample itself if it promises ten digits, or else the same rows by the doubled route."""
    if sample.cross.doubled or sample.factor.error <= TRUSTED_ERROR:
        return sample
    if sample.settings.method == "cholesky":
        names = (*sample.factor.coding.names, sample.design.target.label)
        worst = names[int(np.argmax(sample.factor.errors))]
        raise DataError(
            f"method='cholesky' cannot promise ten digits here, because {worst!r} is nearly a combination of "
            "the columns before it. Use method='auto' or 'qr'."
        )
    sample.rows.require_readable()
    cross = accumulation.of_rows(sample.plan, sample.rows, True, sample.settings.threads)
    if cross.n_rows != sample.cross.n_rows:
        raise RowsUnavailableError("The data changed while it was being fitted.")
    return Sample(sample.plan, cross, sample.rows, sample.settings)
