"""What all elementwise and row operations promise, and their agreement with SciPy and PyTorch."""

import inspect
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import reference

RNG = np.random.default_rng(0)
X, Y, Z = RNG.standard_normal((3, 2, 3, 4))
P, Q = RNG.dirichlet(np.ones(4), (2, 2, 3))
LABELS = RNG.integers(4, size=(2, 3))
ELEMENTWISE = "sigmoid log_sigmoid softplus tanh relu hard_tanh absolute silu gelu gelu_tanh"
ROWS = "softmax log_softmax logsumexp maxout variance l2_norm layer_norm rms_norm"
ARGUMENTS = {
    **dict.fromkeys(f"{ELEMENTWISE} {ROWS}".split(), (X,)),
    "binary_cross_entropy": (X, P),
    "cross_entropy": (X, LABELS),
    "entropy": (P,),
    "kl_divergence": (P, Q),
    "clip_by_norm": (X, 1.5),
    "mean_squared_error": (X, Y),
    "mean_absolute_error": (X, Y),
    "attention": (X, Y, Z),
    "swiglu": (X, Y),
    "rotary_embedding": (X, Y[..., :2], Z[..., :2]),
    "rbf": (X, Y, 1.5),
    "gaussian_nll": (X, Y, P),
    "l1_penalty": (X, 0.3),
    "l2_penalty": (X, 0.3),
}
each_operation = pytest.mark.parametrize("name", ARGUMENTS)


def is_real(arg):
    return isinstance(arg, np.ndarray) and arg.dtype.kind != "i"


def results(name, args, upstream=1):
    """The value, then each gradient."""
    gradients = getattr(reference, f"{name}_vjp")(upstream, *args)
    value = getattr(reference, name)(*args)
    return [value, *(gradients if isinstance(gradients, tuple) else [gradients])]


@each_operation
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_keeps_the_dtype_and_leaves_arguments_alone(name, dtype):
    args = [arg.astype(dtype) if is_real(arg) else arg for arg in ARGUMENTS[name]]
    upstream = np.ones_like(getattr(reference, name)(*args))
    arrays = [arg for arg in (*args, upstream) if isinstance(arg, np.ndarray)]
    for array in filter(is_real, arrays):
        array.flags.writeable = False
    for result in results(name, args, upstream):
        assert result.dtype == dtype
        assert not any(np.shares_memory(result, array) for array in arrays)


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if "penalty" not in name])
def test_a_batch_is_its_rows_and_may_be_empty(name):
    def part(index):
        return [arg[index] if np.ndim(arg) else arg for arg in ARGUMENTS[name]]

    index = 1 if name == "attention" else (1, 2)
    as_lists = [np.asarray(arg).tolist() for arg in part(index)]
    for whole, row in zip(results(name, ARGUMENTS[name]), results(name, as_lists), strict=True):
        np.testing.assert_array_equal(whole[index], row, strict=True)
    assert all(len(result) == 0 for result in results(name, part(slice(0))))


@each_operation
def test_nan_is_refused_by_name(name):
    function, vjp = getattr(reference, name), getattr(reference, f"{name}_vjp")
    parameters = list(inspect.signature(function).parameters)[: len(ARGUMENTS[name])]
    for position, parameter in enumerate(parameters):
        args = list(ARGUMENTS[name])
        args[position] = np.array(args[position], float)
        args[position].flat[-1] = np.nan
        for call in (function, partial(vjp, 1)):
            with pytest.raises(ValueError, match=f"^{parameter} must"):
                call(*args)


@each_operation
@pytest.mark.parametrize("upstream", [np.ones(3), np.nan])
def test_a_bad_upstream_is_refused(name, upstream):
    with pytest.raises(ValueError, match=r"^upstream"):
        getattr(reference, f"{name}_vjp")(upstream, *ARGUMENTS[name])


@pytest.mark.parametrize("name", [*ROWS.split(), "entropy"])
@pytest.mark.parametrize("no_row", [1.0, [], [[], []]])
def test_an_empty_row_is_refused(name, no_row):
    with pytest.raises(ValueError, match="last axis"):
        getattr(reference, name)(no_row)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("softmax", [[[0, 1], [-np.inf, -np.inf]]], "x has a row that is all -inf"),
        ("log_softmax", [[np.inf, 1]], "undefined"),
        ("logsumexp_vjp", [1, [-np.inf]], "undefined"),
        ("variance", [[np.inf, 1]], "x must be finite"),
        ("cross_entropy", [[0, 1], 2], "between 0 and 1"),
        ("cross_entropy", [[0, 1], -1], "between 0 and 1"),
        ("cross_entropy", [[0, 1], True], "integers"),
        ("cross_entropy", [[[0, 1]] * 2, [0, [1]]], "labels must be a rectangular"),
        ("cross_entropy", [[[0, 1]], [[0]]], "one for each row"),
        ("binary_cross_entropy", [[0], [1.01]], "between 0 and 1"),
        ("binary_cross_entropy", [[0], [-0.01]], "between 0 and 1"),
        ("binary_cross_entropy", [[0], [[1]]], "targets has shape"),
        ("entropy", [[1.5, -0.5]], "negative"),
        ("entropy", [[[0.5, 0.5], [0.5, 0.25]]], "one sums to 0.75"),
        ("entropy", [[0.5, 0.500001]], "must sum to 1"),
        ("kl_divergence", [[1], [2]], "row of q"),
        ("kl_divergence", [[1], [0.5, 0.5]], "q has shape"),
        ("mean_squared_error", [[1, 2], [[1], [2]]], "b has shape"),
        ("clip_by_norm", [[1], 0], "max_norm must be positive"),
        ("attention", [X[0, 0], Y[0, 0], Z[0, 0]], "shapes"),
        ("attention", [X, Y[..., :2], Z], "shapes"),
        ("attention", [X, Y, Z[:, :2]], "shapes"),
        ("attention", [X, Y[:1], Z[:1]], "shapes"),
        ("attention", [X, Y[:, :0], Z[:, :0]], "shapes"),
        ("rbf", [[1, 2], [1], 1], "center has shape"),
        ("rbf", [[1], [1], 0], "width must be positive"),
        ("gaussian_nll", [[1], [1], 0], "variance must be positive"),
        ("gaussian_nll", [[1, 2], [1, 2], [1]], "variance has shape"),
        ("gaussian_nll", [[1, 2], [1], 1], "targets has shape"),
        ("l1_penalty", [[1], -1], "strength must not be negative"),
    ],
)
def test_impossible_arguments_are_refused(name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, name)(*args)


@pytest.mark.parametrize("function", [reference.layer_norm, reference.rms_norm])
def test_eps_may_be_zero_only_while_there_is_a_divisor(function):
    assert function([5e-324, -5e-324], eps=0).tolist() == [1, -1]
    with pytest.raises(ValueError, match="eps is 0"):
        function([[1, 2], [0, 0]], eps=0)
    with pytest.raises(ValueError, match="eps must not be negative"):
        function([1, 2], eps=-1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("n", [3, 100_003])
def test_a_rounded_distribution_is_accepted_and_not_renormalized(dtype, n):
    p = np.full(n, 1 / n).astype(dtype)
    entry = float(p[0])
    assert reference.entropy(p) == np.array(-n * entry * np.log(entry)).astype(dtype)


def test_no_row_is_so_long_that_half_its_mass_may_be_missing():
    with pytest.raises(ValueError, match="must sum to 1"):
        reference.entropy(np.full(2**23, 2.0**-24))


def test_empty_batches_beside_extreme_arguments():
    assert reference.cross_entropy(np.empty((0, 3)), []).shape == (0,)
    assert reference.gaussian_nll_vjp(1, [], [], 1e300)[2] == 0
    in_q, in_k, _ = reference.attention_vjp(1, np.empty((0, 1)), [[1e300]], [[1e300]])
    assert in_q.shape == (0, 1)
    assert in_k.tolist() == [[0]]


def test_one_variance_collects_the_gradient_of_every_entry():
    *_, each = reference.gaussian_nll_vjp(Z, X, Y, np.full(X.shape, 2.0))
    *_, shared = reference.gaussian_nll_vjp(Z, X, Y, 2.0)
    assert shared == pytest.approx(each.sum(), abs=X.size * 2.0**-53 * abs(each).sum())


# Inputs and results are near 1, and either side rounds a few dozen times at most.
assert_agree = partial(np.testing.assert_allclose, rtol=2e-14, atol=2e-14)


@pytest.fixture(scope="module")
def torch_peers():
    torch = pytest.importorskip("torch")
    F = torch.nn.functional
    return {
        "sigmoid": torch.sigmoid,
        "log_sigmoid": F.logsigmoid,
        "softplus": F.softplus,
        "tanh": torch.tanh,
        "relu": F.relu,
        "hard_tanh": F.hardtanh,
        "absolute": torch.abs,
        "silu": F.silu,
        "gelu": F.gelu,
        "gelu_tanh": partial(F.gelu, approximate="tanh"),
        "softmax": partial(F.softmax, dim=-1),
        "log_softmax": partial(F.log_softmax, dim=-1),
        "logsumexp": partial(torch.logsumexp, dim=-1),
        "maxout": partial(torch.amax, dim=-1),
        "variance": partial(torch.var, dim=-1, correction=0),
        "l2_norm": partial(torch.linalg.vector_norm, dim=-1),
        "layer_norm": partial(F.layer_norm, normalized_shape=[4]),
        "rms_norm": partial(F.rms_norm, normalized_shape=[4], eps=1e-5),
        "binary_cross_entropy": partial(F.binary_cross_entropy_with_logits, reduction="none"),
        "cross_entropy": lambda x, y: F.cross_entropy(x.mT, y, reduction="none"),
        "entropy": lambda p: torch.special.entr(p).sum(-1),
        "kl_divergence": lambda p, q: F.kl_div(q.log(), p, reduction="none").sum(-1),
        "clip_by_norm": lambda g, c: g * (c / g.norm(dim=-1, keepdim=True)).clamp(max=1),
        "mean_squared_error": lambda a, b: F.mse_loss(a, b, reduction="none").mean(-1),
        "mean_absolute_error": lambda a, b: F.l1_loss(a, b, reduction="none").mean(-1),
        "attention": F.scaled_dot_product_attention,
        "swiglu": lambda gate, up: gate * gate.sigmoid() * up,
        "rotary_embedding": lambda x, cos, sin: (
            x * cos.tile(2) + torch.cat([-x[..., 2:], x[..., :2]], -1) * sin.tile(2)
        ),
        "rbf": lambda x, c, width: torch.exp(-(((x - c) / width) ** 2).sum(-1)),
        "gaussian_nll": partial(F.gaussian_nll_loss, full=True, reduction="none"),
        "l1_penalty": lambda w, strength: strength * w.abs().sum(),
        "l2_penalty": lambda w, strength: strength * w.square().sum() / 2,
    }


@each_operation
def test_values_and_gradients_agree_with_pytorch(name, torch_peers):
    torch, args = pytest.importorskip("torch"), ARGUMENTS[name]
    tensors = [torch.tensor(a, requires_grad=is_real(a)) if np.ndim(a) else a for a in args]
    theirs = torch_peers[name](*tensors)
    upstream = np.random.default_rng(1).standard_normal(theirs.shape)
    theirs.backward(torch.tensor(upstream))
    value, *gradients = results(name, args, upstream)
    assert_agree(value, theirs.detach().numpy(), strict=True)
    for gradient, tensor in zip(gradients, tensors, strict=False):
        assert_agree(gradient, tensor.grad.numpy(), strict=True)


def test_values_agree_with_scipy():
    special, stats = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.stats")
    assert_agree(reference.sigmoid(X), special.expit(X))
    assert_agree(reference.log_sigmoid(X), special.log_expit(X))
    assert_agree(reference.softplus(X), special.softplus(X))
    assert_agree(reference.gelu(X), X * special.ndtr(X))
    assert_agree(reference.softmax(X), special.softmax(X, axis=-1))
    assert_agree(reference.log_softmax(X), special.log_softmax(X, axis=-1))
    assert_agree(reference.logsumexp(X), special.logsumexp(X, axis=-1))
    assert_agree(reference.entropy(P), stats.entropy(P, axis=-1))
    assert_agree(reference.kl_divergence(P, Q), stats.entropy(P, Q, axis=-1))
    assert_agree(reference.gaussian_nll(X, Y, P), -stats.norm.logpdf(Y, X, np.sqrt(P)))
