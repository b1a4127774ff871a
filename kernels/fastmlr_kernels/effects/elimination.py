"""The equations for the other factors' effects, once the main factor is eliminated.

With M = the residual maker of the main factor and E = the other factors' indicators, their matrix is the Schur
complement S = E'WME. Each kernel takes the main levels [first, stop), so that threads can share the work.
"""

from typing import NamedTuple

from ..codegen.memory import new_arena, release, row_address, zero_cube, zero_ints, zero_vector
from ..codegen.simd import LANES, constant, padded_steps
from ..codegen.tracing import INT64, Array, Value, Variable, loop, multiply_add, routine, when
from ..doubled import Pair, add, divide, exact_sum, multiply, negate
from ..identifiers import Codes, codes
from ..jit import INT, Floats, Floats2, Floats3, Ints, floats, inlined, ints, kernel, record
from .links import Links, weight_of
from .sums import WEIGHT


class Trial(NamedTuple):
    """Some effects of the other factors, and what follows from them. All but the first are results."""

    others: Floats2  # (other levels, padded)
    main: Floats2  # (main levels, padded): the best effects of the main factor, given those
    fitted: Floats3  # (other levels, 2, padded): E'W times the effects of all the factors
    explained: Floats3  # (padded, 2, padded): the main levels' sums' @ main, on and below the diagonal


def _other_level(others: Array, k: Value, f: Value) -> Value:
    return others[k, f].convert("sext", INT64)


def _doubled_weight(weights: Array, k: Value) -> Pair:
    return weights[k, 0].broadcast(LANES), weights[k, 1].broadcast(LANES)


class _DoubledVariable:
    def __init__(self, initial: Pair) -> None:
        self._high = Variable(initial[0])
        self._low = Variable(initial[1])

    @property
    def value(self) -> Pair:
        return self._high.value, self._low.value

    def set(self, number: Pair) -> None:
        self._high.value = number[0]
        self._low.value = number[1]

    def add_plain(self, number: Value) -> None:
        self._high.value, lost = exact_sum(self._high.value, number)
        self._low.value += lost


@routine()
def _fit_level(
    link_arrays: tuple[Array, Array], span: tuple[Value, Value], sums: Array, level: Value, others: Array, out: Array
) -> None:
    """out[0] = the doubled mean, over the level's links, of its columns less the other factors' effects."""
    linked, weights = link_arrays
    start, n_links = span
    level_weight = sums[level, 0, WEIGHT].broadcast(LANES), sums[level, 1, WEIGHT].broadcast(LANES)
    for step in padded_steps(sums.shape[2]):
        rest = _DoubledVariable((step.load(sums.at(level, 0, 0)), step.load(sums.at(level, 1, 0))))
        with loop(n_links) as k, loop(linked.shape[1]) as f:
            effect = -step.load(others.at(_other_level(linked, start + k, f), 0))
            with when(weights.shape[0] > 0):
                rest.set(add(rest.value, multiply(_doubled_weight(weights, start + k), (effect, constant(0.0)))))
            with when(weights.shape[0].equals(0)):
                rest.add_plain(effect)
        mean = divide(exact_sum(*rest.value), exact_sum(*level_weight))
        step.store(out.at(0, 0, 0), mean[0])
        step.store(out.at(0, 1, 0), mean[1])


@routine()
def _add_fitted(
    link_arrays: tuple[Array, Array], span: tuple[Value, Value], mean: Array, others: Array, fitted: Array
) -> None:
    """For each of a main level's links, fitted[its other levels] += its weight * all its effects."""
    linked, weights = link_arrays
    start, n_links = span
    for step in padded_steps(others.shape[1]):
        own = step.load(mean.at(0, 0, 0)), step.load(mean.at(0, 1, 0))
        with loop(n_links) as k:
            total = _DoubledVariable(own)
            with loop(linked.shape[1]) as f:
                total.add_plain(step.load(others.at(_other_level(linked, start + k, f), 0)))
            with when(weights.shape[0] > 0):
                total.set(multiply(_doubled_weight(weights, start + k), total.value))
            with loop(linked.shape[1]) as f:
                other = _other_level(linked, start + k, f)
                high, low = add((step.load(fitted.at(other, 0, 0)), step.load(fitted.at(other, 1, 0))), total.value)
                step.store(fitted.at(other, 0, 0), high)
                step.store(fitted.at(other, 1, 0), low)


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
        _fit_level(link_arrays, span, sums, level, trial.others, mean)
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
            effect[0, 0, j] = trial.others[level, j]
            own = sums[level, 0, j], sums[level, 1, j]
            fitted[level, 0, j], fitted[level, 1, j] = add(own, negate((fitted[level, 0, j], fitted[level, 1, j])))
        _add_outer_product(trial.explained, sums, level, effect, 0, width)
        _add_outer_product(trial.explained, effect, 0, fitted, level, width)
    release(arena)


@routine()
def _multiply_level(
    link_arrays: tuple[Array, Array], span: tuple[Value, Value], share: Value, vectors: Array, out: Array, means: Value
) -> None:
    linked, weights = link_arrays
    start, n_links = span

    def weight_and_total(k: Value) -> tuple[Value, Value]:
        weight = Variable(1.0)
        with when(weights.shape[0] > 0):
            weight.value = weights[start + k, 0]
        total = Variable(constant(0.0))
        with loop(linked.shape[1]) as f:
            total.value += step.load(vectors.at(_other_level(linked, start + k, f), 0))
        return weight.value.broadcast(LANES), total.value

    for step in padded_steps(vectors.shape[1]):
        weighted = Variable(constant(0.0))
        with loop(n_links) as k:
            weighted.value = multiply_add(*weight_and_total(k), weighted.value)
        mean = weighted.value * share
        step.store(means, mean)
        with loop(n_links) as k:
            weight, total = weight_and_total(k)
            deviation = weight * (total - mean)
            with loop(linked.shape[1]) as f:
                target = out.at(_other_level(linked, start + k, f), 0)
                step.store(target, step.load(target) + deviation)


@kernel(record(Links), floats(1), INT, INT, floats(2), floats(2), floats(2))
def multiply_by_complement(
    links: Links, shares: Floats, first: int, stop: int, vectors: Floats, out: Floats, means: Floats
) -> None:
    """out += S @ vectors, both (other levels, padded), where shares = 1 / each main level's weight.

    means[level] = the level's mean of E @ vectors, if `means` has more than one row. O(links x factors x padded).
    """
    for level in range(first, stop):
        span = links.starts[level], links.starts[level + 1] - links.starts[level]
        row = row_address(means, min(level, len(means) - 1))
        _multiply_level((links.others, links.weights), span, shares[level], vectors, out, row)


@inlined
def _gather_level(links: Links, level: int, weights: Floats, present: Ints) -> int:
    """List the other levels that a main level meets, and add the weight of each. Returns how many there are."""
    count = 0
    for k in range(links.starts[level], links.starts[level + 1]):
        for f in range(links.others.shape[1]):
            other = links.others[k, f]
            present[count] = other
            count += weights[other] == 0
            weights[other] += weight_of(links, k)
    return count


@kernel(record(Links), floats(1), INT, INT, floats(2))
def form_complement(links: Links, shares: Floats, first: int, stop: int, out: Floats) -> None:
    """out + out.T += S, off the diagonal, where `out` is square; or if it has one row, out[0] += the diagonal of S.

    O(the sum over main levels of the square of how many other levels each meets), or O(links) for the diagonal.
    """
    arena = new_arena()
    weights = zero_vector(arena, out.shape[1])
    present = zero_ints(arena, out.shape[1] + 1)
    for level in range(first, stop):
        count = _gather_level(links, level, weights, present)
        if len(out) > 1:
            for k in range(links.starts[level], links.starts[level + 1]):
                for f in range(1, links.others.shape[1]):
                    for g in range(f):
                        out[links.others[k, f], links.others[k, g]] += weight_of(links, k)
        for i in range(count):
            weight = weights[present[i]]
            share = weight * shares[level]
            if len(out) == 1:
                out[0, present[i]] += weight * (1 - share)
                continue
            row = out[present[i]]
            row[present[i]] += weight * (1 - share)
            for k in range(i):
                row[present[k]] -= share * weights[present[k]]
        for i in range(count):
            weights[present[i]] = 0.0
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
