"""What a model's absorbed effects leave of values that are computed from its rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fastmlr.model.fit import model_of
from fastmlr.model.fitting import lm
from fastmlr.model.model import Model
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats


def within_products(model: Model, wanted: Wanted, values_of: Callable[[UsedRows], Floats], count: int) -> Floats:
    """(count, count): the weighted cross-product of some values, each less its own absorbed effects.

    The rows are read once, and streamed into a fit that has the values as its columns.

    Args:
        values_of: Gives (count, rows) for a slice, without weights.
    """
    names = [f"v{k}" for k in range(count)]
    factors = [f"f{k}" for k in range(len(model.formula.absorbed))]
    numbers = [(name, pa.float64()) for name in (*names, "weight", "copies")]
    schema = pa.schema(numbers + [(name, pa.int32()) for name in factors])

    def batch_of(used: UsedRows) -> pa.RecordBatch:
        copies = np.ones(len(used)) if used.copies is None else used.copies
        levels = [codes[used.kept] for codes in used.absorbed_levels]
        return pa.record_batch([*values_of(used), used.root_weights**2, copies, *levels], schema)

    stream = pa.RecordBatchReader.from_batches(schema, model.own_rows(wanted, ordered=False).map(batch_of))
    formula = f"{names[0]} ~ {' + '.join(names[1:])} | {' + '.join(factors)}"
    fit = lm(formula, stream, weights="weight", frequencies="copies", threads=model.sample.settings.threads)
    solved = model_of(fit, "within_products", takes_effects=True)
    columns = np.roll(solved.factor.coding.columns, 1)  # the response was last
    lower = solved.sample.framed.gram[0]
    return (lower + np.tril(lower, -1).T)[np.ix_(columns, columns)]
