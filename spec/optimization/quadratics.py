"""Symbols and matrix algebra that the derivations about optimization share."""

from collections.abc import Mapping

import sympy as sp

n = sp.Symbol("n", integer=True, positive=True)
H, Q, Lambda = (sp.MatrixSymbol(name, n, n) for name in ("H", "Q", "Λ"))
d, g, x, x0, z = (sp.MatrixSymbol(name, n, 1) for name in ("d", "g", "x", "x0", "z"))
eps = sp.Symbol("eps", positive=True)

ZERO = sp.ZeroMatrix(n, 1)
SYMMETRIC = sp.Q.symmetric(H)
ORTHOGONAL = sp.Q.orthogonal(Q)
DIAGONALIZED = Q * Lambda * Q.T
"""H as the spectral lemma gives it, with its eigenvalues on the diagonal of Λ."""


def rise(d: sp.MatrixExpr, H: sp.MatrixExpr = H) -> sp.MatrixExpr:
    """How much the quadratic model changes over a step d, as a 1×1 matrix."""
    return g.T * d + d.T * H * d / 2


def as_number(value: sp.MatrixExpr) -> sp.MatrixExpr:
    """A 1×1 matrix, averaged with its transpose: SymPy does not know that the two are equal."""
    return (value + value.T) / 2


def in_scalars(value: sp.MatrixExpr, names: Mapping[sp.MatrixExpr, sp.Expr]) -> sp.Expr:
    """A 1×1 matrix, expanded, with each inner product replaced by its scalar from `names`."""
    expanded = value.doit().expand().doit()
    total = sp.Integer(0)
    for term in expanded.args if isinstance(expanded, sp.MatAdd) else [expanded]:
        coefficient, product = term.as_coeff_mmul()
        total += coefficient * names[product if product in names else product.T]
    return total


def zero_of(affine: sp.MatrixExpr, unknown: sp.MatrixSymbol) -> sp.MatrixExpr:
    """Solve A v + c = 0 for the vector v, which `solve` cannot do at symbolic sizes."""
    expanded = affine.doit().expand().doit()
    constant = expanded.subs(unknown, sp.ZeroMatrix(*unknown.shape)).doit()
    linear = (expanded - constant).doit().expand().doit()
    slope = linear.args[:-1]
    return (-sp.MatMul(*slope, sp.Identity(unknown.rows)).doit().I * constant).doit().expand()
