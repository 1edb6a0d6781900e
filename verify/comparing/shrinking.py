"""From a failing variant to the simplest one, and to the sizes at which the kernel is right."""

from dataclasses import dataclass, field, replace

from verify.comparing.trials import NARROW, Trial
from verify.comparing.variants import Variant, Variants
from verify.comparing.varying.dimensions import Dimension
from verify.findings import FATAL

_WORK = 6 * 10**8
_SMALL = (1, 2, 3, 5, 9, 17, 33, 65, 129, 257, 513, 1025, 2049, 4097, 8193)
_NEIGHBORS = (8, 16, 32, 64, 96, 128, 256, 1024, 2048)


@dataclass
class Shrunk:
    """`needed` are the dimensions at whose sizes in the example the fault does not show.

    `curve` has the error over the limit by the size of the first of them, or of the longest.
    """

    variant: Variant
    trial: Trial
    needed: list[Dimension] = field(default_factory=list)
    along: Dimension | None = None
    curve: dict[int, float] = field(default_factory=dict)


class Shrinker:
    def __init__(self, variants: Variants, variant: Variant, trial: Trial, base: Variant) -> None:
        assert trial.failure
        self._variants, self._base, self._failure = variants, base, trial.failure
        self._shrunk, self._limit = Shrunk(variant, trial), variants.spent + _WORK
        self._is_example_large = variants.example_work > _WORK // 30

    def _tried(self, variant: Variant, *, is_thorough: bool = False) -> Trial | None:
        if self._variants.spent > self._limit:
            return None
        trial = self._variants.tried(variant, is_thorough=is_thorough)
        return None if not trial or trial.refusal else trial

    def _takes(self, variant: Variant) -> bool:
        """Goes on from the variant if it fails in the same output, and not narrowly."""
        trial = self._tried(variant, is_thorough=self._failure.excess < NARROW)
        failure = trial.failure if trial else None
        if not trial or not failure or failure.label != self._failure.label:
            return False
        if failure.excess < min(NARROW, self._failure.excess):
            return False
        self._shrunk.variant, self._shrunk.trial = variant, trial
        return True

    def shrunk(self) -> Shrunk:
        shrunk = self._shrunk
        if self._failure.kind in FATAL:  # each further try would take a new process
            shrunk.needed = [d for d in shrunk.variant.sizes if shrunk.variant.size(d) != d.size]
            return shrunk
        for change in shrunk.variant.changes:
            rest = tuple(other for other in shrunk.variant.changes if other is not change)
            self._takes(replace(shrunk.variant, changes=rest))
        if shrunk.variant.history:
            self._forget()
        self._restore_sizes()
        whole = [d for d in self._variants.dimensions if not d.is_split]
        tied = {axis for d in shrunk.needed if d.is_split for axis, _ in d.axes}
        for dimension in sorted(whole, key=lambda d: (d in shrunk.needed, -shrunk.variant.size(d))):
            if not tied & dict(dimension.axes).keys():
                self._lessen(dimension)
        for dimension in (d for d in shrunk.needed if d.is_split):
            self._lessen(dimension)
        shrunk.along = next(iter(shrunk.needed), None) or max(
            whole, key=lambda d: d.size, default=None
        )
        if shrunk.along:
            self._measure(shrunk.along)
        return shrunk

    def _forget(self) -> None:
        """Drops the other call if the fault shows without it, at sizes that no cache has seen."""
        variant = self._shrunk.variant
        whole = [d for d in self._variants.dimensions if not d.is_split]
        unseen = {
            d: d.nearest(variant.size(d) + (16 if variant.size(d) > 15 else 2)) for d in whole
        }
        trial = self._tried(replace(variant, sizes=unseen, history=None)) if whole else None
        if trial and trial.failure and trial.failure.kind == self._failure.kind:
            self._takes(replace(variant, history=None))

    def _restore_sizes(self) -> None:
        shrunk = self._shrunk
        longest = max(shrunk.variant.sizes.values(), default=0)
        for dimension, size in sorted(shrunk.variant.sizes.items(), key=lambda item: -item[1]):
            sizes = {d: n for d, n in shrunk.variant.sizes.items() if d != dimension}
            if not dimension.is_split and self._is_example_large:
                sizes[dimension] = self._base.size(dimension)
            # Beside a long axis the others were made short only to save work.
            is_short = longest > 256 and size < dimension.size
            is_usual = is_short or sizes.get(dimension, dimension.size) == size
            if (dimension.is_split or not is_usual) and not self._takes(
                replace(shrunk.variant, sizes=sizes)
            ):
                shrunk.needed.append(dimension)
        if shrunk.variant.seed and not shrunk.variant.history:
            self._takes(replace(shrunk.variant, seed=0))

    def _lessen(self, dimension: Dimension) -> None:
        now = self._shrunk.variant.size(dimension)
        sizes = dict.fromkeys(dimension.nearest(size) for size in _SMALL)
        if dimension not in self._shrunk.needed:  # a size of 1 may bring a fault of its own
            sizes = dict.fromkeys(dimension.nearest(size) for size in (2, 4, 8, 16, 32))
        any(self._takes(self._shrunk.variant.at(dimension, size)) for size in sizes if size < now)

    def _measure(self, dimension: Dimension) -> None:
        shrunk, self._limit = self._shrunk, self._variants.spent + _WORK // 4
        now = shrunk.variant.size(dimension)
        near = sorted(_NEIGHBORS, key=lambda size: max(size / now, now / size))[:4]
        sizes = [now - 1, self._base.size(dimension), *near, now + 1, 2 * now + 1]
        for size in dict.fromkeys(dimension.nearest(size) for size in sizes if size > 0):
            if size != now and (
                trial := self._tried(shrunk.variant.at(dimension, size), is_thorough=True)
            ):
                shrunk.curve[size] = _excess(trial)
        shrunk.curve[now] = _excess(shrunk.trial)


def _excess(trial: Trial) -> float:
    failures = (fault.excess for fault in trial.faults if fault.verdict == "fail")
    return max([*failures, *(judged.excess for judged in trial.judged.values())], default=0)
