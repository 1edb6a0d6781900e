"""Recurrent networks: products of Jacobians, and why gradients vanish or explode."""

from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from spec.arithmetic import Arithmetic, Array
from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.lemmas import OPERATOR_NORM
from spec.sampling import expected_polynomial
from spec.steps import AtMost, Below, Derived, Equal, Let, Refute
from spec.symbols import array, column, i, j, k, m, n, same, total


def states(
    m: Arithmetic,
    unit: Callable[..., Array],
    W: Array,
    U: Array,
    b: Array,
    initial: Array,
    inputs: Iterable[Array],
) -> list[Array]:
    """s_1 to s_T, where s_t = unit(W s_(t-1) + U x_t + b). Vectors are rows here."""
    path = [initial]
    for x in inputs:
        path.append(unit(m, path[-1] @ W.T + x @ U.T + b))
    return path[1:]


@claim(
    "recurrent.jacobian-product",
    "The Jacobian of f_T∘...∘f_1 is J_T...J_1, where J_t is the Jacobian of f_t at the output of"
    " the maps before it.",
    Status.PROVED,
    hypotheses=(
        "Each map is differentiable: a step d changes it by Jd + e, where r = norm(e)/norm(d) tends"
        " to 0 with d.",
    ),
    pitfalls=("P11",),
)
def jacobian_product() -> Steps:
    first, second = sp.MatrixSymbol("J1", m, n), sp.MatrixSymbol("J2", k, m)
    d, e1, e2 = (sp.MatrixSymbol(name, size, 1) for name, size in (("d", n), ("e1", m), ("e2", k)))
    yield Let("A step d changes f_1 by this.", "c", first * d + e1)
    yield Equal(
        "That step changes f_2 by J_2 J_1 d and a remainder.",
        second * (first * d + e1) + e2 - second * first * d,
        second * e1 + e2,
    )
    K1, K2, r = sp.symbols("K1 K2 r", nonnegative=True)
    c, rest = sp.symbols("c rho", real=True)
    bound = K2 * r + r * (K1 + r)
    yield AtMost(
        "In units of norm(d), let c be the length of that step and ρ the remainder's. Let r be the"
        " larger of r_1 and r_2.",
        rest,
        bound,
        given=[c <= K1 + r, rest <= K2 * r + r * c],
        lemma=OPERATOR_NORM,
    )
    yield Equal(
        "With d, both c norm(d) and r vanish. So J_2 J_1 is the Jacobian, and induction on T does"
        " the rest.",
        sp.Limit(bound, r, 0),
        0,
    )


@pitfall(
    "P11",
    "The product for the Jacobian of a composition ends in the first map, f_1.",
    "It ends in the Jacobian of f_1.",
)
def missing_derivative() -> Steps:
    x, u = sp.symbols("x u")
    first, second = 3 * x, u**2
    yield Let("At x = 2, take", "(f_1, f_2)", (first, second))
    true = second.subs(u, first).diff(x).subs(x, 2)
    yield Derived("Differentiate the composition.", "derivative", true, 36)
    tempting = (second.diff(u).subs(u, first) * first).subs(x, 2)
    yield Refute(Derived("f_2' times f_1 gives the same.", "derivative", tempting, true))


T = sp.Symbol("T", integer=True, positive=True)


@claim(
    "recurrent.scalar-power",
    "As T grows, α^T tends to 0 when |α| < 1, and its magnitude tends to infinity when |α| > 1.",
    Status.PROVED,
    hypotheses=("α is real.",),
    pitfalls=("P33",),
)
def scalar_power() -> Steps:
    size, r = sp.symbols("a r", positive=True)
    yield Derived(
        "The sign of α = ±a does not affect the magnitude, and α = 0 gives 0.",
        "|α^T| for α = a, -a and 0",
        [sp.Abs(alpha**T) for alpha in (size, -size, 0)],
        [size**T, size**T, 0],
    )
    yield Equal("Below 1, a = exp(-r) with r > 0.", sp.Limit(sp.exp(-r) ** T, T, sp.oo), 0)
    yield Equal("Above 1, a = exp(r).", sp.Limit(sp.exp(r) ** T, T, sp.oo), sp.oo)


@pitfall("P33", "α^T vanishes whenever α < 1.", "It takes |α| < 1.")
def negative_factor() -> Steps:
    alpha = sp.Integer(-2)
    yield Below("Take α = -2.", alpha, 1)
    yield Refute(Below("Its tenth power is smaller than 1 in size.", abs(alpha**10), 1))


mu, sigma = sp.Symbol("μ", real=True), sp.Symbol("σ", positive=True)


def log_product_moments(steps: int) -> tuple[Any, Any]:
    """The mean and deviation of log|product|, from the first two moments of each factor's log."""
    factors, logs = sp.symbols(f"a:{steps}", positive=True), sp.symbols(f"l:{steps}")
    whole = sp.expand_log(sp.log(sp.prod(factors)))
    whole = whole.xreplace(dict(zip(map(sp.log, factors), logs, strict=True)))
    sample, moments = [(log,) for log in logs], {(1,): mu, (2,): mu**2 + sigma**2}

    def expectation(polynomial: Any) -> Any:
        return sp.expand(expected_polynomial(polynomial, sample, moments))

    mean = expectation(whole)
    return mean, sp.sqrt(expectation((whole - mean) ** 2))


@claim(
    "recurrent.random-product",
    "If T factors have log-magnitudes with mean μ and variance σ², the log-magnitude of their"
    " product has mean Tμ and standard deviation σ√T.",
    Status.PROVED,
    hypotheses=("The factors are independent.",),
    pitfalls=("P12",),
)
def random_product() -> Steps:
    a, logs = array("a", positive=True), array("l")
    yield Equal(
        "The log of the product of the magnitudes is the sum of their logs l_i.",
        sp.log(sp.Product(a[i], (i, 1, T))),
        total(sp.log(a[i]), i, T),
    )
    yield Equal("Take its mean term by term.", total(mu, i, T), T * mu)
    yield Equal(
        "Square its distance from that mean.",
        (total(logs[i], i, T) - T * mu) ** 2,
        total(total((logs[i] - mu) * (logs[j] - mu), j, T), i, T),
    )
    yield Equal(
        "By independence, a term has the mean σ² where i = j, and 0 elsewhere.",
        sp.sqrt(total(total(sigma**2 * same(i, j), j, T), i, T)),
        sigma * sp.sqrt(T),
    )


@pitfall(
    "P12",
    "The sum of the factors' logs grows like √T, and so their product grows like e^T.",
    "The log of the product is Tμ ± σ√T. Growth that is exponential in T needs μ > 0.",
)
def square_root_growth() -> Steps:
    mean, deviation = (v.subs({mu: 0, sigma: 1}) for v in log_product_moments(9))
    yield Derived("Take 9 factors with μ = 0 and σ = 1.", "deviation", deviation, 3)
    yield Refute(Derived("The log of the product is about T.", "mean", mean, 9))


matrix_product = Claim(
    "recurrent.matrix-product",
    "The powers of one matrix grow or vanish exponentially, as its spectral radius is above or"
    " below 1. A product of differing matrices depends on how they align, and its norm is at most"
    " the product of their norms.",
    pitfalls=("P13",),
)


@pitfall(
    "P13",
    "A product of matrices can explode only if their leading eigenvalues exceed 1.",
    "That holds for the powers of one matrix. For differing factors it takes norms to rule it out.",
)
def eigenvalues_bound_products() -> Steps:
    A = sp.Matrix([[0, 2], [0, 0]])
    yield Let("Alternate this matrix with its transpose.", "A", A)
    yield Derived(
        "Neither has an eigenvalue but 0.", "λ", [*A.eigenvals(), *A.T.eigenvals()], [0, 0]
    )
    yield Refute(AtMost("No entry of (AA')^10 exceeds 1.", max((A * A.T) ** 10), 1))


@claim(
    "recurrent.step-jacobian",
    "The step s_t = act(W s_(t-1) + v) has the Jacobian diag(act'(W s_(t-1) + v)) W.",
    Status.PROVED,
    hypotheses=("act is differentiable and elementwise, and v does not depend on the state.",),
)
def step_jacobian() -> Steps:
    (W, s, v), act, u = map(array, "Wsv"), sp.Function("act", real=True), sp.Symbol("u", real=True)
    arriving = total(W[i, j] * s[j], j) + v[i]
    yield Equal(
        "State k reaches unit i through one weight.", sp.Derivative(arriving, s[k]), W[i, k]
    )
    yield Equal(
        "The unit's slope then scales the whole of row i.",
        sp.Derivative(act(arriving), s[k]),
        sp.Subs(sp.Derivative(act(u), u), u, arriving) * W[i, k],
    )


@claim(
    "recurrent.state-jacobian",
    "∂s_T/∂s_t is the product of the T - t step Jacobians in between, with the latest on the left.",
    Status.PROVED,
    hypotheses=("The step is differentiable.",),
)
def state_jacobian() -> Steps:
    J, P = sp.MatrixSymbol("J", n, n), sp.MatrixSymbol("P", n, n)
    d, e, new = (sp.MatrixSymbol(name, n, 1) for name in ("d", "e1", "e2"))
    yield Equal(
        "Let a change d in s_t have become Pd + e_1, with P the product so far. One more step puts"
        " its J on the left. The remainder is negligible beside d, by recurrent.jacobian-product.",
        J * (P * d + e) + new,
        sp.MatMul(J, P, d) + sp.MatAdd(J * e, new),
    )
    (W, start), act, u = map(array, "Ws"), sp.Function("act", real=True), sp.Symbol("u", real=True)
    middle = sp.Symbol("l", integer=True, positive=True)

    def first(unit: Any) -> Any:
        return total(W[unit, j] * start[j], j)

    def slope(at: Any) -> Any:
        return sp.Subs(sp.Derivative(act(u), u), u, at)

    second = total(W[i, middle] * act(first(middle)), middle)
    yield Equal(
        "For two steps of s_t = act(W s_(t-1)), differentiating the nested expression agrees.",
        sp.Derivative(act(second), start[k]),
        total(slope(second) * W[i, m] * slope(first(m)) * W[m, k], m),
    )
    A, B, s = sp.Matrix([[1, 1], [0, 1]]), sp.Matrix([[1, 0], [1, 1]]), column("s", 2)
    found = (B * (A * s)).jacobian(s)
    yield Refute(
        Derived("With linear steps A and then B, the order AB will do.", "J", found, A * B)
    )


@claim(
    "recurrent.bptt",
    "For states s_t = F(s_(t-1), x_t; θ) and a loss L of the last output g(s_T), dL/dθ is the sum"
    " over t ≤ T of (∂L/∂s_T)(∂s_T/∂s_t) times the direct partial of F in θ at step t.",
    Status.PROVED,
    hypotheses=(
        "F, g and L are differentiable, and θ enters only through F.",
        "The chain rule holds, by recurrent.jacobian-product.",
    ),
)
def bptt() -> Steps:
    J, adjoint = sp.MatrixSymbol("J_t", n, n), sp.MatrixSymbol("lambda_t", n, 1)
    S, B = sp.MatrixSymbol("S", n, m), sp.MatrixSymbol("B_t", n, m)
    forward, backward = J * S + B, J.T * adjoint
    yield Let(
        "Let S = ds_(t-1)/dθ, with J_t and B_t the partials of F in the state and in θ.",
        "ds_t/dθ",
        forward,
    )
    yield Let(
        "Carry λ_T = ∂L/∂s_T backward, so that λ_t' = (∂L/∂s_T)(∂s_T/∂s_t).", "λ_(t-1)", backward
    )
    yield Equal(
        "Then each step raises c_t = λ_t' ds_t/dθ by b_t = λ_t' B_t.",
        adjoint.T * forward - backward.T * S,
        adjoint.T * B,
    )
    b, c, t = array("b"), array("c"), sp.Symbol("t", integer=True, nonnegative=True)
    yield Equal(
        "From c_0 = 0, induction adds these up. At the last step, c_T is dL/dθ.",
        c[t] + b[t + 1],
        total(b[i], i, t + 1),
        given=sp.Eq(c[t], total(b[i], i, t)),
    )


long_term = Claim(
    "recurrent.long-term",
    "If no step Jacobian has a norm above r < 1, a perturbation of the state shrinks at least as"
    " r^k in k steps, and so does the gradient at lag k: recent steps dominate it.",
    hypotheses=("For finite perturbations, the bound r holds at every state.",),
    pitfalls=("P14",),
)


@pitfall(
    "P14",
    "Step Jacobians with a determinant below 1 make the state contract and gradients vanish.",
    "That takes a norm below 1, or for a constant Jacobian a spectral radius below 1.",
)
def small_determinant() -> Steps:
    J = sp.diag(2, sp.Rational(1, 10))
    yield Let("Take this Jacobian at every step.", "J", J)
    yield Below("Its determinant is below 1.", J.det(), 1)
    yield Refute(AtMost("No entry of J^10 exceeds 1.", max(J**10), 1))
