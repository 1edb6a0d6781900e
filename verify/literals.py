"""Arrays as short text: for reading, and as NumPy source that rebuilds them exactly."""

from typing import Any

import numpy as np

from verify.dtypes import Array, Dtype

_IN_FULL = 16
"""Up to this many entries are simply listed."""
_LONGEST_PERIOD = 1024


def as_number(value: float) -> str:
    """Like `repr`, but without a long run of zeros."""
    text = repr(value)
    return np.format_float_scientific(value, trim="-") if text.endswith("00000.0") else text


def _listed(values: Array, dtype: Dtype | None, names: str = "") -> str:
    """Nested lists of the shortest decimals; `names` prefixes inf and nan."""
    if np.ndim(values):
        return f"[{', '.join(_listed(part, dtype, names) for part in values)}]"
    if dtype is None:
        return str(values)
    value = float(values)
    if not np.isfinite(value):
        return f"-{names}inf" if value < 0 else f"{names}{value}"
    return as_number(dtype.shortest(value))


def as_source(array: Array, dtype: Dtype | None) -> str:
    """An expression for a float64 array that rounds to this one, or for integers with no dtype."""
    flat = array.ravel()
    if flat.size <= _IN_FULL:
        return f"np.array({_listed(array, dtype, 'np.')})"
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    if len(starts) == 1:
        return f"np.full({array.shape}, {_listed(flat[0], dtype, 'np.')})"
    if len(starts) * 3 < flat.size:
        counts = np.diff(starts, append=flat.size).tolist()
        return f"np.repeat({_listed(flat[starts], dtype, 'np.')}, {counts}).reshape{array.shape}"
    for period in 1 + np.flatnonzero(flat[1 : min(_LONGEST_PERIOD, flat.size // 2) + 1] == flat[0]):
        if np.array_equal(flat[period:], flat[:-period]):
            return f"np.resize({_listed(flat[:period], dtype, 'np.')}, {array.shape})"
    if dtype and flat.size > _LONGEST_PERIOD:  # the search for shortest decimals would take seconds
        digits = flat.astype(np.float64 if dtype.bits == 64 else np.float32).astype(str)
        return f"np.array({' '.join(digits)!r}.split(), float).reshape{array.shape}"
    return f"np.array({_listed(array, dtype, 'np.')})"


def as_glance(value: Any, dtype: Dtype | None) -> str:
    """One line, which leaves out the middle of a long array."""
    array = np.asarray(value)
    dtype = dtype if array.dtype.kind == "f" else None
    if array.ndim == 2 and len(array) == 1 and array.size > _IN_FULL:
        array = array[0]
    if array.size <= _IN_FULL:
        return _listed(array, dtype)
    flat = array.ravel()
    if (flat == flat[0]).all():
        return f"{_listed(flat[0], dtype)} throughout, shape {np.shape(value)}"
    ends = f"{_listed(flat[:3], dtype)[:-1]}, ..., {_listed(flat[-2:], dtype)[1:]}"
    return f"{ends}, shape {np.shape(value)}"
