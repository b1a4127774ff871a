"""Stepwise selection."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from fastmlr.design.formula import Term, find_terms
from fastmlr.errors import FastmlrError, require_choice, require_count, require_probability
from fastmlr.model import statistics
from fastmlr.model.fit import Fit
from fastmlr.model.model import Model
from fastmlr.selection.candidates import Scope, pool_of, whole_model
from fastmlr.selection.choices import Choices, is_saturated, n_distinct_rows
from fastmlr.selection.criteria import CRITERIA, scoring_by, table_columns
from fastmlr.selection.hierarchy import HIERARCHIES
from fastmlr.selection.screening import Pool, Round, Wishes
from fastmlr.selection.selection import Repeat, Selection
from fastmlr.selection.watch import Watch
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.search.results import Scoring, grade
from fastmlr_kernels.search.scope import EVERY_MODEL, IN, NONE, OUT
from fastmlr_kernels.search.stepping import best_move
from fastmlr_kernels.search.tableau import new_tableau, step

if TYPE_CHECKING:
    from fastmlr.many.fits import Fits

_QUICK_COLUMNS = 300  # up to this many, no kernel call is long enough to delay Ctrl-C
NO_FIRST_MODEL = "The first model leaves no residual degrees of freedom. Use direction='forward', or start=."
P_TIE_BITS = 20  # p-values that agree to about ten digits tie
NO_SMALL_MODEL = "No model on the path is within max_size, with the terms to keep and start from."


class RowsUsedUp(FastmlrError):
    """A stepwise search has gone on adding terms until it fitted the noise."""


class _Step(NamedTuple):
    action: str
    term: str
    df: int
    size: int  # as the kernels count it
    rss: float
    status: Ints


def move_p_values(rss: Any, rss_after: Floats, size_changes: Ints, df_now: Any) -> Floats:
    """Those of the F-test of each move, from a model with this RSS and these residual degrees of freedom."""
    is_entering = size_changes > 0
    df_resid = df_now - np.maximum(size_changes, 0)
    variance = statistics.mean_square(np.where(is_entering, rss_after, rss), df_resid)
    sum_sq = np.abs(rss_after - rss)
    p = statistics.f_test(sum_sq, np.abs(size_changes), variance, df_resid).p
    explains_nothing = (sum_sq == 0) & (size_changes != 0) & (df_resid > 0)
    return np.where(explains_nothing, 1.0, p)


def has_used_up_rows(n_observations: Any, df_resid: Any, rss: Any) -> Any:
    """Near the end, rounding may call the fit perfect."""
    return (df_resid <= 1) | ((rss == 0) & (10 * df_resid <= n_observations))


class _Walk:
    """A model that changes one term at a time, and what each next move would give.

    Attributes:
        status: Whether each term is IN or OUT.
        rss_after: The RSS after moving each term; NaN where it may not move.
        size_changes: The change in size on moving each term.
    """

    def __init__(self, choices: Choices, direction: str, max_size: float, watch: Watch) -> None:
        self.choices = choices
        self._most_size = max_size - choices.size_offset
        self._direction = direction
        self._watch = watch
        self._tableau = new_tableau(choices.scope, watch.halt)
        self._visited: set[bytes] = set()
        self.status = self._tableau.status
        self.rss_after = self._tableau.rss_after
        self.size_changes = self._tableau.size_changes
        self.size = 0
        self.rss = math.nan
        self.steps: list[_Step] = []

    @property
    def df_resid(self) -> int:
        return int(self.choices.df_resid(self.size))

    @property
    def is_too_large(self) -> bool:
        """Whether a term must leave, whatever that does to the criterion."""
        return self.size > self._most_size

    def go(self, start: list[int], next_term: Callable[[_Walk], int | None]) -> None:
        """Start with these terms, and move until `next_term` gives None."""
        self._move([EVERY_MODEL, *start], "start", "", 0)
        if self.df_resid <= 0:
            raise FastmlrError(NO_FIRST_MODEL)
        while not self._watch.is_halted:
            term = self._idle_term()
            if term is None:
                term = next_term(self)
            if term is None and self.is_too_large:
                raise FastmlrError(NO_SMALL_MODEL)
            if term is None:
                return
            action = "drop" if self.status[term] == IN else "add"
            label = self.choices.model.formula.label(self.choices.terms[term])
            self._move([term], action, label, abs(int(self.size_changes[term])))

    def _move(self, terms: list[int], action: str, label: str, df: int) -> None:
        change, self.rss = step(self.choices.scope, self._tableau, np.array(terms))
        self.size += change
        self._visited.add(self.status.tobytes())
        self.steps.append(_Step(action, label, df, self.size, self.rss, self.status.copy()))
        if self._direction == "forward":
            self.rss_after[self.status == IN] = np.nan
        elif self._direction == "backward":
            self.rss_after[self.status == OUT] = np.nan
        if self._most_size < math.inf:
            self.rss_after[self.size_changes > max(self._most_size - self.size, 0)] = np.nan

    def leads_back(self, term: int) -> bool:
        status = self.status.copy()
        status[term] = OUT if status[term] == IN else IN
        return status.tobytes() in self._visited

    def _idle_term(self) -> int | None:
        """The last term that adds no rank. As in R, it goes before any other."""
        is_idle = (self.size_changes == 0) & (self.status == IN) & (self.rss_after >= 0)
        idle = is_idle.nonzero()[0]
        return int(idle[-1]) if len(idle) else None

    def p_values(self) -> Floats:
        """Those of the F-test of each move."""
        return move_p_values(self.rss, self.rss_after, self.size_changes, self.df_resid)


def _next_by_score(scoring: Scoring, walk: _Walk) -> int | None:
    rss = math.inf if walk.is_too_large else walk.rss
    term = best_move(scoring, walk.status, walk.rss_after, walk.size_changes, walk.size, rss)
    if term == NONE or walk.leads_back(term):
        return None
    return term


def _next_by_p(enter: float, remove: float, walk: _Walk) -> int | None:
    """The least significant term that should leave, or else the most significant that should enter."""
    p = walk.p_values()
    if walk.is_too_large:
        remove = -math.inf
    leaving = np.flatnonzero((walk.size_changes < 0) & (p > remove)).tolist()
    entering = np.flatnonzero((walk.size_changes > 0) & (p < enter)).tolist()
    leaving.sort(key=lambda term: (grade(p[term], P_TIE_BITS), term), reverse=True)
    # p-values too small to tell apart are ordered by the RSS.
    entering.sort(key=lambda term: (grade(p[term], P_TIE_BITS), grade(walk.rss_after[term], P_TIE_BITS), term))
    for term in leaving + entering:
        if not walk.leads_back(term):
            return int(term)
    return None


def _require_rows_left(walk: _Walk) -> None:
    """With as many columns as rows, some term always seems to help."""
    scope = walk.choices.model
    n_rows = n_distinct_rows(scope, walk.choices.n_outside)
    has_grown = walk.size > walk.steps[0].size
    has_ended = has_used_up_rows(n_rows, walk.df_resid - (scope.statistics.n_observations - n_rows), walk.rss)
    if is_saturated(scope, walk.choices.n_outside) and has_grown and has_ended:
        raise RowsUsedUp(
            f"The search used up the rows: it reached {walk.size + walk.choices.size_offset:,} coefficients for "
            f"{n_rows:,} of them. Use criterion='ebic', or set max_size."
        )


def _first_terms(choices: Choices, direction: str, start: Iterable[str] | None) -> list[int]:
    formula = choices.model.formula
    terms: Iterable[Term]
    if start is not None:
        terms = find_terms(start, formula)
    elif direction == "forward":
        terms = ()
    else:
        terms = formula.terms
    included = choices.with_margins(terms)
    return [number for number, term in enumerate(choices.terms) if term in included]


def _selection(
    choices: Choices,
    steps: list[_Step],
    criterion: str,
    pool: Pool | None,
    repeat: Repeat,
) -> Selection:
    sizes = np.array([each.size for each in steps])
    df = np.array([each.df for each in steps])
    names = ["rss", "aic", "bic"]
    if criterion not in ("aic", "bic", "p"):
        names.append(criterion)
    found = table_columns(choices, sizes, np.array([each.rss for each in steps]), names)

    # Each step is tested against the larger of its two models. The start has no df, and so no test.
    earlier = np.maximum(np.arange(len(steps)) - 1, 0)
    rss = found["rss"]
    df_resid = choices.df_resid(np.maximum(sizes, sizes[earlier]))
    variance = statistics.mean_square(np.minimum(rss, rss[earlier]), df_resid)
    test = statistics.f_test(np.abs(rss - rss[earlier]), df, variance, df_resid)

    table = Table(
        {
            "step": np.arange(len(steps)),
            "action": [each.action for each in steps],
            "term": [each.term for each in steps],
            "df": df,
            "size": sizes + choices.size_offset,
            **found,
            "f": test.f,
            "p": test.p,
        },
        blanks={"f": df == 0, "p": df == 0},
    )
    has_term = choices.with_all_terms(np.array([each.status for each in steps]) == IN)
    return Selection(choices.model, has_term, table, len(steps) - 1, criterion, None, pool, repeat)


@overload
def stepwise(fit: Fit | Scope, **options: Any) -> Selection: ...
@overload
def stepwise(fit: Fits, **options: Any) -> Fits: ...
def stepwise(  # type: ignore[misc]
    fit: Fit | Scope | Fits,
    *,
    direction: str = "both",
    criterion: str = "aic",
    enter: float | None = None,
    remove: float | None = None,
    keep: Iterable[str] = (),
    start: Iterable[str] | None = None,
    max_size: int | None = None,
    hierarchy: str = "interactions",
) -> Selection | Fits:
    """Add or drop one of the fit's terms at a time, while that improves the model. No row is read.

    Args:
        fit: The model with every term that may be chosen, or a `scope`; or Fits, to search each group.
        direction: "forward", "backward" or "both".
        criterion: "aic", "aicc", "bic", "ebic", "cp", "adj_r2", or "p" for F-tests.
        enter: For "p": a term enters below this. By default 0.05.
        remove: For "p": a term leaves above this. By default 0.05.
        keep: Terms that stay in every model, with their margins.
        start: The first model's terms. By default it has only `keep` going forward, and otherwise all.
        max_size: The most estimable coefficients besides the intercept. A larger first model drops terms until it fits.
        hierarchy: "interactions" need their margins. With "powers", I(x^2) needs x too; with "none", nothing does.

    Returns:
        A `Selection`, whose table has a row for each step, and whose `best` is the last model.
        For Fits, the Fits of each group's last model. A group that cannot be searched joins `failed`.

    Raises:
        FormulaError: If `keep` or `start` names a term that the fit lacks.
        FastmlrError: If an option is not valid, the fit has robust errors, or the first model uses up the rows,
            or without `max_size` the last.

    Example:
        >>> import fastmlr as fm
        >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + region", "examples/motor.csv")
        >>> fm.stepwise(scope, direction="forward", criterion="bic").table["term"].tolist()
        ['', 'driver_age', 'power', 'region']
    """
    require_choice("direction", direction, ("both", "forward", "backward"))
    require_choice("criterion", criterion, (*CRITERIA, "p"))
    if criterion != "p" and (enter is not None or remove is not None):
        raise FastmlrError(f"enter and remove belong to criterion='p', not to {criterion!r}.")
    enter = 0.05 if enter is None else enter
    remove = 0.05 if remove is None else remove
    require_probability("enter", enter)
    require_probability("remove", remove)
    require_choice("hierarchy", hierarchy, HIERARCHIES)
    if max_size is not None:
        require_count("max_size", max_size, least=0)

    keep = list(keep) if isinstance(keep, Iterator) else keep  # screening reads these again
    start = list(start) if isinstance(start, Iterator) else start
    if isinstance(fit, Mapping):
        from fastmlr.selection.group_steps import StepRequest, stepwise_by_group

        return stepwise_by_group(
            fit, StepRequest(direction, criterion, enter, remove, keep, start, max_size, hierarchy)
        )

    def search(working: Model, n_outside: int) -> Round:
        watch = Watch()
        choices = Choices(working, keep, watch, hierarchy=hierarchy, n_outside=n_outside)
        if criterion == "p":
            next_term = partial(_next_by_p, enter, remove)
        else:
            next_term = partial(_next_by_score, scoring_by(choices, criterion))
        walk = _Walk(choices, direction, math.inf if max_size is None else max_size, watch)
        watch.is_quick = len(choices.scope.columns) <= _QUICK_COLUMNS
        watch.load(step, best_move)
        watch.run(partial(walk.go, _first_terms(choices, direction, start), next_term))
        if max_size is None:
            _require_rows_left(walk)
        if n_outside == 0:
            return Round(walk, None)
        return Round(walk, choices.with_all_terms(np.array([each.status for each in walk.steps]) == IN))

    repeat = partial(stepwise, direction=direction, criterion=criterion, max_size=max_size, hierarchy=hierarchy)
    repeat = partial(repeat, keep=keep, start=start)
    if criterion == "p":
        repeat = partial(repeat, enter=enter, remove=remove)

    pool = pool_of(fit, criterion)
    starts_whole = start is None and direction != "forward"
    if pool is not None and starts_whole and pool.is_saturated:
        raise FastmlrError(NO_FIRST_MODEL)
    if pool is None or starts_whole:
        walk = search(whole_model(fit), 0).result
        return _selection(walk.choices, walk.steps, criterion, None, repeat)
    walk = pool.screen(search, Wishes(pool.named(keep), pool.named(start), with_swaps=False))
    return _selection(walk.choices, walk.steps, criterion, pool, repeat)
