"""Writes a result to the files that were asked for. Their paths are checked before the work."""

from collections.abc import Callable, Iterable

from verify.findings import AuditResult
from verify.reports import audit, comparison, survey, trace
from verify.surveying.results import SurveyResult
from verify.system.files import json_bytes, writer
from verify.system.paths import FilePath
from verify.tracing.results import TraceResult


def report_writer(
    json: FilePath | None,
    html: FilePath | None,
    command: str = "audit",
    inputs: Iterable[FilePath] = (),
) -> Callable[[AuditResult], None]:
    """`inputs` are the files that are read, which no report may replace."""
    if html:
        from verify.reports.html import audit_page
    return writer(
        {
            "the JSON report": (json, lambda report: json_bytes(audit.as_json(report, command))),
            "the HTML report": (html, lambda report: audit_page(report).encode()),
        },
        inputs,
    )


def comparison_writer(
    json: FilePath | None, html: FilePath | None, inputs: Iterable[FilePath]
) -> Callable[[AuditResult], None]:
    if html:
        from verify.reports.html.comparison import comparison_page
    return writer(
        {
            "the JSON report": (json, lambda report: json_bytes(comparison.as_json(report))),
            "the HTML report": (html, lambda report: comparison_page(report).encode()),
        },
        inputs,
    )


def trace_writer(
    json: FilePath | None, html: FilePath | None, inputs: Iterable[FilePath]
) -> Callable[[TraceResult], None]:
    if html:
        from verify.reports.html.trace import trace_page
    return writer(
        {
            "the JSON report": (json, lambda result: json_bytes(trace.as_json(result))),
            "the HTML report": (html, lambda result: trace_page(result).encode()),
        },
        inputs,
    )


def survey_writer(
    json: FilePath | None,
    html: FilePath | None,
    save_baseline: FilePath | None,
    baseline: FilePath | None,
) -> Callable[[SurveyResult], None]:
    """`baseline` is the one that is read, which no report may replace."""
    if html:
        from verify.reports.html import survey_page
    return writer(
        {
            "the JSON report": (json, lambda result: json_bytes(survey.as_json(result))),
            "the HTML report": (html, lambda result: survey_page(result).encode()),
            "the new baseline": (
                save_baseline,
                lambda result: survey.as_baseline(result).as_file(),
            ),
        },
        [baseline],
    )
