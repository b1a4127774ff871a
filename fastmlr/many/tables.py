"""The tables of many models: one of their coefficients, and one of their statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlr.errors import require_probability
from fastmlr.many.collection import Collection
from fastmlr.many.models import GroupModels
from fastmlr.model import statistics
from fastmlr.model.statistics import FTest, Statistics
from fastmlr.solve.group_coding import distinct_rows, with_chosen_terms
from fastmlr.solve.group_cross import places_within, running_starts
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Floats, Ints

OK = "ok"
_LINES_A_TASK = 1 << 13
_BLIND_NOTE = "A robust error is NaN where a row of leverage 1 decides the estimate, or its robust variance is zero."


def t_multipliers(level: float, df: Ints) -> Floats:
    """The quantile is slow, and few groups differ in it."""
    distinct = np.unique(df)
    multipliers = np.array([statistics.t_multiplier(level, each) for each in distinct.tolist()])
    return multipliers[distinct.searchsorted(df)]


def _with_keys(collection: Collection, numbers: Ints, columns: dict[str, Any], notes: list[str]) -> Table:
    keys = collection.keys.table_columns(numbers)
    return Table({f"{name}_" if name in columns else name: values for name, values in keys.items()} | columns, notes)


def _statistics_in_key_order(collection: Collection) -> Statistics:
    each = [models.statistics for models in collection.models]
    arrays = [name for name, value in each[0]._asdict().items() if isinstance(value, np.ndarray)]
    return each[0]._replace(**{name: collection.in_key_order(getattr(own, name) for own in each) for name in arrays})


def _robust_variances(models: GroupModels) -> Floats:
    error_variance = np.repeat(models.statistics.variance, models.solution.coding.sizes)
    return models.measuring.variances_of_coefficients(models.solution, error_variance)


def tidy(collection: Collection, level: float) -> Table:
    require_probability("level", level)
    solutions = [models.solution for models in collection.models]
    n_before = running_starts(np.array([len(each.coding.columns) for each in solutions]))
    sizes = collection.in_key_order(each.coding.sizes for each in solutions)
    firsts = collection.in_key_order(n_before[k] + each.coding.starts[:-1] for k, each in enumerate(solutions))
    entries = np.repeat(firsts, sizes) + places_within(sizes)
    numbers = np.repeat(np.arange(len(sizes)), sizes)

    estimates = np.concatenate([each.found.coefficients for each in solutions])[entries]
    unit_variances = np.concatenate([each.found.variances for each in solutions])[entries]
    whole = _statistics_in_key_order(collection)
    notes = []
    if collection.models[0].robust is None:
        df = whole.df_resid
        variances = unit_variances * whole.variance[numbers]
    else:
        df = collection.in_key_order(models.df_tests for models in collection.models)
        variances = np.concatenate([_robust_variances(models) for models in collection.models])[entries]
        if (np.isnan(variances) & ~np.isnan(estimates)).any():
            notes.append(_BLIND_NOTE)
    multipliers = t_multipliers(level, df)
    floors = np.where(whole.rss == 0, collection.in_key_order(each.found.floor for each in solutions), 0.0)
    results = {name: np.empty(len(entries)) for name in statistics.TIDY_COLUMNS}

    def fill(first: int) -> None:
        lines = slice(first, first + _LINES_A_TASK)
        own = numbers[lines]
        noise = floors[own] * unit_variances[lines]
        found = statistics.tidy(estimates[lines], np.sqrt(variances[lines]), df[own], multipliers[own], noise)
        for name, values in found.items():
            results[name][lines] = values

    list(ordered_map(fill, range(0, len(entries), _LINES_A_TASK), collection.responses.settings.threads))
    names = np.array([name for each in solutions for name in each.coding.names], object)
    n_names_before = running_starts(np.array([len(each.coding.names) for each in solutions]))
    name_codes = np.concatenate([each.coding.name_codes + n_names_before[k] for k, each in enumerate(solutions)])
    is_identified = np.concatenate([each.found.is_identified for each in solutions]) > 0
    columns = {"name": names.take(name_codes[entries]), **results, "estimable": is_identified[entries]}
    return _with_keys(collection, numbers, columns, notes)


def _robust_tests(collection: Collection) -> FTest:
    tests = []
    for models in collection.models:
        whole = models.statistics
        tests.append(models.measuring.overall_tests(models.solution, whole.intercept, whole.variance))
    return FTest(*map(collection.in_key_order, zip(*tests, strict=True)))


def _terms(collection: Collection) -> list[list[str]]:
    """Those of each model; none where it could not be fitted."""
    by_response = []
    for models in collection.models:
        assert models.has_term is not None
        by_response.append(models.has_term & models.solution.is_fitted[:, None])
    has_term = np.stack(by_response, axis=1)
    in_order = has_term[collection.order].reshape(len(collection.keys), has_term.shape[2])
    distinct, numbers = distinct_rows(in_order)
    labels = [with_chosen_terms(collection.responses.formula, own).labels for own in distinct]
    return [list(labels[number]) for number in numbers.tolist()]


def glance(collection: Collection) -> Table:
    each = _statistics_in_key_order(collection)
    overall = each.overall_test if collection.models[0].robust is None else _robust_tests(collection)
    numbers = range(len(collection.keys))
    columns = {
        "nobs": each.n_observations,
        "rank": each.rank,
        "df_resid": each.df_resid,
        "rss": each.rss,
        "sigma": each.sigma,
        "r2": each.r2,
        "adj_r2": each.adj_r2,
        "f_statistic": overall.f,
        "f_pvalue": overall.p,
        "aic": each.aic,
        "bic": each.bic,
        "status": [collection.failures.get(number, OK) for number in numbers],
    }
    if collection.models[0].chosen is not None:
        columns["terms"] = _terms(collection)
    return _with_keys(collection, np.arange(len(numbers)), columns, [])
