import numpy as np
import pytest

from fastmlr_kernels.products import products, sum_of_squares
from fastmlr_kernels.tiles import PANEL_ROWS, STRIP_ROWS


@pytest.mark.parametrize("n_rows", [1, 259])
def test_every_arrangement_of_tiles(n_rows):
    random = np.random.default_rng(0)
    for size in [*range(1, 2 * PANEL_ROWS + 6), STRIP_ROWS, STRIP_ROWS + 1, 2 * STRIP_ROWS + 7]:
        values = random.integers(-99, 99, (size, n_rows)).astype(float)
        assert np.array_equal(products(values), values @ values.T), size


@pytest.mark.parametrize("n_rows", [0, 1, 8, 1003])
def test_a_sum_of_squares(n_rows):
    assert sum_of_squares(np.arange(float(n_rows))) == sum(i * i for i in range(n_rows))
