"""The auditor against the loops that people write by hand."""

import statistics
from collections.abc import Iterator
from functools import partial

import hypothesis
import ml_dtypes
import mpmath
import numpy as np
from hypothesis import strategies as st
from scipy import special

import verify
from benchmarks.timing import Comparison, compare, peak_megabytes, seconds

SUBJECTS = {
    "sigmoid": special.expit,
    "softplus": special.softplus,
    "tanh": np.tanh,
    "softmax": special.softmax,
    "log_softmax": special.log_softmax,
    "logsumexp": special.logsumexp,
    "variance": np.var,
    "l2_norm": np.linalg.norm,
    "least_squares": lambda X, y: np.linalg.lstsq(X, y)[0],
}
MILLION = 10**6


def comparisons() -> Iterator[Comparison]:
    yield _median_audit()
    yield _rate("float64", target=1 / 10)
    yield _rate("float32", target=1 / 500)
    for binades in (2, 20):
        yield _sweep(binades)
    for rows in (410, 4096):
        yield _accuracy(rows)
    yield _attention()
    yield _long_row()


def _median_audit() -> Comparison:
    verify.audit("tanh", np.tanh)  # imports
    times = [
        seconds(partial(verify.audit, name, function, dtypes=[dtype]))
        for name, function in SUBJECTS.items()
        for dtype in ("float32", "float64")
    ]
    work = f"audit in one dtype, median of {len(times)}"
    return Comparison(work, statistics.median(times), "one second", 1, target=0.5)


def _rate(dtype: str, target: float) -> Comparison:
    """Each side's time is scaled to a million values."""
    scalar, tried = np.dtype(dtype).type, []
    limits = np.finfo(dtype)

    @hypothesis.settings(max_examples=2000, deadline=None, database=None, derandomize=True)
    @hypothesis.given(st.floats(-(2.0**40), 2.0**40, width=limits.bits))
    def plain_loop(x: float) -> None:
        tried.append(x)
        with mpmath.workdps(50):
            true = mpmath.log1p(mpmath.exp(x))
            error = abs(float(special.softplus(scalar(x))) - true)
            assert error <= 8 * float(limits.eps) * true + float(limits.tiny)

    audit = partial(verify.audit, "softplus", special.softplus, dtypes=[dtype])
    judged = audit().judged
    ours = min(seconds(audit) for _ in range(3)) / judged
    theirs = seconds(plain_loop) / len(tried)
    work = f"a million softplus values judged, {dtype}"
    return Comparison(work, ours * MILLION, "Hypothesis and mpmath", theirs * MILLION, target)


def _sweep(binades: int) -> Comparison:
    low, high = np.float32([2.0 ** (2 - binades), 4])

    def bare_loop() -> None:
        for start in range(low.view(np.uint32), high.view(np.uint32), 2**14):
            x = np.arange(start, start + 2**14, dtype=np.uint32).view(np.float32)
            true = np.tanh(x.astype(np.float64))
            assert (np.abs(np.tanh(x) - true) <= 2.0**-20 * np.abs(true)).all()

    return compare(
        f"sweep of tanh on one core, {binades * 2**23 / MILLION:.0f} million inputs",
        partial(verify.audit, "tanh", np.tanh, exhaustive=True, range=(low, high)),
        "a bare NumPy loop",
        bare_loop,
        repeats=1,
    )


def _accuracy(rows: int) -> Comparison:
    x = np.random.default_rng(0).standard_normal((rows, 32768), np.float32)
    y = special.softmax(x, axis=-1)
    ours = partial(verify.assert_accurate, "softmax", [x], y)

    def by_rows() -> None:
        for row, result in zip(x, y, strict=True):
            np.testing.assert_allclose(result, special.softmax(row.astype(np.float64)), rtol=1e-5)

    return Comparison(
        f"assert_accurate, softmax of {rows} x 32768 float32",
        seconds(ours),
        "assert_allclose with float64, by rows",
        seconds(by_rows),
        megabytes=peak_megabytes(ours),
    )


def _attention() -> Comparison:
    """bfloat16 is the slowest dtype to judge, since its errors always need the simulation."""
    q, k, v = inputs = (
        np.random.default_rng(0).standard_normal((3, 1024, 64)).astype(ml_dtypes.bfloat16)
    )

    def plain() -> np.ndarray:
        scores = q.astype(np.float64) @ k.astype(np.float64).T / 8
        return special.softmax(scores, axis=-1) @ v.astype(np.float64)

    ours = partial(
        verify.assert_accurate, "attention", list(inputs), plain().astype(ml_dtypes.bfloat16)
    )
    work = "assert_accurate, attention of 1024 x 64 bfloat16"
    return compare(work, ours, "the same in float64", plain, target=100, repeats=3)


def _long_row() -> Comparison:
    x = np.random.default_rng(0).standard_normal(10 * MILLION, np.float32)

    def plain() -> np.floating:
        return np.linalg.norm(x.astype(np.float64))

    # An error of a few roundings, as a float32 sum has, is what needs the simulation.
    ours = partial(verify.assert_accurate, "l2_norm", [x], np.float32(plain() * (1 + 1e-5)))
    work = "assert_accurate, l2_norm of one 40 MB row"
    return compare(work, ours, "the same in float64", plain, repeats=1)
