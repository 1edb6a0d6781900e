"""`dlverify audit`."""

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import click

from verify.cli.common import (
    console,
    dtype_option,
    html_option,
    jobs_option,
    json_option,
    progress,
    repeatable,
    seed_option,
)

if TYPE_CHECKING:
    from verify.findings import AuditResult


def _pairs(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Any]:
    """K=V as a mapping. V is a Python literal, or else a string."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (equals and key.isidentifier()):
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE")
        try:
            pairs[key] = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
        except (ValueError, SyntaxError, TypeError):
            pairs[key] = value
    return pairs


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--no-masks", "masks", flag_value=False, default=True, help="Try no masked logits."
        ),
        click.option("--max-length", type=int, metavar="N", help="Try no longer rows."),
        click.option(
            "--range", type=float, nargs=2, metavar="LO HI", help="Limit the unbounded arguments."
        ),
        click.option(
            "--param",
            "params",
            multiple=True,
            callback=_pairs,
            metavar="K=V",
            help="A parameter of the operation, such as eps=1e-6.",
        ),
        click.option("--scale", type=float, metavar="S", help="The formula's natural scale."),
        click.option(
            "--formula", metavar="EXPR", help="An elementwise function of x, in place of OP."
        ),
    ):
        command = option(command)
    return command


budget_option = click.option(
    "--budget", type=float, metavar="N", help="Roundings allowed (16, and 4 in 16 bits)."
)
strict_option = click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")


def finish(report: "AuditResult") -> NoReturn:
    from verify.reports import audit, comparison

    as_text = (comparison if isinstance(report, comparison.ComparisonReport) else audit).as_text
    console().print(as_text(report), soft_wrap=True)
    raise SystemExit(0 if report.conforms else 1)


@click.command()
@click.argument("names", nargs=-1, metavar="OP TARGET")
@click.option("--framework", metavar="NAME", help="numpy, autograd, torch or jax (inferred).")
@dtype_option("; repeatable (the first two).")
@repeatable(
    "--check", "value|gradient", "What to judge; repeatable (both, if there is a gradient)."
)
@click.option("--vjp", metavar="TARGET", help="A hand-written backward, (upstream, *args).")
@click.option(
    "--kwarg",
    "kwargs",
    multiple=True,
    callback=_pairs,
    metavar="K=V",
    help="A keyword for the subject.",
)
@click.option("--device", metavar="DEV", help="For PyTorch and JAX, such as cuda.")
@input_options
@click.option("--width", type=int, metavar="N", help="The only length of row (found for a layer).")
@click.option("--max-rows", type=int, metavar="N", help="Send no more rows in one call.")
@repeatable(
    "--overwrites", "ARG", "An argument or upstream that is changed on purpose; repeatable."
)
@budget_option
@strict_option
@click.option(
    "--exhaustive",
    is_flag=True,
    help="Try every float32 input of an elementwise operation (values, unless --check).",
)
@click.option("--timeout", type=float, default=60, metavar="S", help="Seconds for one call (60).")
@seed_option
@jobs_option
@json_option
@html_option
def audit(names: tuple[str, ...], **options: Any) -> None:
    """Judge your function as an implementation of an operation.

    OP is one of `dlverify list operations`. TARGET is module:function or file.py:function.

    \b
    dlverify audit softmax scipy.special:softmax
    dlverify audit layer_norm kernels.py:fused --dtype bfloat16 --param eps=1e-6
    dlverify audit batched_attention kernels.py:flash --param width=64
    dlverify audit tanh numpy:tanh --exhaustive
    dlverify audit --formula "x*tanh(log(1+exp(x)))" torch.nn.functional:mish
    """
    if len(names) != (2 if options["formula"] is None else 1):
        raise click.UsageError("Give OP and TARGET, or --formula EXPR and TARGET.")
    from verify.api import audits

    with progress("Auditing", 1) as advance:
        operation = names[0] if len(names) == 2 else None
        report = audits.audit(operation, names[-1], on_progress=advance, **options)
    finish(report)
