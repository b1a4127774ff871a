"""Symmetric matrices that are held by halves."""

import numpy as np

from ..jit import Floats


def mirrored(half: Floats) -> Floats:
    """The whole matrix. An entry off the diagonal is the sum of its two places, one of which is 0 in a triangle."""
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return whole
