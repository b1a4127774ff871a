"""The equations for the other factors' effects, once the main factor is eliminated.

With M = the residual maker of the main factor and E = the other factors' indicators, their matrix is the Schur
complement S = E'WME. Each kernel takes the main levels [first, stop), so that threads can share the work.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..codegen.memory import new_arena, release, zero_cube, zero_ints, zero_vector
from ..codegen.simd import LANES, padded_steps
from ..codegen.tracing import Array, Value, Variable, larger, loop, routine, smaller, when, where
from ..codegen.values import as_value
from ..doubled import add, divide, exact_sum, multiply, negate
from ..identifiers import Codes, codes
from ..jit import INT, Floats, Floats2, Floats3, Ints, floats, inlined, ints, kernel, record
from .links import Links, weight_of
from .sums import WEIGHT
from .tables import (
    Group,
    RunningGroup,
    add_to_level,
    doubled_plus,
    groups,
    level_at,
    load_group,
    plus,
    store_group,
    zero_group,
)


class Trial(NamedTuple):
    """Some effects of the other factors, and what follows from them. All but the first are results."""

    others: Floats2  # (other levels, padded); or with no rows, if they are all 0
    main: Floats2  # (main levels, padded): the best effects of the main factor, given those
    fitted: Floats3  # (other levels, 2, padded): E'W times the effects of all the factors
    explained: Floats3  # (padded, 2, padded): the main levels' sums' @ main, on and below the diagonal


def _weighted(weights: Array, k: Value, high: Group, low: Group) -> tuple[Group, Group]:
    weight = weights[k, 0].broadcast(LANES), weights[k, 1].broadcast(LANES)
    products = [multiply(weight, number) for number in zip(high, low, strict=True)]
    return [part for part, _ in products], [part for _, part in products]


def _links_of(span: tuple[Value, Value]) -> Iterator[Value]:
    start, n_links = span
    with loop(n_links) as k:
        yield start + k


def _other_levels(linked: Array, k: Value, n_factors: int | None = None) -> Iterator[Value]:
    """Those of link k. The loop is unrolled if their number is given."""
    if n_factors is not None:
        yield from (level_at(linked, k, f) for f in range(n_factors))
        return
    with loop(linked.shape[1]) as f:
        yield level_at(linked, k, f)


@routine()
def _fit_level(
    link_arrays: tuple[Array, Array], span: tuple[Value, Value], sums: Array, level: Value, others: Array, out: Array
) -> None:
    """out[0] = the doubled mean, over the level's links, of its columns less the other factors' effects."""
    linked, weights = link_arrays
    level_weight = exact_sum(sums[level, 0, WEIGHT], sums[level, 1, WEIGHT])
    high_share, low_share = divide((as_value(1.0), as_value(0.0)), level_weight)
    share = high_share.broadcast(LANES), low_share.broadcast(LANES)
    for column in groups(sums.shape[2]):
        high = RunningGroup(load_group(sums.at(level, 0, column)))
        low = RunningGroup(load_group(sums.at(level, 1, column)))
        for k in _links_of(span):
            for other in _other_levels(linked, k):
                effect = [-vector for vector in load_group(others.at(other, column))]
                with when(weights.shape[0] > 0):
                    more, rest = _weighted(weights, k, effect, zero_group())
                    high.value, low.value = doubled_plus(high.value, plus(low.value, rest), more)
                with when(weights.shape[0].equals(0)):
                    high.value, low.value = doubled_plus(high.value, low.value, effect)
        means = [multiply(share, exact_sum(*total)) for total in zip(high.value, low.value, strict=True)]
        means = [exact_sum(*mean) for mean in means]
        store_group(out.at(0, 0, column), [part for part, _ in means])
        store_group(out.at(0, 1, column), [part for _, part in means])


@routine()
def _add_fitted(
    link_arrays: tuple[Array, Array], span: tuple[Value, Value], mean: Array, others: Array, fitted: Array
) -> None:
    """For each of a main level's links, fitted[its other levels] += its weight * all its effects."""
    linked, weights = link_arrays
    for column in groups(fitted.shape[2]):
        for k in _links_of(span):
            high = RunningGroup(load_group(mean.at(0, 0, column)))
            low = RunningGroup(load_group(mean.at(0, 1, column)))
            with when(others.shape[0] > 0):
                for other in _other_levels(linked, k):
                    high.value, low.value = doubled_plus(high.value, low.value, load_group(others.at(other, column)))
            with when(weights.shape[0] > 0):
                high.value, low.value = _weighted(weights, k, high.value, low.value)
            for other in _other_levels(linked, k):
                add_to_level(fitted, other, column, high.value, low.value)


@routine()
def _add_outer_product(total: Array, left: Array, i: Value, right: Array, k: Value, width: Value) -> None:
    """total[j, :, : j + 1] += left[i, :, j] * right[k, :, : j + 1] for each j below `width`, all doubled."""
    with loop(width - (WEIGHT + 1)) as count:
        j = count + (WEIGHT + 1)
        times = left[i, 0, j].broadcast(LANES), left[i, 1, j].broadcast(LANES)
        with when(left[i, 0, j].differs(0.0)):  # most levels lack most indicators
            for step in padded_steps(j + 1):
                term = multiply(times, (step.load(right.at(k, 0, 0)), step.load(right.at(k, 1, 0))))
                high, low = add((step.load(total.at(j, 0, 0)), step.load(total.at(j, 1, 0))), term)
                step.store(total.at(j, 0, 0), high)
                step.store(total.at(j, 1, 0), low)


@kernel(record(Links), floats(3), INT, INT, INT, record(Trial))
def try_effects(links: Links, sums: Floats, width: int, first: int, stop: int, trial: Trial) -> None:
    """Add these main levels' part to the results of the trial, in doubled precision.

    `sums` are the main levels', and have `width` columns before their padding. With one factor, the links are
    empty. O(links x factors x width + levels x width²).
    """
    arena = new_arena()
    mean = zero_cube(arena, 1, 2, sums.shape[2])
    link_arrays = links.others, links.weights
    for level in range(first, stop):
        span = 0, 0
        if len(links.starts):
            span = links.starts[level], links.starts[level + 1] - links.starts[level]
        _fit_level(link_arrays, span if len(trial.others) else (0, 0), sums, level, trial.others, mean)
        _add_fitted(link_arrays, span, mean, trial.others, trial.fitted)
        _add_outer_product(trial.explained, sums, level, mean, 0, width)
        for j in range(width):
            trial.main[level, j] = mean[0, 0, j]
    release(arena)


@kernel(floats(3), INT, record(Trial))
def finish_trial(sums: Floats, width: int, trial: Trial) -> None:
    """Turn trial.fitted into the residual r = sums - fitted, where `sums` are the other levels'.

    Add sums' @ others + others' @ r to trial.explained, which is then Z'WZ less the cross-product of Z less its
    effects. That is so whether or not the effects are the best. O(other levels x width²).
    """
    arena = new_arena()
    effect = zero_cube(arena, 1, 2, sums.shape[2])
    fitted = trial.fitted
    for level in range(len(sums)):
        for j in range(width):
            effect[0, 0, j] = trial.others[level, j] if len(trial.others) else 0.0
            own = sums[level, 0, j], sums[level, 1, j]
            fitted[level, 0, j], fitted[level, 1, j] = add(own, negate((fitted[level, 0, j], fitted[level, 1, j])))
        _add_outer_product(trial.explained, sums, level, effect, 0, width)
        _add_outer_product(trial.explained, effect, 0, fitted, level, width)
    release(arena)


@routine()
def _multiply_level(
    link_arrays: tuple[Array, Array],
    span: tuple[Value, Value],
    share: Value,
    vectors: Array,
    out: Array,
    means: tuple[Array, Value],
) -> None:
    linked, weights = link_arrays

    def total_of(k: Value, n_factors: int | None) -> Group:
        total = RunningGroup([-vector for vector in zero_group()])  # adding to -0.0 is no operation
        for other in _other_levels(linked, k, n_factors):
            total.value = plus(total.value, load_group(vectors.at(other, column)))
        return total.value

    def weighted(k: Value, group: Group, n_factors: int | None) -> Group:
        if n_factors is not None:
            return group
        weight = Variable(1.0)
        with when(weights.shape[0] > 0):
            weight.value = weights[k, 0]
        return [weight.value * vector for vector in group]

    # The usual cases, of two or three factors in all and no weights, have loops of their own.
    case = where((weights.shape[0] > 0) | (linked.shape[1] > 2), 0, linked.shape[1])
    for column in groups(vectors.shape[1]):
        for n_factors in 1, 2, None:
            with when(case.equals(n_factors or 0)):
                sums = RunningGroup(zero_group())
                for k in _links_of(span):
                    sums.value = plus(sums.value, weighted(k, total_of(k, n_factors), n_factors))
                mean = [share * vector for vector in sums.value]
                store_group(means[0].at(means[1], column), mean)
                for k in _links_of(span):
                    deviation = weighted(k, plus(total_of(k, n_factors), [-vector for vector in mean]), n_factors)
                    for other in _other_levels(linked, k, n_factors):
                        target = out.at(other, column)
                        store_group(target, plus(load_group(target), deviation))


@kernel(record(Links), floats(1), INT, INT, floats(2), floats(2), floats(2))
def multiply_by_complement(
    links: Links, shares: Floats, first: int, stop: int, vectors: Floats, out: Floats, means: Floats
) -> None:
    """out += S @ vectors, both (other levels, padded), where shares = 1 / each main level's weight.

    means[level] = the level's mean of E @ vectors, if `means` has more than one row. O(links x factors x padded).
    """
    for level in range(first, stop):
        span = links.starts[level], links.starts[level + 1] - links.starts[level]
        row = min(level, len(means) - 1)
        _multiply_level((links.others, links.weights), span, shares[level], vectors, out, (means, row))


@routine(INT)
def _gather_level(link_arrays: tuple[Array, Array], span: tuple[Value, Value], weights: Array, present: Array) -> Value:
    """List the other levels that a main level meets, and add the weight of each. Returns how many there are."""
    linked, link_weights = link_arrays
    count = Variable(0)
    with loop(linked.shape[1]) as f:
        for k in _links_of(span):
            weight = Variable(1.0)
            with when(link_weights.shape[0] > 0):
                weight.value = link_weights[k, 0]
            other = level_at(linked, k, f)
            before = weights[other]
            present[count.value] = other
            count.value += where(before.equals(0.0), 1, 0)
            weights[other] = before + weight.value
    return count.value


class _Meetings(NamedTuple):
    """The other levels that some main levels each meet alike."""

    levels: Any
    weights: Any  # side by side
    n_levels: Any
    share: Any
    n_alike: Any  # main levels


@routine()
def _add_meetings(met: _Meetings, out: Array) -> None:
    """Their part of S, or of its diagonal if `out` has one row."""
    is_square = out.shape[0] > 1
    with loop(met.n_levels) as i:
        row = met.levels[i]
        share = met.weights[i] * met.share
        out[where(is_square, row, 0), row] += met.n_alike.to_float() * met.weights[i] * (1.0 - share)
        times = met.n_alike.to_float() * share
        with loop(where(is_square, i, 0)) as k:
            other = met.levels[k]
            out[smaller(row, other), larger(row, other)] -= times * met.weights[k]


@inlined
def _are_met_alike(met: _Meetings, weights: Floats, count: int, share: float) -> bool:
    if count != met.n_levels or share != met.share:
        return False
    for i in range(count):  # noqa: SIM110 (Numba has no all())
        if weights[met.levels[i]] != met.weights[i]:
            return False
    return True


@kernel(record(Links), floats(1), INT, INT, floats(2))
def form_complement(links: Links, shares: Floats, first: int, stop: int, out: Floats) -> None:
    """out += the upper triangle of S, where `out` is square; or if it has one row, out[0] += the diagonal of S.

    O(the sum over main levels of the square of how many other levels each meets), or O(links) for the diagonal.
    Consecutive levels that meet the same ones, as in a balanced panel, count as one.
    """
    arena = new_arena()
    weights = zero_vector(arena, out.shape[1])
    present = zero_ints(arena, out.shape[1] + 1)
    met_levels = zero_ints(arena, out.shape[1])
    met_weights = zero_vector(arena, out.shape[1])
    n_met = 0
    share = 0.0
    n_alike = 0
    for level in range(first, stop):
        span = links.starts[level], links.starts[level + 1] - links.starts[level]
        count = _gather_level((links.others, links.weights), span, weights, present)
        if len(out) > 1 and links.others.shape[1] > 1:
            for k in range(links.starts[level], links.starts[level + 1]):
                for f in range(1, links.others.shape[1]):
                    for g in range(f):
                        out[links.others[k, g], links.others[k, f]] += weight_of(links, k)

        met = _Meetings(met_levels, met_weights, n_met, share, n_alike)
        if not _are_met_alike(met, weights, count, shares[level]):
            _add_meetings(met, out)
            for i in range(count):
                met_levels[i] = present[i]
                met_weights[i] = weights[present[i]]
            n_met = count
            share = shares[level]
            n_alike = 0
        n_alike += 1
        for i in range(count):
            weights[np.uint64(present[i])] = 0.0
    _add_meetings(_Meetings(met_levels, met_weights, n_met, share, n_alike), out)
    release(arena)


@inlined
def _pull(links: Links, level: int, row: Floats) -> float:
    """row @ the level's weight in each other level."""
    total = 0.0
    for k in range(links.starts[level], links.starts[level + 1]):
        for f in range(links.others.shape[1]):
            total += weight_of(links, k) * row[links.others[k, f]]
    return total


@kernel(record(Links), floats(1), floats(2), ints(1), codes(2), floats(1))
def unit_variances(links: Links, shares: Floats, inverse: Floats, main: Ints, others: Codes, out: Floats) -> None:
    """out[i] = d' inv(D'WD) d, for the row d with these levels, where `inverse` is that of S.

    It is share + (e - c)' inverse (e - c), where c is the main level's mean of e. O(m) a row and O(m²) for each
    run of one main level, which has m links.
    """
    of_mean = 0.0
    for i in range(len(out)):
        level = main[i]
        share = shares[level]
        if i == 0 or level != main[i - 1]:
            of_mean = 0.0
            for k in range(links.starts[level], links.starts[level + 1]):
                for other in links.others[k]:
                    of_mean += weight_of(links, k) * _pull(links, level, inverse[other]) * share * share
        out[i] = share + of_mean
        for other in others[i]:
            out[i] -= 2 * share * _pull(links, level, inverse[other])
            for second in others[i]:
                out[i] += inverse[other, second]
