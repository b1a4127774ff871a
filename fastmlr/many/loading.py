"""`load`, for one model or many."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fastmlr.model import saving
from fastmlr.model.fit import Fit

if TYPE_CHECKING:
    from fastmlr.many.fits import Fits


def load(path: str | os.PathLike[str]) -> Fit | Fits:
    """Read what `Fit.save` or `Fits.save` wrote.

    Args:
        path: The file.

    Returns:
        A Fit or Fits that does everything that needs no rows: tables, predictions, submodels, searches and `add_rows`.

    Raises:
        FastmlrError: If the file cannot be read, is damaged, or is from a newer version.

    Example:
        >>> import tempfile
        >>> import fastmlr as fm
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fm.lm("log(claim_cost) ~ power", "examples/motor.csv").save(f"{folder}/model.json")
        ...     fm.load(f"{folder}/model.json").formula
        'log(claim_cost) ~ power'
    """
    with saving.read(path) as document:
        if "responses" not in document:
            return Fit(saving.from_document(document))
        from fastmlr.many.fits import restored  # only now, since its modules would slow the opening of one model

        return restored(document)
