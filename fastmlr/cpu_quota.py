"""The CPU time that Linux's control groups allow this process, as with `docker run --cpus 2`.

A quota hides no core, so a thread for each visible core would spend most of its time throttled.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def _cpu_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's groups that may limit the CPU, and of the groups above them."""
    mount = root / "sys/fs/cgroup"
    for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
        _, _, membership = line.partition(":")
        controllers, _, group = membership.partition(":")
        if controllers == "":  # version 2
            tops = [mount]
        elif "cpu" in controllers.split(","):
            tops = [mount / controllers, mount / "cpu"]
        else:
            continue
        # A container may see its own group mounted as the top one, and then only that folder exists.
        own = PurePosixPath(group.lstrip("/"))
        for top in tops:
            for each in (own, *own.parents):
                yield top / each


def _quota_of(group: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
        if (group / "cpu.max").exists():
            quota, period = map(int, (group / "cpu.max").read_bytes().split())
        else:
            quota = int((group / "cpu.cfs_quota_us").read_bytes())
            period = int((group / "cpu.cfs_period_us").read_bytes())
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return None


@functools.cache
def quota_in_cores(root: Path = Path("/")) -> int | None:
    """The tightest quota, rounded up to whole cores, or None if there is none."""
    try:
        quotas = [_quota_of(group) for group in _cpu_groups(root)]
    except OSError:  # not Linux
        return None
    return min((quota for quota in quotas if quota is not None), default=None)
