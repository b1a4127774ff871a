"""Conditions are grouped as R's parser groups them (tests/oracles/precedence.R)."""

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.design.formula import parse_expression, parse_formula
from fastmlr.design.functions import columns_of, label_columns
from tests.support import close, from_r

NAMES = ("a", "b", "c", "g", "Policy years", "a-b")


def parsed(text, names=NAMES):
    return parse_expression(text, names, "where")


def in_prefix_form(node):
    if node.op in ("column", "number", "list"):
        return node.text
    function = {"negate": "-", "call": node.value}.get(node.op, node.op)
    return f"({' '.join([function, *map(in_prefix_form, node.args)])})"


def test_precedence():
    for text, expected in from_r("precedence").items():
        assert in_prefix_form(parsed(text)) == expected, text


def test_the_right_side_of_in():
    for text in "g %in% c('x', -2, TRUE)", "g %in% ['x', - 2, True]":
        assert [item.value for item in parsed(text).args[1].args] == ["x", -2, True]
    assert parsed("g %in% 'x'") == parsed("g %in% c('x')")
    assert parsed("g %in% c()").args[1].args == ()
    assert columns_of(parsed("g %in% c(1) & is.na(a)")) == ("g", "a")


def test_long_numbers_stay_apart():
    assert parsed("a == 9007199254740993") != parsed("a == 9007199254740992")
    assert parsed("a %in% c(-9007199254740993)") != parsed("a %in% c(-9007199254740992)")
    assert parsed("a == 1e3") == parsed("a == 1000.0")


@pytest.mark.parametrize(("word", "value"), [("TRUE", 1), ("True", 1), ("FALSE", 0), ("False", 0)])
def test_a_truth_value_is_a_number_unless_it_is_a_column(word, value):
    assert parsed(f"a == {word}").args[1].value == value
    assert columns_of(parsed(f"a == {word}", ("a", word))) == ("a", word)
    with pytest.raises(fm.FormulaError, match="no column"):
        parsed(f"a == `{word}`")


def test_a_column_called_true_in_a_model(tmp_path):
    data = {"y": [1.0, 4, 2, 8], "TRUE": [1.0, 2, 3, 5], "x": [0.0, 1, 1, 0]}
    fit = fm.lm("y ~ log(TRUE) + poly(x, 1, raw=TRUE)", data).drop("poly(x, 1, raw = TRUE)")
    close(fit.coef, np.polyfit(np.log(data["TRUE"]), data["y"], 1)[::-1])
    fit.save(tmp_path / "m.json")
    close(fm.load(tmp_path / "m.json").predict(data), fit.fitted())


def test_a_name_is_its_column_whatever_it_looks_like():
    for name in "Policy years", "a-b":
        assert columns_of(parsed(name)) == (name,)
    assert columns_of(parsed("a - b")) == ("a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 0 and b > 0", "write &"),
        ("a > 0 && b > 0", "write &"),
        ("a > 0 OR b > 0", r"write \|"),
        ("not a", "write !"),
        ("a = 1", "write =="),
        ("g in ['x']", "%in%"),
        ("g not in ['x']", r"!\(x %in%"),
        ("a IS NULL", r"is\.na"),
        ("a == NA", r"is\.na"),
        ("g == Hills", "write 'Hills' in quotes"),
        ("policy years", "Did you mean `Policy years`"),
        ("1 / Policy years", "backticks: `Policy years`"),
        ("absent", "no column 'absent'"),
        ("0 < a < 1", "cannot be chained"),
        ("a %in% c(b)", "must list constants"),
        ("a == c(1, 2)", "cannot stand"),
        ("scale(a) > 1", "depends on the other rows"),
        ("poly(a, 2)", "depends on the other rows"),
        ("factor(g)", "only be a term"),
        ("is.na(a, b)", r"does not match is\.na\(x\)"),
        ("open('x')", "not one of the functions"),
        ("1 > 0", "uses no column"),
        ("", "it ends"),
        ("!" * 500 + "a", "nests more than"),
        ("a" + " & a" * 500, "nests more than"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_expressions(text, message):
    with pytest.raises(fm.FormulaError, match=f"^In where: .*{message}"):
        parsed(text)


def test_an_expression_is_text():
    with pytest.raises(fm.FormulaError, match=r"where must be .* not a list"):
        parsed([True, False])


@pytest.mark.parametrize("text", ["a ~ b + (1 | g)", "a | c ~ b"])
def test_a_bar_that_absorbs_nothing_is_refused(text):
    with pytest.raises(fm.FormulaError, match="Random effects"):
        parse_formula(text, NAMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a == '01' & '2' != b & c %in% c('3', 'x')", "abc"),
        ("a == '01' | is.na(a) | is.na(b)", "a"),
        ("a == '01' & a > 0 & b == 1 & c %in% c('3', 4)", "a"),
        ("a == '01' & a + 1 > 0", ""),
        ("log(a) == '0' | b == c", ""),
        ("a == '2020-01-31' & b %in% c('10:30')", ""),
    ],
)
def test_which_columns_are_used_only_as_categories(text, expected):
    assert label_columns([parsed(text)]) == set(expected)
    assert label_columns([parsed(text), parsed("a")]) == set(expected) - {"a"}


@pytest.mark.parametrize("where", ["zip == '01234'", "zip %in% c('01234')", "day == '2020-01-31'"])
def test_quoted_codes_and_dates_are_found_in_a_text_file(tmp_path, where):
    (tmp_path / "a.csv").write_text("y,zip,day\n1,01234,31/01/2020\n2,01234,31/01/2020\n9,99999,01/02/2020\n")
    close(fm.lm("y ~ 1", tmp_path / "a.csv", where=where).coef, [1.5])
