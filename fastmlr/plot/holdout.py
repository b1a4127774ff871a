"""`lift`: actual against expected, from the lowest predictions to the highest."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmlr.answers.scored_rows import ScoredRows
from fastmlr.errors import require_count
from fastmlr.model.fit import Fit, model_of
from fastmlr.plot.canvas import LINE, POINTS, footnote, legend, name, panels_or, short
from fastmlr_kernels.jit import Floats


def _band_means(predicted: Floats, actual: Floats, weights: Floats, n_bands: int) -> tuple[Floats, Floats]:
    """Bands hold equal weight, as nearly as they can while equal predictions stay together."""
    distinct, which = np.unique(predicted, return_inverse=True)
    sizes = np.bincount(which, weights)
    bands = ((sizes.cumsum() - sizes / 2) * n_bands / sizes.sum()).astype(np.int64).clip(max=n_bands - 1)
    band_sizes = np.bincount(bands, sizes)
    filled = band_sizes > 0
    expected = np.bincount(bands, sizes * distinct)[filled] / band_sizes[filled]
    observed = np.bincount(bands[which], weights * actual)[filled] / band_sizes[filled]
    return expected, observed


def lift(
    fit: Fit,
    new: Any,
    *,
    bands: int = 10,
    scale: str | None = None,
    where: str | None = None,
    weights: Any = None,
    unseen: str = "null",
    ax: Axes | None = None,
) -> Figure:
    """Plot the mean actual and predicted responses of other rows, in bands of equal weight by prediction.

    Args:
        fit: The model.
        new: As for `evaluate`. Three numbers are held for each of its rows.
        bands: How many. Equal predictions stay together, so there may be fewer.
        scale, where, weights, unseen: As for `evaluate`.
        ax: Draw on these axes.

    Returns:
        A matplotlib Figure. A footnote counts the rows that could not be scored.

    Raises:
        DataError: If a column is absent, or no row can be scored.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv", where="vehicle_age < 8")
        >>> figure = fm.plot.lift(fit, "examples/motor.csv", where="vehicle_age >= 8", scale="mean")
        >>> figure.axes[0].get_ylabel()
        'Mean claim_cost'
    """
    require_count("bands", bands)
    rows = ScoredRows(
        model_of(fit, "plot.lift", takes_effects=True), new, scale, where=where, weights=weights, unseen=unseen
    )
    parts = rows.map(lambda scored: np.array([scored.predicted, scored.actual, scored.weights]))
    predicted, actual, row_weights = np.concatenate(parts, axis=1)
    expected, observed = _band_means(predicted, actual, row_weights, min(bands, len(predicted)))

    figure, (axes,) = panels_or(ax, 1)
    numbers = np.arange(1, len(expected) + 1)
    lines = axes.plot(numbers, observed, "o-", color=POINTS) + axes.plot(numbers, expected, "s--", color=LINE, ms=4)
    legend(axes, lines, ["Actual", "Predicted"])
    axes.set_xticks(numbers[:: 1 + len(numbers) // 21])
    name(axes, "Lift", "Band of equal weight, from the lowest predictions", f"Mean {short(rows.target.label)}")
    footnote(figure, rows.notes(), ax)
    return figure
