"""Operations defined by a linear system or a spectrum."""

from spec.arithmetic import Arithmetic, Array


def least_squares(m: Arithmetic, X: Array, y: Array) -> Array:
    """the w that minimizes norm(Xw - y)"""
    return m.solve(X.T @ X, X.T @ y)


def ridge(m: Arithmetic, X: Array, y: Array, penalty: Array) -> Array:
    """the w that minimizes norm(Xw - y)² + penalty norm(w)²"""
    return m.solve(X.T @ X + m.identity(X.shape[1]) * penalty, X.T @ y)


def newton_step(m: Arithmetic, H: Array, g: Array) -> Array:
    """-H^-1 g, for symmetric invertible H"""
    return -m.solve(H, g)


def centered(m: Arithmetic, X: Array) -> Array:
    return X - m.mean(X.T).T


def pca_variances(m: Arithmetic, X: Array) -> Array:
    """the eigenvalues of the covariance of the rows of X (divisor n - 1), largest first"""
    singular = m.singular_values(centered(m, X))
    return singular * singular / (X.shape[0] - 1)


def balance(m: Arithmetic, T: Array) -> Array:
    """I - T, with each diagonal entry set by its column, so that rounding T keeps it singular."""
    return m.identity(T.shape[0]) * m.sum(T.T) - T


def stationary_distribution(m: Arithmetic, T: Array) -> Array:
    """the π with Tπ = π that sums to 1, for T whose columns sum to 1"""
    # (I - T)π = 0 and 1'π = 1 together say that (I - T + 11')π = 1.
    return m.solve(balance(m, T) + 1, m.sum(m.identity(T.shape[0]))[:, 0])
