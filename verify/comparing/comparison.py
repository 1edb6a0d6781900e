"""A comparison from start to end: each example in each dtype, then its variations."""

import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from verify.comparing.calls import Call
from verify.comparing.contract import Contract
from verify.comparing.coverage import Coverage
from verify.comparing.explaining import example_of, listing, mismatch, outline, sized, when
from verify.comparing.reproducer import Script
from verify.comparing.runners import runner_for
from verify.comparing.runners.base import Followed, Pair
from verify.comparing.search import WORK, Search
from verify.comparing.shrinking import Shrinker, Shrunk
from verify.comparing.trials import NARROW, Trial, Trials, Watch
from verify.comparing.variants import Variant, Variants
from verify.dtypes import FORMATS, Dtype
from verify.errors import UsageError
from verify.findings import AuditResult
from verify.following.expectation import Expectation

Example = tuple[tuple[Any, ...], Mapping[str, Any]]
_COPIES_OF_INPUTS, _COPIES_OF_OUTPUTS = 4, 20
"""How many float64 copies of the arguments and of the outputs are held at once."""


@dataclass(frozen=True)
class Settings:
    """See `verify.compare`."""

    contract: Contract = field(default_factory=Contract)
    dtypes: tuple[Dtype, ...] = ()
    search: bool = True
    seed: int = 0
    strict: bool = False
    time_limit: float = 120


@dataclass(frozen=True)
class Names:
    """What reports call the functions, and how a script gets the kernel (see `Script`)."""

    kernel: str
    plain: str
    source: Any
    maker: str | None = None


def _require_room(entries: int) -> None:
    needed, room = 8 * entries, 0.7 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > room:
        raise UsageError(
            f"The example is too large: judging it takes about {needed / 2**30:,.1f} GiB, of"
            f" {room / 2**30:,.1f} GiB to spare. Give a smaller one: the search tries long axes."
        )


def _converted(call: Call, old: Dtype, new: Dtype) -> Call:
    """What was wider than the working dtype, such as master weights, stays at least as wide."""
    changed = {}
    for name, tensor in call.tensors.items():
        own = tensor.format
        if not own or not tensor.is_real or (own.bits == 8) != (new.bits == 8):
            continue
        if own is old or own.bits <= new.bits:
            x = tensor.values
            x = np.where(np.isinf(x), x, np.clip(x, -new.largest, new.largest))
            changed[name] = replace(tensor, dtype=new.name).holding(x)
    if not changed:
        raise UsageError(f"The example has no tensor that {new.name} could stand for.")
    return call.having(changed)


def _main_dtype(call: Call) -> Dtype:
    """The coarsest that is computed in, or else the one that is stored."""
    dtypes = [tensor.format for tensor in call.tensors.values() if tensor.format]
    return max(dtypes, key=lambda d: (d.bits > 8, d.unit_roundoff), default=FORMATS["float32"])


class Comparison:
    def __init__(
        self,
        pair: Pair,
        names: Names,
        settings: Settings,
        watch: Watch = nullcontext,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._pair, self._names, self._settings = pair, names, settings
        self._watch, self._on_progress = watch, on_progress
        self._coverages: dict[str, Coverage] = {}
        self._notes: list[str] = []
        self._done = self._share = 0.0

    def run(self, examples: list[Example]) -> AuditResult:
        for args, kwargs in examples:
            self._runner = runner = runner_for(self._pair, args, kwargs)
            sizes = (getattr(x, "shape", ()) for x in runner.originals.values())
            _require_room(_COPIES_OF_INPUTS * sum(int(np.prod(shape)) for shape in sizes))
            try:
                self._example(runner.example(), len(examples))
            finally:
                runner.library.release()
            self._notes += runner.notes
        for coverage in self._coverages.values():
            self._notes += [*coverage.refusals(), *coverage.notes]
        result = AuditResult(
            self._names.plain,
            self._names.kernel,
            tuple(s for coverage in self._coverages.values() for s in coverage.sections()),
            self._runner.framework,
            self._settings.seed,
            self._settings.strict,
            excluded=tuple(self._settings.contract.exclusions()),
            notes=tuple(dict.fromkeys(self._notes)),
        )
        for section in result.sections if result.verdict != "fail" else ():
            if section.check == "value" and not section.judged:
                why = section.notes or ["The plain function gives no numbers, or only NaN."]
                raise UsageError(f"Nothing was judged in {section.dtype}. {why[0]}")
        return result

    def _example(self, given: Call, count: int) -> None:
        settings, own = self._settings, _main_dtype(given)
        settings.contract.require_kept_by(given)
        given = replace(given, upstream=replace(given.upstream, seed=settings.seed))
        calls = {own: given} | {
            d: _converted(given, own, d) for d in settings.dtypes if d is not own
        }
        self._share = 1 / (count * len(calls))
        for dtype, call in calls.items():
            self._trials = Trials(
                self._runner, settings.contract.overwrites, self._watch, settings.seed
            )
            trial = self._first(call, dtype)
            if trial.refusal and settings.dtypes and dtype not in settings.dtypes:
                self._notes.append(f"The kernel does not take the example's own {dtype.name}.")
                continue
            self._coverage = self._coverages.setdefault(dtype.name, Coverage(dtype.name))
            self._coverage.add(trial)
            self._notes += trial.followed.notes
            with warnings.catch_warnings(action="ignore"):  # odd calls draw many
                self._examine(trial)
            self._done += self._share
            self._on_progress(self._done)

    def _follow(self, call: Call, dtype: Dtype) -> tuple[Followed, Expectation]:
        try:
            followed = self._runner.follow(call)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The plain function raised {type(error).__name__} on the example in"
                f" {dtype.name}: {error}"
            ) from error
        outputs = sum(value.numbers.size for value in followed.outputs.values())
        _require_room(followed.tape.peak_entries() + _COPIES_OF_OUTPUTS * outputs)
        return followed, self._trials.expect(followed)

    def _first(self, call: Call, dtype: Dtype) -> Trial:
        """Gradients that nobody asked for are judged only if both functions have them."""
        runner = self._runner
        wanted = [name for name, tensor in call.tensors.items() if tensor.has_gradient]
        is_unasked = bool(wanted) and self._pair.gradients is True
        is_unasked &= not runner.asks_for_gradients or set(wanted) <= runner.owned
        try:
            followed, expectation = self._follow(call, dtype)
        except UsageError as error:
            if not is_unasked:
                raise
            self._notes.append(f"Only values were judged, for this reason with gradients. {error}")
            return self._first(call.without_gradients(), dtype)
        trial = self._trials.run(Trial(call, followed), expectation)
        if is_unasked and (trial.refusal or len(trial.inert) == len(followed.upstream) > 0):
            bare = self._first(call.without_gradients(), dtype)
            if not bare.refusal:
                self._notes.append("The kernel has no backward pass, so only values were judged.")
            return bare
        if trial.inert and next(iter(followed.upstream)) not in trial.inert:
            runner.inert |= set(trial.inert)
            warning, trial = replace(trial.faults[-1], verdict="warn"), self._first(call, dtype)
            trial.faults.append(warning)
        if followed.tape.draws and trial.draws_differ and trial.failure and trial.failure.judged:
            raise UsageError(
                f"The plain function draws random numbers in `{followed.tape.draws[0]}`, and the"
                " kernel draws others from the same seed, so their results cannot be matched."
                " Pass the random numbers, such as a dropout mask, as an argument."
            )
        return trial

    def _examine(self, example: Trial) -> None:
        settings = self._settings
        if example.refusal and not example.failure:
            example.faults.append(example.refusal)
        is_final = bool(example.failure) and not (example.failure and example.failure.judged)
        if not settings.search or is_final:
            self._report(Shrunk(Variant(), example), example, example)
            if not settings.search:
                self._notes.append("Not tried: any call but the given one, since search is off.")
            return
        variants = Variants(example, self._runner, self._trials, settings.contract, settings.seed)
        search = Search(example, variants, self._runner, settings.contract, settings.seed)
        if not example.failure:
            self._report(Shrunk(Variant(), example), example, example)
        found = (
            (Variant(), example) if example.failure else self._searched(search, variants, example)
        )
        if found:
            self._report(Shrinker(variants, *found, search.base).shrunk(), found[1], example)
            self._notes.append("The search stops at a failure. Run it again after the repair.")
        else:
            self._coverage.notes += variants.untried()

    def _searched(
        self, search: Search, variants: Variants, example: Trial
    ) -> tuple[Variant, Trial] | None:
        """The first wide failure, or else the first narrow one."""
        narrow = None
        stages, allowed = search.stages(), variants.spent
        started, cut = time.monotonic(), dict[str, list[str]]()
        seconds = self._settings.time_limit / 4  # first calls may compile
        for number, (name, share, stage) in enumerate(stages):
            # A stage leaves what it does not use to the next, but takes nothing from it.
            allowed = max(allowed, variants.spent) + int(share * WORK)
            seconds += share * self._settings.time_limit * 3 / 4
            steps, trial = stage(), None
            while True:
                try:
                    variant = steps.send(trial)
                except StopIteration:
                    break
                if variants.spent > allowed or time.monotonic() - started > seconds:
                    cut.setdefault("work" if variants.spent > allowed else "time", []).append(name)
                    break
                if not (trial := variants.tried(variant)):
                    continue
                if trial.failure and trial.failure.excess >= NARROW:
                    self._coverage.add(trial, variant, example.call)
                    return variant, trial
                if trial.failure and not narrow and variants.recurs(variant):
                    again = variants.tried(variant, is_thorough=True)
                    narrow = (variant, again) if again and again.failure else None
                trial.faults = [f for f in trial.faults if f.verdict == "warn"]
                self._coverage.add(trial, variant, example.call)
                least = 1000 if variant.changes else 0  # or else the size is beside the point
                needed = [d for d in variant.sizes if least < variant.size(d) != d.size]
                self._report(Shrunk(variant, trial, needed), trial, example)
            self._on_progress(self._done + self._share * (number + 1) / len(stages))
        for limit, names in cut.items():
            self._coverage.notes.append(
                f"The {limit} limit left out some {listing(names)} in {self._coverage.dtype}."
            )
        return narrow

    def _report(self, shrunk: Shrunk, first: Trial, example: Trial) -> None:
        """A finding for each of the trial's faults, but for a warning that has been given."""
        trial, coverage = shrunk.trial, self._coverage
        told = {(finding.verdict, finding.kind, finding.check) for finding in coverage.findings}
        script = Script(self._runner, self._names.source, self._names.maker)
        for fault in trial.faults:
            twin = next(
                (f for f in first.faults if f.label == fault.label and first is not trial), None
            )
            finding = mismatch(
                trial,
                fault,
                coverage.dtype,
                self._names.plain,
                example_of(first, twin) if twin and twin.excess > fault.excess else None,
                when=when(shrunk, example.call),
                call=outline(trial.call, self._runner.signature.defaults),
                along=sized(shrunk.along, example.call, "n") if shrunk.along else None,
                curve=tuple(sorted(shrunk.curve.items())),
            )
            if (
                fault.verdict == "fail"
                or (finding.verdict, finding.kind, finding.check) not in told
            ):
                told.add((finding.verdict, finding.kind, finding.check))
                coverage.findings.append(
                    replace(finding, reproducer=script.of(trial, fault, finding))
                )
