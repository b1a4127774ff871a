"""Linear hypotheses about coefficients, such as "a = b, c = 0"."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fastmlr.design.syntax import Node, Parser
from fastmlr.errors import FormulaError, closest, listing
from fastmlr.model.estimates import Estimates
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats

_TOLERANCE = 1e-9


def _backticked(text: str, names: Sequence[str]) -> str:
    """Quote each coefficient's name, whatever characters it has. A name that is a number stays one."""
    spelled = [name for name in names if name and name in text and not re.fullmatch(r"[\d.]+", name)]
    choices = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True))) or "(?!)"
    pattern = rf"`[^`]*`|(?<![\w.])({choices})(?![\w.])"
    return re.sub(pattern, lambda match: f"`{match[1].replace('`', '``')}`" if match[1] else match[0], text)


def _no_such_coefficient(name: str, names: Sequence[str]) -> FormulaError:
    meant = closest(name, names)
    hint = f"Did you mean {meant!r}?" if meant else f"It has {listing(names)}."
    return FormulaError(f"The model has no coefficient {name!r}. {hint}")


def _linear(node: Node, names: Sequence[str]) -> Floats:
    """The multiple of each coefficient, then the constant."""
    form = np.zeros(len(names) + 1)
    if node.op == "number":
        form[-1] = node.value
        return form
    if node.op in ("column", "call"):
        if node.label not in names:
            raise _no_such_coefficient(node.label.replace("`", ""), names)
        form[names.index(node.label)] = 1
        return form
    parts = [_linear(arg, names) for arg in node.args]
    constants = [not part[:-1].any() for part in parts]
    if node.op in ("+", "-", "==", "negate"):
        return (parts[0] if len(parts) == 2 else 0) + parts[-1] * (1 if node.op == "+" else -1)
    if node.op == "*" and any(constants):
        return parts[0] * parts[1][-1] if constants[1] else parts[1] * parts[0][-1]
    if node.op == "/" and constants[1] and parts[1][-1]:
        return parts[0] / parts[1][-1]
    raise FormulaError(f"{node.text.replace('`', '')} is not linear in the coefficients.")


def parse_hypothesis(text: str, names: Sequence[str]) -> Floats:
    """Rows (L, c) of the equations L b + c = 0."""
    parser, rows = Parser(_backticked(text, names)), list[Floats]()
    while not rows or parser.accept(","):
        sides: list[Floats] = []
        while not sides or parser.accept("="):
            start = parser.peek().start
            node = parser.expression()
            if parser.sees("[", ":"):
                raise _no_such_coefficient(re.split("[=,]", parser.text[start:])[0].replace("`", "").strip(), names)
            sides.append(_linear(node, names))
        rows += [left - right for left, right in zip(sides, sides[1:], strict=False)] or sides
    parser.expect_end()
    return np.array(rows)


def test(fit: Estimates, text: str) -> Table:
    if not isinstance(text, str):
        raise FormulaError(f"A hypothesis is a string such as 'a = b, c = 0', not {text!r}.")
    factor = fit._factor
    equations = parse_hypothesis(text, factor.coding.names)
    multiples, dependencies = equations[:, :-1], factor.dependencies(shifted=False)
    scale = np.where(factor.norms[:-1] > 0, factor.norms[:-1], 1.0)
    sizes = np.outer(np.abs(multiples / scale).sum(axis=1), np.abs(dependencies * scale).max(axis=1, initial=0))
    if (undetermined := (np.abs(multiples @ dependencies.T) > 1e-6 * sizes).any(axis=0)).any():
        aliased = listing(np.array(fit.aliased, object)[undetermined])
        raise FormulaError(f"{text!r} cannot be tested: the data does not separate it from the aliased {aliased}.")

    kept: list[int] = []
    for row in range(len(equations)):
        shares = np.linalg.lstsq(multiples[kept].T, multiples[row])[0]
        left_over = np.abs(equations[row] - shares @ equations[kept])
        beyond = left_over > _TOLERANCE * (np.abs(equations[kept]).max(axis=0, initial=0) * np.abs(shares).sum())
        if beyond[:-1].any():
            kept.append(row)
        elif beyond[-1]:
            raise FormulaError(f"The equations in {text!r} contradict each other.")
    if not kept:
        raise FormulaError(f"{text!r} says nothing about the coefficients.")
    f, p = fit._wald(multiples[kept], equations[kept, -1])
    return Table({"df": np.array([len(kept)]), "f": np.array([f]), "p": np.array([p])})
