"""In-place optimizers, embeddings and routing, each as a plain, a faulty and a fixed function."""

import math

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


def _need_indices(ids, count):
    _need(ids.dtype in (torch.int32, torch.int64), "expected integer indices")
    _need(((ids >= 0) & (ids < count)).all(), "index out of range")


def _load_tiles(*tensors, tile=512):
    first = tensors[0]
    _need(all(t.shape == first.shape and t.dtype == first.dtype for t in tensors), "mismatch")
    storages = {t.untyped_storage().data_ptr() for t in tensors}
    _need(len(storages) == len(tensors), "tensors must not share storage")
    return zip(*(_up(t).reshape(-1).split(tile) for t in tensors), strict=True)


def _store(target, tiles):
    target.copy_(torch.cat(tiles).view(target.shape))


# adamw: the new parameter is stored through reshape, which may copy; needs a strided parameter.


def adamw_plain(param, grad, mean, square, step, lr=1e-2, decay=0.01, eps=1e-8):
    mean.mul_(0.9).add_(grad, alpha=0.1)
    square.mul_(0.999).addcmul_(grad, grad, value=0.001)
    denominator = (square / (1 - 0.999**step)).sqrt() + eps
    param.mul_(1 - lr * decay).sub_(lr * (mean / (1 - 0.9**step)) / denominator)


def _adamw(param, grad, mean, square, step, lr, decay, eps, flatten):
    _need(step >= 1, "steps count from one")
    rate, root = lr / (1 - 0.9**step), math.sqrt(1 - 0.999**step)
    params, means, squares = [], [], []
    for p, g, m, v in _load_tiles(param, grad, mean, square):
        means.append(0.9 * m + 0.1 * g)
        squares.append(0.999 * v + 0.001 * g * g)
        params.append(p - (lr * decay * p + rate * means[-1] / (squares[-1].sqrt() / root + eps)))
    _store(param.reshape(-1) if flatten else param, params)
    _store(mean, means)
    _store(square, squares)


def adamw_faulty(param, grad, mean, square, step, lr=1e-2, decay=0.01, eps=1e-8):
    _adamw(param, grad, mean, square, step, lr, decay, eps, flatten=True)


def adamw_fixed(param, grad, mean, square, step, lr=1e-2, decay=0.01, eps=1e-8):
    _adamw(param, grad, mean, square, step, lr, decay, eps, flatten=False)


def adamw_args():
    param, grad, mean, root = (_normal(1 + i, 24, 48, std=0.1, grad=False) for i in range(4))
    return param, grad, mean, root.square() + 1e-3, 100, 1e-2


def adamw_trigger():
    param, *rest = adamw_args()
    return param.t().contiguous().t(), *rest


# momentum_sgd: weight decay is added into the caller's gradient; needs a nonzero decay.


def momentum_sgd_plain(param, grad, velocity, lr, momentum, decay, nesterov):
    grad = grad + decay * param
    velocity.mul_(momentum).add_(grad)
    return param.sub_(lr * (grad + momentum * velocity if nesterov else velocity))


def _momentum_sgd(param, grad, velocity, lr, momentum, decay, nesterov, spill):
    params, grads, velocities = [], [], []
    for p, g, v in _load_tiles(param, grad, velocity):
        grads.append(g + decay * p)
        velocities.append(momentum * v + grads[-1])
        if nesterov:
            params.append(p - (lr * grads[-1] + lr * momentum * velocities[-1]))
        else:
            params.append(p - lr * velocities[-1])
    if spill and decay:
        _store(grad, grads)
    _store(velocity, velocities)
    _store(param, params)
    return param


def momentum_sgd_faulty(param, grad, velocity, lr, momentum, decay, nesterov):
    return _momentum_sgd(param, grad, velocity, lr, momentum, decay, nesterov, spill=True)


def momentum_sgd_fixed(param, grad, velocity, lr, momentum, decay, nesterov):
    return _momentum_sgd(param, grad, velocity, lr, momentum, decay, nesterov, spill=False)


def momentum_sgd_args(decay=0.0):
    tensors = (_normal(5 + i, 1200, dtype=torch.bfloat16, grad=False) for i in range(3))
    return *tensors, 0.1, 0.9, decay, True


def momentum_sgd_trigger():
    return momentum_sgd_args(decay=0.2)


# scaled_embedding: the padding row receives a gradient; needs the padding index among the ids.


def scaled_embedding_plain(ids, table, padding_index):
    return F.embedding(ids, table, padding_index) * math.sqrt(table.shape[1])


class _ScaledEmbedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, ids, table, padding_index, skip_padding):
        count, width = table.shape
        _need_indices(ids, count)
        _need(-count <= padding_index < count, "padding index out of range")
        ctx.save_for_backward(ids)
        ctx.shape, ctx.skipped = table.shape, padding_index % count if skip_padding else -1
        rows = torch.cat([_up(table[part]) for part in ids.reshape(-1).split(32)])
        return (rows.view(*ids.shape, width) * width**0.5).to(table.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, upstream):
        ids, width = ctx.saved_tensors[0].reshape(-1), ctx.shape[1]
        rows = _up(upstream).reshape(len(ids), width)
        grad = rows.new_zeros(ctx.shape)
        for part, values in zip(ids.split(32), rows.split(32), strict=True):
            live = part != ctx.skipped
            grad.index_add_(0, part[live], values[live])
        return None, (grad * width**0.5).to(upstream.dtype), None, None


def scaled_embedding_faulty(ids, table, padding_index):
    return _ScaledEmbedding.apply(ids, table, padding_index, False)


def scaled_embedding_fixed(ids, table, padding_index):
    return _ScaledEmbedding.apply(ids, table, padding_index, True)


def scaled_embedding_args():
    return _integers(8, 1, 200, 4, 16), _normal(9, 200, 24, dtype=torch.bfloat16), 0


def scaled_embedding_trigger():
    ids, table, padding_index = scaled_embedding_args()
    ids[1:, 12:] = padding_index
    return ids, table, padding_index


# embedding_bag: bag starts are marked, not counted, so later bags shift; needs an empty bag.


def embedding_bag_plain(ids, offsets, table):
    bags = F.embedding(ids, table).tensor_split(offsets.tolist())[1:]
    return torch.stack([rows.sum(0) / max(len(rows), 1) for rows in bags])


def _embedding_bag(ids, offsets, table, count_starts, tile=32):
    _need(ids.ndim == offsets.ndim == 1 and table.ndim == 2 and len(offsets), "bad shapes")
    _need_indices(ids, len(table))
    _need_indices(offsets, len(ids) + 1)
    _need(offsets[0] == 0 and (offsets.diff() >= 0).all(), "offsets must rise from zero")
    marks = torch.bincount(offsets, minlength=len(ids) + 1)[:-1]
    bags = (marks if count_starts else marks.clamp(max=1)).cumsum(0) - 1
    share, rows = torch.bincount(bags, minlength=len(offsets))[bags, None], _up(table)
    out = rows.new_zeros(len(offsets), table.shape[1])
    for part, bag, size in zip(ids.split(tile), bags.split(tile), share.split(tile), strict=True):
        out = out + torch.zeros_like(out).index_add(0, bag, rows[part] / size)
    return out.to(table.dtype)


def embedding_bag_faulty(ids, offsets, table):
    return _embedding_bag(ids, offsets, table, count_starts=False)


def embedding_bag_fixed(ids, offsets, table):
    return _embedding_bag(ids, offsets, table, count_starts=True)


def embedding_bag_args(offsets=(0, 7, 19, 24, 40, 53)):
    return _integers(10, 0, 100, 64), torch.tensor(offsets), _normal(11, 100, 16)


def embedding_bag_trigger():
    return embedding_bag_args(offsets=(0, 7, 7, 24, 40, 53))


# top_k_router: each round retires every expert equal to the winner; needs a tie in the top k.


def top_k_router_plain(logits, k):
    values, experts = logits.sort(dim=-1, descending=True, stable=True)
    return values[..., :k].softmax(-1), experts[..., :k]


def _top_k_router(logits, k, retire_by_value):
    count, scores = logits.shape[-1], _up(logits).detach()
    _need(1 <= k <= count and not scores.isnan().any(), "bad k or NaN logits")
    lane, free, winners = torch.arange(count), torch.ones_like(scores, dtype=torch.bool), []
    for _ in range(k):
        best = free & (scores == scores.masked_fill(~free, -math.inf).amax(-1, keepdim=True))
        winners.append(torch.where(best, lane, count - 1).amin(-1, keepdim=True))
        free = free & ~(best if retire_by_value else lane == winners[-1])
    experts = torch.cat(winners, -1)
    picked = _up(logits).gather(-1, experts)
    weights = (picked - picked.detach()[..., :1]).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(logits.dtype), experts


def top_k_router_faulty(logits, k):
    return _top_k_router(logits, k, retire_by_value=True)


def top_k_router_fixed(logits, k):
    return _top_k_router(logits, k, retire_by_value=False)


def top_k_router_args():
    return _normal(12, 32, 16), 2


def top_k_router_trigger():
    logits, k = top_k_router_args()
    return logits.detach().round().requires_grad_(), k


# expert_matmul: the grid covers twice the average load and drops the rest; needs skewed routing.


def expert_matmul_plain(x, experts, gates, weights):
    return torch.einsum("ti,tio->to", x, weights[experts]) * gates[:, None]


def _expert_matmul(x, experts, gates, weights, capped, tile=16):
    _need(x.ndim == 2 and weights.ndim == 3 and x.numel(), "bad input shape")
    _need(experts.shape == gates.shape == (len(x),), "expected one expert and gate a token")
    _need(x.dtype == gates.dtype == weights.dtype, "dtypes must match")
    _need_indices(experts, len(weights))
    capacity = tile * math.ceil(2 * len(x) / len(weights) / tile) if capped else len(x)
    rows, matrices, tokens, products = _up(x), _up(weights), [], []
    for expert in experts.unique().tolist():
        tokens.append((experts == expert).nonzero()[:capacity, 0])
        products.append(_up(gates)[tokens[-1], None] * rows[tokens[-1]] @ matrices[expert])
    out = rows.new_zeros(len(x), weights.shape[2])
    return out.index_copy(0, torch.cat(tokens), torch.cat(products)).to(x.dtype)


def expert_matmul_faulty(x, experts, gates, weights):
    return _expert_matmul(x, experts, gates, weights, capped=True)


def expert_matmul_fixed(x, experts, gates, weights):
    return _expert_matmul(x, experts, gates, weights, capped=False)


def expert_matmul_args():
    x = _normal(13, 64, 32, dtype=torch.float16)
    gates = _normal(14, 64, dtype=torch.float16, grad=False).sigmoid().requires_grad_()
    weights = _normal(15, 4, 32, 24, dtype=torch.float16, std=0.2)
    return x, _integers(16, 0, 4, 64), gates, weights


def expert_matmul_trigger():
    x, experts, gates, weights = expert_matmul_args()
    experts[:44] = 2
    return x, experts, gates, weights


# greedy_token: tile winners are kept in a float16 scratch buffer; needs an index above 2048.


def greedy_token_plain(logits):
    tokens = logits.argmax(-1)
    return tokens, logits.float().log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


def _greedy_token(logits, scratch, tile=128):
    _need(logits.ndim and logits.numel(), "empty input")
    padding = (0, -logits.shape[-1] % tile)
    tiles = F.pad(_up(logits), padding, value=-math.inf).unflatten(-1, (-1, tile))
    peaks, lanes = tiles.max(-1)
    winners = (lanes + tile * torch.arange(tiles.shape[-2])).to(scratch)
    peak, best = peaks.max(-1, keepdim=True)
    total = (tiles - peak[..., None]).exp().sum(-1).sum(-1)
    return winners.gather(-1, best)[..., 0].long(), -total.log().float()


def greedy_token_faulty(logits):
    return _greedy_token(logits, scratch=logits.dtype)


def greedy_token_fixed(logits):
    return _greedy_token(logits, scratch=torch.int64)


def greedy_token_args(vocabulary=512):
    return (_normal(17, 8, vocabulary, dtype=torch.float16, std=2.0, grad=False),)


def greedy_token_trigger():
    return greedy_token_args(vocabulary=12000)


CASES = [
    "adamw",
    "momentum_sgd",
    "scaled_embedding",
    "embedding_bag",
    "top_k_router",
    "expert_matmul",
    "greedy_token",
]
