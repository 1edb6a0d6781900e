"""Follows a JAX function through its jaxpr.

The common primitives are computed by NumPy, since JAX would compile each for every new shape.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from verify.dtypes import DTYPES, Array
from verify.following.rounding import Nearest, is_whole
from verify.following.tape import Kind, Medium, Step, Tape, Unfollowed, format_of, widened

_NAMES = {
    Kind.EXACT: """broadcast_in_dim reshape transpose squeeze slice concatenate select_n rev split
        convert_element_type stop_gradient copy neg abs sign max min clamp floor ceil round pad
        reduce_max reduce_min reduce_window_max cummax cummin gather scatter dynamic_slice
        dynamic_update_slice iota real imag complex conj bitcast_convert_type reduce_precision
        device_put name optimization_barrier tile stack unstack""",
    Kind.ORDER: "argmax argmin sort top_k",
    Kind.ARITHMETIC: "add add_any sub mul div sqrt square integer_pow",
    Kind.PRODUCT: "dot_general conv_general_dilated",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_OPERATORS = "add sub mul neg eq ne lt le gt ge"
_FUNCTIONS = "abs sign floor ceil sqrt square exp exp2 expm1 log log1p sin cos tanh"
_BY_BITS = ("bitcast_convert_type", "nextafter", "reduce_precision")


def _broadcast(x: Array, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(n, 1) for n in range(len(shape))]), shape)


def _dot(
    a: Array, b: Array, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Array:
    if preferred_element_type is not None:  # integers of 8 bits are added in 32
        a, b = (x.astype(preferred_element_type, copy=False) for x in (a, b))
    (inner_a, inner_b), (batch_a, batch_b) = dimension_numbers
    left = [n for n in range(a.ndim) if n not in (*inner_a, *batch_a)]
    right = [n for n in range(b.ndim) if n not in (*inner_b, *batch_b)]
    batch, rows, columns = (
        [x.shape[n] for n in s] for x, s in ((a, batch_a), (a, left), (b, right))
    )
    a = a.transpose(*batch_a, *left, *inner_a).reshape(math.prod(batch), math.prod(rows), -1)
    b = b.transpose(*batch_b, *inner_b, *right).reshape(math.prod(batch), -1, math.prod(columns))
    return np.asarray(a @ b).reshape((*batch, *rows, *columns))


def _slice(x: Array, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Array:
    return x[*map(slice, start_indices, limit_indices, strides or [1] * x.ndim)]


def _running_sum(x: Array, axis: int, reverse: bool) -> Array:
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **_: function(*operands)


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(getattr(operator, name)) for name in _OPERATORS.split()},
    **{name: _elementwise(getattr(np, name)) for name in _FUNCTIONS.split()},
    "add_any": _elementwise(np.add),
    "div": lambda a, b: a / b if a.dtype.kind in "fc" else (a - np.fmod(a, b)) // b,
    "pow": _elementwise(np.power),
    "max": _elementwise(np.maximum),
    "min": _elementwise(np.minimum),
    "and": _elementwise(operator.and_),
    "or": _elementwise(operator.or_),
    "not": _elementwise(operator.invert),
    "is_finite": _elementwise(np.isfinite),
    "rsqrt": _elementwise(lambda x: 1 / np.sqrt(x)),
    "logistic": _elementwise(lambda x: np.exp(-np.logaddexp(0, -x))),
    "stop_gradient": _elementwise(np.asarray),
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype),
    "integer_pow": lambda x, y: x**y,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
    "reduce_sum": lambda x, axes, **_: x.sum(axes, x.dtype),
    "reduce_max": lambda x, axes, **_: x.max(axes),
    "reduce_min": lambda x, axes, **_: x.min(axes),
    "cumsum": _running_sum,
    "dot_general": _dot,
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "iota": lambda dtype, shape, dimension, **_: _broadcast(
        np.arange(shape[dimension], dtype=dtype), shape, [dimension]
    ),
}


def _wide(dtype: Any) -> Any:
    return widened(np.zeros(0, dtype)).dtype if format_of(dtype) else dtype


def is_key(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _wide_params(params: Mapping[str, Any]) -> dict[str, Any]:
    def wide(value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return _retraced(value)
        return _wide(value) if isinstance(value, np.dtype) else value

    return {name: wide(value) for name, value in params.items()}


@lru_cache(256)
def _retraced(given: Any) -> Any:
    """In float64, the function with which a scatter or a reduction combines two numbers."""
    jaxpr = getattr(given, "jaxpr", given)

    def combined(*operands: Any) -> list[Any]:
        values = dict(zip(jaxpr.invars, operands, strict=True))

        def value(v: Any) -> Any:
            return np.asarray(v.val, _wide(v.aval.dtype)) if isinstance(v, Literal) else values[v]

        for step in jaxpr.eqns:
            if "call_jaxpr" in step.params:  # a custom derivative, which is not needed here
                inner = _retraced(step.params["call_jaxpr"])
                results = jaxpr_as_fun(inner)(*map(value, step.invars))
            else:
                results = step.primitive.bind(*map(value, step.invars), **_wide_params(step.params))
            values.update(zip(step.outvars, jax.tree.leaves(results), strict=True))
        return [value(v) for v in jaxpr.outvars]

    shapes = (jax.ShapeDtypeStruct(v.aval.shape, _wide(v.aval.dtype)) for v in jaxpr.invars)
    with jax.enable_x64(True):
        closed = jax.make_jaxpr(combined)(*shapes)
    return closed if isinstance(given, ClosedJaxpr) else closed.jaxpr


def _computed(equation: Any, operands: list[Any], _: Sequence[Any]) -> list[Any]:
    name, params = equation.primitive.name, equation.params
    if name in _BY_BITS:
        operands = [x.astype(v.aval.dtype) for x, v in zip(operands, equation.invars, strict=True)]
    else:
        params = _wide_params(params)
    if name in _IN_NUMPY and not any(map(is_key, operands)):
        results = _IN_NUMPY[name](*operands, **params)
    else:
        with jax.enable_x64(True):
            results = equation.primitive.bind(*operands, **params)
    listed = results if equation.primitive.multiple_results else [results]
    return [
        x if is_key(x) else np.array(x, _wide(v.aval.dtype), copy=_is_foreign(x) or None)
        for x, v in zip(listed, equation.outvars, strict=True)
    ]


def _is_foreign(x: Any) -> bool:
    """NumPy's view of a JAX array cannot be written to, and so not be rounded."""
    return isinstance(x, jax.Array)


def _terms(equation: Any) -> int:
    shapes = [v.aval.shape for v in equation.invars]
    if equation.primitive.name == "dot_general":
        return math.prod(shapes[0][n] for n in equation.params["dimension_numbers"][0][0])
    if equation.primitive.name == "conv_general_dilated":
        kernel = shapes[1]
        return int(math.prod(kernel) // kernel[equation.params["dimension_numbers"].rhs_spec[0]])
    largest = max(shapes, key=math.prod, default=())
    ratio = math.prod(largest) // max(1, math.prod(equation.outvars[0].aval.shape))
    return int(ratio if ratio > 1 else max(largest, default=1))


def _kind(equation: Any) -> Kind:
    name = equation.primitive.name
    kind = _KINDS.get(name)
    if kind is not Kind.ORDER and not any(format_of(v.aval.dtype) for v in equation.outvars):
        return Kind.EXACT
    if name == "convert_element_type" and not format_of(equation.invars[0].aval.dtype):
        return Kind.ARITHMETIC
    shape = equation.outvars[0].aval.shape
    is_pointwise = all(v.aval.shape in ((), shape) for v in equation.invars)
    return kind or (Kind.FUNCTION if is_pointwise and not name.startswith("cum") else Kind.SUM)


class Recorder:
    """Puts jaxprs on `tape`. `values` has each slot's numbers, rounded as its dtype would."""

    def __init__(self) -> None:
        self.tape = Tape(Medium())
        self.values: dict[int, Any] = {}

    def give(self, value: Any, *, is_gradient: bool = False) -> int:
        value = value if hasattr(value, "dtype") else np.asarray(value)
        wide = value if is_key(value) else widened(np.asarray(value))
        slot = self.tape.give(wide, format_of(value.dtype), is_gradient=is_gradient)
        self.values[slot] = wide
        return slot

    def follow(self, closed: Any, arguments: Sequence[int]) -> list[int]:
        """The slots of a jaxpr's results, from those of its arguments."""
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = map(self.give, getattr(closed, "consts", ()))
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def slot(variable: Any) -> int:
            return self._literal(variable) if isinstance(variable, Literal) else slots[variable]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [slot(v) for v in equation.invars])
            slots.update(zip(equation.outvars, results, strict=True))
        return [slot(v) for v in jaxpr.outvars]

    def _literal(self, literal: Any) -> int:
        value = np.asarray(literal.val).astype(literal.aval.dtype)
        dtype = format_of(value.dtype)
        if not dtype or dtype.bits != 16 or is_whole(widened(value)):
            return self.give(value)
        # Tracing has rounded it, and a kernel may use it unrounded. So it must count as inexact.
        unrounded = self.tape.give(widened(value) * np.array(1 + 2.0**-30), DTYPES["float32"])
        self.values[unrounded] = self.tape.given[unrounded] = np.asarray(self.tape.given[unrounded])
        step = Step("constant", Kind.EXACT, lambda x, _: [x[0].copy()], [unrounded])
        return self._add(step, [(value.shape, dtype)])[0]

    def _add(self, step: Step, results: Any) -> Sequence[int]:
        self.tape.add(step, results)
        with np.errstate(all="ignore"):
            self.tape.perform(step, self.values, Nearest())
        return step.results

    def _equation(self, equation: Any, operands: list[int]) -> Sequence[int]:
        name, params = equation.primitive.name, equation.params
        if name == "scan":
            return self._scan(equation, operands)
        if name == "cond":
            return self.follow(params["branches"][int(self.values[operands[0]])], operands[1:])
        if name == "while":
            tested, shared = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            state = operands[shared:]
            while self.values[self.follow(params["cond_jaxpr"], operands[:tested] + state)[0]]:
                state = self.follow(params["body_jaxpr"], operands[tested:shared] + state)
            return state
        if "callback" in name or name in ("pallas_call", "ffi_call"):
            raise Unfollowed(name, "it runs code outside JAX's own primitives.")
        if name == "custom_linear_solve":
            counts = params["const_lengths"]
            own = operands[counts.matvec + counts.vecmat :][: counts.solve]
            return self.follow(params["jaxprs"].solve, own + operands[sum(counts) :])
        inner = params.get("jaxpr", params.get("call_jaxpr"))
        if inner and not name.startswith("reduce"):
            return self.follow(inner, operands)
        if not equation.outvars:
            return []
        literals = (v.val for v in equation.invars if isinstance(v, Literal))
        scalars = [np.asarray(x).item() for x in literals if np.ndim(x) == 0]
        kind = _kind(equation)
        terms = _terms(equation) if kind in (Kind.SUM, Kind.PRODUCT) else 1
        step = Step(name, kind, partial(_computed, equation), operands, scalars, terms)
        return self._add(step, [(v.aval.shape, format_of(v.aval.dtype)) for v in equation.outvars])

    def _scan(self, equation: Any, operands: list[int]) -> list[int]:
        params, slots = equation.params, self.tape.slots
        fixed, carried, order = params["num_consts"], params["num_carry"], 1 - 2 * params["reverse"]
        state, rows = operands[fixed : fixed + carried], []
        for n in range(params["length"])[::order]:
            taken: list[int] = []
            for i in operands[fixed + carried :]:
                step = Step("slice", Kind.EXACT, partial(_row, n), [i])
                taken += self._add(step, [(slots[i].shape[1:], slots[i].dtype)])
            results = self.follow(params["jaxpr"], operands[:fixed] + state + taken)
            state = results[:carried]
            rows.append(results[carried:])
        stacks = (Step("stack", Kind.EXACT, _stacked, c) for c in zip(*rows[::order], strict=True))
        described = ((v.aval.shape, format_of(v.aval.dtype)) for v in equation.outvars[carried:])
        added = (self._add(s, [d]) for s, d in zip(stacks, described, strict=True))
        return reduce(lambda so_far, more: [*so_far, *more], added, state)


def _row(n: int, operands: list[Any], _: Sequence[Any]) -> list[Any]:
    return [operands[0][n, ...]]


def _stacked(operands: list[Any], _: Sequence[Any]) -> list[Any]:
    return [np.stack(operands)]
