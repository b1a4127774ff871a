"""Every subset's rank and RSS in rational arithmetic, and random scopes to try it on."""

import math
from fractions import Fraction

import numpy as np


def random_scope(seed, kind):
    """(data, terms). Whole numbers make every dependency exact."""
    rng = np.random.default_rng(seed)
    n, p = (7, 9) if kind == "wide" else (40, 4 if kind in ("factors", "interactions") else 8)
    X = rng.integers(-20, 20, (n, p)) + rng.integers(-20, 20, (n, 1)) * rng.integers(2)
    if kind == "dependent" or (kind == "wide" and seed % 2):
        for j in rng.choice(p, rng.integers(1, 4), replace=False):
            X[:, j] = X[:, rng.choice(p, 2)] @ rng.integers(-1, 3, 2) + rng.integers(2)
    if kind == "ill-conditioned":
        left, right = np.linalg.qr(rng.normal(size=(n, p)))[0], np.linalg.qr(rng.normal(size=(p, p)))[0]
        smallest = 10.0 ** -rng.integers(3, 11)
        X = left * (np.geomspace(1, smallest, p) if seed % 2 else np.r_[np.ones(p - 1), smallest]) @ right
    signal = X @ (rng.integers(-3, 4, p) * (rng.random(p) < 0.5))
    noise = {"nearly perfect": 1e-6, "perfect": 0}.get(kind, rng.choice([0.1, 1, 5])) * (signal.std() or 1)
    data = {f"x{j}": X[:, j] for j in range(p)} | {
        "y": signal + noise * rng.normal(size=n),
        "w": 4 ** rng.integers(3, size=n),
    }
    terms = [f"x{j}" for j in range(p)]
    if kind in ("factors", "interactions") or (kind == "wide" and seed % 3 == 0):
        data |= {
            name: rng.choice(list("abcde")[:count], n) for name, count in zip("ghk", rng.integers(2, 6, 3), strict=True)
        }
        data["k"] = np.where(data["g"] < "b", "p", "q") if seed % 3 == 0 else data["k"]
        data["y"] = data["y"] + noise * (data["g"] == "a") * (1 + data["x0"] / 10)
        terms = list(rng.permutation([*terms[:6], "g", "h", "k"]))
    if kind == "interactions":
        order = {term: place for place, term in enumerate(terms)}
        pairs = rng.choice(["x0 g", "g h", "x0 x1", "x1 h", "x0 x2"], 3, replace=False)
        terms += [":".join(sorted(pair.split(), key=order.get)) for pair in pairs]
    return data, [str(term) for term in terms]


def _columns(data, term):
    """Every indicator of a term, which with its margins spans what any coding does."""
    columns = [np.ones(len(data["y"]))]
    for name in term.split(":"):
        own = [data[name] == level for level in np.unique(data[name])] if data[name].dtype.kind == "U" else [data[name]]
        columns = [a * b for a in columns for b in own]
    return columns


def every_subset(data, terms, intercept=True, weighted=False):
    """{terms: (size, rss)} for each subset that has the margins of its interactions."""
    blocks = [[np.ones(len(data["y"]))] * intercept] + [_columns(data, term) for term in terms]
    roots = np.sqrt(data["w"]).astype(int).tolist() if weighted else [1] * len(data["y"])
    exact = [
        [Fraction(float(x)) * r for x, r in zip(column, roots, strict=True)]
        for block in [*blocks, [data["y"]]]
        for column in block
    ]
    scales = [math.lcm(*(x.denominator for x in column)) for column in exact]
    whole = np.array([[int(x * scale) for x in column] for column, scale in zip(exact, scales, strict=True)], object)

    def project(gram, divisor, rank, width):
        """Fraction-free elimination of the first columns: the true matrix is gram / divisor."""
        for _ in range(width):
            if pivot := gram[0, 0]:
                gram, divisor, rank = (gram * pivot - np.outer(gram[0], gram[0])) // divisor, pivot, rank + 1
            gram = gram[1:, 1:]
        return gram, divisor, rank

    found = {}

    def visit(k, chosen, gram, divisor, rank):
        if k == len(terms):
            found[chosen] = rank - intercept, Fraction(gram[0, 0], divisor * scales[-1] ** 2)
            return
        width = len(blocks[k + 1])
        visit(k + 1, chosen, gram[width:, width:], divisor, rank)
        if ":" not in terms[k] or set(terms[k].split(":")) <= set(chosen):
            visit(k + 1, (*chosen, terms[k]), *project(gram, divisor, rank, width))

    visit(0, (), *project(whole @ whole.T, 1, 0, int(intercept)))
    return found


def score(criterion, size, rss, n, intercept, full):
    """Lower is better. A perfect fit counts as a tiny RSS."""
    k, rss = size + intercept, float(rss) or 1e-60
    if criterion is None:
        return rss
    if k >= n - 2 * (criterion == "aicc"):
        return math.inf
    if criterion == "cp":
        return rss / ((float(full[1]) or 1e-60) / (n - full[0] - intercept)) + 2 * k
    if criterion == "adj_r2":
        return rss / (n - k)
    penalty = {"aic": 2 * k, "bic": k * math.log(n), "aicc": 2 * (k + 1) * n / max(n - k - 2, 1)}[criterion]
    return n * math.log(rss) + penalty


def best_models(
    subsets, terms, n, intercept, criterion=None, n_best=1, keep=(), min_size=None, max_size=99, max_terms=99
):
    """The rows that a search should give, as (terms, size, rss)."""
    kept, full = {part for term in keep for part in (term, *term.split(":"))}, subsets[tuple(terms)]
    least = min(int(criterion is None), full[0], max_size) if min_size is None else min_size
    rows = []
    for model, (size, rss) in subsets.items():
        smaller = (tuple(term for term in model if term != gone) for gone in set(model) - kept)
        has_idle_term = any(subsets.get(other, [-1])[0] == size for other in smaller)
        value = score(criterion, size, rss, n, intercept, full)
        if (
            kept <= set(model)
            and least <= size <= max_size
            and len(model) <= max_terms
            and not has_idle_term
            and value < math.inf
        ):
            order = 0 if criterion else size, value, size, [term not in model for term in terms]
            rows.append((order, list(model), size, float(rss)))
    rows.sort()
    return [row[1:] for k, row in enumerate(rows) if k < n_best or rows[k - n_best][0][0] != row[0][0]]
