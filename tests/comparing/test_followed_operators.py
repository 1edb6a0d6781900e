"""Operators that cannot simply be called in float64, against forms that are written out."""

import numpy as np
import pytest

import verify

torch = pytest.importorskip("torch")
F = torch.nn.functional


def assert_followed(written_out, operator, *args):
    """As the plain function, the operator passes the other form, and fails it when 1% off."""

    def verdict(kernel):
        return verify.compare(kernel, operator, args, search=False).verdict

    assert verdict(written_out) != "fail"
    assert verdict(lambda *args: written_out(*args) * 1.01) == "fail"


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_a_recurrent_layer():
    def written_out(xs, a, b):
        h = c = torch.zeros(3, 4)
        for x in xs:
            keep, forget, new, show = (x @ a.T + h @ b.T).chunk(4, -1)
            c = forget.sigmoid() * c + keep.sigmoid() * new.tanh()
            h = show.sigmoid() * c.tanh()
        return h

    def layer(xs, a, b):
        state = [torch.zeros(1, 3, 4)] * 2
        return torch.lstm(xs, state, [a, b], False, 1, 0.0, True, False, False)[0][-1]

    args = normal(5, 3, 6), normal(16, 6), normal(16, 4)
    assert_followed(written_out, layer, *(x.requires_grad_() for x in args))
    assert torch.backends.mkldnn.enabled


def test_a_product_of_float8_with_scales():
    a, b = normal(16, 32).to(torch.float8_e4m3fn), normal(48, 32).to(torch.float8_e4m3fn)
    assert_followed(
        lambda a, b, s, t: (a.float() * s) @ (b.float() * t).T,
        lambda a, b, s, t: torch._scaled_mm(a, b.T, s, t, out_dtype=torch.float32),
        *(a, b, torch.tensor(0.3), torch.tensor(1.7)),
    )


def test_a_product_with_int8_weights():
    args = normal(4, 32), (normal(8, 32) * 20).to(torch.int8), normal(8)
    assert_followed(lambda x, w, s: x @ (w * s[:, None]).T, torch._weight_int8pack_mm, *args)


def test_a_grouped_product_and_its_gradients():
    ends = torch.tensor([4, 16], dtype=torch.int32)
    assert_followed(
        lambda x, experts: torch.cat([x[:4] @ experts[0], x[4:] @ experts[1]]),
        lambda x, experts: F.grouped_mm(x, experts, offs=ends),
        *(normal(16, 8).requires_grad_(), normal(2, 8, 12).requires_grad_()),
    )


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_operators_that_take_functions():
    from torch.nn.attention.flex_attention import flex_attention

    steps = torch.arange(8)
    assert_followed(
        lambda x: (x @ x.mT / 4 + (steps[:, None] - steps) / 8).softmax(-1) @ x,
        lambda x: flex_attention(x, x, x, lambda score, b, h, i, j: score + (i - j) / 8),
        normal(1, 2, 8, 16),
    )
    branches = (lambda x: x.sin()), (lambda x: x.cos())
    assert_followed(torch.cos, lambda x: torch.cond(x.sum() > 99, *branches, (x,)), normal(9))


def test_jax_primitives_that_hold_functions():
    jax = pytest.importorskip("jax")
    jnp, lax = jax.numpy, jax.lax
    x = jnp.asarray(np.random.default_rng(0).standard_normal((4, 4)), "float32")
    pairs = [
        (lambda x: x[1:] * x[:-1], lambda x: lax.reduce_window(x, 1.0, lax.mul, (2, 1), (1, 1))),
        (lambda x: x.at[1].set(jnp.sin(x[1])), lambda x: x.at[1].apply(jnp.sin)),
        (lambda x: x / jnp.abs(x[0]), lambda x: jnp.linalg.solve(jnp.diag(jnp.abs(x[0])), x.T).T),
    ]
    for written_out, primitive in pairs:
        for factor, conforms in (1, True), (1.01, False):
            kernel = lambda x: written_out(x) * factor  # noqa: B023, E731
            report = verify.compare(kernel, primitive, (x,), search=False, gradients=False)
            assert report.conforms == conforms


def test_jax_adds_products_of_int8_in_int32():
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(64, 128, dtype="int8").reshape(8, 8)

    def plain(x):
        return jax.lax.dot(x, x, preferred_element_type="int32")

    assert verify.compare(lambda x: x.astype("int32") @ x, plain, (x,), search=False).conforms
    assert not verify.compare(lambda x: x @ x, plain, (x,), search=False).conforms
