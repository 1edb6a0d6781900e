"""A subject: the user's function, ready to be called on cases."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.errors import UsageError, positive_number, unknown
from verify.operation import Operation
from verify.processes.worker import NoAnswer
from verify.subjects.channels import InProcess, InWorker
from verify.subjects.host.frameworks import FRAMEWORKS

Function = Callable[..., Any] | str

DEFAULT_TIMEOUT = 60.0
_OTHER_NAMES = {"float16": "Half", "float32": "'Float'", "float64": "Double", "bfloat16": "bf16"}
_WANTS_TENSORS = re.compile("'numpy.ndarray' object has no attribute|argument 'dim'")
_WRONG_CALL = re.compile("missing|invalid combination|unexpected keyword|no keyword|positional")


@dataclass(frozen=True)
class Target:
    """What to audit. A function named by a string is loaded and run in a worker process."""

    function: Function
    vjp: Function | None = None
    framework: str | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    device: str | None = None
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if self.framework not in (None, *FRAMEWORKS):
            raise unknown("framework", str(self.framework), FRAMEWORKS)
        positive_number("timeout", self.timeout)
        if not (callable(self.function) or isinstance(self.function, str)):
            kind = type(self.function).__name__
            raise UsageError(f"The subject must be a function or a target's name, not a {kind}.")
        named = isinstance(self.function, str)
        if self.vjp is not None and not (
            isinstance(self.vjp, str) if named else callable(self.vjp)
        ):
            raise UsageError("The subject and its vjp must both be functions, or both be names.")

    @property
    def name(self) -> str:
        if isinstance(self.function, str):
            return self.function
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @property
    def is_reference(self) -> bool:
        """Such a subject must not be screened by itself."""
        places = [getattr(f, "__module__", f) for f in (self.function, self.vjp)]
        return any(re.match(r"(.*/)?reference[.:/]", f"{place}.") for place in places)


@dataclass(frozen=True)
class CallError:
    """Something wrong with a call, other than the numbers that it returned."""

    kind: str
    message: str
    traceback: str | None = None
    refuses_dtype: bool = False


@dataclass(frozen=True)
class Reply:
    """`got` is a float64 table with a row for each item, or None if nothing usable came back."""

    got: Array = None
    error: CallError | None = None
    dtype: str | None = None


class Subject:
    """Use it in a `with` block. `probe` is an easy case, for learning how it is to be called."""

    def __init__(self, target: Target, operation: Operation, probe: Case | None) -> None:
        self.target, self._operation = target, operation
        self.hung = self.changes_inputs = False
        self._channel: InProcess | InWorker | None = None
        self._keywords: Mapping[str, Any] | None = None
        self.framework = target.framework or ""
        try:
            self._settle(probe)
            self.description: dict[str, Any] = self._set_up("describe")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    @property
    def differentiates(self) -> bool:
        return bool(self.target.vjp) or FRAMEWORKS[self.framework].differentiates

    def __call__(self, case: Case) -> Reply:
        answer = self._answer(case)
        error = None
        if "changed" in answer:
            self.changes_inputs = True
            error = CallError("changed-input", f"It changed its argument {answer['changed']}.")
        if "results" not in answer:
            refuses = self._refuses(answer, case.dtype.name)
            own = CallError(answer["kind"], answer["message"], answer.get("traceback"), refuses)
            return Reply(error=error or own)
        for result, shape in zip(answer["results"], case.result_shapes, strict=True):
            if result.shape != shape:
                message = f"It returned shape {result.shape}, not {shape}."
                if result.shape == (*shape, 1):
                    message += " The reduced axis must not be kept."
                elif not result.shape and shape == case.batch:
                    message += " Each row has its own result: do not sum or average them."
                return Reply(error=error or CallError("wrong-shape", message))
        with np.errstate(all="ignore"):
            got = case.table([result.astype(np.float64) for result in answer["results"]])
        return Reply(got, error, answer["results"][0].dtype.name)

    def raw(self, dtype: str, inputs: list[Any], upstream: Array = None) -> dict[str, Any]:
        """The host's own answer, for arrays that are already of the dtype."""
        self._set_up("prepare", self.framework)
        assert self._channel
        request = (self.framework, dtype, inputs, upstream, self._operation.differentiated)
        try:
            return dict(self._channel.request("call", *request, timeout=self.target.timeout))
        except NoAnswer as lost:
            self.close()  # the next call starts afresh
            self.hung |= lost.kind == "hang"
            return {"kind": lost.kind, "message": str(lost), "traceback": lost.traceback}

    def _answer(self, case: Case) -> dict[str, Any]:
        def narrowed(x: Any) -> Any:
            is_floats = isinstance(x, np.ndarray) and x.dtype.kind == "f"
            return np.asarray(x, case.dtype.numpy, order="C") if is_floats else x

        inputs = list(map(narrowed, case.inputs()))
        return self.raw(case.dtype.name, inputs, narrowed(case.upstream_input()))

    def _refuses(self, answer: Mapping[str, Any], dtype: str) -> bool:
        raised, message = answer.get("exception", ()), answer["message"]
        # PyTorch's kernels raise RuntimeError for the same thing.
        missing_kernel = self.framework == "torch" and re.search("not (impl|supp)", message)
        declines = missing_kernel or {"TypeError", "NotImplementedError"}.intersection(raised)
        names_it = re.search(rf"(?i)(?<!\w)({dtype}|{_OTHER_NAMES[dtype]})(?!\w|' object)", message)
        return bool(declines and names_it)

    def _set_up(self, method: str, *arguments: Any) -> Any:
        """A request that imports code, and so gets at least the default time."""
        target, patience = self.target, max(self.target.timeout, DEFAULT_TIMEOUT)
        try:
            if self._channel is None:
                call = (list(self._operation.arguments), self._operation.acts_on_rows)
                host = (target.function, target.vjp, dict(target.kwargs), *call, target.device)
                named = isinstance(target.function, str)
                self._channel = InWorker(*host, timeout=patience) if named else InProcess(*host)
                self._prepared: set[Any] = set()
                if self._keywords is not None:
                    self._channel.request("supply", self._keywords)
            if method == "prepare" and arguments in self._prepared:
                return None
            answer = self._channel.request(method, *arguments, timeout=patience)
        except NoAnswer as lost:
            raise UsageError(f"Cannot load {target.name}. {lost}") from lost
        if method == "prepare":
            self._prepared.add(arguments)
        return answer

    def _settle(self, probe: Case | None) -> None:
        """Finds the framework and, for a built-in with no signature, the name of its axis."""
        given = self.framework
        options, ordered = ([given], True) if given else self._set_up("candidates")
        if self.target.device not in (None, "cpu"):
            options = [name for name in options if name in ("torch", "jax")] or options
        self.framework = options[0]
        self._set_up("prepare", self.framework)
        if probe and not self._set_up("describe")["has_signature"]:
            self._find_axis(probe)
        if probe and not given:
            self.framework = self._working_framework(probe, options, ordered)

    def _working_framework(self, probe: Case, options: list[str], ordered: bool) -> str:
        """If none works, the first: the search will then report what goes wrong."""
        working, wants_tensors = [], False
        for self.framework in options:
            answer = self._answer(probe)
            if answer.get("kind") in ("crash", "hang"):
                self.hung = False
                return self.framework
            if answer.get("own"):
                working.append(self.framework)
                if ordered:
                    break
            elif self.framework == options[0] == "numpy":
                wants_tensors = bool(_WANTS_TENSORS.search(answer.get("message", "")))
        if len(working) == 1:
            return working[0]
        if not working and not wants_tensors and (ordered or len(options) == 1):
            return options[0]
        raise UsageError(
            f"Cannot tell which framework {self.target.name} is written for. Choose"
            f" {' or '.join(working or FRAMEWORKS)} with --framework (in Python, framework=)."
        )

    def _find_axis(self, probe: Case) -> None:
        given = dict(self.target.kwargs)
        attempts = [given]
        if self._operation.acts_on_rows and not {"axis", "dim"} & given.keys():
            attempts.insert(0, {"dim" if self.framework == "torch" else "axis": -1} | given)
        for self._keywords in attempts:
            self._set_up("supply", self._keywords)
            answer = self._answer(probe)
            wrong_call = "TypeError" in answer.get("exception", ())
            if not (wrong_call and _WRONG_CALL.search(answer["message"])):
                return
        call = ", ".join([*self._operation.arguments, *(f"{k}={v!r}" for k, v in given.items())])
        raise UsageError(
            f"The subject cannot be called with ({call}): {answer['message'].splitlines()[0]}"
            " Pass what it needs with --kwarg, or wrap it in a function."
        )
