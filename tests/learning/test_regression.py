"""Least squares and ridge against exact rationals, NIST's certified values and peers."""

import math
import re
from fractions import Fraction

import flint
import ml_dtypes
import numpy as np
import pytest

from reference import AccuracyWarning, least_squares, mse_gradient, ridge
from reference.learning import _refinement
from reference.learning._certified import CertifiedSolver
from verify.suite.inputs import conditioned

pytestmark = pytest.mark.filterwarnings("error")


def rational(values):
    matrix = np.asarray(values, np.float64).reshape(len(values), -1)
    entries = [flint.fmpq(*x.as_integer_ratio()) for x in matrix.ravel().tolist()]
    return flint.fmpq_mat(*matrix.shape, entries)


def nearest(fraction):
    try:
        return int(fraction.p) / int(fraction.q)
    except OverflowError:
        return math.inf if fraction > 0 else -math.inf


def exact(X, y, penalty=0):
    """The shortest minimizer, which lies in the row space of X, rounded to float64."""
    A, b = rational(X), rational(y)
    echelon, rank = A.rref()
    if rank == 0:
        return np.zeros(A.ncols())
    R = flint.fmpq_mat(echelon.tolist()[:rank])
    normal = A.transpose() * A + rational(penalty * np.eye(A.ncols()))
    w = R.transpose() * (R * normal * R.transpose()).solve(R * A.transpose() * b)
    return np.array([nearest(entry) for entry in w.entries()])


def assert_exact(X, y, penalty=0):
    with np.errstate(all="raise"):
        got = ridge(X, y, penalty) if penalty else least_squares(X, y)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got, exact(X, y, penalty).astype(got.dtype))


# The digits left once the decimal data are rounded to float64, themselves rounded to one place.
CEILINGS = {"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.6}
CEILINGS |= {"Longley": 14.6, "Wampler1": 15, "Wampler2": 13.2}
CEILINGS |= {"Wampler3": 15, "Wampler4": 15, "Wampler5": 15}


@pytest.mark.parametrize("name", CEILINGS)
def test_nist(shared, name):
    lines = (shared / "nist" / f"{name}.dat").read_text(encoding="ascii").splitlines()
    rows = re.findall(r"^ *B(\d+) +(\S+)", "\n".join(lines[:60]), re.MULTILINE)
    powers, certified = np.array(rows, float).T
    data = np.loadtxt(lines[60:])
    y, x = data[:, 0], data[:, 1:]
    if name == "Longley":
        X = np.column_stack([np.ones(len(y)), x])
    else:  # rounded once, since Filip feels the last bit of a platform's pow
        X = [[float(Fraction(value) ** int(k)) for k in powers] for value in x[:, 0]]
    error = abs(least_squares(X, y) / certified - 1).max()
    assert error <= 10 ** -(CEILINGS[name] - 0.05)
    assert_exact(X, y)


@pytest.mark.parametrize("condition", [1, 1e4, 1e6, 1e10, 1e13])
@pytest.mark.parametrize("shape", [(1, 1), (6, 6), (40, 12), (5000, 8)])
@pytest.mark.parametrize("noise", [0, 1e3])
def test_exact_up_to_the_promised_condition(condition, shape, noise):
    rng = np.random.default_rng(0)
    X = conditioned(rng, *shape, condition)
    y = X @ rng.standard_normal(shape[1]) + noise * rng.standard_normal(shape[0])
    assert_exact(np.ldexp(X, rng.integers(-500, 500, shape[1])), y)
    assert_exact(X.T[:, :50], rng.standard_normal(shape[1]))


@pytest.mark.parametrize("seed", range(60))
def test_deficient_rank_gives_the_shortest_solution(seed):
    rng = np.random.default_rng(seed)
    m, n, rank = rng.integers(1, 9, 3)
    X = rng.integers(-3, 4, (m, rank)) @ rng.integers(-3, 4, (rank, n))
    assert_exact(np.ldexp(X, rng.integers(-300, 300, n) * (seed % 2)), rng.standard_normal(m))


@pytest.mark.parametrize("seed", range(20))
def test_rows_of_unlike_weight(seed):
    rng = np.random.default_rng(seed)
    weights = 10 ** rng.uniform(-100, 100, (7, 1))
    assert_exact(weights * rng.standard_normal((7, 4)), weights[:, 0] * rng.standard_normal(7))


@pytest.mark.parametrize("width", [0.02, 0.05, 0.1])
@pytest.mark.parametrize("penalty", [0, 1e-6])
def test_gaussian_features(width, penalty):
    x = np.linspace(0, 1, 60)
    with np.errstate(under="ignore"):
        X = np.exp(-(((x[:, None] - np.linspace(0, 1, 25)) / width) ** 2))
    assert_exact(X, np.cos(5 * x), penalty)


@pytest.mark.parametrize("tiny", [1e-40, 1e-80, 1e-300])
def test_a_tiny_entry_that_decides_the_answer(tiny):
    assert_exact([[1], [tiny]], [0, 1])
    assert_exact([[1, 0], [0, 1]], [1, tiny])
    assert_exact([[1, 0], [tiny, 1]], [1, 1e6 * tiny])
    assert_exact([[1, 1], [1, 1 + 1e-12], [tiny, 0]], [1e-25, 0, 1])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("seed", range(25))
def test_the_whole_range_of_every_dtype(dtype, seed):
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    m, n = rng.integers(1, 6, 2)
    least, most = info.minexp - info.nmant, info.maxexp
    data = np.ldexp(rng.uniform(-0.99, 0.99, (m, n + 1)), rng.integers(least, most, n + 1))
    X, y = data[:, 1:].astype(dtype), data[:, 0].astype(dtype)
    assert least_squares(X, y).dtype == ridge(X, y, 1.0).dtype == dtype
    assert_exact(X, y)
    assert_exact(X, y, 2.0 ** rng.integers(least, most))


@pytest.mark.parametrize("penalty", [5e-324, 1e-30, 1, 1e308])
def test_ridge_is_exact_at_any_condition(penalty):
    hilbert = 1 / (1 + np.add.outer(np.arange(18), np.arange(16)))
    for X in (hilbert, hilbert.T, np.ones((4, 3))):
        assert_exact(X, np.arange(len(X)), penalty)


def test_zeros():
    assert_exact(np.zeros((3, 2)), [1, 2, 3])
    assert_exact([[1, 0], [2, 0]], [1, 1])
    assert_exact([[1, 2], [3, 4]], [0, 0])
    X = np.random.default_rng(0).standard_normal((20, 4))
    assert least_squares(X, X[:, 1]).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(("m", "rank", "n"), [(30, 5, 20), (8, 3, 60), (2000, 2, 3)])
def test_rank_deficient_but_for_rounding_agrees_with_numpy(m, rank, n):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n)), rng.standard_normal(m)
    theirs = np.linalg.lstsq(X, y)[0]
    # Both solve a problem within rounding of this one, whose nonzero part is well conditioned.
    np.testing.assert_allclose(least_squares(X, y), theirs, rtol=0, atol=1e-12 * abs(theirs).max())


@pytest.mark.parametrize("condition", [1e15, 1e17, 1e25])
def test_a_doubtful_rank_warns_at_the_caller(condition):
    rng = np.random.default_rng(0)
    with pytest.warns(AccuracyWarning, match="rank") as caught:
        w = least_squares(conditioned(rng, 30, 10, condition), rng.standard_normal(30))
    assert np.isfinite(w).all()
    assert caught[0].filename == __file__


def test_refinement_that_stalls_warns(monkeypatch):
    refine = _refinement.PositiveSystem._refine
    monkeypatch.setattr(_refinement.PositiveSystem, "_refine", lambda s, b, _: refine(s, b, 1))
    monkeypatch.setattr(CertifiedSolver, "solve", lambda *_: None)
    with pytest.warns(AccuracyWarning, match="did not converge") as caught:
        least_squares([[1, 2], [3, 5], [7, 11]], [1, 0, 0.1])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_ridge_agrees_with_scikit_learn(shape):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    theirs = linear_model.Ridge(0.7, fit_intercept=False).fit(X, y).coef_
    np.testing.assert_allclose(ridge(X, y, 0.7), theirs, rtol=0, atol=1e-13)


def test_gradient_survives_intermediate_overflow():
    big = 2.0**600
    assert mse_gradient([[big, big]], [1], [big, -big]).tolist() == [-2 * big, -2 * big]
    assert mse_gradient([[big]], [0], [big]).tolist() == [np.inf]


def test_arguments_are_only_read():
    X, y = np.array([[1.0, 2], [2, 4], [3, 6]]), np.array([1.0, 0, 2])
    X.flags.writeable = y.flags.writeable = False
    assert_exact(X, y)
    assert_exact(X, y, 2)


@pytest.mark.parametrize(
    ("X", "y", "penalty", "message"),
    [
        ([1, 2], [1, 2], 0, "X must be 2-dimensional"),
        ([[1], [2]], [[[1]], [[2]]], 0, "y must be a vector or"),
        ([[1], [2]], [1], 0, "y has 1 entries"),
        ([[1], [2, 3]], [1, 2], 0, "X must be a rectangular"),
        (np.zeros((2, 0)), [1, 2], 0, "X must not be empty"),
        ([[np.nan]], [1], 0, "X must be finite"),
        ([[1]], [np.inf], 0, "y must be finite"),
        ([[1j]], [1], 0, "X must hold real"),
        ([[1]], [1], -1, "penalty must not be negative"),
        ([[1]], [1], np.nan, "penalty must be finite"),
    ],
)
def test_bad_input(X, y, penalty, message):
    with pytest.raises(ValueError, match=message):
        ridge(X, y, penalty) if penalty else least_squares(X, y)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("float16", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float16", "int64", "float16"),
    ],
)
def test_mixed_dtypes_give_the_wider(first, second, result):
    for a, b in ((first, second), (second, first)):
        assert least_squares(np.ones((1, 1), a), np.ones(1, b)).dtype == result
