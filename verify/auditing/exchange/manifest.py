"""The metadata of an inputs file: what its tensors are inputs of."""

import json
import re
from dataclasses import dataclass
from typing import Any

from verify.auditing.audits import chosen_operation
from verify.auditing.exchange.tensors import File
from verify.dtypes import Dtype, dtype_named
from verify.errors import UsageError, positive_number
from verify.operations import OPERATIONS
from verify.operations.contract import Contract
from verify.operations.operation import Operation
from verify.system import __version__
from verify.system.files import strict

FORMAT = "dlverify-inputs"
VERSION = 1
_LIMITS = ("range", "max_length", "masks", "scalars")
"""The fields of a contract that this version stores."""


@dataclass(frozen=True)
class Manifest:
    """`source` says where the operation is defined: "catalog", "formula" or "custom"."""

    operation: Operation
    source: str
    dtype: Dtype
    contract: Contract
    seed: int | None

    def as_metadata(self) -> dict[str, str]:
        operation = self.operation
        return {
            "format": FORMAT,
            "format_version": str(VERSION),
            "dlverify": __version__,
            "operation": operation.name,
            "source": self.source,
            **(
                {"scale": repr(operation.scale)}
                if self.source == "formula" and operation.scale is not None
                else {}
            ),
            "arguments": ",".join(operation.arguments),
            "dtype": self.dtype.name,
            "parameters": json.dumps(dict(operation.parameters)),
            "contract": json.dumps(strict({k: getattr(self.contract, k) for k in _LIMITS})),
            "seed": str(self.seed),
        }


def source_of(operation: str | Operation | None) -> str:
    if operation is None:
        return "formula"
    listed = isinstance(operation, str) or OPERATIONS.get(operation.name) is operation
    return "catalog" if listed else "custom"


def is_inputs(file: File) -> bool:
    """Answers may have copied the metadata, but their names have no dot."""
    return file.metadata.get("format") == FORMAT and any("." in name for name in file.tensors)


def manifest_of(file: File, custom: Operation | None) -> Manifest:
    metadata = file.metadata
    if metadata.get("format") != FORMAT:
        raise UsageError(
            f"{file.path} is not an inputs file from `dlverify export`: its metadata lacks"
            f" format={FORMAT}."
        )
    version = metadata.get("format_version", "")
    if re.fullmatch("[0-9]{1,9}", version) and int(version) > VERSION:
        raise UsageError(
            f"{file.path} has format version {version}, which is newer than this dlverify reads"
            f" ({VERSION}). Upgrade dlverify, or export the inputs again."
        )
    if custom is None and metadata.get("source") == "custom":
        raise UsageError(
            f"{file.path} is for the custom operation {metadata.get('operation')!r}. Judge it from"
            " Python, with verify.check(inputs, outputs, operation=...)."
        )
    if custom is not None and metadata.get("operation") != custom.name:
        raise UsageError(f"{file.path} is for {metadata.get('operation')!r}, not {custom.name!r}.")
    try:
        return _parsed(file, custom)
    except KeyError as error:
        raise UsageError(f"{file.path} has bad metadata: {error} is missing.") from error
    except UsageError as error:
        raise UsageError(f"{file.path} has bad metadata. {error}") from error


def _parsed(file: File, custom: Operation | None) -> Manifest:
    metadata = file.metadata

    def field(key: str, kind: Any, default: Any) -> Any:
        try:
            value = json.loads(metadata[key]) if key in metadata else default
        except (ValueError, RecursionError) as error:
            raise UsageError(f"Its {key} is not valid JSON.") from error
        if not isinstance(value, kind):
            raise UsageError(f"Its {key} cannot be {metadata[key][:80]!r}.")
        return value

    if metadata["format_version"] != str(VERSION):
        raise UsageError(f"Its format_version cannot be {metadata['format_version'][:80]!r}.")
    name, source = metadata["operation"], metadata.get("source", "catalog")
    if source not in ("catalog", "formula", "custom"):
        raise UsageError(f"Its source cannot be {source[:80]!r}.")
    if custom is None and source == "formula":
        operation = chosen_operation(None, name, field("scale", int | float | None, None))
    else:
        operation = chosen_operation(custom or name, None, None)
    limits = field("contract", dict, {})
    try:
        operation = operation.with_parameters(field("parameters", dict, {}))
        contract = Contract(**limits)
        for scalar, value in contract.scalars.items():
            if scalar not in operation.arguments:
                raise UsageError(f"Its contract names an unknown argument, {scalar!r}.")
            positive_number(scalar, value)
    except (TypeError, AttributeError, OverflowError) as error:
        raise UsageError("Its parameters or its contract have the wrong form.") from error
    dtype = dtype_named(metadata["dtype"])
    return Manifest(operation, source, dtype, contract, field("seed", int | None, None))
