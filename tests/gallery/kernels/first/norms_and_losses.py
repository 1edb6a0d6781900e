"""Norms, losses and a gated activation, each as a plain, a faulty and a fixed function."""

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable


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


def _tiled_sum(x, tile=128):
    return torch.stack([part.sum(-1) for part in x.split(tile, -1)], -1).sum(-1, keepdim=True)


def _log_softmax(x):
    shifted = x - x.detach().amax(-1, keepdim=True)
    return shifted - _tiled_sum(shifted.exp(), 64).log()


def _kept_labels(labels, rows, classes):
    _need(labels.dtype == torch.int64 and labels.shape == (rows,), "expected one label a row")
    kept = labels != -100
    _need(((labels[kept] >= 0) & (labels[kept] < classes)).all(), "label out of range")
    return kept


# group_norm: the variance is E[x^2] - E[x]^2, which cancels; needs a mean far above the spread.


def group_norm_plain(x, weight, bias, groups=4, eps=1e-5):
    return F.group_norm(x, groups, weight, bias, eps)


def _group_norm(x, weight, bias, groups, eps, one_pass):
    _need(x.ndim >= 2 and x.numel() and x.shape[1] % groups == 0, "bad input shape")
    _need(weight.shape == bias.shape == x.shape[1:2], "expected one weight and bias a channel")
    rows = _up(x).reshape(len(x), groups, -1)
    count = rows.shape[-1]
    mean = _tiled_sum(rows) / count
    centered = rows - mean
    if one_pass:
        variance = (_tiled_sum(rows * rows) / count - mean * mean).clamp(min=0)
    else:
        centered = centered - _tiled_sum(centered) / count
        variance = _tiled_sum(centered * centered) / count
    unit = (centered / (variance + eps).sqrt()).reshape(*x.shape[:2], -1)
    return (unit * _up(weight)[:, None] + _up(bias)[:, None]).reshape(x.shape).to(x.dtype)


def group_norm_faulty(x, weight, bias, groups=4, eps=1e-5):
    return _group_norm(x, weight, bias, groups, eps, one_pass=True)


def group_norm_fixed(x, weight, bias, groups=4, eps=1e-5):
    return _group_norm(x, weight, bias, groups, eps, one_pass=False)


def group_norm_args(mean=0.0):
    return _normal(1, 2, 16, 8, 8, mean=mean), _normal(2, 16), _normal(3, 16), 4


def group_norm_trigger():
    return group_norm_args(mean=3000.0)


# batch_norm: the running statistics are also updated at inference; needs training=False.


def batch_norm_plain(x, running_mean, running_var, weight, bias, training, momentum=0.1):
    return F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum)


def _batch_norm(x, running_mean, running_var, weight, bias, training, momentum, update):
    _need(x.ndim >= 2 and x.numel(), "bad input shape")
    vectors = running_mean, running_var, weight, bias
    _need(all(t.shape == x.shape[1:2] for t in vectors), "expected one value a channel")
    by_channel = _up(x).transpose(0, 1)
    rows = by_channel.reshape(x.shape[1], -1)
    count = rows.shape[1]
    _need(count > 1 or not training, "training needs two values a channel")
    rough = _tiled_sum(rows) / count
    rest = _tiled_sum(rows - rough) / count
    centered = rows - rough - rest
    variance = _tiled_sum(centered.square()) / count
    fresh = rough + rest, variance * (count / max(count - 1, 1))
    if not training:
        centered, variance = rows - _up(running_mean)[:, None], _up(running_var)[:, None]
    out = centered / (variance + 1e-5).sqrt() * _up(weight)[:, None] + _up(bias)[:, None]
    if update:
        for running, value in zip((running_mean, running_var), fresh, strict=True):
            running.copy_((1 - momentum) * _up(running) + momentum * value.detach()[:, 0])
    return out.reshape(by_channel.shape).transpose(0, 1).contiguous().to(x.dtype)


def batch_norm_faulty(x, running_mean, running_var, weight, bias, training, momentum=0.1):
    return _batch_norm(x, running_mean, running_var, weight, bias, training, momentum, True)


def batch_norm_fixed(x, running_mean, running_var, weight, bias, training, momentum=0.1):
    return _batch_norm(x, running_mean, running_var, weight, bias, training, momentum, training)


def batch_norm_args(training=True):
    statistics = _normal(4, 8, std=0.3, grad=False), _normal(5, 8, std=0.3, grad=False).exp()
    return _normal(6, 4, 8, 48), *statistics, _normal(7, 8), _normal(8, 8), training


def batch_norm_trigger():
    return batch_norm_args(training=False)


# add_rms_norm: values are squared before they are widened; needs a float16 value above 256.


def add_rms_norm_plain(x, residual, weight, eps=1e-6):
    total = x + residual
    h = total.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps) * weight).to(x.dtype), total


def _add_rms_norm(x, residual, weight, eps, widen_first):
    _need(x.shape == residual.shape and x.dtype == residual.dtype, "residual must match x")
    total = (_up(x) + _up(residual)).to(x.dtype)
    h = _up(total)
    squares = h * h if widen_first else _up(total * total)
    root = (_tiled_sum(squares, 32) / x.shape[-1] + eps).sqrt()
    return (h / root * _up(weight)).to(x.dtype), total


def add_rms_norm_faulty(x, residual, weight, eps=1e-6):
    return _add_rms_norm(x, residual, weight, eps, widen_first=False)


def add_rms_norm_fixed(x, residual, weight, eps=1e-6):
    return _add_rms_norm(x, residual, weight, eps, widen_first=True)


def add_rms_norm_args(std=1.0):
    x = _normal(9, 2, 8, 128, dtype=torch.float16)
    residual = _normal(10, 2, 8, 128, dtype=torch.float16, std=std)
    return x, residual, _normal(11, 128, dtype=torch.float16, std=0.1, mean=1.0)


def add_rms_norm_trigger():
    return add_rms_norm_args(std=150.0)


# softcap_loss: the backward pass omits the slope of tanh; needs logits not small next to the cap.


def softcap_loss_plain(logits, labels, cap=50.0):
    return F.cross_entropy(cap * torch.tanh(logits.float() / cap), labels, reduction="none")


class _SoftcapLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels, cap, chain):
        _need(logits.ndim == 2, "expected a matrix of logits")
        kept = _kept_labels(labels, *logits.shape)
        squashed = (_up(logits) / cap).tanh()
        log_p = _log_softmax(squashed * cap)
        hit = torch.arange(logits.shape[1]) == labels[:, None]
        ctx.save_for_backward(squashed, log_p, hit, kept)
        ctx.chain, ctx.dtype = chain, logits.dtype
        return torch.where(hit, -log_p, 0).sum(-1).float()

    @staticmethod
    @once_differentiable
    def backward(ctx, upstream):
        squashed, log_p, hit, kept = ctx.saved_tensors
        grad = (log_p.exp() - hit.to(log_p.dtype)) * torch.where(kept, upstream, 0)[:, None]
        if ctx.chain:
            grad = grad * (1 - squashed) * (1 + squashed)
        return grad.to(ctx.dtype), None, None, None


def softcap_loss_faulty(logits, labels, cap=50.0):
    return _SoftcapLoss.apply(logits, labels, cap, False)


def softcap_loss_fixed(logits, labels, cap=50.0):
    return _SoftcapLoss.apply(logits, labels, cap, True)


def softcap_loss_args(std=0.5):
    return _normal(12, 16, 128, dtype=torch.bfloat16, std=std), _integers(13, 0, 128, 16), 50.0


def softcap_loss_trigger():
    return softcap_loss_args(std=25.0)


# distillation_loss: 0 * log(0) is not guarded; needs a target probability of exactly zero.


def distillation_loss_plain(logits, target):
    return F.kl_div(logits.log_softmax(-1), target, reduction="batchmean")


def _distillation_loss(logits, target, guard):
    _need(logits.shape == target.shape and logits.dtype == target.dtype, "target must match")
    p = _up(target)
    log_p = (torch.where(p == 0, 1, p) if guard else p).log()
    per_row = _tiled_sum(p * (log_p - _log_softmax(_up(logits))), 32)
    return (per_row.sum() / len(logits)).to(logits.dtype)


def distillation_loss_faulty(logits, target):
    return _distillation_loss(logits, target, guard=False)


def distillation_loss_fixed(logits, target):
    return _distillation_loss(logits, target, guard=True)


def distillation_loss_args():
    return _normal(14, 8, 96), _normal(15, 8, 96, grad=False).softmax(-1)


def distillation_loss_trigger():
    logits, target = distillation_loss_args()
    target = target * (target > 0.01)
    return logits, target / target.sum(-1, keepdim=True)


# linear_loss: the result is a mean of chunk means; needs chunks with unequal counts of labels.


def linear_loss_plain(hidden, weight, labels):
    return F.cross_entropy(hidden @ weight.t(), labels)


def _linear_loss(hidden, weight, labels, mean_of_means, chunk=32):
    _need(hidden.ndim == weight.ndim == 2, "expected matrices")
    kept, head = _kept_labels(labels, len(hidden), len(weight)), _up(weight).t()
    sums, counts = [], []
    for start in range(0, len(hidden), chunk):
        rows = slice(start, start + chunk)
        log_p = _log_softmax(_up(hidden[rows]) @ head)
        picked = log_p.gather(1, labels[rows, None].clamp(min=0))[:, 0]
        sums.append(torch.where(kept[rows], -picked, 0).sum())
        counts.append(kept[rows].sum())
    sums, counts = torch.stack(sums), torch.stack(counts)
    loss = (sums / counts.clamp(min=1)).mean() if mean_of_means else sums.sum() / counts.sum()
    return loss.to(hidden.dtype)


def linear_loss_faulty(hidden, weight, labels):
    return _linear_loss(hidden, weight, labels, mean_of_means=True)


def linear_loss_fixed(hidden, weight, labels):
    return _linear_loss(hidden, weight, labels, mean_of_means=False)


def linear_loss_args(rows=64):
    return _normal(16, rows, 24), _normal(17, 80, 24, std=0.2), _integers(18, 0, 80, rows)


def linear_loss_trigger():
    return linear_loss_args(rows=35)


# swiglu: gradients are stored row-major into buffers with the input's strides; needs a transpose.


def swiglu_plain(gate, up):
    return F.silu(gate) * up


def _flat_tiles(*tensors, tile=1024):
    return zip(*(_up(t).reshape(-1).split(tile) for t in tensors), strict=True)


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, layout):
        _need(gate.shape == up.shape and gate.dtype == up.dtype, "gate and up must match")
        ctx.save_for_backward(gate, up)
        ctx.layout = layout
        parts = [u * (g.sigmoid() * g) for g, u in _flat_tiles(gate, up)]
        return torch.cat(parts).view(gate.shape).to(gate.dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx, upstream):
        gate, up = ctx.saved_tensors
        grads = [torch.empty_like(t, memory_format=ctx.layout) for t in (gate, up)]
        d_gate, d_up = (t.as_strided((t.numel(),), (1,)).split(1024) for t in grads)
        for i, (g, u, dy) in enumerate(_flat_tiles(gate, up, upstream)):
            s = g.sigmoid()
            d_gate[i].copy_(dy * u * (s + g * s * (-g).sigmoid()))
            d_up[i].copy_(dy * (g * s))
        return *grads, None


def swiglu_faulty(gate, up):
    return _SwiGLU.apply(gate, up, torch.preserve_format)


def swiglu_fixed(gate, up):
    return _SwiGLU.apply(gate, up, torch.contiguous_format)


def swiglu_args():
    return tuple(_normal(seed, 24, 64, dtype=torch.bfloat16) for seed in (19, 20))


def swiglu_trigger():
    return tuple(t.detach().t().requires_grad_() for t in swiglu_args())


CASES = [
    "group_norm",
    "batch_norm",
    "add_rms_norm",
    "softcap_loss",
    "distillation_loss",
    "linear_loss",
    "swiglu",
]
