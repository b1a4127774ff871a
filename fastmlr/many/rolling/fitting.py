"""`rolling`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind, for_taking, take
from fastmlr.data.text.empty_rows import skipped_rows, with_nulls
from fastmlr.data.views import HeldRows, whole_columns
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.functions import columns_of
from fastmlr.design.group_state import NO_STATE, GroupEvaluator, GroupState, learn_by_group
from fastmlr.design.level_rules import level_rules_from
from fastmlr.design.rules import without_empty_rows
from fastmlr.design.spec import Design
from fastmlr.design.state import stateful_parts
from fastmlr.errors import DataError, FastmlrError, FormulaError, require_choice, require_count
from fastmlr.many.keys import ByColumns, key_labels, names_in
from fastmlr.many.rolling.stretches import Demands, Roller, read_rows
from fastmlr.many.rolling.times import Order, Span, order_of, read_window
from fastmlr.many.rolling.windows import Arrangement, Windows, arrange
from fastmlr.model.fitting import solve_problem
from fastmlr.model.problem import Problem, read_problem, settings_from, unused_name
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, Settings
from fastmlr.solve.sampling import take_sample
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.identifiers import Flags
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.sorting import put_rows

_PLACES_A_STRETCH = 1 << 14
_ROWS_CHECKED_AT_ONCE = 1 << 16


class _Held(NamedTuple):
    """Every row in memory."""

    problem: Problem  # whose source has just those
    batch: Batch
    kinds: dict[str, Kind]
    is_empty: Flags | None = None  # where a text file has a row of empty cells, which takes no place


def _hold(problem: Problem, by: tuple[str, ...], order: str | None, threads: int | None) -> _Held:
    formula, rules, source = problem
    expressions = (*formula.predictors, formula.response, *rules.expressions)
    names = tuple(dict.fromkeys((*columns_of(*expressions), *by, *(() if order is None else (order,)))))
    source = without_empty_rows(source)
    found, scanned = source.scan(names, key_labels(by, expressions), threads)
    kinds = dict(zip(names, found, strict=True))
    batches = list(scanned)
    as_read = HeldRows(source, kinds, batches)
    columns = whole_columns(as_read, names)
    if any(each.n_skipped for each in batches):
        is_empty = skipped_rows(batches)
        padded = {name: with_nulls(column, is_empty) for name, column in zip(names, columns, strict=True)}
        return _Held(problem._replace(source=as_read), Batch(padded, len(is_empty)), kinds, is_empty)
    batch = Batch(dict(zip(names, columns, strict=True)), len(columns[0]))
    return _Held(problem._replace(source=HeldRows(source, kinds, [batch])), batch, kinds)


def _require_order(held: _Held, order: Order, name: str) -> None:
    is_missing = order.is_missing
    if held.is_empty is not None:
        is_missing = is_missing & ~held.is_empty
    if is_missing.any():
        raise DataError(
            f"Column {name!r} is missing in row {is_missing.argmax()} (counting from 0). Use missing='drop'."
        )


def _groups_of(held: _Held, by: tuple[str, ...], order: Order | None, threads: int | None) -> tuple[Ints | None, int]:
    """Each row's group, or -1 where it takes no place, and their number. None if all are in one."""
    batch = held.batch
    rules = held.problem.rules
    codes = None
    n_groups = 1
    if by:
        assignment = ByColumns(by, held.kinds, frozenset(), rules, held.kinds).assign(batch, 0, batch.n_rows)
        codes = assignment.codes
        n_groups = len(assignment.keys)
    copies = rules.copies(Evaluator(batch, 0, batch.n_rows, held.kinds, {}))
    absences = [held.is_empty]
    if copies is not None:
        absences.append(copies == 0)
    if order is not None:
        absences.append(order.is_missing)
    for is_absent in absences:
        if is_absent is not None and is_absent.any():
            codes = np.where(is_absent, -1, 0 if codes is None else codes)
    return codes, n_groups


def _bad_rows(batch: Batch, design: Design, state: GroupState, codes: Ints) -> Ints:
    """Those that `lm` would refuse."""
    no_levels = tuple({} for _ in design.categoricals)  # type: ignore[var-annotated]
    found = [np.zeros(0, np.int64)]
    for start in range(0, batch.n_rows, _ROWS_CHECKED_AT_ONCE):
        groups = codes[start : start + _ROWS_CHECKED_AT_ONCE]
        rows = GroupEvaluator(batch, start, start + len(groups), design, state, groups)
        is_bad = read_rows(rows, len(groups), design, no_levels).is_bad
        if is_bad is not None:
            found.append(start + np.flatnonzero(is_bad))
    return np.concatenate(found)


class _Whole(NamedTuple):
    """What all the windows share."""

    sample: Sample  # of all the rows, for their levels and precision
    state: GroupState
    notes: list[str]


def _survey_groups(held: _Held, codes: Ints, n_groups: int, settings: Settings) -> _Whole:
    """A bad value spoils only its own windows, and a group that cannot learn its centres or knots only itself."""
    formula, rules, source = held.problem
    design = Design(formula, rules, held.kinds, {})
    calls = stateful_parts((*formula.predictors, formula.response))
    learnt = learn_by_group(calls, [(held.batch, codes)], n_groups, design)
    notes = []
    for failures in learnt.failures.values():
        if failures:
            is_present = np.bincount(codes + 1, minlength=n_groups + 1)[1:] > 0
            reasons = dict.fromkeys(reason for group, reason in failures.items() if is_present[group])
            notes += [f"Some groups are NaN. {reason}" for reason in reasons]
    try:
        return _Whole(solve_problem(held.problem, settings).sample, learnt.state, notes)
    except DataError as error:
        bad = _bad_rows(held.batch, design, learnt.state, codes)
        if len(bad) == 0 or len(bad) == np.count_nonzero(codes >= 0):
            raise
        notes.append(f"A window that has a bad value is NaN. {error}")
    return _Whole(take_sample(formula, rules, Rows((source,), bad), settings), learnt.state, notes)


def _demands(window: int | Span | None, min_rows: int | None, n_coefficients: int) -> Demands:
    if n_coefficients == 0:
        raise FastmlrError("The formula has no coefficients.")
    n_places = window if isinstance(window, int) else None
    if min_rows is not None:
        if n_places is not None and min_rows > n_places:
            raise FastmlrError(f"min_rows is {min_rows:,}, but a window has only {n_places:,} rows.")
        return Demands(0, int(min_rows))
    if n_places is not None and n_places < n_coefficients:
        raise FastmlrError(f"A window of {n_places:,} rows cannot determine {n_coefficients:,} coefficients.")
    return Demands(n_places or 0, n_coefficients)


def _roll(
    batch: Batch, roller: Roller, state: GroupState, arrangement: Arrangement, windows: Windows, threads: int | None
) -> Floats:
    """(results, rows of the source)."""
    design = roller.design
    positions = arrangement.rows
    if positions is None:
        out = np.empty((len(roller.names), batch.n_rows))
    else:
        batch = Batch({name: for_taking(batch.column(name)) for name in design.columns}, batch.n_rows)
        out = np.empty((batch.n_rows, len(roller.names))).T
        if len(positions) < batch.n_rows:
            out[:] = np.nan
    length = max(min(roller.windows_a_call, _PLACES_A_STRETCH), 4 * windows.longest)  # each builds its first afresh

    def run(start: int) -> None:
        stop = min(start + length, arrangement.n_places)
        firsts, stops = windows.of_places(start, stop)
        low = firsts.item(0)
        high = stops.item(-1)
        if positions is None:
            own = Batch({name: batch.part_of_column(name, low, high) for name in design.columns}, high - low)
        else:
            own = Batch({name: take(batch.column(name), positions[low:high]) for name in design.columns}, high - low)
        groups = arrangement.groups_at(low, high) if state else firsts[:0]
        with np.errstate(all="ignore"):
            rows = read_rows(
                GroupEvaluator(own, 0, own.n_rows, design, state, groups), own.n_rows, design, roller.levels
            )
            results = roller.results(rows, start - low, firsts - low, stops - low)
        if positions is None:
            out[:, start:stop] = results[:, start - low : stop - low]
        else:
            put_rows(results, start - low, positions[start:stop], out.T)

    # A thread cannot be interrupted within a stretch, so long ones stay on this thread.
    is_long = length > 16 * roller.windows_a_call
    list(ordered_map(run, range(0, arrangement.n_places, length), 1 if is_long else threads))
    return out


def rolling(
    formula: str,
    data: Any,
    *,
    window: Any,
    by: str | Sequence[str] | None = None,
    order: str | None = None,
    min_rows: int | None = None,
    statistics: bool = False,
    weights: Any = None,
    frequencies: Any = None,
    where: str | None = None,
    missing: str = "drop",
    base: Any = None,
    min_count: int | None = None,
    threads: int | None = None,
) -> Table:
    """The coefficients on a moving window, within each group of rows.

    A row's results are those of `lm` on its window, less any rows that are incomplete. Centres and knots are those
    of its whole group, and the levels are those of all the rows.

    Args:
        formula, data: As for `lm`.
        window: A number of rows, which end with the row's own; None for all the rows so far; or a length of time,
            as a timedelta or such as "60d", in ms, s, min, h, d, w, mo or y. A window of time has the rows after
            that long before the row's time, up to and including all that are at its time.
        by: The column, or columns, whose values name the groups. A bad value then spoils only its own windows.
        order: The column that puts each group in order. By default, and in a tie, the order is the data's.
            A row where it is missing takes no place.
        min_rows: The fewest complete rows that give a result. By default a window needs as many as there are
            coefficients, and one of so many rows must be full.
        statistics: Whether to add `nobs sigma r2 residual`, and `se[name]` for each coefficient. The residual is
            that of the row itself, in its window's fit.
        frequencies: As for `lm`. A row takes one place in a window, however many times it counts.
        where: As for `lm`. A row that does not meet it, or whose frequency is 0, takes no place in any window.
        weights, missing, base, min_count, threads: As for `lm`.

    Returns:
        A row for each row of the data, in its order, and a column for each coefficient. A row is NaN where its
        window is too small, and where it takes no place. A coefficient is NaN where it is aliased in the window,
        or its level is absent or the base there.

    Raises:
        FastmlrError: The window is not valid, or is too short for the coefficients; or as for `lm`.

    Example:
        >>> import fastmlr as fm
        >>> data = {"x": [1, 2, 3, 1, 2, 3], "y": [1, 2, 4, 9, 8, 5], "firm": list("aaabbb")}
        >>> fm.rolling("y ~ x", data, window=2, by="firm")["x"].tolist()
        [nan, 1.0, 2.0, nan, -1.0, -3.0]
    """
    window = read_window(window)
    by_names = names_in(by)
    if order is not None and not isinstance(order, str):
        raise FastmlrError(f"order must be the name of a column, not a {type(order).__name__}.")
    if isinstance(window, Span) and order is None:
        raise FastmlrError("A window of time needs order=, the column of dates or times.")
    if min_rows is not None:
        require_count("min_rows", min_rows)
    require_choice("statistics", statistics, (True, False))
    levels = level_rules_from(base, min_count, missing)
    settings = settings_from(missing, "auto", threads, levels)
    left_out_of_dot = by_names if order is None else (*by_names, order)
    problem = read_problem(formula, data, weights, frequencies, where, None, left_out_of_dot, levels)
    if problem.formula.response.calls("cbind"):
        raise FormulaError("rolling takes one response. For several, cbind() belongs to lm_many.")

    held = _hold(problem, by_names, order, threads)
    ordering = None if order is None else order_of(order, held.batch.column(order), held.kinds[order])
    if ordering is not None and not settings.drop_missing:
        _require_order(held, ordering, str(order))
    codes, n_groups = _groups_of(held, by_names, ordering, threads)
    if by_names and codes is not None:
        whole = _survey_groups(held, codes, n_groups, settings)
    else:
        whole = _Whole(solve_problem(held.problem, settings).sample, NO_STATE, [])

    n_coefficients = len(whole.sample.factor.coding.names)
    roller = Roller(whole.sample, _demands(window, min_rows, n_coefficients), statistics)
    arrangement = arrange(codes, n_groups, held.batch.n_rows, ordering, threads)
    out = _roll(
        held.batch, roller, whole.state, arrangement, Windows(arrangement, window, ordering, str(order)), threads
    )
    columns: dict[str, Any] = {}
    for k, (name, values) in enumerate(zip(roller.names, out, strict=True)):
        is_count = k == n_coefficients
        columns[unused_name(name, tuple(columns))] = np.fmax(values, 0).astype(np.int64) if is_count else values
    return Table(columns, whole.notes)
