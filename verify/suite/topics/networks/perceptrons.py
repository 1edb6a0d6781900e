"""Perceptrons against their formulas, and networks built to show what layers can represent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.formulas import activations, norms, probabilities
from spec.networks import perceptrons as spec
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, reals, seeds

NOT_CLOSED_FORM = ("mlp_init", "mlp_train")

_UNITS = {
    "softmax": probabilities.softmax,
    "log_softmax": probabilities.log_softmax,
    **{
        name: getattr(activations, name)
        for name in ("tanh", "sigmoid", "log_sigmoid", "softplus", "relu", "hard_tanh")
    },
    **{name: getattr(activations, name) for name in ("absolute", "silu", "gelu", "gelu_tanh")},
}
_LOSSES: dict[str, Callable[..., Any]] = {
    "mean_squared_error": norms.mean_squared_error,
    "mean_absolute_error": lambda m, a, b: m.mean(m.abs(a - b)),
    "binary_cross_entropy": probabilities.binary_cross_entropy,
    "cross_entropy": lambda m, a, y: probabilities.cross_entropy(m, a, np.eye(2, dtype=bool)[y]),
}
_units, _losses = st.sampled_from(list(_UNITS)), st.sampled_from(list(_LOSSES))

OUTPUT_ERROR = 256 * U
"""For `_small_network`, whose weights amplify no error and whose units have slopes and curvatures
of at most 2. Pre-activations are at most 2 and err by 8 u. Hidden values are at most 6 and err by
2 · 8 u + 16 u (6 + 4). Outputs are at most 7, and their own four roundings add 28 u."""

GRADIENT_ERROR = 2**14 * U
"""A loss has a slope of at most 16 in the output, so it errs by less than 2^13 u, and its slope by
2^10 u. The worst gradient, a hidden value times that slope, errs by 6 · 2^10 u + 16 · 176 u and its
own rounding. Continuous draws come within rounding of a kink with a chance below 1e-12."""


def _small_network(rng: np.random.Generator, unit: str) -> tuple[list[reference.Layer], Floats]:
    """A 2-3-2 network with weights within 1/3 and biases within 1, and two examples within 1."""
    layers = [
        reference.Layer(rng.uniform(-1, 1, shape) / 3, rng.uniform(-1, 1, shape[1]), name)
        for shape, name in (((2, 3), unit), ((3, 2), "identity"))
    ]
    return layers, rng.uniform(-1, 1, (2, 2))


def _flat(layers: Any) -> Floats:
    return np.array([v for layer in layers for v in (*layer.weights.flat, *layer.bias)])


def _output(m: Any, theta: Any, X: Any, unit: str) -> Any:
    hidden = theta[:6].reshape(2, 3), theta[6:9], _UNITS[unit]
    return spec.perceptron(
        m, X, [hidden, (theta[9:15].reshape(3, 2), theta[15:17], lambda _, a: a)]
    )


@check("network.layers-depth", seed=seeds, unit=_units)
def forward_pass_composes_the_layers(seed: int, unit: str) -> None:
    """`mlp_forward` is the composition of its layers in mpmath."""
    layers, X = _small_network(np.random.default_rng(seed), unit)
    true = precisely(lambda m, theta, X: _output(m, theta, X, unit), _flat(layers), X)
    expect_close(reference.mlp_forward(layers, X).output, true, OUTPUT_ERROR, "mpmath")


@check(
    "network.layers-depth", seed=seeds, widths=st.lists(st.integers(1, 4), min_size=2, max_size=6)
)
def depth_is_the_number_of_layers(seed: int, widths: list[int]) -> None:
    """In the graph of units of a network from `mlp_init`, the longest path has an edge a layer."""
    layers = reference.mlp_init(widths, np.random.default_rng(seed))
    graph = {
        (level + 1, j): reference.FlowNode("add", *((level, i) for i in np.flatnonzero(column)))
        for level, layer in enumerate(layers)
        for j, column in enumerate(layer.weights.T)
    }
    depth = reference.flow_depth(graph)
    expect(depth == spec.longest_path(widths) == len(layers), "one edge a layer", "rational")


@check("backprop.reverse-recursion", seed=seeds, unit=_units, tries=6)
def backward_pass_is_the_gradient(seed: int, unit: str) -> None:
    """`mlp_backward` gives the gradient in a perceptron's parameters and input."""
    rng = np.random.default_rng(seed)
    (layers, X), upstream = _small_network(rng, unit), rng.uniform(-1, 1, (2, 2))
    got = reference.mlp_backward(upstream, reference.mlp_forward(layers, X))
    expect_gradient(
        np.append(_flat(got.layers), got.input),
        lambda m, z: upstream * _output(m, z, z[17:].reshape(2, 2), unit),
        np.append(_flat(layers), X),
        GRADIENT_ERROR,
    )


@check("backprop.reverse-recursion", seed=seeds, unit=_units, loss=_losses, tries=8)
def loss_gradient_is_that_of_the_loss(seed: int, unit: str, loss: str) -> None:
    """`mlp_loss` is the penalized mean loss, and `mlp_gradient` is its gradient."""
    rng = np.random.default_rng(seed)
    (layers, X), (l1, l2) = _small_network(rng, unit), rng.random(2)
    y = rng.integers(2, size=2) if loss == "cross_entropy" else rng.random((2, 2))
    is_weight = np.repeat([1, 0, 1, 0], [6, 3, 6, 2])

    def objective(m: Any, theta: Any) -> Any:
        each = _LOSSES[loss](m, _output(m, theta, m.array(X), unit), y)
        penalty = is_weight * (m.abs(theta) * l1 + theta * theta * l2 / 2)
        return (m.sum(each.reshape(-1)) / len(X) + m.sum(penalty))[0]

    value = reference.mlp_loss(layers, X, y, loss, l1=l1, l2=l2)
    expect_close(value, precisely(objective, _flat(layers)), GRADIENT_ERROR, "mpmath")
    gradient = reference.mlp_gradient(layers, X, y, loss, l1=l1, l2=l2)
    expect_gradient(_flat(gradient), objective, _flat(layers), GRADIENT_ERROR)


@check("network.linear-collapse", seed=seeds, tries=10)
def linear_layers_are_one(seed: int) -> None:
    """Two linear layers give the output of the one derived layer."""
    (first, second), X = _small_network(np.random.default_rng(seed), "identity")
    values = {
        spec.W: first.weights,
        spec.c: first.bias,
        spec.V: second.weights,
        spec.b: second.bias,
    }
    true = evaluate(spec.COLLAPSED, {**values, spec.INPUT: X[0]})
    got = reference.mlp_forward([first, second], X).output[0]
    expect_close(got, true, OUTPUT_ERROR, "symbolic")


def _interpolant(knots: Floats, values: Floats) -> list[reference.Layer]:
    """One layer of rectifiers through the points: each unit changes the slope at one knot."""
    bends = np.diff(np.diff(values) / np.diff(knots), prepend=0)
    hidden = reference.Layer(np.ones((1, len(bends))), -knots[:-1], "relu")
    return [hidden, reference.Layer(bends[:, None], values[:1])]


def _at(layers: list[reference.Layer], x: Floats) -> Floats:
    return reference.mlp_forward(layers, x[:, None]).output[:, 0]


_GRID = np.linspace(0, 1, 1025)


@check("network.universal-approximation", frequency=reals(1, 12), phase=reals(), tries=8)
def rectifiers_approximate_a_wave(frequency: float, phase: float) -> None:
    """n rectifiers come within ω²/(8n²) of sin(ωx + φ) on [0, 1]."""
    for n in 4, 16, 64:
        knots = np.linspace(0, 1, n + 1)
        got = _at(_interpolant(knots, np.sin(frequency * knots + phase)), _GRID)
        # The chords' own error, and that of n terms which together are at most ω + ω².
        allowed = frequency**2 / (8 * n**2) + 16 * n * U * (frequency + frequency**2)
        expect(abs(got - np.sin(frequency * _GRID + phase)) <= allowed, "an error within ω²/(8n²)")


@check("network.universal-approximation", cusp=reals(0, 1), tries=8)
def sigmoids_approximate_a_cusp(cusp: float) -> None:
    """n steep sigmoids come within 1/√n of √|x - c| on [0, 1], which is merely continuous."""
    for n in 4, 16, 64:
        knots = np.linspace(0, 1, n + 1)
        values = np.sqrt(abs(knots - cusp))
        steps = reference.Layer(np.full((1, n), 80.0 * n), -80 * (np.arange(n) + 0.5), "sigmoid")
        got = _at([steps, reference.Layer(np.diff(values)[:, None], values[:1])], _GRID)
        # The output lies between the values at the two nearest knots. Each other sigmoid is within
        # exp(-40) < u of 0 or 1, and the sum of n terms rounds.
        expect(abs(got - np.sqrt(abs(_GRID - cusp))) <= n**-0.5 + 8 * n * U, "an error within 1/√n")


@check("network.depth-efficiency", depth=st.integers(1, 8), tries=8)
def tents_double_the_pieces(depth: int) -> None:
    """k layers of two rectifiers have the enumerated 2^k pieces, exactly as 2^k units in one do."""
    biases = [0, -0.5]
    deep = [reference.Layer([[1, 1]], biases, "relu")]
    deep += [reference.Layer([[2, 2], [-4, -4]], biases, "relu")] * (depth - 1)
    got = _at([*deep, reference.Layer([[2], [-4]], [0])], _GRID)  # all dyadic, so nothing rounds
    knots, values = np.array(spec.tent_corners(depth), np.float64).T
    expect_close(got, np.interp(_GRID, knots, values), 0, "rational")
    expect_close(_at(_interpolant(knots, values), _GRID), got, 0, "rational")
    expect(np.count_nonzero(np.diff(got, 2)) == 2**depth - 1, "2^k - 1 corners", "rational")


_PAIR = [[-1.0], [1.0]]
"""Inputs and targets on which a linear 1-1-1 network without biases has the loss (w1 w2 - 1)²."""


@check("network.nonconvex", weights=arrays(2, st.integers(-16, 16).map(lambda k: k / 8)), tries=10)
def objective_is_the_derived_one(weights: Floats) -> None:
    """For two linear layers, `mlp_objective` is exactly (w1 w2 - 1)², with its gradient."""
    layers = [reference.Layer([[w]], [0]) for w in weights]
    problem = reference.mlp_objective(layers, _PAIR, _PAIR, "mean_squared_error")
    theta, at = _flat(layers), dict(zip(spec.WEIGHTS, weights, strict=True))
    slopes = [evaluate(spec.PRODUCT_LOSS.diff(w), at) for w in spec.WEIGHTS]
    expect_close(problem.value(theta), evaluate(spec.PRODUCT_LOSS, at), 0, "symbolic")
    expect_close(problem.gradient(theta), [slopes[0], 0, slopes[1], 0], 0, "symbolic")
    for same in problem.start, reference.mlp_flatten(layers):
        expect_close(same, theta, 0, "property")
    expect_close(_flat(reference.mlp_unflatten(theta, layers)), theta, 0, "property")


@check("network.nonconvex")
def the_start_chooses_the_minimum(seed: int) -> None:
    """From random starts, `mlp_train` ends in separate minima with a higher loss between them.

    By symmetry each branch of w1 w2 = 1 is as likely as the other. Even if a tenth of the runs
    reached neither, 30 runs would miss a branch with a chance of 2 · 0.55^30 < 1e-7.
    """
    rng, ends = np.random.default_rng(seed), {}
    for _ in range(30):
        start = reference.mlp_init([1, 1, 1], rng, unit="identity")
        layers, run = reference.mlp_train(
            start, _PAIR, _PAIR, "mean_squared_error", step_size=0.1, momentum=0.3, tolerance=1e-3
        )
        if run.values[-1] < 1e-4:
            ends[np.sign(run.x[0])] = run.x
        if len(ends) == 2:
            break
    expect(len(ends) == 2, "minima with both signs of w1", "experiment")
    share = ends[1][0] / (ends[1][0] - ends[-1][0])  # where w1 = 0, so that the output is 0
    between = reference.mlp_unflatten((1 - share) * ends[1] + share * ends[-1], layers)
    loss = reference.mlp_loss(between, _PAIR, _PAIR, "mean_squared_error")
    expect(loss > 0.99, "a loss of about 1 between the minima", "experiment")
