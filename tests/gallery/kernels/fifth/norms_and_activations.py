"""Fused norms and activations, each with a plain, a faulty and a repaired version."""

import math

import torch
import torch.nn.functional as F


def _normal(seed, shape, dtype=torch.float32, std=1.0, mean=0.0, grad=True):
    data = torch.empty(shape).normal_(mean, std, generator=torch.Generator().manual_seed(seed))
    return data.to(dtype).requires_grad_(grad)


def _up(x):
    return x if x.dtype == torch.float64 else x.float()


def _require(condition, message):
    if not condition:
        raise ValueError(message)


# group_norm: the variance is E[x^2] - E[x]^2; needs a mean far larger than the spread.


def group_norm_plain(x, weight, bias, groups=4, eps=1e-5):
    return F.group_norm(x, groups, weight, bias, eps)


def _group_norm(x, weight, bias, groups, eps, two_pass):
    batch, channels = x.shape[:2]
    _require(channels % groups == 0, "groups must divide the channels")
    rows = _up(x).reshape(batch, groups, -1)

    def average(t):
        return torch.stack([p.sum(-1) for p in t.split(256, -1)], -1).sum(-1, True) / t.shape[-1]

    mean = average(rows)
    centered = rows - mean
    if two_pass:
        centered = centered - average(centered)
        variance = average(centered * centered)
    else:
        variance = (average(rows * rows) - mean * mean).clamp(min=0)
    unit = (centered * (variance + eps).rsqrt()).reshape(batch, channels, -1)
    out = unit * _up(weight)[:, None] + _up(bias)[:, None]
    return out.reshape(x.shape).to(x.dtype)


def group_norm_faulty(x, weight, bias, groups=4, eps=1e-5):
    return _group_norm(x, weight, bias, groups, eps, False)


def group_norm_fixed(x, weight, bias, groups=4, eps=1e-5):
    return _group_norm(x, weight, bias, groups, eps, True)


def group_norm_args(mean=0.0):
    return _normal(1, (2, 16, 8, 8), mean=mean), _normal(2, (16,)), _normal(3, (16,))


def group_norm_trigger():
    return group_norm_args(mean=1500.0)


# add_rms_norm: backward gives the residual the unscaled gradient of x; needs alpha other than 1.


def add_rms_norm_plain(x, residual, weight, alpha=1.0, eps=1e-6):
    h = x.float() + alpha * residual.float()
    out = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps) * weight.float()
    return out.to(x.dtype), h.to(x.dtype)


class _AddRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, alpha, eps, residual_gain):
        _require(x.shape == residual.shape and weight.shape == x.shape[-1:], "shape mismatch")
        h = _up(x) + _up(residual) * alpha
        energy = sum((p * p).sum(-1, True) for p in h.split(64, -1))
        rstd = 1 / (energy / h.shape[-1] + eps).sqrt()
        ctx.save_for_backward(h * rstd, rstd, _up(weight))
        ctx.gain = residual_gain
        return (h * rstd * _up(weight)).to(x.dtype), h.to(x.dtype)

    @staticmethod
    def backward(ctx, d_out, d_sum):
        unit, rstd, weight = ctx.saved_tensors
        g = _up(d_out) * weight
        dh = (g - unit * (g * unit).mean(-1, True)) * rstd + _up(d_sum)
        return dh, dh * ctx.gain, (_up(d_out) * unit).sum_to_size(weight.shape), None, None, None


def add_rms_norm_faulty(x, residual, weight, alpha=1.0, eps=1e-6):
    return _AddRmsNorm.apply(x, residual, weight, alpha, eps, 1.0)


def add_rms_norm_fixed(x, residual, weight, alpha=1.0, eps=1e-6):
    return _AddRmsNorm.apply(x, residual, weight, alpha, eps, alpha)


def add_rms_norm_args():
    shapes = (2, 8, 128), (2, 8, 128), (128,)
    return tuple(_normal(4 + i, s, torch.bfloat16) for i, s in enumerate(shapes))


def add_rms_norm_trigger():
    return *add_rms_norm_args(), 2.2


# clamped_swiglu: backward lets gradient through the lower clamp of up; needs up below -limit.


def clamped_swiglu_plain(gate, up, limit=7.0):
    g, u = gate.float().clamp(max=limit), up.float().clamp(-limit, limit)
    return (g * torch.sigmoid(1.702 * g) * (u + 1)).to(gate.dtype)


class _ClampedSwiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, limit, both_sides):
        _require(gate.shape == up.shape and limit > 0, "needs equal shapes and a positive limit")
        ctx.save_for_backward(gate, up)
        ctx.limit, ctx.both_sides = limit, both_sides
        g, u = _up(gate).clamp(max=limit), _up(up).clamp(-limit, limit)
        return ((u + 1) * g / (1 + torch.exp(-1.702 * g))).to(gate.dtype)

    @staticmethod
    def backward(ctx, dy):
        gate, up = map(_up, ctx.saved_tensors)
        g, u = gate.clamp(max=ctx.limit), up.clamp(-ctx.limit, ctx.limit)
        s = torch.sigmoid(1.702 * g)
        d_gate = _up(dy) * (u + 1) * (s + 1.702 * (g * (s * (1 - s))))
        inside = (up.abs() if ctx.both_sides else up) <= ctx.limit
        d_up = torch.where(inside, _up(dy) * (g * s), 0)
        return torch.where(gate <= ctx.limit, d_gate, 0), d_up, None, None


def clamped_swiglu_faulty(gate, up, limit=7.0):
    return _ClampedSwiglu.apply(gate, up, limit, False)


def clamped_swiglu_fixed(gate, up, limit=7.0):
    return _ClampedSwiglu.apply(gate, up, limit, True)


def clamped_swiglu_args(std=1.0):
    return tuple(_normal(seed, (16, 128), torch.bfloat16, std) for seed in (7, 8))


def clamped_swiglu_trigger():
    return clamped_swiglu_args(std=6.0)


# bias_gelu: tanh is (e^2z - 1) / (e^2z + 1), which becomes inf / inf; needs inputs above 10.


def bias_gelu_plain(x, bias):
    return F.gelu(x + bias, approximate="tanh")


def _bias_gelu(x, bias, stable):
    h = _up(x) + _up(bias)
    z = h * (2 * math.sqrt(2 / math.pi)) * (1 + 0.044715 * h * h)
    cdf = torch.sigmoid(z) if stable else 0.5 + 0.5 * (z.exp() - 1) / (z.exp() + 1)
    return (h * cdf).to(torch.result_type(x, bias))


def bias_gelu_faulty(x, bias):
    return _bias_gelu(x, bias, False)


def bias_gelu_fixed(x, bias):
    return _bias_gelu(x, bias, True)


def bias_gelu_args(std=1.0):
    return _normal(9, (16, 96), torch.float16, std), _normal(10, (96,), torch.float16, 0.1)


def bias_gelu_trigger():
    return bias_gelu_args(std=6.0)


# adaptive_norm: a tile of tokens takes its first token's sample; needs tokens % 32 and batch > 1.


def adaptive_norm_plain(x, scale, shift, eps=1e-6):
    h = F.layer_norm(x.float(), x.shape[-1:], eps=eps)
    return (h * (1 + scale.float()[:, None]) + shift.float()[:, None]).to(x.dtype)


def _adaptive_norm(x, scale, shift, eps, per_row):
    batch, tokens, width = x.shape
    _require(scale.shape == shift.shape == (batch, width), "needs one scale and shift per sample")
    row = torch.arange(batch * tokens)
    sample = (row if per_row else row // 32 * 32) // tokens
    h = _up(x).reshape(-1, width)
    h = h - h.sum(-1, True) / width
    h = h - h.sum(-1, True) / width
    h = h * (sum((p * p).sum(-1, True) for p in h.split(64, -1)) / width + eps).rsqrt()
    return _up(shift)[sample].addcmul(h, 1 + _up(scale)[sample]).reshape(x.shape).to(x.dtype)


def adaptive_norm_faulty(x, scale, shift, eps=1e-6):
    return _adaptive_norm(x, scale, shift, eps, False)


def adaptive_norm_fixed(x, scale, shift, eps=1e-6):
    return _adaptive_norm(x, scale, shift, eps, True)


def adaptive_norm_args(tokens=64):
    shapes = (2, tokens, 64), (2, 64), (2, 64)
    return tuple(_normal(11 + i, s, torch.bfloat16) for i, s in enumerate(shapes))


def adaptive_norm_trigger():
    return adaptive_norm_args(tokens=49)


# masked_softmax: the online rescale forms -inf - -inf; needs a row whose first 32 are masked.


def masked_softmax_plain(scores, keep, scale=0.125):
    return (scores.float() * scale).masked_fill(~keep, -math.inf).softmax(-1).to(scores.dtype)


def _masked_softmax(scores, keep, scale, guarded):
    _require(keep.dtype == torch.bool, "the mask must be boolean")
    s = torch.where(keep, _up(scores) * scale, -math.inf)
    peak, total = torch.full_like(s[..., :1], -math.inf), 0
    for tile in s.split(32, -1):
        new = torch.maximum(peak, tile.detach().amax(-1, True))
        base = torch.where(new == -math.inf, 0, new) if guarded else new
        total = total * (peak - base).exp() + (tile - base).exp().sum(-1, True)
        peak = new
    return ((s - peak).exp() * total.reciprocal()).to(scores.dtype)


def masked_softmax_faulty(scores, keep, scale=0.125):
    return _masked_softmax(scores, keep, scale, False)


def masked_softmax_fixed(scores, keep, scale=0.125):
    return _masked_softmax(scores, keep, scale, True)


def masked_softmax_args():
    keep = torch.arange(96) < torch.tensor([96, 50]).view(2, 1, 1)
    return _normal(14, (2, 8, 96), torch.float16, 4.0), keep


def masked_softmax_trigger():
    scores, keep = masked_softmax_args()
    return scores, keep.flip(-1)


# snake: the phase alpha * x is rounded to the 16-bit input type; needs a phase of tens or more.


def snake_plain(x, alpha, beta):
    h, a, b = x.float(), alpha.float()[:, None], beta.float()[:, None]
    return (h + torch.sin(a * h) ** 2 / (b.exp() + 1e-9)).to(x.dtype)


def _snake(x, alpha, beta, wide_phase):
    h = _up(x)
    phase = h * _up(alpha)[:, None]
    if not wide_phase:
        phase = _up(phase.to(x.dtype))
    wave = phase.sin()
    gain = (_up(beta).exp() + 1e-9).reciprocal()[:, None]
    return h.addcmul(wave * gain, wave).to(x.dtype)


def snake_faulty(x, alpha, beta):
    return _snake(x, alpha, beta, False)


def snake_fixed(x, alpha, beta):
    return _snake(x, alpha, beta, True)


def snake_args(frequency=0.5):
    alpha = _normal(16, (8,), torch.bfloat16, 0.1, frequency)
    return _normal(15, (2, 8, 100), torch.bfloat16), alpha, _normal(17, (8,), torch.bfloat16, 0.1)


def snake_trigger():
    return snake_args(frequency=90.0)


# head_norm: the batch stride is taken as tokens * token stride; needs a slice along the tokens.


def head_norm_plain(q, weight, eps=1e-6):
    h = q.float()
    return (h * (h.pow(2).mean(-1, keepdim=True) + eps).rsqrt() * (1 + weight.float())).to(q.dtype)


def _head_norm(q, weight, eps, true_stride):
    _, tokens, _, width = q.shape
    if q.stride(3) != 1 or q.stride(2) != width or q.stride(1) > q.stride(0):
        q = q.contiguous()
    if not true_stride:
        q = q.as_strided(q.shape, (tokens * q.stride(1), *q.stride()[1:]))
    h = _up(q)
    energy = sum((p * p).sum(-1, True) for p in h.split(32, -1))
    return (h / (energy / width + eps).sqrt() * (_up(weight) + 1)).to(q.dtype)


def head_norm_faulty(q, weight, eps=1e-6):
    return _head_norm(q, weight, eps, False)


def head_norm_fixed(q, weight, eps=1e-6):
    return _head_norm(q, weight, eps, True)


def head_norm_args():
    return _normal(18, (2, 12, 4, 64), torch.float16), _normal(19, (64,), torch.float16, 0.2)


def head_norm_trigger():
    q, weight = head_norm_args()
    return q.detach()[:, :7].requires_grad_(), weight


CASES = [
    "group_norm",
    "add_rms_norm",
    "clamped_swiglu",
    "bias_gelu",
    "adaptive_norm",
    "masked_softmax",
    "snake",
    "head_norm",
]
