"""The truth and the error model of a formula, in the forms that an `Operation` takes.

Near a kink or a jump, rounding may put a sound implementation on the other side. So within
`slack` of one, what is right on either side is accepted.
"""

from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from verify.dtypes import Array
from verify.errors import UsageError
from verify.formulas.domain import domain, switches
from verify.formulas.evaluation import (
    NEGLIGIBLE,
    SCREENING,
    at_infinity,
    inside,
    screened,
    values,
    with_early_exit,
)
from verify.formulas.graph import X, evaluate, steps
from verify.formulas.parsing import parse
from verify.operations.operation import Bound
from verify.oracle.arb import ARB
from verify.oracle.arithmetics import Floats, Formula
from verify.oracle.derived import Subgradients, natural_scale
from verify.oracle.duals import derivative
from verify.oracle.intervals import INTERVALS, Interval

_SIDES = np.array([[-1.0], [1.0]])
_CLOSE, _CLOSER = (2.0**-24, 2.0**-500), (2.0**-48, 2.0**-1000)
"""Steps for one-sided limits: relative to x, and from 0."""
_SENSITIVITY_ERROR = 2.0**-8
_MOST_EDGE_CASES = 16


def _beside(x: Array, relative: float, from_zero: float) -> Array:
    """A row of points to the left of x, and a row to the right."""
    with np.errstate(over="ignore"):
        return np.asarray(x + _SIDES * np.where(x == 0, from_zero, np.abs(x) * relative))


def _accuracy(slack: float) -> tuple[float, float]:
    """A relative and an absolute error that do not count beside this slack."""
    return (SCREENING, NEGLIGIBLE) if slack > 2.0**-30 else (0.0, 0.0)


class Model:
    """Called as `(m, x)`, like the formulas of `spec`. It is pickled as its text."""

    def __init__(self, text: str, scale: float | None) -> None:
        self.__doc__, self._scale = text, scale
        root = parse(text)
        if X not in steps([root]):
            raise UsageError(f"The formula {text!r} does not depend on x.")
        self._value = with_early_exit(root, root)
        self._slope = with_early_exit(derivative(root), root)
        self._curvature = with_early_exit(derivative(derivative(root)), root)
        self._domain, self._switches = domain(root), switches(root)

    def __reduce__(self) -> tuple[Any, ...]:
        return formula_for, (self.__doc__, self._scale)

    def __call__(self, m: Floats, x: Any) -> Any:
        if m is ARB:
            return self._value(m, x)
        result = self._at(self._value, x, 0, 0)
        result[np.isinf(x)] = at_infinity(self._value, x[np.isinf(x)])
        return result

    def gradient(self, m: Floats, w: Array, x: Array) -> Array:
        return w * (self._slope(m, x) if m is ARB else self._at(self._slope, x, 0, 0))

    def reference(self, x: Array) -> Array:
        return screened(self._value, x)

    def reference_vjp(self, w: Array, x: Array) -> Array:
        return w * screened(self._slope, x)

    def defined(self, x: Array) -> Array:
        return inside(self._domain, x)

    @property
    def has_switches(self) -> bool:
        return bool(self._switches)

    @property
    def thresholds(self) -> list[float]:
        """The constants in the conditions, where the formula is likely to branch."""
        numbers = {abs(s.number) for s in steps(self._switches) if s.step == "number"}
        sizes = [float(number) for number in sorted(numbers) if 0 < number < 2**1000]
        return [sign * size for size in sizes for sign in (1, -1)][:_MOST_EDGE_CASES]

    def differentiable(self, x: Array) -> Array:
        """False at a jump, at an infinite slope and at an end of the domain."""
        result, at_switch = np.ones(x.shape, bool), self._near(x, 0)
        if not at_switch.any():
            return result
        points, accuracy = x[at_switch], (SCREENING, NEGLIGIBLE)
        close, closer = _beside(points, *_CLOSE), _beside(points, *_CLOSER)
        value, limits = (self._at(self._value, p, *accuracy) for p in (points, closer))
        far, near = (np.abs(self._at(self._slope, p, *accuracy)) for p in (close, closer))
        smooth_change = 2 * (far + near) * np.abs(closer - points) + 4 * SCREENING * np.abs(value)
        continuous = np.abs(limits - value) <= smooth_change + 4 * NEGLIGIBLE
        result[at_switch] = (continuous & (near <= 1.25 * far + 4 * NEGLIGIBLE)).all(axis=0)
        return result

    def subgradients(self, slack: float, w: Array, x: Array) -> Subgradients:
        low, high = np.full((2, *x.shape), np.nan)
        near = self._near(x, slack)
        if not near.any():
            return low, high
        points, accuracy = x[near], _accuracy(slack)
        sides = self._at(self._slope, _beside(points, slack, _CLOSER[1]), *accuracy)
        if (points == 0).any():
            sides[:, points == 0] = self._slopes_at_zero()
        # On the switch itself, the branch's own slope means nothing: where(x == 0, 1, expm1(x)/x).
        own = np.where(self._near(points, 0), np.nan, self._at(self._slope, points, *accuracy))
        slopes = np.vstack([sides, own]) * w[near]
        usable = np.isfinite(sides).all(axis=0) & ~np.isinf(slopes).any(axis=0)
        low[near] = np.where(usable, np.fmin.reduce(slopes), np.nan)
        high[near] = np.where(usable, np.fmax.reduce(slopes), np.nan)
        return low, high

    def bound(self, m: Floats, slack: float, y: Array, x: Array) -> Bound:
        """The sensitivity is |x f'(x)|. Within rounding of a jump, either side's value passes."""
        points, size = np.asarray(x, np.float64), np.abs(np.asarray(y, np.float64))
        sensitivity, near = self._sensitivity(self._slope, slack, points, size)
        if near.any():
            sensitivity[near] += self._jump(slack, points[near], sensitivity[near]) / slack
        return Bound(self._lifted(m, sensitivity, self._slope, x), 0, self.scale("value"))

    def gradient_bound(self, m: Floats, slack: float, g: Array, w: Array, x: Array) -> Bound:
        """The sensitivity is |w| (|x f''(x)| + |f'(x)|), for an upstream gradient w."""
        points, upstream, gradient = (np.asarray(a, np.float64) for a in (x, w, g))
        size = np.nan_to_num(np.abs(gradient / upstream), posinf=0)
        sensitivity, near = self._sensitivity(self._curvature, slack, points, size)
        sensitivity[near] *= 2  # the subgradients are taken up to twice the slack from the kink
        lifted = self._lifted(m, sensitivity, self._curvature, x)
        return Bound(lifted * m.abs(w) + m.abs(g), 0, m.abs(w) * self.scale("gradient"))

    def scale(self, check: str) -> float:
        """The natural scale, as given or as measured."""
        if self._scale is not None:
            return self._scale
        return self._measured_scales[check == "gradient"]

    @cached_property
    def _measured_scales(self) -> list[float]:
        def results(formula: Formula, reach: float) -> Array:
            return self._at(formula, reach * np.linspace(-1, 1, 257), _SENSITIVITY_ERROR, 0)

        return [natural_scale(partial(results, f)) for f in (self._value, self._slope)]

    def _at(self, formula: Formula, x: Array, relative: float, absolute: Array | float) -> Array:
        """NaN outside the formula's domain."""
        return values(formula, np.where(self.defined(x), x, np.nan), relative, absolute)

    def _near(self, x: Array, slack: float) -> Array:
        """Where a switch may be 0 within this relative distance of x."""
        near = np.zeros(x.shape, bool)
        if self._switches:
            with np.errstate(all="ignore"):
                reach = np.abs(x) * slack
                around = Interval(x - reach, x + reach) if slack else Interval(x, x)
            for switch in evaluate(self._switches, INTERVALS, around):
                near |= switch.holds_zero
        return near

    def _slopes_at_zero(self) -> Array:
        """The one-sided limits. A slope that is still shrinking this close to 0 tends to 0."""
        far, near = (
            self._at(self._slope, _beside(np.zeros(1), *step), 0, 0) for step in (_CLOSE, _CLOSER)
        )
        return np.where(np.abs(near) < 0.8 * np.abs(far), 0, near)

    def _sensitivity(
        self, slope: Formula, slack: float, x: Array, size: Array
    ) -> tuple[Array, Array]:
        """|x slope(x)|, the larger side's near a switch; and where that is."""

        def moved(m: Floats, x: Any) -> Any:
            return x * slope(m, x)

        error = _SENSITIVITY_ERROR * size + _accuracy(slack)[1]
        found = np.abs(values(moved, np.where(x == 0, np.nan, x), _SENSITIVITY_ERROR, error))
        near = self._near(x, slack) & (x != 0)
        if near.any():
            sides = self._at(moved, _beside(x[near], slack, 0), _SENSITIVITY_ERROR, error[near])
            found[near] = np.fmax(found[near], np.fmax.reduce(np.abs(sides)))
        return np.where(x == 0, 0, found), near

    def _jump(self, slack: float, x: Array, sensitivity: Array) -> Array:
        """The height of a jump within the slack of x. Exactly on it, the formula decides."""
        value, sides = (
            self._at(self._value, p, *_accuracy(slack)) for p in (x, _beside(x, slack, 0))
        )
        change = np.fmax.reduce(np.abs(sides - value))
        exact = [s.magnitude.high == 0 for s in evaluate(self._switches, INTERVALS, Interval(x, x))]
        return np.where((change > 2 * slack * sensitivity) & ~np.any(exact, axis=0), change, 0)

    def _lifted(self, m: Floats, sensitivity: Array, slope: Formula, x: Any) -> Any:
        """In Arb, a sensitivity that overflows float64 is still a number."""
        lifted, overflowed = m.array(sensitivity), np.isinf(sensitivity)
        if m is ARB and overflowed.any():
            found = x[overflowed] * slope(m, x[overflowed])
            lifted[overflowed] = [ball.abs_lower() for ball in found]
        return lifted


@lru_cache(maxsize=32)
def formula_for(text: str, scale: float | None) -> Model:
    return Model(text, scale)
