"""Say what was wrong with the rows that a kernel was given."""

from __future__ import annotations

import math

from fastmlr.data.labels import Label, label_text
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import Node, column_node
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design
from fastmlr.errors import DataError, listing
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.reading import BatchReader
from fastmlr.solve.tally import Fault
from fastmlr_kernels.blocks import MOST_COPIES
from fastmlr_kernels.gram import LARGEST_SQUARES, SMALLEST_SQUARES

MOST_FREQUENCY = MOST_COPIES


def _value_in(row: Evaluator, variable: Node, design: Design) -> Label | None:
    if design.is_categorical(variable):
        encoded = row.levels(variable)
        code = encoded.whole_codes(-1)[0]
        return None if code < 0 else list(encoded.levels)[code]
    value = float(row.columns(variable)[0][0])
    return None if math.isnan(value) else value


def explain(reader: BatchReader, fault: Fault, position: int | str) -> DataError:
    """The error for the input at which a kernel stopped, in the row at this position of the source."""
    design = reader.plan.design
    row = reader.evaluator(fault.row, fault.row + 1)
    place = f"in row {position} (counting from 0)"
    if fault.input is None:
        assert design.rules.frequencies is not None
        return DataError(
            f"The frequencies {design.rules.frequencies.label!r} must be whole numbers from 0 to "
            f"{MOST_FREQUENCY:,.0f}, but {place} one is {_value_in(row, design.rules.frequencies, design)}."
        )

    source = design.inputs[fault.input]
    variable = source.variables[0]
    is_own_level = isinstance(source.values, Node) and source.column is not None
    values = {}
    for name in columns_of(*source.variables):
        value = _value_in(row, variable if is_own_level else column_node(name), design)
        if value is None:
            return DataError(f"Column {name!r} is missing {place}. Use missing='drop' to leave out such rows.")
        if isinstance(value, float) and math.isinf(value):
            return DataError(f"Column {name!r} is infinite {place}.")
        values[name] = value

    if fault.input == 0:
        return DataError(f"The weights {variable.label!r} are negative {place}: {_value_in(row, variable, design)}.")
    known = reader.plan.known_levels
    if known and source.values in design.categoricals:
        level = _value_in(row, variable, design)
        if level is not None:
            seen = listing(map(label_text, known[design.categoricals.index(variable)]))
            return DataError(
                f"{variable.label!r} has the level {label_text(level)!r} {place}, which the model has not "
                f"seen. Its levels are {seen}. Use unseen='null' to get NaN for such rows."
            )
    given = ", ".join(f"{name} = {label_text(value)}" for name, value in values.items())
    return DataError(f"{source.label} is not a finite number {place}, where {given}.")


def no_rows(rules: RowRules, n_rows: int) -> DataError:
    """The error for a source in which no row was even chosen."""
    if n_rows == 0 or rules.where is None:
        return DataError("The data has no rows.")
    return DataError(f"None of the {n_rows:,} rows meets where={rules.where.text!r}.")


def require_usable(cross: CrossProduct, design: Design) -> None:
    """Refuse a cross-product of no rows, or of values whose squares overflow or underflow."""
    tally = cross.tally
    if tally.n_used == 0:
        raise _why_none_is_left(cross, design)
    if tally.outcome == 0:
        return
    for number, (source, squares) in enumerate(zip(design.inputs, tally.squares, strict=True)):
        is_multiplied = source.weighted or number == 0
        if is_multiplied and not (squares == 0 or SMALLEST_SQUARES < squares < LARGEST_SQUARES):
            raise DataError(
                f"The values of {source.label!r} are too {'small' if squares < 1 else 'large'}: a column's "
                "size must lie between 1e-120 and 1e120. Change its units."
            )


def _why_none_is_left(cross: CrossProduct, design: Design) -> DataError:
    if cross.n_absent == cross.n_rows and design.rules.frequencies is None:
        return no_rows(design.rules, cross.n_rows)
    reasons = [f"{name!r} is missing in {count:,}" for name, count in cross.missing_by_column(design).items()]
    if cross.n_zero_weight:
        reasons.append(f"the weight is zero in {cross.n_zero_weight:,}")
    if cross.n_removed:
        reasons.append(f"drop_rows removed {cross.n_removed:,}")
    if cross.n_absent:
        causes = []
        if design.rules.where is not None:
            causes.append("where= is not met")
        if design.rules.frequencies is not None:
            causes.append("the frequency is zero")
        reasons.append(f"{' or '.join(causes)} in {cross.n_absent:,}")
    return DataError(f"No complete row is left to fit: of {cross.n_rows:,} rows, {'; '.join(reasons)}.")
