"""`export`: the audit's inputs, written for a program in any language."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from verify.auditing.audits import chosen_operation
from verify.auditing.exchange import tensors
from verify.auditing.exchange.manifest import Manifest, source_of
from verify.dtypes import Array, Dtype, dtype_named
from verify.errors import UsageError, whole_number
from verify.operations.contract import Contract
from verify.operations.operation import Domain, Operation
from verify.search.cases import cases
from verify.system.paths import require_outputs, source_files
from verify.system.underflow import with_gradual_underflow


def stored_type(domain: Domain, dtype: Dtype) -> str:
    return {Domain.LABEL: "int64", Domain.SCALAR: "float64"}.get(domain, dtype.name)


@with_gradual_underflow
def export(
    operation: str | Operation | None = None,
    path: str | PathLike[str] | None = None,
    *,
    dtype: Any = "float32",
    formula: str | None = None,
    scale: float | None = None,
    params: Mapping[str, float] | None = None,
    range: tuple[float, float] | None = None,
    max_length: int | None = None,
    masks: bool = True,
    seed: int = 0,
) -> dict[str, dict[str, Array]]:
    """Write the inputs of an audit to a safetensors file, as tensors named `CASE.ARGUMENT`.

    Returns them too, by case and then by argument. The keywords are those of `audit`; with a
    `formula`, the path may come first. `check` judges the answers.
    """
    if formula is not None and path is None and isinstance(operation, str | PathLike):
        operation, path = None, operation
    if path is None or (operation is None and formula is None):
        raise UsageError("Give an operation or a formula, and the file to write.")
    params = dict(params or {})
    chosen = chosen_operation(operation, formula, scale).with_parameters(params)
    if dotted := [name for name in chosen.arguments if not name.isidentifier()]:
        raise UsageError(f"To be exported, the argument {dotted[0]!r} needs a plain name.")
    scalars = {name: float(x) for name, x in params.items() if name not in chosen.parameters}
    contract, precision = Contract(range, max_length, masks, scalars), dtype_named(dtype)
    whole_number("seed", seed, least=0)
    require_outputs({"the inputs": path}, source_files(chosen.formula))
    exported: dict[str, dict[str, Array]] = {}
    for case in cases(chosen, precision, "value", contract, seed, thin=not chosen.reference):
        # One rank for every case spares the other program a loop, and answers of rank 0.
        inputs = case.take(slice(None)).inputs()
        exported[f"case{len(exported):03}"] = {
            name: np.array(x, stored_type(domain, precision), order="C")
            for x, (name, domain) in zip(inputs, chosen.arguments.items(), strict=True)
        }
    if not exported:
        raise UsageError(f"No input of {chosen.name} is in its domain and keeps to these limits.")
    arrays = {f"{case}.{name}": x for case, args in exported.items() for name, x in args.items()}
    manifest = Manifest(chosen, source_of(operation), precision, contract, seed)
    tensors.write(Path(path), arrays, manifest.as_metadata())
    return exported
