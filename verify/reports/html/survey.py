"""The page of `dlverify survey`."""

from collections import Counter

from verify.reports.html.pages import render
from verify.reports.survey import by_defect
from verify.surveying.results import SurveyResult


def survey_page(survey: SurveyResult) -> str:
    """The matrix of operations by library and dtype. Each cell links to what was found there."""
    return render(
        "survey.html",
        survey=survey,
        findings=[finding for _, finding in survey.findings],
        defects=by_defect(survey.findings),
        spans=Counter(library for library, _ in survey.columns),
        cells={(cell.library, cell.operation, cell.dtype): cell for cell in survey.cells},
    )
