"""What a benchmark reports: our time beside a peer's, measured in one run."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    work: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None = None
    """The largest acceptable ratio of our time to the peer's."""
    megabytes: float | None = None
    """The most memory that our work held at once, beyond its inputs."""


def compare(
    work: str,
    ours: Callable[[], object],
    peer: str,
    theirs: Callable[[], object],
    *,
    target: float | None = None,
    repeats: int = 7,
) -> Comparison:
    """The best of several alternating runs each, after one run to warm up."""
    ours(), theirs()
    times = [(seconds(ours), seconds(theirs)) for _ in range(repeats)]
    best, peer_best = map(min, zip(*times, strict=True))
    return Comparison(work, best, peer, peer_best, target, peak_megabytes(ours))


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
