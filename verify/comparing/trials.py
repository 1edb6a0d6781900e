"""One call of the kernel, judged against the plain function's record of the same call."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from verify.comparing.calls import UPSTREAM, Call, Tensor
from verify.comparing.runners.base import Followed, Outcome, Runner, Value, after, same
from verify.dtypes import Dtype
from verify.findings import Verdict
from verify.following.expectation import Expectation, Judged, real
from verify.following.rounding import Nearest
from verify.following.tape import format_of
from verify.processes.worker import NoAnswer
from verify.subjects.host.calling import raised

NARROW = 4
"""Over the limit by less, an error may come from a sound method that is unlike the plain one."""
_METHODS_DIFFER = 256
"""In 32 bits or more, a narrow error of at most this many roundings of the largest entry warns."""

_DEVICE_FAULTS = (
    "illegal memory access",
    "illegal instruction",
    "misaligned address",
    "launch failure",
)
"""A GPU's crashes arrive as exceptions."""

History = Literal["after", "refilled", "interleaved"]
Watch = Callable[[], AbstractContextManager[Any]]
"""Surrounds each run of the kernel. Raises `NoAnswer` if that run is known to crash or hang."""


@dataclass(frozen=True)
class Fault:
    """`label` names the output. `excess` is the largest error over the error that fails."""

    label: str
    kind: str
    text: str = ""
    verdict: Verdict = "fail"
    excess: float = np.inf
    judged: Judged | None = None
    traceback: str | None = None


@dataclass
class Trial:
    """`refusal` is the exception that the kernel raised, as a fault.

    `own` has the kernel's label for each result, and `inert` those with no backward pass. It
    `repeats` if its results are those of the other call, which came before.
    """

    call: Call
    followed: Followed
    other: tuple[History, Call] | None = None
    upstream: dict[str, Tensor] = field(default_factory=dict)
    got: dict[str, tuple[np.ndarray, Dtype | None]] = field(default_factory=dict)
    truth: dict[str, np.ndarray] = field(default_factory=dict)
    judged: dict[str, Judged] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    refusal: Fault | None = None
    own: dict[str, str] = field(default_factory=dict)
    inert: list[str] = field(default_factory=list)
    repeats: bool = False
    draws_differ: bool = False
    seconds: float = 0

    @property
    def failure(self) -> Fault | None:
        """The first, since a wrong gradient may only follow from a wrong result."""
        return next((fault for fault in self.faults if fault.verdict == "fail"), None)


class Trials:
    def __init__(
        self, runner: Runner, overwrites: tuple[str, ...], watch: Watch, seed: int
    ) -> None:
        self._runner, self._overwrites, self._watch, self._seed = runner, overwrites, watch, seed

    def expect(self, followed: Followed) -> Expectation:
        own = [value.numbers for value in followed.outputs.values()]
        if self._runner.pair.is_alone:
            own = followed.tape.replay(Nearest())
        return Expectation(followed.tape, followed.working, own, self._seed)

    def run(
        self,
        trial: Trial,
        expectation: Expectation,
        usual: Mapping[str, float] | None = None,
        enough: float = 1,
    ) -> Trial:
        """With the `usual` relative errors, what is plainly right is not judged in detail."""
        started = time.monotonic()
        outputs = self.called(trial)
        trial.seconds = time.monotonic() - started
        labels = list(trial.followed.outputs)
        for label, value in outputs.items():
            if fault := self._misfit(label, value, trial.followed):
                trial.faults.append(fault)
            if not fault or fault.verdict != "fail":
                dtype = format_of(value.dtype)
                is_number = value.dtype is None and value.numbers.dtype.kind == "f"
                trial.got[label] = (
                    real(value.numbers),
                    trial.followed.working if is_number else dtype,
                )
                trial.truth[label] = expectation.truth[labels.index(label)]
        results = {labels.index(label): got for label, got in trial.got.items()}
        shares = [usual.get(label, 0) for label in labels] if usual is not None else None
        if shares is None or not expectation.is_close(results, shares):
            judged = expectation.assess(results, partial(self._witnesses, trial), enough)
            trial.judged = {labels[n]: one for n, one in judged.items()}
            suspects = {k: j for k, j in trial.judged.items() if not _is_residue(k, trial)}
            trial.faults[:0] = filter(None, map(_fault, suspects, suspects.values()))
        return trial

    def called(self, trial: Trial) -> dict[str, Value]:
        """The kernel's outputs. What it did wrong in other ways goes in the trial."""
        runner, call, outputs = self._runner, trial.call, {}
        passed, stage = runner.natives(call, placed=True), "result"
        kernel = partial(runner.call, runner.pair.kernel)
        history, other = trial.other or ("", call)
        before: dict[str, Value] = {}
        try:
            with self._watch(), runner.running(call):
                if history in ("after", "refilled"):
                    earlier = runner.natives(other, placed=True)
                    before = kernel(earlier, other).read()
                if history == "refilled":
                    passed |= {k: runner.refill(earlier[k], t) for k, t in call.tensors.items()}
                outcome = kernel(passed, call)
                if history == "interleaved":
                    kernel(runner.natives(other, placed=True), other).read()
                outputs = self._results(trial, outcome)
                trial.repeats = bool(before) and all(
                    same(before[own].numbers, outputs[k].numbers) for k, own in trial.own.items()
                )
                stage = "gradient"
                outputs |= self._gradients(trial, outcome, trial.followed.upstream)
        except NoAnswer as error:
            trial.faults.append(Fault(stage, error.kind, str(error), traceback=error.traceback))
        except (Exception, SystemExit) as error:
            told = raised(error)
            fault = Fault(stage, told["kind"], told["message"], traceback=told["traceback"])
            if fault.kind == "crash" or any(words in fault.text for words in _DEVICE_FAULTS):
                trial.faults.append(replace(fault, kind="crash"))
            else:
                trial.refusal = fault
        else:
            trial.draws_differ = outcome.random_state != trial.followed.random_state
            for name, tensor in call.tensors.items():
                if name not in self._overwrites:
                    is_meant = after(name) in trial.followed.outputs
                    held = outcome.passed[name], outcome.given.get(name)
                    trial.faults += self._damage(name, *held, tensor, is_meant)
        return outputs

    def _results(self, trial: Trial, outcome: Outcome) -> dict[str, Value]:
        """By the plain function's labels. A list does for a tuple, and one of one for a tensor."""
        results, labels = outcome.read(), trial.followed.results
        are_keyed = all("['" in label for label in (*results, *labels))
        if labels and (set(results) != set(labels) if are_keyed else len(results) != len(labels)):
            ours, theirs = (", ".join([*names][:8]) or "nothing" for names in (results, labels))
            text = f"It returns {ours}. The plain function returns {theirs}."
            trial.faults.append(Fault("result", "wrong-shape", text))
            return {}
        if set(results) != set(labels):
            trial.own = dict(zip(labels, results, strict=False))
        else:
            trial.own = {label: label for label in labels}
        names = sorted(self._runner.updated - set(self._overwrites))
        names = [name for name in names if after(name) in trial.followed.outputs]
        if lacking := [name for name in names if name not in outcome.passed]:
            text = f"It does not store {lacking[0]}, as the plain function does."
            trial.faults.append(Fault(after(lacking[0]), "wrong-shape", text))
            return {}
        updated = self._runner.values({after(name): outcome.passed[name] for name in names})
        return {label: results[own] for label, own in trial.own.items()} | updated

    def _gradients(
        self, trial: Trial, outcome: Outcome, upstream: dict[str, Tensor]
    ) -> dict[str, Value]:
        if not upstream or trial.faults:
            return {}
        if lacking := [k for k in upstream if trial.own[k] not in outcome.differentiable]:
            text = "No gradient flows back through it, as one does in the plain function."
            trial.inert = lacking
            trial.faults.append(Fault(lacking[0], "no-gradient", text))
            return {}
        layout = trial.call.upstream.layout or (lambda tensor: tensor)
        trial.upstream = {label: layout(tensor) for label, tensor in upstream.items()}
        natives = {k: self._runner.native(t, placed=True) for k, t in trial.upstream.items()}
        gradients = outcome.pull_back({trial.own[k]: x for k, x in natives.items()})
        for label, tensor in trial.upstream.items() if UPSTREAM not in self._overwrites else ():
            trial.faults += self._damage(UPSTREAM, natives[label], natives[label], tensor, False)
        return gradients

    def _damage(
        self, name: str, native: Any, given: Any, tensor: Tensor, is_meant: bool
    ) -> Iterator[Fault]:
        if not self._runner.has_layouts:
            return
        if not is_meant and not same(
            self._runner.values({name: native})[name].numbers, tensor.values
        ):
            shown = "the upstream gradient" if name == UPSTREAM else name
            text = f"It overwrites {shown}, which the plain function leaves as it was."
            yield Fault(name, "changed-input", text)
        elif tensor.placement:
            before, now = tensor.memory(), self._runner.memory_of(given, tensor)
            now[tensor.places()] = tensor.values
            if not same(before, now):
                yield Fault(
                    name, "out-of-bounds", f"It writes to memory between the entries of {name}."
                )

    def _misfit(self, label: str, value: Value, followed: Followed) -> Fault | None:
        plain = followed.outputs[label]
        if value.numbers.shape != plain.numbers.shape:
            shapes = f"{value.numbers.shape}, and the plain function's {plain.numbers.shape}"
            return Fault(label, "wrong-shape", f"Its shape is {shapes}.")
        ours, theirs = format_of(value.dtype), format_of(plain.dtype)
        text = f"Its dtype is {value.dtype}, and the plain function's {plain.dtype}."
        if (value.numbers.dtype.kind == "c") != (plain.numbers.dtype.kind == "c"):
            return Fault(label, "wrong-dtype", text)
        if not (value.dtype and plain.dtype) or ours is theirs:
            return None
        # A reference is often left in a wider dtype than the example's.
        is_narrower = ours and theirs and ours.bits < theirs.bits
        if ours and theirs and is_narrower and ours.unit_roundoff <= followed.working.unit_roundoff:
            return None if theirs.bits == 64 else Fault(label, "wrong-dtype", text, "warn")
        return Fault(label, "wrong-dtype", text)

    def _witnesses(self, trial: Trial) -> Iterator[list[np.ndarray]]:
        """The plain function as it really runs, and with float32 scalars, as a kernel has them."""
        runner, followed = self._runner, trial.followed
        if runner.pair.is_alone:
            return
        scalars = {
            k: float(np.float32(x)) for k, x in trial.call.leaves.items() if type(x) is float
        }
        calls = [trial.call, trial.call.having(scalars)]
        for call in calls[: 1 + (bool(scalars) and followed.working.bits < 64)]:
            upstream = {k: runner.native(t) for k, t in followed.upstream.items()}
            with runner.running(call):
                outcome = runner.call(runner.pair.plain, runner.natives(call), call)
                outputs = outcome.read()
                # A scalar may decide a size.
                if any(
                    outputs[k].numbers.shape != followed.outputs[k].numbers.shape for k in outputs
                ):
                    continue
                outputs |= runner.values(runner.updates(outcome.passed))
                outputs |= outcome.pull_back(upstream) if upstream else {}
            yield [outputs[label].numbers for label in followed.outputs]


def _is_residue(label: str, trial: Trial) -> bool:
    """Where all of the truth is 0, as with one key, terms of the other outputs' size may cancel."""
    got, dtype = trial.got[label]
    if not dtype or dtype.bits == 8 or trial.truth[label].any():
        return False
    others = (truth for other, truth in trial.truth.items() if trial.got[other][1])
    size = max(np.abs(x).max(where=np.isfinite(x), initial=0) for x in others)
    return bool(np.abs(got).max(initial=0) <= dtype.budget * dtype.unit_roundoff * size)


def _fault(label: str, judged: Judged) -> Fault | None:
    assessment = judged.assessment
    # Methods differ most in the entries where one of them cancels, and an error of scale is in all.
    narrow = NARROW * (NARROW if judged.excess > 1 and judged.wrong.mean() < 1 / 2 else 1)
    if 1 < judged.excess < narrow and assessment.dtype.bits > 16:
        size = np.abs(assessment.truth[np.isfinite(assessment.truth)]).max(initial=0)
        if (
            np.abs(assessment.error).max()
            <= _METHODS_DIFFER * assessment.dtype.unit_roundoff * size
        ):
            return Fault(label, "inaccurate", verdict="warn", excess=judged.excess, judged=judged)
    if judged.excess > 1:
        wrong = judged.assessment.result[judged.wrong]
        kind = (
            "nan"
            if np.isnan(wrong).any()
            else "infinity"
            if np.isinf(wrong).any()
            else "inaccurate"
        )
        return Fault(label, kind, excess=judged.excess, judged=judged)
    # A true zero has no relative accuracy to lose.
    excess = float(assessment.excess.max(where=assessment.truth != 0, initial=0))
    if excess > NARROW:
        return Fault(label, "relative-accuracy", verdict="warn", excess=excess, judged=judged)
    return None
