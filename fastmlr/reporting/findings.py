"""What a model says of each predictor, in sentences. Each is a difference between two of the model's own means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastmlr.answers import grid, steps
from fastmlr.answers.predictors import Predictor
from fastmlr.data.labels import Label
from fastmlr.errors import DataError
from fastmlr.model import combinations, doubts
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted, first_few
from fastmlr.reporting import moves
from fastmlr.reporting.amounts import Change, Units
from fastmlr.reporting.moves import Move
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats

MOST_LEVELS = 60  # in a table, which then has the commonest
_MOST_PARTNERS = 3
_MOSTLY = 0.5
_NOT_ESTIMABLE = "not estimable"
_TOO_FEW = "too few rows to say"


class _Contrast(NamedTuple):
    change: Change  # NaN where it is not estimable
    multiples: Floats


class Breakdown(NamedTuple):
    caption: str
    table: Table


@dataclass
class Finding:
    """What is said of one predictor.

    Attributes:
        cautions: What limits the sentences, or why there are none.
        is_sound: Whether the sentences are fit to be a headline.
        partner: The first predictor on which its effect depends.
    """

    predictor: Predictor
    sentences: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    breakdowns: list[Breakdown] = field(default_factory=list)
    is_sound: bool = False
    partner: Predictor | None = None
    multiples: list[Floats] = field(default_factory=list)  # of the coefficients, for each sentence


class _Writer:
    """Of one predictor. Its numeric partners are held at round values, and its other partners averaged over."""

    def __init__(self, model: Model, predictor: Predictor, units: Units) -> None:
        self._model = model
        self._predictor = predictor
        self._units = units
        self._partners = moves.partners_of(model, predictor)
        self._held = {each: [steps.middle_of(model, each)] for each in self._partners if each.kind != "levels"}
        self.finding = Finding(predictor, partner=next(iter(self._partners), None))

    def _contrasts(self, pairs: Sequence[Move], partner: Predictor | None = None, values: Any = ()) -> list[_Contrast]:
        """For each move; or for just one move, at each of a partner's values."""
        model = self._model
        fixed: dict[Predictor, list[Any]] = {}
        if partner is not None:
            pairs = list(pairs) * len(values)
            fixed[partner] = [*values, *values]
        fixed[self._predictor] = [move.end for move in pairs] + [move.start for move in pairs]
        held = {each: own for each, own in self._held.items() if each != partner}
        points = grid.points(model, fixed, held, as_observed=True)
        differences = points.at(slice(len(pairs))).less(points.at(slice(len(pairs), None)))
        found = differences.estimated(model)
        if model.is_perfect:
            found.se[:] = np.nan
        changes = map(Change, found.estimate.tolist(), *(end.tolist() for end in found.bounds(model, 0.95)))
        return list(map(_Contrast, changes, differences.multiples))

    def _conditions(self, without: Predictor | None = None) -> str:
        """Such as " This holds where age is 40, and on average over region."."""
        model = self._model
        held = [f"{p.name} is {grid.value_text(model, p, v)}" for p, (v,) in self._held.items() if p != without]
        others = [each for each in self._partners if each not in self._held and each != without]
        equally = [each.name for each in others if each.kind == "levels" and grid.held_shares(model, each) is None]
        averaged = [each.name for each in others if each.name not in equally]
        parts = []
        if held:
            parts.append(f"where {' and '.join(held)}")
        if averaged:
            parts.append(f"on average over {' and '.join(averaged)}")
        if equally:
            parts.append(f"with equal weight for each value of {' and '.join(equally)}")
        return f" This holds {', and '.join(parts)}." if parts else ""

    def _say(self, move: Move, contrast: _Contrast, remark: str = "") -> None:
        finding = self.finding
        change = contrast.change
        if math.isnan(change.estimate):
            finding.cautions.append("The data cannot separate this effect from those of the other terms.")
            return
        if change.estimate == 0 and not contrast.multiples.any():
            finding.sentences.append(f"{move.wording}, the model's prediction is the same.{self._conditions()}")
            return
        finding.sentences.append(f"{move.wording}, {self._units.clause(change)}.{self._conditions()}{remark}")
        finding.multiples.append(contrast.multiples)
        if change.is_settled or self._model.is_perfect:
            finding.is_sound = True
        elif math.isnan(change.lower):
            finding.cautions.append("Its error cannot be measured.")
        else:
            finding.cautions.append("Where an interval includes no change, the direction is not settled.")

    def _table(self, of: Predictor, values: Sequence[Any], contrasts: Sequence[_Contrast]) -> Table:
        counts = moves.level_counts(self._model, of) if of.kind == "levels" else {}
        changes = []
        intervals = []
        for value, (change, _) in zip(values, contrasts, strict=True):
            if counts.get(value, math.inf) < doubts.FEW_ROWS:
                changes.append(_TOO_FEW)
                intervals.append("")
            else:
                changes.append(_NOT_ESTIMABLE if math.isnan(change.estimate) else self._units.amount(change))
                intervals.append(self._units.interval(change))
        columns: dict[str, Any] = {"where": [grid.value_text(self._model, of, value) for value in values]}
        if counts:
            columns["rows"] = [counts[value] for value in values]
        return Table(columns | {"change": changes, "95% interval": intervals})

    def _commonest(self, predictor: Predictor) -> list[Label]:
        counts = moves.level_counts(self._model, predictor)
        kept = set(sorted(predictor.levels, key=lambda level: -counts.get(level, 0))[:MOST_LEVELS])
        return [level for level in predictor.levels if level in kept]

    def _which(self, predictor: Predictor) -> str:
        if len(predictor.levels) > MOST_LEVELS:
            return f"the {MOST_LEVELS} commonest levels of {predictor.name}"
        return predictor.name

    def _break_down(self, move: Move) -> None:
        for partner in self._partners[:_MOST_PARTNERS]:
            values = self._commonest(partner) if partner.kind == "levels" else steps.landmarks(self._model, partner)
            table = self._table(partner, values, self._contrasts([move], partner, values))
            caption = f"{move.wording}: the change in {self._units.name}, by {self._which(partner)}."
            self.finding.breakdowns.append(Breakdown(caption + self._conditions(without=partner), table))

    def of_number(self) -> None:
        found = moves.moves_of_number(self._model, self._predictor)
        if not found:
            self.finding.cautions.append("It has the same value in every row.")
            return
        for move, contrast in zip(found, self._contrasts(found), strict=True):
            self._say(move, contrast)
        self._break_down(found[-1])

    def of_levels(self) -> None:
        model = self._model
        predictor = self._predictor
        reference = moves.reference_level(model, predictor)
        others = [level for level in self._commonest(predictor) if level != reference]
        if not others:
            self.finding.cautions.append("It has the same level in every row.")
            return
        found = [moves.between_values(model, predictor, reference, level) for level in others]
        contrasts = self._contrasts(found)
        name = grid.value_text(model, predictor, reference)
        if len(others) > 1:
            caption = f"The change in {self._units.name} against {name}, by {self._which(predictor)}."
            self.finding.breakdowns.append(
                Breakdown(caption + self._conditions(), self._table(predictor, others, contrasts))
            )

        counts = moves.level_counts(model, predictor)
        rare = [level for level, count in counts.items() if count < doubts.FEW_ROWS]
        if rare:
            named = [f"{grid.value_text(model, predictor, level)} ({counted(counts[level], 'row')})" for level in rare]
            self.finding.cautions.append(f"Too few rows to say anything of {first_few(named)}.")
        sturdy = [k for k, level in enumerate(others) if level not in rare and reference not in rare]
        if not sturdy:
            return

        def clear_size(k: int) -> tuple[bool, float]:
            change = contrasts[k].change
            return change.is_settled, np.nan_to_num(abs(self._units.difference(change.estimate)), nan=-1)

        unmixed = [k for k in sturdy if not moves.is_a_mixture(model, predictor, others[k])]
        best = max(unmixed or sturdy, key=clear_size)
        is_widest = best == max(sturdy, key=clear_size) and contrasts[best].change.is_settled
        remark = ""
        if is_widest and 1 < len(others) == len(predictor.levels) - 1:
            remark = f" That is the widest clear difference from {name}."
        self._say(found[best], contrasts[best], remark)
        self._break_down(found[best])


def _finding(model: Model, predictor: Predictor, units: Units) -> Finding:
    try:
        writer = _Writer(model, predictor, units)
        if predictor.kind == "levels":
            writer.of_levels()
        else:
            writer.of_number()
    except DataError:  # the model holds no typical value for it or a partner, or has none at such a value
        return Finding(predictor, cautions=["The model uses it in a way that no one step describes."])
    writer.finding.cautions = list(dict.fromkeys(writer.finding.cautions))
    return writer.finding


def _doubt_what_one_row_decides(model: Model, found: Sequence[Finding]) -> None:
    """An estimate is a sum over the rows, so each row has a share in its variance."""
    owners = [finding for finding in found for _ in finding.multiples]
    if not owners:
        return
    directions = combinations.whitened(model.factor, np.array([row for each in found for row in each.multiples]))
    lengths = np.linalg.norm(directions, axis=0)
    forms = (directions / np.where(lengths > 0, lengths, 1.0)).T @ model.factor.inverse_root()

    def greatest_shares(used: UsedRows) -> Floats:
        return np.max(used["pull"] ** 2, axis=1, initial=0.0)

    rows = model.own_rows(Wanted(linear={"pull": forms}), ordered=False)
    shares = np.max(list(rows.map(greatest_shares)), axis=0)
    for finding, share in zip(owners, shares, strict=True):
        caution = "This rests mostly on a single row, so do not rely on it."
        if share > _MOSTLY and caution not in finding.cautions:
            finding.cautions.append(caution)
            finding.is_sound = False


def findings(model: Model, predictors: Sequence[Predictor]) -> list[Finding]:
    units = Units(model)
    found = [_finding(model, predictor, units) for predictor in predictors]
    if model.sample.rows.can_be_read_again:
        _doubt_what_one_row_decides(model, found)
    return found
