"""Makes a failing call smaller and rounder, within a fixed number of further calls."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from verify.dtypes import Array
from verify.operations.case import Case
from verify.operations.operation import Domain

Change = Callable[[Case], Case]


class Shrinker:
    """`fails(case)` calls the subject. `admits(case)` says whether a case may be tried at all."""

    def __init__(
        self, fails: Callable[[Case], bool], admits: Callable[[Case], bool], calls: int
    ) -> None:
        self._fails, self._admits, self._calls = fails, admits, calls

    def _accepts(self, old: Case, new: Case) -> bool:
        arrays: list[Any] = [(case.upstream, *case.args) for case in (old, new)]
        if self._calls <= 0 or (new.batch == old.batch and all(map(np.array_equal, *arrays))):
            return False
        if not self._admits(new):
            return False
        self._calls -= 1
        return self._fails(new)

    def _first(self, case: Case, *changes: Change) -> Case:
        """The first change that still fails, or the case as it was."""
        for change in changes:
            with np.errstate(all="ignore"):
                candidate = change(case)
            if self._accepts(case, candidate):
                return candidate
        return case

    def _repeatedly(self, case: Case, *changes: Change) -> Case:
        while (changed := self._first(case, *changes)) is not case:
            case = changed
        return case

    def fewer_items(self, case: Case, kept: int = 0) -> Case:
        """Halves the batch while it fails. The first `kept` items stay."""

        def half(which: int, case: Case) -> Case:
            rest = np.arange(kept, case.count)
            if len(rest) < 2:
                return case
            return case.take(np.append(np.arange(kept), np.array_split(rest, 2)[which]))

        return self._repeatedly(case, partial(half, 0), partial(half, 1))

    def shorter(self, case: Case) -> Case:
        if case.operation.problems:
            return self._repeatedly(case, *(partial(_examples, pick) for pick in _PICKS[:2]))
        if not case.operation.acts_on_rows:
            return case
        if case.length > 16:
            case = self._first(case, partial(_changed, change=np.ones_like), _leveled)
        return self._repeatedly(case, *(partial(_columns, pick) for pick in _PICKS))

    def nearer_one(self, case: Case) -> Case:
        for factor in (2.0**-64, 2.0**-8, 0.5):
            case = self._repeatedly(case, partial(_toward_one, factor))
        return case

    def rounder(self, case: Case) -> Case:
        if (w := case.upstream) is not None:
            upstreams = np.ones_like(w), np.copysign(np.ceil(np.abs(w)), w)
            case = self._first(case, *(partial(replace, upstream=new) for new in upstreams))
        case = self._first(case, *_roundings(case))
        if case.count == 1 and 1 < case.args[0].size <= 4 and not case.operation.problems:
            for column in range(case.length):
                case = self._first(case, partial(_zeroed, column))
        return case


def _changed(case: Case, change: Callable[[Array], Array], *, only_unbounded: bool = False) -> Case:
    """With the change made to every unmasked entry, and distributions summing to 1 again."""

    def apply(array: Array, domain: Domain) -> Array:
        if only_unbounded and not domain.is_unbounded:
            return array
        new: Array = np.where(case.masks(array, domain), array, change(array))
        if domain is Domain.DISTRIBUTION:
            top = np.arange(new.shape[1]) == new.argmax(axis=1, keepdims=True)
            total = new.sum(axis=1, keepdims=True)
            new = np.where(abs(1 - total) < new.max() / 2, new + top * (1 - total), new / total)
        return case.dtype.round(new)

    return case.mapped(apply)


def _to_digits(digits: int, rounding: Callable[[Array], Array], x: Array) -> Array:
    exponent = np.floor(np.log10(np.where(x == 0, 1, np.abs(x)))) - digits + 1
    mantissa = np.copysign(rounding(np.abs(x) / 10.0**exponent), x)
    if x.size > 64:
        return np.asarray(mantissa * 10.0**exponent)
    decimals = np.vectorize(lambda m, e: float(f"{m:.0f}e{e:.0f}") if np.isfinite(m) else m)
    return np.asarray(decimals(mantissa, exponent))


def _roundings(case: Case) -> Iterator[Change]:
    def of(change: Callable[[Array], Array]) -> Change:
        return lambda case: _changed(case, change)

    yield of(lambda x: _to_digits(1, np.round, np.round(x)))
    for digits in (1, 2):
        yield of(partial(_to_digits, digits, np.round))
        yield of(partial(_to_digits, digits, np.ceil))
    # A round offset, with what lies on top of it rounded too.
    yield of(lambda x: _to_digits(1, np.round, x.max()) + _to_digits(1, np.round, x - x.max()))
    for digits in (3, 4, 6, 9, 12):
        if 10.0**-digits > case.dtype.unit_roundoff:
            yield of(partial(_to_digits, digits, np.round))


def _toward_one(factor: float, case: Case) -> Case:
    size = float(case.magnitude.max())
    if size == 0 or factor <= size <= 1 / factor:
        return case
    return _changed(case, lambda x: x * (factor if size > 1 else 1 / factor), only_unbounded=True)


def resized(case: Case, magnitudes: Array) -> Case:
    """With each row scaled to the given magnitude. A row of zeros stays."""
    with np.errstate(all="ignore"):
        factors = np.where(case.magnitude > 0, magnitudes / case.magnitude, 1)[:, None]
        return _changed(case, lambda x: x * factors, only_unbounded=True)


def _zeroed(column: int, case: Case) -> Case:
    return _changed(case, lambda x: np.where(np.arange(x.shape[1]) == column, 0, x))


def _leveled(case: Case) -> Case:
    """Each row as its median but for its two extremes, which prints compactly."""

    def level(x: Array) -> Array:
        extreme = np.zeros(x.shape, bool)
        for index in (x.argmax(axis=1), x.argmin(axis=1)):
            extreme[np.arange(len(x)), index] = True
        return np.where(extreme, x, np.sort(x, axis=1)[:, x.shape[1] // 2, None])

    return _changed(case, level)


_PICKS: tuple[Callable[[int], slice], ...] = (
    lambda n: slice(n // 2, None),
    lambda n: slice(None, n - n // 2),
    lambda n: slice(min(1, n - 1) if n <= 4 else 0, None),
    lambda n: slice(None, max(1, n - 1) if n <= 4 else n),
)


def _columns(pick: Callable[[int], slice], case: Case) -> Case:
    kept = pick(case.length)

    def cut(table: Any) -> Any:
        if not isinstance(table, np.ndarray) or table.shape[1] < case.length:
            return table
        part = table[:, kept].copy()
        if part.dtype == bool:  # a label that is cut off moves to the first class
            part[:, 0] |= ~part.any(axis=1)
        return part

    shorter = replace(case, args=tuple(map(cut, case.args)), upstream=cut(case.upstream))
    return case if shorter.length == case.length else _changed(shorter, lambda x: x)


def _examples(pick: Callable[[int], slice], case: Case) -> Case:
    """A tall problem with fewer rows, if every array has a row for each example and stays tall."""
    shapes = [array.shape[1:] for array in case.args if isinstance(array, np.ndarray)]
    if any(s[0] != case.length or 2 * max(s[1:], default=1) >= case.length for s in shapes):
        return case
    fewer = case.mapped(lambda array, _: array[:, pick(case.length)].copy())
    try:
        return fewer if fewer.value_shape == case.value_shape else case
    except ValueError:  # a user's operation may take one size only
        return case
