import numpy as np

from . import fails, imprecise, passes, warns
from .numpy_probabilities import softmax, top, total


def identity(X):
    return np.eye(X.shape[1], dtype=X.dtype)


@fails("least_squares", "float32 float64")
def least_squares_by_normal_equations(X, y):
    return np.linalg.solve(X.T @ X, X.T @ y)


@fails("least_squares", "float64", cause="1e-10 to the diagonal")
def least_squares_with_jitter(X, y):
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    return vt.T @ (s / (s * s + 1e-10) * (u.T @ y))


@fails("least_squares", "float64", cause="condition number")
def least_squares_with_a_coarse_cutoff(X, y):
    return np.linalg.lstsq(X, y, rcond=1e-6)[0]


@fails("least_squares", "float64", cause="condition number")
def least_squares_by_classical_gram_schmidt(X, y):
    q, r = np.zeros_like(X), identity(X)
    for j, column in enumerate(X.T):
        r[:j, j] = q[:, :j].T @ column
        rest = column - q[:, :j] @ r[:j, j]
        r[j, j] = np.linalg.norm(rest)
        q[:, j] = rest / r[j, j]
    return np.linalg.solve(r, q.T @ y)


@warns("least_squares", "float32 float64")
def least_squares_by_qr(X, y):
    q, r = np.linalg.qr(X)
    return np.linalg.solve(r, q.T @ y)


@warns("least_squares", "float64")
def least_squares_by_lstsq(X, y):
    return np.linalg.lstsq(X, y)[0]


@warns("least_squares", "float64")
def least_squares_by_pseudoinverse(X, y):
    return np.linalg.pinv(X) @ y


@fails("ridge", "float64", cause="even on ordinary")
def ridge_with_the_penalty_unrooted(X, y, penalty):
    stacked = np.vstack([X, penalty * identity(X)])
    return np.linalg.lstsq(stacked, np.pad(y, (0, X.shape[1])))[0]


@fails("ridge", "float64", cause="even on ordinary")
def ridge_on_the_mean_error(X, y, penalty):
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    return vt.T @ (s / (s * s + len(X) * penalty) * (u.T @ y))


@imprecise("ridge", "float64")
def ridge_by_normal_equations(X, y, penalty):
    return np.linalg.inv(X.T @ X + penalty * identity(X)) @ X.T @ y


@warns("ridge", "float32 float64")
def ridge_by_svd(X, y, penalty):
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    return vt.T @ (s / (s * s + penalty) * (u.T @ y))


@warns("ridge", "float64")
def ridge_by_stacked_qr(X, y, penalty):
    q, r = np.linalg.qr(np.vstack([X, penalty**0.5 * identity(X)]))
    return np.linalg.solve(r, q[: len(X)].T @ y)


@fails("newton_step", "float64", cause="1e-08 to the diagonal")
def newton_step_damped(H, g):
    return -np.linalg.solve(H + 1e-8 * identity(H), g)


@fails("newton_step", "float64")
def newton_step_by_cholesky(H, g):
    factor = np.linalg.cholesky(H)
    return -np.linalg.solve(factor.T, np.linalg.solve(factor, g))


@fails("newton_step", "float32", cause="times the true")
def newton_step_uphill(H, g):
    return np.linalg.solve(H, g)


@fails("newton_step", "float64")
def newton_step_without_pivoting(H, g):
    rows = np.column_stack([H, -g])
    for j in range(len(g)):
        rows[j] /= rows[j, j]
        rows[j + 1 :] -= np.outer(rows[j + 1 :, j], rows[j])
    return np.linalg.solve(np.triu(rows[:, :-1]), rows[:, -1])


@warns("newton_step", "float32 float64")
def newton_step_by_solve(H, g):
    return np.linalg.solve(H, -g)


@warns("newton_step", "float64")
def newton_step_by_eigenvectors(H, g):
    values, vectors = np.linalg.eigh(H)
    return -vectors @ (vectors.T @ g / values)


@fails("pca_variances", "float64", cause="uncentered")
def pca_uncentered(X):
    return np.linalg.svdvals(X) ** 2 / (len(X) - 1)


@fails("pca_variances", "float32", cause="n, not n - 1")
def pca_with_divisor_n(X):
    return np.linalg.svdvals(X - X.mean(0)) ** 2 / len(X)


@fails("pca_variances", "float64", cause="offset")
def pca_in_one_pass(X):
    scatter = X.T @ X - len(X) * np.outer(X.mean(0), X.mean(0))
    return np.maximum(np.linalg.eigvalsh(scatter)[::-1], 0) / (len(X) - 1)


@fails("pca_variances", "float64", cause="even on ordinary")
def pca_ascending(X):
    return np.maximum(np.linalg.eigvalsh(np.atleast_2d(np.cov(X.T))), 0)


@warns("pca_variances", "float32")
def pca_by_svd(X):
    return np.linalg.svdvals(X - X.mean(0)) ** 2 / (len(X) - 1)


@warns("pca_variances", "float64")
def pca_by_eigenvalues_of_the_covariance(X):
    return np.maximum(np.linalg.eigvalsh(np.atleast_2d(np.cov(X.T)))[::-1], 0)


@fails("stationary_distribution", "float64")
def stationary_by_a_thousand_steps(T):
    return np.linalg.matrix_power(T, 1000).mean(1)


@fails("stationary_distribution", "float64", cause="even on ordinary")
def stationary_of_the_transpose(T):
    values, vectors = np.linalg.eig(T.T)
    vector = np.abs(vectors[:, values.real.argmax()])
    return vector / vector.sum()


@fails("stationary_distribution", "float64")
def stationary_from_the_largest_modulus(T):
    values, vectors = np.linalg.eig(T)
    vector = vectors[:, np.abs(values).argmax()].real
    return vector / vector.sum()


@warns("stationary_distribution", "float64")
def stationary_by_eigenvector(T):
    values, vectors = np.linalg.eig(T)
    vector = np.abs(vectors[:, np.abs(values - 1).argmin()])
    return vector / vector.sum()


@warns("stationary_distribution", "float64")
def stationary_by_solve(T):
    system = T - identity(T)
    system[-1] = 1
    found = np.maximum(np.linalg.solve(system, identity(T)[-1]), 0)
    return found / found.sum()


@fails("attention", "float32")
def attention_scaled_by_the_value_width(q, k, v):
    return softmax(q @ k.mT / v.shape[-1] ** 0.5) @ v


@fails("attention", "float32", cause="with no shift")
def attention_unshifted(q, k, v):
    e = np.exp(q @ k.mT / q.shape[-1] ** 0.5)
    return e @ v / total(e)


@fails("attention", "float32", cause="scaled down")
def attention_with_capped_scores(q, k, v):
    return softmax(np.clip(q @ k.mT / q.shape[-1] ** 0.5, -50, 50)) @ v


@fails("attention", "float32", cause="rows in k and v")
def attention_dropping_the_last_keys(q, k, v):
    whole = k.shape[-2] // 64 * 64 or None
    return softmax(q @ k[..., :whole, :].mT / q.shape[-1] ** 0.5) @ v[..., :whole, :]


def flash(q, k, v, *, rescale):
    high, mass, out = -np.inf, 0, 0
    for start in range(0, k.shape[-2], 64):
        scores = q @ k[..., start : start + 64, :].mT * q.shape[-1] ** -0.5
        new = np.maximum(high, top(scores))
        e, decay = np.exp(scores - new), np.exp(high - new)
        out = out * (decay if rescale else 1) + e @ v[..., start : start + 64, :]
        high, mass = new, mass * decay + total(e)
    return out / mass


@fails("attention", "float32", cause="rows in k and v")
def flash_attention_not_rescaling_its_output(q, k, v):
    return flash(q, k, v, rescale=False)


@warns("attention", "float32 float64")
def flash_attention(q, k, v):
    return flash(q, k, v, rescale=True)


@passes("attention", "float16")
def attention_upcast(q, k, v):
    q, k, v = (x.astype(np.float32) for x in (q, k, v))
    return (softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v).astype(np.float16)
