"""Back-propagation on generated graphs: against SymPy, paths, autograd, differences and mpmath."""

from functools import reduce
from itertools import pairwise
from typing import Any

import autograd
import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.networks import backprop as spec
from verify.oracle.arithmetics import FLOATS, FUNCTIONS, Objects
from verify.oracle.derivatives import AUTOGRAD
from verify.oracle.precise import precisely
from verify.suite.check import check
from verify.suite.expect import expect, expect_close, expect_gradient
from verify.suite.flow_graphs import RULES, Graph, Node, Plan, build, plans
from verify.suite.inputs import Floats, seeds

SHAPES = ((2, 3), (3,), (2, 1), (3, 3), ())
_FEW_ENTRIES = ((2,), (2, 1), ())
_SYMPY = Objects(sp.Rational, lambda: sp.pi, {name: getattr(sp, name, abs) for name in FUNCTIONS})


def _arguments(graph: Graph) -> tuple[dict[int, reference.FlowNode], dict[int, Floats]]:
    """The graph for `reference`, children first, so that it has to find the order itself."""
    nodes = {
        i: reference.FlowNode(rule, *parents, **RULES[rule].constants)
        for i, (rule, parents) in reversed(graph.numbered())
    }
    return nodes, dict(enumerate(graph.inputs))


def _input_gradient(graph: Graph) -> tuple[Floats, Floats]:
    """The reference's gradient in the flat inputs, and the error allowed in it."""
    nodes, inputs = _arguments(graph)
    gradients = reference.backpropagate(nodes, inputs, max(nodes)).gradients
    allowed = np.repeat(graph.rounding()[1][: len(inputs)], [x.size for x in graph.inputs])
    return np.concatenate([np.ravel(gradients[i]) for i in inputs]), allowed


@check("backprop.flow-graph", plan=plans, seed=seeds)
def forward_pass_is_the_composition(plan: Plan, seed: int) -> None:
    """`flow_forward` puts parents first, and each node has the value that mpmath gives it."""
    graph = build(plan, SHAPES, seed)
    got = reference.flow_forward(*_arguments(graph))
    place = {name: index for index, name in enumerate(got)}
    for i, node in graph.numbered():
        expect([place[j] < place[i] for j in node.parents], "parents before their children")
    for i, allowed in enumerate(graph.rounding()[0]):
        true = precisely(lambda m, x, i=i: graph.values(m, x)[i], graph.flat_inputs)
        expect_close(got[i], true, allowed, "mpmath")


@check("backprop.chain-rule", seed=seeds, size=st.integers(1, 3), tries=10)
def polynomials_obey_the_rule(seed: int, size: int) -> None:
    """`backpropagate` gives Σ_i (∂C/∂g_i)(dg_i/dθ) for quadratic C and g, exactly on integers."""
    rng = np.random.default_rng(seed)
    (a, b, c), theta = rng.integers(-9, 10, (3, size)), int(rng.integers(-9, 10))
    node = reference.FlowNode
    graph = {
        "θ²": node("multiply", "θ", "θ"),
        "aθ²": node("multiply", "a", "θ²"),
        "g": node("add", "aθ²", "b"),
        "cg": node("multiply", "c", "g"),
        "cg²": node("multiply", "cg", "g"),
        "C": node("sum", "cg²"),
    }
    found = reference.backpropagate(graph, {"θ": theta, "a": a, "b": b, "c": c}, "C")
    by_rule = (2 * c * (a * theta**2 + b)) @ (2 * a * theta)
    expect(found.gradients["θ"] == by_rule, "the sum that the rule gives", "rational")


@check("backprop.chain-rule-smooth", plan=plans, seed=seeds, tries=8)
def gradient_is_the_symbolic_derivative(plan: Plan, seed: int) -> None:
    """`backpropagate` gives SymPy's derivative of the graph, written as one expression."""
    graph = build(plan, _FEW_ENTRIES, seed)
    x = np.array(sp.symbols(f"x:{graph.flat_inputs.size}"))
    total = np.sum(graph.values(_SYMPY, x)[-1])
    derivative = sp.lambdify([list(x)], [total.diff(v) for v in x], "mpmath", docstring_limit=0)
    true = precisely(lambda _, point: derivative(point), graph.flat_inputs)
    got, allowed = _input_gradient(graph)
    expect_close(got, true, allowed, "symbolic")


@check("backprop.reverse-recursion", plan=plans, seed=seeds, tries=15)
def gradient_is_that_of_the_composition(plan: Plan, seed: int) -> None:
    """`backpropagate` agrees with autograd and differences, with broadcasting and shared nodes."""
    graph = build(plan, SHAPES, seed)
    got, allowed = _input_gradient(graph)
    expect_gradient(got, lambda m, x: graph.values(m, x)[-1], graph.flat_inputs, allowed)


def _local_jacobian(node: Node, parent: int, values: list[Floats]) -> Floats:
    def local(x: Any) -> Any:
        operands = [x if j == parent else values[j] for j in node.parents]
        return RULES[node.rule].formula(AUTOGRAD, *operands)

    return np.reshape(autograd.jacobian(local)(values[parent]), (-1, np.size(values[parent])))


@check("backprop.path-sum", plan=plans, seed=seeds)
def gradient_is_the_sum_over_paths(plan: Plan, seed: int) -> None:
    """In every node, `backpropagate` gives the sum over paths of products of local Jacobians."""
    graph = build(plan, SHAPES, seed)
    values = graph.values(FLOATS, graph.flat_inputs)
    parents = [()] * len(graph.inputs) + [tuple(set(node.parents)) for node in graph.nodes]
    local = {(j, i): _local_jacobian(n, j, values) for i, n in graph.numbered() for j in parents[i]}
    output = len(values) - 1
    got = reference.backpropagate(*_arguments(graph), output).gradients
    for start, allowed in enumerate(graph.rounding()[1]):
        total = np.zeros(np.size(values[start]))
        for path in spec.paths(parents, start, output):
            factors = [local[edge] for edge in pairwise(path)]
            total += reduce(np.matmul, reversed(factors), np.ones(np.size(values[output])))
        # The products along the paths round as much as the reference does.
        expect_close(np.ravel(got[start]), total, 2 * allowed, "autograd")


@check("backprop.cost", depth=st.integers(1, 40), examples=[{"depth": 40}], tries=8)
def diamonds_take_one_visit_an_edge(depth: int) -> None:
    """`backpropagate` sums the 2^k paths through k diamonds in 4k visits, up to k = 40."""
    graph = {
        i: reference.FlowNode("add" if len(parents) == 2 else "negative", *parents)
        for i, parents in enumerate(spec.diamonds(depth))
        if parents
    }
    result = reference.backpropagate(graph, {0: 1.0}, 3 * depth)
    expect(result.gradients[0] == (-2) ** depth, "a term (-1)^k for each path", "rational")
    expect(result.edge_visits == 4 * depth, "one visit for each edge", "rational")


@check("backprop.cost", plan=plans, seed=seeds, tries=10)
def any_graph_takes_one_visit_an_edge(plan: Plan, seed: int) -> None:
    """On any graph, `backpropagate` visits just the edges that lead to the output, once each."""
    graph = build(plan, SHAPES, seed)
    nodes, inputs = _arguments(graph)
    parents = [()] * len(inputs) + [node.parents for node in graph.nodes]
    edges = sum(len(parents[i]) for i in nodes if any(spec.paths(parents, i, max(nodes))))
    visits = reference.backpropagate(nodes, inputs, max(nodes)).edge_visits
    expect(visits == edges, "one visit for each edge", "rational")
