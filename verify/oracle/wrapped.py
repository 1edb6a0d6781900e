"""Arrays that stand in for a formula's numbers, and see each step that it takes."""

import operator
from collections.abc import Callable
from typing import Any

Step = Callable[..., Any]

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def _forward(step: Step) -> Callable[["Wrapped", Any], Any]:
    return lambda self, other: self.combine(step, self, other)


def _reflected(step: Step) -> Callable[["Wrapped", Any], Any]:
    return lambda self, other: self.combine(step, other, self)


def transpose(x: Any) -> Any:
    return x.T


class Wrapped:
    """Turns every operator into a call of `combine`."""

    value: Any
    __array_ufunc__ = None  # makes NumPy arrays defer to the operators below

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.value, "shape", ()))

    def combine(self, step: Step, *operands: Any) -> Any:
        raise NotImplementedError

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError("NumPy's functions do not work on a formula's arrays")

    def __len__(self) -> int:
        return self.shape[0]

    def __neg__(self) -> Any:
        return self.combine(operator.neg, self)

    @property
    def T(self) -> Any:
        return self.combine(transpose, self)

    __getitem__ = _forward(operator.getitem)
    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __matmul__, __rmatmul__ = _forward(operator.matmul), _reflected(operator.matmul)
    __pow__ = _forward(operator.pow)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)

    def __eq__(self, other: Any) -> Any:
        return self.combine(operator.eq, self, other)

    def __ne__(self, other: Any) -> Any:
        return self.combine(operator.ne, self, other)

    def __hash__(self) -> int:
        return id(self)
