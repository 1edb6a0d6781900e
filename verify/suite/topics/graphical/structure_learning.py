"""Fitted tables, BIC and greedy search, against rational likelihoods of every small graph."""

from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical import structure_learning as spec
from spec.graphical.joint_tables import Parents, Table, bits, dags
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.small_models import as_array, precise_log

_SIZES = {"a": 2, "b": 3, "c": 2}
_STATES = {name: range(size) for name, size in _SIZES.items()}
_GRAPHS = dags("abc")
_NEEDS_REVERSAL = Table(bits("abcd"), [40, 1, 40, 20, 40, 1, 20, 40, 0, 2, 5, 0, 5, 5, 20, 40])
_NEEDS_REMOVAL = Table(bits("abcd"), [20, 40, 1, 5, 40, 0, 40, 1, 1, 2, 2, 40, 40, 5, 2, 1])
_counts = (
    st.lists(st.sampled_from([0, 1, 2, 5, 20]), min_size=12, max_size=12)
    .filter(any)
    .map(lambda entries: Table(_SIZES, entries))
)


def _data(counts: Table) -> dict[str, Any]:
    return {v: np.repeat([x[v] for x in counts.states()], counts.entries) for v in counts.sizes}


def _bic(counts: Table, parents: Parents) -> tuple[float, float]:
    """The score, and its allowed error. Each row adds three logs of rounded ratios, so 3 u, and
    all terms have one sign, so the few other roundings are relative to the sum."""
    true = precise_log(spec.score(counts, parents)) / 2
    return true, U * (3 * counts.total() + 8 * abs(true))


@check(
    "graphical.structure-learning",
    counts=_counts,
    parents=st.sampled_from(_GRAPHS),
    pseudocount=st.integers(0, 2),
    tries=15,
)
def score_and_tables_are_the_defined_ones(
    counts: Table, parents: Parents, pseudocount: int
) -> None:
    """`bic_score` is the exact penalized likelihood, and `fit_bayesian_network` the frequencies."""
    data = _data(counts)
    got = reference.bic_score(parents, data, states=_STATES)
    expect_close(got, *_bic(counts, parents), "rational")
    network = reference.fit_bayesian_network(parents, data, states=_STATES, pseudocount=pseudocount)
    for child, group in parents.items():
        family = counts.marginal((*group, child))
        rows = np.array(family.entries, object).reshape(-1, _SIZES[child]) + Fraction(pseudocount)
        rows[rows.sum(axis=1) == 0] = 1
        true = as_array(Table(family.sizes, [*(rows / rows.sum(axis=1, keepdims=True)).flat]))
        # One division, then a rescaling by a sum of up to three entries.
        expect_close(network.conditionals[child].table, true, 6 * U * true, "rational")


@check(
    "graphical.structure-learning",
    counts=_counts,
    examples=[{"counts": counts} for counts in (spec.COUNTS, _NEEDS_REVERSAL, _NEEDS_REMOVAL)],
    tries=10,
)
def search_climbs_to_a_local_maximum(counts: Table) -> None:
    """`greedy_structure_search` raises the exact score until no one change of an edge would."""
    states = {name: range(size) for name, size in counts.sizes.items()}
    found = reference.greedy_structure_search(_data(counts), states=states)
    expect_close(found.scores[0], *_bic(counts, dict.fromkeys(states, ())), "rational")
    best, allowed = _bic(counts, found.parents)
    expect_close(found.scores[-1], best, allowed, "rational")
    expect(list(found.scores) == sorted(set(found.scores)), "a rising score")
    graphs = dags(list(states))
    expect(spec.arrows(found.parents) in map(spec.arrows, graphs), "an acyclic graph")
    for graph in graphs:
        changed = spec.arrows(graph) ^ spec.arrows(found.parents)
        if len(set(map(frozenset, changed))) == 1:
            # The search ignores gains within its stated noise, 32 u (rows + |score|).
            slack = 2 * allowed + 32 * U * (counts.total() + abs(best))
            expect(_bic(counts, graph)[0] <= best + slack, "no better neighbor", "rational")


@check("graphical.structure-learning")
def search_recovers_a_chain(seed: int) -> None:
    """From 5,000 samples of a chain, the search finds its two edges and no other.

    A false edge must raise twice the log-likelihood by 9 log 5000 = 77 on 9 degrees of freedom,
    or by more on more, which by the chi-squared law has chance below 1e-11. A true edge gains
    about 2,200 ± 60 in log-likelihood and costs 38, and joining the ends gains 1,400 less.
    """
    sticky = 0.1 + 0.6 * np.eye(4)
    chain = reference.BayesianNetwork(
        [("a", [0.25] * 4), (("a", "b"), sticky), (("b", "c"), sticky), ("d", [0.25] * 4)]
    )
    data = reference.ancestral_sample(chain, 5000, np.random.default_rng(seed))
    found = reference.greedy_structure_search(data).parents
    edges = sorted("".join(sorted(arrow)) for arrow in spec.arrows(found))
    expect(edges == ["ab", "bc"], "the edges of the chain", "experiment")
    expect(bool(reference.d_separated(found, "a", "c", "b")), "no collider", "experiment")
