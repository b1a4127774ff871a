"""Which terms a term needs beside it."""

from __future__ import annotations

from collections import Counter

from fastmlr.design.formula import Formula, Term
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.errors import FormulaError

HIERARCHIES = ("interactions", "powers", "none")

Margins = dict[Term, list[Term]]


def _contained_terms(formula: Formula) -> Margins:
    margins: Margins = {term: [] for term in formula.terms}
    highest_degree = max(map(len, formula.terms), default=0)
    for term in formula.terms:
        if len(term) < highest_degree:
            for interaction in formula.containing(term):
                margins[interaction].append(term)
    return margins


def _exponents(node: Node) -> Counter[Node]:
    """An expression as a product of whole powers: I(x^2 * z) is {x: 2, z: 1}."""
    if node.calls("I"):
        return _exponents(node.args[0])
    if node.op == "*":
        return _exponents(node.args[0]) + _exponents(node.args[1])
    if node.op == "^":
        base, power = node.args
        if power.op == "number" and power.value >= 1 and power.value % 1 == 0:
            return Counter({factor: count * int(power.value) for factor, count in _exponents(base).items()})
    return Counter([node])


def _dividing_terms(formula: Formula) -> Margins:
    """For each term, those that divide it, as x and I(x^2) divide I(x^2):g."""
    exponents = {term: sum(map(_exponents, term), Counter[Node]()) for term in formula.terms}
    margins: Margins = {term: [] for term in formula.terms}
    for term, own in exponents.items():
        if own.total() > 1:
            factors = own.keys()
            nearby = [other for other, theirs in exponents.items() if theirs.keys() <= factors]  # a quicker test
            margins[term] = [other for other in nearby if exponents[other] < own]
    return margins


def _require_numeric_interactions(formula: Formula, design: Design) -> None:
    for term in formula.terms:
        if len(term) > 1 and any(map(design.is_categorical, term)):
            raise FormulaError(
                f"hierarchy='none' cannot free {formula.label(term)!r} from its margins, because a factor's "
                "interaction has other columns without them. Use 'interactions'."
            )


def _require_stable_coding(formula: Formula, design: Design) -> None:
    """R codes x:g differently with and without x:z, unless x is there too. A search needs one coding."""
    is_categorical = design.is_categorical
    present = set(formula.terms)
    interactions = [term for term in formula.terms if len(term) > 1]
    for term in interactions:
        for variable in filter(is_categorical, term):
            rest = term - {variable}
            if rest in present:
                continue
            for other in interactions:
                shares_rest = other != term and len(other) <= len(term) and rest < other
                if shares_rest and not all(map(is_categorical, other - rest)):
                    label = formula.label(term)
                    raise FormulaError(f"To search over {label!r}, add its margin {formula.label(rest)!r}.")


def find_margins(formula: Formula, design: Design, hierarchy: str) -> Margins:
    """The terms that each term needs, in formula order. A margin's own margins are among them."""
    if hierarchy == "none":
        _require_numeric_interactions(formula, design)
        return {term: [] for term in formula.terms}
    _require_stable_coding(formula, design)
    if hierarchy == "powers":
        return _dividing_terms(formula)
    return _contained_terms(formula)
