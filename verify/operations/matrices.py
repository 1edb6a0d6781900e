"""Matrix operations, with normwise bounds from the standard perturbation theory.

The bound is what a backward stable method attains. Where a common method is less stable (normal
equations for ridge, the covariance matrix for PCA, a linear solve for a Markov chain), its bound
is the natural scale, so that it earns a warning and not a failure.
"""

import numpy as np

from spec.arithmetic import Arithmetic, Array
from spec.formulas import matrices as formulas
from spec.formulas.norms import l2_norm
from verify.operations import problems as generate
from verify.operations.common import NON_NEGATIVE, SUMS_TO_ONE, builtin
from verify.operations.operation import Bound, Domain, Layout, Problems
from verify.oracle.arithmetics import FLOATS


def _penalized_bound(m: Arithmetic, w: Array, X: Array, y: Array, penalty: Array | int) -> Bound:
    """Wedin's bound, κ|w| + |y|/σ + κ|r|/σ, with σ the least singular value of [X; √penalty I]."""
    singular = m.singular_values(X)
    largest, least = singular[0], m.sqrt(singular[-1] * singular[-1] + penalty)
    ratio, residual = largest / least, l2_norm(m, X @ w - y)
    sensitivity = ratio * l2_norm(m, w) + (l2_norm(m, y) + ratio * residual) / least
    normal_equations = ratio * (ratio * l2_norm(m, w) + l2_norm(m, y) / least)
    return Bound(sensitivity, sensitivity, normal_equations)


def _least_squares_bound(m: Arithmetic, slack: float, w: Array, X: Array, y: Array) -> Bound:
    """Normwise. The sensitivity and the terms are Wedin's bound, κ |w| + (|y| + κ |r|) / σ, for the
    solution w, the residual r, and the condition number κ and least singular value σ of X. QR and
    the SVD attain it, and the normal equations do not. The natural scale is 0.
    """
    return _penalized_bound(m, w, X, y, 0)._replace(scale=0)


def _ridge_bound(
    m: Arithmetic, slack: float, w: Array, X: Array, y: Array, penalty: Array
) -> Bound:
    """Normwise. The sensitivity and the terms are κ |w| + (|y| + κ |r|) / σ, for the solution w and
    the residual r, with σ the least singular value of X stacked on sqrt(penalty) I, and κ = |X| /
    σ. The natural scale is the bound of the normal equations, κ (κ |w| + |y| / σ), so they only
    warn.
    """
    return _penalized_bound(m, w, X, y, penalty)


def _newton_bound(m: Arithmetic, slack: float, step: Array, H: Array, g: Array) -> Bound:
    """Normwise. The sensitivity and the terms are κ |d| + |g| / σ, for the step d, and the
    condition number κ and least singular value σ of H. The natural scale is 0.
    """
    singular = m.singular_values(H)
    sensitivity = singular[0] / singular[-1] * l2_norm(m, step) + l2_norm(m, g) / singular[-1]
    return Bound(sensitivity, sensitivity)


def _pca_bound(m: Arithmetic, slack: float, variances: Array, X: Array) -> Bound:
    """By Weyl's inequality, a singular value moves by at most the norm of X's perturbation. With s
    = |X| / sqrt(n - 1) in the Frobenius norm, the sensitivity and the terms are 2 s sqrt(y) and a
    second-order part. The natural scale is the total variance, so forming the covariance matrix
    only warns.
    """
    norm = l2_norm(m, l2_norm(m, X).T)[0] / m.sqrt(m.number(len(X) - 1))
    sensitivity = (2 * m.sqrt(m.abs(variances)) + norm * slack) * norm
    return Bound(sensitivity, sensitivity, m.sum(variances))


def _stationary_bound(m: Arithmetic, slack: float, pi: Array, T: Array) -> Bound:
    """Rounding the off-diagonal entries moves each π_i by at most 2n roundings (O'Cinneide), so the
    sensitivity is 2n max π. The terms are max π. The natural scale is the bound of a linear solve,
    2 |π| over the least singular value of the balance equations, so such a solve only warns on a
    slow chain.
    """
    least = m.singular_values(formulas.balance(m, T) + pi[:, None])[-1]
    return Bound(2 * len(T) * m.max(pi), m.max(pi), 2 * l2_norm(m, pi) / least)


def _condition(A: Array, shift: float = 0) -> float:
    """The condition number of [A; shift I]."""
    singular = np.hypot(FLOATS.singular_values(A), shift)
    return float(singular[0] / singular[-1])


def _covariance_condition(X: np.ndarray) -> float:
    """The covariance's rank is what counts. It may be singular, but is never undefined."""
    condition = _condition(formulas.centered(FLOATS, X / (np.abs(X).max() or 1)))
    return float(np.fmin(np.square(condition), 1e300))


def _chain_condition(T: np.ndarray) -> float:
    if (T < 0).any() or (np.abs(T.sum(axis=0) - 1) > 2.0**-6).any():
        return np.inf
    return _condition(formulas.balance(FLOATS, T) + 1 / len(T))


def _weights_shape(X: np.ndarray, y: np.ndarray, *penalty: float) -> tuple[int, ...]:
    if X.ndim != 2 or y.shape != X.shape[:1] or len(X) < X.shape[1]:
        raise ValueError("X must have at least as many rows as columns, and y one entry a row")
    return (X.shape[1],)


def _states_shape(A: np.ndarray, *vectors: np.ndarray) -> tuple[int, ...]:
    if A.ndim != 2 or len(A) != A.shape[1] or any(v.shape != (len(A),) for v in vectors):
        raise ValueError("the matrix must be square, and a vector must have one entry a row")
    return (len(A),)


def _variances_shape(X: np.ndarray) -> tuple[int, ...]:
    if X.ndim != 2 or len(X) < max(2, X.shape[1]):
        raise ValueError("X must have at least two rows, and at least as many rows as columns")
    return (X.shape[1],)


_MATRIX = {"layout": Layout.MATRIX, "differentiated": 0}

OPERATIONS = (
    builtin(
        formulas.least_squares,
        **_MATRIX,
        arguments={"X": Domain.REAL, "y": Domain.REAL},
        bound=_least_squares_bound,
        problems=Problems(generate.regressions, _weights_shape, lambda X, y: _condition(X), (0, 1)),
        remedy="Factor X itself (QR or SVD): forming X'X squares the condition number.",
    ),
    builtin(
        formulas.ridge,
        **_MATRIX,
        arguments={"X": Domain.REAL, "y": Domain.REAL, "penalty": Domain.SCALAR},
        bound=_ridge_bound,
        problems=Problems(
            generate.penalized_regressions,
            _weights_shape,
            lambda X, y, penalty: np.square(_condition(X, penalty**0.5)),
            (0, 1),
        ),
        remedy="Solve the least-squares problem for X stacked on sqrt(penalty) I.",
    ),
    builtin(
        formulas.newton_step,
        **_MATRIX,
        arguments={"H": Domain.REAL, "g": Domain.REAL},
        bound=_newton_bound,
        problems=Problems(
            generate.symmetric_systems,
            _states_shape,
            lambda H, g: _condition(H) if np.array_equal(H, H.T) else np.inf,
            (0, 1),
        ),
        remedy="Solve H d = -g with pivoting, and add no damping. H may be indefinite.",
    ),
    builtin(
        formulas.pca_variances,
        **_MATRIX,
        arguments={"X": Domain.REAL},
        bound=_pca_bound,
        invariants=(NON_NEGATIVE,),
        problems=Problems(generate.samples, _variances_shape, _covariance_condition, (0,)),
        remedy="Center X first, and square its singular values.",
    ),
    builtin(
        formulas.stationary_distribution,
        **_MATRIX,
        arguments={"T": Domain.UNIT},
        bound=_stationary_bound,
        invariants=(NON_NEGATIVE, SUMS_TO_ONE),
        problems=Problems(generate.chains, _states_shape, _chain_condition),
        remedy="Eliminate without subtracting (GTH). Iteration stalls on slow or periodic chains.",
    ),
)
