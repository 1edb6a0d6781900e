"""The range of floats, and how much a linear solve can magnify an error."""

from fractions import Fraction
from itertools import accumulate, product

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.optimization.quadratics import n, z
from spec.steps import AtMost, Derived, Equal, Every, Let, Refute
from spec.symbols import column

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
    " number σ_max/σ_min, and never by more. Shown for sizes 2, 3 and 4.",
    Status.PROVED_AT_SIZE,
    hypotheses=("A = UΣV' is invertible, with U and V orthogonal and Σ diagonal.",),
)
def error_amplification() -> Steps:
    U, V, S = (sp.MatrixSymbol(name, n, n) for name in "UVΣ")
    solution = (U * S * V.T).I * U * z
    yield Equal(
        "For an input Uz, which is as long as z, the solution's squared norm is Σ z_i²/σ_i².",
        solution.T * solution,
        z.T * S.T.I * S.I * z,
        given=sp.Q.orthogonal(U) & sp.Q.orthogonal(V),
    )
    bounds, attained = [], []
    for size in (4, 3, 2):
        entries, least = column("z", size), sp.Symbol("w", positive=True)
        weights = list(accumulate(sp.symbols(f"δ1:{size}", nonnegative=True), initial=least))
        squared = sum(w * entry**2 for w, entry in zip(weights, entries, strict=True))
        length = entries.dot(entries)
        bounds += [AtMost("", least * length, squared), AtMost("", squared, weights[-1] * length)]
        gains = [
            (squared / length).subs(zip(entries, sp.eye(size)[:, i], strict=True)) for i in (-1, 0)
        ]
        attained.append(Derived("", "magnification²", gains[0] / gains[1], weights[-1] / least))
    yield Every(
        "Write the 1/σ_i², in rising order, as w, w + δ1, and so on. The gain in length lies from"
        " 1/σ_max to 1/σ_min, and the magnification is the error's gain over the input's.",
        bounds,
    )
    yield Every("An input on the first axis and an error on the last attain it.", attained)
    A = sp.Matrix([[30, -4], [40, 3]]) / 5
    yield Let("For example, this has singular values 10 and 1.", "A", A)
    p, q, r, s = map(Fraction, A.inv())
    exact = [
        ((p * i + q * j) ** 2 + (r * i + s * j) ** 2) / (i * i + j * j)
        for i, j in product(range(-4, 5), repeat=2)
        if i or j
    ]
    yield Derived(
        "Enumerate the inputs and errors with integer entries from -4 to 4.",
        "the largest magnification²",
        max(exact) / min(exact),
        100,
    )
