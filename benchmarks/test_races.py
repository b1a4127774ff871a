"""Run every race. A peer that is not installed is skipped."""

import functools
import time

import pytest

from benchmarks import (
    answers,
    fitting,
    groups,
    levels,
    middle,
    options,
    panels,
    per_row,
    presenting,
    scaling,
    searching,
    wide,
)
from benchmarks.races import Timed

MODULES = (answers, presenting, fitting, groups, levels, panels, searching, per_row, scaling, options, wide, middle)
RACES = {race.name: race for module in MODULES for race in module.RACES}
SECONDS_EACH, LONG = 0.7, 4.0


@functools.lru_cache(maxsize=1)
def prepared(name):
    """The workload, our call, its answer, and how long that first call took."""
    workload = RACES[name].workload()
    ours, start = RACES[name].ours(workload), time.perf_counter()
    return workload, ours, Timed(answer=ours(), seconds=time.perf_counter() - start)


@pytest.mark.parametrize(
    ("name", "contestant"), [(name, who) for name, race in RACES.items() for who in ("fastmlr", *race.peers)]
)
def test_race(name, contestant, benchmark, record):
    race, (workload, call, ours) = RACES[name], prepared(name)
    if contestant != "fastmlr":
        call = race.peers[contestant][0](workload)
    time.sleep(0.3)  # the last contestant's threads may still be spinning
    benchmark.group, start = name, time.perf_counter()
    first = ours if contestant == "fastmlr" and "(long)" in name else call()
    seconds = time.perf_counter() - start
    race.check(contestant, ours.answer, first.answer if isinstance(first, Timed) else first)
    if isinstance(first, Timed) or seconds > LONG:  # once is enough
        record(race, contestant, first.seconds if isinstance(first, Timed) else seconds)
        return
    benchmark.pedantic(call, rounds=min(max(int(SECONDS_EACH / seconds), 3), 5000))
    record(race, contestant, benchmark.stats["median"])
