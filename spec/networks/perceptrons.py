"""What layers of units can and cannot represent."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from graphlib import TopologicalSorter
from itertools import pairwise, product
from typing import Any

import sympy as sp

from spec.arithmetic import Arithmetic, Array
from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, i, j, k, same, total

x = sp.Symbol("x", real=True)


def perceptron(
    m: Arithmetic, X: Array, layers: Sequence[tuple[Array, Array, Callable[..., Array]]]
) -> Array:
    """Layers (W, c, unit) applied in order to the rows of X."""
    for W, c, unit in layers:
        X = unit(m, X @ W + c)
    return X


def longest_path(widths: Sequence[int]) -> int:
    """The edges on the longest path between the units of fully connected layers."""
    parents = {
        (level, j): [(level - 1, i) for i in range(below)]
        for level, (below, above) in enumerate(pairwise(widths), 1)
        for j in range(above)
    }
    length: dict[tuple[int, int], int] = {}
    for unit in TopologicalSorter(parents).static_order():
        length[unit] = max((length[parent] + 1 for parent in parents.get(unit, ())), default=0)
    return max(length.values())


@claim(
    "network.layers-depth",
    "In a composition of layers h = g(W'x + c), the longest path from an input to an output has"
    " one edge for each layer: 1 without a hidden layer, 2 with one, and so on. Enumerated for up"
    " to 3 hidden layers and widths up to 3.",
    Status.ENUMERATED,
)
def layers_depth() -> Steps:
    for hidden in range(4):
        yield Derived(
            f"Take the longest path in every network with {hidden} hidden layer(s).",
            "depths",
            {longest_path(widths) for widths in product((1, 2, 3), repeat=hidden + 2)},
            {hidden + 1},
        )


_n, _k, _p = sp.symbols("n k p", integer=True, positive=True)
INPUT = sp.MatrixSymbol("x", _n, 1)
W, c = sp.MatrixSymbol("W", _n, _k), sp.MatrixSymbol("c", _k, 1)
V, b = sp.MatrixSymbol("V", _k, _p), sp.MatrixSymbol("b", _p, 1)
COLLAPSED = (W * V).T * INPUT + (V.T * c + b)


@claim(
    "network.linear-collapse",
    "Two layers with no nonlinearity are one layer: (W'x)'w = x'(Ww), and with biases"
    " V'(W'x + c) + b = (WV)'x + (V'c + b).",
    Status.PROVED,
)
def linear_collapse() -> Steps:
    w = sp.MatrixSymbol("w", _k, 1)
    yield Equal(
        "Transposing the product leaves the single weight vector Ww.",
        sp.MatMul(sp.Transpose(W.T * INPUT), w),
        INPUT.T * W * w,
    )
    yield Equal("Likewise with biases and many outputs.", V.T * (W.T * INPUT + c) + b, COLLAPSED)


universal_approximation = Claim(
    "network.universal-approximation",
    "A single hidden layer, if wide enough, comes as close as desired to any continuous function"
    " on a compact set. The theorem is not proved here: the checks build such networks for"
    " particular functions.",
    hypotheses=("The activation is continuous and is not a polynomial.",),
    pitfalls=("P10",),
)


HALF = Fraction(1, 2)


def tent(value: Any, maximum: Callable[..., Any] = max) -> Any:
    """A layer of two rectifiers, which folds [0, 1] onto itself."""
    return 2 * maximum(0, value) - 4 * maximum(0, value - HALF)


def tent_corners(depth: int) -> list[tuple[Fraction, Fraction]]:
    """The corners of the graph of `depth` composed tents on [0, 1], with both ends.

    A layer can bend a linear piece only where that piece crosses 1/2, so splitting there keeps
    every corner. Points where the slope does not change are then dropped.
    """
    points = [(Fraction(0), Fraction(0)), (Fraction(1), Fraction(1))]
    for _ in range(depth):
        crossings = [
            (x0 + (HALF - y0) * (x1 - x0) / (y1 - y0), HALF)
            for (x0, y0), (x1, y1) in pairwise(points)
            if min(y0, y1) < HALF < max(y0, y1)
        ]
        points = sorted((at, tent(value)) for at, value in points + crossings)
    slopes = [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(points)]
    bends = [p for p, (s, t) in zip(points[1:], pairwise(slopes), strict=False) if s != t]
    return [points[0], *bends, points[-1]]


@claim(
    "network.depth-efficiency",
    "k layers of two rectifiers compute k composed tent maps, which have 2^k linear pieces on [0,"
    " 1]. One hidden layer of rectifiers needs at least 2^k - 1 units for the same function. The"
    " pieces are counted for k from 1 to 8.",
    Status.ENUMERATED,
    pitfalls=("P10",),
)
def depth_efficiency() -> Steps:
    yield Let("Each layer computes this.", "tent(x)", tent(x, sp.Max))
    yield Every(
        "Follow the corners through k layers, in rational arithmetic.",
        (Derived("", f"pieces for k = {k}", len(tent_corners(k)) - 1, 2**k) for k in range(1, 9)),
    )
    w, bias = sp.Symbol("w", nonzero=True), sp.Symbol("c", real=True)
    yield Derived(
        "A unit of a single hidden layer bends only where wx + c = 0. That is one point, so each"
        " of the 2^k - 1 corners needs a unit of its own.",
        "corners of one unit",
        sp.solve(w * x + bias, x),
        [-bias / w],
    )


def _interpolation_error(pieces: int) -> Any:
    """The largest gap on [0, 1] between x² and its chords between evenly spaced points."""
    gaps = []
    for left, right in pairwise(sp.Rational(at, pieces) for at in range(pieces + 1)):
        gap = left**2 + (right**2 - left**2) / (right - left) * (x - left) - x**2
        gaps += [gap.subs(x, peak) for peak in sp.Poly(gap.diff(x), x).real_roots()]
    return max(gaps)


@pitfall(
    "P10",
    "One hidden layer represents every smooth function, and the worst case takes exponentially"
    " many hidden layers.",
    "It only approximates, on a compact set, and what can grow exponentially is the number of"
    " hidden units.",
)
def represents_exactly() -> Steps:
    slope, offset = sp.symbols("a b", real=True)
    yield Refute(
        Equal(
            "A rectifier network, which is ax + b between its corners, curves like x².",
            sp.Derivative(slope * x + offset, x, 2),
            sp.Derivative(x**2, x, 2),
        )
    )
    yield Derived(
        "Interpolating x² on [0, 1] with 2, 4 and 8 pieces only makes the error smaller.",
        "errors",
        [_interpolation_error(pieces) for pieces in (2, 4, 8)],
        [sp.Rational(1, 16), sp.Rational(1, 64), sp.Rational(1, 256)],
    )
    pieces = len(tent_corners(5)) - 1
    yield Refute(AtMost("Five layers of two units give no more pieces than units.", pieces, 10))


WEIGHTS = _w1, _w2 = sp.symbols("w1 w2", real=True)
PRODUCT_LOSS = (_w1 * _w2 - 1) ** 2


@claim(
    "network.nonconvex",
    "Once features are learned, y = φ(x; θ)'w, the squared error need not be convex in the"
    " parameters, and where descent ends depends on where it starts. Shown for one example, x = y"
    " = 1, and 1 to 3 hidden units, linear or tanh.",
    Status.PROVED_AT_SIZE,
    pitfalls=("P21", "P41"),
)
def nonconvex() -> Steps:
    yield Let("With one linear feature θ = w1, the loss is", "L", PRODUCT_LOSS)
    at = [PRODUCT_LOSS.subs({_w1: t, _w2: t}) for t in (-1, 0, 1)]
    yield Below(
        "Midway between the minima (1, 1) and (-1, -1), the loss lies above the chord.",
        (at[0] + at[2]) / 2,
        at[1],
    )
    cases = []
    for width, unit in product((1, 2, 3), (sp.Id, sp.tanh)):
        theta, w = sp.symbols(f"theta:{width}"), sp.symbols(f"w:{width}")
        loss = (sum(wj * unit(tj) for wj, tj in zip(w, theta, strict=True)) - 1) ** 2
        origin = dict.fromkeys(theta + w, sp.S.Zero)
        gradient = sp.Matrix([loss]).jacobian(theta + w)
        hessian = gradient.jacobian(theta + w).xreplace(origin)
        found = [gradient.xreplace(origin).norm(), min(hessian.eigenvals())]
        cases.append(Derived("", "(norm(g), least eigenvalue of H)", found, [0, -2]))
    yield Every(
        "At zero parameters the gradient vanishes and a curvature is negative: descent started"
        " there stays, although lower losses lie arbitrarily near.",
        cases,
    )


@pitfall(
    "P21",
    "Learned features hinder optimization because the learned function is not convex.",
    "Optimization depends on convexity of the loss in the parameters, not of the function in x.",
)
def convex_in_what() -> Steps:
    yield Equal("The function w1 w2 x is linear in x.", sp.Derivative(_w1 * _w2 * x, x, 2), 0)
    hessian = sp.hessian(PRODUCT_LOSS, (_w1, _w2)).subs({_w1: 0, _w2: 0})
    yield Refute(AtMost("So (w1 w2 - 1)² has no negative curvature.", 0, min(hessian.eigenvals())))
    yield Below(
        "The function sin x is not convex: it curves downward at x = 1.",
        sp.sin(x).diff(x, 2).subs(x, 1),
        0,
    )
    curvature = ((_w1 * sp.sin(1) - 1) ** 2).diff(_w1, 2)
    yield Refute(Below("So the squared error of w sin x curves downward in w.", curvature, 0))


@claim(
    "network.initial-weights",
    "Initial weights should be unequal: two hidden units with the same weights get the same"
    " gradients, and so stay the same. They should be small: random weights of variance s² leave a"
    " tanh unit a mean slope of at least 1 - s² norm(x)², while at a large input a its slope, and"
    " with it the gradient, is below 4 exp(-2|a|).",
    Status.PROVED,
    hypotheses=(
        "There is one hidden layer, and a bias is the weight of a constant input.",
        "The random weights are independent, with mean 0.",
    ),
    pitfalls=("P41",),
)
def initial_weights() -> Steps:
    inputs, W, v = map(array, "xWv")
    twin, c, h = sp.symbols("l c h", integer=True, positive=True)
    g, loss = sp.Function("g", real=True), sp.Function("L", real=True)

    def arriving(unit: Any) -> Any:
        return total(W[unit, i] * inputs[i])

    cost = loss(total(v[j] * g(arriving(j)), j, h))
    yield Let("Take any activation g, and any loss L of the output.", "C", cost)
    alike = [sp.Eq(arriving(k), arriving(twin)), sp.Eq(v[k], v[twin])]
    for side, first, second in (("incoming", W[k, c], W[twin, c]), ("outgoing", v[k], v[twin])):
        yield Equal(
            f"Units k and l with the same weights have equal gradients in their {side} weights.",
            sp.Derivative(cost, first),
            sp.Derivative(cost, second),
            given=alike,
        )
    a, s = sp.Symbol("a", nonnegative=True), sp.Symbol("s", positive=True)
    slope = 1 - sp.tanh(a) ** 2
    yield Equal(
        "A gradient passes tanh with this factor, which is even in a.",
        sp.Derivative(sp.tanh(a), a),
        slope,
    )
    yield Below("A large input shuts it off.", slope, 4 * sp.exp(-2 * a))
    yield AtMost(
        "A small one does not: by this bound, the slope is at least 1 - a².", sp.tanh(a), a
    )
    yield Equal(
        "The mean of a² follows from E[w_i w_j], which is s² where i = j and 0 elsewhere.",
        total(total(s**2 * same(i, j) * inputs[i] * inputs[j], j)),
        s**2 * total(inputs[i] ** 2),
    )
