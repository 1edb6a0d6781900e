"""`dlverify compare`."""

from collections.abc import Callable
from typing import Any

import click

from verify.cli.audit import strict_option
from verify.cli.common import console, html_option, json_option, progress, repeatable, seed_option


def _named(flag: str, metavar: str, text: str, parse: Callable[[str], Any]) -> Callable[[Any], Any]:
    """A repeatable NAME=VALUE, as a mapping under the flag's plural."""

    def pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
        try:
            return {name: parse(value) for name, value in (text.split("=") for text in texts)}
        except ValueError:
            raise click.BadParameter(f"it must have the form {metavar}") from None

    return click.option(
        flag, f"{flag[2:]}s", multiple=True, callback=pairs, metavar=metavar, help=text
    )


@click.command()
@click.argument("kernel")
@click.argument("plain")
@click.option("--inputs", "args", metavar="TARGET", help="Makes the example (PLAIN's get_inputs).")
@repeatable("--dtype", "D", "Repeat the example in this dtype; repeatable.")
@click.option("--device", metavar="DEV", help="For PyTorch and JAX, such as cuda.")
@click.option(
    "--no-search", "search", flag_value=False, default=True, help="Judge the example only."
)
@repeatable("--gradient", "ARG", "Differentiate in this argument only; repeatable.")
@click.option("--no-gradients", is_flag=True, help="Judge no gradient.")
@_named("--shape", "ARG=SIZES", 'Sizes that are fixed or tied, such as "q=B T 64".', str)
@_named("--multiple", "WORD=N", "A size of --shape that is a multiple of N.", int)
@_named("--range", "ARG=LO,HI", "The range of an argument.", lambda x: [*map(float, x.split(","))])
@click.option("--fixed", multiple=True, metavar="ARG", help="An argument not to vary; repeatable.")
@repeatable(
    "--overwrites", "ARG", "An argument or upstream that the kernel may change; repeatable."
)
@click.option("--contiguous", is_flag=True, help="Try no layouts but the example's.")
@strict_option
@click.option("--time-limit", type=float, default=120, metavar="S", help="Seconds a search (120).")
@click.option("--timeout", type=float, default=120, metavar="S", help="Seconds a call (120).")
@seed_option
@json_option
@html_option
def compare(kernel: str, plain: str, gradients: Any, no_gradients: bool, **options: Any) -> None:
    """Judge your kernel against your plain function, and search for a call that breaks it.

    KERNEL and PLAIN are file.py:name or module:name. Classes are built from the get_init_inputs
    of PLAIN's file, as KernelBench lays out a problem.

    \b
    dlverify compare fused.py:rms_norm plain.py:rms_norm --inputs plain.py:example
    dlverify compare solution.py:ModelNew problem.py:Model --dtype bfloat16
    """
    from verify.api import comparisons
    from verify.reports.comparison import as_text

    if gradients and no_gradients:
        raise click.UsageError("Give --gradient or --no-gradients, not both.")
    with progress("Comparing", 1) as advance:
        chosen = gradients or not no_gradients
        report = comparisons.compare(
            kernel, plain, gradients=chosen, on_progress=advance, **options
        )
    console().print(as_text(report), soft_wrap=True)
    raise SystemExit(0 if report.conforms else 1)
