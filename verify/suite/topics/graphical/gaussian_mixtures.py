"""Gaussian mixtures and EM, against the textbook formulas in mpmath."""

from typing import Any

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from verify.oracle.precise import MPMATH, to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, orthonormal, seeds
from verify.suite.small_models import TINY

_features = st.integers(1, 3)
_offsets = st.sampled_from([0.0, 1e4, -1e9])


def _mixture(rng: np.random.Generator, components: int, features: int, offset: float) -> Any:
    """Means within 2 of the offset, and covariances with eigenvalues from 1 to 4."""
    axes = np.array([orthonormal(rng, features, features) for _ in range(components)])
    covariances = axes * rng.uniform(1, 4, (components, 1, features)) @ axes.mT
    weights = rng.uniform(1, 4, components)
    means = rng.uniform(-2, 2, (components, features)) + offset
    return reference.GaussianMixture(
        weights / weights.sum(), means, (covariances + covariances.mT) / 2
    )


def _joints(mixture: Any, x: Floats) -> Any:
    """π_k N(x; μ_k, Σ_k), with a row for each example, in mpmath."""
    columns = []
    for weight, mean, covariance in zip(*mixture, strict=True):
        matrix, d = mpmath.matrix(covariance.tolist()), MPMATH.array(x) - MPMATH.array(mean)
        precision = np.array((matrix**-1).tolist(), object)
        height = weight / mpmath.sqrt(mpmath.det(2 * mpmath.pi * matrix))
        columns.append([height * mpmath.exp(-row @ precision @ row / 2) for row in d])
    return np.array(columns, object).T


def _log_error(joints: Any) -> Floats:
    """For each example, the error in any log joint. The eigenvalues of a correlation matrix of
    condition at most 16 move by about 16 × 8 u, relatively, and so does a squared distance."""
    logs = to_floats(np.frompyfunc(mpmath.log, 1, 1)(joints))
    return np.asarray(128 * U * (abs(logs).max(axis=1) + 4))


@check(
    "graphical.gaussian-mixture",
    seed=seeds,
    components=st.integers(1, 3),
    features=_features,
    offset=_offsets,
    tries=15,
)
def density_and_posterior_are_the_defined_ones(
    seed: int, components: int, features: int, offset: float
) -> None:
    """The log density and the posterior equal their definitions, far into the tails."""
    rng = np.random.default_rng(seed)
    mixture = _mixture(rng, components, features, offset)
    x = offset + rng.standard_normal((4, features)) * [[1], [3], [30], [1000]]
    with mpmath.workdps(40):
        joints = _joints(mixture, x)
        log_density = to_floats([mpmath.log(total) for total in joints.sum(axis=1)])
        posterior, allowed = to_floats(joints / joints.sum(axis=1)[:, None]), _log_error(joints)
    expect_close(reference.gaussian_mixture_log_density(mixture, x), log_density, allowed, "mpmath")
    got = reference.gaussian_mixture_posterior(mixture, x)
    expect_close(got, posterior, 2 * allowed[:, None] * posterior + TINY, "mpmath")


@check("graphical.mixture-em", seed=seeds, features=_features, offset=_offsets, tries=8)
def one_step_takes_weighted_moments(seed: int, features: int, offset: float) -> None:
    """A step of `gaussian_mixture_em` gives the posterior-weighted moments, at any offset."""
    rng = np.random.default_rng(seed)
    start, x = _mixture(rng, 2, features, offset), offset + rng.uniform(-2, 2, (12, features))
    got = reference.gaussian_mixture_em(x, start, max_steps=1).mixture
    with mpmath.workdps(40):
        joints, exact = _joints(start, x), MPMATH.array(x)
        # A share is a ratio of ratios of joints; it multiplies deviations of at most 4.
        error = 4 * _log_error(joints).max()
        for k, posterior in enumerate((joints / joints.sum(axis=1)[:, None]).T):
            share = posterior / posterior.sum()
            d = exact - share @ exact
            expect_close(got.weights[k], float(posterior.sum() / len(x)), error, "mpmath")
            allowed = 4 * error + 2 * U * abs(offset)
            expect_close(got.means[k], to_floats(share @ exact), allowed, "mpmath")
            expect_close(got.covariances[k], to_floats(share * d.T @ d), 16 * error, "mpmath")


@check("graphical.mixture-em", seed=seeds, features=_features, tries=8)
def likelihood_never_falls(seed: int, features: int) -> None:
    """The log-likelihoods of `gaussian_mixture_em` rise, and the last is that of its result."""
    rng = np.random.default_rng(seed)
    start, x = _mixture(rng, 2, features, 0), rng.uniform(-2, 2, (200, features))
    fit = reference.gaussian_mixture_em(x, start, max_steps=8)
    first, last = (reference.gaussian_mixture_log_density(m, x) for m in (start, fit.mixture))
    # As in `_log_error`, with the condition that the fit has reached.
    allowed = 32 * np.linalg.cond(fit.mixture.covariances).max() * U * (abs(last).max() + 4)
    expect(np.diff([first.mean(), *fit.log_likelihoods]) >= -2 * allowed, "a rising likelihood")
    expect_close(fit.log_likelihoods[-1], last.mean(), 2 * allowed, "property")


@check(
    "graphical.mixture-em",
    seed=seeds,
    dtype=st.sampled_from(["float64", "float32"]),
    offset=st.sampled_from([0.0, 1e4, 2e4]),
    tries=8,
)
def distant_clusters_keep_their_moments(seed: int, dtype: str, offset: float) -> None:
    """`fit_gaussian_mixture` gives distant clusters their own moments, also in offset float32.

    A restart puts both first centers in one cluster with chance below 1e-4, and all four must.
    """
    x = np.array([1, 2, 6, 1001, 1003, 1005, 1007], dtype) + offset
    got = reference.fit_gaussian_mixture(x, 2, np.random.default_rng(seed)).mixture
    order, rounding = np.argsort(got.means[:, 0]), float(np.finfo(dtype).eps) + 32 * U
    for found, true in zip(
        got, ([3 / 7, 4 / 7], [3 + offset, 1004 + offset], [14 / 3, 5]), strict=True
    ):
        expect(found.dtype == dtype, f"a result in {dtype}")
        expect_close(found[order].ravel(), true, rounding * np.array(true), "rational")
