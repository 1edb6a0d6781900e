"""Separation against NetworkX, and on graphs too large for anything but linear time."""

from itertools import pairwise

import pytest

from reference import d_separated, separated
from spec.graphical.joint_tables import dags, graphs, queries
from spec.graphical.separation import is_active


@pytest.mark.parametrize(("names", "count"), [("ab", 3), ("abc", 25), ("abcd", 543)])
def test_every_small_dag_agrees_with_networkx(names, count):
    nx = pytest.importorskip("networkx")
    assert len(dags(names)) == count
    asked = queries(names)
    for parents in dags(names):
        graph = nx.DiGraph(parents).reverse()
        for a, b, given in asked:
            answer = d_separated(parents, a, b, given)
            assert bool(answer) == nx.is_d_separator(graph, set(a), set(b), set(given))
            if path := answer.active_path:
                assert path[0] in a and path[-1] in b and len(set(path)) == len(path)
                assert nx.is_path(graph.to_undirected(as_view=True), path)
                assert is_active(tuple(graph.edges), path, given)


def test_every_small_undirected_graph_agrees_with_networkx():
    nx = pytest.importorskip("networkx")
    for edges in graphs("abcd"):
        neighbors = {v: [b for a, b in edges if a == v] for v in "abcd"}
        for a, b, given in queries("abcd"):
            rest = nx.Graph(neighbors)
            rest.remove_nodes_from(given)
            joined = any(nx.has_path(rest, u, v) for u in a for v in b)
            assert bool(separated(neighbors, a, b, given)) == (not joined)


def test_a_deep_graph_with_exponentially_many_paths():
    layers = [(f"left{i}", f"right{i}") for i in range(10_000)]
    parents = {name: above for above, below in pairwise(layers) for name in below}
    for decide in (d_separated, separated):
        assert len(decide(parents, "left0", "right9999").active_path) == 10_000
        assert decide(parents, "left0", "right9999", layers[9000])
    assert d_separated(parents, "left0", "right0")
    assert len(d_separated(parents, "left0", "right0", "left9999").active_path) == 3


@pytest.mark.parametrize(
    ("graph", "query", "message"),
    [
        ({"a": "b", "b": "c", "c": "a"}, ("a", "b"), "cycle through .*'b'"),
        ({"a": ["a", "b"]}, ("a", "b"), "cycle through 'a'"),
        ({"a": "b"}, ("a", "z"), "b names the unknown variable 'z'"),
        ({"a": "b"}, ("a", "b", "z"), "given names the unknown variable 'z'"),
        ({"a": "b"}, ("a", "b", "a"), "disjoint, but share 'a'"),
        ([("a", "b")], ("a", "b"), "graph must map"),
    ],
)
def test_bad_input_is_named(graph, query, message):
    with pytest.raises(ValueError, match=message):
        d_separated(graph, *query)
