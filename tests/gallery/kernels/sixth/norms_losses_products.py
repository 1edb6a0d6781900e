"""Norm, loss and product kernels, each with a faulty and a repaired twin (model-labelled)."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from tests.gallery.kernels.helpers import draw, need, upcast

CASES = (
    "group_norm",
    "add_rms_norm",
    "batch_norm",
    "linear_cross_entropy",
    "distill_kl",
    "geglu",
    "split_k_linear",
    "int8_linear",
    "batched_product",
    "row_logsumexp",
)


def _welford(rows, count_padding=False, tile=64):
    """Centered rows, mean and variance, merged tile by tile about each row's first element."""
    origin = rows[..., :1].detach()
    rows, count, mean, squares = rows - origin, 0, 0, 0
    for part in rows.split(tile, -1):
        n, center = tile if count_padding else part.shape[-1], part.mean(-1, keepdim=True)
        delta, share = center - mean, n / (count + n)
        squares = squares + (part - center).square().sum(-1, keepdim=True)
        squares = squares + delta * (delta * (count * share))
        mean, count = mean + delta * share, count + n
    return rows - mean, origin + mean, squares / count


# Fault: the Welford merge counts a short last tile as full; needs a group size % 64 != 0.
def group_norm_plain(x, weight, bias, groups=4):
    return F.group_norm(x, groups, weight, bias)


def _group_norm(fault, x, weight, bias, groups=4):
    need(x.numel() and x.shape[1] % groups == 0, "whole, nonempty groups")
    centered, _, variance = _welford(upcast(x).reshape(len(x), groups, -1), count_padding=fault)
    unit = (centered * (variance + 1e-5).rsqrt()).reshape(len(x), x.shape[1], -1)
    return (unit * weight[:, None] + bias[:, None]).reshape(x.shape).to(x.dtype)


group_norm_faulty = partial(_group_norm, True)
group_norm_fixed = partial(_group_norm, False)


def group_norm_args(side=8):
    return tuple(draw(201, torch.float32, (2, 8, side, side), (8,), (8,)))


def group_norm_trigger():
    return group_norm_args(6)


# Fault: backward recovers the normalized input as output / weight; needs a zero in the weight.
def add_rms_norm_plain(x, residual, weight, eps=1e-6):
    h = x + residual
    return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps) * weight, h


class _AddRms(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps, fault):
        h = upcast(x) + upcast(residual)
        squares = sum((t * t).sum(-1, keepdim=True) for t in h.split(32, -1))
        inverse = (squares * (1 / h.shape[-1]) + eps).rsqrt()
        out, ctx.fault = (h * inverse * weight).to(x.dtype), fault
        ctx.save_for_backward(x, residual, weight, inverse, out)
        return out, h.to(x.dtype)

    @staticmethod
    def backward(ctx, grad, grad_h):
        x, residual, weight, inverse, out = map(upcast, ctx.saved_tensors)
        unit, scaled = out / weight if ctx.fault else (x + residual) * inverse, grad * weight
        dx = (scaled - unit * (scaled * unit).mean(-1, keepdim=True)) * inverse + grad_h
        return dx, dx.clone(), (grad * unit).reshape(-1, len(weight)).sum(0), None, None


def _add_rms(fault, x, residual, weight, eps=1e-6):
    need(x.numel() and x.shape == residual.shape and weight.shape == x.shape[-1:], "equal widths")
    need(x.dtype == residual.dtype == weight.dtype, "one dtype")
    return _AddRms.apply(x, residual, weight, eps, fault)


add_rms_norm_faulty = partial(_add_rms, True)
add_rms_norm_fixed = partial(_add_rms, False)


def add_rms_norm_args():
    return tuple(draw(202, torch.bfloat16, (2, 8, 64), (2, 8, 64), (64,)))


def add_rms_norm_trigger():
    x, residual, weight = add_rms_norm_args()
    weight.data[::9] = 0
    return x, residual, weight


# Fault: the variance is E[x^2] - E[x]^2, which cancels; needs a mean far above the spread.
def batch_norm_plain(x, stats, momentum=0.1):
    return F.batch_norm(x, stats["mean"], stats["var"], training=True, momentum=momentum)


def _batch_norm(fault, x, stats, momentum=0.1):
    need(x.ndim > 1 and x.numel() > x.shape[1] > 0, "two values per channel")
    moved = upcast(x).transpose(0, 1)
    rows = moved.flatten(1)
    (centered, mean, variance), n = _welford(rows), rows.shape[1]
    if fault:
        variance = (rows.square().mean(1, keepdim=True) - mean.square()).clamp(min=0)
    for key, value in ("mean", mean), ("var", variance * (n / (n - 1))):
        stats[key].copy_(upcast(stats[key]) * (1 - momentum) + momentum * value.detach()[:, 0])
    return (centered * (variance + 1e-5).rsqrt()).reshape(moved.shape).transpose(0, 1).to(x.dtype)


batch_norm_faulty = partial(_batch_norm, True)
batch_norm_fixed = partial(_batch_norm, False)


def batch_norm_args():
    return *draw(203, torch.float32, (8, 6, 16)), {"mean": torch.zeros(6), "var": torch.ones(6)}


def batch_norm_trigger():
    x, stats = batch_norm_args()
    return (x.detach() + 3000).requires_grad_(), stats


# Fault: chunks are averaged as equals, whatever their number of counted tokens.
def linear_cross_entropy_plain(hidden, weight, labels):
    return F.cross_entropy(upcast(hidden) @ upcast(weight).T, labels)


class _LinearLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, labels, fault):
        w, loss, dh, dw = upcast(weight), 0, [], 0
        for h, y in zip(upcast(hidden).split(16), labels[:, None].split(16), strict=False):
            count = (y != -100).sum() * -(-len(labels) // 16) if fault else (labels != -100).sum()
            share, logits = (y != -100).to(w.dtype) / count.clamp(min=1), h @ w.T
            logits = logits - logits.amax(1, keepdim=True)
            p = (logits * math.log2(math.e)).exp2()
            total = p.sum(1, keepdim=True)
            loss = loss + ((total.log() - logits.gather(1, y.clamp(min=0))) * share).sum()
            d = (p / total - (torch.arange(len(w)) == y).to(w.dtype)) * share
            dh, dw = [*dh, d @ w], dw + d.T @ h
        ctx.save_for_backward(torch.cat(dh), dw)
        return loss

    @staticmethod
    def backward(ctx, grad):
        return *(saved * grad for saved in ctx.saved_tensors), None, None


def _linear_loss(fault, hidden, weight, labels):
    need(hidden.ndim == 2 and labels.shape == hidden.shape[:1], "one label per row")
    need((labels != -100).any(), "a counted token")
    return _LinearLoss.apply(hidden, weight, labels, fault)


linear_cross_entropy_faulty = partial(_linear_loss, True)
linear_cross_entropy_fixed = partial(_linear_loss, False)


def linear_cross_entropy_args(rows=32):
    labels = torch.from_numpy(np.random.default_rng(204).integers(0, 50, rows))
    return *draw(204, torch.bfloat16, (rows, 16), (50, 16)), labels


def linear_cross_entropy_trigger():
    return linear_cross_entropy_args(34)


# Fault: p * log(p) is not guarded at p = 0; needs a teacher probability of exactly zero.
def distill_kl_plain(logits, teacher):
    return F.kl_div(logits.log_softmax(-1), teacher.detach(), reduction="batchmean")


def _distill(fault, logits, teacher):
    need(logits.ndim > 1 and logits.numel() and logits.shape == teacher.shape, "equal shapes")
    z, loss = upcast(logits) - upcast(logits).detach().amax(-1, keepdim=True), 0
    log_total = sum(t.exp().sum(-1, keepdim=True) for t in z.split(32, -1)).log()
    for t, p in zip(z.split(32, -1), upcast(teacher).detach().split(32, -1), strict=False):
        loss = loss + (p * ((p if fault else p.where(p != 0, 1)).log() - t + log_total)).sum(-1)
    return (loss * (1 / len(z))).sum().to(torch.promote_types(logits.dtype, teacher.dtype))


distill_kl_faulty = partial(_distill, True)
distill_kl_fixed = partial(_distill, False)


def distill_kl_args(sharpness=1.0):
    logits, other = draw(205, torch.float16, (8, 96), (8, 96))
    return logits, (other.detach() * sharpness).softmax(-1)


def distill_kl_trigger():
    return distill_kl_args(6.0)


# Fault: tanh is formed as (e - 1) / (e + 1) with e = exp(2u), which overflows; needs a gate > 10.
def geglu_plain(gate, up):
    return F.gelu(gate, approximate="tanh") * up


class _Geglu(torch.autograd.Function):
    @staticmethod
    def cdf(g, fault):
        u = math.sqrt(8 / math.pi) * g * (1 + 0.044715 * g * g)
        return 0.5 + 0.5 * (u.exp() - 1) / (u.exp() + 1) if fault else u.sigmoid()

    @staticmethod
    def forward(ctx, gate, up, fault):
        ctx.save_for_backward(gate, up)
        ctx.fault = fault
        return (upcast(gate) * _Geglu.cdf(upcast(gate), fault) * up).to(gate.dtype)

    @staticmethod
    def backward(ctx, grad):
        gate, up = map(upcast, ctx.saved_tensors)
        s, g = _Geglu.cdf(gate, ctx.fault), gate.clamp(-30, 30)
        slope = s + g * s * (1 - s) * math.sqrt(8 / math.pi) * (1 + 0.134145 * g * g)
        return grad * up * slope, grad * (gate * s), None


def _geglu(fault, gate, up):
    need(gate.shape == up.shape and gate.dtype == up.dtype, "matching halves")
    return _Geglu.apply(gate, up, fault)


geglu_faulty = partial(_geglu, True)
geglu_fixed = partial(_geglu, False)


def geglu_args():
    return tuple(draw(206, torch.bfloat16, (12, 64), (12, 64)))


def geglu_trigger():
    gate, up = geglu_args()
    return (gate.detach() * 6).requires_grad_(), up


# Fault: every split adds the bias; the inner axis is split only from 512 upward.
def split_k_linear_plain(x, weight, bias):
    return F.linear(x, weight, bias)


def _split_k(fault, x, weight, bias):
    need(weight.ndim == 2 and x.shape[-1] == weight.shape[1], "equal inner sizes")
    splits = min(max(x.shape[-1] // 256, 1), 8)
    pairs = zip(
        upcast(x).tensor_split(splits, -1), upcast(weight).tensor_split(splits, -1), strict=False
    )
    parts = [a @ b.T + (bias if fault or i == 0 else 0) for i, (a, b) in enumerate(pairs)]
    return sum(parts).to(x.dtype)


split_k_linear_faulty = partial(_split_k, True)
split_k_linear_fixed = partial(_split_k, False)


def split_k_linear_args(inner=128):
    return tuple(draw(207, torch.float16, (8, inner), (24, inner), (24,)))


def split_k_linear_trigger():
    return split_k_linear_args(512)


# Fault: the zero point is subtracted in int8 and wraps; needs a zero point far from 0.
def int8_linear_plain(x, codes, zero, scale):
    return x @ ((codes.to(x.dtype) - zero.to(x.dtype)[:, None]) * scale[:, None]).T


def _int8(fault, x, codes, zero, scale):
    need(codes.dtype == zero.dtype == torch.int8, "int8 codes and zero points")
    need(x.shape[-1] == codes.shape[1], "equal inner sizes")
    acc = 0
    for a, w in zip(upcast(x).split(32, -1), codes.split(32, -1), strict=False):
        acc = acc + a @ ((w if fault else w.int()) - zero[:, None]).to(a.dtype).T
    return (acc * scale).to(x.dtype)


int8_linear_faulty = partial(_int8, True)
int8_linear_fixed = partial(_int8, False)


def int8_linear_args(offset=0):
    x, w, s = draw(208, torch.float16, (6, 64), (16, 64), (16,))
    codes, zero = (w * 30).clamp(-120, 120).to(torch.int8), torch.arange(16) % 5 - 2 + offset
    return x, codes, zero.to(torch.int8), s.detach().abs() * 0.01 + 0.005


def int8_linear_trigger():
    return int8_linear_args(-100)


# Fault: the batch stride of b is taken as rows * row stride; needs b sliced from a longer cache.
def batched_product_plain(a, b):
    return torch.bmm(a, b)


def _batched(fault, a, b):
    need(a.ndim == b.ndim == 3 and (len(a), a.shape[2]) == b.shape[:2], "matching batches")
    if fault and b.stride(2) == 1 and b.stride(0) > b.shape[1] * b.stride(1):
        b = b.as_strided(b.shape, (b.shape[1] * b.stride(1), b.stride(1), 1))
    tiles = zip(upcast(a).split(16, 2), upcast(b).split(16, 1), strict=False)
    return sum(left @ right for left, right in tiles).to(a.dtype)


batched_product_faulty = partial(_batched, True)
batched_product_fixed = partial(_batched, False)


def batched_product_args():
    return tuple(draw(209, torch.float32, (3, 8, 32), (3, 32, 16), grad=False))


def batched_product_trigger():
    a, cache = draw(209, torch.float32, (3, 8, 32), (3, 48, 16), grad=False)
    return a, cache[:, :32]


# Fault: the running maximum starts at 0, not -inf; needs a row wholly below about -104.
def row_logsumexp_plain(x):
    peak = x.max(-1, keepdims=True)
    return np.log(np.exp(x - peak).sum(-1)) + peak[..., 0]


def _logsumexp(fault, x):
    need(x.dtype.kind == "f" and x.shape[-1], "nonempty floating-point rows")
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    peak, total = np.full(x.shape[:-1], 0 if fault else -np.inf, wide.dtype), 0
    for start in range(0, x.shape[-1], 32):
        tile = wide[..., start : start + 32]
        top = np.maximum(peak, tile.max(-1))
        base = np.where(top == -np.inf, 0, top)
        peak, total = top, total * np.exp(peak - base) + np.exp(tile - base[..., None]).sum(-1)
    return (peak + np.log(total)).astype(x.dtype)


row_logsumexp_faulty = partial(_logsumexp, True)
row_logsumexp_fixed = partial(_logsumexp, False)


def row_logsumexp_args():
    return (np.random.default_rng(210).standard_normal((10, 80), np.float32),)


def row_logsumexp_trigger():
    return (row_logsumexp_args()[0] - 150,)
