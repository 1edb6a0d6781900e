"""What is mutated, and which tests may notice."""

import re
from dataclasses import dataclass
from pathlib import Path

CHECKS = "tools/mutation/as_tests/checks.py"
"""Outside any package, so that pytest takes it from the copy and not from this running tool."""
_DOCUMENTED_DEFAULTS = "tests/project/test_manual.py::test_generated_parts_are_current[api.md]"

_JUDGING = (
    "verify/operations/case.py",
    "verify/dtypes.py",
    "verify/diagnosis/conclusion.py",
    "spec/prover/**/*.py",
    "verify/grading/**/*.py",
    "verify/judging/**/*.py",
    "verify/oracle/rounding.py",
    "verify/oracle/arb.py",
    "verify/suite/check.py",
    "verify/suite/expect.py",
    "verify/suite/runner.py",
)
_JUDGING_TESTS = (
    "tests/judging/test_arb.py",
    "tests/auditing/test_audit_interface.py",
    "tests/judging/test_case.py",
    "tests/judging/test_extent.py",
    "tests/judging/test_judge.py",
    "tests/judging/test_ledger.py",
    "tests/auditing/test_power.py",
    "tests/suite/test_prover.py",
    "tests/suite/test_prover_soundness.py",
    "tests/suite/test_runner.py",
    "tests/judging/test_typical.py",
    "tests/judging/test_verdict_rule.py",
)
_FOLLOWING = tuple(
    f"verify/following/{name}.py" for name in ("expectation", "rounding", "softmaxes", "tape")
)
_FOLLOWING_TESTS = (
    *(f"tests/judging/test_{name}.py" for name in ("expectation", "rounding", "tape")),
    "tests/comparing/test_signatures.py",
    "tests/comparing/test_false_alarms.py",
)
_WHOLE_PRODUCT = re.compile(
    r"subprocess|CliRunner|verify\.(audit|assert_conforms|cli|surveying)|catalog\.checks|\btools\."
)
"""Marks the slow tests that use the references only on the way to something else."""


@dataclass(frozen=True)
class Area:
    """The paths are relative to the root of the project."""

    sources: tuple[str, ...]
    tests: tuple[str, ...]


def areas(root: Path) -> dict[str, Area]:
    def matching(pattern: str) -> list[str]:
        return sorted(path.relative_to(root).as_posix() for path in root.glob(pattern))

    def tests_references(path: str) -> bool:
        text = (root / path).read_text(encoding="utf-8")
        imports = re.search(r"^(import|from) reference\b", text, re.MULTILINE)
        return bool(imports) and path not in _JUDGING_TESTS and not _WHOLE_PRODUCT.search(text)

    library_tests = filter(tests_references, matching("tests/**/test_*.py"))
    return {
        "reference": Area(
            (*matching("reference/**/*.py"),), (CHECKS, _DOCUMENTED_DEFAULTS, *library_tests)
        ),
        "following": Area(_FOLLOWING, _FOLLOWING_TESTS),
        "judging": Area((*(path for each in _JUDGING for path in matching(each)),), _JUDGING_TESTS),
    }
