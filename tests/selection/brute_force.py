"""Every subset's rank and RSS in rational arithmetic, and the rows that a search should therefore give."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

_PERFECT = 1e-60  # stands for an RSS of 0


class Subset(NamedTuple):
    size: int
    rss: Fraction


class Row(NamedTuple):
    terms: list
    size: int
    rss: float


def _columns(data, term):
    """Every indicator of a term, which with its margins spans what any coding does."""
    columns = [np.ones(len(data["y"]))]
    for name in term.split(":"):
        own = [data[name]]
        if data[name].dtype.kind == "U":
            own = [data[name] == level for level in np.unique(data[name])]
        columns = [a * b for a, b in itertools.product(columns, own)]
    return columns


def _whole_numbers(column, root_weights):
    """The weighted column, times the least scale that makes it whole; and that scale."""
    exact = [Fraction(float(x)) * int(root) for x, root in zip(column, root_weights, strict=True)]
    scale = math.lcm(*(x.denominator for x in exact))
    return [int(x * scale) for x in exact], scale


def _project(gram, divisor, rank, width):
    """Fraction-free elimination of the first columns: the true matrix is gram / divisor."""
    for _ in range(width):
        pivot = gram[0, 0]
        if pivot != 0:
            gram = (gram * pivot - np.outer(gram[0], gram[0])) // divisor
            divisor = pivot
            rank += 1
        gram = gram[1:, 1:]
    return gram, divisor, rank


def every_subset(data, terms, intercept=True, weighted=False):
    """{terms: Subset} for each subset that has the margins of its interactions."""
    ones = np.ones(len(data["y"]))
    root_weights = np.sqrt(data["w"]) if weighted else ones
    blocks = [_columns(data, term) for term in terms]
    columns = [ones] if intercept else []
    columns += itertools.chain(*blocks, [data["y"]])
    rows, scales = zip(*(_whole_numbers(column, root_weights) for column in columns), strict=True)
    whole = np.array(rows, object)
    found = {}

    def visit(k, chosen, gram, divisor, rank):
        if k == len(terms):
            found[chosen] = Subset(rank - intercept, Fraction(gram[0, 0], divisor * scales[-1] ** 2))
            return
        width = len(blocks[k])
        visit(k + 1, chosen, gram[width:, width:], divisor, rank)
        if ":" not in terms[k] or set(terms[k].split(":")) <= set(chosen):
            visit(k + 1, (*chosen, terms[k]), *_project(gram, divisor, rank, width))

    visit(0, (), *_project(whole @ whole.T, 1, 0, int(intercept)))
    return found


def score(criterion, subset, n, intercept, full, n_candidates=None):
    """Lower is better. A perfect fit counts as a tiny RSS."""
    k = subset.size + intercept
    rss = max(float(subset.rss), _PERFECT)
    if criterion is None:
        return rss
    if k >= n or (criterion == "aicc" and k >= n - 2):
        return math.inf
    if criterion == "cp":
        variance = max(float(full.rss), _PERFECT) / (n - full.size - intercept)
        return rss / variance + 2 * k
    if criterion == "adj_r2":
        return rss / (n - k)
    if criterion == "aic":
        return n * math.log(rss) + 2 * k
    if criterion == "aicc":
        return n * math.log(rss) + 2 * (k + 1) * n / (n - k - 2)
    bic = n * math.log(rss) + k * math.log(n)
    if criterion == "ebic":
        return bic + 2 * subset.size * math.log(n_candidates)
    return bic


def has_idle_term(subsets, model, kept=()):
    for gone in set(model) - set(kept):
        smaller = tuple(term for term in model if term != gone)
        if smaller in subsets and subsets[smaller].size == subsets[model].size:
            return True
    return False


def best_models(
    subsets,
    terms,
    n,
    intercept,
    n_candidates,
    criterion=None,
    n_best=1,
    keep=(),
    min_size=None,
    max_size=99,
    max_terms=99,
):
    """The Rows that a search should give."""
    kept = set(keep)
    for term in keep:
        kept.update(term.split(":"))
    full = subsets[tuple(terms)]
    if min_size is None:
        min_size = min(1, full.size, max_size) if criterion is None else 0

    lists = {}
    for model, subset in subsets.items():
        is_allowed = kept <= set(model) and min_size <= subset.size <= max_size and len(model) <= max_terms
        value = score(criterion, subset, n, intercept, full, n_candidates)
        if is_allowed and value < math.inf and not has_idle_term(subsets, model, kept):
            order = (value, subset.size, [term not in model for term in terms])
            row = Row(list(model), subset.size, float(subset.rss))
            lists.setdefault(subset.size if criterion is None else 0, []).append((order, row))

    rows = []
    for _, ranked in sorted(lists.items()):
        rows += [row for _, row in sorted(ranked)[:n_best]]
    return rows
