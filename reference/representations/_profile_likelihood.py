"""Newton's method for factor analysis, on the noise alone.

Given the noise Ψ, let Ψ^-1/2 S Ψ^-1/2 have eigenvalues θ and eigenvectors ω, for the covariance S.
The best loadings are Ψ^1/2 ω √(θ - 1) over the k largest θ above 1, and -2 log P is then

    Σ log ψ + Σ_kept (log θ + 1) + Σ_rest θ + a constant.

In log ψ, a variance whose best value is 0 shrinks by a fixed factor at each Newton step, where t
steps of EM bring it only to about 1/t.
"""

from collections.abc import Callable, Iterator

import numpy as np

from reference._arrays import Array

NOISE_FLOOR = 1e-12
"""The least noise that `factor_analysis` gives a feature, as a fraction of its variance."""

_LONGEST = 2.0  # the most that a step changes any log ψ
_HALVINGS = 12


def newton_proposals(R: Array, noise: Array, k: int) -> Iterator[tuple[Array, Array]]:
    """Loadings and noise along Newton's direction, ever closer to `noise`, for S = R'R."""
    theta, omega = _spectrum(R, noise)
    kept = np.count_nonzero(theta[:k] > 1)
    (large, small), (U, V) = np.split(theta, [kept]), np.hsplit(omega, [kept])
    inside, unexplained = np.sum(U**2, axis=1), V**2 @ small
    gradient = 1 - inside - unexplained
    free = (noise > NOISE_FLOOR) | (gradient < 0)
    # How the eigenvectors turn. For θ = 0 this is 0, so wide data need no null vectors.
    gaps = np.maximum(large - small[:, None], 1e-8 * large)
    turning = 2 * small[:, None] * (1 - large) / gaps

    def hessian_times(v: Array) -> Array:
        moved = v[:, None] * U
        mixed = V @ (turning * (V.T @ moved)) - U @ (U.T @ moved)
        return np.asarray(free * ((unexplained + inside) * v + np.sum(mixed * U, axis=1)))

    diagonal = (1 - inside) ** 2 + abs(gradient) + 2.0**-52
    step = _truncated_newton(hessian_times, free * gradient, diagonal)
    for halvings in range(_HALVINGS):
        moved = np.maximum(noise * np.exp(step / 2**halvings), NOISE_FLOOR)
        yield best_loadings(R, moved, k), moved


def best_loadings(R: Array, noise: Array, k: int) -> Array:
    theta, omega = _spectrum(R, noise)
    return np.asarray(
        np.sqrt(noise)[:, None] * omega[:, :k] * np.sqrt(np.maximum(theta[:k] - 1, 0))
    )


def _spectrum(R: Array, noise: Array) -> tuple[Array, Array]:
    """θ, largest first, and ω. Nearly noiseless features go first, or they would swamp the rest."""
    order = np.argsort(noise)
    _, singular, directions = np.linalg.svd((R / np.sqrt(noise))[:, order], full_matrices=False)
    return singular**2, directions.T[np.argsort(order)]


def _truncated_newton(
    hessian_times: Callable[[Array], Array], gradient: Array, diagonal: Array
) -> Array:
    """-H^-1 g by preconditioned conjugate gradients, which stop at the longest step allowed. Along
    a direction without positive curvature they go straight there (Steihaug's method)."""
    step, residual = np.zeros_like(gradient), -gradient
    direction = residual / diagonal
    size = start = residual @ direction
    for _ in range(2 * len(step)):
        if size <= 1e-8 * start:
            break
        curved, moving = hessian_times(direction), direction != 0
        room = np.min((np.copysign(_LONGEST, direction) - step)[moving] / direction[moving])
        if size >= room * (direction @ curved):
            return np.asarray(step + room * direction)
        length = size / (direction @ curved)
        step, residual = step + length * direction, residual - length * curved
        previous, size = size, residual @ (residual / diagonal)
        direction = residual / diagonal + size / previous * direction
    return step
