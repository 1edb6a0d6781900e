"""Building discrete models: what is accepted, what is kept, and what each error names."""

import numpy as np
import pytest

import reference
from reference import BayesianNetwork, EnergyModel, Factor, FactorGraph, MarkovNetwork

FAIR, COPY = [0.5, 0.5], [[1, 0], [0, 1]]
RAIN = ("rain", FAIR)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([(["rain", "wet"], COPY), (["wet", "rain"], COPY)], "cycle through .*'wet'"),
        ([RAIN, (["wet", "wet"], COPY)], "'wet' more than once"),
        ([RAIN, (["rain", "wet"], [[1.5, -0.5], FAIR])], "'wet' must be finite and not negative"),
        ([RAIN, (["rain", "wet"], [[np.nan, 1], FAIR])], "'wet' must be finite"),
        ([RAIN, (["rain", "wet"], [[0.5, 0.4999], FAIR])], "'wet' must sum to 1.*0.9999"),
        ([RAIN, (["rain", "wet"], [[0.9, 0.2], [0.1, 0.8]])], "'wet' must sum to 1 along its last"),
        ([RAIN, (["rain", "wet"], FAIR)], "'wet' must be 2-dimensional"),
        ([RAIN, (["rain", "wet"], [FAIR, [1]])], "'wet' must be a rectangular"),
        ([RAIN, (["rain", "wet"], [FAIR] * 3)], "'rain' has 2 states in one table and 3"),
        ([RAIN, ({"rain", "wet"}, COPY)], "not in a set"),
        ([(["rain", "wet"], COPY)], "no table for 'rain'"),
        ([RAIN, RAIN], "'rain' is the child"),
        ([("rain", [])], "'rain' must not be empty"),
        ([(0, FAIR)], "by strings"),
        ([], "factors must not be empty"),
        ({"rain": FAIR}, "factors must hold"),
    ],
)
def test_a_bad_network_is_refused_by_name(factors, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork(factors)


@pytest.mark.parametrize(
    "states",
    [{"rain": ["no"]}, {"rain": ["no", "no"]}, {"rain": 2}, {"rain": [[0], [1]]}, {"rain": {0, 1}}],
)
def test_bad_labels_name_the_variable(states):
    with pytest.raises(ValueError, match="'rain'"):
        BayesianNetwork([RAIN], states)


def test_a_row_that_misses_one_by_rounding_is_rescaled():
    network = BayesianNetwork([("die", [0.3333333] * 3)])
    np.testing.assert_allclose(network.conditionals["die"].table, 1 / 3, rtol=2**-52)
    np.testing.assert_allclose(reference.marginal(network, "die"), 1 / 3, rtol=2**-50)


def test_tables_are_private_copies():
    table = np.array([1.0, 3.0])
    factor = Factor("a", table)
    table[0] = 100
    assert factor.table.tolist() == [1, 3]
    with pytest.raises(ValueError, match="read-only"):
        factor.table[0] = 100


def test_every_conversion_keeps_the_distribution_and_labels():
    cold = reference.shared_cold()
    forms = [cold.to_factor_graph(), cold.to_energy_model(), reference.as_bayesian_network(cold)]
    assert [type(form) for form in forms] == [FactorGraph, EnergyModel, BayesianNetwork]
    for form in (*forms, forms[-1].to_markov_network()):
        assert form.states == cold.states
        got = 130 * reference.marginal(form, cold.variables).ravel()
        np.testing.assert_allclose(got, [4, 2, 1, 10, 2, 1, 10, 100], rtol=1e-14)
        assert form.free_parameters == 5


def test_the_moral_graph_marries_parents():
    network = BayesianNetwork([("a", FAIR), ("b", FAIR), ([*"abc"], np.full((2, 2, 2), 0.5))])
    assert set(network.to_markov_network().edges) == {("a", "b"), ("a", "c"), ("b", "c")}


def test_only_a_markov_network_holds_a_zero():
    with pytest.raises(ValueError, match="'a', 'b' holds a zero"):
        MarkovNetwork([(["a", "b"], COPY)]).to_energy_model()
    forbidding = MarkovNetwork([Factor.from_energy("a", [np.inf, 5])])
    assert reference.marginal(forbidding, "a").tolist() == [0, 1]


@pytest.mark.parametrize("energy", [np.nan, -np.inf, 1e301])
def test_a_bad_energy_names_the_variable(energy):
    with pytest.raises(ValueError, match="'a'"):
        EnergyModel([("a", [0, energy])])


def test_a_factor_gives_back_its_energy():
    energy = reference.Factor.from_energy("a", np.float32([0, 1.5, np.inf])).energy
    assert (energy.dtype, energy.tolist()) == (np.float32, [0, 1.5, np.inf])
    assert not np.signbit(energy[0])
