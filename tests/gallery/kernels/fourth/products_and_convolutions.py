"""Products, quantization, scans and convolutions, modeled on the CPU.

Each name in CASES has a plain function, a faulty kernel, its fixed twin, ordinary arguments and
arguments that trigger the fault.
"""

import math
import operator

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


def _integers(seed, shape, high):
    return torch.randint(0, high, shape, generator=torch.Generator().manual_seed(seed))


# swizzled_matmul: the last group of row tiles is taken as full; needs an odd count of row tiles.


def swizzled_matmul_plain(a, b):
    return a @ b


def _swizzled_matmul(a, b, shrink_last, tile=64, group=2):
    _same_dtype(a, b)
    _require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0] and a.numel() and b.numel())
    left, right = _up(a), _up(b)
    down, across = math.ceil(a.shape[0] / tile), math.ceil(b.shape[1] / tile)
    out = left.new_zeros(a.shape[0], b.shape[1])
    for program in range(down * across):
        band, place = divmod(program, group * across)
        height = min(down - band * group, group) if shrink_last else group
        i, j = (band * group + place % height) * tile, place // height * tile
        rows, columns = left[i : i + tile], right[:, j : j + tile]
        pairs = zip(rows.split(64, 1), columns.split(64), strict=True)
        out[i : i + tile, j : j + tile] = sum(p @ q for p, q in pairs)
    return out.to(a.dtype)


def swizzled_matmul_faulty(a, b):
    return _swizzled_matmul(a, b, shrink_last=False)


def swizzled_matmul_fixed(a, b):
    return _swizzled_matmul(a, b, shrink_last=True)


def swizzled_matmul_args(rows=128):
    return _normal(1, (rows, 96), torch.float16), _normal(2, (96, 128), torch.float16)


def swizzled_matmul_trigger():
    return swizzled_matmul_args(rows=192)


# linear_silu: every split of the inner axis adds the bias; needs few rows and 512 or more inputs.


def linear_silu_plain(x, weight, bias):
    return F.silu(F.linear(x, weight, bias))


def _linear_silu(x, weight, bias, bias_per_split):
    _same_dtype(x, weight, bias)
    _require(weight.ndim == 2 and weight.shape[1] == x.shape[-1])
    _require(bias.shape == weight.shape[:1])
    rows = _up(x).reshape(-1, x.shape[-1])
    splits = 4 if len(rows) <= 16 and rows.shape[1] >= 512 else 1
    pairs = zip(rows.chunk(splits, 1), _up(weight).chunk(splits, 1), strict=True)
    h = 0
    for split, (p, q) in enumerate(pairs):
        h = h + p @ q.T
        if bias_per_split or split == 0:
            h = h + _up(bias)
    return (h * h.sigmoid()).reshape(*x.shape[:-1], len(weight)).to(x.dtype)


def linear_silu_faulty(x, weight, bias):
    return _linear_silu(x, weight, bias, bias_per_split=True)


def linear_silu_fixed(x, weight, bias):
    return _linear_silu(x, weight, bias, bias_per_split=False)


def linear_silu_args(inner=128):
    weight = _normal(4, (48, inner), torch.bfloat16, inner**-0.5)
    return _normal(3, (8, inner), torch.bfloat16), weight, _normal(5, (48,), torch.bfloat16, 0.5)


def linear_silu_trigger():
    return linear_silu_args(inner=768)


# quantize_int8: saturation precedes the zero point, so codes wrap; needs one and a clipped value.


def quantize_int8_plain(x, scale, zero_point=0):
    return (torch.round(x.float() / scale) + zero_point).clamp(-128, 127).to(torch.int8)


def _quantize_int8(x, scale, zero_point, low, high):
    _require(isinstance(zero_point, int) and -128 <= zero_point <= 127)
    steps = (x.float() / scale).reshape(-1)
    codes = [part.clamp(low, high).round().int() + zero_point for part in steps.split(4096)]
    return torch.cat(codes).to(torch.int8).reshape(x.shape)


def quantize_int8_faulty(x, scale, zero_point=0):
    return _quantize_int8(x, scale, zero_point, -128, 127)


def quantize_int8_fixed(x, scale, zero_point=0):
    return _quantize_int8(x, scale, zero_point, -128 - zero_point, 127 - zero_point)


def quantize_int8_args(std=1.0):
    return _normal(6, (16, 96), torch.float16, std, grad=False), 0.05, 5


def quantize_int8_trigger():
    return quantize_int8_args(std=4.0)


# int4_linear: each tile of 64 inputs loads one scale; needs groups that end inside a tile.


def int4_linear_plain(x, packed, scales):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(x.dtype) - 8
    weight = codes.unflatten(1, (scales.shape[1], -1)) * scales[..., None]
    return x @ weight.flatten(1).T


def _int4_linear(x, packed, scales, per_tile):
    _same_dtype(x, scales)
    inner = x.shape[-1]
    _require(packed.dtype == torch.uint8 and packed.ndim == scales.ndim == 2)
    _require(inner == 2 * packed.shape[1] and inner % scales.shape[1] == 0)
    _require(len(packed) == len(scales))
    h, steps, group, out = _up(x), _up(scales), inner // scales.shape[1], 0
    for column in torch.arange(inner).split(64):
        codes = ((packed[:, column // 2].long() >> (column % 2 * 4)) & 15) - 8
        source = (column[:1] if per_tile else column) // group
        out = out + h[..., column] @ (codes * steps[:, source]).T
    return out.to(x.dtype)


def int4_linear_faulty(x, packed, scales):
    return _int4_linear(x, packed, scales, per_tile=True)


def int4_linear_fixed(x, packed, scales):
    return _int4_linear(x, packed, scales, per_tile=False)


def int4_linear_args(groups=2):
    x = _normal(7, (5, 256), torch.float16, grad=False)
    scales = _normal(9, (24, groups), torch.float16, 0.005, 0.02, grad=False)
    return x, _integers(8, (24, 128), 256).to(torch.uint8), scales


def int4_linear_trigger():
    return int4_linear_args(groups=8)


# merged_lora: the merged weight is cached by identity; needs an in-place update between calls.

_BY_IDENTITY = {}
_BY_VALUE = {}


def merged_lora_plain(x, weight, down, up, scale=0.5):
    return x @ weight.T + scale * (x @ down.T @ up.T)


def _merged_lora(x, factors, scale, cache, remember, unchanged):
    _same_dtype(x, *factors)
    weight, down, up = factors
    cacheable = not any(t.requires_grad for t in factors) and not torch.is_inference_mode_enabled()
    known = cacheable and cache.get("scale") == scale
    if known and all(map(unchanged, cache["factors"], factors)):
        merged = cache["merged"]
    else:
        _require(weight.shape == (up.shape[0], down.shape[1]))
        merged = torch.addmm(_up(weight), _up(up), _up(down), alpha=scale)
        if cacheable:
            cache.update(scale=scale, factors=[remember(t) for t in factors], merged=merged)
    return (_up(x) @ merged.T).to(x.dtype)


def _equal(a, b):
    return a.dtype == b.dtype and torch.equal(a, b)


def merged_lora_faulty(x, weight, down, up, scale=0.5):
    return _merged_lora(x, (weight, down, up), scale, _BY_IDENTITY, lambda t: t, operator.is_)


def merged_lora_fixed(x, weight, down, up, scale=0.5):
    return _merged_lora(x, (weight, down, up), scale, _BY_VALUE, torch.clone, _equal)


def merged_lora_args():
    shapes = (40, 64), (8, 64), (40, 8)
    factors = (_normal(11 + i, shape, std=0.2, grad=False) for i, shape in enumerate(shapes))
    return _normal(10, (6, 64), grad=False), *factors


def merged_lora_trigger():
    """Calls the faulty kernel once, then loads another adapter into the same tensor."""
    args = merged_lora_args()
    merged_lora_faulty(*args)
    args[3].copy_(_normal(14, (40, 8), std=0.2, grad=False))
    return args


# streaming_conv: the new state is taken from the input alone; needs a chunk shorter than the state.


def streaming_conv_plain(x, state, weight):
    joined = torch.cat([state, x], -1)
    out = F.conv1d(joined, weight[:, None], groups=len(weight))
    return F.silu(out), joined[..., x.shape[-1] :]


def _streaming_conv(x, state, weight, shift_state):
    _same_dtype(x, state, weight)
    _require(x.ndim == 3 and weight.ndim == 2 and len(weight) == x.shape[1])
    length, memory = x.shape[2], weight.shape[1] - 1
    _require(state.shape == (*x.shape[:2], memory))
    joined = torch.cat([_up(state), _up(x)], -1)
    h = (joined.unfold(-1, memory + 1, 1) * _up(weight)[:, None]).sum(-1)
    older = state[..., length:] if shift_state else torch.zeros_like(state[..., length:])
    new_state = torch.cat([older, x[..., max(length - memory, 0) :]], -1)
    return (h * h.sigmoid()).to(x.dtype), new_state


def streaming_conv_faulty(x, state, weight):
    return _streaming_conv(x, state, weight, shift_state=False)


def streaming_conv_fixed(x, state, weight):
    return _streaming_conv(x, state, weight, shift_state=True)


def streaming_conv_args(length=48):
    shapes = (2, 12, length), (2, 12, 3), (12, 4)
    return tuple(_normal(15 + i, shape, torch.bfloat16) for i, shape in enumerate(shapes))


def streaming_conv_trigger():
    return streaming_conv_args(length=2)


# packed_scan: a reset on the first step of a chunk is missed; needs one at a multiple of 32.


def packed_scan_plain(x, gate, reset):
    decay, h, states = gate.sigmoid(), torch.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        h = decay[:, t] * h.masked_fill(reset[:, t, None], 0) + x[:, t]
        states.append(h)
    return torch.stack(states, 1)


def _packed_scan(x, gate, reset, first_checked):
    _same_dtype(x, gate)
    _require(x.ndim == 3 and x.shape == gate.shape and reset.shape == x.shape[:2])
    cut = reset & (torch.arange(x.shape[1]) % 32 >= first_checked)
    decay = torch.where(cut[..., None], 0, _up(gate).sigmoid())
    carry, chunks = 0, []
    for a, b in zip(decay.split(32, 1), _up(x).split(32, 1), strict=True):
        for hop in (1, 2, 4, 8, 16):
            b = torch.cat([b[:, :hop], b[:, hop:] + a[:, hop:] * b[:, :-hop]], 1)
            a = torch.cat([a[:, :hop], a[:, hop:] * a[:, :-hop]], 1)
        chunks.append(b + a * carry)
        carry = chunks[-1][:, -1:]
    return torch.cat(chunks, 1).to(x.dtype)


def packed_scan_faulty(x, gate, reset):
    return _packed_scan(x, gate, reset, first_checked=1)


def packed_scan_fixed(x, gate, reset):
    return _packed_scan(x, gate, reset, first_checked=0)


def packed_scan_args(boundary=41):
    reset = torch.zeros(2, 64, dtype=torch.bool)
    reset[:, 0] = reset[0, 19] = reset[1, boundary] = True
    return _normal(18, (2, 64, 8)), _normal(19, (2, 64, 8), mean=1.0), reset


def packed_scan_trigger():
    return packed_scan_args(boundary=32)


# max_pool: taps outside the image load zero; needs a border window that is wholly negative.


def max_pool_plain(x, size=3, stride=2):
    return F.max_pool2d(x, size, stride, padding=size // 2)


def _max_pool(x, size, stride, outside):
    padded = F.pad(_up(x), (size // 2,) * 4, value=outside)
    across = padded.unfold(-1, size, stride).max(-1).values
    return across.unfold(-2, size, stride).max(-1).values.to(x.dtype)


def max_pool_faulty(x, size=3, stride=2):
    return _max_pool(x, size, stride, outside=0.0)


def max_pool_fixed(x, size=3, stride=2):
    _require(not x.requires_grad or x.isfinite().all())
    return _max_pool(x, size, stride, outside=-math.inf)


def max_pool_args():
    return (_normal(20, (2, 4, 16, 16), grad=False).relu(),)


def max_pool_trigger():
    return (_normal(20, (2, 4, 16, 16), mean=-1.0, grad=False),)


CASES = [
    "swizzled_matmul",
    "linear_silu",
    "quantize_int8",
    "int4_linear",
    "merged_lora",
    "streaming_conv",
    "packed_scan",
    "max_pool",
]
