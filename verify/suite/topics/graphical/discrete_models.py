"""The model classes, their conversions and their parameter counts, against full joint tables."""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical import discrete_models as spec
from spec.graphical.joint_tables import Table, bits, dimension, potentials, states
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays
from verify.suite.small_models import (
    POSITIVE,
    SmallModel,
    as_array,
    precise_log,
    small_models,
)


@check("graphical.table-size", sizes=st.lists(st.integers(1, 3), min_size=1, max_size=3), tries=8)
def table_parameters_are_its_dimension(sizes: list[int]) -> None:
    """`joint_table_parameters` is the rank of the Jacobian, and stays exact for 5,000 bits."""
    named = dict(zip("abc", sizes, strict=False))
    true = dimension(potentials(named, [named]))
    expect(reference.joint_table_parameters(sizes) == true, f"{true} parameters", "rational")
    grown = reference.joint_table_parameters(np.array(sizes + [2] * 5000))
    expect(grown + 1 == len(states(named)) << 5000, "each bit doubles the table", "rational")


@check("graphical.directed-factorization", model=small_models(directed=True, observed=0), tries=12)
def network_is_the_product_of_its_tables(model: SmallModel) -> None:
    """The joint of a `BayesianNetwork` is the plain product, and summing it gives Z = 1."""
    got = reference.marginal(model.built, tuple(model.measure.sizes))
    model.expect_probabilities(got, as_array(model.measure))
    log_z = reference.log_partition(model.built.to_markov_network())
    expect_close(log_z, 0, model.log_error, "rational")


@check("graphical.relay-count", bins=st.integers(1, 30), examples=[{"bins": 100}], tries=8)
def relay_race_has_the_counted_parameters(bins: int) -> None:
    """`relay_race` is the chain, with the counted parameters and binomial legs."""
    race = reference.relay_race(bins)
    expect(race.parents == spec.RELAY, "the chain t0 → t1 → t2")
    counted = spec.directed_parameters(spec.RELAY, bins)
    expect(race.free_parameters == counted, f"{counted} parameters", "rational")
    trials = 3 * (bins // 2)  # three binomial legs add up to one
    early = [Fraction(math.comb(trials, t), 2**trials) for t in range(bins - 1)]
    true = np.array([*early, 1 - sum(early)], np.float64)
    # Each of 3 tables has logs of up to `bins`, rounded 4 times, and each sum has `bins` terms.
    allowed = 2 * (3 * 4 * 2 + 3) * (bins + 1) * U * true
    expect_close(reference.marginal(race, "t2"), true, allowed, "rational")


@check(
    "graphical.parameter-bound",
    model=small_models(directed=True, weights=POSITIVE, variables=4, observed=0),
    tries=12,
)
def network_parameters_are_its_dimension(model: SmallModel) -> None:
    """`BayesianNetwork.free_parameters` is the rank of the Jacobian, and is within n k^m."""
    got, true = model.built.free_parameters, dimension(model.factors, directed=True)
    expect(got == true, f"{true} parameters", "rational")
    k, m = max(model.measure.sizes.values()), max(len(factor.sizes) for factor in model.factors)
    expect(got <= model.built.stored_entries <= len(model.factors) * k**m, "at most n k^m")


@check("graphical.undirected-factorization", model=small_models(directed=False), tries=12)
def markov_network_is_the_product_of_its_potentials(model: SmallModel) -> None:
    """The energy of each state of a `MarkovNetwork` is minus the log of its exact weight."""
    got = [model.built.energy(state) for state in model.measure.states()]
    true = [-precise_log(weight) if weight else math.inf for weight in model.measure.entries]
    expect_close(got, true, model.log_error, "rational")


@check(
    "graphical.energy-cliques", energies=arrays((5, 2, 2), st.integers(-9, 9).map(float)), tries=6
)
def energies_add_as_potentials_multiply(energies: Floats) -> None:
    """The six-variable `EnergyModel` has the five edges, and the product of the potentials."""
    terms = list(zip(map(tuple, spec.PAIR_TERMS), energies, strict=True))
    built = reference.EnergyModel((scope, in_bits * math.log(2)) for scope, in_bits in terms)
    expect(sorted(map("".join, built.edges)) == sorted(spec.PAIR_TERMS), "one edge a term")
    tables = [Table(bits(s), [Fraction(2) ** -int(e) for e in E.flat]) for s, E in terms]
    model = SmallModel(tables, False, {})
    for form in (built, built.to_markov_network(), model.built.to_energy_model()):
        model.expect_probabilities(reference.marginal(form, [*"ABCDEF"]), model.posterior("ABCDEF"))


@check("graphical.factor-graph", model=small_models(), tries=12)
def factor_graph_joins_factors_to_arguments(model: SmallModel) -> None:
    """`to_factor_graph` keeps the distribution, and its scopes make the undirected graph."""
    graph, undirected = model.built.to_factor_graph(), model.built.to_markov_network()
    arguments = {(i, name) for i, factor in enumerate(model.factors) for name in factor.sizes}
    expect(sorted(graph.edges) == sorted(arguments), "an edge for each argument")
    pairs = {pair for factor in model.factors for pair in combinations(sorted(factor.sizes), 2)}
    expect(sorted(undirected.edges) == sorted(pairs), "an edge for each pair within a scope")
    names = tuple(model.measure.sizes)
    got = reference.marginal(graph, names, model.evidence)
    model.expect_probabilities(got, model.posterior(names))


@check(
    "graphical.factor-ambiguity",
    model=small_models(directed=False, weights=POSITIVE, variables=4, observed=0),
    examples=[
        {"model": SmallModel(potentials(dict.fromkeys("abc", 3), scopes), False, {})}
        for scopes in (spec.TRIANGLE, ["abc"])
    ],
    tries=10,
)
def undirected_parameters_are_the_dimension(model: SmallModel) -> None:
    """A `FactorGraph` counts its stored entries, and as free parameters the Jacobian's rank."""
    graph, true = model.built.to_factor_graph(), dimension(model.factors)
    expect(graph.free_parameters == true, f"{true} parameters", "rational")
    expect(graph.stored_entries == spec.stored(list(model.factors)), "every entry counted")
