"""Gradients, Hessians and what they say about a function nearby.

SymPy takes no limit of an unknown function. So a fact that needs one is proved with a remainder r
that tends to 0, or else for polynomials, and tested beyond them in a claim of its own.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.lemmas import SPECTRAL, SQUARED_NORM, TAYLOR
from spec.optimization.quadratics import DIAGONALIZED, ORTHOGONAL, Lambda, Q, z
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, column, i, k, same, total

a, t, x, y = sp.symbols("a t x y", real=True)


def polynomial(point: sp.Matrix, degrees: range) -> sp.Expr:
    """Every monomial of these degrees, with a coefficient named after it: c12 for x1 x2."""
    return sp.Add(
        *(
            sp.Symbol("c" + "".join(str(i + 1) for i in term), real=True)
            * sp.Mul(*(point[i] for i in term))
            for degree in degrees
            for term in combinations_with_replacement(range(len(point)), degree)
        )
    )


def _at(expression: sp.Expr, point: sp.Matrix, values: sp.Matrix) -> sp.Expr:
    return expression.xreplace(dict(zip(point, values, strict=True)))


def _derivatives_at_zero(f: sp.Expr, point: sp.Matrix) -> tuple[sp.Expr, sp.Matrix, sp.Matrix]:
    gradient = f.diff(point)
    value, g, H = (_at(part, point, 0 * point) for part in (f, gradient, gradient.jacobian(point)))
    return value, g, H


first_order = Claim(
    "calculus.first-order",
    "With g the vector of partial derivatives, f(x + d) - f(x) - g'd vanishes faster than norm(d).",
    ("f is differentiable at x. It is not enough that the partial derivatives exist.",),
)


DIFFERENTIABLE = (
    "f is differentiable at x: f(x + d) - f(x) = g'd + r norm(d), where r tends to 0 with d."
)
r = sp.Symbol("r", real=True)


def _change(step: Callable[[Any], Any]) -> sp.Expr:
    """f(x + d) - f(x) by the definition of the gradient, for d given entry by entry."""
    return total(array("g")[i] * step(i)) + r * sp.sqrt(total(step(i) ** 2))


@claim(
    "calculus.directional-derivative",
    "The derivative of f(x + a u) at a = 0 is u'g.",
    Status.PROVED,
    hypotheses=(DIFFERENTIABLE,),
)
def directional_derivative() -> Steps:
    u, g, step = array("u"), array("g"), sp.Symbol("a", real=True, nonzero=True)
    length = sp.sqrt(total(u[i] ** 2))
    yield Let("The length of u.", "N", length)
    yield Equal(
        "Put d = a u and divide by a. The difference quotient is u'g, and a remainder.",
        _change(lambda index: step * u[index]) / step,
        total(u[i] * g[i]) + sp.sign(step) * r * length,
    )
    N = sp.Symbol("N", nonnegative=True)
    yield Equal(
        "As a tends to 0, so do d and r, and the remainder's size.", sp.Limit(abs(r) * N, r, 0), 0
    )


@claim(
    "calculus.critical-point",
    "At an interior local extremum, g = 0. Solving g = 0 finds the extrema without iterating, but"
    " finds saddles and higher local minima along with them.",
    Status.PROVED,
    hypotheses=(DIFFERENTIABLE,),
)
def critical_point() -> Steps:
    g, N = array("g"), sp.Symbol("N", positive=True)
    length = sp.sqrt(total(g[i] ** 2))

    def along(step: Any, size: Any) -> sp.Expr:
        return step * size**2 + abs(step) * r * size

    yield Let("If g ≠ 0, its length is positive.", "N", length)
    yield Equal(
        "Step along g, by d = a g.",
        _change(lambda index: a * g[index]),
        along(a, length),
        lemma=SQUARED_NORM,
    )
    near = [r > -N, r < N]
    yield Below(
        "For short steps |r| < N, so f is higher just ahead.", 0, along(a, N), given=[a > 0, *near]
    )
    yield Below(
        "It is lower just behind, so x is no extremum.", along(a, N), 0, given=[a < 0, *near]
    )
    f = x**4 / 4 - x**3 / 3 - x**2 + y**2 / 2
    yield Let("Take two wells with a pass between them.", "f", f)
    points = sorted(sp.solve([f.diff(x), f.diff(y)], [x, y]))
    places = [{x: across, y: along} for across, along in points]
    yield Derived("Solve g = 0.", "(x, y)", points, [(-1, 0), (0, 0), (2, 0)])
    yield Derived(
        "The middle one is a saddle, and the others are minima.",
        "the Hessians' eigenvalues",
        [sorted(sp.hessian(f, (x, y)).subs(place).eigenvals()) for place in places],
        [[1, 3], [-2, 1], [1, 6]],
    )
    yield Below("The left minimum is not the lowest.", f.subs(places[2]), f.subs(places[0]))


@claim(
    "calculus.hessian",
    "For every polynomial of degree at most 4 in 2 or 3 variables, the matrix of second partial"
    " derivatives is the Jacobian of the gradient, and is symmetric.",
    Status.PROVED_AT_SIZE,
    pitfalls=("P25",),
)
def hessian() -> Steps:
    jacobians, symmetries = [], []
    for size in (3, 2):
        point = column("x", size)
        f = polynomial(point, range(5))
        gradient = [f.diff(variable) for variable in point]
        second = sp.Matrix([[slope.diff(variable) for slope in gradient] for variable in point])
        jacobian = sp.Matrix(gradient).jacobian(point)
        jacobians.append(Derived("", "H - Jacobian", sp.hessian(f, point) - jacobian, 0 * second))
        symmetries.append(Derived("", "H - H'", second - second.T, 0 * second))
    yield Every("Differentiate the gradient of a polynomial with symbolic coefficients.", jacobians)
    yield Every("Take each pair of derivatives in both orders.", symmetries)


hessian_smooth = Claim(
    "calculus.hessian-smooth",
    "The Hessian is the Jacobian of the gradient, and is symmetric.",
    ("f is C².",),
    ("P25",),
)


@pitfall(
    "P25",
    "The order of two partial derivatives never matters.",
    "It does not matter where the second derivatives are continuous.",
)
def mixed_partials() -> Steps:
    f = x * y * (x**2 - y**2) / (x**2 + y**2)
    yield Let("Take this function, with f(0, 0) = 0.", "f", f)
    in_x, in_y = sp.limit(f / x, x, 0), sp.limit(f / y, y, 0)
    yield Derived("f is 0 on both axes. Take the limit of f/x.", "∂f/∂x at (0, y)", in_x, -y)
    yield Derived("Take the limit of f/y.", "∂f/∂y at (x, 0)", in_y, x)
    yield Refute(
        Equal("The mixed partials agree at 0.", sp.Derivative(in_x, y), sp.Derivative(in_y, x))
    )


@claim(
    "calculus.second-derivative-test",
    "At a critical point of a polynomial of degree at most 6 in one variable, f'' > 0 makes a"
    " strict local minimum and f'' < 0 a strict local maximum. With f'' = 0 it can be either, or"
    " neither.",
    Status.PROVED_AT_SIZE,
    pitfalls=("P6",),
)
def second_derivative_test() -> Steps:
    f = sp.Add(*(c * x**power for power, c in enumerate(sp.symbols("c2:7", real=True), 2)))
    yield Let("Measure x and f from the critical point.", "f", f)
    yield Equal(
        "If this limit is not 0, f has its sign at all x ≠ 0 near enough.",
        sp.Limit(f / x**2, x, 0, "+-"),
        f.diff(x, 2).subs(x, 0) / 2,
    )
    flat, step = [x**4, -(x**4), x**3], sp.Symbol("h", positive=True)
    curvatures = [example.diff(x, 2).subs(x, 0) for example in flat]
    yield Derived("x^4, -x^4 and x^3 look alike to the test.", "f''(0)", curvatures, [0, 0, 0])
    yield Derived(
        "Yet they have a minimum, a maximum, and neither.",
        "the signs of f left and right of 0",
        [[sp.sign(example.subs(x, side)) for side in (-step, step)] for example in flat],
        [[1, 1], [-1, -1], [-1, 1]],
    )


second_derivative_test_smooth = Claim(
    "calculus.second-derivative-test-smooth",
    "A critical point is a strict local minimum if the Hessian is positive definite, a strict local"
    " maximum if it is negative definite, and a saddle if it has eigenvalues of both signs.",
    ("f is C².",),
)


@pitfall(
    "P6",
    "A critical point with f'' = 0 is a saddle or lies in a flat region.",
    "The test says nothing there: the point can also be a strict minimum or maximum.",
)
def flat_minimum() -> Steps:
    f, away = x**4, sp.Symbol("h", real=True, nonzero=True)
    yield Let("Look at 0.", "f", f)
    derivatives = [f.diff(x, order).subs(x, 0) for order in (1, 2)]
    yield Derived("It is such a point.", "(f', f'')", derivatives, [0, 0])
    yield Refute(AtMost("f is no higher at h ≠ 0 than at 0.", f.subs(x, away), f.subs(x, 0)))
    yield Below("In fact f is higher at every h ≠ 0.", f.subs(x, 0), f.subs(x, away))


@claim(
    "calculus.saddle",
    "A critical point whose Hessian has eigenvalues of both signs is a strict local minimum along"
    " one line and a strict local maximum along another.",
    Status.PROVED,
    hypotheses=("f is C².",),
)
def saddle() -> Steps:
    yield Equal(
        "Put H = QΛQ' and step by d = Qz, which is as long as z.",
        sp.MatMul(sp.Transpose(Q * z), DIAGONALIZED, Q * z),
        z.T * Lambda * z,
        given=ORTHOGONAL,
        lemma=SPECTRAL,
    )
    spectrum, step = array("lambda"), sp.Symbol("t", real=True, nonzero=True)
    on_axis = step * same(i, k)
    yield Equal(
        "With g = 0 and z = t on axis k alone, f(x + d) - f(x) is this.",
        total(spectrum[i] * on_axis**2 / 2 + r * on_axis**2),
        step**2 * (spectrum[k] / 2 + r),
        lemma=TAYLOR,
    )
    value = sp.Symbol("lambda", real=True)
    change, near = step**2 * (value / 2 + r), abs(r) < abs(value) / 2
    yield Below(
        "Near x, r is small. So f rises both ways if λ > 0.", 0, change, given=[value > 0, near]
    )
    yield Below("It falls both ways if λ < 0.", change, 0, given=[value < 0, near])


@claim(
    "calculus.taylor-2",
    "For every polynomial of degree at most 4 in 1, 2 or 3 variables, f(x0 + d) and"
    " f(x0) + d'g + d'Hd/2 differ only by terms of degree 3 or more in d. For a quadratic they are"
    " equal.",
    Status.PROVED_AT_SIZE,
    pitfalls=("P26",),
)
def taylor_2() -> Steps:
    def case(size: int, degree: int) -> Derived:
        d = column("d", size)
        f = polynomial(d, range(degree + 1))
        value, g, H = _derivatives_at_zero(f, d)
        remainder = f - (value + d.dot(g) + d.dot(H * d) / 2)
        return Derived("", "the remainder", remainder, polynomial(d, range(3, degree + 1)))

    yield Every(
        "Write f in powers of d, differentiate at d = 0, and subtract the model.",
        [case(size, 4) for size in (3, 2, 1)],
    )
    yield Every("Do the same for a quadratic.", [case(size, 2) for size in (1, 2, 3)])


taylor_2_smooth = Claim(
    "calculus.taylor-2-smooth",
    "f(x0 + d) = f(x0) + d'g + d'Hd/2 + O(norm(d)³).",
    ("f is C³.",),
    ("P26",),
)


@pitfall(
    "P26",
    "f(x0 + d) equals f(x0) + d'g + d'Hd/2.",
    "They differ by a remainder, which vanishes for all d only if f is quadratic.",
)
def missing_remainder() -> Steps:
    model = sp.series(sp.exp(x), x, 0, 3).removeO()
    yield Derived("Expand exp about 0.", "the model", model, 1 + x + x**2 / 2)
    yield Refute(Equal("At x = 1 it equals exp.", model.subs(x, 1), sp.E))
