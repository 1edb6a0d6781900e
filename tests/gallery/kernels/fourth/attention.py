"""Attention and rotary kernels, modeled on the CPU.

Each name in CASES has a plain function, a faulty kernel, its fixed twin, ordinary arguments and
arguments that trigger the fault.
"""

import math

import torch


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


def _check_heads(q, k, v):
    _same_dtype(q, k, v)
    _require(q.ndim == k.ndim == v.ndim == 4 and k.shape[2] > 0)
    _require(q.shape[:2] == k.shape[:2] and k.shape[:3] == v.shape[:3])


def _online_attention(q, k, v, edit=None, guard=True, tile=32):
    """Streams over key tiles; `edit(scores, key_positions)` applies biases and masks."""
    _check_heads(q, k, v)
    queries, keys, values = _up(q), _up(k), _up(v)
    peak = queries.new_full((*q.shape[:-1], 1), -math.inf)
    total = out = 0
    for start in range(0, k.shape[2], tile):
        scores = queries @ keys[:, :, start : start + tile].mT * q.shape[-1] ** -0.5
        if edit is not None:
            scores = edit(scores, start + torch.arange(scores.shape[-1]))
        new_peak = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        shift = torch.where(new_peak == -math.inf, 0, new_peak) if guard else new_peak
        rescale, p = (peak - shift).exp(), (scores - shift).exp()
        total = total * rescale + p.sum(-1, keepdim=True)
        out = out * rescale + p @ values[:, :, start : start + tile]
        peak = new_peak
    return (out / total).to(q.dtype)


# grouped_attention: query heads map to key heads by remainder; needs several shared key heads.


def grouped_attention_plain(q, k, v):
    repeats = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(repeats, 1), v.repeat_interleave(repeats, 1)
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v


def _grouped_attention(q, k, v, by_remainder):
    _same_dtype(q, k, v)
    _require(q.shape[1] % k.shape[1] == 0 and k.shape[1] == v.shape[1])
    head = torch.arange(q.shape[1])
    source = head % k.shape[1] if by_remainder else head // (q.shape[1] // k.shape[1])
    return _online_attention(_up(q), _up(k)[:, source], _up(v)[:, source]).to(q.dtype)


def grouped_attention_faulty(q, k, v):
    return _grouped_attention(q, k, v, by_remainder=True)


def grouped_attention_fixed(q, k, v):
    return _grouped_attention(q, k, v, by_remainder=False)


def grouped_attention_args(key_heads=1):
    k, v = (_normal(seed, (2, key_heads, 48, 16), torch.bfloat16) for seed in (2, 3))
    return _normal(1, (2, 4, 24, 16), torch.bfloat16), k, v


def grouped_attention_trigger():
    return grouped_attention_args(key_heads=2)


# padded_attention: the running maximum is unguarded at -inf; needs the first 32 keys masked.


def padded_attention_plain(q, k, v, keep):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return scores.masked_fill(~keep[:, None, None, :], -math.inf).softmax(-1) @ v


def _padded_attention(q, k, v, keep, guard):
    _require(keep.shape == (k.shape[0], k.shape[2]) and keep.any(-1).all())

    def edit(scores, key):
        return torch.where(keep[:, None, None, key], scores, -math.inf)

    return _online_attention(q, k, v, edit, guard)


def padded_attention_faulty(q, k, v, keep):
    return _padded_attention(q, k, v, keep, guard=False)


def padded_attention_fixed(q, k, v, keep):
    return _padded_attention(q, k, v, keep, guard=True)


def padded_attention_args():
    q, k, v = (_normal(seed, (2, 2, 64, 16), torch.float16) for seed in (4, 5, 6))
    return q, k, v, torch.arange(64) < torch.tensor([[64], [27]])


def padded_attention_trigger():
    q, k, v, keep = padded_attention_args()
    return q, k, v, keep.flip(-1)


# window_attention: the count of earlier tiles is rounded down; needs a window that ends mid-tile.


def window_attention_plain(q, k, v, window=32):
    distance = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return scores.masked_fill((distance < 0) | (distance >= window), -math.inf).softmax(-1) @ v


def _window_attention(q, k, v, window, earlier_tiles):
    _check_heads(q, k, v)
    _require(q.shape[2] == k.shape[2] and window >= 1)
    queries, keys, values, parts = _up(q), _up(k), _up(v), []
    for start in range(0, q.shape[2], 32):
        first, stop = max(start - 32 * earlier_tiles, 0), min(start + 32, q.shape[2])
        position = torch.arange(start - first, stop - first)[:, None]

        def edit(scores, key, position=position):
            return torch.where((key <= position) & (position - key < window), scores, -math.inf)

        near = keys[:, :, first:stop], values[:, :, first:stop]
        parts.append(_online_attention(queries[:, :, start:stop], *near, edit, tile=64))
    return torch.cat(parts, 2).to(q.dtype)


def window_attention_faulty(q, k, v, window=32):
    return _window_attention(q, k, v, window, window // 32)


def window_attention_fixed(q, k, v, window=32):
    return _window_attention(q, k, v, window, (window + 30) // 32)


def window_attention_args():
    return tuple(_normal(seed, (1, 2, 96, 16)) for seed in (7, 8, 9))


def window_attention_trigger():
    return *window_attention_args(), 48


# paged_decode: the last page holds length % page_size keys; needs an exactly full last page.


def paged_decode_plain(q, key_pages, value_pages, table, lengths):
    k, v = key_pages[table].flatten(1, 2), value_pages[table].flatten(1, 2)
    scores = torch.einsum("bhd,bthd->bht", q, k) / math.sqrt(q.shape[-1])
    unused = torch.arange(k.shape[1]) >= lengths[:, None]
    p = scores.masked_fill(unused[:, None], -math.inf).softmax(-1)
    return torch.einsum("bht,bthd->bhd", p, v)


def _paged_decode(q, key_pages, value_pages, table, lengths, by_remainder):
    _same_dtype(q, key_pages, value_pages)
    _require(q.ndim == 3 and table.ndim == 2 and key_pages.shape[:3] == value_pages.shape[:3])
    _require(lengths.shape == q.shape[:1] and (lengths > 0).all())
    size = key_pages.shape[1]
    last = ((lengths - 1) // size)[:, None]
    tail = lengths[:, None] % size if by_remainder else lengths[:, None] - last * size

    def edit(scores, key):
        page, slot = key // size, key % size
        used = (page < last) | ((page == last) & (slot < tail))
        return torch.where(used[:, None, None], scores, -math.inf)

    k, v = (_up(t)[table].flatten(1, 2).transpose(1, 2) for t in (key_pages, value_pages))
    return _online_attention(_up(q)[:, :, None], k, v, edit)[:, :, 0].to(q.dtype)


def paged_decode_faulty(q, key_pages, value_pages, table, lengths):
    return _paged_decode(q, key_pages, value_pages, table, lengths, by_remainder=True)


def paged_decode_fixed(q, key_pages, value_pages, table, lengths):
    return _paged_decode(q, key_pages, value_pages, table, lengths, by_remainder=False)


def paged_decode_args(lengths=(70, 21, 45)):
    q = _normal(10, (3, 2, 16), torch.float16, grad=False)
    k, v = (_normal(seed, (10, 32, 2, 16), torch.float16, grad=False) for seed in (11, 12))
    return q, k, v, torch.tensor([[4, 0, 7], [2, 9, 5], [8, 1, 3]]), torch.tensor(lengths)


def paged_decode_trigger():
    return paged_decode_args(lengths=(70, 21, 64))


# capped_attention: the backward pass omits the slope of tanh; needs scores that approach the cap.


def capped_attention_plain(q, k, v, cap=50.0):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return torch.softmax(cap * torch.tanh(scores / cap), -1) @ v


class _SoftCap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, cap, with_slope):
        squashed = torch.tanh(scores * (1 / cap))
        ctx.save_for_backward(squashed)
        ctx.with_slope = with_slope
        return squashed * cap

    @staticmethod
    def backward(ctx, d_out):
        (squashed,) = ctx.saved_tensors
        return d_out * (1 - squashed) * (1 + squashed) if ctx.with_slope else d_out, None, None


def capped_attention_faulty(q, k, v, cap=50.0):
    return _online_attention(q, k, v, lambda scores, _: _SoftCap.apply(scores, cap, False))


def capped_attention_fixed(q, k, v, cap=50.0):
    return _online_attention(q, k, v, lambda scores, _: _SoftCap.apply(scores, cap, True))


def capped_attention_args():
    return tuple(_normal(seed, (1, 2, 64, 32), torch.bfloat16) for seed in (13, 14, 15))


def capped_attention_trigger():
    return *capped_attention_args(), 2.0


# alibi_attention: slopes follow one geometric series; needs a head count that is no power of two.


def _alibi_slopes(heads):
    base = 2 ** math.floor(math.log2(heads))
    slopes = [2 ** (-8 * (i + 1) / base) for i in range(base)]
    return slopes + [2 ** (-4 * (2 * i + 1) / base) for i in range(heads - base)]


def alibi_attention_plain(q, k, v):
    slopes = torch.tensor(_alibi_slopes(q.shape[1]), dtype=q.dtype)[:, None, None]
    distance = (torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])).abs()
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]) - slopes * distance, -1) @ v


def _alibi_attention(q, k, v, base):
    head = torch.arange(q.shape[1], dtype=torch.float64)
    exponent = torch.where(head < base, head + 1, head - base + 0.5)
    slopes = torch.exp2(exponent * -8 / base).to(_up(q).dtype)[:, None, None]
    position = torch.arange(q.shape[2])[:, None]
    return _online_attention(q, k, v, lambda scores, key: scores - slopes * (position - key).abs())


def alibi_attention_faulty(q, k, v):
    return _alibi_attention(q, k, v, base=q.shape[1])


def alibi_attention_fixed(q, k, v):
    return _alibi_attention(q, k, v, base=1 << (q.shape[1].bit_length() - 1))


def alibi_attention_args(heads=4):
    return tuple(_normal(seed, (2, heads, 40, 16)) for seed in (16, 17, 18))


def alibi_attention_trigger():
    return alibi_attention_args(heads=6)


# paired_rotary: positions pass through the activation type; needs bfloat16 positions above 256.


def paired_rotary_plain(x, positions, theta=10000.0):
    frequency = theta ** (-torch.arange(0, x.shape[-1], 2).float() / x.shape[-1])
    angle = positions[:, None, :, None].float() * frequency
    cos, sin = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def _paired_rotary(x, positions, theta):
    width = x.shape[-1]
    _require(x.ndim == 4 and positions.ndim == 2 and width % 2 == 0)
    lane = torch.arange(width)
    angle = positions.float()[:, None, :, None] * theta ** (-(lane // 2 * 2).float() / width)
    h = _up(x)
    partner = h[..., lane ^ 1] * (lane % 2 * 2 - 1)
    return torch.addcmul(h * angle.cos(), partner, angle.sin()).to(x.dtype)


def paired_rotary_faulty(x, positions, theta=10000.0):
    return _paired_rotary(x, positions.to(x.dtype), theta)


def paired_rotary_fixed(x, positions, theta=10000.0):
    return _paired_rotary(x, positions, theta)


def paired_rotary_args(first=0):
    positions = torch.arange(24) + torch.tensor([[first], [first + 9]])
    return _normal(19, (2, 4, 24, 32), torch.bfloat16), positions


def paired_rotary_trigger():
    return paired_rotary_args(first=1500)


CASES = [
    "grouped_attention",
    "padded_attention",
    "window_attention",
    "paged_decode",
    "capped_attention",
    "alibi_attention",
    "paired_rotary",
]
