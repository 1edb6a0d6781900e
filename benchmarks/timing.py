"""What a benchmark reports: our time beside a peer's, measured in one run."""

import time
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
    return Comparison(work, min(a for a, _ in times), peer, min(b for _, b in times), target)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
