"""Linear Gaussian factor models: factor analysis and probabilistic PCA."""

import sympy as sp

from spec.claim import Claim, Status, Steps, claim
from spec.steps import Derived, Equal, Every, Let, Refute

d, k = sp.symbols("d k", integer=True, positive=True)
W = sp.MatrixSymbol("W", d, k)
Psi = sp.MatrixSymbol("Psi", d, d)
x = sp.MatrixSymbol("x", d, 1)

COVARIANCE = W * W.T + Psi
POSTERIOR_MEAN = W.T * COVARIANCE.I * x
POSTERIOR_COVARIANCE = sp.Identity(k) - W.T * COVARIANCE.I * W


@claim(
    "factor.linear-model",
    "If x = Wh + b + noise, then log E exp(t'x) = t'b + t'(WW' + Ψ)t/2 for every t. That is the"
    " cumulant generating function of N(b, WW' + Ψ).",
    Status.PROVED,
    hypotheses=("h ~ N(0, I), and the noise is N(0, Ψ) with Ψ diagonal, independent of h.",),
)
def linear_model() -> Steps:
    a, z = sp.symbols("a z", real=True)
    b, t, e = (sp.MatrixSymbol(name, d, 1) for name in "bte")
    h, S = sp.MatrixSymbol("h", k, 1), sp.MatrixSymbol("S", d, d)
    yield Equal(
        "Write the noise as Se, with SS' = Ψ. Then t'x is t'b plus a weighted sum of the"
        " independent standard normal entries of h and e.",
        t.T * (W * h + b + S * e),
        t.T * b + sp.Transpose(W.T * t) * h + sp.Transpose(S.T * t) * e,
    )
    yield Equal(
        "For one such entry z with weight a, complete the square in exp(az) times its density.",
        a * z - z**2 / 2,
        a**2 / 2 - (z - a) ** 2 / 2,
    )
    yield Equal(
        "The shifted density integrates to 1, so log E exp(az) = a²/2.",
        sp.Integral(sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi), (z, -sp.oo, sp.oo)),
        1,
    )
    yield Equal(
        "By independence these terms add, to half the sum of the squared weights.",
        t.T * b + (W.T * t).T * (W.T * t) / 2 + (S.T * t).T * (S.T * t) / 2,
        t.T * b + t.T * COVARIANCE.subs(Psi, S * S.T) * t / 2,
    )


posterior = Claim(
    "factor.linear-model-posterior",
    "With C = WW' + Ψ, the factors given x have mean W'C^-1 (x - b) and covariance I - W'C^-1 W.",
    hypotheses=("h ~ N(0, I), and the noise is N(0, Ψ) with Ψ positive, independent of h.",),
)


@claim(
    "factor.ppca-vs-fa",
    "Factor analysis has covariance WW' + Ψ for a diagonal Ψ, and probabilistic PCA is its case Ψ"
    " = σ²I. That case has d - k equal eigenvalues, which factor analysis need not have. Rescaling"
    " the features keeps a model within factor analysis. Shown for (d, k) = (2, 1), (3, 1) and (3,"
    " 2).",
    Status.PROVED_AT_SIZE,
    hypotheses=("Both have d features and k < d factors h ~ N(0, I).",),
)
def ppca_versus_factor_analysis() -> Steps:
    variance, s = sp.symbols("sigma^2 s", positive=True)
    repeated, rescaled = [], []
    for features, factors in ((2, 1), (3, 1), (3, 2)):
        loadings = sp.Matrix(features, factors, sp.symbols(f"w:{features * factors}"))
        noise, D = (sp.diag(*sp.symbols(f"{name}:{features}")) for name in ("psi", "c"))
        isotropic = loadings * loadings.T + variance * sp.eye(features)
        repeated.append(
            Equal(
                f"d = {features}, k = {factors}",
                (isotropic - (variance + s) * sp.eye(features)).det(method="berkowitz"),
                (-s) ** (features - factors)
                * (loadings.T * loadings - s * sp.eye(factors)).det(method="berkowitz"),
            )
        )
        rescaled.append(
            Derived(
                f"d = {features}, k = {factors}",
                "covariance of Dx",
                D * (loadings * loadings.T + noise) * D,
                (D * loadings) * (D * loadings).T + D**2 * noise,
            )
        )
    yield Every(
        "For (d, k) = (2, 1), (3, 1) and (3, 2), det(WW' + σ²I - (σ² + s)I) is"
        " (-s)^(d - k) det(W'W - sI), so σ² is an eigenvalue d - k times.",
        repeated,
    )
    yield Every("At those sizes, a diagonal D turns (W, Ψ) into (DW, D²Ψ).", rescaled)
    example = sp.diag(1, 0, 0) + sp.diag(3, 2, 1)
    yield Let("Take W = (1, 0, 0)' and Ψ = diag(3, 2, 1).", "WW' + Ψ", example)
    most = max(example.eigenvals().values())
    yield Refute(Derived("It has a double eigenvalue.", "multiplicity", most, 2))


maximum_likelihood = Claim(
    "pca.maximum-likelihood",
    "Probabilistic PCA's likelihood is greatest where σ² is the mean of the d - k smallest"
    " eigenvalues λ of the covariance, and the loadings are the k leading eigenvectors times"
    " √(λ - σ²). They span the principal subspace.",
    hypotheses=(
        "The covariance has divisor n and rank above k.",
        "Eigenvalue k exceeds eigenvalue k + 1. The loadings are unique only up to a rotation.",
    ),
)
