"""A level is the same level in every kind of source, and distinct levels never merge."""

import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import fastmlr as fm
from fastmlr.data.labels import key_column, label_from_json, label_text, label_to_json, level_names, sort_key
from fastmlr.data.levels import encode
from fastmlr.data.matching import matched
from fastmlr.data.text.spellings import Spellings
from tests.support import close

DAY = datetime.date(2024, 3, 13)
MIDNIGHT = datetime.datetime(2024, 3, 13)
TOKYO = datetime.timezone(datetime.timedelta(hours=9))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (2, "2"),
        (2, "2.0"),
        (7, "007"),
        (100_000, "1e+05"),
        (1000, "$1,000"),
        (3.5, "3,5"),
        (0.1, Decimal("0.10")),
        (0.1, float(np.float32(0.1))),
        (1 / 3, 0.333333333333333),
        (0.1, "0.10000000000000001"),
        (10**17 + 1, "100000000000000001"),
        (True, "TRUE"),
        (DAY, "2024-03-13"),
        (DAY, "13/03/2024"),
        (DAY, MIDNIGHT),
        (MIDNIGHT, "2024-03-13 00:00:00"),
        (MIDNIGHT, datetime.datetime(2024, 3, 13, 9, tzinfo=TOKYO)),
        (datetime.timedelta(hours=36), "1 days 12:00:00"),
        (datetime.timedelta(minutes=1), 60.0),
        (datetime.time(9, 30), "9:30"),
        ("Coast  ", "Coast"),
        ("A\u030as", "\u00c5s"),
    ],
)
def test_one_level_from_two_sources(one, other):
    for label, level in (one, other), (other, one):
        (found,) = matched([label], ["something else", level])
        assert found is level


@pytest.mark.parametrize(
    ("label", "level"),
    [("3.10", "3.1"), ("007", "7"), ("coast", "Coast"), (10**17 + 1, 1e17), (Decimal("0.1000000000000000001"), 0.1)],
)
def test_different_levels_from_two_sources(label, level):
    assert matched([label], [level])[0] is label


def test_two_labels_never_take_one_level():
    assert matched(["01", "1", "1.0"], [1]) == ["01", 1, "1.0"]
    assert matched(["a ", "a"], ["a"]) == ["a ", "a"]
    assert matched([3.1], ["3.10", "3.100"]) == [3.1]


def test_a_date_in_doubt_is_not_matched_by_guessing():
    with pytest.raises(fm.DataError, match="day or the month first"):
        matched(["05/03/2024"], [datetime.date(2024, 3, 5)])
    assert matched(["05/03/2024", "13/03/2024"], [datetime.date(2024, 3, 5), DAY])[0] == datetime.date(2024, 3, 5)


LABELS = [
    -np.inf,
    True,
    2,
    2.5,
    Decimal("12345678901234567890.5"),
    DAY,
    datetime.datetime(2024, 3, 13, 10, tzinfo=TOKYO),
    datetime.time(9, 30),
    datetime.timedelta(days=-1, microseconds=1),
    "B",
    "a",
]


def test_labels_keep_their_type_through_json():
    for label in LABELS:
        restored = label_from_json(json.loads(json.dumps(label_to_json(label), allow_nan=False)))
        assert (restored, type(restored)) == (label, type(label))


@pytest.mark.parametrize("saved", [None, [1], {"date": "soon"}, {"decimal": "x"}, {"colour": "red"}, {"date": 1}])
def test_what_is_not_a_saved_label(saved):
    with pytest.raises(ValueError, match=r"level|isoformat"):
        label_from_json(saved)


def test_order():
    assert sorted([None, *reversed(LABELS)], key=sort_key) == [*LABELS, None]
    assert sorted([("b", None), ("b", 1), (None, 0)], key=sort_key) == [("b", 1), ("b", None), (None, 0)]


def test_names():
    assert {label_text(two) for two in (2, 2.0, Decimal("2.00"))} == {"2"}
    assert label_text(1e17) == label_text(Decimal("1e17")) == "100000000000000000"
    assert list(level_names([0.3, 0.1 + 0.2, 1.0]).values()) == ["0.3", "0.30000000000000004", "1"]


def test_a_column_of_keys_has_one_type():
    assert key_column([2, "5+", None]) == ["2", "5+", None]
    assert pa.array(key_column([1, 2.5])).type == pa.float64()
    assert pa.array(key_column([1, 10**30])).to_pylist() == [1, 10**30]
    assert key_column([DAY, MIDNIGHT.replace(hour=1)]) == [MIDNIGHT, MIDNIGHT.replace(hour=1)]


@pytest.mark.parametrize("kind", [pa.decimal32(9, 2), pa.decimal64(18, 2), pa.decimal128(38, 2), pa.decimal256(50, 2)])
def test_decimals_that_one_float_would_hold(kind):
    first = Decimal(10 ** (kind.precision - 3))
    values = [first, Decimal(f"{first}.01"), None, first]
    encoded = encode(pa.chunked_array([pa.array(values, kind)]))
    assert list(encoded.levels) == values[:2]
    assert encoded.whole_codes(-1).tolist() == [0, 1, -1, 0]


def test_timestamps_a_nanosecond_apart():
    column = pa.chunked_array([pa.array([10**18, 10**18 + 1], pa.timestamp("ns"))])
    assert len(set(map(label_text, encode(column).levels))) == 2


def test_levels_in_use():
    encoded = encode(pa.chunked_array([pa.DictionaryArray.from_arrays([2, None, 0], ["a", "b", "c"])]))
    assert encoded.only_used().levels == {"a": 0, "c": 2}
    assert encoded.only_used(np.array([0])).whole_codes(-1).tolist() == [0, -1, -1]
    close(encoded.recoded({"c": 0, "z": 1}, unseen=9).codes, [0, np.nan, 9])


def csv_of(path, cells):
    """A file in which y is 1, 2, 3, ... for each new spelling, and each row comes three times."""
    values = {cell: number + 1 for number, cell in enumerate(dict.fromkeys(cells))}
    path.write_text("y,x,g\n" + "".join(f"{values[cell]},{k},{cell}\n" for cell in cells for k in range(3)))
    return path


def levels_of(source):
    return [name[len("factor(g)[") : -1] for name in fm.lm("y ~ 0 + factor(g)", source).coef]


SLIPS = [
    ("1", "1.0"),
    ("7", "007"),
    ("3.1", "3.10"),
    ("1200", '"1,200"'),
    ("Coast", "COAST"),
    ("No", "no"),
    ("New York", "New  York"),
    ("Inc", "Inc."),
    ("Coast", "Coast\u200b"),
    ("O'Neill", "O\u2019Neill"),
    ("true", "TRUE"),
    ("5/3/2024", "05/03/2024"),
    ("2024-03-05", "2024-03-05 00:00:00"),
]


@pytest.mark.parametrize(("usual", "slip"), SLIPS)
def test_two_spellings_are_refused_merged_or_kept(usual, slip, tmp_path):
    path = csv_of(tmp_path / "a.csv", [slip, usual, usual])
    with pytest.raises(fm.DataError, match="spellings=") as refusal:
        fm.lm("y ~ factor(g)", path)
    assert repr(usual) in str(refusal.value) and repr(slip.strip('"')) in str(refusal.value)
    assert [name.lower() for name in levels_of(fm.read(path, spellings="merge"))] == [usual.lower()]
    assert set(levels_of(fm.read(path, spellings="keep"))) == {usual, slip.strip('"')}


def test_the_commonest_spelling_wins_wherever_it_comes(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmlr.data.text.rows.BLOCK_BYTES", 64)
    path = csv_of(tmp_path / "a.csv", ["COAST", *["Hills"] * 20, "Coast", "Coast"])
    with pytest.raises(fm.DataError, match="'COAST' and 'Coast'"):
        fm.lm("y ~ g", path)
    close(fm.lm("y ~ 0 + g", fm.read(path, spellings="merge")).coef["g[Coast]"], (1 + 3 + 3) / 3)


@pytest.mark.parametrize(("one", "other"), [("Coast", "coast"), ("1", "1.0")])
def test_spellings_across_files_and_in_every_role(one, other, tmp_path):
    csv_of(tmp_path / "a.csv", [one])
    csv_of(tmp_path / "b.csv", [other])
    fit = fm.lm("y ~ x", tmp_path)
    with pytest.raises(fm.DataError, match="spellings="):
        fm.lm("y ~ factor(g)", tmp_path)
    with pytest.raises(fm.DataError, match="spellings="):
        fm.lm_many("y ~ x", tmp_path, by="g")
    with pytest.raises(fm.DataError, match="spellings="):
        fm.robust(fit, cluster="g")
    assert list(fm.lm_many("y ~ x", fm.read(tmp_path, spellings="keep"), by="g")) == [one, other]
    assert len(fm.lm_many("y ~ x", fm.read(tmp_path, spellings="merge"), by="g")) == 1


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (['"3.1"', '"3.10"', '"3.2"'], ["3.1", "3.10", "3.2"]),
        (['"10"', '"2"'], ["2", "10"]),
        (["10001", "02139"], ["02139", "10001"]),
        (["2.0", "10.0"], ["2", "10"]),
        (["100000000000000002", "100000000000000001"], ["100000000000000001", "100000000000000002"]),
        (["0.12345678901234567891", "0.12345678901234567892"], ["0.12345678901234567891", "0.12345678901234567892"]),
        (["12E3", "120E2"], ["120E2", "12E3"]),
        (['"10,5"', '"2,5"'], ["2.5", "10.5"]),
        (["a", "A", "Ss", "SS"], ["A", "SS", "Ss", "a"]),
    ],
)
def test_codes_in_a_file(cells, names, tmp_path):
    assert levels_of(csv_of(tmp_path / "a.csv", cells)) == names


@given(st.lists(st.text("01aAeETtz-_.:+", min_size=1, max_size=5) | st.sampled_from(["true", "TRUE"]), unique=True))
def test_the_quick_way_with_identifiers_refuses_the_same_spellings(texts):
    def is_refused(batches):
        record = Spellings("g", numerals_are_text=False)
        try:
            for batch in batches:
                record.admit(batch)
        except fm.DataError:
            return True
        return False

    assert is_refused([text] for text in texts) == is_refused([[*texts, "not an identifier"]])


def test_spellings_beside_a_models_levels(tmp_path):
    path = csv_of(tmp_path / "a.csv", ["COAST", "Hills", "hills"])
    known = {"g": ["Coast ", "Hills", "hills"]}
    with pytest.raises(fm.DataError, match="'Coast' and 'COAST'"):
        levels_of(fm.read(path).beside_levels(known))
    assert levels_of(fm.read(path, spellings="merge").beside_levels(known)) == ["Coast", "Hills", "hills"]
    assert levels_of(fm.read(path, spellings="keep").beside_levels(known)) == ["COAST", "Hills", "hills"]


@pytest.mark.parametrize("spellings", [None, "merge"])
def test_a_file_of_a_set_in_which_the_levels_are_blank(spellings, tmp_path):
    csv_of(tmp_path / "a.csv", [""])
    csv_of(tmp_path / "b.csv", ["Coast", "Hills"] if spellings is None else ["Coast", "Hills", "HILLS"])
    assert fm.lm("y ~ g", fm.read(tmp_path, spellings=spellings)).rank == 2


def test_keeping_spellings_leaves_other_codes_as_numbers(tmp_path):
    assert levels_of(fm.read(csv_of(tmp_path / "a.csv", ["10", "2"]), spellings="keep")) == ["2", "10"]


def test_quoted_codes_with_leading_zeros_are_text(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 3, 5], "zip": ["02139", "10001"] * 2})
    frame.to_csv(tmp_path / "a.csv", index=False, quoting=2)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for path in tmp_path.iterdir():
        close(fm.lm("y ~ zip", path).coef["zip[10001]"], 1.5)


def test_a_frame_may_have_levels_that_look_alike():
    levels = ["1", "1.0", "Coast", "COAST", "Coast "]
    assert fm.lm("y ~ g", {"y": np.arange(10.0), "g": levels * 2}).rank == 5


@pytest.mark.parametrize("values", [["02139", "10001"], ["3.1", "3.10"], [" EU", "NA"], ["10", "5+"]], ids=str)
def test_partition_keys_that_are_text(values, tmp_path):
    parquet.write_to_dataset(pa.table({"y": [1.0, 2, 3, 5], "g": values * 2}), tmp_path, ["g"])
    assert list(fm.lm("y ~ 0 + g", tmp_path).coef) == [f"g[{value}]" for value in values]


@pytest.mark.parametrize("values", [pd.Categorical([10, 2] * 2), ["10", "2"] * 2], ids=["categorical", "text"])
def test_what_pandas_declared_stays_categories(values, tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 3, 5], "g": values})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_parquet(tmp_path / "parts", partition_cols=["g"])
    for path in tmp_path.iterdir():
        assert list(fm.lm("y ~ g", path).coef) == list(fm.lm("y ~ g", frame).coef) != ["Intercept", "g"]


def test_a_categorical_keeps_its_order_in_files(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 3, 5], "g": pd.Categorical(["high", "low"] * 2, ["low", "high"])})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    for source in *tmp_path.iterdir(), pa.table(frame):
        assert list(fm.lm("y ~ g", source).coef) == ["Intercept", "g[high]"]


@pytest.mark.parametrize(
    "other", [pa.array(["0.1", "2"]), pa.array([Decimal("0.10"), Decimal(2)]), pa.array([0.1, 2], pa.float32())]
)
def test_files_that_store_a_level_in_different_types(other, tmp_path):
    parquet.write_table(pa.table({"y": [1.0, 10], "g": [0.1, 2.0]}), tmp_path / "a.parquet")
    parquet.write_table(pa.table({"y": [3.0, 30], "g": other}), tmp_path / "b.parquet")
    fit = fm.lm("y ~ 0 + factor(g)", tmp_path)
    assert fit.coef == pytest.approx({"factor(g)[0.1]": 2, "factor(g)[2]": 20})


def test_uuids_and_periods_are_their_names(tmp_path):
    ids = [uuid.UUID(int=2), uuid.UUID(int=1)]
    table = pa.table({"y": [1.0, 2], "g": pa.array([each.bytes for each in ids], pa.uuid())})
    close(fm.lm("y ~ g", table).predict({"g": [str(ids[1])]}), [2])
    close(fm.lm("y ~ g", table).predict({"g": ids}), [1, 2])
    quarters = pd.DataFrame({"y": [1.0, 2], "g": pd.PeriodIndex(["2024Q1", "2023Q4"], freq="Q")})
    quarters.to_csv(tmp_path / "a.csv", index=False)
    close(fm.lm("y ~ g", quarters).predict(tmp_path / "a.csv"), [1, 2])
