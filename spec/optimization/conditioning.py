"""The range of floats, and how much a linear solve can magnify an error."""

from fractions import Fraction
from itertools import product

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.optimization.quadratics import n, z
from spec.steps import AtMost, Derived, Equal, Let, Refute
from spec.symbols import array, every, i, k, same, total

underflow_overflow = Claim(
    "numerics.underflow-overflow",
    "A float rounds a small enough magnitude to 0 and a large enough one to ±inf. Dividing by the"
    " first gives inf or NaN, and dividing two of the second gives NaN.",
)

condition_number = Claim(
    "numerics.condition-number",
    "In the 2-norm, the condition number norm(A) norm(A^-1) is the largest singular value over the"
    " smallest. For normal A, such as symmetric A, it is also max |λ| / min |λ|.",
    ("A is invertible.",),
    ("P24",),
)


@pitfall(
    "P24",
    "If a matrix has an eigendecomposition, its condition number is max |λ| / min |λ|.",
    "That holds for normal matrices. In general it is the ratio of the extreme singular values.",
)
def eigenvalues_understate() -> Steps:
    A = sp.Matrix([[1, 1000], [0, 2]])
    eigenvalues = sorted(A.eigenvals())
    yield Let("Take a matrix that is far from normal.", "A", A)
    yield Derived("Distinct eigenvalues make it diagonalizable.", "λ", eigenvalues, [1, 2])
    b, error = A * sp.Matrix([0, 1]), sp.Matrix([0, 1])
    magnified = (A.solve(error).norm() / A.solve(b).norm()) / (error.norm() / b.norm())
    yield Refute(
        AtMost(
            "Solving for b = (1000, 2) magnifies a relative error along (0, 1) by at most 2/1.",
            magnified,
            eigenvalues[-1] / eigenvalues[0],
        )
    )


@claim(
    "numerics.error-amplification",
    "Even in exact arithmetic, b -> A^-1 b can magnify a relative error in b by the condition"
    " number σ_max/σ_min, and never by more.",
    Status.PROVED,
    hypotheses=("A = UΣV' is invertible, with U and V orthogonal and Σ diagonal.",),
)
def error_amplification() -> Steps:
    U, V, S = (sp.MatrixSymbol(name, n, n) for name in "UVΣ")
    axis = sp.Symbol("i", integer=True)
    solution = (U * S * V.T).I * U * z
    yield Equal(
        "For an input Uz, which is as long as z, the solution's squared norm is Σ z_i²/σ_i².",
        solution.T * solution,
        sp.Sum(z[axis, 0] ** 2 / S[axis, axis] ** 2, (axis, 0, n - 1)),
        given=[sp.Q.orthogonal(U), sp.Q.orthogonal(V), sp.Q.diagonal(S), sp.Q.invertible(S)],
    )
    entries, w = array("z"), array("w", positive=True)
    least, most, gain, error_gain = sp.symbols("w_min w_max g_b g_e", positive=True)
    squared, length = total(w[i] * entries[i] ** 2), total(entries[i] ** 2)
    yield AtMost(
        "With w_i = 1/σ_i², the squared gain in length is at least w_min.",
        least * length,
        squared,
        given=least <= w[every],
    )
    yield AtMost("It is at most w_max.", squared, most * length, given=w[every] <= most)
    yield AtMost(
        "The squared magnification is the error's gain over the input's.",
        error_gain / gain,
        most / least,
        given=[least <= gain, error_gain <= most],
    )
    yield Equal(
        "On axis k the gain is w_k, so an input and an error on the extreme axes attain the bound.",
        total(w[i] * same(i, k) ** 2),
        w[k],
    )
    A = sp.Matrix([[30, -4], [40, 3]]) / 5
    yield Let("For example, this has singular values 10 and 1.", "A", A)
    p, q, r, s = map(Fraction, A.inv())
    exact = [
        ((p * a + q * b) ** 2 + (r * a + s * b) ** 2) / (a * a + b * b)
        for a, b in product(range(-4, 5), repeat=2)
        if a or b
    ]
    yield Derived(
        "Enumerate the inputs and errors with integer entries from -4 to 4.",
        "the largest magnification²",
        max(exact) / min(exact),
        100,
    )
