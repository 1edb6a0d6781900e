"""Least squares with an L1 term or a sign constraint, by an active-set method.

Once it is known which weights are zero and what signs the others have, the minimizer solves a
linear system. The method admits one weight at a time, and drops any that would cross zero. The
objective falls at every step, so it ends after finitely many, and the zeros are exact.
"""

import numpy as np

from reference._arrays import Array

NOISE = 2.0**-49  # 16 roundings: a smaller relative amount is taken for zero


class _Basis:
    """An orthonormal basis Q = A[:, columns] W of the active columns.

    The ridge term counts as extra rows diag(sqrt(ridge)) below A. Their part of the basis is a
    multiple of W, so they are never formed.
    """

    def __init__(self, A: Array, ridge: Array) -> None:
        self._A, self._ridge = A, ridge
        self.columns = np.zeros(0, np.intp)
        self.Q, self.W = np.zeros((len(A), 0)), np.zeros((0, 0))

    def remainder(self, column: int) -> tuple[Array, Array, float]:
        """The part of a column outside the span, its coefficients, and its length."""
        q, w, ridge = self._A[:, column], np.zeros(len(self.W)), self._ridge[self.columns]
        for _ in range(2):  # a second Gram-Schmidt pass restores orthogonality
            along = q @ self.Q + (ridge * w) @ self.W
            q, w = q - self.Q @ along, w - self.W @ along
        return q, w, np.sqrt(q @ q + ridge @ w**2 + self._ridge[column])

    def add(self, column: int) -> None:
        q, w, length = self.remainder(column)
        self.Q = np.column_stack([self.Q, q / length])
        self.W = np.column_stack([np.pad(self.W, ((0, 1), (0, 0))), np.append(w, 1) / length])
        self.columns = np.append(self.columns, column)

    def remove(self, position: int) -> None:
        """Reflect the basis so that only its last vector uses this column, and drop that."""
        normal = self.W[position] / np.linalg.norm(self.W[position])
        normal[-1] += np.copysign(1, normal[-1])
        image = normal[:-1] / abs(normal[-1])
        self.Q = self.Q[:, :-1] - np.outer(self.Q @ normal, image)
        self.W = np.delete(self.W[:, :-1] - np.outer(self.W @ normal, image), position, axis=0)
        self.columns = np.delete(self.columns, position)


class ActiveSet:
    """Minimizes norm(Av - b)² + Σ ridge_j v_j² + 2 Σ thresholds_j |v_j|.

    Each norm(A_j)² + ridge_j should be near 1. The columns are uncertain by a relative `slack`.
    """

    def __init__(
        self,
        A: Array,
        b: Array,
        thresholds: Array,
        ridge: Array,
        *,
        nonnegative: bool = False,
        slack: float = 0.0,
    ) -> None:
        self._A, self._b, self._thresholds, self._ridge = A, b, thresholds, ridge
        self._nonnegative = nonnegative
        lengths = np.linalg.norm(A, axis=0)
        self._noise, self._slack = NOISE * np.linalg.norm(b) * lengths, slack * lengths
        self._v, self._signs = np.zeros(A.shape[1]), np.zeros(A.shape[1], np.int8)
        self._basis = _Basis(A, ridge)

    def solve(self) -> tuple[Array, Array]:
        """The minimizer v, and its residual b - Av."""
        # Updates of the basis gather rounding, so go on until a fresh one changes nothing.
        starts = set()
        while (start := self._signs.tobytes()) not in starts:
            starts.add(start)
            self._basis = _Basis(self._A, self._ridge)
            for column in np.flatnonzero(self._signs):
                self._basis.add(int(column))
            residual = self._descend()
        return self._refined(), residual

    def _descend(self) -> Array:
        visited = set()
        while True:
            residual = self._settle()
            pull = residual @ self._A
            excess = (pull if self._nonnegative else abs(pull)) - self._thresholds
            excess -= self._noise + self._slack * np.linalg.norm(residual)
            excess[self._basis.columns] = 0
            column, state = int(np.argmax(excess)), self._signs.tobytes()
            if excess[column] <= 0 or state in visited:  # only rounding can bring a state back
                return residual
            visited.add(state)
            self._admit(column, np.sign(pull[column]))

    def _settle(self) -> Array:
        """Move to the minimizer for the present signs, dropping weights that reach zero."""
        basis = self._basis
        while True:
            active = basis.columns
            v, signs = self._v[active], self._signs[active]
            along = self._b @ basis.Q - (self._thresholds[active] * signs) @ basis.W
            target = basis.W @ along
            crossing = target * signs <= self._noise[active]
            if not crossing.any():
                self._v[active] = target
                return np.asarray(self._b - basis.Q @ along)
            distance = np.maximum(abs(v) - target * signs, abs(v))
            fractions = np.divide(abs(v), distance, out=np.zeros_like(v), where=distance > 0)
            first = int(np.argmin(np.where(crossing, fractions, np.inf)))
            self._v[active] += fractions[first] * (target - v)
            self._drop(first)

    def _admit(self, column: int, sign: int) -> None:
        active = self._basis.columns
        _, w, length = self._basis.remainder(column)
        negligible = NOISE * (1 + abs(w).sum())
        if length <= negligible:
            # The column lies in the span: trade the others for it, at no change in the fit.
            shrinking = -sign * w * self._signs[active]
            candidates = np.flatnonzero(shrinking > negligible)
            if not candidates.size:
                return
            steps = abs(self._v[active[candidates]]) / shrinking[candidates]
            self._v[column] = sign * steps.min()
            self._v[active] += self._v[column] * w
            self._drop(candidates[np.argmin(steps)])
        self._signs[column] = sign
        self._basis.add(column)

    def _drop(self, position: int) -> None:
        column = self._basis.columns[position]
        self._v[column] = self._signs[column] = 0
        self._basis.remove(position)

    def _refined(self) -> Array:
        """One step of refinement, since multiplying by W is not backward stable."""
        active, Q, W = self._basis.columns, self._basis.Q, self._basis.W
        v = self._v.copy()
        penalties = self._thresholds[active] * self._signs[active] + self._ridge[active] * v[active]
        v[active] += W @ ((self._b - self._A @ v) @ Q - penalties @ W)
        return v if np.array_equal(np.sign(v), self._signs) else self._v
