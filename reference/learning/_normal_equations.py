"""The shortest minimizer of norm(Xw - y)² + penalty norm(w)², correctly rounded.

Where the fast solver cannot vouch for its answer, the normal equations are formed exactly.
"""

import numpy as np

from reference._arrays import Array
from reference._dyadic import Dyadic, inner_products
from reference._summation import column_exponents
from reference.learning._certified import CertifiedSolver
from reference.learning._rank import Basis, basis_of
from reference.learning._refinement import (
    Estimate,
    PositiveSystem,
    converged,
    settled,
    warn,
)


@np.errstate(under="ignore")
def minimizers(X: Array, Y: Array, penalty: float) -> Array:
    """A column of weights for each column of Y."""
    W, used = np.zeros((X.shape[1], Y.shape[1])), X[0] != 0
    used[~used] = X[:, ~used].any(axis=0)
    if used.any():
        X = X if used.all() else X[:, used]
        fast, exact = CertifiedSolver(X, penalty), _tall if len(X) >= X.shape[1] else _wide
        for target in np.flatnonzero(Y.any(axis=0)):
            w = fast.solve(Y[:, target])
            W[used, target] = exact(X, Y[:, target], penalty) if w is None else w
    return W


def _tall(X: Array, y: Array, penalty: float) -> Array:
    data = np.column_stack([X, y])
    if (w := _without_tiny_entries(data, penalty)) is not None:
        return w
    gram, moments = _normal_equations(data, penalty)
    system = PositiveSystem(gram)
    if not (penalty or system.well_conditioned) and (basis := basis_of(X, gram)):
        return _of_lower_rank(X, y, basis)
    return converged(lambda bits: _primal(system, moments, bits))


def _wide(X: Array, y: Array, penalty: float) -> Array:
    gram = _penalized(_gram_of_rows(X), penalty)
    system = PositiveSystem(gram)
    if not (penalty or system.well_conditioned) and (basis := basis_of(X, gram)):
        return _of_lower_rank(X, y, basis)
    return converged(lambda bits: _dual(system, X, Dyadic.of(y), bits))


def _without_tiny_entries(data: Array, penalty: float) -> Array | None:
    """The solution for data = [X y], if entries far below their column's largest cannot change it.

    Exact products cost the square of the range of exponents, which Gaussian features make vast.
    Scale the columns to norms near 1. Dropping entries moves each by η = 2 sqrt(m) 2^-bits at most,
    and so moves the solution x by at most 12 n^1.5 η norm(G^-1) max(norm(y), max |x|).
    """
    m, n = len(data), data.shape[1] - 1
    exponents = column_exponents(data)
    for bits in (128, 256):
        limit = np.ldexp(1.0, exponents - bits)
        tiny = (data < limit) & (data > -limit) & (data != 0)
        if not tiny.any():
            break
        gram, moments = _normal_equations(np.where(tiny, 0, data), penalty)
        system = PositiveSystem(gram, turns=3)
        if system.log_inverse_norm + np.log2(n) > 90:  # the rank may be in doubt
            break
        w, error = _primal(system, moments, bits)
        size = max(exponents[-1] + np.log2(m) / 2, np.max(w.magnitudes() + system.scales))
        moved = np.log2(24 * n**1.5 * m**0.5) - bits + system.log_inverse_norm + size
        if settled(w, np.maximum(error, moved - system.scales) + 1):
            return w.floats() + 0.0
    return None


def _normal_equations(data: Array, penalty: float) -> tuple[Dyadic, Dyadic]:
    """X'X + penalty I and X'y, for data = [X y]."""
    products = inner_products(data, data)
    return _penalized(products[:-1, :-1], penalty), products[:-1, -1]


def _penalized(gram: Dyadic, penalty: float) -> Dyadic:
    return gram + Dyadic.of(penalty * np.eye(len(gram.integers))) if penalty else gram


def _gram_of_rows(X: Array) -> Dyadic:
    transposed = np.ascontiguousarray(X.T)
    return inner_products(transposed, transposed)


def _primal(system: PositiveSystem, moments: Dyadic, bits: int) -> Estimate:
    """The w with (X'X + penalty I) w = X'y."""
    w, error = system.solve(moments, bits)
    return w, error - system.scales


def _dual(
    system: PositiveSystem, X: Array, y: Dyadic, bits: int, y_error: float = -np.inf
) -> Estimate:
    """w = X'z, where (XX' + penalty I) z = y. Row i of X is no longer than 2^scales[i]."""
    z, error = system.solve(y, bits, y_error)
    return inner_products(X, z[:, None])[:, 0], error + np.log2(len(X))


def _of_lower_rank(X: Array, y: Array, basis: Basis) -> Array:
    """Fit y with independent columns, then find the shortest w that gives the same fit on
    independent rows. Both problems have full rank."""
    gram, moments = _normal_equations(np.column_stack([X[:, basis.columns], y]), 0.0)
    fitting = PositiveSystem(gram)
    rows = X[basis.rows]
    shortest = PositiveSystem(_gram_of_rows(rows))
    core = Dyadic.of(rows[:, basis.columns])

    def estimate(bits: int) -> Estimate:
        weights, error = fitting.solve(moments, bits)
        return _dual(shortest, rows, core @ weights, bits, error + np.log2(len(rows)))

    w = converged(estimate)
    # Terms of Xw that dwarf y mean that rounding errors in X have been put to use in the fit.
    terms = np.frexp(w)[1] + column_exponents(X) - column_exponents(y)
    if not basis.exact and (not basis.clear or np.any(terms[w != 0] > 32)):
        warn_of_rank(len(rows))
    return w


def warn_of_rank(rank: int) -> None:
    warn(
        f"X is too ill conditioned for its rank to be clear; it was taken to be {rank}."
        " The result is not the exact solution: consider ridge, or fewer columns"
    )
