"""`dlverify survey`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from verify.cli.common import (
    OutputPath,
    console,
    dtype_option,
    html_option,
    jobs_option,
    json_option,
    progress,
    repeatable,
    seed_option,
)

LOG_EVERY = 60.0
"""Seconds."""


@click.command()
@click.argument("libraries", nargs=-1, metavar="[LIBRARY]...")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Fail only on what got worse since this file was saved.",
)
@click.option("--save-baseline", type=OutputPath(), help="Write a small file for --baseline.")
@click.option(
    "--resume",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Keep finished cells here, and do not audit them again.",
)
@dtype_option("; repeatable (all).")
@repeatable("--operation", "OP", "Only this; repeatable (all).")
@click.option("--timeout", type=float, default=600, metavar="S", help="Seconds for one cell (600).")
@seed_option
@jobs_option
@json_option
@html_option
def survey(libraries: tuple[str, ...], **options: Any) -> None:
    """Audit the installed libraries.

    LIBRARY is numpy, scipy, torch, jax, optax, sklearn, autograd, transformers or liger_kernel.
    With none, all that are installed are surveyed.

    \b
    dlverify survey torch --dtype float32 --operation logsumexp
    dlverify survey scipy --save-baseline baseline.json
    dlverify survey scipy --baseline baseline.json
    """
    from verify.api import surveys
    from verify.reports.survey import as_text

    with progress("Surveying", 1) as advance:
        result = surveys.survey(libraries or None, on_progress=logged(advance), **options)
    console().print(as_text(result), soft_wrap=True)
    raise SystemExit(0 if result.conforms else 1)


def logged(advance: Callable[[float], None], parts: str = "cells") -> Callable[[float], None]:
    """A log shows no progress bar, so it gets a line now and then."""
    if sys.stderr.isatty():
        return advance
    start = last = time.monotonic()

    def log(done: float) -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= LOG_EVERY:
            last = now
            click.echo(f"Surveyed {done:.0%} of the {parts} in {now - start:.0f} s.", err=True)

    return log
