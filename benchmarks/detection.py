"""Faults caught and false alarms, beside the usual tolerances: `python -m benchmarks.detection`.

Takes the names of batches in `tests/gallery/kernels`, or files in their format, and `--seed N`.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

import verify
from tests.gallery.kernels import BATCHES, batch, cases_in
from verify.comparing.runners import runner_for
from verify.comparing.runners.base import Pair
from verify.comparing.trials import Trial, Trials
from verify.dtypes import Array

Rule = Callable[[Array, Array, Array, str], bool]
"""Whether it accepts a result, given the plain function's, the truth and the dtype."""

DEFAULTS = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5)}
"""The relative and absolute tolerances of `torch.testing.assert_close`."""


def _largest(error: Array) -> float:
    return float(np.abs(error).max(initial=0))


RULES: dict[str, Rule] = {
    "`assert_close`, default tolerances": lambda got, plain, _, dtype: np.allclose(
        got, plain, *DEFAULTS.get(dtype, (0, 0))
    ),
    "`assert_close` at 1e-2": lambda got, plain, *_: np.allclose(got, plain, 1e-2, 1e-2),
    "at most twice the plain function's error": lambda got, plain, truth, _: (
        np.array_equal(got, plain) or _largest(got - truth) <= 2 * _largest(plain - truth)
    ),
}


def by_rules(kernel: Any, plain: Any, args: tuple[Any, ...]) -> dict[str, bool]:
    """Whether each rule rejects one call, in its results, updated arguments or gradients."""
    runner = runner_for(Pair(kernel, plain), args, {})
    trials, call = Trials(runner, (), nullcontext, 0), runner.example()
    followed = runner.follow(call)
    trial = trials.run(Trial(call, followed), trials.expect(followed))
    outputs = [
        (got, followed.outputs[k].numbers, trial.truth[k], followed.outputs[k].dtype or "float32")
        for k, (got, _) in trial.got.items()
    ]
    is_unfit = any(fault.kind == "wrong-shape" for fault in trial.faults)
    with np.errstate(all="ignore"):
        found = {k: is_unfit or not all(rule(*o) for o in outputs) for k, rule in RULES.items()}
    return found | {"`compare`, `search=False`": bool(trial.failure)}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="*", default=BATCHES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    counts, seconds, total = Counter[tuple[str, str, str]](), [], 0
    for source in options.sources:
        for name, case in (batch(source) if source in BATCHES else cases_in(source)).items():
            total += 1
            for twin in "faulty", "fixed":
                kernel, started = getattr(case, twin), time.process_time()
                report = verify.compare(kernel, case.plain, case.args(), seed=options.seed)
                seconds.append(time.process_time() - started)
                counts["`compare`", twin, "args"] += report.verdict == "fail"
                print(source, name, twin, report.verdict, f"{seconds[-1]:.1f} s", flush=True)
                for given in "args", "trigger":
                    for rule, fails in by_rules(kernel, case.plain, getattr(case, given)()).items():
                        counts[rule, twin, given] += fails
    print(f"\n{total} pairs. Median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s.")
    print("| rule | caught | false alarms | caught, with trigger | false alarms, with trigger |")
    for rule in dict.fromkeys(rule for rule, _, _ in counts):
        cells = (counts[rule, twin, x] for x in ("args", "trigger") for twin in ("faulty", "fixed"))
        print(f"| {rule} | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
