"""Attention and the rotary embedding against their formulas, and fused steps against them."""

import math
from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np
from hypothesis import strategies as st

import reference
from spec.formulas import transformer as formulas
from verify.oracle.arithmetics import FLOATS
from verify.oracle.precise import precisely
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, seeds
from verify.suite.layers import expect_layer, uniform

ATTENTION = 2**12 * U
"""With entries up to 1 and at most 3 columns, a score is at most 4 and off by 16 u, so a weight is
off by a relative 64 u. The weights multiply terms whose sizes add up to at most 64."""

_CUTS = st.lists(st.integers(1, 8), unique=True).map(lambda cuts: [0, *sorted(cuts), 9])


def _each_head(formula: Any, m: Any, q: Any, k: Any, v: Any, *others: Any) -> Any:
    group = len(q) // len(k)
    return anp.stack(
        [formula(m, q[h], k[h // group], v[h // group], *others) for h in range(len(q))]
    )


@check(
    "transformer.masked-attention",
    seed=seeds,
    heads=st.sampled_from([(1, 1), (2, 1), (2, 2)]),
    causal=st.booleans(),
    examples=[{"seed": 0, "heads": (4, 2), "causal": True}],
    tries=3,
)
def attention_with_mask_and_groups(seed: int, heads: tuple[int, int], causal: bool) -> None:
    """`attention` with grouped heads, a mask, a scale and wider values is the formula on each
    head, and `attention_vjp` its gradient in q, k, v and the mask."""
    shapes = (heads[0], 2, 2), (heads[1], 3, 2), (heads[1], 3, 3), (2, 3), (heads[0], 2, 3)
    *args, w = uniform(seed, *shapes)
    shown = (args[3] > -0.5) | (np.arange(3) == 0)
    seen = shown & (np.arange(3) <= np.arange(2)[:, None]) if causal else shown
    batch = [*(x[None] for x in args[:3]), np.where(shown, args[3], -np.inf)]

    def head(m: Any, q: Any, k: Any, v: Any, mask: Any) -> Any:
        return formulas.masked_attention(m, q, k, v, mask, seen, scale=0.75)

    *in_qkv, in_mask = reference.attention_vjp(w[None], *batch, causal=causal, scale=0.75)
    expect_layer(
        reference.attention(*batch, causal=causal, scale=0.75)[0],
        [*(gradient[0] for gradient in in_qkv), in_mask],
        lambda *operands: _each_head(head, *operands),
        w,
        args,
        ATTENTION,
    )


def _problem(seed: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Queries, 9 keys, their values, and the scores."""
    q, k, v = uniform(seed, (2, 3), (9, 3), (9, 2))
    return q, k, v, q @ k.T / math.sqrt(3)


@check("transformer.online-softmax", seed=seeds, cuts=_CUTS, tries=10)
def online_softmax_is_attention(seed: int, cuts: list[int]) -> None:
    """Reading the keys in blocks, with a running maximum as the shift, gives `attention`."""
    q, k, v, scores = _problem(seed)
    sums: tuple[Any, Any] = 0.0, 0.0
    old = np.full((2, 1), -np.inf)
    for start, end in pairwise(cuts):
        new = np.maximum(old, FLOATS.max(scores[:, start:end]))
        sums = formulas.online_step(FLOATS, *sums, old, new, scores[:, start:end], v[start:end])
        old = new
    expect_close(reference.attention(q, k, v), sums[1] / sums[0], ATTENTION)


@check("transformer.split-attention", seed=seeds, cuts=_CUTS, tries=10)
def merged_parts_are_attention(seed: int, cuts: list[int]) -> None:
    """Merging `attention` and `logsumexp` over parts of the keys gives them over all keys."""
    q, k, v, scores = _problem(seed)

    def over(start: int, end: int) -> Any:
        log_total = reference.logsumexp(scores[:, start:end])[:, None]
        return reference.attention(q, k[start:end], v[start:end]), log_total

    merged, *others = (over(start, end) for start, end in pairwise(cuts))
    for part in others:
        merged = formulas.merged_attention(FLOATS, merged, part)
    for got, whole in zip(merged, over(0, 9), strict=True):
        expect_close(got, whole, ATTENTION)


@check("transformer.row-term", seed=seeds, tries=5)
def backward_pass_from_the_result(seed: int) -> None:
    """The backward pass that takes its row term from dO ∘ O gives `attention_vjp`."""
    q, k, v, mask, w = uniform(seed, (3, 2), (4, 2), (4, 3), (3, 4), (3, 3))
    seen = np.tri(3, 4, dtype=bool)
    fused = formulas.masked_attention_gradient(FLOATS, w, q, k, v, mask, seen, scale=0.5)
    gradients = reference.attention_vjp(w, q, k, v, mask, causal=True, scale=0.5)
    for got, true in zip(gradients, fused, strict=True):
        expect_close(got, true, ATTENTION)


@check("transformer.score-scale", width=st.integers(1, 6), tries=6)
def scaled_scores_have_variance_one(width: int) -> None:
    """Over all keys with entries ±1, the scores behind `attention` have variance 1."""
    keys = 1.0 - 2 * (np.arange(2**width)[:, None] >> np.arange(width) & 1)
    weights = reference.attention(keys[-1:], keys, np.eye(len(keys)))
    # The logarithms are the scores less a constant. Each is below 8 and off by at most 128 u.
    expect_close(np.var(np.log(weights)), 1, 2**10 * U, "experiment")


@check("transformer.rotary", seed=seeds, interleaved=st.booleans(), tries=6)
def rotary_in_both_pairings(seed: int, interleaved: bool) -> None:
    """`rotary_embedding` is the formula on each pair, and `rotary_embedding_vjp` its gradient."""
    *args, w = uniform(seed, (2, 2, 4), (2, 2), (2, 2), (2, 2, 4))
    order = np.array([0, 2, 1, 3] if interleaved else [0, 1, 2, 3])  # it is its own inverse

    def turned(m: Any, x: Any, cos: Any, sin: Any) -> Any:
        pair = formulas.rotary_embedding(m, x[..., order[:2]], x[..., order[2:]], cos, sin)
        return anp.concatenate(pair, axis=-1)[..., order]

    expect_layer(
        reference.rotary_embedding(*args, interleaved=interleaved),
        reference.rotary_embedding_vjp(w, *args, interleaved=interleaved),
        turned,
        w,
        args,
        16 * U,  # a sum of at most 4 products, each at most 1
    )


@check(
    "transformer.rotary-relative",
    seed=seeds,
    shift=st.integers(1, 1000),
    interleaved=st.booleans(),
    tries=10,
)
def scores_ignore_a_shift(seed: int, shift: int, interleaved: bool) -> None:
    """`rotary_tables` holds the angles of the definition, and with them the scores of turned
    queries and keys stay the same when all positions move."""
    q, k = uniform(seed, (3, 6), (3, 6))
    positions, angle = np.arange(3) + shift, 16 * U * (shift + 2)  # the error of an angle

    def tables(m: Any, positions: Any, exponents: Any) -> Any:
        angles = positions[:, None] * m.number(500) ** (exponents / 6)
        return np.stack([m.cos(angles), m.sin(angles)])

    true = precisely(tables, positions, [0, -2, -4])
    expect_close(reference.rotary_tables(positions, 6, 500), true, angle, "mpmath")

    def scores(positions: Any) -> Any:
        cos, sin = reference.rotary_tables(positions, 6)
        a, b = (reference.rotary_embedding(x, cos, sin, interleaved=interleaved) for x in (q, k))
        return a @ b.T

    # Each of 3 pairs adds at most 2 times the errors of its 4 angles.
    expect_close(scores(positions), scores(np.arange(3)), 24 * angle)
    expect(np.any(scores(np.arange(3)) != q @ k.T), "that positions matter")
