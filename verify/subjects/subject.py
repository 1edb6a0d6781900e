"""A subject: the user's function, ready to be called on cases."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

import reference
from verify.dtypes import DTYPES, Array
from verify.errors import UsageError, positive_number, unknown
from verify.findings import FATAL
from verify.operations.case import Case
from verify.operations.operation import Operation
from verify.processes.worker import NoAnswer
from verify.subjects.channels import InProcess, InWorker
from verify.subjects.host.compiling import was_compiling
from verify.subjects.host.frameworks import FRAMEWORKS
from verify.subjects.strides import CONTIGUOUS, Placement, placements

Mode = Literal["requires-grad", "full-precision"] | None
"""Other ways to make a call: as training does, or with TF32 turned off."""
Function = Callable[..., Any] | str

DEFAULT_TIMEOUT = 60.0
_COMPILING_PATIENCE = 10
"""A call that ran out of time in the compiler is made again, with this many times as long."""
_DTYPE_NAMES = {
    "float16": "float16|fp16|Half",
    "bfloat16": "bfloat16|bf16",
    "float32": "float32|fp32|(?-i:Float)",
    "float64": "float64|fp64|Double",
}
_INTEGER_NAMES = re.compile(r"(?i)\b(u?int\d+|long|bool|integer)\b")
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
    overwrites: tuple[str, ...] = ()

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


@dataclass(frozen=True)
class CallError:
    """Something wrong with a call, other than the numbers that it returned.

    `exception` names the classes of what was raised, and `deliberate` says that the subject's own
    `raise` did it. The kind "transfer" is no fault of the subject, which was never called.
    """

    kind: str
    message: str
    traceback: str | None = None
    exception: Sequence[str] = ()
    deliberate: bool = False


@dataclass(frozen=True)
class Reply:
    """`got` is a float64 table with a row for each item, or None if nothing usable came back."""

    got: Array | None = None
    error: CallError | None = None
    dtype: str | None = None


class Subject:
    """Use it in a `with` block. `probe` is an easy case, for learning how it is to be called.

    `hung` says that more calls are pointless: after a hang, or if this process lost its device.
    `compilations` counts the calls for which `torch.compile` had to work, which takes it seconds.
    """

    def __init__(self, target: Target, operation: Operation, probe: Case | None) -> None:
        self.target, self._operation = target, operation
        for name in target.overwrites:
            if name not in (names := [*operation.arguments, "upstream"]):
                raise unknown(f"argument of {operation.name}", str(name), names)
        self.hung = self.changes_inputs = self.died_on_probe = self._imports_in_64_bits = False
        self.compilations = 0
        self._device_error: dict[str, Any] | None = None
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

    @property
    def is_reference(self) -> bool:
        """Whether it is one of our own functions, which must not be screened by themselves."""
        ours = Path(reference.__file__).resolve().parent
        return any(ours in Path(f).resolve().parents for f in self.description["files"] if f)

    @property
    def has_tf32(self) -> bool:
        """Whether the framework may round the operands of a float32 product of matrices."""
        self._set_up("prepare", self.framework)
        return bool(self._set_up("has_tf32", self.framework))

    def recover(self) -> None:
        """Allows calls again after a hang, so that the search can meet it and report it."""
        self.hung = bool(self._device_error)

    def sizes(self) -> list[int]:
        return list(self._set_up("sizes"))

    def forget(self) -> None:
        """The next call of a module gets a fresh copy of it."""
        self._set_up("forget")

    def __call__(self, case: Case, mode: Mode = None) -> Reply:
        answer = self._answer(case, mode)
        error = None
        if "changed" in answer:
            self.changes_inputs = True
            error = CallError("changed-input", f"It changed its argument {answer['changed']}.")
        if "results" not in answer:
            details = {
                k: answer[k] for k in ("traceback", "exception", "deliberate") if k in answer
            }
            own = CallError(answer["kind"], answer["message"], **details)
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

    def raw(
        self,
        dtype: str,
        given: list[Any],
        places: list[Placement | None] | None = None,
        mode: Mode = None,
    ) -> dict[str, Any]:
        """The host's own answer. `given` is the arguments and the upstream, in the dtype."""
        if self._device_error:
            return self._device_error
        self._choose_bits(dtype)
        places = places or [None] * len(given)
        request = (self.framework, dtype, given, self._operation.differentiated, places, mode)
        answer = self._call(request, self.target.timeout)
        if answer.get("kind") == "hang" and was_compiling(answer["traceback"]):
            answer = self._call(request, _COMPILING_PATIENCE * self.target.timeout)
        self.hung |= answer.get("kind") == "hang"
        self.compilations += answer.get("compiled", False)
        if answer.get("device_lost"):  # only a new process gets the device back
            if isinstance(self._channel, InWorker):
                self.close()
            else:
                self._device_error, self.hung = answer, True
        return answer

    def _call(self, request: tuple[Any, ...], timeout: float) -> dict[str, Any]:
        self._set_up("prepare", self.framework)
        assert self._channel
        try:
            return dict(self._channel.request("call", *request, timeout=timeout))
        except NoAnswer as lost:
            self.close()  # the next call starts afresh
            return {"kind": lost.kind, "message": str(lost), "traceback": lost.traceback}

    def _choose_bits(self, dtype: str) -> None:
        """The constants that a JAX module makes on import take the width of the mode then set."""
        is_wide = self.framework == "jax" and dtype == "float64"
        if isinstance(self.target.function, str) and is_wide != self._imports_in_64_bits:
            self.close()
            self._imports_in_64_bits = is_wide

    def _answer(self, case: Case, mode: Mode = None) -> dict[str, Any]:
        def narrowed(x: Any) -> Any:
            is_floats = isinstance(x, np.ndarray) and x.dtype.kind == "f"
            return np.asarray(x, case.dtype.numpy, order="C") if is_floats else x

        given = list(map(narrowed, (*case.inputs(), case.upstream_input())))
        places = None if case.strides == CONTIGUOUS else placements(case)
        return self.raw(case.dtype.name, given, places, mode)

    def refuses_dtype(self, case: Case, error: CallError) -> bool:
        """Whether the error says that the dtype is not on offer, rather than showing a bug."""
        if error.kind == "transfer":
            return True
        message = error.message[:1000]
        # Some of PyTorch's missing kernels raise a plain RuntimeError.
        missing_kernel = self.framework == "torch" and re.search("not (impl|supp)", message)
        if not (missing_kernel or {"TypeError", "NotImplementedError"} & set(error.exception)):
            return False
        named = {
            dtype
            for dtype, names in _DTYPE_NAMES.items()
            if re.search(rf"(?i)(?<!\w)({names})(?!\w|' object)", message)
        }
        if not error.deliberate:
            # Libraries raise one class for a missing kernel and for a mixture of dtypes. Only for
            # the mixture, which is a casting bug, do they name a second dtype.
            return named == {case.dtype.name} and not _INTEGER_NAMES.search(message)
        others = (replace(case, dtype=dtype) for dtype in DTYPES.values() if dtype != case.dtype)
        return case.dtype.name in named or any(self(other).got is not None for other in others)

    def _set_up(self, method: str, *arguments: Any) -> Any:
        """A request that imports code, and so gets at least the default time."""
        target, patience = self.target, max(self.target.timeout, DEFAULT_TIMEOUT)
        try:
            if self._channel is None:
                call = (list(self._operation.arguments), self._operation.acts_on_rows)
                subject = (target.function, target.vjp, dict(target.kwargs))
                host = (*subject, *call, target.device, target.overwrites)
                if isinstance(target.function, str):
                    environment = {"JAX_ENABLE_X64": "1"} if self._imports_in_64_bits else {}
                    self._channel = InWorker(*host, timeout=patience, environment=environment)
                else:
                    self._channel = InProcess(*host)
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
            if answer.get("kind") in FATAL:
                self.died_on_probe = True
                self.recover()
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
