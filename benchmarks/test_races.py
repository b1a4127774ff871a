"""Run every race. A peer that is not installed is skipped."""

import functools
import time

import pytest

from benchmarks import fitting

RACES = {race.name: race for module in (fitting,) for race in module.RACES}
SECONDS_EACH = 1.5


@functools.lru_cache(maxsize=1)
def prepared(name):
    workload = RACES[name].workload()
    ours = RACES[name].ours(workload)
    return workload, ours, ours()


@pytest.mark.parametrize(
    ("name", "contestant"), [(name, who) for name, race in RACES.items() for who in ("fastmlr", *race.peers)]
)
def test_race(name, contestant, benchmark, record):
    race, (workload, call, answer) = RACES[name], prepared(name)
    if contestant != "fastmlr":
        call = race.peers[contestant][0](workload)
    time.sleep(0.3)  # the last contestant's threads may still be spinning
    start = time.perf_counter()
    race.check(answer, call())
    rounds = SECONDS_EACH / (time.perf_counter() - start)
    benchmark.group = name
    benchmark.pedantic(call, rounds=min(max(int(rounds), 3 if rounds > 0.1 else 1), 5000))
    record(race, contestant, benchmark.stats["median"])
