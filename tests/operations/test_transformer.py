"""The transformer's references against PyTorch, at extremes and on bad input, and its claims."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from spec.claim import Status
from spec.formulas import adam, layers, transformer
from verify.suite import catalog, runner

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def assert_same(torch, name, theirs, args, *fixed, **options):
    """Results are sums of at most 100 terms below 100, so either side is within 1e-12."""
    leaves = [torch.tensor(x, requires_grad=True) for x in args]
    true = theirs(*leaves)
    w = np.cos(np.arange(true.numel())).reshape(true.shape)
    slopes = getattr(reference, f"{name}_vjp")(w, *args, *fixed, **options)
    got = getattr(reference, name)(*args, *fixed, **options)
    got = got, *(slopes if isinstance(slopes, tuple) else [slopes])
    wanted = true, *torch.autograd.grad(true, leaves, torch.tensor(w))
    for ours, their in zip(got, wanted, strict=True):
        assert_allclose(ours, their.detach().numpy(), 0, 2e-12, strict=True)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_linear(torch, batch, count):
    args = normal((*batch, 4), (5, 4), 5)[:count]
    assert_same(torch, "linear", torch.nn.functional.linear, args)


@pytest.mark.parametrize("row", [(4,), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize("count", [2, 3])
def test_norms(torch, row, count):
    args, axis = normal((2, 3, 4), row, row)[:count], tuple(range(-len(row), 0))

    def layer_norm(x, *parameters):
        return torch.nn.functional.layer_norm(x, row, *parameters)

    def rms_norm(x, weight, bias=0):
        return torch.nn.functional.rms_norm(x, row, weight, 1e-5) + bias

    assert_same(torch, "layer_norm", layer_norm, args, axis=axis)
    assert_same(torch, "rms_norm", rms_norm, args, axis=axis)


def test_a_norm_over_channels_with_a_bias_alone():
    x, w, bias = normal((2, 3, 4), (2, 3, 4), 3)
    plain = reference.layer_norm(x, axis=1)
    assert_array_equal(reference.layer_norm(x, bias=bias, axis=1), plain + bias[:, None])
    in_x, in_bias = reference.layer_norm_vjp(w, x, None, bias, axis=1)
    assert_array_equal(in_x, reference.layer_norm_vjp(w, x, axis=1))
    assert_allclose(in_bias, w.sum(axis=(0, 2)), 0, 1e-14)


@pytest.mark.parametrize("heads", [6, 2, 1])
@pytest.mark.parametrize("mask", [None, "causal", "boolean", (5,), (2, 1, 3, 5), (6, 3, 5)])
def test_attention(torch, heads, mask):
    args = normal((2, 6, 3, 4), (2, heads, 5, 4), (2, heads, 5, 7))
    fused = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    if mask == "boolean":
        seen = np.arange(5) < np.array([2, 4]).reshape(2, 1, 1, 1)
        assert_same(torch, "attention", partial(fused, attn_mask=torch.tensor(seen)), args, seen)
    elif isinstance(mask, tuple):
        assert_same(torch, "attention", partial(fused, scale=0.3), args + normal(mask), scale=0.3)
    else:
        causal = bool(mask)
        assert_same(torch, "attention", partial(fused, is_causal=causal), args, causal=causal)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(torch, interleaved):
    def as_complex(x, cos, sin):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        z = torch.complex(a, b) * torch.complex(cos, sin)
        return torch.view_as_real(z).flatten(-2) if interleaved else torch.cat([z.real, z.imag], -1)

    args = normal((2, 3, 5, 6), (2, 1, 5, 3), (2, 1, 5, 3))
    assert_same(torch, "rotary_embedding", as_complex, args, interleaved=interleaved)


def test_swiglu(torch):
    assert_same(torch, "swiglu", lambda a, b: torch.nn.functional.silu(a) * b, normal(9, 9))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("ignored", [-100, 0])
def test_cross_entropy(torch, reduction, smoothing, ignored):
    labels = np.array([[1, ignored, 3], [ignored, 2, 0]])
    options = {"ignore_index": ignored, "label_smoothing": smoothing, "reduction": reduction}
    theirs = partial(torch.nn.functional.cross_entropy, target=torch.tensor(labels), **options)
    assert_same(torch, "cross_entropy", theirs, normal((2, 4, 3)), labels, axis=1, **options)


@pytest.mark.parametrize(("name", "theirs"), [("adam_step", "Adam"), ("adamw_step", "AdamW")])
def test_adam(torch, name, theirs):
    x, *gradients = normal(*[(2, 3)] * 9)
    parameter, m, v = torch.tensor(x, requires_grad=True), 0 * x, 0 * x
    optimizer = getattr(torch.optim, theirs)([parameter], lr=0.1, weight_decay=0.3)
    for step, g in enumerate(gradients, 1):
        parameter.grad = torch.tensor(g)
        optimizer.step()
        x, m, v = getattr(reference, name)(x, g, m, v, step, lr=0.1, weight_decay=0.3)
    # PyTorch forms 1 - 0.999^t, which costs it up to a thousand roundings of each step.
    assert_allclose(x, parameter.detach().numpy(), 0, 1e-12)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_float8_tiles_may_be_short(dtype):
    x = normal((2, 5, 7))[0].astype(dtype)
    values, scales = reference.quantize_float8(x, (2, 4))
    assert (values.dtype, scales.dtype, scales.shape) == (dtype, np.float32, (2, 3, 2))
    for batch, row, column in np.ndindex(scales.shape):
        tile = batch, slice(2 * row, 2 * row + 2), slice(4 * column, 4 * column + 4)
        block, scale = x[tile].astype(float), scales[batch, row, column]
        assert scale == np.float32(abs(block).max() / 448)
        assert_array_equal(
            values[tile], (block / scale).astype(ml_dtypes.float8_e4m3fn).astype(dtype)
        )


def test_a_block_of_zeros_stays_zero():
    values, scales = reference.quantize_float8(np.zeros(3), 10**12)
    assert (values.tolist(), scales.tolist()) == ([0, 0, 0], [1e-12 / 448])
    assert not reference.quantize_float8_vjp(1, np.zeros(3)).any()


def test_nothing_overflows_on_the_way():
    close = partial(assert_allclose, rtol=1e-15)
    q, k, v = [[1e200]], [[1e200], [0], [0]], [[9], [1], [3]]
    close(reference.attention(q, k, v, [False, True, True]), [[2]])
    close(reference.attention(q, k, v, [-np.inf, 0, math.log(3)], scale=1e300), [[2.5]])
    close(reference.attention([[1]], [[1e30], [0], [0]], v, [-1e300, 0, 0]), [[2]])
    close(reference.rms_norm([1e300, 1e-300], [1, 1e300]), [2**0.5, 2**0.5 * 1e-300])
    close(reference.rms_norm_vjp([[1e308], [1e308], [-1e308]], [[9]] * 3, [1], [0])[2], [1e308])
    close(reference.rotary_embedding([1e308, 1e308], [2], [0.5])[0], 1.5e308)
    close(reference.adam_step([0.0], [1e300], [0], [0], 1).x, [-1e-3])
    close(reference.cross_entropy([[0, -1e308]] * 4, [1] * 4, reduction="mean"), 1e308)


def test_a_masked_class_costs_infinity_only_where_it_counts():
    logits, options = [[0, -np.inf]] * 2, {"ignore_index": 1}
    assert reference.cross_entropy(logits, [0, 1], **options).tolist() == [0, 0]
    smoothed = reference.cross_entropy(logits, [0, 1], label_smoothing=1, **options)
    assert smoothed.tolist() == [np.inf, 0]


def test_adam_keeps_each_dtype_and_has_a_gradient_at_rest():
    x, zeros = np.ones(2, ml_dtypes.bfloat16), np.zeros(2, np.float32)
    assert [a.dtype for a in reference.adamw_step(x, x, zeros, zeros, 1)] == [x.dtype, "f4", "f4"]
    in_g = reference.adam_step_vjp((1, 0, 0), [1], [0], [0], [0], 1)[1]
    assert_allclose(in_g, [-1e-3 / 1e-8], 1e-15)


Q, ROW = np.ones((1, 4, 2, 2)), np.ones(4)


@pytest.mark.parametrize(
    ("message", "name", "args", "options"),
    [
        ("weight must", "linear", (ROW, np.ones((4, 3))), {}),
        ("bias must", "linear", (ROW, np.ones((3, 4)), ROW), {}),
        ("weight must", "rms_norm", (ROW, 1e-6), {}),
        ("weight must", "layer_norm", (np.ones((3, 4)), ROW), {"axis": 0}),
        ("bias must", "layer_norm_vjp", (1, ROW, ROW, [np.nan] * 4), {}),
        ("q, k and v", "attention", (Q, Q[:, :3], Q[:, :3]), {}),
        ("q, k and v", "attention", (Q[0], Q[0, :2], Q[0, :2]), {}),
        ("mask must hold booleans", "attention", (Q, Q, Q, [1, 0]), {}),
        ("mask must broadcast", "attention", (Q, Q, Q, np.ones(3)), {}),
        ("mask must not", "attention", (Q, Q, Q, [0, np.inf]), {}),
        ("mask must leave", "attention", (Q, Q, Q, [False, True]), {"causal": True}),
        ("causal must", "attention", (Q, Q, Q), {"causal": "no"}),
        ("scale must", "attention", (Q, Q, Q), {"scale": 0}),
        ("x must be twice", "rotary_embedding", (ROW, ROW, ROW), {}),
        ("cos must broadcast", "rotary_embedding", (ROW, Q[0, 0], Q[0, 0]), {}),
        ("width must", "rotary_tables", ([0], 3), {}),
        ("labels must lie", "cross_entropy", (ROW, -100), {}),
        (
            "labels must have an",
            "cross_entropy",
            (ROW, 0),
            {"ignore_index": 0, "reduction": "mean"},
        ),
        ("ignore_index must", "cross_entropy", (ROW, 0), {"ignore_index": 0.5}),
        ("label_smoothing must", "cross_entropy", (ROW, 0), {"label_smoothing": 1.5}),
        ("reduction must", "cross_entropy", (ROW, 0), {"reduction": "average"}),
        ("step must", "adam_step", (ROW, ROW, ROW, ROW, 0), {}),
        ("v must", "adam_step", (ROW, ROW, ROW, -ROW, 1), {}),
        ("beta2 must", "adamw_step", (ROW, ROW, ROW, ROW, 1), {"beta2": 1}),
        ("upstream must", "adam_step_vjp", (ROW, ROW, ROW, ROW, ROW, 1), {}),
        ("block must", "quantize_float8", (ROW, (2, 2)), {}),
        ("format must", "quantize_float8", (ROW,), {"format": "e3m4"}),
        ("eps must", "quantize_float8", (np.zeros(2, np.float32),), {"eps": 1e-60}),
        ("scales must", "dequantize_float8", (ROW, ROW, 2), {}),
    ],
)
def test_bad_input_is_named(message, name, args, options):
    with pytest.raises(ValueError, match=f"^{message}"):
        getattr(reference, name)(*args, **options)


@pytest.mark.parametrize(
    ("id", "module", "name"),
    [
        ("transformer.masked-attention", transformer, "masked_weights"),
        ("transformer.online-softmax", transformer, "online_step"),
        ("transformer.split-attention", transformer, "merged_attention"),
        ("transformer.rotary", transformer, "rotary_embedding_gradient"),
        ("transformer.rotary-relative", transformer, "rotary_embedding"),
        ("transformer.linear", layers, "linear_gradient"),
        ("transformer.rms-norm", layers, "affine_rms_norm_gradient"),
        ("transformer.layer-norm", layers, "affine_layer_norm_gradient"),
        ("transformer.merged-variance", layers, "merged_moments"),
        ("transformer.swiglu", layers, "swiglu_gradient"),
        ("transformer.cross-entropy", layers, "smoothed_cross_entropy_gradient"),
        ("optim.adam-bias", adam, "corrected"),
        ("optim.adam-first-step", adam, "running_mean"),
        ("optim.adamw", adam, "adamw_step"),
    ],
)
def test_the_derivation_refutes_a_wrong_formula(id, module, name, monkeypatch):
    right = getattr(module, name)

    def wrong(*args, **parameters):
        result = right(*args, **parameters)
        if isinstance(result, tuple):
            return *result[:-1], result[-1] * 1001 / 1000
        return result * 1001 / 1000

    monkeypatch.setattr(module, name, wrong)
    assert runner.settle(catalog.entries()[id], []).status is Status.FAILED
