"""Sample moments, likelihood, Bayesian updates and conditionals, against NIST and peers."""

import re
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# The digits of the standard deviation that survive rounding the data to float64.
CEILINGS = {
    "NumAcc1": 15,
    "NumAcc2": 15,
    "NumAcc3": 9.5,
    "NumAcc4": 8.3,
    "Mavro": 13.1,
    "Michelso": 13.8,
    "Lew": 15,
    "Lottery": 15,
    "PiDigits": 15,
}


def digits(got, certified):
    """NIST's log relative error, to one decimal. The certified values have 15 digits."""
    return round(-np.log10(max(abs(got / certified - 1), 1e-15)), 1)


def univariate(shared, name):
    lines = (shared / "nist" / f"{name}.dat").read_text(encoding="ascii").splitlines()
    header = "\n".join(lines[:60])
    certified = [
        float(re.search(rf"{key}:\s+(\S+)", header)[1]) for key in ("ybar", " s", r"r\(1\)")
    ]
    return np.loadtxt(lines[60:]), certified


@pytest.mark.parametrize("name", CEILINGS)
def test_nist_univariate(shared, name):
    x, (mean, deviation, correlation) = univariate(shared, name)
    assert digits(reference.sample_mean(x), mean) == 15
    assert digits(reference.sample_standard_deviation(x), deviation) >= CEILINGS[name]
    exact = np.array(list(map(Fraction, x)))
    d = exact - exact.sum() / len(x)
    ceiling = digits(float(d[1:] @ d[:-1] / (d @ d)), correlation)
    assert digits(reference.sample_autocorrelation(x), correlation) >= ceiling


@pytest.mark.parametrize("ddof", [0, 1, 2])
def test_moments_match_numpy(ddof):
    X = np.random.default_rng(0).standard_normal((50, 3))
    x = X[:, 0]
    assert_allclose(reference.sample_variance(x, ddof=ddof), x.var(ddof=ddof), rtol=1e-14)
    assert_allclose(reference.sample_covariance(X, ddof=ddof), np.cov(X.T, ddof=ddof), atol=1e-15)


def test_moments_at_the_ends_of_the_range():
    assert reference.sample_mean([1.7e308] * 5) == 1.7e308
    assert reference.sample_variance([0.1] * 7) == 0
    assert reference.sample_variance([-1e200, 1e200]) == np.inf
    assert reference.sample_standard_deviation([-1e-200, 0, 1e-200]) == 1e-200
    assert reference.sample_mean(np.full(70_000, 3, np.float16)) == np.float16(3)


def test_maximum_likelihood_matches_scipy():
    stats = pytest.importorskip("scipy.stats")
    x = np.random.default_rng(0).normal(3, 2, 100)
    fit = reference.gaussian_mle(x)
    assert_allclose([fit.mean, fit.variance**0.5], stats.norm.fit(x), rtol=1e-14)
    grid = np.arange(1, 100) / 100
    likeliest = grid[np.argmax(stats.bernoulli.logpmf(x[:, None] > 3, grid).sum(axis=0))]
    assert reference.bernoulli_mle(x > 3) == likeliest


def test_conjugate_updates_match_bayes_rule_on_a_grid():
    stats = pytest.importorskip("scipy.stats")
    x, grid = np.array([0.5, 2, 1.25]), np.linspace(-12, 12, 481)
    prior = stats.norm.pdf(grid, -1, 2)
    posterior = reference.bayes_update(prior / prior.sum(), stats.norm.pdf(x[:, None], grid, 1.5))
    closed = reference.gaussian_mean_update(-1, 4, x, 2.25)
    density = stats.norm.pdf(grid, closed.mean, closed.variance**0.5)
    assert_allclose(posterior.probabilities, density / density.sum(), rtol=1e-12)
    beta = reference.beta_bernoulli_update(2, 0.5, [1, 0, 1])
    assert_allclose([beta.mean, beta.variance], stats.beta.stats(4, 1.5), rtol=1e-14)


def test_evidence_that_underflows_can_be_overturned():
    likelihood = [[0.9, 0.1]] * 2000 + [[0.1, 0.9]] * 2001
    posterior = reference.bayes_update([0.5, 0.5], likelihood)
    assert_allclose(posterior.probabilities, [0.1, 0.9], rtol=1e-12)


def test_simulation_agrees_with_enumeration_and_repeats():
    def simulate():
        rng = np.random.default_rng(0)
        return reference.simulated_bias_variance(np.median, 1, lambda r: r.choice(3, 3), 4000, rng)

    exact = reference.enumerated_bias_variance(np.median, 1, [0, 1, 2], [1 / 3] * 3, 3)
    assert_allclose(exact.variance, 14 / 27, rtol=1e-14)
    assert simulate() == simulate()
    assert abs(simulate().variance - exact.variance) < 0.05  # six standard errors


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("sample_mean", ([],), "x must not be empty"),
        ("sample_mean", ([1, np.nan],), "x must be finite"),
        ("sample_variance", ([1],), "x needs more than ddof=1"),
        ("sample_covariance", ([1, 2],), "X must be 2-dimensional"),
        ("sample_autocorrelation", ([1, 1],), "x is constant"),
        ("sample_autocorrelation", ([1, 2], 2), "lag"),
        ("gaussian_mle", ([2, 2],), "x is constant"),
        ("bernoulli_mle", ([0, 2],), "x must hold only 0 and 1"),
        ("bayes_update", ([0.5, 0.6], [1, 1]), "prior must sum to 1"),
        ("bayes_update", ([1, 0], [0, 1]), "impossible"),
        ("bayes_update", ([0.5, 0.5], [1, 1, 1]), "likelihood must have shape"),
        ("beta_bernoulli_update", (0, 1, [1]), "alpha"),
        ("gaussian_mean_update", (0, 1, [1], -1), "noise_variance"),
        ("bias_variance", ([[1, 2]], 1), "estimates"),
        ("enumerated_bias_variance", (np.mean, 0, [0, 1], [0.5, 0.5], 21), "sample_size"),
        ("simulated_bias_variance", (np.mean, 0, np.ones, 10, -1), "rng"),
        ("condition_joint", ([[1, 0], [0, 0]], {0: 1}), "observed has probability 0"),
        ("conditional_mean", ([[0.5, 0.5]], [1]), "values"),
        ("conditional_median", ([[1, 0], [0, 0]], [1, 2]), "row 1 of joint"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, function)(*arguments)


def test_noise_is_corrected_row_by_row():
    T, losses = np.array([[0.75, 0.5], [0.25, 0.5]]), np.arange(12.0).reshape(3, 2, 2)
    assert np.allclose(reference.noise_corrected_losses(losses, T) @ T, losses, 0, 1e-13)
