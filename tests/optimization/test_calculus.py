"""Condition numbers, finite differences and the second-derivative test."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reference import (
    classify_critical_point,
    condition_number,
    directional_derivative,
    finite_difference_gradient,
    finite_difference_hessian,
    finite_difference_jacobian,
)
from verify.suite.expect import U
from verify.suite.inputs import conditioned

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def square(x):
    return np.sum(x * x)


@pytest.mark.parametrize("exponent", [-1000, 0, 1023])
def test_condition_number_agrees_with_scipy_at_any_scale(exponent):
    linalg = pytest.importorskip("scipy.linalg")
    A = conditioned(np.random.default_rng(0), 6, 4, 100)
    singular = linalg.svdvals(A)
    for matrix in (A, A.T):
        got = condition_number(np.ldexp(matrix, exponent))
        assert_allclose(got, singular[0] / singular[-1], rtol=2 * 16 * 4 * U * 100)  # 16 n u κ each


def test_condition_number_of_singular_matrices():
    assert condition_number([[0, 0], [0, 0]]) == condition_number([[1, 0], [0, 0]]) == np.inf
    assert condition_number([[1, 2], [2, 4]]) > 1e15


def test_differences_agree_with_scipys_rosenbrock_derivatives():
    """The figures in the manual: 9 digits for first derivatives, and 6 for second ones."""
    optimize = pytest.importorskip("scipy.optimize")
    for x in np.random.default_rng(0).uniform(-2, 2, (100, 5)):
        g, H = optimize.rosen_der(x), optimize.rosen_hess(x)
        for got, true, relative in [
            (finite_difference_gradient(optimize.rosen, x), g, 1e-9),
            (finite_difference_jacobian(optimize.rosen_der, x), H, 1e-9),
            (finite_difference_hessian(optimize.rosen, x), H, 1e-6),
        ]:
            assert np.linalg.norm(got - true) <= relative * np.linalg.norm(true)


def test_shapes_follow_the_output_and_then_the_input():
    x = np.arange(6.0).reshape(2, 3)
    assert_array_equal(finite_difference_gradient(square, x), 2 * x)
    assert_array_equal(finite_difference_hessian(square, x), 2 * np.eye(6).reshape(2, 3, 2, 3))
    assert finite_difference_jacobian(lambda x: x.sum(axis=0), x).shape == (3, 2, 3)
    assert finite_difference_gradient(square, 3) == 6
    assert finite_difference_gradient(np.square, [3]).tolist() == [6]
    assert finite_difference_hessian(np.square, [3]).tolist() == [[2]]


@pytest.mark.parametrize(
    ("f", "x", "scale", "slope"),
    [
        (np.log, 1e200, None, 1e-200),
        (np.log, 1e-9, 1e-9, 1e9),
        (np.sin, 1e6, 1, np.cos(1e6)),
        (np.exp, 0.0, None, 1),
    ],
)
def test_the_step_follows_the_scale(f, x, scale, slope):
    # Rounding dominates: u |f| / h, with |f| ≤ 461 and h at least 3e-6 of the scale.
    assert_allclose(finite_difference_gradient(f, x, scale=scale), slope, rtol=2e-8)


def test_the_step_follows_the_dtype_that_f_returns():
    got = finite_difference_gradient(lambda x: np.sin(np.float32(x)), 1.0)
    assert abs(got - np.cos(1)) <= 2.0**-23 / 2.0**-8  # float32 rounding over its step
    assert finite_difference_gradient(np.sin, np.float32(1)).dtype == np.float32


def test_f_may_overwrite_its_input_and_reuse_its_output():
    output, x = np.empty(2), np.array([1.0, 2.0])

    def f(x):
        x *= x
        output[:] = x
        return output

    assert_array_equal(finite_difference_jacobian(f, x), [[2, 0], [0, 4]])
    assert_array_equal(x, [1, 2])


@pytest.mark.parametrize("length", [0, 2.0**-1000, 1, 2.0**1000])
def test_directional_derivative_is_linear_in_the_direction(length):
    assert directional_derivative(square, [1, 2], [3 * length, 4 * length]) == 22 * length


@pytest.mark.parametrize(
    ("H", "kind"),
    [
        (2, "minimum"),
        (-1e-300, "maximum"),
        (0, "inconclusive"),
        ([[1e-300, 0], [0, 1e300]], "minimum"),
        ([[-1e-300, 0], [0, 1e300]], "saddle"),
        ([[0, 1], [1, 0]], "saddle"),
        (np.diag([1, 0, -1]), "saddle"),
        ([[1, 1], [1, 1]], "inconclusive"),
        ([[0.1, 0.3], [0.3, 0.9]], "inconclusive"),
        (np.float32([[1, 1 / 3], [1 / 3, 1 / 9]]), "inconclusive"),
    ],
)
def test_classification(H, kind):
    assert classify_critical_point(H) == kind


def test_a_tolerance_keeps_truncation_error_from_deciding():
    H = finite_difference_hessian(lambda x: x[0] ** 2 + x[1] ** 3 + x[1] ** 4, [0, 0])
    assert classify_critical_point(H, tolerance=1e-6) == "inconclusive"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: condition_number([1, 2]), "A must be 2-dimensional"),
        (lambda: condition_number([[np.nan]]), "A must be finite"),
        (lambda: classify_critical_point([[1, 2], [3, 4]]), "H must be symmetric"),
        (lambda: classify_critical_point(1, tolerance=-1), "tolerance"),
        (lambda: finite_difference_gradient(3, [1]), "f must be a function"),
        (lambda: finite_difference_gradient(np.sin, [1, 2]), "must be one number"),
        (lambda: finite_difference_gradient(square, [np.nan]), "x must be finite"),
        (lambda: finite_difference_gradient(np.log, 1e-9), "smaller scale"),
        (lambda: finite_difference_gradient(np.sin, 1e20, scale=1), "scale is too small"),
        (lambda: finite_difference_hessian(square, [1, 2], scale=[1, 0]), "scale must"),
        (lambda: finite_difference_jacobian(lambda x: x[x > 0], [0, 1]), "f has shape"),
        (lambda: directional_derivative(square, [1, 2], [1]), "u has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
