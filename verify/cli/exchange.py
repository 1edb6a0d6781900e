"""`dlverify export` and `dlverify check`."""

from pathlib import Path
from typing import Any

import click

from verify.cli.audit import budget_option, contract_options, finish, strict_option
from verify.cli.common import OutputPath, html_option, json_option, seed_option


@click.command()
@click.argument("operation", required=False, metavar="OP")
@click.option("--formula", metavar="EXPR", help="An elementwise function of x, in place of OP.")
@click.option("--scale", type=float, metavar="S", help="The formula's natural scale.")
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    metavar="D",
    help="float64, float32, float16 or bfloat16 (float32).",
)
@click.option("-o", "--output", type=OutputPath(), required=True, help="The file to write.")
@contract_options
@seed_option
def export(operation: str | None, dtypes: tuple[str, ...], output: Path, **options: Any) -> None:
    """Write an audit's inputs as safetensors, for code in any language.

    The tensors are named CASE.ARGUMENT. Your program writes one tensor CASE for each case, in
    the same dtype, and `dlverify check` judges them.

    \b
    dlverify export softmax --dtype float32 -o inputs.safetensors
    """
    if (operation is None) == (options["formula"] is None):
        raise click.UsageError("Give either OP or --formula EXPR.")
    if len(dtypes) > 1:
        raise click.UsageError("A file holds one dtype. Export each to its own file.")
    from verify.auditing.exchange import exporting

    cases = exporting.export(operation, output, dtype=(*dtypes, "float32")[0], **options)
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
def check(
    inputs: Path, outputs: Path, json_path: Path | None, html_path: Path | None, **options: Any
) -> None:
    """Judge your program's answers to exported inputs.

    INPUTS comes from `dlverify export`. OUTPUTS is a safetensors file with one tensor for each
    case. Only values are judged, and nothing in either file is executed.
    """
    from verify.api import audits

    finish(audits.check(inputs, outputs, json=json_path, html=html_path, **options))
