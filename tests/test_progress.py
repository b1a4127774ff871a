import types

import pytest

from fastmlr import progress
from fastmlr.progress import Progress

pytestmark = pytest.mark.process


@pytest.fixture
def shown_at(monkeypatch, capsys):
    """What is shown of an activity that has done ten more rows at each of these seconds."""

    def shown(activity, seconds, **options):
        clock = iter([0, *seconds])
        monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
        with Progress(activity, "rows", **options) as line:
            for count in range(1, len(seconds) + 1):
                line.update(10 * count)
        return capsys.readouterr().err

    for name in "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)
    return shown


def test_short_work_is_silent(shown_at):
    assert shown_at("Reading", [0.5, 1.9]) == ""


def test_a_log_gets_lines_at_doubling_intervals(shown_at):
    assert shown_at("Reading\x1b", [1, 3, 5, 6, 11], total=1000).splitlines() == [
        r"fastmlr: Reading\x1b: 20 of 1,000 rows, 3 s",
        r"fastmlr: Reading\x1b: 40 of 1,000 rows, 6 s",
    ]


def test_a_description_is_asked_for_only_when_it_is_shown(shown_at):
    descriptions = iter(["best 7", "best 5"])
    assert (
        shown_at("Searching", [1, 3, 4], describe=descriptions.__next__) == "fastmlr: Searching: 20 rows, 3 s; best 7\n"
    )


def test_a_terminal_gets_a_bar_with_its_text_as_written(shown_at, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = shown_at("[bold]\x1b]0;", [3, 4])
    assert r"[bold]\x1b]0;: 20 rows, 4 s" in shown
    assert "fastmlr:" not in shown
