"""Options and plumbing that the subcommands share."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verify.cli.streams import guarded_streams, is_redirected_to
from verify.errors import UsageError, unknown
from verify.reports.quoting import one_line, quoted
from verify.system.paths import require_outputs

if TYPE_CHECKING:
    from rich.console import Console


class Commands(click.Group):
    """Status 1 means that something was judged and failed, so no error may end in it."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with guarded_streams():
            try:
                return super().main(*args, **kwargs)
            except UsageError as error:
                first, _, rest = str(error).partition("\n")
                click.echo(f"Error: {one_line(first, 20_000)}\n{quoted(rest)}".rstrip(), err=True)
            except OSError as error:
                click.echo(f"Error: {one_line(str(error))}", err=True)
            except Exception:
                click.echo("Error: dlverify itself failed, and gave no verdict.", err=True)
                click.echo(quoted(traceback.format_exc()), err=True)
        raise SystemExit(2)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except EOFError as error:  # Click would take it for the end of a prompt
            raise RuntimeError("A file or connection ended early.") from error

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-"):
            raise unknown("command", args[0], self.commands)
        return super().resolve_command(ctx, args)


class OutputPath(click.Path):
    """A file to write. The function that is to write it compares it with the other files."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        require_outputs({"the output": value or os.curdir})
        if is_redirected_to(value):
            raise UsageError(f"Cannot write the output to {value}: standard output goes there too.")
        return Path(value)


def repeatable(flag: str, metavar: str, text: str) -> Callable[[Any], Any]:
    """The option's values under its plural name, or None if it is not given."""
    return click.option(
        flag, f"{flag[2:].removesuffix('s')}s", multiple=True, callback=lambda *x: x[2] or None,
        metavar=metavar, help=text,
    )  # fmt: skip


def dtype_option(default: str) -> Callable[[Any], Any]:
    return repeatable("--dtype", "D", f"float64, float32, float16 or bfloat16{default}")


seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed of the search (0)."
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    default=min(os.cpu_count() or 1, 4),
    metavar="N",
    help="Processes to use (one a core, up to 4).",
)
json_option = click.option("--json", type=OutputPath(), help="Write a JSON report.")
html_option = click.option("--html", type=OutputPath(), help="Write an HTML report.")


def console() -> "Console":
    """Standard output, with markup off so that users' text stays text."""
    from rich.console import Console

    plain = Console(markup=False, highlight=False, emoji=False)
    if not plain.is_terminal and "COLUMNS" not in os.environ:
        plain.width = 120
    return plain


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[..., None]]:
    """A progress bar on standard error, if that is a terminal.

    Yields a function that takes the amount done so far, or with none adds one.
    """
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done=None: bar.update(task, completed=done, advance=int(done is None))
