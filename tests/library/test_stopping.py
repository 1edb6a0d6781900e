"""The rules by which iterations stop, at their limits, on scripted or hand-worked runs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference
from reference import GaussianMixture, Layer, MarkovNetwork

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def scripted(values, lengths=None, slopes=None, **options):
    """The reason and the number of steps of a run that meets just these values."""
    lengths = iter(np.ones(len(values)) if lengths is None else lengths)
    slopes = iter(np.ones(len(values)) if slopes is None else slopes)
    objective = iter(values)
    run = reference.minimize(
        lambda x: next(objective),
        lambda x: [next(slopes)],
        [0],
        lambda x, g: x + next(lengths),
        max_steps=len(values) - 1,
        **options,
    )
    return run.reason.value, run.steps


@pytest.mark.parametrize(
    ("values", "tolerance", "diverged"),
    [
        ([-4, -9, -4 + 2.0**-24], 0, False),
        ([-4, -9, -4 + 1.01 * 2.0**-24], 0, True),
        ([0, 1, 0], 0, False),
        # A noisy run must rise by more than its start, and by ten times its first half's noise.
        ([-3, -3, 0], None, False),
        ([-3, -3, 0.5], None, True),
        ([1, 1, -1, 1, 21], None, False),
        ([1, 1, -1, 1, 21.5], None, True),
        ([1, -1, 1, 99, 21.5], None, True),
        ([1, 1, 1, 3, 99, 21], None, False),
        ([1], None, False),
    ],
)
def test_ending_above_the_start(values, tolerance, diverged):
    reason = "diverged" if diverged else "step-limit"
    assert scripted(values, tolerance=tolerance) == (reason, len(values) - 1)


GROWING = [*range(2, 13)]


@pytest.mark.parametrize(
    ("values", "lengths", "diverged"),
    [
        ([99, *GROWING], GROWING, True),
        ([99, 99, *GROWING], [50, *GROWING], True),
        ([99, 3, *GROWING[1:]], GROWING, False),
        ([99, *GROWING[:-1], 11], GROWING, False),
        ([99, *GROWING], [3, *GROWING[1:]], False),
        ([99, *GROWING], GROWING[::-1], False),
        ([0] * 12, [*(n / 2**20 for n in GROWING[:-1]), 2], True),
        ([0] * 12, [*GROWING[:-1], 2e6], False),
        ([0] * 12, [*GROWING[:-1], 2e6 + 1], True),
        ([0] * 11, [*GROWING[:-2], 1e9], False),
    ],
)
def test_ten_steps_of_growth(values, lengths, diverged):
    assert scripted(values, lengths)[0] == ("diverged" if diverged else "step-limit")


def test_convergence_is_tested_at_every_point_and_is_sharp():
    assert scripted([0] * 3, slopes=[1, 1.01e-8, -1e-8]) == ("converged", 2)
    assert scripted([0], slopes=[0], tolerance=0) == ("converged", 0)
    assert scripted([0] * 3, slopes=[0] * 3, tolerance=None) == ("step-limit", 2)


@pytest.mark.parametrize(("patience", "steps"), [(1, 2), (2, 5), (3, 6)])
def test_a_tie_is_no_new_best(patience, steps):
    losses = iter([5, 4, 4, 3, 9, 3, 3, 3])
    options = {"validation": lambda x: next(losses), "patience": patience}
    assert scripted([0] * 8, **options) == ("early-stopped", steps)


def test_a_gradient_that_overflows_is_divergence():
    assert scripted([0] * 4, slopes=[1, 1, math.inf]) == ("diverged", 1)
    assert scripted([0] * 4, slopes=map(math.exp, [1, 1, 999])) == ("diverged", 1)
    with pytest.raises(ValueError, match="gradient must be finite at start"):
        scripted([0], slopes=[math.nan])


def test_training_that_overflows_within_an_epoch_is_divergence():
    with pytest.raises(reference.DivergenceError):
        reference.mlp_train(
            [Layer([[1]], [0])],
            np.ones((6, 1)),
            np.zeros((6, 1)),
            "mean_squared_error",
            step_size=1e150,
            batch_size=1,
            rng=np.random.default_rng(0),
        )


def test_a_sweep_that_overflows_is_infinite():
    moved = reference.coordinate_sweep([0, 0], [1e300, 0], [[1e-300, 1], [1, 1]])
    assert moved.tolist() == [math.inf, math.inf]


@pytest.mark.parametrize("damping", [0.25, 0.75])
def test_the_residual_of_damped_messages(damping):
    """The one message is -3 (1 - damping^k) after k rounds."""
    model = MarkovNetwork([("a", [1, math.exp(-3)])])
    for rounds in (1, 2, 5):
        beliefs = reference.loopy_belief_propagation(model, damping=damping, max_steps=rounds)
        assert (beliefs.converged, beliefs.steps) == (False, rounds)
        assert beliefs.residual == pytest.approx(3 / 4 * damping ** (rounds - 1), 1e-12)
        assert_allclose(beliefs.marginals["a"][0], reference.sigmoid(3 - 3 * damping**rounds))
    again = reference.loopy_belief_propagation(model, damping=damping, tolerance=beliefs.residual)
    assert (again.converged, again.steps) == (True, 5)
    usual = reference.loopy_belief_propagation(model, damping=damping)
    assert damping * 1e-10 < usual.residual <= 1e-10


@pytest.mark.parametrize("method", [reference.loopy_belief_propagation, reference.mean_field])
@pytest.mark.parametrize(("table", "rounds"), [([1, 1], 1), ([1, 3], 2), ([1, 0], 2)])
def test_one_round_settles_a_lone_variable_and_one_more_shows_it(method, table, rounds):
    model = MarkovNetwork([("a", table)])
    fit = method(model, tolerance=0)
    assert (fit.converged, fit.steps) == (True, rounds)
    fit = method(model, max_steps=1)
    assert (fit.converged, fit.steps) == (rounds == 1, 1)


def test_em_stops_at_the_first_gain_within_the_tolerance():
    x, start = [-2, -1, 0, 0.5, 1, 3, 4], GaussianMixture([0.5, 0.5], [-1, 1], [1, 1])
    gains = np.diff(reference.gaussian_mixture_em(x, start).log_likelihoods)
    assert gains[-1] <= 1e-8 < gains[:-1].min()
    fit = reference.gaussian_mixture_em(x, start, max_steps=3)
    assert (fit.converged, len(fit.log_likelihoods)) == (False, 3)
    fit = reference.gaussian_mixture_em(x, GaussianMixture([1], [0], [1]), tolerance=0)
    assert (fit.converged, len(fit.log_likelihoods)) == (True, 2)


def test_mean_field_starts_from_uniform_marginals_and_rescales_given_ones():
    model = reference.shared_cold()
    even = dict.fromkeys(model.variables, (0.5, 0.5))
    first = reference.mean_field(model, initial=even, max_steps=1).lower_bound
    assert reference.mean_field(model, max_steps=1).lower_bound == first
    heavy = dict.fromkeys(model.variables, (0.5 + 2**-22, 0.5 + 2**-22))
    assert reference.mean_field_bound(model, heavy) == reference.mean_field_bound(model, even)


def test_training_keeps_one_iterate():
    run = reference.mlp_train(
        [Layer([[1]], [0])], [[1]], [[0]], "mean_squared_error", step_size=0.01, epochs=3
    ).run
    assert (run.steps, len(run.path)) == (3, 1)
