"""The groups' cross-products as plain values, and back again. Kernels will index by these, so all is checked."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fastmlr.data.labels import label_from_json, label_to_json
from fastmlr.design.rounding import Shown
from fastmlr.design.spec import Design, Levels
from fastmlr.many.arrays import flags_in, floats_in, ints_in, packed
from fastmlr.model.fields import Fields
from fastmlr.solve.group_cross import GroupedCross, places_within, running_starts, slot_members, widths_for
from fastmlr.solve.group_tally import GroupCounts, counts_by_group, restored_tallies
from fastmlr.solve.tally import Tally
from fastmlr_kernels.jit import Floats, Ints


def levels_to_json(levels: Levels) -> list[Any]:
    return [[[label_to_json(label), place] for label, place in each.items()] for each in levels]


def read_levels(saved: Fields, name: str, count: int) -> Levels:
    levels = []
    for pairs in saved.items(name):
        levels.append({label_from_json(label): Fields({"place": place}).whole("place") for label, place in pairs})
        if len(levels[-1]) != len(pairs):
            raise ValueError("a variable's levels are repeated")
    if len(levels) != count:
        raise ValueError(f"its field {name!r} does not match its variables")
    return tuple(levels)


def _lower_triangles(widths: Ints) -> Ints:
    """The places in `gram` that are on or below a diagonal."""
    sizes = widths.repeat(2)
    lengths = places_within(sizes) + 1
    return np.repeat(running_starts(sizes.repeat(sizes))[:-1], lengths) + places_within(lengths)


def _finite(values: Floats) -> str:
    """Only a group that has failed has any that are not."""
    return packed(np.where(np.isfinite(values), values, 0.0))


def products_to_json(cross: GroupedCross, design: Design) -> dict[str, Any]:
    tally = cross.tally
    shown = tally.shown
    columns = {}
    for name, place in design.input_of_column.items():
        columns[name] = {
            "total": _finite(tally.totals[:, place]),
            "least": packed(shown.least[:, place]),
            "most": packed(shown.most[:, place]),
            "is_whole": packed(shown.is_whole[:, place]),
            "is_float32": packed(shown.is_float32[:, place]),
        }
    n_missing = {
        each.column: tally.n_missing[:, k] for k, each in enumerate(design.inputs) if tally.n_missing[:, k].any()
    }
    counts = counts_by_group(tally)._asdict()
    return {
        "levels": levels_to_json(cross.levels),
        "level_counts": packed(cross.level_counts),
        "level_codes": packed(cross.level_codes),
        "rows": {"read": packed(cross.n_rows), **{name: packed(values) for name, values in counts.items()}},
        "missing": {str(name): packed(values) for name, values in n_missing.items()},
        "columns": columns,
        "cell_counts": packed(cross.cell_counts),
        "log_weights": _finite(tally.log_weights),
        "doubled": cross.doubled,
        "shift": _finite(cross.shift),
        "noise": _finite(np.abs(cross.noise)),
        "gram": _finite(cross.gram[_lower_triangles(cross.widths)]),
    }


def _read_tally(saved: Fields, design: Design, n_rows: Ints) -> Tally:
    n_groups = len(n_rows)
    rows = saved.fields("rows")
    chosen = ints_in(rows, "chosen", n_groups, most=n_rows)
    used = ints_in(rows, "used", n_groups, most=chosen)
    observations = ints_in(rows, "observations", n_groups, least=used)
    offered = ints_in(rows, "offered", n_groups)
    zero_weight = ints_in(rows, "zero_weight", n_groups)
    fingerprint = ints_in(rows, "fingerprint", n_groups, least=-(2**63))
    counts = GroupCounts(chosen, used, offered, observations, zero_weight, fingerprint)

    shape = n_groups, len(design.inputs)
    missing = saved.fields("missing")
    n_missing = np.zeros(shape)
    for k, each in enumerate(design.inputs):
        if each.column in list(missing):
            n_missing[:, k] = floats_in(missing, str(each.column), n_groups, least=0)
    totals = np.zeros(shape)
    shown = Shown(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool))
    for name, place in design.input_of_column.items():
        column = saved.fields("columns").fields(name)
        totals[:, place] = floats_in(column, "total", n_groups)
        shown.least[:, place] = floats_in(column, "least", n_groups, finite=False)
        shown.most[:, place] = floats_in(column, "most", n_groups, finite=False)
        shown.is_whole[:, place] = flags_in(column, "is_whole", n_groups)
        shown.is_float32[:, place] = flags_in(column, "is_float32", n_groups)
    return restored_tallies(counts, floats_in(saved, "log_weights", n_groups), n_missing, totals, shown)


def _read_level_codes(saved: Fields, levels: Levels, n_groups: int) -> tuple[Ints, Ints]:
    n_levels = np.array([len(each) for each in levels], np.int64)
    counts = ints_in(saved, "level_counts", n_groups, len(levels), most=n_levels)
    codes = ints_in(saved, "level_codes", int(counts.sum()))
    sizes = counts.ravel()
    is_ascending = (np.diff(codes, prepend=-1) > 0) | (places_within(sizes) == 0)
    if not (is_ascending & (codes < np.tile(n_levels, n_groups).repeat(sizes))).all():
        raise ValueError("a group's levels are not among the levels, in their order")
    return counts, codes


def read_products(saved: Fields, design: Design, n_groups: int, faulty: Collection[int]) -> GroupedCross:
    levels = read_levels(saved, "levels", len(design.categoricals))
    level_counts, level_codes = _read_level_codes(saved, levels, n_groups)
    widths = widths_for(design, level_counts)
    lower = floats_in(saved, "gram", int(widths @ (widths + 1)))
    gram = np.zeros(2 * widths @ widths)
    gram[_lower_triangles(widths)] = lower
    n_dense = len(design.dense)
    n_rows = ints_in(saved.fields("rows"), "read", n_groups)
    cross = GroupedCross(
        gram=gram,
        shift=floats_in(saved, "shift", n_groups, n_dense),
        noise=floats_in(saved, "noise", int(widths.sum()), least=0),
        cell_counts=floats_in(saved, "cell_counts", int((widths - n_dense).sum()), least=0),
        tally=_read_tally(saved, design, n_rows),
        n_rows=n_rows,
        doubled=saved.flag("doubled"),
        widths=widths,
        levels=levels,
        level_counts=level_counts,
        level_codes=level_codes,
        in_slot=slot_members(design),
    )

    if cross.shift[:, 0].any():
        raise ValueError("its constant is shifted")
    if not level_counts[cross.total_weight != 0].all():
        raise ValueError("a variable has no level with any rows")
    groups = np.arange(n_groups).repeat(widths)
    is_sound = cross.total_weight > 0
    is_sound[groups[cross.sums_of_squares(groups, places_within(widths)) < -1e3 * cross.noise]] = False
    is_sound[list(faulty)] = True
    if not is_sound[cross.tally.n_used > 0].all():
        raise ValueError("a cross-product has a sum of squares that is not positive")
    return cross
