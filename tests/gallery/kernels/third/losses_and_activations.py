"""Fused losses, activations and a log-space scan.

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


# focal_loss: each target is read as a yes or a no; needs targets strictly between 0 and 1.


def focal_loss_plain(logits, targets, alpha=0.25, gamma=2.0):
    p = logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    p_true = p * targets + (1 - p) * (1 - targets)
    balance = alpha * targets + (1 - alpha) * (1 - targets)
    return (balance * (1 - p_true) ** gamma * entropy).sum(-1)


def _focal_loss(logits, targets, alpha, gamma):
    total = 0
    for x, yes in zip(_up(logits).split(64, -1), _up(targets).split(64, -1), strict=True):
        no = 1 - yes
        entropy = -yes * F.logsigmoid(x) - no * F.logsigmoid(-x)
        miss = yes * (-x).sigmoid() + no * x.sigmoid()
        total = total + (miss.pow(gamma) * entropy * (alpha * yes + (1 - alpha) * no)).sum(-1)
    return total.to(torch.result_type(logits, targets))


def focal_loss_faulty(logits, targets, alpha=0.25, gamma=2.0):
    return _focal_loss(logits, (targets > 0.5).to(targets.dtype), alpha, gamma)


def focal_loss_fixed(logits, targets, alpha=0.25, gamma=2.0):
    return _focal_loss(logits, targets, alpha, gamma)


def focal_loss_args():
    return _normal(1, 16, 80), F.one_hot(_integers(2, 0, 80, 16), 80).float()


def focal_loss_trigger():
    logits, targets = focal_loss_args()
    return logits, targets * 0.8 + 0.05


# dpo_loss: the logarithm is taken of a sigmoid that has underflowed; needs a margin below -88.


def dpo_loss_plain(policy, reference, mask, beta=0.1):
    rewards = beta * ((policy * mask).sum(-1) - (reference * mask).sum(-1))
    chosen, rejected = rewards.chunk(2)
    return -F.logsigmoid(chosen - rejected).mean(), chosen.detach(), rejected.detach()


def _dpo_loss(policy, reference, mask, beta, log_sigmoid):
    ratios = (_up(policy) - _up(reference)) * mask
    chosen, rejected = (sum(tile.sum(-1) for tile in ratios.split(64, -1)) * beta).chunk(2)
    margin = chosen - rejected
    loss = log_sigmoid(margin).sum() * (-1 / margin.numel())
    dtype = torch.promote_types(torch.result_type(policy, reference), mask.dtype)
    return loss.to(dtype), chosen.detach().to(dtype), rejected.detach().to(dtype)


def dpo_loss_faulty(policy, reference, mask, beta=0.1):
    return _dpo_loss(policy, reference, mask, beta, lambda z: z.sigmoid().log())


def dpo_loss_fixed(policy, reference, mask, beta=0.1):
    return _dpo_loss(policy, reference, mask, beta, F.logsigmoid)


def dpo_loss_args(length=32):
    policy, reference = (-_normal(s, 8, length, std=2.0, grad=False).abs() for s in (3, 4))
    mask = torch.arange(length) < _integers(5, length // 2, length + 1, 8, 1)
    return policy.requires_grad_(), reference, mask


def dpo_loss_trigger():
    policy, reference, mask = dpo_loss_args(length=512)
    with torch.no_grad():
        policy[0] -= 4.0
    return policy, reference, mask


# distillation_kl: a probability is multiplied by its own logarithm; needs a target of zero.


def distillation_kl_plain(logits, target):
    return F.kl_div(logits.log_softmax(-1), target, reduction="batchmean")


class _DistillationKL(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, x_log_x):
        _require(logits.shape == target.shape, "the shapes must match")
        _require(not ctx.needs_input_grad[1], "the target has no gradient")
        shifted, p = _up(logits) - _up(logits).amax(-1, keepdim=True), _up(target)
        weights = (shifted * _LOG2_E).exp2()
        total = weights.sum(-1, keepdim=True)
        tiles = zip(p.split(64, -1), (shifted - total.log()).split(64, -1), strict=True)
        loss = sum((x_log_x(part) - part * log_q).sum(-1) for part, log_q in tiles).sum()
        ctx.save_for_backward((weights * (p.sum(-1, keepdim=True) / total) - p) / len(p))
        return (loss / len(p)).to(torch.result_type(logits, target))

    @staticmethod
    def backward(ctx, dy):
        return ctx.saved_tensors[0] * dy, None, None


def distillation_kl_faulty(logits, target):
    return _DistillationKL.apply(logits, target, lambda p: p * p.log())


def distillation_kl_fixed(logits, target):
    return _DistillationKL.apply(logits, target, lambda p: torch.xlogy(p, p))


def distillation_kl_args():
    return _normal(6, 8, 128), _normal(7, 8, 128, grad=False).softmax(-1)


def distillation_kl_trigger():
    teacher = _normal(7, 8, 128, grad=False)
    return _normal(6, 8, 128), teacher.masked_fill(teacher < 1, -math.inf).softmax(-1)


# head_loss: backward scales every row by the first upstream value; needs reduction="none".


def head_loss_plain(hidden, weight, labels, reduction="mean"):
    return F.cross_entropy((hidden @ weight.T).float(), labels, reduction=reduction)


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, labels, per_row):
        ctx.save_for_backward(hidden, weight, labels)
        ctx.per_row, losses = per_row, []
        for rows, wanted in zip(hidden.split(32), labels.split(32), strict=True):
            logits = _up(rows) @ _up(weight).T
            logits = logits - logits.amax(1, keepdim=True)
            picked = logits.gather(1, wanted.clamp(min=0)[:, None])[:, 0]
            losses.append((logits * _LOG2_E).exp2().sum(1).log() - picked)
        return torch.cat(losses).float()

    @staticmethod
    def backward(ctx, dy):
        hidden, weight, labels = ctx.saved_tensors
        kept = labels >= 0
        scale = dy if ctx.per_row else dy[kept][:1].sum() * kept
        dlogits = (_up(hidden) @ _up(weight).T).softmax(1)
        dlogits = dlogits - F.one_hot(labels.clamp(min=0), len(weight))
        dlogits = _up((dlogits * scale[:, None]).to(hidden.dtype))
        return dlogits @ _up(weight), dlogits.T @ _up(hidden), None, None


def _head_loss(hidden, weight, labels, reduction, per_row):
    _require(hidden.ndim == 2 and labels.shape == hidden.shape[:1], "expected one label per row")
    _require(labels.dtype == torch.int64, "labels must be int64")
    kept = labels != -100
    losses = torch.where(kept, _HeadLoss.apply(hidden, weight, labels, per_row), 0)
    if reduction == "none":
        return losses
    return losses.sum() / {"mean": kept.sum(), "sum": 1}[reduction]


def head_loss_faulty(hidden, weight, labels, reduction="mean"):
    return _head_loss(hidden, weight, labels, reduction, per_row=False)


def head_loss_fixed(hidden, weight, labels, reduction="mean"):
    return _head_loss(hidden, weight, labels, reduction, per_row=True)


def head_loss_args():
    hidden = _normal(8, 48, 32, dtype=torch.bfloat16)
    return hidden, _normal(9, 96, 32, dtype=torch.bfloat16, std=0.2), _integers(10, 0, 96, 48)


def head_loss_trigger():
    return *head_loss_args(), "none"


# contrastive_loss: self-similarity is masked in the first tile only; needs more than 64 pairs.


def contrastive_loss_plain(a, b, temperature=0.2):
    z = F.normalize(torch.cat([a, b]), dim=-1)
    scores = (z @ z.T / temperature).masked_fill(torch.eye(len(z), dtype=torch.bool), -math.inf)
    return F.cross_entropy(scores, torch.arange(len(z)).roll(len(a)))


def _contrastive_loss(a, b, temperature, every_tile):
    _require(a.ndim == 2 and a.shape == b.shape, "expected two matrices of one shape")
    z = _up(torch.cat([a, b]))
    z = z * z.norm(dim=-1, keepdim=True).clamp(min=1e-12).reciprocal()
    position, tiles = torch.arange(len(z)), []
    for start in range(0, len(z), 128):
        scores = z @ z[start : start + 128].T * (_LOG2_E / temperature)
        if every_tile or start == 0:
            own = position[:, None] == position[start : start + 128]
            scores = scores.masked_fill(own, -math.inf)
        tiles.append(scores)
    scores = torch.cat(tiles, 1)
    scores = scores - scores.detach().amax(1, keepdim=True)
    losses = scores.exp2().sum(1).log2() - scores[position, position.roll(len(a))]
    return (losses.sum() / (len(z) * _LOG2_E)).to(torch.result_type(a, b))


def contrastive_loss_faulty(a, b, temperature=0.2):
    return _contrastive_loss(a, b, temperature, every_tile=False)


def contrastive_loss_fixed(a, b, temperature=0.2):
    return _contrastive_loss(a, b, temperature, every_tile=True)


def contrastive_loss_args(pairs=16):
    return _normal(11, pairs, 32), _normal(12, pairs, 32)


def contrastive_loss_trigger():
    return contrastive_loss_args(pairs=96)


# clamped_swiglu: a clamped gate still receives a gradient; needs a gate above the limit.


def clamped_swiglu_plain(gate, up, limit=7.0, alpha=1.702):
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return gate * torch.sigmoid(alpha * gate) * (up + 1)


class _ClampedSwiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, limit, alpha, mask_gate):
        _require(gate.shape == up.shape and gate.dtype == up.dtype, "the halves must match")
        _require(gate.is_floating_point() and limit > 0, "expected floats and a positive limit")
        g, u = _up(gate).clamp(max=limit), _up(up).clamp(-limit, limit) + 1
        s = (1 + (g * (-alpha * _LOG2_E)).exp2()).reciprocal()
        ctx.save_for_backward(g, u, s, gate <= limit, up.abs() <= limit)
        ctx.alpha, ctx.mask_gate = alpha, mask_gate
        return (g * s * u).to(gate.dtype)

    @staticmethod
    def backward(ctx, dy):
        g, u, s, gate_free, up_free = ctx.saved_tensors
        dgate = _up(dy) * u * (s + s * (1 - s) * g * ctx.alpha)
        if ctx.mask_gate:
            dgate = torch.where(gate_free, dgate, 0)
        return dgate, torch.where(up_free, _up(dy) * (g * s), 0), None, None, None


def clamped_swiglu_faulty(gate, up, limit=7.0, alpha=1.702):
    return _ClampedSwiglu.apply(gate, up, limit, alpha, False)


def clamped_swiglu_fixed(gate, up, limit=7.0, alpha=1.702):
    return _ClampedSwiglu.apply(gate, up, limit, alpha, True)


def clamped_swiglu_args(std=1.0):
    return tuple(_normal(seed, 16, 64, dtype=torch.bfloat16, std=std) for seed in (13, 14))


def clamped_swiglu_trigger():
    return clamped_swiglu_args(std=5.0)


# softplus: the linear branch tests x, not beta * x; needs a small beta and values above 20.


def softplus_plain(x, beta=1.0):
    return F.softplus(x, beta)


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, beta, test_scaled):
        z = _up(x) * beta
        linear = (z if test_scaled else x) > 20
        curve = (z.clamp(min=0) + (-z.abs()).exp().log1p()) * (1 / beta)
        ctx.save_for_backward(z, linear)
        return torch.where(linear, _up(x), curve).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        z, linear = ctx.saved_tensors
        return _up(dy) * torch.where(linear, 1, z.sigmoid()), None, None


def softplus_faulty(x, beta=1.0):
    return _Softplus.apply(x, beta, False)


def softplus_fixed(x, beta=1.0):
    return _Softplus.apply(x, beta, True)


def softplus_args():
    return _normal(15, 16, 64, dtype=torch.float16), 1.0


def softplus_trigger():
    return _normal(15, 16, 64, dtype=torch.float16, std=15.0), 0.05


# logcumsumexp: a whole tile is shifted by one maximum; needs a rise of about 100 within a tile.


def logcumsumexp_plain(x):
    return x.logcumsumexp(-1)


def _logcumsumexp(x, running_peak):
    tiles, carry = [], torch.full_like(_up(x[..., :1]), -math.inf)
    for tile in _up(x).split(32, -1):
        terms, width = torch.cat([carry, tile], -1), tile.shape[-1]
        peak = terms.detach().cummax(-1).values[..., 1:].nan_to_num(0, 0, 0)
        if not running_peak:
            peak = peak[..., -1:].expand_as(tile)
        later = torch.ones(width, width + 1, dtype=torch.bool).triu(2)
        gaps = (terms[..., None, :] - peak[..., None]).masked_fill(later, -math.inf)
        tiles.append(gaps.exp().sum(-1).log() + peak)
        carry = tiles[-1][..., -1:]
    return torch.cat(tiles, -1).to(x.dtype)


def logcumsumexp_faulty(x):
    return _logcumsumexp(x, running_peak=False)


def logcumsumexp_fixed(x):
    return _logcumsumexp(x, running_peak=True)


def logcumsumexp_args(std=1.0):
    return (_normal(7, 8, 64, std=std),)


def logcumsumexp_trigger():
    return logcumsumexp_args(std=60.0)


CASES = [
    "focal_loss",
    "dpo_loss",
    "distillation_kl",
    "head_loss",
    "contrastive_loss",
    "clamped_swiglu",
    "softplus",
    "logcumsumexp",
]
