"""`dlverify breadth`."""

from pathlib import Path
from typing import Any

import click

from verify.cli.common import (
    console,
    dtype_option,
    jobs_option,
    json_option,
    progress,
    seed_option,
)
from verify.cli.survey import logged


@click.command()
@click.argument("groups", nargs=-1, metavar="[GROUP]...")
@click.option("--entry", "entries", multiple=True, metavar="NAME", help="Only this; repeatable.")
@dtype_option("; repeatable (all).")
@click.option("--samples", default=4, metavar="N", help="Calls to judge for each entry (4).")
@click.option(
    "--resume",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Keep finished entries here, and do not judge them again.",
)
@click.option("--timeout", type=float, default=600, metavar="S", help="Seconds an entry (600).")
@seed_option
@jobs_option
@json_option
def breadth(groups: tuple[str, ...], entries: tuple[str, ...], **options: Any) -> None:
    """Run compare over PyTorch's and JAX's own kernels.

    GROUP is opinfo (PyTorch's operators against their steps in float64), fused (its fused kernels
    against plain forms), compile or jit (against eager). With none, all that are installed are run.

    \b
    dlverify breadth opinfo --entry "nn.functional.*" --dtype bfloat16
    dlverify breadth --samples 20 --resume .breadth --json breadth.json
    """
    from verify.api.breadth import breadth as run

    with progress("Comparing", 1) as advance:
        told = logged(advance, "entries")
        result = run(groups or None, entries=entries or None, on_progress=told, **options)
    console().print(str(result), soft_wrap=True)
    raise SystemExit(0 if result.conforms else 1)
