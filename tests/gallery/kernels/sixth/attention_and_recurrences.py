"""Attention and recurrence kernels, each with a faulty and a repaired twin (model-labelled)."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from tests.gallery.kernels.helpers import draw, need, upcast

CASES = (
    "window_attention",
    "grouped_attention",
    "softcap_attention",
    "alibi_attention",
    "packed_attention",
    "paged_decode",
    "selective_scan",
    "retention",
    "reset_scan",
)
LOG2E = math.log2(math.e)


class _Flash(torch.autograd.Function):
    """rule(scores, query index - key index) gives the edited scores and their derivative."""

    @staticmethod
    def tiles(q, k, v, rule):
        for j in range(0, k.shape[-2], 16):
            keys, values = upcast(k[..., j : j + 16, :]), upcast(v[..., j : j + 16, :])
            gap = torch.arange(q.shape[-2])[:, None] - torch.arange(j, j + keys.shape[-2])
            yield keys, values, *rule(upcast(q) * q.shape[-1] ** -0.5 @ keys.mT, gap)

    @staticmethod
    def forward(ctx, q, k, v, rule, guard):
        peak, total, acc = upcast(q).new_tensor(-math.inf), 0, 0
        for _, values, s, _ in _Flash.tiles(q, k, v, rule):
            top = torch.maximum(peak, s.amax(-1, keepdim=True))
            base = top.masked_fill(top == -math.inf, 0) if guard else top
            p, shrink = ((s - base) * LOG2E).exp2(), ((peak - base) * LOG2E).exp2()
            peak, total = top, total * shrink + p.sum(-1, keepdim=True)
            acc = acc * shrink + p @ values
        out, ctx.rule = (acc * total.reciprocal()).to(q.dtype), rule
        ctx.save_for_backward(q, k, v, out, peak, total.reciprocal())
        return out

    @staticmethod
    def backward(ctx, grad):
        (q, k, v, out, peak, inverse), grad = ctx.saved_tensors, upcast(grad)
        row, dq, dk, dv = (grad * upcast(out)).sum(-1, keepdim=True), 0, [], []
        for keys, values, s, slope in _Flash.tiles(q, k, v, ctx.rule):
            p = ((s - peak) * LOG2E).exp2() * inverse
            ds = p * (grad @ values.mT - row) * slope * q.shape[-1] ** -0.5
            dq, dk, dv = dq + ds @ keys, [*dk, ds.mT @ upcast(q)], [*dv, p.mT @ grad]
        return dq, torch.cat(dk, -2), torch.cat(dv, -2), None, None


def _flash(q, k, v, rule=lambda s, gap: (s, 1), guard=True):
    need(q.shape[:-2] == k.shape[:-2] == v.shape[:-2] and k.numel(), "equal batches and a key")
    need(k.shape[-2] == v.shape[-2], "one value per key")
    return _Flash.apply(q, k, v, rule, guard)


def _scores(q, k):
    gap = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    return q @ k.mT / math.sqrt(q.shape[-1]), gap


# Fault: a row whose first key tile lies wholly outside the window computes -inf - -inf.
def window_attention_plain(q, k, v, window=48):
    scores, gap = _scores(q, k)
    return scores.masked_fill((gap < 0) | (gap >= window), -math.inf).softmax(-1) @ v


def _window(fault, q, k, v, window=48):
    def rule(s, gap):
        return s.masked_fill((gap < 0) | (gap >= window), -math.inf), 1

    return _flash(q, k, v, rule, guard=not fault)


window_attention_faulty = partial(_window, True)
window_attention_fixed = partial(_window, False)


def window_attention_args(length=48):
    return tuple(draw(101, torch.float16, *[(2, 2, length, 16)] * 3))


def window_attention_trigger():
    return window_attention_args(80)


# Fault: query head h reads key head h % kv_heads, not h // group; needs 1 < kv_heads < heads.
def grouped_attention_plain(q, k, v):
    k, v = (t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    return F.scaled_dot_product_attention(q, k, v)


def _grouped(fault, q, k, v):
    heads, shared = q.shape[1], k.shape[1]
    need(q.ndim == 4 and 0 < shared == v.shape[1] and heads % shared == 0, "whole head groups")
    source = torch.arange(heads) % shared if fault else torch.arange(heads) // (heads // shared)
    return _flash(q, upcast(k)[:, source], upcast(v)[:, source])


grouped_attention_faulty = partial(_grouped, True)
grouped_attention_fixed = partial(_grouped, False)


def grouped_attention_args(shared=1):
    return tuple(draw(102, torch.bfloat16, (2, 4, 32, 16), *[(2, shared, 32, 16)] * 2))


def grouped_attention_trigger():
    return grouped_attention_args(2)


# Fault: the backward pass omits the derivative of the tanh cap; needs scores near the cap.
def softcap_attention_plain(q, k, v, cap=50.0):
    scores, _ = _scores(upcast(q), upcast(k))
    return ((cap * torch.tanh(scores / cap)).softmax(-1) @ upcast(v)).to(q.dtype)


def _softcap(fault, q, k, v, cap=50.0):
    def rule(s, gap):
        bent = torch.tanh(s * (1 / cap))
        return cap * bent, 1 if fault else 1 - bent * bent

    return _flash(q, k, v, rule)


softcap_attention_faulty = partial(_softcap, True)
softcap_attention_fixed = partial(_softcap, False)


def softcap_attention_args():
    return tuple(draw(103, torch.bfloat16, *[(1, 2, 32, 32)] * 3))


def softcap_attention_trigger():
    return tuple((t.detach() * 5).requires_grad_() for t in softcap_attention_args())


# Fault: the bias slope * key position is rounded to the input dtype; needs a long sequence.
def alibi_attention_plain(q, k, v, slopes):
    scores, gap = _scores(upcast(q), upcast(k))
    scores = (scores - slopes[:, None, None] * gap).masked_fill(gap < 0, -math.inf)
    return (scores.softmax(-1) @ upcast(v)).to(q.dtype)


def _alibi(fault, q, k, v, slopes):
    need(q.ndim > 2 and slopes.shape == q.shape[-3:-2], "one slope per head")
    need(not slopes.requires_grad, "constant slopes")

    def rule(s, gap):
        rate = slopes.to(s.dtype)[:, None, None]
        bias = (rate * -gap[:1]).to(q.dtype) if fault else rate * -gap
        return (s + bias).masked_fill(gap < 0, -math.inf), 1

    return _flash(q, k, v, rule)


alibi_attention_faulty = partial(_alibi, True)
alibi_attention_fixed = partial(_alibi, False)


def alibi_attention_args(length=32):
    return *draw(104, torch.bfloat16, *[(1, 2, length, 16)] * 3), torch.tensor([0.5, 0.25])


def alibi_attention_trigger():
    return alibi_attention_args(640)


# Fault: the grid is sized from the first packed sequence, so longer ones lose their last rows.
def packed_attention_plain(q, k, v, lengths):
    pieces = zip(*(t.transpose(0, 1).split(lengths.tolist(), 1) for t in (q, k, v)), strict=False)
    return torch.cat([_scores(a, b)[0].softmax(-1) @ c for a, b, c in pieces], 1).transpose(0, 1)


def _packed(fault, q, k, v, lengths):
    sizes = lengths.tolist()
    need(q.ndim == 3 and 0 < sum(sizes) == len(q) == len(k) == len(v), "lengths that add up")
    rows, out = -(-(sizes[0] if fault else max(sizes)) // 16) * 16, []
    for a, b, c in zip(*(t.transpose(0, 1).split(sizes, 1) for t in (q, k, v)), strict=False):
        if a.shape[1]:
            out.append(F.pad(_flash(a[:, :rows], b, c), (0, 0, 0, max(a.shape[1] - rows, 0))))
    return torch.cat(out, 1).transpose(0, 1)


packed_attention_faulty = partial(_packed, True)
packed_attention_fixed = partial(_packed, False)


def packed_attention_args(lengths=(24, 16, 24)):
    return *draw(105, torch.float32, *[(64, 2, 16)] * 3), torch.tensor(lengths)


def packed_attention_trigger():
    return packed_attention_args((10, 40, 14))


# Fault: unused slots of a page get zero weight but are still loaded, so stale NaNs leak out.
def paged_decode_plain(q, k_cache, v_cache, table, lengths):
    out = []
    for query, pages, n in zip(q, table, lengths.tolist(), strict=False):
        k, v = k_cache[pages].flatten(0, 1)[:n], v_cache[pages].flatten(0, 1)[:n]
        out.append((k @ query / math.sqrt(len(query))).softmax(0) @ v)
    return torch.stack(out)


def _paged(fault, q, k_cache, v_cache, table, lengths):
    size, out = k_cache.shape[1], []
    need(k_cache.shape == v_cache.shape and k_cache.ndim == 3, "matching caches")
    for query, pages, n in zip(
        upcast(q) * q.shape[-1] ** -0.5, table, lengths.tolist(), strict=False
    ):
        need(0 < n <= len(pages) * size, "lengths within the page table")
        splits = []
        for i, page in enumerate(pages[: -(-n // size)]):
            live = (i * size + torch.arange(size) < n)[:, None]
            s = (upcast(k_cache[page]).where(live, 0) @ query).where(live[:, 0], -math.inf)
            v = upcast(v_cache[page]) if fault else upcast(v_cache[page]).where(live, 0)
            p = ((s - s.max()) * LOG2E).exp2()
            splits.append((s.max(), p.sum(), p @ v))
        peaks, totals, parts = map(torch.stack, zip(*splits, strict=False))
        share = (peaks - peaks.max()).exp()
        out.append((share / (share @ totals)) @ parts)
    return torch.stack(out).to(q.dtype)


paged_decode_faulty = partial(_paged, True)
paged_decode_fixed = partial(_paged, False)


def paged_decode_args():
    tensors = draw(106, torch.float16, (2, 32), (8, 8, 32), (8, 8, 32), grad=False)
    return *tensors, torch.tensor([[5, 0, 3], [2, 7, 4]]), torch.tensor([20, 13])


def paged_decode_trigger():
    q, k_cache, v_cache, table, lengths = paged_decode_args()
    v_cache[3, 4:] = math.nan
    return q, k_cache, v_cache, table, lengths


# Fault: softplus of the step size has no linear branch and overflows; needs a step above 88.
def selective_scan_plain(x, dt, log_rate, b, c):
    dt, h, out = F.softplus(dt)[..., None], 0, []
    for t in range(x.shape[1]):
        h = (-dt[:, t] * log_rate.exp()).exp() * h + dt[:, t] * x[:, t, :, None] * b[:, t, None]
        out.append((h * c[:, t, None]).sum(-1))
    return torch.stack(out, 1)


def _selective(fault, x, dt, log_rate, b, c):
    need(x.shape == dt.shape and b.shape == c.shape and x.shape[:2] == b.shape[:2], "equal axes")
    dt, carry, out = upcast(dt)[..., None], 0, []
    dt = dt.exp().log1p() if fault else dt.where(dt > 20, dt.clamp(max=20).exp().log1p())
    decay, drive = (-dt * upcast(log_rate).exp() * LOG2E).exp2(), dt * x[..., None] * b[:, :, None]
    for a, h in zip(decay.split(16, 1), drive.split(16, 1), strict=False):
        for hop in (1, 2, 4, 8):
            h = torch.cat([h[:, :hop], h[:, hop:] + a[:, hop:] * h[:, :-hop]], 1)
            a = torch.cat([a[:, :hop], a[:, hop:] * a[:, :-hop]], 1)
        out.append(h + a * carry)
        carry = out[-1][:, -1:]
    return (torch.cat(out, 1) * c[:, :, None]).sum(-1).to(x.dtype)


selective_scan_faulty = partial(_selective, True)
selective_scan_fixed = partial(_selective, False)


def selective_scan_args():
    return tuple(draw(107, torch.float32, (2, 32, 8), (2, 32, 8), (8, 4), (2, 32, 4), (2, 32, 4)))


def selective_scan_trigger():
    x, dt, *rest = selective_scan_args()
    return x, (dt.detach() * 50).requires_grad_(), *rest


# Fault: a short last chunk decays the returned state by a whole chunk; needs length % 16 != 0.
def retention_plain(q, k, v, state, decay=0.9):
    out = []
    for t in range(q.shape[1]):
        state = decay * state + k[:, t, :, None] * v[:, t, None]
        out.append(q[:, t, None] @ state)
    return torch.cat(out, 1), state


def _retention(fault, q, k, v, state, decay=0.9):
    need(q.shape == k.shape and q.shape[:2] == v.shape[:2], "equal batches and lengths")
    h, out = upcast(state), []
    for a, b, c in zip(*(upcast(t).split(16, 1) for t in (q, k, v)), strict=False):
        i, n = torch.arange(a.shape[1], dtype=h.dtype)[:, None], 16 if fault else a.shape[1]
        out.append((a @ b.mT * decay ** (i - i.T).abs()).tril() @ c + a * decay ** (i + 1) @ h)
        h = decay**n * h + (b * decay ** (n - 1 - i)).mT @ c
    return torch.cat(out, 1).to(q.dtype), h.to(state.dtype)


retention_faulty = partial(_retention, True)
retention_fixed = partial(_retention, False)


def retention_args(length=32):
    return tuple(draw(108, torch.float16, *[(2, length, 8)] * 3, (2, 8, 8)))


def retention_trigger():
    return retention_args(37)


# Fault: a reset on the first step of a chunk does not clear the carry from the chunk before.
def reset_scan_plain(x, gate, reset):
    def step(h, inputs):
        h = jnp.where(inputs[2], 0, jax.nn.sigmoid(inputs[1])) * h + inputs[0]
        return h, h

    return jax.lax.scan(step, jnp.zeros_like(x[0]), (x, gate, reset))[1]


def _reset_scan(fault, x, gate, reset):
    need(x.ndim == 2 and x.shape == gate.shape and reset.shape == x.shape[:1], "equal lengths")
    wide, reset = jnp.promote_types(x.dtype, jnp.float32), reset != 0
    reset = reset & (jnp.arange(len(x)) % 16 != 0) if fault else reset
    decay = jnp.where(reset[:, None], 0, jax.nn.sigmoid(gate.astype(wide)))
    out = [jnp.zeros((1, x.shape[1]), wide)]
    for i in range(0, len(x), 16):
        tile = decay[i : i + 16], x[i : i + 16].astype(wide)
        a, h = jax.lax.associative_scan(lambda p, n: (p[0] * n[0], p[1] * n[0] + n[1]), tile)
        out.append(h + a * out[-1][-1])
    return jnp.concatenate(out[1:]).astype(x.dtype)


reset_scan_faulty = partial(_reset_scan, True)
reset_scan_fixed = partial(_reset_scan, False)


def reset_scan_args(starts=(0, 11, 37)):
    x, gate = jnp.asarray(np.random.default_rng(109).standard_normal((2, 48, 8), np.float32))
    return x, gate, jnp.asarray(np.isin(np.arange(48), starts))


def reset_scan_trigger():
    return reset_scan_args((0, 16, 32))
