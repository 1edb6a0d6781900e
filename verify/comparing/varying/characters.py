"""What each argument of the example is like, so that one of any size can be made."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from verify.comparing.asking import Plain
from verify.comparing.calls import Call, Tensor
from verify.comparing.contract import Contract
from verify.comparing.varying.integers import Integers, is_distinct
from verify.comparing.varying.masks import Mask
from verify.comparing.varying.reals import Reals
from verify.following.rounding import is_whole

Axis = tuple[str, int]
"""A tensor's name and the number of an axis, or the name of an integer argument and `SCALAR`."""
SCALAR = -1
Character = Integers | Mask | Reals
_MOST_LIMITS = 6


def _is_uniform(x: np.ndarray) -> bool:
    """As `rand` makes them, which says nothing of the range that is meant."""
    return x.size > 15 and x.min() >= 0 and 0.8 < x.max() <= 1 and abs(x.mean() - 0.5) < 0.15


class Characters:
    def __init__(self, example: Call, plain: Plain, contract: Contract, seed: int) -> None:
        self.example, self._plain, self._contract, self._seed = example, plain, contract, seed
        self.sizes: dict[Axis, int] = {
            (name, axis): size
            for name, tensor in example.tensors.items()
            for axis, size in enumerate(tensor.shape)
        }
        self.sizes |= {
            (k, SCALAR): v for k, v in example.leaves.items() if type(v) is int and v > 1
        }
        reals = {
            k: t.values for k, t in example.tensors.items() if t.is_real and not t.is_parameter
        }
        # The sign of the first argument, which is the data, is likely an accident too.
        self._free = [
            name for name, x in [*reals.items()][:1] if x.size > 15 and np.abs(x).max() > 1
        ]
        uniform = [name for name, x in reals.items() if _is_uniform(x)]
        self._free += uniform if len(uniform) == len(reals) else set(uniform) & {next(iter(reals))}
        self.of: dict[str, Character] = {}
        for name, tensor in example.tensors.items():
            if (
                name not in contract.fixed
                and tensor.values.size
                and tensor.values.dtype.kind != "c"
            ):
                self.of[name] = self._character(name, tensor)

    def _character(self, name: str, tensor: Tensor) -> Character:
        x, dtype = tensor.values, tensor.format
        if not tensor.has_gradient and (mask := Mask.of(x, name)):
            return mask
        if not dtype:
            return self._integers(name, x)
        is_count = is_whole(x) and np.isfinite(x).all() and not tensor.has_gradient
        if is_count and ("step" in name or Integers(x, 0, 0, None, False).is_run):
            return Integers(x, int(x.min()), int(x.max()), None, False)
        reals = Reals.of(x, dtype, is_free=name in self._free)
        if ends := self._contract.ranges.get(name):  # they are clipped to it later
            return replace(reals, lowest=-np.inf, highest=np.inf) if ends[0] < 0 else reals
        return reals

    def _integers(self, name: str, x: np.ndarray) -> Integers:
        negatives = np.unique(x[x < 0])
        lowest = int(x[x >= 0].min()) if len(negatives) == 1 and x.max() >= 0 else int(x.min())
        must_differ = is_distinct(x) and self._plain.scatters
        found = Integers(x, lowest, int(x.max()), None, must_differ)
        if lowest < 0 or x.dtype.itemsize == 1:
            return found
        sizes = sorted(set(self.sizes.values()))
        if x.ndim == 1 and x.size > 1 and x.sum() in sizes and not found.is_offsets:
            counts = replace(found, limit=int(x.sum()))
            if not self._plain.answer(self.example.holding({name: x + 1})) or "size" in name:
                return counts
        is_length = "len" in name.lower()
        for size in [size for size in sizes if size >= x.max()][:_MOST_LIMITS]:
            is_measure = size == x.max() or is_length
            if self._is_top(name, x, size if is_measure else size - 1):
                least = min(lowest, 1) if is_measure else 0
                return Integers(x, least, size - (not is_measure), size, must_differ)
            if (
                not is_measure
                and not found.is_sorted
                and lowest
                and self._is_top(name, x, size, True)
            ):
                return Integers(x, 1, size - 1, size, must_differ)
        return found

    def _is_top(self, name: str, x: np.ndarray, top: int, is_strict: bool = False) -> bool:
        """Whether the plain function takes this value, and refuses or clamps any larger one."""
        at, over, beyond = (
            self.example.holding({name: np.where(x == x.max(), top + more, x)}) for more in range(3)
        )
        if not self._plain.answer(at):
            return False
        if not self._plain.answer(over):
            return True
        return self._plain.is_unmoved(at if is_strict else over, beyond)

    def limit(self, name: str, call: Call) -> int | None:
        """For an index, the least present size of the axes that had its limit for their size."""
        character = self.of[name]
        if not isinstance(character, Integers) or character.limit is None:
            return None
        axes = [axis for axis, size in self.sizes.items() if size == character.limit]
        others = [axis for axis in axes if axis[0] != name] or axes
        return min(size_in(call, axis) for axis in others)

    def resized(self, sizes: Mapping[Axis, int], seed: int = 0, *, clamps: bool = False) -> Call:
        """With seed 0, what need not change keeps the example's values. May raise `Unfit`.

        With `clamps`, integer arguments that lay within an axis stay within it.
        """
        shapes = {
            name: tuple(sizes.get((name, axis), size) for axis, size in enumerate(tensor.shape))
            for name, tensor in self.example.tensors.items()
        }
        scalars = {name: size for (name, axis), size in sizes.items() if axis == SCALAR}
        for name, value in self.example.leaves.items():
            if type(value) is int and name not in scalars and (clamps or "len" in name.lower()):
                lengths = {a: n for a, n in self.sizes.items() if a[1] != SCALAR and n >= value}
                bound = min(lengths.values(), default=0)
                rooms = [sizes.get(a, n) - (n > value) for a, n in lengths.items() if n == bound]
                scalars[name] = min([value, *(max(1, room) for room in rooms)])
        blanks = {
            name: replace(self.example.tensors[name], values=np.broadcast_to(0, shape))
            for name, shape in shapes.items()
        }
        outline, drawn = self.example.having(scalars | blanks), {}
        for place, (name, character) in enumerate(self.of.items()):
            tensor, limit = self.example.tensors[name], self.limit(name, outline)
            is_same = shapes[name] == tensor.shape and limit == getattr(character, "limit", None)
            if not is_same or (seed and not tensor.is_parameter):
                rng = np.random.default_rng([self._seed, seed, place])
                if isinstance(character, Integers):
                    drawn[name] = character.draw(shapes[name], limit, rng)
                else:
                    drawn[name] = character.draw(shapes[name], rng)
        for name in shapes.keys() - self.of.keys():  # complex tables are only cut or repeated
            x = self.example.tensors[name].values
            if shapes[name] != x.shape:
                drawn[name] = x[
                    np.ix_(*(np.arange(n) % m for n, m in zip(shapes[name], x.shape, strict=True)))
                ]
        call = self.example.having(scalars).holding(drawn)
        return replace(call, upstream=replace(call.upstream, seed=call.upstream.seed + seed))


def size_in(call: Call, axis: Axis) -> int:
    leaf = call.leaves[axis[0]]
    return int(leaf if axis[1] == SCALAR else leaf.shape[axis[1]])
