"""Recurrent networks: products of Jacobians, and why gradients vanish or explode."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp

from spec.arithmetic import Arithmetic, Array
from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.sampling import expected_polynomial
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import column, matrix


def states(
    m: Arithmetic,
    unit: Callable[..., Array],
    W: Array,
    U: Array,
    b: Array,
    initial: Array,
    inputs: Array,
) -> list[Array]:
    """s_1 to s_T, where s_t = unit(W s_(t-1) + U x_t + b). Vectors are rows here."""
    path = [initial]
    for x in inputs:
        path.append(unit(m, path[-1] @ W.T + x @ U.T + b))
    return path[1:]


def _unknown_map(name: str, size: int) -> Callable[..., Any]:
    """An arbitrary smooth map into `size` dimensions; partial k of entry i is named name_i,k."""

    def entry(i: int) -> Any:
        def partial(self: Any, k: int) -> Any:
            return sp.Function(f"{name}_{i},{k}")(*self.args)

        return type(f"{name}_{i}", (sp.Function,), {"fdiff": partial})

    entries = [entry(i + 1) for i in range(size)]
    return lambda *arguments: sp.Matrix([f(*arguments) for f in entries])


def _jacobian_at(f: Callable[..., Any], point: Sequence[Any]) -> Any:
    """The Jacobian of f in all its arguments, found first and then taken at the point."""
    u = sp.symbols(f"u:{len(point)}")
    return f(*u).jacobian(u).xreplace(dict(zip(u, point, strict=True)))


def _agree(reason: str, name: str, found: Any, stated: Any) -> Derived:
    """Show only the difference, as both sides are long. A function's value at each distinct point
    becomes one symbol, which makes expanding cheap."""
    difference = found - stated
    values = {value: sp.Dummy() for value in difference.atoms(sp.core.function.AppliedUndef)}
    return Derived(reason, name, difference.xreplace(values).expand(), sp.zeros(*stated.shape))


@claim(
    "recurrent.jacobian-product",
    "The Jacobian of f_T∘...∘f_1 is J_T...J_1, where J_t is the Jacobian of f_t at the output of"
    " the maps before it. Shown for maps through the dimensions (1, 1, 1, 1), (2, 3, 1) and (2, 2,"
    " 2, 2).",
    Status.PROVED_AT_SIZE,
    hypotheses=("The maps are differentiable.",),
    pitfalls=("P11",),
)
def jacobian_product() -> Steps:
    for sizes in (1, 1, 1, 1), (2, 3, 1), (2, 2, 2, 2):
        x = sp.Matrix(sp.symbols(f"x:{sizes[0]}"))
        value, product = x, sp.eye(sizes[0])
        for t, size in enumerate(sizes[1:], 1):
            f = _unknown_map(f"f{t}", size)
            value, product = f(*value), _jacobian_at(f, value) * product
        yield _agree(
            f"Differentiate a composition of unknown maps through the dimensions {sizes}.",
            "Jacobian - J_T...J_1",
            value.jacobian(x),
            product,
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
    total = sp.expand_log(sp.log(sp.prod(factors)))
    total = total.xreplace(dict(zip(map(sp.log, factors), logs, strict=True)))
    sample, moments = [(log,) for log in logs], {(1,): mu, (2,): mu**2 + sigma**2}

    def expectation(polynomial: Any) -> Any:
        return sp.expand(expected_polynomial(polynomial, sample, moments))

    mean = expectation(total)
    return mean, sp.sqrt(expectation((total - mean) ** 2))


@claim(
    "recurrent.random-product",
    "If T factors have log-magnitudes with mean μ and variance σ², the log-magnitude of their"
    " product has mean Tμ and standard deviation σ√T. Shown for T up to 6.",
    Status.PROVED_AT_SIZE,
    hypotheses=("The factors are independent.",),
    pitfalls=("P12",),
)
def random_product() -> Steps:
    yield Every(
        "The log of the product is the sum of the logs. Expand it and its square, and take means.",
        (
            Derived(
                "",
                f"(mean, deviation) for T = {steps}",
                log_product_moments(steps),
                (steps * mu, sigma * sp.sqrt(steps)),
            )
            for steps in range(1, 7)
        ),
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
    "The step s_t = act(W s_(t-1) + v) has the Jacobian diag(act'(W s_(t-1) + v)) W. Shown for up"
    " to 3 units.",
    Status.PROVED_AT_SIZE,
    hypotheses=("act is differentiable and elementwise, and v does not depend on the state.",),
)
def step_jacobian() -> Steps:
    slope = sp.Function("act'")
    act = type("act", (sp.Function,), {"fdiff": lambda self, _: slope(*self.args)})
    for n in 1, 2, 3:
        W, s, v = matrix("W", n, n), column("s", n), column("v", n)
        a = W * s + v
        yield Derived(
            f"Differentiate each entry, for {n} unit(s).",
            "J - diag(act') W",
            a.applyfunc(act).jacobian(s) - sp.diag(*a.applyfunc(slope)) * W,
            sp.zeros(n),
        )


theta = sp.Symbol("θ")


def _unrolled(size: int, steps: int) -> tuple[list[Any], list[Any], list[Any]]:
    """For an unknown F(s, θ, x): s_0 to s_T, and each step's partials in the state and in θ."""
    F = _unknown_map("F", size)
    path, in_state, in_theta = [sp.Matrix(sp.symbols(f"s:{size}"))], [], []
    for x in sp.symbols(f"x:{steps}"):
        partials = _jacobian_at(F, [*path[-1], theta, x])
        in_state.append(partials[:, :size])
        in_theta.append(partials[:, size])
        path.append(F(*path[-1], theta, x))
    return path, in_state, in_theta


def _latest_first(jacobians: Sequence[Any], size: int) -> Any:
    return sp.prod(reversed(jacobians), start=sp.eye(size))


@claim(
    "recurrent.state-jacobian",
    "∂s_T/∂s_t is the product of the T - t step Jacobians in between, with the latest on the"
    " left. Shown for 2 units and T - t up to 3.",
    Status.PROVED_AT_SIZE,
    hypotheses=("The step is differentiable.",),
)
def state_jacobian() -> Steps:
    path, jacobians, _ = _unrolled(2, 3)
    yield Every(
        "Unroll an unknown step from the state s_t, and differentiate in that state.",
        (
            _agree(
                "",
                f"∂s_(t+{lag})/∂s_t - product",
                path[lag].jacobian(path[0]),
                _latest_first(jacobians[:lag], 2),
            )
            for lag in (1, 2, 3)
        ),
    )
    A, B = sp.Matrix([[1, 1], [0, 1]]), sp.Matrix([[1, 0], [1, 1]])
    found = (B * (A * path[0])).jacobian(path[0])
    yield Refute(
        Derived("With linear steps A and then B, the order AB will do.", "J", found, A * B)
    )


@claim(
    "recurrent.bptt",
    "For states s_t = F(s_(t-1), x_t; θ) and a loss L of the last output g(s_T), dL/dθ is the sum"
    " over t ≤ T of (∂L/∂s_T)(∂s_T/∂s_t) times the direct partial of F in θ at step t. Shown for"
    " one component of θ, with 1 unit over 4 steps and 2 units over 1 and 2 steps.",
    Status.PROVED_AT_SIZE,
    hypotheses=("F, g and L are differentiable, and θ enters only through F.",),
)
def bptt() -> Steps:
    loss = _unknown_map("L", 1)
    for size, steps in (1, 4), (2, 1), (2, 2):
        path, jacobians, direct = _unrolled(size, steps)
        terms = [_latest_first(jacobians[t + 1 :], size) * direct[t] for t in range(steps)]
        by_rule = _jacobian_at(loss, path[-1]) * sum(terms, sp.zeros(size, 1))
        yield _agree(
            f"Differentiate the unrolled loss, for {size} unit(s) and {steps} step(s).",
            "dL/dθ - sum",
            loss(*path[-1]).diff(theta),
            by_rule,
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
