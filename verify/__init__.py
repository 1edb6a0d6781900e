"""Evidence that `spec` and `reference` agree, and the auditor.

Names are imported on first use, so that the command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from verify.system import __version__ as __version__
from verify.system.siblings import require_own_packages
from verify.system.underflow import with_gradual_underflow

if TYPE_CHECKING:
    from verify import strategies
    from verify.api.accuracy import assert_accurate
    from verify.api.audits import assert_conforms, audit, check
    from verify.api.breadth import breadth
    from verify.api.claims import assert_holds
    from verify.api.comparisons import assert_matches, compare
    from verify.api.surveys import survey
    from verify.api.traces import trace
    from verify.auditing.exchange.exporting import export
    from verify.errors import UsageError
    from verify.findings import Example, Finding, Section
    from verify.operations import OPERATIONS
    from verify.operations.operation import Bound, Domain, Invariant, Layout, Operation, Problems
    from verify.reports.audit import Report
    from verify.reports.survey import Survey
    from verify.reports.trace import Trace
    from verify.suite.check import numerical_check
    from verify.suite.expect import expect, expect_close
    from verify.suite.gradients import GradientReport, check_gradient

__all__ = [
    "OPERATIONS",
    "Bound",
    "Domain",
    "Example",
    "Finding",
    "GradientReport",
    "Invariant",
    "Layout",
    "Operation",
    "Problems",
    "Report",
    "Section",
    "Survey",
    "Trace",
    "UsageError",
    "assert_accurate",
    "assert_conforms",
    "assert_holds",
    "assert_matches",
    "audit",
    "breadth",
    "check",
    "check_gradient",
    "compare",
    "expect",
    "expect_close",
    "export",
    "numerical_check",
    "strategies",
    "survey",
    "trace",
]

_HOMES = {
    "api.accuracy": ["assert_accurate"],
    "api.audits": ["assert_conforms", "audit", "check"],
    "api.breadth": ["breadth"],
    "api.claims": ["assert_holds"],
    "api.comparisons": ["assert_matches", "compare"],
    "api.surveys": ["survey"],
    "api.traces": ["trace"],
    "auditing.exchange.exporting": ["export"],
    "errors": ["UsageError"],
    "findings": ["Example", "Finding", "Section"],
    "operations": ["OPERATIONS"],
    "operations.operation": ["Bound", "Domain", "Invariant", "Layout", "Operation", "Problems"],
    "reports.audit": ["Report"],
    "reports.survey": ["Survey"],
    "reports.trace": ["Trace"],
    "suite.check": ["numerical_check"],
    "suite.expect": ["expect", "expect_close"],
    "suite.gradients": ["GradientReport", "check_gradient"],
}

require_own_packages()


@with_gradual_underflow  # constants are computed on import
def __getattr__(name: str) -> Any:
    if name in __all__:
        require_own_packages()  # the path may have changed since this module was imported
    if name == "strategies":
        return importlib.import_module("verify.strategies")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"verify.{home}"), name)
    raise AttributeError(f"module 'verify' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
