"""Which free term to decide next. The choice changes the number of nodes, and never the answer."""

from ...codegen.memory import row_address
from ...codegen.simd import constant, first_lanes, lane_max, lane_numbers, padded_steps
from ...codegen.tracing import INT64, Array, Value, Variable, larger, routine, where
from ...jit import INT, Ints, helper, inlined
from ..results import ORDER_MARGIN
from ..scope import FREE, IN, NONE, OUT, Scope
from .stack import COST, DIAGONAL, DROP, FIX, SCRATCH, VECTOR, Stack, has_inverse, read_status

_GAIN_WEIGHT = 0.25  # against the cost of dropping: the best of a few that were tried
_INDEX_MASK = 2**14 - 1  # no stack has room for more columns


@helper
def has_free_margin(scope: Scope, stack: Stack, level: int, status: Ints) -> bool:
    """Whether some free term is a margin of another. `status` is scratch."""
    read_status(stack, level, FREE, status)
    for k in range(len(scope.margins)):
        if status[scope.margins[k, 0]] == FREE and status[scope.margins[k, 1]] == FREE:
            return True
    return False


@helper
def forced_move(scope: Scope, stack: Stack, level: int, status: Ints) -> tuple[int, int]:
    """(column, FIX or DROP) for a term that margins or a dependency decide, or (NONE, NONE). `status` is scratch."""
    node = stack.nodes[level]
    owners = stack.owners[level]
    read_status(stack, level, FREE, status)
    term = move = NONE
    for k in range(len(scope.margins)):
        interaction = scope.margins[k, 0]
        margin = scope.margins[k, 1]
        if status[interaction] == IN and status[margin] == FREE:
            term = margin
            move = FIX
        elif status[interaction] == FREE and status[margin] == OUT:
            term = interaction
            move = DROP
    for j in range(node.n_free):
        if owners[j] == term:
            return j, move

    # A column that the fixed ones span would be idle, unless an interaction needs it.
    if not has_inverse(node) and not has_free_margin(scope, stack, level, status):
        for j in range(node.n_free):
            if stack.cross[level, DIAGONAL, j] == 0 and scope.widths[owners[j]] == 1:
                return j, DROP
    return NONE, NONE


@routine()
def _rate_columns(cross: Array, work: Array, m: Value, has_costs: Value) -> None:
    """SCRATCH = each column's cost to drop, plus a share of its gain if fixed."""
    for step in padded_steps(m):
        a = step.load(cross.at(VECTOR, 0))
        diagonal = step.load(cross.at(DIAGONAL, 0))
        gain = where(diagonal > 0.0, a / diagonal * a, 0.0)
        cost = where(has_costs, step.load(work.at(COST, 0)), 0.0)
        step.store(work.at(SCRATCH, 0), cost + gain * _GAIN_WEIGHT)


@routine(INT)
def _largest_at(row: Value, m: Value) -> Value:
    """The place of the largest of m numbers that are not negative, to about eleven digits.

    Such numbers order as their bits do, so the place can ride in the last of those.
    """
    best = Variable(constant(0))
    for step in padded_steps(m):
        leading_bits = step.load(row, INT64) & (2**63 - 1 - _INDEX_MASK)
        key = leading_bits | (lane_numbers() + step.index)
        best.value = larger(where(first_lanes(m - step.index), key, 0), best.value)
    return lane_max(best.value) & _INDEX_MASK


@inlined
def choose_column(stack: Stack, level: int, widths: Ints, perfect_rss: float) -> int:
    """A column of the term that matters most; or if none matters, of the earliest, as that wins ties."""
    node = stack.nodes[level]
    if node.suspect != NONE:
        return node.suspect
    m = node.n_free
    owners = stack.owners[level]
    ratings = stack.work[SCRATCH]
    _rate_columns(stack.cross[level], stack.work, m, has_inverse(node))
    for j in range(m - 1, -1, -1):  # wide terms go first: they loosen the bounds, and make nodes slow
        if widths[owners[j]] == 1:
            break
        ratings[j] *= widths[owners[j]] ** 2

    chosen = _largest_at(row_address(stack.work, SCRATCH), m)
    if ratings[chosen] <= perfect_rss + ORDER_MARGIN * node.least_rss:
        for j in range(m):
            if owners[j] < owners[chosen]:
                chosen = j
    return chosen
