"""Mixtures of Gaussians with full covariances: density, posterior, and fitting by EM."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    count,
    epsilon,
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
from reference._probabilities import state_distribution
from reference.graphical._conditioning import normalize

__all__ = [
    "GaussianMixture",
    "GaussianMixtureFit",
    "fit_gaussian_mixture",
    "gaussian_mixture_em",
    "gaussian_mixture_log_density",
    "gaussian_mixture_posterior",
]

KMEANS_STEPS = 10


class _GaussianMixture(NamedTuple):
    weights: Array
    means: Array
    covariances: Array


class GaussianMixture(HasFeatures, _GaussianMixture):
    """p(x) = Σ_k weights[k] N(x; means[k], covariances[k]), of shapes (K), (K, d), (K, d, d).

    For scalar data, `means` and `covariances` may also be plain vectors of length K.
    """


@dataclass(frozen=True)
class GaussianMixtureFit:
    """`log_likelihoods` has the mean log density of the data after each step.

    `added_variance` is what each feature's variance was given, in every component, to keep it from
    collapsing. `degenerate` says that one collapsed all the same, onto a point or a subspace. The
    likelihood has no maximum there, so the fit has not converged, and the covariance was kept just
    wide enough for the dtype to resolve.
    """

    mixture: GaussianMixture
    log_likelihoods: tuple[float, ...]
    converged: bool
    degenerate: bool
    added_variance: Array


class _Component(NamedTuple):
    """A weighted Gaussian. Its covariance is held as deviations and the eigenpairs of the
    correlation matrix, so features of unlike scale cost no accuracy."""

    log_weight: float
    mean: Array
    deviations: Array
    eigenvalues: Array
    eigenvectors: Array

    def log_joint(self, x: Array) -> Array:
        """log(weight N(x)) for each row. The mean is subtracted before anything is multiplied."""
        log_volume = np.log(self.deviations).sum() + np.log(2 * np.pi * self.eigenvalues).sum() / 2
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            rotated = (x - self.mean) / self.deviations @ self.eigenvectors
            distance = (rotated**2 / self.eigenvalues).sum(axis=1)
        return np.where(np.isnan(distance), -np.inf, self.log_weight - log_volume - distance / 2)


def _rows(x: ArrayLike) -> Array:
    x = nonempty(x, "x")
    if x.ndim not in (1, 2):
        raise ValueError(f"x must have one example a row, but has shape {x.shape}")
    return x.reshape(len(x), -1)


def _components(mixture: GaussianMixture, features: int) -> list[_Component]:
    if not isinstance(mixture, tuple | list) or len(mixture) != 3:
        raise ValueError(f"the mixture must be a GaussianMixture, not {type(mixture)}")
    asymmetry = math.sqrt(epsilon(float_dtype(mixture[2])))
    weights, means, covariances = map(nonempty, mixture, GaussianMixture._fields)
    state_distribution(mixture[0], "weights", ndim=1)
    if features == 1:
        means = means[:, None] if means.ndim == 1 else means
        covariances = covariances[:, None, None] if covariances.ndim == 1 else covariances
    for name, array, axes in (("means", means, 1), ("covariances", covariances, 2)):
        if array.shape != (shape := (len(weights), *[features] * axes)):
            raise ValueError(f"{name} must have shape {shape} to fit x, but has {array.shape}")
    components = []
    for k, covariance in enumerate(covariances):
        problem = ValueError(f"covariances[{k}] must be symmetric and positive definite")
        if (covariance.diagonal() <= 0).any():
            raise problem
        deviations = np.sqrt(covariance.diagonal())
        correlation = covariance / deviations / deviations[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        singular = eigenvalues[0] <= features * 2.0**-52
        if singular or abs(correlation - correlation.T).max() > asymmetry:
            raise problem
        log_weight = math.log(weights[k] / weights.sum()) if weights[k] else -math.inf
        components.append(_Component(log_weight, means[k], deviations, eigenvalues, eigenvectors))
    return components


def _log_joints(components: list[_Component], x: Array) -> Array:
    return np.array([component.log_joint(x) for component in components])


def _posterior(log_joints: Array) -> tuple[Array, Array]:
    posterior, log_density = normalize(log_joints)
    if np.isinf(log_density).any():
        row = np.argmin(log_density)
        raise ValueError(f"x[{row}] is so far from every component that its distances overflow")
    return posterior, log_density


def gaussian_mixture_log_density(mixture: GaussianMixture, x: ArrayLike) -> Array:
    """log Σ_k π_k N(x; μ_k, Σ_k) for each row of x. A vector is a column of scalar examples.

    The sum is taken over logs, so the result is finite far out in the tails.

    >>> mixture = GaussianMixture([0.5, 0.5], [[-1], [1]], [[[1]], [[1]]])
    >>> gaussian_mixture_log_density(mixture, [0, 1001]).round(3)
    array([-1.41900000e+00, -5.00001612e+05])
    """
    rows = _rows(aligned(x, mixture, "x"))
    log_density = normalize(_log_joints(_components(mixture, rows.shape[1]), rows))[1]
    return rounded(log_density, float_dtype(x, *mixture))


def gaussian_mixture_posterior(mixture: GaussianMixture, x: ArrayLike) -> Array:
    """p(k | x) = π_k N(x; μ_k, Σ_k) / p(x), with a row for each example and a column for each k.

    >>> mixture = GaussianMixture([0.5, 0.5], [-1, 1], [1, 1])
    >>> gaussian_mixture_posterior(mixture, [0, 1001])
    array([[0.5, 0.5],
           [0. , 1. ]])
    """
    rows = _rows(aligned(x, mixture, "x"))
    posterior = _posterior(_log_joints(_components(mixture, rows.shape[1]), rows))[0]
    return rounded(posterior.T, float_dtype(x, *mixture))


class _Run(NamedTuple):
    components: list[_Component]
    history: list[float]
    settled: bool
    degenerate: bool
    added: Array


class _Fitter:
    """EM on data that are scaled by powers of two, and centered where that too is exact."""

    def __init__(
        self, x: ArrayLike, added_variance: float | None, tolerance: float, max_steps: int
    ) -> None:
        rows = _rows(x)
        self.features = feature_names(x)
        self.dtype: np.dtype[Any] = float_dtype(x)
        self.tolerance = nonnegative(tolerance, "tolerance")
        self.max_steps = count(max_steps, "max_steps")
        self.automatic = added_variance is None
        added = 0 if added_variance is None else nonnegative(added_variance, "added_variance")
        added_deviation = math.sqrt(added)
        largest = np.maximum(abs(rows).max(axis=0), added_deviation)
        self.unit = np.ldexp(0.5, np.frexp(largest)[1])
        scaled = rows / self.unit
        middle = np.median(scaled, axis=0)
        self.center = np.where((abs(scaled - middle) <= abs(middle) / 2).all(axis=0), middle, 0)
        self.x = scaled - self.center
        self.added = (added_deviation / self.unit) ** 2
        # Narrower than these, relative to its mean and its widest axis, a component would not
        # survive rounding to the dtype.
        self.least_deviation = epsilon(self.dtype) / 2
        self.least_eigenvalue = 2 * rows.shape[1] * max(epsilon(self.dtype), 2.0**-44)

    def maximize(self, log_posterior: Array, added: Array) -> tuple[list[_Component], bool]:
        """The M step, and whether a covariance had to be widened. A component's share of each
        row is normalized in logs, so one that is far from all the data still moves."""
        shares, log_masses = normalize(log_posterior.T)
        components, degenerate = [], False
        for share, log_mass in zip(shares.T, log_masses, strict=True):
            with np.errstate(under="ignore"):
                mean = share @ self.x
                mean += share @ (self.x - mean)
                centered = self.x - mean
                covariance = share * centered.T @ centered + np.diag(added)
            deviations = np.sqrt(covariance.diagonal())
            collapsed = deviations <= self.least_deviation * abs(mean + self.center) + 2.0**-500
            deviations[collapsed] = 2 * self.least_deviation
            correlation = covariance / deviations / deviations[:, None]
            np.fill_diagonal(correlation, 1)
            found, eigenvectors = np.linalg.eigh(correlation)
            eigenvalues = np.maximum(found, self.least_eigenvalue)
            degenerate |= bool(collapsed.any() or found[0] < eigenvalues[0])
            log_weight = log_mass - math.log(len(self.x))
            components.append(_Component(log_weight, mean, deviations, eigenvalues, eigenvectors))
        return components, degenerate

    @np.errstate(under="ignore")
    def best(self, starts: list[Array]) -> GaussianMixtureFit:
        """The likeliest run from these log posteriors, among those that do not collapse."""
        rescue = self.automatic and np.ptp(self.x, axis=0).any()
        runs = [self.run(start, self.added, give_up=rescue) for start in starts]
        if rescue and all(run.degenerate for run in runs):
            added = self.least_variances(np.exp(starts[0]))
            runs = [self.run(start, added, give_up=False) for start in starts]
        run = max(runs, key=lambda run: (not run.degenerate, run.history[-1]))
        mixture = self.mixture(run.components)
        log_likelihoods = tuple((np.array(run.history) - np.log(self.unit).sum()).tolist())
        converged, added = run.settled and not run.degenerate, run.added * self.unit * self.unit
        return GaussianMixtureFit(mixture, log_likelihoods, converged, run.degenerate, added)

    def least_variances(self, posterior: Array) -> Array:
        """For each feature, the least variance that the data can speak to.

        Values on a grid of step δ hide a variance of δ²/12. And a component of m rows cannot rule
        out 1/m of the usual variance within components. A constant feature has no scale of its
        own, and gets the median of the others.
        """
        (k, n), steps = posterior.shape, np.diff(np.sort(self.x, axis=0), axis=0)
        varies = steps.any(axis=0)
        grid = np.min(steps, axis=0, where=steps > 0, initial=4.0)
        within = sum(p @ (self.x - p @ self.x / p.sum()) ** 2 for p in posterior if p.any()) / n
        least = np.maximum(grid**2 / 12, within * max(k / n, 2 * self.least_eigenvalue))
        typical = np.median((np.sqrt(least) * self.unit)[varies])
        borrowed = np.clip(
            typical / self.unit, 4 * self.least_deviation * abs(self.center), 2.0**500
        )
        return np.asarray(np.where(varies, least, borrowed**2))

    def run(self, log_posterior: Array, added: Array, *, give_up: bool) -> _Run:
        history: list[float] = []
        while True:
            components, degenerate = self.maximize(log_posterior, added)
            log_joints = _log_joints(components, self.x)
            log_density = _posterior(log_joints)[1]
            log_posterior = log_joints - log_density
            history.append(float(log_density.mean()))
            settled = len(history) > 1 and abs(history[-1] - history[-2]) <= self.tolerance
            if settled or len(history) == self.max_steps or (degenerate and give_up):
                return _Run(components, history, settled, degenerate, added)

    def mixture(self, components: list[_Component]) -> GaussianMixture:
        log_weights, means, deviations, eigenvalues, eigenvectors = map(
            np.array, zip(*components, strict=True)
        )
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            roots = (deviations * self.unit)[..., None] * eigenvectors * eigenvalues[:, None] ** 0.5
            covariances = rounded(roots @ roots.mT, self.dtype)
        variances = covariances.astype(np.float64).diagonal(axis1=1, axis2=2)
        if not (np.isfinite(variances) & (variances > 0)).all():
            raise ValueError(
                f"a variance of x lies outside the range of {self.dtype}; rescale x, widen its"
                " dtype or, if it is too small, pass added_variance"
            )
        mixture = GaussianMixture(
            rounded(normalize(log_weights)[0], self.dtype),
            rounded((means + self.center) * self.unit, self.dtype),
            covariances,
        )
        return with_features(mixture, self.features)


def gaussian_mixture_em(
    x: ArrayLike,
    start: GaussianMixture,
    *,
    added_variance: float | None = None,
    tolerance: float = 1e-8,
    max_steps: int = 500,
) -> GaussianMixtureFit:
    """Expectation maximization from the mixture `start`, for the rows of x.

    A step weights each row by its posterior, and takes each component's weighted mean and
    covariance, plus `added_variance` on the diagonal. With none added, that cannot lower the
    likelihood. It has converged when the mean log density changes by at most `tolerance`.
    Work is in float64 and the mean is subtracted before squaring, so an offset does no harm.

    By default nothing is added unless a component collapses, as on a feature that is constant
    within it. Then EM starts again with a small variance for each feature, found from the data.

    >>> start = GaussianMixture([0.5, 0.5], [[0], [9]], [[[1]], [[1]]])
    >>> gaussian_mixture_em([0, 2, 20, 24], start).mixture.means.round(6)
    array([[ 1.],
           [22.]])
    """
    features = getattr(start, "features", None) or feature_names(x)
    x = aligned(x, start, "x")
    fitter, rows = _Fitter(x, added_variance, tolerance, max_steps), _rows(x)
    fitter.features = features
    log_joints = _log_joints(_components(start, rows.shape[1]), rows)
    if (unused := np.isinf(log_joints).all(axis=1)).any():
        raise ValueError(f"component {unused.argmax()} of start gives every row of x weight 0")
    return fitter.best([log_joints - _posterior(log_joints)[1]])


def _clusters(x: Array, clusters: int, rng: np.random.Generator) -> Array:
    """A cluster for each row, by k-means++ and a few steps of k-means. None is left empty."""

    def distances(center: Array) -> Array:
        return np.asarray(((x - center) ** 2).sum(axis=1))

    to_centers = [distances(rng.choice(x))]
    for _ in range(clusters - 1):
        nearest = np.min(to_centers, axis=0)
        if not nearest.any():
            raise ValueError(
                f"components is {clusters}, but x has only {len(to_centers)} distinct rows"
            )
        to_centers.append(distances(rng.choice(x, p=nearest / nearest.sum())))
    labels: Array = np.argmin(to_centers, axis=0)
    for _ in range(KMEANS_STEPS):
        moved = np.argmin([distances(x[labels == k].mean(axis=0)) for k in range(clusters)], axis=0)
        if len(np.unique(moved)) < clusters:
            break
        labels = moved
    return labels


def fit_gaussian_mixture(
    x: ArrayLike,
    components: int,
    rng: Seed,
    *,
    restarts: int = 4,
    added_variance: float | None = None,
    tolerance: float = 1e-8,
    max_steps: int = 500,
) -> GaussianMixtureFit:
    """The best of several runs of `gaussian_mixture_em`, each started by k-means.

    Clustering is on standardized features, so the result does not depend on their units. A run
    that is not degenerate beats any that is, whatever its likelihood. By default, variance is added
    only if every run collapses without it.

    >>> x = np.float32([20001, 20002, 20006])
    >>> fit_gaussian_mixture(x, 1, rng=0).mixture.covariances
    array([[[4.6666665]]], dtype=float32)
    """
    components, rng = count(components, "components"), generator(rng)
    fitter = _Fitter(x, added_variance, tolerance, max_steps)
    spread = fitter.x.std(axis=0)
    standardized = fitter.x / np.where(spread > 0, spread, 1)
    labels = [_clusters(standardized, components, rng) for _ in range(count(restarts, "restarts"))]
    members = np.array(labels)[:, None] == np.arange(components)[:, None]
    return fitter.best([*np.where(members, 0, -np.inf)])
