"""Many models as plain values, without rows or code, and back again. docs/api.md describes the fields."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmlr.data.labels import label_from_json, label_to_json
from fastmlr.design.group_state import GroupState
from fastmlr.design.nodes import Node
from fastmlr.design.state import learnt_lengths
from fastmlr.errors import printable
from fastmlr.many.arrays import flags_in, floats_in, ints_in, packed
from fastmlr.many.collection import Collection
from fastmlr.many.keys import key_parts, keys_of_parts
from fastmlr.many.models import Chosen, GroupModels
from fastmlr.many.responses import Responses
from fastmlr.many.sandwiches import Sandwiches, diagonal_places
from fastmlr.many.saved_products import levels_to_json, products_to_json, read_levels, read_products
from fastmlr.model.document import SavedProblem, read_choice
from fastmlr.model.fields import Fields
from fastmlr.model.migrations import VERSION, Document, Steps, migrated
from fastmlr.model.smearing import Smearing
from fastmlr.solve.group_cross import GroupedCross, running_starts
from fastmlr.solve.group_levels import SettledLevels
from fastmlr_kernels.group_scores import Triangles


def _reasons(by_group: Mapping[int, str]) -> list[Any]:
    return sorted([group, reason] for group, reason in by_group.items())


def _chosen(chosen: Chosen | None) -> dict[str, Any] | None:
    if chosen is None:
        return None
    return {
        "has_term": packed(chosen.has_term),
        "is_selected": packed(chosen.is_selected),
        "refusals": _reasons(chosen.refusals),
    }


def _robust(robust: Sandwiches | None) -> dict[str, Any] | None:
    if robust is None:
        return None
    return {
        "choice": robust.choice._asdict(),
        "automatic_lags": robust.choice.lags == "auto",
        "ranks": packed(robust.meat.ranks),
        "meat": packed(robust.meat.entries),
        "unseen": packed(robust.unseen.entries),
        "isolated": packed(robust.n_isolated),
        "df": packed(robust.df),
        "lags": packed(robust.lags),
        "refusals": _reasons(robust.refusals),
    }


def _of_response(models: GroupModels) -> dict[str, Any]:
    # What shows that a group's values are out of range is not saved, so its verdict is.
    out_of_range = np.flatnonzero(models.cross.tally.outcome).tolist()
    faults = {group: models.failures[group] for group in out_of_range if group in models.failures}
    return {
        **products_to_json(models.cross, models.plan.design),
        "faults": _reasons({**faults, **models.faults}),
        "rare": packed(models.settled.rare),
        "largest": packed(models.settled.largest),
        "selected": _chosen(models.chosen),
        "robust": _robust(models.robust),
        "smearing": None if models.smearing is None else packed(np.array(models.smearing)),
    }


def to_document(collection: Collection) -> Document:
    responses = collection.responses
    problem = SavedProblem(responses.formula, responses.formula, responses.rules, responses.kinds, responses.settings)
    keys = key_parts(collection.group_keys, len(collection.by))
    return {
        "version": VERSION,
        **problem.to_json(),
        "by": list(collection.by),
        "keys": [[None if value is None else label_to_json(value) for value in part] for part in keys],
        "declared": levels_to_json(collection.declared),
        "rows": collection.n_rows,
        "state": {call.text: list(map(packed, parts)) for call, parts in collection.models[0].state.parts.items()},
        "responses": list(map(_of_response, collection.models)),
    }


def _read_keys(saved: Fields, n_parts: int) -> Sequence[Hashable]:
    parts = [[None if value is None else label_from_json(value) for value in part] for part in saved.items("keys")]
    keys = keys_of_parts(parts, 1)
    if len(parts) != n_parts or not 0 < len(set(keys)) == len(keys):
        raise ValueError("its keys are absent or repeated")
    return keys


def _read_state(saved: Fields, responses: Responses, n_groups: int) -> GroupState:
    state = {}
    for call in responses.learners(*responses.nodes):
        parts = zip(saved.items(call.text), learnt_lengths(call), strict=True)
        state[call] = tuple(
            floats_in(Fields({call.text: part}), call.text, n_groups, size, finite=False) for part, size in parts
        )
    return GroupState(state)


def _read_reasons(saved: Fields, name: str, n_groups: int) -> dict[int, str]:
    reasons = {}
    for group, reason in saved.items(name):
        own = Fields({"group": group, "reason": reason})
        reasons[own.whole("group", 0, n_groups - 1)] = printable(own.text("reason"))
    return reasons


def _read_settled(saved: Fields, cross: GroupedCross) -> SettledLevels:
    n_levels = np.array([len(each) for each in cross.levels], np.int64)
    groups, categoricals, codes = rare = ints_in(saved, "rare", 3, -1)
    is_known = (groups < len(cross)) & (categoricals < len(n_levels))
    if not is_known.all() or (codes >= n_levels[categoricals]).any() or (np.diff(groups) < 0).any():
        raise ValueError("its rare levels are not among its levels")
    return SettledLevels(rare, ints_in(saved, "largest", len(cross), len(n_levels), least=-1, most=n_levels - 1))


def _read_chosen(saved: Fields, n_groups: int, n_terms: int) -> Chosen:
    has_term = flags_in(saved, "has_term", n_groups, n_terms)
    return Chosen(has_term, flags_in(saved, "is_selected", n_groups), _read_reasons(saved, "refusals", n_groups))


def _read_robust(saved: Fields, cross: GroupedCross) -> Sandwiches:
    n_groups = len(cross)
    ranks = ints_in(saved, "ranks", n_groups, most=cross.widths)
    starts = running_starts(ranks**2)
    meat, unseen = (Triangles(floats_in(saved, name, int(starts[-1])), starts, ranks) for name in ("meat", "unseen"))
    if any((each.entries[diagonal_places(each)] < 0).any() for each in (meat, unseen)):
        raise ValueError("a robust variance is negative")
    return Sandwiches(
        choice=read_choice(saved.fields("choice"), saved.flag("automatic_lags")),
        meat=meat,
        unseen=unseen,
        n_isolated=ints_in(saved, "isolated", n_groups, most=ranks),
        df=ints_in(saved, "df", n_groups),
        lags=ints_in(saved, "lags", n_groups),
        refusals=_read_reasons(saved, "refusals", n_groups),
    )


def _read_smearing(saved: Fields, n_groups: int) -> Smearing | None:
    if saved.is_null("smearing"):
        return None
    return Smearing(*floats_in(saved, "smearing", len(Smearing._fields), n_groups, finite=False))


def _read_models(saved: Fields, responses: Responses, node: Node, state: GroupState, n_groups: int) -> GroupModels:
    faults = _read_reasons(saved, "faults", n_groups)
    cross = read_products(saved, responses.plan(node).design, n_groups, faults)
    n_terms = len(responses.formula.terms)
    models = GroupModels(
        responses=responses,
        response=node,
        cross=cross,
        state=state,
        settled=_read_settled(saved, cross),
        faults=faults,
        chosen=None if saved.is_null("selected") else _read_chosen(saved.fields("selected"), n_groups, n_terms),
        robust=None if saved.is_null("robust") else _read_robust(saved.fields("robust"), cross),
        smearing=_read_smearing(saved, n_groups),
    )
    ranks = models.solution.found.rank
    if (ranks > cross.tally.n_used).any():
        raise ValueError("a group has fewer rows than independent columns")
    if models.robust is not None and (models.robust.meat.ranks != ranks)[models.solution.is_fitted].any():
        raise ValueError("its robust errors do not match its coefficients")
    return models


_STEPS: Steps = {}  # groups were first saved in version 2


def from_document(document: Document) -> Collection:
    """Raises ValueError, or a LookupError or TypeError, for whatever `to_document` cannot have written."""
    saved = Fields(migrated(document, _STEPS))
    problem = SavedProblem.read(saved, many=True)
    formula = problem.scope
    if formula.absorbed:
        raise ValueError("groups cannot have absorbed effects")
    is_bound = formula.response.calls("cbind")
    nodes = tuple(dict.fromkeys(formula.response.args)) if is_bound else (formula.response,)
    responses = Responses(formula, nodes, problem.rules, problem.kinds, problem.settings)
    by = tuple(Fields({"by": name}).choice("by", problem.kinds) for name in saved.items("by"))
    keys = _read_keys(saved, len(by))
    state = _read_state(saved.fields("state"), responses, len(keys))
    models = []
    for node, own in zip(nodes, saved.items("responses"), strict=True):
        models.append(_read_models(Fields(own, "each response"), responses, node, state, len(keys)))
    if len({(each.chosen is None, each.robust is None) for each in models}) != 1:
        raise ValueError("its responses have not been treated alike")
    declared = read_levels(saved, "declared", len(by))
    return Collection(responses, is_bound, by, keys, declared, (), saved.whole("rows"), tuple(models))
