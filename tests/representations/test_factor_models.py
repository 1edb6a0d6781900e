"""PCA, probabilistic PCA and factor analysis against scikit-learn and SciPy, and on hard data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from reference import FactorModel
from verify.suite.topics.representations.principal_components import (
    BACKWARD,
    principal_axes,
    with_deviations,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.random.default_rng(0).standard_normal((30, 4)) @ np.triu(np.ones((4, 4)))
X.flags.writeable = False
MODEL = FactorModel(np.array([[1.0], [2]]), np.zeros(2), np.array([1.0, 3]))


@pytest.fixture(scope="module")
def decomposition():
    return pytest.importorskip("sklearn.decomposition")


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("sklearn.datasets")


def test_pca_of_digits_is_scikit_learns(decomposition, datasets):
    digits = datasets.load_digits().data
    ours, theirs = reference.pca(digits, 20), decomposition.PCA(20, svd_solver="full").fit(digits)
    assert_allclose(ours.variances, theirs.explained_variance_, rtol=1e-12)
    assert_allclose(ours.components, theirs.components_, atol=1e-11)  # signs included
    codes = reference.pca_encode(ours, digits)
    assert_allclose(codes, theirs.transform(digits), atol=1e-9)
    assert_allclose(reference.pca_decode(ours, codes), theirs.inverse_transform(codes), atol=1e-9)


@pytest.mark.parametrize("offset, least", [(1e8, 0.01), (0, 1e-9), (1e8, 1e-9), (-1e12, 0.1)])
def test_pca_survives_offsets_and_unlike_variances(offset, least):
    data = with_deviations(np.random.default_rng(1), 500, [1, 0.5, least]) + offset
    true = np.sqrt(principal_axes(data)[0])
    for got in reference.pca(data).variances, reference.pca_variances(data):
        assert_allclose(np.sqrt(got), true, rtol=0, atol=BACKWARD)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]])
def test_features_in_unlike_units_keep_their_relative_accuracy(order):
    data = (X[:, :3] * [1, 1e-4, 1e-9])[:, order]
    assert_allclose(reference.pca(data).variances, principal_axes(data)[0], rtol=1e-13)


@pytest.mark.parametrize("exponent", [-1000, -400, 400, 1000])
def test_components_do_not_depend_on_scale(exponent):
    assert_array_equal(reference.pca(np.ldexp(X, exponent)).components, reference.pca(X).components)


def test_degenerate_data():
    constant = reference.pca(np.full((3, 2), 0.1))
    assert_array_equal(constant.variances, [0, 0])
    assert_allclose(constant.components @ constant.components.T, np.eye(2), atol=1e-15)
    assert_array_equal(reference.pca_variances(X.T)[3:], np.zeros(27))


def test_only_a_result_overflows():
    fit = reference.pca([[1.7e308, 0], [1.7e308, 2]], 1)
    assert_array_equal(reference.pca_encode(fit, [[-1.7e308, 4]]), [[3]])
    fit = reference.pca([[1.7e308, 1], [1.6e308, 1]], 1)
    assert_array_equal(reference.pca_decode(fit, [[1.7e308]]), [[np.inf, 1]])


def test_probabilistic_pca_is_scikit_learns_with_divisor_n(decomposition):
    model, theirs = reference.probabilistic_pca(X, 2), decomposition.PCA(2).fit(X)
    ours = reference.factor_covariance(model)
    assert_allclose(ours, theirs.get_covariance() * 29 / 30, rtol=1e-12)


def test_probabilistic_pca_finds_tiny_noise():
    data = with_deviations(np.random.default_rng(0), 50, [1, 1e-9, 1e-9])
    assert_allclose(reference.probabilistic_pca(data, 1).noise, 1e-18 * 49 / 50, rtol=1e-6)


def test_factor_analysis_of_wine_is_as_likely_as_scikit_learns(decomposition, datasets):
    wine = datasets.load_wine().data
    wine /= wine.std(axis=0)
    fit = reference.factor_analysis(wine, 2, tolerance=1e-12)
    theirs = decomposition.FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(wine)
    assert fit.converged
    assert fit.log_likelihoods[-1] == pytest.approx(theirs.score(wine), abs=1e-8)
    assert_allclose(fit.model.noise, theirs.noise_variance_, atol=1e-4)
    same = FactorModel(theirs.components_.T, theirs.mean_, theirs.noise_variance_)
    assert_allclose(reference.factor_log_likelihood(same, wine), theirs.score_samples(wine), 1e-12)
    assert_allclose(reference.factor_posterior(same, wine).means, theirs.transform(wine), 0, 1e-12)


def test_factor_analysis_ignores_units_and_reports_its_likelihood():
    units = np.array([1e-30, 1, 1e8, 1e30])
    plain, scaled = (reference.factor_analysis(data, 1, max_steps=20) for data in (X, X * units))
    assert_allclose(scaled.model.noise, plain.model.noise * units**2, rtol=1e-10)
    assert not scaled.converged and len(scaled.log_likelihoods) == 21
    reached = reference.factor_log_likelihood(scaled.model, X * units).mean()
    assert scaled.log_likelihoods[-1] == pytest.approx(reached, rel=1e-12)


def test_a_repeated_feature_gets_the_least_noise():
    fit = reference.factor_analysis(X[:, [0, 0, 1, 2]], 1)
    assert fit.converged
    assert_allclose(fit.model.noise[:2], 1e-12 * X[:, 0].var(), rtol=1e-12)


def test_float32_is_kept():
    data = X.astype(np.float32)
    fit, model = reference.pca(data), reference.probabilistic_pca(data, 1)
    results = [
        *fit,
        *model,
        *reference.factor_analysis(data, 1, max_steps=2).model,
        *reference.factor_posterior(model, data),
        reference.pca_decode(fit, reference.pca_encode(fit, data)),
        reference.factor_log_likelihood(model, data),
        reference.factor_sample(model, 1, np.random.default_rng(0)),
    ]
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("pca", ([[1, np.nan], [0, 1]],), "X must be finite"),
        ("pca", ([1, 2, 3],), "X must be 2-dimensional"),
        ("pca", ([[1, 2]],), "at least 2 rows"),
        ("pca", (X, 5), "components"),
        ("pca", (X, 0.9), "components"),
        ("pca_encode", (reference.pca(X), X[:, :3]), "X must have 4 columns"),
        ("pca_encode", (X, X), "fit must be"),
        ("probabilistic_pca", (X, 4), "factors"),
        ("probabilistic_pca", (X[:, [0, 0, 0]], 1), "no maximum"),
        ("factor_analysis", (X * [1, 0, 1, 1], 1), "column 1 of X is constant"),
        ("factor_analysis", (X * 1e200, 2), "rescale X"),
        ("factor_covariance", (MODEL._replace(noise=[1, 0]),), "noise must be positive"),
        ("factor_covariance", (MODEL._replace(mean=[0]),), "mean has 1 entries"),
        ("factor_covariance", (MODEL._replace(loadings=[[1e200], [1]]),), "not finite"),
        ("factor_posterior", (MODEL._replace(noise=[1e-300, 1]), [[1e200, 0]]), "not finite"),
        ("factor_posterior", (X, X), "model must be a FactorModel"),
        ("factor_sample", (MODEL, 3, -1), "rng"),
    ],
)
def test_bad_input_is_named(name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, name)(*args)


def test_what_underflows_or_overflows_on_the_way_raises_no_warning():
    model = reference.FactorModel([[1e-200], [1e-200]], [0, 0], [1, 1e-300])
    with np.errstate(all="raise"):
        assert reference.factor_log_likelihood(model, [[1e200, 1e-200]]) == -np.inf
        assert reference.factor_covariance(model)[0, 1] == 0
        assert reference.factor_posterior(model, [[1e-200, 0]]).means == 0
        faint = reference.FactorModel([[1e-320]], [0], [1])
        assert np.isfinite(reference.factor_sample(faint, 3, np.random.default_rng(0))).all()
