"""A loss and its claimed gradient as NumPy functions: their formulas, and their values."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from spec.prover import decide
from spec.prover.deadline import OutOfTime, time_limit
from spec.prover.decision import Unsupported
from spec.prover.evaluation import Evaluator
from spec.prover.numbers import Undefined, as_sympy
from spec.steps import Derived
from verify.errors import UsageError, unknown
from verify.suite.expect import U
from verify.suite.tracing import MAXIMUM, Traced

Arguments = dict[str, Any]
_FREE = sp.symbols("i k i3 i4 i5 i6 i7 i8", integer=True)
_FOR_ALL = sp.symbols("a1:9", integer=True)
_SAMPLES = 60


class Untraceable(Exception):
    pass


class Code:
    def __init__(
        self,
        loss: Callable[..., Any],
        gradient: Callable[..., Any],
        wrt: Any,
        shapes: Mapping[str, str | Sequence[str | int]] | None,
        given: Callable[..., Any] | None,
    ) -> None:
        self.loss, self.gradient, self.given = loss, gradient, given
        if given is not None and not callable(given):
            raise UsageError("For code, `given` is a function such as `lambda x, y: y.sum() == 1`.")
        parameters = inspect.signature(loss).parameters
        needed = [name for name, p in parameters.items() if p.default is p.empty]
        for name in [*(shapes or ()), *([] if wrt is None else [wrt])]:
            if name not in parameters:
                raise unknown("argument", str(name), parameters)
        if shapes is not None and (missing := [name for name in needed if name not in shapes]):
            raise UsageError(f'`shapes` lacks {missing[0]}. A number has the shape "".')
        self.parameters = parameters
        self.shapes = {
            name: tuple(
                map(_axis, axes.replace(",", " ").split() if isinstance(axes, str) else axes)
            )
            for name, axes in (shapes or dict.fromkeys(needed, "n")).items()
        }
        self.wrt: str = wrt or next(iter(parameters), "")
        if self.wrt not in self.shapes:
            raise UsageError("The loss has no argument with a shape to differentiate in.")
        if shapes is None and not self._takes_vectors():
            self.shapes = dict.fromkeys(needed, ())
        if shape := self._first_value(loss).shape:
            raise UsageError(f"The loss must be one number, and has the shape {shape}.")

    @property
    def sizes(self) -> list[str]:
        axes = (axis for shape in self.shapes.values() for axis in shape)
        return list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))

    @property
    def has_fixed_axis(self) -> bool:
        return any(isinstance(a, int) and a > 1 for shape in self.shapes.values() for a in shape)

    def _call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """On copies, and by position as far as the arguments run without a gap."""
        rest, leading = {name: value.copy() for name, value in arguments.items()}, []
        for name, parameter in self.parameters.items():
            if name not in rest or parameter.kind is parameter.KEYWORD_ONLY:
                break
            leading.append(rest.pop(name))
        with warnings.catch_warnings(action="ignore"):
            return function(*leading, **rest)

    def _value(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """NaN outside the domain, where `math` raises and NumPy does not."""
        try:
            return np.asarray(self._call(function, arguments), np.float64)
        except (ArithmeticError, ValueError):
            return np.full(() if function is self.loss else arguments[self.wrt].shape, np.nan)

    def _drawn(self, sizes: Mapping[str, int], rng: Any, low: float, high: float) -> Arguments:
        return {
            name: np.asarray(rng.uniform(low, high, [sizes.get(a, a) for a in shape]).round(2))[()]  # type: ignore[arg-type]
            for name, shape in self.shapes.items()
        }

    def _plain(self, sizes: Mapping[str, int] | None = None) -> Arguments:
        distinct = {name: 2 + place for place, name in enumerate(self.sizes)}
        return self._drawn(sizes or distinct, np.random.default_rng(0), 0.1, 0.9)

    def _first_value(self, function: Callable[..., Any]) -> Any:
        try:
            return np.asarray(self._call(function, self._plain()), np.float64)
        except Exception as error:
            shapes = {name: value.shape for name, value in self._plain().items()}
            raise UsageError(
                f"The {'loss' if function is self.loss else 'gradient'} cannot run on NumPy arrays"
                f" of the shapes {shapes}: {type(error).__name__}: {error}"
            ) from error

    def _takes_vectors(self) -> bool:
        try:
            return not self._first_value(self.loss).shape
        except UsageError:
            return False

    def wrong_shape(self) -> str | None:
        found, wanted = self._first_value(self.gradient).shape, self._plain()[self.wrt].shape
        if found == wanted:
            return None
        return f"The gradient has the shape {found} where {self.wrt} has the shape {wanted}."

    def formulas(
        self, sizes: Mapping[str, int], seconds: float
    ) -> tuple[Any, list[tuple[Any, Any]], list[Any]]:
        """The loss, each entry of the variable with its claimed derivative, and the hypotheses."""
        known = {name: sizes.get(name) or _size(name) for name in self.sizes}
        arguments = {
            name: Traced.named(name, [known.get(axis, axis) for axis in shape])  # type: ignore[arg-type]
            for name, shape in self.shapes.items()
        }
        try:
            with time_limit(seconds):
                loss, claimed = (
                    Traced.of(self._call(f, arguments)) for f in (self.loss, self.gradient)
                )
                given = self._hypotheses(arguments)
        except OutOfTime:
            raise Untraceable(f"it was stopped after {seconds:g} s") from None
        except Exception as error:
            raise Untraceable(error) from error
        variable = arguments[self.wrt]
        axes = [
            range(n) if n.is_Integer else [i] for n, i in zip(variable.sizes, _FREE, strict=False)
        ]
        places = list(product(*axes))
        cases = [(variable.at(*at), _unshifted(claimed.at(*at), seconds)) for at in places]
        formula = _unshifted(loss.formula, seconds)
        self._require_faithful(formula, cases, sizes)
        return formula, cases, given

    def _hypotheses(self, arguments: Arguments) -> list[Any]:
        found = self._call(self.given, arguments) if self.given else []
        conditions = map(Traced.of, found if isinstance(found, list | tuple) else [found])
        return [
            condition.at(*at)
            for condition in conditions
            for at in product(
                *(
                    range(n) if n.is_Integer else [a]
                    for n, a in zip(condition.sizes, _FOR_ALL, strict=False)
                )
            )
        ]

    def _require_faithful(self, loss: Any, cases: list[Any], sizes: Mapping[str, int]) -> None:
        """Code can tell symbols from numbers, or write through a view. So compare their values."""
        arguments = self._plain(sizes)
        lengths = {
            _size(axis): length
            for name, shape in self.shapes.items()
            for axis, length in zip(shape, arguments[name].shape, strict=True)
            if isinstance(axis, str)
        }

        def look_up(variable: Any) -> Any:
            if isinstance(variable, tuple):
                return Fraction(arguments[variable[0].name][variable[1:]])
            return Fraction(lengths[variable] if variable in lengths else arguments[variable.name])

        gradient = self._value(self.gradient, arguments)
        expected = [(loss, self._value(self.loss, arguments))]
        for entry, formula in cases:
            last = dict(zip(_FREE, (sp.Integer(n - 1) for n in gradient.shape), strict=False))
            place = tuple(int(index.xreplace(last)) for index in getattr(entry, "indices", ()))
            expected.append((formula.xreplace(last), gradient[place]))
        for formula, value in expected:
            try:
                exact = float(as_sympy(Evaluator(look_up)(formula)))
            except (Undefined, Unsupported):
                continue
            # A wrong formula differs in the leading digits, and rounding at this point does not.
            if not abs(exact - value) <= 1e-6 * (1 + abs(exact)):
                raise Untraceable("it computes something else on numbers")

    def arguments_at(self, values: Mapping[Any, Any], sizes: Mapping[str, int]) -> Arguments:
        """A counterexample as lists. An entry that it leaves open is 1."""
        lengths = {name: sizes.get(name) or int(values.get(_size(name), 1)) for name in self.sizes}
        arguments = {}
        for name, shape in self.shapes.items():
            array = np.empty([int(lengths.get(str(axis), axis)) for axis in shape], np.object_)
            symbolic = Traced.named(name, [2] * len(shape))
            for place in np.ndindex(array.shape):
                array[place] = values.get(symbolic.at(*place), 1)
            arguments[name] = array.tolist()
        return arguments

    def samples(self) -> Iterator[Arguments]:
        """From the smallest sizes up, at those points where the hypotheses hold."""
        rng = np.random.default_rng(0)
        for count in range(_SAMPLES):
            sizes = {name: int(rng.integers(1, 2 + count // 10)) for name in self.sizes}
            arguments = self._drawn(sizes, rng, *((0.05, 0.95), (-2, 2), (-8, 8))[count % 3])
            found = self._call(self.given, arguments) if self.given else []
            if all(map(np.all, found if isinstance(found, list | tuple) else [found])):
                yield arguments

    def against_differences(self, arguments: Arguments) -> tuple[Any, Any, Any]:
        """The claimed gradient, central differences, and how far the two may be apart.

        Halving the step quarters the truncation error, so the change bounds what is left of it.
        The fourth difference is about the jump in slope at a kink, and excuses one. The loss is
        taken to be computed to 1,000 roundoffs, and a gradient to a part in 1e8.
        """
        x, step = np.array(arguments[self.wrt]), 2.0**-16
        true, allowed = np.empty(x.shape), np.empty(x.shape)
        for place in np.ndindex(x.shape):
            values = []
            for multiple in range(-2, 3):
                moved = x.copy()
                moved[place] += multiple * step
                values.append(self._value(self.loss, arguments | {self.wrt: moved[()]}))
            a, b, c, d, e = values
            true[place] = (d - b) / (2 * step)
            change, kink = (
                (e - a) / (4 * step) - true[place],
                (a - 4 * b + 6 * c - 4 * d + e) / step,
            )
            rounding = 1000 * U * (1 + np.max(np.abs(values))) / step
            allowed[place] = 4 * (abs(change) + abs(kink)) + rounding + 1e-8 * abs(true[place])
        return self._value(self.gradient, arguments), true, allowed


def _axis(axis: str | int) -> str | int:
    if str(axis).isdecimal() and int(axis) > 0:
        return int(axis)
    if not str(axis).isidentifier():
        raise UsageError(f"An axis is a name or a positive size, not {axis!r}.")
    return axis


def _size(name: str) -> Any:
    return sp.Symbol(name, integer=True, positive=True)


def _unshifted(formula: Any, seconds: float) -> Any:
    """Code subtracts a maximum for stability. If any number would do, so will 0."""
    maxima = {x: sp.S.Zero for x in formula.atoms(sp.Indexed) if x.base.name.startswith(MAXIMUM)}
    plain = formula.xreplace(maxima)
    if maxima and not decide(Derived("", "", formula, plain), seconds=seconds):
        raise Untraceable("its value depends on a maximum")
    return plain
