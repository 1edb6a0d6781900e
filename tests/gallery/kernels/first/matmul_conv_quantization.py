"""Matmuls, convolutions, pooling and quantization, each as plain, faulty and fixed functions."""

import itertools

import torch
import torch.nn.functional as F

E5M2_MAX = 57344.0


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


def _dot(a, b, tile=32):
    _need(b.ndim >= 2 and a.shape[-1] == b.shape[-2], "inner sizes do not match")
    return sum(p @ q for p, q in zip(a.split(tile, -1), b.split(tile, -2), strict=True))


# linear_gelu: every split of the inner axis adds the bias; needs an inner size above 256.


def linear_gelu_plain(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def _linear_gelu(x, weight, bias, bias_once, split=256):
    _need(weight.ndim == 2 and x.shape[-1] == weight.shape[1], "inner sizes do not match")
    total, offset = 0, _up(bias)
    pairs = zip(_up(x).split(split, -1), _up(weight).split(split, -1), strict=True)
    for i, (rows, columns) in enumerate(pairs):
        partial = _dot(rows, columns.t())
        total = total + (partial if i and bias_once else partial + offset)
    return F.gelu(total).to(x.dtype)


def linear_gelu_faulty(x, weight, bias):
    return _linear_gelu(x, weight, bias, bias_once=False)


def linear_gelu_fixed(x, weight, bias):
    return _linear_gelu(x, weight, bias, bias_once=True)


def linear_gelu_args(inner=128):
    x, bias = _normal(1, 16, inner, dtype=torch.float16), _normal(2, 48, dtype=torch.float16)
    return x, _normal(3, 48, inner, dtype=torch.float16, std=0.1), bias


def linear_gelu_trigger():
    return linear_gelu_args(inner=512)


# residual_bmm: the path for large tiles cuts its operands to TF32; needs 64 rows and 64 columns.


def residual_bmm_plain(a, b, residual, alpha):
    return residual + alpha * torch.bmm(a, b)


def _tf32(x):
    cut = (x.detach().float().contiguous().view(torch.int32) & -8192).view(torch.float32)
    return x + (cut - x.detach())


def _residual_bmm(a, b, residual, alpha, allow_tf32):
    _need(a.ndim == b.ndim == 3 and a.dtype == b.dtype == residual.dtype, "operands must match")
    left, right = _up(a), _up(b)
    if allow_tf32 and min(a.shape[1], b.shape[2]) >= 64:
        left, right = _tf32(left), _tf32(right)
    return (_dot(left, right, 16) * alpha + _up(residual)).to(a.dtype)


def residual_bmm_faulty(a, b, residual, alpha):
    return _residual_bmm(a, b, residual, alpha, allow_tf32=True)


def residual_bmm_fixed(a, b, residual, alpha):
    return _residual_bmm(a, b, residual, alpha, allow_tf32=False)


def residual_bmm_args(rows=32, columns=24):
    return _normal(4, 2, rows, 48), _normal(5, 2, 48, columns), _normal(6, 2, rows, columns), 0.5


def residual_bmm_trigger():
    return residual_bmm_args(rows=64, columns=96)


# conv2d: the column offset of a tap ignores the dilation; needs a dilation above 1.


def conv2d_plain(x, weight, stride, padding, dilation):
    return F.conv2d(x, weight, None, stride, padding, dilation)


def _taps(x, size, stride, dilation, column_step):
    """Yields the position of each tap and the pixels that it reads from a padded image."""
    reach = [x.shape[2 + i] - dilation * (size[i] - 1) for i in range(2)]
    _need(min(*reach, *size, stride, dilation) > 0, "the window does not fit")
    for i, j in itertools.product(range(size[0]), range(size[1])):
        top, left = i * dilation, j * column_step
        yield i, j, x[:, :, top : top + reach[0] : stride, left : left + reach[1] : stride]


def _conv2d(x, weight, stride, padding, dilation, column_step):
    _need(x.ndim == weight.ndim == 4 and padding >= 0, "expected four axes and no cropping")
    _need(x.shape[1] == weight.shape[1] > 0, "channels do not match")
    padded, filters = F.pad(_up(x), (padding,) * 4), _up(weight)
    taps = _taps(padded, weight.shape[2:], stride, dilation, column_step)
    out = sum(pixels.movedim(1, -1) @ filters[:, :, i, j].t() for i, j, pixels in taps)
    return out.movedim(-1, 1).contiguous().to(x.dtype)


def conv2d_faulty(x, weight, stride, padding, dilation):
    return _conv2d(x, weight, stride, padding, dilation, column_step=1)


def conv2d_fixed(x, weight, stride, padding, dilation):
    return _conv2d(x, weight, stride, padding, dilation, column_step=dilation)


def conv2d_args(dilation=1):
    return _normal(7, 2, 4, 12, 12), _normal(8, 8, 4, 3, 3, std=0.2), 1, 1, dilation


def conv2d_trigger():
    return conv2d_args(dilation=2)


# max_pool: loads outside the image give zero; needs a border window with no positive value.


def max_pool_plain(x, size, stride, padding):
    return F.max_pool2d(x, size, stride, padding)


def _max_pool(x, size, stride, padding, outside):
    _need(x.ndim == 4 and 0 <= padding <= size // 2, "bad input shape or padding")
    padded, best = F.pad(_up(x), (padding,) * 4, mode=outside), None
    for _, _, pixels in _taps(padded, (size, size), stride, 1, 1):
        wins = None if best is None else (pixels > best) | pixels.isnan()
        best = pixels if best is None else torch.where(wins, pixels, best)
    return best.to(x.dtype)


def max_pool_faulty(x, size, stride, padding):
    return _max_pool(x, size, stride, padding, outside="constant")


def max_pool_fixed(x, size, stride, padding):
    return _max_pool(x, size, stride, padding, outside="replicate")


def max_pool_args(mean=0.0):
    x = _normal(9, 2, 3, 16, 16, dtype=torch.float16, grad=False).abs() + mean
    return x.requires_grad_(), 3, 2, 1


def max_pool_trigger():
    return max_pool_args(mean=-3.0)


# streaming_conv: the next state is cut from x alone; needs fewer new steps than the state holds.


def streaming_conv_plain(x, state, weight):
    joined = torch.cat([state, x], -1)
    out = F.conv1d(joined, weight[:, None], groups=len(weight))
    return F.silu(out), joined[..., x.shape[-1] :]


def _streaming_conv(x, state, weight, keep_history):
    _need(x.ndim == 3 and x.numel() and x.dtype == state.dtype, "bad input")
    length, held = x.shape[-1], state.shape[-1]
    _need(weight.shape == (x.shape[1], held + 1), "the state must be one step short of the filter")
    joined, taps = torch.cat([_up(state), _up(x)], -1), _up(weight)
    out = sum(joined[..., i : i + length] * taps[:, i, None] for i in range(held, -1, -1))
    history = joined if keep_history else F.pad(_up(x), (held, 0))
    return F.silu(out).to(x.dtype), history[..., length:].to(x.dtype)


def streaming_conv_faulty(x, state, weight):
    return _streaming_conv(x, state, weight, keep_history=False)


def streaming_conv_fixed(x, state, weight):
    return _streaming_conv(x, state, weight, keep_history=True)


def streaming_conv_args(length=32):
    shapes = (2, 16, length), (2, 16, 3), (16, 4)
    return tuple(_normal(10 + i, *shape, dtype=torch.bfloat16) for i, shape in enumerate(shapes))


def streaming_conv_trigger():
    return streaming_conv_args(length=1)


# quantize_rows: the buffer of row maxima is never cleared; needs an earlier call of larger values.

_ROW_MAXIMA = {}


def quantize_rows_plain(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def _quantize_rows(x, buffers, tile=32):
    _need(x.numel() and not x.requires_grad, "expected a nonempty tensor without gradients")
    tiles, shape = x.float().split(tile, -1), (*x.shape[:-1], 1)
    peak = buffers.get(shape, torch.zeros(shape, dtype=torch.float32))
    for part in tiles:
        peak = torch.maximum(peak, part.abs().amax(-1, keepdim=True))
    buffers[shape] = peak
    scale = peak.clamp(min=1e-8) / 127
    codes = [(part / scale).clamp(-127, 127).round().to(torch.int8) for part in tiles]
    return torch.cat(codes, -1), scale


def quantize_rows_faulty(x):
    return _quantize_rows(x, _ROW_MAXIMA)


def quantize_rows_fixed(x):
    return _quantize_rows(x, {})


def quantize_rows_args():
    return (_normal(13, 16, 128, dtype=torch.float16, grad=False),)


def quantize_rows_trigger():
    """Runs the earlier call, then returns the arguments for the next one."""
    x = _normal(14, 11, 128, dtype=torch.float16, grad=False)
    quantize_rows_faulty(x * 20)
    return (x,)


# cast_float8: the cast does not saturate; needs a value beyond the range that the scale covers.


def cast_float8_plain(x, scale):
    scaled = (x.float() * scale).clamp(-E5M2_MAX, E5M2_MAX)
    return scaled.to(torch.float8_e5m2), x.abs().max().float()


def _cast_float8(x, scale, saturate, tile=512):
    _need(scale.ndim == 0 and not x.requires_grad, "expected one scale and no gradients")
    codes, peaks = [], []
    for part in x.float().reshape(-1).split(tile):
        peaks.append(torch.maximum(part.max().abs(), part.min().abs()))
        scaled = part * scale
        if saturate:
            scaled = torch.where(scaled.abs() > E5M2_MAX, scaled.sign() * E5M2_MAX, scaled)
        codes.append(scaled.to(torch.float8_e5m2))
    return torch.cat(codes).view(x.shape), torch.stack(peaks).max()


def cast_float8_faulty(x, scale):
    return _cast_float8(x, scale, saturate=False)


def cast_float8_fixed(x, scale):
    return _cast_float8(x, scale, saturate=True)


def cast_float8_args(std=1.0):
    return _normal(15, 32, 64, dtype=torch.bfloat16, std=std, grad=False), torch.tensor(4096.0)


def cast_float8_trigger():
    return cast_float8_args(std=10.0)


# int8_matmul: the zero point is subtracted in int8 and wraps; needs a nonzero zero point.


def int8_matmul_plain(a, b, zero_point, scales):
    return ((a.int() - zero_point) @ b.int().t()).float() * scales


def _int8_matmul(a, b, zero_point, scales, subtract_on_load):
    _need(a.dtype == b.dtype == torch.int8 and b.ndim == 2, "expected int8 operands")
    _need(isinstance(zero_point, int) and -128 <= zero_point <= 127, "bad zero point")
    if subtract_on_load:
        total = _dot((a - zero_point).int(), b.int().t())
    else:
        total = _dot(a.int(), b.int().t()) - zero_point * b.sum(1, dtype=torch.int32)
    return total.float() * scales


def int8_matmul_faulty(a, b, zero_point, scales):
    return _int8_matmul(a, b, zero_point, scales, subtract_on_load=True)


def int8_matmul_fixed(a, b, zero_point, scales):
    return _int8_matmul(a, b, zero_point, scales, subtract_on_load=False)


def int8_matmul_args(zero_point=0):
    a, b = _integers(16, -127, 128, 8, 96), _integers(17, -127, 128, 24, 96)
    scales = _normal(18, 24, std=0.2, grad=False).exp() * 1e-4
    return a.to(torch.int8), b.to(torch.int8), zero_point, scales


def int8_matmul_trigger():
    return int8_matmul_args(zero_point=20)


# packed_linear: the repacked weight is cached by identity; needs it changed in place between calls.

_LAST_PACKED = {}


def packed_linear_plain(x, codes, scales):
    return x @ (codes.to(x.dtype) * scales[:, None]).t()


def _packed_linear(x, codes, scales, cache):
    _need(codes.dtype == torch.int8 and codes.ndim == 2, "expected an int8 matrix")
    _need(scales.shape == codes.shape[:1], "expected one scale a row")
    if cache.get("source") is not codes:
        cache.update(source=codes, packed=codes.t().clone(memory_format=torch.contiguous_format))
    rows = _up(x)
    return (_dot(rows, cache["packed"].to(rows.dtype)) * _up(scales)).to(x.dtype)


def packed_linear_faulty(x, codes, scales):
    return _packed_linear(x, codes, scales, _LAST_PACKED)


def packed_linear_fixed(x, codes, scales):
    return _packed_linear(x, codes, scales, {})


def packed_linear_args():
    scales = (_normal(19, 32, std=0.2, grad=False).exp() * 0.002).bfloat16()
    codes = _integers(20, -127, 128, 32, 64).to(torch.int8)
    return _normal(21, 8, 64, dtype=torch.bfloat16), codes, scales


def packed_linear_trigger():
    """Runs the earlier call and reloads the weight. Copying the result hides the fault."""
    x, codes, scales = packed_linear_args()
    packed_linear_faulty(x, codes, scales)
    codes.copy_(_integers(22, -127, 128, 32, 64))
    return x, codes, scales


CASES = [
    "linear_gelu",
    "residual_bmm",
    "conv2d",
    "max_pool",
    "streaming_conv",
    "quantize_rows",
    "cast_float8",
    "int8_matmul",
    "packed_linear",
]
