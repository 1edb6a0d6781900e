"""Update and routing kernels, each with a faulty and a repaired twin (model-labelled)."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from tests.gallery.kernels.helpers import draw, need, upcast

CASES = (
    "adamw_step",
    "momentum_step",
    "lars_step",
    "clip_gradients",
    "unscale_gradients",
    "sparse_adagrad",
    "conv_state_update",
    "cache_write",
    "top_k_router",
    "expert_linear",
    "expert_slots",
)


# Fault: one launch uses the first tensor's step count for all; needs states of different ages.
def adamw_step_plain(params, grads, states, lr=0.01, decay=0.1):
    for p, g, s in zip(params, grads, states, strict=False):
        s["step"] += 1
        s["m"].mul_(0.9).add_(g, alpha=0.1)
        s["v"].mul_(0.999).add_(g * g, alpha=0.001)
        m, v = s["m"] / (1 - 0.9 ** s["step"]), s["v"] / (1 - 0.999 ** s["step"])
        p.mul_(1 - lr * decay).sub_(lr * m / (v.sqrt() + 1e-8))
    return params


def _adamw(fault, params, grads, states, lr=0.01, decay=0.1):
    for p, g, s in zip(params, map(upcast, grads), states, strict=False):
        s["step"] += 1
        step = (states[0] if fault else s)["step"]
        m, v = 0.9 * upcast(s["m"]) + 0.1 * g, 0.999 * upcast(s["v"]) + 0.001 * g * g
        root = math.sqrt(1 - 0.999**step)
        move = m * (v.sqrt() + 1e-8 * root).reciprocal() * (lr * root / (1 - 0.9**step))
        for target, value in (p, upcast(p) * (1 - lr * decay) - move), (s["m"], m), (s["v"], v):
            target.copy_(value)
    return params


adamw_step_faulty = partial(_adamw, True)
adamw_step_fixed = partial(_adamw, False)


def adamw_step_args(steps=(3, 3)):
    p, g, m, v = (draw(301 + i, torch.float32, (8, 16), (16,), grad=False) for i in range(4))
    return (
        p,
        g,
        [
            {"step": n, "m": a * 0.2, "v": b * b * 0.01}
            for n, a, b in zip(steps, m, v, strict=False)
        ],
    )


def adamw_step_trigger():
    return adamw_step_args((2000, 3))


# Fault: the first step damps the new buffer; needs an empty state and nonzero dampening.
def momentum_step_plain(param, grad, state, lr=0.1, momentum=0.9, dampening=0.1):
    if "buffer" in state:
        state["buffer"].mul_(momentum).add_(grad, alpha=1 - dampening)
    else:
        state["buffer"] = grad.clone()
    return param.sub_(lr * state["buffer"])


def _momentum(fault, param, grad, state, lr=0.1, momentum=0.9, dampening=0.1):
    gain = 1 - dampening if fault or "buffer" in state else 1
    buffer = state.setdefault("buffer", torch.zeros_like(grad))
    velocity = momentum * upcast(buffer) + gain * upcast(grad)
    buffer.copy_(velocity)
    return param.copy_(upcast(param) - lr * velocity)


momentum_step_faulty = partial(_momentum, True)
momentum_step_fixed = partial(_momentum, False)


def momentum_step_args():
    param, grad, buffer = draw(305, torch.bfloat16, *[(12, 20)] * 3, grad=False)
    return param, grad, {"buffer": buffer}


def momentum_step_trigger():
    return *momentum_step_args()[:2], {}


def _norm(tensors, widen=upcast):
    tiles = (widen(tile) for t in tensors for tile in t.reshape(-1).split(256))
    return torch.stack([upcast(tile * tile).sum() for tile in tiles]).sum().sqrt()


# Fault: the trust ratio is guarded against a zero gradient only, so zero weights never move.
def lars_step_plain(params, grads, velocities, lr=0.1):
    for p, g, v in zip(params, grads, velocities, strict=False):
        trust = p.norm() / g.norm() if p.norm() > 0 and g.norm() > 0 else 1.0
        p.sub_(lr * v.mul_(0.9).add_(trust * g))
    return params


def _lars(fault, params, grads, velocities, lr=0.1):
    for p, g, v in zip(params, grads, velocities, strict=False):
        size, push = _norm([p]), _norm([g])
        trust = size * push.reciprocal() if push > 0 and (fault or size > 0) else 1.0
        velocity = 0.9 * upcast(v) + trust * upcast(g)
        v.copy_(velocity)
        p.copy_(upcast(p) - lr * velocity)
    return params


lars_step_faulty = partial(_lars, True)
lars_step_fixed = partial(_lars, False)


def lars_step_args():
    return tuple(draw(306 + i, torch.float32, (20, 24), (24,), grad=False) for i in range(3))


def lars_step_trigger():
    params, grads, velocities = lars_step_args()
    return [params[0], params[1] * 0], grads, velocities


# Fault: elements are squared in float16 before they are widened; needs a gradient above 256.
def clip_gradients_plain(grads, limit=1.0):
    total = torch.cat([upcast(g).flatten() for g in grads]).norm()
    return [(upcast(g) * (limit / (total + 1e-6)).clamp(max=1)).to(g.dtype) for g in grads], total


def _clip(fault, grads, limit=1.0):
    total = _norm(grads, torch.clone if fault else upcast)
    factor = ((total + 1e-6).reciprocal() * limit).clamp(max=1)
    return [(upcast(g) * factor).to(g.dtype) for g in grads], total


clip_gradients_faulty = partial(_clip, True)
clip_gradients_fixed = partial(_clip, False)


def clip_gradients_args():
    return (draw(309, torch.float16, (24, 24), (24,), (5, 7), grad=False),)


def clip_gradients_trigger():
    return ([g * 128 for g in clip_gradients_args()[0]],)


# Fault: each tensor overwrites the overflow flag; needs an inf in a tensor other than the last.
def unscale_gradients_plain(grads, scaler):
    if all(g.isfinite().all() for g in grads):
        scaler["good_steps"] += 1
        return [g / scaler["scale"] for g in grads]
    scaler.update(scale=scaler["scale"] / 2, good_steps=0)
    return [torch.zeros_like(g) for g in grads]


def _unscale(fault, grads, scaler):
    need(scaler["scale"] != 0, "a nonzero scale")
    inverse, overflow = 1 / scaler["scale"], False
    for g in grads:
        found = any((tile * 0).sum().isnan() for tile in upcast(g).reshape(-1).split(128))
        overflow = found if fault else overflow or found
    scaler["scale"] = scaler["scale"] * (0.5 if overflow else 1)
    scaler["good_steps"] = 0 if overflow else scaler["good_steps"] + 1
    return [torch.zeros_like(g) if overflow else (upcast(g) * inverse).to(g.dtype) for g in grads]


unscale_gradients_faulty = partial(_unscale, True)
unscale_gradients_fixed = partial(_unscale, False)


def unscale_gradients_args():
    grads = draw(310, torch.float16, (16, 16), (16,), (4, 16), grad=False)
    return [g * 100 for g in grads], {"scale": 96.0, "good_steps": 7}


def unscale_gradients_trigger():
    grads, scaler = unscale_gradients_args()
    grads[0][3, 5] = math.inf
    return grads, scaler


# Fault: only adjacent repeats of a row are merged, as the ids are not sorted first.
def sparse_adagrad_plain(table, sums, ids, grads, lr=0.1):
    dense = np.zeros_like(table)
    np.add.at(dense, ids, grads)
    sums += dense * dense
    table -= lr * dense / (np.sqrt(sums) + 1e-8)
    return table


def _adagrad(fault, table, sums, ids, grads, lr=0.1):
    need(ids.ndim == 1 and grads.shape == ids.shape + table.shape[1:], "one gradient row per id")
    need(ids.size and ids.min() >= 0 and ids.max() < len(table), "ids within the table")
    need(sums.shape == table.shape and (sums >= 0).all(), "nonnegative sums of squares")
    order = np.arange(len(ids)) if fault else np.argsort(ids, kind="stable")
    for run in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
        row, g = ids[run[0]], grads[run].sum(0, dtype=np.promote_types(table.dtype, np.float32))
        sums[row] = total = sums[row] + g * g
        table[row] -= g * (lr / (np.sqrt(total) + 1e-8))
    return table


sparse_adagrad_faulty = partial(_adagrad, True)
sparse_adagrad_fixed = partial(_adagrad, False)


def sparse_adagrad_args(ids=(17, 3, 29, 8, 11, 22)):
    table, sums, grads = np.random.default_rng(311).standard_normal((3, 32, 8), np.float32)
    return table.copy(), sums * sums + 0.1, np.array(ids), grads[: len(ids)].copy()


def sparse_adagrad_trigger():
    return sparse_adagrad_args((17, 3, 17, 8, 3, 17))


# Fault: an input shorter than the state is stored without shifting the older columns left.
def conv_state_update_plain(x, weight, state):
    joined = torch.cat([state, x], -1)
    state.copy_(joined[..., x.shape[-1] :])
    return F.silu(F.conv1d(joined, weight[:, None], groups=len(weight)))


def _conv_state(fault, x, weight, state):
    length, kept = x.shape[-1], state.shape[-1]
    need(length and weight.shape == (x.shape[-2], kept + 1), "a state of width - 1 columns")
    window = upcast(torch.cat([state, x], -1))
    acc = sum(window[..., i : i + length] * weight[:, i, None] for i in range(kept + 1))
    first = max(kept - length, 0) if fault else 0
    state[..., first:] = window[..., length + first :]
    return (acc * acc.sigmoid()).to(x.dtype)


conv_state_update_faulty = partial(_conv_state, True)
conv_state_update_fixed = partial(_conv_state, False)


def conv_state_update_args(length=16):
    return tuple(draw(312, torch.bfloat16, (2, 8, length), (8, 4), (2, 8, 3), grad=False))


def conv_state_update_trigger():
    return conv_state_update_args(2)


# Fault: the slot -1 of a padding token is not skipped and lands in the cache's last slot.
def cache_write_plain(cache, keys, slots):
    for key, slot in zip(keys, slots.tolist(), strict=False):
        if slot >= 0:
            cache[slot // cache.shape[1], slot % cache.shape[1]] = key
    return cache


def _cache_write(fault, cache, keys, slots):
    need(keys.shape == slots.shape + cache.shape[2:], "one key per slot")
    for tile, where in zip(keys.split(8), slots.long().split(8), strict=False):
        superseded = (where[:, None] == where).triu(1).any(1)
        live = ~superseded if fault else ~superseded & (where >= 0)
        page, offset = where[live] // cache.shape[1], where[live] % cache.shape[1]
        cache[page, offset] = tile[live].to(cache.dtype)
    return cache


cache_write_faulty = partial(_cache_write, True)
cache_write_fixed = partial(_cache_write, False)


def cache_write_args(slots=(8, 9, 10, 11, 24, 25, 26, 2, 3, 40)):
    return *draw(313, torch.float16, (6, 8, 2, 8), (10, 2, 8), grad=False), torch.tensor(slots)


def cache_write_trigger():
    return cache_write_args((8, 9, 10, 11, 24, 25, 26, 2, -1, -1))


# Fault: a round retires every expert equal to the maximum; needs a tie among the best logits.
def top_k_router_plain(logits, k=2):
    best, ids = logits.sort(dim=-1, descending=True, stable=True)
    return best[..., :k].softmax(-1), ids[..., :k]


def _router(fault, logits, k=2):
    need(0 < k <= logits.shape[-1] and not logits.isnan().any(), "k experts and no NaN")
    z, free, picks = upcast(logits), torch.ones_like(logits, dtype=torch.bool), []
    for _ in range(k):
        tied = free & (z == z.where(free, -math.inf).amax(-1, keepdim=True))
        picks.append(tied.int().argmax(-1, keepdim=True))
        free = free & ~tied if fault else free.scatter(-1, picks[-1], False)
    best = z.gather(-1, torch.cat(picks, -1))
    p = ((best - best[..., :1].detach()) * math.log2(math.e)).exp2()
    return (p * p.sum(-1, keepdim=True).reciprocal()).to(logits.dtype), torch.cat(picks, -1)


top_k_router_faulty = partial(_router, True)
top_k_router_fixed = partial(_router, False)


def top_k_router_args():
    return tuple(draw(314, torch.float32, (24, 8)))


def top_k_router_trigger():
    return (top_k_router_args()[0].detach().round().requires_grad_(),)


# Fault: groups are numbered by their order in the sorted tokens; needs an expert with no tokens.
def expert_linear_plain(x, weights, experts):
    return torch.einsum("td,tod->to", x, weights[experts])


def _experts(fault, x, weights, experts):
    need(len(x) and experts.shape == x.shape[:1], "one expert per token")
    need(x.ndim == 2 and x.shape[1] == weights.shape[2], "equal inner sizes")
    order, wide, out = experts.argsort(stable=True), upcast(weights), []
    used, counts = experts[order].unique_consecutive(return_counts=True)
    for i, rows in enumerate(upcast(x)[order].split(counts.tolist())):
        out += [tile @ wide[i if fault else int(used[i])].T for tile in rows.split(16)]
    return torch.cat(out)[order.argsort()].to(x.dtype)


expert_linear_faulty = partial(_experts, True)
expert_linear_fixed = partial(_experts, False)


def expert_linear_args():
    experts = torch.from_numpy(np.random.default_rng(315).integers(0, 4, 40))
    return *draw(315, torch.bfloat16, (40, 32), (4, 16, 32)), experts


def expert_linear_trigger():
    x, weights, experts = expert_linear_args()
    return x, weights, experts.where(experts != 1, 3)


# Fault: a block starts from the previous block's counts, not the running total; needs 3 blocks.
def expert_slots_plain(experts, gates, capacity=24):
    slots = (experts[:, None] == experts).tril(-1).sum(1)
    return slots, torch.where(slots < capacity, gates, 0)


def _slots(fault, experts, gates, capacity=24):
    need(experts.ndim == 1 and len(experts), "a nonempty list of experts")
    (used, dense), start, parts = experts.unique(return_inverse=True), 0, []
    for block in dense.split(64):
        hits = F.one_hot(block, len(used))
        parts.append(((start + hits.cumsum(0) - 1) * hits).sum(1))
        start = hits.sum(0) + (0 if fault else start)
    return torch.cat(parts), gates.where(torch.cat(parts) < capacity, 0)


expert_slots_faulty = partial(_slots, True)
expert_slots_fixed = partial(_slots, False)


def expert_slots_args(tokens=96):
    experts = torch.from_numpy(np.random.default_rng(316).integers(0, 4, tokens))
    return experts, *draw(316, torch.float32, (tokens,))


def expert_slots_trigger():
    return expert_slots_args(200)
