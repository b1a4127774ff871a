"""Print each peer's time over ours, worst first, once the races are run. A missed target fails the run."""

import json
import statistics
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import chart

RESULTS, NOTES = pytest.StashKey[dict](), pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--times", help="keep every time in this JSON file, and chart those that it already has too")
    parser.addoption("--chart", help="write a chart of the main races to this file")


@pytest.fixture
def record(request):
    results = request.config.stash.setdefault(RESULTS, {})
    return lambda race, contestant, seconds: results.setdefault(race.name, (race, {}))[1].update({contestant: seconds})


@pytest.fixture
def note(request):
    return request.config.stash.setdefault(NOTES, []).append


class Outcome(NamedTuple):
    race: str
    peer: str
    our_seconds: float
    its_seconds: float
    target: float | None

    @property
    def ratio(self):
        return self.its_seconds / self.our_seconds

    @property
    def is_missed(self):
        return self.target is not None and self.ratio < self.target


def _outcomes(config):
    """One for each peer that ran, worst first."""
    outcomes = []
    for race, times in config.stash.get(RESULTS, {}).values():
        for peer, (_, target) in race.peers.items():
            if peer in times and "fastmlr" in times:
                outcomes.append(Outcome(race.name, peer, times["fastmlr"], times[peer], target))
    return sorted(outcomes, key=lambda outcome: outcome.ratio / (outcome.target or 1))


def _duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds * 1e6:.3g} µs"


def _row(outcome):
    verdict = ""
    if outcome.target is not None:
        verdict = f"{outcome.target:.3g}x"
    if outcome.is_missed:
        verdict += " MISSED"
    ours = _duration(outcome.our_seconds)
    its = _duration(outcome.its_seconds)
    return f"| {outcome.race} | {ours} | {outcome.peer} | {its} | {outcome.ratio:,.2f}x | {verdict} |"


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and any(outcome.is_missed for outcome in _outcomes(session.config)):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    outcomes = _outcomes(config)
    if outcomes:
        terminalreporter.section("ratios")
        terminalreporter.write_line("| Workload | fastmlr | Peer | Its time | Ratio | Target |\n" + "|---" * 6 + "|")
    searches = {}
    for outcome in outcomes:
        terminalreporter.write_line(_row(outcome))
        if outcome.race.startswith(("search", "wide search")) and not outcome.peer.startswith("our "):
            searches.setdefault(outcome.peer, []).append(outcome.ratio)
    n_missed = sum(outcome.is_missed for outcome in outcomes)
    if n_missed:
        terminalreporter.write_line(f"Targets missed: {n_missed}. So this run fails.", red=True)
    for peer, ratios in searches.items():
        terminalreporter.write_line(
            f"Geometric mean over {len(ratios)} searches: {statistics.geometric_mean(ratios):,.1f}x {peer}"
        )
    for line in config.stash.get(NOTES, []):
        terminalreporter.write_line(line)
    _keep_and_chart(config)


def _keep_and_chart(config):
    """Long races can be run apart, and still share a chart."""
    times = {name: own for name, (_, own) in config.stash.get(RESULTS, {}).items()}
    if config.getoption("--times") is not None:
        path = Path(config.getoption("--times"))
        if path.exists():
            times = json.loads(path.read_text()) | times
        path.write_text(json.dumps(times, indent=1))
    if config.getoption("--chart") is not None:
        chart.draw(times, config.getoption("--chart"))
