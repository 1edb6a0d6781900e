"""Fills the templates. Every value is escaped unless it is `Markup` that this package made."""

from collections.abc import Iterable
from typing import Any

import jinja2

from verify.findings import Finding
from verify.reports.audit import describe, peak_lines
from verify.reports.quoting import one_line, printable, quoted
from verify.suite.typesetting.notation import typeset_text
from verify.system import __version__


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tally(findings: Iterable[Finding]) -> str:
    verdicts = [finding.verdict for finding in findings]
    counts = {"failure": verdicts.count("fail"), "warning": verdicts.count("warn")}
    return ", ".join(counted(n, noun) for noun, n in counts.items() if n) or "nothing found"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("verify.reports.html"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    counted=counted, one_line=one_line, quoted=quoted, tally=tally, typeset=typeset_text
)
_ENVIRONMENT.globals.update(describe=describe, peak_lines=peak_lines, version=__version__)


def render(template: str, **values: Any) -> str:
    """Control characters and lone surrogates in a subject's text come out as escapes."""
    return printable(_ENVIRONMENT.get_template(template).render(**values))
