"""Perceptrons and XOR: against PyTorch and scikit-learn, on real data, and on bad input."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from reference import Layer, Primitive, mlp_flatten, mlp_forward, mlp_gradient, mlp_init, mlp_loss

# Each value takes a few hundred roundings of numbers below 100, in either library.
assert_agree = partial(assert_allclose, rtol=0, atol=1e-11)

UNITS = {
    "identity": lambda F, a: a,
    "sigmoid": lambda F, a: a.sigmoid(),
    "log_sigmoid": lambda F, a: F.logsigmoid(a),
    "softplus": lambda F, a: F.softplus(a),
    "tanh": lambda F, a: a.tanh(),
    "relu": lambda F, a: a.relu(),
    "hard_tanh": lambda F, a: F.hardtanh(a),
    "absolute": lambda F, a: a.abs(),
    "silu": lambda F, a: F.silu(a),
    "gelu": lambda F, a: F.gelu(a),
    "gelu_tanh": lambda F, a: F.gelu(a, approximate="tanh"),
    "softmax": lambda F, a: a.softmax(-1),
    "log_softmax": lambda F, a: a.log_softmax(-1),
    "layer_norm": lambda F, a: F.layer_norm(a, a.shape[-1:]),
    "rms_norm": lambda F, a: F.rms_norm(a, a.shape[-1:], eps=1e-5),
    "maxout": lambda F, a: a.amax(-1),
}
LOSSES = {
    "cross_entropy": lambda F, a, y: F.cross_entropy(a, y),
    "binary_cross_entropy": lambda F, a, y: F.binary_cross_entropy_with_logits(a, y) * y.shape[1],
    "mean_squared_error": lambda F, a, y: F.mse_loss(a, y),
    "mean_absolute_error": lambda F, a, y: F.l1_loss(a, y),
    "kl_divergence": lambda F, q, p: F.kl_div(q.log(), p, reduction="batchmean"),
    "gaussian_nll": lambda F, a, y: 2 * F.gaussian_nll_loss(a[:, :2], y, a[:, 2:].exp(), full=True),
}


def torch_network(torch, layers, X):
    """The output, and the leaves in the order of `mlp_flatten` with the input last."""
    leaves = [torch.tensor(a, requires_grad=True) for k in layers for a in (k.weights, k.bias)]
    h = x = torch.tensor(X, requires_grad=True)
    for layer, W, c in zip(layers, leaves[::2], leaves[1::2], strict=True):
        if layer.unit == "rbf":
            h = (-(h[:, :, None] - W).square().sum(1) / (2 * c).exp()).exp()
        else:
            h = UNITS[layer.unit](torch.nn.functional, torch.tensordot(h, W, 1) + c)
    return h, [*leaves, x]


def random_network(rng, unit, output="identity"):
    layers = mlp_init([3, 5, 6, 4], rng, unit=unit, output=output, pieces=3)
    return [Layer(k.weights, rng.uniform(-0.5, 0.5, k.bias.shape), k.unit) for k in layers]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("unit", [*UNITS, "rbf"])
def test_every_unit_and_loss_matches_pytorch(unit, loss):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    layers = random_network(rng, unit, "softmax" if loss == "kl_divergence" else "tanh")
    X, y = rng.standard_normal((7, 3)), rng.dirichlet(np.ones(4), 7)
    y = {"cross_entropy": y.argmax(axis=1), "gaussian_nll": y[:, :2]}.get(loss, y)
    output, (*leaves, _) = torch_network(torch, layers, X)
    total = LOSSES[loss](torch.nn.functional, output, torch.tensor(y))
    total = total + sum(0.01 * W.abs().sum() + 0.1 / 2 * W.square().sum() for W in leaves[::2])
    expected = np.concatenate(torch.autograd.grad(total, leaves), axis=None)
    assert_agree(mlp_loss(layers, X, y, loss, l1=0.01, l2=0.1), total.item())
    assert_agree(mlp_flatten(mlp_gradient(layers, X, y, loss, l1=0.01, l2=0.1)), expected)


@pytest.mark.parametrize("unit", [*UNITS, "rbf"])
def test_backward_pass_matches_pytorch(unit):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(1)
    layers = random_network(rng, unit, unit)
    X, upstream = rng.standard_normal((7, 3)), rng.standard_normal((7, 4))
    output, leaves = torch_network(torch, layers, X)
    expected = np.concatenate(torch.autograd.grad(output, leaves, torch.tensor(upstream)), None)
    forward = mlp_forward(layers, X)
    got = reference.mlp_backward(upstream, forward)
    assert_agree(forward.output, output.detach())
    assert_agree(np.append(mlp_flatten(got.layers), got.input), expected)


def test_training_takes_the_steps_of_pytorch():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(2)
    layers, X, y = random_network(rng, "tanh"), rng.standard_normal((8, 3)), np.arange(8) % 4
    trained, run = reference.mlp_train(layers, X, y, "cross_entropy", step_size=0.05, epochs=10)
    leaves = torch_network(torch, layers, X)[1][:-1]
    optimizer = torch.optim.SGD(leaves, lr=0.05, momentum=0.9)
    for _ in range(10):
        W, c, V, d, P, b = leaves
        logits = ((torch.tensor(X) @ W + c).tanh() @ V + d).tanh() @ P + b
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(y)).backward()
        optimizer.step()
    assert run.steps == 10
    assert_agree(mlp_flatten(trained), np.concatenate([a.detach() for a in leaves], axis=None))


def digits_accuracies(seed):
    """Held-out accuracy of our perceptron and of MLPClassifier, with 100 rectifiers each."""
    from sklearn import datasets, model_selection, neural_network

    images, labels = datasets.load_digits(return_X_y=True)
    X, X_test, y, y_test = model_selection.train_test_split(
        images / 16, labels, test_size=0.3, random_state=seed, stratify=labels
    )
    rng = np.random.default_rng(seed)
    start = mlp_init([64, 100, 10], rng)
    layers, _ = reference.mlp_train(
        start, X, y, "cross_entropy", step_size=0.05, epochs=30, batch_size=32, rng=rng, l2=1e-4
    )
    ours = np.mean(mlp_forward(layers, X_test).output.argmax(axis=1) == y_test)
    peer = neural_network.MLPClassifier(max_iter=1000, random_state=seed).fit(X, y)
    return ours, peer.score(X_test, y_test)


def test_digits_within_two_points_of_scikit_learn():
    pytest.importorskip("sklearn")
    ours, theirs = digits_accuracies(0)
    assert ours >= theirs - 0.02 > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_xor_is_learned_from_a_random_start(seed):
    X, y = reference.xor_data()
    layers, run = reference.learn_xor(np.random.default_rng(seed))
    assert run.converged
    assert abs(mlp_forward(layers, X).output - y).max() < 0.01


def test_two_rectifiers_end_in_minima_of_different_height():
    runs = [reference.learn_xor(np.random.default_rng(s), hidden=2, unit="relu") for s in range(12)]
    losses = [run.values[-1] for _, run in runs]
    assert min(losses) < 1e-4 and max(losses) > 0.1


def test_saturated_logits_keep_their_loss_and_gradient():
    layers = [Layer([[1000, -1000]], [0, 0])]
    assert mlp_loss(layers, [[1]], [1], "cross_entropy") == 2000
    assert_array_equal(mlp_gradient(layers, [[1]], [1], "cross_entropy")[0].bias, [1, -1])


def test_a_custom_unit_is_differentiated():
    square = Primitive(lambda a: a * a, lambda w, a: 2 * w * a)
    forward = mlp_forward([Layer([[3]], [1], square)], [[2]])
    gradient = reference.mlp_backward([[1]], forward)
    assert (forward.output, gradient.input, *gradient.layers[0]) == (49, 42, 28, 14)


def test_initial_weights_have_the_stated_variance():
    (layer,) = mlp_init([300, 500], np.random.default_rng(0))
    assert layer.weights.var() == pytest.approx(2 / 800, rel=0.015)  # 6 standard errors
    assert not layer.bias.any()


def test_float32_is_kept_and_arguments_are_not_changed():
    W, X = np.ones((2, 1), np.float32), np.ones((3, 2), np.float32)
    layers, y = [Layer(W, np.zeros(1, np.float32))], np.zeros((3, 1), np.float32)
    X.flags.writeable = y.flags.writeable = False
    W[:] = 7  # the layer has its own copy
    problem = layers, X, y, "mean_squared_error"
    trained, _ = reference.mlp_train(*problem, step_size=0.01, epochs=2, l2=0.1)
    results = mlp_forward(layers, X).output, mlp_loss(*problem), *mlp_gradient(*problem)[0]
    assert {a.dtype for a in (*results, trained[0].weights)} == {np.dtype(np.float32)}
    assert results[1] == 4


LINE = [Layer([[0.0]], [0.0])]
DATA = [[-1.0], [1.0]], [[1.0], [5.0]], "mean_squared_error"


def test_early_stopping_returns_the_best_epoch():
    halfway = [[-1], [1]], [[0.5], [2.5]]
    layers, run = reference.mlp_train(
        LINE, *DATA, step_size=0.25, momentum=0, validation=halfway, patience=3
    )
    assert (run.reason, run.steps) == (reference.StopReason.EARLY_STOPPED, 4)
    assert_array_equal(mlp_flatten(layers), [1, 1.5])


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("step_size", [5, 1e200])
def test_divergence_is_an_error(batch_size, step_size):
    rng = np.random.default_rng(0)
    with pytest.raises(reference.DivergenceError):
        reference.mlp_train(LINE, *DATA, step_size=step_size, batch_size=batch_size, rng=rng)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Layer([[1, 2]], [0]), "bias has shape"),
        (lambda: Layer([1, 2], [0]), "weights must be 2-dim"),
        (lambda: Layer([[np.nan]], [0]), "weights must be finite"),
        (lambda: Layer([[1]], [0], "rleu"), "unit must be .* relu"),
        (lambda: mlp_init([3], np.random.default_rng(0)), "sizes"),
        (lambda: mlp_init([3, 0], np.random.default_rng(0)), "sizes"),
        (lambda: mlp_init([3, 1], -1), "rng"),
        (lambda: mlp_forward([], [[1]]), "layers"),
        (lambda: mlp_forward([Layer([[1, 1]], [0, 0]), *LINE], [[1]]), r"layers\[1\] takes 1"),
        (lambda: mlp_forward(LINE, [[1, 2]]), "X has 2 columns"),
        (lambda: mlp_forward(LINE, [[np.inf]]), "X must be finite"),
        (lambda: mlp_forward([Layer([[1e200]], [0])], [[1e200]]), r"layers\[0\] is not finite"),
        (lambda: reference.mlp_backward([1], mlp_forward(LINE, [[1]])), "upstream must have shape"),
        (lambda: reference.mlp_unflatten([1], LINE), "parameters has 1"),
        (lambda: mlp_loss(LINE, [[1]], [[np.nan]], "mean_squared_error"), "y must be finite"),
        (lambda: mlp_loss(LINE, [[1]], [[1], [2]], "mean_squared_error"), "y has shape"),
        (lambda: mlp_loss(LINE, [[1], [2]], [1, 2], "mean_squared_error"), "cannot compare y"),
        (lambda: mlp_loss(LINE, [[1]], [1], "cross_entropy"), "labels"),
        (lambda: mlp_loss(LINE, [[1]], [[1]], "gaussian_nll"), "log-variance"),
        (lambda: mlp_loss(LINE, [[1]], [[1]], "mse"), "loss must be"),
        (lambda: mlp_gradient(LINE, *DATA, l2=-1), "l2"),
        (lambda: reference.mlp_train(LINE, *DATA, step_size=0), "step_size"),
        (lambda: reference.mlp_train(LINE, *DATA, step_size=0.1, batch_size=1), "rng"),
        (lambda: reference.mlp_train(LINE, *DATA, step_size=0.1, validation=[[1]]), "validation"),
        (lambda: reference.learn_xor(np.random.default_rng(0), hidden=0), "hidden"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
