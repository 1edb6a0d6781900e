"""Kernel ridge regression: against scikit-learn, at extreme scales, and on bad input."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reference import (
    gaussian_kernel,
    kernel_ridge,
    polynomial_kernel,
    polynomial_kernel_features,
    ridge,
)

KERNELS = {
    "rbf": (lambda U, V: gaussian_kernel(U, V, 2), {"gamma": 1 / 8}),
    "poly": (lambda U, V: polynomial_kernel(U, V, 3, 0.5), {"gamma": 1, "degree": 3, "coef0": 0.5}),
    "linear": (lambda U, V: polynomial_kernel(U, V, 1, 0), {}),
}


@pytest.mark.parametrize("outputs", [(), (2,)])
@pytest.mark.parametrize("name", KERNELS)
def test_matches_scikit_learn(name, outputs):
    peer, rng = pytest.importorskip("sklearn.kernel_ridge"), np.random.default_rng(0)
    (X, Z), y = rng.uniform(-1, 1, (2, 40, 3)), rng.uniform(-1, 1, (40, *outputs))
    kernel, options = KERNELS[name]
    model = peer.KernelRidge(0.5, kernel=name, **options).fit(X, y)
    a = kernel_ridge(kernel(X, X), y, 0.5)
    # n u times a condition number below 1e3, for coefficients and predictions of order 1.
    assert_allclose(a, model.dual_coef_, rtol=0, atol=1e-11)
    assert_allclose(kernel(Z, X) @ a, model.predict(Z), rtol=0, atol=1e-11)


@pytest.mark.parametrize("examples", [5, 60])
def test_primal_and_dual_agree_with_fewer_or_more_examples_than_features(examples):
    rng = np.random.default_rng(1)
    X, y = rng.uniform(-1, 1, (examples, 3)), rng.uniform(-1, 1, examples)
    features = polynomial_kernel_features(X, 3)
    assert features.shape == (examples, 20)
    a = kernel_ridge(polynomial_kernel(X, X, 3), y, 0.5)
    assert_allclose(features.T @ a, ridge(features, y, 0.5), rtol=0, atol=1e-11)


@pytest.mark.parametrize("scale", [2.0**-1060, 1, 2.0**1022])
def test_any_scale_gives_the_same_coefficients(scale):
    K, y = np.array([[3, 1], [1, 3]]) * scale, np.array([3, -3]) * scale
    assert_allclose(kernel_ridge(K, y, scale), [1, -1], rtol=1e-15)


@pytest.mark.parametrize(
    ("u", "v", "width"), [(1e15, 1e15 + 2, 1), (-1e308, 1e308, 1e308), (0, 1e-323, 5e-324)]
)
def test_gaussian_kernel_at_any_offset_and_scale(u, v, width):
    assert_allclose(gaussian_kernel([[u]], [[v]], width), [[math.exp(-2)]], rtol=1e-15)


def test_float32_is_kept():
    X = np.eye(2, dtype=np.float32)
    kernels = gaussian_kernel(X, X, 1), polynomial_kernel(X, X, 2)
    results = *kernels, polynomial_kernel_features(X, 2), kernel_ridge(X, X[0], 1)
    assert {result.dtype for result in results} == {X.dtype}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: kernel_ridge([[1, 2]], [1], 1), "K must be square"),
        (lambda: kernel_ridge([[1, 2], [0, 1]], [1, 1], 1), "K must be symmetric"),
        (lambda: kernel_ridge([[0, 2], [2, 0]], [1, 1], 1), "not positive definite"),
        (lambda: kernel_ridge([[1, 1], [1, 1]], [1, 0], 1e-17), "penalty is too small"),
        (lambda: kernel_ridge([[1]], [1, 2], 1), "y has shape"),
        (lambda: kernel_ridge([[1]], [np.nan], 1), "y must be finite"),
        (lambda: kernel_ridge([[1]], [1], 0), "penalty"),
        (lambda: gaussian_kernel([[1]], [[1, 2]], 1), "V has 2"),
        (lambda: gaussian_kernel([[1]], [[1]], 0), "width"),
        (lambda: polynomial_kernel([[1]], [[1]], 1.5), "degree"),
        (lambda: polynomial_kernel([[1]], [[1]], 2, -1), "offset"),
        (lambda: polynomial_kernel([[1e200]], [[1e200]], 2), "kernel is not finite"),
        (lambda: polynomial_kernel_features(np.ones((1, 784)), 9), "use the kernel"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
