"""Attention with biases, and quantized matrix products.

Each name in CASES has a reference (_plain), a kernel with one fault (_faulty), the repaired
kernel (_fixed), an ordinary example call (_args) and a call that shows the fault (_trigger).
"""

import math

import torch
import torch.nn.functional as F


def _normal(seed, *shape, dtype=torch.float32, std=1.0, mean=0.0, grad=True):
    source = torch.Generator().manual_seed(seed)
    return torch.empty(shape).normal_(mean, std, generator=source).to(dtype).requires_grad_(grad)


def _integers(seed, low, high, *shape, dtype=torch.int64):
    source = torch.Generator().manual_seed(seed)
    return torch.randint(low, high, shape, generator=source).to(dtype)


def _up(x):
    return x if x.dtype == torch.float64 else x.float()


def _require(condition, message):
    if not condition:
        raise ValueError(message)


_LOG2_E = math.log2(math.e)


class _Flash(torch.autograd.Function):
    """Online softmax over tiles of 32 keys, with matrix operands rounded to the input dtype."""

    @staticmethod
    def forward(ctx, q, k, v, bias, guard_peak):
        _require(q.ndim == 4 and q.shape[:2] == k.shape[:2] == v.shape[:2], "heads must match")
        _require(q.dtype == k.dtype == v.dtype and k.shape[2] > 0, "expected keys of q's dtype")
        full_bias, scale = bias.expand(*q.shape[:3], k.shape[2]), q.shape[-1] ** -0.5
        peak, total, out = torch.full_like(_up(q[..., :1]), -math.inf), 0, 0
        for start in range(0, k.shape[2], 32):
            keys = slice(start, start + 32)
            scores = _up(q) @ _up(k[:, :, keys]).mT * scale + full_bias[..., keys]
            previous, peak = peak, peak.maximum(scores.amax(-1, keepdim=True))
            shift = peak.masked_fill(peak.isneginf(), 0) if guard_peak else peak
            p, fade = ((scores - shift) * _LOG2_E).exp2(), ((previous - shift) * _LOG2_E).exp2()
            total = total * fade + p.sum(-1, keepdim=True)
            out = out * fade + _up(p.to(q.dtype)) @ _up(v[:, :, keys])
        inverse = total.reciprocal()
        out = (out * inverse).to(q.dtype)
        ctx.save_for_backward(q, k, v, bias, out, shift, inverse)
        return out

    @staticmethod
    def backward(ctx, dy):
        q, k, v, bias, out, shift, inverse = map(_up, ctx.saved_tensors)
        dtype, dy, scale = dy.dtype, _up(dy), q.shape[-1] ** -0.5
        p = ((q @ k.mT * scale + bias - shift) * _LOG2_E).exp2() * inverse
        ds = p * (dy @ v.mT - (dy * out).sum(-1, keepdim=True))
        p, narrow = _up(p.to(dtype)), _up(ds.to(dtype))
        dq, dk = narrow @ k * scale, narrow.mT @ q * scale
        return dq, dk, p.mT @ dy, ds.sum_to_size(bias.shape), None


def _qkv(seed, batch, heads, length, dtype):
    return tuple(_normal(seed + i, batch, heads, length, 16, dtype=dtype) for i in range(3))


# alibi_attention: the slopes form one geometric series; needs a head count not a power of two.


def alibi_attention_plain(q, k, v):
    heads = q.shape[1]
    base = 2 ** math.floor(math.log2(heads))
    slopes = [2 ** (-8 * (i + 1) / base) for i in range(base)]
    slopes += [2 ** (-4 * (2 * i + 1) / base) for i in range(heads - base)]
    distance = (torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])).abs()
    bias = -torch.tensor(slopes)[:, None, None] * distance
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + bias
    return scores.softmax(-1).to(v.dtype) @ v


def _alibi_attention(q, k, v, base):
    head = torch.arange(q.shape[1], dtype=torch.float64)
    slopes = (torch.where(head < base, head + 1, head - base + 0.5) * (-8 / base)).exp2().float()
    distance = (torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None]).abs()
    return _Flash.apply(q, k, v, -distance * slopes[:, None, None], True)


def alibi_attention_faulty(q, k, v):
    return _alibi_attention(q, k, v, base=q.shape[1])


def alibi_attention_fixed(q, k, v):
    return _alibi_attention(q, k, v, base=1 << (q.shape[1].bit_length() - 1))


def alibi_attention_args():
    return _qkv(1, 2, 4, 48, torch.float16)


def alibi_attention_trigger():
    return _qkv(1, 2, 6, 48, torch.float16)


# padded_attention: a running maximum of -inf is subtracted; needs the first 32 keys masked.


def padded_attention_plain(q, k, v, bias, keep):
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + bias
    return scores.masked_fill(~keep[:, None, None, :], -math.inf).softmax(-1) @ v


def _padded_attention(q, k, v, bias, keep, guard_peak):
    bias = torch.where(keep[:, None, None, :], _up(bias), -math.inf)
    return _Flash.apply(q, k, v, bias, guard_peak)


def padded_attention_faulty(q, k, v, bias, keep):
    return _padded_attention(q, k, v, bias, keep, guard_peak=False)


def padded_attention_fixed(q, k, v, bias, keep):
    return _padded_attention(q, k, v, bias, keep, guard_peak=True)


def padded_attention_args():
    keep = torch.arange(64) < torch.tensor([[64], [27]])
    return *_qkv(4, 2, 2, 64, torch.bfloat16), _normal(7, 2, 64, 64, dtype=torch.bfloat16), keep


def padded_attention_trigger():
    *tensors, keep = padded_attention_args()
    return *tensors, keep.flip(-1)


# sink_attention: each sequence overwrites the gradient of the sinks; needs a batch above one.


def sink_attention_plain(q, k, v, sinks):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    column = sinks[:, None, None].expand(*scores.shape[:-1], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1] @ v


class _PerSequence(torch.autograd.Function):
    @staticmethod
    def forward(ctx, sinks, batch, accumulate):
        ctx.accumulate = accumulate
        return sinks.repeat(batch, 1)

    @staticmethod
    def backward(ctx, dy):
        return dy.sum(0) if ctx.accumulate else dy[-1], None, None


def _sink_attention(q, k, v, sinks, accumulate):
    _require(sinks.ndim == 1, "expected one sink per head")
    column = _PerSequence.apply(_up(sinks), len(q), accumulate)[..., None, None]
    bias = F.pad(column, (0, k.shape[2]))
    return _Flash.apply(q, F.pad(k, (0, 0, 1, 0)), F.pad(v, (0, 0, 1, 0)), bias, True)


def sink_attention_faulty(q, k, v, sinks):
    return _sink_attention(q, k, v, sinks, accumulate=False)


def sink_attention_fixed(q, k, v, sinks):
    return _sink_attention(q, k, v, sinks, accumulate=True)


def sink_attention_args(batch=1):
    return *_qkv(8, batch, 4, 40, torch.float32), _normal(11, 4)


def sink_attention_trigger():
    return sink_attention_args(batch=3)


# int8_linear: pairs of products saturate at 16 bits; needs activations above 127, large weights.


def int8_linear_plain(x, weight, weight_scale, x_scale, zero_point):
    return ((x.float() - zero_point) * x_scale) @ (weight.float() * weight_scale[:, None]).T


def _int8_linear(x, weight, weight_scale, x_scale, zero_point, saturate):
    _require(x.dtype == torch.uint8 and weight.dtype == torch.int8, "expected uint8 and int8")
    _require(weight.ndim == 2 and weight_scale.ndim == 1, "expected one scale per row of weights")
    a, b = (F.pad(t.int(), (0, t.shape[-1] % 2)) for t in (x, weight))
    total = 0
    for left, right in zip(a.split(64, -1), b.split(64, -1), strict=True):
        products = left[..., None, :] * right
        pairs = products[..., ::2] + products[..., 1::2]
        total = total + (pairs.clamp(-32768, 32767) if saturate else pairs).sum(-1)
    centered = total - zero_point * b.sum(-1).double()
    return centered.float() * (_up(weight_scale) * x_scale)


def int8_linear_faulty(x, weight, weight_scale, x_scale, zero_point):
    return _int8_linear(x, weight, weight_scale, x_scale, zero_point, saturate=True)


def int8_linear_fixed(x, weight, weight_scale, x_scale, zero_point):
    return _int8_linear(x, weight, weight_scale, x_scale, zero_point, saturate=False)


def _scales(seed, *shape, dtype=torch.float32):
    return (0.01 * _normal(seed, *shape, std=0.3, grad=False).exp()).to(dtype)


def int8_linear_args(levels=128):
    x = _integers(12, 0, levels, 8, 96, dtype=torch.uint8)
    weight = _integers(13, -127, 128, 24, 96, dtype=torch.int8)
    return x, weight, _scales(14, 24), 0.05, levels // 2


def int8_linear_trigger():
    return int8_linear_args(levels=256)


# int4_linear: one scale, the first row's, serves a tile of 16 rows; needs groups out of order.


def int4_linear_plain(x, packed, scales, group):
    codes = torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1)
    return x @ ((codes.to(x.dtype) - 8) * scales[group])


def _int4_linear(x, packed, scales, group, per_row):
    _require(packed.dtype == torch.uint8 and packed.ndim == scales.ndim == 2, "bad packed weights")
    _require(group.shape == (2 * len(packed),), "expected one group per row")
    _require(group.dtype in (torch.int32, torch.int64), "groups must be indices")
    total, wide = 0, _up(x)
    for start in range(0, len(group), 16):
        row = torch.arange(start, min(start + 16, len(group)))
        codes = (packed[row // 2].int() >> (row % 2 * 4)[:, None]) & 15
        scale = _up(scales)[group[row if per_row else row[:1]]]
        total = total + wide[..., row] @ _up(((codes - 8) * scale).to(x.dtype))
    return total.to(x.dtype)


def int4_linear_faulty(x, packed, scales, group):
    return _int4_linear(x, packed, scales, group, per_row=False)


def int4_linear_fixed(x, packed, scales, group):
    return _int4_linear(x, packed, scales, group, per_row=True)


def int4_linear_args():
    x = _normal(15, 8, 128, dtype=torch.float16)
    packed = _integers(16, 0, 256, 64, 24, dtype=torch.uint8)
    return x, packed, _scales(17, 4, 24, dtype=torch.float16), torch.arange(128) // 32


def int4_linear_trigger():
    *tensors, group = int4_linear_args()
    return *tensors, group[_normal(18, 128, grad=False).argsort()]


# repacked_linear: repacked weights are cached by identity; needs an in-place update between calls.

_REPACKED = {}


def repacked_linear_plain(x, weight, scale, bias=None):
    return F.linear(x, weight.to(x.dtype) * scale[:, None], bias)


def _repack(weight):
    _require(weight.dtype == torch.int8 and weight.ndim == 2, "expected an int8 matrix")
    return [tile.T.clone(memory_format=torch.contiguous_format) for tile in weight.split(32, 1)]


def _repacked_linear(x, tiles, scale, bias):
    _require(scale.ndim == 1, "expected one scale per row of weights")
    pairs = zip(_up(x).split(32, -1), tiles, strict=True)
    y = sum(part @ tile.to(part.dtype) for part, tile in pairs) * _up(scale)
    return (y if bias is None else y + _up(bias)).to(x.dtype)


def repacked_linear_faulty(x, weight, scale, bias=None):
    if id(weight) not in _REPACKED:
        if len(_REPACKED) == 64:
            del _REPACKED[next(iter(_REPACKED))]
        # Holding the tensor keeps its identity from being reused.
        _REPACKED[id(weight)] = weight, _repack(weight)
    return _repacked_linear(x, _REPACKED[id(weight)][1], scale, bias)


def repacked_linear_fixed(x, weight, scale, bias=None):
    return _repacked_linear(x, _repack(weight), scale, bias)


def repacked_linear_args():
    weight = _integers(20, -127, 128, 24, 64, dtype=torch.int8)
    return _normal(19, 8, 64, dtype=torch.bfloat16), weight, _scales(21, 24, dtype=torch.bfloat16)


def repacked_linear_trigger():
    """Makes the earlier call and updates the weight; pass on these tensors, not copies."""
    x, weight, scale = repacked_linear_args()
    repacked_linear_faulty(x, weight, scale)
    return x, weight.copy_(_integers(22, -127, 128, 24, 64)), scale


CASES = [
    "alibi_attention",
    "padded_attention",
    "sink_attention",
    "int8_linear",
    "int4_linear",
    "repacked_linear",
]
