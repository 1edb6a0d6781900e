"""Questions to the plain function. That it accepts a call does not show that the call is meant."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from verify.comparing.calls import Call
from verify.comparing.runners.base import Followed, Runner, same
from verify.dtypes import Array
from verify.following.tape import Kind, Step

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "equal", "not_equal", "less", "greater_equal")
_BROADCASTING = (*_COMPARISONS, "expand", "where", "masked_fill", "maximum", "minimum", "copy")
_OVERWRITING = (
    "index_put",
    "_index_put_impl",
    "scatter",
    "index_copy",
    "setitem",
    "put_along_axis",
)


class Plain:
    """`example` is the record of the example."""

    def __init__(self, runner: Runner, example: Followed) -> None:
        self._runner, self._example = runner, example
        self._steps = example.tape.steps[: example.forward]
        self._thin = {key: thin for key, thin, _ in _broadcasts(example)}

    def answer(self, call: Call) -> list[Array] | None:
        """None if it raises, or gives NaN."""
        try:
            results = self._runner.glance(call)
        except Exception:
            return None
        return None if any(np.isnan(x).any() for x in results) else results

    def is_unmoved(self, call: Call, other: Call) -> bool:
        """Whether it takes both calls, and gives the same for them."""
        first, second = self.answer(call), self.answer(other)
        return bool(first and second) and all(map(same, first or (), second or ()))

    def ignores(self, call: Call, name: str, axis: int, start: int) -> bool:
        """Whether a tensor's entries from `start` on along the axis have no effect."""
        x = call.tensors[name].values
        tail = (slice(None),) * axis + (slice(start, None),)
        for sign in 1, -1:  # a maximum, or a ReLU, hides one direction
            other = x.copy()
            if x.dtype == bool:
                other[tail] = ~x[tail]
            elif call.tensors[name].format:
                other[tail] = sign * (4 * np.abs(np.nan_to_num(x[tail], posinf=0, neginf=0)) + 3)
            else:
                other[tail] = np.where(x[tail] == x.max(), x.min() - (x.min() == x.max()), x.max())
            if not self.is_unmoved(call, call.holding({name: other})):
                return False
        return True

    def clamps(self, call: Call, name: str) -> bool:
        """Whether an integer argument gives the same when its largest value is 1 less."""
        leaf = call.leaves[name]
        if isinstance(leaf, int):
            return self.is_unmoved(call, call.having({name: leaf - (1 if leaf > 0 else -1)}))
        return self.is_unmoved(
            call, call.holding({name: leaf.values - (leaf.values == leaf.values.max())})
        )

    def broadcasts_anew(self, followed: Followed) -> bool:
        """Whether it stretched an axis of size 1 that was longer in the example."""
        found = list(_broadcasts(followed))
        if [key for key, _, _ in found] == list(self._thin):
            return any(not stretched <= self._thin[key] for key, _, stretched in found)
        patterns: dict[tuple[object, ...], set[frozenset[int]]] = {}
        for key, thin in self._thin.items():  # a loop took other turns, so steps cannot be paired
            patterns.setdefault(key[1:], set()).add(thin)
        return any(
            not any(stretched <= thin for thin in patterns.get(key[1:], [stretched]))
            for key, _, stretched in found
        )

    def halves_one_column(self, followed: Followed) -> bool:
        """Whether it cut a row into a part with no entries, as it did not in the example."""
        records = followed, self._example
        now, before = (any(slot.shape[1:][-1:] == (0,) for slot in f.tape.slots) for f in records)
        return now and not before

    def is_window(self, axis: int, size: int) -> bool:
        """Whether such an axis may be a filter's, which is never long."""
        return (
            axis > 1
            and size < 8
            and any(step.kind is Kind.PRODUCT and "conv" in step.name for step in self._steps)
        )

    @property
    def scatters(self) -> bool:
        """Whether it stores by index, where the outcome of a repeated index is not defined."""
        tape = self._example.tape
        masks = {slot for slot, x in tape.given.items() if x.dtype == bool}
        for step in self._steps:
            if step.name in _OVERWRITING and tape.slots[step.operands[-1]].shape:
                indices = step.operands[1:-1]  # between the target and what is stored
                if any(tape.slots[i].dtype is None and i not in masks for i in indices):
                    return True
        return False

    def _scalars(self, step: Step) -> list[float]:
        given = (self._example.tape.given.get(slot) for slot in step.operands)
        small = [x.item() for x in given if x is not None and x.ndim == 0 and x.dtype.kind in "fi"]
        return [*step.scalars, *small]

    def markers(self, example: Array) -> list[int]:
        """The integers that it compares a tensor of this size with, such as a label of -100."""
        found, slots = [], self._example.tape.slots
        for step in self._steps:
            if step.name in _COMPARISONS and not any(slots[i].dtype for i in step.operands):
                sizes = [np.prod(slots[i].shape) for i in step.operands]
                for scalar in self._scalars(step) if example.size in sizes else ():
                    is_sign = step.name in ("lt", "ge", "less", "greater_equal") and scalar == 0
                    is_equality = step.name.endswith(("eq", "ne", "equal")) and not is_sign
                    found += [-1] if is_sign else [int(scalar)] if is_equality else []
        return list(dict.fromkeys(found))

    def scales(self) -> list[float]:
        """Sizes at which its constants begin to matter: an eps that it adds, or a bound."""
        found = []
        for step in self._steps:
            for size in (abs(s) for s in self._scalars(step) if isinstance(s, int | float)):
                is_bound = step.name.startswith(("clamp", "clip", "max", "min"))
                if (is_bound or step.name == "add") and 0 < size < 2e-3:
                    found += [size**0.5, size]
                elif (is_bound or step.name in _COMPARISONS) and 4 < size < 1e4:
                    found += [size] if self._example.tape.slots[step.operands[0]].dtype else []
        return list(dict.fromkeys(found))[:4]


def _broadcasts(
    followed: Followed,
) -> Iterator[tuple[tuple[object, ...], frozenset[int], frozenset[int]]]:
    """For each operand of an elementwise step: a key, its axes of size 1, and those stretched."""
    slots, seen = followed.tape.slots, Counter[str]()
    for step in followed.tape.steps[: followed.forward]:
        if step.kind in (Kind.ARITHMETIC, Kind.FUNCTION) or step.name in _BROADCASTING:
            seen[step.name] += 1
            result = slots[step.results[0]].shape
            for place, shape in enumerate(slots[i].shape for i in step.operands):
                if len(shape) <= len(result):
                    thin = frozenset(-n for n in range(1, len(shape) + 1) if shape[-n] == 1)
                    key = seen[step.name], step.name, place, len(shape), len(result)
                    yield key, thin, frozenset(n for n in thin if result[n] > 1)
