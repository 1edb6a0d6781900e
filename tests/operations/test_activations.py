"""The activations against mpmath, from the smallest float64 to the largest."""

import mpmath as mp
import numpy as np
import pytest

import reference
from reference.operations import activations

U, TINY, HUGE = 2.0**-53, 5e-324, np.finfo(float).max
SIZES = np.r_[
    np.geomspace(TINY, 1e308, 24), np.geomspace(1e-3, 1500, 90), 0, 38.2, 53, 730, 745, 1400, HUGE
]
POINTS = np.r_[SIZES, -SIZES]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bounded(x):
    """Past 1e4 every tail here is below 1e-4000, and mpmath would take long to say so."""
    return max(-(10**4), min(x, 10**4))


def gate(x, cubes=1):
    return mp.sqrt(8 / mp.pi) * (x + cubes * mp.mpf("0.044715") * x**3)


def gated_slope(z, stretch):
    return sigmoid(z), sigmoid(z) * sigmoid(-z) * stretch


# Each gives the terms whose sum is the true result; only their cancellation is excused.
TERMS = {
    "sigmoid": lambda x: [sigmoid(bounded(x))],
    "log_sigmoid": lambda x: [min(x, 0) - mp.log1p(mp.exp(-abs(bounded(x))))],
    "softplus": lambda x: [max(x, 0) + mp.log1p(mp.exp(-abs(bounded(x))))],
    "tanh": lambda x: [mp.tanh(bounded(x))],
    "silu": lambda x: [x * sigmoid(bounded(x))],
    "gelu": lambda x: [x * mp.ncdf(bounded(x))],
    "gelu_tanh": lambda x: [x * sigmoid(gate(bounded(x)))],
}
SLOPE_TERMS = {
    "sigmoid": lambda x: [sigmoid(x) * sigmoid(-x)],
    "log_sigmoid": lambda x: [sigmoid(-x)],
    "softplus": lambda x: [sigmoid(x)],
    "tanh": lambda x: [mp.sech(x) ** 2],
    "silu": lambda x: gated_slope(x, x),
    "gelu": lambda x: [mp.ncdf(x), x * mp.npdf(x)],
    "gelu_tanh": lambda x: gated_slope(gate(x), gate(x, 3)),
}


def assert_sum_of(terms, got, name, x):
    # At most 16 roundings. gelu_tanh also rounds its gate z five times, which costs 5 u |z|.
    roundings = 16 + (5 * abs(gate(min(mp.mpf(x), 0))) if name == "gelu_tanh" else 0)
    true, allowed = sum(terms), roundings * U * sum(map(abs, terms)) + 2 * TINY
    assert got == float(true) or abs(got - true) <= allowed, (x, got, float(true))


@pytest.mark.parametrize("name", TERMS)
@mp.workdps(40)
def test_values_keep_relative_accuracy(name):
    with np.errstate(all="raise"):
        values = getattr(reference, name)(POINTS)
    for x, got in zip(POINTS, values, strict=True):
        assert_sum_of(TERMS[name](mp.mpf(x)), got, name, x)


@pytest.mark.parametrize("upstream", [-3.0, 1e-300, 1e300])
@pytest.mark.parametrize("name", SLOPE_TERMS)
@mp.workdps(40)
def test_gradients_keep_relative_accuracy(name, upstream):
    with np.errstate(all="raise"):
        gradients = getattr(reference, f"{name}_vjp")(upstream, POINTS)
    for x, got in zip(POINTS, gradients, strict=True):
        terms = [upstream * term for term in SLOPE_TERMS[name](mp.mpf(bounded(x)))]
        assert_sum_of(terms, got, name, x)


@pytest.mark.parametrize(
    ("name", "limits", "slopes"),
    [
        ("sigmoid", [0, 1], [0, 0]),
        ("log_sigmoid", [-np.inf, 0], [1, 0]),
        ("tanh", [-1, 1], [0, 0]),
        ("hard_tanh", [-1, 1], [0, 0]),
        ("absolute", [np.inf, np.inf], [-1, 1]),
        *[(n, [0, np.inf], [0, 1]) for n in ("softplus", "relu", "silu", "gelu", "gelu_tanh")],
    ],
)
def test_infinite_inputs_give_the_limits(name, limits, slopes):
    ends = [-np.inf, np.inf]
    with np.errstate(all="raise"):
        assert getattr(reference, name)(ends).tolist() == limits
        assert getattr(reference, f"{name}_vjp")(1, ends).tolist() == slopes


@pytest.mark.parametrize("name", [*TERMS, "relu", "hard_tanh", "absolute"])
def test_a_number_and_an_empty_array_are_inputs_too(name):
    function, vjp = getattr(reference, name), getattr(reference, f"{name}_vjp")
    assert isinstance(function(-0.5), float)
    assert function(-0.5) == function([-0.5])[0]
    assert vjp(2, -0.5) == vjp([2], [-0.5])[0]
    assert function(np.empty((0, 3))).shape == vjp(1, np.empty((0, 3))).shape == (0, 3)


def test_kinks_and_ties():
    assert reference.relu_vjp(1, [-TINY, 0, TINY]).tolist() == [0, 0, 1]
    assert reference.absolute_vjp(1, [-TINY, 0, TINY]).tolist() == [-1, 0, 1]
    assert reference.hard_tanh_vjp(1, [-1, U - 1, 1 - U, 1]).tolist() == [0, 1, 1, 0]
    tied = [[2, 2, 1], [-np.inf] * 3]
    assert reference.maxout(tied).tolist() == [2, -np.inf]
    assert reference.maxout_vjp([4, 3], tied).tolist() == [[2, 2, 0], [1, 1, 1]]


@mp.workdps(60)
def test_normal_tail_coefficients_solve_their_interpolation_problem():
    def tail(t):
        return mp.ncdf(-t) * mp.exp(t * t / 2)

    mapped = [mp.sin(mp.pi * (2 * i + 1) / 84) ** 2 * 56 / 60 for i in range(21)]
    nodes = [4 * s / (1 - s) for s in mapped]
    # P(t) = tail(t) Q(t) at each node, with P(0) = 1/2 and Q(0) = 1.
    rows = [[t**k for k in range(1, 11)] + [-tail(t) * t**k for k in range(1, 12)] for t in nodes]
    solved = list(map(float, mp.lu_solve(rows, [tail(t) - 0.5 for t in nodes])))
    assert (0.5, *solved[:10]) == activations._TAIL_NUMERATOR
    assert (1.0, *solved[10:]) == activations._TAIL_DENOMINATOR
