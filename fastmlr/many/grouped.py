"""`lm_many`."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.data.grouped import ByColumns, Chosen, OneGroup, split
from fastmlr.data.opening import open_source
from fastmlr.data.sources import Source
from fastmlr.design.coding import Coding, ColumnFinder
from fastmlr.design.formula import Formula, parse_formula
from fastmlr.design.functions import columns_of
from fastmlr.design.spec import ONE, alone
from fastmlr.design.state import stateful_parts
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError, FastmlrError
from fastmlr.many.fits import Fits, Solved
from fastmlr.many.responses import Responses
from fastmlr.model.fit import Fit
from fastmlr.model.fitting import require_formula, settings_from
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.groups import GroupProducts
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, Settings, needs, take_sample, trusted
from fastmlr.threads import ordered_map
from fastmlr_kernels import groups as kernel
from fastmlr_kernels.blocks import LOG_WEIGHTS, OUTCOME, USED
from fastmlr_kernels.jit import Ints

_SOLVED_AT_ONCE = 2048
Outcome = tuple[list[Any], list[Solved], dict[int, str], Callable[[int], Fit]]


def _in_order(keys: Sequence[Any]) -> list[int]:
    """Numbers, then text, then missing."""

    def rank(key: Any) -> Any:
        return [
            (2, 0) if part is None else (isinstance(part, str), part)
            for part in (key if isinstance(key, tuple) else (key,))
        ]

    try:
        return sorted(range(len(keys)), key=keys.__getitem__)
    except TypeError:
        return sorted(range(len(keys)), key=lambda k: rank(keys[k]))


def _solve(products: GroupProducts, groups: Ints, models: Ints, coding: Coding) -> tuple[Solved, Ints]:
    """The groups' models, and those of them that cannot be trusted."""
    n_used, columns = products.tally[:, USED].copy(), coding.columns
    estimates, results = (
        np.empty((2, len(groups), len(columns) - 1)),
        np.empty((len(kernel.RESULT_FIELDS), len(groups))),
    )
    kernel.solve_groups(
        products.gram, products.shift, products.noise, n_used, groups, columns, coding.rounding, estimates, results
    )
    rss, explained, nobs = results[kernel.RSS], results[kernel.EXPLAINED], n_used[groups]
    floor = (coding.rounding[-1] * results[kernel.RESPONSE_NORM]) ** 2
    solved = Solved(
        models=models,
        names=coding.names,
        coefficients=estimates[0],
        variances=estimates[1],
        nobs=nobs,
        rank=results[kernel.RANK].astype(np.int64),
        rss=rss,
        explained=np.where(explained + rss > floor, explained, np.nan),
        least_rss=np.maximum(floor, sys.float_info.min * nobs),
        floor=results[kernel.RESPONSE_FLOOR],
        log_weights=products.sums[groups, LOG_WEIGHTS],
    )
    return solved, models[results[kernel.WORST_ERROR] > TRUSTED_ERROR]


class _Together:
    """Every model from one pass."""

    def __init__(
        self, responses: Responses, source: Source, by: ByColumns | None, labels: frozenset[str], settings: Settings
    ):
        self._responses, self._source, self._by, self._labels, self._settings = responses, source, by, labels, settings
        groups, self._products = responses.accumulate(Rows((source,)), by)
        keys = list(groups.numbers)
        self._order, self._sizes = np.array(_in_order(keys)), groups.sizes
        self.keys, self.failures = [keys[k] for k in self._order.tolist()], dict[int, str]()

    def sample(self, model: int) -> Sample:
        place, r = divmod(model, len(self._products))
        group, products = int(self._order[place]), self._products[r]
        if group in products.faults:
            raise DataError(products.faults[group])
        cross = products.cross(group, int(self._sizes[group]), self._settings.method != "cholesky")
        source = self._source if self._by is None else OneGroup(self._source, self._by, self.keys[place], self._labels)
        return Sample(self._responses.wiring(self._responses.nodes[r]), cross, Rows((source,)), self._settings)

    def fit(self, model: int) -> Fit:
        sample = trusted(self.sample(model))
        return Fit(sample, sample.design.formula, sample.factor)

    def _attempt(self, build: Callable[[int], Any], models: Iterable[int]) -> Any:
        """What `build` gives for the first of the models, or None after noting why they all fail."""
        models = list(models)
        try:
            return build(models[0])
        except FastmlrError as error:
            self.failures |= dict.fromkeys(models, str(error))
            return None

    def _alike(self, r: int, template: int) -> list[Ints]:
        """The places of the groups that can be fitted, split by the levels that they use."""
        products, design = self._products[r], self._responses.wiring(self._responses.nodes[template]).design
        tally, count = products.tally[self._order], len(self._products)
        is_usable = (tally[:, USED] > 0) & (tally[:, OUTCOME] == 0)
        for place in np.flatnonzero(~is_usable).tolist():
            is_usable[place] = self._attempt(self.sample, [place * count + r]) is not None
        places = np.flatnonzero(is_usable)
        if not design.categoricals or not len(places):
            return [places] * bool(len(places))
        find, levels = ColumnFinder(design, products.levels), zip(design.categoricals, products.levels, strict=True)
        cells = [find((ONE, frozenset([(variable, label)]))) for variable, labels in levels for label in labels]
        is_used = products.gram[self._order[places, None], 0, cells, cells] > 0
        patterns = np.unique(np.packbits(is_used, axis=1), axis=0, return_inverse=True)[1].ravel()
        return np.split(places[patterns.argsort(kind="stable")], np.bincount(patterns).cumsum()[:-1])

    def _tasks(self) -> Iterator[tuple[GroupProducts, Ints, Ints, Coding]]:
        responses, count, shared = self._responses, len(self._products), None

        def coding_of(model: int) -> Coding:
            sample = self.sample(model)
            return sample.coding(sample.design.formula)

        for r, node in enumerate(responses.nodes):
            # Plain responses without categoricals share one coding, which would take longer than their fits.
            template = shared[0] if shared and responses.is_plain(node) else r
            design = responses.wiring(responses.nodes[template]).design
            for places in self._alike(r, template):
                models = places * count + r
                coding = shared[1] if shared and template != r else self._attempt(coding_of, models.tolist())
                if coding is None:
                    continue
                if responses.is_plain(node) and not design.categoricals:
                    shared, coding = (
                        (template, coding),
                        coding._replace(rounding=np.append(coding.rounding[:-1], design.rounding(alone(node)))),
                    )
                for some in (slice(k, k + _SOLVED_AT_ONCE) for k in range(0, len(places), _SOLVED_AT_ONCE)):
                    yield self._products[r], self._order[places[some]], models[some], coding

    def solved(self) -> Iterator[Solved]:
        threads = self._settings.threads if len(self.keys) > _SOLVED_AT_ONCE else 1
        for block, doubtful in ordered_map(lambda task: _solve(*task), self._tasks(), threads):
            for model in doubtful.tolist() if self._settings.method == "cholesky" else ():
                self._attempt(self.fit, [model])
            if self.failures:
                kept = np.array([model not in self.failures for model in block.models.tolist()], bool)
                block = Solved(*(part[kept] if isinstance(part, np.ndarray) else part for part in block))  # type: ignore[arg-type]
            yield block


def _one_by_one(
    formulas: list[Formula],
    weights: str | None,
    source: Source,
    by: ByColumns | None,
    kinds: dict[str, Kind],
    labels: frozenset[str],
    settings: Settings,
) -> Outcome:
    """Each group has its own centres and knots, so its rows are held in memory and fitted alone."""
    names = tuple(kinds)
    groups = split(source.scan(names, labels, settings.threads)[1], names, by)
    keys = list(groups)
    keys = [keys[k] for k in _in_order(keys)]
    fits, solved, failures = dict[int, Fit](), list[Solved](), dict[int, str]()
    for model, (key, formula) in enumerate(itertools.product(keys, formulas)):
        try:
            sample = take_sample(formula, weights, Rows((Chosen(source, kinds, groups[key]),)), settings)
            sample.rows = Rows((source if by is None else OneGroup(source, by, key, labels),))
            fit = fits[model] = Fit(sample, formula, factor := sample.factor)
        except FastmlrError as error:
            failures[model] = str(error)
            continue
        numbers = factor.coefficients, factor.variances, fit.nobs, fit.rank, fit.rss, fit._explained, fit._least_rss
        arrays = (np.array([each]) for each in (*numbers, factor.floors[-1], sample.cross.log_weights))
        solved.append(Solved(np.array([model]), factor.coding.names, *arrays))
    return keys, solved, failures, fits.__getitem__


def lm_many(
    formula: str,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    weights: str | None = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
    client: Any = None,
) -> Fits:
    """Fit a model to each group of rows, and for each response in "cbind(y1, y2) ~ x".

    Each equals `lm` on that group and response alone. One that cannot be fitted has a `status`.

    Args:
        by: The column, or columns, whose values name the groups.
        weights, missing, method, threads, client: As for `lm`.
    """
    require_formula(formula, weights)
    by_names = (
        () if by is None else (by,) if isinstance(by, str) or not isinstance(by, Iterable) else tuple(dict.fromkeys(by))
    )
    if not all(isinstance(name, str) for name in by_names):
        raise FastmlrError("by must be the name of a column, or a list of names.")
    settings, source = settings_from(missing, method, threads), open_source(data, client)
    parsed = parse_formula(formula, source.names, (weights, *by_names, *source.index), many=True)
    is_bound = parsed.response.calls("cbind")
    nodes: Sequence[Node] = tuple(dict.fromkeys(parsed.response.args)) if is_bound else (parsed.response,)
    first = replace(parsed, response=nodes[0])
    names, labels, learners = needs(first, weights)
    used = tuple(dict.fromkeys((*names, *columns_of(*nodes))))
    names, labels = tuple(dict.fromkeys((*used, *by_names))), labels | (set(by_names) - set(used))
    kinds = dict(zip(names, source.scan(names, labels)[0], strict=True))
    grouping = ByColumns(by_names, [kinds[name] for name in by_names]) if by_names else None

    if learners or stateful_parts(nodes):
        formulas = [replace(parsed, response=node) for node in nodes]
        keys, solved, failures, build = _one_by_one(formulas, weights, source, grouping, kinds, labels, settings)
    else:
        together = _Together(Responses(first, nodes, weights, kinds, settings), source, grouping, labels, settings)
        keys, solved, failures, build = together.keys, list(together.solved()), together.failures, together.fit

    parts = [keys] if len(by_names) == 1 else list(zip(*keys, strict=True))
    columns = {
        name: list(part) if len(nodes) == 1 else [v for v in part for _ in nodes]
        for name, part in zip(by_names, parts, strict=True)
    }
    if is_bound or not by_names:
        columns["response_" if "response" in columns else "response"] = [node.label for node in nodes] * len(keys)
    return Fits(columns, solved, failures, functools.lru_cache(64)(build), parsed.intercept, threads)
