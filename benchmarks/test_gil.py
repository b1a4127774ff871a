"""Large jobs should hold the GIL for under 3% of their work, so that 16 cores can give ten times the speed of one.

py-spy samples a process that repeats the job on one thread: once counting every sample within the job, and once only
those taken with the GIL held. So NumPy's and Arrow's own calls count as held only where they keep it.
"""

import gc
import shutil
import subprocess
import sys
import time

import pytest

import fastmlr as fm
from benchmarks import fitting, groups, searching
from benchmarks.tools import scratch

MOST_HELD = 0.03
SECONDS = 5
SAMPLES_A_SECOND = 400


def fit_of(data):
    return lambda: fm.lm("y ~ .", data, threads=1).tidy()


def fits_of(table):
    return lambda: fm.lm_many("y ~ .", table, by="key", threads=1).tidy()


def search_of(problem, **options):
    table = problem.arrow()
    return lambda: fm.best_subsets(fm.lm("y ~ .", table, threads=1), threads=1, **options)


JOBS = {
    "fit 5M x 10": lambda: fit_of(fitting.normal(5_000_000, 10).arrow()),
    "fit 1M x 50": lambda: fit_of(fitting.normal(1_000_000, 50).arrow()),
    "fit 200k x 300": lambda: fit_of(fitting.normal(200_000, 300).arrow()),
    "fit 5M rows, 6 numbers, 6 factors": lambda: fit_of(
        fitting.normal(5_000_000, 6, levels=(5, 10, 20, 30, 50, 80)).pandas()
    ),
    "8,000 groups, 2M x 3": lambda: fits_of(groups.in_groups(2_000_000, 3, 8000, "sorted")),
    "17,000 groups in shuffled rows, 1.7M x 4": lambda: fits_of(groups.in_groups(1_700_000, 4, 17_000, "shuffled")),
    "search 60 columns, all sizes": lambda: search_of(searching.design("sparse", 60, seed=0)),
    "search 20,000 x 500 by BIC": lambda: search_of(searching.wide_design(20_000, 500, 20, 0.5), criterion="bic"),
}


def repeat_the_job(job):
    """Returns for how many seconds."""
    start = time.perf_counter()
    while time.perf_counter() < start + SECONDS:
        job()
    return time.perf_counter() - start


def samples_a_second(name, *options):
    samples = scratch("samples.txt")
    spy = ["py-spy", "record", "--format", "raw", "--output", samples, "--rate", str(SAMPLES_A_SECOND), *options]
    done = subprocess.run([*spy, "--", sys.executable, "-m", __name__, name], capture_output=True, text=True)
    if "Permission" in done.stderr:
        pytest.skip("py-spy may not look into a process here")
    (seconds,) = [float(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("seconds ")]
    stacks = [line for line in samples.read_text().splitlines() if repeat_the_job.__name__ in line]
    return sum(int(line.split()[-1]) for line in stacks) / seconds


@pytest.mark.skipif(not shutil.which("py-spy"), reason="py-spy is not installed")
@pytest.mark.parametrize("name", JOBS)
def test_the_gil_is_seldom_held(name, note):
    held = samples_a_second(name, "--idle", "--gil") / samples_a_second(name, "--idle")
    note(f"The GIL is held for {held:.1%} of: {name}")
    assert 0 < held < MOST_HELD


if __name__ == "__main__":
    chosen = JOBS[sys.argv[1]]()
    chosen()
    gc.collect()  # or the first full collection of all that was imported would count as part of the job
    print("seconds", repeat_the_job(chosen))
