"""Factor models against the dense Gaussian formulas, and their fits against the likelihood."""

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from spec.representations import factor_models as spec
from verify.oracle.precise import MPMATH, to_floats
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, seeds
from verify.suite.topics.representations.principal_components import (
    BACKWARD,
    principal_axes,
    with_deviations,
)

NOT_CLOSED_FORM = {"factor_analysis": "iterative", "factor_sample": "random"}


def _model(rng: np.random.Generator, d: int, k: int) -> reference.FactorModel:
    return reference.FactorModel(
        rng.uniform(-1, 1, (d, k)), rng.uniform(-1, 1, d), rng.uniform(0.5, 2, d)
    )


def _log_density(model: reference.FactorModel, X: Floats) -> Floats:
    """log N(x; b, WW' + Ψ) from the dense covariance, whose condition costs 30 digits at most."""
    with mpmath.workdps(80):
        W, b, noise = map(MPMATH.array, model)
        covariance, centered = mpmath.matrix(W @ W.T + np.diag(noise)), MPMATH.array(X) - b
        distances = np.sum(centered @ np.array((covariance**-1).tolist()) * centered, axis=1)
        return to_floats(-(distances + mpmath.log(mpmath.det(2 * mpmath.pi * covariance))) / 2)


@check("factor.linear-model", tries=10, seed=seeds, noise=st.sampled_from([1, 1e-8, 1e-30]))
def likelihood_is_the_gaussian_density(seed: int, noise: float) -> None:
    """`factor_covariance` is WW' + Ψ, and `factor_log_likelihood` is the density that it gives,
    even when one feature has almost no noise."""
    rng = np.random.default_rng(seed)
    model, X = _model(rng, 3, 2), rng.uniform(-2, 2, (2, 3))
    model.noise[2] *= noise
    model.loadings[2] = 1, -0.5  # so that WW' + Ψ stays well conditioned
    derived = evaluate(spec.COVARIANCE, {spec.W: model.loadings, spec.Psi: np.diag(model.noise)})
    # Two products and two sums, of terms that total 4 at most.
    expect_close(reference.factor_covariance(model), derived, 4 * U * 4, "symbolic")
    true = _log_density(model, X)
    # Backward error, times a condition number below 30, and the logarithms that cancel.
    allowed = BACKWARD * (30 * (1 + abs(true)) - np.log(noise))
    expect_close(reference.factor_log_likelihood(model, X), true, allowed, "mpmath")


@check("factor.linear-model")
def samples_have_the_derived_distribution(seed: int) -> None:
    """Along several directions, `factor_sample` has the distribution that N(b, WW' + Ψ) implies."""
    rng, n = np.random.default_rng(seed), 40_000
    model = _model(rng, 3, 2)
    covariance = model.loadings @ model.loadings.T + np.diag(model.noise)
    directions = np.vstack([np.eye(3), np.linalg.eigh(covariance)[1].T])
    scores = (reference.factor_sample(model, n, rng) - model.mean) @ directions.T
    scores /= np.sqrt(np.sum(directions @ covariance * directions, axis=1))
    # Dvoretzky-Kiefer-Wolfowitz: six directions fail by luck with probability 12 exp(-17) < 1e-6.
    for z in (-2, -1, 0, 1, 2):
        below = np.full(len(directions), float(mpmath.ncdf(z)))
        expect_close(np.mean(scores <= z, axis=0), below, np.sqrt(17 / (2 * n)), "experiment")


@check("factor.linear-model-posterior", tries=5, seed=seeds)
def posterior_is_the_gaussian_conditional(seed: int) -> None:
    """`factor_posterior` equals the conditional of the joint Gaussian, in rational arithmetic."""
    rng = np.random.default_rng(seed)
    model, x = _model(rng, 3, 2), rng.uniform(-2, 2, 3)
    got = reference.factor_posterior(model, [x])
    values = {spec.W: model.loadings, spec.Psi: np.diag(model.noise), spec.x: x - model.mean}
    # Least squares with κ² ≤ 13, singular values of at least 1, and targets of norm below 8.
    allowed = BACKWARD * 13
    expect_close(got.means[0], evaluate(spec.POSTERIOR_MEAN, values), 8 * allowed, "symbolic")
    expect_close(got.covariance, evaluate(spec.POSTERIOR_COVARIANCE, values), allowed, "symbolic")


@check("pca.maximum-likelihood", tries=8, seed=seeds, k=st.integers(1, 2))
def closed_form_has_the_greatest_likelihood(seed: int, k: int) -> None:
    """`probabilistic_pca` is the closed form in mpmath's eigenvectors, the likelihood's gradient
    vanishes there, and models near and far do worse."""
    rng = np.random.default_rng(seed)
    X = with_deviations(rng, 6, [2, 1, 0.5]) + rng.uniform(-1, 1, 3)
    model, (variances, axes) = reference.probabilistic_pca(X, k), principal_axes(X)
    variances *= 5 / 6
    noise = variances[k:].mean()
    loadings = axes[:k].T * np.sqrt(variances[:k] - noise)
    loadings *= np.sign(np.sum(loadings * model.loadings, axis=0))
    # The largest deviation, 2, enters twice, and the least gap between deviations is 1/2.
    expect_close(model.loadings, loadings, 8 * BACKWARD, "mpmath")
    expect_close(model.noise, np.full(3, noise), 8 * BACKWARD, "mpmath")
    expect_close(model.mean, X.mean(axis=0), 8 * BACKWARD, "property")
    slope = _covariance_gradient(model, X)
    # C^-1, of norm below 5, multiplies the error of C, which is 4 times that of W, on both sides.
    allowed = 25 * 4 * 8 * BACKWARD
    expect_close(slope @ model.loadings, np.zeros((3, k)), 2 * allowed, "property")
    expect_close(np.trace(slope), 0, 3 * allowed, "property")
    best = reference.factor_log_likelihood(model, X).sum()
    for size in (0.01, 0.1, 1, 3):
        rival = reference.FactorModel(
            model.loadings + size * rng.standard_normal((3, k)),
            model.mean,
            model.noise * np.exp(size * rng.standard_normal()),
        )
        expect(reference.factor_log_likelihood(rival, X).sum() < best, "a lower likelihood")


def _covariance_gradient(model: reference.FactorModel, X: Floats) -> Floats:
    """C^-1 (S - C) C^-1: twice the gradient of the mean log-likelihood in the covariance C."""
    C, centered = model.loadings @ model.loadings.T + np.diag(model.noise), X - model.mean
    return np.asarray(np.linalg.inv(C) @ (centered.T @ centered / len(X) - C) @ np.linalg.inv(C))


@check("factor.ppca-vs-fa", tries=4, seed=seeds)
def only_factor_analysis_fits_unequal_noise(seed: int) -> None:
    """On data whose covariance is exactly that of a model with unequal noise, `factor_analysis`
    climbs to that model, and `probabilistic_pca` stays below it."""
    rng, n = np.random.default_rng(seed), 8
    truth = reference.FactorModel(rng.uniform(1, 1.5, (4, 1)), np.ones(4), np.array([0.5, 1, 2, 1]))
    root = np.linalg.cholesky(truth.loadings @ truth.loadings.T + np.diag(truth.noise))
    X = with_deviations(rng, n, [np.sqrt(n / (n - 1))] * 4) @ root.T + truth.mean
    fit, best = reference.factor_analysis(X, 1, tolerance=1e-13), _log_density(truth, X).mean()
    rounding = BACKWARD * 30 * abs(best)  # as for the likelihood itself
    expect(fit.converged, "EM converges")
    expect(np.diff(fit.log_likelihoods) >= -rounding, "no step lowers the likelihood")
    # At a linear rate below 0.99, what remains is under 100 times the last gain.
    expect_close(fit.log_likelihoods[-1], best, 100 * 1e-13 + rounding, "mpmath")
    # The deficit is quadratic in the error, with curvature above 1e-2 here: √(2e-11 / 1e-2) < 1e-4.
    expect_close(fit.model.noise, truth.noise, 1e-4, "property")
    isotropic = reference.probabilistic_pca(X, 1)
    expect(np.ptp(isotropic.noise) == 0, "one noise variance")
    expect(_log_density(isotropic, X).mean() < best - rounding, "isotropic noise fits worse")
