"""A file as people save it gives the clean result, or a message that names the cause."""

import csv
import datetime
import gzip
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from tests.support import MOTOR, REFERENCE, close, needs_reference_data, same_fit

pytestmark = pytest.mark.process

HEADER = ["cost", "size", "share", "town", "day", "new"]
ROWS = [
    [
        1200.5 + 731 * k % 5003,
        (k * 37 % 23 - 9) / 4,
        k * 7 % 10 / 100,
        ["Ås", "New York", "O'Neill"][k % 3],
        datetime.date(2024, 1, 1) + datetime.timedelta(k * k),
        k % 4 == 0,
    ]
    for k in range(30)
]
ROWS[4][1] = ROWS[9][3] = None
CLEAN = fm.lm("cost ~ .", {name: list(column) for name, column in zip(HEADER, zip(*ROWS, strict=True), strict=True)})


def text(cell=lambda name, value: value, header=HEADER, rows=ROWS, **dialect):
    out = io.StringIO()
    body = ([cell(name, value) for name, value in zip(HEADER, row, strict=True)] for row in rows)
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows([header, *body])
    return out.getvalue()


def only(column, spell, **options):
    return text(lambda name, value: spell(value) if name == column and value is not None else value, **options)


def comma(_, value):
    return str(value).replace(".", ",") if isinstance(value, float) else value


def lines(change):
    return "\n".join(change(text().splitlines())) + "\n"


SAME = {
    "clean": text(),
    "byte-order mark": "\ufeff" + text(),
    "no last line break": text().strip(),
    "CRLF": text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "tabs": text(delimiter="\t"),
    "bars": text(delimiter="|"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": text(comma, delimiter=";"),
    "quoted decimal commas": text(comma),
    "title": "Costs, by town\nYear:,2024\n\n" + text(),
    "padded title": "Costs;;;;;\n;;;;;\n" + text(comma, delimiter=";"),
    "blank rows": lines(lambda rows: [rows[0], "", *rows[1:5], ",,,,,", "  ", *rows[5:], ",,,,,"]),
    "spaces": text().replace(",", " , "),
    "trailing separator": text().replace("\n", ",\n"),
    "trailing separator but for the header": lines(lambda rows: [rows[0], *(row + "," for row in rows[1:])]),
    "row numbers": lines(lambda rows: [f"{k or ''},{row}" for k, row in enumerate(rows)]),
    "header one field short": lines(lambda rows: [rows[0], *(f"{k},{row}" for k, row in enumerate(rows[1:]))]),
    **{
        f"missing as {word}": text(lambda name, value, word=word: word if value is None and name == "size" else value)
        for word in ["NA", "N/A", "#N/A", "NULL", ".", "?"]
    },
    "dollars": only("cost", "${:,.2f}".format),
    "euros": text(
        lambda name, value: (
            f"{value:,.2f} €".translate(str.maketrans(",.", ".,")) if name == "cost" else comma(name, value)
        ),
        delimiter=";",
    ),
    "spaced thousands": only("cost", lambda value: f"{value:,}".replace(",", "\u00a0")),
    "percent": only("share", "{:.0%}".format),
    "typographic minus": only("size", lambda value: str(value).replace("-", "\u2212")),
    "full-width digits": only("size", lambda value: "".join(chr(ord(each) + 0xFEE0) for each in str(value))),
    "brackets": only("size", lambda value: f"({-value})" if value < 0 else value),
    "TRUE": only("new", lambda value: str(value).upper()),
    **{
        f"dates as {form}": only("day", f"{{:{form}}}".format)
        for form in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y", "%Y-%m-%d 00:00:00"]
    },
}


@pytest.fixture(params=["whole", "streamed"])
def file(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("fastmlr.data.text.rows.BLOCK_BYTES", 200)

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", SAME)
def test_the_clean_result(name, file):
    path = file(SAME[name])
    fit = fm.lm("cost ~ .", path)
    same_fit(fit, CLEAN, 1e-12)
    assert fit.n_dropped == 2 and np.isfinite(fit.predict(path)).sum() == 28


REFUSED = {
    r"line 8, 'unknown' in column 'size' is not a number": lines(
        lambda rows: [*rows[:7], "1,unknown,0,Ås,,", *rows[7:]]
    ),
    r"line 32, the row holds the totals": text()
    + f"{sum(row[0] for row in ROWS)},{sum(row[1] or 0 for row in ROWS)},1.35,Total,,\n",
    r"line 1 has the name 'size' more than once": text(header=["cost", "size", "size", "town", "day", "new"]),
    r"line 6, a quote is not closed": lines(lambda rows: [*rows[:5], '1,2,0,"Ås,,', *rows[5:]]),
    r"line 7, a quote is not closed": lines(lambda rows: [*rows[:6], '1,2,0,Ås,,"True', *rows[6:]]),
    r"line 10, the row has 2 of the header's 6 fields": lines(lambda rows: [*rows[:9], "1,2", *rows[9:]]),
    r"'day', '\d\d/\d\d/2024' could have the day or the month first": only(
        "day", lambda day: f"{day.day % 12 + 1:02}/{day:%m}/2024"
    ),
    r"'1,200' in column 'cost' could have a decimal mark": "cost,size\n"
    + "".join(f'"1,{200 + k}",{k * k}\n' for k in range(9)),
    r"'1.200' in column 'cost' could have a decimal mark": "cost;size\n"
    + "".join(f"1.{200 + k};{k * k}\n" for k in range(9)),
    r"in column 'share' is not in the same units": only(
        "share", lambda value: value if value == 0.07 else f"{value:.0%}"
    ),
    r"encoding='cp1252'": text().encode("cp1252"),
    r"expected encoding": text().encode("utf-16"),
    r"is empty": "",
    r"no rows": "cost,size\n",
    r"'town' has a different value in nearly every.*cost ~ \. - town": "cost,town\n"
    + "".join(f"{k % 7},t{k}\n" for k in range(30)),
}


@pytest.mark.parametrize("message", REFUSED, ids=lambda message: message[:40])
def test_a_message_that_names_the_cause(message, file):
    with pytest.raises(fm.DataError, match=message):
        fm.lm("cost ~ .", file(REFUSED[message]))


def test_options(file):
    same_fit(fm.lm("cost ~ .", fm.read(file(text().encode("cp1252")), encoding="cp1252")), CLEAN)
    same_fit(fm.lm("cost ~ .", fm.read(file(text(delimiter="^").encode("utf-16")), encoding="utf-16", sep="^")), CLEAN)
    same_fit(fm.lm("cost ~ .", fm.read(file(text(lambda _, value: -99 if value is None else value)), na=[-99])), CLEAN)
    same_fit(fm.lm("cost ~ .", file(gzip.compress(text(delimiter="\t").encode()), "data.tsv.gz")), CLEAN)
    path = file("y;x\n1.200;1\n2.400;2\n")
    close([fm.lm("y ~ 0 + x", fm.read(path, decimal=mark)).coef["x"] for mark in ".,"], [1.2, 1200])


def test_na_in_a_text_column(file):
    path = file("y,region\n" + '1,NA\n2,EU\n3,None\n4,"NA"\n5,\n' * 3)
    with pytest.warns(UserWarning, match=r"'region'.*na="):
        fit = fm.lm("y ~ 0 + region", path)
    close(fit.coef, {"region[EU]": 2, "region[NA]": 4, "region[None]": 3})
    close(fm.lm("y ~ 0 + region", fm.read(path, na=[])).coef["region[NA]"], 2.5)


def test_na_among_two_letter_codes_is_refused_until_it_is_settled(file):
    path = file("y,continent\n" + "1,EU\n2,NA\n3,AS\n" * 3)
    with pytest.raises(fm.DataError, match=r"'continent' could be missing, or a code like 'EU'"):
        fm.lm("y ~ 0 + continent", path)
    close(fm.lm("y ~ 0 + continent", fm.read(path, na=[])).coef["continent[NA]"], 2)
    assert fm.lm("y ~ 0 + continent", fm.read(path, na=["NA"])).n_dropped == 3


def test_a_bare_na_among_quoted_codes_is_missing(file):
    path = file('"y","state"\n' + '1,"NY"\n2,NA\n3,"CA"\n' * 3)
    with pytest.warns(UserWarning, match="'state'"):
        assert fm.lm("y ~ state", path).n_dropped == 3


def test_an_accent_is_the_same_however_it_is_encoded(file):
    assert fm.lm("y ~ g", file("y,g\n" + "1,\u00c5s\n2,A\u030as\n3,Oslo\n" * 3)).rank == 2


def test_factor_takes_stray_words_and_sorts_numbers(file):
    path = file("y,doors\n" + "1,10\n2,2\n3,5+\n4,2\n5,4\n" * 3)
    fit = fm.lm("y ~ factor(doors)", path)
    assert [name[14:-1] for name in fit.coef][1:] == ["4", "10", "5+"]
    close(fit.predict({"doors": [2, 10]}), [3, 1])
    close(fit.predict(path)[:3], [1, 3, 3])


def test_line_breaks_and_quotes_inside_cells(file):
    path = file("y,note,x\n" + "".join(f'{k * k},"one\n""two"", 3",{k}\n{k},5\'11" tall,{k}\n' for k in range(20)))
    assert fm.lm("y ~ x + note", path).nobs == 40


@pytest.mark.parametrize("early", ["2", ""])
def test_a_late_fraction(early, tmp_path):
    (tmp_path / "late.csv").write_text("y,x\n" + f"1,{early}\n" * 120_000 + "1,2\n4,2.6\n")
    close(fm.lm("y ~ x", tmp_path / "late.csv").coef["x"], 5)


def test_numbers_after_a_long_run_of_words_are_never_dummies(tmp_path):
    (tmp_path / "late.csv").write_text("y,x\n" + "1,unknown\n" * 20_000 + "".join(f"1,{k}\n" for k in range(50)))
    with pytest.raises(fm.DataError, match="'unknown' in column 'x'"):
        fm.lm("y ~ x", tmp_path / "late.csv")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Costs")
    for row in [["Costs by town"], [], HEADER, *ROWS[:7], [], *ROWS[7:]]:
        sheet.append([None, *row])
    path = tmp_path / "data.xlsx"
    book.save(path)
    for source in path, fm.read(path, sheet="Costs"), fm.read(path, sheet=1):
        same_fit(fm.lm("cost ~ .", source), CLEAN, 1e-12)
    with pytest.raises(fm.DataError, match="no sheet 'Other'"):
        fm.read(path, sheet="Other")


def test_the_example_table_is_read_as_written():
    rows = list(csv.DictReader(MOTOR.read_text().splitlines()))
    columns = {name: [float(row[name] or "nan") for row in rows] for name in ("claim_cost", "mileage", "exposure")}
    same_fit(fm.lm("claim_cost ~ mileage + exposure", MOTOR), fm.lm("claim_cost ~ .", columns), 1e-13)


@needs_reference_data
def test_cars_as_published():
    formula = "Invoice ~ EngineSize + Cylinders + Horsepower + Weight + Origin"
    published = fm.lm(formula, REFERENCE / "cars2004_as_published.csv")
    clean = fm.lm(formula, REFERENCE / "cars2004.csv")
    close(published.coef, 1000 * clean.tidy()["estimate"], 1e-12)


@settings(max_examples=300)
@given(
    st.sampled_from(list(SAME.values())),
    st.lists(
        st.tuples(
            st.integers(0, 1500),
            st.integers(0, 60),
            st.binary(max_size=2) | st.sampled_from([b'"', b",", b"\n", b"e999", b"-", b";", b"\r"]),
        ),
        max_size=4,
    ),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_file_works_or_is_refused(tmp_path_factory, content, edits):
    content = bytearray(content.encode())
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    for place, length, replacement in edits:
        content[place : place + length % 7 * (length // 7)] = replacement
    path.write_bytes(content)
    try:
        fit = fm.lm("cost ~ .", path)
    except fm.FastmlrError:
        return
    assert np.isfinite(fit.residuals()).all()


SMALL = "1.125,1\n2.250,3\n4.375,4\n7.125,9\n"


@pytest.mark.parametrize(
    "content",
    [
        "Motor claims, by region\ny,x\n" + SMALL,
        "Report date:,2024-01-31\ny,x\n" + SMALL,
        "Year,2023\n\ny,x\n" + SMALL,
        "y,x\n" + SMALL.replace("\n", ",\n").replace("4,\n", "4,late\n"),
        "y,x,,\n" + SMALL.replace("\n", ",,\n").replace("1,,\n", "1,see,note\n"),
        "g,y,x\n"
        + "".join(f"{g},{row}\n" for g, row in zip(["a", "b", "c", "Total loss"], SMALL.split(), strict=True)),
    ],
)
def test_small_files(content, file):
    close(fm.lm("y ~ x", file(content)).coef["x"], np.polyfit([1, 3, 4, 9], [1.125, 2.25, 4.375, 7.125], 1)[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,x\n" + SMALL.replace("\n", ",0\n"), "line 2, the row has 3"),
        ("y,x,z\n" + SMALL.replace("\n", ',"1,2"\n'), "could have a decimal mark"),
        ("g,y,x\na,10,1\nb,25,3\nc,1,7\nTotal,36,11\nSource: ours,,\n", "line 5, the row holds the totals"),
        ("y,x\n1,1.5\n2,-\n3,-\n4,#DIV/0!\n5,2\n", "'-' in column 'x'"),
        ("y,x\n1,15/03/55\n2,15/03/75\n", "either century"),
    ],
)
def test_small_files_in_doubt(content, message, file):
    with pytest.raises(fm.DataError, match=message):
        fm.lm("y ~ x", file(content))


def test_new_rows_in_one_column(file):
    line = fm.lm("y ~ x", {"y": [0, 1], "x": [0, 1]})
    levels = fm.lm("y ~ factor(x)", {"y": [0, 1], "x": [1.0, 2.0]})
    close(line.predict(file("x\n1,5\n2,5\n")), [1.5, 2.5])
    close(line.predict(file('x\n1.0\n""\n3.0\n')), [1, np.nan, 3])
    close(line.predict(fm.read(file("x\n1.0\n-999.00\n"), na=-999)), [1, np.nan])
    close(levels.predict(file("x\n2.0\n1\n")), [1, 0])


@pytest.mark.parametrize(("empty_rows", "most_spacers"), [([3, 4, 20], 256), ([0, 31, 32], 256), ([0, 2, 4, 6, 34], 2)])
def test_empty_rows_keep_their_positions_and_change_no_fit(empty_rows, most_spacers, file, monkeypatch):
    monkeypatch.setattr("fastmlr.data.text.empty_rows._MOST_SPACERS", most_spacers)
    header, *rows = text().splitlines()
    for position in empty_rows:
        rows.insert(min(position, len(rows)), ",,,,,")
    is_filled = np.array([row != ",,,,," for row in rows])
    path = file("\n".join([header, *rows[:9], "", *rows[9:], "  ", ""]))
    clean = file(text(), "clean.csv")

    def check(results_of):
        found = results_of(path)
        assert np.isnan(found[~is_filled]).all()
        close(found[is_filled], results_of(clean), atol=1e-9)

    check(CLEAN.predict)
    check(lambda data: fm.lm("cost ~ size + town", data).residuals(align=True))
    check(lambda data: fm.lm("cost ~ size | town", [data], where="share > 0").fitted(align=True))
    check(lambda data: fm.lm_many("cost ~ share", data, by="town").predict(data))
    check(lambda data: fm.lm_many("cost ~ share", data, by="town").residuals())
    if most_spacers > len(empty_rows):
        assert f"{len(empty_rows)} left out by being empty" in fm.lm("cost ~ share", path, missing="raise").summary()
        check(lambda data: fm.rolling("cost ~ share", data, window=5)["share"])
        check(lambda data: fm.rolling("cost ~ share", data, window=5, by="new", order="day", missing="raise")["share"])


def test_a_line_within_quotes_is_no_empty_row(file):
    fit = fm.lm("y ~ 0 + x", {"x": [1.0, 1.0], "y": [1.0, 3.0]})
    close(fit.predict(file('x,note\n1,"a\n,\nb"\n,\n2,c\n')), [2, np.nan, 4])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_blank_line_is_a_gap_in_a_file_of_one_column(ending, file):
    fit = fm.lm("y ~ 0 + x", {"x": [1.0, 1.0], "y": [1.0, 3.0]})
    cells = ["1", "", "", "2"] * 60
    close(fit.predict(file(ending.join(["x", *cells, "", "", ""]))), [2, np.nan, np.nan, 4] * 60)


def test_a_warning_comes_once_and_names_the_callers_line(tmp_path):
    path = tmp_path / "regions.csv"
    path.write_text("y,region\n1,Europe\n2,NA\n4,Europe\n3,Asia\n7,Asia\n")
    with pytest.warns(UserWarning, match="taken as missing") as caught:
        fit = fm.lm("y ~ region", path)
        fit.residuals()
        fit.fitted()
    assert [warning.filename for warning in caught] == [__file__]
