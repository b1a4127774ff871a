"""Plots of a fit. Each returns a matplotlib Figure, which a notebook shows and `savefig` writes."""

from fastmlr.errors import import_extra

import_extra("matplotlib", "plot")

from fastmlr.plot.effect import effects  # noqa: E402
from fastmlr.plot.holdout import lift  # noqa: E402
from fastmlr.plot.models import coefficients  # noqa: E402
from fastmlr.plot.predictors import leverage, scatter  # noqa: E402
from fastmlr.plot.rows import actual_by_predicted, diagnostics, influence, qq, residuals, scale_location  # noqa: E402
from fastmlr.plot.searches import selection  # noqa: E402

__all__ = [
    "actual_by_predicted",
    "coefficients",
    "diagnostics",
    "effects",
    "influence",
    "leverage",
    "lift",
    "qq",
    "residuals",
    "scale_location",
    "scatter",
    "selection",
]
