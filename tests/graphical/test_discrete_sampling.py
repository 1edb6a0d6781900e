"""The samplers, and the goodness-of-fit tests that judge them."""

import numpy as np
import pytest

import reference
from reference import BayesianNetwork, MarkovNetwork, ancestral_sample, gibbs_sample
from verify.oracle.goodness_of_fit import chernoff_p_value, pearson_p_value
from verify.suite.topics.graphical.discrete_sampling import counts

COLD = reference.shared_cold()
TWINS = MarkovNetwork([("a", [1, 3]), (["a", "b"], [[1, 0], [0, 1]])])


def rng():
    return np.random.default_rng(0)


def test_pearson_agrees_with_scipy():
    stats = pytest.importorskip("scipy.stats")
    seen, p = np.array([180, 330, 490]), np.array([0.2, 0.3, 0.5])
    assert pearson_p_value(seen, p) == pytest.approx(stats.chisquare(seen, 1000 * p).pvalue)


@pytest.mark.parametrize("sampler", ["ancestral", "gibbs"])
def test_p_values_of_the_samplers_are_uniform(sampler):
    """By the Dvoretzky-Kiefer-Wolfowitz bound, luck exceeds the distance with chance 3e-7."""
    network = BayesianNetwork([("a", [0.4, 0.6]), (["a", "b"], [[0.3, 0.7], [0.6, 0.4]])])
    true, tests, draws = [0.12, 0.28, 0.36, 0.24], 400, 1000
    if sampler == "ancestral":
        drawn = ancestral_sample(network, tests * draws, rng())
    else:
        drawn = gibbs_sample(network, 1, rng(), chains=tests * draws, burn_in=5)
    batches = zip(*(drawn[name].reshape(tests, draws) for name in "ab"), strict=True)
    seen = [counts({"a": a, "b": b}, network.sizes) for a, b in batches]
    p_values = np.sort([pearson_p_value(batch, true) for batch in seen])
    assert abs(p_values - np.arange(1, tests + 1) / tests).max() < 0.14
    assert np.mean([chernoff_p_value(batch, true) <= 0.1 for batch in seen]) <= 0.1


@pytest.mark.parametrize("test", [pearson_p_value, chernoff_p_value])
def test_a_bias_or_one_impossible_draw_fails(test):
    assert test([51_500, 48_500], [0.5, 0.5]) < 1e-9
    assert test([500, 499, 1], [0.5, 0.5, 0]) == 0
    assert test([500, 500, 0], [0.5, 0.5, 0]) == 1


def test_burn_in_and_thinning_select_from_one_stream():
    every = gibbs_sample(COLD, 20, rng(), chains=50, burn_in=0)
    some = gibbs_sample(COLD, 5, rng(), chains=50, burn_in=5, thin=3)
    for name in COLD.variables:
        assert (some[name] == every[name][:, 7::3]).all()


def test_chains_that_zeros_would_trap_start_from_the_joint():
    drawn = gibbs_sample(TWINS, 1, rng(), chains=10_000, burn_in=2)
    assert pearson_p_value(counts(drawn, TWINS.sizes), [0.25, 0, 0, 0.75]) > 1e-6


def test_each_chain_may_have_its_own_start():
    drawn = gibbs_sample(
        TWINS, 2, rng(), chains=2, initial={"a": [0, 1], "b": [0, 1]}, check_mixing=False
    )
    assert drawn["a"].tolist() == [[0, 0], [1, 1]]


def test_draws_are_labels_of_any_kind():
    labels = [None, (1, 2), "three"]
    network = BayesianNetwork([("a", [0.2, 0.3, 0.5])], {"a": labels})
    assert set(ancestral_sample(network, 200, rng())["a"]) == set(labels)
    assert ancestral_sample(network, 0, rng())["a"].shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thin": 0}, "thin"),
        ({"burn_in": -1}, "burn_in"),
        ({"chains": 1.5}, "chains"),
        ({"rng": -1}, "rng"),
        ({"initial": {"a": 0}}, "no state to 'b'"),
        ({"initial": [0, 0]}, "initial must map"),
        ({"initial": {"a": 0, "b": 1}}, "probability 0.*'a', 'b'"),
        ({"initial": {"a": 0, "b": 0}, "evidence": {"a": 1}}, "'a'.* contradicts"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gibbs_sample(TWINS, 1, **{"rng": rng(), **options})


def test_the_wrong_kind_or_size_of_model_is_refused():
    with pytest.raises(ValueError, match="as_bayesian_network"):
        ancestral_sample(COLD, 1, rng())
    with pytest.raises(ValueError, match="1,000,000 joint states; the limit is 4,096"):
        reference.gibbs_transition_matrix(reference.relay_race())
