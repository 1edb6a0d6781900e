"""A formula evaluated as a subject might: in a narrow dtype, and with some steps done wrongly."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from verify.dtypes import DTYPES, Array, Dtype
from verify.operations.case import Case
from verify.oracle.arithmetics import Floats

Step = Callable[[Array], Any]
Fault = Callable[[Step, Array], Array | int]
"""Takes the sound step and its operand, and gives the faulty result."""


@dataclass(frozen=True)
class Faults:
    """`steps` replaces "sum", "max", "count" (a mean's divisor) or a function such as "log".

    With a `site`, only that use of each step is faulty, counting from 0.
    """

    steps: Mapping[str, Fault] = field(default_factory=dict)
    site: int | None = None


class Machine(Floats):
    """Each step is rounded to the dtype. Sums are accumulated in at least float32."""

    def __init__(self, dtype: Dtype, faults: Faults, library: Any = np) -> None:
        super().__init__(library)
        self._type, self._faults = dtype.numpy, faults
        self._wide = at_least_float32(dtype).numpy
        self.uses: Counter[str] = Counter()

    def _step(self, name: str, sound: Step, x: Any) -> Any:
        self.uses[name] += 1
        fault = self._faults.steps.get(name)
        is_here = self._faults.site in (None, self.uses[name] - 1)
        return fault(sound, x) if fault and is_here else sound(x)

    def array(self, values: Any) -> Array:
        return np.asarray(values).astype(self._type)

    def number(self, value: float) -> float:
        return float(value)  # a Python float takes the dtype of the array that it meets

    def apply(self, name: str, x: Any) -> Any:
        if isinstance(x, int | float):
            return float(Floats().apply(name, x))
        sound = _erfc(self._np) if name == "erfc" else getattr(self._np, name)
        return self._step(name, sound, x).astype(self._type)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return super().where(condition, a, b).astype(self._type)

    def _total(self, x: Any) -> Any:
        return self._step("sum", super().sum, x.astype(self._wide))

    def sum(self, x: Any) -> Any:
        return self._total(x).astype(self._type)

    def mean(self, x: Any) -> Any:
        return (self._total(x) / self._step("count", lambda x: x.shape[-1], x)).astype(self._type)

    def max(self, x: Any) -> Any:
        return self._step("max", super().max, x)


def _erfc(library: Any) -> Step:
    def erfc(x: Any) -> Any:
        return Floats().erfc(x.astype(np.float64)).astype(x.dtype)

    if library is np:
        return erfc
    from autograd.extend import defvjp, primitive

    traced: Step = primitive(erfc)
    defvjp(traced, lambda _, x: lambda g: g * np.exp(-x * x) * (-2 / math.sqrt(math.pi)))
    return traced


def uses(case: Case) -> Counter[str]:
    """How often the operation's formula takes each step."""
    m = Machine(DTYPES["float64"], Faults())
    case.operation.formula(m, *case.operands(m)[1], **case.operation.parameters)
    return m.uses


def at_least_float32(dtype: Dtype) -> Dtype:
    return dtype if dtype.bits > 16 else DTYPES["float32"]


def evaluated(
    case: Case,
    formula: Callable[..., Any] | None = None,
    faults: Faults = Faults(),
    *,
    dtype: Dtype | None = None,
    backward: Callable[..., Any] | None = None,
) -> Array:
    """The table of results, by default of the operation's own formula in at least float32.

    A gradient comes from `backward(m, upstream, *args)`, or else from autodiff of the formula.
    """
    operation, dtype = case.operation, dtype or at_least_float32(case.dtype)
    formula, m = formula or operation.formula, Machine(dtype, faults)
    upstream, args = case.operands(m)
    if upstream is None:
        results: Any = formula(m, *args, **operation.parameters)
    elif backward:
        results = backward(m, upstream, *args, **operation.parameters)
    else:
        import autograd.numpy  # slow to import, and most audits have no gradient to explain

        m, count = Machine(dtype, faults, autograd.numpy), operation.differentiated
        pull_back, _ = autograd.make_vjp(
            lambda leading: formula(m, *leading, *args[count:], **operation.parameters)
        )(tuple(args[:count]))
        results = pull_back(upstream)
    return case.dtype.round(case.table(results if isinstance(results, tuple) else [results]))
