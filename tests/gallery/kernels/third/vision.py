"""Pooling, resizing, convolution, normalization and box kernels.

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


# avg_pool: backward divides clipped windows by the full area; needs a window past the edge.


def avg_pool_plain(x, kernel=3, stride=2):
    return F.avg_pool2d(x, kernel, stride, ceil_mode=True)


def _window_lengths(size, kernel, stride):
    starts = torch.arange(-((kernel - size) // stride) + 1) * stride
    return (size - starts[starts < size]).clamp(max=kernel)


class _AvgPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, kernel, stride, clip):
        _require(x.ndim == 4 and x.is_floating_point(), "expected a floating-point NCHW batch")
        rows, columns = (_window_lengths(n, kernel, stride) for n in x.shape[2:])
        height, width = ((len(n) - 1) * stride + kernel for n in (rows, columns))
        padded = F.pad(_up(x), (0, width - x.shape[3], 0, height - x.shape[2]))
        share = torch.outer(rows, columns).to(padded.dtype).reciprocal()
        ctx.share = share if clip else kernel**-2
        ctx.geometry = kernel, stride, height, width, x.shape
        sums = padded.unfold(3, kernel, stride).sum(-1).unfold(2, kernel, stride).sum(-1)
        return (sums * share).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        kernel, stride, height, width, shape = ctx.geometry
        taps = (_up(dy) * ctx.share).flatten(2).repeat_interleave(kernel * kernel, 1)
        dx = F.fold(taps, (height, width), kernel, stride=stride)
        return F.pad(dx, (0, shape[3] - width, 0, shape[2] - height)).to(dy.dtype), None, None, None


def avg_pool_faulty(x, kernel=3, stride=2):
    return _AvgPool.apply(x, kernel, stride, False)


def avg_pool_fixed(x, kernel=3, stride=2):
    return _AvgPool.apply(x, kernel, stride, True)


def avg_pool_args():
    return (_normal(1, 2, 4, 15, 15, dtype=torch.float16),)


def avg_pool_trigger():
    return (_normal(1, 2, 4, 15, 12, dtype=torch.float16),)


# max_pool: taps in the padding read zero; needs a border window with only negative values.


def max_pool_plain(x, kernel=3, stride=2, padding=1):
    return F.max_pool2d(x, kernel, stride, padding)


def _max_pool(x, kernel, stride, padding, border):
    _require(x.ndim == 4 and padding >= 0, "expected an NCHW batch and nonnegative padding")
    padded = F.pad(_up(x), (padding,) * 4, mode=border)
    across = padded.unfold(3, kernel, stride).max(-1).values
    return across.unfold(2, kernel, stride).max(-1).values.to(x.dtype)


def max_pool_faulty(x, kernel=3, stride=2, padding=1):
    return _max_pool(x, kernel, stride, padding, "constant")


def max_pool_fixed(x, kernel=3, stride=2, padding=1):
    return _max_pool(x, kernel, stride, padding, "replicate")


def max_pool_args():
    return (_normal(2, 2, 3, 16, 16, grad=False).sigmoid().requires_grad_(),)


def max_pool_trigger():
    return (_normal(2, 2, 3, 16, 16, mean=-1.0),)


# bilinear_resize: the step comes from the rounded output size; needs a fractional size * scale.


def bilinear_resize_plain(x, scale):
    return F.interpolate(x, scale_factor=scale, mode="bilinear", align_corners=False)


def _bilinear_resize(x, scale, step_from_size):
    _require(x.ndim == 4 and x.is_floating_point(), "expected a floating-point NCHW batch")
    image = _up(x)
    for _ in range(2):
        size = image.shape[-1]
        count = math.floor(size * scale)
        _require(count > 0 and (count != size or scale == 1), "the scale must change the size")
        step = size / count if step_from_size else 1 / scale
        source = ((torch.arange(count, dtype=image.dtype) + 0.5) * step - 0.5).clamp(min=0)
        left = source.long().clamp(max=size - 1)
        right, fraction = (left + 1).clamp(max=size - 1), source - left
        image = (image[..., left] * (1 - fraction)).addcmul(image[..., right], fraction).mT
    return image.to(x.dtype).contiguous()


def bilinear_resize_faulty(x, scale):
    return _bilinear_resize(x, scale, step_from_size=True)


def bilinear_resize_fixed(x, scale):
    return _bilinear_resize(x, scale, step_from_size=False)


def bilinear_resize_args():
    return _normal(3, 2, 3, 12, 16), 2.0


def bilinear_resize_trigger():
    return _normal(3, 2, 3, 11, 15), 1.5


# depthwise_conv: filters pick their channel by remainder; needs several filters per channel.


def depthwise_conv_plain(x, weight, dilation=1):
    return F.conv2d(x, weight, padding=dilation, dilation=dilation, groups=x.shape[1])


def _depthwise_conv(x, weight, dilation, by_remainder):
    _require(x.ndim == weight.ndim == 4 and weight.shape[1] == 1, "expected depthwise filters")
    channels, filters = x.shape[1], torch.arange(len(weight))
    source = filters % channels if by_remainder else filters // (len(weight) // channels)
    patches = F.pad(_up(x)[:, source], (dilation,) * 4)
    for axis in (2, 3):
        patches = patches.unfold(axis, (weight.shape[axis] - 1) * dilation + 1, 1)[..., ::dilation]
    return (patches * _up(weight)[:, None]).sum(-1).sum(-1).to(x.dtype)


def depthwise_conv_faulty(x, weight, dilation=1):
    return _depthwise_conv(x, weight, dilation, by_remainder=True)


def depthwise_conv_fixed(x, weight, dilation=1):
    return _depthwise_conv(x, weight, dilation, by_remainder=False)


def depthwise_conv_args(filters=8):
    x = _normal(4, 2, 8, 12, 12, dtype=torch.bfloat16)
    return x, _normal(5, filters, 1, 3, 3, dtype=torch.bfloat16, std=0.3), 2


def depthwise_conv_trigger():
    return depthwise_conv_args(filters=16)


# streaming_conv: the new state is cut from the input alone; needs fewer steps than it holds.


def streaming_conv_plain(x, state, weight):
    history = torch.cat([state, x], -1)
    y = F.conv1d(history, weight.unsqueeze(1), groups=x.shape[1])
    return F.silu(y), history[..., x.shape[-1] :]


def _streaming_conv(x, state, weight, shift_state):
    _require(x.ndim == 3 and len(weight) == x.shape[1], "expected one filter per channel")
    _require(x.dtype == state.dtype, "the state must have the input's dtype")
    history = torch.cat([_up(state), _up(x)], -1)
    y = (history.unfold(-1, weight.shape[-1], 1) * _up(weight)[:, None]).sum(-1)
    kept = history if shift_state else F.pad(_up(x), (state.shape[-1], 0))
    return (y * y.sigmoid()).to(x.dtype), kept[..., x.shape[-1] :].to(x.dtype)


def streaming_conv_faulty(x, state, weight):
    return _streaming_conv(x, state, weight, shift_state=False)


def streaming_conv_fixed(x, state, weight):
    return _streaming_conv(x, state, weight, shift_state=True)


def streaming_conv_args(steps=32):
    shapes = (2, 16, steps), (2, 16, 3), (16, 4)
    return tuple(_normal(6 + i, *s, dtype=torch.float16) for i, s in enumerate(shapes))


def streaming_conv_trigger():
    return streaming_conv_args(steps=2)


# group_norm: the variance is a difference of raw moments; needs a mean far above the spread.


def group_norm_plain(x, groups, weight, bias, eps=1e-5):
    return F.group_norm(x, groups, weight, bias, eps)


def _group_norm(x, groups, weight, bias, eps, raw_moments):
    rows = _up(x).reshape(len(x), groups, -1)
    share = 1 / rows.shape[-1]
    mean = sum(tile.sum(-1, keepdim=True) for tile in rows.split(256, -1)) * share
    if raw_moments:
        variance = ((rows * rows).sum(-1, keepdim=True) * share - mean * mean).clamp(min=0)
    else:
        variance = (rows - mean).square().sum(-1, keepdim=True) * share
    unit = ((rows - mean) * (variance + eps).rsqrt()).reshape(*x.shape[:2], -1)
    y = torch.addcmul(_up(bias).reshape(-1, 1), unit, _up(weight).reshape(-1, 1))
    return y.reshape(x.shape).to(x.dtype)


def group_norm_faulty(x, groups, weight, bias, eps=1e-5):
    return _group_norm(x, groups, weight, bias, eps, raw_moments=True)


def group_norm_fixed(x, groups, weight, bias, eps=1e-5):
    return _group_norm(x, groups, weight, bias, eps, raw_moments=False)


def group_norm_args(mean=0.0):
    return _normal(9, 2, 16, 8, 8, mean=mean), 4, _normal(10, 16), _normal(11, 16)


def group_norm_trigger():
    return group_norm_args(mean=1000.0)


# batch_norm: backward treats running statistics as batch statistics; needs training=False.


def batch_norm_plain(x, running_mean, running_var, weight, bias, training=True, eps=1e-5):
    return F.batch_norm(x, running_mean, running_var, weight, bias, training, 0.1, eps)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, running_mean, running_var, weight, bias, training, eps, project):
        rows = _up(x).movedim(1, 0).flatten(1)
        _require(rows.numel() > 0, "the batch is empty")
        mean, variance = _up(running_mean), _up(running_var)
        if training:
            count = rows.shape[1]
            mean = rows.sum(1) * (1 / count)
            variance = (rows - mean[:, None]).square().sum(1) * (1 / count)
            unbiased = variance * (count / (count - 1))
            running_mean.copy_(0.9 * _up(running_mean) + 0.1 * mean)
            running_var.copy_(0.9 * _up(running_var) + 0.1 * unbiased)
        inverse = (variance + eps).rsqrt()[:, None]
        unit = (rows - mean[:, None]) * inverse
        ctx.save_for_backward(unit, inverse * _up(weight)[:, None])
        ctx.project = project
        y = torch.addcmul(_up(bias)[:, None], unit, _up(weight)[:, None])
        return y.reshape(x.movedim(1, 0).shape).movedim(0, 1).to(x.dtype).contiguous()

    @staticmethod
    def backward(ctx, dy):
        unit, gain = ctx.saved_tensors
        rows = _up(dy).movedim(1, 0).flatten(1)
        dweight, dbias = (rows * unit).sum(1), rows.sum(1)
        if ctx.project:
            rows = rows - (dbias[:, None] + unit * dweight[:, None]) / rows.shape[1]
        dx = (rows * gain).reshape(dy.movedim(1, 0).shape).movedim(0, 1)
        return dx, None, None, dweight, dbias, None, None, None


def batch_norm_faulty(x, running_mean, running_var, weight, bias, training=True, eps=1e-5):
    return _BatchNorm.apply(x, running_mean, running_var, weight, bias, training, eps, True)


def batch_norm_fixed(x, running_mean, running_var, weight, bias, training=True, eps=1e-5):
    return _BatchNorm.apply(x, running_mean, running_var, weight, bias, training, eps, training)


def batch_norm_args():
    return _normal(12, 4, 8, 6, 6), torch.zeros(8), torch.ones(8), _normal(13, 8), _normal(14, 8)


def batch_norm_trigger():
    return *batch_norm_args(), False


# box_iou: areas are multiplied in the int16 of the corners; needs a box above 32767 pixels.


def box_iou_plain(a, b):
    a, b = a.float(), b.float()
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    overlap = sides.clamp(min=0).prod(-1)
    return overlap / (area_a[:, None] + area_b - overlap)


def _box_iou(a, b, load):
    def area(boxes):
        left, top, right, bottom = load(boxes).unbind(-1)
        return ((right - left) * (bottom - top)).float()

    _require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1] == 4, "expected rows of corners")
    tiles, others = [], b.float()
    for tile in a.split(32):
        low, high = tile.float()[:, None].split(2, -1)
        sides = (high.minimum(others[:, 2:]) - low.maximum(others[:, :2])).clamp(min=0)
        overlap = sides[..., 0] * sides[..., 1]
        tiles.append(overlap * (area(b) - overlap + area(tile)[:, None]).reciprocal())
    return torch.cat(tiles)


def box_iou_faulty(a, b):
    return _box_iou(a, b, lambda boxes: boxes)


def box_iou_fixed(a, b):
    return _box_iou(a, b, torch.Tensor.float)


def _boxes(seed, count, extent):
    corner, size = _integers(seed, 1, extent, 2, count, 2, dtype=torch.int16)
    return torch.cat([corner, corner + size], -1)


def box_iou_args(extent=64):
    return _boxes(15, 24, extent), _boxes(16, 12, extent)


def box_iou_trigger():
    return box_iou_args(extent=400)


CASES = [
    "avg_pool",
    "max_pool",
    "bilinear_resize",
    "depthwise_conv",
    "streaming_conv",
    "group_norm",
    "batch_norm",
    "box_iou",
]
