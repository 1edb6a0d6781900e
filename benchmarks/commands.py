"""Whole commands, against the time that they are allowed."""

import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

from benchmarks.timing import Comparison, seconds

COMMAND = [sys.executable, "-m", "verify"]


def timed(*arguments: str) -> tuple[float, float]:
    """Seconds, and the most megabytes resident in the command and its children together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"dlverify {' '.join(arguments)} exited with {process.returncode}")
    return time.perf_counter() - start, peak / 1e6


def comparisons() -> Iterator[Comparison]:
    def show_help() -> None:
        subprocess.run([*COMMAND, "--help"], capture_output=True, check=True)

    yield Comparison("dlverify --help", min(seconds(show_help) for _ in range(7)), "limit", 0.3, 1)
    elapsed, megabytes = timed("run", "-j", "2")
    yield Comparison("dlverify run -j 2", elapsed, "limit", 60, 1, megabytes)
    elapsed, megabytes = timed("audit", "sigmoid", "scipy.special:expit", "--exhaustive", "-j", "2")
    yield Comparison("audit sigmoid --exhaustive -j 2", elapsed, "limit", 180, 1, megabytes)
