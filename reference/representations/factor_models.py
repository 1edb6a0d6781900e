"""Linear Gaussian factor models: x = W h + b + noise, with h ~ N(0, I) and diagonal noise Ψ."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    count,
    epsilon,
    example_rows,
    float_dtype,
    generator,
    nonempty,
    nonnegative,
    rounded,
)
from reference._features import (
    HasFeatures,
    aligned,
    feature_names,
    with_features,
)
from reference.networks._primitives import finite
from reference.representations._profile_likelihood import (
    NOISE_FLOOR,
    best_loadings,
    newton_proposals,
)
from reference.representations.principal_components import center, pca

__all__ = [
    "FactorFit",
    "FactorModel",
    "FactorPosterior",
    "factor_analysis",
    "factor_covariance",
    "factor_log_likelihood",
    "factor_posterior",
    "factor_sample",
    "probabilistic_pca",
]

_SLOW = 1e-4
"""A gain, in nats, below which EM has found its hill and Newton's method climbs it faster."""


class _FactorModel(NamedTuple):
    loadings: Array
    mean: Array
    noise: Array


class FactorModel(HasFeatures, _FactorModel):
    """The `loadings` W (d, k), the `mean` b (d,), and `noise` (d,): the variances Ψ."""


class FactorPosterior(NamedTuple):
    """The `means` (n, k) of h given each example, and the `covariance` (k, k) that they share."""

    means: Array
    covariance: Array


class FactorFit(NamedTuple):
    """`log_likelihoods` is the mean per example, in float64, at the start and after each step."""

    model: FactorModel
    log_likelihoods: Array
    converged: bool


def probabilistic_pca(X: ArrayLike, factors: int) -> FactorModel:
    """The factor model of greatest likelihood among those with noise σ²I.

    With λ the eigenvalues of the covariance (divisor n), σ² is the mean of the d - k smallest, and
    column i of W is component i of `pca` times √(λ_i - σ²). σ² is summed from those eigenvalues:
    the total variance less the leading ones would cancel. Data that lie in k dimensions have no
    maximum, and are refused when σ is below the rounding error of the factorization, or of a
    dtype narrower than float64.

    >>> model = probabilistic_pca([[3, 1], [3, -1], [-3, 1], [-3, -1]], 1)
    >>> (model.loadings**2).round(12), model.noise.round(12)
    (array([[8.], [0.]]), array([1., 1.]))
    """
    mean, centered, exponent = center(X)
    k, dtype = _factor_count(factors, *centered.shape), float_dtype(X)
    loadings, noise = _isotropic_fit(centered, k)
    varies = centered.any(axis=0)  # a constant column's rounding adds no variance
    stored = centered[:, varies] + np.ldexp(mean[varies], -exponent)
    rounding = np.sum((epsilon(dtype) / 2 * stored) ** 2) / centered.size * (dtype.itemsize < 8)
    if noise <= max(rounding, (4 * epsilon(np.dtype(np.float64))) ** 2 * np.sum(loadings**2)):
        raise ValueError(f"centered X has rank at most {k}, so the likelihood has no maximum")
    model = _rescaled(loadings, mean, np.full(len(mean), noise), exponent, dtype)
    return with_features(model, feature_names(X))


def factor_analysis(
    X: ArrayLike, factors: int, *, tolerance: float = 1e-9, max_steps: int = 10_000
) -> FactorFit:
    """The factor model of greatest likelihood, to where a step gains at most `tolerance` nats.

    The likelihood has local maxima, so this is the best of three deterministic runs, none of which
    depends on the features' units. A run starts with EM, whose M step also fits the covariance of h
    and folds it into W (parameter expansion). EM crawls when the best noise of a feature is 0, so
    once it slows, Newton's method on the logs of the noise variances takes over. No step lowers
    the likelihood. W is determined only up to a rotation. Each noise variance is kept above 1e-12
    of its feature's variance.

    >>> truth = FactorModel([[2], [1], [1]], [0, 0, 0], [1, 0.5, 2])
    >>> fit = factor_analysis(factor_sample(truth, 100_000, rng=0), 1)
    >>> fit.converged, fit.model.noise.round(1)
    (True, array([1. , 0.5, 2. ]))
    """
    tolerance, max_steps = nonnegative(tolerance, "tolerance"), count(max_steps, "max_steps")
    dtype, features, X = float_dtype(X), feature_names(X), nonempty(X, "X", ndim=2)
    k = _factor_count(factors, *X.shape)
    mean, columns, exponents = (
        np.hstack(part) for part in zip(*map(center, np.hsplit(X, X.shape[1])), strict=True)
    )
    spread = np.sqrt(np.mean(columns**2, axis=0))
    if not spread.all():
        raise ValueError(
            f"column {spread.argmin()} of X is constant, so the likelihood has no maximum"
        )
    # The fit needs only the correlations R'R, so a step costs the same for any number of examples.
    R = np.linalg.qr(columns / spread, mode="r") / np.sqrt(len(X))
    runs = [_climb(R, noise, k, tolerance, max_steps) for noise in _starting_noises(R, k)]
    top = max(run.log_likelihoods[-1] for run in runs)
    best = next(run for run in runs if run.log_likelihoods[-1] >= top - 10 * tolerance)
    loadings, _, noise = best.model
    log_scale = np.sum(np.log(spread) + exponents * np.log(2))
    model = _rescaled(loadings * spread[:, None], mean, noise * spread**2, exponents, dtype)
    return FactorFit(
        with_features(model, features), best.log_likelihoods - log_scale, best.converged
    )


@np.errstate(all="ignore")
def factor_covariance(model: FactorModel) -> Array:
    """The covariance of x, WW' + Ψ.

    >>> factor_covariance(FactorModel([[1], [2]], [0, 0], [1, 3]))
    array([[2., 2.], [2., 7.]])
    """
    loadings, _, noise = _unpack(model)
    covariance = finite(loadings @ loadings.T + np.diag(noise), "the covariance")
    return rounded(covariance, float_dtype(*model))


@np.errstate(all="ignore")
def factor_log_likelihood(model: FactorModel, X: ArrayLike) -> Array:
    """log N(x; b, WW' + Ψ) for each row x of X, in nats, at a cost linear in d.

    The squared distance is the residual of a least-squares problem. Woodbury's formula gives it as
    a difference of two terms, which cancel when the noise is small.

    >>> factor_log_likelihood(FactorModel([[1]], [0], [1]), [[0], [2]]).round(4)
    array([-1.2655, -2.2655])
    """
    loadings, mean, noise = _unpack(model)
    centered = example_rows(aligned(X, model), "X", len(mean)) - mean
    _, _, distances, normalizer = _infer(loadings, noise, centered)
    return rounded(-normalizer - distances / 2, float_dtype(X, *model))


@np.errstate(all="ignore")
def factor_posterior(model: FactorModel, X: ArrayLike) -> FactorPosterior:
    """The Gaussian P(h | x): covariance Σ = (I + W'Ψ^-1 W)^-1 and mean Σ W'Ψ^-1 (x - b).

    Both come from a QR factorization, so W'Ψ^-1 W is never formed.

    >>> means, covariance = factor_posterior(FactorModel([[1]], [0], [1]), [[4]])
    >>> means.round(12), covariance.round(12)
    (array([[2.]]), array([[0.5]]))
    """
    loadings, mean, noise = _unpack(model)
    centered = example_rows(aligned(X, model), "X", len(mean)) - mean
    means, root, _, _ = _infer(loadings, noise, centered)
    dtype = float_dtype(X, *model)
    return FactorPosterior(rounded(means, dtype), rounded(root @ root.T, dtype))


@np.errstate(all="ignore")
def factor_sample(model: FactorModel, draws: int, rng: Seed) -> Array:
    """Independent draws of x, one a row.

    >>> factor_sample(FactorModel([[1], [2]], [0, 0], [1, 3]), 5, rng=0).shape
    (5, 2)
    """
    loadings, mean, noise = _unpack(model)
    n, (d, k), rng = count(draws, "draws"), loadings.shape, generator(rng)
    factors, errors = rng.standard_normal((n, k)), rng.standard_normal((n, d))
    samples = finite(factors @ loadings.T + errors * np.sqrt(noise) + mean, "a sample")
    return rounded(samples, float_dtype(*model))


def _unpack(model: FactorModel) -> FactorModel:
    if not isinstance(model, FactorModel):
        raise ValueError(f"model must be a FactorModel, not {type(model).__name__}")
    loadings = nonempty(model.loadings, "loadings", ndim=2)
    mean, noise = nonempty(model.mean, "mean", ndim=1), nonempty(model.noise, "noise", ndim=1)
    if not len(loadings) == len(mean) == len(noise):
        raise ValueError(
            f"loadings has {len(loadings)} rows, but mean has {len(mean)} entries"
            f" and noise has {len(noise)}"
        )
    if noise.min() <= 0:
        raise ValueError(f"noise must be positive, but holds {noise.min()}")
    return FactorModel(loadings, mean, noise)


def _factor_count(factors: int, n: int, d: int) -> int:
    if count(factors, "factors") >= min(d, n - 1):
        raise ValueError(
            f"factors is {factors}, which needs X of at least {factors + 2} rows"
            f" and {factors + 1} columns, but it has shape {(n, d)}"
        )
    return int(factors)


def _isotropic_fit(centered: Array, k: int) -> tuple[Array, float]:
    n, d = centered.shape
    fit = pca(centered)
    variances = fit.variances * ((n - 1) / n)
    noise = float(variances[k:].sum() / (d - k))
    return fit.components[:k].T * np.sqrt(np.maximum(variances[:k] - noise, 0)), noise


def _rescaled(
    loadings: Array, mean: Array, noise: Array, exponents: ArrayLike, dtype: np.dtype[np.generic]
) -> FactorModel:
    """The model of features that are 2^exponents times as large."""
    with np.errstate(over="ignore", under="ignore"):
        loadings = rounded(np.ldexp(loadings.T, exponents).T, dtype)
        noise = rounded(np.ldexp(noise, np.multiply(2, exponents)), dtype)
    if not (noise.all() and np.isfinite(noise).all() and np.isfinite(loadings).all()):
        raise ValueError(f"the variances of X are outside the range of {dtype}; rescale X")
    return FactorModel(loadings, rounded(mean, dtype), noise)


def _infer(loadings: Array, noise: Array, centered: Array) -> tuple[Array, Array, Array, float]:
    """Posterior means, a root L of the posterior covariance LL', and the terms of -log P(x).

    The mean minimizes norm(Ψ^-1/2 (x - Wh))² + norm(h)², and the least value is the squared
    Mahalanobis distance of x. The last result is log det(2π (WW' + Ψ)) / 2.
    """
    (d, k), deviation = loadings.shape, np.sqrt(noise)
    system = np.vstack([loadings / deviation[:, None], np.eye(k)])
    targets = np.hstack([centered / deviation, np.zeros((len(centered), k))])
    order = np.argsort(-np.abs(system).max(axis=1))  # or a noiseless feature swamps the others
    Q, R = np.linalg.qr(finite(system[order], "loadings / √noise"))
    targets, root = targets[:, order], np.linalg.inv(R)
    projections = targets @ Q
    residuals = targets - projections @ Q.T
    residuals -= residuals @ Q @ Q.T  # removes the rounding error of the large targets
    distances = np.sum(finite(residuals, "(X - mean) / √noise") ** 2, axis=1)
    log_root_determinant = np.log(deviation).sum() + np.log(np.abs(R.diagonal())).sum()
    return projections @ root.T, root, distances, d / 2 * np.log(2 * np.pi) + log_root_determinant


def _starting_noises(R: Array, k: int) -> Iterator[Array]:
    """That of probabilistic PCA; all of the variance; and what the other features leave
    unexplained, which is an upper bound on the noise."""
    d = R.shape[1]
    _, singular, directions = np.linalg.svd(R, full_matrices=False)
    yield np.full(d, max(np.sum(singular[k:] ** 2) / (d - k), NOISE_FLOOR))
    yield np.ones(d)
    yield 1 / ((1 / (singular**2 + 1e-6)) @ directions**2)


def _climb(R: Array, noise: Array, k: int, tolerance: float, max_steps: int) -> FactorFit:
    loadings = best_loadings(R, noise, k)
    history, converged, slow = [_mean_log_likelihood(loadings, noise, R)], False, False
    while not converged and len(history) <= max_steps:
        newton = newton_proposals(R, noise, k) if slow else ()
        for proposal in chain(newton, [_em_step(loadings, noise, R)]):
            if (value := _mean_log_likelihood(*proposal, R)) > history[-1]:
                break
        (loadings, noise), gain = proposal, value - history[-1]
        history.append(value)
        converged, slow = slow and gain <= tolerance, slow or gain <= max(_SLOW, tolerance)
    return FactorFit(FactorModel(loadings, 0 * noise, noise), np.array(history), converged)


def _mean_log_likelihood(loadings: Array, noise: Array, R: Array) -> float:
    _, _, distances, normalizer = _infer(loadings, noise, R)
    return float(-normalizer - distances.sum() / 2)


def _em_step(loadings: Array, noise: Array, R: Array) -> tuple[Array, Array]:
    """Regress x on h in expectation, in coordinates where E[hh'] = I."""
    means, root, _, _ = _infer(loadings, noise, R)
    Q, triangle = np.linalg.qr(np.vstack([means, root.T]))
    Q *= np.sign(triangle.diagonal())
    targets = np.vstack([R, np.zeros((len(root), R.shape[1]))])
    loadings = targets.T @ Q
    return loadings, np.maximum(np.sum((targets - Q @ loadings.T) ** 2, axis=0), NOISE_FLOOR)
