"""Prints each time beside its peer's, as a Markdown table: `python -m benchmarks [GROUP ...]`."""

import importlib
import sys

from benchmarks.timing import Comparison

GROUPS = (
    "rows",
    "solvers",
    "fits",
    "marginals",
    "perceptron",
    "audit",
    "comparing",
    "trace",
    "commands",
)


def row(result: Comparison) -> str:
    ratio = result.seconds / result.peer_seconds
    target = "" if result.target is None else f"{result.target:.2g}"
    missed = " (missed)" * (result.target is not None and ratio > result.target)
    memory = "" if result.megabytes is None else f"{result.megabytes:.3g}"
    cells = [result.work, f"{result.seconds:.3g}", result.peer, f"{result.peer_seconds:.3g}"]
    return f"| {' | '.join([*cells, f'{ratio:.2g}', target + missed, memory])} |"


if __name__ == "__main__":
    chosen = sys.argv[1:] or GROUPS
    if not set(chosen) <= set(GROUPS):
        sys.exit(f"Choose from {', '.join(GROUPS)}.")
    print("| work | seconds | peer | its seconds | ratio | target | MB |\n" + "|---" * 7 + "|")
    for group in chosen:
        for result in importlib.import_module(f"benchmarks.{group}").comparisons():
            print(row(result), flush=True)
