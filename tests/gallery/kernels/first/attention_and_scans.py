"""Attention variants and scans, each as a plain, a faulty and a fixed function."""

import math

import torch
import torch.nn.functional as F


def _normal(seed, *shape, dtype=torch.float32, std=1.0, mean=0.0, grad=True):
    source = torch.Generator().manual_seed(seed)
    return torch.empty(shape).normal_(mean, std, generator=source).to(dtype).requires_grad_(grad)


def _integers(seed, low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def _up(x):
    _need(x.is_floating_point(), "expected a floating-point tensor")
    return x if x.dtype == torch.float64 else x.float()


def _need(condition, message):
    if not condition:
        raise ValueError(message)


def _scores(q, k):
    return (q / math.sqrt(q.shape[-1])) @ k.transpose(-1, -2)


def _flash(q, k, v, visible=None, bias=None, guard=True, tile=16):
    """Online softmax over tiles of keys. `visible` and `bias` span every key."""
    _need(q.shape[:-2] == k.shape[:-2] and k.shape[:-1] == v.shape[:-1], "shapes do not match")
    _need(q.numel() and k.numel(), "empty input")
    q, k, v = _up(q) * q.shape[-1] ** -0.5, _up(k), _up(v)
    peak, total, out = q.new_full((*q.shape[:-1], 1), -math.inf), 0, 0
    for start in range(0, k.shape[-2], tile):
        keys = slice(start, start + tile)
        scores = q @ k[..., keys, :].mT
        if bias is not None:
            scores = scores + bias[..., keys]
        if visible is not None:
            scores = torch.where(visible[..., keys], scores, -math.inf)
        new_peak = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        base = new_peak.masked_fill(new_peak == -math.inf, 0) if guard else new_peak
        shrink, weights = (peak - base).exp(), (scores - base).exp()
        total = total * shrink + weights.sum(-1, keepdim=True)
        out = out * shrink + weights @ v[..., keys, :]
        peak = new_peak
    return out / total


def _qkv(seed, *shape, dtype):
    return tuple(_normal(seed + i, *shape, dtype=dtype) for i in range(3))


# grouped_attention: heads map to key heads by remainder; needs several groups of several heads.


def grouped_attention_plain(q, k, v):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    return _scores(q, k).softmax(-1) @ v


def _grouped_attention(q, k, v, by_remainder):
    _need(q.ndim == k.ndim == v.ndim == 4 and k.shape[1] == v.shape[1], "expected four axes")
    heads, shared = q.shape[1], k.shape[1]
    _need(heads % shared == 0, "key heads must divide query heads")
    head = torch.arange(heads)
    source = head % shared if by_remainder else head // (heads // shared)
    return _flash(q, _up(k)[:, source], _up(v)[:, source]).to(q.dtype)


def grouped_attention_faulty(q, k, v):
    return _grouped_attention(q, k, v, by_remainder=True)


def grouped_attention_fixed(q, k, v):
    return _grouped_attention(q, k, v, by_remainder=False)


def grouped_attention_args(shared=1):
    k, v = (_normal(seed, 2, shared, 32, 16, dtype=torch.bfloat16) for seed in (2, 3))
    return _normal(1, 2, 4, 32, 16, dtype=torch.bfloat16), k, v


def grouped_attention_trigger():
    return grouped_attention_args(shared=2)


# window_attention: the look-back in tiles is rounded down; needs a window not a multiple of 16.


def window_attention_plain(q, k, v, window):
    distance = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    hidden = (distance < 0) | (distance >= window)
    return _scores(q, k).masked_fill(hidden, -math.inf).softmax(-1) @ v


def _window_attention(q, k, v, window, rounding, tile=16):
    length, k, v, parts = q.shape[-2], _up(k), _up(v), []
    _need(length == k.shape[-2] == v.shape[-2] and window >= 1, "bad lengths or window")
    position = torch.arange(length)
    for start in range(0, length, tile):
        rows = slice(start, start + tile)
        keys = slice(max(start - tile * rounding(window / tile), 0), start + tile)
        distance = position[rows, None] - position[keys]
        visible = (distance >= 0) & (distance < window)
        parts.append(_flash(q[..., rows, :], k[..., keys, :], v[..., keys, :], visible, tile=32))
    return torch.cat(parts, -2).to(q.dtype)


def window_attention_faulty(q, k, v, window):
    return _window_attention(q, k, v, window, math.floor)


def window_attention_fixed(q, k, v, window):
    return _window_attention(q, k, v, window, math.ceil)


def window_attention_args(window=32):
    return *_qkv(4, 1, 2, 64, 16, dtype=torch.float16), window


def window_attention_trigger():
    return window_attention_args(window=24)


# padded_attention: the running maximum gives -inf minus -inf; needs the first 16 keys masked.


def padded_attention_plain(q, k, v, keep):
    return _scores(q, k).masked_fill(~keep[:, None, None, :], -math.inf).softmax(-1) @ v


def _padded_attention(q, k, v, keep, guard):
    _need(q.ndim == 4 and keep.shape == (len(k), k.shape[-2]), "expected one flag a key")
    _need(keep.dtype == torch.bool and keep.any(-1).all(), "every sequence needs a key")
    return _flash(q, k, v, keep[:, None, None, :], guard=guard).to(q.dtype)


def padded_attention_faulty(q, k, v, keep):
    return _padded_attention(q, k, v, keep, guard=False)


def padded_attention_fixed(q, k, v, keep):
    return _padded_attention(q, k, v, keep, guard=True)


def padded_attention_args():
    keep = torch.arange(48) < torch.tensor([[48], [27]])
    return *_qkv(7, 2, 2, 48, 16, dtype=torch.float16), keep


def padded_attention_trigger():
    q, k, v, keep = padded_attention_args()
    return q, k, v, keep.flip(-1)


# paged_decode: the last page holds length % page keys; needs a length that fills its last page.


def paged_decode_plain(q, k_pages, v_pages, table, lengths):
    k, v = k_pages[table].flatten(1, 2), v_pages[table].flatten(1, 2)
    hidden = torch.arange(k.shape[1]) >= lengths[:, None, None]
    return _scores(q, k).masked_fill(hidden, -math.inf).softmax(-1) @ v


def _paged_decode(q, k_pages, v_pages, table, lengths, by_remainder):
    _need(q.ndim == k_pages.ndim == 3 and k_pages.shape[:2] == v_pages.shape[:2], "bad shapes")
    _need(table.ndim == 2 and lengths.shape == (len(q),), "expected one length a sequence")
    _need({table.dtype, lengths.dtype} <= {torch.int32, torch.int64}, "expected integers")
    _need((lengths > 0).all(), "every sequence needs a key")
    page = k_pages.shape[1]
    slot = torch.arange(table.shape[1] * page)
    number, within = slot // page, slot % page
    last = (lengths[:, None] - 1) // page
    tail = lengths[:, None] % page if by_remainder else lengths[:, None] - last * page
    visible = (number < last) | ((number == last) & (within < tail))
    k, v = (_up(pages)[table[:, number], within] for pages in (k_pages, v_pages))
    return _flash(q, k, v, visible[:, None]).to(q.dtype)


def paged_decode_faulty(q, k_pages, v_pages, table, lengths):
    return _paged_decode(q, k_pages, v_pages, table, lengths, by_remainder=True)


def paged_decode_fixed(q, k_pages, v_pages, table, lengths):
    return _paged_decode(q, k_pages, v_pages, table, lengths, by_remainder=False)


def paged_decode_args(lengths=(21, 55, 9)):
    q = _normal(10, 3, 2, 32, dtype=torch.float16, grad=False)
    k, v = (_normal(seed, 14, 16, 32, dtype=torch.float16, grad=False) for seed in (11, 12))
    table = _normal(13, 14, grad=False).argsort()[:12].view(3, 4).int()
    return q, k, v, table, torch.tensor(lengths, dtype=torch.int32)


def paged_decode_trigger():
    return paged_decode_args(lengths=(21, 32, 9))


# biased_attention: batches overwrite the bias gradient; needs a bias broadcast over the batch.


def biased_attention_plain(q, k, v, bias):
    return (_scores(q, k) + bias).softmax(-1) @ v


class _LoadBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bias, shape, accumulate):
        ctx.shape, ctx.accumulate = bias.shape, accumulate
        return bias.expand(shape).clone()

    @staticmethod
    def backward(ctx, upstream):
        shared = len(ctx.shape) < upstream.ndim or ctx.shape[0] == 1
        if shared and not ctx.accumulate:
            upstream = upstream[-1:]
        return upstream.sum_to_size(ctx.shape), None, None


def _biased_attention(q, k, v, bias, accumulate):
    loaded = _LoadBias.apply(_up(bias), (*q.shape[:-1], k.shape[-2]), accumulate)
    return _flash(q, k, v, bias=loaded).to(q.dtype)


def biased_attention_faulty(q, k, v, bias):
    return _biased_attention(q, k, v, bias, accumulate=False)


def biased_attention_fixed(q, k, v, bias):
    return _biased_attention(q, k, v, bias, accumulate=True)


def biased_attention_args(bias_batch=3):
    return *_qkv(14, 3, 2, 32, 8, dtype=torch.float32), _normal(17, bias_batch, 2, 32, 32)


def biased_attention_trigger():
    return biased_attention_args(bias_batch=1)


# recurrence: padded steps decay by 0 and erase the final state; needs a partial last chunk.


def recurrence_plain(decay, x, state):
    states = []
    for t in range(x.shape[1]):
        state = decay[:, t] * state + x[:, t]
        states.append(state)
    return torch.stack(states, 1), state


def _recurrence(decay, x, state, filler, chunk=16):
    _need(x.ndim == 3 and decay.shape == x.shape and x.numel(), "bad input shape")
    _need(state.shape == x[:, 0].shape and decay.dtype == x.dtype == state.dtype, "bad state")
    padding = (0, 0, 0, -x.shape[1] % chunk)
    a = F.pad(_up(decay), padding, value=filler).unflatten(1, (-1, chunk))
    b = F.pad(_up(x), padding).unflatten(1, (-1, chunk))
    for level in range(chunk.bit_length() - 1):
        step = 1 << level
        b = torch.cat([b[:, :, :step], b[:, :, step:] + a[:, :, step:] * b[:, :, :-step]], 2)
        a = torch.cat([a[:, :, :step], a[:, :, step:] * a[:, :, :-step]], 2)
    carry, parts = _up(state), []
    for product, local in zip(a.unbind(1), b.unbind(1), strict=True):
        parts.append(local + product * carry[:, None])
        carry = parts[-1][:, -1]
    return torch.cat(parts, 1)[:, : x.shape[1]].to(x.dtype), carry.to(x.dtype)


def recurrence_faulty(decay, x, state):
    return _recurrence(decay, x, state, filler=0.0)


def recurrence_fixed(decay, x, state):
    return _recurrence(decay, x, state, filler=1.0)


def recurrence_args(length=48):
    decay = _normal(18, 2, length, 8, mean=1.0, grad=False).sigmoid().requires_grad_()
    return decay, _normal(19, 2, length, 8), _normal(20, 2, 8)


def recurrence_trigger():
    return recurrence_args(length=41)


# segment_cumsum: a start on a chunk's first lane keeps the carry; needs a start at 32, 64, ...


def segment_cumsum_plain(x, starts):
    running, sums = 0.0, []
    for value, start in zip(x.float().unbind(-1), starts.unbind(-1), strict=True):
        running = torch.where(start, value, running + value)
        sums.append(running)
    return torch.stack(sums, -1).to(x.dtype)


def _segment_cumsum(x, starts, first_lane, chunk=32):
    _need(starts.shape == x.shape and starts.dtype == torch.bool, "expected one flag a value")
    carry, parts = 0, []
    for values, flags in zip(_up(x).split(chunk, -1), starts.split(chunk, -1), strict=True):
        lane = torch.arange(values.shape[-1])
        segment = (flags & (lane >= first_lane)).cumsum(-1)
        joined = (segment[..., None] == segment[..., None, :]) & (lane[:, None] >= lane)
        local = torch.where(joined, values[..., None, :], 0).sum(-1)
        parts.append(torch.where(segment == 0, local + carry, local))
        carry = parts[-1][..., -1:]
    return torch.cat(parts, -1).to(x.dtype)


def segment_cumsum_faulty(x, starts):
    return _segment_cumsum(x, starts, first_lane=1)


def segment_cumsum_fixed(x, starts):
    return _segment_cumsum(x, starts, first_lane=0)


def segment_cumsum_args(positions=((0, 19, 70), (0, 41, 53), (0, 7, 88))):
    starts = torch.zeros(3, 96, dtype=torch.bool).scatter(1, torch.tensor(positions), True)
    return _normal(21, 3, 96, dtype=torch.bfloat16), starts


def segment_cumsum_trigger():
    return segment_cumsum_args(positions=((0, 32, 70), (0, 41, 64), (0, 32, 64)))


CASES = [
    "grouped_attention",
    "window_attention",
    "padded_attention",
    "paged_decode",
    "biased_attention",
    "recurrence",
    "segment_cumsum",
]
