"""The ways in which one thing about a call can be changed, other than a size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from verify.comparing.asking import Plain
from verify.comparing.calls import Call, Tensor
from verify.comparing.contract import Contract
from verify.comparing.runners.base import Followed, Runner
from verify.comparing.varying.characters import Axis, Characters
from verify.comparing.varying.integers import Integers, Random, Unfit
from verify.comparing.varying.layouts import EXPANDED, Layout, layouts
from verify.comparing.varying.masks import Mask
from verify.comparing.varying.reals import Reals
from verify.comparing.varying.scalars import other_values

Group = Literal["values", "indices", "scalars", "layouts", "shapes", "gradients"]
BROADCAST = "has size 1, to be broadcast, along axis"
MASKED = "has -inf at the"
_UPSTREAM = "the upstream gradient"
_MOST_PLACES = 6


@dataclass(frozen=True, eq=False)
class Change:
    """It reads as "{name} {text}", and applies to a call of any sizes. It may raise `Unfit`."""

    group: Group
    name: str
    text: str
    apply: Callable[[Call, Random], Call]

    @property
    def is_scaling_down(self) -> bool:
        _, is_scaled, factor = self.text.partition("is scaled by ")
        return bool(is_scaled) and float(factor) < 1

    def __str__(self) -> str:
        return f"{self.name} {self.text}"


class Changes:
    def __init__(
        self, runner: Runner, plain: Plain, characters: Characters, contract: Contract
    ) -> None:
        self._runner, self._plain, self._contract = runner, plain, contract
        self._characters, self._scales = characters, plain.scales()

    def of_scalars(self, call: Call) -> Iterator[list[Change]]:
        """As the other methods do, it gives a list for each argument, the likeliest first."""
        for name, value in call.leaves.items():
            if not isinstance(value, Tensor) and name not in self._contract.fixed:
                others = other_values(name, value, self._runner.pair.plain)
                yield [Change("scalars", name, f"is {x!r}", partial(_set, name, x)) for x in others]
        optional = [name for name in self._runner.signature.optional if name in call.tensors]
        yield [Change("shapes", name, "is None", partial(_set, name, None)) for name in optional]

    def _variations(self, name: str, call: Call, rng: Random) -> dict[str, Callable[[], Any]]:
        character, x = self._characters.of[name], call.tensors[name].values
        if isinstance(character, Reals):
            return dict(character.variations(x, rng, self._scales))
        if isinstance(character, Mask):
            return {text: y.copy for text, y in character.variations(x, rng)}
        x = x.astype(np.result_type(x, np.int64))  # so that no change overflows here
        found = dict(character.variations(x, self._characters.limit(name, call), rng))
        place = np.arange(x.size).reshape(x.shape)
        for marker in self._plain.markers(character.example):
            if not (character.is_offsets or character.is_counts):
                found[f"has entries of {marker}"] = np.where(place % 3 == 1 % x.size, marker, x)
                found[f"is mostly {marker}"] = np.where(place < x.size - 2, marker, x)
                found[f"is {marker} throughout"] = np.full_like(x, marker)
        return {text: np.asarray(y).copy for text, y in reversed(found.items())}

    def _varied(self, name: str, text: str, call: Call, rng: Random) -> Call:
        character, make = self._characters.of[name], self._variations(name, call, rng).get(text)
        if make is None:
            raise Unfit
        x = np.asarray(make())
        if isinstance(character, Reals):
            old = call.tensors[name].values
            x = np.where(old <= character.hidden.off, old, x) if character.hidden else x
            x = character.kept(x)
        return call.holding({name: x})

    def of_values(self, call: Call) -> Iterator[list[Change]]:
        for name, character in self._characters.of.items():
            if name not in self._runner.constants:
                group: Group = "values" if isinstance(character, Reals) else "indices"
                texts = self._variations(name, call, np.random.default_rng(0))
                yield [
                    Change(group, name, text, partial(self._varied, name, text)) for text in texts
                ]
        reals = [
            k for k, c in self._characters.of.items() if isinstance(c, Reals) and not c.is_flat
        ]
        for first, second in pairwise(reals[:4]):
            a, b = (self._characters.of[name] for name in (first, second))
            assert isinstance(a, Reals) and isinstance(b, Reals)
            is_alike = call.tensors[first].shape == call.tensors[second].shape
            if (
                is_alike
                and b.allows(a.sample)
                and a.invariants == b.invariants
                and not (a.hidden or b.hidden)
            ):
                yield [
                    Change(
                        "values", second, f"{text} {first}", partial(_near, first, second, b, gap)
                    )
                    for text, gap in (("nearly equals", 2**-5), ("equals", 0))
                ]

    def of_unread_entries(self, call: Call) -> Iterator[list[Change]]:
        for name, character in self._characters.of.items():
            if isinstance(character, Reals) and not call.tensors[name].is_parameter:
                text = "has NaN where the plain function does not read it"
                yield [Change("indices", name, text, partial(self._poisoned, name))]

    def of_masked_logits(self) -> Iterator[list[Change]]:
        """Logits are often masked with -inf, but a kernel need not take that, so it only warns."""
        for name, character in self._characters.of.items():
            is_logits = any(word in name for word in ("logit", "score", "teacher"))
            if is_logits and isinstance(character, Reals) and name not in self._contract.ranges:
                yield [
                    Change(
                        "indices", name, f"{MASKED} {end} of each row", partial(_masked, name, part)
                    )
                    for end, part in (("start", np.less), ("end", np.greater))
                ]

    def _poisoned(self, name: str, call: Call, rng: Random) -> Call:
        """Tries the first and last entries along each axis, in all of the batch and in parts."""
        x = call.tensors[name].values
        ends = [(slice(None),) * axis + (end,) for axis in range(x.ndim) for end in (-1, 0)]
        rows = range(min(len(x), _MOST_PLACES)) if x.ndim > 1 else ()
        parts = [(row, *end[1:]) for row in rows for end in ends[2:-2:2] or ends[-2:-1]]
        poisoned = call
        for place in [*ends, *parts, *((row,) for row in rows)]:
            y = poisoned.tensors[name].values.copy()
            y[place] = np.nan
            if self._plain.answer(other := call.holding({name: y})):
                poisoned = other
        if poisoned is call or not self._plain.is_unmoved(call, poisoned):
            raise Unfit
        return poisoned

    def of_layouts(self, call: Call, followed: Followed) -> Iterator[list[Change]]:
        # Random numbers are dealt out in the order of memory.
        if not self._runner.has_layouts or self._contract.contiguous or followed.tape.draws:
            return
        may_reverse = self._runner.framework == "numpy"
        for name, tensor in call.tensors.items():
            if name not in self._runner.owned and tensor.values.size > 1:
                character = self._characters.of.get(name)
                is_written = name in (*self._runner.updated, *self._contract.overwrites)
                is_tied = isinstance(character, Integers) and character.must_differ
                may_repeat = bool(character) and not is_written and not is_tied
                found = layouts(
                    len(tensor.shape), tensor.order, may_repeat=may_repeat, may_reverse=may_reverse
                )
                yield [Change("layouts", name, text, partial(_laid, name, f)) for text, f in found]
        if followed.upstream:
            rank = max(len(tensor.shape) for tensor in followed.upstream.values())
            found = layouts(rank, (), may_repeat=False, may_reverse=False)
            is_written = "upstream" in self._contract.overwrites
            summed = [("is expanded from one number, as after `.sum()`", EXPANDED)] * (
                rank > 0 and not is_written
            )
            yield [
                Change("layouts", _UPSTREAM, text, partial(_upstream, layout=layout))
                for text, layout in (*summed, *found)
            ]

    def of_gradients(self, call: Call, followed: Followed) -> Iterator[list[Change]]:
        if not followed.upstream:
            return
        styles = {"ones": "is 1 throughout", "large": "is scaled by 64"}
        styles["small"] = "is scaled by 0.001"
        if len(followed.upstream) > 1:
            styles |= {end: f"is given for the {end} result only" for end in ("first", "last")}
        yield [
            Change(
                "gradients", "no argument", "has a gradient", lambda c, _: c.without_gradients()
            ),
            *(
                Change(
                    "gradients" if "only" in text else "values",
                    _UPSTREAM,
                    text,
                    partial(_upstream, style=style),
                )
                for style, text in styles.items()
            ),
        ]
        names = [name for name, tensor in call.tensors.items() if tensor.has_gradient]
        yield [
            Change("gradients", name, "alone has a gradient", partial(_alone, name))
            for name in (names[:4] if len(names) > 1 else ())
        ]

    def of_rank(self, call: Call, batch: list[str]) -> Iterator[list[Change]]:
        """`batch` names the tensors that share the first one's leading axis."""
        if batch and not self._contract.shapes:
            yield [
                Change("shapes", batch[0], text, partial(self._reshaped, batch, reshape))
                for text, reshape in _RESHAPINGS.items()
            ]

    def of_broadcasts(self, call: Call, shared: Iterable[Axis]) -> Iterator[list[Change]]:
        """`shared` are the axes whose size another tensor has too."""
        yield [
            Change("shapes", name, f"{BROADCAST} {axis}", partial(_thinned, name, axis))
            for name, axis in shared
            if axis in (0, 1)
            and call.tensors[name].has_gradient
            and name not in self._contract.shapes
            if len(call.tensors[name].shape) > axis + 1
        ]

    def _reshaped(self, names: list[str], reshape: Any, call: Call, _: Random) -> Call:
        """It is meant only if the plain function gives the same numbers as before."""
        other = call.holding({name: reshape(call.tensors[name].values) for name in names})
        before, now = self._plain.answer(call) or [], self._plain.answer(other) or []
        unit = max((t.format.unit_roundoff for t in call.tensors.values() if t.format), default=0)
        if not now or len(now) != len(before):
            raise Unfit
        for a, b in zip(before, now, strict=True):
            slack = 16 * unit * np.abs(np.nan_to_num(a, posinf=0, neginf=0)).max(initial=0)
            if a.size != b.size or not np.allclose(a.ravel(), b.ravel(), 0, slack):
                raise Unfit
        return other


def _split(x: np.ndarray) -> np.ndarray:
    return x.reshape(2, -1, *x.shape[1:]) if len(x) % 2 == 0 else x[None]


def _merged(x: np.ndarray) -> np.ndarray:
    if x.ndim < 3:
        raise Unfit
    return x.reshape(-1, *x.shape[2:])


_RESHAPINGS = {"has one more leading axis": _split, "has its two leading axes merged": _merged}


def _masked(name: str, is_part: np.ufunc, call: Call, _: Random) -> Call:
    x = np.atleast_1d(call.tensors[name].values)
    return call.holding(
        {name: np.where(is_part(np.arange(x.shape[-1]), x.shape[-1] * 3 // 4), -np.inf, x)}
    )


def _thinned(name: str, axis: int, call: Call, _: Random) -> Call:
    return call.holding({name: call.tensors[name].values.take([0], axis)})


def _set(name: str, value: Any, call: Call, _: Random) -> Call:
    return call.having({name: value})


def _alone(name: str, call: Call, _: Random) -> Call:
    return call.without_gradients(but=name)


def _laid(name: str, layout: Layout, call: Call, _: Random) -> Call:
    return call.having({name: layout(call.tensors[name])})


def _upstream(call: Call, _: Random, **fields: Any) -> Call:
    return replace(call, upstream=replace(call.upstream, **fields))


def _near(first: str, second: str, character: Reals, gap: float, call: Call, rng: Random) -> Call:
    x = call.tensors[first].values
    if x.shape != call.tensors[second].shape:
        raise Unfit
    return call.holding({second: character.kept(x * (1 - gap * rng.random(x.shape)))})
