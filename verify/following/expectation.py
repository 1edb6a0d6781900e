"""Judges results against a tape: its truth, and how far rounding moves each entry."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from verify.dtypes import DTYPES, Array, Dtype
from verify.following.rounding import Disturbed
from verify.following.tape import Kind, Run, Slot, Step, Tape, Unfollowed
from verify.judging.judge import Assessment, judge
from verify.judging.typical import ENTRY_LIMIT, Limits, Spread, bias, rms

RUNS = 8
TIE_GAIN, FEWEST_TIE_ROUNDS, MOST_TIE_ROUNDS = 5, 2, 10
"""A failure is looked at again in rounds of `RUNS`, with 5 times the noise. A tie that a sound
kernel could tip then falls the other way in about 4 runs of 10. What is smooth moves by about 12
spreads, which is within the limit anyway."""
_MOST_USUAL = 8
"""In roundings of a tensor's size. A larger median spread comes from ties, and excuses no more."""
_CASTS = ("_to_copy", "astype", "convert_element_type")
_COSTLY = 5 * 10**7
"""A tape of more work first gets half the runs. Its many entries make up for their noise."""
_SAMPLE = 2**12
_BLOCK = 2**16
"""A tensor is judged in blocks of whole rows, of about this many entries."""

Outputs = Sequence[Array]


class Judged(NamedTuple):
    """`resolution` is the smallest relative error of scale that would have failed."""

    assessment: Assessment
    resolution: float

    @property
    def wrong(self) -> Array:
        return np.asarray(np.abs(self.assessment.error) > self.assessment.limits.lenient)

    @property
    def excess(self) -> float:
        """The largest error, over the error that fails."""
        ratio = np.abs(self.assessment.error) / self.assessment.limits.lenient
        return float(ratio.max(initial=0))


def working_dtype(tape: Tape, arguments: Iterable[Dtype | None]) -> Dtype:
    """The coarsest dtype of the arguments and of the products, which autocast may narrow."""
    products = (tape.slots[s.results[0]].dtype for s in tape.steps if s.kind is Kind.PRODUCT)
    dtypes = [dtype for dtype in (*arguments, *products) if dtype and dtype.bits > 8]
    return max(dtypes, key=lambda dtype: dtype.unit_roundoff, default=DTYPES["float32"])


def real(x: Array) -> Array:
    """As float64. A complex number is a last axis of two."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else np.asarray(x, np.float64)


def _row(x: Array) -> int:
    return x.shape[-1] if x.ndim else 1


def _blocks(x: Array) -> list[slice]:
    size = max(1, _BLOCK // max(1, _row(x))) * max(1, _row(x))
    return [slice(start, start + size) for start in range(0, x.size, size)]


def _finite(x: Array) -> Array:
    is_finite = np.isfinite(x)
    return x if is_finite.all() else np.where(is_finite, x, 0)


def _spread(runs: list[Array], truth: Array) -> Spread:
    """As `Spread.of`, in few passes. A part of the entries tells how many are independent."""
    part = slice(None, None, 1 + truth.size // _SAMPLE)
    spread = Spread.of(np.stack([run[part] for run in runs])[:, None], truth[None, part])
    if part.step == 1:
        return spread
    size = np.abs(truth).max() or 1
    moved, truth = np.stack(runs) / size, truth / size
    entries = np.sqrt(np.einsum("ij,ij->j", moved, moved) / len(runs)) * size
    biases = moved @ truth / (truth @ truth or 1)
    return Spread(entries[None], rms(biases)[None], spread.independent)


class _Exact(Run):
    """Notes a cast to an integer that cannot hold the number. Processors differ in its result."""

    is_defined = True

    def operands(self, step: Step, values: list[Any], tape: Tape) -> list[Any]:
        self._source = values[0] if step.name in _CASTS and values else None
        return values

    def result(self, step: Step, value: Any, slot: Slot, tape: Tape) -> None:
        super().result(step, value, slot, tape)
        if self._source is not None and not slot.dtype and tape.slots[step.operands[0]].dtype:
            before, now = map(tape.medium.numbers, (self._source, value))
            self.is_defined &= now.dtype == bool or bool((np.abs(before - now) < 1).all())


class Expectation:
    """What a sound kernel may return for the tape's outputs.

    `own` are the outputs of the function that was followed. Whatever error it makes is allowed to
    a kernel too, and an entry where it gives NaN, or overflows, is not judged.
    """

    def __init__(self, tape: Tape, working: Dtype, own: Outputs | None, seed: int = 0) -> None:
        self._tape, self._working, self._seeds = tape, working, count(seed << 16)
        outputs = tape.replay(exact := _Exact())
        self.truth = [np.array(real(x), order="C", copy=None) for x in outputs]
        self._witnesses = [] if own is None else [[real(x) for x in own]]
        self._reach: list[Array] | None = None
        self.is_defined = exact.is_defined
        """False if the function itself gave NaN, overflowed, or made an integer of either."""
        for n, x in enumerate(self._witnesses[0] if self._witnesses else ()):
            if x.shape != self.truth[n].shape:
                raise Unfollowed("the last", "in float64 its result has another shape.")
            lost = np.isnan(self.truth[n]) | (~np.isfinite(x) & (x != self.truth[n]))
            self.is_defined &= not (x == np.inf).any()
            if lost.any():
                self.truth[n], self.is_defined = np.where(lost, np.nan, self.truth[n]), False

    def _deviations(
        self, runs: int, gain: float = 1, untied: bool = False
    ) -> Iterator[list[Array]]:
        for _ in range(runs):
            run = Disturbed(self._working, next(self._seeds), gain=gain, untied=untied)
            try:
                outputs = self._tape.replay(run)
            except Unfollowed:  # as when a matrix stops being positive definite
                outputs = self.truth
            if any(x.shape != y.shape[: x.ndim] for x, y in zip(outputs, self.truth, strict=True)):
                outputs = self.truth  # as when `unique` no longer finds two numbers equal
            yield [_finite(real(x) - y).ravel() for x, y in zip(outputs, self.truth, strict=True)]

    def _simulated(self, count: int = RUNS) -> list[list[Spread]]:
        runs, spreads = list(self._deviations(count)), []
        for n, truth in enumerate(self.truth):
            flat = _finite(truth).ravel()
            spreads.append([_spread([r[n][b] for r in runs], flat[b]) for b in _blocks(truth)])
        return spreads

    @cached_property
    def _spreads(self) -> list[list[Spread]]:
        return self._simulated(RUNS // 2 if self._tape.work > _COSTLY else RUNS)

    def is_close(
        self, results: Mapping[int, tuple[Array, Dtype | None]], usual: Sequence[float] = ()
    ) -> bool:
        """Whether all are so near the truth that simulating could show nothing of interest.

        `usual` has each output's relative error in a like call that passed.
        """
        with np.errstate(all="ignore"):
            for n, (result, dtype) in results.items():
                truth = self.truth[n]
                error = np.where(result == truth, 0, np.abs(result - truth))
                if not error.any():
                    continue
                if not dtype or dtype.bits == 8:
                    return False
                size = np.abs(np.atleast_1d(_finite(truth)))
                unit = dtype.unit_roundoff * (1 if dtype.bits == 16 else 8)
                most = unit * (3 if dtype.bits == 16 else 8)
                unit = float(np.clip(1.5 * usual[n], unit, most)) if usual else unit
                least = np.median(size.flat[:: 1 + size.size // 999]) / 2
                if not (error <= 4 * unit * (size + np.maximum(rms(size), least))).all():
                    return False
                if rms(error.ravel()) > unit * rms(size.ravel()):
                    return False
        return True

    def assess(
        self,
        results: Mapping[int, tuple[Array, Dtype | None]],
        witnesses: Callable[[], Iterable[Outputs]] = tuple,
        enough: float = 1,
    ) -> dict[int, Judged]:
        """Takes real results with their dtypes, by the number of the output.

        Before one fails, more runs are made, ties are tipped, and the errors of the `witnesses`,
        which are further outputs known to be sound, are allowed. That stops once no error is over
        `enough` times its limit.
        """
        with np.errstate(all="ignore"):
            judged = {n: self._judged(n, *results[n]) for n in results}
            for turn in range(MOST_TIE_ROUNDS):
                before = sum(np.count_nonzero(j.wrong) for j in judged.values())
                if all(j.excess <= enough for j in judged.values()):
                    break
                if self._reach is None:
                    self._look_again(witnesses)
                self._tip_ties()
                judged |= {n: self._judged(n, *results[n]) for n in results if judged[n].excess > 1}
                after = sum(np.count_nonzero(j.wrong) for j in judged.values())
                # While ties explain the errors, each round explains nearly all that are left.
                if turn + 1 >= FEWEST_TIE_ROUNDS * (2 if after < 8 else 1) and after > before / 2:
                    break
        return judged

    def _look_again(self, witnesses: Callable[[], Iterable[Outputs]]) -> None:
        self._witnesses += [[real(x) for x in outputs] for outputs in witnesses()]
        self._reach = [np.zeros(truth.size) for truth in self.truth]
        for old, new in zip(self._spreads, self._simulated(), strict=True):
            old[:] = map(Spread.covering, old, new)

    def _tip_ties(self) -> None:
        for moved in self._deviations(RUNS, TIE_GAIN, untied=True):
            for reach, deviation in zip(self._reach or (), moved, strict=True):
                np.maximum(reach, np.abs(deviation), out=reach)

    def _judged(self, n: int, result: Array, dtype: Dtype | None) -> Judged:
        truth, held = self.truth[n], dtype or DTYPES["float64"]
        is_discrete = not dtype or dtype.bits == 8
        parts: list[Limits] = []

        def typical(error: Array) -> Limits:
            flat, errors = _finite(truth).ravel(), error.ravel()
            seen = [_finite(outputs[n] - truth).ravel() for outputs in self._witnesses]
            for block, spread in zip(_blocks(truth), self._spreads[n], strict=True):
                true, known = flat[None, block], [e[None, block] for e in seen]
                reach = self._reach[n][None, block] if self._reach else np.zeros(true.shape)
                if is_discrete:
                    parts.append(_discrete([spread.entries, reach, *known]))
                    continue
                spread = _covering(spread, true, known, reach, held, _row(truth))
                sure = np.full((1, 1), held.floor)
                part, least = errors[None, block], _least(spread.entries[0], true[0], held)
                parts.append(spread.limits(held, true, part, sure, 0 * sure, _row(truth), least))
            tables = zip(*parts, strict=True) if parts else [[truth]] * 3
            return Limits(*(np.concatenate(t, axis=-1).reshape(truth.shape) for t in tables))

        rough = Limits(*[np.abs(truth) * (4 * held.unit_roundoff)] * 3)
        assessment = judge(
            result, truth, held, rough, typical, overflow=np.inf if is_discrete else None
        )
        limits = assessment.limits.lenient if is_discrete else assessment.limits.for_scaling
        finest = np.fmin.reduce((limits / np.abs(_finite(truth))).ravel(), initial=np.inf)
        return Judged(assessment, float(finest))


def _least(spreads: Array, truth: Array, dtype: Dtype) -> float:
    """Where terms cancel by chance, another sound method errs as it does in any other entry."""
    sample = np.flatnonzero(truth[:_BLOCK])
    if not (sample := sample[:: 1 + sample.size // 999]).size:  # they cancel in every entry
        return float(np.median(spreads[:: 1 + spreads.size // 999])) / 4
    rounding = dtype.unit_roundoff * rms(truth[sample])[0]
    usual = np.clip(
        np.median(spreads[sample]), 2 * rounding * (dtype.bits > 16), _MOST_USUAL * rounding
    )
    return float(usual) / 4


def _discrete(moves: list[Array]) -> Limits:
    """An index or a quantized number is exact, unless a tie has been seen to move it."""
    limit = np.maximum(1.99 * np.abs(moves).max(axis=0), 2.0**-64)
    return Limits(limit, limit, limit)


def _covering(
    spread: Spread, truth: Array, known: list[Array], reach: Array, dtype: Dtype, row: int
) -> Spread:
    """Widened for the result's own rounding, for the errors of sound code, and for ties."""
    unit = dtype.unit_roundoff
    entries = np.maximum(spread.entries, np.abs(truth) * (unit / 3**0.5) + dtype.floor / 2)
    # In 32 bits each constant and each approximated function adds a bias of a rounding or so.
    least = 2 * unit if dtype.bits > 16 else unit / truth.size**0.5
    rounding = bias(_finite(dtype.round(truth) - truth), truth)
    biases = np.maximum(np.maximum(spread.bias, least), np.abs(rounding) / 4)
    for error in known:
        z = np.minimum(np.abs(error) / entries, ENTRY_LIMIT).reshape(-1, row)
        entries = entries * np.repeat(np.maximum(rms(z) - 1 / row**0.5, 1), row)
        entries = np.maximum(entries, np.abs(error) / 2)
        biases = np.maximum(biases, np.abs(bias(error, truth)) / 4)
    is_tied = reach > ENTRY_LIMIT * entries
    if is_tied.any():
        entries = np.where(is_tied, reach / 2, entries)
        biases = np.maximum(biases, bias(np.copysign(reach * is_tied, truth), truth) / 8)
    return Spread(entries, biases, spread.independent)
