"""Inputs that only a guard against overflow, cancellation or collapse gets right."""

import math

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import reference
from reference import FlowNode, Layer
from reference.learning._separability import separable

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("x", [[-2, -1, 0, 10**15], [3, 1, 0, -(10**15)], [5, 6, 8, 10**15]])
def test_layer_norm_keeps_the_gradient_of_an_outlier(x):
    upstream, symbols = [5, -2, 9, 3], sp.symbols("x:4")
    d = sp.Matrix(symbols) - sp.ones(4, 1) * sum(symbols) / 4
    total = d.dot(upstream) / sp.sqrt(d.dot(d) / 4)
    true = [float(total.diff(s).subs(zip(symbols, x, strict=True))) for s in symbols]
    assert_allclose(reference.layer_norm_vjp(upstream, x, eps=0), true, 1e-13)


def test_a_code_whose_partial_sums_overflow():
    """Half of the 65,536 terms have each sign, and each is 2^1015."""
    points = np.full((2, 2**16), 2.0**1023)
    signs = np.repeat([[1, -1]], 2**15, axis=1) / 2**8
    fit = reference.pca([[0], [1]], 1)._replace(mean=-points[0], components=signs)
    assert reference.pca_encode(fit, points).tolist() == [[0], [0]]


def test_a_gradient_that_overflows_names_its_layer():
    forward = reference.mlp_forward([Layer([[1e-200]], [0])], [[1e200]])
    with pytest.raises(ValueError, match=r"gradient at layers\[0\]"):
        reference.mlp_backward([[1e200]], forward)


def test_a_distance_that_overflows_has_density_zero():
    mixture = [1], [[-1e308, -1e308]], [[[1, 0.5], [0.5, 1]]]
    assert reference.gaussian_mixture_log_density(mixture, [[1e308, 1e308]]) == -math.inf


@pytest.mark.parametrize(("others", "degenerate"), [(3, False), (4, True), (7, True)])
def test_a_component_narrower_than_half_a_spacing_has_collapsed(others, degenerate):
    """The deviation is 2 sqrt(others) / (others + 1) spacings: 0.87, 0.8 or 0.66, at 1.65."""
    x = np.float32(1.65) + np.float32([0] * others + [2**-22])
    assert (
        reference.gaussian_mixture_em(x, ([1], [1], [1]), added_variance=0).degenerate is degenerate
    )


@pytest.mark.parametrize("features", [3, 5])
@pytest.mark.parametrize(("dtype", "floor"), [(np.float32, 2.0**-23), (np.float64, 2.0**-44)])
def test_a_flat_component_is_given_the_least_width_that_survives_rounding(features, dtype, floor):
    x = np.outer([-1, 1], np.ones(features)).astype(dtype)
    fit = reference.gaussian_mixture_em(
        x, ([1], [np.zeros(features)], [np.eye(features)]), added_variance=0
    )
    log_volume = math.log(features) + (features - 1) * math.log(2 * features * floor)
    true = -(features * math.log(2 * math.pi) + log_volume + 1) / 2
    assert (fit.degenerate, fit.log_likelihoods[-1]) == (True, pytest.approx(true, 1e-9))


@pytest.mark.parametrize("states", [2, 3, 5, 8, 9, 33])
def test_a_draw_can_reach_every_state(states):
    for row, table in enumerate(np.eye(states)):
        network = reference.BayesianNetwork([("a", table)])
        assert reference.ancestral_sample(network, 1, np.random.default_rng(0))["a"] == row


@pytest.mark.parametrize(("length", "shown"), [(2, 3), (9, 10), (10, 9), (50, 9)])
def test_a_long_cycle_is_abridged_and_still_closes(length, shown):
    with pytest.raises(ValueError) as raised:
        reference.flow_depth({i: FlowNode("exp", (i + 1) % length) for i in range(length)})
    names = str(raised.value).partition(": ")[2].split(" -> ")
    assert (names[0], len([name for name in names if name != "..."])) == (names[-1], shown)
    assert ("..." in names) == (length > 9)


@pytest.mark.parametrize("u", [1e-200, 0.75, 1, 3])
def test_a_directional_difference_moves_no_further_than_the_gradients(u):
    along, each = [], []
    reference.directional_derivative(lambda x: along.append(x.item()) or x, [0], [u])
    reference.finite_difference_gradient(lambda x: each.append(x.item()) or x, [0])
    assert max(each) / 2 <= max(along) < max(each)


@pytest.mark.parametrize("far", [1e-300, 1e-30, 1e30, 1e300])
def test_an_example_of_any_size_decides_separability(far):
    X = [[1, 0], [0, 1], [1, 1], [-far, -far]]
    with pytest.raises(reference.SeparableDataError, match="linearly separable"):
        reference.logistic_regression(X, [1, 1, 1, 0], intercept=False)
    assert not separable(np.array(X))
