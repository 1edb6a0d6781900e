"""Functions with known derivatives, on which the checks of calculus and optimizers run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import reference
from verify.suite.inputs import Floats, orthonormal


def symmetric(rng: np.random.Generator, eigenvalues: ArrayLike) -> tuple[Floats, Floats]:
    """An exactly symmetric matrix with these eigenvalues to rounding, and its eigenvectors."""
    size = np.size(eigenvalues)
    axes = orthonormal(rng, size, size)
    matrix = axes * np.asarray(eigenvalues, np.float64) @ axes.T
    return (matrix + matrix.T) / 2, axes


def on_quadratic(
    H: Floats, start: Any, step: Callable[..., Any], **options: Any
) -> reference.Minimization:
    """Run an optimizer on x'Hx/2, where the iterate is its own error."""
    return reference.minimize(lambda x: x @ H @ x / 2, lambda x: H @ x, start, step, **options)


@dataclass(frozen=True)
class Waves:
    """f(x) = Σ sin((Wx)_k) for a 3×3 W with entries in [-1, 1].

    Every partial derivative of every order is at most 3 in magnitude. Where |x_i| ≤ 2, f is
    computed to 66 u: 18 u in each argument, 2 u in each sine, and 6 u in the sum.
    """

    W: Floats

    @classmethod
    def at_a_point(cls, rng: np.random.Generator) -> tuple["Waves", Floats]:
        return cls(rng.uniform(-1, 1, (3, 3))), rng.uniform(-1.9, 1.9, 3)

    def formula(self, m: Any, x: Any) -> Any:
        return m.sum(m.sin(m.array(self.W) @ x))

    def __call__(self, x: Floats) -> float:
        return float(np.sin(self.W @ x).sum())

    def gradient(self, x: Floats) -> Floats:
        return self.W.T @ np.cos(self.W @ x)
