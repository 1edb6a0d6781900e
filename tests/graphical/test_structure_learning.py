"""BIC and greedy search, against pgmpy and on data from known graphs."""

import numpy as np
import pytest

import reference
from reference import bic_score, fit_bayesian_network, greedy_structure_search

PARENTS = {"rain": (), "hose": (), "wet": ("rain", "hose"), "slip": ("wet",)}


@pytest.fixture(scope="module")
def data():
    wet = [[[0.95, 0.05], [0.3, 0.7]], [[0.2, 0.8], [0.05, 0.95]]]
    tables = [[0.6, 0.4], [0.7, 0.3], wet, [[0.8, 0.1, 0.1], [0.3, 0.3, 0.4]]]
    factors = [((*group, v), t) for (v, group), t in zip(PARENTS.items(), tables, strict=True)]
    network = reference.BayesianNetwork(factors, {"wet": ["no", "yes"]})
    return reference.ancestral_sample(network, 5000, np.random.default_rng(0))


def test_search_finds_a_collider(data):
    assert greedy_structure_search(data).parents == PARENTS


@pytest.mark.parametrize("most", [0, 1])
def test_search_respects_max_parents(data, most):
    assert max(map(len, greedy_structure_search(data, max_parents=most).parents.values())) == most


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_score_agrees_with_pgmpy_on_a_data_frame(data):
    theirs = pytest.importorskip("pgmpy.structure_score")
    frame = pytest.importorskip("pandas").DataFrame(data).astype("category")
    true = sum(theirs.BIC(frame).local_score(child, group) for child, group in PARENTS.items())
    assert bic_score(PARENTS, frame) == pytest.approx(true, rel=1e-13)


def test_a_family_too_large_to_store_is_scored_but_not_fitted():
    data = {f"x{i}": [0, 1] for i in range(71)}
    parents = {"x0": [name for name in data if name != "x0"]}
    assert bic_score(parents, data) == pytest.approx(-np.log(2) / 2 * 2.0**70)
    with pytest.raises(ValueError, match="'x0' would have 2,361,183,241,434,822,606,848 entries"):
        fit_bayesian_network(parents, data)


@pytest.mark.parametrize("function", [bic_score, fit_bayesian_network])
@pytest.mark.parametrize(
    ("parents", "data", "states", "message"),
    [
        ({}, {"a": [0, np.nan]}, None, "'a'.* missing value"),
        ({}, {"a": [0, 1], "b": [0]}, None, "'b'.* has 1 rows"),
        ({}, {"a": []}, None, "'a'"),
        ({}, {"a": [0, 2]}, {"a": [0, 1]}, "'a' has no state 2"),
        ({}, np.zeros((3, 2)), None, "data must map"),
        ({"a": "z"}, {"a": [0]}, None, "unknown variable 'z'"),
        ({"a": "b", "b": "a"}, {"a": [0], "b": [0]}, None, "cycle through .*'a'"),
    ],
)
def test_bad_input_is_named(function, parents, data, states, message):
    with pytest.raises(ValueError, match=message):
        function(parents, data, states=states)
