"""The ways in which the same array can lie in memory.

`Case.strides` is a layout, which all arrays then have, or a layout and the name of the one array
that has it: "stepped" or "stepped upstream".
"""

from typing import Any

import numpy as np

from verify.dtypes import Array
from verify.operations.case import Case

CONTIGUOUS = "contiguous"
LAYOUTS = ("transposed", "stepped", "padded", "expanded")
_PADDING = 3

Placement = tuple[tuple[int, ...], int, int]
"""An array's strides, its offset and the size of its memory, all counted in entries."""


def named_arrays(case: Case) -> dict[str, Any]:
    """What the subject is given, in order. Scalars, and a missing upstream, are among them."""
    inputs = zip(case.operation.arguments, case.inputs(), strict=True)
    return {**dict(inputs), "upstream gradient": case.upstream_input()}


def placements(case: Case) -> list[Placement | None]:
    """For each of `named_arrays`, where it lies, or None if it is contiguous."""
    layout, _, only = case.strides.partition(" ")
    return [
        _placement(array, layout)
        if layout != CONTIGUOUS and only in ("", name) and np.size(array) > 1
        else None
        for name, array in named_arrays(case).items()
    ]


def _placement(array: Array, layout: str) -> Placement | None:
    """The memory is never smaller than the array, so that ignoring strides reads no other's."""
    shape = array.shape
    if layout in ("transposed", "padded") and sum(n > 1 for n in shape) < 2:
        return None
    if layout == "transposed":
        return _packed(shape[::-1])[::-1], 0, array.size
    if layout == "stepped":
        return tuple(2 * stride for stride in _packed(shape)), 0, 2 * array.size
    if layout == "padded":
        whole = tuple(n + _PADDING for n in shape)
        return _packed(whole), sum(_packed(whole)), int(np.prod(whole))
    same = [n > 1 and (array == array.take([0], axis)).all() for axis, n in enumerate(shape)]
    packed = _packed(tuple(1 if repeats else n for repeats, n in zip(same, shape, strict=True)))
    strides = tuple(0 if repeats else s for repeats, s in zip(same, packed, strict=True))
    return (strides, 0, array.size) if any(same) else None


def _packed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def described(case: Case) -> str:
    """The layout and the arrays that have it: "transposed q and k"."""
    layout, _, only = case.strides.partition(" ")
    names = [name for name, at in zip(named_arrays(case), placements(case), strict=True) if at]
    return f"{layout} {' and '.join(names) or only or 'arrays'}"
