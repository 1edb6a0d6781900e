"""Six planted kernel bugs in attention, position encoding, indexing and a loss, in CPU PyTorch.

For an entry NAME of CASES, NAME_plain defines the operation, NAME_faulty tiles it with the bug and
NAME_fixed tiles it correctly. NAME_args() builds an everyday call that misses the bug where that
is possible, and NAME_trigger() builds one that exposes it. Sequences are (..., time, channel).
"""

import torch
from torch.nn import functional

CASES = ["decode_attention", "soft_nll", "rope", "forget_scan", "row_lookup", "kernel_attention"]


def samples(seed, *shapes):
    """Draw one standard normal leaf tensor per shape from a private random stream."""
    stream = torch.Generator()
    stream.manual_seed(seed)
    return tuple(torch.empty(s).normal_(generator=stream).requires_grad_() for s in shapes)


def require(condition, message):
    if not condition:
        raise ValueError(message)


def upcast(t):
    require(t.is_floating_point(), "expected a real floating-point tensor")
    return t if t.dtype == torch.float64 else t.float()


def windows(size, *sequences):
    """Walk equally long sequences together, yielding a start time and a widened piece of each."""
    steps = sequences[0].size(-2)
    require(all(s.size(-2) == steps for s in sequences), "the sequences differ in length")
    for lo in range(0, steps, size):
        yield lo, *(upcast(s[..., lo : lo + size, :]) for s in sequences)


def dots(a, b):
    return torch.matmul(a, b.transpose(-2, -1))


# Fault: the causal diagonal starts top left, not bottom right. Needs more keys than queries.
def decode_attention_plain(query, key, value):
    ahead = torch.arange(-key.size(-2), 0) > torch.arange(-query.size(-2), 0).unsqueeze(1)
    logits = dots(upcast(query), upcast(key)) / query.size(-1) ** 0.5
    return (torch.where(ahead, -torch.inf, logits).softmax(dim=-1) @ upcast(value)).type_as(query)


def streaming_softmax(query, key, value, history):
    require(query.size(-2) <= key.size(-2), "every query needs a key to attend to")
    scaled = upcast(query) / query.size(-1) ** 0.5
    top, mass, acc = scaled.new_tensor(-torch.inf), 0, 0
    for lo, key_tile, value_tile in windows(10, key, value):
        logits = dots(scaled, key_tile)
        allowed = torch.ones(logits.shape[-2:], dtype=torch.bool).tril(history - lo)
        logits = logits.where(allowed, -torch.inf)
        new_top = torch.maximum(top, logits.detach().amax(dim=-1, keepdim=True))
        shrink, odds = torch.exp(top - new_top), torch.exp(logits - new_top)
        mass = shrink * mass + odds.sum(dim=-1, keepdim=True)
        acc = shrink * acc + odds @ value_tile
        top = new_top
    return (acc / mass).type_as(query)


def decode_attention_faulty(query, key, value):
    return streaming_softmax(query, key, value, 0)


def decode_attention_fixed(query, key, value):
    return streaming_softmax(query, key, value, key.size(-2) - query.size(-2))


def decode_attention_args():
    return samples(201, (3, 14, 12), (3, 14, 12), (3, 14, 12))


def decode_attention_trigger():
    return samples(202, (3, 3, 12), (3, 23, 12), (3, 23, 12))


# Fault: skipped rows still pay the smoothing penalty. Needs a target of -100 and alpha above 0.
def soft_nll_plain(scores, targets, alpha=0.15):
    return functional.cross_entropy(scores, targets, label_smoothing=alpha)


def surprisal(scores):
    """Return the negative log softmax, accumulating the partition sum over 20 classes at a time."""
    gap = scores.detach().amax(dim=1, keepdim=True) - scores
    partition = 0
    for lo in range(0, gap.size(1), 20):
        partition = partition + gap[:, lo : lo + 20].neg().exp().sum(dim=1, keepdim=True)
    return gap + partition.log()


def soft_nll_tiles(scores, targets, alpha, *, smooth_all_rows):
    require(scores.dim() == 2 and targets.shape == scores.shape[:1], "expected one target per row")
    active = targets.long() != -100
    cost = surprisal(upcast(scores[active]))
    loss = (1 - alpha) * cost.gather(1, targets[active].unsqueeze(1)).sum()
    if alpha > 0:
        smoothed = surprisal(upcast(scores)) if smooth_all_rows else cost
        loss = loss + alpha * smoothed.mean(dim=1).sum()
    return (loss / len(cost)).type_as(scores)


def soft_nll_faulty(scores, targets, alpha=0.15):
    return soft_nll_tiles(scores, targets, alpha, smooth_all_rows=True)


def soft_nll_fixed(scores, targets, alpha=0.15):
    return soft_nll_tiles(scores, targets, alpha, smooth_all_rows=False)


def soft_nll_args():
    return *samples(211, (7, 50)), torch.tensor([31, 4, 49, 18, 0, 22, 40])


def soft_nll_trigger():
    return *samples(212, (7, 50)), torch.tensor([31, -100, -100, 18, -100, 22, -100])


# Fault: the phase memo's key omits the start. Needs a prior same-shape call with another start.
def rope_plain(x, start):
    pairs = upcast(x).unflatten(-1, (x.size(-1) // 2, 2))
    turned = torch.complex(*pairs.unbind(-1)) * torch.exp(1j * phases(*x.shape[-2:], start))
    return torch.view_as_real(turned).flatten(-2).type_as(x)


def phases(steps, channels, start):
    times = torch.arange(steps).double() + float(start)
    return times.unsqueeze(1) / 5000 ** (torch.arange(0, channels, 2).double() / channels)


def rope_tiles(x, start, memo, label):
    require(x.size(-1) % 2 == 0, "channels must come in pairs")
    if label not in memo:
        if len(memo) >= 256:
            del memo[next(iter(memo))]
        memo[label] = phases(*x.shape[-2:], start)
    pieces = []
    for _, tile, phase in windows(5, x, memo[label]):
        c, s = phase.cos().type_as(tile), phase.sin().type_as(tile)
        even, odd = tile[..., 0::2], tile[..., 1::2]
        pieces.append(torch.stack([c * even - s * odd, s * even + c * odd], dim=-1).flatten(-2))
    return torch.cat(pieces, dim=-2).type_as(x)


STALE_PHASES, EXACT_PHASES = {}, {}


def rope_faulty(x, start):
    return rope_tiles(x, start, STALE_PHASES, x.shape[-2:])


def rope_fixed(x, start):
    return rope_tiles(x, start, EXACT_PHASES, (x.shape[-2:], float(start)))


def rope_args():
    return *samples(221, (3, 12, 20)), 0


def rope_trigger():
    """Prime the faulty memo at start 0, so that the returned call finds outdated phases."""
    (x,) = samples(222, (3, 7, 20))
    STALE_PHASES.pop(x.shape[-2:], None)
    rope_faulty(x, 0)
    return x, 21


# Fault: exp(-cumulative log gate) reaches inf. Needs log gates summing under -88 in a 12-step tile.
def forget_scan_plain(query, key, value, forget):
    q, k, v, keep = upcast(query), upcast(key), upcast(value), upcast(forget).sigmoid()
    memory, reads = 0, []
    for now in range(q.size(-2)):
        at = (..., slice(now, now + 1), slice(None))
        memory = keep[at] * memory + k[at].mT @ v[at]
        reads.append(q[at] @ memory)
    return torch.cat(reads, dim=-2).type_as(query)


def retention_by_quotient(forget):
    level = functional.logsigmoid(forget).cumsum(dim=-2)
    return torch.tril(level.exp() * level.neg().exp().mT)


def retention_by_product(forget):
    below = torch.ones([forget.size(-2)] * 2, dtype=torch.bool).tril(-1)
    return forget.sigmoid().where(below, 1).cumprod(dim=-2).tril()


def forget_scan_tiles(query, key, value, forget, retention):
    """Scan in tiles; retention(f)[i, j] is the share of write j that is left at step i."""
    require(forget.size(-1) == 1, "expected one forget logit per step")
    memory, reads = upcast(key).new_zeros(key.size(-1), value.size(-1)), []
    for _, q, k, v, f in windows(12, query, key, value, forget):
        share, inherited = retention(f), f.sigmoid().cumprod(dim=-2)
        reads.append(inherited * (q @ memory) + (share * dots(q, k)) @ v)
        memory = inherited[..., -1:, :] * memory + (share[..., -1:, :] * k.mT) @ v
    return torch.cat(reads, dim=-2).type_as(query)


def forget_scan_faulty(query, key, value, forget):
    return forget_scan_tiles(query, key, value, forget, retention_by_quotient)


def forget_scan_fixed(query, key, value, forget):
    return forget_scan_tiles(query, key, value, forget, retention_by_product)


def forget_scan_args():
    return samples(231, (3, 16, 6), (3, 16, 6), (3, 16, 5), (3, 16, 1))


def forget_scan_trigger():
    *streams, forget = forget_scan_args()
    return *streams, (forget.detach() - 10).requires_grad_()


# Fault: gradients sent to one source cell overwrite each other. Needs a duplicate pick in a row.
def row_lookup_plain(source, picks):
    return torch.gather(source, -1, picks)


class FlatLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, cells, addresses, accumulate):
        ctx.count, ctx.accumulate = len(cells), accumulate
        ctx.save_for_backward(addresses)
        return cells[addresses]

    @staticmethod
    def backward(ctx, grad_out):
        totals = grad_out.new_zeros(ctx.count)
        for lo in range(0, len(grad_out), 24):
            addresses = ctx.saved_tensors[0][lo : lo + 24]
            totals.index_put_((addresses,), grad_out[lo : lo + 24], ctx.accumulate)
        return totals, None, None


def row_lookup_tiles(source, picks, *, accumulate):
    addresses = torch.arange(source.numel()).view(source.shape).gather(-1, picks)
    found = FlatLookup.apply(upcast(source).flatten(), addresses.flatten(), accumulate)
    return found.view(picks.shape).type_as(source)


def row_lookup_faulty(source, picks):
    return row_lookup_tiles(source, picks, accumulate=False)


def row_lookup_fixed(source, picks):
    return row_lookup_tiles(source, picks, accumulate=True)


def row_lookup_args():
    source, ranking = samples(241, (5, 30), (5, 30))
    return source, ranking.argsort(dim=1)[:, :9].contiguous()


def row_lookup_trigger():
    return *samples(242, (5, 30)), torch.arange(45).view(5, 9) % 4


# Fault: the normalizer's key prefix sum is cut off from autograd. Any call; only d/dkey is wrong.
def kernel_attention_plain(query, key, value, eps=1e-6):
    affinity = torch.tril(dots(features(query), features(key)))
    return (affinity / (eps + affinity.sum(dim=-1, keepdim=True)) @ upcast(value)).type_as(query)


def features(t):
    return functional.elu(upcast(t)) + 1


def kernel_attention_tiles(query, key, value, eps, *, detach_prefix):
    memory = upcast(key).new_zeros(key.size(-1), value.size(-1))
    seen, reads = 0, []
    for _, q, k, v in windows(6, features(query), features(key), value):
        prefix = seen + k.cumsum(dim=-2)
        normalizer = torch.linalg.vecdot(q, prefix.detach() if detach_prefix else prefix)
        reads.append((q @ memory + torch.tril(dots(q, k)) @ v) / (eps + normalizer.unsqueeze(-1)))
        memory, seen = memory + k.mT @ v, seen + k.sum(dim=-2, keepdim=True)
    return torch.cat(reads, dim=-2).type_as(query)


def kernel_attention_faulty(query, key, value, eps=1e-6):
    return kernel_attention_tiles(query, key, value, eps, detach_prefix=True)


def kernel_attention_fixed(query, key, value, eps=1e-6):
    return kernel_attention_tiles(query, key, value, eps, detach_prefix=False)


def kernel_attention_args():
    return samples(251, (3, 15, 6), (3, 15, 6), (3, 15, 10))


def kernel_attention_trigger():
    return samples(252, (2, 5, 6), (2, 5, 6), (2, 5, 10))
