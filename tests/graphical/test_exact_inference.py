"""Exact inference on long, wide, extreme and published models."""

from itertools import combinations, pairwise

import mpmath
import numpy as np
import pytest

import reference
from reference import BayesianNetwork, EnergyModel, MarkovNetwork, all_marginals, marginal
from verify.suite.topics.graphical import exact_inference as checks

COPY = [[1, 0], [0, 1]]
START, MOVE, EMIT = [0.5, 0.5], [[0.875, 0.125], [0.25, 0.75]], np.array([[1, 63], [2, 62]]) / 64


def hidden_markov(observations):
    steps = range(len(observations))
    factors = [("h0", START), *(((f"h{s}", f"h{t}"), MOVE) for s, t in pairwise(steps))]
    factors += [((f"h{t}", f"x{t}"), EMIT) for t in steps]
    return BayesianNetwork(factors), {f"x{t}": x for t, x in enumerate(observations)}


def forward_backward(observations):
    """Unscaled, in mpmath, whose exponents do not underflow."""
    with mpmath.workdps(30):
        move, emit = (np.frompyfunc(mpmath.mpf, 1, 1)(table) for table in (MOVE, EMIT))
        forward, backward = [START * emit[:, observations[0]]], [np.ones(2)]
        for early, late in zip(observations[1:], observations[:0:-1], strict=True):
            forward.append(forward[-1] @ move * emit[:, early])
            backward.append(move @ (emit[:, late] * backward[-1]))
        total = forward[-1].sum()
        return (np.array(forward) * backward[::-1] / total).astype(float), float(mpmath.log(total))


@pytest.mark.parametrize("length", [180, 200, 10_000])
def test_a_long_chain_stays_accurate(length):
    observations = (np.random.default_rng(0).random(length) < 0.1).astype(int).tolist()
    model, evidence = hidden_markov(observations)
    true, log_evidence = forward_backward(observations)
    got = all_marginals(model, evidence)
    # The chain forgets, so a marginal sees only the roundings of a few dozen nearby steps.
    np.testing.assert_allclose([got[f"h{t}"] for t in range(length)], true, rtol=1e-14)
    middle = length // 2
    np.testing.assert_allclose(marginal(model, f"h{middle}", evidence), true[middle], rtol=1e-14)
    assert reference.log_evidence(model, evidence) == pytest.approx(log_evidence, rel=1e-15)


def test_evidence_that_swings_past_the_range_of_floats_and_back():
    """The odds reach 9^-2000 before the other half of the evidence restores them."""
    noisy, children = [[0.9, 0.1], [0.1, 0.9]], [f"x{i}" for i in range(4000)]
    model = BayesianNetwork([("class", [0.3, 0.7]), *((("class", x), noisy) for x in children)])
    evidence = {x: int(i < 2000) for i, x in enumerate(children)}
    # Logs of size 4400, summed pairwise in 12 levels, are right to 12 × 4400 u.
    np.testing.assert_allclose(marginal(model, "class", evidence), [0.3, 0.7], rtol=1.2e-11)
    assert all_marginals(model)["x7"] == pytest.approx([0.34, 0.66], rel=1e-14)


def test_energies_far_outside_the_range_of_exp():
    model = EnergyModel([("a", [-1e5, -1e5 + 1]), (["a", "b"], np.full((2, 2), 1e12))])
    assert marginal(model, "a")[0] == pytest.approx(1 / (1 + np.exp(-1)), rel=1e-15)
    assert reference.log_evidence(model, {"b": 0}) == pytest.approx(-np.log(2), rel=1e-15)


QUERIES = {
    "marginal": lambda model, evidence: marginal(model, "coin", evidence),
    "all_marginals": all_marginals,
    "log_partition": reference.log_partition,
    "log_evidence": reference.log_evidence,
    "gradient": reference.log_partition_gradient,
    "directed": reference.as_bayesian_network,
    "loopy": reference.loopy_belief_propagation,
    "mean_field": reference.mean_field,
    "transition": reference.gibbs_transition_matrix,
    "gibbs": lambda model, evidence: reference.gibbs_sample(
        model, 1, np.random.default_rng(0), evidence=evidence
    ),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"a": 0, "b": 1}, "'a', 'b'.* impossible"),
        ({"a": 0, "c": 1}, "'a', 'c'.* impossible"),
        ({"z": 0}, "variable 'z'"),
        ({"a": "yes"}, "'a' has no state 'yes'"),
        ({"a": -1}, "'a' has no state -1"),
        ({"a": np.nan}, "'a' has no state nan"),
        (["a"], "evidence must map"),
    ],
)
def test_bad_evidence_is_an_error_even_far_from_the_query(query, evidence, message):
    model = BayesianNetwork([("coin", START), ("a", START), ([*"ab"], COPY), ([*"bc"], COPY)])
    for form in (model, model.to_factor_graph()):
        with pytest.raises(ValueError, match=message):
            query(form, evidence)


def test_every_variable_may_be_observed():
    model, seen = BayesianNetwork([("coin", START), (["coin", "a"], COPY)]), {"coin": 1, "a": 1}
    with np.errstate(all="raise"):
        found = {name: query(model, seen) for name, query in QUERIES.items()}
    certain = {"coin": [0, 1], "a": [0, 1]}
    np.testing.assert_equal(found["marginal"], certain["coin"])
    for marginals in (
        found["all_marginals"],
        all_marginals(found["directed"]),
        found["loopy"].marginals,
        found["mean_field"].marginals,
    ):
        np.testing.assert_equal(marginals, certain)
    for log_probability in (
        found["log_partition"],
        found["log_evidence"],
        found["mean_field"].lower_bound,
    ):
        assert log_probability == pytest.approx(-np.log(2), rel=1e-15)
    np.testing.assert_equal([abs(part) for part in found["gradient"]], [[0, 1], [[0, 0], [0, 1]]])
    np.testing.assert_equal(found["transition"], [[1]])
    np.testing.assert_equal(found["gibbs"], {"coin": [[1]], "a": [[1]]})


def grid(rows, columns, potential):
    cells = [(i, j) for i in range(rows) for j in range(columns)]
    pairs = [((i, j), n) for i, j in cells for n in ((i, j + 1), (i + 1, j)) if n in cells]
    return MarkovNetwork((tuple(map(str, pair)), potential) for pair in pairs)


def test_a_grid_of_more_variables_than_einsum_has_labels():
    """The hard-square count of a 10 × 10 grid, against a transfer matrix in integers."""
    rows = [r for r in range(2**10) if not r & r >> 1]
    ways = dict.fromkeys(rows, 1)
    for _ in range(9):
        ways = {r: sum(n for s, n in ways.items() if not r & s) for r in rows}
    got = reference.log_partition(grid(10, 10, [[1, 1], [1, 0]]), max_table=2**11)
    assert got == pytest.approx(np.log(float(sum(ways.values()))), rel=1e-14)


@pytest.mark.parametrize("query", [all_marginals, reference.log_partition])
def test_a_table_past_the_limit_is_refused_with_its_size(query):
    clique = MarkovNetwork((pair, MOVE) for pair in combinations(map(str, range(40)), 2))
    with pytest.raises(ValueError, match=r"1,099,511,627,776 entries.*max_table is 16,777,216"):
        query(clique)
    with pytest.raises(ValueError, match=r"10,000 entries.*max_table is 9,999"):
        query(reference.relay_race(), {"t2": 70}, max_table=9999)


def test_a_refusal_gives_the_size_that_would_do():
    with pytest.raises(ValueError, match="2,147,483,648 entries"):
        reference.log_partition(grid(30, 30, MOVE))


def test_message_passing_also_limits_the_sum_of_its_tables():
    with pytest.raises(ValueError, match="in all, and the limit is 134,217,728"):
        all_marginals(grid(20, 20, MOVE))
    assert all_marginals(hidden_markov([0] * 100)[0], max_table=4)["h0"].tolist() == START


def test_a_joint_past_the_limit_is_refused_with_its_size():
    model, _ = hidden_markov([0] * 500)
    with pytest.raises(ValueError, match=r"about 10\^301 entries"):
        marginal(model, model.variables)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_results_keep_the_dtype(dtype):
    model = BayesianNetwork([("a", dtype([0.1, 0.9])), ([*"ab"], dtype(MOVE))])
    results = [
        marginal(model, "a"),
        *all_marginals(model, {"b": 0}).values(),
        *reference.log_partition_gradient(model),
        *reference.mean_field(model).marginals.values(),
        *reference.loopy_belief_propagation(model).marginals.values(),
        reference.gibbs_transition_matrix(model),
        reference.as_bayesian_network(model).factors[0].table,
    ]
    assert {result.dtype for result in results} == {np.dtype(dtype)}


def test_many_more_small_models():
    assert checks.messages_are_exact_on_the_bucket_tree.run(1, thorough=True).failure is None


@pytest.fixture(scope="module", params=["ALARM", "HEPAR II"])
def published(request):
    pytest.importorskip("pgmpy")
    from benchmarks import marginals

    theirs = marginals.published(request.param)
    return marginals, theirs, marginals.from_pgmpy(theirs)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("observed", [0, 1, 5, 50])
def test_published_networks_agree_with_pgmpy(published, observed):
    marginals, theirs, ours = published
    evidence = marginals.findings(ours, observed, seed=observed)
    got = all_marginals(ours, evidence)
    # The published rows miss 1 by up to 1e-7, and only ours are rescaled. On the rescaled
    # tables, the two differ by rounding alone.
    for model, tolerance in ((theirs, 1e-6), (marginals.to_pgmpy(ours), 1e-13)):
        true = marginals.pgmpy_marginals(marginals.VariableElimination(model), evidence)
        assert true.keys() == got.keys() - evidence.keys()
        for name, p in true.items():
            np.testing.assert_allclose(got[name], p, rtol=tolerance)
            np.testing.assert_allclose(marginal(ours, name, evidence), p, rtol=tolerance)
