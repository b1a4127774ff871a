"""What reading some rows finds out about them, beside their products. Tallies of different rows merge."""

from typing import Annotated, NamedTuple

from .jit import Floats, Floats2, Floats3, Ints1, Ints2, floats, record

# Entries of `counts`, which add up.
#   OUTCOME                  DONE, FAULT or OUT_OF_RANGE
#   FAULT_INPUT, FAULT_ROW   where the fault was; the input is BAD_COPIES for a frequency
#   CHOSEN, USED             rows with any copies, and those of them that were not dropped
#   OFFERED, OBSERVATIONS    the copies of those two sets of rows
#   ZERO_WEIGHT              copies dropped for their weight
#   REMOVED                  rows taken out by position, which the caller counts
#   FINGERPRINT              the sum of FINGERPRINT_BASE to the power of each used position, modulo 2**64
# An entry for each further input follows. For an ORDERED input it is the same sum with each power times a hash of
# the row's value, which shows rows changing places.
OUTCOME, FAULT_INPUT, FAULT_ROW, CHOSEN, USED, OFFERED, OBSERVATIONS, ZERO_WEIGHT, REMOVED, FINGERPRINT = range(10)
DONE, FAULT, OUT_OF_RANGE = range(3)
BAD_COPIES = -1
FINGERPRINT_BASE = 0x2545F4914F6CDD1D  # a power of it moves a fingerprint to another origin

# Rows of `sums`, which add up, and have a column for each input x.
#   SQUARES       of x as it lies in the block
#   TOTAL         of copies * x
#   MISSING       the copies in which x is missing
#   LOG_WEIGHTS   of copies * log(x), for the weights alone
SQUARES, TOTAL, MISSING, LOG_WEIGHTS = range(4)
N_SUMS = LOG_WEIGHTS + 1

# Rows of `peaks`, which merge by their maximum. PRECISION is what precision.py makes of the values.
NEGATED_LEAST, MOST, PRECISION = range(3)
N_PEAKS = PRECISION + 1


class TallyArrays(NamedTuple):
    counts: Ints1
    sums: Floats2
    peaks: Floats2


class Tallies(NamedTuple):
    """TallyArrays with a first axis for some sets of rows."""

    counts: Ints2
    sums: Floats3
    peaks: Floats3


class Products(NamedTuple):
    """The cross-product of Z = sqrt(w) [1, dense - shift, indicators], and the tally, for each of some sets of rows."""

    gram: Annotated[Floats, floats(4)]  # (sets, 2, p, p): high and low parts, on and below the diagonal
    shift: Floats2  # (sets, dense)
    noise: Floats2  # (sets, p): entry (i, j) is off by about sqrt(noise[i] * noise[j])
    cell_counts: Floats2  # (sets, p - dense): the observations in each indicator that no number multiplies
    tallies: Annotated[Tallies, record(Tallies)]
