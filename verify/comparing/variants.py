"""A variation of the example as a recipe, and whether the kernel fails on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from verify.comparing.asking import Plain
from verify.comparing.calls import Call, Tensor
from verify.comparing.contract import Contract
from verify.comparing.runners.base import Followed, Runner, same
from verify.comparing.trials import NARROW, Fault, History, Trial, Trials
from verify.comparing.varying.changes import BROADCAST, MASKED, Change
from verify.comparing.varying.characters import SCALAR, Characters
from verify.comparing.varying.dimensions import Dimension, Finder, sizes_of
from verify.comparing.varying.integers import Integers, Unfit
from verify.comparing.varying.reals import Reals
from verify.findings import FATAL
from verify.judging.typical import rms

_UNUSUAL = 2 * NARROW
"""With unusual values, sound methods differ more. An error under this many limits only warns."""
_RARE = 1e-3
"""Among many entries, the plain function's errors cancel in a few where another method's do not."""
LARGEST_CALL = 12 * 10**6
_CALL_COST = 4
"""In replays: recording the plain function, the truth, running the kernel and judging."""


@dataclass(frozen=True)
class Variant:
    """With seed 0, tensors keep the example's values where their shapes allow."""

    sizes: Mapping[Dimension, int] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    seed: int = 0
    history: History | None = None

    def at(self, dimension: Dimension, size: int) -> "Variant":
        return replace(self, sizes={**self.sizes, dimension: size})

    def size(self, dimension: Dimension) -> int:
        axis, size = dimension.axes[0]
        return sizes_of(self.sizes).get(axis, size)

    def has(self, group: str) -> bool:
        return any(change.group == group for change in self.changes)


class Variants:
    """Makes the calls of one example's variants, and tries them. `spent` is the work so far."""

    def __init__(
        self, example: Trial, runner: Runner, trials: Trials, contract: Contract, seed: int
    ) -> None:
        self._example, self._runner, self._trials = example, runner, trials
        self._contract, self._seed = contract, seed
        self.plain = Plain(runner, example.followed)
        self.characters = Characters(example.call, self.plain, contract, seed)
        self._finder = Finder(self.characters, self.plain, contract, runner.owned)
        self.dimensions, self.modest = self._finder.dimensions()
        self._has_own_draws, self._expect = False, lru_cache(1)(trials.expect)
        self._last: tuple[Call, Followed] | None = None
        self.spent, self.example_work = 0, example.followed.tape.work
        self._usual = {
            label: _share(judged.assessment.error, judged.assessment.truth)
            for label, judged in example.judged.items()
            if judged.excess <= 1
        }

    def call(self, variant: Variant, *, clamps: bool = False) -> Call:
        call = self.characters.resized(sizes_of(variant.sizes), variant.seed, clamps=clamps)
        # A layout comes last, since it belongs to a tensor's final shape.
        for change in sorted(
            variant.changes, key=lambda c: (c.group == "layouts", c.group == "shapes")
        ):
            with np.errstate(all="ignore"):
                call = change.apply(call, np.random.default_rng([self._seed, variant.seed]))
        return self._contract.applied(call)

    def prepared(self, variant: Variant) -> Trial | None:
        """None if the variant cannot be made, or the plain function does not take it."""
        has_integers = any(type(leaf) is int for leaf in self._example.call.leaves.values())
        for clamps in (False, True)[: 1 + has_integers]:
            try:
                call = self.call(variant, clamps=clamps)
                trial = Trial(call, self._followed(call), self._other(variant, clamps))
            except Exception:
                continue
            if not variant.has("shapes") and self.plain.broadcasts_anew(trial.followed):
                return None
            return trial
        return None

    def _followed(self, call: Call) -> Followed:
        """A layout is the kernel's alone, so the last record may do."""
        if self._last and _is_alike(call, self._last[0]):
            self.spent += self._last[1].tape.work
            return self._last[1]
        self._runner.screen(call)
        followed = self._runner.follow(call)
        self.spent += followed.tape.work * _CALL_COST
        self._last = call, followed
        return followed

    def _other(self, variant: Variant, clamps: bool) -> tuple[History, Call] | None:
        """A changed scalar follows a call with the example's, in case something is cached."""
        if variant.history:
            return variant.history, self.call(
                replace(variant, seed=variant.seed + 101), clamps=clamps
            )
        if not variant.has("scalars"):
            return None
        changes = tuple(change for change in variant.changes if change.group != "scalars")
        try:
            other = self.call(replace(variant, changes=changes), clamps=clamps)
        except Unfit:
            return None
        return ("after", other) if self.plain.answer(other) else None

    def tried(self, variant: Variant, *, is_thorough: bool = False) -> Trial | None:
        """None if the variant is not meant. What is no fault of the kernel's is left out."""
        trial = self.prepared(variant)
        if trial and trial.followed.tape.work > max(4 * LARGEST_CALL, 2 * self.example_work):
            return None
        try:
            expectation = self._expect(trial.followed) if trial else None
        except Exception:
            return None
        if not trial or not expectation or not expectation.is_defined:
            return None
        tape, before = trial.followed.tape, trial.followed.tape.replays
        if is_thorough:
            self._trials.run(trial, expectation)
        else:  # a narrow failure counts only if it `recurs`, which is asked thoroughly
            self._trials.run(trial, expectation, self._usual, NARROW)
        self.spent += tape.work * (tape.replays - before)
        if trial.failure and trial.failure.kind not in FATAL and not self._is_meant(variant, trial):
            return None
        weighed = (self._weighed(fault, variant, trial) for fault in trial.faults)
        trial.faults = [f for f in weighed if f.verdict == "fail" or _is_notable(f, variant)]
        return trial

    def _is_meant(self, variant: Variant, trial: Trial) -> bool:
        """These take several calls of the plain function, so they are asked only of a failure."""
        if trial.followed.tape.draws and trial.draws_differ and not trial.repeats:
            self._has_own_draws = True
            return False
        call, example = trial.call, self._example.call
        is_column = any(tensor.shape[-1:] == (1,) for tensor in call.tensors.values())
        if is_column and self.plain.halves_one_column(trial.followed):
            return False
        if not variant.has("shapes") and self._finder.has_ignored_excess(call):
            return False
        # A kernel need not broadcast. If its results show that it does, its gradients must too.
        is_broadcast = any(change.text.startswith(BROADCAST) for change in variant.changes)
        if is_broadcast and any(not fault.label.startswith("gradient") for fault in trial.faults):
            return False
        for name, old in example.leaves.items():
            character = self.characters.of.get(name)
            if type(old) is int:
                has_left = call.leaves[name] > 2 * old + 3 or name in self._lengths(variant)
            elif isinstance(character, Integers) and not character.limit and name in call.tensors:
                has_left = (
                    bool(variant.sizes) or call.tensors[name].values.max() > character.highest
                )
            else:
                continue
            if has_left and self.plain.clamps(call, name) and not self.plain.clamps(example, name):
                return False
        return True

    def _lengths(self, variant: Variant) -> list[str]:
        return [
            c.name for c in variant.changes if any(w in c.name for w in ("len", "pos", "count"))
        ]

    def _weighed(self, fault: Fault, variant: Variant, trial: Trial) -> Fault:
        """With unusual values, an error that is small beside the example's results only warns."""
        if any(change.text.startswith(MASKED) for change in variant.changes):
            return replace(fault, verdict="warn") if fault.kind not in FATAL else fault
        if fault.kind != "inaccurate" or not fault.judged:
            return fault
        assessment, usual = fault.judged.assessment, self._example.judged.get(fault.label)
        if fault.excess < NARROW and fault.judged.wrong.mean() <= _RARE:
            return replace(fault, verdict="warn")
        # A sound method may add n terms whose errors all go one way, and so grow √n times as fast.
        terms = _most_terms(trial)
        is_long = terms > max(1000, _most_terms(self._example))
        if is_long and assessment.dtype.bits > 16 and fault.excess < terms**0.5 / 2:
            return replace(fault, verdict="warn")
        size = np.abs(usual.assessment.truth).max(initial=0) if usual else 0
        has_cancelled = (
            np.abs(assessment.truth).max() <= assessment.dtype.accumulator_roundoff * size
        )
        if not (has_cancelled or variant.has("values") or variant.has("scalars")):
            return fault
        is_small = bool(usual) and np.abs(assessment.error).max() <= np.median(
            usual.assessment.limits.lenient if usual else 0
        )
        if is_small and not (
            _is_scaled_down(variant) and _share(assessment.error, assessment.truth) > 1 / 4
        ):
            return replace(fault, verdict="warn", kind="relative-accuracy")
        if fault.excess < _UNUSUAL and variant.has("values"):
            return replace(fault, verdict="warn")
        return fault

    def untried(self) -> list[str]:
        free = {axis for dimension in self.dimensions for axis, _ in dimension.axes}
        held = [
            f"axis {axis} of {name}"
            for (name, axis), size in self.characters.sizes.items()
            if axis != SCALAR and size > 1 and (name, axis) not in free
            if name not in (*self._runner.owned, *self._contract.fixed, *self._contract.shapes)
        ]
        one_sign = [
            name
            for name, character in self.characters.of.items()
            if isinstance(character, Reals) and not character.lowest < 0 < character.highest
            if name not in (*self._runner.owned, *self._contract.ranges)
        ]
        parts = [f"other sizes of {', '.join(held)}, as the plain function took none"] * bool(held)
        parts += [f"the other sign in {', '.join(one_sign)}"] * bool(one_sign)
        signature = self._runner.signature
        unset = [name for name in signature.optional if signature.given.get(name) is None]
        parts += [f"anything but None for {', '.join(unset)}"] * bool(unset)
        parts += ["calls in which the kernel draws other random numbers"] * self._has_own_draws
        return [f"Not tried: {'; '.join([*parts, 'empty tensors', 'arguments with NaN or +inf'])}."]

    def recurs(self, variant: Variant) -> bool:
        """Whether it fails when judged thoroughly, and in one of two calls with other values."""
        again = (
            self.tried(replace(variant, seed=variant.seed + 7 * n), is_thorough=True)
            for n in range(3)
        )
        fails = (bool(other and other.failure) for other in again)
        return next(fails) and any(fails)


def _most_terms(trial: Trial) -> int:
    return max((step.terms for step in trial.followed.tape.steps), default=1)


def _is_alike(call: Call, other: Call) -> bool:
    def is_equal(a: object, b: object) -> bool:
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            return a.has_gradient == b.has_gradient and same(a.values, b.values)
        return a == b

    leaves = call.leaves.values(), other.leaves.values()
    return call.upstream == other.upstream and all(map(is_equal, *leaves))


def _is_scaled_down(variant: Variant) -> bool:
    return any(change.is_scaling_down for change in variant.changes)


def _is_notable(warning: Fault, variant: Variant) -> bool:
    """Small arguments are common. The tail of a function, at very large ones, is of no interest."""
    if not warning.judged:
        return True
    if warning.kind == "relative-accuracy":
        return _is_scaled_down(variant) and warning.judged.excess > NARROW
    return warning.excess > NARROW


def _share(error: np.ndarray, truth: np.ndarray) -> float:
    known = np.isfinite(error) & np.isfinite(truth)
    with np.errstate(all="ignore"):
        return float((rms(error[known]) / rms(truth[known]))[0]) if known.any() else 0
