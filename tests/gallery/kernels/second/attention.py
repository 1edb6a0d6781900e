"""PyTorch attention, rotary and KV-cache kernels.

Each name in CASES has NAME_plain (the reference), NAME_faulty (a tiled or fused version with one
fault), NAME_fixed (its repair), NAME_args (an ordinary call) and NAME_trigger (a revealing call).
"""

import itertools
import math

import torch
import torch.nn.functional as F

TILE = 16


def _normal(seed, shape, dtype=torch.float32, std=1.0, grad=False):
    data = torch.empty(shape).normal_(0, std, generator=torch.Generator().manual_seed(seed))
    return data.to(dtype).requires_grad_(grad)


def _shuffled(seed, count):
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def _up(x):
    return x if x.dtype == torch.float64 else x.float()


def _require(condition, message):
    if not condition:
        raise ValueError(message)


def _online_softmax(tiles):
    """Folds (scores, values) tiles into the attention output and its log-sum-exp."""
    peak, mass, out = torch.tensor(-math.inf), 0, 0
    for scores, values in tiles:
        previous, peak = peak, torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        base = peak.masked_fill(peak == -math.inf, 0)
        rescale, weights = (previous - base).exp(), (scores - base).exp()
        mass = mass * rescale + weights.sum(-1, keepdim=True)
        out = out * rescale + weights @ values
    _require(torch.is_tensor(mass), "no keys")
    return out / mass, base + mass.log()


def _tiles(q, k, v, edit=None, tile=TILE):
    _require(k.shape[-2] == v.shape[-2], "keys and values differ in length")
    q = _up(q) / math.sqrt(q.shape[-1])
    for at in range(0, k.shape[-2], tile):
        scores = q @ _up(k[..., at : at + tile, :]).mT
        if edit is not None:
            scores = edit(scores, at + torch.arange(scores.shape[-1]))
        yield scores, _up(v[..., at : at + tile, :])


def _causal(positions):
    return lambda scores, keys: scores.masked_fill(keys > positions[:, None], -math.inf)


# paged_decode: unused slots get zero weight but are still loaded; needs NaN past a sequence's end.


def paged_decode_plain(q, key_pages, value_pages, page_table, lengths):
    outputs = []
    for query, pages, length in zip(q, page_table, lengths.tolist(), strict=True):
        k = key_pages[pages].flatten(0, 1)[:length]
        v = value_pages[pages].flatten(0, 1)[:length]
        scores = torch.einsum("hd,thd->ht", query, k) / math.sqrt(q.shape[-1])
        outputs.append(torch.einsum("ht,thd->hd", scores.softmax(-1), v))
    return torch.stack(outputs)


def _paged_decode(q, key_pages, value_pages, page_table, lengths, mask_values):
    _require(q.ndim == 3 and key_pages.shape == value_pages.shape, "unsupported shapes")
    k, v = (t[page_table].flatten(1, 2).transpose(1, 2) for t in (key_pages, value_pages))
    _require(((lengths > 0) & (lengths <= k.shape[2])).all(), "length out of range")
    unused = (torch.arange(k.shape[2]) >= lengths[:, None])[:, None]
    k = k.masked_fill(unused[..., None], 0)
    if mask_values:
        v = v.masked_fill(unused[..., None], 0)

    def hide(scores, keys):
        return scores.masked_fill(unused[:, :, None, keys], -math.inf)

    return _online_softmax(_tiles(q[:, :, None], k, v, hide))[0][:, :, 0].to(q.dtype)


def paged_decode_faulty(q, key_pages, value_pages, page_table, lengths):
    return _paged_decode(q, key_pages, value_pages, page_table, lengths, mask_values=False)


def paged_decode_fixed(q, key_pages, value_pages, page_table, lengths):
    return _paged_decode(q, key_pages, value_pages, page_table, lengths, mask_values=True)


def paged_decode_args():
    q = _normal(1, (3, 4, 32), torch.float16)
    k, v = (_normal(seed, (12, 16, 4, 32), torch.float16) for seed in (2, 3))
    return q, k, v, _shuffled(4, 12)[:9].reshape(3, 3), torch.tensor([48, 21, 37])


def paged_decode_trigger():
    q, k, v, table, lengths = paged_decode_args()
    v[table[1, 1], 5:] = math.nan
    return q, k, v, table, lengths


# packed_prefill: keys are read from a tile boundary; needs a sequence that starts inside a tile.


def packed_prefill_plain(q, k, v, cu_seqlens):
    outputs = []
    for start, end in itertools.pairwise(cu_seqlens.tolist()):
        parts = (t[start:end].transpose(0, 1) for t in (q, k, v))
        outputs.append(F.scaled_dot_product_attention(*parts, is_causal=True).transpose(0, 1))
    return torch.cat(outputs)


def _packed_prefill(q, k, v, cu_seqlens, alignment):
    _require(q.ndim == 3 and q.shape[:2] == k.shape[:2] == v.shape[:2], "unsupported shapes")
    q, k, v = (t.transpose(0, 1) for t in (q, k, v))
    outputs = []
    for start, end in itertools.pairwise(cu_seqlens.tolist()):
        _require(0 <= start <= end <= q.shape[1], "boundaries out of order or range")
        if start < end:
            first = start - start % alignment
            mask = _causal(torch.arange(start, end) - first)
            tiles = _tiles(q[:, start:end], k[:, first:end], v[:, first:end], mask)
            outputs.append(_online_softmax(tiles)[0])
    return torch.cat(outputs, 1).transpose(0, 1).to(q.dtype)


def packed_prefill_faulty(q, k, v, cu_seqlens):
    return _packed_prefill(q, k, v, cu_seqlens, alignment=TILE)


def packed_prefill_fixed(q, k, v, cu_seqlens):
    return _packed_prefill(q, k, v, cu_seqlens, alignment=1)


def packed_prefill_args(boundaries=(0, 16, 48, 64)):
    qkv = (_normal(seed, (64, 2, 16), torch.bfloat16, grad=True) for seed in (5, 6, 7))
    return *qkv, torch.tensor(boundaries, dtype=torch.int32)


def packed_prefill_trigger():
    return packed_prefill_args((0, 11, 42, 64))


# grouped_heads: query heads map to KV heads by remainder; needs 1 < KV heads < query heads.


def grouped_heads_plain(q, k, v):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def _grouped_heads(q, k, v, by_remainder):
    _require(q.ndim == k.ndim == v.ndim == 4, "expected batch, head, token and channel axes")
    _require(q.shape[1] % k.shape[1] == 0 and k.shape[1] == v.shape[1], "uneven head groups")
    head = torch.arange(q.shape[1])
    source = head % k.shape[1] if by_remainder else head // (q.shape[1] // k.shape[1])
    return _online_softmax(_tiles(q, _up(k)[:, source], _up(v)[:, source]))[0].to(q.dtype)


def grouped_heads_faulty(q, k, v):
    return _grouped_heads(q, k, v, by_remainder=True)


def grouped_heads_fixed(q, k, v):
    return _grouped_heads(q, k, v, by_remainder=False)


def grouped_heads_args(kv_heads=1):
    shapes = (2, 8, 24, 16), (2, kv_heads, 32, 16), (2, kv_heads, 32, 16)
    return tuple(_normal(8 + i, s, torch.float16, grad=True) for i, s in enumerate(shapes))


def grouped_heads_trigger():
    return grouped_heads_args(kv_heads=2)


# sliding_window: tiles are skipped by a block's last query; needs a length well over the window.


def sliding_window_plain(q, k, v, window):
    distance = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    visible = (distance >= 0) & (distance < window)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=visible)


def _sliding_window(q, k, v, window, skip_by_last):
    _require(window >= 1 and q.shape[-2] == k.shape[-2], "needs a window and equal lengths")
    outputs = []
    for start in range(0, q.shape[-2], TILE):
        end = min(start + TILE, q.shape[-2])
        oldest = (end - 1 if skip_by_last else start) - window + 1
        first = max(oldest, 0) // TILE * TILE
        rows = torch.arange(start, end)[:, None] - first

        def band(scores, keys, rows=rows):
            return scores.masked_fill((keys > rows) | (rows - keys >= window), -math.inf)

        keys, values = k[..., first:end, :], v[..., first:end, :]
        tiles = _tiles(q[..., start:end, :], keys, values, band, tile=64)
        outputs.append(_online_softmax(tiles)[0])
    return torch.cat(outputs, -2).to(q.dtype)


def sliding_window_faulty(q, k, v, window):
    return _sliding_window(q, k, v, window, skip_by_last=True)


def sliding_window_fixed(q, k, v, window):
    return _sliding_window(q, k, v, window, skip_by_last=False)


def sliding_window_args(length=48):
    return *(_normal(seed, (1, 2, length, 16), grad=True) for seed in (11, 12, 13)), 64


def sliding_window_trigger():
    return sliding_window_args(length=128)


# soft_cap: the backward pass omits the slope of tanh; needs scores comparable to the cap.


def soft_cap_plain(q, k, v, cap=50.0):
    scores = cap * torch.tanh(q @ k.mT / math.sqrt(q.shape[-1]) / cap)
    return scores.softmax(-1) @ v


class _Cap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, cap, with_slope):
        ctx.save_for_backward(scores)
        ctx.cap, ctx.with_slope = cap, with_slope
        return (scores * (1 / cap)).tanh() * cap

    @staticmethod
    def backward(ctx, grad):
        if ctx.with_slope:
            grad = grad / (ctx.saved_tensors[0] / ctx.cap).cosh().square()
        return grad, None, None


def _soft_cap(q, k, v, cap, with_slope):
    tiles = _tiles(q, k, v, lambda scores, _: _Cap.apply(scores, cap, with_slope))
    return _online_softmax(tiles)[0].to(q.dtype)


def soft_cap_faulty(q, k, v, cap=50.0):
    return _soft_cap(q, k, v, cap, with_slope=False)


def soft_cap_fixed(q, k, v, cap=50.0):
    return _soft_cap(q, k, v, cap, with_slope=True)


def soft_cap_args():
    return tuple(_normal(seed, (2, 2, 32, 16), torch.bfloat16, grad=True) for seed in (14, 15, 16))


def soft_cap_trigger():
    return *soft_cap_args(), 1.5


# rotary_lookup: every sequence uses the first one's positions; needs rows of positions that differ.


def rotary_lookup_plain(x, cos, sin, positions):
    cos, sin = (torch.cat([t[positions]] * 2, -1).unsqueeze(1) for t in (cos, sin))
    first, second = x.chunk(2, -1)
    return (x * cos + torch.cat([-second, first], -1) * sin).to(x.dtype)


def rotary_lookup_fixed(x, cos, sin, positions):
    _require(x.ndim == 4 and positions.ndim == 2, "unsupported ranks")
    _require(x.shape[-1] == 2 * cos.shape[-1] and cos.shape == sin.shape, "tables do not fit")
    turn = torch.complex(_up(cos)[positions], _up(sin)[positions])[:, None]
    turned = torch.complex(*_up(x).chunk(2, -1)) * turn
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def rotary_lookup_faulty(x, cos, sin, positions):
    return rotary_lookup_fixed(x, cos, sin, positions[:1].expand_as(positions))


def rotary_lookup_args():
    angles = torch.arange(128.0)[:, None] / 10000 ** (torch.arange(16) / 16)
    x = _normal(17, (3, 2, 20, 32), torch.bfloat16, grad=True)
    return x, angles.cos(), angles.sin(), torch.arange(20).repeat(3, 1)


def rotary_lookup_trigger():
    x, cos, sin, positions = rotary_lookup_args()
    return x, cos, sin, positions + torch.tensor([[0], [7], [90]])


# sink_decode: each split of the keys adds the sink again; needs more than 256 keys.


def sink_decode_plain(q, k, v, sinks):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    column = sinks[:, None, None].expand(*scores.shape[:-1], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1] @ v


def _sink_decode(q, k, v, sinks, sink_per_split, split=256):
    pairs = zip(k.split(split, -2), v.split(split, -2), strict=True)
    parts = [_online_softmax(_tiles(q, keys, values, tile=64)) for keys, values in pairs]
    sink = _up(sinks)[:, None, None].expand_as(parts[0][1])
    logs = [log for _, log in parts] + [sink] * (len(parts) if sink_per_split else 1)
    shares = torch.stack(logs).softmax(0)
    return sum(out * shares[i] for i, (out, _) in enumerate(parts)).to(q.dtype)


def sink_decode_faulty(q, k, v, sinks):
    return _sink_decode(q, k, v, sinks, sink_per_split=True)


def sink_decode_fixed(q, k, v, sinks):
    return _sink_decode(q, k, v, sinks, sink_per_split=False)


def sink_decode_args(keys=96):
    k, v = (_normal(seed, (2, 4, keys, 16)) for seed in (18, 19))
    return _normal(20, (2, 4, 1, 16)), k, v, _normal(21, (4,)) + 3


def sink_decode_trigger():
    return sink_decode_args(keys=600)


# cache_append: a padding token is stored at the end of the cache; needs a slot of -1.


def cache_append_plain(cache, keys, slots, scale):
    real = slots >= 0
    cache[slots[real]] = (keys[real] / scale).to(cache.dtype)
    return cache


def _cache_append(cache, keys, slots, scale, skip_padding):
    _require(slots.shape == keys.shape[:1], "expected one slot per token")
    used = slots[slots >= 0]
    _require(len(used.unique()) == len(used), "two tokens share a slot")
    for rows, targets in zip(keys.split(TILE), slots.split(TILE), strict=True):
        if skip_padding:
            rows, targets = rows[targets >= 0], targets[targets >= 0]
        cache.index_put_((targets,), (_up(rows) * (1 / scale)).to(cache.dtype))
    return cache


def cache_append_faulty(cache, keys, slots, scale):
    return _cache_append(cache, keys, slots, scale, skip_padding=False)


def cache_append_fixed(cache, keys, slots, scale):
    return _cache_append(cache, keys, slots, scale, skip_padding=True)


def cache_append_args():
    cache, keys = _normal(22, (96, 2, 16), torch.float16), _normal(23, (20, 2, 16), torch.float16)
    return cache, keys, _shuffled(24, 96)[:20], 0.75


def cache_append_trigger():
    cache, keys, slots, scale = cache_append_args()
    slots[-3:] = -1
    return cache, keys, slots, scale


CASES = [
    "paged_decode",
    "packed_prefill",
    "grouped_heads",
    "sliding_window",
    "soft_cap",
    "rotary_lookup",
    "sink_decode",
    "cache_append",
]
