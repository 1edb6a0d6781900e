"""The closed backward passes that a hand-written one, `(upstream, *args)`, is compared with.

Each gives a gradient for every floating array of its plain form, in their order.
"""

import math
from typing import Any

from verify.operations.kernels import plain
from verify.operations.kernels.arrays import (
    cast,
    is_boolean,
    library,
    positions,
    product,
    row_means,
    row_sums,
    summed_like,
    wide,
)


def _in_bias(upstream: Any, bias: Any) -> Any:
    if bias.shape != upstream.shape[-1:]:
        raise ValueError("the bias must be as wide as the upstream")
    return summed_like(upstream, bias)


def linear(upstream: Any, x: Any, weight: Any, bias: Any = None) -> tuple[Any, ...]:
    w, rows = upstream.reshape(-1, weight.shape[0]), x.reshape(-1, weight.shape[1])
    gradients = product(upstream, weight), product(w.mT, rows)
    return gradients if bias is None else (*gradients, _in_bias(upstream, bias))


def _norm(w: Any, x: Any, weight: Any, bias: Any, eps: float, centers: bool) -> tuple[Any, ...]:
    y, factor = plain.normalized(x, eps, centers=centers)
    g = wide(w * weight)
    across = g - wide(y) * row_means(g * wide(y))
    in_x = cast((across - row_means(g) if centers else across) * wide(factor), x.dtype)
    gradients = in_x, summed_like(w * y, weight)
    return gradients if bias is None else (*gradients, _in_bias(w, bias))


def affine_rms_norm(
    upstream: Any, x: Any, weight: Any, bias: Any = None, eps: float = 1e-5
) -> tuple[Any, ...]:
    return _norm(upstream, x, weight, bias, eps, centers=False)


def affine_layer_norm(
    upstream: Any, x: Any, weight: Any, bias: Any = None, eps: float = 1e-5
) -> tuple[Any, ...]:
    return _norm(upstream, x, weight, bias, eps, centers=True)


def batched_attention(
    upstream: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    causal_from_end: bool = False,
) -> tuple[Any, ...]:
    def shared(per_head: Any, like: Any) -> Any:
        groups = wide(per_head).reshape(*like.shape[:2], -1, *like.shape[2:])
        return cast(groups.sum(axis=2), like.dtype)

    scale = q.shape[-1] ** -0.5 if scale is None else scale
    p = plain.attention_weights(q, k, mask, causal, scale, causal_from_end)
    values = plain.repeated(v, q.shape[1])
    row_term = row_sums(wide(upstream) * wide(product(cast(p, q.dtype), values)))
    in_scores = p * (wide(product(upstream, values.mT)) - row_term)
    in_products = cast(in_scores * scale, q.dtype)
    gradients = (
        product(in_products, plain.repeated(k, q.shape[1])),
        shared(product(in_products.mT, q), k),
        shared(product(cast(p, q.dtype).mT, upstream), v),
    )
    if mask is None or is_boolean(mask):
        return gradients
    return *gradients, summed_like(cast(in_scores, q.dtype), mask)


def rotary_embedding(
    upstream: Any, x: Any, cos: Any, sin: Any, interleaved: bool = False
) -> tuple[Any, Any, Any]:
    (wa, wb), (a, b) = plain.pairs(upstream, interleaved), plain.pairs(x, interleaved)
    in_x = plain.rotary_embedding(upstream, cos, -sin, interleaved)
    return in_x, summed_like(wa * a + wb * b, cos), summed_like(wb * a - wa * b, sin)


def swiglu(upstream: Any, gate: Any, up: Any) -> tuple[Any, Any]:
    s = plain.sigmoid(gate)
    return upstream * up * (s * (1 + gate * plain.sigmoid(-gate))), upstream * (gate * s)


def cross_entropy_loss(
    upstream: Any,
    logits: Any,
    labels: Any,
    ignore_index: int | None = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    if upstream.shape != {"none": labels.shape, "mean": (), "sum": ()}[reduction]:
        raise ValueError("the upstream must have the shape of the loss")
    xp, classes = library(logits), logits.shape[-1]
    p = xp.exp(wide(cast(plain.log_probabilities(logits), logits.dtype)))
    kept = plain.is_kept(labels[..., None], ignore_index)
    is_label = positions(classes, logits) == labels[..., None]
    slopes = xp.where(is_label, p - (1 - label_smoothing), p) - label_smoothing / classes
    slopes = xp.where(kept, xp.where(is_label.any(axis=-1, keepdims=True), slopes, math.nan), 0)
    share = wide(upstream) / cast(kept.sum(), p.dtype) if reduction == "mean" else wide(upstream)
    return cast(slopes * share[..., None], logits.dtype)
