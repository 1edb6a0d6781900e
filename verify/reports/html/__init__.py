"""Reports as self-contained pages. They need the `html` extra: Jinja2 and Matplotlib."""

from verify.errors import UsageError

try:
    import jinja2  # noqa: F401
    import matplotlib  # noqa: F401
except ImportError as error:
    raise UsageError(
        f"An HTML report needs Jinja2 and Matplotlib ({error}). Install them with"
        ' `pip install ".[html]"` in a clone of dlverify, or `pip install jinja2 matplotlib`.'
    ) from error

from verify.reports.html.audit import audit_page
from verify.reports.html.specification import specification_page
from verify.reports.html.survey import survey_page

__all__ = ["audit_page", "specification_page", "survey_page"]
