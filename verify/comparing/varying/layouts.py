"""The ways in which the same values can lie in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from verify.comparing.calls import Tensor
from verify.following.tape import Shape

Layout = Callable[[Tensor], Tensor]


def _strides(shape: Shape, order: Shape) -> Shape:
    order = order or tuple(range(len(shape)))
    return tuple(
        math.prod(shape[n] for n in order[order.index(a) + 1 :]) for a in range(len(shape))
    )


def _placed(tensor: Tensor, strides: Shape, offset: int, size: int) -> Tensor:
    """The memory is never smaller than the tensor, so that ignoring strides reads no other's."""
    return replace(tensor, placement=(strides, offset, max(size, offset + tensor.values.size)))


def _ordered(order: Callable[[list[int]], list[int]]) -> Layout:
    return lambda t: _placed(t, _strides(t.shape, tuple(order([*range(len(t.shape))]))), 0, 0)


def _within(grown: Callable[[int, int, int], int], step: int = 1) -> Layout:
    """A part of a larger tensor, whose size along each axis is `grown(size, axis, rank)`."""

    def layout(t: Tensor) -> Tensor:
        whole = tuple(grown(n, axis, len(t.shape)) for axis, n in enumerate(t.shape))
        strides = _strides(whole, t.order)
        return _placed(t, (*strides[:-1], strides[-1] * step), 0, math.prod(whole))

    return layout


def _expanded(axes: slice) -> Layout:
    def layout(t: Tensor) -> Tensor:
        repeated = range(len(t.shape))[axes]
        first = t.values[*(slice(1 if a in repeated else None) for a in range(len(t.shape)))]
        strides = [0 if a in repeated else s for a, s in enumerate(_strides(first.shape, t.order))]
        return _placed(t.holding(np.broadcast_to(first, t.shape).copy()), tuple(strides), 0, 0)

    return layout


def _reversed(t: Tensor) -> Tensor:
    strides = _strides(t.shape, t.order)
    return _placed(t, (*strides[:-1], -strides[-1]), strides[-1] * (t.shape[-1] - 1), 0)


EXPANDED = _expanded(slice(None))
_LAYOUTS: dict[str, tuple[int, Layout]] = {
    "has its last two axes transposed in memory": (2, _ordered(lambda a: [*a[:-2], *a[:-3:-1]])),
    "is every second entry of wider rows": (1, _within(lambda n, a, r: n * (1 + (a == r - 1)), 2)),
    "is a slice of wider rows": (2, _within(lambda n, a, r: n + 8 * (a == r - 1))),
    "starts 3 entries into its memory": (1, lambda t: _placed(t, _strides(t.shape, t.order), 3, 0)),
    "has its first two axes transposed in memory": (3, _ordered(lambda a: [*a[1::-1], *a[2:]])),
    "is a slice of a tensor that is larger along every axis": (3, _within(lambda n, a, r: n + 1)),
    "is a slice along axis 1": (3, _within(lambda n, a, r: n + 3 * (a == 1))),
    "is a slice along axis 2": (4, _within(lambda n, a, r: n + 3 * (a == 2))),
    "has its axes 1 and 2 transposed in memory": (4, _ordered(lambda a: [0, *a[2:0:-1], *a[3:]])),
    "is channels-last": (4, _ordered(lambda a: [0, *a[2:], *a[1:2]])),
}


def layouts(
    rank: int, order: Shape, *, may_repeat: bool, may_reverse: bool
) -> Iterator[tuple[str, Layout]]:
    """Each is for tensors of any shape, and leaves one of too few axes as it is."""
    found = dict(_LAYOUTS)
    if order:
        found["is contiguous"] = 2, _ordered(list)
    if may_repeat:
        found["is expanded along its first axis"] = 2, _expanded(slice(1))
    if may_reverse:
        found["has a negative stride"] = 1, _reversed
    for text, (least, layout) in found.items():
        if rank >= least:
            yield text, lambda t, n=least, f=layout: f(t) if len(t.shape) >= n else t  # type: ignore[misc]
