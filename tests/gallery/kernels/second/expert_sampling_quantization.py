"""PyTorch kernels for experts, sampling, quantization and state-space scans.

Each name in CASES has NAME_plain (the reference), NAME_faulty (a tiled or fused version with one
fault), NAME_fixed (its repair), NAME_args (an ordinary call) and NAME_trigger (a revealing call).
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import nn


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


# expert_layer: an expert's buffer holds twice the average load; needs lopsided routing.


class _Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Parameter(_normal(1, (8, 32), std=0.2))
        self.w_in = nn.Parameter(_normal(2, (8, 32, 24), std=0.2))
        self.w_out = nn.Parameter(_normal(3, (8, 24, 32), std=0.2))

    def forward(self, x):
        logits, chosen = F.linear(x, self.router).topk(2)
        hidden = F.silu(torch.einsum("td,tkdh->tkh", x, self.w_in[chosen]))
        outputs = torch.einsum("tkh,tkhd->tkd", hidden, self.w_out[chosen])
        return (logits.softmax(-1)[..., None] * outputs).sum(1)


class _SortedExperts(_Experts):
    def __init__(self, bounded):
        super().__init__()
        self.bounded = bounded

    def forward(self, x):
        _require(x.ndim == 2, "expected a matrix of tokens")
        logits, chosen = F.linear(x, self.router).topk(2)
        shares, tokens = _up(logits).softmax(-1), _up(x)
        capacity = 16 * math.ceil(2 * chosen.numel() / len(self.router) / 16)
        out = torch.zeros_like(tokens)
        for expert in range(len(self.router)):
            pairs = (chosen == expert).nonzero()
            rows, ranks = (pairs[:capacity] if self.bounded else pairs).unbind(1)
            hidden = F.silu(tokens[rows] @ _up(self.w_in[expert])) * shares[rows, ranks, None]
            out = out.index_add(0, rows, hidden @ _up(self.w_out[expert]))
        return out.to(x.dtype)


expert_layer_plain = _Experts()
expert_layer_faulty = _SortedExperts(bounded=True)
expert_layer_fixed = _SortedExperts(bounded=False)


def expert_layer_args():
    return (_normal(4, (24, 32), grad=True),)


def expert_layer_trigger():
    return ((_normal(5, (1, 32)) + _normal(6, (32, 32), std=0.1)).requires_grad_(),)


# grouped_matmul: an idle expert's gradient is left over from an earlier call; needs a count of 0.

_WORKSPACES = {}


def grouped_matmul_plain(x, weights, counts):
    groups = x.split(counts.tolist())
    return torch.cat([rows @ w for rows, w in zip(groups, weights, strict=True)])


class _GroupedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weights, counts, clear):
        _require(x.ndim == 2 and weights.ndim == 3 and len(weights) == len(counts), "bad shapes")
        _require(x.shape[1] == weights.shape[1], "inner sizes differ")
        _require((counts >= 0).all() and counts.sum() == len(x), "counts do not cover the rows")
        ctx.save_for_backward(x, weights)
        ctx.spans, ctx.clear = list(itertools.pairwise([0, *counts.cumsum(0).tolist()])), clear
        out = _up(x).new_zeros(len(x), weights.shape[2])
        for (start, end), w in zip(ctx.spans, _up(weights), strict=True):
            for at in range(0, len(w), 32):
                out[start:end] += _up(x[start:end, at : at + 32]) @ w[at : at + 32]
        return out.to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weights, grad = map(_up, (*ctx.saved_tensors, grad))
        dx, dw = torch.empty_like(x), weights.new_zeros(weights.shape)
        if not ctx.clear:
            dw = _WORKSPACES.setdefault((dw.shape, dw.dtype), dw)
        for expert, (start, end) in enumerate(ctx.spans):
            if start < end:
                dx[start:end] = grad[start:end] @ weights[expert].T
                dw[expert] = x[start:end].T @ grad[start:end]
        return dx, dw.clone(), None, None


def grouped_matmul_faulty(x, weights, counts):
    return _GroupedMatmul.apply(x, weights, counts, False)


def grouped_matmul_fixed(x, weights, counts):
    return _GroupedMatmul.apply(x, weights, counts, True)


def grouped_matmul_args():
    x = _normal(7, (40, 64), torch.bfloat16, grad=True)
    return x, _normal(8, (4, 64, 24), torch.bfloat16, 0.1, grad=True), torch.tensor([9, 14, 6, 11])


def grouped_matmul_trigger():
    """Runs the earlier forward and backward pass, then returns the later call's arguments."""
    with torch.enable_grad():
        grouped_matmul_faulty(*grouped_matmul_args()).sum().backward()
    return *grouped_matmul_args()[:2], torch.tensor([23, 0, 6, 11])


# nucleus: only the 64 likeliest tokens are candidates; needs a flat distribution.


def nucleus_plain(logits, top_p):
    probs, order = logits.float().softmax(-1).sort(dim=-1, descending=True, stable=True)
    probs = probs.masked_fill(probs.cumsum(-1) - probs > top_p, 0)
    return torch.zeros_like(probs).scatter(-1, order, probs / probs.sum(-1, keepdim=True))


def _nucleus(logits, top_p, candidates):
    probs = logits.float().softmax(-1)
    order = probs.argsort(dim=-1, descending=True, stable=True)[..., :candidates]
    ranked = probs.gather(-1, order)
    dropped = torch.ones_like(probs, dtype=torch.bool)
    dropped = dropped.scatter(-1, order, ranked.cumsum(-1) - ranked > top_p)
    kept = probs.masked_fill(dropped, 0)
    mass = torch.stack([part.sum(-1, keepdim=True) for part in kept.split(128, -1)]).sum(0)
    return kept * mass.reciprocal()


def nucleus_faulty(logits, top_p):
    return _nucleus(logits, top_p, candidates=64)


def nucleus_fixed(logits, top_p):
    return _nucleus(logits, top_p, candidates=None)


def nucleus_args(std=4.0):
    return _normal(9, (4, 384), torch.float16, std), 0.9


def nucleus_trigger():
    return nucleus_args(std=0.7)


# repetition_penalty: the penalty compounds with each occurrence; needs a token seen twice.


def repetition_penalty_plain(logits, history, penalty):
    seen = torch.zeros_like(logits, dtype=torch.bool).scatter(1, history, True)
    return torch.where(seen, torch.where(logits > 0, logits / penalty, logits * penalty), logits)


def _repetition_penalty(logits, history, penalty, most):
    _require(penalty > 0, "the penalty must be positive")
    counts = torch.zeros_like(_up(logits))
    for tokens in history.split(32, 1):
        counts.scatter_add_(1, tokens, counts.new_ones(tokens.shape))
    power = counts.clamp(max=most) * torch.where(logits > 0, -1, 1)
    return (_up(logits) * penalty**power).to(logits.dtype)


def repetition_penalty_faulty(logits, history, penalty):
    return _repetition_penalty(logits, history, penalty, most=math.inf)


def repetition_penalty_fixed(logits, history, penalty):
    return _repetition_penalty(logits, history, penalty, most=1)


def repetition_penalty_args():
    return _normal(10, (3, 400), std=3.0), _shuffled(11, 400)[:36].reshape(3, 12), 1.2


def repetition_penalty_trigger():
    logits, history, penalty = repetition_penalty_args()
    return logits, history.repeat(1, 3), penalty


# int4_linear: the group index is ignored; needs columns reordered across groups.


def int4_linear_plain(x, packed, scales, group_index):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1)
    return F.linear(x, (codes.to(x.dtype) - 8) * scales[:, group_index])


def int4_linear_fixed(x, packed, scales, group_index):
    _require(x.shape[-1] == 2 * packed.shape[1] == len(group_index), "inner sizes differ")
    out, steps = 0, _up(scales)
    for nibble, codes in enumerate([packed & 15, packed >> 4]):
        weight = (codes.to(steps.dtype) - 8) * steps[:, group_index[nibble::2]]
        columns = _up(x[..., nibble::2])
        for a, b in zip(columns.split(32, -1), weight.split(32, -1), strict=True):
            out = out + a @ b.T
    return out.to(x.dtype)


def int4_linear_faulty(x, packed, scales, group_index):
    in_order = torch.arange(x.shape[-1]) * scales.shape[1] // x.shape[-1]
    return int4_linear_fixed(x, packed, scales, in_order)


def int4_linear_args():
    packed = (_shuffled(12, 24 * 64) % 256).to(torch.uint8).reshape(24, 64)
    scales = 0.01 + _normal(13, (24, 4), torch.float16, 0.02).abs()
    return _normal(14, (6, 128), torch.float16), packed, scales, torch.arange(128) // 32


def int4_linear_trigger():
    x, packed, scales, group_index = int4_linear_args()
    return x, packed, scales, group_index[_shuffled(15, 128)]


# block_fp8: the scale has no floor; needs a block of zeros or of tiny values.


def block_fp8_plain(x, block=32):
    blocks = x.float().unflatten(-1, (-1, block))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    codes = (blocks / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    return (codes.float() * scale).flatten(-2).to(x.dtype)


def _block_fp8(x, block, floor):
    _require(block > 0 and x.shape[-1] % block == 0, "blocks do not divide the width")
    outputs = []
    for tile in x.float().reshape(-1, block).split(64):
        low, high = tile.amin(1, keepdim=True), tile.amax(1, keepdim=True)
        peak = torch.maximum(-low, high).clamp(min=floor)
        codes = (tile / (peak / 448)).clamp(-448, 448).to(torch.float8_e4m3fn)
        outputs.append(codes.float() / 448 * peak)
    return torch.cat(outputs).reshape(x.shape).to(x.dtype)


def block_fp8_faulty(x, block=32):
    return _block_fp8(x, block, floor=0.0)


def block_fp8_fixed(x, block=32):
    return _block_fp8(x, block, floor=1e-10)


def block_fp8_args():
    return (_normal(16, (20, 128), torch.bfloat16),)


def block_fp8_trigger():
    (x,) = block_fp8_args()
    x[7, 32:64] = 0
    return (x,)


# selective_scan: padding steps decay the final state; needs a length not divisible by 16.


def selective_scan_plain(x, dt, a_log, b, c):
    dt, rate = F.softplus(dt), -a_log.exp()
    state, outputs = x.new_zeros(len(x), *a_log.shape), []
    for t in range(x.shape[1]):
        step = dt[:, t, :, None]
        state = (step * rate).exp() * state + step * x[:, t, :, None] * b[:, t, None]
        outputs.append((state * c[:, t, None]).sum(-1))
    return torch.stack(outputs, 1), state


def _selective_scan(x, dt, a_log, b, c, pad_after_softplus, chunk=16):
    _require(x.ndim == 3 and x.shape == dt.shape and b.shape == c.shape, "unsupported shapes")
    _require(b.shape[:2] == x.shape[:2], "lengths differ")
    padding = 0, 0, 0, -x.shape[1] % chunk
    if pad_after_softplus:
        steps = F.pad(F.softplus(_up(dt)), padding)
    else:
        steps = F.softplus(F.pad(_up(dt), padding))
    decay = (steps[..., None] * -_up(a_log).exp()).exp()
    drive = (steps * F.pad(_up(x), padding))[..., None] * F.pad(_up(b), padding)[:, :, None]
    state, states = 0, []
    for keep, add in zip(decay.split(chunk, 1), drive.split(chunk, 1), strict=True):
        for hop in (1, 2, 4, 8):
            add = torch.cat([add[:, :hop], add[:, hop:] + keep[:, hop:] * add[:, :-hop]], 1)
            keep = torch.cat([keep[:, :hop], keep[:, hop:] * keep[:, :-hop]], 1)
        states.append(add + keep * state)
        state = states[-1][:, -1:]
    y = (torch.cat(states, 1)[:, : x.shape[1]] * _up(c)[:, :, None]).sum(-1)
    return y.to(x.dtype), state[:, 0].to(x.dtype)


def selective_scan_faulty(x, dt, a_log, b, c):
    return _selective_scan(x, dt, a_log, b, c, pad_after_softplus=False)


def selective_scan_fixed(x, dt, a_log, b, c):
    return _selective_scan(x, dt, a_log, b, c, pad_after_softplus=True)


def selective_scan_args(length=32):
    shapes = (2, length, 12), (2, length, 12), (12, 4), (2, length, 4), (2, length, 4)
    return tuple(_normal(17 + i, shape, grad=True) for i, shape in enumerate(shapes))


def selective_scan_trigger():
    return selective_scan_args(length=27)


CASES = [
    "expert_layer",
    "grouped_matmul",
    "nucleus",
    "repetition_penalty",
    "int4_linear",
    "block_fp8",
    "selective_scan",
]
