"""Values as Python source that rebuilds them exactly."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np


def call_as_code(module: str, function: str, arguments: Mapping[str, Any]) -> str:
    """A script that imports the function and calls it with these keyword arguments."""
    imports = {f"from {module} import {function}"}
    lines = [f"    {name}={_source(value, imports)},\n" for name, value in arguments.items()]
    inside = "".join(["\n", *lines]) if lines else ""
    return "\n".join(sorted(imports)) + f"\n\n{function}({inside})"


def _source(value: Any, imports: set[str]) -> str:
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic):
        imports.add("import numpy as np")
        if value.size == 0:
            return f"np.empty({value.shape}, {value.dtype.name!r})"
        return f"np.array({_source(value.tolist(), imports)}, {value.dtype.name!r})"
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    if kind in (list, tuple):
        items = ", ".join(_source(item, imports) for item in value)
        return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, Mapping):
        pairs = (f"{_source(k, imports)}: {_source(v, imports)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if kind.__module__ != "builtins":
        imports.add(f"from {kind.__module__} import {kind.__name__}")
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    elif hasattr(value, "_asdict"):
        fields = value._asdict()
    else:
        return repr(value)
    return f"{kind.__name__}({', '.join(f'{k}={_source(v, imports)}' for k, v in fields.items())})"
