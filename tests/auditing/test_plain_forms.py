"""The plain forms that kernels are compared with are the references, in each framework."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from verify.operations.kernels import backward, plain

normal = np.random.default_rng(0).standard_normal
X, ROW = normal((2, 3, 4)), normal((2, 4))
QKV = normal((2, 6, 3, 4)), normal((2, 2, 5, 4)), normal((2, 2, 5, 7))
SEEN = np.arange(5) < np.array([2, 4]).reshape(2, 1, 1, 1)
LOSS = normal((5, 4)), np.array([3, -100, 0, 1, -100])
ADAM = *normal((3, 5)), abs(normal(5)), 3
SETTINGS = {"lr": 0.1, "beta1": 0.7, "beta2": 0.8, "eps": 0.01, "weight_decay": 0.3}
CALLS = [
    ("linear", (X, normal((5, 4))), {}),
    ("linear", (X, normal((5, 4)), normal(5)), {}),
    *((f"affine_{norm}_norm", (X, ROW[0]), {}) for norm in ("rms", "layer")),
    *((f"affine_{norm}_norm", (X, *ROW), {"eps": 0.1}) for norm in ("rms", "layer")),
    ("batched_attention", QKV, {}),
    ("batched_attention", (*QKV, SEEN), {"causal": True, "scale": 0.3}),
    ("batched_attention", (*QKV, normal((3, 5))), {}),
    *(("rotary_embedding", (X, *normal((2, 3, 2))), {"interleaved": b}) for b in (False, True)),
    ("swiglu", tuple(4 * ROW), {}),
    ("cross_entropy_loss", LOSS, {}),
    *(
        ("cross_entropy_loss", LOSS, {"label_smoothing": 0.2, "reduction": r})
        for r in ("sum", "none")
    ),
    *((name, ADAM, options) for name in ("adam_step", "adamw_step") for options in ({}, SETTINGS)),
]
each_call = pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[c[0] for c in CALLS])
ALLOWED = 1e-12
"""Results are sums of at most 50 terms below 50, in float64."""


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def is_real(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def by_reference(name, args, options):
    """The results, an upstream for each, and the gradients."""
    if name == "cross_entropy_loss":
        options = {"ignore_index": -100, "reduction": "mean", **options}
    for part in ("affine_", "batched_", "_loss"):
        name = name.replace(part, "")
    results = as_tuple(getattr(reference, name)(*args, **options))
    upstream = tuple(np.cos(1 + np.arange(y.size)).reshape(y.shape) for y in results)
    vjp = getattr(reference, f"{name}_vjp")
    return (
        results,
        upstream,
        as_tuple(vjp(upstream if upstream[1:] else upstream[0], *args, **options)),
    )


def assert_all_close(got, true):
    for ours, theirs in zip(got, true, strict=True):
        assert_allclose(np.asarray(ours), theirs, 0, ALLOWED, strict=True)


@each_call
def test_numpy(name, args, options):
    results, upstream, gradients = by_reference(name, args, options)
    assert_all_close(as_tuple(getattr(plain, name)(*args, **options)), results)
    if "adam" not in name:
        got = as_tuple(getattr(backward, name)(np.asarray(*upstream), *args, **options))
        assert_all_close(got, gradients)


@each_call
def test_torch(name, args, options):
    torch = pytest.importorskip("torch")
    results, upstream, gradients = by_reference(name, args, options)
    tensors = [torch.tensor(x, requires_grad=is_real(x)) if np.ndim(x) else x for x in args]
    got = as_tuple(getattr(plain, name)(*tensors, **options))
    assert_all_close([y.detach() for y in got], results)
    leaves = [tensor for tensor, x in zip(tensors, args, strict=True) if is_real(x)]
    assert_all_close(torch.autograd.grad(got, leaves, [*map(torch.tensor, upstream)]), gradients)


@each_call
def test_jax(name, args, options):
    jax = pytest.importorskip("jax")
    results, upstream, gradients = by_reference(name, args, options)

    def function(*leaves):
        rest = iter(leaves)
        given = (
            next(rest) if is_real(x) else jax.numpy.asarray(x) if np.ndim(x) else x for x in args
        )
        return as_tuple(getattr(plain, name)(*given, **options))

    @jax.jit
    def both(*leaves):
        got, pull_back = jax.vjp(function, *leaves)
        return *got, *pull_back(upstream)

    with jax.enable_x64():
        assert_all_close(both(*filter(is_real, args)), (*results, *gradients))


def test_causal_from_the_end_is_the_mask_of_a_cache():
    true = reference.attention(*QKV, np.tri(3, 5, 2, dtype=bool))
    assert_all_close([plain.batched_attention(*QKV, causal=True, causal_from_end=True)], [true])


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
@pytest.mark.parametrize("format", ["e4m3", "e5m2"])
def test_float8(framework, format):
    x = np.random.default_rng(1).standard_normal((3, 21)).astype(np.float32) ** 7
    x[0, :8] = 0
    values, scales = plain.quantize_float8(pytest.importorskip(framework).asarray(x), 8, format)
    true = reference.quantize_float8(x, 8, format=format)
    assert_array_equal(np.asarray(plain.wide(values)), true.values)
    assert_allclose(np.asarray(scales), true.scales, 2.0**-23)  # eps is rounded to float32 first


@each_call
def test_numpy_keeps_bfloat16(name, args, options):
    args = [x.astype(ml_dtypes.bfloat16) if is_real(x) else x for x in args]
    dtypes = {str(y.dtype) for y in as_tuple(getattr(plain, name)(*args, **options))}
    assert dtypes == {"float32" if name == "cross_entropy_loss" else "bfloat16"}
