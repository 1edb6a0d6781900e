"""A script that makes one call of a subject, and needs nothing from this package."""

import keyword
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verify.literals import as_source
from verify.operations.case import Case
from verify.operations.operation import Domain
from verify.subjects.host.loading import is_file, split
from verify.subjects.inline import Inline
from verify.subjects.strides import placements
from verify.subjects.subject import Function, Mode, Subject

_IMPORTS = {
    "numpy": [],
    "autograd": ["import autograd"],
    "torch": ["import torch"],
    "jax": ["import jax"],
}


_TAKEN = {*sys.stdlib_module_names, "numpy", *_IMPORTS}
LAID_OUT = {
    "numpy": """\
def laid_out(x, strides, offset, size, gaps=np.nan):  # the same numbers, placed otherwise
    memory = np.full(size, gaps, x.dtype)
    steps = np.multiply(strides, x.itemsize)
    view = np.lib.stride_tricks.as_strided(memory[offset:], x.shape, steps)
    view[...] = x
    return view""",
    "torch": """\
def laid_out(x, strides, offset, size, gaps=np.nan):  # the same numbers, placed otherwise
    memory = x.new_full([size], gaps)
    memory[torch.arange(size).as_strided(x.shape, strides, offset)] = x
    return memory.as_strided(x.shape, strides, offset)""",
}


def script(
    subject: Subject, case: Case, kind: str = "", mode: Mode = None, earlier: Case | None = None
) -> str:
    """It prints the result, and more for a `kind` of fault that one result does not show.

    An `earlier` call is made first, for its effect on a module's state.
    """
    framework, dtype, target = subject.framework, case.dtype.name, subject.target
    lines = ["import numpy as np", *_IMPORTS[framework]]
    if dtype == "bfloat16" and framework in ("numpy", "autograd"):
        lines.append("import ml_dtypes  # teaches NumPy bfloat16")
    if dtype == "float64" and framework == "jax":
        lines.append('jax.config.update("jax_enable_x64", True)')
    by_hand = case.upstream is not None and target.vjp
    function = loaded(target.vjp if by_hand else target.function, lines)
    keywords = subject.description["vjp_keywords" if by_hand else "keywords"]
    passed = [f"{k}={v}" if _is_name(k) else f"**{{{k!r}: {v}}}" for k, v in keywords.items()]
    if subject.description["is_class"] and not by_hand:
        function, passed = f"{function}({', '.join(passed)})", []
    if subject.description["is_torch_module"] and not by_hand:
        function += f".to({target.device or 'cpu'!r}, torch.{dtype})"
    if not by_hand and function.endswith(")"):  # one layer for all calls
        lines.append(f"layer = {function}")
        function = "layer"
    lines = list(dict.fromkeys(lines))
    if earlier:
        pairs = zip(earlier.inputs(), earlier.operation.domains, strict=True)
        given = [_argument(subject, earlier, value, domain) for value, domain in pairs]
        lines.append(f"{function}({', '.join(given + passed)})  # an earlier call")
    names = [name if _is_name(name) else f"x{i}" for i, name in enumerate(case.operation.arguments)]
    lines += _assignments(subject, case, names)
    call = f"{function}({', '.join(['upstream'] * bool(by_hand) + names + passed)})"
    if isinstance(target.function, Inline) and not (target.function.compiler or earlier):
        lines.remove(target.function.definition)
        call = target.function.expression
    differentiates = case.upstream is not None and not by_hand
    if differentiates or mode == "requires-grad":
        leaves = ", ".join(names[: case.operation.differentiated])
        if framework == "torch":
            lines += [f"{name}.requires_grad_()" for name in leaves.split(", ")]
            sources = f"[{leaves}]"
            if subject.changes_inputs or target.overwrites:
                lines.append(f"_leaves = {sources}  # these cannot be changed in place")
                dense = [
                    n for n, at in zip(leaves.split(", "), placements(case), strict=False) if not at
                ]
                lines += [f"{name} = {name}.clone()" for name in dense]
                sources = "_leaves"
            if differentiates:
                call = f"torch.autograd.grad({call}, {sources}, upstream, materialize_grads=True)"
        elif framework == "jax":
            call = f"jax.vjp(lambda {leaves}: {call}, {leaves})"
            call += "[1](upstream)" if differentiates else "[0]"
        else:
            places = tuple(range(case.operation.differentiated))
            call = f"autograd.make_vjp(lambda {leaves}: {call}, {places})({leaves})"
            call += "[0](upstream)" if differentiates else "[1]"
    shown = [f"print({call})"] * (2 if kind == "nondeterministic" else 1)
    if kind == "changed-input":
        arrays = ", ".join(names + ["upstream"] * (case.upstream is not None))
        shown = [f"print('before:', {arrays})", call, f"print('after: ', {arrays})"]
    elif not kind and framework == "torch" and case.size <= 64:  # a tensor prints four decimals
        listed = f"[g.tolist() for g in {call}]" if differentiates else f"{call}.tolist()"
        shown = [f"print({call if by_hand else listed})"]
    elif not kind and framework != "torch" and dtype == "float64":
        shown = [f"with np.printoptions(precision=17): print({call})"]
    return "\n".join([*lines, *shown])


def _assignments(subject: Subject, case: Case, names: list[str]) -> Iterator[str]:
    """The lines that make the arguments and the upstream, each in its layout."""
    values = (*case.inputs(), case.upstream_input())
    domains = (*case.operation.domains, Domain.REAL)
    places = placements(case)
    if any(places):
        yield LAID_OUT["torch" if subject.framework == "torch" else "numpy"]
    for name, value, domain, at in zip([*names, "upstream"], values, domains, places, strict=True):
        if value is not None:
            yield f"{name} = {_argument(subject, case, value, domain)}"
        if at:
            gaps = ", gaps=0" * (domain is Domain.LABEL)
            where = f"strides={at[0]}, offset={at[1]}, size={at[2]}{gaps}"
            yield f"{name} = laid_out({name}, {where})  # {case.strides.partition(' ')[0]}"


def _is_name(text: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in text.split("."))


def _argument(subject: Subject, case: Case, value: Any, domain: Domain) -> str:
    if domain is Domain.SCALAR:
        return repr(value)
    dtype = case.dtype if domain.is_float_array else None
    source, name = as_source(value, dtype), dtype.name if dtype else "int64"
    device = subject.target.device
    if subject.framework == "torch":
        where = f", device={device!r}" if device else ""
        return f"torch.tensor({source}, dtype=torch.{name}{where})"
    if subject.framework == "jax":
        source = (
            f"jax.numpy.asarray({source}, {name!r})" if dtype else f"jax.numpy.asarray({source})"
        )
        platform, _, index = (device or "").partition(":")
        place = f"jax.devices({platform!r})[{int(index or 0)}]"
        return f"jax.device_put({source}, {place})" if device else source
    return source if name in ("float64", "int64") else f"{source}.astype({name!r})"


def loaded(function: Function | None, lines: list[str]) -> str:
    """Adds the lines that load the function, and gives the expression for it."""
    if isinstance(function, Inline):
        lines += [*function.setup, function.definition]
        return "f"
    if isinstance(function, str):
        place, name = split(function)
    else:
        place, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
        if place == "__main__" or getattr(sys.modules.get(place), name, None) is not function:
            lines.append("# f is your function")
            return "f"
    if not is_file(place) and _is_name(place) and _is_name(name):
        lines.append(f"import {place}")
        return f"{place}.{name}"
    path = Path(place if is_file(place) else f"{place.replace('.', '/')}.py")
    if not isinstance(function, str):  # it was loaded by its path, under a name of any form
        path = Path(getattr(sys.modules[place], "__file__", None) or path)
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, names = root.resolve().parent, [root.resolve().name, *names]
    # A dot in a file's name would be read as a package, and a name like random.py as Python's own.
    by_path = any("." in part for part in names) or names[0] in _TAKEN
    lines += [f"import {'runpy' if by_path else 'importlib'}, sys"]
    lines += [f"sys.path.insert(0, {str(root)!r})"]
    module = f"importlib.import_module({'.'.join(names)!r})"
    if by_path:
        first, dot, rest = name.partition(".")
        lines.append(f"f = runpy.run_path({str(path)!r})[{first!r}]{dot}{rest}")
        return "f"
    lines.append(f"f = {module}.{name}" if _is_name(name) else f"f = getattr({module}, {name!r})")
    return "f"
