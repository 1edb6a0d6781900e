"""Flow graphs: every operation against PyTorch, very large graphs, and bad input."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

from reference import FlowNode, Primitive, backpropagate, flow_depth, flow_forward
from verify.oracle.arithmetics import FLOATS
from verify.suite.flow_graphs import build, plans
from verify.suite.inputs import seeds
from verify.suite.topics.networks.backprop import SHAPES

BROADCASTS = [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2, 3)), ((4, 1, 3), (1, 2, 1)), ((), ())]
PRODUCTS = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 4)),
    ((2, 3), (3, 4)),
    ((3,), (5, 3, 4)),
    ((5, 2, 3), (3,)),
    ((5, 1, 2, 3), (6, 3, 1)),
]
AXES = [{}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"axis": (0, 2)}, {"keepdims": True}]
ROWS, LABELS = (2, 3), [2, 0]


def reduction(name, axis=(0, 1, 2), keepdims=False):
    return lambda t, x: getattr(t, name)(x, axis, keepdims)


CASES = [
    *(
        (name, shapes, {}, lambda t, a, b, name=name: getattr(t, name)(a, b))
        for name in ("add", "subtract", "multiply", "divide", "matmul")
        for shapes in (PRODUCTS if name == "matmul" else BROADCASTS)
    ),
    *(
        (name, [ROWS], {}, lambda t, x, name=name: getattr(t, name)(x))
        for name in ("negative", "exp", "log", "sin", "cos", "tanh", "sigmoid", "relu")
    ),
    *((name, [(2, 3, 4)], a, reduction(name, **a)) for name in ("sum", "mean") for a in AXES),
    ("add", [ROWS, (3,), ()], {}, lambda t, a, b, c: a + b + c),
    ("power", [ROWS], {"exponent": -1.5}, lambda t, x: x**-1.5),
    ("power", [(2, 1)], {"exponent": [0, 1, 2]}, lambda t, x: x ** t.arange(3)),
    ("transpose", [(2, 3, 4)], {}, lambda t, x: x.mT),
    ("reshape", [ROWS], {"shape": (3, -1)}, lambda t, x: x.reshape(3, 2)),
    ("softmax", [ROWS], {}, lambda t, x: x.softmax(-1)),
    ("logsumexp", [ROWS], {}, lambda t, x: x.logsumexp(-1)),
    ("maxout", [ROWS], {}, lambda t, x: x.amax(-1)),
    ("variance", [ROWS], {}, lambda t, x: x.var(-1, correction=0)),
    ("l2_norm", [ROWS], {}, lambda t, x: x.norm(dim=-1)),
    ("rms_norm", [ROWS], {"eps": 0.5}, lambda t, x: t.nn.functional.rms_norm(x, [3], eps=0.5)),
    ("clip_by_norm", [ROWS], {"max_norm": 0.5}, lambda t, x: x / x.norm(dim=-1)[:, None] / 2),
    ("mean_squared_error", [ROWS, ROWS], {}, lambda t, a, b: (a - b).square().mean(-1)),
    ("mean_absolute_error", [ROWS, ROWS], {}, lambda t, a, b: (a - b).abs().mean(-1)),
    ("l1_penalty", [ROWS], {"strength": 3}, lambda t, x: 3 * x.abs().sum()),
    ("l2_penalty", [ROWS], {}, lambda t, x: x.square().sum() / 2),
    ("cross_entropy", [ROWS], {"labels": LABELS}, lambda t, x: -x.log_softmax(-1)[[0, 1], LABELS]),
    ("binary_cross_entropy", [(2,)], {"targets": [1, 1]}, lambda t, x: -x.sigmoid().log()),
    ("rbf", [(3,)], {"center": [1] * 3, "width": 1}, lambda t, x: (-(x - 1) @ (x - 1)).exp()),
    (
        "gaussian_nll",
        [ROWS, ROWS, ()],
        {},
        lambda t, mean, y, variance: -t.distributions.Normal(mean, variance.sqrt()).log_prob(y),
    ),
    (
        "attention",
        [ROWS, (4, 3), (4, 5)],
        {},
        lambda t, q, k, v: t.nn.functional.scaled_dot_product_attention(q, k, v),
    ),
]


@pytest.mark.parametrize(("name", "shapes", "constants", "peer"), CASES, ids=[c[0] for c in CASES])
def test_operation_matches_pytorch(name, shapes, constants, peer):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    inputs = dict(enumerate(rng.uniform(0.5, 2, shape) for shape in shapes))
    leaves = [torch.tensor(x, requires_grad=True) for x in inputs.values()]
    output = peer(torch, *leaves)
    upstream = rng.uniform(-1, 1, output.shape)
    expected = output.detach(), *torch.autograd.grad(output, leaves, torch.tensor(upstream))
    result = backpropagate({"y": FlowNode(name, *inputs, **constants)}, inputs, "y", upstream)
    for got, true in zip([result.value, *map(result.gradients.get, inputs)], expected, strict=True):
        # At most 30 terms below 10 are summed, each a few roundings off.
        assert_allclose(got, true.numpy(), rtol=0, atol=1e-12, strict=True)


def test_distributions_inside_a_graph_match_pytorch():
    torch = pytest.importorskip("torch")
    inputs = dict(zip("ab", np.random.default_rng(0).standard_normal((2, 4)), strict=True))
    graph = {
        "p": FlowNode("softmax", "a"),
        "q": FlowNode("softmax", "b"),
        "H": FlowNode("entropy", "p"),
        "KL": FlowNode("kl_divergence", "p", "q"),
        "cross-entropy": FlowNode("add", "H", "KL"),
    }
    a, b = (torch.tensor(x, requires_grad=True) for x in inputs.values())
    (-a.softmax(0) @ b.log_softmax(0)).backward()
    got = backpropagate(graph, inputs, "cross-entropy").gradients
    assert_allclose([got["a"], got["b"]], np.array([a.grad, b.grad]), rtol=0, atol=1e-13)


def test_generated_graphs_broadcast_share_and_have_tight_bounds():
    features, bounds = [], []

    @settings(max_examples=100)
    @given(plan=plans, seed=seeds)
    def collect(plan, seed):
        graph = build(plan, SHAPES, seed)
        shapes = [np.shape(value) for value in graph.values(FLOATS, graph.flat_inputs)]
        uses = [j for node in graph.nodes for j in node.parents]
        mixed = any(len({shapes[j] for j in node.parents}) > 1 for node in graph.nodes)
        features.append((mixed, len(set(uses)) < len(uses)))
        bounds.append(graph.rounding()[1].max())

    collect()
    assert (np.mean(features, axis=0) > 0.3).all()
    assert np.median(bounds) < 1e-10


def test_two_to_the_forty_paths_take_eighty_visits():
    graph = {i: FlowNode("add", i - 1, i - 1) for i in range(1, 41)}
    result = backpropagate(graph, {0: [1.0, -1.0]}, 40)
    assert_array_equal(result.gradients[0], [2**40, 2**40])
    assert result.edge_visits == 80


def test_edge_visits_counts_the_work_that_is_done():
    calls = []
    double = Primitive(np.add, lambda w, a, b: (calls.append(w), (w, w))[1])
    graph = {i: FlowNode(double, i - 1, i - 1) for i in range(1, 41)}
    assert backpropagate(graph, {0: 1.0}, 40).edge_visits == 2 * len(calls) == 80


def test_a_chain_of_100_000_nodes_needs_no_recursion():
    graph = {i: FlowNode("add", i - 1, "step") for i in range(100_000, 0, -1)}
    result = backpropagate(graph, {0: 0.0, "step": 0.5}, 100_000)
    assert (result.value, result.gradients["step"], result.edge_visits) == (5e4, 1e5, 2e5)
    assert flow_depth(graph) == 100_000


def test_what_the_output_does_not_use_has_gradient_zero():
    graph = {"y": FlowNode("exp", "x"), "after": FlowNode("multiply", "y", "unused")}
    result = backpropagate(graph, {"x": 0, "unused": [1, 2]}, "y")
    assert_array_equal([result.gradients["unused"], result.gradients["after"]], np.zeros((2, 2)))
    assert result.edge_visits == 1


def test_results_keep_the_dtype_and_share_no_memory():
    x, upstream = np.ones(2, np.float32), np.ones(2)
    graph = {"y": FlowNode("identity", "x"), "z": FlowNode("add", "y", "x")}
    assert backpropagate(graph, {"x": x}, "z").gradients["x"].dtype == np.float32
    x = x.astype(np.float64)
    result = backpropagate(graph, {"x": x}, "z", upstream)
    arrays = [x, upstream, *result.gradients.values(), *flow_forward(graph, {"x": x}).values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize(
    ("graph", "x", "cause"),
    [
        (
            {"y": FlowNode("add", "x", "z"), "z": FlowNode("exp", "y")},
            1,
            "cycle: 'y' -> 'z' -> 'y'",
        ),
        ({"y": FlowNode("exp", "y")}, 1, "cycle"),
        ({i: FlowNode("exp", (i + 1) % 5000) for i in range(5000)}, 1, r"cycle: .{,99}$"),
        ({"y": FlowNode("exp", "w")}, 1, "parent 'w' of 'y'"),
        ({"x": FlowNode("exp", "w")}, 1, "'x' is both"),
        ({"z": FlowNode("exp", "x")}, 1, "output must name"),
        ({"y": ("exp", "x")}, 1, "FlowNode"),
        ({"y": FlowNode("exp", "x")}, np.nan, "input 'x' must be finite"),
        ({"y": FlowNode("exp", "x")}, 1000, "node 'y' is not finite"),
        ({"y": FlowNode("log", "x")}, -1, "node 'y' is not finite"),
        ({"y": FlowNode("power", "x", exponent=0.5)}, 0, "gradient in 'x' is not finite"),
        ({"y": FlowNode("matmul", "x", "x")}, [[1, 2]], r"node 'y', .* \[\(1, 2\), \(1, 2\)\]"),
        ({"y": FlowNode("exp", "x", "x")}, 1, "node 'y'"),
        ({"y": FlowNode("sum", "x", axis=3)}, [1], "node 'y'"),
        ({"y": FlowNode("binary_cross_entropy", "x", "x")}, [1], "by keyword"),
        ({"y": FlowNode(Primitive(np.sum, lambda w, x: w), "x")}, [1, 2], "gradient of shape"),
    ],
)
def test_bad_graph_names_its_cause(graph, x, cause):
    with pytest.raises(ValueError, match=cause):
        backpropagate(graph, {"x": x}, "y")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: FlowNode("mul", "x"), "operation must be .* multiply"),
        (lambda: FlowNode("exp"), "parents"),
        (lambda: FlowNode("exp", np.ones(2)), "put arrays in the inputs"),
        (lambda: backpropagate({}, {"x": [1, 2]}, "x", [1]), "upstream has shape"),
        (lambda: backpropagate({}, {"x": 1}, "x", np.inf), "upstream must be finite"),
    ],
)
def test_bad_argument_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
