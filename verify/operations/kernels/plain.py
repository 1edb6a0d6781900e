"""The plain forms that kernels are compared with, for NumPy, PyTorch and JAX alike.

A kernel is allowed the error that these steps would make. So each rounds where sound unfused code
does, and keeps in float32 what such code must: the statistics of a row.
"""

import math
from typing import Any

from verify.operations.kernels.arrays import (
    cast,
    constant,
    is_boolean,
    library,
    positions,
    product,
    row_maxima,
    row_means,
    row_sums,
    wide,
)

FLOAT8 = {"e4m3": ("float8_e4m3fn", 448.0), "e5m2": ("float8_e5m2", 57344.0)}


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    y = product(x, weight.mT)
    return y if bias is None else y + bias


def normalized(x: Any, eps: float, *, centers: bool) -> tuple[Any, Any]:
    """The normalized rows, and the factor that they were multiplied by."""
    d = wide(x) - row_means(wide(x)) if centers else wide(x)
    factor = cast(1 / library(x).sqrt(row_means(d * d) + eps), x.dtype)
    return cast(d, x.dtype) * factor, factor


def affine_rms_norm(x: Any, weight: Any, bias: Any = None, eps: float = 1e-5) -> Any:
    y = normalized(x, eps, centers=False)[0] * weight
    return y if bias is None else y + bias


def affine_layer_norm(x: Any, weight: Any, bias: Any = None, eps: float = 1e-5) -> Any:
    y = normalized(x, eps, centers=True)[0] * weight
    return y if bias is None else y + bias


def repeated(x: Any, heads: int) -> Any:
    """Each head of keys or values, once for each query head of its group."""
    if heads % x.shape[1]:
        raise ValueError("the heads of q must be a multiple of those of k and v")
    groups = (*x.shape[:2], heads // x.shape[1], *x.shape[2:])
    return library(x).broadcast_to(x[:, :, None], groups).reshape(len(x), heads, *x.shape[2:])


def attention_weights(
    q: Any, k: Any, mask: Any, causal: bool, scale: float, causal_from_end: bool
) -> Any:
    """From each row's rounded logsumexp, as a fused backward pass recomputes them. They are in at
    least float32, and the gradient through the logsumexp is left to the caller."""
    if scale <= 0:
        raise ValueError("scale must be positive")
    xp, queries, keys = library(q), q.shape[-2], k.shape[-2]
    columns = repeated(k, q.shape[1]).mT

    def masked(scores: Any) -> Any:
        if mask is not None:
            scores = xp.where(mask, scores, -math.inf) if is_boolean(mask) else scores + wide(mask)
        last = positions(queries, q)[:, None] + (keys - queries if causal_from_end else 0)
        return xp.where(positions(keys, q) <= last, scores, -math.inf) if causal else scores

    scores = masked(wide(product(q, columns) * scale))
    # The two passes need not round the scores alike. Beside 16 bits, that difference is nothing.
    earlier = constant(scores)
    if q.dtype.itemsize > 2:
        earlier = constant(masked(product(constant(q) * scale, constant(columns))))
    top = row_maxima(earlier)
    return xp.exp(scores - (top + xp.log(row_sums(xp.exp(earlier - top)))))


def batched_attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    causal_from_end: bool = False,
) -> Any:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    weights = attention_weights(q, k, mask, causal, scale, causal_from_end)
    result = product(cast(weights, q.dtype), repeated(v, q.shape[1]))
    # The divisor is 1. Through it the backward pass takes its row term from the rounded result, as
    # fused kernels do, and so errs as they may where the softmax is sharp or v has an offset.
    total = row_sums(weights)
    return cast(wide(result) / (total / constant(total)), q.dtype)


def pairs(x: Any, interleaved: bool) -> tuple[Any, Any]:
    half = x.shape[-1] // 2
    return (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])


def rotary_embedding(x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Any:
    if x.shape[-1] != 2 * cos.shape[-1]:
        raise ValueError("x must be twice as wide as cos and sin")
    a, b = pairs(x, interleaved)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return library(x).stack(turned, axis=-1 if interleaved else -2).reshape(x.shape)


def sigmoid(z: Any) -> Any:
    """Neither branch overflows, so neither spoils the other's gradient."""
    xp, x = library(z), wide(z)
    decay = xp.exp(xp.where(x < 0, x, -x))
    return cast(xp.where(x < 0, decay, 1) / (1 + decay), z.dtype)


def swiglu(gate: Any, up: Any) -> Any:
    return gate * sigmoid(gate) * up


def log_probabilities(logits: Any) -> Any:
    z = wide(logits - constant(row_maxima(logits)))
    return z - library(z).log(row_sums(library(z).exp(z)))


def is_kept(labels: Any, ignore_index: int | None) -> Any:
    return library(labels).ones_like(labels) > 0 if ignore_index is None else labels != ignore_index


def cross_entropy_loss(
    logits: Any,
    labels: Any,
    ignore_index: int | None = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    xp, log_p = library(logits), wide(cast(log_probabilities(logits), logits.dtype))
    kept = is_kept(labels, ignore_index)
    is_label = positions(logits.shape[-1], logits) == labels[..., None]
    losses = -xp.where(is_label, log_p, 0).sum(axis=-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * log_p.mean(axis=-1)
    # A label that is no class gives NaN, so that such a call is not sent.
    losses = xp.where(kept, xp.where(is_label.any(axis=-1), losses, math.nan), 0)
    if reduction == "none":
        return losses
    return losses.sum() / cast(kept.sum(), losses.dtype) if reduction == "mean" else losses.sum()


def _adam(
    x: Any, g: Any, m: Any, v: Any, step: int, lr: float, beta1: float, beta2: float, eps: float
) -> tuple[Any, Any, Any]:
    if x.dtype.itemsize > 2:  # a kernel may hold the rates in x's dtype, and 1 - beta then cancels
        one = library(x).ones_like(x.reshape(-1)[:1])
        beta1, beta2 = one * beta1, one * beta2
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    divisor = library(x).sqrt(wide(v) / (1 - beta2**step)) + eps
    return x - cast(lr / (1 - beta1**step) * m / divisor, x.dtype), m, v


def adam_step(
    x: Any,
    g: Any,
    m: Any,
    v: Any,
    step: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> tuple[Any, Any, Any]:
    return _adam(x, g + weight_decay * x, m, v, step, lr, beta1, beta2, eps)


def adamw_step(
    x: Any,
    g: Any,
    m: Any,
    v: Any,
    step: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[Any, Any, Any]:
    return _adam(x * (1 - lr * weight_decay), g, m, v, step, lr, beta1, beta2, eps)


def quantize_float8(
    x: Any, block: int = 128, format: str = "e4m3", eps: float = 1e-12
) -> tuple[Any, Any]:
    xp, (dtype, largest), (rows, columns) = library(x), FLOAT8[format], x.shape
    # A short last block is filled with copies of its last entry, which change no maximum.
    block = min(block, columns)
    places = xp.clip(positions(-(-columns // block) * block, x), 0, columns - 1)
    blocks = wide(x)[:, places].reshape(rows, -1, block)
    scales = xp.clip(row_maxima(abs(blocks)), eps, None) / largest
    values = xp.clip(blocks / scales, -largest, largest).reshape(rows, -1)[:, :columns]
    return cast(values, dtype), scales[..., 0]
