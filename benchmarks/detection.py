"""Faults caught and false alarms, beside the usual checks: `python -m benchmarks.detection`.

Takes the names of batches in `tests/gallery/kernels`, or files in their format.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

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


def by_gradcheck(kernel: Any, args: tuple[Any, ...]) -> bool:
    """As its manual says: in float64. A kernel that refuses that, or has no gradient, passes."""
    import torch

    wide = [
        x.detach().double().requires_grad_(x.requires_grad)
        if torch.is_tensor(x) and x.is_floating_point()
        else x
        for x in args
    ]
    try:
        torch.manual_seed(0)
        return not torch.autograd.gradcheck(kernel, wide, fast_mode=True, raise_exception=False)
    except Exception:
        return False


def by_hypothesis(kernel: Any, plain: Any, args: tuple[Any, ...]) -> bool:
    """30 calls with the example's shapes, and floats within its own range."""
    runner = runner_for(Pair(kernel, plain), args, {})
    trials, example = Trials(runner, (), nullcontext, 0), runner.example()
    drawn = {
        name: arrays(float, t.shape, elements=st.floats(t.values.min(), t.values.max()))
        for name, t in example.tensors.items()
        if t.is_real and np.isfinite(t.values).all()
    }

    @hypothesis.settings(
        max_examples=30,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.fixed_dictionaries(drawn))
    def agrees(values: dict[str, Array]) -> None:
        call = example.holding(values)
        followed = runner.follow(call)
        for label, got in trials.called(Trial(call, followed)).items():
            own = followed.outputs[label].numbers
            assert not np.isfinite(own).all() or np.allclose(got.numbers, own, 1e-2, 1e-2)

    try:
        agrees()
    except AssertionError:
        return True
    return False


def verdicts(case: Any, twin: str, seed: int) -> Iterator[tuple[str, str, bool]]:
    """Each way of checking, the call that it was given, and whether it failed the kernel."""
    kernel = getattr(case, twin)
    report = verify.compare(kernel, case.plain, case.args(), seed=seed)
    yield "`compare`", "args", report.verdict == "fail"
    for given in "args", "trigger":
        make = getattr(case, given)
        yield from ((k, given, fails) for k, fails in by_rules(kernel, case.plain, make()).items())
        yield "`gradcheck`", given, by_gradcheck(kernel, make())
    yield (
        "Hypothesis with `assert_close` at 1e-2",
        "args",
        by_hypothesis(kernel, case.plain, case.args()),
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="run compare only")
    options = parser.parse_args()
    counts, seconds = Counter[tuple[str, str, str]](), []
    for source in options.sources:
        for name, case in (batch(source) if source in BATCHES else cases_in(source)).items():
            for twin in "faulty", "fixed":
                started, found = time.process_time(), verdicts(case, twin, options.seed)
                first = next(found)
                seconds.append(time.process_time() - started)
                print(
                    name,
                    twin,
                    "fails" if first[2] else "passes",
                    f"{seconds[-1]:.1f} s",
                    flush=True,
                )
                for rule, given, fails in [first] if options.alone else [first, *found]:
                    counts[rule, twin, given] += fails
    median = statistics.median(seconds)
    print(
        f"\n{len(seconds) // 2} pairs. CPU time: median {median:.1f} s, most {max(seconds):.1f} s"
    )
    print("| check | caught | false alarms | caught, with trigger | false alarms, with trigger |")
    for rule in dict.fromkeys(rule for rule, _, _ in counts):
        keys = ((rule, twin, x) for x in ("args", "trigger") for twin in ("faulty", "fixed"))
        print(f"| {rule} | {' | '.join(str(counts.get(key, '')) for key in keys)} |")


if __name__ == "__main__":
    main()
