"""Loopy belief propagation and mean field where they are known to struggle."""

from itertools import combinations

import numpy as np
import pytest

import reference
from reference import EnergyModel, MarkovNetwork, loopy_belief_propagation, mean_field

COPY = [[1, 0], [0, 1]]


def test_oscillation_is_reported_and_damping_ends_it():
    repelling = [(pair, [[1, -1], [-1, 1]]) for pair in combinations("abcd", 2)]
    model = EnergyModel([("a", [0, 0.1]), *repelling])
    swinging = loopy_belief_propagation(model, max_steps=200)
    assert not swinging.converged and swinging.steps == 200 and swinging.residual > 0.1
    assert loopy_belief_propagation(model, damping=0.5).converged


def test_messages_that_grow_forever_stay_finite():
    model = MarkovNetwork([("a", [2, 1]), *((pair, COPY) for pair in combinations("abcde", 2))])
    with np.errstate(all="raise"):
        beliefs = loopy_belief_propagation(model, max_steps=1500)
    assert beliefs.marginals["a"].tolist() == [1, 0]


def test_mean_field_reaches_the_optimum_that_scipy_finds():
    optimize = pytest.importorskip("scipy.optimize")
    special = pytest.importorskip("scipy.special")
    log_pair = np.log([[2, 1], [1, 10]])

    def negative_bound(logits):
        q = special.softmax(np.stack([logits, np.zeros(3)], axis=1), axis=1)
        return -(q[0] @ log_pair @ q[1] + q[1] @ log_pair @ q[2] + special.entr(q).sum())

    best = optimize.minimize(negative_bound, np.zeros(3), tol=1e-9)
    fit = mean_field(reference.shared_cold())
    assert fit.lower_bound == pytest.approx(-best.fun, abs=1e-10)
    assert fit.marginals["you"][0] == pytest.approx(special.expit(best.x[1]), abs=1e-6)


def test_mean_field_settles_in_one_mode_of_a_hard_constraint():
    model = MarkovNetwork([("a", [1, 3]), ([*"ab"], COPY), ([*"bc"], COPY)])
    assert mean_field(model).lower_bound == pytest.approx(np.log(3))
    other = mean_field(model, initial=dict.fromkeys("abc", (1, 0)))
    assert other.converged and other.lower_bound == 0


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (loopy_belief_propagation, {"damping": 1}, "damping"),
        (loopy_belief_propagation, {"tolerance": np.nan}, "tolerance"),
        (loopy_belief_propagation, {"max_steps": 0}, "max_steps"),
        (mean_field, {"initial": {"you": [0.5, 0.6]}}, r"initial\['you'\]"),
        (mean_field, {"initial": {"me": [0.5, 0.5]}}, "unknown variable 'me'"),
        (mean_field, {"initial": ["you"]}, "initial must map"),
        (reference.mean_field_bound, {"marginals": {"you": [1, 0]}}, "'roommate', 'colleague'"),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(reference.shared_cold(), **options)
