"""An audit of a kernel: a first call shows how it is used, and a comparison judges it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from verify.auditing.kernels.binding import Binding, Function, bound
from verify.auditing.kernels.examples import Examples
from verify.comparing.comparison import Comparison, Example, Names, Settings
from verify.comparing.contract import Contract
from verify.comparing.results import Mismatch
from verify.comparing.runners import runner_for
from verify.comparing.runners.base import Pair, Value, same
from verify.comparing.trials import Watch
from verify.dtypes import DTYPES, Dtype
from verify.errors import UsageError
from verify.findings import AuditResult, Section
from verify.operations.kernels import KERNELS
from verify.operations.kernels.kernel import Kernel
from verify.processes.worker import NoAnswer
from verify.subjects.host import Refusal
from verify.subjects.host.frameworks import FRAMEWORKS
from verify.subjects.host.inference import candidates
from verify.subjects.host.loading import load
from verify.subjects.subject import Target

Progress = Callable[[float], None]


@dataclass(frozen=True)
class KernelAudit:
    """Calling it runs the audit, here or in a worker. `limits` bound the first argument."""

    name: str
    target: Target
    params: Mapping[str, Any]
    dtypes: tuple[Dtype, ...]
    checks: tuple[str, ...]
    limits: tuple[float, float] | None
    seed: int
    strict: bool

    def __call__(self, watch: Watch, on_progress: Progress) -> AuditResult:
        kernel, target = KERNELS[self.name], self.target
        if target.vjp and not kernel.backward:
            raise UsageError(f"{kernel.name} has no backward pass to judge.")
        share = 0.5 if target.vjp else 1
        try:
            forward = _Forward(self, target.function, watch)
            result = forward.judged(lambda done: on_progress(share * done))
            if target.vjp and self.checks != ("value",):
                backward = _Backward(self, target.vjp, watch, forward)
                result = _joined(result, backward.judged(lambda done: on_progress((1 + done) / 2)))
        except Refusal as refusal:
            raise UsageError(str(refusal)) from refusal
        if not any(section.check == "gradient" for section in result.sections):
            if "gradient" in self.checks and result.verdict != "fail":
                raise UsageError(
                    "The subject has no gradient to judge: name a backward with --vjp."
                )
            if kernel.backward and not self.checks and result.framework == "numpy":
                note = "The gradient was not checked: name a backward with --vjp."
                result = replace(result, notes=(*result.notes, note))
        return result


class _Answer(NamedTuple):
    """What one call gave: its results, and the arguments that it changed, or else an exception."""

    results: list[Value]
    changed: list[str]
    error: str | None = None


class _Forward:
    def __init__(self, audit: KernelAudit, source: Function | str, watch: Watch) -> None:
        self._audit, self._source, self._watch = audit, source, watch
        self._kernel: Kernel = KERNELS[audit.name]
        self._function = load(source) if isinstance(source, str) else source
        if isinstance(self._function, type) or not callable(self._function):
            raise UsageError(
                f"The subject must be a function with the arguments {self._kernel.signature}."
                " A layer that holds its own weights is for `compare`."
            )
        self._examples = Examples(self._kernel, audit.params, audit.seed)
        self.drawn = self._examples.drawn(audit.limits)
        self.dtypes = audit.dtypes or (DTYPES["float32"],)
        self._notes: list[str] = []
        self._has_crashed = False
        self._fit()

    def _fit(self) -> None:
        audit, kernel = self._audit, self._kernel
        named = audit.target.framework
        names, is_sure = ([named], True) if named else candidates(self._function)
        names = list(dict.fromkeys(name.replace("autograd", "numpy") for name in names))
        working = []
        for self.framework in names:
            self.binding = self._bound(kernel.required, audit.target.kwargs)
            if not (answer := self._answer(self.binding, self.drawn[0], self.dtypes[0])).error:
                working.append((self.framework, self.binding, answer))
                if is_sure:
                    break
        if len(working) > 1:
            choices = " or ".join(name for name, _, _ in working)
            raise UsageError(f"The subject may be for {choices}. Say which with --framework.")
        if not working:  # the comparison reports the exception
            self.framework = names[0]
            self.binding = self._bound(kernel.required, audit.target.kwargs)
        else:
            self.framework, self.binding, answer = working[0]
            self._adopt_conventions(answer)
        second = DTYPES["float64" if self.framework == "numpy" else "bfloat16"]
        self.dtypes = audit.dtypes or (DTYPES["float32"], second)

    def _bound(self, positional: list[str], extra: Mapping[str, Any]) -> Binding:
        def takes(option: str, keyword: str) -> bool:
            example = next((e for e in self.drawn if e.get(option) is not None), None)
            alone = Binding(self._kernel, positional, {option: keyword}, extra)
            return example is not None and not self._answer(alone, example, self.dtypes[0]).error

        return bound(self._kernel, self._function, positional, extra, self._audit.params, takes)

    def _adopt_conventions(self, answer: _Answer) -> None:
        kernel, binding = self._kernel, self.binding
        binding.in_place = bool(set(answer.changed) & set(kernel.updates))
        binding.returns = bool(answer.results) or not binding.in_place
        if (count := len(answer.results)) > (most := len(kernel.results) or 1):
            raise UsageError(
                f"The subject returns {count} results, and {kernel.name} has {most}. Wrap it in a"
                " function that drops the others, or use `compare`."
            )
        if answer.results:
            binding.count = count if binding.in_place else None
            seen = kernel.conventions(answer.results)
            binding.held = {
                k: x for k, x in seen.items() if k not in binding.keywords
            } | binding.held
            is_float8 = str(answer.results[0].dtype).startswith("float8")
            binding.wider = "format" in kernel.options and not is_float8

    def _differentiates(self, name: str) -> bool:
        audit = self._audit
        is_wanted = name not in self._kernel.constants or (
            "gradient" in audit.checks and bool(self._kernel.updates)
        )
        return is_wanted and audit.checks != ("value",) and not audit.target.vjp

    def _call(self, binding: Binding, example: Mapping[str, Any], dtype: Dtype) -> Example:
        library = FRAMEWORKS[self.framework](self._audit.target.device)

        def native(name: str, x: Any) -> Any:
            if not isinstance(x, np.ndarray):
                return x
            if x.dtype.kind != "f":
                is_narrow = self.framework == "jax" and x.dtype.kind == "i"
                return library.array(x.astype(np.int32) if is_narrow else x)
            array = library.array(x.astype(dtype.numpy))
            is_leaf = self.framework == "torch" and self._differentiates(name)
            return array.requires_grad_() if is_leaf else array

        with library.working_in(dtype.name):
            return binding.call({name: native(name, x) for name, x in example.items()})

    def _plain(self, binding: Binding) -> Function:
        return binding.plain(self._kernel.plain, self._kernel.results)

    def _pair(self, binding: Binding) -> Pair:
        gradients = self._differentiates(self._kernel.required[0])
        return Pair(self._function, self._plain(binding), self._audit.target.device, gradients)

    def _answer(self, binding: Binding, example: Mapping[str, Any], dtype: Dtype) -> _Answer:
        if self._has_crashed:
            return _Answer([], [])
        runner = runner_for(self._pair(binding), *self._call(binding, example, dtype))
        call = runner.example().without_gradients()
        try:
            with self._watch(), runner.running(call):
                outcome = runner.call(self._function, runner.natives(call), call)
                results = list(outcome.read().values())
        except NoAnswer:  # the comparison will meet the crash too, and report it
            self._has_crashed = True
            return _Answer([], [])
        except (Exception, SystemExit) as error:
            return _Answer([], [], f"{type(error).__name__}: {error}".splitlines()[0])
        now = {name: runner.value(outcome.passed[name]).numbers for name in call.tensors}
        changed = [k for k, x in now.items() if x.size and not same(x, call.tensors[k].values)]
        return _Answer(results, changed)

    def _calls(self) -> list[Example]:
        """An example that it refuses is noted. Refusing them all, or a named dtype, is a fault."""
        calls = []
        for dtype in self.dtypes:
            taken, errors = {}, {}
            for example in self.drawn:
                args, options = self.binding.call(example)
                told = tuple(f"{name}={_outline(x)}" for name, x in options.items())
                if error := self._answer(self.binding, example, dtype).error:
                    errors[", ".join([*map(_outline, args), *told])] = error
                else:
                    taken[told] = example
            if taken:
                self._notes += (f"It refused the call ({k}): {e}" for k, e in errors.items())
            elif self._audit.dtypes or dtype is self.dtypes[0]:
                taken[()], kernel = self.drawn[0], self._kernel
                self._notes.append(f"The operation is {kernel.signature}. {kernel.remarks}".strip())
            else:
                self._notes.append(f"{dtype.name} is unsupported. It raised {error}")
            calls += [self._call(self.binding, example, dtype) for example in taken.values()]
        return calls

    def _contract(self) -> Contract:
        audit, first = self._audit, self._kernel.required[0]
        return Contract(
            self._examples.shapes,
            ranges={first: audit.limits} if audit.limits else {},
            fixed=self.binding.fixed,
            overwrites=audit.target.overwrites,
        )

    def judged(self, on_progress: Progress) -> AuditResult:
        audit, binding = self._audit, self.binding
        settings = Settings(self._contract(), seed=audit.seed, strict=audit.strict)
        names = Names(audit.target.name, audit.name, self._source)
        comparison = Comparison(self._pair(binding), names, settings, self._watch, on_progress)
        result = comparison.run(self._calls())
        assumed = {**self._kernel.options, **binding.held}
        if lacking := [f"{k}={x!r}" for k, x in assumed.items() if k not in binding.keywords]:
            self._notes.append(
                f"Taken as given, since it has no such arguments: {', '.join(lacking)}."
            )
        if binding.unknown:
            self._notes.append(f"Never passed, so not judged: {', '.join(binding.unknown)}.")
        if binding.in_place:
            self._notes.append("It works in place, so the arguments were judged after the call.")
        asked = replace(settings.contract, shapes=self._examples.pinned_shapes)
        notes = tuple(dict.fromkeys([*self._notes, *result.notes]))
        sections = tuple(map(_without_repeats, result.sections))
        return replace(result, sections=sections, excluded=tuple(asked.exclusions()), notes=notes)


class _Backward(_Forward):
    """A hand-written backward is one more function, of the upstream and the arguments."""

    def __init__(
        self, audit: KernelAudit, source: Function | str, watch: Watch, forward: _Forward
    ) -> None:
        self._forward = forward
        super().__init__(audit, source, watch)

    def _fit(self) -> None:
        forward, kernel = self._forward, self._kernel
        self.framework, self.dtypes = forward.framework, forward.dtypes
        # The upstream has the shape of the result, which a reduction decides.
        held = {**forward.binding.held}
        if "reduction" in kernel.options:
            held.setdefault("reduction", kernel.options["reduction"])
        rng = np.random.default_rng([self._audit.seed, 1])
        for example in self.drawn:
            shape = np.shape(kernel.plain(**example | held))
            example["upstream"] = rng.standard_normal(shape) if shape else np.array(1.5)
        self.binding = self._bound(["upstream", *kernel.required], self._audit.target.kwargs)
        self.binding.held |= held
        # Whatever the forward pass is never given, its backward is not given either.
        self.binding.held |= {
            name: default
            for name, default in kernel.options.items()
            if name not in (*held, *(forward.binding.keywords.keys() & self.binding.keywords))
        }
        if kernel.constants:  # a kernel need not differentiate in masks and tables
            needed = len([name for name in kernel.required if name not in kernel.constants])
            answers = (self._answer(self.binding, e, self.dtypes[0]) for e in self.drawn)
            if all(len(answer.results) <= needed for answer in answers):
                self.binding.count = needed

    def _plain(self, binding: Binding) -> Function:
        assert self._kernel.backward
        names = (*self._kernel.required, *self._kernel.options)
        return binding.plain(self._kernel.backward, tuple(f"d{name}" for name in names))


def _outline(argument: Any) -> str:
    return f"array{list(argument.shape)}" if hasattr(argument, "shape") else repr(argument)


def _without_repeats(section: Section) -> Section:
    """Each example is searched anew, and may show what an earlier one did."""
    first: dict[tuple[str, ...], Mismatch] = {}
    for found in cast(list[Mismatch], section.findings):
        first.setdefault((found.verdict, found.kind, found.output, found.when), found)
    return replace(section, findings=tuple(first.values()))


def _joined(values: AuditResult, gradients: AuditResult) -> AuditResult:
    """The backward's results are the gradients."""
    sections = [
        replace(
            section,
            check="gradient",
            findings=tuple(replace(finding, check="gradient") for finding in section.findings),
        )
        for section in gradients.sections
    ]
    order = [section.dtype for section in (*values.sections, *sections)]
    sections = sorted([*values.sections, *sections], key=lambda s: order.index(s.dtype))
    notes = (f"Backward: {note}" for note in gradients.notes if note not in values.notes)
    return replace(values, sections=tuple(sections), notes=(*values.notes, *notes))
