"""Back-propagation on any acyclic graph of array operations."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonempty, real_array, rounded
from reference.networks._array_operations import ARITHMETIC
from reference.networks._primitives import UNITS, Primitive, finite, lookup, named
from reference.operations import loss, norms, probabilities, transformer, units

__all__ = ["Backpropagation", "FlowNode", "backpropagate", "flow_depth", "flow_forward"]

_OPERATIONS = {
    **ARITHMETIC,
    **UNITS,
    **named(probabilities, "logsumexp", "cross_entropy", "binary_cross_entropy"),
    **named(probabilities, "entropy", "kl_divergence"),
    **named(norms, "variance", "l2_norm", "clip_by_norm", "mean_squared_error"),
    **named(loss, "gaussian_nll", "mean_absolute_error", "l1_penalty", "l2_penalty"),
    **named(transformer, "attention"),
    **named(units, "rbf"),
}


@dataclass(frozen=True, eq=False, init=False)
class FlowNode:
    """`FlowNode(operation, *parents, **constants)` computes operation(*parents, **constants).

    A flow graph is a mapping from names to nodes, in any order. Each parent names another node or
    an input, and gets a gradient; constants, such as `labels` or `axis`, do not.

    The operation is a `Primitive`, or the name of a unit, norm or loss that has a `NAME_vjp`, or
    one of add, subtract, multiply, divide, matmul, negative, exp, log, sin, cos, transpose (of the
    last two axes), power (`exponent`), reshape (`shape`), sum and mean (`axis`, `keepdims`).
    """

    operation: Primitive
    parents: tuple[Hashable, ...]
    constants: Mapping[str, Any]

    def __init__(self, operation: str | Primitive, /, *parents: Hashable, **constants: Any) -> None:
        if not parents or not all(isinstance(parent, Hashable) for parent in parents):
            raise ValueError("parents must be one or more names; put arrays in the inputs")
        object.__setattr__(self, "operation", lookup(operation, _OPERATIONS, "operation"))
        object.__setattr__(self, "parents", parents)
        object.__setattr__(self, "constants", constants)


class Backpropagation(NamedTuple):
    """The output's value, its gradient in every input and node, and the edges it took."""

    value: Array
    gradients: dict[Any, Array]
    edge_visits: int


def flow_forward(
    graph: Mapping[Any, FlowNode], inputs: Mapping[Any, ArrayLike]
) -> dict[Any, Array]:
    """The value of every input and node, in an order that has parents before their children.

    The work is done in float64, and each value is rounded once, to the dtype of the inputs.

    >>> graph = {"y": FlowNode("add", "square", "x"), "square": FlowNode("multiply", "x", "x")}
    >>> flow_forward(graph, {"x": [3]})
    {'x': array([3.]), 'square': array([9.]), 'y': array([12.])}
    """
    values, dtype = _evaluate(graph, inputs), float_dtype(*inputs.values())
    return {name: rounded(value, dtype) for name, value in values.items()}


def backpropagate(
    graph: Mapping[Any, FlowNode],
    inputs: Mapping[Any, ArrayLike],
    output: Hashable,
    upstream: ArrayLike | None = None,
) -> Backpropagation:
    """The gradient of sum(upstream * output), by default of sum(output), in all inputs and nodes.

    Nodes are taken in reverse order, so a node's gradient is complete before it is passed to its
    parents. Each edge that leads to the output is visited once, however many paths share it, and
    nothing recurses. What the output does not depend on has gradient zero.

    >>> graph = {"y": FlowNode("add", "square", "x"), "square": FlowNode("multiply", "x", "x")}
    >>> result = backpropagate(graph, {"x": [3]}, "y")
    >>> result.gradients["x"], result.edge_visits
    (array([7.]), 4)
    """
    values, dtype = _evaluate(graph, inputs), float_dtype(*inputs.values())
    if not isinstance(output, Hashable) or output not in values:
        raise ValueError(f"output must name a node or an input, but is {output!r}")
    shape = values[output].shape
    seed = np.ones(shape) if upstream is None else real_array(upstream, "upstream").copy()
    if seed.shape != shape:
        raise ValueError(f"upstream has shape {seed.shape}, but {output!r} has shape {shape}")
    adjoints, visits = {output: seed}, 0
    with np.errstate(all="ignore"):
        for name in reversed(values):
            if name not in adjoints:
                continue
            adjoint = finite(np.asarray(adjoints[name]), f"the gradient in {name!r}")
            if name in graph:
                for parent, share in _shares(name, graph[name], adjoint, values):
                    adjoints[parent] = adjoints.get(parent, 0) + share
                    visits += 1
    gradients = {
        name: rounded(adjoints[name] if name in adjoints else np.zeros_like(value), dtype)
        for name, value in values.items()
    }
    return Backpropagation(rounded(values[output], dtype), gradients, visits)


def flow_depth(graph: Mapping[Any, FlowNode]) -> int:
    """The number of edges on the graph's longest path.

    >>> flow_depth({"y": FlowNode("add", "square", "x"), "square": FlowNode("multiply", "x", "x")})
    2
    """
    depths: dict[Any, int] = {}
    for name in _parents_first(graph):
        depths[name] = 1 + max(depths.get(parent, 0) for parent in graph[name].parents)
    return max(depths.values(), default=0)


def _parents_first(graph: Mapping[Any, FlowNode]) -> list[Any]:
    if not isinstance(graph, Mapping) or not all(isinstance(n, FlowNode) for n in graph.values()):
        raise ValueError("graph must map names to FlowNode values")
    sorter = TopologicalSorter({name: node.parents for name, node in graph.items()})
    try:
        return [name for name in sorter.static_order() if name in graph]
    except CycleError as error:
        cycle = list(map(repr, error.args[1]))
        shown = cycle if len(cycle) <= 10 else [*cycle[:8], "...", cycle[-1]]
        raise ValueError(f"graph has a cycle: {' -> '.join(shown)}") from None


def _evaluate(graph: Mapping[Any, FlowNode], inputs: Mapping[Any, ArrayLike]) -> dict[Any, Array]:
    order = _parents_first(graph)
    if not isinstance(inputs, Mapping):
        raise ValueError("inputs must map names to arrays")
    values = {name: nonempty(value, f"input {name!r}").copy() for name, value in inputs.items()}
    with np.errstate(all="ignore"):
        for name in order:
            node = graph[name]
            if name in values:
                raise ValueError(f"{name!r} is both an input and a node")
            for parent in node.parents:
                if parent not in values:
                    raise ValueError(
                        f"parent {parent!r} of {name!r} is neither a node nor an input"
                    )
            value = np.array(_call(node.operation.function, name, node, values), np.float64)
            values[name] = finite(value, f"node {name!r}")
    return values


def _call(
    function: Callable[..., Any], name: Any, node: FlowNode, values: dict[Any, Array], *first: Array
) -> Any:
    arguments = [values[parent] for parent in node.parents]
    try:
        return function(*first, *arguments, **node.constants)
    except (TypeError, ValueError) as error:
        shapes = [argument.shape for argument in arguments]
        raise ValueError(f"node {name!r}, with parents of shapes {shapes}: {error}") from error


def _shares(
    name: Any, node: FlowNode, adjoint: Array, values: dict[Any, Array]
) -> list[tuple[Any, Array]]:
    """What this node adds to the gradient of each parent."""
    result = _call(node.operation.vjp, name, node, values, adjoint)
    shares = result if isinstance(result, tuple) else (result,)
    if len(shares) != len(node.parents):
        raise ValueError(
            f"node {name!r} has {len(node.parents)} parent(s), but its operation gives"
            f" {len(shares)} gradient(s); pass an argument that has none by keyword"
        )
    return [
        (parent, _unbroadcast(np.asarray(share, np.float64), values[parent].shape, name))
        for parent, share in zip(node.parents, shares, strict=True)
    ]


def _unbroadcast(share: Array, shape: tuple[int, ...], name: Any) -> Array:
    """Broadcasting uses one entry many times, so the gradients of those uses add."""
    if share.shape == shape:
        return share
    padded = (1,) * (share.ndim - len(shape)) + shape
    if len(padded) == share.ndim:
        summed: Array = share.sum(tuple(i for i, n in enumerate(padded) if n == 1), keepdims=True)
        if summed.shape == padded:
            return summed.reshape(shape)
    raise ValueError(f"node {name!r} gives a gradient of shape {share.shape} for shape {shape}")
