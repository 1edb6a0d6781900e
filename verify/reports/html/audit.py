"""The page of `dlverify audit` and `dlverify check`."""

from verify.findings import AuditResult
from verify.reports.html.pages import render
from verify.reports.html.plots import plots_of


def audit_page(report: AuditResult) -> str:
    """The summary, and for each check its errors against the input and its findings."""
    ordered = sorted(report.sections, key=lambda s: (s.status != "fail", s.status != "warn"))
    drawn = [(section, plots_of(section)) for section in ordered]
    shown = [(section, plots) for section, plots in drawn if plots or section.findings]
    return render("audit.html", report=report, shown=shown)
