"""Symmetric matrices that are held by halves."""

import numpy as np

from ..jit import Floats


def mirrored(triangle: Floats) -> Floats:
    """The whole matrix, from either triangle with zeros in the other."""
    whole = triangle + triangle.T
    np.fill_diagonal(whole, triangle.diagonal())
    return whole
