"""The `dlverify` command. Each subcommand imports what it needs when it runs, so help is quick."""

import click

from verify.cli import audit, breadth, claims, compare, exchange, survey, trace
from verify.cli.common import Commands
from verify.system import __version__


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dlverify")
def main() -> None:
    """Verify the mathematics of deep learning, and audit your own numerics.

    Exit status: 0 for pass or warn, 1 for fail, 2 for a wrong call or any other error.
    """


for _command in (claims.run, claims.list_entries, claims.show, audit.audit, survey.survey):
    main.add_command(_command)
main.add_command(compare.compare)
main.add_command(trace.trace)
main.add_command(breadth.breadth)
main.add_command(exchange.export)
main.add_command(exchange.check)
