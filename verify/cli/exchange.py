"""`dlverify export` and `dlverify check`."""

from pathlib import Path
from typing import Any

import click

from verify.cli.audit import budget_option, finish, input_options, strict_option
from verify.cli.common import OutputPath, dtype_option, html_option, json_option, seed_option


@click.command()
@click.argument("operation", required=False, metavar="OP")
@dtype_option(" (float32).")
@click.option("-o", "--output", type=OutputPath(), required=True, help="The file to write.")
@input_options
@seed_option
def export(operation: str | None, dtypes: Any, output: Path, **options: Any) -> None:
    """Write an audit's inputs as safetensors, for code in any language.

    The tensors are named CASE.ARGUMENT. Your program writes one tensor CASE for each case, in
    the same dtype, and `dlverify check` judges them.

    \b
    dlverify export softmax --dtype float32 -o inputs.safetensors
    """
    if (operation is None) == (options["formula"] is None):
        raise click.UsageError("Give either OP or --formula EXPR.")
    dtype, *others = dtypes or ["float32"]
    if others:
        raise click.UsageError("A file holds one dtype. Export each to its own file.")
    from verify.auditing.exchange import exporting

    cases = exporting.export(operation, output, dtype=dtype, **options)
    first, arguments = next(iter(cases.items()))
    count = sum(array.size for case in cases.values() for array in case.values())
    names = ", ".join(f"{first}.{name}" for name in arguments)
    click.echo(
        f"Wrote {len(cases)} cases ({count:,} values) to {output}: {names} and so on.\n"
        f"Write one tensor for each case ({first} and so on), then run:"
        f" dlverify check {output} OUTPUTS",
    )


@click.command()
@click.argument("inputs", type=click.Path(path_type=Path))
@click.argument("outputs", type=click.Path(path_type=Path))
@budget_option
@strict_option
@json_option
@html_option
def check(inputs: Path, outputs: Path, **options: Any) -> None:
    """Judge your program's answers to exported inputs.

    INPUTS comes from `dlverify export`. OUTPUTS is a safetensors file with one tensor for each
    case. Only values are judged, and nothing in either file is executed.
    """
    from verify.api import audits

    finish(audits.check(inputs, outputs, **options))
