import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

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


HOSTILE = ["=1+1", "a|b *c* <i> [d](e) $f$ _g_ h_i", "\\input{x} 5% & #1 ~^", "<r><t>x</t></r>", "http://a.example"]


def test_text_stays_text_in_markdown_and_latex():
    table = fm.Table({"a|b": HOSTILE, "x": [1.5] * 5})
    lines = table.to_markdown().splitlines()
    assert lines[0].startswith(r"| a\|b ")
    assert lines[3].startswith(r"| a\|b \*c\* \<i\> \[d\](e) \$f\$ \_g\_ h_i ")
    assert lines[6].startswith(r"| http\://a.example ")
    row = r"\textbackslash{}input\{x\} 5\% \& \#1 \textasciitilde{}\textasciicircum{} & 1.5 \\"
    assert table.to_latex().splitlines()[6] == row


def test_save(tmp_path):
    table = fm.Table({"=name": HOSTILE, "x": [0.1, np.nan, np.inf, -2.0, 1e300], "id": [2**60 + 1, 1, 2, 3, 4]})
    for ending in "csv", "parquet", "xlsx":
        table.save(tmp_path / f"table.{ending}")
    assert (tmp_path / "table.csv").read_text().splitlines()[:2] == ['"\'=name","x","id"', f'"\'=1+1",0.1,{2**60 + 1}']
    assert parquet.read_table(tmp_path / "table.parquet")["=name"].to_pylist() == HOSTILE
    names, numbers, identifiers = openpyxl.load_workbook(tmp_path / "table.xlsx").active.columns
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in names] == [
        (t, "s", None) for t in ["=name", *HOSTILE]
    ]
    assert [cell.value for cell in numbers[1:]] == [0.1, None, "inf", -2, 1e300]
    assert identifiers[1].value == str(2**60 + 1)
    with pytest.raises(fm.FastmlrError, match="must end in"):
        table.save(tmp_path / "table.txt")


def test_empty_cells_are_blank_and_no_p_value_is_zero():
    x = np.arange(500.0)
    fit = fm.lm("y ~ x", {"x": x, "y": x + np.sin(x)})
    _, term, residuals = fit.anova().to_text().splitlines()
    assert term.split()[-1] == "<1e-300"
    assert len(residuals.split()) == 4
    assert np.isnan(fit.anova()["p"][-1])
    assert "NaN" not in fm.compare(fit.drop("x"), fit).to_text() + fm.stepwise(fit, direction="forward").to_text()
    assert "<1e-300 ***" in " ".join(fit.summary().split())
