"""What a search chooses from."""

from typing import NamedTuple

from ..codegen.memory import peek_shared
from ..jit import Floats2, Floats3, Int, Ints, Ints1, Ints2, helper, inlined

OUT, IN, FREE = range(3)  # a term's status
EVERY_MODEL = -1  # the owner of the intercept's and the kept terms' columns
NONE = -1  # in place of a term or a column


class Scope(NamedTuple):
    """Columns in formula order, ending with the response. Terms are numbered in formula order too."""

    gram: Floats3
    columns: Ints1  # where each column is in `gram`
    facts: Floats2  # as `cholesky.describe_columns` leaves them
    owners: Ints1  # each column's term, or EVERY_MODEL
    firsts: Ints1  # each term's first column
    widths: Ints1  # each term's number of columns
    margins: Ints2  # rows of (interaction, one of its margins)
    by_width: Ints1  # the terms, narrowest first
    most_rank: Int  # any more columns than this are dependent, and most likely fit perfectly
    max_terms: Int


@inlined
def is_raised(flag: Ints) -> bool:
    """Whether another thread has set this flag, an array of one number."""
    return peek_shared(flag, 0) != 0


@helper
def can_move(margins: Ints, status: Ints, term: int) -> bool:
    """Whether a term that is IN may leave, or any other may enter, with every margin still in place."""
    for k in range(len(margins)):
        interaction = margins[k, 0]
        margin = margins[k, 1]
        if status[term] == IN:
            if margin == term and status[interaction] != OUT:
                return False
        elif interaction == term and status[margin] != IN:
            return False
    return True


@helper
def breaks_rules(scope: Scope, status: Ints) -> bool:
    """Whether the terms that are IN are too many, or lack a margin."""
    for k in range(len(scope.margins)):
        if status[scope.margins[k, 0]] == IN and status[scope.margins[k, 1]] != IN:
            return True
    n_terms = 0
    for term in range(len(status)):
        if status[term] == IN:
            n_terms += 1
    return n_terms > scope.max_terms
