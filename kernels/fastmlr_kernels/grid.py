"""Count points in the cells of a grid, for plots of more points than can be drawn."""

from .jit import Floats, Ints, floats, ints, kernel


@kernel(floats(1), floats(1), floats(1), ints(2), floats(3))
def count_in_grid(x: Floats, y: Floats, frame: Floats, counts: Ints, examples: Floats) -> None:
    """counts += np.histogram2d(x, y) over frame = (left, right, bottom, top), less its right and top edges. O(rows).

    examples (*counts.shape, 2) gets the first point of each cell that was empty.
    """
    left = frame[0]
    right = frame[1]
    bottom = frame[2]
    top = frame[3]
    n_across, n_up = counts.shape
    cells_a_unit_across = n_across / (right - left)
    cells_a_unit_up = n_up / (top - bottom)
    for i in range(len(x)):
        across = (x[i] - left) * cells_a_unit_across
        up = (y[i] - bottom) * cells_a_unit_up
        if 0 <= across < n_across and 0 <= up < n_up:
            column = int(across)
            row = int(up)
            if counts[column, row] == 0:
                examples[column, row, 0] = x[i]
                examples[column, row, 1] = y[i]
            counts[column, row] += 1
