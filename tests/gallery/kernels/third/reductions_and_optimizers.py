"""Scatter and segment reductions, scans and optimizer steps.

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


# scatter_max: every tied maximum receives the whole gradient; needs a tie within a group.


def scatter_max_plain(source, index, size):
    out = source.new_full((size, source.shape[1]), -math.inf)
    out = out.scatter_reduce(0, index[:, None].expand_as(source), source, "amax")
    return out.masked_fill(out.isneginf(), 0)


class _ScatterMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, source, index, size, share_ties):
        _require(source.ndim == 2 and index.shape == source.shape[:1], "expected one index per row")
        peak = source.new_full((size, source.shape[1]), -math.inf)
        for rows, where in zip(source.split(64), index.split(64), strict=True):
            peak.scatter_reduce_(0, where[:, None].expand_as(rows), rows, "amax")
        ctx.save_for_backward(index, (source == peak[index]) & ~source.isneginf())
        ctx.share_ties = share_ties
        return torch.where(peak.isneginf(), 0, peak)

    @staticmethod
    def backward(ctx, dy):
        index, winner = ctx.saved_tensors
        dy = _up(dy)
        if ctx.share_ties:
            dy = dy * torch.zeros_like(dy).index_add(0, index, winner.to(dy.dtype)).reciprocal()
        return torch.where(winner, dy[index], 0), None, None, None


def scatter_max_faulty(source, index, size):
    return _ScatterMax.apply(source, index, size, False)


def scatter_max_fixed(source, index, size):
    return _ScatterMax.apply(source, index, size, True)


def scatter_max_args():
    return _normal(1, 96, 16), _integers(2, 0, 12, 96), 12


def scatter_max_trigger():
    source, index, size = scatter_max_args()
    return source.detach().round().requires_grad_(), index, size


# segment_mean: boundaries are flagged instead of counted; needs an empty segment before the last.


def segment_mean_plain(values, lengths):
    parts = values.split(lengths.tolist())
    return torch.stack([part.mean(0) if len(part) else part.sum(0) for part in parts])


def _segment_mean(values, lengths, count_boundaries):
    _require(values.ndim == 2 and lengths.sum() == len(values), "the lengths must cover the rows")
    marks = torch.bincount(lengths.cumsum(0), minlength=len(values))[: len(values)]
    owner = (marks if count_boundaries else marks.clamp(max=1)).cumsum(0)
    total = _up(values).new_zeros(len(lengths), values.shape[1])
    for rows, where in zip(_up(values).split(64), owner.split(64), strict=True):
        total = total + torch.zeros_like(total).index_add(0, where, rows)
    return (total * lengths.clamp(min=1).to(total.dtype).reciprocal()[:, None]).to(values.dtype)


def segment_mean_faulty(values, lengths):
    return _segment_mean(values, lengths, count_boundaries=False)


def segment_mean_fixed(values, lengths):
    return _segment_mean(values, lengths, count_boundaries=True)


def segment_mean_args():
    return _normal(3, 64, 16, dtype=torch.float16), torch.tensor([9, 14, 5, 20, 4, 12])


def segment_mean_trigger():
    return segment_mean_args()[0], torch.tensor([9, 0, 19, 20, 4, 12])


# bag_mean: padding is left out of the sum but not of the count; needs the padding index in a bag.


def bag_mean_plain(ids, table, padding_idx=0):
    return F.embedding_bag(ids, table, mode="mean", padding_idx=padding_idx)


def _bag_mean(ids, table, padding_idx, count_padding):
    _require(ids.ndim == 2, "expected one bag per row")
    real = ids != (-1 if padding_idx is None else padding_idx % len(table))
    total, wide = 0, _up(table)
    for part, keep in zip(ids.split(16, 1), real.split(16, 1), strict=True):
        total = total + torch.where(keep[..., None], F.embedding(part, wide), 0).sum(1)
    count = (real | count_padding).sum(1, keepdim=True).clamp(min=1)
    return (total * count.to(wide.dtype).reciprocal()).to(table.dtype)


def bag_mean_faulty(ids, table, padding_idx=0):
    return _bag_mean(ids, table, padding_idx, count_padding=True)


def bag_mean_fixed(ids, table, padding_idx=0):
    return _bag_mean(ids, table, padding_idx, count_padding=False)


def bag_mean_args():
    return _integers(4, 1, 200, 8, 20), _normal(5, 200, 16)


def bag_mean_trigger():
    ids, table = bag_mean_args()
    ids[::2, 8:] = 0
    return ids, table


# cumprod: backward divides by the input and gives zero where it cannot; needs an exact zero.


def cumprod_plain(x, dim=-1):
    return x.cumprod(dim)


def _absorbing_product(a, b):
    return torch.where((a == 0) | (b == 0), 0, a * b)


class _Cumprod(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, divide):
        _require(x.is_floating_point(), "expected a floating-point tensor")
        tiles, carry = [], 1
        for tile in x.double().split(16, -1):
            tiles.append(tile.cumprod(-1) * carry)
            carry = tiles[-1][..., -1:]
        y = torch.cat(tiles, -1)
        ctx.save_for_backward(x, y)
        ctx.divide = divide
        return y.to(x.dtype, copy=True)

    @staticmethod
    def backward(ctx, dy):
        x, y = ctx.saved_tensors
        if ctx.divide:
            return torch.where(x == 0, 0, (dy * y).flip(-1).cumsum(-1).flip(-1) / x), None
        total, link, reach = dy.double(), F.pad(x.double()[..., 1:], (0, 1)), 1
        while reach < x.shape[-1]:
            total = total + _absorbing_product(link, F.pad(total[..., reach:], (0, reach)))
            link = _absorbing_product(link, F.pad(link[..., reach:], (0, reach)))
            reach *= 2
        return _absorbing_product(F.pad(y[..., :-1], (1, 0), value=1), total), None


def cumprod_faulty(x, dim=-1):
    return _Cumprod.apply(x.movedim(dim, -1), True).movedim(-1, dim)


def cumprod_fixed(x, dim=-1):
    return _Cumprod.apply(x.movedim(dim, -1), False).movedim(-1, dim)


def cumprod_args():
    return (_normal(6, 8, 48, mean=0.95, std=0.05),)


def cumprod_trigger():
    return (cumprod_args()[0].detach().index_fill(1, torch.tensor([5]), 0).requires_grad_(),)


# discounted_returns: the carry ignores a tile's last flag; needs an episode that ends there.


def discounted_returns_plain(rewards, done, gamma=0.99):
    future, returns = torch.zeros_like(rewards[:, 0]), []
    for t in reversed(range(rewards.shape[1])):
        future = rewards[:, t] + gamma * future * ~done[:, t]
        returns.append(future)
    return torch.stack(returns[::-1], 1)


def _discounted_returns(rewards, done, gamma, read_last_flag):
    _require(rewards.ndim == 2 and rewards.shape == done.shape, "expected two equal matrices")
    _require(rewards.is_floating_point() and done.dtype == torch.bool, "expected floats and flags")
    tiles, carry = [], _up(rewards).new_zeros(len(rewards), 1)
    pairs = zip(_up(rewards).split(32, 1), done.split(32, 1), strict=True)
    for tile, flags in reversed(list(pairs)):
        episode = F.pad(flags.cumsum(1), (1, 0))
        if not read_last_flag:
            episode[:, -1] = episode[:, -2]
        step = torch.arange(tile.shape[1] + 1, dtype=torch.float64)
        lag = step - step[:-1, None]
        linked = (episode[:, :-1, None] == episode[:, None]) & (lag >= 0)
        discount = (gamma ** lag.clamp(min=0)).to(tile.dtype)
        terms = torch.cat([tile, carry], 1)[:, None] * discount
        tiles.append(torch.where(linked, terms, 0).sum(-1))
        carry = tiles[-1][:, :1]
    return torch.cat(tiles[::-1], 1).to(rewards.dtype)


def discounted_returns_faulty(rewards, done, gamma=0.99):
    return _discounted_returns(rewards, done, gamma, read_last_flag=False)


def discounted_returns_fixed(rewards, done, gamma=0.99):
    return _discounted_returns(rewards, done, gamma, read_last_flag=True)


def discounted_returns_args(ends=(11, 40, 25, 52)):
    return _normal(8, 4, 64, grad=False), F.one_hot(torch.tensor(ends), 64).bool()


def discounted_returns_trigger():
    return discounted_returns_args(ends=(11, 31, 25, 31))


# adam_step: decay shrinks the parameter instead of joining the gradient; needs nonzero decay.


def adam_step_plain(param, grad, m, v, step, lr=1e-2, betas=(0.9, 0.999), eps=1e-8, decay=0.0):
    grad = grad + decay * param
    m = betas[0] * m + (1 - betas[0]) * grad
    v = betas[1] * v + (1 - betas[1]) * grad**2
    m_hat, v_hat = m / (1 - betas[0] ** step), v / (1 - betas[1] ** step)
    return param - lr * m_hat / (v_hat.sqrt() + eps), m, v


def _check_state(param, *others):
    _require(param.is_floating_point(), "expected a floating-point parameter")
    same = all(t.shape == param.shape and t.dtype == param.dtype for t in others)
    _require(same, "the gradient and state must match the parameter")


def _adam_step(param, grad, m, v, step, lr, betas, eps, coupled, decoupled):
    _check_state(param, grad, m, v)
    p, g = _up(param), _up(grad).add(_up(param), alpha=coupled)
    m, v = _up(m).lerp(g, 1 - betas[0]), (_up(v) * betas[1]).addcmul(g, g, value=1 - betas[1])
    root = math.sqrt(1 - betas[1] ** step)
    rate = lr * root / (1 - betas[0] ** step)
    p = p * (1 - lr * decoupled) - rate * m * (v.sqrt() + eps * root).reciprocal()
    return tuple(t.to(param.dtype) for t in (p, m, v))


def adam_step_faulty(param, grad, m, v, step, lr=1e-2, betas=(0.9, 0.999), eps=1e-8, decay=0.0):
    return _adam_step(param, grad, m, v, step, lr, betas, eps, coupled=0.0, decoupled=decay)


def adam_step_fixed(param, grad, m, v, step, lr=1e-2, betas=(0.9, 0.999), eps=1e-8, decay=0.0):
    return _adam_step(param, grad, m, v, step, lr, betas, eps, coupled=decay, decoupled=0.0)


def _optimizer_tensors(seed, count):
    return [_normal(seed + i, 24, 32, std=0.1, grad=False) for i in range(count)]


def adam_step_args():
    param, grad, m, v = _optimizer_tensors(9, 4)
    return param, grad, m, v.square() + 1e-3, 10


def adam_step_trigger():
    return *adam_step_args(), 1e-2, (0.9, 0.999), 1e-8, 0.1


# lars_step: the trust ratio has no fallback for a zero norm; needs a parameter of all zeros.


def lars_step_plain(param, grad, velocity, lr=0.5, momentum=0.9, trust=0.02):
    p_norm, g_norm = param.norm(), grad.norm()
    ratio = torch.where((p_norm > 0) & (g_norm > 0), trust * p_norm / g_norm, 1.0)
    velocity = momentum * velocity + ratio * grad
    return param - lr * velocity, velocity


def _lars_step(param, grad, velocity, lr, momentum, trust, guard_param):
    def norm(t):
        return (
            torch.stack([tile.square().sum() for tile in _up(t).flatten().split(512)]).sum().sqrt()
        )

    _check_state(param, grad, velocity)
    p_norm, g_norm = norm(param), norm(grad)
    usable = g_norm > 0 and (p_norm > 0 or not guard_param)
    ratio = p_norm * g_norm.reciprocal() * trust if usable else 1.0
    velocity = (_up(grad) * ratio).add(_up(velocity), alpha=momentum)
    return _up(param).add(velocity, alpha=-lr).to(param.dtype), velocity.to(param.dtype)


def lars_step_faulty(param, grad, velocity, lr=0.5, momentum=0.9, trust=0.02):
    return _lars_step(param, grad, velocity, lr, momentum, trust, guard_param=False)


def lars_step_fixed(param, grad, velocity, lr=0.5, momentum=0.9, trust=0.02):
    return _lars_step(param, grad, velocity, lr, momentum, trust, guard_param=True)


def lars_step_args():
    return tuple(_optimizer_tensors(13, 3))


def lars_step_trigger():
    param, grad, velocity = lars_step_args()
    return param.zero_(), grad, velocity


# sgd_in_place: momentum is written to a flattened copy; needs a buffer that is not contiguous.


def sgd_in_place_plain(param, grad, buffer, lr=0.1, momentum=0.9, nesterov=False):
    buffer.mul_(momentum).add_(grad)
    param.sub_(lr * (grad + momentum * buffer if nesterov else buffer))
    return param


def _sgd_in_place(param, grad, buffer, lr, momentum, nesterov, write_back):
    _check_state(param, grad, buffer)
    owners = {t.untyped_storage().data_ptr() for t in (param, grad, buffer)}
    _require(len(owners) == 3, "the tensors must not share memory")
    flat, g = buffer.reshape(-1), _up(grad).reshape(-1)
    velocity = g.add(_up(flat), alpha=momentum)
    if write_back:
        buffer.copy_(velocity.view(buffer.shape))
    else:
        flat.copy_(velocity)
    update = g.add(velocity, alpha=momentum) if nesterov else velocity
    return param.copy_(_up(param).add(update.view(param.shape), alpha=-lr))


def sgd_in_place_faulty(param, grad, buffer, lr=0.1, momentum=0.9, nesterov=False):
    return _sgd_in_place(param, grad, buffer, lr, momentum, nesterov, write_back=False)


def sgd_in_place_fixed(param, grad, buffer, lr=0.1, momentum=0.9, nesterov=False):
    return _sgd_in_place(param, grad, buffer, lr, momentum, nesterov, write_back=True)


def sgd_in_place_args():
    return tuple(t.bfloat16() for t in _optimizer_tensors(16, 3))


def sgd_in_place_trigger():
    return tuple(t.T for t in sgd_in_place_args())


CASES = [
    "scatter_max",
    "segment_mean",
    "bag_mean",
    "cumprod",
    "discounted_returns",
    "adam_step",
    "lars_step",
    "sgd_in_place",
]
