"""Penalties on a code: sparsity, priors and contraction."""

from typing import Any

import sympy as sp
from sympy.stats import Laplace, StudentT, density

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import CAUCHY_SCHWARZ, MEAN_VALUE
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, every, i, j, k, m, total

h, t = sp.symbols("h t", real=True)
alpha = sp.Symbol("alpha", positive=True)

STUDENT_T_PENALTY = sp.log(1 + alpha**2 * h**2)
KL_PENALTY = -t * sp.log(h) - (1 - t) * sp.log(1 - h)


def _student_t_nll(z: sp.Expr, degrees_of_freedom: int) -> sp.Expr:
    return -sp.log(density(StudentT("z", degrees_of_freedom))(z).rewrite(sp.gamma))


@claim(
    "autoencoder.student-t",
    "Each term of the penalty Σ log(1 + α²h_i²) is the negative log-density of αh_i under Student's"
    " t with one degree of freedom, less log π.",
    Status.PROVED,
    pitfalls=("P43",),
)
def student_t() -> Steps:
    yield Equal(
        "Take -log of the density at αh.",
        _student_t_nll(alpha * h, 1),
        STUDENT_T_PENALTY + sp.log(sp.pi),
    )


@claim(
    "autoencoder.kl-penalty",
    "Each term -t log h - (1 - t) log(1 - h) of the sparsity penalty is the divergence"
    " KL(Bernoulli(t), Bernoulli(h)) plus the entropy of t, and is least at h = t alone.",
    Status.PROVED,
    hypotheses=("h and t lie strictly between 0 and 1.",),
    pitfalls=("P43",),
)
def kl_penalty() -> Steps:
    a, b, gap = sp.symbols("a b delta", positive=True)
    divergence = t * sp.log(t / h) + (1 - t) * sp.log((1 - t) / (1 - h))
    odds = {h: a / (1 + a), t: b / (1 + b)}
    left_over = sp.log(1 + b) - b / (1 + b) * sp.log(b)

    def in_odds(expression: sp.Expr) -> sp.Expr:
        return expression.subs(odds).replace(sp.log, lambda x: sp.log(sp.factor(x)))

    yield Let("The divergence between the Bernoulli distributions.", "KL", divergence)
    yield Derived(
        "Subtract it from the penalty, with h = a/(1 + a) and t = b/(1 + b) for positive odds."
        " What is left does not depend on h.",
        "penalty - KL",
        in_odds(KL_PENALTY - divergence),
        left_over,
    )
    entropy = -t * sp.log(t) - (1 - t) * sp.log(1 - t)
    yield Derived("It is the entropy of t.", "H(t)", in_odds(entropy), left_over)
    slope = (h - t) / (h * (1 - h))
    yield Equal("Differentiate.", sp.Derivative(KL_PENALTY, h), slope)
    above = sp.factor(slope.subs(odds).subs(a, b + gap))
    below = sp.factor(slope.subs(odds).subs(b, a + gap))
    yield Below("Where a = b + δ, so h > t, the penalty rises.", 0, above, lemma=MEAN_VALUE)
    yield Below("Where b = a + δ, so h < t, it falls.", below, 0, lemma=MEAN_VALUE)


@pitfall(
    "P43",
    "The penalty -t log h - (1 - t) log(1 - h) is a KL divergence, and log(1 + α²h²) comes from any"
    " Student-t prior.",
    "The first is a cross-entropy, and the second needs exactly one degree of freedom.",
)
def misnamed_penalties() -> Steps:
    at_target = KL_PENALTY.subs({h: sp.Rational(1, 20), t: sp.Rational(1, 20)})
    yield Refute(Derived("At h = t = 1/20, a divergence is zero.", "penalty", at_target, 0))
    rise = {nu: _student_t_nll(sp.S.One, nu) - _student_t_nll(sp.S.Zero, nu) for nu in (1, 3)}
    penalty = STUDENT_T_PENALTY.subs({alpha: 1, h: 1})
    yield Derived(
        "From αh = 0 to 1, -log P rises by the penalty if ν = 1.", "rise", rise[1], penalty
    )
    yield Refute(Derived("It does so if ν = 3.", "rise", sp.simplify(rise[3]), penalty))


@claim(
    "autoencoder.code-prior",
    "Adding -log P(h) to a loss moves its minimizer to a code that is at least as probable. For a"
    " Laplace prior, the added term is an L1 penalty plus a constant.",
    Status.PROVED,
    hypotheses=("Both minima are attained, at codes of positive prior density.",),
    pitfalls=("P22",),
)
def code_prior() -> Steps:
    loss, cost = sp.symbols("L_0 C_1", real=True)
    more_loss, more_cost = sp.symbols("a b", nonnegative=True)
    yield Let("Let h_0 minimize the loss L. Then for some a ≥ 0,", "L(h_1)", loss + more_loss)
    yield Let("Let h_1 minimize C = L - log P. Then for some b ≥ 0,", "C(h_0)", cost + more_cost)
    yield AtMost(
        "Since log P = L - C, log P(h_0) ≤ log P(h_1).",
        loss - (cost + more_cost),
        loss + more_loss - cost,
    )
    rate = sp.Symbol("lambda", positive=True)
    yield Equal(
        "Take -log of the Laplace density with rate λ.",
        -sp.log(density(Laplace("h", 0, 1 / rate))(h)),
        rate * abs(h) + sp.log(2 / rate),
    )


def _minimizer(cost: sp.Expr) -> sp.Expr:
    """Of a cost that is a convex quadratic in h on each side of zero."""
    sides = (sp.solve(cost.subs(abs(h), sign * h).diff(h), h)[0] for sign in (1, -1))
    return min([sp.S.Zero, *sides], key=lambda candidate: cost.subs(h, candidate))


@pitfall("P22", "A prior on the code enters the cost as log P(h).", "It enters as -log P(h).")
def sign_of_the_prior() -> Steps:
    loss, log_prior = (1 - h) ** 2, -abs(h)
    yield Let("Take this loss, which is least at h = 1.", "L", loss)
    yield Let("Take a Laplace prior. Up to a constant,", "log P", log_prior)
    right, tempting = _minimizer(loss - log_prior), _minimizer(loss + log_prior)
    yield Derived("L - log P shrinks the code.", "argmin", right, sp.Rational(1, 2))
    yield Refute(AtMost("The minimizer of L + log P is at most 1, too.", tempting, 1))


@claim(
    "autoencoder.contractive",
    "The contractive penalty, the squared Frobenius norm of J = ∂h/∂x, bounds how fast the code"
    " moves: norm(Jv)² ≤ penalty × norm(v)². For h = sigmoid(Wx + c) it is Σ_i h_i²(1 - h_i)² Σ_k"
    " W_ik², so a saturated unit adds nothing to it.",
    Status.PROVED,
    hypotheses=("The encoder is differentiable at x.",),
)
def contractive() -> Steps:
    J, v, W, x = map(array, "JvWx")

    def moved(unit: Any) -> Any:
        return total(J[unit, k] * v[k], k) ** 2

    def allowed(unit: Any) -> Any:
        return total(J[unit, k] ** 2, k) * total(v[j] ** 2, j)

    yield AtMost(
        "Each unit's movement is bounded by its own gradient. Add up the units.",
        total(moved(i), i, m),
        total(total(J[i, k] ** 2, k), i, m) * total(v[j] ** 2, j),
        given=moved(every) <= allowed(every),
        lemma=CAUCHY_SCHWARZ,
    )
    unit = 1 / (1 + sp.exp(-total(W[j] * x[j], j) - t))
    yield Let("Take one sigmoid unit, with its row W and its bias t.", "h", unit)
    yield Equal(
        "Add up its squared derivatives.",
        total(sp.Derivative(unit, x[k]) ** 2, k),
        (unit * (1 - unit)) ** 2 * total(W[k] ** 2, k),
    )
    size = sp.Symbol("S", nonnegative=True)
    yield Every(
        "With S = Σ W_k², that vanishes as h nears 0 or 1.",
        (Equal("", sp.Limit((h * (1 - h)) ** 2 * size, h, end), 0) for end in (0, 1)),
    )
