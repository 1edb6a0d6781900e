"""The chain rule, and back-propagation as its cheapest arrangement on a flow graph."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement, pairwise
from math import prod
from typing import Any, TypeAlias

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.steps import Derived, Every, Let, Refute

Parents: TypeAlias = Sequence[Sequence[int]]
"""A flow graph: the parents of each node, all of smaller index. The last node is the output."""


def _quadratic(name: str, variables: Sequence[Any]) -> Any:
    """The general polynomial of degree 2."""
    terms = combinations_with_replacement([1, *variables], 2)
    return sum(sp.Symbol(f"{name}{i}") * a * b for i, (a, b) in enumerate(terms))


@claim(
    "backprop.chain-rule",
    "For all polynomials C and g of degree at most 2, where g has 1 to 3 components, the"
    " derivative of C(g(θ)) is Σ_i (∂C/∂g_i)(dg_i/dθ), a single product when g is a scalar.",
    Status.PROVED_AT_SIZE,
    pitfalls=("P5",),
)
def chain_rule() -> Steps:
    theta = sp.Symbol("θ")
    for size in 1, 2, 3:
        g = sp.symbols(f"g:{size}")
        cost = _quadratic("c", g)
        inner = {gi: _quadratic(name, [theta]) for gi, name in zip(g, "pqr", strict=False)}
        if size == 1:
            reason = "Measure θ from the point of interest. For a scalar g, take"
            yield Let(reason, "(C, g0)", (cost, inner[g[0]]))
        by_rule: Any = sum(cost.diff(gi).xreplace(inner) * inner[gi].diff(theta) for gi in g)
        yield Derived(
            f"With {size} component(s), multiply out C(g(θ)) and read off the coefficient of θ."
            " It is the sum that the rule gives.",
            "dC/dθ",
            sp.expand(cost.xreplace(inner)).coeff(theta, 1),
            by_rule.xreplace({theta: sp.S.Zero}),
        )


chain_rule_smooth = Claim(
    "backprop.chain-rule-smooth",
    "The derivative of C(g(θ)) is Σ_i (∂C/∂g_i)(dg_i/dθ).",
    ("C and g are differentiable.",),
    ("P5",),
)


@pitfall(
    "P5",
    "The chain rule reads Σ_i (∂C/∂g)(∂g_i/∂θ).",
    "Each term takes the partial in its own component: Σ_i (∂C/∂g_i)(∂g_i/∂θ).",
)
def missing_index() -> Steps:
    theta, g1, g2 = sp.symbols("θ g1 g2")
    cost, inner = g1 + 2 * g2, {g1: theta, g2: theta**2}
    yield Let("At θ = 1, take", "(C, g)", (cost, (theta, theta**2)))
    derivative = cost.subs(inner).diff(theta).subs(theta, 1)
    yield Derived("Differentiate the composition.", "dC/dθ", derivative, 5)
    slopes = sum(value.diff(theta).subs(theta, 1) for value in inner.values())
    for g in inner:
        reason = f"The formula without the index agrees, if ∂C/∂g is read as ∂C/∂{g}."
        yield Refute(Derived(reason, "dC/dθ", cost.diff(g) * slopes, derivative))


flow_graph = Claim(
    "backprop.flow-graph",
    "The nodes of a flow graph can be numbered so that parents come before their children, and one"
    " pass in that order computes every node u_i = f_i(parents of i).",
    hypotheses=("The graph has no cycle.",),
)


def local_partial(child: int, parent: int) -> Any:
    return sp.Symbol(f"d{child}{parent}")


def reverse_sweep(parents: Parents, partial: Callable[[int, int], Any]) -> tuple[list[Any], int]:
    """The derivative of the output in every node, and the number of edges visited."""
    adjoints: list[Any] = [0] * (len(parents) - 1) + [1]
    visits = 0
    for child in reversed(range(len(parents))):
        for parent in parents[child]:
            adjoints[parent] += adjoints[child] * partial(child, parent)
            visits += 1
    return adjoints, visits


def paths(parents: Parents, start: int, end: int) -> Iterator[list[int]]:
    """Every directed path, as a list of nodes. Parallel edges give a path each."""
    if start == end:
        yield [end]
    for parent in parents[end]:
        yield from ([*path, end] for path in paths(parents, start, parent))


def _complete(size: int) -> Parents:
    return [range(child) for child in range(size)]


def _composed_derivatives(parents: Parents) -> list[Any]:
    """SymPy's derivative of the output, written as one nested expression, in a nudge to each node.

    Each f_i is an unknown function, of which SymPy is told only the names of the partials.
    """
    nudges = sp.symbols(f"e:{len(parents)}")
    values: list[Any] = []
    for i, inputs in enumerate(parents):
        names = {"fdiff": lambda _, k, i=i: local_partial(i, parents[i][k - 1])}
        f = type(f"f{i}", (sp.Function,), names)
        values.append(nudges[i] + (f(*(values[j] for j in inputs)) if inputs else 0))
    return [values[-1].diff(nudge) for nudge in nudges]


_ALL_GRAPHS = (
    "Each node has all earlier ones as parents, and dij is the local partial of u_i in u_j. Any"
    " other graph of that size is the case where some dij are zero."
)


@claim(
    "backprop.reverse-recursion",
    "Start from ∂u_N/∂u_N = 1 and go through the nodes in reverse. Then ∂u_N/∂u_j is the sum,"
    " over the children i of j, of ∂u_N/∂u_i times the local partial of u_i in u_j. Shown for up"
    " to 5 nodes.",
    Status.PROVED_AT_SIZE,
    hypotheses=("Each node is differentiable in its parents.",),
)
def reverse_recursion() -> Steps:
    yield Let(_ALL_GRAPHS, "parents", [list(inputs) for inputs in _complete(4)])
    for size in 2, 3, 4, 5:
        recursion, _ = reverse_sweep(_complete(size), local_partial)
        yield Derived(
            f"With {size} nodes, differentiating the nested expression gives what the recursion"
            " gives.",
            "∂u_N/∂u",
            _composed_derivatives(_complete(size)),
            recursion,
        )


@claim(
    "backprop.path-sum",
    "∂u_N/∂u_i is a sum with one term for each directed path from i to N: the product of the"
    " local partials along that path. Shown for up to 5 nodes.",
    Status.PROVED_AT_SIZE,
    hypotheses=("Each node is differentiable in its parents.",),
)
def path_sum() -> Steps:
    yield Let(_ALL_GRAPHS, "parents", [list(inputs) for inputs in _complete(4)])
    for size in 2, 3, 4, 5:
        graph = _complete(size)
        sums = [
            sum(
                prod(local_partial(child, parent) for parent, child in pairwise(path))
                for path in paths(graph, start, size - 1)
            )
            for start in range(size)
        ]
        yield Derived(
            f"With {size} nodes, differentiating the nested expression gives the sums over paths.",
            "∂u_N/∂u",
            _composed_derivatives(graph),
            sums,
        )


def diamonds(depth: int) -> Parents:
    """A chain of diamonds: each splits into two nodes, which then join."""
    graph: list[list[int]] = [[]]
    for top in range(0, 3 * depth, 3):
        graph += [[top], [top], [top + 1, top + 2]]
    return graph


@claim(
    "backprop.cost",
    "A chain of k diamonds has 2^k paths, yet back-propagation sums them all in 4k steps, one for"
    " each edge. Paths are listed for k up to 10, and steps are counted for k up to 40.",
    Status.ENUMERATED,
)
def cost() -> Steps:
    yield Every(
        "List the paths.",
        (
            Derived("", f"paths for k = {k}", len(list(paths(diamonds(k), 0, 3 * k))), 2**k)
            for k in range(1, 11)
        ),
    )
    sweeps = {k: reverse_sweep(diamonds(k), lambda *_: 1) for k in range(1, 41)}
    yield Every(
        "With every local partial 1, each path adds 1 to the derivative. Count the visits.",
        (
            Derived("", f"(derivative, visits) for k = {k}", (adjoints[0], visits), (2**k, 4 * k))
            for k, (adjoints, visits) in sweeps.items()
        ),
    )
