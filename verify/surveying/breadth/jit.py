"""`jax.jit` against eager. Each new shape would be compiled anew."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from verify.surveying.breadth.cases import Case
from verify.surveying.breadth.results import Entry


def _rms_norm(x: Array, weight: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def _cross_entropy(logits: Array, scores: Array) -> Array:
    labels = scores.argmax(-1, keepdims=True)
    return -jnp.take_along_axis(nn.log_softmax(logits), labels, -1).mean()


def _rotary(x: Array) -> Array:
    half = x.shape[-1] // 2
    angles = jnp.arange(len(x))[:, None] * 10000.0 ** (-jnp.arange(half) / half)
    cos, sin, a, b = jnp.cos(angles), jnp.sin(angles), x[:, :half], x[:, half:]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def _recurrence(xs: Array, weight: Array) -> Array:
    def step(h: Array, x: Array) -> tuple[Array, Array]:
        h = jnp.tanh(x + h @ weight / 8)
        return h, h

    return lax.scan(step, jnp.zeros_like(xs[0]), xs)[1]


def _linear_scan(gates: Array, xs: Array) -> Any:
    def joined(a: Any, b: Any) -> Any:
        return a[0] * b[0], a[1] * b[0] + b[1]

    return lax.associative_scan(joined, (nn.sigmoid(gates), xs))[1]


def _adam(p: Array, g: Array, m: Array, root: Array) -> tuple[Array, ...]:
    m, v = 0.9 * m + 0.1 * g, 0.999 * root * root + 0.001 * g * g
    return p - 0.01 * m / (jnp.sqrt(v) + 1e-8), m, v


def _pooled_convolution(x: Array, weight: Array) -> Any:
    y = lax.conv(x, weight, (1, 1), "SAME")
    return lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


_ROWS = (12, 40)
_FUNCTIONS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "attention": (
        lambda q, k, v: nn.dot_product_attention(q, k, v, is_causal=True),
        [(2, 24, 4, 16), (2, 24, 2, 16), (2, 24, 2, 16)],
    ),
    "layer_norm": (lambda x, w, b: nn.standardize(x) * w + b, [_ROWS, (40,), (40,)]),
    "rms_norm": (_rms_norm, [_ROWS, (40,)]),
    "logsumexp": (lambda x: nn.logsumexp(x, -1), [_ROWS]),
    "cross_entropy": (_cross_entropy, [_ROWS, _ROWS]),
    "mlp": (lambda x, a, b: nn.gelu(x @ a) @ b, [_ROWS, (40, 24), (24, 40)]),
    "swiglu": (lambda gate, up: nn.silu(gate) * up, [_ROWS, _ROWS]),
    "rotary": (_rotary, [_ROWS]),
    "router": (lambda x, w: lax.top_k(nn.softmax(x @ w / 4), 2), [_ROWS, (40, 8)]),
    "recurrence": (_recurrence, [(6, 3, 16), (16, 16)]),
    "linear_scan": (_linear_scan, [_ROWS, _ROWS]),
    "running_sum": (lambda x: jnp.cumsum(nn.softplus(x), -1), [_ROWS]),
    "adam": (_adam, [_ROWS] * 4),
    "pooled_convolution": (_pooled_convolution, [(2, 4, 8, 10), (6, 4, 3, 3)]),
}


def entries() -> Iterator[tuple[str, str]]:
    return ((name, dtype) for name in _FUNCTIONS for dtype in ("float32", "bfloat16"))


def cases(entry: Entry) -> Iterator[Case]:
    plain, shapes = _FUNCTIONS[entry.name]
    compiled, rng = jax.jit(plain), np.random.default_rng(entry.seed)
    for number in range(entry.samples):
        args = tuple(jnp.asarray(rng.standard_normal(shape), entry.dtype) for shape in shapes)
        yield Case(compiled, plain, args, label=f"sample {number}")
