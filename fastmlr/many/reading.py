"""Read a source into a Collection: the first, or one that adds to its rows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from fastmlr.data.sources import Source
from fastmlr.design.group_state import NO_STATE, GroupState, Learnt
from fastmlr.design.spec import Levels
from fastmlr.errors import RowsUnavailableError
from fastmlr.many.collection import Collection
from fastmlr.many.keys import ByColumns, Renamed, grouping_of, key_parts, renamed
from fastmlr.many.learning import HeldGroups, with_earlier
from fastmlr.many.models import Chosen, GroupModels
from fastmlr.many.responses import Responses
from fastmlr.solve import faults
from fastmlr.solve.accumulation import adds_lookalikes
from fastmlr.solve.group_cross import Addend, GroupedCross, merged
from fastmlr.solve.group_keys import keys_at
from fastmlr.solve.group_levels import settle_levels
from fastmlr.solve.group_products import GroupProducts
from fastmlr.solve.grouped_pass import Census
from fastmlr.solve.own_group_rows import GroupedSource
from fastmlr.solve.rows import Rows
from fastmlr.solve.running_total import levels_called_as
from fastmlr.solve.verification import DATA_CHANGED
from fastmlr_kernels.jit import Ints


class _Read(NamedTuple):
    """One source's groups, with its own keys."""

    products: GroupProducts
    learnt: Learnt

    def faults(self, responses: Responses, response: int, origin: int = 0) -> dict[int, str]:
        """By group. One that could not learn has no values, so that reason comes first."""
        found = self.products.stacks[response].faults
        reasons = {group: fault._replace(position=origin + fault.position).message for group, fault in found.items()}
        for call in reversed(responses.learners(responses.nodes[response])):
            reasons.update(self.learnt.failures[call])
        return reasons


def _read(responses: Responses, source: GroupedSource, before: Collection | None) -> _Read:
    calls = responses.learners(*responses.nodes)
    if not calls:
        return _Read(responses.accumulate(source), Learnt(NO_STATE, {}))
    held = HeldGroups(source, responses.plan(*responses.nodes).design)
    learnt = held.learn(calls)
    if before is not None:
        keys = renamed(held.keys, before.known_values.renaming(held.keys))
        numbers = before.group_numbers.find(keys)
        learnt = with_earlier(learnt, before.models[0].state, numbers)
    products = responses.accumulate(held.source, learnt.state)
    if source.grouping is None:
        return _Read(products, learnt)

    # The pass has numbered the groups in its own order, and has their first numbers as their keys.
    order = np.array(products.keys, np.int64)
    new_numbers = order.argsort().tolist()
    failures = {call: {new_numbers[k]: why for k, why in own.items()} for call, own in learnt.failures.items()}
    products = products._replace(keys=keys_at(held.keys, order), declared=held.declared)
    return _Read(products, Learnt(learnt.state.of_groups(order), failures))


def _grouped(source: Source, by: ByColumns | None, is_first: bool) -> GroupedSource:
    if by is None:
        return GroupedSource(Rows((source,)), None, (), frozenset(), is_first)
    return GroupedSource(Rows((source,)), by, by.names, by.labels.intersection(by.names), is_first)


def first_reading(responses: Responses, is_bound: bool, source: Source, by: ByColumns | None) -> Collection:
    grouped = _grouped(source, by, is_first=True)
    read = _read(responses, grouped, None)
    keys, declared, stacks, n_rows = read.products
    if not stacks:
        raise faults.no_rows(responses.rules, n_rows)
    models = []
    for k, node in enumerate(responses.nodes):
        design = responses.plan_like(node).design
        cross = stacks[k].cross
        if not design.formula.intercept:  # only an intercept can absorb a shift
            cross = merged([Addend(cross, np.arange(len(keys)))], len(keys), design, unshift=True)
        cross, settled = settle_levels(design, cross)
        models.append(GroupModels(responses, node, cross, read.learnt.state, settled, read.faults(responses, k)))
    return Collection(responses, is_bound, grouped.key_columns, keys, declared, (grouped,), n_rows, tuple(models))


def _beside_known_values(before: Collection, source: Source) -> Source:
    """The source, knowing how its keys and levels have been spelled so far."""
    known = {}
    for name, part in zip(before.by, key_parts(before.group_keys, len(before.by)), strict=True):
        known[name] = [value for value in dict.fromkeys(part) if value is not None]
    models = before.models[0]
    for variable, labels in zip(models.layout.categoricals, models.cross.labels, strict=True):
        inner = variable.args[0] if variable.calls("factor") else variable
        if inner.op == "column":
            known[inner.value] = known.get(inner.value, []) + labels
    return source.beside_levels(known)


def with_more_rows(before: Collection, source: Source) -> Collection:
    """The same terms, with classical errors. Centres, knots and rare levels stay; a new group finds its own."""
    grown = _with_source(before, source, [models.cross.levels for models in before.models])
    if len(grown.sources) < 3 or not all(each.rows.can_be_read_again for each in grown.sources):
        return grown
    pairs = zip(before.models, grown.models, strict=True)
    if any(adds_lookalikes(earlier.cross.levels, later.cross.levels) for earlier, later in pairs):
        return _read_afresh(grown)
    return grown


def _read_afresh(grown: Collection) -> Collection:
    """For new rows which show that "a " is not "a", as it may have been taken to be in earlier ones."""
    first, *later = grown.sources
    all_levels = [models.cross.levels for models in grown.models]
    afresh = first_reading(grown.responses, grown.is_bound, first.rows.sources[0], cast(ByColumns, first.grouping))
    for each in later:
        afresh = _with_source(afresh, each.rows.sources[0], all_levels)
    if afresh.n_rows != grown.n_rows or afresh.group_keys != grown.group_keys:
        raise RowsUnavailableError(DATA_CHANGED)
    pairs = zip(afresh.models, grown.models, strict=True)
    return afresh.with_models(replace(models, chosen=like.chosen) for models, like in pairs)


def _with_source(before: Collection, source: Source, known: list[Levels]) -> Collection:
    """`known` has each response's levels, with which the source's are matched."""
    responses = before.responses
    source = _beside_known_values(before, source)
    design = responses.plan(*responses.nodes).design
    by = grouping_of(source, before.by, design, responses.rules)
    grouped = _grouped(source, by, is_first=False)
    read = _read(responses, grouped, before)
    products = read.products

    renaming = before.known_values.renaming(products.keys)
    if by is not None:
        grouped = grouped._replace(grouping=by._replace(relabel=renaming))
    sources = (*before.sources, grouped) if before.sources else ()
    grown = replace(before, sources=sources, n_rows=before.n_rows + products.n_rows)
    if not products.stacks:
        return grown.with_models(replace(models, robust=None) for models in before.models)

    census = Census()
    census.count(before.group_keys, before.models[0].cross.n_rows)
    groups, n_before = census.count(renamed(products.keys, renaming), products.stacks[0].cross.n_rows)
    state = before.models[0].state.followed_by(
        read.learnt.state.of_groups(np.flatnonzero(groups >= len(before.group_keys)))
    )
    models = []
    for k, earlier in enumerate(before.models):
        more = products.stacks[k].cross
        more = replace(more, tally=more.tally.moved(n_before), levels=levels_called_as(known[k], more.levels))
        new_faults = {groups.item(own): why for own, why in read.faults(responses, k, before.n_rows).items()}
        models.append(_grown(earlier, Addend(more, groups), len(census.sizes), state, new_faults))
    declared = _declared_after(before.declared, products.declared, renaming)
    return replace(grown, group_keys=census.keys, declared=declared, models=tuple(models))


def _declared_after(known: Levels, more: Levels, renaming: Renamed) -> Levels:
    if not known:
        return known
    called = tuple(dict(zip(renaming(k, list(own)), own.values(), strict=True)) for k, own in enumerate(more))
    joined = zip(known, levels_called_as(known, called), strict=True)
    return tuple(new | old if old else old for old, new in joined)


def _grown(
    before: GroupModels, more: Addend, n_groups: int, state: GroupState, new_faults: dict[int, str]
) -> GroupModels:
    design = before.layout
    earlier: GroupedCross = before.cross
    cross = merged(
        [Addend(earlier, np.arange(len(earlier))), more], n_groups, design, unshift=not design.formula.intercept
    )
    cross, settled = settle_levels(design, cross, (earlier, before.settled))
    chosen = None if before.chosen is None else _chosen_after(before.chosen, more.targets, n_groups)
    return GroupModels(
        before.responses, before.response, cross, state, settled, {**new_faults, **before.faults}, chosen
    )


def _chosen_after(chosen: Chosen, grown_groups: Ints, n_groups: int) -> Chosen:
    """A new group has every term. One that could not be searched has its terms again, once it has more rows."""
    n_new = n_groups - len(chosen.is_selected)
    grown = set(grown_groups.tolist())
    return Chosen(
        has_term=np.pad(chosen.has_term, [(0, n_new), (0, 0)], constant_values=True),
        is_selected=np.pad(chosen.is_selected, (0, n_new)),
        refusals={group: reason for group, reason in chosen.refusals.items() if group not in grown},
    )
