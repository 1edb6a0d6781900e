"""Attention, rotary and cache kernels, each with a plain, a faulty and a repaired version."""

import math

import torch


def _normal(seed, shape, dtype=torch.float32, std=1.0, mean=0.0, grad=True):
    data = torch.empty(shape).normal_(mean, std, generator=torch.Generator().manual_seed(seed))
    return data.to(dtype).requires_grad_(grad)


def _up(x):
    return x if x.dtype == torch.float64 else x.float()


def _require(condition, message):
    if not condition:
        raise ValueError(message)


def _online_attention(q, k, v, adjust, tile=64):
    """Streams over tiles of keys; adjust(scores, key positions) caps or masks the scores."""
    _require(k.shape[-2] == v.shape[-2], "keys and values differ in length")
    q, k, v = _up(q), _up(k), _up(v)
    peak, total, out = q.new_tensor(-math.inf), 0, 0
    for start in range(0, k.shape[-2], tile):
        s = q @ k[..., start : start + tile, :].mT * q.shape[-1] ** -0.5
        s = adjust(s, start + torch.arange(s.shape[-1]))
        new = torch.maximum(peak, s.detach().amax(-1, True))
        base = torch.where(new == -math.inf, 0, new)
        p, rescale = (s - base).exp(), (peak - base).exp()
        total = total * rescale + p.sum(-1, True)
        out = out * rescale + p @ v[..., start : start + tile, :]
        peak = new
    return out / total


def _scores(q, k):
    return q.float() @ k.float().transpose(-1, -2) / math.sqrt(q.shape[-1])


def _qkv(seed, shape, dtype, std=1.0):
    return tuple(_normal(seed + i, shape, dtype, s) for i, s in enumerate((std, std, 1.0)))


# grouped_attention: head h reads key head h % n, not h // group; needs 1 < key heads < heads.


def grouped_attention_plain(q, k, v):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    return (_scores(q, k).softmax(-1) @ v.float()).to(q.dtype)


def _grouped_attention(q, k, v, by_division):
    heads, shared = q.shape[1], k.shape[1]
    _require(heads % shared == 0 and v.shape[1] == shared, "head counts do not match")
    head = torch.arange(heads)
    source = head // (heads // shared) if by_division else head % shared
    return _online_attention(q, _up(k)[:, source], _up(v)[:, source], lambda s, _: s).to(q.dtype)


def grouped_attention_faulty(q, k, v):
    return _grouped_attention(q, k, v, False)


def grouped_attention_fixed(q, k, v):
    return _grouped_attention(q, k, v, True)


def grouped_attention_args(shared=1):
    _, k, v = _qkv(1, (2, shared, 80, 16), torch.float16)
    return _normal(4, (2, 4, 24, 16), torch.float16), k, v


def grouped_attention_trigger():
    return grouped_attention_args(shared=2)


# window_attention: the first key tile is rounded up; needs window % 32 > 1 and length > window.


def window_attention_plain(q, k, v, window=32):
    distance = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    hidden = (distance < 0) | (distance >= window)
    return (_scores(q, k).masked_fill(hidden, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


def _window_attention(q, k, v, window, round_down):
    _require(q.shape[-2] == k.shape[-2] == v.shape[-2] and window >= 1, "unsupported problem")
    k, v, parts = _up(k), _up(v), []
    for start in range(0, q.shape[-2], 64):
        block = q[..., start : start + 64, :]
        low = max(start - window + 1 if round_down else start - window + 31, 0) // 32 * 32
        position = start - low + torch.arange(block.shape[-2])[:, None]

        def mask(s, key, position=position):
            return s.masked_fill((key > position) | (key <= position - window), -math.inf)

        keys, values = k[..., low : start + 64, :], v[..., low : start + 64, :]
        parts.append(_online_attention(block, keys, values, mask))
    return torch.cat(parts, -2).to(q.dtype)


def window_attention_faulty(q, k, v, window=32):
    return _window_attention(q, k, v, window, False)


def window_attention_fixed(q, k, v, window=32):
    return _window_attention(q, k, v, window, True)


def window_attention_args():
    return *_qkv(5, (1, 2, 96, 16), torch.bfloat16), 32


def window_attention_trigger():
    return *window_attention_args()[:3], 20


# paged_decode: the last page holds length % page keys; needs a length that fills its last page.


def paged_decode_plain(q, k_pages, v_pages, table, lengths):
    k, v = k_pages[table].flatten(1, 2), v_pages[table].flatten(1, 2)
    hidden = torch.arange(k.shape[1]) >= lengths[:, None, None]
    return (_scores(q, k).masked_fill(hidden, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


def _paged_decode(q, k_pages, v_pages, table, lengths, full_last_page):
    page = k_pages.shape[1]
    _require(k_pages.shape[:2] == v_pages.shape[:2], "the caches differ in shape")
    slot = torch.arange(table.shape[1] * page)
    k, v = (_up(t)[table[:, slot // page], slot % page] for t in (k_pages, v_pages))
    tail = (lengths - 1) % page + 1 if full_last_page else lengths % page
    end = ((lengths - 1) // page * page + tail)[:, None, None]
    out = _online_attention(q, k, v, lambda s, key: s.masked_fill(key >= end, -math.inf))
    return out.to(q.dtype)


def paged_decode_faulty(q, k_pages, v_pages, table, lengths):
    return _paged_decode(q, k_pages, v_pages, table, lengths, False)


def paged_decode_fixed(q, k_pages, v_pages, table, lengths):
    return _paged_decode(q, k_pages, v_pages, table, lengths, True)


def paged_decode_args(lengths=(45, 100, 70)):
    shapes = (3, 4, 32), (14, 32, 32), (14, 32, 32)
    data = (_normal(8 + i, s, torch.float16, grad=False) for i, s in enumerate(shapes))
    table = torch.randperm(14, generator=torch.Generator().manual_seed(11))[:12].view(3, 4)
    return *data, table.int(), torch.tensor(lengths, dtype=torch.int32)


def paged_decode_trigger():
    return paged_decode_args(lengths=(45, 64, 70))


# softcap_attention: backward omits the derivative of tanh; needs scores that approach the cap.


def softcap_attention_plain(q, k, v, cap=50.0):
    return ((cap * torch.tanh(_scores(q, k) / cap)).softmax(-1) @ v.float()).to(q.dtype)


def _softcap_attention(q, k, v, cap, differentiate):
    _require(cap != 0, "the cap must not be zero")

    def soften(s, _):
        capped = (s * (1 / cap)).tanh() * cap
        return capped if differentiate else capped.detach() + (s - s.detach())

    return _online_attention(q, k, v, soften).to(q.dtype)


def softcap_attention_faulty(q, k, v, cap=50.0):
    return _softcap_attention(q, k, v, cap, False)


def softcap_attention_fixed(q, k, v, cap=50.0):
    return _softcap_attention(q, k, v, cap, True)


def softcap_attention_args(std=0.7):
    return _qkv(12, (1, 2, 72, 32), torch.bfloat16, std)


def softcap_attention_trigger():
    return softcap_attention_args(std=5.0)


# position_rotary: positions pass through the float16 input type; needs positions above 2048.


def position_rotary_plain(x, positions, inv_freq):
    angle = positions.float()[..., None, None] * inv_freq.float()
    angle = torch.cat([angle, angle], -1)
    a, b = x.float().chunk(2, -1)
    return (x.float() * angle.cos() + torch.cat([-b, a], -1) * angle.sin()).to(x.dtype)


def _position_rotary(x, positions, inv_freq, exact):
    _require(inv_freq.shape == (x.shape[-1] / 2,), "needs one frequency per pair")
    h = _up(x)
    where = (positions if exact else positions.to(x.dtype)).to(h.dtype)
    angle = where[..., None, None] * _up(inv_freq)
    cos, sin = angle.cos(), angle.sin()
    a, b = h.unflatten(-1, (2, -1)).unbind(-2)
    return torch.cat([(a * cos).addcmul(b, -sin), (a * sin).addcmul(b, cos)], -1).to(x.dtype)


def position_rotary_faulty(x, positions, inv_freq):
    return _position_rotary(x, positions, inv_freq, False)


def position_rotary_fixed(x, positions, inv_freq):
    return _position_rotary(x, positions, inv_freq, True)


def position_rotary_args(first=0):
    positions = torch.arange(16) + torch.tensor([[first], [first + 40]])
    return _normal(15, (2, 16, 4, 32), torch.float16), positions, 1e4 ** (-torch.arange(16) / 16)


def position_rotary_trigger():
    return position_rotary_args(first=6000)


# paired_rotary: backward always pairs the two halves; needs interleaved=True.


def paired_rotary_plain(x, cos, sin, interleaved=False):
    h = x.float()
    a, b = (h[..., 0::2], h[..., 1::2]) if interleaved else h.chunk(2, -1)
    pair = a * cos - b * sin, a * sin + b * cos
    return (torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)).to(x.dtype)


def _turn(x, cos, sin, interleaved):
    half = x.shape[-1] // 2
    first = torch.arange(half) * (2 if interleaved else 1)
    second = first + (1 if interleaved else half)
    h, out = _up(x), x.new_empty(x.shape)
    out[..., first] = (h[..., first] * cos).addcmul(h[..., second], -sin).to(x.dtype)
    out[..., second] = (h[..., second] * cos).addcmul(h[..., first], sin).to(x.dtype)
    return out


class _PairedRotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin, interleaved, interleaved_backward):
        _require(not any(ctx.needs_input_grad[1:3]), "the tables must be constant")
        _require(cos.shape == sin.shape == (x.shape[-2], x.shape[-1] / 2), "bad table shape")
        ctx.save_for_backward(cos, sin)
        ctx.interleaved = interleaved_backward
        return _turn(x, cos, sin, interleaved)

    @staticmethod
    def backward(ctx, dy):
        cos, sin = ctx.saved_tensors
        return _turn(dy, cos, -sin, ctx.interleaved), None, None, None, None


def paired_rotary_faulty(x, cos, sin, interleaved=False):
    return _PairedRotary.apply(x, cos, sin, interleaved, False)


def paired_rotary_fixed(x, cos, sin, interleaved=False):
    return _PairedRotary.apply(x, cos, sin, interleaved, interleaved)


def paired_rotary_args():
    angle = torch.outer(torch.arange(20.0), 1e4 ** (-torch.arange(16) / 16))
    return _normal(16, (2, 3, 20, 32), torch.bfloat16), angle.cos(), angle.sin()


def paired_rotary_trigger():
    return *paired_rotary_args(), True


# ring_append: only a tile's first slot wraps, so its tail is lost; needs a write across the end.


def ring_append_plain(cache, new, start, scale=1.0):
    slots = (start + torch.arange(new.shape[1])) % cache.shape[1]
    cache[:, slots] = (new.float() / scale).to(cache.dtype)
    return cache


def _ring_append(cache, new, start, scale, wrap_lanes):
    size = cache.shape[1]
    _require(new.shape[1] <= size and scale != 0, "too many tokens or a zero scale")
    for i, tile in enumerate(new.split(32, 1)):
        slots = (start + 32 * i) % size + torch.arange(tile.shape[1])
        if wrap_lanes:
            slots = slots % size
        live = slots < size
        cache[:, slots[live]] = (_up(tile[:, live]) * (1 / scale)).to(cache.dtype)
    return cache


def ring_append_faulty(cache, new, start, scale=1.0):
    return _ring_append(cache, new, start, scale, False)


def ring_append_fixed(cache, new, start, scale=1.0):
    return _ring_append(cache, new, start, scale, True)


def ring_append_args(start=16):
    cache = _normal(17, (2, 128, 32), torch.float16, grad=False)
    return cache, _normal(18, (2, 8, 32), torch.float16, grad=False), start


def ring_append_trigger():
    return ring_append_args(start=125)


CASES = [
    "grouped_attention",
    "window_attention",
    "paged_decode",
    "softcap_attention",
    "position_rotary",
    "paired_rotary",
    "ring_append",
]
