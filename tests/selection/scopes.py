"""Random scopes to search."""

import numpy as np

KINDS = ["plain", "factors", "interactions", "dependent", "ill-conditioned", "nearly perfect", "perfect", "wide"]
_NOISE = {"nearly perfect": 1e-6, "perfect": 0}
_PAIRS = ["x0 g", "g h", "x0 x1", "x1 h", "x0 x2"]


def _ill_conditioned(rng, n, p, is_graded):
    left = np.linalg.qr(rng.normal(size=(n, p)))[0]
    right = np.linalg.qr(rng.normal(size=(p, p)))[0]
    smallest = 10.0 ** -rng.integers(3, 11)
    singular_values = np.geomspace(1, smallest, p) if is_graded else np.r_[np.ones(p - 1), smallest]
    return left * singular_values @ right


def _numbers(rng, seed, kind):
    n = 40
    p = 8
    if kind == "wide":
        n = 7
        p = 9
    elif kind in ("factors", "interactions"):
        p = 4
    X = rng.integers(-20, 20, (n, p)) + rng.integers(-20, 20, (n, 1)) * rng.integers(2)
    if kind == "dependent" or (kind == "wide" and seed % 2 == 1):
        for j in rng.choice(p, rng.integers(1, 4), replace=False):
            X[:, j] = X[:, rng.choice(p, 2)] @ rng.integers(-1, 3, 2) + rng.integers(2)
    if kind == "ill-conditioned":
        return _ill_conditioned(rng, n, p, is_graded=seed % 2 == 1)
    return X


def random_scope(seed, kind):
    """(data, terms). Whole numbers make every dependency exact."""
    rng = np.random.default_rng(seed)
    X = _numbers(rng, seed, kind)
    n, p = X.shape
    signal = X @ (rng.integers(-3, 4, p) * (rng.random(p) < 0.5))
    spread = signal.std() if signal.std() > 0 else 1
    noise = _NOISE.get(kind, rng.choice([0.1, 1, 5])) * spread
    data = {f"x{j}": X[:, j] for j in range(p)}
    terms = list(data)
    data["y"] = signal + noise * rng.normal(size=n)
    data["w"] = 4 ** rng.integers(3, size=n)

    if kind in ("factors", "interactions") or (kind == "wide" and seed % 3 == 0):
        for name, n_levels in zip("ghk", rng.integers(2, 6, 3), strict=True):
            data[name] = rng.choice(list("abcde")[:n_levels], n)
        if seed % 3 == 0:
            data["k"] = np.where(data["g"] < "b", "p", "q")
        data["y"] = data["y"] + noise * (data["g"] == "a") * (1 + data["x0"] / 10)
        terms = [str(term) for term in rng.permutation([*terms[:6], "g", "h", "k"])]
    if kind == "interactions":
        for pair in rng.choice(_PAIRS, 3, replace=False):
            terms.append(":".join(sorted(pair.split(), key=terms.index)))
    return data, terms


def formula_of(terms, intercept=True):
    return f"y ~ {int(intercept)} + {' + '.join(terms)}"


def noise(p, n=300, seed=0):
    """(X, y): correlated columns, and a response that has nothing to do with them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X, rng.normal(size=n)


def sparse_signal(n, p, k, rho, seed=0):
    """(X, y): correlations of rho^|i - j|, k evenly spaced coefficients of 1, and as much noise as signal."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    signal = X[:, np.linspace(0, p - 1, k).astype(int)].sum(axis=1)
    return X, signal + signal.std() * rng.standard_normal(n)
