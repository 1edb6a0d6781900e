"""`dlverify trace`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from verify.cli.audit import strict_option
from verify.cli.common import console, html_option, json_option, progress


def _names(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not of the form OURS=THEIRS")
    return dict(text.partition("=")[::2] for text in texts)


@click.command()
@click.argument("make", metavar="FILE.py:MAKE")
@click.option("--dtype", metavar="D", help="float64, float32, float16 or bfloat16 (as it is).")
@click.option("--against", metavar="FILE.py:MAKE", help="Another implementation to compare with.")
@click.option(
    "--map",
    "names",
    multiple=True,
    callback=_names,
    metavar="OURS=THEIRS",
    help="A module's name in the other model; repeatable.",
)
@click.option("--backward", is_flag=True, help="Trace the gradients too.")
@click.option("--device", metavar="DEV", help="For PyTorch, such as cuda.")
@click.option("--max-memory", type=float, default=8, metavar="GB", help="For the shares (8).")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Of dropout (0).")
@strict_option
@json_option
@html_option
def trace(make: str, **options: Any) -> None:
    """Find the layer and the line that spoil a model's numerics.

    MAKE() returns the model and its arguments, as a tuple or as a dict of keywords.

    \b
    dlverify trace model.py:make --dtype float16 --backward
    dlverify trace port.py:make --against original.py:make --map "blocks.*=h.*"
    """
    from verify.api import traces
    from verify.reports.trace import as_text

    # What the model prints must not pass for a part of the report.
    with progress("Tracing", 1) as advance, redirect_stdout(sys.stderr):
        report = traces.trace(make, on_progress=advance, **options)
    console().print(as_text(report), soft_wrap=True)
    raise SystemExit(0 if report.conforms else 1)
