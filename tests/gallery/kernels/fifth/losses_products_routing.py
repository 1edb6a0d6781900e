"""Losses, products, quantization and routing, in plain, faulty and repaired versions."""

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


def _integers(seed, low, high, shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


# head_loss: the means of row chunks are averaged; needs chunks with unequal counts of labels.


def head_loss_plain(hidden, weight, labels, ignore_index=-100):
    return F.cross_entropy(hidden @ weight.t(), labels, ignore_index=ignore_index)


def _head_loss(hidden, weight, labels, ignore_index, global_count):
    _require(hidden.dim() == 2 and labels.shape == hidden.shape[:1], "needs one label per row")
    sums, counts, w = [], [], _up(weight)
    for rows, target in zip(_up(hidden).split(32), labels.split(32), strict=True):
        live = target != ignore_index
        logits = rows @ w.t()
        logits = logits - logits.detach().amax(-1, True)
        picked = logits.gather(1, torch.where(live, target, 0).long()[:, None])[:, 0]
        sums.append(torch.where(live, logits.exp().sum(-1).log() - picked, 0).sum())
        counts.append(live.sum())
    sums, counts = torch.stack(sums), torch.stack(counts)
    loss = sums.sum() / counts.sum() if global_count else (sums / counts.clamp(min=1)).mean()
    return loss.to(hidden.dtype)


def head_loss_faulty(hidden, weight, labels, ignore_index=-100):
    return _head_loss(hidden, weight, labels, ignore_index, False)


def head_loss_fixed(hidden, weight, labels, ignore_index=-100):
    return _head_loss(hidden, weight, labels, ignore_index, True)


def head_loss_args():
    return _normal(1, (64, 48)), _normal(2, (200, 48), std=0.2), _integers(3, 0, 200, (64,))


def head_loss_trigger():
    hidden, weight, labels = head_loss_args()
    labels[:29] = -100
    return hidden, weight, labels


# distill_loss: p * log(p) is unguarded; needs a teacher probability of exactly zero.


def distill_loss_plain(logits, teacher, temperature=2.0):
    log_q = F.log_softmax(logits / temperature, -1)
    return F.kl_div(log_q, teacher, reduction="batchmean") * temperature**2


def _distill_loss(logits, teacher, temperature, guarded):
    _require(logits.shape == teacher.shape, "shape mismatch")
    z, p = _up(logits) / temperature, _up(teacher)
    z = z - z.detach().amax(-1, True)
    log_total = sum(t.exp().sum(-1, True) for t in z.split(64, -1)).log()
    log_p = (torch.where(p == 0, 1, p) if guarded else p).log()
    rows = sum(t.sum(-1) for t in (p * (log_p - (z - log_total))).split(64, -1))
    return (rows.sum() * (temperature**2 / len(logits))).to(torch.result_type(logits, teacher))


def distill_loss_faulty(logits, teacher, temperature=2.0):
    return _distill_loss(logits, teacher, temperature, False)


def distill_loss_fixed(logits, teacher, temperature=2.0):
    return _distill_loss(logits, teacher, temperature, True)


def distill_loss_args():
    return _normal(4, (12, 160)), _normal(5, (12, 160), grad=False).softmax(-1)


def distill_loss_trigger():
    logits, teacher = distill_loss_args()
    teacher = torch.where(teacher > 0.01, teacher, 0)
    return logits, teacher / teacher.sum(-1, True)


# policy_loss: every clipped ratio loses its gradient; needs ratios outside the clip range.


def policy_loss_plain(log_p, old_log_p, advantage, mask, clip=0.2):
    ratio = (log_p - old_log_p).exp()
    gain = advantage[:, None]
    loss = -torch.minimum(ratio * gain, ratio.clamp(1 - clip, 1 + clip) * gain)
    return (loss * mask).sum() / mask.sum().clamp(min=1)


def _policy_loss(log_p, old_log_p, advantage, mask, clip, one_sided):
    _require(clip > 0, "the clip range must be positive")
    ratio, gain = (_up(log_p) - _up(old_log_p)).exp(), _up(advantage)[:, None]
    bounded = torch.where(gain >= 0, ratio.clamp(max=1 + clip), ratio.clamp(min=1 - clip))
    if not one_sided:
        bounded = torch.where((ratio - 1).abs() <= clip, bounded, bounded.detach())
    total = sum(t.sum(-1) for t in (bounded * gain * mask).split(32, -1)).sum()
    return (-total / mask.sum().clamp(min=1)).to(log_p.dtype)


def policy_loss_faulty(log_p, old_log_p, advantage, mask, clip=0.2):
    return _policy_loss(log_p, old_log_p, advantage, mask, clip, False)


def policy_loss_fixed(log_p, old_log_p, advantage, mask, clip=0.2):
    return _policy_loss(log_p, old_log_p, advantage, mask, clip, True)


def policy_loss_args(drift=0.02):
    old = _normal(6, (4, 48), std=0.4, mean=-3.0, grad=False)
    new = (old + _normal(7, (4, 48), std=drift, grad=False)).requires_grad_()
    mask = torch.arange(48) < torch.tensor([[48], [30], [41], [17]])
    return new, old, _normal(8, (4,), grad=False), mask


def policy_loss_trigger():
    return policy_loss_args(drift=0.5)


# split_linear: every split of the inner axis adds the bias; needs inner >= 1024 and <= 16 rows.


def split_linear_plain(x, weight, bias):
    return F.silu(F.linear(x, weight, bias))


def _split_linear(x, weight, bias, bias_once):
    inner = x.shape[-1]
    _require(weight.dim() == 2 and weight.shape[1] == inner, "shape mismatch")
    splits = 4 if inner >= 1024 and x.numel() <= 16 * inner else 1
    pairs = zip(_up(x).chunk(splits, -1), _up(weight).chunk(splits, -1), strict=True)
    total = 0
    for i, (a, b) in enumerate(pairs):
        total = total + a @ b.t()
        if bias is not None and (i == 0 or not bias_once):
            total = total + _up(bias)
    return (total * total.sigmoid()).to(x.dtype)


def split_linear_faulty(x, weight, bias):
    return _split_linear(x, weight, bias, False)


def split_linear_fixed(x, weight, bias):
    return _split_linear(x, weight, bias, True)


def split_linear_args(inner=128):
    half = torch.float16
    weight = _normal(10, (48, inner), half, inner**-0.5)
    return _normal(9, (8, inner), half), weight, _normal(11, (48,), half)


def split_linear_trigger():
    return split_linear_args(inner=1024)


# token_quantize: the scale comes from the maximum of the first 2048 columns; needs a wider row.


def token_quantize_plain(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def _token_quantize(x, all_blocks):
    blocks = x.float().split(2048, -1)
    peaks = [torch.maximum(b.amax(-1, True), -b.amin(-1, True)) for b in blocks]
    scale = (torch.stack(peaks).amax(0) if all_blocks else peaks[0]).clamp(min=1e-8) / 127
    codes = [(b / scale).clamp(-127, 127).round().to(torch.int8) for b in blocks]
    return torch.cat(codes, -1), scale


def token_quantize_faulty(x):
    return _token_quantize(x, False)


def token_quantize_fixed(x):
    return _token_quantize(x, True)


def token_quantize_args(width=256):
    return (_normal(12, (8, width), torch.bfloat16, grad=False),)


def token_quantize_trigger():
    return token_quantize_args(width=5120)


# int4_linear: a tile of 64 inputs uses its first group's scale; needs groups of 32 or 96.


def int4_linear_plain(x, packed, scales):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).float() - 8
    weight = codes * scales.float().repeat_interleave(codes.shape[1] // scales.shape[1], 1)
    return (x.float() @ weight.t()).to(x.dtype)


def _int4_linear(x, packed, scales, per_column):
    inner = x.shape[-1]
    _require(inner == 2 * packed.shape[1] and inner % scales.shape[1] == 0, "shape mismatch")
    _require(packed.dtype == torch.uint8, "the weights must be packed in uint8")
    group, total = inner // scales.shape[1], 0
    for start in range(0, inner, 64):
        column = torch.arange(start, min(start + 64, inner))
        codes = ((packed[:, column // 2].long() >> (column % 2 * 4)) & 15) - 8
        scale = _up(scales)[:, (column if per_column else column[:1]) // group]
        total = total + _up(x[..., start : start + 64]) @ (codes * scale).t()
    return total.to(x.dtype)


def int4_linear_faulty(x, packed, scales):
    return _int4_linear(x, packed, scales, False)


def int4_linear_fixed(x, packed, scales):
    return _int4_linear(x, packed, scales, True)


def int4_linear_args(groups=2):
    x = _normal(13, (6, 256), torch.float16, grad=False)
    scales = _normal(15, (40, groups), torch.float16, 0.005, 0.02, grad=False)
    return x, _integers(14, 0, 256, (40, 128)).to(torch.uint8), scales


def int4_linear_trigger():
    return int4_linear_args(groups=8)


# biased_router: chosen experts are knocked out with 0, not -inf; needs negative biased scores.


def biased_router_plain(logits, bias, k=2):
    scores = logits.float().sigmoid()
    chosen = (scores + bias).sort(dim=-1, descending=True, stable=True).indices[..., :k]
    weights = scores.gather(-1, chosen)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20), chosen


def _biased_router(logits, bias, k, knocked_out):
    _require(1 <= k <= logits.shape[-1] and bias.isfinite().all(), "bad k or bias")
    scores = logits.float().sigmoid()
    rank, picks, total = (scores + bias).detach(), [], 1e-20
    for _ in range(k):
        picks.append(rank.argmax(-1, True))
        rank = rank.scatter(-1, picks[-1], knocked_out)
        total = total + scores.gather(-1, picks[-1])
    chosen = torch.cat(picks, -1)
    return scores.gather(-1, chosen) / total, chosen


def biased_router_faulty(logits, bias, k=2):
    return _biased_router(logits, bias, k, 0.0)


def biased_router_fixed(logits, bias, k=2):
    return _biased_router(logits, bias, k, -math.inf)


def biased_router_args(mean=0.0):
    return _normal(16, (24, 16)), _normal(17, (16,), std=0.05, mean=mean, grad=False)


def biased_router_trigger():
    return biased_router_args(mean=-1.0)


# expert_linear: each expert gets tiles for twice the mean load; needs many rows on one expert.


def expert_linear_plain(x, weights, expert):
    return torch.einsum("ti,toi->to", x.float(), weights.float()[expert]).to(x.dtype)


def _expert_linear(x, weights, expert, whole_load):
    _require(expert.shape == x.shape[:1], "needs one expert per row")
    _require(((expert >= 0) & (expert < len(weights))).all(), "expert out of range")
    h, w = _up(x), _up(weights)
    capacity = math.ceil(2 * len(x) / len(w) / 32) * 32
    out = h.new_zeros(len(x), w.shape[1])
    for e in expert.unique().tolist():
        rows = (expert == e).nonzero()[:, 0]
        rows = rows if whole_load else rows[:capacity]
        out = out.index_copy(0, rows, h[rows] @ w[e].t())
    return out.to(x.dtype)


def expert_linear_faulty(x, weights, expert):
    return _expert_linear(x, weights, expert, False)


def expert_linear_fixed(x, weights, expert):
    return _expert_linear(x, weights, expert, True)


def expert_linear_args():
    weights = _normal(19, (4, 24, 32), torch.bfloat16, 0.2)
    return _normal(18, (48, 32), torch.bfloat16), weights, _integers(20, 0, 4, (48,))


def expert_linear_trigger():
    x, weights, expert = expert_linear_args()
    expert[:40] = 2
    return x, weights, expert


CASES = [
    "head_loss",
    "distill_loss",
    "policy_loss",
    "split_linear",
    "token_quantize",
    "int4_linear",
    "biased_router",
    "expert_linear",
]
