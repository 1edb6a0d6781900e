"""`dlverify survey`."""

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


@click.command()
@click.argument("libraries", nargs=-1, metavar="[LIBRARY]...")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Fail only on what got worse since this file was saved.",
)
@click.option("--save-baseline", type=OutputPath(), help="Write a small file for --baseline.")
@dtype_option("; repeatable (all; for JAX, the first two).")
@repeatable("--operation", "OP", "Only this; repeatable (all).")
@click.option("--timeout", type=float, default=600, metavar="S", help="Seconds for one cell (600).")
@seed_option
@jobs_option
@json_option
@html_option
def survey(libraries: tuple[str, ...], **options: Any) -> None:
    """Audit the installed libraries.

    LIBRARY is numpy, scipy, torch, jax, optax, sklearn or autograd. With none, all that are
    installed are surveyed.

    \b
    dlverify survey torch --dtype float32 --operation logsumexp
    dlverify survey scipy --save-baseline baseline.json
    dlverify survey scipy --baseline baseline.json
    """
    from verify.api import surveys
    from verify.reports.survey import as_text

    with progress("Surveying", 1) as advance:
        result = surveys.survey(libraries or None, on_progress=advance, **options)
    console().print(as_text(result), soft_wrap=True)
    raise SystemExit(0 if result.conforms else 1)
