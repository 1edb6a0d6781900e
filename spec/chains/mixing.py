"""How fast a Markov chain forgets: autocorrelation, thinning and mixing."""

import sympy as sp

from spec.chains.markov import STOCHASTIC
from spec.claim import Claim, Status, Steps, claim
from spec.lemmas import SPECTRAL
from spec.steps import AtMost, Derived, Equal, Let

a, b = sp.symbols("a b", positive=True)
k = sp.Symbol("k", integer=True, positive=True)

TWO_STATES = sp.ImmutableMatrix([[1 - a, b], [a, 1 - b]])
TWO_STATE_PI = sp.ImmutableMatrix([b, a]) / (a + b)
TWO_STATE_RATE = 1 - a - b

eps = sp.Symbol("epsilon", positive=True)
TWO_MODES = sp.ImmutableMatrix(4, 4, lambda i, j: (1 - eps if i // 2 == j // 2 else eps) / 2)


@claim(
    "markov.thinning",
    "Successive states can be correlated even at equilibrium. In a reversible chain with no"
    " negative eigenvalue, the autocorrelation of any function of the state does not rise with the"
    " lag, so keeping every k-th sample leaves neighbors no more correlated.",
    Status.PROVED,
    hypotheses=(STOCHASTIC, "π is positive, and reversible means that T[i, j] π_j = T[j, i] π_i."),
)
def thinning() -> Steps:
    f = sp.Matrix([0, 1]) - TWO_STATE_PI[1] * sp.ones(2, 1)
    weighted = sp.diag(*TWO_STATE_PI) * f
    yield Let("Take two states, at equilibrium.", "T", TWO_STATES)
    yield Derived(
        "Successive states are correlated unless a + b = 1.",
        "correlation",
        f.dot(TWO_STATES * weighted) / f.dot(weighted),
        TWO_STATE_RATE,
    )
    n = sp.Symbol("n", integer=True, positive=True)
    F, R, Q, L = (sp.MatrixSymbol(name, n, n) for name in ("F", "R", "Q", "Lambda"))
    S = sp.MatMul(R.I, F * R.I * R.I, R)
    yield Equal(
        "Let R = diag(π)^(1/2). Reversible means that the flows F = T R² are symmetric, and then"
        " so is S = R^-1 T R.",
        sp.Transpose(S),
        S,
        given=[sp.Q.symmetric(F), sp.Q.diagonal(R), sp.Q.invertible(R)],
    )
    power, g = sp.MatrixSymbol("Lambda^k", n, n), sp.MatrixSymbol("f", n, 1)
    V = R * Q
    yield Equal(
        "So S = QΛQ^-1 with Q orthogonal, and T = VΛV^-1 with V = RQ. By induction,"
        " T^k = VΛ^k V^-1.",
        sp.MatMul(V * L * V.I, V * power * V.I),
        V * L * power * V.I,
        lemma=SPECTRAL,
    )
    c = V.T * g
    yield Equal(
        "For centered f the covariance at lag k is f'T^k diag(π) f = c'Λ^k c, with c = V'f.",
        sp.MatMul(g.T, V * power * V.I, R * R.T, g),
        c.T * power * c,
        given=sp.Q.orthogonal(Q),
    )
    share, lam = sp.Symbol("c", real=True), sp.Symbol("lambda", nonnegative=True)
    yield AtMost(
        "No eigenvalue is negative, and by markov.perron-frobenius none exceeds 1. So from one lag"
        " to the next, no term of that sum rises.",
        share**2 * lam ** (k + 1),
        share**2 * lam**k,
        given=lam <= 1,
    )


@claim(
    "markov.mixing",
    "In the general chain on two states, each step multiplies p - π by the second eigenvalue. In a"
    " chain on four states with two modes and a chance ε of crossing, a stay in one mode lasts 1/ε"
    " steps on average. From the second step on, p - π shrinks by the second eigenvalue, 1 - 2ε, a"
    " step.",
    Status.PROVED_AT_SIZE,
    hypotheses=(STOCHASTIC, "0 < ε < 1/2."),
    pitfalls=("P37",),
)
def mixing() -> Steps:
    x = sp.Symbol("x", real=True)
    p = sp.Matrix([x, 1 - x])
    yield Let("Take two states.", "T", TWO_STATES)
    yield Derived("Find its eigenvalues.", "λ", set(TWO_STATES.eigenvals()), {1, TWO_STATE_RATE})
    yield Derived(
        "A step from p = (x, 1 - x) scales its difference from π = (b, a)/(a + b).",
        "Tp - π",
        TWO_STATES * p - TWO_STATE_PI,
        sp.MatMul(TWO_STATE_RATE * (x - TWO_STATE_PI[0]), sp.ImmutableMatrix([1, -1])),
    )
    yield Let(
        "Now take two modes of two states each. A step picks a mode with these chances, and then"
        " either of its states.",
        "modes",
        2 * TWO_MODES[::2, ::2],
    )
    yield Derived("Find its eigenvalues.", "λ", set(TWO_MODES.eigenvals()), {1, 1 - 2 * eps, 0})
    yield Derived(
        "Solve h = 1 + T_mode' h for the mean time to leave a mode.",
        "h",
        (sp.eye(2) - TWO_MODES[:2, :2].T).solve(sp.ones(2, 1)),
        sp.ones(2, 1) / eps,
    )
    mass, first, third = sp.symbols("m p1 p3", real=True)
    start = sp.Matrix([first, mass - first, third, 1 - mass - third])
    after, contrast = TWO_MODES * start - sp.ones(4, 1) / 4, sp.ImmutableMatrix([1, 1, -1, -1])
    size = (1 - 2 * eps) * (2 * mass - 1) / 4
    yield Derived(
        "From any p with the mass m in the first mode, one step evens out each mode.",
        "Tp - π",
        after,
        sp.MatMul(size, contrast),
    )
    yield Derived(
        "Every further step scales what is left, as this vector u is an eigenvector.",
        "Tu",
        TWO_MODES * contrast,
        sp.MatMul(1 - 2 * eps, contrast),
    )


MIXING_RATE = Claim(
    "markov.mixing-rate",
    "Let d(t) be the total-variation distance from π after t steps from the worst start, and λ the"
    " eigenvalue second largest in modulus. Then d(t) ≥ |λ|^t / 2, and for a reversible chain"
    " d(t) ≤ |λ|^t / (2 sqrt(min π)). So |λ| is the asymptotic rate.",
    hypotheses=(STOCHASTIC, "The chain is irreducible."),
    pitfalls=("P37",),
)
