"""A model as plain values, without rows or code, and back again."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.data.labels import label_from_json, label_to_json
from fastmlr.design.evaluate import State
from fastmlr.design.formula import Formula
from fastmlr.design.functions import LEARNING, validate
from fastmlr.design.nodes import Node
from fastmlr.design.rounding import Shown
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design, Levels
from fastmlr.design.state import learnt_lengths, stateful_parts
from fastmlr.design.syntax import Parser
from fastmlr.model import effects
from fastmlr.model.fields import Fields
from fastmlr.model.migrations import VERSION, Document, migrated
from fastmlr.model.model import Model
from fastmlr.model.sandwich import KINDS, Choice, Sandwich
from fastmlr.model.saved_levels import handling_to_json, level_rules_to_json, read_handlings, read_level_rules
from fastmlr.model.smearing import Smearing
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import NO_ROWS
from fastmlr.solve.sample import Sample, Settings
from fastmlr.solve.tally import Counts, Tally, counts_of, restored_tally

_PRECISIONS = ("whole", "float32", "float64")


def _terms(formula: Formula) -> list[list[str]]:
    return [[variable.text for variable in formula.variables(term)] for term in formula.terms]


def _null_for_nan(number: float) -> float | None:
    return None if math.isnan(number) else float(number)


def _columns(design: Design, tally: Tally) -> dict[str, Any]:
    shown = tally.shown
    columns = {}
    for name, place in design.input_of_column.items():
        precision = "float64"
        if shown.is_whole[place]:
            precision = "whole"
        elif shown.is_float32[place]:
            precision = "float32"
        columns[name] = {
            "mean": _null_for_nan(tally.totals[place] / tally.n_observations),
            "least": _null_for_nan(shown.least[place]),
            "most": _null_for_nan(shown.most[place]),
            "precision": precision,
        }
    return columns


def _robust(robust: Sandwich | None) -> dict[str, Any] | None:
    if robust is None:
        return None
    return robust.choice._asdict() | {
        "df": robust.df,
        "root": robust.root,
        "negative_root": robust.negative_root,
        "repaired": robust.was_repaired,
        "lags_chosen": robust.n_lags,
        "isolated": robust.n_isolated,
        "isolated_directions": robust.isolated_directions,
        "isolated_rows": list(robust.isolated_rows),
    }


class SavedProblem(NamedTuple):
    """What a saved model was asked for, whether it is one or many."""

    scope: Formula
    formula: Formula
    rules: RowRules
    kinds: Mapping[str, Kind]
    settings: Settings

    def to_json(self) -> dict[str, Any]:
        scope = self.scope
        return {
            "response": scope.response.text,
            "intercept": scope.intercept,
            "terms": _terms(self.formula),
            "scope": _terms(scope),
            "variables": [node.text for node in dict.fromkeys((*scope.order, *self.formula.order))],
            "offsets": [node.text for node in scope.offsets],
            "absorbed": [[node.text for node in variables] for variables in scope.absorbed],
            **{role: None if node is None else node.text for role, node in self.rules._asdict().items()},
            "kinds": dict(self.kinds),
            "level_rules": level_rules_to_json(scope.level_rules),
            "method": self.settings.method,
            "drop_missing": self.settings.drop_missing,
        }

    @classmethod
    def read(cls, saved: Fields, many: bool = False) -> SavedProblem:
        """With `many`, the response may be several in `cbind`."""
        kinds = {name: saved.fields("kinds").choice(name, get_args(Kind)) for name in saved.fields("kinds")}
        names = tuple(kinds)
        scope, formula = _read_formulas(saved, names, many)
        nodes = (None if saved.is_null(role) else _node(saved.text(role), names) for role in RowRules._fields)
        settings = Settings(saved.choice("method", ("auto", "cholesky", "qr")), saved.flag("drop_missing"))
        return cls(scope, formula, RowRules(*nodes), kinds, settings)


def to_document(model: Model) -> Document:
    sample = model.sample
    design = sample.design
    kinds = {name: design.kinds[name] for name in design.columns}
    cross = sample.cross
    high, low = cross.gram[:, np.tri(cross.width, dtype=bool)]
    learnt = {call: parts for call, parts in design.state.items() if call.calls(*LEARNING)}
    return {
        "version": VERSION,
        **SavedProblem(design.formula, model.formula, design.rules, kinds, sample.settings).to_json(),
        "level_sums": effects.to_document(sample.absorbed),
        "state": {call.text: [list(part) for part in parts] for call, parts in learnt.items()},
        "handlings": [handling_to_json(design.handling(variable)) for variable in design.categoricals],
        "levels": [[[label_to_json(label), place] for label, place in each.items()] for each in cross.levels],
        "selected": model.is_selected,
        "smearing": None if model.smearing is None else list(model.smearing),
        "robust": _robust(model.robust),
        "rows": {"read": cross.n_rows, **counts_of(cross.tally)._asdict()},
        "missing": cross.missing_by_column(design),
        "columns": _columns(design, cross.tally),
        "cell_counts": None if np.isnan(cross.cell_counts).any() else cross.cell_counts.astype(np.int64),
        "log_weights": float(cross.log_weights),
        "doubled": cross.doubled,
        "shift": cross.shift,
        "noise": cross.noise,
        "high": high,
        "low": low,
    }


def _node(text: Any, names: tuple[str, ...], many: bool = False) -> Node:
    if not isinstance(text, str):
        raise ValueError(f"{text!r} is not an expression")
    parser = Parser(text, names)
    node = parser.expression()
    parser.expect_end()
    for each in node.args if many and node.calls("cbind") else (node,):
        validate(each)
    return node


def _read_formulas(saved: Fields, names: tuple[str, ...], many: bool) -> tuple[Formula, Formula]:
    """The scope's, and the model's own."""
    variables = {text: _node(text, names) for text in saved.items("variables")}
    offsets = tuple(_node(text, names) for text in saved.items("offsets"))
    empty = Formula(
        _node(saved.text("response"), names, many), (), tuple(variables.values()), offsets, saved.flag("intercept")
    )
    absorbed = tuple(tuple(_node(text, names) for text in texts) for texts in saved.items("absorbed"))
    if absorbed and (empty.intercept or not all(absorbed)):
        raise ValueError("its absorbed factors do not suit its formula")
    empty = replace(empty, level_rules=read_level_rules(saved.fields("level_rules")), absorbed=absorbed)

    def with_terms(field: str) -> Formula:
        terms = saved.items(field)
        if not all(isinstance(term, list) and term for term in terms):
            raise ValueError(f"each of its {field} must be a list of variables")
        return empty.with_terms(frozenset(variables[text] for text in term) for term in terms)

    scope = with_terms("scope")
    formula = with_terms("terms")
    if not set(formula.terms) <= set(scope.terms):
        raise ValueError("its terms are not among its scope")
    return scope, formula


def _is_learnt_by(call: Node, parts: list[np.ndarray]) -> bool:
    if list(map(len, parts)) != learnt_lengths(call):
        return False
    if call.calls("poly"):
        _, norms = parts
        return bool((norms > 0).all())
    if call.calls("bs", "ns"):
        (knots,) = parts
        return bool((np.diff(knots) >= 0).all() and knots[0] < knots[-1])
    ((_, scale),) = parts
    return bool(scale > 0)


def _read_state(saved: Fields, names: tuple[str, ...], scope: Formula) -> State:
    state = {}
    for text in saved:
        call = _node(text, names)
        parts = [Fields({text: part}).numbers(text, None) for part in saved.items(text)]
        if not _is_learnt_by(call, parts):
            raise ValueError(f"its state does not suit {text}")
        state[call] = tuple(tuple(part.tolist()) for part in parts)
    if not state.keys() >= set(stateful_parts((scope.response, *scope.predictors))):
        raise ValueError("its state does not cover its terms")
    return state


def _read_levels(saved: Fields, design: Design) -> Levels:
    levels = []
    for pairs in saved.items("levels"):
        own = {label_from_json(label): Fields({"place": place}).whole("place") for label, place in pairs}
        if not 0 < len(own) == len(pairs):
            raise ValueError("a variable's levels are absent or repeated")
        levels.append(own)
    if len(levels) != len(design.categoricals):
        raise ValueError("its levels do not match its terms")
    return tuple(levels)


def _read_tally(saved: Fields, design: Design) -> Tally:
    rows = saved.fields("rows")
    removed = rows.whole("removed", 0, rows.whole("read"))
    chosen = rows.whole("chosen", 1, rows.whole("read") - removed)
    used = rows.whole("used", 1, chosen)
    observations = rows.whole("observations", used)
    offered = rows.whole("offered", observations)
    zero_weight = rows.whole("zero_weight", 0, offered - observations)
    counts = Counts(chosen, used, offered, observations, zero_weight, removed, rows.whole("fingerprint", -(2**63)))

    missing = saved.fields("missing")
    n_missing = {name: missing.whole(name, 0, offered) for name in missing}
    n_inputs = len(design.inputs)
    means = np.zeros(n_inputs)
    shown = Shown(np.zeros(n_inputs), np.zeros(n_inputs), np.zeros(n_inputs, bool), np.zeros(n_inputs, bool))
    for name, place in design.input_of_column.items():
        column = saved.fields("columns").fields(name)
        precision = column.choice("precision", _PRECISIONS)
        means[place] = column.number_or_nan("mean")
        shown.least[place] = column.number_or_nan("least")
        shown.most[place] = column.number_or_nan("most")
        shown.is_whole[place] = precision == "whole"
        shown.is_float32[place] = precision == "float32"
    by_input = np.array([n_missing.get(each.column, 0) for each in design.inputs], float)
    return restored_tally(counts, float(saved.numbers("log_weights")), by_input, means * observations, shown)


def _read_cross_product(saved: Fields, design: Design) -> CrossProduct:
    levels = _read_levels(saved, design)
    n_dense = len(design.dense)
    size = design.layout(levels).width
    parts = [saved.numbers(name, size * (size + 1) // 2) for name in ("high", "low")]
    gram = np.zeros((2, size, size))
    gram[:, np.tri(size, dtype=bool)] = parts
    squares = gram[0].diagonal()
    noise = saved.numbers("noise", size, least=0)
    if not squares[0] > 0 or (squares < -1e3 * noise).any():
        raise ValueError("its cross-product has a sum of squares that is not positive")

    if not saved.is_null("cell_counts"):
        cell_counts = saved.numbers("cell_counts", size - n_dense, least=0)
    elif design.rules.weights is None:
        cell_counts = squares[n_dense:].round()
    else:
        cell_counts = np.full(size - n_dense, np.nan)
    tally = _read_tally(saved, design)
    shift = saved.numbers("shift", n_dense)
    if shift[0] != 0:
        raise ValueError("its constant is shifted")
    return CrossProduct(
        gram, shift, noise, cell_counts, tally, levels, saved.fields("rows").whole("read"), saved.flag("doubled")
    )


def read_choice(saved: Fields, is_automatic: bool) -> Choice:
    """`is_automatic` says that any lags were chosen by the rule."""
    lags = None
    if not saved.is_null("lags"):
        lags = saved.choice("lags", ("auto",)) if is_automatic else saved.whole("lags")
    choice = Choice(
        kind=None if saved.is_null("kind") else saved.choice("kind", KINDS),
        cluster=None if saved.is_null("cluster") else saved.text("cluster"),
        lags=lags,
    )
    if choice.count(None) != len(choice) - 1:
        raise ValueError("its robust errors must be of one kind")
    return choice


def _read_robust(saved: Fields, rank: int) -> Sandwich:
    choice = read_choice(saved, is_automatic=not saved.is_null("lags_chosen"))
    directions = None if saved.is_null("isolated_directions") else saved.numbers("isolated_directions", None, rank)
    rows = tuple(int(row) for row in saved.numbers("isolated_rows", None, least=0))
    root = saved.numbers("root", rank, rank)
    return Sandwich(
        choice,
        root,
        df=saved.whole("df", 1),
        n_isolated=saved.whole("isolated"),
        isolated_directions=directions,
        isolated_rows=rows,
        negative_root=None if saved.is_null("negative_root") else saved.numbers("negative_root", None, rank),
        was_repaired=saved.flag("repaired"),
        n_lags=None if saved.is_null("lags_chosen") else saved.whole("lags_chosen"),
    )


def from_document(document: Document) -> Model:
    """Raises ValueError, or a LookupError or TypeError, for whatever `to_document` cannot have written."""
    saved = Fields(migrated(document))
    scope, formula, rules, kinds, settings = SavedProblem.read(saved)
    names = tuple(kinds)
    design = Design(scope, rules, kinds, _read_state(saved.fields("state"), names, scope))
    design = Design(scope, rules, kinds, {**design.state, **read_handlings(saved, design)})
    plan = ReadingPlan(design, settings.drop_missing)
    cross = _read_cross_product(saved, design)
    if scope.absorbed:
        sums = effects.from_document(saved.fields("level_sums"), design, cross)
        sample = Sample.absorbing(plan, sums, NO_ROWS, settings)
    else:
        sample = Sample(plan, cross, NO_ROWS, settings)
    if not all(sample.levels.values()):
        raise ValueError("a variable has no level with any rows")
    factor = Model.of(sample, formula).factor
    if factor.rank + sample.absorbed_rank > sample.cross.n_used:
        raise ValueError("it has fewer rows than independent columns")
    robust = None if saved.is_null("robust") else _read_robust(saved.fields("robust"), factor.rank)
    smearing = (
        None
        if saved.is_null("smearing")
        else Smearing(*saved.numbers("smearing", len(Smearing._fields), least=0).tolist())
    )
    return Model(sample, formula, factor, robust, saved.flag("selected"), smearing)
