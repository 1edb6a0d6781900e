"""How fast a Markov chain forgets: autocorrelation, thinning and mixing."""

import sympy as sp

from spec.chains.markov import SIZES, STOCHASTIC
from spec.claim import Claim, Status, Steps, claim
from spec.lemmas import SPECTRAL
from spec.steps import AtMost, Derived, Equal, Every, Let
from spec.symbols import column

a, b = sp.symbols("a b", positive=True)
k = sp.Symbol("k", integer=True, positive=True)

TWO_STATES = sp.ImmutableMatrix([[1 - a, b], [a, 1 - b]])
TWO_STATE_PI = sp.ImmutableMatrix([b, a]) / (a + b)
TWO_STATE_RATE = 1 - a - b

eps = sp.Symbol("epsilon", positive=True)
TWO_MODES = sp.ImmutableMatrix(4, 4, lambda i, j: (1 - eps if i // 2 == j // 2 else eps) / 2)


def reversible(n: int) -> tuple[sp.Matrix, sp.Matrix]:
    """The general reversible chain, from symmetric flows, and the square root of diag(π)."""
    root = sp.diag(*column("r", n, positive=True))
    flows = sp.Matrix(n, n, lambda i, j: sp.Symbol(f"w{min(i, j) + 1}{max(i, j) + 1}", real=True))
    return flows * root**-2, root


@claim(
    "markov.thinning",
    "Successive states can be correlated even at equilibrium. In a reversible chain with no"
    " negative eigenvalue, the autocorrelation of any function of the state does not rise with the"
    " lag, so keeping every k-th sample leaves neighbors no more correlated. Shown for 2, 3 and 4"
    " states.",
    Status.PROVED_AT_SIZE,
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
    chains = [reversible(n) for n in SIZES]
    yield Every(
        "For a reversible chain and R = diag(π)^(1/2), S = R^-1 T R is symmetric.",
        (Derived("", "S'", (R**-1 * T * R).T, R**-1 * T * R) for T, R in chains),
    )
    n = sp.Symbol("n", integer=True, positive=True)
    R, Q, L = (sp.MatrixSymbol(name, n, n) for name in ("R", "Q", "Lambda"))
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
    yield Equal(
        "From one lag to the next, each term of that sum falls by this much.",
        share**2 * lam**k - share**2 * lam ** (k + 1),
        share**2 * lam**k * (1 - lam),
    )
    lag, gap = sp.Symbol("k", integer=True, nonnegative=True), sp.Symbol("g", nonnegative=True)
    yield AtMost(
        "No eigenvalue of a stochastic matrix exceeds 1, so g = 1 - λ ≥ 0 and no term rises.",
        0,
        share**2 * lam**lag * gap,
    )


@claim(
    "markov.mixing",
    "In the general chain on two states, each step multiplies p - π by the second eigenvalue. In a"
    " chain on four states with two modes and a chance ε of crossing, a stay in one mode lasts 1/ε"
    " steps on average, and the distance from π shrinks by the second eigenvalue, 1 - 2ε, a step.",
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
        "A step from any p scales its difference from π.",
        "Tp - π",
        TWO_STATES * p - TWO_STATE_PI,
        TWO_STATE_RATE * (p - TWO_STATE_PI),
    )
    yield Let("Now let states 1 and 2 be one mode, and 3 and 4 another.", "T", TWO_MODES)
    yield Derived("Find its eigenvalues.", "λ", set(TWO_MODES.eigenvals()), {1, 1 - 2 * eps, 0})
    yield Derived(
        "Solve h = 1 + T_mode' h for the mean time to leave a mode.",
        "h",
        (sp.eye(2) - TWO_MODES[:2, :2].T).solve(sp.ones(2, 1)),
        sp.ones(2, 1) / eps,
    )
    free = column("p", 3)
    start, pi = free.col_join(sp.Matrix([1 - sum(free)])), sp.ones(4, 1) / 4
    after = TWO_MODES * start - pi
    excess = (1 - 2 * eps) * (2 * (free[0] + free[1]) - 1) * sp.Matrix([1, 1, -1, -1]) / 4
    yield Derived("One step from any p evens out each mode.", "Tp - π", after, excess)
    yield Derived(
        "Every further step scales what is left.",
        "T(Tp - π)",
        TWO_MODES * after,
        (1 - 2 * eps) * excess,
    )


MIXING_RATE = Claim(
    "markov.mixing-rate",
    "Let d(t) be the total-variation distance from π after t steps from the worst start, and λ the"
    " eigenvalue second largest in modulus. Then d(t) ≥ |λ|^t / 2, and for a reversible chain"
    " d(t) ≤ |λ|^t / (2 sqrt(min π)). So |λ| is the asymptotic rate.",
    hypotheses=(STOCHASTIC, "The chain is irreducible."),
    pitfalls=("P37",),
)
