"""`trace`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from verify.dtypes import dtype_named
from verify.errors import UsageError, positive_number, whole_number
from verify.reports.trace import Trace
from verify.reports.writers import trace_writer
from verify.subjects.host import Refusal
from verify.subjects.host.frameworks import Torch, is_torch_module
from verify.subjects.host.loading import load
from verify.system.paths import source_files
from verify.system.underflow import with_gradual_underflow
from verify.tracing.analysis import Progress, Request, failure
from verify.tracing.results import TraceResult


@with_gradual_underflow
def trace(
    model: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dtype: Any = None,
    against: Any = None,
    names: Mapping[str, str] | None = None,
    backward: bool = False,
    loss: Callable[[Any], Any] | None = None,
    device: Any = None,
    strict: bool = False,
    seed: int = 0,
    max_memory: float = 8.0,
    json: str | PathLike[str] | None = None,
    html: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Trace:
    """Find the layer and the line that spoil the numerics of `model(*args, **kwargs)`.

    The model is a PyTorch module, or a PyTorch or JAX function. It and its arguments are left as
    they were. A wrong call, and a model that raises, raise `UsageError`.

    model, args, kwargs:
        `args` is a tuple, one tensor, or a dict of keywords. `model` may also be the text
        `file.py:function`, of a function that returns the model and its arguments.
    dtype, device:
        Trace a copy that is cast and moved as by `model.to`. By default it is traced as it is.
    against:
        Another PyTorch implementation, to find the innermost module that disagrees with it.
    names:
        Maps the names of modules and weights to the other model's, where they differ. A name
        stands for all below it, and `*` for any one part: `{"blocks.*.attn": "h.*.attention"}`.
    backward, loss:
        Trace the gradients too. They are those of `loss(output)`, of an output named `loss`, or
        else of the outputs' sum with random weights.
    strict:
        Whether a warning makes `conforms` false.
    seed:
        Of dropout and of those random weights.
    max_memory:
        The gigabytes that the shares may take. A larger run gets everything else.
    json, html:
        Files to write the report to.
    on_progress:
        Called with the fraction done.
    """
    whole_number("seed", seed, least=0)
    positive_number("max_memory", max_memory)
    chosen = None if dtype is None else dtype_named(dtype)
    if names and against is None:
        raise UsageError("Names can be mapped only against another model.")
    if not all(isinstance(name, str) for pair in dict(names or {}).items() for name in pair):
        raise UsageError("`names` must map names to names.")
    if loss is not None and not callable(loss):
        raise UsageError("`loss` must be a function of the model's output.")
    write = trace_writer(json, html, source_files(model, against))
    name, other_name = _name(model), _name(against)
    if isinstance(model, str):
        model, args, kwargs = _made(model, needs_arguments=True)
    if isinstance(against, str):
        against = _made(against, needs_arguments=False)[0]
    for label, function in {"model": model, "`against` model": against}.items():
        if isinstance(function, type) or not (
            callable(function) or (label != "model" and function is None)
        ):
            raise UsageError(f"The {label} must be a module or a function, not {function!r:.80}.")
    if isinstance(args, Mapping) and kwargs is None:
        args, kwargs = (), args
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"`kwargs` must be a dict, not of type {type(kwargs).__name__}.")
    request = Request(
        model=model,
        name=name,
        args=tuple(args) if isinstance(args, tuple | list) else (args,),
        kwargs=dict(kwargs or {}),
        dtype=chosen,
        device=None if device is None else str(device),
        backward=bool(backward) or loss is not None,
        loss=loss,
        against=against,
        other_name=other_name,
        names=dict(names or {}),
        seed=int(seed),
        max_memory=max_memory,
    )
    result = replace(_traced(request, Progress(on_progress)), strict=strict)
    write(result)
    return Trace(**vars(result))


def _name(model: Any) -> str:
    return model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)


def _made(target: str, *, needs_arguments: bool) -> tuple[Any, Any, Any]:
    try:
        made = load(target)()
    except Refusal as refusal:
        raise UsageError(str(refusal)) from refusal
    except (Exception, SystemExit) as error:
        raise failure(target, error) from error
    if (
        isinstance(made, tuple | list)
        and len(made) > 2
        and not isinstance(made[-1], Mapping | None)
    ):
        raise UsageError(f"{target} must return its arguments in one tuple: `model, (x, y)`.")
    if isinstance(made, tuple | list) and len(made) in (2, 3):
        return made[0], made[1], made[2] if len(made) == 3 else None
    if needs_arguments or not callable(made):
        raise UsageError(
            f"{target} must return the model and its arguments, not a {type(made).__name__}."
        )
    return made, (), None


def _traced(request: Request, progress: Progress) -> TraceResult:
    """A framework that has not been imported cannot be the model's."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and not is_torch_module(request.model):
        given = jax.tree_util.tree_leaves((request.args, request.kwargs))
        if any(isinstance(x, jax.Array) or type(x).__name__ == "ndarray" for x in given) and not (
            torch and any(map(torch.is_tensor, given))
        ):
            from verify.tracing.jaxprs.running import trace_jax

            return trace_jax(request, progress)
    if not torch:
        raise UsageError("Only PyTorch and JAX can be traced. For NumPy, use `compare`.")
    from verify.tracing.pytorch.running import trace_torch

    try:
        Torch(request.device)
    except Refusal as refusal:
        raise UsageError(str(refusal)) from refusal
    return trace_torch(request, progress)
