"""Stepwise selection."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from fastmlr.design.formula import find_terms
from fastmlr.errors import FastmlrError, require_choice, require_probability
from fastmlr.model import statistics
from fastmlr.model.fit import Fit
from fastmlr.selection.choices import CRITERIA, Choices
from fastmlr.selection.selection import Selection
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.search import sweep

_RELATIVE_TIE = 1e-13


class _Walk:
    """A model that changes one term at a time, and what each next move would give."""

    def __init__(self, choices: Choices, start: list[int], direction: str) -> None:
        self.choices, self.direction, self._tableau = choices, direction, choices.new_tableau()
        self.after, self.changes = np.zeros(len(choices.terms)), np.zeros(len(choices.terms), np.int64)
        self.size, self.rss, self._visited = 0, math.nan, set[bytes]()
        self.move([-1, *start])

    @property
    def inside(self) -> np.ndarray:
        return self._tableau.status

    def move(self, terms: list[int]) -> None:
        change, self.rss = sweep.step(self.choices.scope, self._tableau, np.array(terms), self.after, self.changes)
        self.size += change
        self._visited.add(self.inside.tobytes())
        if self.direction != "both":
            self.after[self.inside == (self.direction == "forward")] = np.nan

    def leads_back(self, term: int) -> bool:
        status = self.inside.copy()
        status[term] ^= 1
        return status.tobytes() in self._visited

    def idle_term(self) -> int | None:
        """The last term that adds no rank. As in R, it goes before any other."""
        idle = np.flatnonzero((self.changes == 0) & (self.inside == 1) & (self.after >= 0))
        return int(idle[-1]) if len(idle) else None

    def p_values(self) -> Floats:
        entering, fit = self.changes > 0, self.choices.fit
        df_resid = fit.nobs - fit._formula.intercept - self.size - self.changes * entering
        variance = statistics.mean_square(np.where(entering, self.after, self.rss), df_resid)
        sum_sq = np.abs(self.after - self.rss)
        p = statistics.f_test(sum_sq, np.abs(self.changes), variance, df_resid)[1]
        return np.where((sum_sq == 0) & (self.changes != 0) & (df_resid > 0), 1.0, p)


def _next_by_score(walk: _Walk, times: Floats, plus: Floats, least_rss: float, rounding: float) -> int | None:
    sizes, rss = walk.size + walk.changes, np.maximum(walk.after, least_rss)
    scores = rss * times[sizes] + plus[sizes]
    scores[(walk.changes == 0) | np.isnan(scores)] = np.inf
    if not len(scores) or scores[best := int(scores.argmin())] == np.inf:
        return None
    spread = (_RELATIVE_TIE * rss[best] + 2 * rounding * math.sqrt(rss[best])) * times[sizes[best]]
    if len(tied := np.flatnonzero(scores <= scores[best] + spread).tolist()) > 1:
        best = min(tied, key=lambda term: (sizes[term], -term if walk.inside[term] else term))
    lead = max(walk.rss, least_rss) * times[walk.size] + plus[walk.size] - scores[best]
    is_better = lead > spread or (lead >= -spread and walk.changes[best] < 0)
    return best if is_better and not walk.leads_back(best) else None


def _next_by_p(walk: _Walk, enter: float, remove: float) -> int | None:
    p = walk.p_values()  # rounded below, so that ties go by formula order
    leaving, entering = (
        np.flatnonzero(each).tolist() for each in ((walk.changes < 0) & (p > remove), (walk.changes > 0) & (p < enter))
    )
    leaving.sort(key=lambda term: (-float(f"{p[term]:.10g}"), -term))
    entering.sort(key=lambda term: (float(f"{p[term]:.10g}"), float(f"{walk.after[term]:.12g}"), term))
    return next((term for term in leaving + entering if not walk.leads_back(term)), None)


def stepwise(
    fit: Fit,
    *,
    direction: str = "both",
    criterion: str = "aic",
    enter: float | None = None,
    remove: float | None = None,
    keep: Iterable[str] = (),
    start: Iterable[str] | None = None,
) -> Selection:
    """Add or drop one of the fit's terms at a time, while that improves the model. No row is read.

    Args:
        direction: "forward", "backward" or "both".
        criterion: "aic", "aicc", "bic", "cp", "adj_r2", or "p" for F-tests.
        enter, remove: For "p": a term enters below the first and leaves above the second. Both are 0.05.
        keep: Terms that stay in every model, with their margins.
        start: The first model's terms. By default it has only `keep` going forward, and otherwise all.
    """
    require_choice("direction", direction, ("both", "forward", "backward"))
    require_choice("criterion", criterion, (*CRITERIA, "p"))
    if criterion != "p" and (enter, remove) != (None, None):
        raise FastmlrError(f"enter and remove belong to criterion='p', not to {criterion!r}.")
    enter, remove = 0.05 if enter is None else enter, 0.05 if remove is None else remove
    require_probability("enter", enter)
    require_probability("remove", remove)
    choices = Choices(fit, keep)
    first = () if start is None and direction == "forward" else fit._formula.terms
    first_terms = choices.with_margins(first if start is None else find_terms(start, fit._formula))
    walk = _Walk(choices, [k for k, term in enumerate(choices.terms) if term in first_terms], direction)
    if walk.size + fit._formula.intercept >= fit.nobs:
        raise FastmlrError("The first model leaves no residual degrees of freedom. Use direction='forward', or start=.")
    scoring = None if criterion == "p" else (*choices.scoring(criterion), fit._least_rss, choices.rounding)

    steps, models = [("start", "", 0, walk.size, walk.rss)], [walk.inside.nonzero()[0].tolist()]
    while True:
        if (term := walk.idle_term()) is None:
            term = _next_by_p(walk, enter, remove) if scoring is None else _next_by_score(walk, *scoring)
        if term is None:
            break
        action, width = "drop" if walk.inside[term] else "add", abs(int(walk.changes[term]))
        walk.move([term])
        steps.append((action, fit._formula.label(choices.terms[term]), width, walk.size, walk.rss))
        models.append(walk.inside.nonzero()[0].tolist())
    actions, labels, df, sizes, rss = map(list, zip(*steps, strict=True))
    found = choices.statistics(sizes, rss)
    before, after = np.roll(found["rss"], 1), found["rss"]
    df_resid = fit.nobs - fit._formula.intercept - np.maximum(sizes, np.roll(sizes, 1))
    f, p = statistics.f_test(
        abs(before - after), df, statistics.mean_square(np.minimum(before, after), df_resid), df_resid
    )
    shown = dict.fromkeys(["rss", "aic", "bic", *([criterion] if criterion in found else [])])
    columns = {
        "step": np.arange(len(steps)),
        "action": actions,
        "term": labels,
        "df": np.array(df),
        "size": np.array(sizes),
    }
    return Selection(
        choices, models, Table(columns | {name: found[name] for name in shown} | {"f": f, "p": p}), -1, criterion
    )
