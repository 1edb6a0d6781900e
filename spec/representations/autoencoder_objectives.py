"""What auto-encoders minimize: likelihoods, the denoising error and the variational bound."""

from fractions import Fraction
from itertools import product
from typing import Any

import sympy as sp
from sympy.stats import Laplace, Normal, density

from spec.arithmetic import Arithmetic, Array
from spec.claim import Status, Steps, claim
from spec.steps import AtMost, Below, Derived, Equal, Let
from spec.symbols import array, i, j, total

CLEAN = {(0, 0): Fraction(1, 2), (1, 1): Fraction(1, 3), (1, 0): Fraction(1, 6)}
"""A distribution of inputs to denoise."""
Pair = tuple[int, ...]


def masked_joint() -> dict[Pair, dict[Pair, Fraction]]:
    """P(corrupted, clean) when each entry of a draw from `CLEAN` is zeroed with probability 1/2."""
    joint: dict[Pair, dict[Pair, Fraction]] = {}
    for (x, p), keep in product(CLEAN.items(), product((0, 1), repeat=2)):
        row = joint.setdefault((x[0] * keep[0], x[1] * keep[1]), {})
        row[x] = row.get(x, Fraction(0)) + p / 4
    return joint


def conditional_mean(row: dict[Pair, Fraction]) -> list[Fraction]:
    chance = sum(row.values(), Fraction(0))
    return [sum((p * x[i] for x, p in row.items()), Fraction(0)) / chance for i in range(2)]


@claim(
    "autoencoder.denoising",
    "For two bits that are each masked with probability 1/2, the reconstruction with the least"
    " squared error is E[x | corrupted x], and it does strictly better than the identity.",
    Status.ENUMERATED,
    hypotheses=("The bits are 00, 11 and 10 with probabilities 1/2, 1/3 and 1/6.",),
)
def denoising() -> Steps:
    r, joint = sp.symbols("r:2", real=True), masked_joint()
    risks = {
        seen: sum(p * ((r[0] - x[0]) ** 2 + (r[1] - x[1]) ** 2) for x, p in row.items())
        for seen, row in joint.items()
    }
    best = {seen: sp.solve([sp.diff(risk, v) for v in r], r) for seen, risk in risks.items()}
    yield Derived(
        "For each corrupted input, the expected error is a convex quadratic in the reconstruction."
        " Its stationary point is the conditional mean.",
        "r",
        {seen: [solution[v] for v in r] for seen, solution in best.items()},
        {seen: conditional_mean(row) for seen, row in joint.items()},
    )
    yield Below(
        "Sum the errors of this reconstruction, and of the identity.",
        sum(sp.sympify(risk).subs(best[seen]) for seen, risk in risks.items()),
        sum(sp.sympify(risk).subs(zip(r, seen, strict=True)) for seen, risk in risks.items()),
    )


@claim(
    "autoencoder.denoising-optimum",
    "Given the corrupted input, a reconstruction r of an entry x has expected squared error"
    " Var x + (r - E x)². So the conditional mean is the only optimum.",
    Status.PROVED,
    hypotheses=("Given the corrupted input, x has a finite second moment.",),
)
def denoising_optimum() -> Steps:
    x, r, mean, second = sp.symbols("x r E[x] E[x^2]", real=True)
    yield Equal(
        "Expand (r - x)², take the expectation of each power of x, and complete the square.",
        sp.expand((r - x) ** 2).subs(x**2, second).subs(x, mean),
        second - mean**2 + (r - mean) ** 2,
    )


def reconstruction_loss(m: Arithmetic, loss: str, r: Array, X: Array) -> Array:
    """The loss of each row. For "bernoulli", r holds the logits."""
    if loss == "squared":
        return m.sum((r - X) ** 2)
    if loss == "gaussian":
        return -m.sum(m.log(m.exp(-((X - r) ** 2) / 2) / m.sqrt(2 * m.pi)))
    return m.sum(X * m.log1p(m.exp(-r)) + (1 - X) * m.log1p(m.exp(r)))


@claim(
    "autoencoder.reconstruction-nll",
    "The loss -log P(x | h) is the squared error, up to scale and a constant, for a Gaussian"
    " decoder. It is the absolute error for a Laplace one, and the cross-entropy for a Bernoulli.",
    Status.PROVED,
    hypotheses=("The entries of x are independent given h, so their losses add.",),
)
def reconstruction_nll() -> Steps:
    x, r = sp.symbols("x r", real=True)
    scale, p = sp.symbols("sigma p", positive=True)
    q = sp.Symbol("(1 - p)", positive=True)
    yield Equal(
        "A Gaussian with mean r and a fixed deviation σ.",
        -sp.log(density(Normal("x", r, scale))(x)),
        (x - r) ** 2 / (2 * scale**2) + sp.log(2 * sp.pi * scale**2) / 2,
    )
    yield Equal(
        "A Laplace distribution with median r and a fixed scale σ.",
        -sp.log(density(Laplace("x", r, scale))(x)),
        abs(x - r) / scale + sp.log(2 * scale),
    )
    yield Equal(
        "A Bernoulli with mean p, for x = 0 or 1.",
        -sp.log(p**x * q ** (1 - x)),
        -x * sp.log(p) - (1 - x) * sp.log(q),
    )


@claim(
    "autoencoder.vae",
    "A variational auto-encoder maximizes E_Q log P(x | h) - KL(Q, prior). That is log P(x) less"
    " the divergence of Q from the posterior, so it is at most log P(x), and equal to it when Q is"
    " the posterior.",
    Status.PROVED,
    hypotheses=("The code has finitely many values, and every probability is positive.",),
)
def variational_bound() -> Steps:
    prior, fit, Q, R = (array(name, positive=True) for name in "plQR")
    evidence = total(prior[j] * fit[j], j)
    posterior = prior[i] * fit[i] / evidence

    def objective(law: Any) -> Any:
        return total(law * (sp.log(fit[i]) - sp.log(law / prior[i])))

    yield Let(
        "Code i has the prior p_i and gives x the probability l_i. Then P(x) is", "P", evidence
    )
    yield Equal(
        "The objective and the divergence from the posterior add up to log P(x).",
        objective(Q[i]) + total(Q[i] * sp.log(Q[i] / posterior)),
        sp.log(evidence),
        given=sp.Eq(total(Q[i]), 1),
    )
    yield AtMost(
        "A divergence is never negative, as the left side is 0 for two distributions.",
        total(Q[i] - R[i]),
        total(Q[i] * sp.log(Q[i] / R[i])),
    )
    yield Equal(
        "With the posterior for Q, nothing is lost.", objective(posterior), sp.log(evidence)
    )


mu, log_variance = sp.symbols("mu s", real=True)
GAUSSIAN_DIVERGENCE = (mu**2 + sp.exp(log_variance) - 1 - log_variance) / 2


@claim(
    "autoencoder.vae-gaussian",
    "Each entry of a Gaussian code contributes KL(N(μ, exp s), N(0, 1)) = (μ² + exp s - 1 - s)/2.",
    Status.PROVED,
)
def gaussian_divergence() -> Steps:
    z = sp.Symbol("z", real=True)
    h, deviation = mu + sp.exp(log_variance / 2) * z, sp.exp(log_variance / 2)
    ratio = (h**2 - z**2 - log_variance) / 2
    yield Equal(
        "Write h = μ + exp(s/2) z for a standard normal z, and take the log of the density ratio.",
        sp.log(density(Normal("h", mu, deviation))(h)) - sp.log(density(Normal("h", 0, 1))(h)),
        ratio,
    )
    yield Derived(
        "Take the expectation, with E z = 0 and E z² = 1.",
        "KL",
        sp.expand(ratio).subs(z**2, 1).subs(z, 0),
        GAUSSIAN_DIVERGENCE,
    )
