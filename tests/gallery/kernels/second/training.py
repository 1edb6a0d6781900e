"""PyTorch training kernels: losses, optimizer steps, activations and layers.

Each name in CASES has NAME_plain (the reference), NAME_faulty (a tiled or fused version with one
fault), NAME_fixed (its repair), NAME_args (an ordinary call) and NAME_trigger (a revealing call).
"""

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


# linear_loss: averages the chunks' means; needs chunks with unequal counts of labeled tokens.


def linear_loss_plain(hidden, weight, labels):
    return F.cross_entropy(F.linear(hidden, weight).float(), labels)


def _linear_loss(hidden, weight, labels, mean_of_means, chunk=32):
    _require(hidden.ndim == 2 and labels.shape == hidden.shape[:1], "expected one label per row")
    weight, sums, counts = _up(weight), [], []
    for rows, targets in zip(hidden.split(chunk), labels.split(chunk), strict=True):
        logits, labeled = _up(rows) @ weight.T, targets != -100
        logits = logits - logits.detach().amax(1, keepdim=True)
        chosen = logits.gather(1, targets.masked_fill(~labeled, 0)[:, None])[:, 0]
        sums.append((logits.exp().sum(1).log() - chosen)[labeled].sum())
        counts.append(labeled.sum())
    sums, counts = torch.stack(sums), torch.stack(counts)
    loss = (sums / counts.clamp(min=1)).mean() if mean_of_means else sums.sum() / counts.sum()
    return loss.float()


def linear_loss_faulty(hidden, weight, labels):
    return _linear_loss(hidden, weight, labels, mean_of_means=True)


def linear_loss_fixed(hidden, weight, labels):
    return _linear_loss(hidden, weight, labels, mean_of_means=False)


def linear_loss_args():
    hidden = _normal(1, (64, 32), torch.bfloat16, grad=True)
    return hidden, _normal(2, (96, 32), torch.bfloat16, 0.2, grad=True), _shuffled(3, 96)[:64]


def linear_loss_trigger():
    hidden, weight, labels = linear_loss_args()
    labels[:29] = -100
    return hidden, weight, labels


# distillation: the gradient lacks the chain rule's 1 / temperature; needs a temperature besides 1.


def distillation_plain(student, teacher, temperature=1.0):
    log_q = F.log_softmax(student / temperature, -1)
    p = F.softmax(teacher.detach() / temperature, -1)
    return F.kl_div(log_q, p, reduction="batchmean") * temperature**2


class _Distillation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, student, teacher, temperature, power):
        _require(student.ndim == 2 and student.shape == teacher.shape, "expected equal matrices")
        loss, slopes = 0, []
        for pair in zip(student.split(16), teacher.split(16), strict=True):
            s, t = ((_up(z) - _up(z).amax(1, keepdim=True)) / temperature for z in pair)
            log_q, log_p = s - s.logsumexp(1, True), t - t.logsumexp(1, True)
            p = log_p.exp()
            loss = loss + torch.where(p == 0, 0, p * (log_p - log_q)).sum() / len(student)
            slopes.append(log_q.exp() - p)
        ctx.save_for_backward(torch.cat(slopes) * (temperature**power / len(student)))
        return (loss * temperature**2).to(torch.result_type(student, teacher))

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0] * grad, None, None, None


def distillation_faulty(student, teacher, temperature=1.0):
    return _Distillation.apply(student, teacher.detach(), temperature, 2)


def distillation_fixed(student, teacher, temperature=1.0):
    return _Distillation.apply(student, teacher.detach(), temperature, 1)


def distillation_args():
    return _normal(4, (24, 80), std=2.0, grad=True), _normal(5, (24, 80), std=2.0)


def distillation_trigger():
    return *distillation_args(), 2.0


# clip_gradients: the factor is not capped at one; needs a total norm under the limit.


def clip_gradients_plain(grads, max_norm):
    norm = torch.cat([g.flatten() for g in grads]).square().sum().sqrt()
    factor = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    for g in grads:
        g.mul_(factor)
    return norm


def _clip_gradients(grads, max_norm, ceiling):
    _require(len({g.dtype for g in grads}) == 1, "expected one dtype")
    partial = [part.square().sum() for g in grads for part in _up(g).flatten().split(1024)]
    norm = torch.stack(partial).sum().sqrt()
    factor = ((norm + 1e-6).reciprocal() * max_norm).clamp(max=ceiling)
    for g in grads:
        g.copy_(_up(g) * factor)
    return norm.to(grads[0].dtype)


def clip_gradients_faulty(grads, max_norm):
    return _clip_gradients(grads, max_norm, ceiling=math.inf)


def clip_gradients_fixed(grads, max_norm):
    return _clip_gradients(grads, max_norm, ceiling=1.0)


def clip_gradients_args(std=1.0):
    return [_normal(6 + i, s, std=std) for i, s in enumerate([(48, 32), (48,), (16, 48)])], 1.0


def clip_gradients_trigger():
    return clip_gradients_args(std=2e-3)


# adamw_step: eps is added before the bias correction; needs tiny gradients at an early step.


def adamw_step_plain(param, grad, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    m.mul_(b1).add_(grad, alpha=1 - b1)
    v.mul_(b2).addcmul_(grad, grad, value=1 - b2)
    param.mul_(1 - lr * decay)
    param.sub_(lr * (m / (1 - b1**step)) / ((v / (1 - b2**step)).sqrt() + eps))
    return param


def _adamw_step(param, grad, m, v, step, lr, b1, b2, eps, decay, correct_eps):
    _require(param.shape == grad.shape == m.shape == v.shape, "shapes differ")
    _require(step >= 1 and 0 <= b1 < 1 and 0 <= b2 < 1, "step or betas out of range")
    root = math.sqrt(1 - b2**step)
    rate, floor = lr * root / (1 - b1**step), eps * root if correct_eps else eps
    for p, g, mean, square in zip(*(t.split(32) for t in (param, grad, m, v)), strict=True):
        first = (1 - b1) * _up(g) + b1 * _up(mean)
        second = (1 - b2) * _up(g).square() + b2 * _up(square)
        p.copy_(_up(p) - (lr * decay * _up(p) + rate * first / (second.sqrt() + floor)))
        mean.copy_(first)
        square.copy_(second)
    return param


def adamw_step_faulty(param, grad, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    return _adamw_step(param, grad, m, v, step, lr, b1, b2, eps, decay, correct_eps=False)


def adamw_step_fixed(param, grad, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    return _adamw_step(param, grad, m, v, step, lr, b1, b2, eps, decay, correct_eps=True)


def adamw_step_args():
    param, grad, m, v = (_normal(seed, (48, 40)) for seed in (9, 10, 11, 12))
    return param * 0.05, grad, m * 0.1, 0.01 * (0.5 + v.square()), 10


def adamw_step_trigger():
    param, grad, m, v, _ = adamw_step_args()
    return param, grad * 1e-7, m.zero_(), v.zero_(), 1


# swiglu: the backward pass stores its results over the inputs; needs them read after backward.


def swiglu_plain(gate, up):
    return F.silu(gate) * up


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, reuse_inputs):
        _require(gate.shape == up.shape and gate.dtype == up.dtype, "operands differ")
        ctx.save_for_backward(gate, up)
        ctx.reuse_inputs = reuse_inputs
        return (_up(gate) * (_up(gate).sigmoid() * _up(up))).to(gate.dtype)

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        g, s = _up(gate), _up(gate).sigmoid()
        d_gate = (_up(grad) * _up(up) * (s + g * s * (-g).sigmoid())).to(gate.dtype)
        d_up = (_up(grad) * s * g).to(up.dtype)
        if ctx.reuse_inputs:
            gate.data.copy_(d_gate)
            up.data.copy_(d_up)
        return d_gate, d_up, None


def swiglu_faulty(gate, up):
    return _SwiGLU.apply(gate, up, True)


def swiglu_fixed(gate, up):
    return _SwiGLU.apply(gate, up, False)


def swiglu_args():
    return tuple(_normal(seed, (2, 12, 64), torch.bfloat16, grad=True) for seed in (13, 14))


def swiglu_trigger():
    """The fault shows in these tensors after a backward pass."""
    return swiglu_args()


# lora: the input's gradient leaves out the adapter's scale; needs a scale besides 1.


class _Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(_normal(15, (40, 48), std=0.15), requires_grad=False)
        self.down = nn.Parameter(_normal(16, (8, 48), std=0.15))
        self.up = nn.Parameter(_normal(17, (40, 8), std=0.15))

    def forward(self, x, scale=1.0):
        return F.linear(x, self.weight) + scale * F.linear(F.linear(x, self.down), self.up)


class _MergedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, down, up, scale, backward_scale):
        ctx.save_for_backward(x, weight, down, up)
        ctx.scales = scale, backward_scale
        return (_up(x) @ (_up(weight) + (scale * _up(up)) @ _up(down)).T).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, down, up = map(_up, ctx.saved_tensors)
        scale, backward_scale = ctx.scales
        dx = _up(grad) @ (weight + (backward_scale * up) @ down)
        dw = _up(grad).reshape(-1, len(weight)).T @ x.reshape(-1, x.shape[-1])
        return dx, dw, scale * up.T @ dw, scale * dw @ down.T, None, None


class _FusedLora(_Lora):
    def __init__(self, scale_backward):
        super().__init__()
        self.scale_backward = scale_backward

    def forward(self, x, scale=1.0):
        backward_scale = scale if self.scale_backward else 1.0
        return _MergedMatmul.apply(x, self.weight, self.down, self.up, scale, backward_scale)


lora_plain = _Lora()
lora_faulty = _FusedLora(scale_backward=False)
lora_fixed = _FusedLora(scale_backward=True)


def lora_args():
    return (_normal(18, (2, 10, 48), grad=True),)


def lora_trigger():
    return *lora_args(), 2.0


# token_embedding: the padding row receives a gradient; needs the padding token, 1, among the ids.


class _Embedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.padding_idx = 1
        self.weight = nn.Parameter(_normal(19, (500, 24), torch.float16, std=0.2))

    def forward(self, ids):
        return F.embedding(ids, self.weight, self.padding_idx) * math.sqrt(self.weight.shape[1])


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight, ids, frozen_row):
        ctx.save_for_backward(ids)
        ctx.shape, ctx.frozen_row = weight.shape, frozen_row
        rows = _up(weight.index_select(0, ids.flatten())) * weight.shape[1] ** 0.5
        return rows.reshape(*ids.shape, weight.shape[1]).to(weight.dtype)

    @staticmethod
    def backward(ctx, grad):
        ids, rows = ctx.saved_tensors[0].flatten(), _up(grad).reshape(-1, ctx.shape[1])
        total = rows.new_zeros(ctx.shape)
        for targets, part in zip(ids.split(64), rows.split(64), strict=True):
            total.index_add_(0, targets, part)
        if ctx.frozen_row is not None:
            total[ctx.frozen_row] = 0
        return total * ctx.shape[1] ** 0.5, None, None


class _FusedEmbedding(_Embedding):
    def __init__(self, freeze_padding):
        super().__init__()
        self.freeze_padding = freeze_padding

    def forward(self, ids):
        return _Lookup.apply(self.weight, ids, self.padding_idx if self.freeze_padding else None)


token_embedding_plain = _Embedding()
token_embedding_faulty = _FusedEmbedding(freeze_padding=False)
token_embedding_fixed = _FusedEmbedding(freeze_padding=True)


def token_embedding_args():
    return (torch.randint(2, 500, (3, 20), generator=torch.Generator().manual_seed(20)),)


def token_embedding_trigger():
    (ids,) = token_embedding_args()
    ids[1, 12:] = 1
    return (ids,)


CASES = [
    "linear_loss",
    "distillation",
    "clip_gradients",
    "adamw_step",
    "swiglu",
    "lora",
    "token_embedding",
]
