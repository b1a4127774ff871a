import numpy as np
import pyarrow as pa

import fastmlr as fm

COLUMNS = {"name": ["a", "long"], "x": [1234.56789, 1.5e-9], "n": [1, 20]}
TABLE = fm.Table(COLUMNS)


def test_prints_significant_digits_with_aligned_points():
    assert repr(TABLE).splitlines() == ["name           x   n", "a     1234.57      1", "long     1.5e-09  20"]


def test_a_long_table_shows_its_ends():
    lines = repr(fm.Table({"row": np.arange(1000)})).split()
    assert lines[10:13] == ["9", "…", "990"] and lines[-2:] == ["(1,000", "rows)"]


def test_conversions():
    assert len(TABLE) == 2 and TABLE["x"].dtype == float
    assert pa.table(TABLE).to_pydict() == TABLE.to_pandas().to_dict("list") == COLUMNS
    assert TABLE.to_polars().to_dict(as_series=False) == COLUMNS


def test_notes_are_shown_but_are_not_data():
    table = fm.Table(COLUMNS, ["x < 1 is\x1b small."])
    assert repr(table).endswith("\n\nx < 1 is\\x1b small.")
    assert "x &lt; 1" in table._repr_html_()
    assert table.to_text() == TABLE.to_text()


def test_control_characters_are_spelled_out_before_aligning():
    assert fm.Table({"a\x1b": ["\u202eb"], "n": [1]}).to_text().splitlines() == ["a\\x1b    n", "\\u202eb  1"]


def test_a_small_limit_repeats_no_row():
    assert fm.Table({"row": np.arange(12)}).to_text(most_rows=5).split() == ["row", *map(str, range(12))]
