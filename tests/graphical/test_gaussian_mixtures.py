"""Gaussian mixtures against scikit-learn, and on data that break the usual implementations."""

import numpy as np
import pytest

import reference
from reference import GaussianMixture, fit_gaussian_mixture, gaussian_mixture_em

START = GaussianMixture([0.5, 0.5], [[-1, 0], [2, 2]], [np.eye(2), np.eye(2)])


@pytest.fixture
def x():
    noise = np.random.default_rng(0).standard_normal((2, 300, 2))
    return np.concatenate([noise[0] @ [[1, 0.5], [0, 1]], noise[1, :200] * [0.5, 2] + [4, 3]])


def fitted(x, components, **options):
    with np.errstate(all="raise"):
        return fit_gaussian_mixture(x, components, np.random.default_rng(0), **options)


@pytest.mark.filterwarnings("ignore:.*converge")
@pytest.mark.parametrize("added", [0, 0.1])
def test_iterations_agree_with_scikit_learn(x, added):
    mixture = pytest.importorskip("sklearn.mixture")
    start = dict(zip(("weights_init", "means_init", "precisions_init"), START, strict=True))
    theirs = mixture.GaussianMixture(2, tol=0, reg_covar=added, max_iter=10, **start).fit(x)
    ours = gaussian_mixture_em(x, START, added_variance=added, tolerance=0, max_steps=10)
    assert not ours.converged
    for got, true in (
        *zip(ours.mixture, (theirs.weights_, theirs.means_, theirs.covariances_), strict=True),
        (reference.gaussian_mixture_log_density(ours.mixture, x), theirs.score_samples(x)),
        (reference.gaussian_mixture_posterior(ours.mixture, x), theirs.predict_proba(x)),
    ):
        np.testing.assert_allclose(got, true, rtol=1e-11)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("float16", 1e3), ("float32", 1e4), ("float32", 2e4), ("float64", 1e15)]
)
def test_an_offset_leaves_the_variance(dtype, offset):
    fit = fitted(np.array([1, 2, 6], dtype) + offset, 1)
    assert fit.mixture.covariances.dtype == dtype and not fit.degenerate
    assert fit.mixture.covariances.item() == pytest.approx(
        14 / 3, rel=2 * float(np.finfo(dtype).eps)
    )


def test_an_offset_in_float32_changes_only_the_means(x):
    shifted = (x + 1e4).astype(np.float32)
    far, near = fitted(shifted, 2).mixture, fitted(shifted - 1e4, 2).mixture
    np.testing.assert_allclose(far.covariances, near.covariances, rtol=2**-22)
    np.testing.assert_allclose(far.means - 1e4, near.means, atol=2**-10)


def test_units_do_not_matter(x):
    units = np.array([1e-100, 1e100])
    got, true = fitted(x * units, 2).mixture, fitted(x, 2).mixture
    np.testing.assert_allclose(got.covariances / units / units[:, None], true.covariances, 1e-9)


@pytest.mark.parametrize(("dtype", "far"), [("float32", 1e6), ("float64", 1e15)])
def test_a_narrow_cluster_keeps_its_variance_beside_a_distant_one(dtype, far):
    x = np.array([*np.array([1, 2, 6]) / 1024, *(far + np.arange(0, 50, 10))], dtype)
    fit = fitted(x, 2)
    assert not fit.degenerate
    got = np.sort(fit.mixture.covariances.ravel())
    np.testing.assert_allclose(got, [14 / 3 / 1024**2, 200], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "components"),
    [([5, 5], 1), ([0, 0], 1), ([0, 0, 0, 7, 8, 9], 2), ([[1, 2], [2, 4], [3, 6]], 1)],
)
def test_a_collapse_is_reported_and_still_usable(dtype, rows, components):
    x = np.array(rows, dtype)
    assert fitted(x, components).degenerate == (np.ptp(x) == 0)
    fit = fitted(x, components, added_variance=0)
    assert fit.degenerate and not fit.converged
    assert np.isfinite(reference.gaussian_mixture_log_density(fit.mixture, x)).all()
    assert not fitted(x, components, added_variance=0.01).degenerate


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.5, 0.6]}, "weights"),
        ({"means": [[0], [1]]}, "means must have shape"),
        ({"covariances": [np.eye(2), [[1, 2], [2, 1]]]}, r"covariances\[1\]"),
        ({"covariances": [[[1, 0.5], [0, 1]], np.eye(2)]}, r"covariances\[0\]"),
    ],
)
def test_a_bad_mixture_is_named(x, change, message):
    with pytest.raises(ValueError, match=message):
        reference.gaussian_mixture_log_density(START._replace(**change), x)


@pytest.mark.parametrize(
    ("rows", "components", "message"),
    [
        ([1, np.nan], 1, "x must be finite"),
        ([1, 1, 2], 3, "only 2 distinct"),
        ([1], 0, "components"),
    ],
)
def test_bad_data_is_named(rows, components, message):
    with pytest.raises(ValueError, match=message):
        fitted(rows, components)


@pytest.mark.parametrize("offset", [2.0**52, -(2.0**52)])
def test_the_variance_is_about_the_mean_before_it_is_rounded(offset):
    fit = reference.gaussian_mixture_em([offset, offset + 7], ([1], [offset], [9]))
    assert fit.mixture.covariances.item() == pytest.approx(12.25, 1e-15, 0)
