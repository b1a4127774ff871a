"""Join rare levels into one, and find the largest, from the counts that a pass has made."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.labels import Label
from fastmlr.design.bands import bands_in
from fastmlr.design.coding import require_known_bases
from fastmlr.design.evaluate import Evaluator, State
from fastmlr.design.functions import columns_of
from fastmlr.design.level_rules import OTHER, LevelHandling
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample
from fastmlr.solve.tally import Tally
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.merge import add_sets

_SLICE_ROWS = 1 << 18
_FEW_LEVELS = 200  # the columns of this many cost little, and joining them afterwards is exact about dropped rows

Counts = Mapping[Label, float]


def _with_state(plan: ReadingPlan, changes: State) -> ReadingPlan:
    design = plan.design
    return ReadingPlan(
        Design(design.formula, design.rules, design.kinds, {**design.state, **changes}), plan.drop_missing
    )


def _with_rare(handling: LevelHandling, counts: Counts, min_count: int, settled: Collection[Label]) -> LevelHandling:
    rare = [level for level, count in counts.items() if count < min_count and level != OTHER and level not in settled]
    common = dict.fromkeys((*handling.common, *counts))
    for level in rare:
        del common[level]
    return handling._replace(rare=(*handling.rare, *rare), common=tuple(common))


def _count_batches(
    design: Design, variables: list[Node], batches: Iterable[Batch], threads: int | None
) -> list[Counter[Label]]:
    counts: list[Counter[Label]] = [Counter() for _ in variables]
    for batch in batches:
        for start in range(0, batch.n_rows, _SLICE_ROWS):
            rows = Evaluator(batch, start, start + _SLICE_ROWS, design.kinds, design.state)
            copies = design.rules.copies(rows)
            for variable, own in zip(variables, counts, strict=True):
                encoded = rows.levels(variable)
                n_levels = len(encoded.levels)
                sums = np.bincount(encoded.whole_codes(n_levels), copies, n_levels).tolist()
                own.update({level: total for level, total in zip(encoded.levels, sums, strict=False) if total > 0})
    return counts


def _without_surely_rare(plan: ReadingPlan, rows: Rows, variables: list[Node]) -> ReadingPlan:
    """The plan, with the levels that are rare even before any row is dropped joined as the rows are read.

    Otherwise each would have a column, and a postcode has too many. A stream cannot be counted first.
    """
    design = plan.design
    min_count = design.formula.level_rules.min_count
    variables = [each for each in variables if bands_in(each) is None]
    if min_count is None or not variables or len(rows.sources) > 1 or rows.sources[0].traits.one_shot:
        return plan
    names = columns_of(*variables, *design.rules.expressions)
    source = design.rules.narrowed(rows.sources[0], design.kinds)
    totals: list[Counter[Label]] = [Counter() for _ in variables]
    for part in source.map(names, design.labels, functools.partial(_count_batches, design, variables), None):
        for total, counts in zip(totals, part, strict=True):
            total.update(counts)
    changes = {}
    for variable, total in zip(variables, totals, strict=True):
        if len(total) > _FEW_LEVELS:
            changes[variable] = _with_rare(design.handling(variable), total, min_count, settled=())
    return _with_state(plan, changes) if changes else plan


def plan_for_level_rules(plan: ReadingPlan, rows: Rows, known: Design | None) -> ReadingPlan:
    """The plan for a first reading, or for one that keeps what the `known` design settled."""
    categoricals = plan.design.categoricals
    if known is None:
        require_known_bases(plan.design)
        return _without_surely_rare(plan, rows, list(categoricals))
    plan = _with_state(plan, {each: known.handling(each) for each in categoricals if each in known.categoricals})
    return _without_surely_rare(plan, rows, [each for each in categoricals if each not in known.categoricals])


def _joined(cross: CrossProduct, design: Design, handlings: list[LevelHandling]) -> tuple[CrossProduct, Ints]:
    """The cross-product with the rare levels' columns added together, and where each column went."""
    levels = []
    codes = []
    for own, handling in zip(cross.levels, handlings, strict=True):
        rare = frozenset(handling.rare)
        renamed = [OTHER if label in rare else label for label in own]
        joined = dict(zip(renamed, own.values(), strict=True))
        code_of = {label: code for code, label in enumerate(joined)}
        levels.append(joined)
        codes.append([code_of[label] for label in renamed])
    layout = design.layout(tuple(levels))
    cells = [layout.cells(slot, codes) for slot in range(len(design.slots))]
    places = np.concatenate([np.arange(len(design.dense)), *cells])
    tally = Tally.of_no_rows(1, len(design.inputs))
    n_rows = np.array([cross.n_rows])
    total = CrossProduct.zeros(tally, len(design.dense), layout.width, tuple(levels), n_rows, cross.doubled)
    only_set = np.zeros(1, np.int64)
    slot_starts = np.array(design.layout(cross.levels).firsts, np.int64)
    add_sets(total.for_kernels(), cross.of_set(None).for_kernels(), only_set, places, slot_starts, 1, True)
    return total.of_set(0), places


def _settled(sample: Sample, settled: Mapping[Node, Collection[Label] | None]) -> Sample:
    """The sample with its rare levels joined, and its largest ones as the bases, if the formula's rules say so.

    `settled` has what an earlier fit decided: a variable's levels that stay as they are, or None if all do.
    """
    design = sample.design
    rules = design.formula.level_rules
    if not rules.learns or not design.categoricals:
        return sample
    handlings = []
    for variable, counts in sample.counts_in_natural_order().items():
        handling = design.handling(variable)
        earlier = settled.get(variable, ())
        if rules.min_count is not None and earlier is not None:
            handling = _with_rare(handling, counts, rules.min_count, earlier)
        if rules.base_is_largest and handling.largest is None:
            sizes: Counter[Label] = Counter()
            rare = frozenset(handling.rare)
            for level, count in counts.items():
                sizes[OTHER if level in rare else level] += count
            handling = handling._replace(largest=max(handling.in_order(sizes), key=sizes.__getitem__))
        handlings.append(handling)
    plan = _with_state(sample.plan, dict(zip(design.categoricals, handlings, strict=True)))
    cross, places = _joined(sample.cross, design, handlings)
    if sample.absorbed is not None:
        sums = sample.absorbed.level_sums().with_columns_joined(cross, places)
        return Sample.absorbing(plan, sums, sample.rows, sample.settings)
    return Sample(plan, cross, sample.rows, sample.settings)


def with_levels_settled(sample: Sample, known: Design | None) -> Sample:
    """After a reading by `plan_for_level_rules`."""
    return _settled(sample, {} if known is None else dict.fromkeys(known.categoricals))


def with_new_levels_settled(grown: Sample, before: Sample) -> Sample:
    """After rows are added. The earlier levels stay as they were, and a new one is rare if it has too few rows."""
    if not grown.design.formula.level_rules.learns:
        return grown
    return _settled(grown, {variable: frozenset(levels) for variable, levels in before.levels.items()})


def levels_by_column(sample: Sample) -> dict[str, list[Label]]:
    """The levels that the sample's rows had, in each column that is simply a categorical."""
    found: dict[str, list[Label]] = {}
    for variable, levels in sample.levels.items():
        inner = variable.args[0] if variable.calls("factor") else variable
        if inner.op == "column":
            found.setdefault(inner.value, []).extend([*levels, *sample.design.handling(variable).rare])
    return found


def state_with_unseen_as_other(sample: Sample) -> State:
    """For predictions. A variable with no level Other, or a value outside a cut's breaks, still has none to go to."""
    state = dict(sample.design.state)
    for variable, levels in sample.levels.items():
        if OTHER in levels:
            kept = tuple(levels)
            bands = bands_in(variable)
            if bands is not None:
                kept += bands.outside
            state[variable] = sample.design.handling(variable)._replace(common=kept, unseen_is_other=True)
    return state
