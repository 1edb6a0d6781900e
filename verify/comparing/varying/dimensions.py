"""Which axes of the example must change size together. The plain function is asked."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice

from verify.comparing.asking import Plain
from verify.comparing.calls import Call
from verify.comparing.contract import Contract
from verify.comparing.varying.characters import SCALAR, Axis, Characters, size_in
from verify.comparing.varying.integers import Unfit
from verify.following.tape import Shape

Axes = frozenset[Axis]
_MOST_PROBES = 260
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
_LARGE, _MODEST = 2**17, 64
"""An example of more entries is first cut down, to axes of about this size."""


@dataclass(frozen=True)
class Dimension:
    """Axes with their sizes in the example. The first is the longest, and the rest follow it.

    The plain function takes multiples of `step`, and the contract asks for those of `multiple`.
    A split is a part of a dimension that can also change without the `others`, as queries can.
    """

    axes: tuple[tuple[Axis, int], ...]
    step: int = 1
    multiple: int = 1
    others: tuple[Axis, ...] = ()
    word: str | None = None

    @property
    def is_split(self) -> bool:
        return bool(self.others)

    @property
    def size(self) -> int:
        return self.axes[0][1]

    def at(self, size: int) -> dict[Axis, int]:
        # Offsets have one entry more than there are segments.
        is_offset = any(n == self.size - 1 for _, n in self.axes) and self.size > 2
        return {
            axis: max(1, size - 1) if is_offset and n < self.size else -(-size * n // self.size)
            for axis, n in self.axes
        }

    def nearest(self, size: int) -> int:
        """The least size from this one on that may be taken. Few heads may be any number."""
        unit = self.multiple if size < self.step <= 8 else math.lcm(self.step, self.multiple)
        return -(-size // unit) * unit


def sizes_of(chosen: Mapping[Dimension, int]) -> dict[Axis, int]:
    ordered = sorted(chosen, key=lambda dimension: dimension.is_split)
    return {axis: n for dimension in ordered for axis, n in dimension.at(chosen[dimension]).items()}


def _has_tensor(axes: Axes) -> bool:
    return any(axis != SCALAR for _, axis in axes)


class Finder:
    """`held` names the tensors whose shapes cannot change."""

    def __init__(
        self, characters: Characters, plain: Plain, contract: Contract, held: Iterable[str]
    ) -> None:
        self._characters, self._plain, self._contract = characters, plain, contract
        self._example, self._sizes = characters.example, characters.sizes
        self._words = {(name, axis): word for name, axis, word in contract.axes()}
        self._held = held = {*held, *contract.fixed}
        free = [
            axis
            for axis, size in self._sizes.items()
            if axis[0] not in held and not self._words.get(axis, "").isdecimal()
            if size > 1 or axis in self._words or self._is_batch(axis)
        ]
        tied: dict[object, set[Axis]] = {}
        for axis in free:
            tied.setdefault(self._words.get(axis, axis), set()).add(axis)
        self._atoms = [frozenset(axes) for axes in tied.values()]
        self._cut: dict[Axis, int] = {}
        self._is_slack: dict[Axis, bool] = {}

    def _is_batch(self, axis: Axis) -> bool:
        """Any other axis of size 1 is more likely there to be broadcast."""
        shape = self._example.tensors[axis[0]].shape
        first = next(iter(self._example.tensors.values())).shape
        return axis[1] == 0 and first[:1] == (1,) and len(shape) > (len(first) < 3)

    def _dimension(self, axes: Axes) -> Dimension:
        ordered = [(axis, size) for axis, size in self._sizes.items() if axis in axes]
        words = [self._words[axis] for axis, _ in ordered if axis in self._words]
        multiple = math.lcm(*(self._contract.multiples.get(word, 1) for word in words))
        ordered.sort(key=lambda member: -member[1])
        return Dimension(tuple(ordered), multiple=multiple, word=next(iter(words), None))

    def _takes(self, sizes: Mapping[Axis, int]) -> bool:
        for clamps in False, True:
            try:
                call = self._characters.resized({**self._cut, **sizes}, clamps=clamps)
            except Unfit:
                return False
            if self._plain.answer(call):
                return not self.has_ignored_excess(call)
            if all(n >= self._sizes[axis] for axis, n in {**self._cut, **sizes}.items()):
                break
        return False

    def _now(self, dimension: Dimension) -> int:
        return self._cut.get(dimension.axes[0][0], dimension.size)

    def _doubles(self, axes: Axes) -> bool:
        dimension = self._dimension(axes)
        return _has_tensor(axes) and self._takes(dimension.at(2 * self._now(dimension)))

    def has_ignored_excess(self, call: Call) -> bool:
        """Whether an axis outgrew those of its size, and the plain function just drops the rest."""
        for axis, size in self._sizes.items():
            name, number = axis
            if number == SCALAR or len(call.tensors[name].shape) != len(
                self._example.tensors[name].shape
            ):
                continue
            peers = [size_in(call, a) for a, n in self._sizes.items() if n == size and a != axis]
            least = min(peers, default=self._cut.get(axis, size))
            if size_in(call, axis) > least and self._plain.ignores(call, name, number, least):
                if axis not in self._is_slack:  # a table or a cache may have room to spare
                    self._is_slack[axis] = self._plain.ignores(
                        self._example, name, number, size - 1
                    )
                if not self._is_slack[axis]:
                    return True
        return False

    def _aligned(self, atoms: list[Axes]) -> list[Axes]:
        """Those that are at the same place in their tensors, counted from either end."""
        places: dict[object, set[Axis]] = {}
        for atom in atoms:
            name, axis = min(atom)
            rank = 0 if axis == SCALAR else len(self._example.tensors[name].shape)
            for place in ((axis, rank), axis, axis - rank) if rank else ():
                places.setdefault(place, set()).update(atom)
        return list(dict.fromkeys(map(frozenset, places.values())))

    def _least_sets(self, atoms: list[Axes], works: Callable[[Axes], bool]) -> list[Axes]:
        """The smallest unions of atoms that work, as far as a limited number of tries shows."""
        unions = (
            frozenset[Axis]().union(*chosen)
            for count in range(1, len(atoms) + 1)
            for chosen in combinations(atoms, count)
        )
        likely = [*self._aligned(atoms), frozenset[Axis]().union(*atoms)]
        found: list[Axes] = []
        for axes in sorted(dict.fromkeys([*likely, *islice(unions, _MOST_PROBES)]), key=len):
            if not any(known & axes for known in found) and works(axes):
                found.append(axes)
        return found

    def _classes(self, atoms: list[Axes]) -> list[list[Axes]]:
        sizes = sorted({self._sizes[min(atom)] for atom in atoms}, reverse=True)
        return [[atom for atom in atoms if self._sizes[min(atom)] == size] for size in sizes]

    def _cut_down(self) -> None:
        """Keeps the sizes' ratios if it can, since a kernel may rely on them."""
        large = [atom for atom in self._atoms if self._sizes[min(atom)] > _MODEST]
        groups = [[*a, *b] for a, b in combinations(self._classes(large), 2)]
        for atoms in chain(self._classes(large), groups, [large]):
            whole = frozenset[Axis]().union(*atoms)
            for axes in dict.fromkeys([whole, *self._aligned(atoms)]):
                if axes and not axes & self._cut.keys():
                    dimension, size = self._dimension(axes), max(self._sizes[a] for a in axes)
                    while size > _MODEST and min(dimension.at(size).values()) > 8:
                        size = size // 2 if size % 2 == 0 else size // 16 * 8
                    if self._takes(cut := dimension.at(dimension.nearest(size))):
                        self._cut |= cut

    def dimensions(self) -> tuple[list[Dimension], dict[Dimension, int]]:
        """Those that can change, and sizes for them at which a call is not too large."""
        if self._example.entries > _LARGE:
            self._cut_down()
        parts = dict(pair for atoms in self._classes(self._atoms) for pair in self._equal(atoms))
        whole = self._with_unequal(list(parts))
        found = [self._stepped(self._dimension(axes)) for axes in whole + self._shared_heads(whole)]
        start = {dimension: self._now(dimension) for dimension in found}
        found += [
            replace(self._stepped(self._dimension(part)), others=tuple(sorted(axes - part)))
            for axes, own in parts.items()
            for part in own
            if _has_tensor(part) and part != axes and self._sizes[min(part)] > 1
        ]
        return sorted(found, key=self._place), start

    def _equal(self, atoms: list[Axes]) -> Iterator[tuple[Axes, list[Axes]]]:
        """Among axes of one size, each set that is a dimension, with the parts that it splits into.

        Sets that can change alone are still one dimension if they are aligned, as queries and keys
        are. Axes that cannot change alone join a set with which they can.
        """
        least = self._least_sets(atoms, self._doubles)
        rest = frozenset[Axis]().union(*atoms).difference(*least)
        aligned, taken = sorted(self._aligned(atoms), key=len, reverse=True), frozenset[Axis]()
        for axes in [*aligned, *(part | rest for part in least), rest.union(*least)]:
            parts = [part for part in least if part & axes]
            is_joint = axes & rest or (axes in aligned and len(parts) > 1)
            is_union = parts and all(part <= axes for part in parts)
            if is_joint and is_union and not axes & taken and self._doubles(axes):
                taken |= axes
                yield axes, [*parts, axes & rest]
        yield from ((part, []) for part in least if not part & taken)

    def _with_unequal(self, whole: list[Axes]) -> list[Axes]:
        """The other axes may be tied to some of another size, as a table is to half of a width."""
        left = [a for a in self._atoms if self._sizes[min(a)] > 1 and not any(a & w for w in whole)]
        whole += self._least_sets(left, self._doubles) if len(self._classes(left)) > 1 else []
        left = [atom for atom in left if _has_tensor(atom) and not any(atom & w for w in whole)]
        for axes in (frozenset[Axis]().union(*atoms) for atoms in self._classes(left)):
            joined = next((known for known in whole if self._doubles(known | axes)), None)
            whole = [known | axes if known is joined else known for known in whole]
        return whole

    def _shared_heads(self, known: list[Axes]) -> list[Axes]:
        """Axes of size 1 that can grow while the results keep their shapes, as one key head can."""
        example = self._example
        ones = [
            frozenset([(name, axis)])
            for name, tensor in example.tensors.items()
            for axis, size in enumerate(tensor.shape)
            if size == 1
            and len(tensor.shape) > 2
            and name not in (*self._held, *self._contract.shapes)
            if not any((name, axis) in axes for axes in known)
        ]

        def shapes(sizes: dict[Axis, int]) -> list[Shape]:
            call = self._characters.resized({**self._cut, **sizes})
            return [x.shape for x in self._plain.answer(call) or ()]

        return [
            axes
            for axes in self._aligned(ones)
            if len(axes) > 1
            and self._doubles(axes)
            and shapes(dict.fromkeys(axes, 2)) == shapes({})
        ]

    def _place(self, dimension: Dimension) -> tuple[bool, int]:
        return dimension.is_split, min(list(self._sizes).index(axis) for axis, _ in dimension.axes)

    def _stepped(self, dimension: Dimension) -> Dimension:
        now = self._now(dimension)
        steps: Iterator[int] = (step for step in (*_STEPS, 3, 6, 12) if now % step == 0)
        taken = (
            step
            for step in sorted(steps)
            if any(self._takes(dimension.at(n)) for n in (now + step, now - step) if n > 1)
        )
        return replace(dimension, step=next(taken, now))
