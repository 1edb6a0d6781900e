"""Fused norms and activations, modeled on the CPU.

Each name in CASES has a plain function, a faulty kernel, its fixed twin, ordinary arguments and
arguments that trigger the fault.
"""

import math

import torch
import torch.nn.functional as F


def _normal(seed, shape, dtype=torch.float32, std=1.0, mean=0.0, grad=True):
    generator = torch.Generator().manual_seed(seed)
    return torch.empty(shape).normal_(mean, std, generator=generator).to(dtype).requires_grad_(grad)


def _up(x):
    return x if x.dtype == torch.float64 else x.float()


def _require(condition):
    if not condition:
        raise ValueError("unsupported arguments")


def _same_dtype(first, *rest):
    _require(first.is_floating_point() and all(t.dtype == first.dtype for t in rest))


def _tiled_mean(x, tile=256):
    return torch.stack([t.sum(-1, keepdim=True) for t in x.split(tile, -1)]).sum(0) / x.shape[-1]


# group_norm_silu: variance is E[x^2] - E[x]^2; needs a mean far larger than the spread.


def group_norm_silu_plain(x, weight, bias, groups=4, eps=1e-5):
    return F.silu(F.group_norm(x, groups, weight, bias, eps))


def _group_norm_silu(x, weight, bias, groups, eps, one_pass):
    _require(x.ndim >= 2 and x.shape[1] % groups == 0)
    _require(weight.shape == bias.shape == (x.shape[1],))
    rows = _up(x).reshape(x.shape[0], groups, -1)
    mean = _tiled_mean(rows)
    centered = rows - mean
    if one_pass:
        variance = (_tiled_mean(rows * rows) - mean * mean).clamp(min=0)
    else:
        centered = centered - _tiled_mean(centered)
        variance = _tiled_mean(centered * centered)
    unit = (centered * torch.rsqrt(variance + eps)).reshape(x.shape[0], x.shape[1], -1)
    h = torch.addcmul(_up(bias)[:, None], unit, _up(weight)[:, None])
    return (h * h.sigmoid()).reshape(x.shape).to(x.dtype)


def group_norm_silu_faulty(x, weight, bias, groups=4, eps=1e-5):
    return _group_norm_silu(x, weight, bias, groups, eps, one_pass=True)


def group_norm_silu_fixed(x, weight, bias, groups=4, eps=1e-5):
    return _group_norm_silu(x, weight, bias, groups, eps, one_pass=False)


def group_norm_silu_args(mean=0.0):
    return _normal(1, (2, 16, 8, 8), mean=mean), _normal(2, (16,)), _normal(3, (16,))


def group_norm_silu_trigger():
    return group_norm_silu_args(mean=2000.0)


# add_rms_norm: the backward pass uses the default eps; needs another eps and small activations.


def add_rms_norm_plain(x, residual, weight, eps=1e-6):
    stream = x + residual
    h = stream.float()
    out = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
    return out.to(x.dtype) * weight, stream


class _AddRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps, backward_eps):
        _same_dtype(x, residual, weight)
        _require(x.shape == residual.shape and weight.shape == x.shape[-1:])
        ctx.save_for_backward(x, residual, weight)
        ctx.eps = backward_eps
        h = _up(x) + _up(residual)
        out = h / torch.sqrt(_tiled_mean(h * h, 64) + eps) * _up(weight)
        return out.to(x.dtype), h.to(x.dtype)

    @staticmethod
    def backward(ctx, d_out, d_stream):
        x, residual, weight = ctx.saved_tensors
        h = _up(x) + _up(residual)
        rstd = torch.rsqrt(_tiled_mean(h * h, 64) + ctx.eps)
        unit, scaled = h * rstd, _up(d_out) * _up(weight)
        dh = (scaled - unit * _tiled_mean(scaled * unit, 64)) * rstd + _up(d_stream)
        dw = (_up(d_out) * unit).reshape(-1, x.shape[-1]).sum(0)
        return dh.to(x.dtype, copy=True), dh.to(x.dtype), dw.to(x.dtype), None, None


def add_rms_norm_faulty(x, residual, weight, eps=1e-6):
    return _AddRmsNorm.apply(x, residual, weight, eps, 1e-6)


def add_rms_norm_fixed(x, residual, weight, eps=1e-6):
    return _AddRmsNorm.apply(x, residual, weight, eps, eps)


def add_rms_norm_args(std=1.0):
    x, residual = (_normal(seed, (2, 8, 128), torch.bfloat16, std) for seed in (4, 5))
    return x, residual, _normal(6, (128,), torch.bfloat16, 0.1, 1.0)


def add_rms_norm_trigger():
    return *add_rms_norm_args(std=2e-3), 1e-5


# swiglu: both inputs are read with the row stride of the gate; needs row strides that differ.


def swiglu_plain(gate, up):
    return F.silu(gate) * up


def _swiglu(gate, up, shared_stride):
    _same_dtype(gate, up)
    _require(gate.shape == up.shape)
    a, b = (t.reshape(-1, gate.shape[-1]) for t in (gate, up))
    a, b = (t if t.stride(1) == 1 else t.contiguous() for t in (a, b))
    if shared_stride:
        b = b.as_strided(b.shape, a.stride(), b.storage_offset())
    tiles = zip(_up(a).split(128, 1), _up(b).split(128, 1), strict=True)
    out = torch.cat([g * (g.sigmoid() * u) for g, u in tiles], 1)
    return out.reshape(gate.shape).to(gate.dtype)


def swiglu_faulty(gate, up):
    return _swiglu(gate, up, shared_stride=True)


def swiglu_fixed(gate, up):
    return _swiglu(gate, up, shared_stride=False)


def swiglu_args():
    return _normal(7, (16, 256), torch.bfloat16), _normal(8, (16, 256), torch.bfloat16)


def swiglu_trigger():
    packed = _normal(8, (16, 512), torch.bfloat16, grad=False)
    return swiglu_args()[0], packed[:, 256:].requires_grad_()


# bias_gelu: tanh is a ratio of exponentials that overflow; needs an activation above about 10.


def bias_gelu_plain(x, bias):
    return F.gelu(x + bias, approximate="tanh")


def _bias_gelu(x, bias, cdf):
    _same_dtype(x, bias)
    h = _up(x) + _up(bias)
    bounded = h.clamp(-30, 30)
    inner = bounded * (1 + 0.044715 * bounded * bounded) * math.sqrt(8 / math.pi)
    return (h * cdf(inner)).to(x.dtype)


def _cdf_from_exponentials(inner):
    grown = inner.exp()
    return 0.5 + 0.5 * (grown - 1) / (grown + 1)


def bias_gelu_faulty(x, bias):
    return _bias_gelu(x, bias, _cdf_from_exponentials)


def bias_gelu_fixed(x, bias):
    return _bias_gelu(x, bias, torch.sigmoid)


def bias_gelu_args(std=1.0):
    return _normal(9, (4, 8, 96), torch.float16, std), _normal(10, (96,), torch.float16, 0.1)


def bias_gelu_trigger():
    return bias_gelu_args(std=6.0)


# snake: each flat tile loads one alpha; needs a length that is not a multiple of 32.


def snake_plain(x, alpha):
    alpha = alpha[None, :, None]
    return x + torch.sin(alpha * x).pow(2) / (alpha + 1e-9)


def _snake(x, alpha, per_tile):
    _same_dtype(x, alpha)
    _require(x.ndim == 3 and alpha.shape == (x.shape[1],))
    offset = torch.arange(x.numel())
    if per_tile:
        offset = offset // 32 * 32
    # A double-precision table keeps the long sums of the alpha gradient accurate.
    a = alpha.double()[offset // x.shape[2] % x.shape[1]].to(_up(x).dtype)
    flat = _up(x).reshape(-1)
    wave = torch.sin(a * flat)
    return torch.addcmul(flat, wave, wave / (a + 1e-9)).reshape(x.shape).to(x.dtype)


def snake_faulty(x, alpha):
    return _snake(x, alpha, per_tile=True)


def snake_fixed(x, alpha):
    return _snake(x, alpha, per_tile=False)


def snake_args(length=128):
    return _normal(11, (2, 8, length)), _normal(12, (8,), std=0.25, mean=1.0)


def snake_trigger():
    return snake_args(length=100)


# batch_norm: the running variance is updated with the biased estimate; needs a small batch.


def batch_norm_plain(x, running_mean, running_var, momentum=0.1, eps=1e-5):
    mean, var = running_mean.clone(), running_var.clone()
    out = F.batch_norm(x, mean, var, training=True, momentum=momentum, eps=eps)
    return out, mean, var


def _batch_norm(x, running_mean, running_var, momentum, eps, correction):
    _require(x.ndim >= 2 and running_mean.shape == running_var.shape == (x.shape[1],))
    channels = _up(x).transpose(0, 1)
    rows = channels.reshape(x.shape[1], -1)
    count = rows.shape[1]
    _require(count > 1)
    mean = _tiled_mean(rows)
    centered = rows - mean
    centered = centered - _tiled_mean(centered)
    variance = _tiled_mean(centered * centered)
    out = (centered * torch.rsqrt(variance + eps)).reshape(channels.shape).transpose(0, 1)
    estimate = variance.detach()[:, 0] * (count / (count - correction))
    new_mean = (1 - momentum) * _up(running_mean) + momentum * mean.detach()[:, 0]
    new_var = (1 - momentum) * _up(running_var) + momentum * estimate
    out = out.contiguous().to(x.dtype)
    return out, new_mean.to(running_mean.dtype), new_var.to(running_var.dtype)


def batch_norm_faulty(x, running_mean, running_var, momentum=0.1, eps=1e-5):
    return _batch_norm(x, running_mean, running_var, momentum, eps, correction=0)


def batch_norm_fixed(x, running_mean, running_var, momentum=0.1, eps=1e-5):
    return _batch_norm(x, running_mean, running_var, momentum, eps, correction=1)


def batch_norm_args(batch=8, side=12):
    half = torch.float16
    mean = _normal(14, (6,), half, 0.1, grad=False)
    var = _normal(15, (6,), half, 0.1, 1.0, grad=False)
    return _normal(13, (batch, 6, side, side), half), mean, var


def batch_norm_trigger():
    return batch_norm_args(batch=3, side=1)


# lean_layer_norm: the backward pass rebuilds its input from the output; needs a zero weight.


def lean_layer_norm_plain(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


class _LeanLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps, from_output):
        _require(weight.shape == bias.shape == x.shape[-1:])
        centered = _up(x) - _tiled_mean(_up(x), 64)
        centered = centered - _tiled_mean(centered, 64)
        rstd = torch.rsqrt(_tiled_mean(centered * centered, 64) + eps)
        unit = centered * rstd
        out = torch.addcmul(_up(bias), unit, _up(weight)).to(x.dtype)
        ctx.save_for_backward(out if from_output else unit, rstd, weight, bias)
        ctx.from_output = from_output
        return out

    @staticmethod
    def backward(ctx, d_out):
        unit, rstd, weight, bias = ctx.saved_tensors
        if ctx.from_output:
            unit = (_up(unit) - _up(bias)) / torch.where(weight == 0, 1e-5, _up(weight))
        dy = _up(d_out)
        scaled = dy * _up(weight)
        dx = (scaled - _tiled_mean(scaled, 64) - unit * _tiled_mean(scaled * unit, 64)) * rstd
        dw, db = (t.reshape(-1, len(weight)).sum(0) for t in (dy * unit, dy))
        return dx.to(d_out.dtype), dw.to(weight.dtype), db.to(bias.dtype), None, None


def lean_layer_norm_faulty(x, weight, bias, eps=1e-5):
    return _LeanLayerNorm.apply(x, weight, bias, eps, True)


def lean_layer_norm_fixed(x, weight, bias, eps=1e-5):
    return _LeanLayerNorm.apply(x, weight, bias, eps, False)


def lean_layer_norm_args():
    weight = _normal(17, (128,), std=0.1, mean=1.0)
    return _normal(16, (12, 128)), weight, _normal(18, (128,), std=0.1)


def lean_layer_norm_trigger():
    x, weight, bias = lean_layer_norm_args()
    with torch.no_grad():
        weight[::8] = 0
    return x, weight, bias


CASES = [
    "group_norm_silu",
    "add_rms_norm",
    "swiglu",
    "bias_gelu",
    "snake",
    "batch_norm",
    "lean_layer_norm",
]
