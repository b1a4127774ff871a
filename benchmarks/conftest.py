"""Print each peer's time over ours, worst first, once the races are run."""

import statistics

import pytest

from benchmarks import chart

RESULTS, NOTES = pytest.StashKey[dict](), pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--chart", help="write a chart of the main races to this file")


@pytest.fixture
def record(request):
    results = request.config.stash.setdefault(RESULTS, {})
    return lambda race, contestant, seconds: results.setdefault(race.name, (race, {}))[1].update({contestant: seconds})


@pytest.fixture
def note(request):
    return request.config.stash.setdefault(NOTES, []).append


def _duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def pytest_terminal_summary(terminalreporter, config):
    rows, searches = [], {}
    for race, times in config.stash.get(RESULTS, {}).values():
        for peer, (_, target) in race.peers.items():
            if peer in times and "fastmlr" in times:
                ratio = times[peer] / times["fastmlr"]
                if race.name.startswith("search") and not any(word in race.name for word in ("(long)", "factors")):
                    searches.setdefault(peer, []).append(ratio)
                verdict = "" if target is None else f"{target:.3g}x" + " MISSED" * (ratio < target)
                cells = (
                    race.name,
                    _duration(times["fastmlr"]),
                    peer,
                    _duration(times[peer]),
                    f"{ratio:,.2f}x",
                    verdict,
                )
                rows.append((ratio / (target or 1), "| " + " | ".join(cells) + " |"))
    if rows:
        terminalreporter.section("ratios")
        terminalreporter.write_line("| Workload | fastmlr | Peer | Its time | Ratio | Target |\n" + "|---" * 6 + "|")
        for _, row in sorted(rows):
            terminalreporter.write_line(row)
    for peer, ratios in searches.items():
        terminalreporter.write_line(
            f"Geometric mean over {len(ratios)} searches: {statistics.geometric_mean(ratios):,.1f}x {peer}"
        )
    for line in config.stash.get(NOTES, []):
        terminalreporter.write_line(line)
    if path := config.getoption("--chart"):
        chart.draw({name: times for name, (_, times) in config.stash[RESULTS].items()}, path)
