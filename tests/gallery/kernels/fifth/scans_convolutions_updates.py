"""Scans, convolutions, optimizers and sampling, in plain, faulty and repaired versions."""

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


# gated_scan: padded steps have a decay of 0, which erases the last state; needs length % 32.


def gated_scan_plain(x, gate, state):
    h, outputs = state.float(), []
    for t in range(x.shape[1]):
        h = gate[:, t].float().sigmoid() * h + x[:, t].float()
        outputs.append(h)
    return torch.stack(outputs, 1).to(x.dtype), h


def _gated_scan(x, gate, state, padded_decay):
    _require(x.dim() == 3 and x.shape == gate.shape, "shape mismatch")
    _require(state.shape == x[:, 0].shape, "needs one state per sample and channel")
    padding = (0, 0, 0, -x.shape[1] % 32)
    decay, drive = F.pad(_up(gate).sigmoid(), padding, value=padded_decay), F.pad(_up(x), padding)
    a, b = decay.unflatten(1, (-1, 32)), drive.unflatten(1, (-1, 32))
    for step in (1, 2, 4, 8, 16):
        b = b + a * F.pad(b[:, :, :-step], (0, 0, step, 0))
        a = a * F.pad(a[:, :, :-step], (0, 0, step, 0), value=1.0)
    h, parts = _up(state), []
    for gain, local in zip(a.unbind(1), b.unbind(1), strict=True):
        parts.append(gain * h[:, None] + local)
        h = parts[-1][:, -1]
    return torch.cat(parts, 1)[:, : x.shape[1]].to(x.dtype), h


def gated_scan_faulty(x, gate, state):
    return _gated_scan(x, gate, state, 0.0)


def gated_scan_fixed(x, gate, state):
    return _gated_scan(x, gate, state, 1.0)


def gated_scan_args(length=64):
    return _normal(1, (2, length, 8)), _normal(2, (2, length, 8), mean=1.0), _normal(3, (2, 8))


def gated_scan_trigger():
    return gated_scan_args(length=45)


# causal_conv: a tile's halo ignores the dilation; needs dilation > 1 and over 128 steps.


def causal_conv_plain(x, weight, bias, dilation=1):
    padded = F.pad(x.float(), (dilation * (weight.shape[1] - 1), 0))
    y = F.conv1d(padded, weight.float()[:, None], bias.float(), 1, 0, dilation, len(weight))
    return F.silu(y).to(x.dtype)


def _causal_conv(x, weight, bias, dilation, dilated_halo):
    _require(dilation >= 1 and x.shape[-2] == len(weight) == len(bias), "unsupported problem")
    taps, length = weight.shape[1], x.shape[-1]
    reach = dilation * (taps - 1)
    halo = reach if dilated_halo else taps - 1
    h, w, b, parts = _up(x), _up(weight), _up(bias), []
    for start in range(0, length, 128):
        low, count = max(start - halo, 0), min(128, length - start)
        tile = F.pad(h[..., low : start + count], (reach - (start - low), 0))
        windows = tile.unfold(-1, reach + 1, 1)[..., ::dilation]
        y = (windows * w[:, None]).sum(-1) + b[:, None]
        parts.append(y * y.sigmoid())
    return torch.cat(parts, -1).to(x.dtype)


def causal_conv_faulty(x, weight, bias, dilation=1):
    return _causal_conv(x, weight, bias, dilation, False)


def causal_conv_fixed(x, weight, bias, dilation=1):
    return _causal_conv(x, weight, bias, dilation, True)


def causal_conv_args(length=96):
    shapes = (2, 8, length), (8, 4), (8,)
    return tuple(_normal(4 + i, s, torch.float16) for i, s in enumerate(shapes))


def causal_conv_trigger():
    return *causal_conv_args(length=200), 3


# strided_conv: only the flat pixel offset is bounded on the right; needs an odd width at stride 2.


def strided_conv_plain(x, weight, stride=2):
    return F.conv2d(x, weight, stride=stride, padding=1)


def _strided_conv(x, weight, stride, bound_columns):
    _, channels, height, width = x.shape
    _require(weight.shape[1:] == (channels, 3, 3) and stride >= 1, "needs a dense 3x3 filter")
    pixels, w, total = _up(x).flatten(2), _up(weight), 0
    for tap in range(9):
        row = torch.arange(0, height, stride)[:, None] + tap // 3 - 1
        column = torch.arange(0, width, stride) + tap % 3 - 1
        offset = row * width + column
        live = (row >= 0) & (column >= 0) & (offset < height * width)
        if bound_columns:
            live = live & (column < width)
        patch = torch.where(live, pixels[:, :, offset.clamp(0, height * width - 1)], 0)
        total = total + torch.einsum("bchw,oc->bohw", patch, w[:, :, tap // 3, tap % 3])
    return total.contiguous().to(x.dtype)


def strided_conv_faulty(x, weight, stride=2):
    return _strided_conv(x, weight, stride, False)


def strided_conv_fixed(x, weight, stride=2):
    return _strided_conv(x, weight, stride, True)


def strided_conv_args(side=16):
    return _normal(7, (2, 6, side, side)), _normal(8, (8, 6, 3, 3), std=0.2)


def strided_conv_trigger():
    return strided_conv_args(side=15)


# adamw_step: eps is added before the bias correction; needs early steps and gradients near eps.


def adamw_step_plain(param, grad, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    m = b1 * m + (1 - b1) * grad
    v = b2 * v + (1 - b2) * grad * grad
    update = (m / (1 - b1**step)) / ((v / (1 - b2**step)).sqrt() + eps)
    return param * (1 - lr * decay) - lr * update, m, v


def _adamw_step(tensors, step, lr, b1, b2, eps, decay, scale_eps):
    _require(len({(t.shape, t.dtype) for t in tensors}) == 1, "the tensors must be alike")
    _require(step >= 1 and 0 <= b1 < 1 and 0 <= b2 < 1, "bad step or betas")
    param, grad, m, v = map(_up, tensors)
    m = (grad * (1 - b1)).add(m, alpha=b1)
    v = (v * b2).addcmul(grad, grad, value=1 - b2)
    root = math.sqrt(1 - b2**step)
    direction = m / (v.sqrt() + (eps * root if scale_eps else eps))
    param = (param * (1 - lr * decay)).add(direction, alpha=-lr * root / (1 - b1**step))
    return tuple(t.to(tensors[0].dtype) for t in (param, m, v))


def adamw_step_faulty(param, grad, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    return _adamw_step((param, grad, m, v), step, lr, b1, b2, eps, decay, False)


def adamw_step_fixed(param, grad, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    return _adamw_step((param, grad, m, v), step, lr, b1, b2, eps, decay, True)


def adamw_step_args():
    param, grad, m, v = (_normal(9 + i, (16, 64), grad=False) for i in range(4))
    return param, grad, 0.1 * m, 0.05 + 0.1 * v * v, 100


def adamw_step_trigger():
    param, grad, m, v, _ = adamw_step_args()
    return 0.01 * param, 1e-7 * grad, 0 * m, 0 * v, 1


# clip_by_norm: the whole reused workspace is summed; needs an earlier call with more blocks.

_WORKSPACE = torch.zeros(256)


def clip_by_norm_plain(grad, max_norm=1.0):
    norm = grad.float().pow(2).sum().sqrt()
    return (grad.float() * (max_norm / (norm + 1e-6)).clamp(max=1)).to(grad.dtype), norm


def _clip_by_norm(grad, max_norm, workspace):
    _require(not grad.requires_grad, "clipping is not differentiable")
    flat = grad.float().flatten()
    block = max(1024, math.ceil(len(flat) / len(workspace)))
    partial = F.pad(flat, (0, -len(flat) % block)).view(-1, block).square().sum(1)
    workspace[: len(partial)] = partial
    norm = workspace.sum().sqrt()
    return (grad.float() * (max_norm / (norm + 1e-6)).clamp(max=1)).to(grad.dtype), norm


def clip_by_norm_faulty(grad, max_norm=1.0):
    return _clip_by_norm(grad, max_norm, _WORKSPACE)


def clip_by_norm_fixed(grad, max_norm=1.0):
    return _clip_by_norm(grad, max_norm, torch.zeros(256))


def clip_by_norm_args():
    return (_normal(13, (32, 96), torch.bfloat16, grad=False),)


def clip_by_norm_trigger():
    """Makes the earlier, larger call itself."""
    clip_by_norm_faulty(_normal(14, (128, 96), torch.bfloat16, grad=False))
    return clip_by_norm_args()


# merged_lora: the merged weight is cached by identity; needs an in-place update between calls.

_MERGED = {}


def merged_lora_plain(x, weight, down, up, scale=2.0):
    h = x.float()
    return (h @ weight.float().t() + scale * (h @ down.float().t()) @ up.float().t()).to(x.dtype)


def _merge(weight, down, up, scale):
    return _up(weight) + (_up(up) * scale) @ _up(down)


def merged_lora_faulty(x, weight, down, up, scale=2.0):
    sources = weight, down, up
    if any(t.requires_grad for t in sources):
        return merged_lora_fixed(x, weight, down, up, scale)
    key = *map(id, sources), scale
    if key not in _MERGED:
        _MERGED.clear()
        # Holding the sources keeps their identities from being reused.
        _MERGED[key] = _merge(*sources, scale), sources
    return (_up(x) @ _MERGED[key][0].t()).to(x.dtype)


def merged_lora_fixed(x, weight, down, up, scale=2.0):
    return (_up(x) @ _merge(weight, down, up, scale).t()).to(x.dtype)


def merged_lora_args():
    shapes = (10, 64), (48, 64), (8, 64), (48, 8)
    return tuple(_normal(15 + i, s, torch.float16, 0.3, grad=False) for i, s in enumerate(shapes))


def merged_lora_trigger():
    """Makes the earlier call itself, then loads another adapter into the same buffer."""
    args = merged_lora_args()
    merged_lora_faulty(*args)
    args[3].copy_(_normal(19, (48, 8), std=0.3, grad=False))
    return args


# penalized_sampling: a token is penalized once per occurrence; needs a repeat in the history.


def penalized_sampling_plain(logits, history, penalty=1.3, temperature=0.8):
    seen = logits.float().gather(-1, history)
    seen = torch.where(seen > 0, seen / penalty, seen * penalty)
    return (logits.float().scatter(-1, history, seen) / temperature).softmax(-1)


def _penalized_sampling(logits, history, penalty, temperature, once):
    _require(penalty > 0 and temperature > 0, "penalty and temperature must be positive")
    _require(history.shape[:-1] == logits.shape[:-1], "needs one history per row")
    z = _up(logits)
    count = torch.zeros_like(z).scatter_add(-1, history, torch.ones_like(history, dtype=z.dtype))
    factor = penalty ** (count.clamp(max=1) if once else count)
    z = torch.where(z > 0, z / factor, z * factor) / temperature
    weights = (z - z.detach().amax(-1, True)).exp()
    return weights * sum(t.sum(-1, True) for t in weights.split(256, -1)).reciprocal()


def penalized_sampling_faulty(logits, history, penalty=1.3, temperature=0.8):
    return _penalized_sampling(logits, history, penalty, temperature, False)


def penalized_sampling_fixed(logits, history, penalty=1.3, temperature=0.8):
    return _penalized_sampling(logits, history, penalty, temperature, True)


def penalized_sampling_args():
    history = (torch.arange(24).view(4, 6) * 137 + 11) % 500
    return _normal(20, (4, 500), torch.float16, 2.0, grad=False), history


def penalized_sampling_trigger():
    logits, history = penalized_sampling_args()
    history[:, :3] = logits.argmax(-1, True)
    return logits, history


CASES = [
    "gated_scan",
    "causal_conv",
    "strided_conv",
    "adamw_step",
    "clip_by_norm",
    "merged_lora",
    "penalized_sampling",
]
