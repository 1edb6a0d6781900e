"""The order in which variations are tried: the cheap and the likely first.

Each stage has a share of the work. Work is counted, not timed, so a seed fixes the whole search.
"""

import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from verify.comparing.contract import Contract
from verify.comparing.runners.base import Runner
from verify.comparing.trials import Trial
from verify.comparing.variants import LARGEST_CALL, Variant, Variants
from verify.comparing.varying.changes import Change, Changes
from verify.comparing.varying.dimensions import Dimension

Stage = Generator[Variant, Trial | None, None]
"""Yields variants, and is sent each one's trial, or None if it was not meant."""

WORK = 12 * 10**8
_USUAL_CALL = 10**6
_SIZES = (1, 3, 17, 33, 7, 96, 2, 130, 24, 65, 200, 31, 257, 48, 5, 127, 768)
_LONG = (300, 1030, 2567, 4099, 16411, 70001)
_SHORT = 8
_COMBINATIONS = 60
_SLOW_SECONDS = 5
"""A kernel that takes so long, as in an interpreter, is given no longer axis."""
_TOGETHER = ("scaled by 8", "shifted by -", "scaled by 0.0002", "scaled by 64", "shifted by +")


def _in_turn(lists: Iterable[list[Change]]) -> Iterator[Change]:
    """The first of each list, then the second of each."""
    return (change for turn in zip_longest(*lists) for change in turn if change)


class Search:
    def __init__(
        self, example: Trial, variants: Variants, runner: Runner, contract: Contract, seed: int
    ) -> None:
        self._example, self._variants, self._random = example, variants, random.Random(seed)
        self._changes = Changes(runner, variants.plain, variants.characters, contract)
        self._whole = [d for d in variants.dimensions if not d.is_split]
        self._taken: dict[Dimension, list[int]] = {d: [d.size] for d in variants.dimensions}
        self._windows = [
            d for d in self._whole if variants.plain.is_window(d.axes[0][0][1], d.size)
        ]
        self._passed: list[Change] = []
        self._is_compiled = runner.framework == "jax"
        self.base = self._ragged = self._modest()

    def stages(self) -> list[tuple[str, float, Callable[[], Stage]]]:
        return [
            ("repeated calls", 0.04, self._histories),
            ("sizes", 0.15, self._sizes),
            ("sizes together", 0.04, self._joint_sizes),
            ("scalars", 0.07, self._scalars),
            ("layouts", 0.10, self._layouts),
            ("values", 0.25, self._values),
            ("long axes", 0.25, self._long_axes),
            ("combinations", 0.10, self._combinations),
        ]

    def _work(self, variant: Variant) -> float:
        trial = self._variants.prepared(variant)
        return trial.followed.tape.work if trial else math.inf

    def _modest(self) -> Variant:
        """The example, with sizes halved while that saves work and a call is still costly."""
        base = Variant({d: n for d, n in self._variants.modest.items() if n != d.size})
        work = self._work(base) if base.sizes else self._example.followed.tape.work
        halving = list(self._whole)
        while work > _USUAL_CALL and (halving := [d for d in halving if base.size(d) >= 16]):
            longest = max(halving, key=base.size)
            smaller = base.at(longest, longest.nearest(base.size(longest) // 2))
            if (less := self._work(smaller)) < 0.8 * work:
                base, work = smaller, less
            else:
                halving.remove(longest)
        self._base_work = work
        return base

    def _histories(self) -> Stage:
        yield replace(self.base, seed=1, history="after")
        yield replace(self.base, seed=2, history="refilled")
        yield replace(self.base, seed=3, history="interleaved")

    def _candidates(self, dimension: Dimension) -> list[int]:
        now = self.base.size(dimension)
        sizes = [now + 1, *_SIZES[:6], now - 1, now // 2, 2 * now, *_SIZES[6:]]
        if dimension.is_split:
            sizes = [now // 2 + 1, 2 * now, 1, now // 2, now + 1, 3 * now, 2, 2 * now + 3]
        if dimension in self._windows:
            sizes = [1, 2, 3, 4, 5, 7]
        found = dict.fromkeys(dimension.nearest(size) for size in sizes if size > 0)
        return [size for size in found if size != now][: 6 if self._is_compiled else None]

    def _short(self, but: Dimension) -> Variant:
        """Other dimensions at the least size that was taken, but not 1 or too narrow a row."""
        sizes = {}
        for dimension in (
            d for d in self._whole if not dict(d.axes).keys() & dict(but.axes).keys()
        ):
            name, axis = dimension.axes[0][0]
            is_row = axis == len(getattr(self._example.call.leaves[name], "shape", ())) - 1
            least = min(dimension.size, _SHORT - 1 if is_row else 2)
            sizes[dimension] = min(size for size in self._taken[dimension] if size >= least)
        return Variant({**self.base.sizes, **sizes})

    def _sizes(self) -> Stage:
        columns = [[(d, size) for size in self._candidates(d)] for d in self._variants.dimensions]
        pairs = [pair for turn in zip_longest(*columns) for pair in turn if pair]
        # Sizes that cost no more come first. They also show how short the other axes may be made.
        for dimension, size in sorted(
            pairs, key=lambda pair: pair[1] > 2 * self.base.size(pair[0])
        ):
            growth = size / self.base.size(dimension)
            if size > 130 and self._base_work * growth > LARGEST_CALL / 2:
                continue
            is_large = growth > 2 and self._base_work * growth > _USUAL_CALL
            trial = yield (self._short(dimension) if is_large else self.base).at(dimension, size)
            if trial and not trial.refusal:
                self._taken[dimension].append(size)

    def _joint_sizes(self) -> Stage:
        """Some paths are taken only when several sizes are large, or all are small."""
        for size in 1, 128, 67:
            wide = [d for d in self._whole if d.size > _SHORT or size == 1]
            sizes = {d: d.nearest(size) if d in wide else min(2, d.size) for d in self._whole}
            sizes = {d: n if d in wide or n in self._taken[d] else d.size for d, n in sizes.items()}
            growth = math.prod(n / self.base.size(d) for d, n in sizes.items())
            if len(wide) > 1 and growth * self._base_work < 4 * LARGEST_CALL:
                yield Variant(sizes)
        # From here on, sizes fill no tile exactly, since that hides the lanes of padding.
        ragged = {}
        for dimension in self._whole:
            now = self.base.size(dimension)
            if now > 2 and (larger := [n for n in self._taken[dimension] if now < n < 1.6 * now]):
                ragged[dimension] = min(larger)
        trial = yield (joint := Variant({**self.base.sizes, **ragged}))
        if trial and not trial.refusal:
            self._ragged = joint

    def _each(self, base: Variant, changes: Iterable[Change]) -> Stage:
        for change in changes:
            trial = yield replace(base, changes=(change,))
            if trial and not (trial.refusal or trial.faults or change.group == "shapes"):
                self._passed.append(change)

    def _scalars(self) -> Stage:
        return self._each(self._ragged, _in_turn(self._changes.of_scalars(self._example.call)))

    def _layouts(self) -> Stage:
        call, followed = self._example.call, self._example.followed
        first = (next(iter(call.tensors), ""), 0)
        leading = next((d for d in self._whole if first in dict(d.axes)), None)
        batch = [name for (name, axis), _ in leading.axes if axis == 0] if leading else []
        lists = [*self._changes.of_layouts(call, followed), *self._changes.of_rank(call, batch)]
        shared = (axis for d in self._whole if len(d.axes) > 1 for axis, _ in d.axes[::-1])
        lists += self._changes.of_broadcasts(call, shared)
        return self._each(self.base, _in_turn(lists))

    def _together(self, changes: list[list[Change]], start: str) -> tuple[Change, ...]:
        """The same change of every argument that has it, parameters aside."""
        found = (
            next((c for c in own if c.text.startswith(f"is {start}")), None) for own in changes
        )
        tensors = self._example.call.tensors
        return tuple(
            c for c in found if c and c.name in tensors and not tensors[c.name].is_parameter
        )

    def _values(self) -> Stage:
        call, followed = self._example.call, self._example.followed
        lists = [*self._changes.of_values(call), *self._changes.of_gradients(call, followed)]
        unusual = *self._changes.of_unread_entries(call), *self._changes.of_masked_logits()
        single = _in_turn([*lists, *unusual])
        for start in _TOGETHER:
            if len(changes := self._together(lists, start)) > 1:
                yield replace(self._ragged, changes=changes)
        for change in single:  # integers and masks are tried at the example's own sizes
            yield from self._each(self._ragged if change.group == "values" else self.base, [change])

    def _room(self, dimension: Dimension) -> Dimension | None:
        """Another dimension that must be at least as long, as a table of positions must."""
        longer = self._short(dimension).at(dimension, dimension.nearest(_LONG[0]))
        if max(self._taken[dimension]) > 200 or self._work(longer) < math.inf:
            return None
        others = (d for d in self._whole if d.size > dimension.size)
        sizes = ((d, d.nearest(_LONG[0] + 8)) for d in others)
        return next((d for d, size in sizes if self._work(longer.at(d, size)) < math.inf), None)

    def _long_axes(self) -> Stage:
        """Each axis grows until the next call would cost too much, judged by the growth so far."""
        call, followed = self._example.call, self._example.followed
        lists = [*self._changes.of_values(call), *self._changes.of_gradients(call, followed)]
        one_sign = self._together(lists, "shifted by +")
        one_sign += tuple(c for own in lists for c in own if c.text == "is 1 throughout")
        # For each: the longest variant so far, its work and the power by which that grows.
        reached, rooms = {}, {}
        for dimension in (d for d in self._whole if d not in self._windows):
            short = self._short(dimension).at(dimension, dimension.nearest(64))
            work = self._work(short)
            work = 4 * self._base_work if work == math.inf else work
            if work * _LONG[0] / 64 <= LARGEST_CALL:
                reached[dimension], rooms[dimension] = (short, work, 1.0), self._room(dimension)
        for size in (*(_LONG[1::2] if self._is_compiled else _LONG), 0):
            for dimension, (last, work, power) in list(reached.items()):
                longer = last.at(dimension, dimension.nearest(size))
                if room := rooms[dimension]:
                    longer = longer.at(room, room.nearest(size + 8))
                growth = longer.size(dimension) / last.size(dimension)
                trial = (yield longer) if size and work * growth**power <= LARGEST_CALL else None
                if trial and not trial.refusal:
                    now = trial.followed.tape.work
                    power = math.log(now / work) / math.log(max(growth, 1.01))
                    reached[dimension] = longer, now, min(2, power + 0.3)
                    if trial.seconds < _SLOW_SECONDS:
                        continue
                last = reached.pop(dimension)[0]
                if last.size(dimension) > 64 and one_sign:  # such sums grow, and so do their errors
                    yield replace(last, changes=one_sign)

    def _combinations(self) -> Stage:
        dimensions = self._variants.dimensions
        by_group = {c.group: [o for o in self._passed if o.group == c.group] for c in self._passed}
        # Padding at the start may hide a whole tile, before a running maximum has a value.
        for change in (c for c in by_group.get("indices", []) if " at the start " in c.text):
            last = (change.name, len(self._example.call.tensors[change.name].shape) - 1)
            for along in (d for d in self._whole if last in dict(d.axes)):
                yield replace(self._short(along).at(along, along.nearest(200)), changes=(change,))
        # A scalar often sets a threshold that only large values reach.
        large = [c for c in by_group.get("values", []) if c.text == "is scaled by 64"][:1]
        for change in by_group.get("scalars", [])[: 8 * len(large)]:
            yield replace(self.base, changes=(change, *large))
        # Or it moves what one tile reads of the next.
        for longest in sorted(self._whole, key=lambda d: d.size)[-1:]:
            tiles = self._short(longest).at(
                longest, max(n for n in self._taken[longest] if n < 300 or n == longest.size)
            )
            for change in by_group.get("scalars", [])[:4]:
                yield replace(tiles, changes=(change,))
        for seed in range(4, 4 + _COMBINATIONS // (5 if self._is_compiled else 1)):
            sizes = dict(self.base.sizes)
            for dimension in self._random.sample(dimensions, min(len(dimensions), 3)):
                most = max(130 if dimension.size > 4 else 7, self.base.size(dimension))
                sizes[dimension] = self._random.choice(
                    [n for n in self._taken[dimension] if n <= most]
                )
            variant = Variant(sizes, seed=seed)
            growth = math.prod(variant.size(d) / self.base.size(d) for d in self._whole)
            variant = variant if growth < 12 else replace(self._ragged, seed=seed)
            groups = self._random.sample(sorted(by_group), min(len(by_group), 2 + seed % 2))
            changes = [self._random.choice(by_group[group]) for group in groups]
            yield replace(variant, changes=tuple(changes))
