import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastmlr import threads
from fastmlr.cpu_quota import quota_in_cores
from fastmlr.threads import ordered_map, usable_cores

pytestmark = pytest.mark.process


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


# What /proc/self/cgroup says, the files under /sys/fs/cgroup, and the cores that they allow.
GROUPS = {
    "v2, container": ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
    "v2, part of a core": ("0::/\n", {"cpu.max": "25000 100000\n"}, 1),
    "v2, rounded up": ("0::/\n", {"cpu.max": "125000 50000\n"}, 3),
    "v2, no limit": ("0::/\n", {"cpu.max": "max 100000\n"}, None),
    "v2, own group": ("0::/jobs/a:b\n", {"jobs/cpu.max": "800000 100000"}, 8),
    "v2, tighter above": ("0::/jobs/7\n", {"jobs/7/cpu.max": "800000 100000", "jobs/cpu.max": "300000 100000"}, 3),
    "v2, tighter below": ("0::/jobs/7\n", {"jobs/7/cpu.max": "200000 100000", "jobs/cpu.max": "max 100000"}, 2),
    "v2, another's group": ("0::/jobs/7\n", {"jobs/8/cpu.max": "200000 100000"}, None),
    "v1, container": ("5:memory:/docker/f\n4:cpu,cpuacct:/docker/f\n", version_1("cpu,cpuacct", 400000), 4),
    "v1, own group": ("4:cpuacct,cpu:/slurm/9\n0::/\n", version_1("cpu/slurm/9", 150000), 2),
    "v1, no limit": ("4:cpu:/\n", version_1("cpu", -1), None),
    "v1, only a set of cores": ("3:cpuset:/\n", version_1("cpuset", 100000), None),
    "nonsense": ("0::/\nwhat\n", {"cpu.max": "1 0 2"}, None),
}


@pytest.mark.parametrize("name", GROUPS)
def test_quota(tmp_path, name):
    membership, files, expected = GROUPS[name]
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
    for path, text in contents.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(text.encode())
    assert quota_in_cores(tmp_path) == expected


def test_there_is_no_quota_without_control_groups(tmp_path):
    assert quota_in_cores(tmp_path) is None


@pytest.mark.parametrize(("quota", "expected"), [(None, 64), (3, 3), (100, 64)])
def test_usable_cores(monkeypatch, quota, expected):
    monkeypatch.setattr(threads, "quota_in_cores", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert usable_cores() == expected
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert usable_cores() == expected


def test_a_quota_of_one_core_starts_no_thread(monkeypatch):
    monkeypatch.setattr(threads, "quota_in_cores", lambda: 1)
    assert set(ordered_map(lambda _: threading.get_ident(), range(9), None)) == {threading.get_ident()}


def test_results_keep_their_order_and_tasks_are_taken_only_a_little_ahead():
    taken = []

    def tasks():
        for number in range(40):
            taken.append(number)
            yield number

    def square(number):
        time.sleep(0.002 * (number % 3 == 0))
        return number**2

    for number, result in enumerate(ordered_map(square, tasks(), 3)):
        assert result == number**2
        assert len(taken) <= number + 7
    assert len(taken) == 40


def test_no_task_is_still_running_after_an_error():
    running = set()

    def fail_first(number):
        if number == 0:
            raise KeyError
        running.add(number)
        time.sleep(0.02)
        running.remove(number)

    with pytest.raises(KeyError):
        list(ordered_map(fail_first, range(9), 3))
    assert not running


def test_the_first_error_in_order_is_raised_whichever_thread_meets_its_own_first():
    def fail(number):
        time.sleep(0.05 if number == 1 else 0.005)
        if number > 0:
            raise KeyError(number)

    with pytest.raises(KeyError, match="1"):
        list(ordered_map(fail, range(9), 2))


def test_no_more_threads_work_than_were_asked_for_even_in_a_map_within_a_map():
    def own_thread(_):
        time.sleep(0.001)
        return threading.get_ident()

    used = ordered_map(lambda _: set(ordered_map(own_thread, range(5), 2)), range(9), 2)
    assert len(set().union(*used)) == 2


def test_a_map_ends_though_the_whole_pool_waits_for_its_caller():
    all_have_begun = threading.Barrier(3)
    caller_is_done = threading.Event()

    def wait_for_the_caller(_):
        all_have_begun.wait(10)
        return caller_is_done.wait(10)

    with ThreadPoolExecutor(1) as other_caller:
        waits = other_caller.submit(list, ordered_map(wait_for_the_caller, range(2), 2))
        all_have_begun.wait(10)
        assert list(ordered_map(abs, range(-9, 0), 2)) == list(range(9, 0, -1))
        caller_is_done.set()
    assert waits.result() == [True, True]


def test_a_thread_can_map_after_the_main_one_has_ended():
    script = """
import threading
from fastmlr.threads import ordered_map
def late():
    threading.main_thread().join()
    print(sum(ordered_map(abs, range(9), 2)))
threading.Thread(target=late).start()"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stdout.strip() == b"36"


def test_no_task_is_still_running_after_ctrl_c(interrupt):
    caller = threading.get_ident()
    both_have_begun = threading.Barrier(2)
    finished = []

    def slow_in_the_pool(number):
        both_have_begun.wait(10)
        if threading.get_ident() != caller:
            interrupt(0)
            time.sleep(0.4)
            finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        list(ordered_map(slow_in_the_pool, range(2), 2))
    assert len(finished) == 1
