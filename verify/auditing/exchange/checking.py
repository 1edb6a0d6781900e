"""The answers in one file, judged on the inputs in another."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from verify.auditing.accuracy import checked_inputs, record_in_blocks, value_shape
from verify.auditing.audits import blind_spots
from verify.auditing.exchange import tensors
from verify.auditing.exchange.exporting import stored_type
from verify.auditing.exchange.manifest import Manifest, is_inputs, manifest_of
from verify.auditing.exchange.tensors import CODES, File
from verify.diagnosis.conclusion import conclude
from verify.dtypes import Array
from verify.errors import UsageError
from verify.findings import AuditResult, Section
from verify.grading.grader import Grader
from verify.grading.ledger import Ledger
from verify.operations import operation_named
from verify.operations.operation import Operation
from verify.system.paths import FilePath

_NAMES_SHOWN = 5
_HIGHEST_RANK = 32


class _Answered(NamedTuple):
    case: str
    args: list[Any]
    got: Array


def checked(
    inputs: FilePath,
    outputs: FilePath,
    operation: str | Operation | None,
    budget: float | None,
    strict: bool,
) -> AuditResult:
    grader = Grader(budget)
    questions, answers = tensors.read(Path(inputs)), tensors.read(Path(outputs))
    if is_inputs(answers) and not is_inputs(questions):
        raise UsageError(f"The files are swapped: {outputs} holds the inputs, so give it first.")
    manifest = manifest_of(questions, operation_named(operation) if operation else None)
    if is_inputs(answers) and answers.tensors.keys() == questions.tensors.keys():
        raise UsageError(f"{outputs} holds inputs. The answers are one tensor CASE for each case.")
    _require_same_export(questions, answers)
    answered = list(_answered(manifest, questions, answers))
    section = grader.with_fallback(partial(_judged, manifest, answered))
    name = manifest.operation.name
    if not section.judged and not (strict and section.findings):
        why = section.notes or [f"No input in {inputs} is in the domain of {name}."]
        raise UsageError(f"Nothing was judged. {why[0]}")
    notes = ["Only values were judged: files carry no gradient."]
    notes += [*manifest.contract.idle_limits(manifest.operation), *blind_spots([section], budget)]
    if skipped := sum(answer.got.size for answer in answered) - section.judged:
        notes.append(
            f"{skipped:,} values were not judged: their true values are not known, or rounding"
            " could explain any result there."
        )
    return AuditResult(
        name,
        str(outputs),
        (section,),
        seed=manifest.seed,
        strict=strict,
        budget=budget,
        parameters=dict(manifest.operation.parameters),
        excluded=tuple(manifest.contract.exclusions(manifest.operation)),
        notes=tuple(notes),
    )


def _judged(manifest: Manifest, answered: list[_Answered], grader: Grader) -> Section:
    ledger = Ledger(grader)
    record = partial(record_in_blocks, is_users_data=manifest.seed is None)
    for case, args, got in answered:
        record(ledger, manifest.operation, manifest.dtype, args, got, case)
    return conclude(ledger, manifest.dtype.name, "value")


def _require_same_export(questions: File, answers: File) -> None:
    """Answers need no metadata, but what they copied from their inputs must agree."""
    if answers.metadata.get("format") != questions.metadata["format"]:
        return
    for key in ("operation", "dtype", "parameters", "contract", "seed"):
        asked, given = questions.metadata.get(key), answers.metadata.get(key)
        if asked and given and asked != given:
            raise UsageError(
                f"{answers.path} answers other inputs: its {key} is {given!r}, and that of"
                f" {questions.path} is {asked!r}."
            )


def _answered(manifest: Manifest, questions: File, answers: File) -> Iterator[_Answered]:
    operation, dtype = manifest.operation, manifest.dtype
    cases = list(dict.fromkeys(name.rpartition(".")[0] for name in questions.tensors))
    cases = [case for case in cases if case]
    _require_names(questions, [f"{case}.{name}" for case in cases for name in operation.arguments])
    if not cases:
        raise UsageError(f"{questions.path} holds no tensors.")
    _require_names(answers, cases)
    for case in cases:
        arrays = [
            _array(questions, f"{case}.{name}", stored_type(domain, dtype))
            for name, domain in operation.arguments.items()
        ]
        try:
            args = checked_inputs(operation, arrays)
            shape = value_shape(operation, args)
        except UsageError as error:
            raise UsageError(f"In {questions.path}, {case!r} is not valid. {error}") from error
        yield _Answered(case, args, _array(answers, case, dtype.name, shape))


def _require_names(file: File, expected: Collection[str]) -> None:
    wanted = set(expected)
    faults = {
        "missing": [name for name in expected if name not in file.tensors],
        "extra": [name for name in file.tensors if name not in wanted],
    }
    told = [
        f"{len(names)} {fault} tensor{'s' * (len(names) > 1)}"
        f" ({', '.join(map(repr, names[:_NAMES_SHOWN]))}{', ...' * (len(names) > _NAMES_SHOWN)})"
        for fault, names in faults.items()
        if names
    ]
    if told:
        raise UsageError(f"{file.path} has {' and '.join(told)}.")


def _array(file: File, name: str, dtype: str, shape: tuple[int, ...] | None = None) -> Array:
    tensor, where = file.tensors[name], f"In {file.path}, the tensor {name!r}"
    if tensor.code != CODES[dtype]:
        known = {code: f"{code} ({full})" for full, code in CODES.items()}
        found = known.get(tensor.code, tensor.code)
        raise UsageError(f"{where} has the wrong dtype: {found}, not {known[CODES[dtype]]}.")
    if shape is not None and tensor.shape != shape:
        raise UsageError(f"{where} has the wrong shape: {list(tensor.shape)}, not {list(shape)}.")
    if len(tensor.shape) > _HIGHEST_RANK or 0 in tensor.shape:
        raise UsageError(f"{where} is empty, or has more than {_HIGHEST_RANK} axes.")
    return tensor.array()
