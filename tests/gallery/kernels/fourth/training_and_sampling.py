"""Losses, routing, optimizers and sampling, modeled on the CPU.

Each name in CASES has a plain function, a faulty kernel, its fixed twin, ordinary arguments and
arguments that trigger the fault.
"""

import math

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


# head_loss: the stored weight gradient is never rescaled; needs an upstream gradient other than 1.


def head_loss_plain(hidden, weight, labels):
    return F.cross_entropy(hidden @ weight.T, labels)


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, labels, rescale_weight):
        _same_dtype(hidden, weight)
        _require(hidden.ndim == weight.ndim == 2 and labels.shape == hidden.shape[:1])
        count = int((labels != -100).sum())
        _require(count > 0)
        w = _up(weight)
        losses, d_hidden, d_weight = [], [], torch.zeros_like(w)
        for rows, targets in zip(_up(hidden).split(32), labels.split(32), strict=True):
            live = (targets != -100)[:, None]
            index = torch.where(live, targets[:, None], 0)
            logits = rows @ w.T
            logits = logits - logits.amax(-1, keepdim=True)
            p = logits.exp()
            total = p.sum(-1, keepdim=True)
            losses.append(torch.where(live, total.log() - logits.gather(1, index), 0).sum())
            d_logits = (p / total - torch.zeros_like(p).scatter(1, index, 1)) * live / count
            d_hidden.append(d_logits @ w)
            d_weight += d_logits.T @ rows
        ctx.save_for_backward(torch.cat(d_hidden), d_weight)
        ctx.rescale_weight = rescale_weight
        return (torch.stack(losses).sum() / count).to(hidden.dtype)

    @staticmethod
    def backward(ctx, d_loss):
        d_hidden, d_weight = ctx.saved_tensors
        d_weight = d_weight * (d_loss if ctx.rescale_weight else 1)
        return (d_hidden * d_loss).to(d_loss.dtype), d_weight.to(d_loss.dtype), None, None


def head_loss_faulty(hidden, weight, labels):
    return _HeadLoss.apply(hidden, weight, labels, False)


def head_loss_fixed(hidden, weight, labels):
    return _HeadLoss.apply(hidden, weight, labels, True)


def head_loss_args(tokens=64):
    return _normal(1, (tokens, 32)), _normal(2, (100, 32), std=0.2), _integers(3, (tokens,), 100)


def head_loss_trigger():
    """Any arguments show the fault once the loss is scaled before the backward pass."""
    return head_loss_args(tokens=40)


# distillation: a zero probability multiplies its own logarithm; needs a teacher logit of -inf.


def distillation_plain(student, teacher, temperature=2.0):
    log_q = F.log_softmax(student / temperature, -1)
    p = F.softmax(teacher.detach() / temperature, -1)
    return F.kl_div(log_q, p, reduction="none").sum(-1) * temperature**2


def _tempered_log_softmax(logits, temperature):
    z = _up(logits) / temperature
    z = z - z.detach().amax(-1, keepdim=True)
    return z - sum(part.exp().sum(-1, keepdim=True) for part in z.split(128, -1)).log()


def _distillation(student, teacher, temperature, guard):
    _same_dtype(student, teacher)
    _require(student.shape == teacher.shape)
    log_q = _tempered_log_softmax(student, temperature)
    log_p = _tempered_log_softmax(teacher.detach(), temperature)
    p = log_p.exp()
    terms = p * ((torch.where(p == 0, 0, log_p) if guard else log_p) - log_q)
    loss = sum(part.sum(-1) for part in terms.split(128, -1))
    return (loss * temperature * temperature).to(student.dtype)


def distillation_faulty(student, teacher, temperature=2.0):
    return _distillation(student, teacher, temperature, guard=False)


def distillation_fixed(student, teacher, temperature=2.0):
    return _distillation(student, teacher, temperature, guard=True)


def distillation_args():
    return _normal(4, (12, 256), std=2.0), _normal(5, (12, 256), std=2.0, grad=False)


def distillation_trigger():
    student, teacher = distillation_args()
    teacher[:, 240:] = -math.inf
    return student, teacher


# expert_mixture: the grid covers twice the average load per expert; needs skewed routing.


def expert_mixture_plain(x, experts, choices, gates):
    outputs = torch.einsum("td,edf->tef", x, experts)
    chosen = outputs[torch.arange(len(x))[:, None], choices]
    return (chosen * gates[..., None]).sum(1)


def _expert_mixture(x, experts, choices, gates, capacity):
    _same_dtype(x, experts, gates)
    _require(choices.ndim == 2 and choices.shape == gates.shape and len(choices) == len(x))
    _require(((choices >= 0) & (choices < len(experts))).all())
    h, flat_gates = _up(x), _up(gates).reshape(-1, 1)
    out = h.new_zeros(len(x), experts.shape[2])
    for expert, weight in enumerate(_up(experts)):
        slots = (choices.reshape(-1) == expert).nonzero()[:capacity, 0]
        tokens = slots // choices.shape[1]
        out = out.index_add(0, tokens, (h[tokens] * flat_gates[slots]) @ weight)
    return out.to(x.dtype)


def expert_mixture_faulty(x, experts, choices, gates):
    capacity = 32 * math.ceil(2 * choices.numel() / len(experts) / 32)
    return _expert_mixture(x, experts, choices, gates, capacity)


def expert_mixture_fixed(x, experts, choices, gates):
    return _expert_mixture(x, experts, choices, gates, choices.numel())


def expert_mixture_args(favor=0.0):
    scores = _normal(6, (64, 8), grad=False)
    scores[:, 3] += favor
    top = scores.topk(2)
    gates = top.values.softmax(-1).bfloat16().requires_grad_()
    experts = _normal(8, (8, 32, 24), torch.bfloat16, 0.2)
    return _normal(7, (64, 32), torch.bfloat16), experts, top.indices, gates


def expert_mixture_trigger():
    return expert_mixture_args(favor=3.0)


# top_k_filter: exactly k logits survive; needs a tie with the k-th largest.


def top_k_filter_plain(logits, k=8):
    threshold = logits.topk(k).values[..., -1:]
    return logits.masked_fill(logits < threshold, -math.inf)


def _merged_top_k(logits, k):
    _require(1 <= k <= logits.shape[-1])
    tops = [part.topk(min(k, part.shape[-1])) for part in logits.detach().split(128, -1)]
    best = torch.cat([top.values for top in tops], -1).topk(k)
    columns = torch.cat([top.indices + 128 * i for i, top in enumerate(tops)], -1)
    return best.values, columns.gather(-1, best.indices)


def top_k_filter_faulty(logits, k=8):
    _, columns = _merged_top_k(logits, k)
    return torch.full_like(logits, -math.inf).scatter(-1, columns, logits.gather(-1, columns))


def top_k_filter_fixed(logits, k=8):
    values, _ = _merged_top_k(logits, k)
    return torch.where(logits < values[..., -1:], -math.inf, logits)


def top_k_filter_args():
    return (_normal(9, (4, 512), std=3.0, grad=False),)


def top_k_filter_trigger():
    return (top_k_filter_args()[0].round(),)


# repetition_penalty: each tile of history penalizes again; needs a token in two tiles of 32.


def repetition_penalty_plain(logits, history, penalty=1.3):
    seen = logits.gather(1, history)
    return logits.scatter(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))


def _repetition_penalty(logits, history, penalty, read_original):
    _require(not logits.requires_grad and penalty > 0)
    original = out = _up(logits)
    for tokens in history.split(32, 1):
        seen = (original if read_original else out).gather(1, tokens)
        out = out.scatter(1, tokens, torch.where(seen < 0, seen * penalty, seen * (1 / penalty)))
    return out.to(logits.dtype)


def repetition_penalty_faulty(logits, history, penalty=1.3):
    return _repetition_penalty(logits, history, penalty, read_original=False)


def repetition_penalty_fixed(logits, history, penalty=1.3):
    return _repetition_penalty(logits, history, penalty, read_original=True)


def repetition_penalty_args(length=20):
    return _normal(10, (3, 300), torch.float16, 3.0, grad=False), _integers(11, (3, length), 300)


def repetition_penalty_trigger():
    return repetition_penalty_args(length=90)


# adamw: eps is added before the bias correction; needs tiny gradients at an early step.


def adamw_plain(param, grad, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.01):
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad**2
    update = (m / (1 - beta1**step)) / ((v / (1 - beta2**step)).sqrt() + eps)
    return param - lr * (update + decay * param), m, v


def _adamw(tensors, step, lr, beta1, beta2, eps, decay, correct_eps):
    _same_dtype(*tensors)
    _require(all(t.shape == tensors[0].shape for t in tensors))
    _require(step >= 1 and 0 <= beta1 < 1 and 0 <= beta2 < 1)
    root = math.sqrt(1 - beta2**step)
    rate, floor = lr * root / (1 - beta1**step), eps * root if correct_eps else eps
    tiles = []
    for p, g, m, v in zip(*(_up(t).reshape(-1).split(4096) for t in tensors), strict=True):
        m, v = (m * beta1).add(g, alpha=1 - beta1), (v * beta2).addcmul(g, g, value=1 - beta2)
        tiles.append(((p * (1 - lr * decay)).addcdiv(m, v.sqrt() + floor, value=-rate), m, v))
    results = (torch.cat(parts) for parts in zip(*tiles, strict=True))
    return tuple(t.reshape(tensors[0].shape).to(tensors[0].dtype) for t in results)


def adamw_faulty(param, grad, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.01):
    return _adamw((param, grad, m, v), step, lr, beta1, beta2, eps, decay, correct_eps=False)


def adamw_fixed(param, grad, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.01):
    return _adamw((param, grad, m, v), step, lr, beta1, beta2, eps, decay, correct_eps=True)


def adamw_args():
    param, grad, m, v = (_normal(seed, (24, 40), grad=False) for seed in (12, 13, 14, 15))
    return param, grad, 0.3 * m, 0.1 + 0.2 * v.square(), 200


def adamw_trigger():
    param, grad, m, v, _ = adamw_args()
    return 0.02 * param, 1e-7 * grad, torch.zeros_like(m), torch.zeros_like(v), 1


# embedding_mean: a padding index of 0 is taken for none; needs that index and padded bags.


def embedding_mean_plain(table, tokens, padding_idx=None):
    return F.embedding_bag(tokens, table, mode="mean", padding_idx=padding_idx)


def _embedding_mean(table, tokens, padding_idx):
    _require(table.ndim == tokens.ndim == 2 and (tokens >= 0).all())
    skipped = -1 if padding_idx is None else range(len(table))[padding_idx]
    rows, total, count = _up(table), 0, 0
    for part in tokens.split(32, 1):
        live = (part != skipped)[..., None]
        total = total + torch.where(live, rows[part], 0).sum(1)
        count = count + live.sum(1)
    return (total / count.clamp(min=1)).to(table.dtype)


def embedding_mean_faulty(table, tokens, padding_idx=None):
    return _embedding_mean(table, tokens, padding_idx or None)


def embedding_mean_fixed(table, tokens, padding_idx=None):
    return _embedding_mean(table, tokens, padding_idx)


def embedding_mean_args(padding_idx=49):
    tokens = _integers(17, (6, 40), 50)
    tokens[::2, 25:] = padding_idx
    return _normal(16, (50, 24)), tokens, padding_idx


def embedding_mean_trigger():
    return embedding_mean_args(padding_idx=0)


# clip_by_norm: values are squared before widening; needs a float16 value above 256.


def clip_by_norm_plain(grad, max_norm=1.0):
    norm = grad.float().norm()
    return (grad.float() * (max_norm / (norm + 1e-6)).clamp(max=1)).to(grad.dtype), norm


def _clip_by_norm(grad, max_norm, square):
    _require(not grad.requires_grad)
    norm = torch.stack([square(part).sum() for part in grad.reshape(-1).split(1024)]).sum().sqrt()
    factor = torch.where(norm + 1e-6 <= max_norm, 1, max_norm / (norm + 1e-6))
    return (grad.float() * factor).to(grad.dtype), norm


def clip_by_norm_faulty(grad, max_norm=1.0):
    return _clip_by_norm(grad, max_norm, lambda part: (part * part).float())


def clip_by_norm_fixed(grad, max_norm=1.0):
    return _clip_by_norm(grad, max_norm, lambda part: part.float().square())


def clip_by_norm_args(std=1.0):
    return (_normal(18, (48, 64), torch.float16, std, grad=False),)


def clip_by_norm_trigger():
    return clip_by_norm_args(std=128.0)


CASES = [
    "head_loss",
    "distillation",
    "expert_mixture",
    "top_k_filter",
    "repetition_penalty",
    "adamw",
    "embedding_mean",
    "clip_by_norm",
]
