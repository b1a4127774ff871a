"""A node of the search: all models with its fixed terms, some of its free terms, and an open size.

Each level of the stack keeps the lower triangles of two matrices over the m free columns, narrowest terms first:

- `inverse`: H, their block of inv(X'X) for fixed plus free columns, with the coefficients b.
- `cross`: A, their cross-product after projecting out the fixed columns, with a = X'y.

Dropping a column is a rank-one update of H and fixing one is a rank-one update of A; the other matrix
only loses a row and a column. Where that would lose digits, the node is computed afresh instead.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from ...codegen.simd import aligned_zeros
from ...jit import Floats2, Floats3, Ints, Ints1, Ints2, helper, inlined
from ..explorer import Subtree, array_of, record_type
from ..scope import FREE, IN, OUT, Scope

# Rows of a level of `inverse` or `cross`: b or a, a copy of the diagonal, and from MATRIX on the matrix.
VECTOR, DIAGONAL, MATRIX = range(3)

# Rows of `work`, by free column. Any step may overwrite SCRATCH and SPARE; `costs` explains the others.
SCRATCH, SPARE, DIRECTION, COST, PRESSURE, JOINT, KEY, RANK, CHEAPEST, BLOCK = range(10)

AFRESH, FIX, DROP = range(3)  # how a node is made

# What is known of a node's H. That of a FRAGILE node is right, but must not be updated. A SINGULAR node has
# dependent columns, and so no H. A BLIND one has more columns than there are rows, so none is looked for.
REGULAR, FRAGILE, SINGULAR, BLIND = range(4)

_PADDING = 8  # the widest vector, and the numbers in a cache line


class Node:
    """A record of the stack. Until it is visited, it describes its parent and the move from there."""

    move: int
    source: int  # the level that holds the parent's matrices
    column: int  # the first column of the term that moves
    width: int
    by_swap: bool  # whether the last free column fills its place; otherwise the later ones close up
    kind: int
    suspect: int  # a free column to branch on first, because it spoils the conditioning, or NONE
    n_free: int  # columns
    n_fixed: int  # terms
    size: int  # of the fixed model
    lowest: int  # the open sizes
    highest: int
    least_rss: float  # no model here has a smaller RSS
    fixed_rss: float
    trust: float  # costs are multiplied by this, to allow for their rounding
    rounding: float  # entry (i, k) of A is off by at most rounding * errors[i] * errors[k]
    response_error: float  # as `errors`, for the response


NODE = record_type(Node)


class Stack(NamedTuple):
    nodes: Annotated[Any, array_of(NODE)]
    inverse: Floats3
    cross: Floats3
    errors: Floats2  # of each free column, by level
    owners: Ints2  # each free column's term, by level
    fixed: Ints1  # the fixed terms, in the order that they were fixed
    work: Floats2


class StackShape(NamedTuple):
    n_levels: int
    n_free: int

    @property
    def n_rows(self) -> int:
        """A triangle is updated a whole band of rows at a time."""
        return MATRIX + self.n_free + _PADDING

    @property
    def stride(self) -> int:
        """A vector to spare, and an odd number of cache lines, so that rows do not evict each other."""
        n_lines = self.n_free // _PADDING + 2
        return _PADDING * (n_lines | 1)

    @property
    def n_bytes(self) -> int:
        return 2 * 8 * self.n_levels * self.n_rows * self.stride


def shape_for(scope: Scope, subtree: Subtree) -> StackShape:
    """Only fixing a term deepens the stack. That raises the size, unless the term is an idle margin."""
    free_widths = scope.widths[subtree.status == FREE]
    depth = len(free_widths)
    if len(scope.margins) == 0:
        depth = min(depth, subtree.highest + 1)
    return StackShape(max(depth, 0) + 2, int(free_widths.sum()))


def new_stack(scope: Scope, shape: StackShape) -> Stack:
    widest = min(int(scope.widths.max(initial=0)), shape.n_free)
    return Stack(
        nodes=np.zeros(shape.n_levels, NODE),
        inverse=aligned_zeros(shape.n_levels, shape.n_rows, shape.stride),
        cross=aligned_zeros(shape.n_levels, shape.n_rows, shape.stride),
        errors=aligned_zeros(shape.n_levels, shape.stride),
        owners=aligned_zeros(shape.n_levels, shape.stride).view(np.int64),
        fixed=np.zeros(len(scope.widths), np.int64),
        work=aligned_zeros(BLOCK + widest, shape.stride),
    )


def put_root(scope: Scope, stack: Stack, subtree: Subtree) -> None:
    """Make a subtree the node at level 0."""
    fixed = np.flatnonzero(subtree.status == IN)
    free = scope.by_width[subtree.status[scope.by_width] == FREE]
    owners = np.repeat(free, scope.widths[free])
    stack.fixed[: len(fixed)] = fixed
    stack.owners[0, : len(owners)] = owners
    root = stack.nodes[0]
    root["move"] = AFRESH
    root["n_free"] = len(owners)
    root["n_fixed"] = len(fixed)
    root["lowest"] = subtree.lowest
    root["highest"] = subtree.highest
    root["least_rss"] = subtree.least_rss


def waiting_subtree(stack: Stack, level: int) -> Subtree:
    """The models of a node that is yet to be visited."""
    node = stack.nodes[level]
    owners = stack.owners[level if node["move"] == AFRESH else node["source"]]
    status = np.full(len(stack.fixed), OUT)
    status[owners[: node["n_free"]]] = FREE
    status[stack.fixed[: node["n_fixed"]]] = IN
    if node["move"] != AFRESH:
        status[owners[node["column"]]] = IN if node["move"] == FIX else OUT
    return Subtree(status, int(node["lowest"]), int(node["highest"]), float(node["least_rss"]))


@inlined
def has_inverse(node: Node) -> bool:
    return node.kind <= FRAGILE


@helper
def read_status(stack: Stack, level: int, free_as: int, status: Ints) -> None:
    """Each term's status at this level, with `free_as` for the free ones."""
    node = stack.nodes[level]
    for term in range(len(status)):
        status[term] = OUT
    for k in range(node.n_fixed):
        status[stack.fixed[k]] = IN
    for j in range(node.n_free):
        status[stack.owners[level, j]] = free_as
