"""The fast way to correctly rounded least squares: solve in float64, refine with residuals of 90
bits or more, and answer only if an error bound shows that the result rounds as the exact one does.

Both shapes are A'Az + λz = A'b + c. For tall X: A = X, b = y, c = 0 and w = z. For wide X: A = X',
b = 0, c = y and w = Az. A number in two parts, (high, low), stands for their sum.
"""

import math
from itertools import product

import numpy as np

from reference._arrays import Array
from reference._summation import column_exponents, times_power_of_two

_U = 2.0**-53
_UNDERFLOW = 2.0**-900  # covers all that scaled numbers can lose at the bottom of the range
_BLOCK = 2**16  # entries that are sliced at a time, so that they stay in the cache
_MOST_PASSES = 10

_Pair = tuple[Array, Array]


class CertifiedSolver:
    """Minimizes norm(Xw - y)² + penalty norm(w)² for any y, unless X is too ill conditioned."""

    def __init__(self, X: Array, penalty: float) -> None:
        self._wide = len(X) < X.shape[1]
        A = X.T if self._wide else X
        self._units = column_exponents(A)
        if penalty:
            self._units = np.maximum(self._units, np.frexp(np.sqrt(penalty))[1])
        self._A = times_power_of_two(A, -self._units)
        self._penalties = times_power_of_two(penalty, -2 * self._units)
        self._rows = min(max(_BLOCK // A.shape[1], 128), 2**13, len(A))
        self._bits = (51 - max(self._rows, A.shape[1]).bit_length()) // 2
        # With few columns, exact normal equations cost less than several passes would.
        self._one_try = A.shape[1] <= 64 and len(A) >= 100 * A.shape[1]
        self._whitening = _whitening(self._A, self._penalties, rounds=1 if self._one_try else 3)

    def solve(self, y: Array) -> Array | None:
        """The exact solution rounded, or None if that cannot be shown, as of an exact zero."""
        if self._whitening is None:
            return None
        (m, n), units = self._A.shape, self._units
        if self._wide:
            size = int((np.frexp(y)[1] - units)[y != 0].max())
            b, c, units = np.zeros(m), times_power_of_two(y, -units - size), np.array(0)
        else:
            size = int(column_exponents(y))
            b, c = times_power_of_two(y, -size), np.zeros(n)
        W, defect = self._whitening
        start = W @ ((b @ self._A + c) @ W)
        # A weight that is mere rounding, as in a perfect fit, needs twice the digits.
        tiny = not self._wide and abs(start).min() < 2.0**-30 * abs(start).max()
        usual, more = ((2, 3), ()) if self._one_try else ((3,), (6,))
        for slices in more if tiny else usual + more:
            if (scaled := self._refined(b, c, start, slices, W, defect)) is not None:
                w = times_power_of_two(scaled, size - units)
                return w if abs(w).min() > 2.0**-1022 else None  # a subnormal was rounded twice
        return None

    def _refined(
        self, b: Array, c: Array, step: Array, slices: int, W: Array, defect: float
    ) -> Array | None:
        """With g the gradient, the error of z is W (Q'Q)^-1 W'g, and the step is WW'g."""
        A, n = self._A, len(W)
        lengths = np.linalg.norm(W, axis=1)
        z, r, terms = (0 * c, 0 * c), (b.copy(), 0 * b), [c]
        z_error, r_error = 0 * c, _UNDERFLOW
        for _ in range(_MOST_PASSES):
            high, carry = _two_sum(z[0], step)
            z = high, z[1] + carry
            z_error += _U * abs(z[1])
            if self._penalties.any():
                terms += [-p * s for p, s in product(_halves(self._penalties), _halves(step))]
            g, lost, g_error = self._advance(r, step, terms, slices)
            r_error += lost
            whitened = g @ W
            step, size = W @ whitened, np.linalg.norm(whitened)
            noise = r_error + lengths.sum() * g_error
            slack = defect * size + (n + 1) * _U * (abs(g) @ lengths + size)
            error = 2 * (slack + noise)
            if self._wide:
                high, low = -r[0], A @ step - r[1]
                error += r_error + n * _U * (abs(step).sum() + lengths.sum() * size)
            else:
                high, low, error = z[0], z[1] + step, lengths * error + z_error
            error = error + 4 * _U * abs(low)
            if np.array_equal(high + (low - error), high + (low + error)):
                return np.asarray(high + low)
            if slack < noise:
                break
        return None

    def _advance(
        self, r: _Pair, step: Array, terms: list[Array], slices: int
    ) -> tuple[Array, float, float]:
        """Takes A step from r, in place. Gives A'r + Σ terms, and bounds on the error added to the
        norm of r and on that of each entry of the result."""
        moves, move_error = self._sliced_vector((-step, 0 * step), slices)
        sums, r_error, g_error = list(terms), move_error * math.sqrt(len(self._A)), _UNDERFLOW
        for start in range(0, len(self._A), self._rows):
            rows = slice(start, start + self._rows)
            parts = _sliced_matrix(self._A[rows], self._bits, slices)
            high, low = r[0][rows], r[1][rows]
            for level in _levels(moves, [part.T for part in parts]):
                high, carry = _two_sum(high, level)
                low = low + carry
                r_error += _U * math.sqrt(low @ low)
            r[0][rows], r[1][rows] = pair = _two_sum(high, low)
            residuals, error = self._sliced_vector(pair, slices)
            sums += [*_levels(residuals, parts)]
            g_error += error
        return (
            np.array([math.fsum(entry) for entry in np.transpose(sums).tolist()]),
            r_error,
            g_error,
        )

    def _sliced_vector(self, vector: _Pair, slices: int) -> tuple[list[Array], float]:
        """For each slice of a matrix, the rows to multiply it by: the slices of the vector whose
        products with it are exact, and then the rest. Also the error of a whole product."""
        rest, low = vector
        unit = math.ldexp(1, math.frexp(abs(rest).max() + _UNDERFLOW)[1])
        heads: list[Array] = []
        factors = [rest[None]]
        for k in range(1, slices + 1):
            heads.append(_rounded_to(rest, unit * 2.0 ** (-k * self._bits)))
            rest, low = _two_sum(rest - heads[-1], low)
            factors.append(np.array([*heads, rest]))
        # Only the last level is rounded: slices + 1 inner products of terms below this size.
        n, term = len(rest), unit * 2.0 ** (-slices * self._bits)
        return factors[::-1], (n + slices + 2) * _U * (slices + 1) * n * term


def _sliced_matrix(rest: Array, bits: int, slices: int) -> list[Array]:
    """Entries below 1 as slices of so many bits each, and what is left."""
    parts = []
    for k in range(1, slices + 1):
        parts.append(_rounded_to(rest, 2.0 ** (-k * bits)))
        rest = np.subtract(rest, parts[-1], out=rest if k > 1 else None)
    return [*parts, rest]


def _levels(factors: list[Array], parts: list[Array]) -> Array:
    """Rows that sum to a vector times a matrix. Slices are short enough for BLAS to add up the
    products of one level without rounding, in any order."""
    levels = factors[0] @ parts[0]
    for k in range(1, len(parts)):
        levels[k:] += factors[k] @ parts[k]
    return np.asarray(levels)


def _rounded_to(x: Array, grid: float) -> Array:
    shifted = x + 1.5 * 2**52 * grid
    shifted -= 1.5 * 2**52 * grid
    return shifted


def _two_sum(a: Array, b: Array) -> _Pair:
    """a + b rounded, and exactly what that lost (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(x: Array) -> _Pair:
    """Two parts of 26 bits, so that their products are exact (Veltkamp)."""
    spread = x * (2**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _whitening(A: Array, penalties: Array, rounds: int) -> tuple[Array, float] | None:
    """W, and a bound below 1/4 on norm(Q'Q - I), where Q is A stacked on √penalties, times W.

    W inverts the Cholesky factor of A'A. If squaring the condition number cost too much, the same
    is done again to Q, which is better conditioned. A small shift keeps the factor from failing.
    """
    (m, n), W = A.shape, None
    gram = A.T @ A + np.diag(penalties)
    norms, shift = np.sqrt(gram.diagonal()), 4 * (math.sqrt(m) + n) * _U
    for _ in range(rounds):
        try:
            factor = np.linalg.cholesky(gram + np.diag(shift * gram.diagonal()))
        except np.linalg.LinAlgError:
            return None
        first, inverse = W is None, _lower_inverse(factor).T
        W = inverse if W is None else W @ inverse
        # Errors of u norms[i] norms[j] in the Gram matrix reach Q'Q as u growth².
        growth = float(np.linalg.norm(norms @ abs(W)))
        if first and (defect := (shift + (m + 4 * n) * _U) * growth**2) < 1 / 4:
            return W, defect
        if rounds == 1 or growth > 2.0**40:
            return None
        Q = A @ W
        gram = Q.T @ Q + (W.T * penalties @ W if penalties.any() else 0)
        defect = float(np.linalg.norm(gram - np.eye(n))) + 3 * n * _U * (growth + m)
        if defect < 1 / 4:
            return W, defect
    return None


def _lower_inverse(L: Array) -> Array:
    """By halves, in a third of the operations that a general inverse takes."""
    if len(L) <= 64:
        return np.linalg.inv(L.T).T  # an upper triangle needs no pivoting
    half, inverse = len(L) // 2, np.zeros_like(L)
    inverse[:half, :half] = first = _lower_inverse(L[:half, :half])
    inverse[half:, half:] = second = _lower_inverse(L[half:, half:])
    inverse[half:, :half] = -second @ (L[half:, :half] @ first)
    return inverse
