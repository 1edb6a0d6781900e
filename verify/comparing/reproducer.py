"""A script that shows a mismatch, and needs nothing from this package."""

import base64
import keyword
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from verify.comparing.calls import Call, Tensor, parts
from verify.comparing.runners.base import Runner
from verify.comparing.trials import Fault, Trial
from verify.findings import Example
from verify.literals import as_source
from verify.subjects.reproducer import LAID_OUT, loaded

LARGEST = 2**21
"""Entries. A larger call gets no script."""
_LISTED = 200
_UNPACKED = """\
def unpacked(text, dtype, shape):
    return np.frombuffer(zlib.decompress(base64.b85decode(text)), dtype).reshape(shape).copy()"""
_SETUP = {
    "torch": [
        "import torch",
        "torch.use_deterministic_algorithms(True, warn_only=True)  # fills new memory with NaN",
    ],
    "jax": ["import jax"],
    "numpy": [],
}
_NUMBERS = {"torch": "{}.detach().cpu().double().numpy()"}


class Script:
    """`kernel` is the function, or the text that named it. A class was built from `maker()`."""

    def __init__(self, runner: Runner, kernel: Any, maker: str | None) -> None:
        self._runner, self._kernel, self._maker = runner, kernel, maker
        self._framework = runner.framework
        self._objects: set[str] = set()

    def _tensor(self, tensor: Tensor, *, with_gradient: bool = True) -> str:
        x, dtype = tensor.values, tensor.format
        if x.size <= _LISTED and x.dtype.kind != "c":
            source = as_source(x, dtype)
        else:
            packed = x.astype(np.float32) if tensor.is_real and tensor.dtype != "float64" else x
            text = base64.b85encode(zlib.compress(packed.tobytes())).decode()
            source = f"unpacked({text!r}, {packed.dtype.name!r}, {x.shape})"
        if self._framework == "jax":
            return f"jax.numpy.asarray({source}, {tensor.dtype!r})"
        if self._framework == "numpy":
            source = f"{source}.astype({tensor.dtype!r})"
        else:
            device = str(getattr(self._runner, "device", "cpu"))
            place = "" if device == "cpu" else f"{device!r}, "
            source = f"torch.tensor({source}).to({place}torch.{tensor.dtype})"
        dense = tuple(step // x.itemsize for step in tensor.dense.strides), 0, x.size
        if at := tensor.placement or (dense if tensor.order else None):
            gaps = "" if dtype else f", gaps={x.max()}"
            source = f"laid_out({source}, strides={at[0]}, offset={at[1]}, size={at[2]}{gaps})"
        return source + ".requires_grad_()" * (
            tensor.has_gradient and with_gradient and self._framework == "torch"
        )

    def _argument(self, value: Any, name: str, call: Call) -> str:
        signature = self._runner.signature
        name = signature.names.get(id(value), name)
        if name in call.leaves:
            leaf = call.leaves[name]
            return _variable(name) if isinstance(leaf, Tensor) else _number(leaf)
        if (found := parts(value, name)) is None:
            if value is None or isinstance(value, np.generic) or repr(value).startswith("torch."):
                return repr(value)
            if key := _key(value):
                return key
            self._objects.add(_variable(name))
            return _variable(name)
        items = {key: self._argument(item, inner, call) for key, inner, item in found}
        if isinstance(value, list | tuple):
            listed = "".join(f"{item}, " for item in items.values()).rstrip()
            return f"[{listed}]" if isinstance(value, list) else f"({listed})"
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in items.items()) + "}"

    def _is_updated(self, container: str) -> bool:
        return any(name.startswith(f"{container}[") for name in self._runner.updated)

    def _held(self, name: str) -> str:
        """An expression for what an argument holds now."""
        for root in self._runner.signature.given:
            if name.startswith((f"{root}[", f"{root}.")) and name not in self._runner.owned:
                is_named = self._is_updated(root) or _variable(root) in self._objects
                return _variable(root) + name.removeprefix(root) if is_named else _variable(name)
        return _variable(name)

    def _call(self, call: Call) -> str:
        signature = self._runner.signature

        def shown(name: str, value: Any) -> str:
            return _variable(name) if self._is_updated(name) else self._argument(value, name, call)

        args = [shown(name, value) for name, value in signature.positional.items()]
        kwargs = {name: shown(name, value) for name, value in signature.keywords.items()}
        kwargs |= {
            k: repr(call.leaves[k]) for k, x in signature.defaults.items() if call.leaves[k] != x
        }
        keywords = [
            f"{k}={v}" if _variable(k) == k else f"**{{{k!r}: {v}}}" for k, v in kwargs.items()
        ]
        shared = getattr(self._runner, "shared", {}).get(id(self._runner.pair.kernel))
        if not shared:
            return f"kernel({', '.join(args + keywords)})"
        state = ", ".join(f"{own!r}: {_variable(name)}" for own, name in shared.items())
        given = f"({''.join(f'{arg}, ' for arg in args)}), dict({', '.join(keywords)})"
        return f"torch.func.functional_call(kernel, {{{state}}}, {given})"

    def _assignments(self, call: Call, known: Call | None = None) -> Iterator[str]:
        for name, tensor in call.tensors.items():
            old = known.tensors[name] if known else None
            if (
                not old
                or old.placement != tensor.placement
                or not np.array_equal(old.values, tensor.values)
                or name in self._runner.updated
            ):
                yield f"{_variable(name)} = {self._tensor(tensor)}"
        for name in getattr(self._runner, "with_grads", ()):
            yield f"{_variable(name)}.grad = {_variable(f'{name}.grad')}"
        for name, value in self._runner.signature.given.items():
            if self._is_updated(name):
                yield f"{_variable(name)} = {self._argument(value, name, call)}"

    def _calls(self, trial: Trial) -> Iterator[str]:
        call, (history, other) = trial.call, trial.other or ("", None)
        if other and history != "interleaved":
            yield from self._assignments(other)
            yield f"{self._call(other)}  # an earlier call"
        if history == "refilled" and self._framework != "jax":
            for name, tensor in call.tensors.items():
                target = _variable(name) + ".detach()" * (self._framework == "torch")
                yield f"{target}[...] = {self._tensor(tensor, with_gradient=False)}"
        else:
            yield from self._assignments(call, other if history == "after" else None)
        if trial.followed.tape.draws:
            seed = "torch.manual_seed" if self._framework == "torch" else "np.random.seed"
            yield f"{seed}({call.upstream.seed})"
        leaves = ", ".join(_variable(name) for name, t in call.tensors.items() if t.has_gradient)
        if self._framework == "jax" and leaves:
            yield f"def results({leaves}):"
            yield f"    result = {self._call(call)}"
            yield f"    return [{', '.join(trial.own.get(k, k) for k in trial.upstream)}], result"
            yield f"_, backward, result = jax.vjp(results, {leaves}, has_aux=True)"
        else:
            yield f"result = {self._call(call)}"
        if other and history == "interleaved":
            yield "def another_call():"
            yield from (f"    {line}" for line in (*self._assignments(other), self._call(other)))
            yield "another_call()"

    def _backward(self, trial: Trial) -> Iterator[str]:
        names = [_variable(name) for name, t in trial.call.tensors.items() if t.has_gradient]
        upstream = trial.upstream or trial.followed.upstream
        yield f"upstream = [{', '.join(self._tensor(t) for t in upstream.values())}]"
        results = ", ".join(trial.own.get(label, label) for label in upstream)
        if self._framework == "jax":
            yield f"pairs = zip(upstream, [{results}])"
            yield "gradients = backward([g.astype(y.dtype) for g, y in pairs])"
        else:
            sources = f"[{results}], [{', '.join(names)}], upstream"
            yield f"gradients = torch.autograd.grad({sources}, materialize_grads=True)"

    def _checks(self, trial: Trial, fault: Fault, example: Example) -> Iterator[str]:
        call, label = trial.call, fault.label
        if (
            label.startswith("gradient")
            or label == "upstream"
            or fault.kind == "no-gradient"
            or (fault.kind == "changed-input" and trial.upstream)
        ):
            yield from self._backward(trial)
        names = [name for name, tensor in call.tensors.items() if tensor.has_gradient]
        got = trial.own.get(label) or self._held(label.removesuffix(" after the call"))
        got = f"gradients[{names.index(example.argument)}]" if example.argument else got
        numbers = _NUMBERS.get(self._framework, "np.asarray({}, float)").format
        if fault.kind == "changed-input":
            before = (
                next(iter(trial.upstream.values())) if label == "upstream" else call.tensors[label]
            )
            yield f"before = {self._tensor(before)}"
            now = numbers(got + "[0]" * (label == "upstream"))
            yield f"assert np.array_equal({now}, {numbers('before')}), 'it was overwritten'"
        elif fault.kind in ("wrong-shape", "wrong-dtype") and label in trial.own:
            plain = trial.followed.outputs[label]
            yield f"print({got}.shape, {got}.dtype)"
            yield f"assert {got}.shape == {plain.numbers.shape}"
            yield f"assert str({got}.dtype).removeprefix('torch.') == {plain.dtype!r}"
        elif fault.kind == "wrong-shape" and label.endswith(" after the call"):
            yield f"assert np.shape({got}) == {trial.followed.outputs[label].numbers.shape}"
        elif example.index is not None:
            true, allowed = (
                float(np.asarray(x)[example.index]) for x in (example.expected, example.allowed)
            )
            is_complex = trial.followed.outputs[label].numbers.dtype.kind == "c"
            got = f"torch.view_as_real({got})" if is_complex and self._framework == "torch" else got
            place = f"[{', '.join(map(str, example.index))}]" if example.index else ""
            is_tensor = trial.followed.outputs[label].dtype
            yield f"got = {got}{place}{'.item()' if is_tensor else ''}"
            yield f"true = {_number(true)}  # from the plain function, run in float64"
            yield "print(got, true)"
            yield f"assert got == true or abs(got - true) <= {allowed:.3g}"

    def of(self, trial: Trial, fault: Fault, example: Example) -> str | None:
        if trial.call.entries + sum(t.values.size for t in trial.upstream.values()) > LARGEST:
            return None
        body = [*self._calls(trial), *self._checks(trial, fault, example)]
        text, lines = "\n".join(body), ["import numpy as np", *_SETUP[self._framework]]
        dtypes = {tensor.dtype for tensor in trial.call.tensors.values()}
        if self._framework == "numpy" and any(d == "bfloat16" or "float8" in d for d in dtypes):
            lines.append("import ml_dtypes  # teaches NumPy the narrow dtypes")
        if self._framework == "jax" and "float64" in dtypes:
            lines.append('jax.config.update("jax_enable_x64", True)')
        arguments = ""
        if self._maker:
            lines.append(f"arguments = {loaded(self._maker, lines)}()")
        if self._maker is not None:
            lines.append("torch.manual_seed(0)")
            arguments = "(*arguments)" if self._maker else "()"
        lines.append(f"kernel = {loaded(self._kernel, lines)}{arguments}")
        if lines[-1].startswith("kernel = f") and lines[-2].startswith("f = "):
            lines[-2:] = [f"kernel = {lines[-2].removeprefix('f = ')}{arguments}"]
        lines += [
            f"# {name} is your own object, with the tensors below" for name in sorted(self._objects)
        ]
        if "unpacked(" in text:
            lines += ["import base64, zlib", _UNPACKED]
        if "laid_out(" in text:
            lines.append(LAID_OUT[self._framework])
        return "\n".join([*dict.fromkeys(lines), text])


def _key(value: Any) -> str | None:
    """One of JAX's random keys, typed or raw."""
    dtype = str(getattr(value, "dtype", ""))
    if dtype.startswith("key<"):
        return f"jax.random.wrap_key_data({_key(sys.modules['jax'].random.key_data(value))})"
    return f"np.uint32({value.tolist()})" if dtype == "uint32" else None


def _number(x: Any) -> str:
    return f"float('{x}')" if isinstance(x, float) and not np.isfinite(x) else repr(x)


def _variable(name: str) -> str:
    word = re.sub(r"\W+", "_", name).strip("_")
    taken = ("np", "torch", "jax", "kernel", "result", "got", "true", "gradients", "before", "f")
    return (
        word
        if word.isidentifier() and not keyword.iskeyword(word) and word not in taken
        else f"_{word}"
    )
