"""An operation: everything that the auditor knows about a function that it judges."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spec.arithmetic import Array
from verify.dtypes import DTYPES, Dtype
from verify.errors import UsageError, unknown
from verify.oracle import derived, reverse
from verify.oracle.arithmetics import FLOATS, Floats


class Layout(Enum):
    """How an operation's result depends on the axes of its arguments."""

    ELEMENTWISE = "acts on each element"
    ROW = "maps each row (the last axis) to a row"
    REDUCTION = "maps each row (the last axis) to a number"
    MATRIX = "takes one problem, given as matrices and vectors"


class Domain(Enum):
    """The values that one argument of an operation may take."""

    REAL = "any finite numbers"
    LOGITS = "finite numbers, or masks (-inf and the most negative finite number)"
    UNIT = "numbers from 0 to 1"
    DISTRIBUTION = "non-negative numbers that sum to 1 along the last axis"
    LABEL = "an integer index for each row"
    SCALAR = "a positive Python float"

    @property
    def is_float_array(self) -> bool:
        return self not in (Domain.LABEL, Domain.SCALAR)

    @property
    def is_unbounded(self) -> bool:
        return self in (Domain.REAL, Domain.LOGITS)

    def ordinary(self, uniform: np.ndarray, reach: float) -> Any:
        """Rows of this domain within ±reach, made from rows of numbers between 0 and 1."""
        match self:
            case Domain.UNIT:
                return uniform
            case Domain.DISTRIBUTION:
                return uniform / uniform.sum(axis=-1, keepdims=True)
            case Domain.LABEL:
                return uniform == uniform.max(axis=-1, keepdims=True)
            case Domain.SCALAR:
                return 1.0
        return reach * (2 * uniform - 1)


class Bound(NamedTuple):
    """The parts of the verdict rule that depend on the operation. Each broadcasts to the result."""

    sensitivity: Array | float
    terms: Array | float = 0
    scale: Array | float = 0


class Invariant(NamedTuple):
    """`holds(result, slack, floor, *args)` gives a boolean for each row or entry.

    `slack` is the relative rounding error allowed. For a gradient, the upstream precedes `args`.
    """

    statement: str
    holds: Callable[..., ArrayLike]


class Problems(NamedTuple):
    """What a matrix operation needs in place of rows.

    `generate(rng, dtype)` yields arguments of size about 1, `result_shape(*args)` gives the
    result's shape or raises ValueError, and `condition(*args)` is infinite where the operation
    is undefined. `scalable` lists the arguments that the search may also scale up and down.
    """

    generate: Callable[[np.random.Generator, Dtype], Iterator[tuple[Any, ...]]]
    result_shape: Callable[..., tuple[int, ...]]
    condition: Callable[..., float] | None = None
    scalable: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Operation:
    """Only `name` and `formula` are required; the rest is derived or optional.

    Callables that take `m` are written over `spec.arithmetic.Arithmetic`, with the rows on the
    last axis, and get `parameters` as keywords.

    formula:
        `(m, *args)`. Its docstring is shown as the definition.
    gradient:
        `(m, upstream, *args)`, the vector-Jacobian product; a tuple if `differentiated` > 1.
    differentiated:
        How many leading arguments have a gradient; 0 for none.
    bound, gradient_bound:
        `(m, slack, result, *args)` and `(m, slack, gradient, upstream, *args)`, giving a `Bound`.
        `slack` is the relative rounding error allowed, for second-order terms.
    scale:
        Without a bound, errors small beside it only warn. By default it is measured.
    reference, reference_vjp:
        Accurate float64 implementations. They only speed the audit up: without them, Arb
        computes every true value. They may return NaN to leave a value to Arb.
    defined, differentiable:
        `(*args)`, a boolean for each row. Other rows are not judged.
    subgradients:
        `(slack, upstream, *args)`, giving the least and the greatest acceptable gradient at
        kinks, and NaN elsewhere. Infinite limits mark an infinite slope.
    edge_cases:
        Arguments for one row, element or problem, which are always tried.
    remedy:
        How a stable implementation is usually written.
    """

    name: str
    formula: Callable[..., Array]
    layout: Layout = Layout.ELEMENTWISE
    arguments: Mapping[str, Domain] = field(default_factory=lambda: {"x": Domain.REAL})
    parameters: Mapping[str, float] = field(default_factory=dict)
    gradient: Callable[..., Any] | None = None
    differentiated: int = 1
    bound: Callable[..., Bound] | None = None
    gradient_bound: Callable[..., Any] | None = None
    scale: float | None = None
    reference: Callable[..., Any] | None = None
    reference_vjp: Callable[..., Any] | None = None
    defined: Callable[..., ArrayLike] | None = None
    differentiable: Callable[..., ArrayLike] | None = None
    subgradients: Callable[..., derived.Subgradients] | None = None
    invariants: tuple[Invariant, ...] = ()
    gradient_invariants: tuple[Invariant, ...] = ()
    problems: Problems | None = None
    edge_cases: tuple[tuple[Any, ...], ...] = ()
    remedy: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout):
            raise UsageError(f"The layout of {self.name} must be a verify.Layout.")
        if not self.domains or not all(isinstance(domain, Domain) for domain in self.domains):
            raise UsageError(f"The arguments of {self.name} must map names to verify.Domain.")
        if not all(domain.is_float_array for domain in self.domains[: self.differentiated or 1]):
            raise UsageError(f"The leading arguments of {self.name} must be arrays of floats.")
        if self.layout is Layout.MATRIX and not self.problems:
            raise UsageError(f"The matrix operation {self.name} needs `problems`.")

    @property
    def domains(self) -> tuple[Domain, ...]:
        return tuple(self.arguments.values())

    @property
    def definition(self) -> str:
        return (inspect.getdoc(self.formula) or self.name).split("\n\n")[0]

    @property
    def signature(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.parameters.items())
        return f"{self.name}({', '.join([*self.arguments, *keywords])})"

    @property
    def acts_on_rows(self) -> bool:
        return self.layout in (Layout.ROW, Layout.REDUCTION)

    @property
    def is_solver(self) -> bool:
        """Whether it has a condition number, so that sound methods are accurate only in norm."""
        return bool(self.problems and self.problems.condition)

    def with_parameters(self, values: Mapping[str, Any]) -> "Operation":
        """A copy with these parameters changed. Scalar arguments may be named too."""
        scalars = [name for name, domain in self.arguments.items() if domain is Domain.SCALAR]
        for name, value in values.items():
            if not (self.parameters or scalars):
                raise UsageError(f"{self.name} has no parameter, so {name!r} cannot be set.")
            if name not in (*self.parameters, *scalars):
                raise unknown(f"parameter of {self.name}", name, [*self.parameters, *scalars])
            if not isinstance(value, int | float | np.number) or not np.isfinite(value):
                raise UsageError(f"The parameter {name} must be a finite number, not {value!r}.")
            if name in scalars and value <= 0:
                raise UsageError(f"The parameter {name} must be positive, not {value!r}.")
            if value < 0 < self.parameters.get(name, 0):
                raise UsageError(f"The parameter {name} must not be negative, but is {value!r}.")
        changed = {name: float(values.get(name, old)) for name, old in self.parameters.items()}
        return replace(self, parameters=changed)

    def results(self, m: Floats, upstream: Array | None, args: Sequence[Any]) -> tuple[Any, ...]:
        """The value, or with an upstream the gradients."""
        if upstream is None:
            return (self._value(m, *args),)
        if self.gradient:
            with users_code(f"The gradient of {self.name}"):
                return as_tuple(self.gradient(m, upstream, *args, **self.parameters))
        return reverse.gradients(m, self._value, upstream, args, self.differentiated)

    def _value(self, m: Floats, *args: Any) -> Array:
        advice = (
            f" It is called as (m, {', '.join([*self.arguments, *self.parameters])}), and must"
            " take its functions from m, as in m.exp(x)."
        )
        with users_code(f"The formula of {self.name}", advice):
            value = self.formula(m, *args, **self.parameters)
        # A result of another shape could broadcast, and be judged as something that was not meant.
        shape: tuple[int, ...] = getattr(value, "shape", ())
        if self.problems:
            return value
        if shape != (
            *args[0].shape[:-1],
            1 if self.layout is Layout.REDUCTION else args[0].shape[-1],
        ):
            raise UsageError(
                f"The formula of {self.name} gave shape {shape} for shape {args[0].shape}, but its"
                f" layout says that it {self.layout.value}."
            )
        return value

    def kinks(self, slack: float, upstream: np.ndarray, *args: Any) -> derived.Subgradients | None:
        """The `subgradients`, which are derived if the formula is all that gives the gradient."""
        if self.subgradients:
            return self.subgradients(slack, upstream, *args)
        if self.gradient or self.reference_vjp or self.problems:
            return None
        return derived.subgradients(self._value, upstream, args, self.differentiated)

    def bounds(
        self,
        m: Floats,
        slack: float,
        results: Sequence[Array],
        upstream: Array | None,
        args: Sequence[Any],
    ) -> tuple[Bound, ...]:
        """A bound for each of the `results`. Where none is stated, an elementwise operation's is
        derived. Any other gets only a natural scale, since simulated rounding sets its limits."""
        with users_code(f"The bound of {self.name}"):
            if upstream is None and self.bound:
                return (self.bound(m, slack, results[0], *args, **self.parameters),)
            if upstream is not None and self.gradient_bound:
                gradient = results if len(results) > 1 else results[0]
                found = self.gradient_bound(m, slack, gradient, upstream, *args, **self.parameters)
                return (found,) if isinstance(found, Bound) else tuple(found)
        scale: Any = self.natural_scale(
            "value" if upstream is None else "gradient", args[0].shape[-1]
        )
        if upstream is not None and scale:
            size = m.abs(upstream)
            scale = scale * (np.max(size) if self.problems else m.max(size))
        if self.layout is not Layout.ELEMENTWISE:
            return (Bound(0, 0, scale),) * len(results)
        moving = [index for index, domain in enumerate(self.domains) if domain.is_float_array]
        moving += [] if upstream is None else [len(args)]

        def result(which: int) -> Callable[..., Array]:
            return lambda m, *inputs: self.results(m, inputs[-1], inputs[:-1])[which]

        return tuple(
            Bound(derived.sensitivity(m, result(which), [*args, upstream], moving), 0, scale)
            for which in range(len(results))
        )

    def natural_scale(self, check: str, length: int = 1) -> float:
        """`scale`, or else the size of the results for ordinary rows of this length."""
        if self.scale is not None:
            return self.scale
        return _measured_scale(self, check, 1 if self.problems else length)


@lru_cache(maxsize=256)
def _measured_scale(operation: Operation, check: str, length: int) -> float:
    rng = np.random.default_rng(0)

    def results_at(args: Sequence[Any]) -> np.ndarray:
        found = operation.results(FLOATS, None, args)
        if check == "gradient":
            found = operation.results(FLOATS, rng.choice([-1.0, 1], np.shape(found[0])), args)
        return np.concatenate(list(map(np.ravel, found)))

    def results(reach: float) -> np.ndarray:
        if operation.problems:
            problems = islice(operation.problems.generate(rng, DTYPES["float16"]), 8)
            return np.concatenate([results_at(list(map(FLOATS.array, args))) for args in problems])
        shape = -(-512 // length), length
        return results_at([d.ordinary(rng.random(shape), reach) for d in operation.domains])

    return derived.natural_scale(results)


@contextmanager
def users_code(what: str, advice: str = "") -> Iterator[None]:
    """Explains what goes wrong in a part of an operation's definition."""
    try:
        yield
    except (UsageError, np.linalg.LinAlgError, FloatingPointError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"{what} failed: {type(error).__name__}: {error}.{advice}") from error


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple) else (results,)
