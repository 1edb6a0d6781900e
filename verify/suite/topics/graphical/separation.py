"""Separation and d-separation, against every path in the graph and against true independence."""

from itertools import combinations
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical import separation as spec
from spec.graphical.discrete_models import RELAY
from spec.graphical.joint_tables import COLD, Edges, Names, Table, independence_test, queries
from verify.suite.check import check
from verify.suite.expect import expect
from verify.suite.small_models import WITH_ZEROS, SmallModel, small_models

_weights = st.lists(st.integers(1, 99), min_size=4, max_size=4)


def _expect_answer(answer: Any, rule: spec.Rule, edges: Edges, query: Any) -> None:
    active = list(spec.active_paths(rule, edges, *query))
    expect(bool(answer) == (not active), f"separated is {not active} for {query}")
    if active:
        shortest = [path for path in active if len(path) == min(map(len, active))]
        expect(answer.active_path in shortest, f"a shortest active path for {query}")


def _expect_sound(model: SmallModel, decide: Any, rule: spec.Rule, edges: Edges) -> None:
    independent = independence_test(model.measure)
    expect(set(model.built.variables) == set(model.measure.sizes), "the same variables")
    for query in queries(sorted(model.measure.sizes)):
        answer = decide(model.built, *query)
        _expect_answer(answer, rule, edges, query)
        expect(not answer or independent(*query), f"independence for {query}", "rational")


@check("graphical.separation", model=small_models(weights=WITH_ZEROS, variables=4), tries=15)
def separated_sets_are_independent(model: SmallModel) -> None:
    """`separated` names a shortest open path if there is one, and else independence holds."""
    edges = {
        (a, b) for factor in model.factors for a in factor.sizes for b in factor.sizes if a < b
    }
    _expect_sound(model, reference.separated, spec.avoids, tuple(edges))


@check(
    "graphical.d-separation",
    model=small_models(directed=True, weights=WITH_ZEROS, variables=4),
    tries=15,
)
def d_separated_sets_are_independent(model: SmallModel) -> None:
    """`d_separated` names a shortest active path if there is one, and else independence holds."""
    families = [tuple(factor.sizes) for factor in model.factors]
    arrows = tuple((parent, child) for *group, child in families for parent in group)
    _expect_sound(model, reference.d_separated, spec.is_active, arrows)


@check(
    "graphical.d-separation",
    arrows=st.lists(
        st.sampled_from([*combinations("abcdefg", 2)]), min_size=5, max_size=10, unique=True
    ),
    order=st.permutations("abcdefg"),
    examples=[{"arrows": [("a", "c"), ("b", "c"), ("c", "d"), ("d", "e")], "order": [*"abefgcd"]}],
)
def active_paths_in_larger_graphs(arrows: Edges, order: Names) -> None:
    """On seven variables, `d_separated` agrees with a search through every path."""
    graph = {child: [a for a, b in arrows if b == child] for child in order}
    for observed in range(6):
        query = (order[:1], order[1:2], order[2 : 2 + observed])
        _expect_answer(reference.d_separated(graph, *query), spec.is_active, tuple(arrows), query)


def _expect_ends_independent(
    model: SmallModel, built: Any, first: str, middle: str, last: str
) -> None:
    """Whatever is known of the first, the last has its conditional given the middle alone."""
    true = np.array(model.measure.conditional(last, [middle]).entries, np.float64).reshape(2, 2)
    for i, j in np.ndindex(2, 2):
        evidence = {first: built.states[first][i], middle: built.states[middle][j]}
        model.expect_probabilities(reference.marginal(built, last, evidence), true[j])


@check("graphical.relay-independence", first=_weights, second=_weights, tries=8)
def last_runner_forgets_the_first(first: list[int], second: list[int]) -> None:
    """In a relay with any tables, `marginal` of t2 given t0 and t1 is p(t2 | t1)."""
    start, handover = Table({"t0": 2, "t1": 2}, first), Table({"t1": 2, "t2": 2}, second)
    tables = [(start if v != "t2" else handover).conditional(v, RELAY[v]) for v in RELAY]
    model = SmallModel(tables, True, {})
    _expect_ends_independent(model, model.built, *RELAY)
    expect(bool(reference.d_separated(model.built, "t0", "t2", "t1")), "t1 blocks the path")
    expect(not reference.d_separated(model.built, "t0", "t2"), "nothing else does")


@check("graphical.cold-example", home=_weights, work=_weights, tries=8)
def colleague_ignores_the_roommate(home: list[int], work: list[int]) -> None:
    """In `shared_cold`, and with any potentials, the roommate adds nothing once you are known."""
    people = ("roommate", "you", "colleague")
    model = SmallModel([Table(COLD[0].sizes, home), Table(COLD[1].sizes, work)], False, {})
    _expect_ends_independent(model, model.built, *people)
    cold, built = SmallModel(COLD, False, {}), reference.shared_cold()
    _expect_ends_independent(cold, built, *people)
    cold.expect_probabilities(reference.marginal(built, people), cold.posterior(people))


@check("graphical.incomplete", order=st.permutations("abc"), tries=6)
def graph_misses_independences_of_xor(order: Names) -> None:
    """Whichever bit is the XOR, all pairs are independent but `d_separated` finds only one."""
    a, b, c = order
    tables = [
        spec.XOR.conditional(a, ()),
        spec.XOR.conditional(b, ()),
        spec.XOR.conditional(c, (a, b)),
    ]
    model, pairs = SmallModel(tables, True, {}), ((a, b), (a, c), (b, c))
    for pair in pairs:
        model.expect_probabilities(reference.marginal(model.built, pair), np.full((2, 2), 0.25))
    found = [bool(reference.d_separated(model.built, *pair)) for pair in pairs]
    expect(found == [True, False, False], "only the parents are d-separated")
