"""The floating-point formats."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from verify.errors import unknown
from verify.system.underflow import with_gradual_underflow

Array = NDArray[Any]

WORKING_LIMIT = 2.0**40


@dataclass(frozen=True)
class Dtype:
    name: str
    bits: int
    unit_roundoff: float
    largest: float
    smallest_normal: float
    smallest_subnormal: float

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    @property
    def budget(self) -> float:
        """In 16 bits a budget of 16 would pass an error of several percent."""
        return 4.0 if self.bits == 16 else 16.0

    @property
    def floor(self) -> float:
        """Excuses flushing to zero, except in float16, whose subnormals are everyday sizes."""
        return self.smallest_subnormal if self.name == "float16" else self.smallest_normal

    @property
    def accumulator_roundoff(self) -> float:
        """Sums must be accumulated in at least float32."""
        return min(self.unit_roundoff, 2.0**-24)

    @property
    def working_range(self) -> tuple[float, float]:
        return max(1 / WORKING_LIMIT, self.smallest_subnormal), min(WORKING_LIMIT, self.largest)

    @property
    def has_extremes(self) -> bool:
        """Whether some numbers lie outside the working range. In float16 none does."""
        return self.largest > WORKING_LIMIT

    def round(self, values: Any) -> Array:
        """The nearest numbers of this format, as float64."""
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return np.asarray(values, np.float64).astype(self.numpy).astype(np.float64)

    def shortest(self, value: float) -> float:
        """The decimal with the fewest digits that rounds to the same number of this format."""
        if self.bits == 64 or not np.isfinite(value):
            return float(value)
        decimals = (float(f"{value:.{digits}e}") for digits in range(9))
        return next((d for d in decimals if self.round(d) == value), float(value))


@with_gradual_underflow
def _described(scalar_type: Any) -> Dtype:
    info = ml_dtypes.finfo(scalar_type)  # type: ignore[no-untyped-call]
    # The library's own smallest subnormal is 0 if it was first asked for while they were flushed.
    largest, normal, eps = map(float, (info.max, info.smallest_normal, info.eps))
    return Dtype(str(info.dtype), info.bits, eps / 2, largest, normal, normal * eps)


DTYPES = {
    dtype.name: dtype
    for dtype in map(_described, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16))
}
FORMATS = DTYPES | {
    name: _described(getattr(ml_dtypes, name))
    for name in ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
}
"""With those that only store quantized numbers. Nothing computes in them."""


def name_of(dtype: Any) -> str:
    """Takes a name, or a NumPy, PyTorch or JAX dtype."""
    return str(getattr(dtype, "__name__", getattr(dtype, "name", dtype))).removeprefix("torch.")


def dtype_named(dtype: Any, among: dict[str, Dtype] = DTYPES) -> Dtype:
    if (name := name_of(dtype)) not in among:
        raise unknown("dtype", name, among)
    return among[name]
