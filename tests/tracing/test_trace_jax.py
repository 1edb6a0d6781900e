"""A JAX function gets its first break and its shares."""

import linecache

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy

import verify  # noqa: E402

WEIGHTS = jnp.asarray(np.random.default_rng(0).standard_normal((3, 16, 16)) / 4, "float32")


def network(weights, x, scale=1.0, offset=0.0):
    def layer(x, w):
        with jax.named_scope("norm"):
            y = x * scale
            h = y * jax.lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-5)
        with jax.named_scope("mix"):
            h = (h + offset) - offset
        scores = jnp.where(jnp.tri(16, dtype=bool), h @ w, -jnp.inf)
        return x + jax.nn.softmax(scores) @ h, None

    return jax.lax.scan(layer, x, weights)[0]


def source(line):
    file, _, number = line.rpartition(":")
    return linecache.getline(file, int(number))


def test_the_error_is_jaxs_own_and_the_shares_find_its_line():
    args = WEIGHTS, WEIGHTS[0] * 4
    report = verify.trace(network, args, {"offset": 30.0}, dtype="bfloat16")
    with jax.disable_jit():
        narrow = network(*(x.astype("bfloat16") for x in args), offset=30.0).astype("float32")
    truth = network(*args)
    assert report.verdict == "pass"
    assert report.error == pytest.approx(
        float(jnp.linalg.norm(narrow - truth) / jnp.linalg.norm(truth)), rel=0.01
    )
    assert (report.shares[0].module, report.shares[0].share > 0.9) == ("mix", True)
    assert "(h + offset) - offset" in source(report.shares[0].line)
    assert report.remedies[0].measured < report.error / 4


def test_an_overflow_that_leaves_a_finite_result_fails():
    function = jax.jit(lambda w, x: network(w, x, scale=400.0))
    (found,) = (
        f
        for f in verify.trace(function, (WEIGHTS, WEIGHTS[0] * 4), dtype="float16").findings
        if f.verdict == "fail"
    )
    assert (found.kind, found.module) == ("overflow", "norm")
    assert "y * y" in source(found.line)


def test_a_break_in_the_gradient():
    def loss(x):
        return (x * 1e-3 * 300 * 400).sum() / 1e-2

    x = jnp.full(4, 0.01)
    assert verify.trace(loss, x, dtype="float16").verdict == "pass"
    report = verify.trace(loss, x, dtype="float16", backward=True)
    assert [(f.kind, f.is_backward) for f in report.findings if f.verdict == "fail"] == [
        ("overflow", True)
    ]


def test_a_second_model_is_refused():
    with pytest.raises(verify.UsageError, match="need a PyTorch model"):
        verify.trace(jnp.exp, WEIGHTS, against=jnp.exp)


def test_a_slope_that_is_computed_beside_the_value_is_backward():
    report = verify.trace(jnp.linalg.norm, jnp.zeros(4), backward=True)
    assert [(f.verdict, f.is_backward) for f in report.findings] == [("fail", True)]


def test_an_eps_that_depends_on_the_dtype_is_placed():
    def normalized(x):
        size = jnp.sqrt((x * x).sum(-1, keepdims=True))
        return jnp.tanh(x / (size + jnp.finfo(x.dtype).eps))

    (found,) = verify.trace(normalized, WEIGHTS / 300, dtype="bfloat16").findings
    assert (found.verdict, found.kind, found.operator) == ("fail", "departure", "add")
