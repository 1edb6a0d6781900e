"""`audit`, `assert_conforms` and `check`."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, cast

from verify.api.kernels import audit_kernel, fuller
from verify.auditing.audits import chosen_operation, run_audit
from verify.auditing.exchange.checking import checked
from verify.auditing.sweep.examination import Sweeper
from verify.errors import UsageError, listed, whole_number
from verify.operations.contract import Contract
from verify.operations.kernels import FULLER, KERNELS
from verify.operations.operation import Operation
from verify.reports import comparison
from verify.reports.assertion import brief
from verify.reports.audit import Report
from verify.reports.writers import report_writer
from verify.subjects.subject import DEFAULT_TIMEOUT, Function, Target
from verify.system.paths import source_files
from verify.system.underflow import with_gradual_underflow


@with_gradual_underflow
def audit(
    operation: str | Operation | Function | None = None,
    function: Function | None = None,
    *,
    formula: str | None = None,
    scale: float | None = None,
    framework: str | None = None,
    dtypes: Iterable[Any] | None = None,
    checks: Iterable[str] | None = None,
    vjp: Function | None = None,
    kwargs: Mapping[str, Any] | None = None,
    params: Mapping[str, float] | None = None,
    device: Any = None,
    range: tuple[float, float] | None = None,
    max_length: int | None = None,
    width: int | None = None,
    max_rows: int | None = None,
    masks: bool = True,
    overwrites: Iterable[str] | None = None,
    budget: float | None = None,
    strict: bool = False,
    exhaustive: bool = False,
    jobs: int = 1,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    json: str | PathLike[str] | None = None,
    html: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Report:
    """Judge `function` as an implementation of `operation`, by name or as an `Operation`.

    A callable runs in this process. A string, `module:function` or `file.py:function`, runs in a
    worker process. A wrong call, and an audit that judged nothing, raise `UsageError`.

    The transformer's kernels, such as "linear" and "batched_attention", are judged by the search
    of `compare`, against a plain form from the catalog. Their `params` set options and sizes.

    formula, scale:
        An elementwise function of x in place of `operation`, and its natural scale.
    framework:
        "numpy", "autograd", "torch" or "jax". It is inferred where that is certain.
    dtypes:
        Names or dtypes; float32 and float64 by default. One that is named and never runs fails.
    checks:
        "value" and "gradient". By default both, if the subject has a gradient.
    vjp:
        A hand-written backward, `(upstream, *args)`.
    kwargs, params:
        Keywords for the subject, and parameters of the operation such as `eps`.
    device:
        For PyTorch and JAX, such as "cuda".
    range, max_length, max_rows, masks:
        The subject's contract: what these exclude is not tried.
    width:
        The only length of row that the subject takes. For a layer, it is found by trying.
    overwrites:
        The arguments, or "upstream", that the subject changes on purpose.
    budget:
        How many roundings are allowed: 16 by default, and 4 in 16 bits.
    strict:
        Makes a warning count against `Report.conforms`.
    exhaustive:
        Tries every float32 input of an elementwise operation of one argument. The defaults are
        then float32, and the value alone unless there is a `vjp`.
    jobs, executor:
        Where an exhaustive audit runs: on this many processes, or on any `Executor`.
    timeout:
        Seconds allowed for one call.
    json, html:
        Files to write the report to.
    on_progress:
        Called with the fraction done.
    """
    if formula is not None and function is None:
        operation, function = None, cast(Function, operation)
    if function is None:
        raise UsageError("Give an operation and the function to audit.")
    for name, mapping in ("params", params), ("kwargs", kwargs):
        if not isinstance(mapping or {}, Mapping):
            raise UsageError(f"{name} must be a dictionary, not {mapping!r}.")
    params = dict(params or {})
    changed = tuple(listed("overwrites", overwrites or None))
    target = Target(
        function, vjp, framework, kwargs or {}, device and str(device), timeout, changed
    )
    as_kernel = partial(
        audit_kernel,
        target=target, params=params, dtypes=dtypes, checks=checks, range=range, width=width,
        masks=masks, seed=seed, strict=strict, json=json, html=html, on_progress=on_progress,
        scale=scale, max_length=max_length, max_rows=max_rows, budget=budget, exhaustive=exhaustive,
    )  # fmt: skip
    if isinstance(operation, str) and operation in KERNELS and formula is None:
        return as_kernel(operation)
    asked = operation
    operation = chosen_operation(operation, formula, scale).with_parameters(params)
    write = report_writer(json, html, inputs=source_files(function, vjp, operation.formula))
    scalars = {name: float(x) for name, x in params.items() if name not in operation.parameters}
    contract = Contract(range, max_length, masks, scalars, width, max_rows)
    whole_number("seed", seed, least=0)
    sweeper = Sweeper(jobs, executor)
    try:
        result = run_audit(
            operation,
            target,
            contract,
            dtypes=dtypes,
            checks=checks,
            seed=seed,
            budget=budget,
            strict=strict,
            sweeper=sweeper if exhaustive else None,
            on_progress=on_progress,
        )
    except UsageError as error:
        if kernel := fuller(asked, error):
            return as_kernel(kernel)
        raise
    if isinstance(asked, str) and asked in FULLER:
        note = f"Weights, masks and further options are judged by an audit of {FULLER[asked].name}."
        result = replace(result, notes=(*result.notes, note))
    write(result)
    return Report(**vars(result))


def assert_conforms(operation: str | Operation, function: Function, **options: Any) -> Report:
    """`audit`, raising AssertionError on a failure (or a warning, if `strict`).

    The error's message is the worst finding, and its attribute `report` the whole report.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    report = audit(operation, function, **options)
    if not report.conforms:
        is_compared = isinstance(report, comparison.ComparisonReport)
        error = AssertionError((comparison.brief if is_compared else brief)(report))
        error.report = report  # type: ignore[attr-defined]
        raise error
    return report


@with_gradual_underflow
def check(
    inputs: str | PathLike[str],
    outputs: str | PathLike[str],
    *,
    operation: str | Operation | None = None,
    budget: float | None = None,
    strict: bool = False,
    json: str | PathLike[str] | None = None,
    html: str | PathLike[str] | None = None,
) -> Report:
    """Judge the answers in `outputs`, one tensor for each case of `inputs`. Values only.

    What `inputs` holds is what is judged, so stored files outlive changes to the search. Pass
    `operation` if it is your own. A file that cannot be used raises `UsageError`. The other
    keywords are those of `audit`.
    """
    write = report_writer(json, html, "check", [inputs, outputs])
    write(result := checked(inputs, outputs, operation, budget, strict))
    return Report(**vars(result))
