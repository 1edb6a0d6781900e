"""A script that makes one call of a subject, and needs nothing from this package."""

import keyword
import sys
from pathlib import Path
from typing import Any

from verify.case import Case
from verify.operation import Domain
from verify.reports.arrays import as_source
from verify.subjects.host.loading import is_file, split
from verify.subjects.subject import Function, Subject

_IMPORTS = {
    "numpy": [],
    "autograd": ["import autograd"],
    "torch": ["import torch"],
    "jax": ["import jax"],
}


def script(subject: Subject, case: Case, kind: str = "") -> str:
    """It prints the result, and more for a `kind` of fault that one result does not show."""
    framework, dtype, target = subject.framework, case.dtype.name, subject.target
    lines = ["import numpy as np", *_IMPORTS[framework]]
    if dtype == "bfloat16" and framework in ("numpy", "autograd"):
        lines.append("import ml_dtypes  # teaches NumPy bfloat16")
    if dtype == "float64" and framework == "jax":
        lines.append('jax.config.update("jax_enable_x64", True)')
    by_hand = case.upstream is not None and target.vjp
    function = _loaded(target.vjp if by_hand else target.function, lines)
    keywords = subject.description["vjp_keywords" if by_hand else "keywords"]
    passed = [f"{k}={v}" if _is_name(k) else f"**{{{k!r}: {v}}}" for k, v in keywords.items()]
    if subject.description["is_class"] and not by_hand:
        function, passed = f"{function}({', '.join(passed)})", []
    if subject.description["is_torch_module"] and not by_hand:
        function += f".to({target.device or 'cpu'!r}, torch.{dtype})"
    names = [name if _is_name(name) else f"x{i}" for i, name in enumerate(case.operation.arguments)]
    for name, value, domain in zip(names, case.inputs(), case.operation.domains, strict=True):
        lines.append(f"{name} = {_argument(subject, case, value, domain)}")
    call = f"{function}({', '.join(['upstream'] * bool(by_hand) + names + passed)})"
    if case.upstream is not None:
        lines.append(f"upstream = {_argument(subject, case, case.upstream_input(), Domain.REAL)}")
    if differentiates := case.upstream is not None and not by_hand:
        leaves = ", ".join(names[: case.operation.differentiated])
        if framework == "torch":
            lines += [f"{name}.requires_grad_()" for name in leaves.split(", ")]
            sources = f"[{leaves}]"
            if subject.changes_inputs:
                lines.append(f"_leaves = {sources}  # these cannot be changed in place")
                lines += [f"{name} = {name}.clone()" for name in leaves.split(", ")]
                sources = "_leaves"
            call = f"torch.autograd.grad({call}, {sources}, upstream, materialize_grads=True)"
        elif framework == "jax":
            call = f"jax.vjp(lambda {leaves}: {call}, {leaves})[1](upstream)"
        else:
            places = tuple(range(case.operation.differentiated))
            call = f"autograd.make_vjp(lambda {leaves}: {call}, {places})({leaves})[0](upstream)"
    shown = [f"print({call})"] * (2 if kind == "nondeterministic" else 1)
    if kind == "changed-input":
        arrays = ", ".join(names + ["upstream"] * (case.upstream is not None))
        shown = [f"print('before:', {arrays})", call, f"print('after: ', {arrays})"]
    elif not kind and framework == "torch" and case.size <= 64:  # a tensor prints four decimals
        listed = f"[g.tolist() for g in {call}]" if differentiates else f"{call}.tolist()"
        shown = [f"print({call if by_hand else listed})"]
    elif not kind and framework != "torch" and dtype == "float64":
        shown = [f"with np.printoptions(precision=17): print({call})"]
    return "\n".join([*dict.fromkeys(lines), *shown])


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


def _loaded(function: Function | None, lines: list[str]) -> str:
    """Adds the lines that load the function, and gives the expression for it."""
    if isinstance(function, str):
        place, name = split(function)
    else:
        place, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
        if place == "__main__" or getattr(sys.modules.get(place), name, None) is not function:
            lines.append("# f is the function under audit")
            return "f"
    if not is_file(place) and _is_name(place) and _is_name(name):
        lines.append(f"import {place}")
        return f"{place}.{name}"
    path = Path(place if is_file(place) else f"{place}.py")
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, names = root.resolve().parent, [root.resolve().name, *names]
    lines += ["import importlib, sys", f"sys.path.insert(0, {str(root)!r})"]
    module = f"importlib.import_module({'.'.join(names)!r})"
    lines.append(f"f = {module}.{name}" if _is_name(name) else f"f = getattr({module}, {name!r})")
    return "f"
