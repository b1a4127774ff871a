"""Print each peer's time over ours, worst first, once the races are run."""

import pytest

RESULTS = pytest.StashKey[dict]()


@pytest.fixture
def record(request):
    results = request.config.stash.setdefault(RESULTS, {})
    return lambda race, contestant, seconds: results.setdefault(race.name, (race, {}))[1].update({contestant: seconds})


def _duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def pytest_terminal_summary(terminalreporter, config):
    rows = []
    for race, times in config.stash.get(RESULTS, {}).values():
        for peer, (_, target) in race.peers.items():
            if peer in times and "fastmlr" in times:
                ratio = times[peer] / times["fastmlr"]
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
