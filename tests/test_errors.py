import pickle
import sys
import unicodedata

import pytest

import fastmlr as fm
from fastmlr.errors import MissingExtraError, import_extra, listing, printable, require_probability

pytestmark = pytest.mark.process
DIRECTION_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def test_exactly_the_controls_are_escaped():
    for character in map(chr, range(0x20000)):
        is_control = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        if is_control or unicodedata.bidirectional(character) in DIRECTION_CONTROLS:
            assert printable(character) == ascii(character)[1:-1]
        else:
            assert printable(character) == character


@pytest.mark.parametrize("kind", [fm.FastmlrError, fm.FormulaError, fm.RowsUnavailableError, MissingExtraError])
def test_a_message_is_escaped_once_however_often_it_is_passed_on(kind):
    error = kind("größe\x1b[2J\n")
    for passed_on in error, kind(str(error)), pickle.loads(pickle.dumps(error)):
        assert type(passed_on) is kind
        assert str(passed_on) == r"größe\x1b[2J\n"


def test_a_long_listing_is_cut_short():
    assert listing("ab") == "'a', 'b'"
    assert listing(range(1202), most=2) == "0, 1 and 1,200 more"


@pytest.mark.parametrize("value", [0, 1, 95, float("nan"), "0.5", None, [0.5], 1j])
def test_what_is_not_a_probability(value):
    with pytest.raises(fm.FastmlrError, match="level must lie between 0 and 1"):
        require_probability("level", value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"needs jinja2.*fastmlr\[plot\]"):
        import_extra("jinja2", "plot")
