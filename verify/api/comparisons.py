"""`compare` and `assert_matches`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from verify.comparing.comparison import Comparison, Names, Settings
from verify.comparing.contract import Contract
from verify.comparing.remote import Request, compare_in_worker
from verify.comparing.runners.base import Pair
from verify.dtypes import FORMATS, dtype_named
from verify.errors import UsageError, listed, positive_number, whole_number
from verify.reports.comparison import ComparisonReport, brief
from verify.reports.writers import comparison_writer
from verify.system.paths import source_files
from verify.system.underflow import with_gradual_underflow

Function = Callable[..., Any] | str


@with_gradual_underflow
def compare(
    kernel: Function,
    plain: Function,
    args: Sequence[Any] | str | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dtypes: Iterable[Any] | None = None,
    search: bool = True,
    seed: int = 0,
    *,
    examples: Iterable[Sequence[Any]] = (),
    gradients: bool | Iterable[str] = True,
    shapes: Mapping[str, str] | None = None,
    multiples: Mapping[str, int] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    fixed: Iterable[str] | None = None,
    overwrites: Iterable[str] | None = None,
    contiguous: bool = False,
    device: Any = None,
    strict: bool = False,
    time_limit: float = 120,
    timeout: float = 120,
    json: str | PathLike[str] | None = None,
    html: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> ComparisonReport:
    """Judge `kernel` against `plain`, on the example `plain(*args, **kwargs)` and its variations.

    Callables and modules run in this process. If both are strings, `file.py:name`, they run in a
    worker process, and `args` names the function that makes the example (the plain file's
    `get_inputs`). A wrong call, and a comparison that judged nothing, raise `UsageError`.

    dtypes:
        Others in which to repeat the example.
    search:
        False judges the given call alone.
    examples:
        More tuples of arguments.
    gradients:
        False, or the names of the arguments to differentiate in. By default those that require a
        gradient in PyTorch, and the floating-point arrays in JAX.
    shapes, multiples:
        Sizes that the kernel needs, such as `{"q": "B T 64", "k": "B T 64"}` and `{"T": 16}`. A
        number is fixed, and axes with the same word stay equal.
    ranges:
        The lowest and highest value of an argument.
    fixed:
        The arguments that keep the example's values and shapes.
    overwrites:
        The arguments, or "upstream", that the kernel may leave anything in.
    contiguous:
        Tries no layouts but the example's.
    device:
        For PyTorch and JAX, such as "cuda". By default that of the example.
    strict:
        Makes a warning count against `conforms`.
    time_limit:
        Seconds for the search of one example in one dtype. The report says what it left out.
    timeout:
        Seconds allowed for one call of the kernel in a worker.
    json, html:
        Files to write the report to.
    on_progress:
        Called with the fraction done.
    """
    whole_number("seed", seed, least=0)
    positive_number("time_limit", time_limit)
    positive_number("timeout", timeout)
    held, changed = (
        tuple(listed(*pair))
        for pair in (("fixed", fixed or None), ("overwrites", overwrites or None))
    )
    contract = Contract(shapes or {}, multiples or {}, ranges or {}, held, changed, contiguous)
    formats = tuple(dtype_named(dtype, FORMATS) for dtype in listed("dtypes", dtypes))
    settings = Settings(contract, formats, search, seed, strict, time_limit)
    chosen = gradients if isinstance(gradients, bool) else tuple(listed("gradients", gradients))
    pair = Pair(kernel, plain, device and str(device), chosen)
    write = comparison_writer(json, html, source_files(kernel, plain, args))
    if isinstance(kernel, str) and isinstance(plain, str):
        if not isinstance(args, str | None) or kwargs or examples:
            raise UsageError("With named functions, args names the function that makes examples.")
        result = compare_in_worker(Request(pair, args, settings), timeout, on_progress)
    else:
        for name, function in ("kernel", kernel), ("plain", plain):
            if not callable(function) or inspect.isclass(function):
                raise UsageError(f"{name} must be a function or a module, not {function!r}.")
        if not isinstance(kwargs or {}, Mapping):
            raise UsageError(f"kwargs must be a dictionary, not {type(kwargs).__name__}.")
        calls = [(_arguments(x), kwargs or {}) for x in (() if args is None else args, *examples)]
        names = Names(_name(kernel), _name(plain), kernel)
        result = Comparison(pair, names, settings, on_progress=on_progress).run(calls)
    write(result)
    return ComparisonReport(**vars(result))


def _arguments(args: Any) -> tuple[Any, ...]:
    if not isinstance(args, list | tuple):
        kind = type(args).__name__
        raise UsageError(f"An example must be a tuple of arguments, such as (x,), not a {kind}.")
    return tuple(args)


def _name(function: Any) -> str:
    inner = getattr(function, "func", getattr(function, "_orig_mod", function))
    return str(getattr(inner, "__name__", type(inner).__name__))


def assert_matches(
    kernel: Function, plain: Function, *args: Any, **options: Any
) -> ComparisonReport:
    """`compare`, raising AssertionError on a failure (or a warning, if `strict`).

    The error's message is the worst finding, and its attribute `report` the whole report.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    report = compare(kernel, plain, *args, **options)
    if not report.conforms:
        error = AssertionError(brief(report))
        error.report = report  # type: ignore[attr-defined]
        raise error
    return report
