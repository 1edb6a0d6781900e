"""Six planted kernel bugs in normalizations, reductions and matrix products, in CPU PyTorch.

For an entry NAME of CASES, NAME_plain defines the operation, NAME_faulty tiles it with the bug and
NAME_fixed tiles it correctly. NAME_args() builds an everyday call that misses the bug, and
NAME_trigger() builds one that exposes it. Accumulators are float32, or float64 for float64 input.
"""

import torch
from torch.nn import functional

CASES = ["standardize", "strided_rms", "project", "average_pool", "unit_length", "rms_gain"]


def normals(seed, *shapes, dtype=torch.float32):
    """Draw one standard normal tensor per shape from a private random stream."""
    stream = torch.Generator()
    stream.manual_seed(seed)
    return [torch.empty(shape).normal_(generator=stream).to(dtype) for shape in shapes]


def leaves(*tensors):
    return tuple(t.detach().requires_grad_() for t in tensors)


def require(condition, message):
    if not condition:
        raise ValueError(message)


def upcast(t):
    require(t.is_floating_point(), "expected a real floating-point tensor")
    return t if t.dtype == torch.float64 else t.float()


def spans(extent, step):
    """Cover range(extent) with slices; the last may be short, and extent 0 gets an empty one."""
    return [slice(lo, min(lo + step, extent)) for lo in range(0, max(extent, 1), step)]


def energy(t):
    """Return each row's squared length, taking 48 columns at a time."""
    acc = t.new_zeros((*t.shape[:-1], 1))
    for cols in spans(t.size(-1), 48):
        acc = acc + (t[..., cols] * t[..., cols]).sum(dim=-1, keepdim=True)
    return acc


# Fault: zero fill becomes -mean and inflates the variance. Needs mean != 0 and a width != 2**n.
def standardize_plain(x, gain, offset, eps=1e-5):
    return functional.layer_norm(x, x.shape[-1:], gain, offset, eps)


def standardize_tiles(x, gain, offset, eps, *, count_fill):
    n = x.size(-1)
    capacity = 1
    while capacity < n:
        capacity *= 2
    table = upcast(x).reshape(-1, n)
    finished = []
    for rows in spans(len(table), 4):
        live = table[rows]
        register = torch.cat([live, live.new_zeros(len(live), capacity - n)], dim=1)
        deviation = register - register.sum(dim=1, keepdim=True) / n
        spread = energy(deviation if count_fill else deviation[:, :n]) / n
        finished.append(deviation[:, :n] * (spread + eps).rsqrt())
    return (torch.cat(finished).view(x.shape) * gain + offset).type_as(x)


def standardize_faulty(x, gain, offset, eps=1e-5):
    return standardize_tiles(x, gain, offset, eps, count_fill=True)


def standardize_fixed(x, gain, offset, eps=1e-5):
    return standardize_tiles(x, gain, offset, eps, count_fill=False)


def standardize_args():
    return leaves(*normals(101, (6, 64), (64,), (64,)))


def standardize_trigger():
    x, gain, offset = normals(102, (6, 40), (40,), (40,))
    return leaves(x + 3, gain, offset)


# Fault: the output loop addresses columns as if adjacent. Needs a last-axis stride other than 1.
def strided_rms_plain(x, gain, eps=1e-5):
    wide = upcast(x)
    return (gain * wide * (wide.pow(2).mean(dim=-1, keepdim=True) + eps).rsqrt()).type_as(x)


def fetch_as_adjacent(x, cols):
    shape = (*x.shape[:-1], cols.stop - cols.start)
    return torch.as_strided(x, shape, (*x.stride()[:-1], 1), x.storage_offset() + cols.start)


def strided_rms_tiles(x, gain, eps, fetch):
    wide, n = upcast(x), x.size(-1)
    factor = (energy(wide) / n + eps).rsqrt()
    pieces = [factor * fetch(wide, cols) for cols in spans(n, 20)]
    return (gain * torch.cat(pieces, dim=-1)).type_as(x)


def strided_rms_faulty(x, gain, eps=1e-5):
    return strided_rms_tiles(x, gain, eps, lambda _, cols: upcast(fetch_as_adjacent(x, cols)))


def strided_rms_fixed(x, gain, eps=1e-5):
    return strided_rms_tiles(x, gain, eps, lambda source, cols: source[..., cols])


def strided_rms_args():
    return leaves(*normals(111, (10, 48), (48,), dtype=torch.bfloat16))


def strided_rms_trigger():
    channels_first, gain = normals(112, (48, 10), (48,), dtype=torch.bfloat16)
    return leaves(channels_first.T, gain)


# Fault: only whole slabs of the contracted axis are multiplied. Needs a depth with depth % 12 != 0.
def project_plain(left, right):
    return torch.matmul(left, right)


def project_tiles(left, right, depth):
    require(right.dim() >= 2, "the right operand must be a matrix or a batch of matrices")
    require(left.size(-1) == right.size(-2), "the contracted axes differ in length")
    a, b = upcast(left), upcast(right)
    acc = 0
    for slab in spans(depth, 12):
        acc = acc + torch.matmul(a[..., slab], b[..., slab, :])
    return acc.type_as(left)


def project_faulty(left, right):
    depth = left.size(-1)
    return project_tiles(left, right, depth - depth % 12)


def project_fixed(left, right):
    return project_tiles(left, right, left.size(-1))


def project_args():
    return leaves(*normals(121, (6, 48), (48, 10)))


def project_trigger():
    return leaves(*normals(122, (6, 43), (43, 10)))


# Fault: 16-bit subtotals get too coarse to absorb new terms. Needs a long row biased to one sign.
def average_pool_plain(signal):
    return torch.mean(signal, dim=-1)


def pool_in_own_dtype(signal):
    n = signal.size(-1)
    subtotals = signal.new_zeros((*signal.shape[:-1], 8))
    whole = n // 8
    for step in signal[..., : 8 * whole].unflatten(-1, (whole, 8)).unbind(-2):
        subtotals = subtotals + step
    remainder = upcast(signal[..., 8 * whole :]).sum(dim=-1)
    return (upcast(subtotals).sum(dim=-1) + remainder) / n


def average_pool_faulty(signal):
    return pool_in_own_dtype(signal).type_as(signal)


def average_pool_fixed(signal):
    return pool_in_own_dtype(upcast(signal)).type_as(signal)


def average_pool_args():
    return leaves(*normals(131, (12, 24), dtype=torch.bfloat16))


def average_pool_trigger():
    (noise,) = normals(132, (3, 6000))
    return leaves((3 + noise / 4).bfloat16())


# Fault: divides by max(length, eps), not sqrt(length**2 + eps). Needs length**2 near or under eps.
def unit_length_plain(vectors, eps=1e-8):
    wide = upcast(vectors)
    return (wide * (eps + wide.pow(2).sum(dim=-1, keepdim=True)).rsqrt()).type_as(vectors)


def unit_length_tiles(vectors, divisor):
    wide = upcast(vectors)
    return wide.div(divisor(energy(wide))).type_as(vectors)


def unit_length_faulty(vectors, eps=1e-8):
    return unit_length_tiles(vectors, lambda squared: squared.sqrt().clamp_min(eps))


def unit_length_fixed(vectors, eps=1e-8):
    return unit_length_tiles(vectors, lambda squared: torch.sqrt(squared + eps))


def unit_length_args():
    return leaves(*normals(141, (7, 80)))


def unit_length_trigger():
    (vectors,) = normals(142, (7, 80))
    vectors[::2] *= 4e-6
    return leaves(vectors)


# Fault: gain-gradient scratch omits a short last group. Needs width <= 40, rows > 1024, rows % 96.
def rms_gain_plain(x, gain, eps=1e-6):
    wide = upcast(x)
    rms = (eps + wide.pow(2).mean(dim=-1, keepdim=True)).sqrt()
    return (gain * (wide / rms)).type_as(x)


class ApplyGain(torch.autograd.Function):
    """Scale the columns of a matrix; each group of rows reports its share of the gain gradient."""

    @staticmethod
    def forward(ctx, table, gain, spare_line):
        ctx.spare_line = spare_line
        ctx.save_for_backward(table, gain)
        return table * gain

    @staticmethod
    def backward(ctx, grad_out):
        table, gain = ctx.saved_tensors
        height, n = table.shape
        group = 96 if height > 1024 and n <= 40 else 1
        lines = height // group + int(ctx.spare_line)
        owner = torch.arange(height) // group
        stored = owner < lines
        scratch = table.new_zeros(lines, n).index_add(0, owner[stored], (grad_out * table)[stored])
        return grad_out * gain, scratch.sum(dim=0), None


def rms_gain_tiles(x, gain, eps, *, spare_line):
    n = x.size(-1)
    require(gain.shape == (n,), "expected one gain per column")
    table = upcast(x).reshape(-1, n)
    table = table * (energy(table) / n + eps).rsqrt()
    return ApplyGain.apply(table, upcast(gain), spare_line).reshape(x.shape).type_as(x)


def rms_gain_faulty(x, gain, eps=1e-6):
    return rms_gain_tiles(x, gain, eps, spare_line=False)


def rms_gain_fixed(x, gain, eps=1e-6):
    return rms_gain_tiles(x, gain, eps, spare_line=True)


def rms_gain_args():
    return leaves(*normals(151, (20, 24), (24,)))


def rms_gain_trigger():
    return leaves(*normals(152, (1150, 24), (24,)))
